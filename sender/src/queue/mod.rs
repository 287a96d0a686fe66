//! The queue between the producers and the I/O thread, and all that they tell each other.

mod ages;
mod callers;
mod closing;
mod coalescer;
mod letters;
mod lifecycle;
mod losses;
mod push;
mod receipts;
mod state;
mod tickets;
mod transaction;
mod waiters;
mod waits;

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Waker;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

pub(crate) use coalescer::Sleep;
use letters::Taker;
pub(crate) use lifecycle::Command;
use lifecycle::Phase;
pub(crate) use push::{Acceptance, Flush, Parcel, Pusher, Shortage};
use state::QueueState;
pub(crate) use state::{Alarm, Progress};
pub(crate) use transaction::Intent;
use waiters::Topic;

use crate::config::{Host, QueueSettings, Settings};
use crate::error::{Error, ErrorKind};
use crate::frame::Frame;
use crate::status::{DeadLetter, Pending, State, Stats};
use crate::store::{Backlog, Store};
use crate::sync::{Padded, lock, this_thread, thread_number};

pub(crate) struct Queue {
    /// Unique in the process, and never 0.
    id: u64,
    process: forkguard::Guard,
    pub settings: QueueSettings,
    hosts: Vec<Host>,
    pub store: Box<dyn Store>,
    pub is_on_disk: bool,
    /// Whether the store may take long, so that no other lock must be held meanwhile.
    pub needs_pusher: bool,
    /// Held for the whole of a push, which may write to a disk. `state` never is.
    pushing: Padded<Mutex<Parcel>>,
    state: Padded<Mutex<QueueState>>,
    pub shared: Padded<SharedBuffers>,
    io_waker: Waker,
    /// The I/O thread, once it has slept away from its sockets.
    dozer: OnceLock<Thread>,
    /// Whether a halt or the letters' cap fails writes now, and whether letters concern the next
    /// flush. Each call reads these, so they are apart from `state`.
    fails_writes: AtomicBool,
    fails_flush: AtomicBool,
    /// Whether its buffers are shared.
    pub is_shared: AtomicBool,
    /// Whether the last wait for an ack that blocked was so short that spinning would have paid.
    was_ack_quick: AtomicBool,
    rows_refused: AtomicU64,
    rows_dropped: AtomicU64,
}

/// How the queue stands as the I/O thread starts a turn of its loop.
pub(crate) struct Turn {
    pub tail: u64,
    pub is_closing: bool,
    pub is_stopping: bool,
}

/// What can be known of a shared sender's buffers without their lock.
#[derive(Default)]
pub(crate) struct SharedBuffers {
    /// The number of the thread that holds them, or else 0.
    holder: AtomicU64,
    rows: AtomicUsize,
    bytes: AtomicUsize,
}

impl SharedBuffers {
    /// Notes that this thread holds the buffers, until the result is dropped.
    #[inline(always)]
    pub fn hold(&self) -> impl Drop {
        struct Holding<'a>(&'a AtomicU64);

