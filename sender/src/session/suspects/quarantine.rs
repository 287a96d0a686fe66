//! Keeps back a table that the server always refuses, so that the search for bad rows in each of
//! its frames does not slow the other tables.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use qwp_protocol::limits::MAX_TABLES;
use qwp_protocol::names;

use crate::error::Error;
use crate::frame::Frame;
use crate::session::hosts::Backoff;
use crate::session::unit::Unit;

/// A wrong quarantine sets good rows aside, so it takes this many refusals, over this many frames,
/// with none of the table's rows accepted in between. Finding a poisoned frame takes a whole stall,
/// so after that many such frames, probes gather the remaining refusals.
const MIN_REFUSALS: u32 = 32;
const MIN_FRAMES: u32 = 2;
/// After this long without a refusal, all is forgotten.
const MEMORY: Duration = Duration::from_secs(600);

#[derive(Debug, Default)]
pub(super) struct Quarantine {
    /// By folded name.
    streaks: HashMap<String, Streak>,
    last_refusal: Option<Instant>,
}

/// What a table has met since it last had rows accepted.
#[derive(Debug, Default)]
struct Streak {
    refusals: u32,
    frames: u32,
    poisoned_frames: u32,
    probing: Option<Probing>,
}

/// The state of a table that is in quarantine.
#[derive(Debug)]
struct Probing {
    cause: Error,
    probes: u32,
    next_probe: Instant,
}

impl Quarantine {
    pub fn note_refused(&mut self, table: &str, now: Instant) {
        if self.streaks.len() > MAX_TABLES {
            self.streaks.clear();
        }
        self.last_refusal = Some(now);
        let streak = self.streaks.entry(names::fold(table).into_owned()).or_default();
        streak.refusals = streak.refusals.saturating_add(1);
    }

    /// The last of the table's rows in a frame are being set aside.
    pub fn note_frame_refused(
        &mut self,
        table: &str,
        is_poisoned: bool,
        cause: Error,
        first_probe: Instant,
    ) {
        let Some(streak) = self.streaks.get_mut(&*names::fold(table)) else { return };
        streak.frames = streak.frames.saturating_add(1);
        streak.poisoned_frames = streak.poisoned_frames.saturating_add(is_poisoned.into());
        let has_failed_often = streak.frames >= MIN_FRAMES && streak.refusals >= MIN_REFUSALS;
        if has_failed_often || streak.poisoned_frames >= MIN_FRAMES {
            let kind = cause.kind();
            let cause = cause
                .restated(kind, |it| format!("not tried, since the table is always refused: {it}"));
            streak.probing.get_or_insert(Probing { cause, probes: 0, next_probe: first_probe });
        }
    }

    pub fn note_accepted(&mut self, unit: &Unit, now: Instant) {
        if self.last_refusal.take_if(|last| now >= *last + MEMORY).is_some() {
            self.streaks.clear();
        }
        if !self.streaks.is_empty() {
            unit.tables().for_each(|table| drop(self.streaks.remove(&*names::fold(table))));
        }
    }

    /// The first of the unit's tables that is in quarantine.
    pub fn first_in(&self, unit: &Unit) -> Option<String> {
        let is_in_quarantine = |table: &str| {
            self.streaks.get(&*names::fold(table)).is_some_and(|it| it.probing.is_some())
        };
        if self.streaks.is_empty() {
            return None;
        }
        unit.tables().find(|table| is_in_quarantine(table)).map(str::to_owned)
    }

    /// Why the rows of a table in quarantine go untried, or `None` when it is time to try one.
    pub fn cause_unless_probe_is_due(
        &mut self,
        table: &str,
        now: Instant,
        backoff: Backoff,
        random: &mut fastrand::Rng,
    ) -> Option<Error> {
        let streak = self.streaks.get_mut(&*names::fold(table))?;
        let probing = streak.probing.as_mut().filter(|_| streak.refusals >= MIN_REFUSALS)?;
        if now < probing.next_probe {
            return Some(probing.cause.clone());
        }
        probing.probes = probing.probes.saturating_add(1);
        probing.next_probe = now + backoff.pause(probing.probes, random);
        None
    }
}

/// Whether each row of `frame` is in `table`, or in a group that has a row there.
pub(super) fn covers(table: &str, frame: &Frame) -> bool {
    let groups = frame.group_tables().filter(|&(_, it)| it == table).map(|(group, _)| group);
    let groups = HashSet::<_>::from_iter(groups);
    let runs = frame.runs().iter().zip(frame.group_tables());
    let tied = runs.filter(|(_, (group, it))| *it != table && groups.contains(group));
    let others = frame.tables().filter(|&(it, _)| it != table).map(|(_, rows)| rows);
    tied.map(|(run, _)| u64::from(run.rows)).sum::<u64>() == others.sum::<u64>()
}
