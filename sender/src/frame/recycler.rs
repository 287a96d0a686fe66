//! Uses the memory of settled frames again.
//!
//! Left to the allocator, a large body goes back to the system and the next pays for a page fault
//! every 4 KiB. A small one is freed by the I/O thread, which then contends with its producer.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Content, Epoch, Frame, Span, Spans};

/// That is some milliseconds of frames at full speed, which is as long as most take to settle.
const MOST_BYTES: u64 = 2 << 20;
/// Below this, to copy a body costs less than to keep a buffer for it that may be too large.
const WORTH_SWAPPING: usize = 8 << 10;

/// The default keeps nothing, for a builder that makes just a frame or two.
#[derive(Debug, Default)]
pub(super) struct Recycler {
    /// The latest frames, all of one epoch, oldest first. One that has no other holder is free.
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
    pub fn make(&mut self, scratch: &mut Vec<u8>, spans: &[Span], epoch: &Epoch) -> Arc<Content> {
        // They would keep an old dictionary alive.
        if self.made.back().is_some_and(|last| !last.epoch.is(epoch)) {
            self.made.clear();
            self.bytes = 0;
        }
        let free = self.made.front().is_some_and(|oldest| Arc::strong_count(oldest) == 1);
        let mut content = free.then(|| self.take_oldest()).flatten().unwrap_or_else(|| {
            Arc::new(Content { body: Vec::new(), spans: Spans::default(), epoch: epoch.clone() })
        });
        let own = Arc::make_mut(&mut content);
        own.spans =
            if let [span] = *spans { Spans::One([span]) } else { Spans::Other(spans.into()) };
        self.move_body(scratch, &mut own.body);

        let bytes = Frame::footprint_of(&content);
        if bytes <= self.most_bytes {
            self.made.push_back(content.clone());
            self.bytes += bytes;
        }
        while self.bytes > self.most_bytes {
            self.take_oldest();
        }
        content
    }

    fn take_oldest(&mut self) -> Option<Arc<Content>> {
        self.made.pop_front().inspect(|oldest| self.bytes -= Frame::footprint_of(oldest))
    }

    /// A body counts against the queue's cap with all its capacity, so that stays near its length.
    fn move_body(&self, scratch: &mut Vec<u8>, body: &mut Vec<u8>) {
        let len = scratch.len();
        let roomy = len + len / 8;
        body.clear();
        if !(len..=2 * len).contains(&body.capacity()) {
            *body = Vec::with_capacity(roomy);
        }
        let is_oversized = scratch.capacity() > 2 * len;
        if len < WORTH_SWAPPING || (is_oversized && scratch.capacity() <= self.initial_bytes) {
            body.append(scratch);
            scratch.shrink_to(self.initial_bytes.max(8 * WORTH_SWAPPING));
        } else {
            if scratch.capacity() > len + len / 4 {
                scratch.shrink_to(roomy);
            }
            std::mem::swap(scratch, body);
        }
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
        let mut make = |byte| recycler.make(&mut vec![byte; 100], &[], &epoch);
        let (first, second) = (make(1), make(2));
        assert_eq!((first.body[0], second.body[0]), (1, 2));
        let address = Arc::as_ptr(&first);
        drop(first);
        assert_eq!(Arc::as_ptr(&make(3)), address);

        let held = Vec::from_iter((0..100_000).map(|_| make(4)));
        assert!(recycler.made.len() < held.len() / 10);
        recycler.make(&mut vec![5], &[], &Epoch::default());
        assert_eq!(recycler.made.len(), 1);
    }
}
