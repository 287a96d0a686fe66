//! Gives each frame its memory. A large one takes the builder's buffer, which gets another from a
//! pool. A small one is soon copied into a pack, so one buffer serves them all.

use std::sync::Arc;

use super::pool::{Home, Pool, empty_for};
use super::{Content, Epoch, Frame, Span};

/// What the builder's buffer may keep after a small frame.
const SCRATCH_TO_KEEP: usize = 64 << 10;

#[derive(Debug, Default)]
pub(super) struct Recycler {
    /// The last small frame, once it has been [given back](Self::take_back).
    spare: Option<Arc<Content>>,
    pool: Pool,
    /// The builder's first buffer has this size, and keeps it while bodies fit.
    initial_bytes: usize,
}

impl Recycler {
    pub fn new(initial_bytes: usize) -> Self {
        Self { initial_bytes, ..Self::default() }
    }

    /// Takes the bytes of `scratch`, and leaves it empty and ready for as many again.
    #[inline(always)]
    pub fn make(&mut self, scratch: &mut Vec<u8>, spans: &[Span], epoch: &Epoch) -> Arc<Content> {
        // It would keep an old dictionary alive.
        self.spare.take_if(|spare| !spare.epoch.is(epoch));
        if scratch.len() >= Frame::LARGE {
            return self.make_large(scratch, spans, epoch);
        }
        self.pool.shed();
        let mut content = self
            .spare
            .take()
            .unwrap_or_else(|| Content::new(Vec::new(), &[], epoch.clone(), Home::default()));
        let own = Arc::make_mut(&mut content);
        own.spans.set(spans);
        empty_for(&mut own.body, scratch.len());
        self.copy(scratch, &mut own.body);
        content
    }

    /// Keeps the memory of a small frame that it has made, and that its owner is done with.
    #[inline(always)]
    pub fn take_back(&mut self, frame: Frame) {
        if frame.content.body.len() < Frame::LARGE {
            self.spare = Some(frame.content);
        }
    }

    #[inline(never)]
    fn make_large(&mut self, scratch: &mut Vec<u8>, spans: &[Span], epoch: &Epoch) -> Arc<Content> {
        let len = scratch.len();
        let mut body = self.pool.take(len);
        if scratch.capacity() > 2 * len && scratch.capacity() <= self.initial_bytes {
            self.copy(scratch, &mut body);
        } else {
            if scratch.capacity() > len + len / 4 {
                scratch.shrink_to(len + len / 8);
            }
            std::mem::swap(scratch, &mut body);
        }
        self.pool.lend(body, spans, epoch.clone())
    }

    #[inline]
    fn copy(&self, scratch: &mut Vec<u8>, body: &mut Vec<u8>) {
        body.append(scratch);
        scratch.shrink_to(self.initial_bytes.max(SCRATCH_TO_KEEP));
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
}
