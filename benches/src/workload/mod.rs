//! Rows to send, made from a seed before any clock starts.
//!
//! A run goes round a pool of rows that is too large for a core's cache, and too long for its
//! branch predictor to learn. Pools and their texts are leaked, so that rows are plain data.

#![expect(missing_docs, reason = "the fields of a row are its columns")]

mod columns;
mod csv;
mod events;
mod pool;
mod shapes;
mod typical;

pub use self::csv::{Cell, CsvRow, read_csv};
pub use columns::{Coded, Columns};
pub use events::{Ending, Event, events};
pub use pool::{Fluent, POOL};
pub use shapes::{
    Doubtful, Scattered, half_cancelled, long_symbols, many_symbols, new_symbols, shuffled, sparse,
};
pub use typical::{Cpu, Log, Routed, Trade, cpu, logs, routed, trades};
