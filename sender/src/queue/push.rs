//! How a flush's frames get into the store.
//!
//! The queue *accepts* them at once, under the lock of the buffers that they come from, and without
//! a spool it stores them in the same step. To a disk one *pusher* at a time takes them afterwards,
//! without that lock.

use std::ops::Range;
use std::sync::MutexGuard;
use std::time::{Duration, Instant};

use super::Queue;
use super::lifecycle::Phase;
use super::state::QueueState;
use super::transaction::{Intent, Transaction};
use super::waiters::Topic;
use crate::error::Error;
use crate::frame::Frame;
use crate::status::{Pending, Receipt};
use crate::sync::{Caller, lock, try_lock};

/// The most bytes that may wait in memory for a slow disk.
const MAX_IN_TRANSIT: u64 = 64 << 20;
/// When the I/O thread looks again, if another pusher was at work or if the disk has failed.
const BUSY_RETRY: Duration = Duration::from_millis(1);
const FAILURE_RETRY: Duration = Duration::from_millis(50);

/// The sealed rows of a flush.
pub(crate) struct Flush<'a> {
    pub frames: &'a mut [Frame],
    /// The threads and tasks that wrote them, if the sender is shared.
    pub writers: &'a [Caller],
    pub pending: Pending,
    /// The memory that their new symbols hold.
    pub symbol_bytes: u64,
    pub ticket: u64,
    pub intent: Intent,
    /// Whom the receipt is for, on a shared sender.
    pub caller: Option<Caller>,
}

impl Flush<'_> {
    pub fn without_rows(intent: Intent, caller: Option<Caller>) -> Self {
        let (frames, writers, pending, symbol_bytes, ticket) = Default::default();
        Self { frames, writers, pending, symbol_bytes, ticket, intent, caller }
    }

    #[inline(always)]
    fn keeps_frames(&self) -> bool {
        self.intent != Intent::Abort && !self.frames.is_empty()
    }
}

/// What the queue has done with a flush.
pub(crate) enum Acceptance {
    Stored(Announcement),
    /// It needs a pusher. If it has none, the I/O thread may have to be woken to be that.
    InTransit {
        wakes_io: bool,
    },
    NoRoom(Shortage),
}

/// What is left to do for a flush that the store has. It must go to [`Queue::announce_stored`], under no lock.
#[must_use]
pub(crate) struct Announcement {
    /// Only a commit has one.
    receipt: Option<Receipt>,
    wakes_io: bool,
    concerns_others: bool,
}

/// Accepted flushes on their way to a disk.
#[derive(Default)]
pub(crate) struct Parcel {
    pub frames: Vec<Frame>,
    pub writers: Vec<Caller>,
    pub symbol_bytes: u64,
    pending: Pending,
    /// What it counts against the cap.
    bytes: u64,
    /// That of its last flush.
    ticket: u64,
}

/// The flushes that are accepted and not yet in the store. Their rows still count as pending.
#[derive(Default)]
pub(super) struct Transit {
    /// Those that no pusher has in hand.
    waiting: Parcel,
    pub pending: Pending,
    bytes: u64,
    /// The tickets up to this one have been accepted.
    pub accepted: u64,
    /// Why the I/O thread could not push them, and when it is to try again.
    pub failure: Option<(Error, Instant)>,
}

/// What a flush that found no room waits for.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Shortage {
    pub(super) bytes: u64,
    /// [`Transit::accepted`] at the time. Once that has changed, another flush has taken the rows.
    pub(super) accepted: u64,
}

/// The right to push, with the flushes that are in hand.
pub(crate) struct Pusher<'a> {
    queue: &'a Queue,
    parcel: MutexGuard<'a, Parcel>,
    /// As it was when the parcel was taken. Only a pusher changes it.
    transaction: Transaction,
}

