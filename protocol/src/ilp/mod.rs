//! ILP, the line protocol that servers without QWP take: a [`Block`]'s rows as one line each.
//!
//! ```
//! use qwp_protocol::{Message, ilp::Lines};
//!
//! let bytes = b"QWP1\x01\x00\x01\x00\x10\0\0\0\x01t\x01\x01\x01v\x05\x00\x2a\0\0\0\0\0\0\0";
//! let message = Message::decode(bytes, 0)?;
//! let mut out = Vec::new();
//! Lines::new(&message.blocks[0], &message.delta.symbols[..], 3).write_next(&mut out)?;
//! assert_eq!(out, b"t v=42i\n");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod field;
mod rules;

pub use rules::{Fault, LineError, MAX_VERSION, check, may_refuse};

/// A line that no server can parse. At the end of a request, it has the lines before it checked
/// and none of them stored. It shows in the server's log, so it says what it is for.
pub const END_OF_PROBE: &[u8] = b"qwp-sender-checks-rows-and-stores-none\n";

use crate::{Block, Column, ColumnType, Position, Symbols};

/// Writes the rows of one block as lines, in order.
#[derive(Debug)]
pub struct Lines<'a, S: ?Sized> {
    symbols: &'a S,
    version: u8,
    table: Vec<u8>,
    /// In the order of a line: symbols, and then other columns.
    cursors: Vec<Cursor<'a>>,
    rows_left: usize,
}

#[derive(Debug)]
struct Cursor<'a> {
    column: &'a Column<'a>,
    position: Position,
    /// `name=`, escaped.
    label: Vec<u8>,
    is_checked: bool,
    /// The value that is left out of a line, as a null is.
    null: Option<&'static [u8]>,
}

impl<'a, S: Symbols + ?Sized> Lines<'a, S> {
    /// Starts at the first row. `symbols` is the connection's dictionary.
    pub fn new(block: &'a Block<'a>, symbols: &'a S, version: u8) -> Self {
        let escaped = |name: &str, end: &[u8]| {
            let mut out = Vec::with_capacity(name.len() + 1);
            field::write_bare(&mut out, name);
            out.extend_from_slice(end);
            out
        };
        let cursor = |column: &'a Column<'a>| Cursor {
            column,
            position: Position::default(),
            label: escaped(column.name, b"="),
            is_checked: may_refuse(column.kind.ty, version),
            null: field::unspellable_null(column.kind.ty),
        };
        let mut cursors: Vec<_> = block.columns.iter().map(cursor).collect();
        cursors.sort_by_key(|it| it.column.kind.ty != ColumnType::Symbol);
        Self { symbols, version, table: escaped(block.table, b""), cursors, rows_left: block.rows }
    }

    /// Appends the next row's line, and says whether there was a row.
    ///
    /// A row that ILP cannot carry is stepped over, and leaves `out` as it was.
    pub fn write_next(&mut self, out: &mut Vec<u8>) -> Result<bool, LineError> {
        let Some(rows_left) = self.rows_left.checked_sub(1) else { return Ok(false) };
        self.rows_left = rows_left;

        let (start, version) = (out.len(), self.version);
        let (mut has_value, mut separator, mut error) = (false, b' ', None);
        let (mut time, mut left_out) = (None, None);
        out.extend_from_slice(&self.table);
        for Cursor { column, position, label, is_checked, null } in &mut self.cursors {
            let Some(bytes) = column.next_bytes(position) else { continue };
            if *is_checked && let Err(refused) = check(column.name, column.kind, bytes, version) {
                error.get_or_insert(refused);
            } else if column.name.is_empty() {
                time = Some((column.kind, bytes));
            } else if *null == Some(bytes) {
                left_out.get_or_insert((&*label, column.kind, bytes));
            } else if column.kind.ty == ColumnType::Symbol {
                let Some(text) = column.symbol(bytes, self.symbols) else { continue };
                out.push(b',');
                out.extend_from_slice(label);
                field::write_bare(out, text);
                has_value = true;
            } else {
                out.push(std::mem::replace(&mut separator, b','));
                out.extend_from_slice(label);
                field::write_value(out, column.kind, bytes, version);
                has_value = true;
            }
        }
        // A line must have a value.
        if !has_value && let Some((label, kind, bytes)) = left_out {
            out.push(b' ');
            out.extend_from_slice(label);
            field::write_value(out, kind, bytes, version);
            has_value = true;
        }
        if let Some((kind, bytes)) = time {
            out.push(b' ');
            field::write_time(out, kind, bytes, version);
        }
        out.push(b'\n');

        let error = error.or_else(|| (!has_value).then_some(LineError::NO_VALUE));
        error.map_or(Ok(true), |error| {
            out.truncate(start);
            Err(error)
        })
    }
}
