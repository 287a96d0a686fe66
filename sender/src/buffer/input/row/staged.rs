//! Fluent rows for senders that are shared. Such a row is put together on the side and then
//! written as a record, so that no lock is held while the caller works on it, or if it is leaked.

use std::cell::Cell as LocalCell;
use std::ops::Range;

use qwp_protocol::limits::{MAX_COLUMNS, MAX_MESSAGE_LEN, MAX_NAME_LEN};
use qwp_protocol::varint::Short;
use qwp_protocol::{Kind, Timestamp};

use super::{Cell, ColumnName, ColumnValue, Fields, Record, RowTime, RowWriter, SymbolValue};
use crate::buffer::set::BufferSet;
use crate::buffer::set::writer::{CellWriter, SYMBOL};
use crate::buffer::storage::columns::{CachedPosition, Name, TIME};
use crate::buffer::storage::key::Label;
use crate::buffer::symbols::cache::ShortSymbol;
use crate::error::{Error, ErrorKind};

/// A row in progress on a sender that is shared. It behaves as [`Row`](crate::Row) does.
#[must_use = "a row is kept only if it ends with `at` or `at_now`"]
#[derive(Debug)]
pub struct StagedRow<'a, S> {
    sender: &'a S,
    stage: Box<Stage>,
}

impl<'a, S> StagedRow<'a, S> {
    #[inline(always)]
    pub(crate) fn begin(sender: &'a S, table: &str) -> Self {
        let mut stage = SPARE.try_with(LocalCell::take).ok().flatten().unwrap_or_else(Stage::boxed);
        stage.set_table(table);
        stage.len = 0;
        Self { sender, stage }
    }

    /// Sets a column to any [`ColumnValue`]. `None` is null.
    #[inline(always)]
    pub fn column(mut self, name: impl ColumnName, value: impl ColumnValue) -> Self {
        value.write(Cell::on_stage(&mut self.stage, name.name()));
        self
    }

    /// Sets a `SYMBOL` column. `None` is null.
    #[inline(always)]
    pub fn symbol(mut self, name: impl ColumnName, value: impl SymbolValue) -> Self {
        Cell::on_stage(&mut self.stage, name.name()).symbol(value);
        self
    }

    /// Discards the row.
    pub fn cancel(self) {
        self.stage.recycle();
    }

    /// The sender, and the finished row as a record.
    #[inline(always)]
    pub(crate) fn end(mut self, time: impl RowTime) -> (&'a S, Box<Stage>) {
        self.stage.time = time.timestamp();
        (self.sender, self.stage)
    }
}

/// The bytes of text, and of other values, that a thread keeps room for.
const MOST_TO_KEEP: usize = 32 << 10;

thread_local! {
    static SPARE: LocalCell<Option<Box<Stage>>> = const { LocalCell::new(None) };
}

/// A row's cells as they were given.
#[derive(Debug, Default)]
pub(crate) struct Stage {
    table: Label<String>,
    /// The row has the first `len`. The others, like the table, stay for their names: the next row
    /// mostly has the same, and then copies none.
    cells: Vec<StagedCell>,
    len: usize,
    /// The last of the columns that have the names of its first cells, in their order.
    last_in_order: CachedPosition,
    time: Option<Timestamp>,
    text: String,
    bytes: Vec<u8>,
    /// The first one.
    fault: Option<Error>,
    /// Whether it holds a fault, or more memory than is worth keeping.
    is_spent: bool,
}

type StagedCell = (Label<String>, Content);

/// Ranges point into the stage's `text`, or for a value into its `bytes`.
#[derive(Debug, Default)]
#[repr(u8)]
enum Content {
    #[default]
    Null,
    ShortSymbol(ShortSymbol),
    Symbol(Range<usize>),
    /// A value of a fixed width, which this gives.
    Word(Kind, u8, [u8; 8]),
    Value(Kind, Range<usize>),
    Fault,
}

impl Stage {
    #[cold]
    fn boxed() -> Box<Self> {
        Box::default()
    }

