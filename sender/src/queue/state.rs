//! What a queue keeps behind its lock.

use std::ops::Range;
use std::time::Instant;

use super::ages::Ages;
use super::coalescer::WakeCoalescer;
use super::extent::Extent;
use super::groups::Groups;
use super::lifecycle::{Command, Lifecycle, Phase};
use super::line::Line;
use super::losses::{Losses, discarded};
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
    /// The rows that a rollback took before their flush. They count as flushed and discarded.
    pub rows_rolled_back: u64,
    /// The frames of the last explicit flush that had any.
    last_flush: Range<u64>,
    pub transaction: Transaction,
    /// The last transaction that was abandoned, until a halt on it has been ended.
    abandoned: Option<Range<u64>>,
    pub lifecycle: Lifecycle,
    pub progress: Progress,
    /// When rows last moved. It is kept only while the sender closes.
    pub moved_at: Option<Instant>,
    pub ages: Ages,
    pub groups: Groups,
    pub set_aside: Losses,
    pub discarded: Losses,
    /// What the I/O thread left when it stopped.
    pub unsettled: Option<Vec<Extent>>,
    pub line: Line,
    pub waiters: Waiters,
    pub coalescer: WakeCoalescer,
}

impl QueueState {
    pub fn new(backlog: &Backlog, uses_transactions: bool) -> Self {
        let mut ages = Ages::default();
        if backlog.rows > 0 {
            ages.handle_appended(backlog.mark, Instant::now());
        }
        Self {
            tail: backlog.tail,
            rows_flushed: backlog.rows,
            rows_rolled_back: 0,
            last_flush: backlog.mark..backlog.tail,
            abandoned: None,
            transaction: if uses_transactions { Transaction::Idle } else { Transaction::Off },
            lifecycle: Lifecycle::default(),
            progress: Progress { mark: backlog.mark, ..Progress::default() },
            moved_at: None,
            ages,
            groups: Groups::default(),
            set_aside: Losses::default(),
            discarded: Losses::default(),
            unsettled: None,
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
        self.groups.handle_mark(now.mark, waiters);
        self.ages.handle_mark(now.mark);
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
        self.end_halt_on_abandoned();
    }

    /// Ends an explicit flush at `end`, and returns its positions. One without frames stands for
    /// the flush before, which may have taken its caller's rows.
    pub fn end_flush(&mut self, end: u64) -> Range<u64> {
        if end > self.last_flush.end {
            self.last_flush = self.last_flush.end..end;
        }
        self.last_flush.clone()
    }

    /// Gives the groups of the open transaction their outcome, ahead of the I/O thread.
    pub fn abandon_transaction(&mut self) {
        let Some(start) = self.transaction.start() else { return };
        self.groups.lose_rows(&Extent::Frames(start..self.tail), &discarded(), &mut self.waiters);
    }

    /// Follows the abort that has just been appended.
    pub fn handle_abort(&mut self) {
        self.abandon_transaction();
        self.abandoned = self.transaction.start().map(|start| start..self.tail + 1);
        self.end_halt_on_abandoned();
    }

    /// The session ends such a halt once it reads the abort. A command hides it until then, or the
    /// caller's next wait could still fail for it.
    fn end_halt_on_abandoned(&mut self) {
        let (is_halted, mark) = (self.delivery() == State::Halted, self.progress.mark);
        if self.abandoned.take_if(|it| is_halted && it.contains(&mark)).is_some() {
            self.lifecycle.give_command(Command::Resume);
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
