//! A strict stand-in for QuestDB's ingestion ports, inside your test's process.
//!
//! A [`Receiver`] takes QWP over WebSocket or UDP, or ILP over HTTP, on loopback. It refuses what
//! a server would, hands back the rows that it committed, and plays the [`Fault`]s that you script.
//!
//! ```
//! use qwp_testkit::{Fault, Receiver, Status, Value, When};
//!
//! let receiver = Receiver::ws();
//! receiver.once(When::connect(), Fault::Status(503));
//! receiver.always(
//!     When::row(|row| row.table == "audit"),
//!     Fault::Refuse(Status::SECURITY_ERROR, "permission denied".into()),
//! );
//!
//! # fn run_application(conf: &str) {
//! #     let url = format!("ws://{}/write/v4", &conf["ws::addr=".len()..conf.len() - 1]);
//! #     let (mut socket, _) = tungstenite::connect(&url).or_else(|_| tungstenite::connect(&url)).unwrap();
//! #     let bytes = b"QWP1\x01\x00\x01\x00\x10\0\0\0\x01t\x01\x01\x01v\x05\x00\x2a\0\0\0\0\0\0\0";
//! #     socket.send(bytes[..].into()).unwrap();
//! #     socket.read().unwrap();
//! # }
//! run_application(&receiver.conf()); // "ws::addr=127.0.0.1:40123;"
//!
//! let rows = receiver.wait_for_rows(1);
//! assert_eq!(rows[0].get("v"), Some(&Value::I64(42)));
//! assert_eq!(receiver.connections(), 2);
//! assert!(receiver.violations().is_empty());
//! ```

#![warn(missing_debug_implementations)]

mod acks;
mod builder;
mod convert;
mod fault;
mod http;
mod ilp;
mod ingest;
mod lines;
mod link;
mod listen;
mod poller;
mod receiver;
mod request;
mod settings;
mod shared;
mod sql;
mod sync;
mod tables;
mod tls;
mod upgrade;
mod ws;

pub use builder::Builder;
pub use fault::{Fault, When};
pub use qwp_protocol::{ColumnType, Kind, Row, Status, Value};
pub use receiver::Receiver;
pub use request::Request;
pub use settings::Scheme;
