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

mod cursor;
mod field;
mod phrase;
mod rules;

pub use rules::{Fault, LineError, MAX_VERSION, check, may_refuse};

/// A line that no server can parse. At the end of a request, it has the lines before it checked
/// and none of them stored. It shows in the server's log, so it says what it is for.
pub const END_OF_PROBE: &[u8] = b"qwp-sender-checks-rows-and-stores-none\n";

use cursor::{Cursor, Line};
use phrase::Phrase;

use crate::{Block, ColumnType, Symbols};

/// Writes the rows of one block as lines, in order.
#[derive(Debug)]
pub struct Lines<'a, S: ?Sized> {
    table: Phrase,
    /// A line has symbols, then other fields, and then its time.
    symbols: Vec<Cursor<'a>>,
    fields: Vec<Cursor<'a>>,
    time: Option<Cursor<'a>>,
    line: Line<'a, S>,
    rows_left: usize,
}

impl<'a, S: Symbols + ?Sized> Lines<'a, S> {
    /// Starts at the first row. `symbols` is the connection's dictionary.
    pub fn new(block: &'a Block<'a>, symbols: &'a S, version: u8) -> Self {
        let mut lines = Self {
            table: Phrase::of_name(b"", block.table, b""),
            symbols: Vec::new(),
            fields: Vec::new(),
            time: None,
            line: Line { symbols, version, error: None, left_out: None },
            rows_left: block.rows,
        };
        for column in &block.columns {
            let cursor = Cursor::new(column, block.rows, version);
            match column.kind.ty {
                _ if column.name.is_empty() => lines.time = Some(cursor),
                ColumnType::Symbol => lines.symbols.push(cursor),
                _ => lines.fields.push(cursor),
            }
        }
        lines
    }

    /// Appends the next row's line, and says whether there was a row.
    ///
    /// A row that ILP cannot carry is stepped over, and leaves `out` as it was.
    #[inline]
    pub fn write_next(&mut self, out: &mut Vec<u8>) -> Result<bool, LineError> {
        let Some(rows_left) = self.rows_left.checked_sub(1) else { return Ok(false) };
        self.rows_left = rows_left;

        let (start, line) = (out.len(), &mut self.line);
        line.left_out = None;
        self.table.write(out);
        let symbols_start = out.len();
        for cursor in &mut self.symbols {
            cursor.write_next(out, line);
        }
        let fields_start = out.len();
        for cursor in &mut self.fields {
            cursor.write_next(out, line);
        }
        // A line must have a value.
        if out.len() == symbols_start {
            line.write_left_out(out);
        }
        let has_value = out.len() > symbols_start;
        if let Some(comma) = out.get_mut(fields_start) {
            *comma = b' ';
        }
        if let Some(cursor) = &mut self.time {
            cursor.write_next(out, line);
        }
        if line.error.is_some() || !has_value {
            out.truncate(start);
            return Err(line.error.take().unwrap_or(LineError::NO_VALUE));
        }
        out.push(b'\n');
        Ok(true)
    }
}
