//! Views of columns in wire form, whether decoded or about to be encoded.

use std::borrow::Cow;
use std::sync::Arc;

use crate::{ColumnType, Kind, Row, Symbols, Value, varint};

/// Rows of one table.
#[derive(Debug, Clone)]
pub struct Block<'a> {
    /// The table's name.
    pub table: &'a str,
    /// How many rows.
    pub rows: usize,
    /// The columns. The one with an empty name is the designated timestamp.
    pub columns: Vec<Column<'a>>,
}

/// One column of a block.
///
/// Its methods expect fields that agree with each other, as those of a decoded column do.
#[derive(Debug, Clone)]
pub struct Column<'a> {
    /// Its name, empty for the designated timestamp.
    pub name: &'a str,
    /// Its type.
    pub kind: Kind,
    /// One bit a row, set for a null. Rows past its end are not null.
    pub nulls: Cow<'a, [u8]>,
    /// How many rows are not null.
    pub count: usize,
    /// Their values, as on the wire but for booleans (a byte each) and timestamps (never packed).
    pub values: Cow<'a, [u8]>,
    /// For text and binary, where each value ends, as little-endian `u32`s.
    pub ends: Cow<'a, [u8]>,
    /// The column's own symbols, if its ids are not the connection's.
    pub dictionary: Option<Arc<[&'a str]>>,
}

/// A place between two rows of a column. The default is the start.
#[derive(Debug, Clone, Copy, Default)]
pub struct Position {
    row: usize,
    index: usize,
    offset: usize,
}

impl<'a> Block<'a> {
    /// The rows, one at a time. `symbols` is the connection's dictionary.
    pub fn rows<'s>(&'s self, symbols: &'s (impl Symbols + ?Sized)) -> impl Iterator<Item = Row> {
        let mut positions = vec![Position::default(); self.columns.len()];
        (0..self.rows).map(move |_| {
            let mut row = Row::new(self.table);
            for (column, position) in self.columns.iter().zip(&mut positions) {
                match column.next_value(position, symbols) {
                    Some(Value::Timestamp(time)) if column.name.is_empty() => row.at = Some(time),
                    Some(value) => row.cells.push((column.name.to_owned(), value.into_owned())),
                    None => {}
                }
            }
            row
        })
    }
}

impl Block<'_> {
    /// The rows that are `wanted`, which has an entry for each.
    pub fn filter(&self, wanted: &[bool]) -> Block<'_> {
        let mut columns = Vec::with_capacity(self.columns.len());
        for column in &self.columns {
            let mut kept = Column::empty(column.name, column.kind);
            kept.dictionary.clone_from(&column.dictionary);
            let (mut position, mut row) = (Position::default(), 0);
            for &is_wanted in wanted {
                let bytes = column.next_bytes(&mut position);
                match bytes {
                    _ if !is_wanted => continue,
                    Some(bytes) => kept.push(|values| values.extend_from_slice(bytes)),
                    None => kept.set_null(row),
                }
                row += 1;
            }
            columns.push(kept);
        }
        let rows = wanted.iter().filter(|is_wanted| **is_wanted).count();
        Block { table: self.table, rows, columns }
    }
}

/// Building one, a row at a time.
impl<'a> Column<'a> {
    /// One without rows.
    pub fn empty(name: &'a str, kind: Kind) -> Self {
        let (nulls, values, ends) = Default::default();
        Self { name, kind, nulls, count: 0, values, ends, dictionary: None }
    }

    /// Gives its next row the value that `write` appends.
    #[inline]
    pub fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(self.values.to_mut());
        self.count += 1;
        if self.kind.ty.has_offsets() {
            self.ends.to_mut().extend((self.values.len() as u32).to_le_bytes());
        }
    }

    /// Makes its next row, which is `row`, null.
    pub fn set_null(&mut self, row: usize) {
        let nulls = self.nulls.to_mut();
        nulls.resize(row / 8 + 1, 0);
        nulls[row / 8] |= 1 << (row % 8);
    }
}

