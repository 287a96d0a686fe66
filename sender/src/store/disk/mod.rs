//! The spool: the store that keeps frames on disk.
//!
//! # Invariants
//!
//! - A record is checked before it is written, and decodes alone.
//! - Every frame has a position, and knows how many rows came before it. So does a segment's name
//!   and so does the checkpoint. What lies between two readable things is lost, and its rows are
//!   the difference of their counts.
//! - Dead letters are synced, then the checkpoint is written, then segments are deleted. A crash
//!   between any two of these costs duplicates, never rows.
//! - What a file holds never keeps a slot from opening, unless it is another client's or an intact
//!   stamp names a newer version. What the system refuses to read is tried again, never skipped.
//! - Files are changed only while the owner's lock file is in the slot. If it has left, the owner
//!   takes the slot again, unless another sender has.
//! - A flush leaves a reserve of disk space, for what a full spool must write in order to drain.
//!
//! # Layout
//!
//! ```text
//! <sf_dir>/<sender_id>/
//!     .lock                            locked by the owner; its length is the reserve
//!     <position>-<rows>-<salt>.seg     a stamp, then records: a 48-byte header, groups, a message
//!     spare                            a delivered segment, to be renamed and overwritten
//!     checkpoint.0, checkpoint.1       a stamp, the acked mark and the tail; two copies
//!     remainders                       what a close left of frames that are settled in part
//!     dead-letters/<id>-<0>-<salt>.seg a stamp, then records that also hold a reason
//! ```
//!
//! Rows whose `flush` returned outlive the process. They outlive the machine once they are synced,
//! which [`Durability`](crate::Durability) decides. `docs/internals/spool.md` gives every byte.

mod append;
pub(crate) mod checkpoint;
mod delivery;
pub(crate) mod dir;
mod fs;
mod index;
pub(crate) mod inspect;
pub(crate) mod letters;
pub(crate) mod lock;
mod maintenance;
mod os;
pub(crate) mod reader;
mod record;
pub(crate) mod recovery;
pub(crate) mod remainders;
mod reserve;
mod restore;
mod runs;
mod segment;
pub(crate) mod spare;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::{Backlog, Store, Stored, Unsettled};
use crate::config::{Durability, QueueSettings, SpoolSettings};
use crate::error::{Error, ErrorKind};
use crate::frame::{Frame, Pack};
use crate::status::DeadLetter;
use crate::sync::lock;
use append::Appending;
use delivery::Delivery;
use dir::Dir;
use index::SegmentIndex;
use letters::LetterWriter;
use maintenance::Maintenance;
use reader::{Place, SegmentReader};
use recovery::Survey;
use reserve::Reserve;
use restore::CHECK_INTERVAL;
use spare::Spare;
use writer::SegmentWriter;

/// Takes the slot that `spool` names, creating it if need be.
pub(crate) fn open(
    spool: &SpoolSettings,
    queue: &QueueSettings,
) -> Result<(Box<dyn Store>, Backlog), Error> {
    let dir = Dir::real(&spool.dir.join(&spool.sender_id))?;
    let (store, backlog) = Spool::open(dir, spool, queue, lock::PATIENCE)?;
    Ok((Box::new(store), backlog))
}

/// The store on disk. Its mutexes are locked in the order of the fields.
struct Spool {
    dir: Dir,
    durability: Durability,
    spare: Arc<Spare>,
    /// Whatever the files of earlier senders claim, they hold nothing past this place.
    inherited: Place,
    /// `None` once the spool is closed, and so is `delivery`.
    appending: Mutex<Option<Appending>>,
    delivery: Mutex<Option<Delivery>>,
    /// Never held across a disk access.
    index: Mutex<SegmentIndex>,
    /// Until they are taken to be reported.
    faults: Mutex<Vec<Error>>,
    /// A copy of the index's count, to be read without a lock.
    bytes: AtomicU64,
}

