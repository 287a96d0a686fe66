//! Finds a table or a column by name, whatever its letter case.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use qwp_protocol::names;

use super::key::{Key, Label};

/// Upper and lower case differ in this one bit, so ASCII needs no folding to be hashed.
const CASE_BITS: u128 = u128::from_ne_bytes([0x20; 16]);

/// Positions in a list that its user keeps, with the hash of the name at each.
#[derive(Debug, Default, Clone)]
pub(crate) struct NameIndex {
    entries: HashTable<(u64, usize)>,
    hasher: RandomState,
}

impl NameIndex {
    /// Indexes all but the first label, which is the unnamed one in both lists that we keep.
    pub fn of<'a>(labels: impl Iterator<Item = &'a Label>) -> Self {
        let mut index = Self::default();
        labels
            .enumerate()
            .skip(1)
            .for_each(|(position, label)| index.insert(label.as_str(), position));
        index
    }

    #[inline(always)]
    pub fn find<'a>(&self, name: &str, label_at: impl Fn(usize) -> &'a Label) -> Option<usize> {
        // Most names are short, and spelt as they were before.
        let key = Key::of(name.as_bytes());
        let is_exact = |entry: &(u64, usize)| label_at(entry.1).has_key(key, name);
        match self.entries.find(self.hash_short(key), is_exact) {
            Some(entry) => Some(entry.1),
            None => self.find_folded(name, &label_at),
        }
    }

    #[inline(never)]
    fn find_folded<'a>(&self, name: &str, label_at: &dyn Fn(usize) -> &'a Label) -> Option<usize> {
        let hash = self.hash(name);
        let is_same =
            |entry: &(u64, usize)| entry.0 == hash && names::same(label_at(entry.1).as_str(), name);
        self.entries.find(hash, is_same).map(|entry| entry.1)
    }

    pub fn insert(&mut self, name: &str, position: usize) {
        let hash = self.hash(name);
        self.entries.insert_unique(hash, (hash, position), |entry| entry.0);
    }

    pub fn remove(&mut self, name: &str, position: usize) {
        if let Ok(entry) = self.entries.find_entry(self.hash(name), |entry| entry.1 == position) {
            entry.remove();
        }
    }

    /// What [`Self::hash`] gives for a short ASCII name.
    #[inline(always)]
    fn hash_short(&self, key: Key) -> u64 {
        self.hasher.hash_one(key.words() | CASE_BITS)
    }

    fn hash(&self, name: &str) -> u64 {
        let folded = if name.is_ascii() { name.into() } else { names::fold(name) };
        let mut hasher = self.hasher.build_hasher();
        for chunk in folded.as_bytes().chunks(Key::EXACT_LEN) {
            hasher.write_u128(Key::of(chunk).words() | CASE_BITS);
        }
        hasher.finish()
    }
}
