//! Types that write themselves as rows.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use qwp_protocol::{Row as DecodedRow, Timestamp};

use super::{Cell, ColumnName, ColumnValue, RowTime, SymbolValue};
use crate::buffer::set::BufferSet;
use crate::buffer::set::writer::{CellWriter, Cursor};
use crate::buffer::storage::draft::invalid;
use crate::error::Error;

/// A value that makes the columns of a row. `#[derive(Record)]` implements it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no fields to write",
    note = "derive `Record` for it"
)]
pub trait Fields {
    /// Sets the columns, and the time if the value has one.
    fn write_fields(&self, row: &mut RowWriter<'_>);

    /// Says more of why its row was refused.
    #[doc(hidden)]
    #[inline(always)]
    fn explain(&self, error: Error) -> Error {
        error
    }

    /// These fields as a record of `table`.
    fn in_table<'a>(&'a self, table: &'a str) -> InTable<'a, Self>
    where
        Self: Sized,
    {
        InTable { table, fields: self }
    }
}

/// [`Fields`] that know their table, for [`Sender::write`](crate::Sender::write).
///
/// It is usually derived (feature `derive`). By hand it looks like this:
///
/// ```
/// use qwp_sender::{Fields, Record, RowWriter, Timestamp};
///
/// struct Reading { sensor: String, value: f64, time: Timestamp }
///
/// impl Fields for Reading {
///     fn write_fields(&self, row: &mut RowWriter<'_>) {
///         row.symbol("sensor", &self.sensor).column("value", self.value).at(self.time);
///     }
/// }
///
/// impl Record for Reading {
///     fn table(&self) -> &str {
///         "readings"
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not name a table",
    note = "derive `Record` with `#[qwp(table = \"…\")]`, or choose the table with `Fields::in_table`"
)]
pub trait Record: Fields {
    /// The table that its row goes to.
    fn table(&self) -> &str;
}

/// A record whose table was chosen by [`Fields::in_table`].
#[derive(Debug)]
pub struct InTable<'a, F> {
    table: &'a str,
    fields: &'a F,
}

impl<F: Fields> Fields for InTable<'_, F> {
    #[inline(always)]
    fn write_fields(&self, row: &mut RowWriter<'_>) {
        self.fields.write_fields(row);
    }

    fn explain(&self, error: Error) -> Error {
        self.fields.explain(error)
    }
}

impl<F: Fields> Record for InTable<'_, F> {
    #[inline(always)]
    fn table(&self) -> &str {
        self.table
    }
}

/// `None` sets nothing, which leaves its columns null.
impl<F: Fields> Fields for Option<F> {
    #[inline(always)]
    fn write_fields(&self, row: &mut RowWriter<'_>) {
        if let Some(fields) = self {
            fields.write_fields(row);
        }
    }
}

/// A map's keys name its columns.
macro_rules! maps {
    ($($map:ident $(with $hasher:ident)?),*) => {$(
        /// Each entry is a column.
        impl<K: AsRef<str>, V: ColumnValue $(, $hasher)?> Fields for $map<K, V $(, $hasher)?> {
            fn write_fields(&self, row: &mut RowWriter<'_>) {
                for (name, value) in self {
                    row.column(name, value);
                }
            }
        }
    )*};
}

maps!(BTreeMap, HashMap with S);

/// It goes back as it came, so a dead letter's rows can be mended and sent again.
impl Fields for DecodedRow {
    fn write_fields(&self, row: &mut RowWriter<'_>) {
        for (name, value) in &self.cells {
            row.column(name, value);
        }
        row.at(self.at);
    }
}

impl Record for DecodedRow {
    fn table(&self) -> &str {
        &self.table
    }
}

/// A pointer to a record is that record.
macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        impl<T: Fields + ?Sized> Fields for $pointer {
            #[inline(always)]
            fn write_fields(&self, row: &mut RowWriter<'_>) {
                (**self).write_fields(row);
            }

            #[inline(always)]
            fn explain(&self, error: Error) -> Error {
                (**self).explain(error)
            }
        }

        impl<T: Record + ?Sized> Record for $pointer {
            #[inline(always)]
            fn table(&self) -> &str {
                (**self).table()
            }
        }
    )*};
}

pointers!(&T, Box<T>, Rc<T>, Arc<T>);

/// The row that [`Fields::write_fields`] fills. Its setters are those of [`Row`](crate::Row).
pub struct RowWriter<'a> {
    pub(super) writer: CellWriter<'a>,
    pub(super) time: Option<Timestamp>,
}

impl RowWriter<'_> {
    /// Sets a column. `None` is null.
    #[inline(always)]
    pub fn column(&mut self, name: impl ColumnName, value: impl ColumnValue) -> &mut Self {
        value.write(Cell::in_buffer(self.writer.reborrow(), name.name()));
        self
    }

    /// Sets a `SYMBOL` column. `None` is null.
    #[inline(always)]
    pub fn symbol(&mut self, name: impl ColumnName, value: impl SymbolValue) -> &mut Self {
        Cell::in_buffer(self.writer.reborrow(), name.name()).symbol(value);
        self
    }

    /// Sets the designated timestamp. Without it the row gets the server's clock.
    #[inline(always)]
    pub fn at(&mut self, time: impl RowTime) -> &mut Self {
        if self.time.is_some() {
            self.writer.reborrow().fail(invalid("the record gives its time twice"));
        }
        self.time = time.timestamp();
        self
    }

    #[cfg(feature = "serde")]
    #[inline(always)]
    pub(super) fn cell<'a>(&'a mut self, name: &'a str) -> Cell<'a> {
        Cell::in_buffer(
            self.writer.reborrow(),
            crate::buffer::storage::columns::Name { text: name, cache: None },
        )
    }
}

/// Has `write` take each record, up to the first that fails. The error counts those before it.
pub(crate) fn write_each<R>(
    records: impl IntoIterator<Item = R>,
    mut write: impl FnMut(&R) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut records = records.into_iter().enumerate();
    records.try_for_each(|(kept, record)| write(&record).map_err(|error| error.having_kept(kept)))
}

impl std::fmt::Debug for RowWriter<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RowWriter").finish_non_exhaustive()
    }
}

impl BufferSet {
    /// Keeps `record` as one row, or none of it. Flushing is up to the caller.
    #[inline(always)]
    pub(crate) fn put(&mut self, record: &(impl Record + ?Sized)) -> Result<(), Error> {
        self.begin(record.table());
        self.fill(record)
    }

    /// Like [`Self::put`], in the open group.
    #[inline(always)]
    pub(crate) fn put_in_group(&mut self, record: &(impl Record + ?Sized)) -> Result<(), Error> {
        self.begin_in_group(record.table());
        self.fill(record)
    }

    #[inline(always)]
    fn fill(&mut self, record: &(impl Record + ?Sized)) -> Result<(), Error> {
        let mut cursor = Cursor::START;
        let mut row = RowWriter { writer: self.writer(&mut cursor), time: None };
        record.write_fields(&mut row);
        let time = row.time;
        self.commit(cursor, time).map_err(|error| record.explain(error))
    }
}
