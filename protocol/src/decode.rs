//! The strict decoder. It never panics, and allocates in proportion to its input.

use std::borrow::Cow;
use std::collections::HashSet;

use crate::block::array_len;
use crate::limits::*;
use crate::reader::{Reader, Result, ensure};
use crate::{
    Block, Column, ColumnType, DecodeError, Flags, Kind, Row, encode, gorilla, names, varint,
};

/// A decoded message. It borrows from its bytes.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Message<'a> {
    /// Its flags.
    pub flags: Flags,
    /// Its dictionary section; empty if the flags call for none.
    pub delta: Delta<'a>,
    /// Its blocks.
    pub blocks: Vec<Block<'a>>,
    /// The bytes of each block.
    pub block_bytes: Vec<&'a [u8]>,
}

/// A dictionary section.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Delta<'a> {
    /// The first id that it defines.
    pub start: u32,
    /// The texts of that id and those after it.
    pub symbols: Vec<&'a str>,
}

impl<'a> Message<'a> {
    /// Decodes one whole message, from a connection that has defined `known` symbol ids before it.
    pub fn decode(bytes: &'a [u8], known: u32) -> Result<Self> {
        let mut reader = Reader(bytes);
        ensure(reader.array()? == encode::MAGIC, "magic number")?;
        ensure(reader.byte()? == VERSION, "version")?;
        let flags = Flags::from_byte(reader.byte()?).ok_or(DecodeError::Invalid("flags"))?;
        let count = u16::from_le_bytes(reader.array()?);
        let len = u32::from_le_bytes(reader.array()?) as usize;
        ensure(len == reader.0.len(), "message length")?;

        let delta =
            if flags.delta_dictionary { delta(&mut reader, known)? } else { Delta::default() };
        let known = known.max(delta.start + delta.symbols.len() as u32);
        let mut block_bytes = Vec::new();
        let blocks = reader.repeat(count.into(), |reader| {
            let (block, bytes) = Block::decode(reader.0, flags, known)?;
            block_bytes.push(reader.bytes(bytes)?);
            Ok(block)
        })?;
        reader.end()?;
        Ok(Self { flags, delta, blocks, block_bytes })
    }

    /// The rows of a message that defines all its own symbols, as a connection's first does.
    pub fn rows(&self) -> impl Iterator<Item = Row> {
        let own = if self.delta.start == 0 { &self.delta.symbols[..] } else { &[] };
        self.blocks.iter().flat_map(move |block| block.rows(own))
    }
}

fn delta<'a>(reader: &mut Reader<'a>, known: u32) -> Result<Delta<'a>> {
    let start = reader.count(MAX_SYMBOLS, "dictionary start")?;
    let count = reader.count(MAX_SYMBOLS - start, "dictionary size")?;
    let start = start as u32;
    if start > known {
        return Err(DecodeError::DictionaryGap { start, known });
    }
    Ok(Delta { start, symbols: reader.repeat(count, Reader::str)? })
}

impl<'a> Block<'a> {
    /// Decodes the block that starts `bytes`, and says how many bytes it took. `flags` are its
    /// message's, and `known` is the size of the connection's dictionary.
    pub fn decode(bytes: &'a [u8], flags: Flags, known: u32) -> Result<(Self, usize)> {
        let reader = &mut Reader(bytes);
        let table = reader.str()?;
        names::check_table(table, MAX_NAME_LEN)
            .map_err(|why| DecodeError::TableName(table.into(), why))?;
        let rows = reader.count(MAX_ROWS, "row count")?;
        let count = reader.count(MAX_COLUMNS, "column count")?;
        let mut columns = reader.repeat(count, column_header)?;
        if let Some(name) = repeated_name(&columns) {
            return Err(DecodeError::RepeatedColumn(name.into()));
        }
        for column in &mut columns {
            nulls(reader, column, rows)?;
            values(reader, column, flags, known)?;
        }
        Ok((Self { table, rows, columns }, bytes.len() - reader.0.len()))
    }
}

fn column_header<'a>(reader: &mut Reader<'a>) -> Result<Column<'a>> {
    let name = reader.str()?;
    let ty = ColumnType::from_code(reader.byte()?).ok_or(DecodeError::Invalid("column type"))?;
    if !(name.is_empty() && ty.is_timestamp()) {
        names::check_column(name, MAX_NAME_LEN)
            .map_err(|why| DecodeError::ColumnName(name.into(), why))?;
    }
    let [nulls, values, ends] = Default::default();
    Ok(Column { name, kind: Kind::of(ty), nulls, count: 0, values, ends, dictionary: None })
}

fn repeated_name<'a>(columns: &[Column<'a>]) -> Option<&'a str> {
    // For a few, this is far quicker than hashing.
    if columns.len() <= 16 {
        let repeats =
            |&at: &usize| columns[..at].iter().any(|it| names::same(it.name, columns[at].name));
        return (1..columns.len()).find(repeats).map(|at| columns[at].name);
    }
    let mut seen = HashSet::with_capacity(columns.len());
    columns.iter().map(|column| column.name).find(|name| !seen.insert(names::fold(name)))
}

fn nulls<'a>(reader: &mut Reader<'a>, column: &mut Column<'a>, rows: usize) -> Result<()> {
    let nulls = if reader.byte()? == 0 { &[] } else { bits(reader, rows)? };
    column.count = rows - nulls.iter().map(|byte| byte.count_ones() as usize).sum::<usize>();
    column.nulls = nulls.into();
    Ok(())
}

