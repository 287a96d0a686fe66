//! Finds out which of the rows that failed are bad.
//!
//! It works by splitting, reordering and rejecting the units of the window. Connections, events and
//! the dead letters themselves are the caller's business.

mod quarantine;
mod stall;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use quarantine::Quarantine;
use stall::Stall;

use super::failure::Blame;
use super::hosts::Backoff;
use super::transaction::Fate;
use super::unit::{Diagnosis, Unit};
use super::window::Window;
use crate::config::{RetrySettings, Settings, Transport};
use crate::error::{Error, ErrorKind};

/// Each refusal costs a connection, so this many are all that one frame may cause, apart from those
/// that it takes to find its bad groups.
const REFUSALS_PER_FRAME: u32 = 32;
/// A canary is chosen from this much of the queue, which a spool may have to bring into memory.
const LOOK_AHEAD_BYTES: u64 = 64 << 20;
const FIRST_HTTP_RETRY: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub(super) struct Suspects {
    retry: RetrySettings,
    /// Between tries of the same rows.
    backoff: Backoff,
    random: fastrand::Rng,
    stall: Option<Stall>,
    quarantine: Quarantine,
    /// By position, how often a frame's rows have been refused in the search.
    refusals: BTreeMap<u64, u32>,
}

/// What follows a failure.
pub(super) enum Decision {
    /// The unit was split or rejected, so there is something new to try at once.
    Narrowed,
    /// The same rows go again after a pause, with which a stall may begin.
    Retry { pause: Duration, new_stall: Option<Error> },
}

impl Suspects {
    pub fn new(settings: &Settings, random: fastrand::Rng) -> Self {
        let backoff = match settings.transport {
            Transport::Http => {
                Backoff { initial: FIRST_HTTP_RETRY, max: settings.http.retry_max_backoff }
            }
            Transport::WebSocket | Transport::Udp => Backoff::of(&settings.retry),
        };
        Self {
            retry: settings.retry,
            backoff,
            random,
            stall: None,
            quarantine: Quarantine::default(),
            refusals: BTreeMap::new(),
        }
    }

    /// Why delivery is stalled, if it is.
    pub fn stall(&self) -> Option<&Error> {
        self.stall.as_ref().map(|stall| &stall.cause)
    }

    /// Makes the `row` that a server names, or its group, a unit of its own. Returns its index.
    pub fn isolate(window: &mut Window, mut index: usize, row: Option<u64>) -> usize {
        let named = row.zip(window.waiting[index].divisible());
        if let Some(rows) = named.and_then(|(row, piece)| piece.frame.unit_of(row)) {
            index += usize::from(rows.start > 0 && window.split_near(index, rows.start));
            if rows.end - rows.start < window.waiting[index].rows() {
                window.split_near(index, rows.end - rows.start);
            }
        }
        // The rows before it are good, and must not share a request with it again.
        if let Some(before) = index.checked_sub(1) {
            window.waiting[before].is_barrier = true;
        }
        index
    }

    /// Acts on a failure of the waiting unit at `index`.
    pub fn handle_failure(
        &mut self,
        window: &mut Window,
        index: usize,
        blame: Blame,
        error: Error,
        now: Instant,
    ) -> Decision {
        let unit = &mut window.waiting[index];
        if blame == Blame::Data || (blame == Blame::Unclear && self.is_poisoned(unit)) {
            let cause = unit.name_table_in(error);
            self.narrow(window, index, cause, now);
            return Decision::Narrowed;
        }
        let decision = self.count_failure(unit, blame, error, now);
        stall::demote_canary(window);
        decision
    }

    pub fn note_confirmed(&mut self, unit: &Unit, now: Instant) {
        self.quarantine.note_accepted(unit, now);
        match &mut self.stall {
            Some(_) if unit.suspicion.diagnosis == Diagnosis::Stalled => self.stall = None,
            Some(stall) => stall.have_others_passed |= unit.rows() > 0,
            None => {}
        }
    }

    /// Ends the stall that `unit` has caused, if any, since it will not be tried again as it is.
    pub fn release(&mut self, unit: &mut Unit) {
        if unit.suspicion.diagnosis == Diagnosis::Stalled {
            (unit.suspicion.diagnosis, self.stall) = (Diagnosis::Ordinary, None);
        }
    }

    pub fn note_disconnected(&mut self) {
        if let Some(stall) = &mut self.stall {
            stall.have_others_passed = false;
        }
    }

    /// Whether [`Self::arrange`] should see more of the queue first.
    pub fn wants_look_ahead(&self, window: &Window) -> bool {
        self.is_canary_due(window) && window.may_read_ahead(LOOK_AHEAD_BYTES)
    }

    /// Puts a canary first if one is due, or keeps a table in quarantine from going out with the
    /// first waiting unit. Says whether that changed anything.
    pub fn arrange(&mut self, window: &mut Window, now: Instant) -> bool {
        let is_canary_due = self.is_canary_due(window);
        match &mut self.stall {
            Some(stall) if is_canary_due => stall.promote_canary(window, &mut self.random),
            _ => return !window.is_in_transaction() && self.apply_quarantine(window, now),
        }
        true
    }

