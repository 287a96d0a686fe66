//! Keeps the memory of large bodies for later ones.
//!
//! Left to the allocator it goes back to the system, and the next body pays for a page fault every 4 KiB.

use std::sync::{Arc, Mutex, Weak};

use super::{Content, Epoch, Span};
use crate::sync::try_lock;

/// That is some milliseconds of frames at full speed, and more than one ack mostly settles.
const MOST_BYTES: usize = 2 << 20;

/// A body comes back when its content is dropped, however many newer ones are queued.
///
/// Nobody waits for its lock, which after a `fork` may be held for ever. The allocator serves instead.
#[derive(Debug, Default)]
pub(super) struct Pool {
    free: Arc<Mutex<Free>>,
    /// Whether it may have any bodies, free or lent.
    has_bodies: bool,
}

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
        let mut body = self.pop().unwrap_or_default();
        empty_for(&mut body, len);
        body
    }

    /// Gives up one body. Its owner calls this for each small one, since large ones may not come again.
    #[inline(always)]
    pub fn shed(&mut self) {
        if self.has_bodies {
            let is_lending = Arc::weak_count(&self.free) > 0;
            self.has_bodies = self.pop().is_some() || is_lending;
        }
    }

    fn pop(&self) -> Option<Vec<u8>> {
        let mut free = try_lock(&self.free)?;
        free.bodies.pop().inspect(|body| free.bytes -= body.capacity())
    }

    /// A content whose `body` will come back here.
    pub fn lend(&mut self, body: Vec<u8>, spans: &[Span], epoch: Epoch) -> Arc<Content> {
        self.has_bodies = true;
        Content::new(body, spans, epoch, Home(Arc::downgrade(&self.free)))
    }
}

impl Drop for Content {
    fn drop(&mut self) {
        let Some(free) = self.home.0.upgrade() else { return };
        let Some(mut free) = try_lock(&free) else { return };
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
        let make = |pool: &mut Pool| pool.lend(pool.take(LEN), &[], Epoch::default());
        let free_bytes = |pool: &Pool| pool.free.lock().unwrap().bytes;
        let pool = &mut Pool::default();
        let (first, backlog) = (make(pool), Vec::from_iter((0..1000).map(|_| make(pool))));
        let holder = first.clone();
        drop(first);
        assert_eq!(free_bytes(pool), 0);
        let (address, capacity) = (holder.body.as_ptr(), holder.body.capacity());
        drop(holder);
        assert_eq!(free_bytes(pool), capacity);
        assert_eq!(make(pool).body.as_ptr(), address);

        (0..2).for_each(|_| pool.shed());
        drop(backlog);
        assert!((MOST_BYTES - capacity..=MOST_BYTES).contains(&free_bytes(pool)));
        (0..MOST_BYTES / LEN).for_each(|_| pool.shed());
        assert_eq!(free_bytes(pool), 0);
    }
}
