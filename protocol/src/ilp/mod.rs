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
mod line;
mod phrase;
mod rules;

pub use rules::{Fault, LineError, MAX_VERSION, check, may_refuse};

/// A line that no server can parse. At the end of a request, it has the lines before it checked
/// and none of them stored. It shows in the server's log, so it says what it is for.
pub const END_OF_PROBE: &[u8] = b"qwp-sender-checks-rows-and-stores-none\n";

use cursor::{Cursor, write_left_out};
use line::Line;

use crate::{Block, ColumnType, Symbols};

/// Lines are spelt so many at a time, column by column, so that each type has a short loop of its own.
const BATCH: usize = 32;

/// Writes the rows of one block as lines, in order.
#[derive(Debug)]
pub struct Lines<'a, S: ?Sized> {
    dictionary: &'a S,
    version: u8,
    /// A line has its table, symbols, other fields, and then its time.
    table_len: usize,
    symbols: Vec<Cursor<'a>>,
    fields: Vec<Cursor<'a>>,
    time: Option<Cursor<'a>>,
    /// The lines of the latest rows, and how many of them are written.
    batch: Vec<Line<'a>>,
    written: usize,
    /// The rows behind those.
    rows_left: usize,
}

impl<'a, S: Symbols + ?Sized> Lines<'a, S> {
    /// Starts at the first row. `dictionary` is the connection's.
    pub fn new(block: &'a Block<'a>, dictionary: &'a S, version: u8) -> Self {
        let mut table = Vec::new();
        field::write_bare(&mut table, block.table);
        let batch = vec![Line::new(&table); block.rows.min(BATCH)];
        let mut lines = Self {
            dictionary,
            version,
            table_len: table.len(),
            symbols: Vec::new(),
            fields: Vec::new(),
            time: None,
            written: batch.len(),
            batch,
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
    #[inline(always)]
    pub fn write_next(&mut self, out: &mut Vec<u8>) -> Result<bool, LineError> {
        if self.written == self.batch.len() {
            self.spell_batch();
        }
        let Some(line) = self.batch.get_mut(self.written) else { return Ok(false) };
        self.written += 1;
        if let Some(error) = line.error.take() {
            return Err(*error);
        }
        out.extend_from_slice(line.bytes());
        out.push(b'\n');
        Ok(true)
    }

    #[inline(never)]
    fn spell_batch(&mut self) {
        self.batch.truncate(self.rows_left);
        self.rows_left -= self.batch.len();
        self.written = 0;

        let (lines, table_len) = (&mut self.batch[..], self.table_len);
        lines.iter_mut().for_each(|line| line.restart(table_len));
        for cursor in &mut self.symbols {
            cursor.write(lines, self.dictionary);
        }
        lines.iter_mut().for_each(Line::end_symbols);
        for cursor in &mut self.fields {
            cursor.write(lines, self.dictionary);
        }
        for line in &mut *lines {
            if line.len() == table_len {
                write_left_out(line, self.version);
            }
            line.end_fields();
        }
        if let Some(cursor) = &mut self.time {
            cursor.write(lines, self.dictionary);
        }
    }
}
