//! Decides what a failure says about the rows that met it.
//!
//! It retries them, stalls, or hands them to the search. Where no probe can find a bad row, it
//! halves them instead. Connections, events and the dead letters are the caller's business.

mod stall;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use stall::Stall;

use super::failure::Blame;
use super::hosts::Backoff;
use super::search::{Search, Turn};
use super::transaction::Fate;
use super::unit::{Diagnosis, Unit};
use super::window::Window;
use crate::config::{RetrySettings, Settings, Transport};
use crate::error::{Error, ErrorKind};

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
    pub search: Search,
}

/// What follows a failure.
pub(super) enum Decision {
    /// The unit was split, rejected, handed to the search or made to go alone, so there is
    /// something new to try at once.
    Narrowed,
    /// The same rows go again after a pause, with which a stall may begin.
    Retry { pause: Duration, new_stall: Option<Error> },
}

impl Suspects {
    pub fn new(settings: &Settings, mut random: fastrand::Rng) -> Self {
        let backoff = match settings.transport {
            Transport::Http => {
                Backoff { initial: FIRST_HTTP_RETRY, max: settings.http.retry_max_backoff }
            }
            Transport::WebSocket | Transport::Udp => Backoff::of(&settings.retry),
        };
        Self {
            retry: settings.retry,
            backoff,
            search: Search::new(settings, random.fork()),
            random,
            stall: None,
        }
    }

    /// Why delivery is stalled, if it is.
    pub fn stall(&self) -> Option<&Error> {
        self.stall.as_ref().map(|stall| &stall.cause)
    }

    /// Makes the `row` that a server names, or its group, a unit of its own. Returns its index.
    pub fn isolate(
        &mut self,
        window: &mut Window,
        mut index: usize,
        row: Option<u64>,
        now: Instant,
    ) -> usize {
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
        for unit in window.waiting.range_mut(..index).filter(|_| row.is_some()) {
            self.search.note_passed(unit, now);
        }
        index
    }

    /// Acts on a failure of the waiting unit `culprit`, or else of one of several from the first on.
    pub fn handle_failure(
        &mut self,
        window: &mut Window,
        culprit: Option<usize>,
        blame: Blame,
        error: Error,
        now: Instant,
    ) -> Decision {
        let index = culprit.unwrap_or(0);
        let unit = &mut window.waiting[index];
        let is_accused =
            matches!(unit.suspicion.diagnosis, Diagnosis::Stalled | Diagnosis::Poisoned);
        // No row is set aside for a failure that another unit may have caused.
        if culprit.is_none() && (blame == Blame::Data || (blame == Blame::Unclear && is_accused)) {
            unit.is_barrier = true;
            return Decision::Narrowed;
        }
        if blame == Blame::Data || (blame == Blame::Unclear && self.is_poisoned(unit)) {
            let cause = unit.name_table_in(error);
            self.narrow(window, index, blame, cause, now);
            return Decision::Narrowed;
        }
        let is_known = blame == Blame::Unclear && self.search.is_poison(unit, &error);
        if is_known && self.stall.is_none() && self.search.suspect(unit, now) {
            return Decision::Narrowed;
        }
        let decision = self.count_failure(unit, blame, error, now);
        stall::demote_canary(window);
        decision
    }

    pub fn note_confirmed(&mut self, unit: &mut Unit, now: Instant) {
        self.search.note_passed(unit, now);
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

    /// Puts a canary first if one is due, or else lets the search park what it must.
    pub fn arrange(&mut self, window: &mut Window, now: Instant) -> Turn {
        let is_canary_due = self.is_canary_due(window);
        match &mut self.stall {
            None if window.is_in_transaction() => return Turn::Send,
            None => return self.search.arrange(window, now),
            // A stall holds up every table, and any row may serve as its canary.
            Some(_) if self.search.unpark_all(window, now) => {}
            Some(stall) if is_canary_due => stall.promote_canary(window, &mut self.random),
            Some(_) => return Turn::Send,
        }
        Turn::Changed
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
        *diagnosis == Diagnosis::Poisoned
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

    /// Hands a unit that holds bad rows to the search, or else halves it, by table and then by row.
    /// One that cannot be divided is rejected.
    fn narrow(
        &mut self,
        window: &mut Window,
        index: usize,
        blame: Blame,
        cause: Error,
        now: Instant,
    ) {
        let unit = &mut window.waiting[index];
        self.release(unit);
        // A probe learns nothing from a hang-up, or from a fault that the link itself has found.
        let can_probe = cause.status().is_some();
        let is_divisible = unit.divisible().is_some() && unit.rows() > 1;
        if can_probe && !is_divisible {
            self.search.note_refused(unit, &cause, blame, now);
        } else if can_probe && self.stall.is_none() && self.search.suspect(unit, now) {
            return;
        }

        unit.is_barrier = true;
        let (key, rows) = (unit.key, unit.rows());
        let tables = Vec::from_iter(BTreeSet::from_iter(unit.tables().map(str::to_owned)));
        let is_split = window.split_tables(index, |table| table < &*tables[tables.len() / 2])
            || window.split_near(index, rows / 2);
        if !is_split {
            window.reject(key, Fate::DeadLetter { cause, tried: true });
        }
    }
}
