//! The queue between the producers and the I/O thread, and all that they tell each other.

mod ages;
mod coalescer;
mod extent;
mod groups;
mod lifecycle;
mod line;
mod listener;
mod losses;
mod receipts;
mod state;
mod transaction;
mod unsent;
mod waiters;
mod waits;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Instant;

pub(crate) use extent::Extent;
pub(crate) use lifecycle::Command;
use lifecycle::Phase;
pub(crate) use listener::Listener;
pub(crate) use state::Progress;
use state::QueueState;
pub(crate) use transaction::Intent;
use waiters::Topic;
pub(crate) use waits::Place;

use crate::config::{Host, QueueSettings, Settings};
use crate::error::{Error, ErrorKind};
use crate::frame::Frame;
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
    /// The frames before this position come from an earlier sender.
    first_own: u64,
    /// Some wait has covered the positions before this.
    reported: AtomicU64,
    /// Whether the I/O thread last reported a halt, for those who ask too often to take the lock.
    may_be_halted: AtomicBool,
    /// Whether the last wait for an ack that blocked was so short that spinning would have paid.
    was_ack_quick: AtomicBool,
    rows_refused: AtomicU64,
    rows_dropped: AtomicU64,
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
    const NO_PRODUCER: usize = usize::MAX;

    /// For frames that come from no producer.
    pub fn of(frames: &'a mut [Frame], intent: Intent) -> Self {
        Self { frames, symbol_bytes: 0, intent, producer: Self::NO_PRODUCER, is_overdue: false }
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
            first_own: backlog.tail,
            reported: AtomicU64::new(0),
            may_be_halted: AtomicBool::new(false),
            was_ack_quick: AtomicBool::new(false),
            rows_refused: AtomicU64::new(0),
            rows_dropped: AtomicU64::new(0),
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
        let mut state = lock(&self.state);
        if state.lifecycle.phase() >= Phase::Stopping {
            return Err(Error::closed());
        }
        let transaction = state.transaction;
        if push.frames.is_empty() {
            let Some(frame) = transaction.closing_frame(push.intent) else {
                return Ok(self.receipt_for(push.intent, &mut state));
            };
            drop(state);
            return self.append(&Push::of(&mut [frame], push.intent));
        }
        let has_turn =
            push.is_overdue || state.line.first().is_none_or(|it| it.producer == push.producer);
        // The last rows of a closing sender take no more memory here than where they are. A spool
        // takes them past its cap only as a transaction, of which it must not get just a part.
        let is_commit = self.settings.transaction && push.intent != Intent::Auto;
        let is_exempt = transaction.is_ended_by(push.intent)
            || (state.lifecycle.phase() == Phase::Closing && (!self.is_on_disk || is_commit));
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
        let now = Instant::now();
        let (receipt, must_wake) = self.update(|state| {
            if push.intent == Intent::Abort {
                state.handle_abort();
            }
            // Any groups in other frames are another sender's.
            if push.producer != Push::NO_PRODUCER {
                state.groups.handle_appended(state.tail, push.frames);
            }
            state.ages.handle_appended(state.tail, now);
            state.transaction.handle_appended(state.tail, push.frames);
            state.tail += push.frames.len() as u64;
            state.rows_flushed += push.frames.iter().map(Frame::rows).sum::<u64>();
            if let Some(ticket) = state.line.serve(push.producer) {
                state.waiters.notify(Topic::Room(ticket)..=Topic::Room(ticket));
            }
            (self.receipt_for(push.intent, state), state.coalescer.must_wake_for_frame(bytes, now))
        });
        if must_wake {
            self.wake_io();
        }
        Ok(receipt)
    }

    /// Covers all that is queued.
    pub fn tail_receipt(&self) -> Receipt {
        self.receipt(0..self.tail())
    }

    /// Covers all that is queued before the open transaction.
    pub fn committed_receipt(&self) -> Receipt {
        let state = lock(&self.state);
        self.receipt(0..state.transaction.start().unwrap_or(state.tail))
    }

    /// For a flush whose rows another has queued and, if it is to commit, committed.
    #[cfg(feature = "tokio")]
    pub fn receipt_of_done(&self, intent: Intent) -> Receipt {
        self.receipt_for(intent, &mut lock(&self.state))
    }

    #[inline]
    pub fn id(&self) -> u64 {
        self.id
    }

    #[cold]
    pub fn count_refused_row(&self, cause: &Error) {
        self.rows_refused.fetch_add(1, Ordering::Relaxed);
        self.count_refused_rows(cause, 1);
    }

    /// For a batch, a buffer or a group, whose rows count only if it was for want of room.
    #[cold]
    pub fn count_refused_rows(&self, cause: &Error, rows: usize) {
        if cause.kind() == ErrorKind::QueueFull {
            self.rows_dropped.fetch_add(rows as u64, Ordering::Relaxed);
        }
    }

    /// Counts the pending rows that a rollback has cleared.
    pub fn count_rolled_back(&self, rows: u64) {
        lock(&self.state).rows_rolled_back += rows;
    }

    /// With `fail_on_halt`, fails during a halt with its cause.
    pub fn check_halt(&self) -> Result<(), Error> {
        if !self.settings.fail_on_halt || !self.may_be_halted.load(Ordering::Relaxed) {
            return Ok(());
        }
        self.check_process()?;
        self.halt_to_report(&lock(&self.state)).map_or(Ok(()), Err)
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
        let (session, rows_queued) = (&state.progress.stats, state.unconfirmed());
        let is_waiting = rows_queued > 0 && state.lifecycle.phase() < Phase::Stopped;
        Stats {
            state: state.delivery(),
            host: host.map(|host| self.hosts[host].to_string()),
            rows_pending: pending.rows as u64,
            bytes_pending: pending.bytes as u64,
            rows_flushed: state.rows_flushed + state.rows_rolled_back,
            rows_discarded: session.rows_discarded + state.rows_rolled_back,
            rows_queued,
            oldest_queued_age: state.ages.oldest().filter(|_| is_waiting).map(|it| it.elapsed()),
            bytes_queued: self.store.bytes(),
            rows_refused: self.rows_refused.load(Ordering::Relaxed),
            rows_dropped: self.rows_dropped.load(Ordering::Relaxed),
            ..session.clone()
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

    fn receipt(&self, positions: Range<u64>) -> Receipt {
        Receipt { queue: self.id, position: positions.end, start: positions.start, group: None }
    }

    /// The receipt for a flush whose frames are queued.
    fn receipt_for(&self, intent: Intent, state: &mut QueueState) -> Receipt {
        self.receipt(match intent {
            Intent::Auto | Intent::BeforeCommit => 0..state.tail,
            Intent::Commit | Intent::Abort => {
                state.end_flush(state.transaction.start().unwrap_or(state.tail))
            }
        })
    }

    fn halt_to_report(&self, state: &QueueState) -> Option<Error> {
        (self.settings.fail_on_halt && state.delivery() == State::Halted).then(|| state.cause())?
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

    /// Whether `close` has returned, which it does without an I/O thread that a callback holds up.
    pub fn has_stopped(&self) -> bool {
        lock(&self.state).lifecycle.phase() == Phase::Stopped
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
            self.handle_progress(state, progress);
        });
    }

    pub fn publish(&self, progress: Progress) {
        self.store.release(progress.mark);
        let has_command = self.update(|state| {
            self.handle_progress(state, progress);
            state.lifecycle.command().is_some()
        });
        if has_command {
            self.wake_io();
        }
    }

    fn handle_progress(&self, state: &mut QueueState, progress: Progress) {
        let is_halted = progress.stats.state == State::Halted;
        // Each write may read it, so its cache line is left alone while nothing changes.
        if self.may_be_halted.load(Ordering::Relaxed) != is_halted {
            self.may_be_halted.store(is_halted, Ordering::Relaxed);
        }
        state.handle_progress(progress);
    }

    /// Whether to look at the socket again rather than sleep, with the tail still at `seen`.
    pub fn should_spin(&self, seen: u64, now: Instant) -> bool {
        let state = lock(&self.state);
        state.tail == seen && state.coalescer.spin_ends > Some(now)
    }

    /// Asks to be woken for new frames. Returns when to wake unasked, which may be `now` if the
    /// tail has moved on from `seen`.
    pub fn fall_asleep(&self, seen: u64, now: Instant) -> Option<Instant> {
        let mut state = lock(&self.state);
        let has_news = state.tail != seen;
        state.coalescer.fall_asleep(has_news, now)
    }

    pub fn wake_up(&self) {
        lock(&self.state).coalescer.wake_up();
    }
}
