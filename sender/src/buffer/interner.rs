//! Turns a symbol into its id, with no lock and no copy once the symbol is known.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use qwp_protocol::Symbols;
use qwp_protocol::varint::Short;

use super::remap::Remaps;
use super::symbol_cache::{ShortEntry, SymbolCache};
use crate::frame::Epoch;
use crate::sync::lock;

/// The epoch that all the buffer sets of a queue define their symbols in, so that their frames can
/// alternate on a connection without replacing its dictionary.
#[derive(Debug, Clone, Default)]
pub(crate) struct CurrentEpoch {
    state: Arc<Mutex<Current>>,
    is_shared: bool,
}

#[derive(Debug, Default)]
struct Current {
    epoch: Epoch,
    /// If several sets share the epoch, its ids by the hash of their text. So a text has one id,
    /// however many of them meet it.
    ids: SplitTable<(u32, u32)>,
    hasher: RandomState,
}

/// The symbols that one buffer set has met.
#[derive(Debug)]
pub(super) struct Interner {
    cache: SymbolCache,
    short: SplitTable<ShortEntry>,
    short_count: usize,
    long: SplitTable<LongEntry>,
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

/// A hash table in parts. One that grew as a whole would hold up a row for milliseconds.
#[derive(Debug)]
struct SplitTable<T>(Box<[HashTable<T>; PARTS]>);

const PARTS: usize = 32;

impl<T> SplitTable<T> {
    /// A part goes by the lowest bits of a hash and by its highest, so this takes others.
    #[inline(always)]
    fn part(&self, hash: u64) -> &HashTable<T> {
        &self.0[(hash >> 48) as usize % PARTS]
    }

    #[inline(always)]
    fn part_mut(&mut self, hash: u64) -> &mut HashTable<T> {
        &mut self.0[(hash >> 48) as usize % PARTS]
    }

    /// Keeps the memory, since to free it would take long, and the next epoch is likely to need it.
    fn clear(&mut self) {
        self.0.iter_mut().for_each(HashTable::clear);
    }
}

impl<T> Default for SplitTable<T> {
    fn default() -> Self {
        Self(Box::new([const { HashTable::new() }; PARTS]))
    }
}

impl CurrentEpoch {
    /// For a queue with several sets.
    pub fn shared() -> Self {
        Self { is_shared: true, ..Self::default() }
    }
}

impl Current {
    /// Like [`Epoch::define`], unless another set has defined `text`. Also says whether it is new.
    fn find_or_define(&mut self, text: &str) -> ((u32, bool), bool) {
        let spread = |hash: u32| u64::from(hash) * 0x1_0000_0001;
        let hash = self.hasher.hash_one(text) as u32;
        let is_same = |it: &(u32, u32)| it.0 == hash && self.epoch.read().text(it.1) == Some(text);
        // The part takes other bits than those that the table goes by.
        let part = &mut self.ids.0[(hash >> 20) as usize % PARTS];
        match part.entry(spread(hash), is_same, |it| spread(it.0)) {
            Entry::Occupied(entry) => ((entry.get().1, false), false),
            Entry::Vacant(entry) => {
                let defined = self.epoch.define(text);
                entry.insert((hash, defined.0));
                (defined, true)
            }
        }
    }

