//! The queue between the producers and the I/O thread, and all that they tell each other.

mod coalescer;
mod extent;
mod lifecycle;
mod line;
mod losses;
mod state;
mod transaction;
mod waiters;
mod waits;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Instant;

pub(crate) use extent::Extent;
pub(crate) use lifecycle::Command;
use lifecycle::Phase;
pub(crate) use state::Progress;
use state::QueueState;
pub(crate) use transaction::Intent;
use waiters::Topic;
pub(crate) use waits::Place;

use crate::config::{Host, QueueSettings, Settings};
use crate::error::{Error, ErrorKind};
use crate::frame::{Frame, GroupId};
use crate::status::{Pending, Receipt, State, Stats};
use crate::store::{Backlog, Store};
use crate::sync::{lock, thread_roles};

pub(crate) struct Queue {
    /// Unique in the process, and never 0.
    id: u64,
    process: forkguard::Guard,
    pub settings: QueueSettings,
    hosts: Vec<Host>,
    pub store: Box<dyn Store>,
    pub is_on_disk: bool,
    /// Held for the whole of an append, which may write to a disk. `state` never is.
    appending: Mutex<()>,
    state: Mutex<QueueState>,
    io_waker: Waker,
    rows_refused: AtomicU64,
}

/// Frames for the queue, and on what terms.
pub(crate) struct Push<'a> {
    pub frames: &'a mut [Frame],
    /// The memory that their new symbols hold.
    pub symbol_bytes: u64,
    pub intent: Intent,
    /// Whose turn in the line for room they take.
    pub producer: usize,
    /// Whether they have waited out a turn already, and so need only room.
    pub is_overdue: bool,
}

impl<'a> Push<'a> {
    /// For frames that come from no producer.
    pub fn of(frames: &'a mut [Frame], intent: Intent) -> Self {
        Self { frames, symbol_bytes: 0, intent, producer: usize::MAX, is_overdue: false }
    }

    /// What it counts against the cap.
    pub fn bytes(&self) -> u64 {
        self.frames.iter().map(Frame::footprint).sum::<u64>() + self.symbol_bytes
    }
}

/// The producers' side.
impl Queue {
    pub fn new(
        settings: &Settings,
        store: Box<dyn Store>,
        backlog: &Backlog,
        io_waker: Waker,
    ) -> Arc<Self> {
        static QUEUES: AtomicU64 = AtomicU64::new(1);
        let queue = Self {
            id: QUEUES.fetch_add(1, Ordering::Relaxed),
            process: forkguard::new(),
            settings: settings.queue,
            hosts: settings.hosts.clone(),
            store,
            is_on_disk: settings.spool.is_some(),
            appending: Mutex::new(()),
            state: Mutex::new(QueueState::new(backlog, settings.queue.transaction)),
            io_waker,
            rows_refused: AtomicU64::new(0),
        };
        // A frame outside the transaction ends it. If this one fails, the next flush brings one.
        if backlog.open_transaction
            && let Err(error) = queue.append(&Push::of(&mut [Frame::default()], Intent::Auto))
        {
            tracing::warn!(%error, "a transaction that a crash cut short stays queued for now");
        }
        Arc::new(queue)
    }

    /// Takes all of the frames or none, without waiting for room.
    pub fn push(&self, push: &mut Push<'_>) -> Result<Receipt, Error> {
        self.check_process()?;
        let _appending = lock(&self.appending);
        let state = lock(&self.state);
        if state.lifecycle.phase() >= Phase::Stopping {
            return Err(Error::closed());
        }
        let transaction = state.transaction;
        if push.frames.is_empty() {
            let Some(frame) = transaction.closing_frame(push.intent) else {
                return Ok(self.receipt(state.tail));
            };
            drop(state);
            return self.append(&Push::of(&mut [frame], push.intent));
        }
        let has_turn =
            push.is_overdue || state.line.first().is_none_or(|it| it.producer == push.producer);
        // The last rows of a closing sender take no more memory here than where they are.
        let is_exempt = transaction.is_ended_by(push.intent)
            || (!self.is_on_disk && state.lifecycle.phase() == Phase::Closing);
        if !(is_exempt || (has_turn && self.has_room(&state, push.bytes()))) {
            return Err(self.full(&state));
        }
        drop(state);
        transaction.assign_roles(push.frames, push.intent);
        self.append(push)
    }

    /// Commits or aborts the open transaction, if there is one. The receipt covers all that is queued.
    pub fn end_transaction(&self, intent: Intent) -> Result<Receipt, Error> {
        self.push(&mut Push::of(&mut [], intent))
    }

