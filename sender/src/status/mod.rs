//! What a sender tells its caller: counts, receipts, events and dead letters.

mod dead_letter;
mod event;
mod receipt;
mod stats;

pub use dead_letter::DeadLetter;
pub use event::{Event, EventKind};
pub(crate) use receipt::Origin;
pub use receipt::{Outcome, Receipt};
pub use stats::{Failures, Pending, State, Stats};
