//! A producer's pending counts, readable without its lock.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::front::Producer;
use crate::status::Pending;

/// Lets `stats` answer while a writer holds the producer and waits for room or for a disk.
#[derive(Debug, Default)]
pub(super) struct PendingCounts {
    rows: AtomicUsize,
    bytes: AtomicUsize,
}

impl PendingCounts {
    #[inline(always)]
    pub fn follow(&self, producer: &Producer) {
        let Pending { rows, bytes } = producer.buffers.pending();
        self.rows.store(rows, Ordering::Release);
        self.bytes.store(bytes, Ordering::Release);
    }

    pub fn read(&self) -> Pending {
        Pending {
            rows: self.rows.load(Ordering::Acquire),
            bytes: self.bytes.load(Ordering::Acquire),
        }
    }
}
