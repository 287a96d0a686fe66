//! The dictionaries that symbols come from in bulk.

use std::fmt::Debug;
use std::sync::Weak;

use qwp_protocol::{Symbols as _, varint};

use crate::frame::Epoch;

/// A dictionary, ours, Arrow's or an epoch's.
pub(crate) trait Texts: Send + Sync {
    fn count(&self) -> usize;

    fn text(&self, code: u32) -> Option<&str>;

    /// The allocation that holds the texts. While a `Weak` points to it, they cannot change and no
    /// other dictionary can have its address.
    fn identity(&self) -> Weak<dyn Debug + Send + Sync>;

    /// The bytes that the symbols at `codes` count for, and no less than the largest of them does.
    /// `None` if a code has no text.
    fn measure(&self, codes: &[u32]) -> Option<(usize, usize)>;
}

/// The symbols of an epoch, whose lock the caller holds.
#[derive(Clone)]
pub(crate) struct EpochTexts<'a> {
    pub epoch: &'a Epoch,
    pub texts: &'a qwp_protocol::Dictionary,
}

impl EpochTexts<'_> {
    /// No symbol has a larger [`symbol_size`].
    pub fn largest(&self) -> usize {
        self.texts.longest() + varint::len(self.texts.longest())
    }
}

impl Texts for EpochTexts<'_> {
    fn count(&self) -> usize {
        self.texts.len() as usize
    }

    fn text(&self, code: u32) -> Option<&str> {
        self.texts.text(code)
    }

    /// An epoch takes back only the ids of an open group, which nobody else has read.
    fn identity(&self) -> Weak<dyn Debug + Send + Sync> {
        self.epoch.identity()
    }

    fn measure(&self, codes: &[u32]) -> Option<(usize, usize)> {
        measure(codes, |code| self.text(code).map(symbol_size))
    }
}

/// [`Texts::measure`], given the size of each symbol.
#[inline]
pub(crate) fn measure(
    codes: &[u32],
    size_of: impl Fn(u32) -> Option<usize>,
) -> Option<(usize, usize)> {
    let add = |(sum, all_bits): (usize, usize), &code: &u32| {
        size_of(code).map(|size| (sum + size, all_bits | size))
    };
    // Runs of a known length are unrolled.
    let (runs, rest) = codes.as_chunks::<8>();
    let totals = runs.iter().try_fold((0, 0), |totals, run| run.iter().try_fold(totals, add))?;
    rest.iter().try_fold(totals, add)
}

/// A symbol's share of [`Pending::bytes`](crate::Pending::bytes).
#[inline]
pub(crate) fn symbol_size(text: &str) -> usize {
    text.len() + varint::len(text.len())
}
