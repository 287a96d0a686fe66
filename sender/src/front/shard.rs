//! One of a shared sender's buffer sets.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, TryLockError, Weak};
use std::time::Instant;

use super::counts::PendingCounts;
use super::room::room_unless;
use crate::error::{Error, ErrorKind};
use crate::front::Producer;
use crate::queue::{Intent, Queue};
use crate::sync::{block_on, deadline_in, lock};

/// Nobody waits for room while holding the producer, so `close`, a flush and the timer can always
/// get at it.
#[repr(align(128))]
pub(super) struct Shard {
    pub producer: Mutex<Producer>,
    pub counts: PendingCounts,
    flushes: AtomicU64,
}

impl Shard {
    pub fn new(mut producer: Producer) -> Arc<Self> {
        Arc::new_cyclic(|shard: &Weak<Self>| {
            let shard = shard.clone();
            producer.flush_by_timer(move || {
                shard.upgrade().into_iter().for_each(|shard| shard.flush_if_free())
            });
            Self { producer: producer.into(), counts: PendingCounts::default(), flushes: 0.into() }
        })
    }

    /// Lets `put` add rows, and flushes them if that is due.
    #[inline(always)]
    pub fn write(
        &self,
        queue: &Queue,
        put: impl FnOnce(&mut Producer) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut producer = lock(&self.producer);
        let kept = put(&mut producer);
        self.counts.follow(&producer);
        let is_due = kept.is_ok() && producer.is_due();
        drop(producer);
        if is_due {
            self.auto_flush(queue);
        }
        kept
    }

    #[cold]
    #[inline(never)]
    fn auto_flush(&self, queue: &Queue) {
        // The row that tripped it is kept either way. The next one hears why it failed.
        if self.flush(queue, Intent::Auto, deadline_in(queue.settings.append_deadline)).is_err() {
            lock(&self.producer).is_blocked = true;
        }
    }

    /// Sees to it that the rows which are pending now get queued, waiting for room until
    /// `deadline`.
    pub fn flush(&self, queue: &Queue, intent: Intent, deadline: Instant) -> Result<(), Error> {
        let mut producer = lock(&self.producer);
        let flushes = self.flushes.load(Ordering::Acquire);
        let is_overtaken = || self.flushes.load(Ordering::Acquire) != flushes;
        while !is_overtaken() {
            match self.try_flush(&mut producer, intent) {
                Err(error) if error.kind() == ErrorKind::QueueFull && Instant::now() < deadline => {
                }
                done => return done,
            }
            let bytes = producer.sealed_size();
            drop(producer);
            block_on(deadline, room_unless(queue, bytes, is_overtaken))
                .ok_or_else(|| queue.room_timed_out())??;
            producer = lock(&self.producer);
        }
        Ok(())
    }

    /// The timer's flush. It never waits: after a miss the alarm rings again.
    fn flush_if_free(&self) {
        let mut producer = match self.producer.try_lock() {
            Ok(producer) => producer,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return,
        };
        let _ = self.try_flush(&mut producer, Intent::Auto);
    }

    fn try_flush(&self, producer: &mut Producer, intent: Intent) -> Result<(), Error> {
        producer.try_flush(intent)?;
        self.counts.follow(producer);
        self.flushes.fetch_add(1, Ordering::Release);
        Ok(())
    }
}
