//! The wire format of QWP, QuestDB's columnar ingestion protocol. No socket, clock or thread.
//!
//! A [`Message`] holds [`Block`]s of one table each, and a block holds [`Column`]s in wire form.
//! The same views are what [`Message::decode`] returns and what [`encode`] and [`Splitter`] take.
//!
//! ```
//! use qwp_protocol::{Message, Value};
//!
//! let bytes = b"QWP1\x01\x00\x01\x00\x10\0\0\0\x01t\x01\x01\x01v\x05\x00\x2a\0\0\0\0\0\0\0";
//! let message = Message::decode(bytes, 0)?;
//! let row = message.rows().next().unwrap();
//! assert_eq!(row.get("v"), Some(&Value::I64(42)));
//! # Ok::<(), qwp_protocol::DecodeError>(())
//! ```
//!
//! # Stability
//!
//! The types that `qwp-sender` and `qwp-testkit` re-export are as stable as those crates: [`Row`],
//! [`Value`], [`Array`], [`Date`], [`Decimal`], [`GeoHash`], [`Long256`], [`Timestamp`], [`Uuid`],
//! [`ColumnType`], [`Kind`], [`SqlType`], [`PartitionBy`], [`Ttl`], [`ParseError`] and [`Status`].
//!
//! All else, hidden methods included, is the wire layer of those two crates. It follows the
//! protocol and may change in any release, so depend on an exact version to use it. Its views have
//! public fields and trust them: one that is built by hand with fields that disagree can cause a
//! panic or a malformed message. The decoders trust nothing.

#![warn(missing_debug_implementations)]

mod array;
mod block;
mod creation;
mod decimal;
mod decode;
pub mod encode;
mod encoded;
pub mod gorilla;
pub mod ilp;
pub mod limits;
mod merge;
pub mod names;
mod parse;
mod partition;
mod reader;
mod response;
mod scalars;
#[cfg(feature = "serde")]
pub mod serialize;
mod split;
mod sql;
mod symbols;
mod time;
mod types;
mod value;
pub mod varint;

pub use array::Array;
pub use block::{Block, Column, Position};
pub use creation::Creation;
pub use decimal::Decimal;
pub use decode::{Delta, Message};
pub use encoded::{check_block, find_times};
pub use merge::Merger;
pub use parse::ParseError;
pub use partition::{PartitionBy, Ttl};
pub use reader::DecodeError;
pub use response::{Response, Status, TableTxn, Tier};
pub use scalars::{GeoHash, Long256, Uuid};
pub use split::{OversizedRow, Splitter};
pub use sql::SqlType;
pub use symbols::{Dictionary, Renumbering, Symbols};
pub use time::{Date, Timestamp};
pub use types::{ColumnType, Flags, Kind};
pub use value::{Row, Value, widen};
