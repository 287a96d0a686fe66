//! Finds most short symbols with one probe, in a third of the instructions of a hash table.

use std::hint::select_unpredictable;

use qwp_protocol::varint::Short;

/// Few symbols collide while there are this many slots for each.
const SLOTS_PER_SYMBOL: usize = 8;
const MOST_SLOTS: usize = 1 << 14;

/// A symbol of up to [`Self::MAX_LEN`] bytes, as words, with its id. The text is in the entry, so
/// a lookup touches nothing else.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ShortEntry {
    words: [u64; 3],
    len: u32,
    id: Short,
}

impl ShortEntry {
    pub const MAX_LEN: usize = 24;
    const VACANT: Self = Self { words: [0; 3], len: u32::MAX, id: Short::new(0) };

    /// `None` for a long symbol.
    #[inline(always)]
    pub fn of(bytes: &[u8]) -> Option<Self> {
        let len = bytes.len();
        let words = match (bytes.first_chunk(), bytes.last_chunk()) {
            (Some(_), _) if len > Self::MAX_LEN => return None,
            (Some(head), Some(tail)) => {
                let middle = bytes[len / 2 - 4..].first_chunk().unwrap_or(head);
                [u64::from_le_bytes(*head), u64::from_le_bytes(*middle), u64::from_le_bytes(*tail)]
            }
            // The length stands in for the tail, so that "1" and "11" hash apart.
            _ => [word_of(bytes), 0, len as u64],
        };
        Some(Self { words, len: len as u32, id: Short::default() })
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len as usize
    }

    /// Its text, which it writes to `room`.
    pub fn spell<'a>(&self, room: &'a mut [u8; Self::MAX_LEN]) -> &'a str {
        let ([head, middle, tail], len) = (self.words.map(u64::to_le_bytes), self.len());
        match len {
            0 => {}
            1..4 => (room[0], room[len / 2], room[len - 1]) = (head[0], head[1], head[2]),
            4..8 => {
                room[..4].copy_from_slice(&head[..4]);
                room[len - 4..len].copy_from_slice(&head[4..]);
            }
            _ => {
                room[..8].copy_from_slice(&head);
                room[len / 2 - 4..][..8].copy_from_slice(&middle);
                room[len - 8..len].copy_from_slice(&tail);
            }
        }
        str::from_utf8(&room[..len]).unwrap_or_default()
    }

    #[inline(always)]
    fn has_text_of(&self, other: &Self) -> bool {
        let ([a, b, c], [x, y, z]) = (self.words, other.words);
        a == x && b == y && c == z && self.len == other.len
    }
}

/// Up to seven bytes. No branch could predict whether "buy" or "sell" comes next, so this has none.
#[inline(always)]
fn word_of(bytes: &[u8]) -> u64 {
    let (Some(&first), Some(&last)) = (bytes.first(), bytes.last()) else { return 0 };
    let three = u32::from_le_bytes([first, bytes[bytes.len() / 2], last, 0]);
    let four = select_unpredictable(bytes.len() < 4, &[0; 4][..], bytes);
    let word = |four: Option<&[u8; 4]>| four.map_or(0, |it| u64::from(u32::from_le_bytes(*it)));
    let ends = word(four.first_chunk()) | word(four.last_chunk()) << 32;
    select_unpredictable(bytes.len() < 4, three.into(), ends)
}

/// A direct-mapped cache. A slot stays with the first symbol to want it, so collisions, chance or
/// crafted, cost only the lookup that would have been made without it.
#[derive(Debug, Default)]
pub(crate) struct SymbolCache {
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

    /// Grows to suit `count` symbols. Says whether it has, and is empty.
    #[inline]
    pub fn make_room_for(&mut self, count: usize) -> bool {
        let slots = (count * SLOTS_PER_SYMBOL).next_power_of_two().clamp(256, MOST_SLOTS);
        let grows = slots > self.slots.len();
        if grows {
            (self.slots, self.shift) = (vec![ShortEntry::VACANT; slots], u64::BITS - slots.ilog2());
        }
        grows
    }

    /// It must have made room for some.
    #[inline]
    pub fn offer(&mut self, text: &[u8], id: Short) {
        let Some(entry) = ShortEntry::of(text) else { return };
        let slot = self.slot_of(&entry);
        if self.slots[slot].len == ShortEntry::VACANT.len {
            self.slots[slot] = ShortEntry { id, ..entry };
        }
    }

    pub fn remove(&mut self, text: &[u8]) {
        let Some(entry) = ShortEntry::of(text) else { return };
        let slot = self.slot_of(&entry);
        if self.slots[slot].has_text_of(&entry) {
            self.slots[slot] = ShortEntry::VACANT;
        }
    }

    pub fn clear(&mut self) {
        self.slots.fill(ShortEntry::VACANT);
    }

    #[inline(always)]
    fn slot_of(&self, entry: &ShortEntry) -> usize {
        const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;
        let [head, middle, tail] = entry.words;
        ((head ^ middle.rotate_left(13) ^ tail.rotate_left(29)).wrapping_mul(GOLDEN_RATIO)
            >> self.shift) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_holds_every_byte_of_its_text() {
        const TEXT: &str = "\0bcdéfghijklmnopqrstuvw\0";
        for text in (0..=TEXT.len()).flat_map(|at| [TEXT.get(..at), TEXT.get(at..)]).flatten() {
            let spelt = ShortEntry::of(text.as_bytes()).map(|it| it.spell(&mut [1; 24]).to_owned());
            assert_eq!(spelt.as_deref(), (text.len() <= ShortEntry::MAX_LEN).then_some(text));
        }
    }
}
