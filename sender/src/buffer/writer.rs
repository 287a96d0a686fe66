//! Writes the cells of the open row. This is the hot path: with a literal name, a predicted column
//! costs a few comparisons and a store.

use bumpalo::Bump;
use qwp_protocol::limits::MAX_MESSAGE_LEN;
use qwp_protocol::varint::{self, Short};
use qwp_protocol::{ColumnType, Kind};

use super::column::Column;
use super::columns::{CachedPosition, Columns, TIME};
use super::draft::Draft;
use super::interner::Interner;
use super::table::Table;
use crate::Error;

/// A column's name, with the place where a handle caches its position.
#[derive(Debug, Clone, Copy)]
pub struct Name<'a> {
    pub(crate) text: &'a str,
    pub(crate) cache: Option<&'a CachedPosition>,
}

/// The progress of the open row. It travels with the row, so that it can live in registers.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Cursor {
    /// The column to try first: the one behind the last.
    next: usize,
    /// The row's share of [`Pending::bytes`](crate::Pending::bytes) so far.
    pub(super) bytes: usize,
}

impl Cursor {
    pub const START: Self = Self { next: TIME + 1, bytes: 0 };
}

pub(crate) struct Writer<'a> {
    pub(super) table: &'a mut Table,
    pub(super) draft: &'a mut Draft,
    pub(super) symbols: &'a Interner,
    pub(super) cursor: &'a mut Cursor,
}

impl Writer<'_> {
    #[inline(always)]
    pub fn reborrow(&mut self) -> Writer<'_> {
        Writer { table: self.table, draft: self.draft, symbols: self.symbols, cursor: self.cursor }
    }

    /// Writes a value of `len` bytes, which `fill` provides.
    #[inline(always)]
    pub fn value(self, name: Name<'_>, kind: Kind, len: usize, fill: impl FnOnce(&mut [u8])) {
        let Self { table, draft, cursor, .. } = self;
        table.edit(
            #[inline(always)]
            |arena, columns| {
                if let Some(column) = claim(arena, columns, draft, cursor, name, Some(kind)) {
                    cursor.bytes += len + if kind.ty.has_offsets() { 4 } else { 0 };
                    if kind.width().is_some() || is_worth_copying(cursor) {
                        column.push(arena, kind, len, fill);
                    }
                }
            },
        );
    }

    #[inline(always)]
    pub fn symbol(self, name: Name<'_>, text: &str) {
        let Self { table, draft, symbols, cursor } = self;
        let id = symbols.find(text);
        table.edit(
            #[inline(always)]
            |arena, columns| {
                if let Some(column) =
                    claim(arena, columns, draft, cursor, name, Some(Kind::of(ColumnType::Symbol)))
                {
                    cursor.bytes +=
                        text.len() + if text.len() < 0x80 { 1 } else { varint::len(text.len()) };
                    if id.is_none() && is_worth_copying(cursor) {
                        draft.defer_symbol(cursor.next - 1, text);
                    }
                    column.push_symbol(arena, id.unwrap_or(Short::new(0)));
                }
            },
        );
    }

    #[inline(always)]
    pub fn null(self, name: Name<'_>) {
        let Self { table, draft, cursor, .. } = self;
        table.edit(
            #[inline(always)]
            |arena, columns| {
                if let Some(column) = claim(arena, columns, draft, cursor, name, None) {
                    column.fill_nulls(arena, column.filled + 1);
                }
            },
        );
    }

    /// Dooms the row.
    #[inline(always)]
    pub fn fail(self, error: Error) {
        self.draft.fail(error);
    }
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
    let mut position = cursor.next;
    let is_predicted = columns.list.get(position).is_some_and(
        #[inline(always)]
        |column| {
            column.label.is(name.text)
                && kind.is_none_or(|kind| column.kind == kind)
                && column.filled == columns.rows
        },
    );
    if is_predicted {
        cursor.next = position + 1;
        return Some(&mut columns.list[position]);
    }
    position = claim_by_name(arena, columns, draft, name.text, name.cache, kind, position)?;
    cursor.next = position + 1;
    Some(&mut columns.list[position])
}

/// Takes the name in parts, since a struct would be built in memory on the fast path too.
#[cold]
#[inline(never)]
fn claim_by_name<'a>(
    arena: &'a Bump,
    columns: &mut Columns<'a>,
    draft: &mut Draft,
    text: &str,
    cache: Option<&CachedPosition>,
    kind: Option<Kind>,
    predicted: usize,
) -> Option<usize> {
    if draft.error.is_some() {
        return None;
    }
    let opened = columns.open(arena, draft, Name { text, cache }, kind, predicted);
    opened.map_err(|error| draft.fail(error.in_column(text))).ok()
}
