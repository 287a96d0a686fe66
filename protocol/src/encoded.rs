//! Finds the columns of an encoded block without decoding it.
//!
//! This is for blocks that come from our encoder or have passed the decoder, with the ids of a
//! connection's dictionary. It checks only what it needs in order not to panic.

use std::ops::Range;

use crate::block::array_len;
use crate::{ColumnType, Kind, gorilla, varint};

/// The rows of the block in `bytes`, if its columns end where it does and its symbol ids are below
/// `symbols`. That finds an encoder's slips at a fraction of the cost of decoding, but reads no
/// other values. `gorilla` is its message's flag.
pub fn check_block(bytes: &[u8], gorilla: bool, symbols: u32) -> Option<usize> {
    let mut block = EncodedBlock::expecting(bytes, gorilla, None)?;
    while !block.is_at_end() {
        let column = block.next_column()?;
        if column.kind.ty == ColumnType::Symbol
            && column.count > 0
            && varint::survey(column.values, column.count)?.1 >= symbols
        {
            return None;
        }
    }
    block.rest().is_empty().then_some(block.rows)
}

/// Finds the timestamps of a block in a message without the Gorilla flag. For each such column it
/// calls `each` with the range of its values, which [`packed_times`](crate::encode::packed_times) can replace. After
/// `None` the block was malformed.
pub fn find_times(bytes: &[u8], mut each: impl FnMut(Range<usize>)) -> Option<()> {
    let mut block = EncodedBlock::expecting(bytes, false, None)?;
    while !block.is_at_end() {
        let column = block.next_column()?;
        if column.kind.ty.is_timestamp() {
            let end = bytes.len() - block.rest().len();
            each(end - column.values.len()..end);
        }
    }
    Some(())
}

/// The name and the type of each column of the block in `bytes`.
#[inline]
pub(crate) fn columns_of(mut bytes: &[u8]) -> Option<impl Iterator<Item = (&[u8], ColumnType)>> {
    take_name(&mut bytes)?;
    take_count(&mut bytes)?;
    Some((0..take_count(&mut bytes)?).map_while(move |_| {
        Some((take_name(&mut bytes)?, ColumnType::from_code(*bytes.split_off_first()?)?))
    }))
}

/// A block in wire form.
#[derive(Debug, Clone)]
pub(crate) struct EncodedBlock<'a> {
    pub table: &'a [u8],
    pub rows: usize,
    /// The count of its columns, and their names and types.
    pub schema: &'a [u8],
    /// Whether that is the likely one.
    pub is_as_expected: bool,
    /// What it has yet to pass of the names and types, and of the values.
    headers: &'a [u8],
    data: &'a [u8],
    gorilla: bool,
}

/// A column of an [`EncodedBlock`].
#[derive(Debug)]
pub(crate) struct EncodedColumn<'a> {
    pub name: &'a [u8],
    pub kind: Kind,
    pub nulls: &'a [u8],
    pub count: usize,
    /// For text and binary, where each value ends.
    pub ends: &'a [u8],
    pub values: &'a [u8],
    /// Whether `values` are timestamps that Gorilla has packed.
    pub is_packed: bool,
}

impl<'a> EncodedBlock<'a> {
    /// `bytes` must be just the block. `gorilla` is its message's flag. If it has the `likely`
    /// schema, that need not be read to find its end.
    #[inline]
    pub fn expecting(mut bytes: &'a [u8], gorilla: bool, likely: Option<&[u8]>) -> Option<Self> {
        let (table, rows) = (take_name(&mut bytes)?, take_count(&mut bytes)?);
        let schema = bytes;
        let columns = take_count(&mut bytes)?;
        let headers = bytes;
        let behind_likely = likely.and_then(|likely| schema.strip_prefix(likely));
        match behind_likely {
            Some(data) => bytes = data,
            None => (0..columns)
                .try_for_each(|_| take_name(&mut bytes).and(bytes.split_off_first()).map(drop))?,
        }
        let up_to_data = |from: &'a [u8]| &from[..from.len() - bytes.len()];
        let (schema, headers) = (up_to_data(schema), up_to_data(headers));
        let is_as_expected = behind_likely.is_some();
        Some(Self { table, rows, schema, is_as_expected, headers, data: bytes, gorilla })
    }

