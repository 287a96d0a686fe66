//! The texts that a symbol column's codes stand for.

use std::fmt::Debug;
use std::sync::{Arc, Weak};

use qwp_protocol::varint;

use super::series::Series;
use super::{Symbols, Values};

/// A list of symbols, which a [`Batch`](crate::Batch) refers to by position.
///
/// Keep it from batch to batch: a sender looks each symbol up once, when a row first uses it, and
/// remembers the result for the dictionary and its clones. Unused symbols cost nothing.
#[derive(Debug, Clone, Default)]
pub struct Dictionary(Arc<Entries>);

#[derive(Debug, Clone, Default)]
struct Entries {
    text: String,
    /// By code. Lengths lie apart from starts because each row reads its symbol's.
    lens: Vec<usize>,
    starts: Vec<usize>,
}

impl Dictionary {
    /// The column whose rows hold the symbols at `codes`, which are integers of any width. A code
    /// outside the dictionary refuses the batch, unless its row is null.
    pub fn coded<'a>(&'a self, codes: &'a [impl Copy + TryInto<u32>]) -> Symbols<'a> {
        Symbols(Values::new(codes.len(), move |name, validity| {
            Series::coded(name, Box::new(self), codes, validity)
        }))
    }

    /// Adds `symbol` and returns its code. Senders then look the symbols up afresh.
    pub fn push(&mut self, symbol: &str) -> usize {
        // This moves the list to another `Arc` if any sender remembers it.
        Arc::make_mut(&mut self.0).push(symbol)
    }
}

impl Entries {
    #[inline]
    fn push(&mut self, symbol: &str) -> usize {
        self.starts.push(self.text.len());
        self.lens.push(symbol.len());
        self.text.push_str(symbol);
        self.lens.len() - 1
    }
}

impl<S: AsRef<str>> FromIterator<S> for Dictionary {
    fn from_iter<I: IntoIterator<Item = S>>(symbols: I) -> Self {
        let mut entries = Entries::default();
        symbols.into_iter().for_each(|symbol| _ = entries.push(symbol.as_ref()));
        Self(Arc::new(entries))
    }
}

/// A dictionary, ours or Arrow's.
pub(crate) trait Texts: Send + Sync {
    fn text(&self, code: u32) -> Option<&str>;

    #[inline]
    fn text_len(&self, code: u32) -> Option<usize> {
        self.text(code).map(str::len)
    }

    /// The allocation that holds the texts. While a `Weak` points to it, they cannot change and no
    /// other dictionary can have its address.
    fn identity(&self) -> Weak<dyn Debug + Send + Sync>;

    /// The bytes that the symbols at `codes` count for, and no less than the largest of them does.
    /// Fails with the index of a code that has no text.
    fn measure(&self, codes: &[u32]) -> Result<(usize, usize), usize> {
        let (mut bytes, mut all_bits) = (codes.len(), 0);
        for (index, &code) in codes.iter().enumerate() {
            let len = self.text_len(code).ok_or(index)?;
            bytes += len;
            all_bits |= len;
        }
        if varint::len(all_bits) > 1 {
            bytes = codes.iter().flat_map(|&code| self.text(code)).map(symbol_size).sum();
        }
        Ok((bytes, all_bits + varint::len(all_bits)))
    }
}

impl Texts for &Dictionary {
    #[inline]
    fn text(&self, code: u32) -> Option<&str> {
        let start = *self.0.starts.get(code as usize)?;
        self.0.text.get(start..start + self.text_len(code)?)
    }

    #[inline]
    fn text_len(&self, code: u32) -> Option<usize> {
        self.0.lens.get(code as usize).copied()
    }

    fn identity(&self) -> Weak<dyn Debug + Send + Sync> {
        Arc::<Entries>::downgrade(&self.0)
    }
}

/// A symbol's share of [`Pending::bytes`](crate::Pending::bytes).
#[inline]
pub(super) fn symbol_size(text: &str) -> usize {
    text.len() + varint::len(text.len())
}
