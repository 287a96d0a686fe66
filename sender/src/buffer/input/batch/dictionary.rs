//! The texts that a symbol column's codes stand for.

use std::fmt::Debug;
use std::sync::{Arc, Weak};

use qwp_protocol::Symbols as _;

use super::series::Series;
use super::{Symbols, Values};
use crate::buffer::symbols::texts::{Texts, measure, symbol_size};

/// A list of symbols, which a [`Batch`](crate::Batch) refers to by position.
///
/// Keep it from batch to batch: a sender looks each symbol up once, when a row first uses it, and
/// remembers the result for the dictionary and its clones. Unused symbols cost nothing.
///
/// ```
/// use qwp_sender::{Batch, Dictionary};
///
/// let sides = Dictionary::from_iter(["buy", "sell"]);
/// let batch = Batch::new("trades").symbol("side", sides.coded(&[0_u8, 1, 1]));
/// ```
#[derive(Debug, Clone, Default)]
pub struct Dictionary(Arc<Entries>);

#[derive(Debug, Clone, Default)]
struct Entries {
    texts: qwp_protocol::Dictionary,
    /// The [`symbol_size`] of each, since every row needs its symbol's.
    sizes: Vec<usize>,
}

impl Dictionary {
    /// The column whose rows hold the symbols at `codes`, which are integers of any width. A code
    /// outside the dictionary refuses the batch, unless its row is null.
    pub fn coded<'a>(&'a self, codes: &'a [impl Copy + TryInto<u32>]) -> Symbols<'a> {
        Symbols(Values::new(codes.len(), move |name, validity| {
            Series::coded(name, Box::new(self.clone()), codes, validity)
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
        self.sizes.push(symbol_size(symbol));
        self.texts.push(symbol) as usize
    }
}

impl<S: AsRef<str>> FromIterator<S> for Dictionary {
    fn from_iter<I: IntoIterator<Item = S>>(symbols: I) -> Self {
        let mut entries = Entries::default();
        symbols.into_iter().for_each(|symbol| _ = entries.push(symbol.as_ref()));
        Self(Arc::new(entries))
    }
}

impl Texts for Dictionary {
    fn count(&self) -> usize {
        self.0.sizes.len()
    }

    fn text(&self, code: u32) -> Option<&str> {
        self.0.texts.text(code)
    }

    fn identity(&self) -> Weak<dyn Debug + Send + Sync> {
        Arc::<Entries>::downgrade(&self.0)
    }

    fn measure(&self, codes: &[u32]) -> Option<(usize, usize)> {
        let sizes = &self.0.sizes[..];
        measure(codes, |code| sizes.get(code as usize).copied())
    }
}
