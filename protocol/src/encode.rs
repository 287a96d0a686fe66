//! Writes messages: [`begin`], then [`delta`] if the flags ask for it, each [`block`], [`finish`].

use crate::limits::{HEADER_LEN, VERSION};
use crate::{Block, ColumnType, Flags, Kind, gorilla, varint};

pub(crate) const MAGIC: [u8; 4] = *b"QWP1";

/// Appends the header of a message of `blocks` blocks, and returns where it starts.
pub fn begin(out: &mut Vec<u8>, flags: Flags, blocks: u16) -> usize {
    let start = out.len();
    out.extend_from_slice(&MAGIC);
    out.extend_from_slice(&[VERSION, flags.to_byte()]);
    out.extend_from_slice(&blocks.to_le_bytes());
    out.extend_from_slice(&[0; 4]);
    start
}

/// Writes the length into the header that [`begin`] put at `start`.
pub fn finish(out: &mut [u8], start: usize) {
    finish_head(&mut out[start..], 0);
}

/// Like [`finish`], for a message that starts with `head` and has `more` bytes elsewhere.
pub fn finish_head(head: &mut [u8], more: usize) {
    let len = (head.len() - HEADER_LEN + more) as u32;
    head[HEADER_LEN - 4..HEADER_LEN].copy_from_slice(&len.to_le_bytes());
}

/// Appends a dictionary section that defines the ids from `start` on.
pub fn delta<'s>(out: &mut Vec<u8>, start: u32, symbols: impl ExactSizeIterator<Item = &'s str>) {
    varint::write(out, start as usize);
    varint::write(out, symbols.len());
    symbols.for_each(|symbol| varint::write_str(out, symbol));
}

/// A column to encode: a [`Column`](crate::Column), field for field, that owns nothing.
#[derive(Debug, Clone, Copy)]
#[expect(missing_docs, reason = "`Column` describes the fields")]
pub struct Source<'a> {
    pub name: &'a str,
    pub kind: Kind,
    pub nulls: &'a [u8],
    pub count: usize,
    pub values: &'a [u8],
    pub ends: &'a [u8],
    pub dictionary: Option<&'a [&'a str]>,
}

/// Appends a block. Columns that are all null are left out.
#[inline]
pub fn block<'a>(
    out: &mut Vec<u8>,
    table: &str,
    rows: usize,
    columns: impl Iterator<Item = Source<'a>> + Clone,
    gorilla: bool,
) {
    begin_block(out, table, rows);
    if columns.clone().all(|column| column.count == 0) {
        // Without rows, all that a block says is the unit of its table's time.
        let time = columns.clone().find(|column| rows == 0 && column.name.is_empty());
        let unit = time.map_or(ColumnType::Timestamp, |time| time.kind.ty);
        return blank_columns(out, rows, unit, gorilla);
    }
    let columns = columns.filter(|column| column.count > 0);
    schema(out, columns.clone());
    columns.for_each(|column| column_data(out, column, rows, gorilla));
}

/// Starts a block. Its [`schema`] comes next, and then the [`column_data`] of each column in that.
pub(crate) fn begin_block(out: &mut Vec<u8>, table: &str, rows: usize) {
    varint::write_str(out, table);
    varint::write(out, rows);
}

/// Appends the count of a block's columns, and their names and types.
fn schema<'a>(out: &mut Vec<u8>, columns: impl Iterator<Item = Source<'a>> + Clone) {
    varint::write(out, columns.clone().count());
    for column in columns {
        varint::write_str(out, column.name);
        out.push(column.kind.ty as u8);
    }
}

/// What comes before the [`column_data`] in block after block of the same columns.
#[derive(Debug, Default)]
pub struct BlockHead {
    /// The head of a block without rows.
    bytes: Vec<u8>,
    rows_at: usize,
}

impl BlockHead {
    /// Makes it the head of blocks with these `columns`, or else empty if there are none.
    pub fn set<'a>(&mut self, table: &str, columns: impl Iterator<Item = Source<'a>> + Clone) {
        self.bytes.clear();
        if columns.clone().next().is_some() {
            begin_block(&mut self.bytes, table, 0);
            self.rows_at = self.bytes.len() - 1;
            schema(&mut self.bytes, columns);
        }
    }

    /// Whether it is the head of no block, as the default is.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Makes it [empty](Self::is_empty).
    #[inline]
    pub fn clear(&mut self) {
        self.bytes.clear();
    }

    /// Starts a block of `rows` rows.
    #[inline(always)]
    pub fn write(&self, out: &mut Vec<u8>, rows: usize) {
        if rows < 0x80 {
            let rows_at = out.len() + self.rows_at;
            out.extend_from_slice(&self.bytes);
            out[rows_at] = rows as u8;
        } else {
            out.extend_from_slice(&self.bytes[..self.rows_at]);
            varint::write(out, rows);
            out.extend_from_slice(&self.bytes[self.rows_at + 1..]);
        }
    }
}

