//! Goes through one column, and spells each value for its line.

use std::slice;

use super::field;
use super::phrase::{Phrase, SymbolPhrases, TimePhrase};
use super::rules::{LineError, check, may_refuse};
use crate::{Column, ColumnType, Position, Symbols, varint};

/// What the values of one line share.
#[derive(Debug)]
pub(super) struct Line<'a, S: ?Sized> {
    pub symbols: &'a S,
    pub version: u8,
    /// Why the first value that ILP cannot carry is refused.
    pub error: Option<LineError>,
    /// The first value that reads as null and so was left out, with its column.
    pub left_out: Option<(&'a Column<'a>, &'a [u8])>,
}

impl<S: ?Sized> Line<'_, S> {
    #[cold]
    pub fn write_left_out(&self, out: &mut Vec<u8>) {
        if let Some((column, bytes)) = self.left_out {
            label(column, b"=").write(out);
            field::write_value(out, column.kind, bytes, self.version);
        }
    }
}

#[derive(Debug)]
pub(super) struct Cursor<'a> {
    column: &'a Column<'a>,
    /// What comes before each value.
    label: Phrase,
    way: Way<'a>,
}

/// How a column's next value is found and spelt. All but the last are for the commonest columns,
/// if they have no nulls.
#[derive(Debug)]
#[repr(u8)]
enum Way<'a> {
    Symbols(&'a [u8], SymbolPhrases),
    BinaryDoubles(slice::Iter<'a, [u8; 8]>),
    Longs(slice::Iter<'a, [u8; 8]>),
    Times(slice::Iter<'a, [u8; 8]>, TimePhrase),
    Any { position: Position, is_checked: bool },
}

impl<'a> Cursor<'a> {
    pub fn new(column: &'a Column<'a>, rows: usize, version: u8) -> Self {
        let words = column.values.as_chunks().0.iter();
        let is_checked = may_refuse(column.kind.ty, version);
        let any = Way::Any { position: Position::default(), is_checked };
        let way = match column.kind.ty {
            _ if column.count < rows || column.dictionary.is_some() || is_checked => any,
            _ if column.name.is_empty() => Way::Times(words, TimePhrase::default()),
            ColumnType::Symbol => Way::Symbols(&column.values, SymbolPhrases::new(rows)),
            ColumnType::Double if version >= 2 => Way::BinaryDoubles(words),
            ColumnType::Long if !words.as_slice().contains(&i64::MIN.to_le_bytes()) => {
                Way::Longs(words)
            }
            _ => any,
        };
        let mark = if matches!(way, Way::BinaryDoubles(_)) { field::DOUBLE } else { b"" };
        Self { column, label: label(column, &[b"=", mark].concat()), way }
    }

    /// Appends the next row's value, if it has one.
    #[inline(always)]
    pub fn write_next<S: Symbols + ?Sized>(&mut self, out: &mut Vec<u8>, line: &mut Line<'a, S>) {
        match &mut self.way {
            Way::Symbols(ids, phrases) => {
                let Some((id, len)) = varint::read(ids) else { return };
                *ids = &ids[len..];
                phrases.write(out, id, &self.label, line.symbols);
            }
            Way::BinaryDoubles(words) => {
                let Some(word) = words.next() else { return };
                self.label.write(out);
                out.extend_from_slice(word);
            }
            Way::Longs(words) => {
                let Some(word) = words.next() else { return };
                self.label.write(out);
                field::write_integer(out, i64::from_le_bytes(*word), b"i");
            }
            Way::Times(words, phrase) => {
                let Some(word) = words.next() else { return };
                let (ticks, unit) = field::time(self.column.kind, word, line.version);
                phrase.write(out, ticks);
                out.extend(unit);
            }
            Way::Any { position, is_checked } => {
                let Some(bytes) = self.column.next_bytes(position) else { return };
                let is_checked = *is_checked;
                self.write_any(out, bytes, is_checked, line);
            }
        }
    }

    #[inline(never)]
    fn write_any<S: Symbols + ?Sized>(
        &self,
        out: &mut Vec<u8>,
        bytes: &'a [u8],
        is_checked: bool,
        line: &mut Line<'a, S>,
    ) {
        let (column, version) = (self.column, line.version);
        if is_checked && let Err(refused) = check(column.name, column.kind, bytes, version) {
            line.error.get_or_insert(refused);
        } else if column.name.is_empty() {
            let (ticks, unit) = field::time(column.kind, bytes, version);
            out.push(b' ');
            field::write_integer(out, ticks, unit.as_slice());
        } else if field::unspellable_null(column.kind.ty) == Some(bytes) {
            line.left_out.get_or_insert((column, bytes));
        } else if column.kind.ty != ColumnType::Symbol {
            self.label.write(out);
            field::write_value(out, column.kind, bytes, version);
        } else if let Some(text) = column.symbol(bytes, line.symbols) {
            self.label.write(out);
            field::write_bare(out, text);
        }
    }
}

fn label(column: &Column<'_>, after: &[u8]) -> Phrase {
    Phrase::of_name(b",", column.name, after)
}