    fn is_canary_due(&self, window: &Window) -> bool {
        self.stall.as_ref().is_some_and(|stall| stall.is_canary_due) && window.in_flight() == 0
    }

    /// Whether a failure that might pass is this unit's own fault after all.
    fn is_poisoned(&mut self, unit: &mut Unit) -> bool {
        let diagnosis = &mut unit.suspicion.diagnosis;
        if *diagnosis == Diagnosis::Stalled
            && self.stall.take_if(|it| it.have_others_passed).is_some()
        {
            *diagnosis = Diagnosis::Poisoned;
        }
        matches!(diagnosis, Diagnosis::Poisoned | Diagnosis::Probe)
    }

    /// Counts a failure against a unit's retries, and stalls once they are used up.
    fn count_failure(
        &mut self,
        unit: &mut Unit,
        blame: Blame,
        error: Error,
        now: Instant,
    ) -> Decision {
        let failures = unit.suspicion.failures.get_or_insert((0, now));
        failures.0 = failures.0.saturating_add(1);
        let (count, since) = *failures;
        let limit = self.retry.max_rejections.max(if blame == Blame::Link { 2 } else { 1 });
        let is_spent = count >= limit && now >= since + self.retry.rejection_window;
        let is_canary = unit.suspicion.diagnosis == Diagnosis::Canary && self.stall.is_some();

        let mut new_stall = None;
        if is_spent && !is_canary {
            (unit.suspicion.diagnosis, unit.is_barrier) = (Diagnosis::Stalled, true);
            let cause = error.restated(ErrorKind::Stalled, |it| {
                format!("delivery is stalled after {count} tries: {it}")
            });
            new_stall = self.stall.is_none().then(|| cause.clone());
            self.stall = Some(Stall::new(cause, blame == Blame::Unclear, self.stall.take()));
        }
        let earlier = if self.stall.is_some() { u32::MAX } else { count - 1 };
        Decision::Retry { pause: self.backoff.pause(earlier, &mut self.random), new_stall }
    }

    /// Halves a unit that holds bad rows, by table and then by row, or else rejects it.
    fn narrow(&mut self, window: &mut Window, index: usize, cause: Error, now: Instant) {
        let unit = &mut window.waiting[index];
        unit.is_barrier = true;
        self.release(unit);
        let (key, rows) = (unit.key, unit.rows());
        let is_poisoned = unit.suspicion.diagnosis == Diagnosis::Poisoned;
        let tables = Vec::from_iter(BTreeSet::from_iter(unit.tables().map(str::to_owned)));
        if let [table] = &tables[..] {
            self.quarantine.note_refused(table, now);
        }

        // A group's outcome is reported for itself, so it must never share a neighbour's.
        let has_groups = unit.loose().is_some_and(|piece| !piece.frame.runs().is_empty());
        let is_split = (has_groups || self.can_afford_split(window, key.position))
            && (window.split_tables(index, |table| table < &*tables[tables.len() / 2])
                || window.split_near(index, rows / 2));
        if is_split {
            return;
        }

        window.reject(key, Fate::DeadLetter { cause: cause.clone(), tried: true });
        let mut rest_of_frame =
            window.waiting.range(index..).take_while(|it| it.key.position == key.position);
        if let [table] = &tables[..]
            && !rest_of_frame.any(|unit| unit.tables().any(|other| other == table))
        {
            let first_probe = now + self.retry.initial_backoff;
            self.quarantine.note_frame_refused(table, is_poisoned, cause, first_probe);
        }
    }

    /// Counts a refusal against the frame at `position`. Each of its units can be refused once
    /// more, so those refusals are counted in advance.
    fn can_afford_split(&mut self, window: &mut Window, position: u64) -> bool {
        self.refusals = self.refusals.split_off(&window.mark());
        let refusals = self.refusals.entry(position).or_default();
        *refusals += 1;
        *refusals + window.units_at(position) < REFUSALS_PER_FRAME
    }

    fn apply_quarantine(&mut self, window: &mut Window, now: Instant) -> bool {
        let is_subject =
            |it: &&Unit| it.loose().is_some() && it.suspicion.diagnosis != Diagnosis::Probe;
        let first = window.waiting.front().filter(is_subject);
        let Some(table) = first.and_then(|unit| self.quarantine.first_in(unit)) else {
            return false;
        };
        window.split_tables(0, |other| other == table);
        let first = &window.waiting[0];
        if first.divisible().is_some_and(|piece| !quarantine::covers(&table, &piece.frame)) {
            return window.split_near(0, first.rows() / 2);
        }
        let backoff = Backoff::of(&self.retry);
        match self.quarantine.cause_unless_probe_is_due(&table, now, backoff, &mut self.random) {
            Some(cause) => {
                window.reject(window.waiting[0].key, Fate::DeadLetter { cause, tried: false })
            }
            None => {
                window.split_near(0, 1);
                let probe = &mut window.waiting[0];
                self.release(probe);
                (probe.suspicion.diagnosis, probe.is_barrier) = (Diagnosis::Probe, true);
            }
        }
        true
    }
}
