//! Which host to try next, and how long to wait first.

use std::time::{Duration, Instant};

use crate::config::RetrySettings;

/// What was last learnt of a host, most promising first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Health {
    Good,
    Untried,
    CatchingUp,
    Unreachable,
    WrongRole,
}

/// Hosts are tried in rounds. A round ends only when rows are confirmed or every host has had its
/// turn, so a host that connects and then fails cannot starve the others.
#[derive(Debug)]
pub(super) struct Hosts {
    health: Vec<Health>,
    had_turn: Vec<bool>,
    /// Before this time a host has asked not to be tried, and is passed over.
    not_before: Vec<Option<Instant>>,
    /// The host in use, or last tried.
    pub current: usize,
}

impl Hosts {
    pub fn new(count: usize) -> Self {
        Self {
            health: vec![Health::Untried; count],
            had_turn: vec![false; count],
            not_before: vec![None; count],
            current: 0,
        }
    }

    /// The host whose turn it is or, if all have asked for a pause, when the first of those ends.
    pub fn next(&mut self, now: Instant) -> Result<usize, Instant> {
        if self.is_round_over(now) {
            self.had_turn.fill(false);
        }
        let next = self.waiting(now).min_by_key(|&host| self.health[host]);
        self.current =
            next.ok_or_else(|| self.not_before.iter().flatten().copied().min().unwrap_or(now))?;
        self.had_turn[self.current] = true;
        Ok(self.current)
    }

    pub fn is_round_over(&self, now: Instant) -> bool {
        self.waiting(now).next().is_none()
    }

    fn waiting(&self, now: Instant) -> impl Iterator<Item = usize> {
        let is_due = move |host: usize| self.not_before[host].is_none_or(|time| time <= now);
        (0..self.health.len()).filter(move |&host| !self.had_turn[host] && is_due(host))
    }

    pub fn spare_current(&mut self, until: Instant) {
        self.not_before[self.current] = Some(until);
    }

    pub fn rate_current(&mut self, health: Health) {
        self.health[self.current] = health;
    }

    /// Starts a new round, in which the current host has had its turn or, with `stay`, is next.
    pub fn start_round(&mut self, stay: bool) {
        self.had_turn.fill(false);
        self.had_turn[self.current] = !stay;
    }

    /// Whether the hosts answer, and only the writer is missing.
    pub fn all_turned_away_by_role(&self) -> bool {
        self.health.iter().all(|health| matches!(health, Health::CatchingUp | Health::WrongRole))
    }
}

/// Pauses that double up to a limit.
#[derive(Debug, Clone, Copy)]
pub(super) struct Backoff {
    pub initial: Duration,
    pub max: Duration,
}

impl Backoff {
    /// The one between attempts to connect.
    pub fn of(retry: &RetrySettings) -> Self {
        Self { initial: retry.initial_backoff, max: retry.max_backoff }
    }

    /// The pause after `earlier` others. The jitter keeps a fleet from reconnecting in step.
    pub fn pause(self, earlier: u32, random: &mut fastrand::Rng) -> Duration {
        let pause = self.initial.saturating_mul(1 << earlier.min(31)).min(self.max);
        pause + pause.mul_f64(random.f64() / 2.0)
    }
}
