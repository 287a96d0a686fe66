//! Finds bad rows on a second connection, at one refusal each, while other tables keep the first.
//!
//! Rows that are in doubt are *parked*, with all that must stay behind them. A *probe* offers them
//! to the server a row or group at a time, and commits none. Those that pass go back to the first
//! connection, which alone delivers, so the search can neither reorder nor repeat a row.

mod history;
mod sampling;
mod single;

use std::collections::HashSet;
use std::time::{Duration, Instant};

use history::History;
use qwp_protocol::names;
use sampling::Sampling;
use single::Single;

use super::failure::Blame;
use super::unit::{Check, Diagnosis, Unit};
use super::window::Window;
use crate::config::{Settings, Transport};
use crate::error::Error;
use crate::frame::Frame;

/// The server drops all behind a refusal, so a probe is a few gaps between bad rows long.
const PROBE_LEN: (usize, usize) = (8, 4096);
const MAX_PROBE_BYTES: usize = 4 << 20;
/// After this many probes in a row that have shown nothing, the search pauses.
const MAX_FAILURES: u32 = 3;
/// Rows that pass a probe and are refused all the same, this often, are halved instead.
const MAX_MISSES: u8 = 2;
/// How often a table that is parked only for the sake of order gets a chance to leave.
const UNPARK_INTERVAL: Duration = Duration::from_secs(1);
/// After this many refusals in a burst, more are likely.
const BURST: u32 = 4;

#[derive(Debug)]
pub(super) struct Search {
    history: History,
    random: fastrand::Rng,
    is_possible: bool,
    pause_after_failures: Duration,
    paused_until: Option<Instant>,
    failures: u32,

    /// The folded names of the tables that have had rows parked, since none were.
    parked_tables: HashSet<String>,
    unparked_at: Option<Instant>,
    /// Whether a parked unit may be [`Check::Refused`].
    has_suspect: bool,
    probe_len: usize,
    sampling: Option<Sampling>,
    /// The probe that is out. It is empty if its rows have been unparked since.
    pending: Option<Pending>,
    /// A row that the server has taken. A refusal that might pass counts only right behind it.
    control: Option<Frame>,
}

#[derive(Debug, Default)]
struct Pending {
    has_control: bool,
    singles: Vec<Single>,
}

/// What is to become of the first waiting unit.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Turn {
    Send,
    Wait,
    /// Another unit is first now.
    Changed,
}

/// What the first connection shows.
impl Search {
    pub fn new(settings: &Settings, random: fastrand::Rng) -> Self {
        Self {
            history: History::default(),
            random,
            is_possible: settings.transport != Transport::Udp,
            pause_after_failures: settings.retry.max_backoff,
            paused_until: None,
            failures: 0,
            parked_tables: HashSet::new(),
            unparked_at: None,
            has_suspect: false,
            probe_len: PROBE_LEN.1,
            sampling: None,
            pending: None,
            control: None,
        }
    }

    /// Takes on a unit that has just been refused, unless a probe would not help.
    pub fn suspect(&mut self, unit: &mut Unit, now: Instant) -> bool {
        let suspicion = &mut unit.suspicion;
        suspicion.misses =
            suspicion.misses.saturating_add((suspicion.check == Check::Passed).into());
        let is_taken = self.is_on(now) && suspicion.misses < MAX_MISSES;
        if is_taken {
            suspicion.check = Check::Refused;
        }
        is_taken
    }

    /// Whether rows of one of the unit's tables have been shown to cause `error`.
    pub fn is_poison(&self, unit: &Unit, error: &Error) -> bool {
        unit.loose().is_some() && unit.tables().any(|table| self.history.is_poison(table, error))
    }

    /// The server has refused a unit that is one row or group.
    pub fn note_refused(&mut self, unit: &Unit, error: &Error, blame: Blame, now: Instant) {
        if let Some(piece) = unit.loose() {
            self.history.note_refused(&piece.frame, (blame != Blame::Data).then_some(error), now);
        }
    }

    /// The server has taken the rows of `unit`, whether or not it has committed them.
    pub fn note_passed(&mut self, unit: &mut Unit, now: Instant) {
        let is_news = std::mem::replace(&mut unit.suspicion.check, Check::Passed) != Check::Passed;
        let Some(piece) = unit.loose() else { return };
        if is_news && !self.history.is_empty() {
            self.history.note_good(&piece.frame, now);
        }
        if unit.suspicion.diagnosis == Diagnosis::Canary {
            self.control = piece.frame.detached().ok();
        }
    }

