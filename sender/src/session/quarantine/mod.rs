//! Holds back the tables that have rows in doubt, while the other tables go on.
//!
//! A refusal of data, or a spent retry budget, *parks* a unit, and the later rows of its tables are
//! parked behind it. A table's rows leave only from the front, so none overtakes another.
//!
//! [`probing`] offers the parked rows to the server on a second connection, which commits none.
//! Those that pass go back to the link, and those that it refuses as bad data are set aside. A
//! failure that may be the server's own needs a [`trial`]. Where probes show nothing, the link gets
//! the rows again in halves.
//!
//! Rows whose table is being looked up are parked in the same way, until the answer has come.

mod history;
mod probing;
mod single;
mod trial;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashMapExt};
use history::History;
use probing::Probing;
use qwp_protocol::{Status, names};
use trial::Trials;

use super::failure::Blame;
use super::hosts::Backoff;
use super::tables::Tables;
use super::transaction::Fate;
use super::unit::{Check, Unit, UnitKey};
use super::window::Window;
use crate::config::{RetrySettings, Settings, Transport};
use crate::error::{Error, ErrorKind};
use crate::schema::Catalog;

/// An HTTP connection survives a refusal, so the first retry costs next to nothing.
const FIRST_HTTP_RETRY: Duration = Duration::from_millis(10);
/// Rows that pass a probe and are refused all the same, this often, are halved instead. Once may be
/// a table that changed in between.
const MAX_MISSES: u8 = 2;

#[derive(Debug)]
pub(super) struct Quarantine {
    retry: RetrySettings,
    /// Between tries of the same rows.
    backoff: Backoff,
    /// How often the link has failed since it last delivered anything.
    failures: u32,
    random: fastrand::Rng,
    /// By folded name, the tables that have rows parked.
    held: HashMap<String, Held>,
    pub tables: Tables,
    history: History,
    probing: Probing,
    trials: Trials,
    pub stall: Option<Stall>,
}

/// The parked rows of one table.
#[derive(Debug, Clone, Copy)]
struct Held {
    first: UnitKey,
    /// The [round](Tables::round) in which all of them were judged, or 0.
    judged_in: u64,
}

/// Rows have spent their retries, and nothing shows that they are at fault.
#[derive(Debug)]
pub(super) struct Stall {
    pub cause: Error,
    /// Whether the watchers have yet to hear of it.
    pub is_new: bool,
    /// Whether the waiters have yet to hear of its latest failure.
    pub owes_alarm: bool,
    /// Whether the rows are not parked, and so hold up all tables.
    pub blocks_link: bool,
    /// Whether they only wait for their table to be known.
    is_of_look_up: bool,
}

/// What is to become of the first waiting unit.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Turn {
    Send,
    Wait,
    /// Another unit is first now.
    Changed,
}

