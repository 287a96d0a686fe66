//! The senders that applications hold: thin layers on one engine.

mod counts;
mod producer;
mod room;
mod sender;
mod shard;
mod shared;
#[cfg(feature = "tokio")]
mod tasks;

pub(crate) use producer::Producer;
pub use sender::Sender;
pub use shared::SharedSender;
#[cfg(feature = "tokio")]
pub use tasks::{AsyncSender, TryWriteError};