    /// Parks what must not go out yet of the first waiting unit.
    pub fn arrange(&mut self, window: &mut Window, now: Instant) -> Turn {
        let Some(unit) = window.waiting.front() else { return Turn::Send };
        let is_suspect = unit.suspicion.check == Check::Refused;
        let is_idle = self.history.is_empty() && window.parked.is_empty() && !is_suspect;
        if is_idle || !self.is_on(now) {
            return Turn::Send;
        } else if unit.is_open() {
            // Nothing may come between the frames of a transaction, and it could last for long.
            return if window.parked.is_empty() { Turn::Send } else { Turn::Wait };
        }

        let is_behind = window.parked.front().is_some_and(|first| first.key < unit.key);
        let is_unchecked = is_unchecked(unit);
        let must_park = |table: &str| {
            is_suspect
                || (is_unchecked && self.history.is_watched(table, now))
                || (is_behind && self.parked_tables.contains(&*names::fold(table)))
        };
        if !unit.tables().any(must_park) {
            return Turn::Send;
        }
        let Some(parked) = window.park(must_park) else { return Turn::Wait };
        self.parked_tables.extend(parked.tables().map(|table| names::fold(table).into_owned()));
        self.has_suspect |= is_suspect;
        Turn::Changed
    }

    /// Puts all parked units back among those that wait, and says whether there were any.
    pub fn unpark_all(&mut self, window: &mut Window, now: Instant) -> bool {
        self.pending.iter_mut().for_each(|pending| pending.singles.clear());
        (self.sampling, self.has_suspect, self.unparked_at) = (None, false, Some(now));
        self.parked_tables.clear();
        window.unpark(window.parked.len())
    }

    fn is_on(&self, now: Instant) -> bool {
        self.is_possible && self.paused_until.is_none_or(|until| until <= now)
    }
}

/// Probes.
impl Search {
    /// Lets go of the parked units that need no probe, and says whether there were any.
    pub fn unpark(&mut self, window: &mut Window, now: Instant) -> bool {
        if self.pending.is_some() || window.parked.is_empty() {
            return false;
        }
        // Other tables that share a suspect's frame, or a group, are parked along with the bad one.
        let may_have_bystanders = match self.has_suspect {
            true => first_suspect(window).is_none(),
            false => {
                self.unparked_at.is_none_or(|at| now >= at + UNPARK_INTERVAL)
                    && self.parked_tables.iter().any(|table| !self.history.is_watched(table, now))
            }
        };
        let count = window.parked.iter().take_while(|unit| !self.is_in_doubt(unit, now)).count();
        if count == window.parked.len() || (may_have_bystanders && self.sampling.is_none()) {
            return self.unpark_all(window, now);
        }
        // A stretch stays parked until its samples have been tried.
        self.sampling.is_none() && window.unpark(count)
    }

    /// The frames of the next probe, if it is time for one.
    pub fn poll_probe(&mut self, window: &mut Window, now: Instant) -> Option<Vec<Frame>> {
        if self.pending.is_some() || window.parked.is_empty() {
            return None;
        }
        let first = self.has_suspect.then(|| first_suspect(window)).flatten().unwrap_or(0);
        let unit = &window.parked[first];
        let needs_control = unit.suspicion.diagnosis == Diagnosis::Poisoned
            || unit.tables().any(|table| self.history.has_poison(table));
        let run = unit.tables().find_map(|it| Some((it, self.history.unlikely_run(it)?)));
        if let Some((table, run)) = run.filter(|_| self.sampling.is_none()) {
            let table = table.to_owned();
            self.sampling = Sampling::start(window, first, table, run, &mut self.random, now);
        }
        let singles = match &self.sampling {
            Some(sampling) => Vec::from_iter(sampling.samples.last().cloned()),
            None => self.next_singles(window, first, now),
        };
        let control = self.control.clone().filter(|_| needs_control);
        let has_control = control.is_some();
        let frames = control.into_iter().chain(singles.iter().map(|it| it.frame.clone())).collect();
        self.pending = Some(Pending { has_control, singles });
        Some(frames)
    }

    /// Whether more refusals are likely to follow.
    pub fn is_in_burst(&self) -> bool {
        self.history.burst >= BURST
    }

    /// The first `passed` frames of the probe were taken, and the next one met any `refusal`.
    pub fn handle_answer(
        &mut self,
        window: &mut Window,
        passed: usize,
        refusal: Option<(Blame, Error)>,
        now: Instant,
    ) {
        let Pending { has_control, singles } = self.pending.take().unwrap_or_default();
        let Some(first) = singles.first() else { return };
        let passed = passed.checked_sub(has_control.into()).filter(|&it| it <= singles.len());
        let is_behind_control = has_control && passed == Some(0);
        let (good, rest) = singles.split_at(passed.unwrap_or(0));

        let bad = passed.and(rest.first()).zip(refusal).filter(|(_, (blame, error))| match blame {
            Blame::Data => true,
            Blame::Unclear if is_behind_control => {
                window.parked_at(first.key).is_some_and(|unit| {
                    unit.suspicion.diagnosis == Diagnosis::Poisoned || self.is_poison(unit, error)
                })
            }
            _ => false,
        });
        if good.is_empty() && bad.is_none() {
            return self.note_failure(window, now);
        }
        self.failures = 0;
        let len = if rest.is_empty() {
            2 * self.probe_len
        } else {
            self.probe_len / 4 + 3 * (good.len() + 1)
        };
        self.probe_len = len.clamp(PROBE_LEN.0, PROBE_LEN.1);

        if !good.is_empty() {
            self.pass(window, good, has_control, now);
        }
        if let Some((single, (blame, error))) = bad {
            self.history.note_refused(&single.frame, (blame != Blame::Data).then_some(&error), now);
            self.refuse(window, single, error);
        }
    }

