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

mod block;
mod decimal;
mod decode;
pub mod encode;
pub mod gorilla;
pub mod ilp;
pub mod limits;
pub mod names;
mod reader;
mod response;
mod scalars;
mod split;
mod symbols;
mod types;
mod value;
pub mod varint;

pub use block::{Block, Column, Position};
pub use decimal::Decimal;
pub use decode::{Delta, Message};
pub use reader::DecodeError;
pub use response::{Response, Status, TableTxn};
pub use scalars::{Array, Date, GeoHash, Long256, Timestamp, Uuid};
pub use split::{OversizedRow, Splitter};
pub use symbols::{Dictionary, Renumbering, Symbols};
pub use types::{ColumnType, Flags, Kind};
pub use value::{Row, Value};
