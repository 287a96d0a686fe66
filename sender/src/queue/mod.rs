//! The queue between the producers and the I/O thread, and all that they tell each other.

mod coalescer;
mod losses;
mod waits;

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;
use std::time::Instant;

use coalescer::WakeCoalescer;
use losses::Losses;

use crate::config::{Host, QueueSettings, Settings};
use crate::error::Error;
use crate::frame::{Frame, Role};
use crate::status::{Pending, Receipt, State, Stats};
use crate::store::{Backlog, Store};
use crate::sync::lock;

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

/// Why frames are handed over, which matters inside a transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Intent {
    /// An auto-flush, which defers its commit.
    Auto,
    /// One producer's share of a flush that will then commit.
    BeforeCommit,
    Commit,
}

/// What the caller wants of the I/O thread.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    Resume,
    Discard,
    Stop,
}

pub(crate) struct Queue {
    id: u64,
    pub settings: QueueSettings,
    hosts: Vec<Host>,
    pub store: Box<dyn Store>,
    pub is_on_disk: bool,
    /// Held for the whole of an append, which may wait for a disk. `board` never is.
    appending: Mutex<()>,
    board: Mutex<Board>,
    io_waker: mio::Waker,
}

#[derive(Debug, Default)]
struct Board {
    tail: u64,
    rows_flushed: u64,
    /// The position of the open transaction's first frame.
    transaction: Option<u64>,
    progress: Progress,
    losses: Losses,
    order: Option<Order>,
    coalescer: WakeCoalescer,
    is_closing: bool,
    /// Set when the I/O thread has ended.
    outcome: Option<Result<(), Error>>,
    waiters: Vec<Waker>,
}

impl Queue {
    pub fn new(
        settings: &Settings,
        store: Box<dyn Store>,
        backlog: &Backlog,
        io_waker: mio::Waker,
    ) -> Self {
        static QUEUES: AtomicU64 = AtomicU64::new(0);
        let progress = Progress { mark: backlog.mark, ..Progress::default() };
        Self {
            id: QUEUES.fetch_add(1, Ordering::Relaxed),
            settings: settings.queue,
            hosts: settings.hosts.clone(),
            store,
            is_on_disk: settings.spool.is_some(),
            appending: Mutex::new(()),
            board: Mutex::new(Board {
                tail: backlog.tail,
                rows_flushed: backlog.rows,
                progress,
                ..Board::default()
            }),
            io_waker,
        }
    }

    /// Takes all of `frames` or none, without waiting for room.
    pub fn push(
        &self,
        frames: &mut [Frame],
        symbol_bytes: u64,
        intent: Intent,
    ) -> Result<Receipt, Error> {
        let _appending = lock(&self.appending);
        let board = lock(&self.board);
        if board.order == Some(Order::Stop) || board.outcome.is_some() {
            return Err(Error::closed());
        }
        let (tail, is_open) = (board.tail, board.transaction.is_some());
        // The server acks nothing of an open transaction, so its end must not wait for room.
        let is_closing_transaction = is_open && intent != Intent::Auto;
        let mut closing_frame =
            (frames.is_empty() && is_open && intent == Intent::Commit).then(Frame::default);
        let frames = closing_frame.as_mut().map_or(frames, std::slice::from_mut);
        if frames.is_empty() {
            return Ok(self.receipt(tail));
        }
        if !is_closing_transaction && !self.has_room(&board, size_of_all(frames, symbol_bytes)) {
            return Err(self.full(&board));
        }
        drop(board);

        let count = frames.len();
        for (index, frame) in frames.iter_mut().enumerate().filter(|_| self.settings.transaction) {
            frame.role = Role::in_transaction(
                is_open || index > 0,
                intent != Intent::Commit || index + 1 < count,
            );
        }
        self.append(frames, symbol_bytes)
    }

    /// Ends a transaction that a crash left open, with a frame that does not belong to it.
    pub fn cut_off_transaction(&self) -> Result<Receipt, Error> {
        self.append(&[Frame::default()], 0)
    }

    fn append(&self, frames: &[Frame], symbol_bytes: u64) -> Result<Receipt, Error> {
        self.store.append(frames, symbol_bytes)?;
        let mut board = lock(&self.board);
        let is_open = frames.last().is_some_and(|last| last.role.defers());
        board.transaction = board.transaction.or(Some(board.tail)).filter(|_| is_open);
        board.tail += frames.len() as u64;
        board.rows_flushed += frames.iter().map(Frame::rows).sum::<u64>();
        let bytes = frames.iter().map(|frame| frame.body().len()).sum();
        let (receipt, rings) = (self.receipt(board.tail), board.coalescer.rings_for_frame(bytes));
        drop(board);
        if rings {
            self.wake_io();
        }
        Ok(receipt)
    }

