//! Rows that keep failing for a cause that might pass.
//!
//! Retrying them for ever would wedge all that is behind them, and dropping them would lose data to
//! a fault of the whole server. So a few other rows are sent ahead as a witness. Only if those
//! pass, and these then fail again, are these to blame.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::time::Instant;

use super::window::{Part, Standing};
use super::{Phase, Session};
use crate::error::{Error, ErrorKind};
use crate::frame::Role;
use crate::status::EventKind;

/// A witness is chosen from this much of the queue, which a spool must bring into memory.
const LOOK_AHEAD_BYTES: u64 = 64 << 20;

#[derive(Debug)]
pub(super) struct Stall {
    pub cause: Error,
    /// Whether this connection has confirmed other rows.
    pub has_witness: bool,
    /// Attempts take turns: the stalling rows, then a witness.
    is_witness_due: bool,
    /// How often each table has been called, so that a second bad one is not called for ever.
    calls: HashMap<String, u32>,
}

impl Session {
    /// Counts a failure against a waiting part, and pauses before it is tried again.
    pub(super) fn strike(&mut self, index: usize, cause: Error, may_convict: bool, now: Instant) {
        let part = &mut self.window.waiting[index];
        let (count, since) =
            part.strikes.map_or((1, now), |(count, since)| (count.saturating_add(1), since));
        part.strikes = Some((count, since));

        let is_spent =
            count >= self.retry.max_rejections && now >= since + self.retry.rejection_window;
        let is_witness = part.standing == Standing::Witness && self.stall.is_some();
        if is_spent && !is_witness {
            (part.standing, part.is_gate) = (Standing::Stalling, true);
            let cause = cause.restated(ErrorKind::Stalled, |it| {
                format!("delivery is stalled after {count} tries: {it}")
            });
            if self.stall.is_none() {
                self.report(EventKind::Stalled, Some(cause.clone()));
            }
            let calls = self.stall.take().map(|stall| stall.calls).unwrap_or_default();
            self.stall =
                Some(Stall { cause, has_witness: false, is_witness_due: may_convict, calls });
        }
        self.dismiss_witnesses();

        self.progress.alarms += u64::from(self.stall.is_some());
        let earlier = if self.stall.is_some() { u32::MAX } else { count - 1 };
        self.phase =
            Phase::Pausing { until: now + self.refusal_backoff.pause(earlier, &mut self.random) };
    }

    /// Whether a refusal that might pass is this part's own fault after all.
    pub(super) fn counts_against_data(&mut self, index: usize, may_convict: bool) -> bool {
        let part = &mut self.window.waiting[index];
        if may_convict
            && part.standing == Standing::Stalling
            && self.stall.take_if(|it| it.has_witness).is_some()
        {
            part.standing = Standing::Convicted;
        }
        may_convict && matches!(part.standing, Standing::Convicted | Standing::Probe)
    }

    pub(super) fn note_passed(&mut self, part: &Part) {
        match &mut self.stall {
            Some(_) if part.standing == Standing::Stalling => self.stall = None,
            Some(stall) => stall.has_witness |= part.frame.rows() > 0,
            None => {}
        }
    }

    pub(super) fn is_witness_due(&self) -> bool {
        self.window.in_flight() == 0
            && self.stall.as_ref().is_some_and(|stall| stall.is_witness_due)
    }

    /// Moves one row, or one whole transaction, ahead of the stalling rows, if there is any other.
    pub(super) fn call_witness(&mut self, now: Instant) {
        let footprint = |part: &Part| part.frame.footprint();
        let mut bytes: u64 = self.window.waiting.iter().map(footprint).sum();
        while bytes < LOOK_AHEAD_BYTES && self.is_connected() && self.fetch(now) {
            bytes += self.window.waiting.back().map_or(0, footprint);
        }
        let chosen = self.choose_witness().filter(|_| self.is_connected());
        let Some(stall) = &mut self.stall else { return };
        stall.is_witness_due = false;
        let Some((mut index, table)) = chosen else { return };
        *stall.calls.entry(table.clone()).or_default() += 1;

        if self.window.waiting[index].frame.role == Role::Loose {
            index += usize::from(self.window.split_tables(index, |other| other != table));
            index += usize::from(
                self.window.split_at(index, self.window.waiting[index].frame.rows() - 1),
            );
        }
        let unit = self.window.unit_of(index);
        for part in self.window.waiting.range_mut(unit.clone()) {
            (part.standing, part.is_gate, part.strikes) = (Standing::Witness, true, None);
        }
        self.window.waiting.make_contiguous()[..unit.end].rotate_right(unit.len());
    }

    /// A part and one of its tables: the least called, and best one that the stalling rows lack.
    /// Bad rows come in runs, so among equals it is drawn by lot.
    fn choose_witness(&mut self) -> Option<(usize, String)> {
        let (stall, window) = (self.stall.as_ref()?, &self.window);
        let is_stalling = |part: &Part| part.standing == Standing::Stalling;
        let stalling = window.waiting.iter().find(|part| is_stalling(part))?;
        let suspects: HashSet<_> = stalling.frame.tables().map(|(table, _)| table).collect();
        let can_testify = |unit: &Range<usize>| match &window.waiting[unit.end - 1] {
            part if part.frame.role == Role::Loose => part.frame.rows() > 1 || !is_stalling(part),
            last => {
                !last.frame.role.defers() && !window.waiting.range(unit.clone()).any(is_stalling)
            }
        };
        let candidates = window.units().filter(can_testify).flatten().flat_map(|index| {
            window.waiting[index].frame.tables().map(move |(table, _)| (index, table))
        });
        let doubt = |&(index, table): &(usize, &str)| {
            let calls =
                stall.calls.get(table).copied().unwrap_or(0) + u32::from(suspects.contains(table));
            let strikes = window.waiting[index].strikes.map_or(0, |(count, _)| count);
            (calls, strikes, self.random.u32(..))
        };
        candidates.min_by_key(doubt).map(|(index, table)| (index, table.to_owned()))
    }

    /// Sends a witness that failed back to its place.
    fn dismiss_witnesses(&mut self) {
        let waiting = self.window.waiting.make_contiguous();
        if waiting.iter().any(|part| part.standing == Standing::Witness) {
            waiting.sort_by_key(|part| (part.position, part.offset));
            let witnesses = waiting.iter_mut().filter(|part| part.standing == Standing::Witness);
            witnesses.for_each(|part| part.standing = Standing::Ordinary);
        }
    }
}
