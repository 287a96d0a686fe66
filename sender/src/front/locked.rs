//! The one producer of a shared sender, behind its lock.
//!
//! All threads and tasks write to the same buffers, so a table's rows are in the program's order.
//! Nothing waits, logs or touches a disk under the lock.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard};

use super::core::Core;
use super::flush::Access;
use super::producer::{Flusher, Producer};
use super::write::{Next, Put, try_write};
use crate::buffer::{Batch, BufferSet, Record};
use crate::error::Error;
use crate::frame::GroupId;
use crate::queue::{Acceptance, Intent, Queue};
use crate::status::Pending;
use crate::sync::{Caller, Padded, lock_contended, lock_soon, try_lock};

/// Rows of this many bytes take about a millisecond to copy, so more are encoded without the lock.
const LARGE: usize = 1 << 20;

pub(super) struct Locked {
    pub queue: Arc<Queue>,
    producer: Padded<Mutex<Producer>>,
}

impl Locked {
    /// With `never_blocks`, no write waits for a disk.
    pub fn new(core: &Core, never_blocks: bool) -> Arc<Self> {
        let (mut producer, queue) = (core.producer(), core.engine.queue.clone());
        producer.flusher.pushes_in_background |= never_blocks && queue.is_on_disk;
        producer.flusher.allow_for_delivery();
        queue.is_shared.store(true, Ordering::Relaxed);
        let locked = Arc::new(Self { queue, producer: Mutex::new(producer).into() });
        let weak = Arc::downgrade(&locked);
        core.engine
            .timer
            .set_action(move || weak.upgrade().is_none_or(|locked| locked.flush_if_free()));
        locked
    }

    /// See [`try_write`].
    #[inline(always)]
    pub fn try_write(mut self: &Self, put: &mut impl Put, writer: Option<Caller>) -> Option<Next> {
        let tried = self.with(
            #[inline(always)]
            |buffers, flusher| try_write(buffers, flusher, put, writer),
        );
        tried.unwrap_or_else(|error| Some(Next::Return(Err(error))))
    }

    /// The timer's flush, on the I/O thread. That thread must not wait for a record's own code, so
    /// this says whether it got the lock.
    pub fn flush_if_free(&self) -> bool {
        let held = try_lock(&self.producer).or_else(|| lock_soon(&self.producer));
        let Some(mut held) = held else { return false };
        let Producer { buffers, flusher } = &mut *held;
        if !flusher.is_late(buffers) {
            flusher.follow(buffers);
            return true;
        }
        // If it fails the rows stay pending, and a write that finds them due hears why.
        let acceptance = flusher.offer(buffers, Intent::Auto, None, None);
        drop(held);
        if let Ok(Acceptance::Stored(announcement)) = acceptance {
            self.queue.announce_stored(announcement);
        }
        true
    }

    #[cold]
    #[inline(never)]
    fn contend(&self) -> Result<MutexGuard<'_, Producer>, Error> {
        self.queue.check_caller()?;
        Ok(lock_contended(&self.producer))
    }
}

impl Access for &Locked {
    #[inline(always)]
    fn with<T>(
        &mut self,
        work: impl FnOnce(&mut BufferSet, &mut Flusher) -> T,
    ) -> Result<T, Error> {
        let mut held = match try_lock(&self.producer) {
            Some(held) => held,
            None => self.contend()?,
        };
        let shared = &self.queue.shared;
        let _holder = shared.hold();
        let Producer { buffers, flusher } = &mut *held;
        let output = work(buffers, flusher);
        shared.publish(buffers.pending_with_group());
        Ok(output)
    }
}

/// Rows that are kept as a whole: a batch, a buffer or a group.
pub(super) trait Source {
    fn pending(&self) -> Pending;

    /// Adds all the rows or none, and returns the last group among them.
    fn put(&mut self, buffers: &mut BufferSet) -> Result<Option<GroupId>, Error>;
}

impl Source for &Batch<'_> {
    fn pending(&self) -> Pending {
        Pending { rows: self.rows(), bytes: self.bytes() }
    }

    fn put(&mut self, buffers: &mut BufferSet) -> Result<Option<GroupId>, Error> {
        buffers.put_batch(self).map(|()| None)
    }
}

impl Source for &mut BufferSet {
    fn pending(&self) -> Pending {
        BufferSet::pending(self)
    }

    fn put(&mut self, buffers: &mut BufferSet) -> Result<Option<GroupId>, Error> {
        buffers.append(self)
    }
}

/// The buffers in which one group was put together.
pub(super) struct Staged<'a>(pub &'a mut BufferSet);

impl Source for Staged<'_> {
    fn pending(&self) -> Pending {
        self.0.pending()
    }

    fn put(&mut self, buffers: &mut BufferSet) -> Result<Option<GroupId>, Error> {
        buffers.append_group(self.0)
    }
}

/// A [`Source`] on its way into a shared sender.
pub(super) struct Bulk<S> {
    source: S,
    /// Its rows as frames, if they are many.
    side: Option<Box<BufferSet>>,
    group: Option<GroupId>,
}

impl<S: Source> Bulk<S> {
    /// Does the work that needs no lock.
    pub fn prepare(core: &Core, mut source: S) -> Result<Self, Error> {
        core.queue().check_caller()?;
        let mut side = None;
        if source.pending().bytes >= LARGE {
            let side = side.insert(core.staging());
            source.put(side)?;
            side.seal();
        }
        Ok(Self { source, side, group: None })
    }

    pub fn put(&mut self, buffers: &mut BufferSet) -> Result<(), Error> {
        self.group = match &mut self.side {
            Some(side) => buffers.take_over(side)?,
            None => self.source.put(buffers)?,
        };
        Ok(())
    }

    /// Counts the rows if they were not `kept`, or else returns the last group among them.
    pub fn finish(self, kept: Result<(), Error>, queue: &Queue) -> Result<Option<GroupId>, Error> {
        kept.inspect_err(|error| queue.count_refused_rows(error, self.source.pending().rows))?;
        Ok(self.group)
    }
}

/// Keeps `record` as a `group` of its own, so that it has a ticket.
pub(super) fn put_alone(
    buffers: &mut BufferSet,
    record: &(impl Record + ?Sized),
    group: &mut Option<GroupId>,
) -> Result<(), Error> {
    buffers.open_group();
    let kept = buffers.put_in_group(record);
    // A group without rows is rolled back.
    *group = buffers.commit_group();
    kept
}
