//! Fluent rows for senders that are shared. Such a row is put together on the side and then
//! written as a record, so that no lock is held while the caller works on it, or if it is leaked.

use std::cell::Cell as LocalCell;
use std::ops::Range;

use qwp_protocol::limits::MAX_MESSAGE_LEN;
use qwp_protocol::{ColumnType, Kind, Symbols, Timestamp, varint};

use super::{Cell, ColumnName, ColumnValue, Fields, Record, RowTime, RowWriter, SymbolValue};
use crate::buffer::set::BufferSet;
use crate::error::{Error, ErrorKind};

/// A row in progress on a sender that is shared. It behaves as [`Row`](crate::Row) does.
#[must_use = "a row is kept only if it ends with `at` or `at_now`"]
#[derive(Debug)]
pub struct StagedRow<'a, S> {
    sender: &'a S,
    stage: Box<Stage>,
}

impl<'a, S> StagedRow<'a, S> {
    pub(crate) fn begin(sender: &'a S, table: &str) -> Self {
        let mut stage = SPARE.try_with(LocalCell::take).ok().flatten().unwrap_or_default();
        stage.table = stage.keep(table);
        Self { sender, stage }
    }

    /// Sets a column to any [`ColumnValue`]. `None` is null.
    #[inline]
    pub fn column(mut self, name: impl ColumnName, value: impl ColumnValue) -> Self {
        value.write(Cell::on_stage(&mut self.stage, name.name()));
        self
    }

    /// Sets a `SYMBOL` column. `None` is null.
    #[inline]
    pub fn symbol(mut self, name: impl ColumnName, value: impl SymbolValue) -> Self {
        Cell::on_stage(&mut self.stage, name.name()).symbol(value);
        self
    }

    /// Discards the row.
    pub fn cancel(self) {
        self.stage.recycle();
    }

    /// The sender, and the finished row as a record.
    pub(crate) fn end(mut self, time: impl RowTime) -> (&'a S, Box<Stage>) {
        self.stage.time = time.timestamp();
        (self.sender, self.stage)
    }
}

thread_local! {
    static SPARE: LocalCell<Option<Box<Stage>>> = const { LocalCell::new(None) };
}

/// A row's cells as they were given. Ranges point into `text`, or for a value into `bytes`.
#[derive(Debug, Default)]
pub(crate) struct Stage {
    table: Range<usize>,
    cells: Vec<(Range<usize>, Content)>,
    time: Option<Timestamp>,
    text: String,
    bytes: Vec<u8>,
}

#[derive(Debug)]
enum Content {
    Null,
    Symbol(Range<usize>),
    Value(Kind, Range<usize>),
    Fault(Error),
}

impl Stage {
    /// A copy of the row that is open in `buffers`.
    pub(super) fn of_open_row(buffers: &BufferSet, time: Option<Timestamp>) -> Self {
        let (table, draft) = (&buffers.tables.current, &buffers.draft);
        let (columns, dictionary) = (table.columns(), buffers.symbols.epoch.read());
        let mut stage = Self { time, ..Self::default() };
        stage.table = stage.keep(table.label().as_str());
        for (position, column) in columns.list.iter().enumerate() {
            let Some(bytes) = column.last_value(columns.rows) else { continue };
            let name = column.label.as_str();
            if column.kind.ty == ColumnType::Symbol {
                let new = draft.new_symbols().find(|&(at, _)| at == position).map(|(_, text)| text);
                let known = || dictionary.text(varint::iter(bytes).next()?);
                stage.symbol(name, new.or_else(known).unwrap_or_default());
            } else {
                let rescale = draft.rescales.iter().find(|&&(at, _)| at == position);
                let kind = rescale.map_or(column.kind, |&(_, kind)| kind);
                stage.value(name, kind, bytes.len()).copy_from_slice(bytes);
            }
        }
        stage
    }

    pub(super) fn null(&mut self, name: &str) {
        self.push(name, Content::Null);
    }

    #[inline]
    pub(super) fn symbol(&mut self, name: &str, text: &str) {
        let text = self.keep(text);
        self.push(name, Content::Symbol(text));
    }

    /// Returns the place for the value's `len` bytes.
    #[inline]
    pub(super) fn value(&mut self, name: &str, kind: Kind, len: usize) -> &mut [u8] {
        let start = self.bytes.len();
        self.push(name, Content::Value(kind, start..start + len));
        self.bytes.resize(start + len, 0);
        &mut self.bytes[start..]
    }

    /// Dooms the row for a value that no message could hold, without copying that.
    #[cold]
    pub(super) fn too_large(&mut self, name: &str, len: usize) {
        let cause = format_args!(
            "the row is too large: this value takes {len} bytes, and no limit is above \
             {MAX_MESSAGE_LEN}"
        );
        self.fail(Error::new(ErrorKind::RowTooLarge, cause).in_column(name));
    }

    pub(super) fn fail(&mut self, error: Error) {
        self.push("", Content::Fault(error));
    }

    /// Leaves the allocations for this thread's next row, unless they are large.
    pub fn recycle(mut self: Box<Self>) {
        const MOST_TO_KEEP: usize = 64 << 10;
        if self.text.capacity() + self.bytes.capacity() <= MOST_TO_KEEP {
            self.cells.clear();
            self.text.clear();
            self.bytes.clear();
            // A thread that is shutting down has no use for them.
            let _ = SPARE.try_with(|spare| spare.set(Some(self)));
        }
    }

    #[inline]
    fn push(&mut self, name: &str, content: Content) {
        let name = self.keep(name);
        self.cells.push((name, content));
    }

    #[inline]
    fn keep(&mut self, text: &str) -> Range<usize> {
        self.text.push_str(text);
        self.text.len() - text.len()..self.text.len()
    }
}

impl Fields for Stage {
    fn write_fields(&self, row: &mut RowWriter<'_>) {
        for (name, content) in &self.cells {
            let (name, writer) = (&self.text[name.clone()], row.writer.reborrow());
            match content {
                Content::Null => writer.null(name.name()),
                Content::Symbol(text) => writer.symbol(name.name(), &self.text[text.clone()]),
                Content::Value(kind, at) => {
                    Cell::in_buffer(writer, name.name()).put(*kind, &self.bytes[at.clone()])
                }
                Content::Fault(error) => writer.fail(error.clone()),
            }
        }
        row.at(self.time);
    }
}

impl Record for Stage {
    fn table(&self) -> &str {
        &self.text[self.table.clone()]
    }
}
