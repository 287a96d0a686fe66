//! What a queue keeps behind its lock.

use std::ops::Range;
use std::time::Duration;

use super::ages::Ages;
use super::callers::Callers;
use super::coalescer::WakeCoalescer;
use super::letters::Letters;
use super::lifecycle::{Command, Lifecycle, Phase};
use super::losses::{Fate, Losses};
use super::push::Transit;
use super::tickets::Tickets;
use super::transaction::Transaction;
use super::waiters::{Topic, Waiters};
use crate::error::{Error, ErrorKind};
use crate::frame::Frame;
use crate::status::{State, Stats};
use crate::store::{Backlog, Extent};
use crate::sync::Caller;

/// What the session has achieved, for those who wait on it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Progress {
    /// Everything before this position is acked or set aside.
    pub mark: u64,
    /// Its own share of the counters.
    pub stats: Stats,
    pub host: Option<usize>,
    /// The host that is connected, or last was.
    pub last_host: usize,
    /// Whether the declared tables are right, once that is known.
    pub declared: Option<Result<(), Error>>,
    /// Whether the server owes an answer.
    pub awaits_ack: bool,
    /// Why it is stalled or halted or, failing that, why it is not connected.
    pub cause: Option<Error>,
    pub alarm: Alarm,
    /// How long rows may stand still before `close` is to give up, if that is longer than usual.
    pub grace: Duration,
    /// Rises while rows leave for the first time, which shows that a large frame or transaction is
    /// moving before any of it is confirmed. A replay does not count, so it cannot rise for ever.
    pub first_sent_bytes: u64,
    /// Likewise for rows that wait until thousands of tables have been looked up.
    pub tables_read: u64,
    pub connections: u64,
    pub failed_rounds: u64,
}

/// Tells waiters that they should hear of the cause.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Alarm {
    /// How many there have been.
    pub count: u64,
    /// The latest is about the frames before this position. Later ones may yet arrive.
    pub end: u64,
}

impl Alarm {
    pub fn raise(&mut self, end: u64) {
        *self = Self { count: self.count + 1, end };
    }
}

impl Progress {
    pub(super) fn rows_settled(&self) -> u64 {
        self.stats.rows_acked + self.stats.rows_set_aside + self.stats.rows_discarded
    }
}

pub(super) struct QueueState {
    /// The position of the next frame.
    pub tail: u64,
    pub rows_flushed: u64,
    /// The rows that a rollback took before their flush. They count as flushed and discarded.
    pub rows_rolled_back: u64,
    pub transit: Transit,
    pub transaction: Transaction,
    /// The last transaction that was abandoned, until a halt on it has been ended.
    abandoned: Option<Range<u64>>,
    pub lifecycle: Lifecycle,
    pub progress: Progress,
    pub ages: Ages,
    pub tickets: Tickets,
    /// No flush's receipt covers this ticket or a later one.
    pub receipts_end: u64,
    pub losses: Losses,
    pub callers: Callers,
    pub letters: Letters,
    /// For `close`: how many rows were ever set aside, and why the first were.
    pub set_aside: Option<(u64, Error)>,
    /// Likewise, how many `discard` has dropped.
    pub discarded: u64,
    /// What the I/O thread left when it stopped.
    pub unsettled: Option<Vec<Extent>>,
    pub waiters: Waiters,
    pub coalescer: WakeCoalescer,
}

impl QueueState {
    pub fn new(backlog: &Backlog, uses_transactions: bool) -> Self {
        let mut ages = Ages::default();
        if backlog.rows > 0 {
            ages.handle_appended(backlog.mark);
        }
        Self {
            tail: backlog.tail,
            rows_flushed: backlog.rows,
            rows_rolled_back: 0,
            transit: Transit::default(),
            abandoned: None,
            transaction: if uses_transactions { Transaction::Idle } else { Transaction::Off },
            lifecycle: Lifecycle::default(),
            progress: Progress { mark: backlog.mark, ..Progress::default() },
            ages,
            tickets: Tickets::new(backlog.mark..backlog.tail),
            receipts_end: 0,
            losses: Losses::default(),
            callers: Callers::default(),
            letters: Letters::default(),
            set_aside: None,
            discarded: 0,
            unsettled: None,
            waiters: Waiters::default(),
            coalescer: WakeCoalescer::default(),
        }
    }

