//! The I/O thread's side of the spool: reading frames back, and the work that falls due.

use std::collections::VecDeque;
use std::time::Instant;

use super::Spool;
use super::append::{Appending, is_disk_full};
use super::maintenance::Maintenance;
use super::reader::{Place, SegmentReader, segment_at};
use super::remainders::Remainders;
use super::restore::CHECK_INTERVAL;
use crate::config::Durability;
use crate::error::{Error, ErrorKind};
use crate::frame::Pack;
use crate::store::{Stored, Unsettled};
use crate::sync::lock;

/// What the I/O thread works with.
pub(super) struct Delivery {
    pub reader: SegmentReader,
    pub maintenance: Maintenance,
    /// The place behind each thing that is loaded but not released.
    pub loaded: VecDeque<Place>,
    /// Released frames, on their way to be dropped outside the index's lock.
    pub evicted: Vec<Pack>,
    pub remainders: Remainders,
    /// What the session has left, once it has stopped.
    pub unsettled: Option<Unsettled>,
    /// False while the slot is lost and not restored.
    pub has_slot: bool,
    pub next_check: Instant,
}

impl Spool {
    /// Saves the mark, and deletes the segments before it.
    pub(super) fn checkpoint(&self, delivery: &mut Delivery, now: Instant) -> Result<(), Error> {
        let index = lock(&self.index);
        let (extent, released) = (index.extent(), index.released().to_vec());
        drop(index);
        if !released.is_empty() {
            delivery.reader.close();
        }
        let mut left = &released[..];
        let was_failing = delivery.maintenance.is_failing;
        let outcome = delivery.maintenance.checkpoint(extent, &mut left, now);
        if let (Err(error), false) = (&outcome, was_failing) {
            self.note_fault(
                "the spool cannot save its progress, and will keep trying",
                error.clone(),
            );
        }
        lock(&self.index).segments.drain(..released.len() - left.len());
        outcome.map(|()| delivery.remainders.trim(&self.dir))
    }

    /// Saves what is settled behind the mark. It leaves the reserve alone, which the next sender
    /// needs in order to drain.
    pub(super) fn save_remainders(&self, delivery: &mut Delivery) -> Result<(), Error> {
        let Some(unsettled) = delivery.unsettled.take() else { return Ok(()) };
        delivery.maintenance.letters.sync()?;
        let index = lock(&self.index);
        let (mark, segments) = (index.mark, index.segments.clone());
        drop(index);
        let loaded = Vec::from_iter([&mark].into_iter().chain(&delivery.loaded).map(|it| it.mark));
        let sync = self.durability != Durability::Memory;
        delivery.remainders.save(&self.dir, &segments, &loaded, &unsettled, sync)
    }

    pub(super) fn sync(&self, delivery: &mut Delivery) -> Result<(), Error> {
        let segments = lock(&self.index).segments.clone();
        delivery.maintenance.sync(&segments)
    }

    /// What is at `position`, and the place behind it.
    pub(super) fn read(
        &self,
        delivery: &mut Delivery,
        position: u64,
    ) -> Result<(Stored, Place), Error> {
        let Delivery { reader, loaded, remainders, .. } = delivery;
        let mut index = lock(&self.index);
        let next = loaded.partition_point(|end| end.mark.position <= position);
        let from = next.checked_sub(1).map_or(index.mark, |before| loaded[before]);
        if from.mark.position != position || position >= index.tail.mark.position {
            return Err(Error::new(ErrorKind::Closed, "the frame is not the next in the spool"));
        }
        if let Some((frame, end)) = index.cached(position).zip(index.cached_end(position)) {
            return Ok((Stored::Frame(frame), end));
        }
        // A loss never reaches into what is loaded already, or into the cache.
        let limit = match loaded.get(next) {
            Some(end) => *end,
            None if position < self.inherited.mark.position => self.inherited,
            None => index.cache_start(),
        };
        drop(index);

        let segments = |address| segment_at(&lock(&self.index).segments, address);
        // A descriptor that has failed once may go on failing.
        let (found, end) =
            reader.read(&self.dir, from, limit, segments).inspect_err(|_| reader.close())?;
        let mut stored = remainders.apply(found, from.mark..end.mark);
        if let Stored::Lost { reason, .. } = &mut stored {
            *reason = format!("the spool slot {} is damaged: {reason}", self.dir.path().display());
        }
        Ok((stored, end))
    }

    /// Whether the slot is to be checked in full now. A quick look comes before each checkpoint,
    /// and at intervals while rows are queued.
    pub(super) fn needs_check(&self, delivery: &mut Delivery, now: Instant) -> bool {
        let extent = lock(&self.index).extent();
        let is_time = !extent.is_empty() && delivery.next_check <= now;
        if is_time {
            delivery.next_check = now + CHECK_INTERVAL;
        }
        if !delivery.has_slot {
            return is_time;
        }
        let is_saving = is_due(delivery.maintenance.checkpoint_due(extent, now), now);
        (is_time || is_saving) && self.seems_lost().unwrap_or(false)
    }

    /// Saves the mark if that is due. On a full disk, and after it has freed space, it needs more
    /// than the I/O thread's lock.
    pub(super) fn checkpoint_if_due(&self, now: Instant) -> Result<(), Error> {
        let mut has_freed_space = false;
        let outcome = self.delivering(|delivery| {
            let extent = lock(&self.index).extent();
            if !delivery.has_slot || !is_due(delivery.maintenance.checkpoint_due(extent, now), now)
            {
                return Ok(());
            }
            has_freed_space = extent.released_bytes > 0;
            self.checkpoint(delivery, now)
        });
        if is_disk_full(&outcome) {
            return self.exclusively(|appending, delivery| {
                self.with_room(appending, delivery, |it| self.checkpoint(it, now))
            });
        }
        // An append that is under way refills the reserve itself.
        if has_freed_space
            && let Ok(mut appending) = self.appending.try_lock()
            && let Some(Appending { reserve, lock, .. }) = &mut *appending
        {
            reserve.refill(&mut lock.file, self.queued_bytes());
        }
        outcome
    }

    pub(super) fn sync_if_due(&self, delivery: &mut Delivery, now: Instant) {
        let extent = lock(&self.index).extent();
        if delivery.has_slot
            && is_due(delivery.maintenance.sync_due(extent, now), now)
            && let Err(error) = self.sync(delivery)
        {
            self.note_fault("the spool's periodic sync failed, and will be tried again", error);
        }
    }

    /// When the next check of the slot, checkpoint or sync is due.
    pub(super) fn next_due(&self, delivery: &mut Delivery, now: Instant) -> Option<Instant> {
        let extent = lock(&self.index).extent();
        let maintenance = &mut delivery.maintenance;
        let writes = [maintenance.checkpoint_due(extent, now), maintenance.sync_due(extent, now)];
        let check = (!extent.is_empty()).then_some(delivery.next_check);
        writes.into_iter().flatten().filter(|_| delivery.has_slot).chain(check).min()
    }
}

fn is_due(time: Option<Instant>, now: Instant) -> bool {
    time.is_some_and(|time| time <= now)
}
