//! Finds most short symbols with one probe, in a third of the instructions of a hash table.

use qwp_protocol::varint::Short;

use super::key::Key;

/// Few symbols collide while there are this many slots for each.
const SLOTS_PER_SYMBOL: usize = 8;
const MOST_SLOTS: usize = 1 << 14;

/// A symbol of up to [`Key::EXACT_LEN`] bytes. The text is in the entry, so a lookup touches
/// nothing else.
#[derive(Debug, Clone, Copy)]
pub(super) struct ShortEntry {
    pub words: [u64; 2],
    len: u32,
    pub id: Short,
}

impl ShortEntry {
    const VACANT: Self = Self { words: [0; 2], len: u32::MAX, id: Short::new(0) };

    #[inline(always)]
    pub fn new(text: &str, id: Short) -> Self {
        let words = Key::of(text.as_bytes()).words();
        Self { words: [words as u64, (words >> 64) as u64], len: text.len() as u32, id }
    }

    #[inline(always)]
    pub fn has_text_of(&self, other: &Self) -> bool {
        self.words[0] == other.words[0] && self.words[1] == other.words[1] && self.len == other.len
    }
}

/// A direct-mapped cache. A slot stays with the first symbol to want it, so collisions, chance or
/// crafted, cost only the lookup that would have been made without it.
#[derive(Debug, Default)]
pub(super) struct SymbolCache {
    slots: Vec<ShortEntry>,
    shift: u32,
}

impl SymbolCache {
    #[inline(always)]
    pub fn find(&self, wanted: &ShortEntry) -> Option<Short> {
        self.slots
            .get(self.slot_of(wanted))
            .filter(|entry| entry.has_text_of(wanted))
            .map(|entry| entry.id)
    }

    /// Offers a slot to `newest`, which is one of `all`.
    pub fn add<'a>(
        &mut self,
        newest: ShortEntry,
        all: impl ExactSizeIterator<Item = &'a ShortEntry>,
    ) {
        let slots = (all.len() * SLOTS_PER_SYMBOL).next_power_of_two().clamp(256, MOST_SLOTS);
        if slots > self.slots.len() {
            let earlier = std::mem::replace(&mut self.slots, vec![ShortEntry::VACANT; slots]);
            self.shift = u64::BITS - slots.ilog2();
            earlier.into_iter().chain(all.copied()).for_each(|entry| self.offer(entry));
        }
        self.offer(newest);
    }

    pub fn remove(&mut self, entry: &ShortEntry) {
        let slot = self.slot_of(entry);
        if self.slots[slot].has_text_of(entry) {
            self.slots[slot] = ShortEntry::VACANT;
        }
    }

    fn offer(&mut self, entry: ShortEntry) {
        let slot = self.slot_of(&entry);
        if self.slots[slot].len == ShortEntry::VACANT.len {
            self.slots[slot] = entry;
        }
    }

    #[inline(always)]
    fn slot_of(&self, entry: &ShortEntry) -> usize {
        const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;
        let [head, tail] = entry.words;
        ((head ^ tail.rotate_left(29)).wrapping_mul(GOLDEN_RATIO) >> self.shift) as usize
    }
}
