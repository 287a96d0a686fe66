//! Rows that keep failing for a cause that might pass.
//!
//! Retrying them for ever would block all that is behind them, and dropping them would lose data to
//! a fault of the whole server. So a few other rows are sent ahead as a canary. The stalled rows
//! are to blame only if the canary passes and they then fail again on the same connection.

use std::collections::{HashMap, HashSet};

use crate::error::Error;
use crate::session::unit::{Diagnosis, Unit};
use crate::session::window::Window;

#[derive(Debug)]
pub(super) struct Stall {
    pub cause: Error,
    /// Whether this connection has confirmed other rows.
    pub have_others_passed: bool,
    /// Attempts take turns: the stalled rows, then a canary.
    pub is_canary_due: bool,
    /// How many canaries each table has given, so that a second bad table is not chosen for ever.
    canaries: HashMap<String, u32>,
}

impl Stall {
    /// A stall, which goes on from an `earlier` one if there is any.
    pub fn new(cause: Error, is_canary_due: bool, earlier: Option<Self>) -> Self {
        let canaries = earlier.map(|stall| stall.canaries).unwrap_or_default();
        Self { cause, have_others_passed: false, is_canary_due, canaries }
    }

    /// Moves one row, group or transaction ahead of the stalled rows, if there is any other.
    pub fn promote_canary(&mut self, window: &mut Window, random: &mut fastrand::Rng) {
        self.is_canary_due = false;
        let Some((mut index, table)) = self.choose_canary(window, random) else { return };
        index += usize::from(window.split_tables(index, |other| other != table));
        index += usize::from(window.split_near(index, window.waiting[index].rows()));
        *self.canaries.entry(table).or_default() += 1;
        if let Some(mut canary) = window.waiting.remove(index) {
            canary.is_barrier = true;
            (canary.suspicion.diagnosis, canary.suspicion.failures) = (Diagnosis::Canary, None);
            window.waiting.push_front(canary);
        }
    }

    /// A unit and one of its tables: the table that has given the fewest canaries, and best one
    /// that the stalled rows lack. Bad rows come in runs, so a tie is broken at random.
    fn choose_canary(
        &self,
        window: &Window,
        random: &mut fastrand::Rng,
    ) -> Option<(usize, String)> {
        let is_stalled = |unit: &Unit| unit.suspicion.diagnosis == Diagnosis::Stalled;
        let suspects: HashSet<_> =
            window.waiting.iter().find(|it| is_stalled(it))?.tables().collect();
        let can_give_canary = |unit: &Unit| match unit.divisible() {
            Some(_) => unit.rows() > 1 || !is_stalled(unit),
            None => !unit.is_open() && !is_stalled(unit),
        };
        let units = window.waiting.iter().enumerate().filter(|(_, unit)| can_give_canary(unit));
        let candidates = units.flat_map(|(index, unit)| unit.tables().map(move |it| (index, it)));
        let doubt = |&(index, table): &(usize, &str)| {
            let canaries = self.canaries.get(table).copied().unwrap_or(0);
            let failures = window.waiting[index].suspicion.failures.map_or(0, |(count, _)| count);
            (canaries + u32::from(suspects.contains(table)), failures, random.u32(..))
        };
        candidates.min_by_key(doubt).map(|(index, table)| (index, table.to_owned()))
    }
}

/// Sends a canary that has failed back to its place.
pub(super) fn demote_canary(window: &mut Window) {
    let is_canary = |unit: &&mut Unit| unit.suspicion.diagnosis == Diagnosis::Canary;
    let canaries = window.waiting.iter_mut().filter(is_canary);
    if canaries.map(|unit| unit.suspicion.diagnosis = Diagnosis::Ordinary).count() > 0 {
        window.waiting.make_contiguous().sort_by_key(|unit| unit.key);
    }
}