    pub fn handle_progress(&mut self, mut progress: Progress) {
        match self.lifecycle.phase {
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
        self.tickets.handle_mark(now.mark);
        waiters.notify(Topic::Tickets(0)..=Topic::Tickets(self.tickets.settled()));
        self.letters.handle_settled(self.tickets.settled());
        self.ages.handle_mark(now.mark);
        if now.alarm != before.alarm {
            waiters.notify_all();
        }
        if (now.connections, now.failed_rounds) != (before.connections, before.failed_rounds)
            || now.declared != before.declared
        {
            waiters.notify(Topic::Connection..=Topic::Connection);
        }
        self.end_halt_on_abandoned();
    }

    /// Follows `frames`, whose tickets start at `ticket`. Says whether to wake the I/O thread.
    #[inline(always)]
    pub fn handle_appended(&mut self, frames: &[Frame], ticket: u64) -> bool {
        if frames.is_empty() {
            return false;
        }
        self.ages.handle_appended(self.tail);
        if self.transaction.is_on() {
            self.transaction.handle_appended(self.tail, ticket, frames);
        }
        self.tail += frames.len() as u64;
        let mut must_wake = false;
        for frame in frames {
            self.rows_flushed += frame.rows();
            must_wake |= self.must_wake_for(frame);
        }
        let is_awaited = self.waiters.has(Topic::Tickets(ticket + 1)..=Topic::Tickets(u64::MAX));
        must_wake | (is_awaited && self.coalescer.must_wake_for_waiter())
    }

    /// Notes that the I/O thread has `frame` to see to, and says whether to wake it.
    #[inline(always)]
    pub fn must_wake_for(&mut self, frame: &Frame) -> bool {
        let awaits_ack = self.progress.awaits_ack;
        self.coalescer.must_wake_for_frame(frame.len(), frame.is_small(), awaits_ack)
    }

    /// Gives the open transaction its outcome, ahead of the I/O thread. Its tickets reach to `end`.
    pub fn abandon_transaction(&mut self, end: u64, caller: Option<Caller>) {
        let tickets = self.transaction.first_ticket().unwrap_or(self.tickets.tail)..end;
        if let Some(caller) = caller.filter(|_| !tickets.is_empty()) {
            self.callers.handle_rollback(caller, tickets.clone());
        }
        self.tickets.tail = end;
        self.lose(tickets, 0, Fate::RolledBack);
    }

    /// Follows a rollback, whose frame is about to be appended if any rows were queued.
    pub fn handle_abort(&mut self, end: u64, caller: Option<Caller>) {
        self.abandon_transaction(end, caller);
        if let Some(start) = self.transaction.start() {
            self.abandoned = Some(start..self.tail + 1);
            self.end_halt_on_abandoned();
        }
    }

    /// The session ends such a halt once it reads the abort. A command hides it until then, or the
    /// caller's next wait could still fail for it.
    fn end_halt_on_abandoned(&mut self) {
        let (is_halted, mark) = (self.delivery() == State::Halted, self.progress.mark);
        if self.abandoned.take_if(|positions| is_halted && positions.contains(&mark)).is_some() {
            self.lifecycle.give_command(Command::Resume);
        }
    }

    pub fn delivery(&self) -> State {
        match self.progress.stats.state {
            _ if self.lifecycle.phase == Phase::Stopped => State::Closed,
            State::Halted if self.lifecycle.command().is_some() => State::Connecting,
            state => state,
        }
    }

    pub fn rows_queued(&self) -> u64 {
        self.rows_flushed.saturating_sub(self.progress.rows_settled())
    }

    /// If so, no ack will make room.
    pub fn holds_only_open_transaction(&self) -> bool {
        self.transaction.start().is_some_and(|start| start <= self.progress.mark)
    }

    /// What is wrong with delivery, if anything is known to be.
    pub fn cause(&self) -> Option<Error> {
        let of_disk = self.transit.failure.as_ref().map(|(failure, _)| failure);
        self.lifecycle.failure.as_ref().or(self.progress.cause.as_ref()).or(of_disk).cloned()
    }

    /// Why rows are still unconfirmed after a wait.
    pub fn delay(&self) -> Error {
        match (self.cause(), self.progress.stats.state) {
            (Some(cause), State::Halted | State::Stalled) => cause,
            (Some(cause), _) => {
                cause.restated(ErrorKind::Timeout, |cause| format!("timed out: {cause}"))
            }
            (None, _) => Error::new(ErrorKind::Timeout, "timed out waiting for the server"),
        }
    }
}
