//! Stream rows into QuestDB over QWP.

mod config;
mod error;

pub use config::{Durability, ErrorPolicy, InitialConnect};
pub use error::{Error, ErrorKind};

/// Something that happened to delivery.
pub struct Event;
/// Rows that were set aside.
pub struct DeadLetter;
