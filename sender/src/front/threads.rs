//! Numbers the threads that write to shared senders, so that each has buffers of its own.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

/// This many threads at a time have different numbers.
pub(super) const THREADS: usize = u64::BITS as usize;

/// A bit for each number that a thread holds.
static TAKEN: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static NUMBER: Cell<usize> = const { Cell::new(THREADS) };
    /// Apart from the number, which must still hold for rows that destructors write.
    static CLAIM: Claim = const { Claim(Cell::new(0)) };
}

/// Frees its bit when its thread ends.
struct Claim(Cell<u64>);

impl Drop for Claim {
    fn drop(&mut self) {
        TAKEN.fetch_and(!self.0.get(), Ordering::Relaxed);
    }
}

/// Below [`THREADS`], and the same for as long as this thread lives.
#[inline(always)]
pub(super) fn thread_number() -> usize {
    match NUMBER.get() {
        number @ ..THREADS => number,
        _ => take_number() % THREADS,
    }
}

/// The lowest that is free, so that threads which come and go use the same few buffers.
#[cold]
fn take_number() -> usize {
    static SHARERS: AtomicUsize = AtomicUsize::new(0);
    let with_lowest = |taken: u64| Some(taken | taken.checked_add(1)?);
    let claimed = CLAIM.try_with(|claim| {
        let before = TAKEN.fetch_update(Ordering::Relaxed, Ordering::Relaxed, with_lowest).ok()?;
        claim.0.set(1 << before.trailing_ones());
        Some(before.trailing_ones() as usize)
    });
    let shared = || SHARERS.fetch_add(1, Ordering::Relaxed) % THREADS;
    NUMBER.set(claimed.ok().flatten().unwrap_or_else(shared));
    NUMBER.get()
}
