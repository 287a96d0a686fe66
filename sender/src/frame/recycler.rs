//! Uses the memory of settled frames again.
//!
//! Left to the allocator, a large body goes back to the system and the next pays for a page fault
//! every 4 KiB. A small one is copied into a pack, so one buffer serves them all.

use std::sync::{Arc, Mutex, Weak};

use super::{Content, Epoch, Frame, Span, Spans};
use crate::sync::lock;

/// That is some milliseconds of frames at full speed, and more than one ack mostly settles.
const MOST_BYTES: usize = 2 << 20;
/// What the builder's buffer may keep after a small frame.
const SCRATCH_TO_KEEP: usize = 64 << 10;

/// The default keeps nothing, for a builder that makes just a frame or two.
#[derive(Debug, Default)]
pub(super) struct Recycler {
    /// The last small frame, once it has been [given back](Self::take_back).
    spare: Option<Arc<Content>>,
    pool: Option<Arc<Pool>>,
    /// The builder's first buffer has this size, and keeps it while bodies fit.
    initial_bytes: usize,
}

/// The bodies of large frames that nobody holds any more.
pub(super) type Pool = Mutex<Bodies>;

#[derive(Debug, Default)]
pub(super) struct Bodies {
    /// The last is the likeliest to be still in a cache.
    list: Vec<Vec<u8>>,
    bytes: usize,
}

impl Bodies {
    fn take(&mut self) -> Option<Vec<u8>> {
        self.list.pop().inspect(|body| self.bytes -= body.capacity())
    }

    /// Takes `body` if there is room.
    fn offer(&mut self, body: &mut Vec<u8>) {
        if self.bytes + body.capacity() <= MOST_BYTES {
            self.bytes += body.capacity();
            self.list.push(std::mem::take(body));
        }
    }
}

impl Drop for Content {
    fn drop(&mut self) {
        if let Some(pool) = self.pool.upgrade() {
            lock(&pool).offer(&mut self.body);
        }
    }
}

impl Recycler {
    pub fn new(initial_bytes: usize) -> Self {
        Self { spare: None, pool: Some(Arc::default()), initial_bytes }
    }

    /// Takes the bytes of `scratch`, and leaves it empty and ready for as many again.
    #[inline(always)]
    pub fn make(&mut self, scratch: &mut Vec<u8>, spans: &[Span], epoch: &Epoch) -> Arc<Content> {
        // It would keep an old dictionary alive.
        self.spare.take_if(|spare| !spare.epoch.is(epoch));
        if scratch.len() >= Frame::LARGE {
            return self.make_large(scratch, spans, epoch);
        }
        let mut content =
            self.spare.take().unwrap_or_else(|| Content::new(Vec::new(), &[], epoch.clone()));
        let own = Arc::make_mut(&mut content);
        own.spans.set(spans);
        empty_for(&mut own.body, scratch.len());
        self.copy(scratch, &mut own.body);
        content
    }

    /// Keeps the memory of a small frame that it has made, and that its owner is done with.
    #[inline(always)]
    pub fn take_back(&mut self, frame: Frame) {
        if frame.content.body.len() < Frame::LARGE && self.pool.is_some() {
            self.spare = Some(frame.content);
        }
    }

    #[inline(never)]
    fn make_large(&self, scratch: &mut Vec<u8>, spans: &[Span], epoch: &Epoch) -> Arc<Content> {
        let mut body = self.pool.as_ref().and_then(|pool| lock(pool).take()).unwrap_or_default();
        self.move_body(scratch, &mut body);
        let pool = self.pool.as_ref().map_or_else(Weak::new, Arc::downgrade);
        Arc::new(Content { body, spans: Spans::of(spans), epoch: epoch.clone(), pool })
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
        let backlog = Vec::from_iter((0..1000).map(|_| make(3)));
        let address = first.body.as_ptr();
        drop(first);
        let mut scratch = vec![4; Frame::LARGE];
        recycler.make(&mut scratch, &[], &epoch);
        assert_eq!(scratch.as_ptr(), address, "however many newer frames are queued");

        drop(backlog);
        assert_eq!(lock(&recycler.pool.unwrap()).bytes, MOST_BYTES);
    }
}
