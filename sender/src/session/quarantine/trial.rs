//! Rows that keep failing for a cause that may be the server's own.
//!
//! To set them aside could cost good rows in an outage, and to retry them for ever would hold up
//! their table. So an accused unit is probed row by row, behind a *control*: another row of the same
//! table. It is at fault only if the control passes, and the very next row fails, several times over.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::time::Instant;

use qwp_protocol::names;

use super::Quarantine;
use super::probing::{MAX_PROBE_BYTES, PROBE_LEN};
use crate::error::Error;
use crate::frame::{Frame, Role};
use crate::session::failure::Blame;
use crate::session::probe::Finding;
use crate::session::unit::{Check, Unit, UnitKey};
use crate::session::window::Window;
use crate::store::Extent;

/// A server that fails at random passes a control and fails the next row one time in four at most.
/// It does so this often in a row once in 65,000 times.
const STRIKES: u32 = 8;

/// Reads the frame at a position again, if it can.
pub(in crate::session) type Fetch<'a> = &'a mut dyn FnMut(u64) -> Option<Frame>;

#[derive(Debug, Default)]
pub(super) struct Trials {
    /// They take turns, and the first may be out.
    accused: VecDeque<Accused>,
    /// By folded name, how many of them each table has rows in.
    tables: HashMap<String, usize>,
    /// After a trial that has shown nothing, no other starts before this.
    next_at: Option<Instant>,
    /// By folded table name, the last row that has passed.
    pub controls: HashMap<String, Frame>,
    /// The control and the rows of the probe that is out.
    pending: Option<(Option<Frame>, Vec<Frame>)>,
}

#[derive(Debug)]
struct Accused {
    key: UnitKey,
    /// Its rows have passed up to this many of the frame at this position.
    position: u64,
    passed: u64,
    /// How often in a row the next one has failed behind a control that passed.
    strikes: u32,
    /// How many to offer at once.
    len: usize,
    /// After a pause they go without one first, or a bad control could hide that they pass by now.
    wants_control: bool,
}

impl Trials {
    pub fn add(&mut self, unit: &Unit) {
        let key = unit.key;
        for table in unit.tables() {
            *self.tables.entry(names::fold(table).into_owned()).or_default() += 1;
        }
        self.accused.push_back(Accused {
            key,
            position: key.position,
            passed: 0,
            strikes: 0,
            len: PROBE_LEN.1,
            wants_control: true,
        });
    }

    pub fn is_empty(&self) -> bool {
        self.accused.is_empty()
    }

    /// Whether the table has accused rows. Its others are then not probed, since in an outage each
    /// would only be accused in turn.
    pub fn concern(&self, table: &str) -> bool {
        self.tables.get(&*names::fold(table)).is_some_and(|&count| count > 0)
    }

    pub fn is_out(&self) -> bool {
        self.pending.is_some()
    }

    pub fn is_due(&self, now: Instant) -> bool {
        !self.is_empty() && self.next_at.is_none_or(|at| at <= now)
    }

    /// Keeps the last of these rows of each table as its control.
    pub fn note_passed<'a>(&mut self, frames: impl IntoIterator<Item = &'a Frame>) {
        for frame in frames.into_iter().filter(|frame| frame.rows() == 1) {
            self.controls.insert(table_of(frame), frame.clone());
        }
    }
}

impl Quarantine {
    /// When the next trial is due, if that is yet to come.
    pub fn next_trial(&self, now: Instant) -> Option<Instant> {
        self.trials.next_at.filter(|&at| at > now && !self.trials.is_empty())
    }

    /// Has the next trial come without a pause.
    pub fn hurry(&mut self) {
        self.trials.next_at = None;
    }

    /// Reports a stall, and tries the accused rows again only after the longest pause.
    pub(super) fn adjourn(&mut self, error: Error, now: Instant) {
        self.trials.next_at = Some(now + self.note_stall(error, false));
    }

    /// The next rows of the first accused unit that has any left to try, and their control.
    pub(super) fn poll_trial(
        &mut self,
        window: &mut Window,
        fetch: Fetch<'_>,
        now: Instant,
    ) -> Option<(Option<Frame>, Vec<Frame>)> {
        loop {
            let accused = self.trials.accused.front_mut()?;
            let unit = window.parked_at(accused.key)?;
            // Even a probe makes the server create a table that it lacks.
            if unit.tables().any(|table| self.tables.awaits(table)) {
                return None;
            } else if !unit.is_single() {
                self.probing.note_suspect();
                self.end_trial(
                    window,
                    if self.probing.is_on(now) { Check::Refused } else { Check::Passed },
                );
                continue;
            }
            let frame = frame_at(unit, accused.position, fetch).filter(|_| self.probing.is_on(now));
            let Some(frame) = frame else {
                self.end_trial(window, Check::Passed);
                continue;
            };
            let frame = self.tables.converted(frame);
            let len =
                accused.len.min(1 + MAX_PROBE_BYTES * frame.rows() as usize / frame.len().max(1));
            let rows =
                rows_of(&frame, accused.passed..frame.rows().min(accused.passed + len as u64));
            let Some(first) = rows.first() else {
                accused.position += 1;
                accused.passed = 0;
                continue;
            };
            let mut control = None;
            if accused.wants_control {
                control = self.control_for(window, &table_of(first), fetch);
            }
            self.trials.pending = Some((control, rows));
            return self.trials.pending.clone();
        }
    }