    /// A copy of the row that is open in `buffers`.
    pub(super) fn of_open_row(buffers: &BufferSet, time: Option<Timestamp>) -> Box<Self> {
        let table = &buffers.tables.current;
        let mut stage = Box::new(Self { time, ..Self::default() });
        stage.set_table(table.label().as_str());
        for (position, column) in table.columns().list.iter().enumerate() {
            let name = Name { text: column.label.as_str(), cache: None };
            buffers.with_open_value(position, |value| Cell::on_stage(&mut stage, name).set(value));
        }
        stage
    }

    #[inline(always)]
    pub(super) fn null(&mut self, name: &str) {
        self.push(name, Content::Null);
    }

    #[inline(always)]
    pub(super) fn symbol(&mut self, name: &str, text: &str) {
        let index = self.len;
        match ShortSymbol::of(text.as_bytes()) {
            Some(symbol) => self.push(name, Content::ShortSymbol(symbol)),
            None => self.long_symbol(name, text),
        }
        // As in `push`, this tells the compiler the index of the next cell.
        self.len = index + 1;
    }

    #[inline(never)]
    fn long_symbol(&mut self, name: &str, text: &str) {
        let start = self.text.len();
        self.text.push_str(text);
        self.is_spent |= self.text.len() > MOST_TO_KEEP;
        self.push(name, Content::Symbol(start..self.text.len()));
    }

    /// Adds a value that is in wire form.
    #[inline(always)]
    pub(super) fn value(&mut self, name: &str, kind: Kind, bytes: &[u8]) {
        if bytes.len() <= 8 && kind.width().is_some() {
            let mut word = [0; 8];
            word[..bytes.len()].copy_from_slice(bytes);
            self.push(name, Content::Word(kind, bytes.len() as u8, word));
        } else if self.admit(name, kind, bytes.len()) {
            self.bytes.extend_from_slice(bytes);
        }
    }

    /// Adds a value whose wire form is the `len` bytes that `fill` provides.
    pub(super) fn value_with(
        &mut self,
        name: &str,
        kind: Kind,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) {
        let start = self.bytes.len();
        if self.admit(name, kind, len) {
            self.bytes.resize(start + len, 0);
            fill(&mut self.bytes[start..]);
        }
    }

    /// Adds a cell for the `len` bytes that come next, unless they are too many.
    #[inline]
    fn admit(&mut self, name: &str, kind: Kind, len: usize) -> bool {
        let start = self.bytes.len();
        if len > MAX_MESSAGE_LEN {
            self.too_large(name, len);
            return false;
        }
        self.is_spent |= start + len > MOST_TO_KEEP;
        self.push(name, Content::Value(kind, start..start + len));
        true
    }

    /// Dooms the row for a value that no message could hold, without copying that.
    #[cold]
    fn too_large(&mut self, name: &str, len: usize) {
        let cause = format_args!(
            "the row is too large: this value takes {len} bytes, and no limit is above \
             {MAX_MESSAGE_LEN}"
        );
        self.fail(Error::new(ErrorKind::RowTooLarge, cause).in_column(name));
    }

    #[cold]
    pub(super) fn fail(&mut self, error: Error) {
        self.fault.get_or_insert(error);
        self.is_spent = true;
        self.push("", Content::Fault);
    }

    /// Leaves the allocations for this thread's next row, unless it is spent.
    #[inline(always)]
    pub fn recycle(mut self: Box<Self>) {
        if !self.is_spent {
            self.text.clear();
            self.bytes.clear();
            // A thread that is shutting down has no use for them.
            let _ = SPARE.try_with(|spare| spare.set(Some(self)));
        }
    }

    #[inline(always)]
    fn set_table(&mut self, name: &str) {
        if !self.table.is(name) {
            self.is_spent |= name.len() > MAX_NAME_LEN;
            self.table.set(name);
        }
    }

    #[inline(always)]
    fn push(&mut self, name: &str, content: Content) {
        let index = self.len;
        let is_named = self.cells.get(index).is_some_and(|(label, _)| label.is(name));
        *if is_named { &mut self.cells[index].1 } else { self.name_cell(index, name) } = content;
        // Since this comes last, the compiler knows the index of the next cell.
        self.len = index + 1;
    }

