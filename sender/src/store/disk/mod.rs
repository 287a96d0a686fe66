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
//!
//! # Layout
//!
//! ```text
//! <sf_dir>/<sender_id>/
//!     .lock                            locked by the owner, for as long as it lives
//!     <position>-<rows>-<salt>.seg     a stamp, then records: a 48-byte header and a QWP message
//!     spare                            a delivered segment, to be renamed and overwritten
//!     checkpoint.0, checkpoint.1       a stamp, the acked mark and the tail; two copies
//!     dead-letters/<id>-<0>-<salt>.seg a stamp, then records that also hold a reason
//! ```
//!
//! Rows whose `flush` returned outlive the process. They outlive the machine once they are synced,
//! which [`Durability`](crate::Durability) decides. `docs/spool.md` gives every byte.

pub(crate) mod checkpoint;
pub(crate) mod dir;
pub(crate) mod fs;
pub(crate) mod letters;
mod maintenance;
pub(crate) mod reader;
pub(crate) mod record;
pub(crate) mod recovery;
pub(crate) mod report;
pub(crate) mod segment;
pub(crate) mod spare;
mod writer;

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::{Backlog, Store, Stored};
use crate::config::{Durability, QueueSettings, SpoolSettings};
use crate::error::{Error, ErrorKind};
use crate::frame::Frame;
use crate::status::DeadLetter;
use crate::sync::lock;
use dir::{Dir, NamedFile};
use letters::LetterWriter;
use maintenance::{Extent, Maintenance};
use reader::{Found, Place, SegmentReader, segment_at};
use recovery::Survey;
use segment::Segment;
use spare::Spare;
use writer::SegmentWriter;

/// How far delivery may fall behind before frames are read back from the disk.
const CACHE_BYTES: u64 = 16 << 20;

/// Takes the slot that `spool` names, creating it if need be.
pub(crate) fn open(
    spool: &SpoolSettings,
    queue: &QueueSettings,
) -> Result<(Box<dyn Store>, Backlog), Error> {
    let dir = Dir::real(&spool.dir.join(&spool.sender_id))?;
    let (store, backlog) = Spool::open(dir, spool, queue, recovery::LOCK_PATIENCE)?;
    Ok((Box::new(store), backlog))
}

/// Locks are taken in the order of the fields. `writer` and `delivery` are `None` once it is
/// closed.
pub(crate) struct Spool {
    dir: Dir,
    spare: Arc<Spare>,
    /// Whatever the files of earlier senders claim, they hold nothing past this place.
    inherited: Place,
    writer: Mutex<Option<SegmentWriter>>,
    delivery: Mutex<Option<Delivery>>,
    /// Never held across a disk access.
    index: Mutex<SegmentIndex>,
    bytes: AtomicU64,
}

/// The I/O thread's side.
struct Delivery {
    reader: SegmentReader,
    maintenance: Maintenance,
    mark: Place,
    /// The place behind each thing that is loaded but not released.
    loaded: VecDeque<Place>,
    _ownership: NamedFile,
}

/// What the writer tells the I/O thread.
#[derive(Default)]
struct SegmentIndex {
    segments: Vec<Segment>,
    /// Whether the last segment may still grow.
    is_active: bool,
    tail: Place,
    /// The newest frames that are not loaded yet.
    cache: VecDeque<CachedFrame>,
    cache_bytes: u64,
}

struct CachedFrame {
    frame: Frame,
    end: Place,
    bytes: u64,
}