impl Block<'_> {
    /// Appends this block, as [`block`] does.
    pub fn encode(&self, out: &mut Vec<u8>, gorilla: bool) {
        let sources = self.columns.iter().map(|column| Source {
            name: column.name,
            kind: column.kind,
            nulls: &column.nulls,
            count: column.count,
            values: &column.values,
            ends: &column.ends,
            dictionary: column.dictionary.as_deref(),
        });
        block(out, self.table, self.rows, sources, gorilla);
    }
}

impl<'a> From<Source<'a>> for crate::Column<'a> {
    fn from(source: Source<'a>) -> Self {
        let Source { name, kind, count, .. } = source;
        let [nulls, values, ends] = [source.nulls, source.values, source.ends].map(Into::into);
        Self {
            name,
            kind,
            nulls,
            count,
            values,
            ends,
            dictionary: source.dictionary.map(Into::into),
        }
    }
}

/// Rows without any value go as a designated column of nulls, which asks for the server's clock.
#[cold]
pub(crate) fn blank_columns(out: &mut Vec<u8>, rows: usize, unit: ColumnType, gorilla: bool) {
    let (kind, nulls) = (Kind::of(unit), &vec![0xFF; rows.div_ceil(8)]);
    out.extend_from_slice(&[1, 0, kind.ty as u8]);
    let column =
        Source { name: "", kind, nulls, count: 0, values: &[], ends: &[], dictionary: None };
    column_data(out, column, rows, gorilla);
}

/// Appends the nulls and the values of a column in a block of `rows` rows.
#[inline(always)]
pub fn column_data(out: &mut Vec<u8>, column: Source<'_>, rows: usize, gorilla: bool) {
    let Kind { ty, param } = column.kind;
    // Without a bitmap, the server would read the largest geohash of whole bytes as null.
    let has_bitmap = column.count < rows || (ty == ColumnType::GeoHash && param.is_multiple_of(8));
    out.push(has_bitmap.into());
    if has_bitmap {
        bitmap(out, column.nulls, rows);
    }
    match ty {
        ColumnType::Boolean => {
            let pack = |eight: &[u8]| eight.iter().rfold(0, |byte, bit| byte << 1 | bit);
            return out.extend(column.values.chunks(8).map(pack));
        }
        ColumnType::Timestamp | ColumnType::TimestampNanos if gorilla => {
            return packed_times(out, column.values);
        }
        ColumnType::Symbol => {
            if let Some(dictionary) = column.dictionary {
                varint::write(out, dictionary.len());
                dictionary.iter().for_each(|symbol| varint::write_str(out, symbol));
            }
        }
        ColumnType::Varchar | ColumnType::Binary => {
            out.extend_from_slice(&[0; 4]);
            out.extend_from_slice(column.ends);
        }
        ColumnType::GeoHash
        | ColumnType::Decimal64
        | ColumnType::Decimal128
        | ColumnType::Decimal256 => {
            out.push(param);
        }
        _ => {}
    }
    out.extend_from_slice(column.values);
}

/// Whether a column of type `ty` that has no nulls, and no dictionary of its own, is just its values.
#[inline]
pub fn is_verbatim(ty: ColumnType, gorilla: bool) -> bool {
    use ColumnType::*;
    matches!(ty, Symbol | Byte | Short | Int | Long | Float | Double)
        || (ty.is_timestamp() && !gorilla)
}

/// Like [`column_data`], for a column that [`is_verbatim`]. Its values are the first `len` of `bytes`.
#[inline(always)]
pub fn verbatim_data(out: &mut Vec<u8>, bytes: &[u8], len: usize) {
    // As in `extend`, but the flag for nulls shares the move, which saves a one-row block 35 instructions.
    match bytes.first_chunk() {
        Some(&[a, b, c, d, e, f, g, h]) if len <= 8 => {
            let end = out.len() + 1 + len;
            out.extend_from_slice(&[0, a, b, c, d, e, f, g, h]);
            out.truncate(end);
        }
        _ => {
            out.push(0);
            out.extend_from_slice(&bytes[..len]);
        }
    }
}

/// Appends timestamps as a message with the Gorilla flag has them.
pub fn packed_times(out: &mut Vec<u8>, values: &[u8]) {
    let encoding = out.len();
    out.push(1);
    if !gorilla::encode(values, out) {
        out[encoding] = 0;
        out.extend_from_slice(values);
    }
}

/// Appends the first `len` of `bytes`. A block of one row is mostly single words and ids, whose
/// lengths no branch could predict, so those take one move of a fixed size.
#[inline(always)]
pub(crate) fn extend(out: &mut Vec<u8>, bytes: &[u8], len: usize) {
    match bytes.first_chunk::<8>() {
        Some(word) if len <= word.len() => {
            let end = out.len() + len;
            out.extend_from_slice(word);
            out.truncate(end);
        }
        _ => out.extend_from_slice(&bytes[..len]),
    }
}

fn bitmap(out: &mut Vec<u8>, nulls: &[u8], rows: usize) {
    let end = out.len() + rows.div_ceil(8);
    out.extend_from_slice(nulls);
    out.resize(end, 0);
    if !rows.is_multiple_of(8) {
        out[end - 1] &= (1 << (rows % 8)) - 1;
    }
}
