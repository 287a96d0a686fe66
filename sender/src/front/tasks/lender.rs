//! The producer through which all of an async sender's rows leave, and how to use it so that no
//! worker blocks and no cancellation loses a row.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Instant;

use tokio::runtime::Handle as Runtime;
use tokio::sync::Notify;

use super::lanes::{Lanes, Written};
use super::runtime::{off_thread, until};
use crate::buffer::BufferSet;
use crate::error::Error;
use crate::front::core::Core;
use crate::front::flush::{Access, Deadline, Exclusive, Runner, flush, rollback};
use crate::front::producer::{Admission, Attempt, Counts, Flusher, Producer, Request};
use crate::front::threads::THREADS;
use crate::queue::{Intent, Queue};
use crate::status::{Pending, Receipt};
use crate::sync::{block_on, lock, try_lock};

/// The lock is held only to copy bytes. Work that may wait for a disk takes the producer out on
/// loan, and tasks that then find it gone await its return.
pub(super) struct Lender {
    producer: Mutex<Option<Box<Producer>>>,
    returned: Notify,
    /// Whether a flush is on its way to a blocking thread.
    is_booked: AtomicBool,
    counts: Counts,
    /// They take rows once two calls have met at the lock.
    lanes: Lanes,
    /// They take none while the producer holds this much, so a full queue holds up all writers.
    full_at: Pending,
    queue: Arc<Queue>,
    /// For calls from a thread that has no runtime.
    runtime: Runtime,
}

impl Lender {
    pub fn new(core: &Core, runtime: Runtime) -> Arc<Self> {
        Arc::new_cyclic(|lender: &Weak<Self>| {
            let producer = |id| {
                let (mut producer, lender) = (core.producer(id), lender.clone());
                producer.flusher.flush_by_timer(move || {
                    lender.upgrade().into_iter().for_each(|lender| lender.flush_by_timer())
                });
                producer
            };
            // The lanes come first, so that the timer sees an alarm that one of them has passed on.
            let lanes = Lanes::new((1..=THREADS).map(producer));
            let producer = producer(0);
            let (returned, is_booked, counts) = Default::default();
            Self {
                full_at: producer.full_at(),
                producer: Some(producer.into()).into(),
                returned,
                is_booked,
                counts,
                lanes,
                queue: core.engine.queue.clone(),
                runtime,
            }
        })
    }

    pub fn pending(&self) -> Pending {
        let mut sum = self.lanes.pending();
        sum += self.counts.pending();
        sum
    }

    /// Lets `put` add rows, unless that would mean waiting.
    #[inline(always)]
    pub fn try_write(
        self: &Arc<Self>,
        put: &mut impl FnMut(&mut BufferSet) -> Result<(), Error>,
    ) -> Option<Result<(), Error>> {
        self.try_keep(put, false).flatten()
    }

    /// Any waiting comes before the rows go in, never after, which makes it safe to cancel.
    pub async fn write(
        self: &Arc<Self>,
        mut put: impl FnMut(&mut BufferSet) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if let Some(kept) = self.try_write(&mut put) {
            return kept;
        }
        let mut deadline = Deadline::for_room(&self.queue);
        loop {
            flush(&mut &*self, Intent::Auto, &mut deadline).await?;
            if let Some(kept) = self.when_free(|| self.try_keep(&mut put, true)).await {
                return kept;
            }
            // The writers who went first have filled the buffers again.
            deadline.check(&self.queue)?;
        }
    }

    pub async fn flush(self: &Arc<Self>, intent: Intent) -> Result<Receipt, Error> {
        if self.lanes.are_open() {
            let gather = |buffers: &mut _, it: &mut _| self.lanes.hand_over_all(buffers, it);
            self.when_free(|| self.try_with(gather).transpose()).await?;
        }
        flush(&mut &*self, intent, &mut Deadline::for_room(&self.queue)).await
    }

    fn flush_by_timer(&self) {
        let _ = self.try_borrow(|buffers, flusher| {
            self.lanes.hand_over_all(buffers, flusher);
            flusher.attempt_by_timer(buffers);
        });
    }

    /// Has all rows go through the one producer from now on. Blocks.
    pub fn close_lanes(mut self: &Self) -> Result<(), Error> {
        let lanes = &self.lanes;
        self.with(|buffers, flusher| lanes.close(buffers, flusher))
    }