impl Spool {
    pub fn open(
        dir: Dir,
        spool: &SpoolSettings,
        queue: &QueueSettings,
        patience: Duration,
    ) -> Result<(Self, Backlog), Error> {
        let ownership = recovery::take_ownership(&dir, patience)?;
        if spool.durability != Durability::Memory {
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
        // One that cannot be deleted now is replaced by the next.
        let _ = spare.delete();
        let letters =
            LetterWriter::new(dir.clone(), spool.max_dead_letter_bytes, survey.next_letter);
        let delivery = Delivery {
            reader: SegmentReader::default(),
            maintenance: Maintenance::new(dir.clone(), spare.clone(), letters, spool, queue),
            mark,
            loaded: VecDeque::new(),
            _ownership: ownership,
        };
        let sync = spool.durability == Durability::Flush;
        let writer =
            SegmentWriter::new(dir.clone(), spare.clone(), tail, queue.segment_bytes as u64, sync);
        let store = Self {
            writer: Some(writer).into(),
            delivery: Some(delivery).into(),
            index: SegmentIndex { segments: survey.segments, tail, ..SegmentIndex::default() }
                .into(),
            bytes: bytes.into(),
            dir,
            spare,
            inherited: tail,
        };
        store.try_checkpoint();
        Ok((store, backlog))
    }

    fn extent(&self, mark: Place) -> Extent {
        let index = lock(&self.index);
        let released_bytes = index.released(mark).iter().map(|segment| segment.len.max(1)).sum();
        Extent { mark, tail: index.tail, released_bytes }
    }

    fn checkpoint(&self, delivery: &mut Delivery, now: Instant) -> Result<(), Error> {
        let released = lock(&self.index).released(delivery.mark).to_vec();
        if !released.is_empty() {
            delivery.reader.close();
        }
        let mut left = &released[..];
        let outcome = delivery.maintenance.checkpoint(self.extent(delivery.mark), &mut left, now);
        lock(&self.index).segments.drain(..released.len() - left.len());
        outcome
    }

    /// A failure is logged, and `maintain` tries again.
    fn try_checkpoint(&self) {
        if let Some(delivery) = &mut *lock(&self.delivery) {
            let _ = self.checkpoint(delivery, Instant::now());
        }
    }

    fn sync(&self, delivery: &mut Delivery) -> Result<(), Error> {
        let segments = lock(&self.index).segments.clone();
        delivery.maintenance.sync(&segments)
    }
}

impl Store for Spool {
    fn append(&self, frames: &[Frame], mut symbol_bytes: u64) -> Result<(), Error> {
        let mut writer = lock(&self.writer);
        let writer = writer.as_mut().ok_or_else(closed)?;
        writer.append(frames).or_else(|error| {
            lock(&self.index).is_active = false;
            if error.kind() != ErrorKind::DiskFull {
                return Err(error);
            }
            // The segment just ended may hold only acked rows, and no ack is left to free it.
            self.try_checkpoint();
            self.spare.delete()?;
            writer.append(frames)
        })?;

        let mut index = lock(&self.index);
        for segment in &writer.segments {
            index.segments.pop_if(|last| last.start == segment.start);
            index.segments.push(*segment);
            index.is_active = true;
        }
        for (frame, &end) in frames.iter().zip(&writer.ends) {
            self.bytes.fetch_add(end.address - index.tail.address, Ordering::Relaxed);
            let bytes = frame.footprint() + std::mem::take(&mut symbol_bytes);
            index.push(CachedFrame { frame: frame.clone(), end, bytes });
        }
        Ok(())
    }

    fn load(&self, position: u64) -> Result<Stored, Error> {
        let mut delivery = lock(&self.delivery);
        let Delivery { reader, mark, loaded, .. } = delivery.as_mut().ok_or_else(closed)?;
        loaded.truncate(loaded.partition_point(|end| end.mark.position <= position));
        let from = *loaded.back().unwrap_or(mark);
        let tail = {
            let mut index = lock(&self.index);
            if from.mark.position != position || position >= index.tail.mark.position {
                let why = "the frame is not the next in the spool";
                return Err(Error::new(ErrorKind::Closed, why));
            }
            if let Some(CachedFrame { frame, end, .. }) = index.take(position) {
                loaded.push_back(end);
                return Ok(Stored::Frame(frame));
            }
            if position < self.inherited.mark.position { self.inherited } else { index.tail }
        };
        let segments = |address| segment_at(&lock(&self.index).segments, address);
        // A descriptor that has failed once may go on failing.
        let (found, end) =
            reader.read(&self.dir, from, tail, segments).inspect_err(|_| reader.close())?;
        loaded.push_back(end);
        Ok(match found {
            Found::Frame(frame, _) => Stored::Frame(frame),
            Found::Damage(cause) => Stored::Lost {
                positions: end.mark.position - position,
                rows: end.mark.rows - from.mark.rows,
                reason: format!("the spool slot {} is damaged: {cause}", self.dir.path().display()),
            },
        })
    }

