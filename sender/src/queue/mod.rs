//! The queue between producers and the I/O thread.

mod memory;
mod store;

pub(crate) use store::{Backlog, Store, Stored};
