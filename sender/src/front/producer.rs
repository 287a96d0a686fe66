//! A sender's buffers, tied to its queue: when their rows are due, and how the queue gets them.
//! Nothing here waits, logs or touches a disk, so a shared sender does all of it under its lock.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::buffer::{BufferSet, Tally};
use crate::engine::{Engine, Timer};
use crate::error::Error;
use crate::frame::Frame;
use crate::queue::{Acceptance, Flush, Intent, Parcel, Pusher, Queue};
use crate::status::Pending;
use crate::sync::Caller;

pub(super) struct Producer {
    pub buffers: BufferSet,
    pub flusher: Flusher,
}

/// Decides when a producer's rows leave.
pub(super) struct Flusher {
    pub queue: Arc<Queue>,
    pub admission: Admission,
    /// Whether the I/O thread writes automatic flushes to the spool, so that no write waits for it.
    pub pushes_in_background: bool,
    /// The threads and tasks that wrote the pending rows of a shared sender. Some may come twice.
    writers: Vec<Caller>,
    /// The queue has accepted the tickets up to this one.
    accepted: u64,
    /// The counts of the transaction that the last flush has ended, in case its push fails.
    ended: Option<Tally>,
    triggers: Pending,
    interval: Option<Duration>,
    timer: Arc<Timer>,
    /// What it has last set that to. It is left so at a flush, since to set it takes a lock.
    timer_deadline: Option<Instant>,
}

/// Whether a producer takes rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Admission {
    Open,
    /// Not before an automatic flush that has failed is made up for.
    AfterFlush {
        /// Whether that had waited for as long as any may. If so, no write waits again.
        has_waited: bool,
    },
    Closed,
}

impl Producer {
    pub fn new(engine: &Engine) -> Self {
        let (settings, queue) = (engine.settings.buffers, &engine.queue);
        let interval = settings.flush_interval;
        let rows = if interval == Some(Duration::ZERO) { Some(1) } else { settings.flush_rows };
        let mut bytes = settings.flush_bytes.unwrap_or(usize::MAX);
        if settings.auto_flush {
            // A group, or rows that have waited for a flush, can take the buffers past their limit.
            bytes = bytes.min(settings.max_bytes.saturating_add(1));
        }
        let flusher = Flusher {
            queue: queue.clone(),
            admission: Admission::Open,
            pushes_in_background: queue.is_on_disk && queue.settings.append_deadline.is_zero(),
            writers: Vec::new(),
            accepted: 0,
            ended: None,
            triggers: Pending { rows: rows.unwrap_or(usize::MAX), bytes },
            interval,
            timer: engine.timer.clone(),
            timer_deadline: None,
        };
        let has_rung = engine.timer.has_rung.clone();
        let buffers = BufferSet::new(&engine.settings, engine.limits.clone(), has_rung);
        Self { buffers, flusher }
    }
}

impl Flusher {
    /// Has the timer ring early enough that old rows also arrive within the interval.
    pub fn allow_for_delivery(&mut self) {
        self.interval = self.interval.map(|interval| interval - interval / 8);
    }

    /// When the oldest pending row comes of age.
    pub fn deadline(&self, buffers: &BufferSet) -> Option<Instant> {
        Some(buffers.oldest()? + self.interval?)
    }

    #[inline(always)]
    pub fn admits_at_once(&self) -> bool {
        self.admission == Admission::Open && !self.queue.may_refuse_rows()
    }

    /// Says why no flush would let it take a row, if none would.
    pub fn check_open(&self) -> Result<(), Error> {
        self.queue.check_process()?;
        if self.admission == Admission::Closed {
            return Err(Error::closed());
        }
        self.queue.check_halt()
    }

    #[inline(always)]
    pub fn note_writer(&mut self, writer: Caller) {
        if self.writers.last() != Some(&writer) {
            self.writers.push(writer);
        }
    }

    /// Whether a trigger has tripped, given that the buffers have reached their watermark.
    pub fn is_due(&mut self, buffers: &mut BufferSet) -> bool {
        if self.admission != Admission::Open || self.queue.is_forked() {
            return false;
        }
        let pending = buffers.pending();
        let is_due = pending.rows >= self.triggers.rows
            || pending.bytes >= self.triggers.bytes
            || (self.timer.has_rung() && self.is_late(buffers));
        if !is_due {
            self.follow(buffers);
        }
        is_due
    }

    /// Whether the pending rows are due by the timer, which may have rung for earlier ones.
    pub fn is_late(&self, buffers: &BufferSet) -> bool {
        self.admission != Admission::Open
            || self.timer.is_hurried()
            || self.deadline(buffers).is_some_and(|deadline| deadline <= Instant::now())
    }

