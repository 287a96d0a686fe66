//! Goes through one column, and spells each value in its line.

use super::field;
use super::line::Line;
use super::phrase::{Phrase, SymbolPhrases, TimePhrase};
use super::rules::{LineError, check, may_refuse};
use crate::{Column, ColumnType, Position, Symbols};

#[derive(Debug)]
pub(super) struct Cursor<'a> {
    column: &'a Column<'a>,
    version: u8,
    /// What comes before each value.
    label: Vec<u8>,
    way: Way<'a>,
}

/// How a column's next values are found and spelt. All but the last are for the commonest columns,
/// if they have no nulls.
#[derive(Debug)]
enum Way<'a> {
    Symbols(&'a [u8], SymbolPhrases),
    BinaryDoubles(&'a [[u8; 8]], Phrase),
    Longs(&'a [[u8; 8]], Phrase),
    Times(&'a [[u8; 8]], TimePhrase),
    Any(Position),
}

impl<'a> Cursor<'a> {
    pub fn new(column: &'a Column<'a>, rows: usize, version: u8) -> Self {
        let (ty, words, label) = (column.kind.ty, column.values.as_chunks().0, label_of(column));
        let is_spellable = |word: &[u8; 8]| field::unspellable_null(ty) != Some(word);
        let way = match ty {
            _ if column.count < rows || column.dictionary.is_some() => None,
            _ if may_refuse(ty, version) => None,
            _ if column.name.is_empty() => Some(Way::Times(words, TimePhrase::default())),
            ColumnType::Symbol => Some(Way::Symbols(&column.values, SymbolPhrases::new(rows))),
            ColumnType::Double if version >= 2 => {
                Phrase::of(&[&label, field::DOUBLE]).map(|label| Way::BinaryDoubles(words, label))
            }
            ColumnType::Long if words.iter().all(is_spellable) => {
                Phrase::of(&[&label]).map(|label| Way::Longs(words, label))
            }
            _ => None,
        };
        Self { column, version, label, way: way.unwrap_or(Way::Any(Position::default())) }
    }

    /// Appends to each of `lines` the next row's value, if that has one.
    #[inline(never)]
    pub fn write(&mut self, lines: &mut [Line<'a>], symbols: &(impl Symbols + ?Sized)) {
        let Self { column, version, ref label, .. } = *self;
        let count = lines.len();
        let next_words = |words: &mut &'a [[u8; 8]]| words.split_off(..count).unwrap_or_default();
        match &mut self.way {
            Way::Symbols(ids, phrases) => *ids = phrases.write(lines, ids, label, symbols),
            Way::BinaryDoubles(words, label) => {
                for (line, word) in lines.iter_mut().zip(next_words(words)) {
                    line.append(|room| label.write_with(room, &[word]));
                }
            }
            Way::Longs(words, label) => {
                for (line, word) in lines.iter_mut().zip(next_words(words)) {
                    let mut digits = itoa::Buffer::new();
                    let digits = digits.format(i64::from_le_bytes(*word)).as_bytes();
                    line.append(|room| label.write_with(room, &[digits, b"i"]));
                }
            }
            Way::Times(words, phrase) => {
                let (factor, unit) = field::time_unit(column.kind, version);
                for (line, word) in lines.iter_mut().zip(next_words(words)) {
                    phrase.write(line, i64::from_le_bytes(*word).saturating_mul(factor), unit);
                }
            }
            Way::Any(position) => {
                for line in lines {
                    if let Some(bytes) = column.next_bytes(position) {
                        write_any(line, column, label, bytes, version, symbols);
                    }
                }
            }
        }
    }
}

fn write_any<'a>(
    line: &mut Line<'a>,
    column: &'a Column<'a>,
    label: &[u8],
    bytes: &'a [u8],
    version: u8,
    symbols: &(impl Symbols + ?Sized),
) {
    let kind = column.kind;
    if may_refuse(kind.ty, version)
        && let Err(refused) = check(column.name, kind, bytes, version)
    {
        line.fail(refused);
    } else if column.name.is_empty() {
        line.extend(|out| field::write_time(out, kind, bytes, version));
    } else if field::unspellable_null(kind.ty) == Some(bytes) {
        line.left_out.get_or_insert((column, bytes));
    } else if kind.ty != ColumnType::Symbol {
        line.extend(|out| {
            out.extend_from_slice(label);
            field::write_value(out, kind, bytes, version);
        });
    } else if let Some(text) = column.symbol(bytes, symbols) {
        line.extend(|out| field::write_symbol(out, label, text));
    }
}

/// A line must have a value. So one that has none gets the first that was left out, or else fails.
#[cold]
pub(super) fn write_left_out(line: &mut Line<'_>, version: u8) {
    match line.left_out {
        Some((column, bytes)) => line.extend(|out| {
            out.extend(label_of(column));
            field::write_value(out, column.kind, bytes, version);
        }),
        None => line.fail(LineError::NO_VALUE),
    }
}

fn label_of(column: &Column<'_>) -> Vec<u8> {
    let mut label = Vec::with_capacity(column.name.len() + 2);
    label.push(b',');
    field::write_bare(&mut label, column.name);
    label.push(b'=');
    label
}