    fn release(&self, position: u64) {
        let Some(Delivery { mark, loaded, .. }) = &mut *lock(&self.delivery) else { return };
        for end in loaded.drain(..loaded.partition_point(|end| end.mark.position <= position)) {
            self.bytes.fetch_sub(end.address - mark.address, Ordering::Relaxed);
            *mark = end;
        }
    }

    fn bytes(&self) -> u64 {
        self.bytes.load(Ordering::Relaxed)
    }

    fn keep(&self, letter: &DeadLetter) -> Result<(), Error> {
        lock(&self.delivery).as_mut().ok_or_else(closed)?.maintenance.letters.keep(letter)
    }

    fn maintain(&self, now: Instant) -> Option<Instant> {
        let mut delivery = lock(&self.delivery);
        let delivery = delivery.as_mut()?;
        let mut extent = self.extent(delivery.mark);
        if delivery.maintenance.checkpoint_due(extent, now).is_some_and(|due| due <= now) {
            let _ = self.checkpoint(delivery, now);
            extent = self.extent(delivery.mark);
        }
        if delivery.maintenance.sync_due(extent, now).is_some_and(|due| due <= now)
            && let Err(error) = self.sync(delivery)
        {
            tracing::warn!(%error, "the spool's periodic sync failed, and will be tried again");
        }
        let maintenance = &mut delivery.maintenance;
        maintenance
            .checkpoint_due(extent, now)
            .into_iter()
            .chain(maintenance.sync_due(extent, now))
            .min()
    }

    fn close(&self) -> Result<(), Error> {
        let Some(mut writer) = lock(&self.writer).take() else { return Ok(()) };
        let Some(mut delivery) = lock(&self.delivery).take() else { return Ok(()) };
        let rolled_back = writer.close();
        {
            let mut index = lock(&self.index);
            (index.is_active, index.cache, index.cache_bytes) = (false, VecDeque::new(), 0);
        }
        let now = Instant::now();
        let saved = self.checkpoint(&mut delivery, now);
        if delivery.maintenance.sync_due(self.extent(delivery.mark), now).is_some() {
            self.sync(&mut delivery)?;
        }
        rolled_back.and(saved).and(self.spare.delete())
    }
}

impl SegmentIndex {
    /// The segments that hold nothing from `mark` on, and never will.
    fn released(&self, mark: Place) -> &[Segment] {
        let ended = &self.segments[..self.segments.len() - usize::from(self.is_active)];
        &ended[..ended.iter().take_while(|it| it.end_address() <= mark.address).count()]
    }

    fn push(&mut self, cached: CachedFrame) {
        self.tail = cached.end;
        self.cache_bytes += cached.bytes;
        self.cache.push_back(cached);
        while self.cache_bytes > CACHE_BYTES && self.pop().is_some() {}
    }

    fn take(&mut self, position: u64) -> Option<CachedFrame> {
        while self.cache.front()?.end.mark.position <= position {
            self.pop();
        }
        if self.cache.front()?.end.mark.position == position + 1 { self.pop() } else { None }
    }

    fn pop(&mut self) -> Option<CachedFrame> {
        self.cache.pop_front().inspect(|cached| self.cache_bytes -= cached.bytes)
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
    for file in &survey.damaged_checkpoints {
        tracing::warn!(?slot, file, "a checkpoint is damaged, so rows may be sent again");
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the spool is closed")
}