    fn append(&self, push: &Push<'_>) -> Result<Receipt, Error> {
        match &*push.frames {
            // The roles do not tell the rows before a commit from those of an auto-flush.
            [first, ..] if first.role.continues() && push.intent == Intent::BeforeCommit => {
                self.store.append_before_commit(push.frames, push.symbol_bytes)?;
            }
            _ => self.store.append(push.frames, push.symbol_bytes)?,
        }
        let bytes = push.frames.iter().map(|frame| frame.body().len()).sum();
        let (tail, must_wake) = self.update(|state| {
            state.transaction.handle_appended(state.tail, push.frames);
            state.tail += push.frames.len() as u64;
            state.rows_flushed += push.frames.iter().map(Frame::rows).sum::<u64>();
            if let Some(ticket) = state.line.serve(push.producer) {
                state.waiters.notify(Topic::Room(ticket)..=Topic::Room(ticket));
            }
            (state.tail, state.coalescer.must_wake_for_frame(bytes))
        });
        if must_wake {
            self.wake_io();
        }
        Ok(self.receipt(tail))
    }

    /// Covers all that is queued.
    pub fn tail_receipt(&self) -> Receipt {
        self.receipt(self.tail())
    }

    /// Covers all that is queued before the open transaction.
    pub fn committed_receipt(&self) -> Receipt {
        let state = lock(&self.state);
        self.receipt(state.transaction.start().unwrap_or(state.tail))
    }

    /// `None` is a group without rows.
    #[inline]
    pub fn group_receipt(&self, group: Option<GroupId>) -> Receipt {
        Receipt { queue: self.id, position: 0, start: 0, group }
    }

    pub fn count_refused_row(&self) {
        self.rows_refused.fetch_add(1, Ordering::Relaxed);
    }

    /// The queued rows of the open transaction.
    pub fn uncommitted_rows(&self) -> u64 {
        lock(&self.state).transaction.rows()
    }

    pub fn stats(&self, pending: Pending) -> Stats {
        if self.is_forked() {
            return Stats { state: State::Closed, ..Stats::default() };
        }
        let state = lock(&self.state);
        let host = state.progress.host.filter(|_| state.lifecycle.phase() < Phase::Stopped);
        Stats {
            state: state.delivery(),
            host: host.map(|host| self.hosts[host].to_string()),
            rows_pending: pending.rows as u64,
            bytes_pending: pending.bytes as u64,
            rows_flushed: state.rows_flushed,
            rows_queued: state.unconfirmed(),
            bytes_queued: self.store.bytes(),
            rows_refused: self.rows_refused.load(Ordering::Relaxed),
            ..state.progress.stats.clone()
        }
    }

    /// Ends a halt. Otherwise it does nothing.
    pub fn command(&self, command: Command) {
        if self.is_forked() {
            return;
        }
        let mut state = lock(&self.state);
        if state.delivery() == State::Halted {
            state.lifecycle.give_command(command);
        }
        drop(state);
        self.wake_io();
    }

    /// Says whether this caller is the first, and so the one to do the closing.
    pub fn begin_closing(&self) -> bool {
        self.announce(|state| {
            state.moved_at.get_or_insert_with(Instant::now);
            state.lifecycle.begin_closing()
        })
    }

    /// Has the I/O thread end.
    pub fn begin_stopping(&self) {
        self.announce(|state| state.lifecycle.begin_stopping());
        self.wake_io();
    }

    /// Closes the store, once no append is under way. Only the first call counts.
    pub fn finish_stopping(&self, outcome: Result<(), Error>) {
        let _appending = lock(&self.appending);
        let closed = self.store.close();
        self.announce(|state| state.lifecycle.finish_stopping(outcome.and(closed).err()));
    }

    pub fn finish_closing(&self, verdict: Result<(), Error>) {
        self.announce(|state| state.lifecycle.finish_closing(verdict));
    }

    /// When rows last moved, or else when the closing began.
    pub fn moved_at(&self) -> Option<Instant> {
        lock(&self.state).moved_at
    }

    pub fn wake_io(&self) {
        self.io_waker.wake_by_ref();
    }

    fn receipt(&self, position: u64) -> Receipt {
        Receipt { queue: self.id, position, start: 0, group: None }
    }

    /// An empty queue takes a push of any size, or one larger than the cap could never leave.
    fn has_room(&self, state: &QueueState, bytes: u64) -> bool {
        state.progress.mark == state.tail
            || self.store.bytes().saturating_add(bytes) <= self.settings.max_bytes
    }

