//! Puts rows, records and batches into arenas, and arenas into frames. It knows no queue.
//!
//! From the top, each using only those after it: `input`, `set`, `rules`, `symbols`, `storage`.

mod input;
mod rules;
mod set;
mod storage;
mod symbols;

pub use input::batch::{Batch, Dictionary, Symbols, Values};
pub use input::row::{
    Cell, ColumnHandle, ColumnName, ColumnValue, Fields, InTable, Record, Row, RowTime, RowWriter,
    StagedRow, SymbolValue,
};
#[cfg(feature = "derive")]
pub use input::row::{Declared, derived};
#[cfg(feature = "serde")]
pub use input::row::{Mapped, MappedJson, Mapping};
pub(crate) use input::row::{Stage, write_each};
pub use input::time_unit::TimeUnit;
pub(crate) use rules::limits::RowLimits;
#[cfg(feature = "http")]
pub(crate) use rules::lines::uncarried;
pub(crate) use set::quota::Tally;
pub(crate) use set::{BufferSet, RowObserver};