    #[cold]
    fn name_cell(&mut self, index: usize, name: &str) -> &mut Content {
        self.is_spent |= name.len() > MAX_NAME_LEN || index > MAX_COLUMNS;
        self.cells.resize_with(self.cells.len().max(index + 1), Default::default);
        let (label, content) = &mut self.cells[index];
        label.set(name);
        self.last_in_order = CachedPosition::default();
        content
    }
}

impl Fields for Stage {
    #[inline(always)]
    fn write_fields(&self, row: &mut RowWriter<'_>) {
        let cells = &self.cells[..self.len];
        let names = cells.iter().map(|(label, _)| label);
        let in_order = row.writer.table.columns().count_in_order(names, &self.last_in_order);
        let written = write_in_order(&mut row.writer, &cells[..in_order], 0);
        if written < cells.len() {
            row.writer.reborrow().apart(|writer| self.write_rest(writer, written, in_order));
        }
        row.at(self.time);
    }
}

/// Writes `cells`, which are in the columns' order, from `start` on, for as long as each is a word or
/// a cached symbol that its column is ready for. Returns the index of the first that it has left.
#[inline(always)]
fn write_in_order(writer: &mut CellWriter<'_>, cells: &[StagedCell], start: usize) -> usize {
    const FIRST: usize = TIME + 1;
    let CellWriter { table, symbols, cursor, .. } = writer;
    let (mut index, mut bytes) = (start, 0);
    table.edit(
        #[inline(always)]
        |_, columns| {
            let rows = columns.rows;
            let Some(list) = columns.list.get_mut(FIRST + start..FIRST + cells.len()) else {
                return;
            };
            for (column, (_, content)) in list.iter_mut().zip(&cells[start..]) {
                if column.filled != rows {
                    return;
                }
                bytes += if let Content::Word(kind, len, word) = content
                    && column.kind == *kind
                    && column.values.try_push(word, usize::from(*len))
                {
                    usize::from(*len)
                } else if let Content::ShortSymbol(symbol) = content
                    && column.kind == SYMBOL
                    && let Some((id, len)) = symbols.find_cached(symbol).map(Short::padded)
                    && column.values.try_push(&id, len)
                {
                    1 + symbol.len()
                } else {
                    return;
                };
                column.filled = rows + 1;
                index += 1;
            }
        },
    );
    // A record that wraps this row may already have written a later column.
    cursor.next = cursor.next.max(FIRST + index);
    cursor.bytes += bytes;
    index
}

impl Stage {
    /// Writes its cells from the one at `index` on. The first `in_order` are in the columns' order.
    #[inline(never)]
    fn write_rest(&self, mut writer: CellWriter<'_>, mut index: usize, in_order: usize) {
        let cells = &self.cells[..self.len];
        while let Some((label, content)) = cells.get(index) {
            self.write_by_name(writer.reborrow(), label.as_str(), content);
            index += 1;
            if index < in_order {
                index = write_in_order(&mut writer, &cells[..in_order], index);
            }
        }
    }

    #[inline(always)]
    fn write_by_name(&self, writer: CellWriter<'_>, name: &str, content: &Content) {
        let name = Name { text: name, cache: None };
        match (content, &self.fault) {
            (Content::ShortSymbol(symbol), _) => {
                writer.symbol(name, symbol.spell(&mut Default::default()))
            }
            (Content::Symbol(text), _) => writer.symbol(name, &self.text[text.clone()]),
            (Content::Word(kind, len, word), _) => {
                writer.value(name, *kind, &word[..usize::from(*len)])
            }
            (Content::Value(kind, at), _) => writer.value(name, *kind, &self.bytes[at.clone()]),
            (Content::Fault, Some(error)) => writer.fail(error.clone()),
            _ => writer.null(name),
        }
    }
}

impl Record for Stage {
    #[inline(always)]
    fn table(&self) -> &str {
        self.table.as_str()
    }
}
