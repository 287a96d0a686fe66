//! Stream rows into QuestDB over QWP.

mod batch;
mod buffer;
mod config;
mod dead_letter;
mod engine;
mod error;
mod event;
mod frame;
mod front;
mod link;
mod queue;
mod row;
mod session;
pub mod spool;
mod stats;
mod sync;

pub use batch::{Batch, Dictionary, Symbols, Values};
pub use buffer::Pending;
pub use config::{Builder, Durability, ErrorPolicy, InitialConnect, Scheme};
pub use dead_letter::DeadLetter;
pub use error::{Error, ErrorKind};
pub use event::{Event, EventKind};
#[cfg(feature = "tokio")]
pub use front::{AsyncSender, TryWriteError};
pub use front::{Sender, SharedSender};
pub use queue::Receipt;
pub use qwp_protocol::{
    Array, Date, Decimal, GeoHash, Long256, Row as DecodedRow, Timestamp, Uuid, Value,
};
pub use row::{
    Cell, ColumnHandle, ColumnName, ColumnValue, Fields, InTable, Record, Row, RowTime, RowWriter,
    StagedRow, SymbolValue,
};
pub use stats::{Failures, State, Stats};

#[cfg(feature = "derive")]
#[doc = include_str!("row/derive.md")]
///
pub use qwp_derive::Record;
#[cfg(feature = "derive")]
#[doc(hidden)]
pub use row::derived as __private;
