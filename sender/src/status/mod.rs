//! What a sender tells its caller: counts, receipts, events and dead letters.

mod dead_letter;
mod event;
mod stats;

pub use dead_letter::DeadLetter;
pub use event::{Event, EventKind};
pub use stats::{Failures, Pending, State, Stats};

/// A place in a sender's queue, to wait for. It covers all the rows flushed up to then.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Receipt {
    pub(crate) queue: u64,
    pub(crate) position: u64,
}