        impl Drop for Holding<'_> {
            #[inline(always)]
            fn drop(&mut self) {
                self.0.store(0, Ordering::Relaxed);
            }
        }

        self.holder.store(thread_number(), Ordering::Relaxed);
        Holding(&self.holder)
    }

    #[inline(always)]
    pub fn publish(&self, pending: Pending) {
        self.rows.store(pending.rows, Ordering::Relaxed);
        self.bytes.store(pending.bytes, Ordering::Relaxed);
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
            needs_pusher: settings.spool.is_some(),
            pushing: Padded::default(),
            state: Mutex::new(QueueState::new(backlog, settings.queue.transaction)).into(),
            shared: Padded::default(),
            io_waker,
            dozer: OnceLock::new(),
            fails_writes: AtomicBool::new(false),
            fails_flush: AtomicBool::new(false),
            is_shared: AtomicBool::new(false),
            was_ack_quick: AtomicBool::new(false),
            rows_refused: AtomicU64::new(0),
            rows_dropped: AtomicU64::new(0),
        };
        // A frame outside the transaction ends it. If this one fails, the next flush brings one.
        if backlog.open_transaction {
            let outside = [Frame::default()];
            match queue.store.append(&outside, 0) {
                Ok(()) => _ = lock(&queue.state).handle_appended(&outside, 0),
                Err(error) => {
                    tracing::warn!(%error, "a transaction that a crash cut short stays queued for now");
                }
            }
        }
        Arc::new(queue)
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

    /// Whether a write has to look more closely before it is admitted.
    #[inline(always)]
    pub fn may_refuse_rows(&self) -> bool {
        self.fails_writes.load(Ordering::Relaxed) || self.is_forked()
    }

    /// With `fail_on_halt`, fails during a halt with its cause.
    #[inline]
    pub fn check_halt(&self) -> Result<(), Error> {
        if !self.may_refuse_rows() {
            return Ok(());
        }
        self.check_process()?;
        self.halt_to_report(&lock(&self.state)).map_or(Ok(()), Err)
    }

    /// Fails during such a halt, or else hands over the letters that a flush is to report.
    #[inline]
    pub fn check_flush(&self) -> Result<(), Error> {
        let is_plain = !self.may_refuse_rows() && !self.fails_flush.load(Ordering::Relaxed);
        if is_plain { Ok(()) } else { self.check_flush_with_care() }
    }

    #[cold]
    fn check_flush_with_care(&self) -> Result<(), Error> {
        self.check_halt()?;
        if self.settings.transaction || !self.fails_flush.load(Ordering::Relaxed) {
            return Ok(());
        }
        self.check_caller()?;
        let letters = self.update(|state| state.letters.take_for_flush());
        fail_with(letters, "this flush was not made, and its rows are still pending")
    }

    pub fn are_letters_full(&self) -> bool {
        !self.is_forked() && lock(&self.state).letters.is_full()
    }

    /// Hands over all the letters if they have reached their cap. The caller's write is to fail.
    #[inline]
    pub fn check_letters(&self) -> Result<(), Error> {
        if !self.fails_writes.load(Ordering::Relaxed) || self.is_forked() {
            return Ok(());
        }
        let letters = self.update(|state| {
            let end = if state.letters.is_full() { u64::MAX } else { 0 };
            state.letters.take(0..end, Taker::Owner)
        });
        fail_with(
            letters,
            "this write was not kept, since no other call has asked for so many dead letters",
        )
    }

    /// The rows of a shared sender's buffers, and those on their way to the store.
    pub fn pending(&self) -> Pending {
        if self.is_forked() { Pending::default() } else { self.pending_in(&lock(&self.state)) }
    }

    fn pending_in(&self, state: &QueueState) -> Pending {
        let SharedBuffers { rows, bytes, .. } = &*self.shared;
        let mut pending =
            Pending { rows: rows.load(Ordering::Relaxed), bytes: bytes.load(Ordering::Relaxed) };
        pending += state.transit.pending;
        pending
    }

    /// `pending` counts the buffers of a sender that is not shared.
    pub fn stats(&self, mut pending: Pending) -> Stats {
        if self.is_forked() {
            return Stats { state: State::Closed, ..Stats::default() };
        }
        let state = lock(&self.state);
        pending += self.pending_in(&state);
        let host = state.progress.host.filter(|_| state.lifecycle.phase < Phase::Stopped);
        let (session, rows_queued) = (&state.progress.stats, state.rows_queued());
        let is_waiting = rows_queued > 0 && state.lifecycle.phase < Phase::Stopped;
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

    pub fn wake_io(&self) {
        self.io_waker.wake_by_ref();
        self.dozer.get().inspect(|thread| thread.unpark());
    }

    fn halt_to_report(&self, state: &QueueState) -> Option<Error> {
        (self.settings.fail_on_halt && state.delivery() == State::Halted).then(|| state.cause())?
    }

    /// Changes the state, and then wakes the waiters that are due.
    fn update<T>(&self, change: impl FnOnce(&mut QueueState) -> T) -> T {
        let mut state = lock(&self.state);
        let output = change(&mut state);
        if state.waiters.has(Topic::Room(0)..=Topic::Room(u64::MAX)) {
            // If it holds only the open transaction no room will come, which they must hear.
            let room =
                if state.holds_only_open_transaction() { u64::MAX } else { self.room(&state) };
            state.waiters.notify(Topic::Room(0)..=Topic::Room(room));
        }
        let is_halted = self.settings.fail_on_halt && state.delivery() == State::Halted;
        for (flag, is_set) in [
            (&self.fails_writes, is_halted || state.letters.is_full()),
            (&self.fails_flush, state.letters.concern_flush()),
        ] {
            // Its cache line is left alone while nothing changes.
            if flag.load(Ordering::Relaxed) != is_set {
                flag.store(is_set, Ordering::Relaxed);
            }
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
        this_thread(|thread| thread.delivers.set(self.id));
    }

    /// Fails in the wrong process, and on the thread that holds a shared sender's buffers, where
    /// locking them again would never end.
    #[inline]
    pub fn check_caller(&self) -> Result<(), Error> {
        self.check_process()?;
        if self.shared.holder.load(Ordering::Relaxed) == thread_number() {
            return Err(Error::misuse(
                "a record's own code cannot use the sender that is writing it",
            ));
        }
        Ok(())
    }

    /// Fails on a thread that the sender itself is waiting for.
    pub fn check_may_wait(&self) -> Result<(), Error> {
        self.check_caller()?;
        if this_thread(|thread| thread.delivers.get()) == self.id {
            return Err(Error::misuse(
                "a callback cannot wait for its own sender, which waits for it",
            ));
        }
        Ok(())
    }
}

/// The I/O thread's side.
impl Queue {
    pub fn tail(&self) -> u64 {
        lock(&self.state).tail
    }

    /// Whether a message is in flight, as of the last [`Self::publish`].
    pub fn awaits_ack(&self) -> bool {
        lock(&self.state).progress.awaits_ack
    }

    /// Whether `close` has returned, which it does without an I/O thread that a callback holds up.
    pub fn has_stopped(&self) -> bool {
        lock(&self.state).lifecycle.phase == Phase::Stopped
    }

    pub fn begin_turn(&self, now: Instant) -> Turn {
        let mut state = lock(&self.state);
        state.coalescer.begin_turn(now);
        state.ages.renew();
        let phase = state.lifecycle.phase;
        Turn {
            tail: state.tail,
            is_closing: phase >= Phase::Closing,
            is_stopping: phase >= Phase::Stopping,
        }
    }

    pub fn is_stopping(&self) -> bool {
        lock(&self.state).lifecycle.phase >= Phase::Stopping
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
        let has_command = self.update(|state| {
            state.handle_progress(progress);
            state.lifecycle.command().is_some()
        });
        if has_command {
            self.wake_io();
        }
    }

    /// Whether to look at the socket again rather than sleep, with the tail still at `seen`.
    pub fn should_spin(&self, seen: u64, now: Instant) -> bool {
        let state = lock(&self.state);
        state.tail == seen && state.coalescer.spin_ends > Some(now)
    }

    /// Asks to be woken for new frames, and says how to sleep. A nap may end `now` if the tail has
    /// moved on from `seen`.
    pub fn fall_asleep(&self, seen: u64, now: Instant) -> Sleep {
        let QueueState { ages, coalescer, tail, progress, waiters, .. } = &mut *lock(&self.state);
        ages.renew();
        coalescer.fall_asleep(*tail != seen, progress.awaits_ack, !waiters.is_empty(), now)
    }

    /// Sleeps for `time`, or until [`Self::wake_io`].
    pub fn doze(&self, time: Duration) {
        self.dozer.get_or_init(thread::current);
        thread::park_timeout(time);
    }
}

fn fail_with(letters: Vec<DeadLetter>, consequence: &'static str) -> Result<(), Error> {
    let Some(first) = letters.first() else { return Ok(()) };
    let rows = letters.iter().map(DeadLetter::row_count).sum();
    let error = losses::set_aside(rows, first.cause());
    Err(error.advising(Some(consequence)).with_letters(letters))
}