    /// Whether the queue has accepted the rows that were pending when `ticket` was the next.
    pub fn has_flushed(&self, ticket: u64) -> bool {
        self.accepted >= ticket
    }

    /// Takes no more rows until a flush has succeeded, which the timer now tries for too.
    pub fn owe_flush(&mut self, has_waited: bool) {
        if matches!(self.admission, Admission::Open | Admission::AfterFlush { has_waited: false }) {
            self.admission = Admission::AfterFlush { has_waited };
            self.set_timer(Some(Instant::now()));
        }
    }

    /// Has the queue accept all the pending rows, or none. See [`Queue::accept`].
    #[inline(always)]
    pub fn offer(
        &mut self,
        buffers: &mut BufferSet,
        intent: Intent,
        caller: Option<Caller>,
        pusher: Option<&mut Pusher<'_>>,
    ) -> Result<Acceptance, Error> {
        buffers.roll_back_if_open();
        let (pending, ticket) = (buffers.pending_with_group(), buffers.next_ticket());
        buffers.set_packs_times(|| self.queue.is_room_precious());
        let (frames, symbol_bytes) = buffers.seal();
        let writers = &self.writers;
        let flush = Flush { frames, writers, pending, symbol_bytes, ticket, intent, caller };
        let acceptance = self.queue.accept(flush, pusher)?;
        if !matches!(acceptance, Acceptance::NoRoom(_)) {
            self.handle_accepted(buffers, intent);
        }
        Ok(acceptance)
    }

    /// For a flush whose rows another has taken.
    #[cold]
    pub fn accept_nothing(
        &self,
        intent: Intent,
        caller: Option<Caller>,
        pusher: Option<&mut Pusher<'_>>,
    ) -> Result<Acceptance, Error> {
        self.queue.accept(Flush::without_rows(intent, caller), pusher)
    }

    #[inline(always)]
    fn handle_accepted(&mut self, buffers: &mut BufferSet, intent: Intent) {
        self.writers.clear();
        if intent == Intent::Abort {
            buffers.abandoned()
        } else {
            buffers.flushed()
        }
        self.accepted = buffers.next_ticket() - 1;
        if self.admission != Admission::Closed {
            self.admission = Admission::Open;
        }
        self.follow(buffers);
        if self.queue.settings.transaction && intent != Intent::Auto {
            self.ended = buffers.end_transaction();
        }
    }

    /// Makes the rows of a push that has failed pending again. `intent` is what that was for.
    pub fn take_back(&mut self, buffers: &mut BufferSet, parcel: Parcel, intent: Intent) {
        if let Some(transaction) = self.ended.take().filter(|_| intent != Intent::Auto) {
            buffers.reopen_transaction(transaction);
        }
        buffers.take_back(parcel.frames, parcel.symbol_bytes);
        self.writers.extend(parcel.writers);
        self.accepted = 0;
        self.follow(buffers);
    }

    /// Discards the pending rows of `table`, or of all tables.
    pub fn clear(&mut self, buffers: &mut BufferSet, table: Option<&str>) {
        let groups = match table {
            Some(table) => buffers.clear_table(table),
            None => buffers.clear(),
        };
        if !self.queue.is_forked() {
            self.queue.record_cleared(&groups);
            self.follow(buffers);
        }
    }

    /// Takes the pending rows out, for the caller to hand back.
    pub fn take_pending(&mut self, buffers: &mut BufferSet) -> Vec<Frame> {
        let frames = buffers.seal().0.clone();
        buffers.clear();
        self.follow(buffers);
        frames
    }

    /// Sets the watermark and the timer for the rows that are pending now.
    #[inline(always)]
    pub fn follow(&mut self, buffers: &mut BufferSet) {
        buffers.watermark = self.triggers;
        let is_empty = buffers.pending().rows == 0;
        if is_empty {
            self.timer.handle_flushed();
        }
        let is_unset = self.timer_deadline.is_none() && self.interval.is_some();
        if (self.timer.has_rung() || (is_unset && !is_empty))
            && !matches!(self.admission, Admission::AfterFlush { .. })
        {
            self.set_timer(self.deadline(buffers));
        }
        if is_empty && self.timer_deadline.is_none() && self.interval.is_some() {
            // The first row sets the timer.
            buffers.watermark.rows = 1;
        }
    }

    #[cold]
    fn set_timer(&mut self, deadline: Option<Instant>) {
        self.timer_deadline = deadline;
        if self.timer.set(deadline) {
            self.queue.wake_io();
        }
    }
}
