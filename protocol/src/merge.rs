//! Makes one block of a table's consecutive blocks, where their columns are the same.

use std::borrow::Cow;
use std::collections::HashMap;

use crate::ColumnType::Boolean;
use crate::encoded::{EncodedBlock, EncodedColumn, plain_len};
use crate::{Block, Column, encode, gorilla, names};

/// Gathers encoded blocks that share a connection's dictionary. Each table's rows keep their order.
#[derive(Debug, Default)]
pub struct Merger<'a> {
    merged: Vec<Merged<'a>>,
    /// By folded name, each table's latest block.
    latest: HashMap<Cow<'a, str>, usize>,
    /// The block that was added to last, which is mostly the next one too.
    current: usize,
    /// Those of the block that is being added.
    columns: Vec<EncodedColumn<'a>>,
    /// Or just their values: the rest of the block from there, and their length.
    values: Vec<(&'a [u8], usize)>,
}

#[derive(Debug)]
struct Merged<'a> {
    block: Block<'a>,
    /// Its names and types in wire form, unless it is to take no more rows.
    schema: Option<&'a [u8]>,
}

impl<'a> Merger<'a> {
    /// Adds a block from our encoder, or one that has passed the decoder. `gorilla` is its message's
    /// flag. Returns the index of the block that its rows are now in. After `None` it was malformed,
    /// and the merger is of no more use.
    pub fn push(&mut self, bytes: &'a [u8], gorilla: bool) -> Option<usize> {
        let likely = self.merged.get(self.current).and_then(|merged| merged.schema);
        let mut encoded = EncodedBlock::expecting(bytes, gorilla, likely)?;
        let is_same_table = |merged: &Merged<'_>| merged.block.table.as_bytes() == encoded.table;
        let is_current = self.merged.get(self.current).is_some_and(is_same_table);
        if is_current && encoded.is_as_expected && !gorilla && self.push_plain(&encoded).is_some() {
            return Some(self.current);
        }
        self.columns.clear();
        while !encoded.is_at_end() {
            self.columns.push(encoded.next_column()?);
        }
        // The server reads its clock once for a block. Rows of two flushes must not share a reading.
        let is_time =
            |column: &EncodedColumn<'_>| column.name.is_empty() && column.count == encoded.rows;
        let schema = self.columns.iter().rev().any(is_time).then_some(encoded.schema);

        if !is_current {
            let table = names::fold(str::from_utf8(encoded.table).ok()?);
            self.current = self.latest.get(&table).copied().unwrap_or(self.merged.len());
        }
        if !self.merged.get(self.current).is_some_and(|merged| merged.takes(schema, &self.columns))
        {
            self.start_block(str::from_utf8(encoded.table).ok()?, schema)?;
        }
        let block = &mut self.merged[self.current].block;
        for (column, other) in block.columns.iter_mut().zip(&self.columns) {
            append(column, block.rows, other)?;
        }
        block.rows += encoded.rows;
        Some(self.current)
    }

    /// Adds a block with the current one's schema in half the instructions, if it has only words and
    /// symbols, and no null. Most have.
    #[inline]
    fn push_plain(&mut self, encoded: &EncodedBlock<'a>) -> Option<()> {
        let (block, rows) = (&mut self.merged.get_mut(self.current)?.block, encoded.rows);
        let mut data = encoded.rest();
        self.values.clear();
        for column in &block.columns {
            let [0, rest @ ..] = data else { return None };
            let len = plain_len(column.kind.ty, false, rest, rows)?;
            self.values.push((rest, len));
            data = rest.get(len..)?;
        }
        for (column, &(rest, len)) in block.columns.iter_mut().zip(&self.values) {
            encode::extend(owned(&mut column.values), rest, len);
            column.count += rows;
        }
        block.rows += rows;
        Some(())
    }

    /// The blocks so far.
    pub fn blocks(&self) -> impl Iterator<Item = &Block<'a>> {
        self.merged.iter().map(|merged| &merged.block)
    }

    fn start_block(&mut self, table: &'a str, schema: Option<&'a [u8]>) -> Option<()> {
        let empty = |column: &EncodedColumn<'a>| {
            Some(Column::empty(str::from_utf8(column.name).ok()?, column.kind))
        };
        let columns = self.columns.iter().map(empty).collect::<Option<_>>()?;
        self.current = self.merged.len();
        self.latest.insert(names::fold(table), self.current);
        self.merged.push(Merged { block: Block { table, rows: 0, columns }, schema });
        Some(())
    }
}

impl Merged<'_> {
    #[inline]
    fn takes(&self, schema: Option<&[u8]>, columns: &[EncodedColumn<'_>]) -> bool {
        // A schema shows no scale, precision or rank.
        let mut pairs = self.block.columns.iter().zip(columns);
        schema.is_some()
            && schema == self.schema
            && pairs.all(|(own, other)| own.kind == other.kind)
    }
}

/// Appends `other` to `column`, which has `rows` rows.
#[inline(always)]
fn append(column: &mut Column<'_>, rows: usize, other: &EncodedColumn<'_>) -> Option<()> {
    for (index, &byte) in other.nulls.iter().enumerate().filter(|(_, byte)| **byte != 0) {
        let bits = (0..8).filter(|bit| byte >> bit & 1 == 1);
        bits.for_each(|bit| column.set_null(rows + 8 * index + bit));
    }
    column.count += other.count;
    let values = owned(&mut column.values);
    if !other.ends.is_empty() {
        let rebased = |end: &[u8; 4]| {
            u32::from_le_bytes(*end).wrapping_add(values.len() as u32).to_le_bytes()
        };
        column.ends.to_mut().extend(other.ends.as_chunks().0.iter().flat_map(rebased));
    }
    if other.is_packed {
        gorilla::decode_into(other.values, other.count, values)?;
    } else if other.kind.ty == Boolean {
        values.extend((0..other.count).map(|index| other.values[index / 8] >> (index % 8) & 1));
    } else {
        values.extend_from_slice(other.values);
    }
    Some(())
}

/// Like [`Cow::to_mut`], which is not inlined.
#[inline(always)]
fn owned<'v>(values: &'v mut Cow<'_, [u8]>) -> &'v mut Vec<u8> {
    match values {
        Cow::Owned(values) => values,
        borrowed => borrowed.to_mut(),
    }
}
