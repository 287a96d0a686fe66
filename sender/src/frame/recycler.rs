//! Uses the memory of settled frames again.
//!
//! Left to the allocator, a large body goes back to the system and the next pays for a page fault
//! every 4 KiB. A small one is copied into a pack, so one buffer serves them all.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Content, Epoch, Frame, Span, Spans};

/// That is some milliseconds of frames at full speed, which is as long as most take to settle.
const MOST_BYTES: u64 = 2 << 20;
/// What the builder's buffer may keep after a small frame.
const SCRATCH_TO_KEEP: usize = 64 << 10;

/// The default keeps nothing, for a builder that makes just a frame or two.
#[derive(Debug, Default)]
pub(super) struct Recycler {
    /// The last small frame, once it has been [given back](Self::take_back).
    spare: Option<Arc<Content>>,
    /// The latest large frames, all of one epoch, oldest first. One that has no other holder is free.
    made: VecDeque<Arc<Content>>,
    bytes: u64,
    most_bytes: u64,
    /// The builder's first buffer has this size, and keeps it while bodies fit.
    initial_bytes: usize,
}

impl Recycler {
    pub fn new(initial_bytes: usize) -> Self {
        Self { most_bytes: MOST_BYTES, initial_bytes, ..Self::default() }
    }

    /// Takes the bytes of `scratch`, and leaves it empty and ready for as many again.
    #[inline(always)]
    pub fn make(&mut self, scratch: &mut Vec<u8>, spans: &[Span], epoch: &Epoch) -> Arc<Content> {
        // They would keep an old dictionary alive.
        if self.made.back().is_some_and(|last| !last.epoch.is(epoch)) {
            self.made.clear();
            self.bytes = 0;
        }
        if scratch.len() >= Frame::LARGE {
            return self.make_large(scratch, spans, epoch);
        }
        // Large frames may not come again.
        self.take_free();
        let spare = self.spare.take().filter(|spare| spare.epoch.is(epoch));
        let mut content = spare.unwrap_or_else(|| Content::blank(epoch));
        let own = Arc::make_mut(&mut content);
        own.spans = Spans::of(spans);
        empty_for(&mut own.body, scratch.len());
        self.copy(scratch, &mut own.body);
        content
    }

    /// Keeps the memory of a small frame that it has made, and that its owner is done with.
    #[inline]
    pub fn take_back(&mut self, frame: Frame) {
        if frame.content.body.len() < Frame::LARGE && self.most_bytes > 0 {
            self.spare = Some(frame.content);
        }
    }

    #[inline(never)]
    fn make_large(&mut self, scratch: &mut Vec<u8>, spans: &[Span], epoch: &Epoch) -> Arc<Content> {
        self.spare.take_if(|spare| !spare.epoch.is(epoch));
        let mut content = self.take_free().unwrap_or_else(|| Content::blank(epoch));
        let own = Arc::make_mut(&mut content);
        own.spans = Spans::of(spans);
        self.move_body(scratch, &mut own.body);

        let bytes = Frame::footprint_of(&content);
        if bytes <= self.most_bytes {
            self.made.push_back(content.clone());
            self.bytes += bytes;
        }
        while self.bytes > self.most_bytes {
            self.take(0);
        }
        content
    }

    /// The one that was settled last, which is the likeliest to be still in a cache.
    #[inline]
    fn take_free(&mut self) -> Option<Arc<Content>> {
        let free = self.made.iter().take_while(|made| Arc::strong_count(made) == 1).count();
        self.take(free.checked_sub(1)?)
    }

    fn take(&mut self, index: usize) -> Option<Arc<Content>> {
        self.made.remove(index).inspect(|content| self.bytes -= Frame::footprint_of(content))
    }

    fn move_body(&self, scratch: &mut Vec<u8>, body: &mut Vec<u8>) {
        let len = scratch.len();
        empty_for(body, len);
        if scratch.capacity() > 2 * len && scratch.capacity() <= self.initial_bytes {
            return self.copy(scratch, body);
        }
        if scratch.capacity() > len + len / 4 {
            scratch.shrink_to(len + len / 8);
        }
        std::mem::swap(scratch, body);
    }

    #[inline]
    fn copy(&self, scratch: &mut Vec<u8>, body: &mut Vec<u8>) {
        body.append(scratch);
        scratch.shrink_to(self.initial_bytes.max(SCRATCH_TO_KEEP));
    }
}

/// A body counts against the queue's cap with all its capacity, so that stays near its `len`.
#[inline]
fn empty_for(body: &mut Vec<u8>, len: usize) {
    body.clear();
    if !(len..=2 * len).contains(&body.capacity()) {
        *body = Vec::with_capacity(len + len / 8);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_buffer_stays_and_each_body_takes_about_its_own_size() {
        let (mut recycler, mut scratch) = (Recycler::new(1 << 20), Vec::with_capacity(1 << 20));
        let epoch = Epoch::default();
        for len in [100, 20_000, 20_000, 500_000, 100] {
            scratch.resize(len, 7);
            let content = recycler.make(&mut scratch, &[], &epoch);
            assert!(content.body == vec![7; len] && content.body.capacity() < 2 * len);
            assert_eq!((scratch.len(), scratch.capacity()), (0, 1 << 20));
        }
    }

    #[test]
    fn only_a_frame_that_nobody_holds_is_used_again_and_few_are_kept() {
        let (mut recycler, epoch) = (Recycler::new(0), Epoch::default());
        let mut make = |byte| recycler.make(&mut vec![byte; Frame::LARGE], &[], &epoch);
        let (first, second) = (make(1), make(2));
        assert_eq!((first.body[0], second.body[0]), (1, 2));
        let address = Arc::as_ptr(&first);
        drop(first);
        assert_eq!(Arc::as_ptr(&make(3)), address);

        let held = Vec::from_iter((0..10_000).map(|_| make(4)));
        assert!(recycler.made.len() < held.len() / 10);
        recycler.make(&mut vec![5; Frame::LARGE], &[], &Epoch::default());
        assert_eq!(recycler.made.len(), 1);
    }
}
