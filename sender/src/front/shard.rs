//! One of a shared sender's producers.

use std::sync::{Arc, Mutex, Weak};

use super::flush::{Access, Deadline, Exclusive, rollback};
use super::producer::{Counts, Flusher, Producer};
use crate::buffer::BufferSet;
use crate::error::Error;
use crate::queue::{Intent, Queue};
use crate::status::Receipt;
use crate::sync::{lock, try_lock};

/// Nobody waits for room while holding the producer, so `close`, a flush and the timer can always
/// get at it.
#[repr(align(128))]
pub(super) struct Shard {
    producer: Mutex<Producer>,
    pub counts: Counts,
    queue: Arc<Queue>,
}

impl Shard {
    pub fn new(mut producer: Producer) -> Arc<Self> {
        Arc::new_cyclic(|shard: &Weak<Self>| {
            let (shard, queue) = (shard.clone(), producer.flusher.queue.clone());
            producer.flusher.flush_by_timer(move || {
                shard.upgrade().into_iter().for_each(|shard| shard.flush_if_free())
            });
            Self { producer: producer.into(), counts: Counts::default(), queue }
        })
    }

    /// The timer's flush. A thread that holds the producer sees the alarm for itself.
    pub fn flush_if_free(&self) {
        let _entered = self.queue.enter_producer();
        if let Some(producer) = try_lock(&self.producer).as_deref_mut() {
            producer.flusher.attempt_by_timer(&mut producer.buffers);
            self.counts.follow(producer);
        }
    }
}

/// Flushes each shard in turn, and then commits.
pub(super) fn flush_all(queue: &Queue, shards: &[Arc<Shard>]) -> Result<Receipt, Error> {
    // Two records that each flushed the other's shard would wait for each other.
    drop(queue.enter_producer()?);
    queue.check_halt()?;
    let mut deadline = Deadline::for_room(queue);
    for shard in shards.iter().filter(|shard| shard.counts.pending().rows > 0) {
        (&**shard).flush(Intent::BeforeCommit, &mut deadline)?;
    }
    queue.end_transaction(Intent::Commit)
}

/// Abandons the open transaction, with all the shards held.
pub(super) fn rollback_all(queue: &Queue, shards: &[Arc<Shard>]) -> Result<(), Error> {
    let _entered = queue.enter_producer()?;
    let mut held = Vec::from_iter(shards.iter().map(|shard| lock(&shard.producer)));
    let producers = held.iter_mut().map(|producer| {
        let Producer { buffers, flusher } = &mut **producer;
        Exclusive(buffers, flusher)
    });
    let done = rollback(queue, &mut Vec::from_iter(producers));
    shards.iter().zip(&held).for_each(|(shard, producer)| shard.counts.follow(producer));
    done
}

impl Access for &Shard {
    fn queue(&self) -> &Queue {
        &self.queue
    }

    fn flushes(&self) -> u64 {
        self.counts.flushes()
    }

    #[inline(always)]
    fn with<T>(
        &mut self,
        work: impl FnOnce(&mut BufferSet, &mut Flusher) -> T,
    ) -> Result<T, Error> {
        let _entered = self.queue.enter_producer()?;
        let producer = &mut *lock(&self.producer);
        let output = work(&mut producer.buffers, &mut producer.flusher);
        self.counts.follow(producer);
        Ok(output)
    }
}