/// What the link shows.
impl Quarantine {
    pub fn new(settings: &Settings, catalog: Arc<Catalog>, random: fastrand::Rng) -> Self {
        let backoff = match settings.transport {
            Transport::Http => {
                Backoff { initial: FIRST_HTTP_RETRY, max: settings.http.retry_max_backoff }
            }
            Transport::WebSocket | Transport::Udp => Backoff::of(&settings.retry),
        };
        Self {
            retry: settings.retry,
            backoff,
            failures: 0,
            random,
            held: HashMap::new(),
            tables: Tables::new(settings, catalog),
            history: History::default(),
            probing: Probing::new(settings.transport != Transport::Udp),
            trials: Trials::default(),
            stall: None,
        }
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
            self.note_passed(unit, now);
        }
        index
    }

    /// Acts on a failure of the waiting unit `culprit`, or else of one of several from the first on.
    /// Returns how long the link is to pause, or `None` if there is something new to try at once.
    pub fn handle_failure(
        &mut self,
        window: &mut Window,
        culprit: Option<usize>,
        blame: Blame,
        error: Error,
        now: Instant,
    ) -> Option<Duration> {
        let index = culprit.unwrap_or(0);
        let unit = &mut window.waiting[index];
        if blame != Blame::Data {
            let mut pause = self.count_failure(unit, blame, now);
            let may_park = blame == Blame::Unclear && !unit.is_open();
            if !may_park && unit.suspicion.is_spent {
                unit.is_barrier = true;
                pause = self.note_stall(error.clone(), true);
            }
            if !may_park || !self.may_accuse(unit, &error) {
                return Some(pause);
            }
        }
        match culprit {
            // It may be another unit's failure, so this one is to meet it alone.
            None => unit.is_barrier = true,
            Some(_) if blame == Blame::Data => self.narrow(window, index, error, now),
            Some(_) => {
                let is_stalled = self.stall.is_some();
                self.suspect_or_hold(window, index, error, now);
                // While the server fails on all tables, each of them comes here in turn.
                return is_stalled.then(|| self.backoff.pause(self.failures - 1, &mut self.random));
            }
        }
        None
    }

    pub fn note_confirmed(&mut self, unit: &mut Unit, now: Instant) {
        self.failures = 0;
        self.note_passed(unit, now);
        self.note_settled(unit);
    }

    /// Ends the stall, if `unit` was the last to have a part in it.
    pub fn note_settled(&mut self, unit: &Unit) {
        if unit.suspicion.is_spent && self.trials.is_empty() {
            self.stall = None;
        }
    }

    /// Acts on what look-ups have shown, and says whether rows may now leave.
    pub fn follow_tables(&mut self, window: &mut Window, now: Instant) -> bool {
        if let Some(cause) = self.tables.stall.take() {
            self.note_stall(cause, false);
            self.stall.iter_mut().for_each(|stall| stall.is_of_look_up = true);
        }
        self.stall.take_if(|stall| stall.is_of_look_up && !self.tables.is_awaiting());
        let may_release = self.tables.take_release(now);
        if may_release {
            self.release(window, now);
        }
        may_release
    }

    /// Whether it is at work on rows that have failed, or will be once they have spent their retries.
    pub fn is_busy(&self) -> bool {
        self.failures > 0 || !self.held.is_empty()
    }

    /// The server has taken the rows of `unit`, whether or not it has committed them.
    fn note_passed(&mut self, unit: &mut Unit, now: Instant) {
        let is_news = std::mem::replace(&mut unit.suspicion.check, Check::Passed) != Check::Passed;
        if let Some(piece) = unit.loose().filter(|_| is_news && !self.history.is_empty()) {
            self.history.note_good(&piece.frame, now);
        }
    }

    /// Counts a failure against a unit's retries, and returns the pause before the next.
    fn count_failure(&mut self, unit: &mut Unit, blame: Blame, now: Instant) -> Duration {
        let (count, since) = unit.suspicion.failures.get_or_insert((0, now));
        *count = count.saturating_add(1);
        let limit = self.retry.max_rejections.max(if blame == Blame::Link { 2 } else { 1 });
        let left = (*since + self.retry.rejection_window).saturating_duration_since(now);
        let pause = self.backoff.pause(self.failures, &mut self.random);
        self.failures = self.failures.saturating_add(1);
        if *count < limit {
            return pause;
        }
        unit.suspicion.is_spent |= left.is_zero();
        pause.min(left)
    }

    /// Whether a failure that may pass has gone on for long enough, or is one that an earlier row of
    /// the same table was shown to cause.
    fn may_accuse(&self, unit: &Unit, error: &Error) -> bool {
        unit.suspicion.is_spent || unit.tables().any(|table| self.history.is_poison(table, error))
    }

    /// Returns the pause before the stalled rows are tried again.
    fn note_stall(&mut self, error: Error, blocks_link: bool) -> Duration {
        let cause =
            error.restated(ErrorKind::Stalled, |cause| format!("delivery is stalled: {cause}"));
        let is_new = self.stall.as_ref().is_none_or(|stall| stall.is_new);
        self.stall =
            Some(Stall { cause, is_new, owes_alarm: true, blocks_link, is_of_look_up: false });
        self.backoff.pause(u32::MAX, &mut self.random)
    }

    /// For a unit that keeps failing for a cause that may pass.
    fn suspect_or_hold(&mut self, window: &mut Window, index: usize, error: Error, now: Instant) {
        let unit = &mut window.waiting[index];
        unit.suspicion.is_spent = true;
        if unit.suspicion.check != Check::Passed && self.probing.is_on(now) {
            unit.suspicion.check = if unit.is_single() { Check::Accused } else { Check::Refused };
        } else if !halve_by_table(window, index) {
            // No probe finds a fault in the commit itself, so only the link can try it again.
            let unit = &mut window.waiting[index];
            unit.suspicion.check = Check::Accused;
            self.adjourn(unit.name_table_in(error), now);
        }
    }

    /// Has a unit that holds bad rows probed, or else halves it. A row or a group is rejected.
    fn narrow(&mut self, window: &mut Window, index: usize, error: Error, now: Instant) {
        let is_forbidden = error.status() == Some(Status::SECURITY_ERROR);
        if is_forbidden && separate_tables(window, index) {
            return;
        }
        let unit = &mut window.waiting[index];
        let (key, rows, cause) = (unit.key, unit.rows(), unit.name_table_in(error));
        let has_missed = unit.suspicion.check == Check::Passed;
        unit.suspicion.misses = unit.suspicion.misses.saturating_add(has_missed.into());
        // A probe learns nothing of a fault that the link itself has found.
        let can_probe = cause.status().is_some();
        // The server checks the right to insert only when it commits, and then for a whole table.
        let is_whole_table = is_forbidden && has_missed && !unit.has_several_tables();

        if unit.is_single() || is_whole_table {
            if let Some(piece) = unit.loose().filter(|_| can_probe) {
                self.history.note_refused(piece.frame.tables().map(|(table, _)| table), None, now);
                self.tables.note_refusal(&piece.frame, &cause, now);
            }
        } else if can_probe && self.probing.is_on(now) && unit.suspicion.misses < MAX_MISSES {
            unit.suspicion.check = Check::Refused;
            return;
        } else if halve_by_table(window, index) || window.split_near(index, rows / 2) {
            return;
        }
        window.reject(key, Fate::DeadLetter { cause, tried: true });
    }
}

