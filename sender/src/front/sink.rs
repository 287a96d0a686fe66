//! What the things that take rows without awaiting have in common.

use qwp_protocol::Timestamp;

use super::buffer::Buffer;
use super::group::{Group, StagedGroup};
use super::sender::Sender;
use super::shared::SharedSender;
use crate::buffer::{
    Batch, ColumnName, ColumnValue, Record, RowTime, StagedRow, SymbolValue, write_each,
};
use crate::error::Error;

/// Takes rows without awaiting: a [`Sender`], a [`SharedSender`], a [`Buffer`] or a group.
///
/// Code that makes rows is written once against it. Async code gives that a group or a buffer.
///
/// ```
/// use qwp_sender::{Buffer, Error, RowSink};
///
/// fn report(sink: &mut impl RowSink, load: f64) -> Result<(), Error> {
///     sink.table("hosts").symbol("name", "db1").column("load", load).at_now()
/// }
///
/// let mut buffer = Buffer::new();
/// report(&mut buffer, 0.5)?;
/// # assert_eq!(buffer.rows().len(), 1);
/// # Ok::<(), Error>(())
/// ```
pub trait RowSink {
    /// Writes a record as one row.
    fn write(&mut self, record: &(impl Record + ?Sized)) -> Result<(), Error>;

    /// Writes all the rows of a batch, or none.
    fn write_batch(&mut self, batch: &Batch<'_>) -> Result<(), Error>;

    /// Writes records in order, up to the first that fails. [`Error::kept`] counts those before it.
    fn write_all(&mut self, records: impl IntoIterator<Item: Record>) -> Result<(), Error> {
        write_each(records, |record| self.write(record))
    }

    /// Starts a row in the table `name`. It is copied once more than a record is.
    fn table(&mut self, name: &str) -> SinkRow<'_, Self> {
        SinkRow { sink: self, row: StagedRow::begin(&(), name) }
    }
}

macro_rules! sinks {
    ($(<$($parameter:ident $(: $bound:ident)?)?> $sink:ty => |$this:ident| $own:ty, $receiver:expr;)*) => {$(
        impl<$($parameter $(: $bound + ?Sized)?)?> RowSink for $sink {
            #[inline]
            fn write(&mut self, record: &(impl Record + ?Sized)) -> Result<(), Error> {
                let $this = self;
                <$own>::write($receiver, record)
            }

            fn write_batch(&mut self, batch: &Batch<'_>) -> Result<(), Error> {
                let $this = self;
                <$own>::write_batch($receiver, batch)
            }
        }
    )*};
}

sinks! {
    <> Sender => |it| Self, it;
    <> SharedSender => |it| Self, it;
    <> &SharedSender => |it| SharedSender, it;
    <> Buffer => |it| Self, it;
    <T> Group<'_, T> => |it| Self, it;
    <S> StagedGroup<'_, S> => |it| Self, it;
    <S: RowSink> &mut S => |it| S, it;
}

/// A row in progress, from [`RowSink::table`]. It behaves as [`Row`](crate::Row) does.
#[must_use = "a row is kept only if it ends with `at` or `at_now`"]
#[derive(Debug)]
pub struct SinkRow<'a, S: ?Sized> {
    sink: &'a mut S,
    row: StagedRow<'static, ()>,
}

impl<S: RowSink + ?Sized> SinkRow<'_, S> {
    /// Sets a column to any [`ColumnValue`]. `None` is null.
    #[inline]
    pub fn column(self, name: impl ColumnName, value: impl ColumnValue) -> Self {
        Self { row: self.row.column(name, value), ..self }
    }

    /// Sets a `SYMBOL` column. `None` is null.
    #[inline]
    pub fn symbol(self, name: impl ColumnName, value: impl SymbolValue) -> Self {
        Self { row: self.row.symbol(name, value), ..self }
    }

    /// Ends the row with its designated timestamp.
    pub fn at(self, time: impl RowTime) -> Result<(), Error> {
        let ((), stage) = self.row.end(time);
        let kept = self.sink.write(&*stage);
        stage.recycle();
        kept
    }

    /// Ends the row with the server's clock.
    pub fn at_now(self) -> Result<(), Error> {
        self.at(None::<Timestamp>)
    }

    /// Discards the row.
    pub fn cancel(self) {
        self.row.cancel();
    }
}
