//! What the spool knows of its slot without reading it: the segments, both ends of the queue, and
//! the newest frames.

use std::collections::VecDeque;

use super::reader::Place;
use super::segment::Segment;
use crate::frame::Frame;

/// How far delivery may fall behind before frames are read back from the disk.
const CACHE_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub(super) struct SegmentIndex {
    pub segments: Vec<Segment>,
    /// Whether the last segment may still grow.
    pub is_active: bool,
    /// Everything before it is released.
    pub mark: Place,
    pub tail: Place,
    /// The newest frames that are not released, without a gap up to the tail.
    cache: VecDeque<CachedFrame>,
    cache_bytes: u64,
}

#[derive(Clone)]
pub(super) struct CachedFrame {
    pub frame: Frame,
    pub start: Place,
    pub end: Place,
    /// The memory that it holds.
    pub bytes: u64,
}

/// Both ends of the queue, at one moment.
#[derive(Debug, Clone, Copy)]
pub(super) struct Extent {
    pub mark: Place,
    pub tail: Place,
    /// The bytes of the segments that hold only released frames.
    pub released_bytes: u64,
}

impl Extent {
    pub fn is_empty(&self) -> bool {
        self.mark.mark == self.tail.mark
    }
}

impl SegmentIndex {
    pub fn new(segments: Vec<Segment>, mark: Place, tail: Place) -> Self {
        Self { segments, mark, tail, ..Self::default() }
    }

    pub fn extent(&self) -> Extent {
        let released_bytes = self.released().iter().map(|segment| segment.len.max(1)).sum();
        Extent { mark: self.mark, tail: self.tail, released_bytes }
    }

    pub fn queued_bytes(&self) -> u64 {
        self.tail.address.saturating_sub(self.mark.address)
    }

    /// The segments that hold nothing from the mark on, and never will.
    pub fn released(&self) -> &[Segment] {
        let ended = &self.segments[..self.segments.len() - usize::from(self.is_active)];
        &ended[..ended.iter().take_while(|it| it.end_address() <= self.mark.address).count()]
    }

    /// The other segments.
    pub fn unreleased(&mut self) -> &mut [Segment] {
        let released = self.released().len();
        &mut self.segments[released..]
    }

    /// The unreleased rows that are in no file of the slot.
    pub fn rows_missing(&self) -> u64 {
        let (first, last) = (self.mark.mark.rows, self.tail.mark.rows);
        let (mut present, mut end) = (0, last);
        for segment in self.segments.iter().rev() {
            let start = segment.start.rows.max(first).min(end);
            present += if segment.is_missing { 0 } else { end - start };
            end = start;
        }
        last - first - present
    }

    /// Takes note of an append: the segments as it left them, and for each frame the place behind
    /// it and the memory that it holds.
    pub fn extend(
        &mut self,
        written: &[Segment],
        frames: impl Iterator<Item = (Frame, Place, u64)>,
    ) {
        for segment in written {
            self.segments.pop_if(|last| last.start == segment.start);
            self.segments.push(*segment);
            self.is_active = true;
        }
        for (frame, end, bytes) in frames {
            let start = std::mem::replace(&mut self.tail, end);
            self.cache.push_back(CachedFrame { frame, start, end, bytes });
            self.cache_bytes += bytes;
        }
        while self.cache_bytes > CACHE_BYTES {
            self.evict_oldest();
        }
    }

    /// Forgets all from `place` on, and returns the segments that are left empty.
    pub fn truncate(&mut self, place: Place) -> Vec<Segment> {
        let older = self.cache.partition_point(|it| it.start.mark < place.mark);
        self.cache_bytes -= self.cache.drain(older..).map(|it| it.bytes).sum::<u64>();
        let kept = self.segments.partition_point(|it| it.address < place.address);
        let emptied = self.segments.split_off(kept);
        if let Some(last) = self.segments.last_mut() {
            last.len = last.len.min(place.address - last.address);
        }
        (self.tail, self.is_active) = (place, false);
        emptied
    }

    /// Moves the mark, and the cached frames before it to `evicted`.
    pub fn release(&mut self, mark: Place, evicted: &mut Vec<Frame>) {
        self.mark = mark;
        while self.cache.front().is_some_and(|oldest| oldest.end.mark <= mark.mark) {
            evicted.extend(self.evict_oldest());
        }
    }

    pub fn cache(&self) -> &VecDeque<CachedFrame> {
        &self.cache
    }

    pub fn cached(&self, position: u64) -> Option<&CachedFrame> {
        let offset = position.checked_sub(self.cache.front()?.start.mark.position)?;
        self.cache.get(offset as usize)
    }

    pub fn clear_cache(&mut self) {
        (self.cache, self.cache_bytes) = (VecDeque::new(), 0);
    }

    fn evict_oldest(&mut self) -> Option<Frame> {
        let oldest = self.cache.pop_front()?;
        self.cache_bytes -= oldest.bytes;
        Some(oldest.frame)
    }
}