impl Spool {
    fn open(
        dir: Dir,
        spool: &SpoolSettings,
        queue: &QueueSettings,
        patience: Duration,
    ) -> Result<(Self, Backlog), Error> {
        let mut slot_lock = lock::take_ownership(&dir, patience)?;
        let dir = dir.checked_against(&mut slot_lock.file)?;
        let durability = spool.durability;
        if durability != Durability::Memory {
            dir.sync_ancestors()?;
        }
        let mut survey = Survey::of(&dir)?;
        let (mark, tail, bytes) = (survey.mark, survey.tail, survey.bytes());
        let backlog = Backlog {
            mark: mark.mark.position,
            tail: tail.mark.position,
            rows: survey.rows(),
            open_transaction: survey.frames() > 0 && survey.last.is_none_or(|it| it.role.defers()),
        };
        remove_stale_tail(&dir, &mut survey)?;
        log_findings(&dir, &survey);

        let spare = Arc::new(Spare::new(dir.clone()));
        // A spare that cannot be deleted now is replaced by the next.
        let _ = spare.delete();
        let letters =
            LetterWriter::new(dir.clone(), spool.max_dead_letter_bytes, survey.next_letter);
        let now = Instant::now();
        let delivery = Delivery {
            reader: SegmentReader::default(),
            maintenance: Maintenance::new(dir.clone(), spare.clone(), letters, spool, queue),
            loaded: VecDeque::new(),
            evicted: Vec::new(),
            remainders: survey.remainders,
            unsettled: None,
            has_slot: true,
            next_check: now + CHECK_INTERVAL,
        };
        let (segment_bytes, sync) = (queue.segment_bytes as u64, durability == Durability::Flush);
        let appending = Appending {
            writer: SegmentWriter::new(dir.clone(), spare.clone(), segment_bytes, sync),
            reserve: Reserve::of(&mut slot_lock.file, queue)?,
            lock: slot_lock,
            tail,
            unreported_loss: None,
            obstacle: None,
            is_closing: false,
        };
        let store = Self {
            appending: Some(appending).into(),
            delivery: Some(delivery).into(),
            index: SegmentIndex::new(survey.segments, mark, tail).into(),
            faults: Mutex::default(),
            bytes: bytes.into(),
            dir,
            durability,
            spare,
            inherited: tail,
        };
        store.exclusively(|appending, delivery| {
            // A failure is reported, and `maintain` tries again.
            let _ = store.with_room(appending, delivery, |it| store.checkpoint(it, now));
            appending.reserve.refill(&mut appending.lock.file, bytes);
            Ok(())
        })?;
        Ok((store, backlog))
    }

    /// Runs `work` while nothing else is appended or delivered.
    fn exclusively<T>(
        &self,
        work: impl FnOnce(&mut Appending, &mut Delivery) -> Result<T, Error>,
    ) -> Result<T, Error> {
        match (&mut *lock(&self.appending), &mut *lock(&self.delivery)) {
            (Some(appending), Some(delivery)) => work(appending, delivery),
            _ => Err(closed()),
        }
    }

    fn delivering<T>(
        &self,
        work: impl FnOnce(&mut Delivery) -> Result<T, Error>,
    ) -> Result<T, Error> {
        work(lock(&self.delivery).as_mut().ok_or_else(closed)?)
    }

    fn note_fault(&self, consequence: &str, error: Error) {
        let kind = error.kind();
        lock(&self.faults).push(error.restated(kind, |cause| format!("{consequence}: {cause}")));
    }

    fn queued_bytes(&self) -> u64 {
        self.bytes.load(Ordering::Relaxed)
    }

    fn publish_bytes(&self, index: &SegmentIndex) {
        self.bytes.store(index.queued_bytes(), Ordering::Relaxed);
    }

    /// Says when to call again.
    fn do_what_is_due(&self, now: Instant) -> Option<Instant> {
        let due = self.next_due(lock(&self.delivery).as_mut()?, now)?;
        if due > now {
            return Some(due);
        }
        if self.needs_check(lock(&self.delivery).as_mut()?, now) {
            let _ =
                self.exclusively(|appending, delivery| Ok(self.check_slot(appending, delivery)));
        }
        // A failure is reported, and falls due again.
        let _ = self.checkpoint_if_due(now);
        let mut delivery = lock(&self.delivery);
        self.sync_if_due(delivery.as_mut()?, now);
        self.next_due(delivery.as_mut()?, now)
    }

    /// Makes the last writes to a slot that is still ours.
    fn finish(&self, appending: &mut Appending, delivery: &mut Delivery) -> Result<(), Error> {
        self.end_segment(appending);
        let rolled_back = appending.writer.roll_back();
        let now = Instant::now();
        let saved = self.with_room(appending, delivery, |it| self.checkpoint(it, now));
        let extent = lock(&self.index).extent();
        // The next sender deletes the delivered files that another program holds open now.
        let saved = if delivery.maintenance.has_saved(extent) { Ok(()) } else { saved };
        if delivery.maintenance.sync_due(extent, now).is_some() {
            self.sync(delivery)?;
        }
        // A backlog keeps its reserve, as the disk may be full when the next sender starts.
        if extent.is_empty() {
            appending.reserve.give_up(&mut appending.lock.file, u64::MAX, 0)?;
        }
        if let Err(error) = self.save_remainders(delivery) {
            self.note_fault("the next sender will send some settled rows again", error);
        }
        let _ = self.spare.delete();
        rolled_back.and(saved)
    }
}

impl Store for Spool {
    fn append(&self, frames: &[Frame], symbol_bytes: u64) -> Result<(), Error> {
        self.append_frames(frames, symbol_bytes)
    }