impl Queue {
    /// Blocks while another pusher is at the disk.
    pub fn pusher(&self) -> Pusher<'_> {
        Pusher { queue: self, parcel: lock(&self.pushing), transaction: Transaction::Off }
    }

    /// Takes all the rows of `flush` or none. If they are then in transit, `pusher` has them in hand,
    /// behind any earlier ones. Without one they wait for [`Self::push_waiting`].
    #[inline(always)]
    pub fn accept(
        &self,
        mut flush: Flush<'_>,
        pusher: Option<&mut Pusher<'_>>,
    ) -> Result<Acceptance, Error> {
        let mut bytes = flush.symbol_bytes;
        for frame in &*flush.frames {
            bytes += frame.footprint();
        }
        let state = &mut *lock(&self.state);
        if state.lifecycle.phase >= Phase::Stopping {
            return Err(Error::closed());
        } else if let (Some((failure, _)), None) = (&state.transit.failure, &pusher) {
            return Err(failure.clone());
        }
        if !flush.frames.is_empty() {
            if bytes > self.room(state) && !self.needs_no_room(state, flush.intent) {
                if state.holds_only_open_transaction() {
                    return Err(self.full(state));
                }
                return Ok(Acceptance::NoRoom(Shortage {
                    bytes,
                    accepted: state.transit.accepted,
                }));
            }
            state.transit.accepted = flush.ticket;
            self.shared.publish(Pending::default());
        }
        if !self.needs_pusher {
            self.append(&mut flush, state.transaction)?;
            return Ok(Acceptance::Stored(state.handle_stored(self.id, &flush)));
        }
        let mut wakes_io = false;
        for frame in flush.frames.iter().filter(|_| pusher.is_none()) {
            wakes_io |= state.must_wake_for(frame);
        }
        if !flush.frames.is_empty() {
            state.transit.add(flush, bytes);
        }
        if let Some(pusher) = pusher {
            pusher.take(state);
        }
        Ok(Acceptance::InTransit { wakes_io })
    }

    /// Wakes whom a flush concerns, and gives its receipt.
    #[inline]
    pub fn announce_stored(&self, announcement: Announcement) -> Option<Receipt> {
        if announcement.concerns_others {
            self.update(|_| {});
        }
        if announcement.wakes_io {
            self.wake_io();
        }
        announcement.receipt
    }

    /// Has the store take the frames of `flush`, with their roles in `transaction`. If it brings
    /// none to end that with, or abandons it, the store gets an empty one.
    #[inline(always)]
    fn append(&self, flush: &mut Flush<'_>, transaction: Transaction) -> Result<(), Error> {
        if flush.keeps_frames() {
            transaction.assign_roles(flush.frames, flush.intent);
            return self.store.append(flush.frames, flush.symbol_bytes);
        }
        let closing = transaction.closing_frame(flush.intent);
        closing.map_or(Ok(()), |frame| self.store.append(&[frame], 0))
    }

    /// The I/O thread's push of the flushes that wait. Says when to call again at the latest.
    pub fn push_waiting(&self, now: Instant) -> Option<Instant> {
        let mut state = lock(&self.state);
        if state.transit.waiting.frames.is_empty() || state.lifecycle.phase >= Phase::Stopping {
            return None;
        } else if let Some(&(_, retry)) = state.transit.failure.as_ref().filter(|(_, at)| *at > now)
        {
            return Some(retry);
        }
        let Some(parcel) = try_lock(&self.pushing) else { return Some(now + BUSY_RETRY) };
        let mut pusher = Pusher { queue: self, parcel, transaction: Transaction::Off };
        pusher.take(&mut state);
        drop(state);

        let error = pusher.push(Intent::Auto, None).err()?;
        let transit = &mut lock(&self.state).transit;
        pusher.parcel.append(&mut transit.waiting);
        std::mem::swap(&mut *pusher.parcel, &mut transit.waiting);
        transit.failure = Some((error, now + FAILURE_RETRY));
        Some(now + FAILURE_RETRY)
    }

    /// Commits frames that come from no buffers, such as dead letters. The queue must be empty.
    pub fn push_frames(&self, mut frames: Vec<Frame>) -> Result<Receipt, Error> {
        let (mut pusher, intent) = (self.pusher(), Intent::Commit);
        let ticket = lock(&self.state).tickets.tail;
        let flush = Flush { frames: &mut frames, ticket, ..Flush::without_rows(intent, None) };
        let receipt = match self.accept(flush, Some(&mut pusher))? {
            Acceptance::Stored(announcement) => self.announce_stored(announcement),
            Acceptance::InTransit { .. } => pusher.push(intent, None)?,
            Acceptance::NoRoom(_) => return Err(self.room_timed_out()),
        };
        receipt.ok_or_else(Error::closed)
    }

    /// Abandons the part of the open transaction that a spool has.
    pub fn abort(&self) -> Result<(), Error> {
        let mut pusher = self.pusher();
        self.accept(Flush::without_rows(Intent::Abort, None), Some(&mut pusher))?;
        pusher.push(Intent::Abort, None).map(drop)
    }

    /// Whether a new frame joins a backlog, so that its size matters.
    #[inline]
    pub fn is_room_precious(&self) -> bool {
        /// A link that keeps up has less than this in flight.
        const BACKLOG: u64 = 1 << 20;
        self.store.bytes() > BACKLOG.min(self.settings.max_bytes / 8)
    }

    /// How many more bytes it takes. An empty queue takes any number, or a flush that is larger
    /// than the cap could never leave.
    #[inline]
    pub(super) fn room(&self, state: &QueueState) -> u64 {
        let in_transit = state.transit.bytes;
        if in_transit == 0 && state.progress.mark == state.tail {
            return u64::MAX;
        }
        let room = self.settings.max_bytes.saturating_sub(self.store.bytes() + in_transit);
        if in_transit == 0 { room } else { room.min(MAX_IN_TRANSIT.saturating_sub(in_transit)) }
    }

    fn needs_no_room(&self, state: &QueueState, intent: Intent) -> bool {
        // The server acks nothing of an open transaction, so its end must not wait for room.
        let is_open = state.transaction.start().is_some() || state.transit.bytes > 0;
        let ends_transaction = self.settings.transaction && intent != Intent::Auto;
        // The last rows of a closing sender take no more memory here than where they are. A spool
        // takes them past its cap only as a transaction, of which it must not get just a part.
        let is_closing = state.lifecycle.phase == Phase::Closing;
        intent == Intent::Abort
            || (ends_transaction && (is_open || is_closing))
            || (is_closing && !self.is_on_disk)
    }
}

