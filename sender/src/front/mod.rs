//! The senders that applications hold: thin layers on one engine.

mod gauge;
mod room;
mod sender;
mod shard;
mod shared;
#[cfg(feature = "tokio")]
mod tasks;

pub use sender::Sender;
pub use shared::SharedSender;
#[cfg(feature = "tokio")]
pub use tasks::{AsyncSender, TryWriteError};
