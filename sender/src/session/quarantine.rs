//! Holds off a table that the server always refuses, so that the search for guilty rows in each of
//! its frames does not slow the other tables.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use qwp_protocol::limits::MAX_TABLES;
use qwp_protocol::names;

use super::hosts::Backoff;
use crate::error::Error;
use crate::frame::Frame;

/// A hold sets good rows aside if it is wrong, so it takes this many refusals, over this many
/// frames, with none of the table's rows accepted in between. A conviction takes a whole stall, so
/// after that many of those the refusals are gathered by probes.
const REFUSALS_TO_HOLD: u32 = 32;
const FRAMES_TO_HOLD: u32 = 2;
/// After this long without a refusal, all is forgotten.
const MEMORY: Duration = Duration::from_secs(600);

#[derive(Debug, Default)]
pub(super) struct Quarantine {
    /// By folded name.
    streaks: HashMap<String, Streak>,
    last_refusal: Option<Instant>,
}

#[derive(Debug, Default)]
struct Streak {
    refusals: u32,
    frames: u32,
    convictions: u32,
    hold: Option<Hold>,
}

#[derive(Debug)]
struct Hold {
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
        is_conviction: bool,
        cause: Error,
        first_probe: Instant,
    ) {
        let Some(streak) = self.streaks.get_mut(&*names::fold(table)) else { return };
        streak.frames = streak.frames.saturating_add(1);
        streak.convictions = streak.convictions.saturating_add(is_conviction.into());
        let has_failed_often =
            streak.frames >= FRAMES_TO_HOLD && streak.refusals >= REFUSALS_TO_HOLD;
        if has_failed_often || streak.convictions >= FRAMES_TO_HOLD {
            let kind = cause.kind();
            let cause = cause
                .restated(kind, |it| format!("not tried, since the table is always refused: {it}"));
            streak.hold.get_or_insert(Hold { cause, probes: 0, next_probe: first_probe });
        }
    }

    pub fn note_accepted(&mut self, frame: &Frame, now: Instant) {
        if self.last_refusal.take_if(|last| now >= *last + MEMORY).is_some() {
            self.streaks.clear();
        }
        if !self.streaks.is_empty() {
            frame.tables().for_each(|(table, _)| drop(self.streaks.remove(&*names::fold(table))));
        }
    }

    pub fn first_held(&self, frame: &Frame) -> Option<String> {
        let is_held = |table: &str| {
            self.streaks.get(&*names::fold(table)).is_some_and(|it| it.hold.is_some())
        };
        let mut tables =
            frame.tables().map(|(table, _)| table).take_while(|_| !self.streaks.is_empty());
        tables.find(|table| is_held(table)).map(str::to_owned)
    }

    /// Why a held table's rows go untried, or `None` when it is time to try one.
    pub fn cause_unless_probe_is_due(
        &mut self,
        table: &str,
        now: Instant,
        backoff: Backoff,
        random: &mut fastrand::Rng,
    ) -> Option<Error> {
        let streak = self.streaks.get_mut(&*names::fold(table))?;
        let hold = streak.hold.as_mut().filter(|_| streak.refusals >= REFUSALS_TO_HOLD)?;
        if now < hold.next_probe {
            return Some(hold.cause.clone());
        }
        hold.probes = hold.probes.saturating_add(1);
        hold.next_probe = now + backoff.pause(hold.probes, random);
        None
    }
}
