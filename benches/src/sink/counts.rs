//! What the sink has been sent so far.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub static BYTES: AtomicU64 = AtomicU64::new(0);
pub static MESSAGES: AtomicU64 = AtomicU64::new(0);
pub static ROWS: AtomicU64 = AtomicU64::new(0);

pub fn count_message(len: u64) {
    BYTES.fetch_add(len, Relaxed);
    MESSAGES.fetch_add(1, Relaxed);
}
