//! The senders that applications hold. They differ only in how a call reaches a producer, and in
//! how it waits.

mod buffer;
mod core;
mod flush;
mod group;
mod handle;
#[cfg(test)]
mod model;
mod producer;
mod sender;
mod shard;
mod shared;
mod sink;
#[cfg(feature = "tokio")]
mod tasks;
mod threads;

pub use buffer::Buffer;
pub use group::{Group, StagedGroup};
pub use handle::Handle;
pub use sender::Sender;
pub use shared::SharedSender;
pub use sink::{RowSink, SinkRow};
#[cfg(feature = "tokio")]
pub use tasks::{AsyncSender, TryWriteError};
