//! The senders that applications hold. They differ only in how a call reaches the producer, and in
//! how it waits.

mod buffer;
mod core;
mod flush;
mod group;
mod handle;
mod locked;
#[cfg(test)]
mod model;
mod producer;
#[cfg(feature = "tokio")]
mod runtime;
mod sender;
mod shared;
mod sink;
#[cfg(feature = "tokio")]
mod tasks;
mod write;

pub use buffer::Buffer;
pub use group::{Group, StagedGroup};
pub use handle::Handle;
pub use sender::Sender;
pub use shared::SharedSender;
pub use sink::{RowSink, SinkRow};
#[cfg(feature = "tokio")]
pub use tasks::{AsyncSender, TryWriteError};
