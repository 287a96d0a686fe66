//! Turns a symbol into its id, with no lock and no copy once the symbol is known.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use qwp_protocol::Symbols;
use qwp_protocol::varint::Short;

use super::key::Key;
use super::remap::Remaps;
use super::symbol_cache::{ShortEntry, SymbolCache};
use crate::frame::Epoch;
use crate::sync::lock;

/// The epoch that all the buffer sets of a queue define their symbols in, so that their frames can
/// alternate on a connection without replacing its dictionary.
#[derive(Debug, Clone, Default)]
pub(crate) struct CurrentEpoch(Arc<Mutex<Epoch>>);

/// The symbols that one buffer set has defined.
#[derive(Debug)]
pub(super) struct Interner {
    cache: SymbolCache,
    short: HashTable<ShortEntry>,
    long: HashTable<LongEntry>,
    long_text: String,
    hasher: RandomState,
    current: CurrentEpoch,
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
pub(super) struct SymbolMark {
    pub count: u32,
    is_full: bool,
    new_bytes: u64,
}

#[derive(Debug)]
struct LongEntry {
    text: Range<usize>,
    id: Short,
}

impl Interner {
    pub fn new(current: CurrentEpoch) -> Self {
        let epoch = lock(&current.0).clone();
        let (cache, short, long, long_text, hasher) = Default::default();
        Self {
            cache,
            short,
            long,
            long_text,
            hasher,
            current,
            epoch,
            count: 0,
            is_full: false,
            new_bytes: 0,
            remaps: Remaps::default(),
        }
    }

    #[inline]
    pub fn find(&self, text: &str) -> Option<Short> {
        if text.len() > Key::EXACT_LEN { self.find_long(text) } else { self.find_short(text) }
    }

    /// Like [`Self::find`], but `None` for any long symbol.
    #[inline(always)]
    pub fn find_short(&self, text: &str) -> Option<Short> {
        if text.len() > Key::EXACT_LEN {
            return None;
        }
        let wanted = ShortEntry::new(text, Short::default());
        self.cache.find(&wanted).or_else(|| self.find_in_table(text))
    }

    #[cold]
    #[inline(never)]
    fn find_in_table(&self, text: &str) -> Option<Short> {
        let wanted = ShortEntry::new(text, Short::default());
        let hash = hash_words(&self.hasher, wanted.words);
        self.short.find(hash, |entry| entry.has_text_of(&wanted)).map(|entry| entry.id)
    }

    fn find_long(&self, text: &str) -> Option<Short> {
        let same =
            |entry: &LongEntry| self.long_text.as_bytes()[entry.text.clone()] == *text.as_bytes();
        self.long.find(self.hasher.hash_one(text), same).map(|entry| entry.id)
    }

    /// The id of `text`, which is defined if it is new.
    pub fn intern(&mut self, text: &str) -> Short {
        self.find(text).unwrap_or_else(|| self.define(text))
    }

    fn define(&mut self, text: &str) -> Short {
        let (id, is_full) = self.epoch.define(text);
        (self.count, self.is_full) = (id + 1, is_full);
        self.new_bytes += (text.len() + size_of::<usize>()) as u64;

        let (id, hasher) = (Short::new(id), &self.hasher);
        if text.len() <= Key::EXACT_LEN {
            let hash = |entry: &ShortEntry| hash_words(hasher, entry.words);
            let entry = ShortEntry::new(text, id);
            self.short.insert_unique(hash(&entry), entry, hash);
            self.cache.add(entry, self.short.iter());
        } else {
            let start = self.long_text.len();
            self.long_text.push_str(text);
            let hash = |entry: &LongEntry| hasher.hash_one(&self.long_text[entry.text.clone()]);
            let entry = LongEntry { text: start..start + text.len(), id };
            self.long.insert_unique(hash(&entry), entry, hash);
        }
        id
    }

    #[inline(always)]
    pub fn mark(&self) -> SymbolMark {
        SymbolMark { count: self.count, is_full: self.is_full, new_bytes: self.new_bytes }
    }

    /// Forgets the symbols that came after `mark`. No other set may share its epoch.
    pub fn roll_back_to(&mut self, mark: SymbolMark) {
        if self.count == mark.count {
            return;
        }
        let epoch = self.epoch.clone();
        let dictionary = epoch.read();
        for id in (mark.count..self.count).rev() {
            self.forget(dictionary.text(id).unwrap_or_default(), Short::new(id));
        }
        drop(dictionary);
        epoch.truncate(mark.count);
        self.remaps = Remaps::default();
        SymbolMark { count: self.count, is_full: self.is_full, new_bytes: self.new_bytes } = mark;
    }

    /// Undoes the latest definition.
    fn forget(&mut self, text: &str, id: Short) {
        if text.len() <= Key::EXACT_LEN {
            let entry = ShortEntry::new(text, id);
            let hash = hash_words(&self.hasher, entry.words);
            drop(self.short.find_entry(hash, |it| it.id == id).map(|it| it.remove()));
            self.cache.remove(&entry);
        } else {
            let hash = self.hasher.hash_one(text);
            drop(self.long.find_entry(hash, |it| it.id == id).map(|it| it.remove()));
            self.long_text.truncate(self.long_text.len() - text.len());
        }
    }

    /// Starts over in an empty epoch. No unsealed row may hold one of its ids.
    pub fn roll_over(&mut self) {
        *lock(&self.current.0) = Epoch::default();
        self.roll_over_if_due();
    }

    /// Starts over if its epoch is full or another set has replaced it. No unsealed row may hold
    /// one of its ids.
    pub fn roll_over_if_due(&mut self) {
        let mut current = lock(&self.current.0);
        if self.is_full && current.is(&self.epoch) {
            *current = Epoch::default();
        }
        if !current.is(&self.epoch) {
            drop(current);
            *self = Self { new_bytes: self.new_bytes, ..Self::new(self.current.clone()) };
        }
    }
}

#[inline(always)]
fn hash_words(hasher: &RandomState, [head, tail]: [u64; 2]) -> u64 {
    hasher.hash_one(u128::from(head) | u128::from(tail) << 64)
}
