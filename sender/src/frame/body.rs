//! A frame's bytes, whose buffer goes back to its builder once the frame is settled.
//!
//! Left to the allocator, large buffers are returned to the system, and each new frame then pays
//! for a page fault every 4 KiB.

use std::sync::{Arc, Mutex, Weak};

use crate::sync::lock;

/// Smaller bodies are copied out at just their size.
const WORTH_REUSING: usize = 8 << 10;
const MOST_SPARE_BYTES: usize = 4 << 20;

#[derive(Debug, Default)]
pub(super) struct Body {
    pub bytes: Vec<u8>,
    home: Weak<Mutex<Shelf>>,
}

/// A builder's spare buffers.
#[derive(Debug, Default)]
pub(super) struct Spares(Arc<Mutex<Shelf>>);

#[derive(Debug, Default)]
struct Shelf {
    buffers: Vec<Vec<u8>>,
    bytes: usize,
}

impl Spares {
    /// Takes the bytes of `scratch`, and leaves it empty and ready for as many again.
    pub fn take_body(&self, scratch: &mut Vec<u8>) -> Body {
        // Each frame takes one off the shelf, so spares go once frames are small again.
        let (len, spare) = (scratch.len(), lock(&self.0).pop());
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
        let next = spare.filter(|spare| spare.capacity() >= len);
        let bytes = std::mem::replace(scratch, next.unwrap_or_else(|| Vec::with_capacity(roomy)));
        Body { bytes, home: Arc::downgrade(&self.0) }
    }
}

impl Shelf {
    fn pop(&mut self) -> Option<Vec<u8>> {
        self.buffers.pop().inspect(|buffer| self.bytes -= buffer.capacity())
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        let Some(home) = self.home.upgrade() else { return };
        let mut shelf = lock(&home);
        if shelf.bytes + self.bytes.capacity() <= MOST_SPARE_BYTES {
            self.bytes.clear();
            shelf.bytes += self.bytes.capacity();
            shelf.buffers.push(std::mem::take(&mut self.bytes));
        }
    }
}