    pub fn stats(&self, pending: Pending) -> Stats {
        let board = lock(&self.board);
        let host = board.progress.host.filter(|_| board.outcome.is_none());
        Stats {
            state: board.state(),
            host: host.map(|host| self.hosts[host].to_string()),
            rows_pending: pending.rows as u64,
            bytes_pending: pending.bytes as u64,
            rows_flushed: board.rows_flushed,
            rows_queued: board.unconfirmed(),
            bytes_queued: self.store.bytes(),
            ..board.progress.stats.clone()
        }
    }

    /// Gives an order. `Resume` and `Discard` mean something only during a halt.
    pub fn order(&self, order: Order) {
        let mut board = lock(&self.board);
        if order == Order::Stop || board.state() == State::Halted {
            board.order = Some(order);
        }
        drop(board);
        self.wake_io();
    }

    /// Wakes the producers that wait for room, so that `close` need not wait for them.
    pub fn begin_closing(&self) {
        self.post(|board| board.is_closing = true);
    }

    pub fn wake_io(&self) {
        // This fails only if the descriptor is gone, and then so is the thread.
        let _ = self.io_waker.wake();
    }

    pub fn receipt(&self, position: u64) -> Receipt {
        Receipt { queue: self.id, position }
    }

    /// An empty queue takes a batch of any size, or one larger than the cap could never leave.
    fn has_room(&self, board: &Board, bytes: u64) -> bool {
        board.progress.mark == board.tail
            || self.store.bytes().saturating_add(bytes) <= self.settings.max_bytes
    }

    /// Changes the board, and has all waiters look at it again.
    fn post(&self, change: impl FnOnce(&mut Board)) {
        let mut board = lock(&self.board);
        change(&mut board);
        let waiters = std::mem::take(&mut board.waiters);
        drop(board);
        waiters.into_iter().for_each(Waker::wake);
    }
}

/// The I/O thread's side.
impl Queue {
    pub fn tail(&self) -> u64 {
        lock(&self.board).tail
    }

    pub fn is_stopping(&self) -> bool {
        lock(&self.board).order == Some(Order::Stop)
    }

    /// Has `obey` carry out the standing order, and posts the progress that it returns. Both
    /// happen out of the lock, and the order stands until then, so no waiter sees a stale halt.
    pub fn take_order(&self, obey: impl FnOnce(Order) -> Progress) {
        let Some(order) = lock(&self.board).order.filter(|&order| order != Order::Stop) else {
            return;
        };
        let progress = obey(order);
        self.store.release(progress.mark);
        self.post(|board| {
            board.order.take_if(|standing| *standing == order);
            board.progress = progress;
        });
    }

    pub fn publish(&self, progress: Progress) {
        self.store.release(progress.mark);
        self.post(|board| board.progress = progress);
    }

    pub fn record_loss(&self, position: u64, cause: Error) {
        lock(&self.board).losses.record(position, cause);
    }

    /// Asks to be woken for new frames. Returns when to wake unasked, which is `now` if the tail
    /// has moved on from `seen`.
    pub fn fall_asleep(&self, seen: u64, now: Instant) -> Option<Instant> {
        let mut board = lock(&self.board);
        if board.tail == seen { board.coalescer.fall_asleep(now) } else { Some(now) }
    }

    pub fn wake_up(&self) {
        lock(&self.board).coalescer.wake_up();
    }

    /// Closes the store, once no append is under way, and ends all waits.
    pub fn finish(&self, outcome: Result<(), Error>) {
        let _appending = lock(&self.appending);
        let closed = self.store.close();
        self.post(|board| board.outcome = Some(outcome.and(closed)));
    }
}

impl Board {
    fn state(&self) -> State {
        match (self.progress.stats.state, self.order) {
            _ if self.outcome.is_some() => State::Closed,
            (State::Halted, Some(Order::Resume | Order::Discard)) => State::Connecting,
            (state, _) => state,
        }
    }

    fn unconfirmed(&self) -> u64 {
        let Stats { rows_acked, rows_set_aside, rows_discarded, .. } = self.progress.stats;
        self.rows_flushed.saturating_sub(rows_acked + rows_set_aside + rows_discarded)
    }
}

/// What a batch counts against the cap.
pub(crate) fn size_of_all(frames: &[Frame], symbol_bytes: u64) -> u64 {
    frames.iter().map(Frame::footprint).sum::<u64>() + symbol_bytes
}
