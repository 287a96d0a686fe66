//! Writes the cells of the open row. This is the hot path: with a literal name, a predicted column
//! costs a few comparisons and a store.

use bumpalo::Bump;
use qwp_protocol::limits::MAX_MESSAGE_LEN;
use qwp_protocol::varint::{self, Short};
use qwp_protocol::{ColumnType, Kind, Timestamp};

use crate::buffer::rules::check::TIME_LEN;
use crate::buffer::storage::column::Column;
use crate::buffer::storage::columns::{CachedPosition, Columns, Name, TIME};
use crate::buffer::storage::draft::Draft;
use crate::buffer::storage::table::Table;
use crate::buffer::symbols::cache::ShortSymbol;
use crate::buffer::symbols::interner::Interner;
use crate::error::Error;

/// The progress of the open row. It travels with the row, so that it can live in registers.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Cursor {
    /// The column to try first: the one behind the last.
    pub(in crate::buffer) next: usize,
    /// The row's share of [`Pending::bytes`](crate::Pending::bytes) so far.
    pub(in crate::buffer) bytes: usize,
}

impl Cursor {
    pub const START: Self = Self { next: TIME + 1, bytes: 0 };

    /// The row's whole share of the pending bytes, once it ends with `time`.
    #[inline(always)]
    pub(in crate::buffer) fn row_bytes(self, time: Option<Timestamp>) -> usize {
        self.bytes + time.map_or(0, |_| TIME_LEN)
    }
}

pub(crate) struct CellWriter<'a> {
    pub(in crate::buffer) table: &'a mut Table,
    pub(in crate::buffer) draft: &'a mut Draft,
    pub(in crate::buffer) symbols: &'a Interner,
    pub(in crate::buffer) cursor: &'a mut Cursor,
}

impl CellWriter<'_> {
    #[inline(always)]
    pub fn reborrow(&mut self) -> CellWriter<'_> {
        CellWriter {
            table: self.table,
            draft: self.draft,
            symbols: self.symbols,
            cursor: self.cursor,
        }
    }

    /// Lends itself to `write`, which is not inlined, in a way that leaves the cursor in registers.
    #[inline(always)]
    pub(in crate::buffer) fn apart<T>(self, write: impl FnOnce(CellWriter<'_>) -> T) -> T {
        let mut cursor = *self.cursor;
        let Self { table, draft, symbols, .. } = self;
        let output = write(CellWriter { table, draft, symbols, cursor: &mut cursor });
        *self.cursor = cursor;
        output
    }

    /// Whether the column `name` is of numbers: in the table if that is known, or else in the
    /// pending rows.
    #[cfg(feature = "serde")]
    pub fn holds_numbers(&self, name: &str) -> bool {
        let columns = self.table.columns();
        let column = columns.find(name).map(|position| &columns.list[position]);
        let kind = column
            .and_then(|column| column.target.kind().or(column.is_used().then_some(column.kind)));
        kind.is_some_and(|kind| kind.ty.is_integer() || kind.ty.is_float())
    }

    /// Writes a value that is in wire form.
    #[inline(always)]
    pub fn value(mut self, name: Name<'_>, kind: Kind, bytes: &[u8]) {
        if !self.try_predicted(name, kind, bytes, bytes.len(), counted(kind, bytes.len())) {
            *self.cursor = value_by_name(
                self.table,
                self.draft,
                *self.cursor,
                name.text,
                name.cache,
                kind,
                bytes,
            );
        }
    }

    /// Writes a value whose wire form is the `len` bytes that `fill` provides.
    pub fn value_with(self, name: Name<'_>, kind: Kind, len: usize, fill: impl FnOnce(&mut [u8])) {
        fill_by_name(self.table, self.draft, self.cursor, name, kind, len, fill);
    }

    #[inline(always)]
    pub fn symbol(mut self, name: Name<'_>, text: &str) {
        let cached =
            ShortSymbol::of(text.as_bytes()).and_then(|short| self.symbols.find_cached(&short));
        if let Some((id, len)) = cached.map(Short::padded)
            && self.try_predicted(name, SYMBOL, &id, len, 1 + text.len())
        {
            return;
        }
        let Self { table, draft, symbols, cursor } = self;
        // Before the column is looked for, so that the index is fetched while the cache still is.
        let id = cached.or_else(|| symbols.look_up(text));
        *cursor = symbol_by_name(table, draft, *cursor, name.text, name.cache, text, id);
    }

    #[inline(always)]
    pub fn null(self, name: Name<'_>) {
        let Self { table, draft, cursor, .. } = self;
        let is_written = table.edit(
            #[inline(always)]
            |arena, columns| {
                columns.predicted(cursor.next, name, None).map(|it| it.push_null(arena)).is_some()
            },
        );
        match is_written {
            true => cursor.next += 1,
            false => *cursor = null_by_name(table, draft, *cursor, name.text, name.cache),
        }
    }

    /// Dooms the row.
    #[inline(always)]
    pub fn fail(self, error: Error) {
        self.draft.fail(error);
    }

    #[cfg(feature = "serde")]
    #[inline(always)]
    pub fn has_failed(&self) -> bool {
        self.draft.error.is_some()
    }

    /// The row's fault, for a caller who will doom the row with a fuller one.
    #[cfg(feature = "serde")]
    #[cold]
    pub fn take_fault(&mut self) -> Option<Error> {
        self.draft.error.take()
    }

    /// Writes the first `len` of `bytes`, if this is the predicted column and it has room.
    #[inline(always)]
    fn try_predicted(
        &mut self,
        name: Name<'_>,
        kind: Kind,
        bytes: &[u8],
        len: usize,
        counted: usize,
    ) -> bool {
        let next = self.cursor.next;
        let is_written = self.table.edit(
            #[inline(always)]
            |arena, columns| match columns.predicted(next, name, Some(kind)) {
                Some(column) => column.try_push(arena, kind, bytes, len),
                None => false,
            },
        );
        if is_written {
            *self.cursor = Cursor { next: next + 1, bytes: self.cursor.bytes + counted };
        }
        is_written
    }
}

