//! What one sender, clone or handle has heard of the losses.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::status::Receipt;

/// The default is for one that has a single caller, who hears of each loss just once.
#[derive(Debug, Default)]
pub(crate) struct Listener {
    /// Its waits have covered the positions before this.
    heard: AtomicU64,
    /// The losses before this position had been reported when it was made.
    born: u64,
    /// Whether several callers may use it, of whom only one would hear a loss that is told once.
    is_shared: bool,
}

impl Listener {
    pub(super) fn shared(born: u64) -> Self {
        Self { heard: born.into(), born, is_shared: true }
    }

    /// The receipt for a flush of its own. One without rows stands for the flush before, but that
    /// is no concern of a clone that was made after it had been waited for.
    pub fn adopt(&self, receipt: Receipt) -> Receipt {
        Receipt { start: receipt.start.max(self.born), ..receipt }
    }

    /// The positions whose losses fail a wait that begins now.
    pub(super) fn concern(&self, receipt: Receipt) -> Range<u64> {
        let heard = self.heard.load(Ordering::Relaxed);
        (if self.is_shared { heard.min(receipt.start) } else { heard })..receipt.position
    }

    pub(super) fn hear_until(&self, position: u64) {
        self.heard.fetch_max(position, Ordering::Relaxed);
    }
}
