//! Turns a symbol into its id, with no lock and no copy once the symbol is known.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use qwp_protocol::varint::Short;

use super::cache::{ShortSymbol, SymbolCache};
use super::index::SymbolIndex;
use super::remap::Remaps;
use crate::frame::Epoch;

/// The symbols that one buffer set has met.
#[derive(Debug, Default)]
pub(crate) struct Interner {
    cache: SymbolCache,
    /// Where each lies in `known`.
    index: SymbolIndex,
    /// Each as its id, its length and its text, in the order that it met them.
    known: Vec<u8>,
    hasher: RandomState,
    pub epoch: Epoch,
    /// All its ids are below this.
    pub count: u32,
    /// Whether the epoch has reached its budget.
    pub is_full: bool,
    /// The memory that it has added to epochs since the last flush.
    pub new_bytes: u64,
    /// The ids of batches' dictionaries, which must go when these do.
    pub remaps: Remaps,
}

/// An interner's extent at one moment.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct SymbolMark {
    pub count: u32,
    known_len: usize,
    is_full: bool,
    new_bytes: u64,
}

/// The bytes of `known` before each text.
const HEADER: usize = 8;

impl Interner {
    #[inline]
    pub fn find(&self, text: &str) -> Option<Short> {
        ShortSymbol::of(text.as_bytes())
            .and_then(|it| self.find_cached(&it))
            .or_else(|| self.look_up(text))
    }

    /// Finds most short symbols, and no others.
    #[inline(always)]
    pub fn find_cached(&self, wanted: &ShortSymbol) -> Option<Short> {
        self.cache.find(wanted)
    }

    /// Like [`Self::find`], without the cache.
    #[cold]
    #[inline(never)]
    pub fn look_up(&self, text: &str) -> Option<Short> {
        let is_it = |at: u32| symbol_at(&self.known, at as usize).1 == text.as_bytes();
        let at = self.index.find(self.hasher.hash_one(text.as_bytes()), is_it)?;
        Some(symbol_at(&self.known, at as usize).0)
    }

    /// The id of `text`, which is defined if it is new.
    pub fn intern(&mut self, text: &str) -> Short {
        self.find(text).unwrap_or_else(|| self.learn(text))
    }

    /// The id of `text`, which it has not met.
    pub fn learn(&mut self, text: &str) -> Short {
        let (id, is_full) = self.epoch.define(text);
        self.count = id + 1;
        self.is_full |= is_full;
        self.new_bytes += (text.len() + size_of::<usize>()) as u64;
        self.index.insert(self.hasher.hash_one(text.as_bytes()), self.known.len() as u32);
        self.known.extend_from_slice(&(u64::from(id) | (text.len() as u64) << 32).to_le_bytes());
        self.known.extend_from_slice(text.as_bytes());
        if let Some(bytes) = Epoch::room_to_reserve(self.count as usize, self.known.len()) {
            self.known.reserve_exact(bytes);
        }
        if self.cache.make_room_for(self.count as usize) {
            symbols_from(&self.known, 0).for_each(|(_, id, text)| self.cache.offer(text, id));
        }
        self.cache.offer(text.as_bytes(), Short::new(id));
        Short::new(id)
    }

    #[inline(always)]
    pub fn mark(&self) -> SymbolMark {
        let Self { count, is_full, new_bytes, .. } = *self;
        SymbolMark { count, known_len: self.known.len(), is_full, new_bytes }
    }

    /// Forgets the symbols that came after `mark`.
    pub fn roll_back_to(&mut self, mark: SymbolMark) {
        if self.count == mark.count {
            return;
        }
        for (at, _, text) in symbols_from(&self.known, mark.known_len) {
            self.index.remove(self.hasher.hash_one(text), at as u32);
            self.cache.remove(text);
        }
        self.known.truncate(mark.known_len);
        self.epoch.truncate(mark.count);
        self.remaps = Remaps::default();
        (self.count, self.is_full, self.new_bytes) = (mark.count, mark.is_full, mark.new_bytes);
    }

    /// Starts over in an empty epoch. No unsealed row may hold one of its ids.
    #[cold]
    pub fn roll_over(&mut self) {
        self.cache.clear();
        self.index.clear();
        self.known.shrink_to(4 * self.known.len());
        self.known.clear();
        self.epoch = Epoch::default();
        self.remaps = Remaps::default();
        self.count = 0;
        self.is_full = false;
    }
}

/// The id and the text that start at `at`.
#[inline(always)]
fn symbol_at(known: &[u8], at: usize) -> (Short, &[u8]) {
    let header = known[at..].first_chunk().map_or(0, |it| u64::from_le_bytes(*it));
    (Short::new(header as u32), &known[at + HEADER..][..(header >> 32) as usize])
}

/// Those from `at` on, each with its place.
fn symbols_from(known: &[u8], mut at: usize) -> impl Iterator<Item = (usize, Short, &[u8])> {
    std::iter::from_fn(move || {
        let (id, text) = (at < known.len()).then(|| symbol_at(known, at))?;
        let next = at + HEADER + text.len();
        Some((std::mem::replace(&mut at, next), id, text))
    })
}
