//! Keeps the memory of large bodies for later ones.
//!
//! Left to the allocator it goes back to the system, and the next body pays for a page fault every 4 KiB.

use std::sync::{Arc, Mutex, Weak};

use super::{Content, Epoch, Span, Spans};
use crate::sync::lock;

/// That is some milliseconds of frames at full speed, and more than one ack mostly settles.
const MOST_BYTES: usize = 2 << 20;

/// A body comes back when its content is dropped, however many newer ones are queued.
#[derive(Debug, Default)]
pub(super) struct Pool(Arc<Mutex<Free>>);

/// Where a content's body goes back to. The default is nowhere.
#[derive(Debug, Clone, Default)]
pub(super) struct Home(Weak<Mutex<Free>>);

#[derive(Debug, Default)]
struct Free {
    /// The last is the likeliest to be still in a cache.
    bodies: Vec<Vec<u8>>,
    bytes: usize,
}

impl Pool {
    /// An empty body for about `len` bytes.
    pub fn take(&self, len: usize) -> Vec<u8> {
        let mut free = lock(&self.0);
        let mut body = free.bodies.pop().unwrap_or_default();
        free.bytes -= body.capacity();
        drop(free);
        empty_for(&mut body, len);
        body
    }

    /// A content whose `body` will come back here.
    pub fn lend(&self, body: Vec<u8>, spans: &[Span], epoch: Epoch) -> Arc<Content> {
        let home = Home(Arc::downgrade(&self.0));
        Arc::new(Content { body, spans: Spans::of(spans), epoch, home })
    }
}

impl Drop for Content {
    fn drop(&mut self) {
        let Some(free) = self.home.0.upgrade() else { return };
        let mut free = lock(&free);
        if free.bytes + self.body.capacity() <= MOST_BYTES {
            free.bytes += self.body.capacity();
            free.bodies.push(std::mem::take(&mut self.body));
        }
    }
}

/// A body counts against the queue's cap with all its capacity, so that stays near its `len`.
#[inline]
pub(super) fn empty_for(body: &mut Vec<u8>, len: usize) {
    body.clear();
    if !(len..=2 * len).contains(&body.capacity()) {
        *body = Vec::with_capacity(len + len / 8);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_comes_back_once_nobody_holds_it_and_few_are_kept() {
        const LEN: usize = 10_000;
        let pool = Pool::default();
        let make = || pool.lend(pool.take(LEN), &[], Epoch::default());
        let (first, backlog) = (make(), Vec::from_iter((0..1000).map(|_| make())));
        let (address, holder) = (first.body.as_ptr(), first.clone());
        drop(first);
        assert_eq!(lock(&pool.0).bytes, 0);
        drop(holder);
        assert_eq!(lock(&pool.0).bodies.last().map(Vec::as_ptr), Some(address));
        assert_eq!(make().body.as_ptr(), address);

        drop(backlog);
        assert!((MOST_BYTES - 2 * LEN..=MOST_BYTES).contains(&lock(&pool.0).bytes));
    }
}