    /// The ticket of the first claim in the line, if its wait is over: there is room for it, or
    /// none will come.
    fn due_claim(&self, state: &QueueState) -> Option<u64> {
        let claim = state.line.first()?;
        (self.has_room(state, claim.bytes) || state.holds_only_open_transaction())
            .then_some(claim.ticket)
    }

    /// Changes the state, and then wakes the waiters that are due.
    fn update<T>(&self, change: impl FnOnce(&mut QueueState) -> T) -> T {
        let mut state = lock(&self.state);
        let output = change(&mut state);
        if let Some(ticket) = self.due_claim(&state) {
            state.waiters.notify(Topic::Room(ticket)..=Topic::Room(ticket));
        }
        let due = state.waiters.take_due();
        drop(state);
        due.into_iter().for_each(Waker::wake);
        output
    }

    /// Like [`Self::update`], for a change that concerns every waiter.
    fn announce<T>(&self, change: impl FnOnce(&mut QueueState) -> T) -> T {
        self.update(|state| {
            state.waiters.notify_all();
            change(state)
        })
    }
}

/// Which processes and threads may use it.
impl Queue {
    /// Whether this is a child of the process that made the queue. The child has no I/O thread,
    /// shares the parent's files, and may find any lock held for ever.
    #[inline(always)]
    pub fn is_forked(&self) -> bool {
        self.process.clone().detected_fork()
    }

    #[inline(always)]
    pub fn check_process(&self) -> Result<(), Error> {
        const CAUSE: &str = "the sender belongs to the parent process; connect anew after `fork`";
        if self.is_forked() { Err(Error::new(ErrorKind::Closed, CAUSE)) } else { Ok(()) }
    }

    /// Notes that delivery waits for whatever runs on this thread from now on.
    pub fn adopt_thread(&self) {
        thread_roles(|roles| roles.delivers.set(self.id));
    }

    /// Whether this thread may wait for the queue. One that runs a callback of its sender may not.
    pub fn can_wait(&self) -> bool {
        thread_roles(|roles| roles.delivers.get() != self.id && roles.writes.get() != self.id)
    }

    /// Notes that this thread holds a shared producer, until the result is dropped. Fails if it
    /// does already, since locking would then never end.
    #[inline(always)]
    pub fn enter_producer(&self) -> Result<Entered, Error> {
        const CAUSE: &str = "a record's own code cannot use the sender that is writing it";
        self.check_process()?;
        match thread_roles(|roles| roles.writes.replace(self.id)) {
            outer if outer == self.id => Err(Error::new(ErrorKind::Config, CAUSE)),
            outer => Ok(Entered { outer }),
        }
    }
}

/// See [`Queue::enter_producer`].
pub(crate) struct Entered {
    outer: u64,
}

impl Drop for Entered {
    #[inline(always)]
    fn drop(&mut self) {
        thread_roles(|roles| roles.writes.set(self.outer));
    }
}

/// The I/O thread's side.
impl Queue {
    pub fn tail(&self) -> u64 {
        lock(&self.state).tail
    }

    pub fn is_stopping(&self) -> bool {
        lock(&self.state).lifecycle.phase() >= Phase::Stopping
    }

    /// Has `obey` carry out the standing command, and publishes the progress that it returns. The
    /// command stands until then, so no waiter sees the halt that it ends.
    pub fn take_command(&self, obey: impl FnOnce(Command) -> Progress) {
        let Some(command) = lock(&self.state).lifecycle.command() else { return };
        let progress = obey(command);
        self.store.release(progress.mark);
        self.announce(|state| {
            state.lifecycle.finish_command();
            state.handle_progress(progress);
        });
    }

    pub fn publish(&self, progress: Progress) {
        self.store.release(progress.mark);
        self.update(|state| state.handle_progress(progress));
    }

    pub fn record_loss(&self, position: u64, cause: Error) {
        let mut state = lock(&self.state);
        state.losses.record(position, cause);
        state.note_movement();
    }

    /// Asks to be woken for new frames. Returns when to wake unasked, which is `now` if the tail
    /// has moved on from `seen`.
    pub fn fall_asleep(&self, seen: u64, now: Instant) -> Option<Instant> {
        let mut state = lock(&self.state);
        if state.tail == seen { state.coalescer.fall_asleep(now) } else { Some(now) }
    }

    pub fn wake_up(&self) {
        lock(&self.state).coalescer.wake_up();
    }
}
