//! A producer for each worker thread, so that tasks which write at the same time share no lock.
//!
//! A lane never flushes. Its rows are handed to the lender's producer, so a flush is still one
//! push, which happens in full or not at all.
//!
//! Tasks move between workers, yet each task's rows must stay in order. So a task notes the lane
//! that it writes to, and keeps to that one until its rows there have been handed over.

use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};

use crate::buffer::BufferSet;
use crate::error::{Error, ErrorKind};
use crate::front::producer::{Admission, Counts, Flusher, Producer};
use crate::front::threads::thread_number;
use crate::status::Pending;
use crate::sync::{lock, try_lock};

/// Tasks whose ids are a multiple of this apart share a note, and so a lane.
const NOTES: usize = 1 << 14;

pub(super) struct Lanes {
    /// By thread number.
    lanes: Vec<Lane>,
    /// By task. Until there are any, the lanes are not in use.
    notes: OnceLock<Box<[AtomicU64]>>,
}

#[repr(align(128))]
struct Lane {
    producer: Mutex<Producer>,
    counts: Counts,
}

/// A lane's number in the low byte, and above it how often that had been handed over.
#[derive(Clone, Copy, PartialEq)]
struct Note(u64);

impl Note {
    const BLANK: Self = Self(u64::MAX << 8);

    #[inline(always)]
    fn new(lane: usize, flushes: u64) -> Self {
        Self(flushes << 8 | lane as u64)
    }
}

/// What came of a write to a lane.
pub(super) struct Written {
    pub kept: Result<(), Error>,
    /// Whether the lane is now to be handed over.
    pub is_due: bool,
}

impl Lanes {
    /// `producers` has one for each thread number.
    pub fn new(producers: impl Iterator<Item = Producer>) -> Self {
        let lane = |producer| Lane { producer: Mutex::new(producer), counts: Counts::default() };
        Self { lanes: producers.map(lane).collect(), notes: OnceLock::new() }
    }

    #[cold]
    pub fn open(&self) {
        self.notes.get_or_init(|| (0..NOTES).map(|_| Note::BLANK.0.into()).collect());
    }

    #[inline(always)]
    pub fn are_open(&self) -> bool {
        self.notes.get().is_some()
    }

    /// Lets `put` add rows to this task's lane. `None` if they must go to the lender's producer.
    #[inline(always)]
    pub fn try_write(
        &self,
        put: &mut impl FnMut(&mut BufferSet) -> Result<(), Error>,
    ) -> Option<Written> {
        let place = self.place_of_note()?;
        let note = Note(place.load(Ordering::Acquire));
        let number = self.lane_in(note).unwrap_or_else(thread_number);
        let lane = &self.lanes[number];
        // A task that has moved, and meets its old worker, leaves that lane by a hand-over.
        let wait_if_own = || (number == thread_number()).then(|| lock(&lane.producer));
        let producer = &mut *try_lock(&lane.producer).or_else(wait_if_own)?;
        let Producer { buffers, flusher } = producer;

        // A note that holds cannot change while its lane is locked. Another can, if it is shared.
        let Note(new) = Note::new(number, flusher.flushes());
        let is_noted = note.0 == new
            || place.compare_exchange(note.0, new, Ordering::AcqRel, Ordering::Acquire).is_ok();
        if !is_noted || flusher.admission == Admission::AfterFlush || flusher.check_open().is_err()
        {
            return None;
        }
        let kept = put(buffers);
        let is_due = buffers.is_at_watermark() && flusher.is_due(buffers);
        if is_due {
            flusher.owe_flush();
            // Here it holds up no other worker.
            buffers.seal();
        }
        lane.counts.follow(producer);
        let is_full = kept.as_ref().is_err_and(|error| error.kind() == ErrorKind::BufferFull);
        (!is_full).then_some(Written { kept, is_due })
    }

    /// Hands over the lane that holds rows of this task, and that of this thread.
    pub fn hand_over_own(&self, buffers: &mut BufferSet, flusher: &mut Flusher) {
        let Some(place) = self.place_of_note() else { return };
        let noted = self.lane_in(Note(place.load(Ordering::Acquire)));
        for number in noted.into_iter().chain([thread_number()]) {
            self.lanes[number].hand_over(buffers, flusher);
        }
    }

    pub fn hand_over_all(&self, buffers: &mut BufferSet, flusher: &mut Flusher) {
        self.in_use().for_each(|lane| lane.hand_over(buffers, flusher));
    }

    /// Hands all over, for good.
    pub fn close(&self, buffers: &mut BufferSet, flusher: &mut Flusher) {
        for lane in &self.lanes {
            lock(&lane.producer).flusher.admission = Admission::Closed;
            lane.hand_over(buffers, flusher);
        }
    }

    pub fn pending(&self) -> Pending {
        let mut sum = Pending::default();
        self.in_use().for_each(|lane| sum += lane.counts.pending());
        sum
    }

    fn in_use(&self) -> impl Iterator<Item = &Lane> {
        self.lanes.iter().take(if self.are_open() { usize::MAX } else { 0 })
    }

    /// Callers that are not tasks all have the same.
    #[inline(always)]
    fn place_of_note(&self) -> Option<&AtomicU64> {
        /// Spreads neighbours over cache lines, and loses none of the low bits.
        const STRIDE: u64 = 17;
        let notes = self.notes.get()?;
        let mut id = Number(0);
        tokio::task::try_id().inspect(|task| task.hash(&mut id));
        notes.get(id.finish().wrapping_mul(STRIDE) as usize % NOTES)
    }

    /// The lane that `note` names, unless that has been handed over since.
    #[inline(always)]
    fn lane_in(&self, note: Note) -> Option<usize> {
        let number = usize::from(note.0 as u8);
        (note == Note::new(number, self.lanes[number].counts.flushes())).then_some(number)
    }
}

impl Lane {
    fn hand_over(&self, buffers: &mut BufferSet, flusher: &mut Flusher) {
        if self.counts.pending().rows > 0 {
            let producer = &mut *lock(&self.producer);
            flusher.take_over(buffers, producer);
            self.counts.follow(producer);
        }
    }
}

/// Gets the number out of a task's id. Ids count up, so tasks of one time then share no note.
struct Number(u64);

impl Hasher for Number {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |hash, &byte| hash.wrapping_mul(31) ^ u64::from(byte));
    }

    #[inline(always)]
    fn write_u64(&mut self, number: u64) {
        self.0 = number;
    }

    #[inline(always)]
    fn finish(&self) -> u64 {
        self.0
    }
}