/// Parking.
impl Quarantine {
    /// Whether it holds no table back, and watches none.
    pub fn is_idle(&self) -> bool {
        self.history.is_empty() && self.held.is_empty()
    }

    /// Parks what must not go out yet of the first waiting unit.
    pub fn arrange(&mut self, window: &mut Window, now: Instant) -> Turn {
        let Some(unit) = window.waiting.front() else { return Turn::Send };
        let (key, check) = (unit.key, unit.suspicion.check);
        let is_idle = self.is_idle() && check == Check::Unchecked;
        if (is_idle && unit.is_judged(self.tables.round())) || window.is_in_transaction() {
            return Turn::Send;
        } else if unit.is_open() {
            // Nothing may come between the frames of a transaction, and it could last for long.
            return if window.parked.is_empty() { Turn::Send } else { Turn::Wait };
        }

        let doubts = self.doubts_about(unit, now);
        let is_behind =
            |table: &str| self.held.get(&*names::fold(table)).is_some_and(|held| held.first < key);
        let must_park = move |table: &str| doubts(table) || is_behind(table);
        if !unit.tables().any(must_park) {
            return Turn::Send;
        }
        let Some(index) = window.park(must_park) else { return Turn::Wait };
        let unit = &window.parked[index];
        let round = self.tables.round();
        let judged_in = if unit.is_judged(round) { round } else { 0 };
        for table in unit.tables() {
            let name = names::fold(table).into_owned();
            let held = self.held.entry(name).or_insert(Held { first: key, judged_in });
            *held = Held { first: key.min(held.first), judged_in: judged_in.min(held.judged_in) };
        }
        match check {
            Check::Accused => self.trials.add(unit),
            Check::Refused => self.probing.note_suspect(),
            _ if !unit.is_judged(round) => {}
            _ => self.probing.has_work |= !unit.tables().all(|table| self.trials.concern(table)),
        }
        Turn::Changed
    }

