//! Finds most short symbols with one probe, in a third of the instructions of a hash table.

use std::hint::select_unpredictable;

use qwp_protocol::varint::Short;

/// Few symbols collide while there are this many slots for each.
const SLOTS_PER_SYMBOL: usize = 8;
const MOST_SLOTS: usize = 1 << 14;

/// A symbol of up to [`Self::MAX_LEN`] bytes, as words, with its hash.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ShortSymbol {
    words: [u64; 3],
    len: u32,
    hash: u32,
}

impl ShortSymbol {
    pub const MAX_LEN: usize = 24;

    /// `None` for a long symbol.
    #[inline(always)]
    pub fn of(bytes: &[u8]) -> Option<Self> {
        const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;
        let len = bytes.len();
        let words = match (bytes.first_chunk(), bytes.last_chunk()) {
            (Some(_), _) if len > Self::MAX_LEN => return None,
            (Some(head), Some(tail)) => {
                let middle = bytes[..len.min(16)].last_chunk().unwrap_or(head);
                [u64::from_le_bytes(*head), u64::from_le_bytes(*middle), u64::from_le_bytes(*tail)]
            }
            // The length stands in for the tail, so that "1" and "11" hash apart.
            _ => [word_of(bytes), 0, len as u64],
        };
        let [head, middle, tail] = words;
        let mixed =
            (head ^ middle.rotate_left(13) ^ tail.rotate_left(29)).wrapping_mul(GOLDEN_RATIO);
        Some(Self { words, len: len as u32, hash: (mixed >> 32) as u32 })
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
                room[len.min(16) - 8..][..8].copy_from_slice(&middle);
                room[len - 8..len].copy_from_slice(&tail);
            }
        }
        str::from_utf8(&room[..len]).unwrap_or_default()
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

/// Each symbol has two slots that it may take. A slot stays with the first symbol to want it, so
/// collisions, chance or crafted, cost only the lookup that would have been made without it.
#[derive(Debug, Default)]
pub(crate) struct SymbolCache {
    slots: Vec<Slot>,
    shift: u32,
}

/// A symbol's text and its id, in one cache line, so that a lookup touches nothing else.
#[derive(Debug, Clone, Copy)]
#[repr(align(32))]
struct Slot {
    words: [u64; 3],
    len: u32,
    id: Short,
}

impl Slot {
    const VACANT: Self = Self { words: [0; 3], len: u32::MAX, id: Short::new(0) };

    #[inline(always)]
    fn holds(&self, symbol: &ShortSymbol) -> bool {
        let ([a, b, c], [x, y, z]) = (self.words, symbol.words);
        a == x && b == y && c == z && self.len == symbol.len
    }
}

impl SymbolCache {
    #[inline(always)]
    pub fn find(&self, symbol: &ShortSymbol) -> Option<Short> {
        let [first, second] = self.places_of(symbol);
        let id_at = |at: usize| Some(self.slots.get(at).filter(|slot| slot.holds(symbol))?.id);
        id_at(first).or_else(|| id_at(second))
    }

    /// Grows to suit `count` symbols. Says whether it has, and is empty.
    #[inline]
    pub fn make_room_for(&mut self, count: usize) -> bool {
        let slots = (count * SLOTS_PER_SYMBOL).next_power_of_two().clamp(256, MOST_SLOTS);
        let grows = slots > self.slots.len();
        if grows {
            self.slots = vec![Slot::VACANT; slots];
            self.shift = u32::BITS - slots.ilog2();
        }
        grows
    }

    /// It must have made room for some.
    #[inline]
    pub fn offer(&mut self, text: &[u8], id: Short) {
        let Some(symbol) = ShortSymbol::of(text) else { return };
        let is_vacant = |&at: &usize| self.slots[at].len == Slot::VACANT.len;
        if let Some(at) = self.places_of(&symbol).into_iter().find(is_vacant) {
            self.slots[at] = Slot { words: symbol.words, len: symbol.len, id };
        }
    }

    pub fn remove(&mut self, text: &[u8]) {
        let Some(symbol) = ShortSymbol::of(text) else { return };
        for at in self.places_of(&symbol) {
            if self.slots[at].holds(&symbol) {
                self.slots[at] = Slot::VACANT;
            }
        }
    }

    pub fn clear(&mut self) {
        self.slots.fill(Slot::VACANT);
    }

    #[inline(always)]
    fn places_of(&self, symbol: &ShortSymbol) -> [usize; 2] {
        let first = (symbol.hash >> self.shift) as usize;
        [first, first ^ 1]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_symbol_holds_every_byte_of_its_text() {
        const TEXT: &str = "\0bcdéfghijklmnopqrstuvw\0";
        for text in (0..=TEXT.len()).flat_map(|at| [TEXT.get(..at), TEXT.get(at..)]).flatten() {
            let short = ShortSymbol::of(text.as_bytes());
            let spelt = short.map(|short| short.spell(&mut [1; 24]).to_owned());
            assert_eq!(spelt.as_deref(), (text.len() <= ShortSymbol::MAX_LEN).then_some(text));
        }
    }

    #[test]
    fn two_symbols_can_want_one_slot_and_each_can_be_removed() {
        let mut cache = SymbolCache::default();
        cache.make_room_for(2);
        let short = |text: &str| ShortSymbol::of(text.as_bytes()).unwrap();
        let collides =
            |text: &String| cache.places_of(&short(text)) == cache.places_of(&short("a"));
        let rival = (0..).map(|number| format!("b{number}")).find(collides).unwrap();
        let found = |cache: &SymbolCache| {
            ["a", &rival].map(|text| cache.find(&short(text)).map(Short::padded))
        };
        let [first, second] = [1, 2].map(Short::new);

        cache.offer(b"a", first);
        cache.offer(rival.as_bytes(), second);
        assert_eq!(found(&cache), [Some(first.padded()), Some(second.padded())]);
        cache.remove(b"a");
        assert_eq!(found(&cache), [None, Some(second.padded())]);
        cache.remove(rival.as_bytes());
        assert_eq!(found(&cache), [None, None]);
    }
}