impl Pusher<'_> {
    fn take(&mut self, state: &mut QueueState) {
        std::mem::swap(&mut *self.parcel, &mut state.transit.waiting);
        self.transaction = state.transaction;
    }

    /// Stores all the rows in hand, or with [`Intent::Abort`] drops them. A commit gives `caller` a
    /// receipt. After an error they are all still in hand.
    pub fn push(
        &mut self,
        intent: Intent,
        caller: Option<Caller>,
    ) -> Result<Option<Receipt>, Error> {
        let (queue, parcel) = (self.queue, &mut *self.parcel);
        let Parcel { ref mut frames, ref writers, pending, symbol_bytes, ticket, bytes } = *parcel;
        let mut flush = Flush { frames, writers, pending, symbol_bytes, ticket, intent, caller };
        queue.append(&mut flush, self.transaction)?;
        let mut state = lock(&queue.state);
        state.transit.remove(pending, bytes);
        let announcement = state.handle_stored(queue.id, &flush);
        drop(state);
        parcel.clear();
        Ok(queue.announce_stored(announcement))
    }

    /// Gives up the rows in hand and all that wait, for the buffers to take back. The caller must
    /// hold those, so that no later rows are accepted meanwhile.
    pub fn withdraw(&mut self) -> Parcel {
        let mut parcel = std::mem::take(&mut *self.parcel);
        let mut state = lock(&self.queue.state);
        parcel.append(&mut state.transit.waiting);
        state.transit = Transit { accepted: state.tickets.tail - 1, ..Transit::default() };
        parcel
    }
}

impl QueueState {
    /// Follows what [`Queue::append`] has done with `flush`.
    #[inline(always)]
    fn handle_stored(&mut self, queue: u64, flush: &Flush<'_>) -> Announcement {
        let Flush { intent, caller, ticket, .. } = *flush;
        // A flush without rows uses up no ticket.
        let end = if flush.frames.is_empty() { self.tickets.tail } else { ticket + 1 };
        let tickets = self.tickets.tail..end;
        if !flush.writers.is_empty() {
            self.callers.handle_written(flush.writers, &tickets);
        }
        let wakes_io = if flush.keeps_frames() {
            self.tickets.handle_appended(self.tail, flush.frames, ticket);
            self.handle_appended(flush.frames, tickets.start)
        } else {
            self.handle_closing(flush, tickets)
        };
        self.waiters.notify(Topic::Room(0)..=Topic::Room(u64::MAX));
        if self.callers.is_full() {
            self.callers.prune(&self.losses, self.tickets.settled());
        }
        Announcement {
            receipt: (intent == Intent::Commit).then(|| self.flush_receipt(queue, caller)),
            wakes_io,
            // A rollback can end a halt.
            concerns_others: self.waiters.has_due() || intent == Intent::Abort,
        }
    }

    /// For a flush that has stored no rows. Says whether to wake the I/O thread.
    #[inline(never)]
    fn handle_closing(&mut self, flush: &Flush<'_>, tickets: Range<u64>) -> bool {
        let closing = self.transaction.closing_frame(flush.intent);
        if flush.intent == Intent::Abort {
            self.rows_rolled_back += flush.pending.rows as u64;
            self.handle_abort(tickets.end, flush.caller);
        }
        self.handle_appended(closing.as_slice(), tickets.start)
    }
}

impl Transit {
    fn add(&mut self, flush: Flush<'_>, bytes: u64) {
        let waiting = &mut self.waiting;
        waiting.frames.extend_from_slice(flush.frames);
        waiting.writers.extend_from_slice(flush.writers);
        waiting.symbol_bytes += flush.symbol_bytes;
        waiting.pending += flush.pending;
        waiting.bytes += bytes;
        waiting.ticket = flush.ticket;
        self.pending += flush.pending;
        self.bytes += bytes;
    }

    fn remove(&mut self, pending: Pending, bytes: u64) {
        self.pending.rows -= pending.rows;
        self.pending.bytes -= pending.bytes;
        self.bytes -= bytes;
        self.failure = None;
    }
}

impl Parcel {
    fn append(&mut self, later: &mut Self) {
        self.frames.append(&mut later.frames);
        self.writers.append(&mut later.writers);
        self.symbol_bytes += later.symbol_bytes;
        self.pending += later.pending;
        self.bytes += later.bytes;
        self.ticket = self.ticket.max(later.ticket);
        later.clear();
    }

    /// Keeps the memory of its lists for the next flush.
    fn clear(&mut self) {
        self.frames.clear();
        self.writers.clear();
        self.symbol_bytes = 0;
        self.pending = Pending::default();
        self.bytes = 0;
        self.ticket = 0;
    }
}