    /// Gives up the probe that is out, and makes no other for `pause`.
    pub fn pause(&mut self, window: &mut Window, pause: Duration, now: Instant) {
        (self.pending, self.failures, self.paused_until) = (None, 0, Some(now + pause));
        self.unpark_all(window, now);
    }

    fn is_in_doubt(&self, unit: &Unit, now: Instant) -> bool {
        unit.suspicion.check == Check::Refused
            || (is_unchecked(unit) && unit.tables().any(|it| self.history.is_watched(it, now)))
    }

    /// The rows and groups that are in doubt, from the parked unit at `index` on.
    fn next_singles(&self, window: &mut Window, mut index: usize, now: Instant) -> Vec<Single> {
        let (mut singles, mut bytes) = (Vec::<Single>::new(), 0);
        while index < window.parked.len() && singles.len() < self.probe_len {
            if self.is_in_doubt(&window.parked[index], now) {
                // Each verdict copies the unit that it cuts, so a large one is halved beforehand.
                while let rows = window.parked[index].rows()
                    && rows > (2 * self.probe_len as u64).max(128)
                    && window.split_parked_near(index, rows / 2)
                {}
                let more = Single::first_of(&window.parked[index], self.probe_len - singles.len());
                for single in more.into_iter().flatten() {
                    if bytes >= MAX_PROBE_BYTES {
                        return singles;
                    }
                    bytes += single.frame.body().len();
                    singles.push(single);
                }
            }
            index += 1;
        }
        singles
    }

    fn pass(&mut self, window: &mut Window, good: &[Single], is_control_used: bool, now: Instant) {
        let is_sample = self.sampling.is_some();
        if let Some(sampling) = self.sampling.take() {
            self.end_sampling(window, sampling);
        }
        for neighbours in good.chunk_by(|a, b| a.keys().end == b.key) {
            let keys = neighbours[0].key..neighbours[neighbours.len() - 1].keys().end;
            for index in window.isolate_parked(keys) {
                let unit = &mut window.parked[index];
                self.note_passed(unit, now);
                if is_sample {
                    unit.suspicion.check = Check::Sampled;
                }
            }
        }
        if is_control_used {
            self.control = good.last().and_then(|single| single.frame.detached().ok());
        }
    }

    fn refuse(&mut self, window: &mut Window, single: &Single, cause: Error) {
        // The refusal that made the rest of its frame suspect is now explained.
        for unit in window.parked_of(single.key.position) {
            if unit.suspicion.check == Check::Refused {
                unit.suspicion.check = Check::Unchecked;
            }
        }
        let Some(mut sampling) = self.sampling.take() else {
            return reject(window, single, cause);
        };
        sampling.refused = sampling.samples.pop().map(|sample| (sample, cause));
        match sampling.samples.is_empty() {
            true => self.end_sampling(window, sampling),
            false => self.sampling = Some(sampling),
        }
    }

    /// Sets aside the last sample that was refused and, if the run is sure, all that precedes it.
    fn end_sampling(&mut self, window: &mut Window, sampling: Sampling) {
        let Sampling { table, units, len, samples, refused, is_run_long } = sampling;
        let Some((last, cause)) = refused else { return };
        window.isolate_parked(last.keys());
        if samples.is_empty() || is_run_long {
            self.history.note_untried(&table, len);
            let cause = cause.clone().restated(cause.kind(), |it| {
                format!("not tried, since every sample of the rows around was refused: {it}")
            });
            for key in units.into_iter().filter(|&key| key < last.key) {
                window.reject_parked(key, cause.clone(), false);
            }
        }
        reject(window, &last, cause);
    }

    fn note_failure(&mut self, window: &mut Window, now: Instant) {
        // It may have been too large for a proxy.
        self.probe_len = (self.probe_len / 8).max(PROBE_LEN.0);
        self.failures += 1;
        if self.failures >= MAX_FAILURES {
            self.pause(window, self.pause_after_failures, now);
        }
    }
}

/// Whether a probe could check its rows, and none has passed them in their turn.
fn is_unchecked(unit: &Unit) -> bool {
    unit.suspicion.check != Check::Passed && unit.loose().is_some()
}

fn first_suspect(window: &Window) -> Option<usize> {
    window.parked.iter().position(|unit| unit.suspicion.check == Check::Refused)
}

fn reject(window: &mut Window, single: &Single, cause: Error) {
    window.isolate_parked(single.keys());
    window.reject_parked(single.key, cause, true);
}
