//! Offers parked rows to the server, a row or a group at a time, at one refusal for each bad one.

use std::time::{Duration, Instant};

use super::Quarantine;
use super::single::Single;
use super::trial::Fetch;
use crate::error::Error;
use crate::frame::Frame;
use crate::session::failure::Blame;
use crate::session::probe::Finding;
use crate::session::unit::{Check, Unit};
use crate::session::window::Window;

/// The server drops all behind a refusal, so a probe is a few gaps between bad rows long.
pub(super) const PROBE_LEN: (usize, usize) = (8, 4096);
/// A probe is built in memory, and a proxy may limit a request.
pub(super) const MAX_PROBE_BYTES: usize = 4 << 20;
/// After this many probes in a row that have shown nothing, it is no passing fault.
const MAX_FAILURES: u32 = 3;

#[derive(Debug)]
pub(super) struct Probing {
    is_possible: bool,
    paused_until: Option<Instant>,
    failures: u32,
    /// Whether any parked unit may need a probe, and whether one may be [`Check::Refused`].
    pub has_work: bool,
    has_suspect: bool,
    len: usize,
    /// The probe that is out, unless that is a trial.
    pending: Option<Vec<Single>>,
}

impl Probing {
    pub fn new(is_possible: bool) -> Self {
        Self {
            is_possible,
            paused_until: None,
            failures: 0,
            has_work: false,
            has_suspect: false,
            len: PROBE_LEN.1,
            pending: None,
        }
    }

    pub fn is_on(&self, now: Instant) -> bool {
        self.is_possible && self.paused_until.is_none_or(|until| until <= now)
    }

    /// Whether the probe that is out has any of the unit's rows.
    pub fn has_rows_of(&self, unit: &Unit) -> bool {
        let singles = self.pending.as_deref().unwrap_or_default();
        let first = singles.get(singles.partition_point(|single| single.key < unit.key));
        first.is_some_and(|single| single.key < unit.key.plus(unit.rows()))
    }

    pub fn note_suspect(&mut self) {
        self.has_work = true;
        self.has_suspect = true;
    }
}

impl Quarantine {
    pub fn is_probe_out(&self) -> bool {
        self.probing.pending.is_some() || self.trials.is_out()
    }

    /// Whether more refusals are likely to follow.
    pub fn is_in_burst(&self) -> bool {
        self.history.is_in_burst()
    }

    /// The control row and the frames of the next probe, if it is time for one.
    pub fn poll_probe(
        &mut self,
        window: &mut Window,
        fetch: Fetch<'_>,
        now: Instant,
    ) -> Option<(Option<Frame>, Vec<Frame>)> {
        if self.held.is_empty() || self.is_probe_out() {
            return None;
        }
        if self.trials.is_due(now) {
            let trial = self.poll_trial(window, fetch, now);
            if trial.is_some() {
                return trial;
            }
            self.probing.has_work = true;
        }
        if !self.probing.has_work {
            return None;
        }
        let singles = self.next_singles(window, now);
        if singles.is_empty() {
            self.probing.has_work = false;
            self.release(window, now);
            return None;
        }
        let frames = singles.iter().map(|single| single.frame.clone()).collect();
        self.probing.pending = Some(singles);
        Some((None, frames))
    }

    /// The first `passed` frames of the probe were taken, its control row among them.
    pub fn handle_answer(
        &mut self,
        window: &mut Window,
        passed: usize,
        finding: Finding,
        now: Instant,
    ) {
        if let Finding::Pause(pause) = finding {
            self.pause(pause, now);
        }
        match self.probing.pending.take() {
            Some(singles) => self.judge(window, &singles, passed, finding, now),
            None => self.judge_trial(window, passed, finding, now),
        }
        self.probing.has_work = true;
        self.release(window, now);
    }

    fn pause(&mut self, pause: Duration, now: Instant) {
        let probing = &mut self.probing;
        probing.paused_until = probing.paused_until.max(Some(now + pause));
        probing.failures = 0;
    }

