//! The ways to describe a row: fluent setters, records, and the values that both take.

mod cell;
#[cfg(feature = "derive")]
#[doc(hidden)]
pub mod derived;
mod name;
mod record;
mod staged;
pub(crate) mod value;

pub use cell::Cell;
pub use name::{ColumnHandle, ColumnName};
pub use record::{Fields, InTable, Record, RowWriter};
pub use staged::StagedRow;
pub use value::{ColumnValue, RowTime, SymbolValue};

use crate::buffer::Cursor;
use crate::error::Error;
use crate::front::Producer;

/// A row in progress, from [`Sender::table`](crate::Sender::table).
///
/// Columns may come in any order, and those left out are null. A setter's fault is held until the
/// row ends, so a row needs one `?`. A row that does not end with `Ok` leaves no trace, even if it
/// is dropped or leaked.
#[must_use = "a row is kept only if it ends with `at` or `at_now`"]
pub struct Row<'a> {
    producer: &'a mut Producer,
    cursor: Cursor,
}

impl<'a> Row<'a> {
    #[inline(always)]
    pub(crate) fn begin(producer: &'a mut Producer, table: &str) -> Self {
        producer.begin(table);
        Self { producer, cursor: Cursor::START }
    }

    /// Sets a column to any [`ColumnValue`]. `None` is null.
    #[inline(always)]
    pub fn column(mut self, name: impl ColumnName, value: impl ColumnValue) -> Self {
        value.write(Cell::in_buffer(self.producer.buffers.writer(&mut self.cursor), name.name()));
        self
    }

    /// Sets a `SYMBOL` column: text that repeats, such as a ticker or a host. `None` is null.
    #[inline(always)]
    pub fn symbol(mut self, name: impl ColumnName, value: impl SymbolValue) -> Self {
        Cell::in_buffer(self.producer.buffers.writer(&mut self.cursor), name.name()).symbol(value);
        self
    }

    /// Ends the row with its designated timestamp.
    ///
    /// `Ok` means that the row is kept. `Err` means that it is not, and that all earlier rows
    /// still are. If the row trips an auto-flush and the queue is full, this blocks as
    /// [`Sender::flush`](crate::Sender::flush) does; later rows are then refused until there is
    /// room.
    #[inline(always)]
    pub fn at(self, time: impl RowTime) -> Result<(), Error> {
        self.producer.buffers.commit(self.cursor, time.timestamp())?;
        self.producer.flush_if_due();
        Ok(())
    }

    /// Like [`at`](Self::at), with the server's clock. A replayed row gets a new time, so `DEDUP`
    /// cannot remove its duplicate.
    #[inline(always)]
    pub fn at_now(self) -> Result<(), Error> {
        self.at(None::<qwp_protocol::Timestamp>)
    }

    /// Discards the row.
    #[inline]
    pub fn cancel(self) {
        self.producer.buffers.roll_back_if_open();
    }
}

impl std::fmt::Debug for Row<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Row").finish_non_exhaustive()
    }
}