    /// A row of `table` that has passed, or else another that is parked. Bad rows come in runs, so
    /// that is drawn at random, and the newest unit is the likeliest to differ.
    fn control_for(&mut self, window: &Window, table: &str, fetch: Fetch<'_>) -> Option<Frame> {
        /// Some draws find the accused row itself, or a frame without that table.
        const DRAWS: usize = 32;
        if let Some(control) = self.trials.controls.remove(table) {
            return Some(control);
        }
        let accused = self.trials.accused.front()?;
        let has_table = |unit: &&Unit| unit.tables().any(|other| names::same(other, table));
        let units = Vec::from_iter(window.parked.iter().filter(has_table));
        (0..DRAWS).find_map(|_| {
            let unit = if self.random.bool() { units.last() } else { self.random.choice(&units) }?;
            let position = self.random.u64(unit.extent().positions());
            let frame = frame_at(unit, position, fetch).filter(|frame| frame.rows() > 0)?;
            let (mut start, mut blocks) = (0, Vec::new());
            for (other, rows) in frame.tables() {
                blocks
                    .extend((rows > 0 && names::same(other, table)).then_some(start..start + rows));
                start += rows;
            }
            let block = self.random.choice(blocks)?;
            let row = self.random.u64(block);
            let is_accused =
                (unit.key, position, row) == (accused.key, accused.position, accused.passed);
            let control = rows_of(&frame, row..row + 1).pop().filter(|_| !is_accused)?;
            Some(self.tables.converted(control))
        })
    }

    pub(super) fn judge_trial(
        &mut self,
        window: &mut Window,
        passed: usize,
        finding: Finding,
        now: Instant,
    ) {
        let Some((control, rows)) = self.trials.pending.take() else { return };
        let Some(accused) = self.trials.accused.front_mut() else { return };
        let has_control_failed = control.is_some() && passed == 0;
        let good = passed.saturating_sub(control.iter().len()).min(rows.len());
        let (key, is_one_row) = (accused.key, rows.len() == 1);
        let is_first_look = !std::mem::replace(&mut accused.wants_control, true);
        accused.passed += good as u64;
        if good > 0 || has_control_failed {
            accused.strikes = 0;
        }
        accused.len = match finding {
            Finding::Unplaced(_) => rows.len().div_ceil(2),
            _ => PROBE_LEN.1.min(2 * accused.len),
        };
        self.trials.note_passed(control.iter().chain(&rows).take(passed));

        let (blame, error) = match finding {
            _ if good > 0 => return,
            Finding::Unplaced(_) if !is_one_row && !has_control_failed => return,
            Finding::Unplaced(_) | Finding::Refused(Blame::Unclear, _) if is_first_look => return,
            Finding::Unplaced(error) => (Blame::Unclear, error),
            Finding::Refused(blame @ (Blame::Data | Blame::Unclear), error) => (blame, error),
            // The link will show what holds.
            _ => return self.end_trial(window, Check::Passed),
        };
        let table = rows[0].tables().next().map_or("", |(table, _)| table);
        if has_control_failed || (blame == Blame::Unclear && control.is_none()) {
            self.trials.accused[0].wants_control = false;
            self.trials.accused.rotate_left(1);
            return self.adjourn(error.in_table(table), now);
        }
        self.trials.accused[0].strikes += 1;
        let is_sure = blame == Blame::Data || self.history.is_poison(table, &error);
        if !is_sure && self.trials.accused[0].strikes < STRIKES {
            return;
        }
        self.history.note_refused([table], (blame == Blame::Unclear).then_some(&error), now);
        self.end_trial(window, Check::Unchecked);
        window.reject_parked(key, error.in_table(table));
    }

    fn end_trial(&mut self, window: &mut Window, check: Check) {
        let Some(Accused { key, .. }) = self.trials.accused.pop_front() else { return };
        for unit in window.parked_of(key.position).filter(|unit| unit.key == key) {
            unit.suspicion.check = check;
            for table in unit.tables() {
                self.trials
                    .tables
                    .entry(names::fold(table).into_owned())
                    .and_modify(|count| *count -= 1);
            }
        }
        if self.trials.is_empty() {
            self.trials.tables.clear();
        }
    }
}

/// The frame of `unit` that comes from `position`, unless that lies past its end.
fn frame_at(unit: &Unit, position: u64, fetch: Fetch<'_>) -> Option<Frame> {
    match unit.extent() {
        extent if !extent.positions().contains(&position) => None,
        Extent::Piece { frame, .. } => Some(frame),
        Extent::Frames(_) => fetch(position),
    }
}

/// A frame for each of these `rows`, which count in the order of the bytes.
fn rows_of(frame: &Frame, rows: Range<u64>) -> Vec<Frame> {
    let mut frame = frame.clone().with_runs(Default::default());
    frame.role = Role::Loose;
    let pieces = frame.split(rows.start..=rows.end).unwrap_or_default();
    pieces.into_iter().skip(1).take((rows.end - rows.start) as usize).collect()
}

fn table_of(row: &Frame) -> String {
    row.tables().next().map(|(table, _)| names::fold(table).into_owned()).unwrap_or_default()
}
