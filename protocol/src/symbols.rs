//! Symbol dictionaries, and moving ids from one to another.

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

    /// The bytes of all its text.
    pub fn text_len(&self) -> usize {
        self.text.len()
    }
}

impl Symbols for Dictionary {
    #[inline]
    fn text(&self, id: u32) -> Option<&str> {
        let end = *self.ends.get(id as usize)?;
        let start = id.checked_sub(1).map_or(0, |previous| self.ends[previous as usize]);
        self.text.get(start..end)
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
        self.append(&column.values, column.count, &mut values);
        column.values = values.into();
    }

    /// Appends an encoded block with its ids rewritten, or gives `None` if it is malformed. It must
    /// come from our encoder or have passed the decoder. `gorilla` is its message's flag.
    pub fn copy_block(&mut self, bytes: &[u8], gorilla: bool, out: &mut Vec<u8>) -> Option<()> {
        let (mut block, mut copied) = (EncodedBlock::expecting(bytes, gorilla, None)?, 0);
        while !block.is_at_end() {
            let column = block.next_column()?;
            if column.kind.ty == ColumnType::Symbol {
                let end = bytes.len() - block.rest().len();
                out.extend_from_slice(&bytes[copied..end - column.values.len()]);
                self.append(column.values, column.count, out);
                copied = end;
            }
        }
        out.extend_from_slice(&bytes[copied..]);
        Some(())
    }

    /// Appends the new ids of the first `count` in `old`.
    #[inline]
    fn append(&mut self, old: &[u8], count: usize, out: &mut Vec<u8>) {
        let start = out.len();
        out.resize(start + count * 3 + 1, 0);
        let len = if old.len() == count {
            self.write(old.iter().map(|&id| id.into()), &mut out[start..])
        } else {
            self.write(varint::iter(old).take(count), &mut out[start..])
        };
        out.truncate(start + len);
    }

    /// The old ids that it has met, in the order of their new ones.
    pub fn old_ids(&self) -> &[u32] {
        &self.used
    }

    /// Writes the new id of each old one, and returns their length.
    #[inline(always)]
    fn write(&mut self, ids: impl Iterator<Item = u32>, out: &mut [u8]) -> usize {
        let mut len = 0;
        for id in ids {
            let known =
                self.new_ids.get(id as usize).filter(|&&new| new != varint::Short::default());
            let (bytes, used) = known.copied().unwrap_or_else(|| self.assign(id)).padded();
            out[len..len + 4].copy_from_slice(&bytes);
            len += used;
        }
        len
    }

    #[inline]
    fn assign(&mut self, id: u32) -> varint::Short {
        if id as usize >= self.new_ids.len() {
            self.new_ids.resize(id as usize + 1, varint::Short::default());
        }
        self.new_ids[id as usize] = varint::Short::new(self.used.len() as u32);
        self.used.push(id);
        self.new_ids[id as usize]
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