    /// The rows and groups to offer next. A suspect comes first, since it may hold up good tables.
    fn next_singles(&mut self, window: &mut Window, now: Instant) -> Vec<Single> {
        let is_suspect = |unit: &Unit| {
            unit.suspicion.check == Check::Refused
                && !unit.tables().any(|table| self.trials.concern(table))
        };
        let suspect = self.probing.has_suspect.then(|| window.parked.iter().position(is_suspect));
        self.probing.has_suspect = suspect.flatten().is_some();
        let (mut index, len) = (suspect.flatten().unwrap_or(0), self.probing.len);
        let (mut singles, mut bytes) = (Vec::<Single>::new(), 0);

        while singles.len() < len {
            let Some(next) = self.next_in_doubt(window, index, now) else { break };
            index = next;
            // Each verdict copies the unit that it cuts, so a large one is halved beforehand.
            while let rows = window.parked[index].rows()
                && rows > (2 * len as u64).max(128)
                && window.split_parked_near(index, rows / 2)
            {}
            let more = Single::first_of(&window.parked[index], len - singles.len());
            for single in more.into_iter().flatten() {
                if bytes >= MAX_PROBE_BYTES {
                    return singles;
                }
                bytes += single.frame.len();
                singles.push(single);
            }
            index += 1;
        }
        singles
    }

    /// The first parked unit from `index` on that is in doubt, and does not wait for a trial.
    fn next_in_doubt(&self, window: &mut Window, mut index: usize, now: Instant) -> Option<usize> {
        loop {
            let unit = window.parked.get(index)?;
            if unit.suspicion.check != Check::Accused
                && unit.is_judged(self.tables.round())
                && unit.tables().any(self.doubts_about(unit, now))
            {
                let on_trial = unit.tables().filter(|table| self.trials.concern(table));
                let on_trial = Vec::from_iter(on_trial.map(str::to_owned));
                if on_trial.is_empty() {
                    return Some(index);
                }
                window.split_parked_tables(index, |table| {
                    on_trial.iter().any(|other| other == table)
                });
            }
            index += 1;
        }
    }

    fn judge(
        &mut self,
        window: &mut Window,
        singles: &[Single],
        passed: usize,
        finding: Finding,
        now: Instant,
    ) {
        let (good, rest) = singles.split_at(passed.min(singles.len()));
        let failures = std::mem::take(&mut self.probing.failures);
        let len = if rest.is_empty() {
            2 * self.probing.len
        } else {
            self.probing.len / 4 + 3 * (good.len() + 1)
        };
        self.probing.len = len.clamp(PROBE_LEN.0, PROBE_LEN.1);
        if !good.is_empty() {
            self.pass(window, good, now);
        }

        let Some(next) = rest.first() else { return };
        let may_accuse =
            |error| window.parked_at(next.key).is_some_and(|unit| self.may_accuse(unit, error));
        match &finding {
            Finding::Refused(Blame::Data, error) => self.refuse(window, next, error.clone(), now),
            Finding::Unplaced(error) if rest.len() > 1 && may_accuse(error) => {
                self.probing.len = rest.len() / 2;
            }
            Finding::Refused(Blame::Unclear, error) | Finding::Unplaced(error)
                if may_accuse(error) =>
            {
                self.trials.note_passed(good.iter().map(|single| &single.frame));
                clear_suspects(window, next);
                for index in window.isolate_parked(next.keys()) {
                    let unit = &mut window.parked[index];
                    unit.suspicion.check = Check::Accused;
                    unit.suspicion.is_spent = true;
                    self.trials.add(unit);
                }
            }
            _ if !good.is_empty() => {}
            _ => {
                // It may have been too large for a proxy.
                self.probing.len = (singles.len() / 8).max(PROBE_LEN.0);
                self.probing.failures = failures + 1;
                if self.probing.failures >= MAX_FAILURES {
                    self.pause(self.retry.max_backoff, now);
                }
            }
        }
    }

    fn pass(&mut self, window: &mut Window, good: &[Single], now: Instant) {
        for neighbours in good.chunk_by(|a, b| a.keys().end == b.key) {
            let keys = neighbours[0].key..neighbours[neighbours.len() - 1].keys().end;
            for index in window.isolate_parked(keys) {
                self.note_passed(&mut window.parked[index], now);
            }
        }
    }

    fn refuse(&mut self, window: &mut Window, single: &Single, cause: Error, now: Instant) {
        self.history.note_refused(single.frame.tables().map(|(table, _)| table), None, now);
        self.tables.note_refusal(&single.frame, &cause, now);
        clear_suspects(window, single);
        window.isolate_parked(single.keys());
        window.reject_parked(single.key, cause);
    }
}

/// The refusal of `single` explains the one that made the rest of its frame suspect.
fn clear_suspects(window: &mut Window, single: &Single) {
    for unit in window.parked_of(single.key.position) {
        if unit.suspicion.check == Check::Refused {
            unit.suspicion.check = Check::Unchecked;
        }
    }
}
