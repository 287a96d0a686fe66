//! A frame's bytes, whose buffer goes back to its builder once the frame is settled.
//!
//! Left to the allocator, large buffers are returned to the system, and each new frame then pays
//! for a page fault every 4 KiB.

use std::sync::{Arc, Mutex, Weak};

use crate::sync::{lock, try_lock};

/// Smaller bodies are copied out at just their size.
const WORTH_REUSING: usize = 8 << 10;
const MOST_SPARE_BYTES: usize = 4 << 20;

#[derive(Debug, Default)]
pub(super) struct Body {
    pub bytes: Vec<u8>,
    home: Weak<Mutex<Pool>>,
}

/// A builder's spare buffers.
#[derive(Debug, Default)]
pub(super) struct Spares(Arc<Mutex<Pool>>);

#[derive(Debug, Default)]
struct Pool {
    buffers: Vec<Vec<u8>>,
    bytes: usize,
    /// The size of the last body, which says what spares are wanted.
    last_len: usize,
}

impl Spares {
    /// Takes the bytes of `scratch`, and leaves it empty and ready for as many again.
    pub fn take_body(&self, scratch: &mut Vec<u8>) -> Body {
        let len = scratch.len();
        let spare = lock(&self.0).take_for(len);
        if len < WORTH_REUSING {
            let bytes = scratch.clone();
            scratch.clear();
            scratch.shrink_to(8 * WORTH_REUSING);
            return Body { bytes, home: Weak::new() };
        }
        let roomy = len + len / 8;
        if scratch.capacity() > len + len / 4 {
            scratch.shrink_to(roomy);
        }
        let next = spare.unwrap_or_else(|| Vec::with_capacity(roomy));
        let bytes = std::mem::replace(scratch, next);
        Body { bytes, home: Arc::downgrade(&self.0) }
    }
}

impl Pool {
    /// A spare for another body of `len` bytes. Those that do not suit it are dropped.
    fn take_for(&mut self, len: usize) -> Option<Vec<u8>> {
        self.last_len = len;
        loop {
            let buffer = self.buffers.pop()?;
            self.bytes -= buffer.capacity();
            if self.wants(&buffer) {
                return Some(buffer);
            }
        }
    }

    fn wants(&self, buffer: &Vec<u8>) -> bool {
        (self.last_len..2 * self.last_len).contains(&buffer.capacity())
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        let Some(home) = self.home.upgrade() else { return };
        // A spare is not worth a wait, least of all in a forked child, where that would not end.
        let Some(mut pool) = try_lock(&home) else { return };
        if pool.wants(&self.bytes) && pool.bytes + self.bytes.capacity() <= MOST_SPARE_BYTES {
            self.bytes.clear();
            pool.bytes += self.bytes.capacity();
            pool.buffers.push(std::mem::take(&mut self.bytes));
        }
    }
}