    /// The bytes of the columns that [`Self::next_column`] has not given yet.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.data
    }

    #[inline]
    pub fn is_at_end(&self) -> bool {
        self.headers.is_empty()
    }

    /// `None` at the end, or if the block is malformed.
    #[inline(always)]
    pub fn next_column(&mut self) -> Option<EncodedColumn<'a>> {
        let name = take_name(&mut self.headers)?;
        let mut kind = Kind::of(ColumnType::from_code(*self.headers.split_off_first()?)?);
        let data = &mut self.data;
        let has_bitmap = *data.split_off_first()? != 0;
        if !has_bitmap && let Some(len) = plain_len(kind.ty, self.gorilla, data, self.rows) {
            let (count, values) = (self.rows, data.split_off(..len)?);
            let (nulls, ends, is_packed) = (&[][..], &[][..], false);
            return Some(EncodedColumn { name, kind, nulls, count, ends, values, is_packed });
        }
        let nulls = data.split_off(..if has_bitmap { self.rows.div_ceil(8) } else { 0 })?;
        let null_count = nulls.iter().map(|byte| byte.count_ones() as usize).sum();
        let count = self.rows.checked_sub(null_count)?;
        if kind.ty.precision().is_some() || kind.ty == ColumnType::GeoHash {
            kind.param = *data.split_off_first()?;
        }

        let (mut ends, mut is_packed) = (&[][..], false);
        if kind.ty.is_timestamp() && self.gorilla {
            is_packed = *data.split_off_first()? != 0;
        }
        let len = match kind.ty {
            ColumnType::Symbol => varint::len_of_run(data, count)?,
            ColumnType::Boolean => count.div_ceil(8),
            ColumnType::Varchar | ColumnType::Binary => {
                ends = &data.split_off(..4 * (count + 1))?[4..];
                ends.last_chunk().map_or(0, |end| u32::from_le_bytes(*end) as usize)
            }
            ColumnType::DoubleArray => {
                kind.param = *data.first().filter(|_| count > 0).unwrap_or(&0);
                (0..count).try_fold(0, |len, _| Some(len + array_len(data.get(len..)?)?))?
            }
            // The time is mostly the last column, whose end need not be looked for.
            _ if is_packed && self.headers.is_empty() => data.len(),
            _ if is_packed => gorilla::decode(data, count)?.1,
            _ => count * kind.width()?,
        };
        let values = data.split_off(..len)?;
        Some(EncodedColumn { name, kind, nulls, count, ends, values, is_packed })
    }
}

/// How much of `data` the `rows` values of a column without nulls take, if they are symbols or plain
/// words. Most are, and need no more than this to be found.
#[inline(always)]
pub(crate) fn plain_len(ty: ColumnType, gorilla: bool, data: &[u8], rows: usize) -> Option<usize> {
    match ty {
        ColumnType::Symbol => varint::len_of_run(data, rows),
        ColumnType::Long | ColumnType::Double => Some(8 * rows),
        _ => (ty.is_timestamp() && !gorilla).then_some(8 * rows),
    }
}

#[inline(always)]
fn take_count(bytes: &mut &[u8]) -> Option<usize> {
    let (count, len) = match bytes.first()? {
        &byte @ ..0x80 => (byte.into(), 1),
        _ => varint::read(bytes)?,
    };
    *bytes = &bytes[len..];
    Some(count as usize)
}

#[inline(always)]
fn take_name<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = take_count(bytes)?;
    bytes.split_off(..len)
}
