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
mod phrase;
mod rules;

pub use rules::{Fault, LineError, MAX_VERSION, check, may_refuse};

/// A line that no server can parse. At the end of a request, it has the lines before it checked
/// and none of them stored. It shows in the server's log, so it says what it is for.
pub const END_OF_PROBE: &[u8] = b"qwp-sender-checks-rows-and-stores-none\n";

use phrase::{Phrase, SymbolPhrases};

use crate::{Block, Column, ColumnType, Position, Symbols, varint};

/// Writes the rows of one block as lines, in order.
#[derive(Debug)]
pub struct Lines<'a, S: ?Sized> {
    symbols: &'a S,
    version: u8,
    table: Phrase,
    /// In the order of a line: symbols, and then other columns.
    cursors: Vec<Cursor<'a>>,
    rows_left: usize,
}

#[derive(Debug)]
struct Cursor<'a> {
    column: &'a Column<'a>,
    /// `,name=`, escaped.
    label: Phrase,
    way: Way<'a>,
}

/// How a column's next value is found and spelt. All but the last are for the commonest columns,
/// if they have no nulls.
#[derive(Debug)]
enum Way<'a> {
    Symbols(&'a [u8], SymbolPhrases),
    BinaryDoubles(std::slice::Iter<'a, [u8; 8]>),
    Times(std::slice::Iter<'a, [u8; 8]>),
    Any {
        position: Position,
        is_checked: bool,
        /// The value that is left out of a line, as a null is.
        null: Option<&'static [u8]>,
    },
}

impl<'a> Cursor<'a> {
    fn new(column: &'a Column<'a>, rows: usize, version: u8) -> Self {
        let (ty, words) = (column.kind.ty, column.values.as_chunks().0.iter());
        let is_checked = may_refuse(ty, version);
        let way = match ty {
            _ if column.count < rows || column.dictionary.is_some() || is_checked => None,
            _ if column.name.is_empty() => Some(Way::Times(words)),
            ColumnType::Symbol => Some(Way::Symbols(&column.values, SymbolPhrases::new(rows))),
            ColumnType::Double if version >= 2 => Some(Way::BinaryDoubles(words)),
            _ => None,
        };
        let null = field::unspellable_null(ty);
        let way = way.unwrap_or(Way::Any { position: Position::default(), is_checked, null });
        Self { column, label: Phrase::of_name(b",", column.name, b"="), way }
    }
}

impl<'a, S: Symbols + ?Sized> Lines<'a, S> {
    /// Starts at the first row. `symbols` is the connection's dictionary.
    pub fn new(block: &'a Block<'a>, symbols: &'a S, version: u8) -> Self {
        let cursors = block.columns.iter().map(|column| Cursor::new(column, block.rows, version));
        let mut cursors = Vec::from_iter(cursors);
        cursors.sort_by_key(|cursor| cursor.column.kind.ty != ColumnType::Symbol);
        let table = Phrase::of_name(b"", block.table, b"");
        Self { symbols, version, table, cursors, rows_left: block.rows }
    }

    /// Appends the next row's line, and says whether there was a row.
    ///
    /// A row that ILP cannot carry is stepped over, and leaves `out` as it was.
    pub fn write_next(&mut self, out: &mut Vec<u8>) -> Result<bool, LineError> {
        let Some(rows_left) = self.rows_left.checked_sub(1) else { return Ok(false) };
        self.rows_left = rows_left;

        let (start, version) = (out.len(), self.version);
        let (mut error, mut time, mut left_out) = (None, None, None);
        self.table.write(out);
        let (symbols_start, mut fields_start) = (out.len(), None);
        for Cursor { column, label, way } in &mut self.cursors {
            match way {
                Way::Symbols(ids, phrases) => {
                    let Some((id, len)) = varint::read(ids) else { continue };
                    *ids = &ids[len..];
                    phrases.write(out, id, label, self.symbols);
                }
                Way::BinaryDoubles(words) => {
                    let Some(word) = words.next() else { continue };
                    fields_start.get_or_insert(out.len());
                    label.write(out);
                    field::write_binary_double(out, word);
                }
                Way::Times(words) => time = words.next().map(|word| (column.kind, &word[..])),
                Way::Any { position, is_checked, null } => {
                    let Some(bytes) = column.next_bytes(position) else { continue };
                    if *is_checked
                        && let Err(refused) = check(column.name, column.kind, bytes, version)
                    {
                        error.get_or_insert(refused);
                    } else if column.name.is_empty() {
                        time = Some((column.kind, bytes));
                    } else if *null == Some(bytes) {
                        left_out.get_or_insert((&*label, column.kind, bytes));
                    } else if column.kind.ty == ColumnType::Symbol {
                        let Some(text) = column.symbol(bytes, self.symbols) else { continue };
                        label.write(out);
                        field::write_bare(out, text);
                    } else {
                        fields_start.get_or_insert(out.len());
                        label.write(out);
                        field::write_value(out, column.kind, bytes, version);
                    }
                }
            }
        }
        // A line must have a value.
        if let Some((label, kind, bytes)) = left_out.filter(|_| out.len() == symbols_start) {
            fields_start = Some(out.len());
            label.write(out);
            field::write_value(out, kind, bytes, version);
        }
        if let Some(comma) = fields_start {
            out[comma] = b' ';
        }
        if let Some(error) = error.or((out.len() == symbols_start).then_some(LineError::NO_VALUE)) {
            out.truncate(start);
            return Err(error);
        }
        if let Some((kind, bytes)) = time {
            out.push(b' ');
            field::write_time(out, kind, bytes, version);
        }
        out.push(b'\n');
        Ok(true)
    }
}
