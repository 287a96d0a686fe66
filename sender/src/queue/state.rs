//! What a queue keeps behind its lock.

use std::time::Instant;

use super::coalescer::WakeCoalescer;
use super::lifecycle::{Lifecycle, Phase};
use super::line::Line;
use super::losses::Losses;
use super::transaction::Transaction;
use super::waiters::{Topic, Waiters};
use crate::error::{Error, ErrorKind};
use crate::status::{State, Stats};
use crate::store::Backlog;

/// What the session has achieved, for those who wait on it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Progress {
    /// Everything before this position is acked or set aside.
    pub mark: u64,
    /// Its own share of the counters.
    pub stats: Stats,
    pub host: Option<usize>,
    /// Why it is stalled or halted or, failing that, why it is not connected.
    pub cause: Option<Error>,
    /// Rises each time that waiters should hear of the cause.
    pub alarms: u64,
    /// Rises while rows leave for the first time, which shows that a large frame or transaction is
    /// moving before any of it is confirmed. A replay does not count, so it cannot rise for ever.
    pub first_sent_bytes: u64,
    pub connections: u64,
    pub failed_rounds: u64,
}

impl Progress {
    fn rows_settled(&self) -> u64 {
        self.stats.rows_acked + self.stats.rows_set_aside + self.stats.rows_discarded
    }
}

pub(super) struct QueueState {
    /// The position of the next frame.
    pub tail: u64,
    pub rows_flushed: u64,
    pub transaction: Transaction,
    pub lifecycle: Lifecycle,
    pub progress: Progress,
    /// When rows last moved. It is kept only while the sender closes.
    pub moved_at: Option<Instant>,
    pub losses: Losses,
    pub line: Line,
    pub waiters: Waiters,
    pub coalescer: WakeCoalescer,
}

impl QueueState {
    pub fn new(backlog: &Backlog, uses_transactions: bool) -> Self {
        Self {
            tail: backlog.tail,
            rows_flushed: backlog.rows,
            transaction: if uses_transactions { Transaction::Idle } else { Transaction::Off },
            lifecycle: Lifecycle::default(),
            progress: Progress { mark: backlog.mark, ..Progress::default() },
            moved_at: None,
            losses: Losses::default(),
            line: Line::default(),
            waiters: Waiters::default(),
            coalescer: WakeCoalescer::default(),
        }
    }

    pub fn handle_progress(&mut self, mut progress: Progress) {
        match self.lifecycle.phase() {
            Phase::Open | Phase::Closing => {}
            // The last acks count, but `close` is to report what held rows up before the stop.
            Phase::Stopping => {
                progress.stats.state = self.progress.stats.state;
                progress.cause = self.progress.cause.take();
            }
            Phase::Stopped => return,
        }
        let before = std::mem::replace(&mut self.progress, progress);
        let (now, waiters) = (&self.progress, &mut self.waiters);
        waiters.notify(Topic::Mark(0)..=Topic::Mark(now.mark));
        if now.alarms != before.alarms {
            waiters.notify_all();
        }
        if (now.connections, now.failed_rounds) != (before.connections, before.failed_rounds) {
            waiters.notify(Topic::Connection..=Topic::Connection);
        }
        let movement = |it: &Progress| (it.rows_settled(), it.first_sent_bytes);
        if movement(now) != movement(&before) {
            self.note_movement();
        }
    }

    pub fn note_movement(&mut self) {
        self.moved_at = self.moved_at.map(|_| Instant::now());
    }

    pub fn delivery(&self) -> State {
        match self.progress.stats.state {
            _ if self.lifecycle.phase() == Phase::Stopped => State::Closed,
            State::Halted if self.lifecycle.command().is_some() => State::Connecting,
            state => state,
        }
    }

    pub fn unconfirmed(&self) -> u64 {
        self.rows_flushed.saturating_sub(self.progress.rows_settled())
    }

    /// If so, no ack will make room.
    pub fn holds_only_open_transaction(&self) -> bool {
        self.transaction.start().is_some_and(|start| start <= self.progress.mark)
    }

    /// What is wrong with delivery, if anything is known to be.
    pub fn cause(&self) -> Option<Error> {
        self.lifecycle.failure().or(self.progress.cause.as_ref()).cloned()
    }

    /// Why rows are still unconfirmed after a wait.
    pub fn delay(&self) -> Error {
        match (self.cause(), self.progress.stats.state) {
            (Some(cause), State::Halted | State::Stalled) => cause,
            (Some(cause), _) => cause.restated(ErrorKind::Timeout, |it| format!("timed out: {it}")),
            (None, _) => Error::new(ErrorKind::Timeout, "timed out waiting for the server"),
        }
    }
}
