//! The ways to describe a row: fluent setters, records, and the values that both take.

mod cell;
#[cfg(feature = "derive")]
mod declared;
#[cfg(feature = "derive")]
#[doc(hidden)]
pub mod derived;
#[cfg(feature = "serde")]
mod mapping;
mod name;
mod record;
mod staged;
pub(crate) mod value;

pub use cell::Cell;
#[cfg(feature = "derive")]
pub use declared::Declared;
#[cfg(feature = "serde")]
pub use mapping::{Mapped, MappedJson, Mapping};
pub use name::{ColumnHandle, ColumnName};
pub(crate) use record::write_each;
pub use record::{Fields, InTable, Record, RowWriter};
pub(crate) use staged::Stage;
pub use staged::StagedRow;
pub use value::{ColumnValue, RowTime, SymbolValue};

use qwp_protocol::Timestamp;

use crate::buffer::set::writer::Cursor;
use crate::buffer::set::{BufferSet, RowObserver};
use crate::error::Error;

/// A row in progress, from [`Sender::table`](crate::Sender::table).
///
/// Columns may come in any order, and those left out are null. A setter's fault is held until the
/// row ends, so a row needs one `?`. A row that does not end with `Ok` leaves no trace, even if it
/// is dropped or leaked.
#[must_use = "a row is kept only if it ends with `at` or `at_now`"]
pub struct Row<'a> {
    buffers: &'a mut BufferSet,
    owner: &'a mut dyn RowObserver,
    cursor: Cursor,
}

impl<'a> Row<'a> {
    /// The row that has just been begun in `buffers`.
    #[inline(always)]
    pub(crate) fn new(buffers: &'a mut BufferSet, owner: &'a mut dyn RowObserver) -> Self {
        Self { buffers, owner, cursor: Cursor::START }
    }

    /// Sets a column to any [`ColumnValue`]. `None` is null.
    #[inline(always)]
    pub fn column(mut self, name: impl ColumnName, value: impl ColumnValue) -> Self {
        value.write(Cell::in_buffer(self.buffers.writer(&mut self.cursor), name.name()));
        self
    }

    /// Sets a `SYMBOL` column: text that repeats, such as a ticker or a host. `None` is null.
    #[inline(always)]
    pub fn symbol(mut self, name: impl ColumnName, value: impl SymbolValue) -> Self {
        Cell::in_buffer(self.buffers.writer(&mut self.cursor), name.name()).symbol(value);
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
        let time = time.timestamp();
        if !self.buffers.try_commit(self.cursor, time) {
            let bytes = self.cursor.row_bytes(time);
            return commit_or_make_room(self.buffers, self.owner, bytes, time);
        }
        if self.buffers.is_at_watermark() {
            self.owner.handle_watermark(self.buffers);
        }
        Ok(())
    }

    /// Like [`at`](Self::at), with the server's clock. A replayed row gets a new time, so `DEDUP`
    /// cannot remove its duplicate.
    #[inline(always)]
    pub fn at_now(self) -> Result<(), Error> {
        self.at(None::<Timestamp>)
    }

    /// Discards the row.
    #[inline]
    pub fn cancel(self) {
        self.buffers.roll_back_row();
    }
}

/// A flush needs the open row out of the way, so one that lacks only room is copied, and written
/// again afterwards.
#[cold]
#[inline(never)]
fn commit_or_make_room(
    buffers: &mut BufferSet,
    owner: &mut dyn RowObserver,
    bytes: usize,
    time: Option<Timestamp>,
) -> Result<(), Error> {
    let may_lack_room = buffers.check_room(bytes + buffers.most_growth()).is_err();
    let copy = may_lack_room.then(|| Stage::of_open_row(buffers, time));
    let kept = match (buffers.commit_with_care(bytes, time), copy) {
        (Err(error), Some(copy)) if buffers.has_room_after_flush(&error) => {
            owner.make_room(buffers).and_then(|()| buffers.put(&copy))
        }
        (kept, _) => kept,
    };
    let kept = kept.map_err(|error| owner.handle_refusal(error));
    if buffers.is_at_watermark() {
        owner.handle_watermark(buffers);
    }
    kept
}

impl std::fmt::Debug for Row<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Row").finish_non_exhaustive()
    }
}