fn bits<'a>(reader: &mut Reader<'a>, count: usize) -> Result<&'a [u8]> {
    let bytes = reader.bytes(count.div_ceil(8))?;
    ensure(count.is_multiple_of(8) || bytes[count / 8] >> (count % 8) == 0, "spare bits")?;
    Ok(bytes)
}

fn values<'a>(
    reader: &mut Reader<'a>,
    column: &mut Column<'a>,
    flags: Flags,
    known: u32,
) -> Result<()> {
    let (ty, count) = (column.kind.ty, column.count);
    if let Some(precision) = ty.precision() {
        column.kind.param = reader.byte()?;
        ensure(column.kind.param <= precision, "decimal scale")?;
    }
    column.values = match ty {
        ColumnType::Boolean => {
            let packed = bits(reader, count)?;
            (0..count).map(|index| packed[index / 8] >> (index % 8) & 1).collect()
        }
        ColumnType::Timestamp | ColumnType::TimestampNanos if flags.gorilla => {
            timestamps(reader, count)?
        }
        ColumnType::Symbol if flags.delta_dictionary => {
            symbol_ids(reader, count, known as usize)?.into()
        }
        ColumnType::Symbol => {
            let size = reader.count(MAX_SYMBOLS, "dictionary size")?;
            column.dictionary = Some(reader.repeat(size, Reader::str)?.into());
            symbol_ids(reader, count, size)?.into()
        }
        ColumnType::Varchar | ColumnType::Binary => with_offsets(reader, column)?.into(),
        ColumnType::DoubleArray => arrays(reader, column)?.into(),
        ColumnType::GeoHash => geohashes(reader, column)?,
        _ => reader.bytes(count * column.kind.width().unwrap_or_default())?.into(),
    };
    Ok(())
}

fn timestamps<'a>(reader: &mut Reader<'a>, count: usize) -> Result<Cow<'a, [u8]>> {
    match reader.byte()? {
        0 => Ok(reader.bytes(count * 8)?.into()),
        1 => {
            let (values, len) =
                gorilla::decode(reader.0, count).ok_or(DecodeError::Invalid("Gorilla stream"))?;
            reader.bytes(len)?;
            Ok(values.into())
        }
        _ => Err(DecodeError::Invalid("timestamp encoding")),
    }
}

fn symbol_ids<'a>(reader: &mut Reader<'a>, count: usize, defined: usize) -> Result<&'a [u8]> {
    let (len, highest) =
        varint::survey(reader.0, count).ok_or(DecodeError::Invalid("symbol id"))?;
    ensure(count == 0 || (highest as usize) < defined, "symbol id")?;
    reader.bytes(len)
}

fn with_offsets<'a>(reader: &mut Reader<'a>, column: &mut Column<'a>) -> Result<&'a [u8]> {
    ensure(reader.array()? == [0; 4], "first offset")?;
    let table = reader.bytes(column.count * 4)?;
    let mut ends = table.as_chunks().0.iter().map(|end| u32::from_le_bytes(*end) as usize);
    ensure(ends.clone().is_sorted(), "offsets")?;
    let len = ends.clone().next_back().unwrap_or(0);
    column.ends = table.into();
    if column.kind.ty == ColumnType::Binary {
        return reader.bytes(len);
    }
    let text = reader.utf8(len)?;
    ensure(ends.all(|end| text.is_char_boundary(end)), "UTF-8")?;
    Ok(text.as_bytes())
}

fn arrays<'a>(reader: &mut Reader<'a>, column: &mut Column<'a>) -> Result<&'a [u8]> {
    let mut ahead = Reader(reader.0);
    for index in 0..column.count {
        let array = ahead.bytes(array_len(ahead.0).ok_or(DecodeError::Invalid("array shape"))?)?;
        if index == 0 {
            column.kind.param = array[0];
        }
        ensure(
            array[0] == column.kind.param && (1..=MAX_RANK).contains(&array[0].into()),
            "array rank",
        )?;
    }
    reader.bytes(reader.0.len() - ahead.0.len())
}

fn geohashes<'a>(reader: &mut Reader<'a>, column: &mut Column<'a>) -> Result<Cow<'a, [u8]>> {
    let bits = reader.count(MAX_GEOHASH_BITS.into(), "geohash precision")?;
    ensure(bits > 0, "geohash precision")?;
    column.kind.param = bits as u8;
    let width = bits.div_ceil(8);
    let mut values = Cow::from(reader.bytes(column.count * width)?);

    // Without a bitmap, all ones is null. A view always marks its nulls in the bitmap.
    let is_null = |hash: &[u8]| hash.iter().all(|&byte| byte == 0xFF);
    if column.nulls.is_empty() && values.chunks(width).any(is_null) {
        let pack = |eight: &[u8]| {
            eight.chunks(width).rfold(0, |byte, hash| byte << 1 | u8::from(is_null(hash)))
        };
        column.nulls = values.chunks(8 * width).map(pack).collect();
        values = values.chunks(width).filter(|hash| !is_null(hash)).flatten().copied().collect();
        column.count = values.len() / width;
    }
    let fits = |hash: &[u8]| hash.get(bits / 8).is_none_or(|top| top >> (bits % 8) == 0);
    ensure(values.chunks(width).all(fits), "geohash")?;
    Ok(values)
}
