//! What the spool knows of its slot without reading it: the segments, both ends of the queue, and
//! the newest frames.

use std::collections::VecDeque;
use std::ops::Range;

use super::reader::{Place, segment_at};
use super::segment::Segment;
use crate::frame::{Frame, Pack};
use crate::store::frames::Frames;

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
    cache: Frames,
    cache_bytes: u64,
    /// The place before each of them.
    starts: VecDeque<Place>,
}

pub(super) struct CachedFrame {
    pub frame: Frame,
    pub start: Place,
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
        let cache = Frames::starting_at(tail.mark.position);
        Self { segments, mark, tail, cache, ..Self::default() }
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
    pub fn extend<'a>(
        &mut self,
        written: &[Segment],
        frames: impl Iterator<Item = (&'a Frame, Place, u64)>,
    ) {
        for segment in written {
            self.segments.pop_if(|last| last.start == segment.start);
            self.segments.push(*segment);
            self.is_active = true;
        }
        for (frame, end, bytes) in frames {
            self.starts.push_back(std::mem::replace(&mut self.tail, end));
            self.cache.push(frame, bytes);
            self.cache_bytes += bytes;
        }
        while self.cache_bytes > CACHE_BYTES && self.evict_before(u64::MAX).is_some() {}
    }

    /// Forgets all from `place` on, which is cached, and returns the segments that are left empty.
    pub fn truncate(&mut self, place: Place) -> Vec<Segment> {
        let mut older = Frames::starting_at(self.cache.positions().start);
        while let Some(pack) = self.cache.pop_before(place.mark.position) {
            older.push_pack(pack);
        }
        while let Some(pack) = self.cache.pop_before(u64::MAX) {
            self.cache_bytes -= pack.charge();
        }
        self.cache = older;
        self.starts.truncate(self.starts.partition_point(|start| start.mark < place.mark));

        let kept = self.segments.partition_point(|it| it.address < place.address);
        let emptied = self.segments.split_off(kept);
        if let Some(last) = self.segments.last_mut() {
            last.len = last.len.min(place.address - last.address);
        }
        (self.tail, self.is_active) = (place, false);
        emptied
    }

    /// Moves the mark, and the cached frames before it to `evicted`.
    pub fn release(&mut self, mark: Place, evicted: &mut Vec<Pack>) {
        self.mark = mark;
        evicted.extend(std::iter::from_fn(|| self.evict_before(mark.mark.position)));
    }

    /// The place from which on all frames are cached.
    pub fn cache_start(&self) -> Place {
        self.starts.front().copied().unwrap_or(self.tail)
    }

    /// The place behind the frame at `position`, if that is cached.
    pub fn cached_end(&self, position: u64) -> Option<Place> {
        let cached = self.cache.positions();
        let next = cached.contains(&position).then(|| (position - cached.start) as usize + 1)?;
        Some(self.starts.get(next).copied().unwrap_or(self.tail))
    }

    pub fn cached(&mut self, position: u64) -> Option<Frame> {
        self.cache.get(position)
    }

    /// See [`Store::load_loose`](crate::store::Store::load_loose).
    pub fn cached_loose(&mut self, positions: Range<u64>) -> Option<Pack> {
        self.cache.get_loose(positions)
    }

    /// The cached frames from the first whose segment is missing.
    pub fn cached_and_missing(&mut self) -> Vec<CachedFrame> {
        let is_present = |start: &&Place| {
            segment_at(&self.segments, start.address).is_some_and(|segment| !segment.is_missing)
        };
        let cached = self.starts.iter().skip_while(is_present).filter_map(|&start| {
            let (frame, bytes) = self.cache.get_with_charge(start.mark.position)?;
            Some(CachedFrame { frame, start, bytes })
        });
        cached.collect()
    }

    pub fn clear_cache(&mut self) {
        self.cache = Frames::starting_at(self.tail.mark.position);
        self.cache_bytes = 0;
        self.starts = VecDeque::new();
    }

    fn evict_before(&mut self, position: u64) -> Option<Pack> {
        let oldest = self.cache.pop_before(position)?;
        self.cache_bytes -= oldest.charge();
        self.starts.drain(..oldest.len());
        Some(oldest)
    }
}