    /// Whether `unit` is behind parked rows that have yet to be judged. Those come first, since a
    /// new column takes the type of the first row that is judged.
    pub fn is_behind_unjudged(&self, unit: &Unit) -> bool {
        let is_ahead = |held: &Held| held.first < unit.key && held.judged_in != self.tables.round();
        let holds_back = |table: &str| self.held.get(&*names::fold(table)).is_some_and(is_ahead);
        !self.held.is_empty() && unit.tables().any(holds_back)
    }

    /// Gives the link all the parked rows that are neither in doubt nor behind any that are.
    fn release(&mut self, window: &mut Window, now: Instant) {
        let (mut held, mut index, waiting) = (HashMap::new(), 0, window.waiting.len());
        // Once every table is held again, so are all the later units.
        while let Some(unit) = window.parked.get(index).filter(|_| held.len() < self.held.len()) {
            let doubts = self.doubts_about(unit, now);
            // The answer to a probe finds its rows by their keys, which a split would change.
            let is_out = self.probing.has_rows_of(unit);
            let must_stay =
                |table: &str| is_out || doubts(table) || held.contains_key(&*names::fold(table));
            if !unit.tables().any(must_stay) {
                window.unpark(index);
                continue;
            }
            window.split_parked_tables(index, must_stay);
            let unit = &window.parked[index];
            for table in unit.tables() {
                let name = names::fold(table);
                let judged_in = self.held.get(&*name).map_or(0, |held| held.judged_in);
                held.entry(name.into_owned()).or_insert(Held { first: unit.key, judged_in });
            }
            index += 1;
        }
        if window.waiting.len() > waiting {
            window.sort();
        }
        self.held = held;
        if self.held.is_empty() {
            self.trials.controls.clear();
        }
    }

    /// Tells for each of the unit's tables whether its rows there must not go out unchecked.
    fn doubts_about(&self, unit: &Unit, now: Instant) -> impl Fn(&str) -> bool + Copy + use<'_> {
        let (check, may_probe) =
            (unit.suspicion.check, self.probing.is_on(now) && unit.loose().is_some());
        let is_judged = unit.is_judged(self.tables.round());
        move |table| match check {
            Check::Accused => true,
            // It is judged when it comes to the link, and only then can a probe show anything.
            _ if !is_judged => self.tables.awaits(table),
            Check::Refused => may_probe,
            Check::Unchecked => may_probe && self.history.is_watched(table, now),
            Check::Passed => false,
        }
    }
}

/// Has a waiting unit go alone, as two with half its tables each. Says whether it could.
fn halve_by_table(window: &mut Window, index: usize) -> bool {
    let unit = &mut window.waiting[index];
    unit.is_barrier = true;
    let tables = Vec::from_iter(BTreeSet::from_iter(unit.tables().map(str::to_owned)));
    window.split_tables(index, |table| table < &*tables[tables.len() / 2])
}

/// Has each table of a waiting unit go alone. Says whether there were several.
///
/// The server may commit some tables of a message before it finds that it may not write to another,
/// so each further try of them together would store those again.
pub(super) fn separate_tables(window: &mut Window, index: usize) -> bool {
    let is_halved = halve_by_table(window, index);
    if is_halved {
        separate_tables(window, index + 1);
        separate_tables(window, index);
    }
    is_halved
}