impl Column<'_> {
    /// Reads the row at `position` and steps past it. `None` is a null.
    #[inline]
    pub fn next_value<'s>(
        &'s self,
        position: &mut Position,
        symbols: &'s (impl Symbols + ?Sized),
    ) -> Option<Value<'s>> {
        let bytes = self.next_bytes(position)?;
        match self.kind.ty {
            ColumnType::Symbol => self.symbol(bytes, symbols).map(|it| Value::Symbol(it.into())),
            _ => Some(Value::read(self.kind, bytes)),
        }
    }

    /// Where each of its values ends in `values`, in order.
    pub fn value_ends(&self) -> impl Iterator<Item = usize> {
        (0..self.count).scan(Position::default(), |position, _| {
            *position = self.skip(*position, 1, 1);
            Some(position.offset)
        })
    }

    /// As [`Self::next_value`], but the value stays in wire form.
    #[inline]
    pub(crate) fn next_bytes(&self, position: &mut Position) -> Option<&[u8]> {
        if self.is_null(position.row) {
            position.row += 1;
            return None;
        }
        let start = position.offset;
        *position = self.skip(*position, 1, 1);
        Some(&self.values[start..position.offset])
    }

    /// The text of the symbol whose id is in `bytes`.
    #[inline]
    pub(crate) fn symbol<'s>(
        &'s self,
        bytes: &[u8],
        symbols: &'s (impl Symbols + ?Sized),
    ) -> Option<&'s str> {
        let (id, _) = varint::read(bytes)?;
        self.dictionary.as_ref().map_or_else(|| symbols.text(id), |own| own.text(id))
    }

    /// Whether `row` is null.
    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.get(row / 8).is_some_and(|byte| byte >> (row % 8) & 1 == 1)
    }

    /// The next `rows` rows as a column of their own, and the position behind them.
    pub(crate) fn slice(&self, from: Position, rows: usize) -> (Column<'_>, Position) {
        let nulls = self.shifted_nulls(from.row, rows);
        let count = rows - nulls.iter().map(|byte| byte.count_ones() as usize).sum::<usize>();
        let to = self.skip(from, rows, count);
        let ends = self.ends.as_chunks().0.get(from.index..to.index).unwrap_or_default();
        let rebased = |end: &[u8; 4]| (u32::from_le_bytes(*end) - from.offset as u32).to_le_bytes();
        let column = Column {
            name: self.name,
            kind: self.kind,
            nulls: nulls.into(),
            count,
            values: self.values[from.offset..to.offset].into(),
            ends: ends.iter().flat_map(rebased).collect(),
            dictionary: self.dictionary.clone(),
        };
        (column, to)
    }

    /// The bitmap of `rows` rows from `first` on.
    fn shifted_nulls(&self, first: usize, rows: usize) -> Vec<u8> {
        if self.nulls.is_empty() {
            return Vec::new();
        }
        let byte = |index| u16::from(self.nulls.get(first / 8 + index).copied().unwrap_or(0));
        let shifted = |index: usize| {
            let wanted = (1u16 << (rows - index * 8).min(8)) - 1;
            ((byte(index) | byte(index + 1) << 8) >> (first % 8) & wanted) as u8
        };
        (0..rows.div_ceil(8)).map(shifted).collect()
    }

    /// The position `rows` rows on, of which `count` are not null.
    #[inline]
    fn skip(&self, from: Position, rows: usize, count: usize) -> Position {
        let index = from.index + count;
        let offset = match (self.kind.width(), self.kind.ty) {
            (Some(width), _) => index * width,
            _ if count == 0 => from.offset,
            (_, ColumnType::Symbol) => {
                let mut last_bytes =
                    (from.offset..).zip(&self.values[from.offset..]).filter(|(_, b)| **b < 0x80);
                last_bytes.nth(count - 1).map_or(self.values.len(), |(offset, _)| offset + 1)
            }
            (_, ColumnType::DoubleArray) => (0..count).fold(from.offset, |offset, _| {
                offset + array_len(&self.values[offset..]).unwrap_or(0)
            }),
            _ => u32::from_le_bytes(self.ends.as_chunks().0[index - 1]) as usize,
        };
        Position { row: from.row + rows, index, offset }
    }
}

/// The size of the array that starts `bytes`, if its lengths and their product fit an `i32`.
pub(crate) fn array_len(bytes: &[u8]) -> Option<usize> {
    let (&rank, rest) = bytes.split_first()?;
    let shape = rest.get(..4 * usize::from(rank))?;
    let elements = shape.as_chunks().0.iter().try_fold(1u64, |elements, len| {
        Some(elements.saturating_mul(i32::from_le_bytes(*len).try_into().ok()?))
    })?;
    (i32::try_from(elements).ok()? as usize).checked_mul(8)?.checked_add(1 + shape.len())
}