    fn replace(&mut self) {
        self.epoch = Epoch::default();
        self.ids.clear();
    }
}

impl Interner {
    pub fn new(current: CurrentEpoch) -> Self {
        let epoch = lock(&current.state).epoch.clone();
        let (cache, short, long, long_text, hasher) = Default::default();
        Self {
            cache,
            short,
            short_count: 0,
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
        match ShortEntry::of(text) {
            Some(wanted) => self.find_short(wanted),
            None => self.find_long(text),
        }
    }

    #[inline(always)]
    pub fn find_short(&self, wanted: ShortEntry) -> Option<Short> {
        let [head, tail] = wanted.words;
        self.cache.find(&wanted).or_else(|| self.find_in_table(head, tail, wanted.len()))
    }

    /// It takes the entry in parts, so that the fast path need not build that in memory.
    #[cold]
    #[inline(never)]
    fn find_in_table(&self, head: u64, tail: u64, len: usize) -> Option<Short> {
        let hash = hash_words(&self.hasher, [head, tail]);
        let is_same =
            |it: &ShortEntry| it.words[0] == head && it.words[1] == tail && it.len() == len;
        self.short.part(hash).find(hash, is_same).map(|entry| entry.id)
    }

    #[inline]
    fn find_long(&self, text: &str) -> Option<Short> {
        let same =
            |entry: &LongEntry| self.long_text.as_bytes()[entry.text.clone()] == *text.as_bytes();
        let hash = self.hasher.hash_one(text);
        self.long.part(hash).find(hash, same).map(|entry| entry.id)
    }

    /// The id of `text`, which is defined if it is new.
    pub fn intern(&mut self, text: &str) -> Short {
        self.find(text).unwrap_or_else(|| self.learn(text))
    }

    /// The id of `text`, which it has not met.
    pub fn learn(&mut self, text: &str) -> Short {
        let (id, hasher) = (Short::new(self.define(text)), &self.hasher);
        if let Some(mut entry) = ShortEntry::of(text) {
            let rehash = |entry: &ShortEntry| hash_words(hasher, entry.words);
            let hash = rehash(&entry);
            entry.id = id;
            self.short.part_mut(hash).insert_unique(hash, entry, rehash);
            self.short_count += 1;
            self.cache.add(entry, self.short_count, self.short.0.iter().flatten());
        } else {
            let (start, hash) = (self.long_text.len(), hasher.hash_one(text));
            self.long_text.push_str(text);
            let rehash = |entry: &LongEntry| hasher.hash_one(&self.long_text[entry.text.clone()]);
            let entry = LongEntry { text: start..start + text.len(), id };
            self.long.part_mut(hash).insert_unique(hash, entry, rehash);
        }
        id
    }

    fn define(&mut self, text: &str) -> u32 {
        let current = self.current.is_shared.then(|| lock(&self.current.state));
        let ((id, is_full), is_new) = match current.filter(|it| it.epoch.is(&self.epoch)) {
            Some(mut current) => current.find_or_define(text),
            None => (self.epoch.define(text), true),
        };
        (self.count, self.is_full) = (self.count.max(id + 1), self.is_full | is_full);
        self.new_bytes += if is_new { (text.len() + size_of::<usize>()) as u64 } else { 0 };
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
        if let Some(entry) = ShortEntry::of(text) {
            let hash = hash_words(&self.hasher, entry.words);
            drop(
                self.short.part_mut(hash).find_entry(hash, |it| it.id == id).map(|it| it.remove()),
            );
            self.short_count -= 1;
            self.cache.remove(&entry);
        } else {
            let hash = self.hasher.hash_one(text);
            drop(self.long.part_mut(hash).find_entry(hash, |it| it.id == id).map(|it| it.remove()));
            self.long_text.truncate(self.long_text.len() - text.len());
        }
    }

    /// Starts over in an empty epoch. No unsealed row may hold one of its ids.
    pub fn roll_over(&mut self) {
        let mut current = lock(&self.current.state);
        current.replace();
        let epoch = current.epoch.clone();
        drop(current);
        self.restart_in(epoch);
    }

    /// Starts over if its epoch is full or another set has replaced it. No unsealed row may hold
    /// one of its ids.
    #[inline]
    pub fn roll_over_if_due(&mut self) {
        if !self.is_full && !self.current.is_shared {
            return;
        }
        let mut current = lock(&self.current.state);
        if self.is_full && current.epoch.is(&self.epoch) {
            current.replace();
        }
        if !current.epoch.is(&self.epoch) {
            let epoch = current.epoch.clone();
            drop(current);
            self.restart_in(epoch);
        }
    }

    #[cold]
    fn restart_in(&mut self, epoch: Epoch) {
        self.cache.clear();
        self.short.clear();
        self.long.clear();
        self.long_text.clear();
        (self.epoch, self.remaps) = (epoch, Remaps::default());
        (self.short_count, self.count, self.is_full) = (0, 0, false);
    }
}

#[inline(always)]
fn hash_words(hasher: &RandomState, [head, tail]: [u64; 2]) -> u64 {
    hasher.hash_one(u128::from(head) | u128::from(tail) << 64)
}