pub(in crate::buffer) const SYMBOL: Kind = Kind::of(ColumnType::Symbol);

#[inline(always)]
fn counted(kind: Kind, len: usize) -> usize {
    len + if kind.ty.has_offsets() { 4 } else { 0 }
}

// The general paths take everything by value and in parts. A struct, or a reference to the cursor,
// would have to be built in memory on the fast path too.

#[cold]
#[inline(never)]
fn value_by_name(
    table: &mut Table,
    draft: &mut Draft,
    mut cursor: Cursor,
    text: &str,
    cache: Option<&CachedPosition>,
    kind: Kind,
    bytes: &[u8],
) -> Cursor {
    // Most values are one word, which needs no call to copy.
    let fill = |spare: &mut [u8]| match (<&mut [u8; 8]>::try_from(&mut *spare), bytes.try_into()) {
        (Ok(spare), Ok(word)) => *spare = word,
        _ => spare.copy_from_slice(bytes),
    };
    fill_by_name(table, draft, &mut cursor, Name { text, cache }, kind, bytes.len(), fill);
    cursor
}

#[inline(always)]
fn fill_by_name(
    table: &mut Table,
    draft: &mut Draft,
    cursor: &mut Cursor,
    name: Name<'_>,
    kind: Kind,
    len: usize,
    fill: impl FnOnce(&mut [u8]),
) {
    table.edit(|arena, columns| {
        let Some(column) = claim(arena, columns, draft, cursor, name, Some(kind)) else { return };
        cursor.bytes += counted(kind, len);
        if is_worth_copying(cursor) {
            column.push(arena, kind, len, fill);
        }
    });
}

#[cold]
#[inline(never)]
fn symbol_by_name(
    table: &mut Table,
    draft: &mut Draft,
    mut cursor: Cursor,
    text: &str,
    cache: Option<&CachedPosition>,
    symbol: &str,
    id: Option<Short>,
) -> Cursor {
    table.edit(|arena, columns| {
        let name = Name { text, cache };
        let Some(column) = claim(arena, columns, draft, &mut cursor, name, Some(SYMBOL)) else {
            return;
        };
        cursor.bytes += varint::len(symbol.len()) + symbol.len();
        if id.is_none() && is_worth_copying(&cursor) {
            draft.defer_symbol(cursor.next - 1, symbol);
        }
        column.push_symbol(arena, id.unwrap_or(Short::new(0)));
    });
    cursor
}

#[cold]
#[inline(never)]
fn null_by_name(
    table: &mut Table,
    draft: &mut Draft,
    mut cursor: Cursor,
    text: &str,
    cache: Option<&CachedPosition>,
) -> Cursor {
    table.edit(|arena, columns| {
        if let Some(column) = claim(arena, columns, draft, &mut cursor, Name { text, cache }, None)
        {
            column.push_null(arena);
        }
    });
    cursor
}

/// A row past the largest message is refused for its size, so its values need not be held.
#[inline(always)]
fn is_worth_copying(cursor: &Cursor) -> bool {
    cursor.bytes <= MAX_MESSAGE_LEN
}

/// The column for this cell, filled up to the open row. `None` leaves the fault in the draft.
#[inline(always)]
fn claim<'c, 'a>(
    arena: &'a Bump,
    columns: &'c mut Columns<'a>,
    draft: &mut Draft,
    cursor: &mut Cursor,
    name: Name<'_>,
    kind: Option<Kind>,
) -> Option<&'c mut Column<'a>> {
    if draft.error.is_some() {
        return None;
    }
    let opened = columns.open(arena, draft, name, kind, cursor.next);
    let position = opened.map_err(|error| draft.fail(error.in_column(name.text))).ok()?;
    cursor.next = position + 1;
    Some(&mut columns.list[position])
}
