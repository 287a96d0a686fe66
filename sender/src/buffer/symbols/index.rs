//! Finds a number by the hash of a symbol, whose text its user keeps.

use hashbrown::HashTable;

/// One table that grew as a whole would hold up a row for milliseconds.
const PARTS: usize = 32;

/// Entries are small, since each new symbol stores one at a place that no cache holds.
#[derive(Debug, Default)]
pub(crate) struct SymbolIndex(Box<[HashTable<Entry>; PARTS]>);

#[derive(Debug)]
struct Entry {
    hash: u32,
    number: u32,
}

impl SymbolIndex {
    #[inline]
    pub fn find(&self, hash: u64, is_it: impl Fn(u32) -> bool) -> Option<u32> {
        let is_it = |entry: &Entry| entry.hash == hash as u32 && is_it(entry.number);
        self.0[part_of(hash)].find(spread(hash as u32), is_it).map(|entry| entry.number)
    }

    #[inline]
    pub fn insert(&mut self, hash: u64, number: u32) {
        let (part, entry) = (&mut self.0[part_of(hash)], Entry { hash: hash as u32, number });
        part.insert_unique(spread(entry.hash), entry, |entry| spread(entry.hash));
    }

    pub fn remove(&mut self, hash: u64, number: u32) {
        let found = self.0[part_of(hash)].find_entry(spread(hash as u32), |it| it.number == number);
        drop(found.map(|entry| entry.remove()));
    }

    /// Keeps the memory that was in use: to free it takes long, and the next epoch may need it too.
    pub fn clear(&mut self) {
        for part in &mut *self.0 {
            if part.len() < part.capacity() / 4 { *part = HashTable::new() } else { part.clear() }
        }
    }
}

#[inline(always)]
fn part_of(hash: u64) -> usize {
    (hash >> 32) as usize % PARTS
}

/// A table goes by the lowest bits of a hash and by its highest.
#[inline(always)]
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}
