//! Stream rows into QuestDB over QWP.

mod config;
mod dead_letter;
mod error;
mod frame;
mod queue;
pub mod spool;
mod sync;

pub use config::{Builder, Durability, ErrorPolicy, InitialConnect, Scheme};
pub use dead_letter::DeadLetter;
pub use error::{Error, ErrorKind};
pub use qwp_protocol::{
    Array, Date, Decimal, GeoHash, Long256, Row as DecodedRow, Timestamp, Uuid, Value,
};

/// Something that happened to delivery.
pub struct Event;