    pub async fn rollback(self: &Arc<Self>) -> Result<(), Error> {
        // Work that starts after this future is dropped would take later rows too.
        let call = Arc::new(());
        let (lender, caller) = (self.clone(), Arc::downgrade(&call));
        let work = move || {
            (&*lender).with(|buffers, flusher| match caller.strong_count() {
                0 => Ok(()),
                _ => {
                    lender.lanes.hand_over_all(buffers, flusher);
                    rollback(&lender.queue, &mut [Exclusive(buffers, flusher)])
                }
            })?
        };
        drop(self.queue.enter_producer()?);
        if self.queue.is_on_disk { off_thread(&self.runtime(), work).await? } else { work() }
    }

    /// `None` if the producer is on loan, and `Some(None)` if a flush must come first.
    ///
    /// A write that `has_waited` for one flush goes in even if the next is owed by then. Otherwise
    /// a busy task could keep the others out for ever.
    #[inline(always)]
    fn try_keep(
        self: &Arc<Self>,
        put: &mut impl FnMut(&mut BufferSet) -> Result<(), Error>,
        has_waited: bool,
    ) -> Option<Option<Result<(), Error>>> {
        let _entered = match self.queue.enter_producer() {
            Ok(entered) => entered,
            Err(error) => return Some(Some(Err(error))),
        };
        if !self.lanes.are_open() {
            return self.try_keep_here(put, has_waited);
        } else if self.lanes_may_fill()
            && let Some(Written { kept, is_due }) = self.lanes.try_write(put)
        {
            if is_due {
                self.flush_own_lane();
            }
            return Some(Some(kept));
        }
        self.try_keep_apart(put, has_waited)
    }

    #[inline(always)]
    fn lanes_may_fill(&self) -> bool {
        let Pending { rows, bytes } = self.counts.pending();
        rows < self.full_at.rows && bytes < self.full_at.bytes
    }

    /// If it cannot be handed over now, the next write or the timer sees to that.
    #[cold]
    fn flush_own_lane(self: &Arc<Self>) {
        self.try_keep_apart(&mut |_| Ok(()), false);
    }

    #[inline(never)]
    fn try_keep_apart(
        self: &Arc<Self>,
        mut put: &mut dyn FnMut(&mut BufferSet) -> Result<(), Error>,
        has_waited: bool,
    ) -> Option<Option<Result<(), Error>>> {
        self.try_keep_here(&mut put, has_waited)
    }

    /// Like [`Self::try_keep`], in its own producer, for a thread that has entered that.
    #[inline(always)]
    fn try_keep_here(
        self: &Arc<Self>,
        put: &mut impl FnMut(&mut BufferSet) -> Result<(), Error>,
        has_waited: bool,
    ) -> Option<Option<Result<(), Error>>> {
        let mut held = try_lock(&self.producer).unwrap_or_else(|| self.contend());
        let producer = held.as_deref_mut()?;
        let Producer { buffers, flusher } = producer;
        let kept = loop {
            if let Err(error) = flusher.check_open() {
                break Some(Err(error));
            } else if !self.flush_if_owed(buffers, flusher) && !has_waited {
                break None;
            } else if self.lanes.are_open() {
                self.lanes.hand_over_own(buffers, flusher);
            }
            match put(buffers) {
                Err(error) if buffers.has_room_after_flush(&error) => flusher.owe_flush(),
                kept => break Some(kept),
            }
            if !self.flush_if_owed(buffers, flusher) {
                break None;
            }
        };
        if buffers.is_at_watermark() && flusher.is_due(buffers) {
            flusher.owe_flush();
            self.flush_if_owed(buffers, flusher);
        }
        let is_owed = flusher.admission == Admission::AfterFlush;
        self.counts.follow(producer);
        drop(held);
        if is_owed && self.queue.is_on_disk {
            self.flush_in_background();
        }
        Some(kept)
    }

