//! Spares a table that refuses everything a refusal for each row.
//!
//! After a run of refusals, a few rows are drawn from the stretch that follows, its first and last
//! among them. Only if all of those are refused is the stretch set aside untried.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::history::Run;
use super::single::Single;
use crate::error::Error;
use crate::frame::Frame;
use crate::session::unit::{Check, Unit, UnitKey};
use crate::session::window::Window;

const SAMPLES: u64 = 12;
/// No row goes untried in a run that is shorter, counting the stretch.
const LONG_RUN: u64 = 64;
/// A stretch is one frame, until a run has lasted this long. The frames of a table that has fallen
/// behind by then are taken together, or else small ones would fill the queue.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub(super) struct Sampling {
    pub table: String,
    /// The parked units of the stretch, and how many rows and groups they hold.
    pub units: Vec<UnitKey>,
    pub len: u64,
    /// Those that have yet to be tried, last first, and the last that has been refused.
    pub samples: Vec<Single>,
    pub refused: Option<(Single, Error)>,
    /// Whether the run was a long one even before this stretch.
    pub is_run_long: bool,
}

impl Sampling {
    /// For the stretch of `table` that starts in the parked unit at `first`, if that is worth it.
    pub fn start(
        window: &mut Window,
        first: usize,
        table: String,
        run: Run,
        random: &mut fastrand::Rng,
        now: Instant,
    ) -> Option<Self> {
        let is_run_long = run.len >= LONG_RUN;
        let may_cross = is_run_long && now >= run.since + PATIENCE;
        let stretch = find_stretch(window, first, &table, if may_cross { run.len } else { 0 });
        let len: u64 = stretch.iter().map(|(_, ends)| ends.len() as u64).sum();
        if len <= SAMPLES || run.len + len < LONG_RUN {
            return None;
        }

        // One from each equal part, at random, so that no pattern in the data hides good rows.
        let part = |at: u64| 1 + at * (len - 2) / (SAMPLES - 2);
        let inner = (0..SAMPLES - 2).map(|at| random.u64(part(at)..part(at + 1)));
        let mut picks = [0].into_iter().chain(inner).chain([len - 1]).peekable();
        let (mut samples, mut before) = (Vec::new(), 0);
        for (index, ends) in &stretch {
            while let Some(pick) = picks.next_if(|pick| pick - before < ends.len() as u64) {
                let at = (pick - before) as usize;
                let start = at.checked_sub(1).map_or(0, |earlier| ends[earlier]);
                samples.push(Single::within(&window.parked[*index], start..ends[at])?);
            }
            before += ends.len() as u64;
        }
        samples.reverse();
        let units = stretch.iter().map(|&(index, _)| window.parked[index].key).collect();
        Some(Self { table, units, len, samples, refused: None, is_run_long })
    }
}

/// The index of each unit of the stretch, and where its rows and groups end. The stretch goes on
/// past a gap, or the end of a frame, only while it is shorter than `reach`.
fn find_stretch(
    window: &mut Window,
    first: usize,
    table: &str,
    reach: u64,
) -> Vec<(usize, Vec<u64>)> {
    let (mut stretch, mut len, mut end) = (Vec::new(), 0, window.parked[first].key);
    let mut index = first;
    while let Some(unit) = window.parked.get(index).filter(|it| it.key == end || len < reach) {
        if unit.tables().any(|other| other == table) {
            window.split_parked_tables(index, |other| other == table);
            let unit = &window.parked[index];
            let Some(frame) = unchecked_rows(unit).filter(|frame| covers(table, frame)) else {
                break;
            };
            let ends = frame.single_ends();
            (len, end) = (len + ends.len() as u64, unit.key.plus(unit.rows()));
            stretch.push((index, ends));
        }
        index += 1;
    }
    stretch
}

fn unchecked_rows(unit: &Unit) -> Option<&Frame> {
    let is_open = matches!(unit.suspicion.check, Check::Unchecked | Check::Refused);
    unit.loose().filter(|_| is_open).map(|piece| &piece.frame)
}

/// Whether each row of `frame` is in `table`, or in a group that has a row there.
fn covers(table: &str, frame: &Frame) -> bool {
    let groups = frame.group_tables().filter(|&(_, it)| it == table).map(|(group, _)| group);
    let groups = HashSet::<_>::from_iter(groups);
    let runs = frame.runs().iter().zip(frame.group_tables());
    let tied = runs.filter(|(_, (group, it))| *it != table && groups.contains(group));
    let others = frame.tables().filter(|&(it, _)| it != table).map(|(_, rows)| rows);
    tied.map(|(run, _)| u64::from(run.rows)).sum::<u64>() == others.sum::<u64>()
}
