//! Writes messages: [`begin`], then [`delta`] if the flags ask for it, each [`block`], [`finish`].

use std::borrow::Borrow;

use crate::limits::{HEADER_LEN, VERSION};
use crate::{Block, Column, ColumnType, Flags, Kind, gorilla, varint};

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
    let len = (out.len() - start - HEADER_LEN) as u32;
    out[start + HEADER_LEN - 4..start + HEADER_LEN].copy_from_slice(&len.to_le_bytes());
}

/// Appends a dictionary section that defines the ids from `start` on.
pub fn delta<'s>(out: &mut Vec<u8>, start: u32, symbols: impl ExactSizeIterator<Item = &'s str>) {
    varint::write(out, start as usize);
    varint::write(out, symbols.len());
    symbols.for_each(|symbol| varint::write_str(out, symbol));
}

/// Appends a block. Columns that are all null are left out.
#[inline]
pub fn block<'a, C: Borrow<Column<'a>>>(
    out: &mut Vec<u8>,
    table: &str,
    rows: usize,
    columns: impl Iterator<Item = C> + Clone,
    gorilla: bool,
) {
    let columns = columns.filter(|column| column.borrow().count > 0);
    varint::write_str(out, table);
    varint::write(out, rows);
    let count = columns.clone().count();
    if count == 0 {
        return blank_columns(out, rows, gorilla);
    }
    varint::write(out, count);
    for column in columns.clone() {
        varint::write_str(out, column.borrow().name);
        out.push(column.borrow().kind.ty as u8);
    }
    columns.for_each(|column| column_data(out, column.borrow(), rows, gorilla));
}

impl Block<'_> {
    /// Appends this block, as [`block`] does.
    pub fn encode(&self, out: &mut Vec<u8>, gorilla: bool) {
        block(out, self.table, self.rows, self.columns.iter(), gorilla);
    }
}

/// Rows without any value go as a designated column of nulls, which asks for the server's clock.
#[cold]
fn blank_columns(out: &mut Vec<u8>, rows: usize, gorilla: bool) {
    let column = Column {
        name: "",
        kind: Kind::of(ColumnType::Timestamp),
        nulls: vec![0xFF; rows.div_ceil(8)].into(),
        count: 0,
        values: Default::default(),
        ends: Default::default(),
        dictionary: None,
    };
    out.extend_from_slice(&[1, 0, column.kind.ty as u8]);
    column_data(out, &column, rows, gorilla);
}

fn column_data(out: &mut Vec<u8>, column: &Column<'_>, rows: usize, gorilla: bool) {
    let Kind { ty, param } = column.kind;
    // Without a bitmap, the server would read the largest geohash of whole bytes as null.
    let has_bitmap = column.count < rows || (ty == ColumnType::GeoHash && param.is_multiple_of(8));
    out.push(has_bitmap.into());
    if has_bitmap {
        bitmap(out, &column.nulls, rows);
    }
    match ty {
        ColumnType::Boolean => {
            let pack = |eight: &[u8]| eight.iter().rfold(0, |byte, bit| byte << 1 | bit);
            return out.extend(column.values.chunks(8).map(pack));
        }
        ColumnType::Timestamp | ColumnType::TimestampNanos if gorilla => {
            let encoding = out.len();
            out.push(1);
            if gorilla::encode(&column.values, out) {
                return;
            }
            out[encoding] = 0;
        }
        ColumnType::Symbol => {
            if let Some(dictionary) = &column.dictionary {
                varint::write(out, dictionary.len());
                dictionary.iter().for_each(|symbol| varint::write_str(out, symbol));
            }
        }
        ColumnType::Varchar | ColumnType::Binary => {
            out.extend_from_slice(&[0; 4]);
            out.extend_from_slice(&column.ends);
        }
        ColumnType::GeoHash
        | ColumnType::Decimal64
        | ColumnType::Decimal128
        | ColumnType::Decimal256 => {
            out.push(param);
        }
        _ => {}
    }
    out.extend_from_slice(&column.values);
}

fn bitmap(out: &mut Vec<u8>, nulls: &[u8], rows: usize) {
    let end = out.len() + rows.div_ceil(8);
    out.extend_from_slice(nulls);
    out.resize(end, 0);
    if !rows.is_multiple_of(8) {
        out[end - 1] &= (1 << (rows % 8)) - 1;
    }
}