    #[cold]
    fn contend(&self) -> MutexGuard<'_, Option<Box<Producer>>> {
        self.lanes.open();
        lock(&self.producer)
    }

    /// If this fails the flush stays owed, and the next write waits for it and hears why.
    #[cold]
    fn flush_in_background(self: &Arc<Self>) {
        let Some(booking) = self.try_book() else { return };
        let flush = |buffers: &mut _, it: &mut Flusher| it.try_flush(buffers, Intent::Auto);
        drop(self.runtime().spawn_blocking(move || booking.run(flush)));
    }

    /// Makes an owed flush if that needs no disk. Says whether none is owed now.
    #[inline]
    fn flush_if_owed(&self, buffers: &mut BufferSet, flusher: &mut Flusher) -> bool {
        flusher.admission != Admission::AfterFlush
            || (!self.queue.is_on_disk && flusher.try_flush(buffers, Intent::Auto).is_ok())
    }

    /// Runs `work` under the lock, unless the producer is on loan.
    #[inline]
    fn try_with<T>(
        &self,
        work: impl FnOnce(&mut BufferSet, &mut Flusher) -> T,
    ) -> Result<Option<T>, Error> {
        let _entered = self.queue.enter_producer()?;
        let mut held = lock(&self.producer);
        let Some(producer) = held.as_deref_mut() else { return Ok(None) };
        let output = work(&mut producer.buffers, &mut producer.flusher);
        self.counts.follow(producer);
        Ok(Some(output))
    }

    /// Runs `work`, which may write to the spool, unless the producer is on loan already.
    fn try_borrow<T>(
        &self,
        work: impl FnOnce(&mut BufferSet, &mut Flusher) -> T,
    ) -> Result<Option<T>, Error> {
        if !self.queue.is_on_disk {
            return self.try_with(work);
        }
        let _entered = self.queue.enter_producer()?;
        let producer = lock(&self.producer).take();
        let mut loan = Loan { lender: self, producer };
        Ok(loan.producer.as_deref_mut().map(|it| work(&mut it.buffers, &mut it.flusher)))
    }

    fn try_book(self: &Arc<Self>) -> Option<Booking> {
        (!self.is_booked.swap(true, Ordering::AcqRel)).then(|| Booking(self.clone()))
    }

    /// Repeats `attempt` each time a loan or a booking ends, until it succeeds.
    async fn when_free<T>(&self, mut attempt: impl FnMut() -> Option<T>) -> T {
        loop {
            let returned = self.returned.notified();
            match attempt() {
                Some(output) => return output,
                None => returned.await,
            }
        }
    }

    pub fn runtime(&self) -> Runtime {
        Runtime::try_current().unwrap_or_else(|_| self.runtime.clone())
    }
}

/// For tasks.
impl Runner for &Arc<Lender> {
    fn queue(&self) -> &Queue {
        &self.queue
    }

    fn flushes(&self) -> u64 {
        self.counts.flushes()
    }

    async fn attempt(&mut self, request: Request) -> Result<Attempt, Error> {
        let attempt = move |buffers: &mut _, it: &mut Flusher| it.attempt(buffers, request);
        if !self.queue.is_on_disk {
            return (&***self).with(attempt);
        }
        drop(self.queue.enter_producer()?);
        // A flush whose work another has done needs no thread.
        let is_done = || {
            self.counts.flushes() != request.flushes
                && (request.intent == Intent::Auto || self.queue.uncommitted_rows() == 0)
        };
        match self
            .when_free(|| if is_done() { Some(None) } else { self.try_book().map(Some) })
            .await
        {
            Some(booking) => off_thread(&self.runtime(), move || booking.run(attempt)).await?,
            None => Ok(Attempt::Done(Ok(self.queue.receipt_of_done(request.intent)))),
        }
    }

    async fn until<T>(deadline: Instant, future: impl Future<Output = T>) -> Option<T> {
        until(deadline, future).await
    }
}

/// For blocking threads. Without a spool there are no loans, so it does not block.
impl Access for &Lender {
    fn queue(&self) -> &Queue {
        &self.queue
    }

    fn flushes(&self) -> u64 {
        self.counts.flushes()
    }

    fn with<T>(
        &mut self,
        work: impl FnOnce(&mut BufferSet, &mut Flusher) -> T,
    ) -> Result<T, Error> {
        let mut work = Some(work);
        let mut once = |buffers: &mut _, it: &mut _| work.take().map(|work| work(buffers, it));
        block_on(self.when_free(|| self.try_borrow(&mut once).map(Option::flatten).transpose()))
    }
}

/// Gives the producer back when it is dropped.
struct Loan<'a> {
    lender: &'a Lender,
    producer: Option<Box<Producer>>,
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let Some(producer) = self.producer.take() else { return };
        self.lender.counts.follow(&producer);
        *lock(&self.lender.producer) = Some(producer);
        self.lender.returned.notify_waiters();
    }
}

/// The right to send one flush to a blocking thread, so that waiting tasks do not take a thread
/// each. It is not yet a loan: work that still waits for a thread must not keep `close` waiting.
struct Booking(Arc<Lender>);

impl Booking {
    /// Blocks.
    fn run<T>(self, work: impl FnOnce(&mut BufferSet, &mut Flusher) -> T) -> Result<T, Error> {
        (&*self.0).with(work)
    }
}

impl Drop for Booking {
    fn drop(&mut self) {
        self.0.is_booked.store(false, Ordering::Release);
        self.0.returned.notify_waiters();
    }
}