    fn load(&self, position: u64) -> Result<Stored, Error> {
        let remember = |delivery: &mut Delivery, (stored, end): (Stored, Place)| {
            let loaded = &mut delivery.loaded;
            if let Err(at) = loaded.binary_search_by_key(&end.mark, |it| it.mark) {
                loaded.insert(at, end);
            }
            stored
        };
        let stored = self.delivering(|delivery| match self.read(delivery, position)? {
            (Stored::Lost { .. }, _) if self.seems_lost()? => Ok(None),
            found => Ok(Some(remember(delivery, found))),
        })?;
        if let Some(stored) = stored {
            return Ok(stored);
        }
        // What has left the slot may still be in the writer's open file.
        self.exclusively(|appending, delivery| {
            self.check_slot(appending, delivery);
            self.read(delivery, position).map(|found| remember(delivery, found))
        })
    }

    fn load_loose(&self, positions: Range<u64>) -> Option<Pack> {
        let mut delivery = lock(&self.delivery);
        let (loaded, mut index) = (&mut delivery.as_mut()?.loaded, lock(&self.index));
        let next = loaded.back().unwrap_or(&index.mark).mark.position;
        let pack = (positions.start == next).then(|| index.cached_loose(positions))??;
        loaded.extend((next..).take(pack.len()).filter_map(|position| index.cached_end(position)));
        Some(pack)
    }

    fn release(&self, position: u64) {
        let mut delivery = lock(&self.delivery);
        let Some(Delivery { loaded, evicted, remainders, .. }) = &mut *delivery else { return };
        let count = loaded.partition_point(|end| end.mark.position <= position);
        if let Some(mark) = loaded.drain(..count).next_back() {
            remainders.release(mark.mark);
            let mut index = lock(&self.index);
            index.release(mark, evicted);
            self.publish_bytes(&index);
        }
        evicted.clear();
    }

    fn bytes(&self) -> u64 {
        self.queued_bytes()
    }

    fn keep(&self, letter: &DeadLetter) -> Result<(), Error> {
        let keep = |delivery: &mut Delivery| delivery.maintenance.letters.keep(letter);
        let Err(error) = self.delivering(keep) else { return Ok(()) };
        self.exclusively(|appending, delivery| {
            if !self.check_slot(appending, delivery) && error.kind() != ErrorKind::DiskFull {
                return Err(error);
            }
            let outcome = self.with_room(appending, delivery, keep);
            outcome.map_err(|error| appending.obstacle.clone().unwrap_or(error))
        })
    }

    fn maintain(&self, now: Instant) -> Option<Instant> {
        let next = self.do_what_is_due(now);
        // The caller is about to sleep, and should report any fault first.
        if lock(&self.faults).is_empty() { next } else { Some(now) }
    }

    fn take_faults(&self) -> Vec<Error> {
        std::mem::take(&mut lock(&self.faults))
    }

    fn rows_missing(&self) -> u64 {
        lock(&self.index).rows_missing()
    }

    fn note_unsettled(&self, rows: Unsettled) {
        if let Some(delivery) = &mut *lock(&self.delivery) {
            delivery.unsettled = Some(rows);
        }
    }

    fn close(&self) -> Result<(), Error> {
        // Both stay locked to the end, so that a second call returns only once the slot is free.
        let mut locked = (lock(&self.appending), lock(&self.delivery));
        let (Some(mut appending), Some(mut delivery)) = (locked.0.take(), locked.1.take()) else {
            return Ok(());
        };
        appending.is_closing = true;
        self.check_slot(&mut appending, &mut delivery);
        lock(&self.index).clear_cache();
        match appending.obstacle.take() {
            None => self.finish(&mut appending, &mut delivery),
            // `rows_missing` tells of the queued rows, but nothing else would tell of dead letters.
            Some(_) if delivery.maintenance.letters.is_synced() => Ok(()),
            Some(obstacle) => Err(obstacle),
        }
    }
}

/// Removes what a crash left at the tail's position, which the next segment will start with.
fn remove_stale_tail(dir: &Dir, survey: &mut Survey) -> Result<(), Error> {
    if let Some(last) = survey.segments.last().filter(|_| survey.stale_bytes > 0) {
        dir.truncate(&last.name(), last.len)?;
    }
    let tail = survey.tail.mark.position;
    while let Some(empty) = survey.segments.pop_if(|it| it.start.position >= tail) {
        dir.remove(&empty.name())?;
        dir.sync()?;
    }
    Ok(())
}

fn log_findings(dir: &Dir, survey: &Survey) {
    let slot = dir.path();
    if survey.frames() > 0 {
        tracing::info!(?slot, rows = survey.rows(), "the spool holds rows of an earlier sender");
    }
    if survey.unfinished_bytes > 0 {
        let bytes = survey.unfinished_bytes;
        tracing::warn!(?slot, bytes, "the spool ends in an unfinished write, which is ignored");
    }
    for file in &survey.damaged_progress {
        tracing::warn!(?slot, file, "a record of progress is damaged, so rows may be sent again");
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the spool is closed")
}
