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
//! sender.close()?; // flushes, waits while rows move, and says what is unconfirmed
//! # assert_eq!(server.rows().len(), 1);
//! # Ok::<(), qwp_sender::Error>(())
//! ```
//!
//! A row is kept whole or leaves no trace. A kept row is delivered at least once, through outages
//! and failovers, or else it is reported: none vanishes quietly. The [guide](manual::guide) goes from
//! here to a service, and the [contract](manual::contract) says what you can count on.
//!
//! | To | Use |
//! |---|---|
//! | write from one thread | [`Sender`] |
//! | write from many threads, or from tokio | [`SharedSender`], `AsyncSender` (feature `tokio`) |
//! | write structs | [`Record`](trait@Record) (derived with the feature `derive`) |
//! | give a table its shape and its keys | [`Table`] |
//! | write JSON, or anything else that serde can | `Mapping` (feature `serde`) |
//! | write code once for any sender, buffer or group | [`RowSink`] |
//! | write columns, or Arrow | [`Batch`] |
//! | keep several rows together, or take them back | [`Group`] |
//! | build rows without a connection | [`Buffer`] |
//! | see which types a column takes | [`ColumnValue`] |
//! | configure with types, and set callbacks | [`Builder`] |
//! | keep rows through a crash | [`Builder::sf_dir`], [`spool`] |
//! | learn what became of rows | [`Receipt`], [`Outcome`] |
//! | watch delivery | [`Handle`], [`Stats`], [`Event`], [`DeadLetter`] |

#![warn(missing_debug_implementations)]

mod buffer;
mod config;
mod engine;
mod error;
mod frame;
mod front;
mod link;
#[cfg(all(doc, not(doctest)))]
pub mod manual;
mod queue;
mod schema;
mod session;
#[cfg(all(test, feature = "http"))]
mod simulation;
pub mod spool;
mod status;
mod store;
mod sync;

#[cfg(feature = "derive")]
pub use buffer::Declared;
pub use buffer::{
    Batch, Cell, ColumnHandle, ColumnName, ColumnValue, Dictionary, Fields, InTable, Record, Row,
    RowTime, RowWriter, StagedRow, SymbolValue, Symbols, TimeUnit, Values,
};
#[cfg(feature = "serde")]
pub use buffer::{Mapped, MappedJson, Mapping};
pub use config::{
    Builder, Durability, DurableAck, ErrorPolicy, InitialConnect, SchemaMode, Scheme,
};
pub use error::{Error, ErrorKind};
#[cfg(feature = "tokio")]
pub use front::{AsyncSender, TryWriteError};
pub use front::{Buffer, Group, Handle, RowSink, Sender, SharedSender, SinkRow, StagedGroup};
pub use qwp_protocol::{
    Array, Date, Decimal, GeoHash, Long256, ParseError, PartitionBy, Row as DecodedRow, SqlType,
    Status, Timestamp, Ttl, Uuid, Value,
};
/// The version of rustls that [`Builder::tls_config`] takes.
#[cfg(feature = "tls")]
pub use rustls;
pub use schema::Table;
pub use status::{DeadLetter, Event, EventKind, Failures, Outcome, Pending, Receipt, State, Stats};

#[cfg(feature = "derive")]
#[doc(hidden)]
pub use buffer::derived as __private;
#[cfg(feature = "derive")]
#[doc = include_str!("buffer/input/row/derive.md")]
///
pub use qwp_derive::Record;
