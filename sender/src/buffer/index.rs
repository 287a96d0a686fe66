//! Finds a table or a column by name, whatever its letter case.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use qwp_protocol::names;

use super::key::{Key, Label};

/// Positions in a list that its user keeps, with the hash of the name at each.
#[derive(Debug, Default, Clone)]
pub(super) struct NameIndex {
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

    #[inline]
    pub fn find<'a>(&self, name: &str, label_at: impl Fn(usize) -> &'a Label) -> Option<usize> {
        let hash = self.hash(name);
        let matches = |label: &Label| label.is(name) || names::same(label.as_str(), name);
        self.entries
            .find(hash, |entry| entry.0 == hash && matches(label_at(entry.1)))
            .map(|entry| entry.1)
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

    #[inline]
    fn hash(&self, name: &str) -> u64 {
        // Upper and lower case differ in this one bit, so ASCII needs no folding.
        const CASE_BITS: u128 = u128::from_ne_bytes([0x20; 16]);
        let folded = if name.is_ascii() { name.into() } else { names::fold(name) };
        let mut hasher = self.hasher.build_hasher();
        for chunk in folded.as_bytes().chunks(Key::EXACT_LEN) {
            hasher.write_u128(Key::of(chunk).words() | CASE_BITS);
        }
        hasher.finish()
    }
}
