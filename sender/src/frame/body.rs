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
pub(super) struct Spares {
    pool: Arc<Mutex<Pool>>,
    /// The builder's first buffer has this size, and keeps it while bodies fit.
    initial_bytes: usize,
}

#[derive(Debug, Default)]
struct Pool {
    buffers: Vec<Vec<u8>>,
    bytes: usize,
    /// The size of the last body, which says what spares are wanted.
    last_len: usize,
}

impl Spares {
    pub fn new(initial_bytes: usize) -> Self {
        Self { pool: Arc::default(), initial_bytes }
    }

    /// Takes the bytes of `scratch`, and leaves it empty and ready for as many again.
    pub fn take_body(&self, scratch: &mut Vec<u8>) -> Body {
        let len = scratch.len();
        let spare = lock(&self.pool).take_for(len);
        if len < WORTH_REUSING {
            let bytes = scratch.clone();
            scratch.clear();
            scratch.shrink_to(self.initial_bytes.max(8 * WORTH_REUSING));
            return Body { bytes, home: Weak::new() };
        }
        let roomy = len + len / 8;
        let mut bytes = spare.unwrap_or_else(|| Vec::with_capacity(roomy));
        let is_oversized = scratch.capacity() > len + len / 4;
        if is_oversized && scratch.capacity() <= self.initial_bytes {
            bytes.append(scratch);
        } else {
            if is_oversized {
                scratch.shrink_to(roomy);
            }
            std::mem::swap(scratch, &mut bytes);
        }
        Body { bytes, home: Arc::downgrade(&self.pool) }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_buffer_stays_and_each_body_takes_about_its_own_size() {
        let (spares, mut scratch) = (Spares::new(1 << 20), Vec::with_capacity(1 << 20));
        for len in [100, 20_000, 20_000, 500_000] {
            scratch.resize(len, 7);
            let body = spares.take_body(&mut scratch);
            assert!(body.bytes == vec![7; len] && body.bytes.capacity() < 2 * len);
            assert_eq!((scratch.len(), scratch.capacity()), (0, 1 << 20));
        }
    }
}
