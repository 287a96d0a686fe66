//! Streams rows into QuestDB over its columnar protocol, QWP, by WebSocket or UDP, and by ILP over
//! HTTP for servers before version 10. This is an independent client, not QuestDB's own.
//!
//! ```
//! use qwp_sender::{Sender, Timestamp};
//! # let server = qwp_testkit::Receiver::ws();
//! # let conf = server.conf();
//!
//! let mut sender = Sender::connect(conf)?; // such as "ws::addr=localhost:9000;"
//! sender
//!     .table("trades")
//!     .symbol("symbol", "BTC-USD")
//!     .column("price", 25741.02)
//!     .column("note", None::<&str>)
//!     .at(Timestamp::now())?;
//! sender.close()?; // flushes, and waits for the server
//! # assert_eq!(server.rows().len(), 1);
//! # Ok::<(), qwp_sender::Error>(())
//! ```
//!
//! A row is kept whole or leaves no trace. A kept row is delivered at least once, through outages
//! and failovers, or else it is reported: none vanishes quietly.
//!
//! | To | Use |
//! |---|---|
//! | write from one thread | [`Sender`] |
//! | write from many threads, or from tokio | [`SharedSender`], `AsyncSender` (feature `tokio`) |
//! | write structs | [`Record`](trait@Record) (derived with the feature `derive`) |
//! | write columns, or Arrow | [`Batch`] |
//! | see which types a column takes | [`ColumnValue`] |
//! | configure with types, and set callbacks | [`Builder`] |
//! | keep rows through a crash | [`Builder::sf_dir`], [`spool`] |
//! | watch delivery | [`Stats`], [`Event`], [`DeadLetter`] |

#![warn(missing_debug_implementations)]

mod batch;
mod buffer;
mod config;
mod dead_letter;
mod engine;
mod error;
mod event;
mod frame;
mod front;
mod interop;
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
