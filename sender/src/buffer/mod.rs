//! Puts rows, records and batches into arenas, and arenas into frames. It knows no queue.

mod append;
mod arena_vec;
mod batch;
mod bulk;
mod check;
mod clear;
mod column;
mod columns;
mod conflicts;
mod draft;
mod fit;
mod flush;
mod index;
mod interner;
mod interop;
mod key;
mod ledger;
mod limits;
mod lines;
mod quota;
mod remap;
mod rescale;
mod row;
mod savepoint;
mod seal;
mod set;
mod symbol_cache;
mod symbol_index;
mod table;
mod tables;
mod writer;

pub use batch::{Batch, Dictionary, Symbols, Values};
pub(crate) use check::check_time;
pub use columns::CachedPosition;
pub(crate) use draft::invalid;
use limits::ColumnFlags;
pub(crate) use limits::RowLimits;
#[cfg(feature = "http")]
pub(crate) use lines::uncarried;
pub(crate) use quota::Tally;
pub(crate) use rescale::share_a_column;
#[cfg(feature = "derive")]
pub use row::derived;
pub use row::{
    Cell, ColumnHandle, ColumnName, ColumnValue, Fields, InTable, Record, Row, RowTime, RowWriter,
    StagedRow, SymbolValue,
};
#[cfg(feature = "serde")]
pub use row::{Mapped, Mapping, TimeUnit};
pub(crate) use row::{Stage, write_each};
pub(crate) use set::{BufferSet, RowObserver};
pub use writer::Name;
pub(crate) use writer::{CellWriter, Cursor};
