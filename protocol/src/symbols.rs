//! Symbol dictionaries, and moving ids from one to another.

use std::ops::Range;

use crate::encoded::EncodedBlock;
use crate::{Column, ColumnType, varint};

/// Gives the text of a symbol id.
pub trait Symbols {
    /// The text of `id`, if it is defined.
    fn text(&self, id: u32) -> Option<&str>;
}

impl<S: AsRef<str>> Symbols for [S] {
    #[inline]
    fn text(&self, id: u32) -> Option<&str> {
        self.get(id as usize).map(S::as_ref)
    }
}

/// A dictionary with all its text in one buffer.
#[derive(Debug, Clone, Default)]
pub struct Dictionary {
    text: String,
    ends: Vec<usize>,
    /// Each symbol that was longer than all before it: its id and its length.
    records: Vec<(u32, usize)>,
}

impl Dictionary {
    /// Adds `symbol` and returns its id.
    pub fn push(&mut self, symbol: &str) -> u32 {
        self.text.push_str(symbol);
        self.ends.push(self.text.len());
        let id = self.len() - 1;
        if symbol.len() > self.longest() {
            self.records.push((id, symbol.len()));
        }
        id
    }

    /// Makes room for `ids` more symbols, of `bytes` in all.
    pub fn reserve(&mut self, ids: usize, bytes: usize) {
        self.ends.reserve_exact(ids);
        self.text.reserve_exact(bytes);
    }

    /// Forgets the ids from `len` on.
    pub fn truncate(&mut self, len: u32) {
        self.ends.truncate(len as usize);
        self.text.truncate(self.ends.last().copied().unwrap_or(0));
        self.records.truncate(self.records.partition_point(|&(id, _)| id < len));
    }

    /// How many ids it defines.
    pub fn len(&self) -> u32 {
        self.ends.len() as u32
    }

    /// Whether it defines none.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The bytes of its longest symbol.
    pub fn longest(&self) -> usize {
        self.records.last().map_or(0, |&(_, len)| len)
    }

    /// Appends a dictionary section that gives the symbols with these `ids` the ids from 0 on. `None`
    /// if it lacks one.
    pub fn encode_picked(&self, ids: &[u32], out: &mut Vec<u8>) -> Option<()> {
        /// The lengths come in no order that a branch could predict, so most take a move of this size.
        const SHORT: usize = 32;
        varint::write(out, 0);
        varint::write(out, ids.len());
        for &id in ids {
            let Range { start, end } = self.range_of(id)?;
            let (rest, len) = (self.text.as_bytes().get(start..)?, end - start);
            match rest.first_chunk::<SHORT>() {
                Some(chunk) if len <= SHORT => {
                    out.push(len as u8);
                    let end = out.len() + len;
                    out.extend_from_slice(chunk);
                    out.truncate(end);
                }
                _ => varint::write_str(out, self.text(id)?),
            }
        }
        Some(())
    }

    #[inline(always)]
    fn range_of(&self, id: u32) -> Option<Range<usize>> {
        let end = *self.ends.get(id as usize)?;
        Some(id.checked_sub(1).map_or(0, |previous| self.ends[previous as usize])..end)
    }

    /// The bytes of all its text.
    pub fn text_len(&self) -> usize {
        self.text.len()
    }
}

impl Symbols for Dictionary {
    #[inline]
    fn text(&self, id: u32) -> Option<&str> {
        self.text.get(self.range_of(id)?)
    }
}

/// Numbers the ids that some columns use from 0, so that they can travel with just those symbols.
#[derive(Debug, Default)]
pub struct Renumbering {
    /// By old id; the default for one not met yet.
    new_ids: Vec<varint::Short>,
    used: Vec<u32>,
}

impl Renumbering {
    /// Forgets the ids met so far.
    pub fn restart(&mut self) {
        self.used.drain(..).for_each(|id| self.new_ids[id as usize] = varint::Short::default());
    }

    /// Rewrites the ids of `column`, if it holds symbols.
    pub fn apply(&mut self, column: &mut Column<'_>) {
        if column.kind.ty != ColumnType::Symbol {
            return;
        }
        let mut values = Vec::new();
        self.append(&column.values, column.values.len(), column.count, u32::MAX, &mut values);
        column.values = values.into();
    }

    /// Appends an encoded block with its ids rewritten. It makes the checks of
    /// [`check_block`](crate::check_block), and gives the same answer.
    pub fn copy_block(
        &mut self,
        bytes: &[u8],
        gorilla: bool,
        symbols: u32,
        out: &mut Vec<u8>,
    ) -> Option<usize> {
        let (mut block, mut copied) = (EncodedBlock::expecting(bytes, gorilla, None)?, 0);
        while !block.is_at_end() {
            let column = block.next_column()?;
            if column.kind.ty == ColumnType::Symbol {
                let end = bytes.len() - block.rest().len();
                let start = end - column.values.len();
                out.extend_from_slice(&bytes[copied..start]);
                // An id is read faster with other bytes behind it.
                self.append(&bytes[start..], column.values.len(), column.count, symbols, out)?;
                copied = end;
            }
        }
        out.extend_from_slice(&bytes[copied..]);
        block.rest().is_empty().then_some(block.rows)
    }

    /// Appends the new ids of the `count` in the first `len` of `old`. `None` unless all are below
    /// `symbols`.
    #[inline(always)]
    fn append(
        &mut self,
        mut old: &[u8],
        len: usize,
        count: usize,
        symbols: u32,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        if len == count {
            return old[..len].iter().try_for_each(|&id| self.push(id.into(), symbols, out));
        }
        for _ in 0..count {
            let (id, len) = varint::read(old)?;
            old = &old[len..];
            self.push(id, symbols, out)?;
        }
        Some(())
    }

    /// The old ids that it has met, in the order of their new ones.
    pub fn old_ids(&self) -> &[u32] {
        &self.used
    }

    #[inline(always)]
    fn push(&mut self, id: u32, symbols: u32, out: &mut Vec<u8>) -> Option<()> {
        let new = match self.new_ids.get(id as usize) {
            Some(&new) if new != varint::Short::default() => new,
            _ if id < symbols => self.meet(id),
            _ => return None,
        };
        let (bytes, len) = new.padded();
        let end = out.len() + len;
        out.extend_from_slice(&bytes);
        out.truncate(end);
        Some(())
    }

    #[inline(always)]
    fn meet(&mut self, id: u32) -> varint::Short {
        if id as usize >= self.new_ids.len() {
            self.new_ids.resize(id as usize + 1, varint::Short::default());
        }
        let new = varint::Short::new(self.used.len() as u32);
        self.new_ids[id as usize] = new;
        self.used.push(id);
        new
    }

    /// The texts of the new ids, in order. `None` if `symbols` lacks one.
    pub fn texts<'s>(&self, symbols: &'s (impl Symbols + ?Sized)) -> Option<Vec<&'s str>> {
        let mut texts = Vec::with_capacity(self.used.len());
        for &id in &self.used {
            texts.push(symbols.text(id)?);
        }
        Some(texts)
    }
}
