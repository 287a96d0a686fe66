//! The parts of a line that repeat, spelt once. Each is copied in one move of a fixed size, since
//! their lengths come in no order that a branch could predict.

use std::ops::Range;

use super::field::write_symbol;
use super::line::{Line, Room};
use crate::{Symbols, varint};

#[derive(Debug, Clone, Copy)]
pub(super) struct Phrase {
    bytes: [u8; Self::MAX_LEN],
    len: u32,
}

impl Phrase {
    const MAX_LEN: usize = 48;
    const EMPTY: Self = Self { bytes: [0; Self::MAX_LEN], len: 0 };

    /// `None` if the `parts` are too long.
    pub fn of(parts: &[&[u8]]) -> Option<Self> {
        let mut phrase = Self::EMPTY;
        for part in parts {
            phrase.bytes[phrase.len as usize..].get_mut(..part.len())?.copy_from_slice(part);
            phrase.len += part.len() as u32;
        }
        Some(phrase)
    }

    /// Writes itself and then `parts`, and says how many bytes they take.
    #[inline(always)]
    pub fn write_with(&self, room: &mut Room, parts: &[&[u8]]) -> usize {
        room[..Self::MAX_LEN].copy_from_slice(&self.bytes);
        let mut len = self.len as usize;
        for part in parts {
            room[len..len + part.len()].copy_from_slice(part);
            len += part.len();
        }
        len
    }
}

/// A space and all but the last eight digits of the latest time, which the next mostly shares.
#[derive(Debug)]
pub(super) struct TimePhrase {
    phrase: Phrase,
    /// The times that start so.
    times: Range<i64>,
}

impl Default for TimePhrase {
    fn default() -> Self {
        Self { phrase: Phrase::EMPTY, times: 0..0 }
    }
}

impl TimePhrase {
    const SHARED_BY: i64 = 100_000_000;

    /// Appends a space, `ticks` and the letter of their `unit`.
    #[inline(always)]
    pub fn write(&mut self, line: &mut Line<'_>, ticks: i64, unit: Option<u8>) {
        if !self.times.contains(&ticks) {
            return self.write_anew(line, ticks, unit);
        }
        let last_digits = eight_digits((ticks - self.times.start) as u32);
        let parts: [&[u8]; 2] = [&last_digits, &[unit.unwrap_or(0)]];
        line.append(|room| self.phrase.write_with(room, &parts) - usize::from(unit.is_none()));
    }

    #[inline(never)]
    fn write_anew(&mut self, line: &mut Line<'_>, ticks: i64, unit: Option<u8>) {
        let mut digits = itoa::Buffer::new();
        let digits = digits.format(ticks).as_bytes();
        line.append(|room| Phrase::EMPTY.write_with(room, &[b" ", digits, unit.as_slice()]));
        if ticks >= Self::SHARED_BY
            && let Some(phrase) = Phrase::of(&[b" ", &digits[..digits.len() - 8]])
        {
            let first = ticks - ticks % Self::SHARED_BY;
            *self = Self { phrase, times: first..first.saturating_add(Self::SHARED_BY) };
        }
    }
}

/// A number below 10^8, with its leading zeros. It takes half the instructions of `itoa`, by
/// dividing the lanes of one word at once: into two numbers of four digits, four of two, and eight of one.
#[inline(always)]
fn eight_digits(number: u32) -> [u8; 8] {
    let fours = u64::from(number / 10_000) | (u64::from(number % 10_000) << 32);
    // These factors and shifts divide by 100 and by 10, exactly for numbers so small.
    let hundreds = ((fours * 5243) >> 19) & 0x0000_007F_0000_007F;
    let twos = hundreds | ((fours - 100 * hundreds) << 16);
    let tens = ((twos * 103) >> 10) & 0x000F_000F_000F_000F;
    let ones = tens | ((twos - 10 * tens) << 8);
    (ones | u64::from_le_bytes([b'0'; 8])).to_le_bytes()
}

/// A symbol column's latest `,name=text`, each in the slot that its id gives it.
#[derive(Debug)]
pub(super) struct SymbolPhrases(Vec<(u32, Phrase)>);

impl SymbolPhrases {
    /// No dictionary is so large.
    const NO_ID: u32 = u32::MAX;

    /// For a column of so many `rows`. It takes 224 KiB at most.
    pub fn new(rows: usize) -> Self {
        Self(vec![(Self::NO_ID, Phrase::EMPTY); (rows / 4).next_power_of_two().min(4096)])
    }

    /// Appends the first of `ids` to `lines`, one to each, and returns the others.
    #[inline(always)]
    pub fn write<'a>(
        &mut self,
        lines: &mut [Line<'_>],
        mut ids: &'a [u8],
        label: &[u8],
        symbols: &(impl Symbols + ?Sized),
    ) -> &'a [u8] {
        let slots = &mut self.0[..];
        for line in lines {
            let Some((id, len)) = varint::read(ids) else { break };
            ids = &ids[len..];
            let (known, phrase) = &mut slots[id as usize & (slots.len() - 1)];
            if *known == id {
                line.append(|room| phrase.write_with(room, &[]));
            } else if let Some(spelt) = symbols.text(id).and_then(|text| spell(line, label, text)) {
                *known = id;
                *phrase = spelt;
            }
        }
        ids
    }
}

/// Appends a symbol behind its `label`, and gives both as a phrase if they are short.
#[inline(never)]
fn spell(line: &mut Line<'_>, label: &[u8], text: &str) -> Option<Phrase> {
    let start = line.len();
    line.extend(|out| write_symbol(out, label, text));
    Phrase::of(&[&line.bytes()[start..]])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_spelt_the_same_whichever_came_before() {
        let near = |base: i64| [0, 1, 7, 99_999_999, -1].map(|step| base.saturating_add(step));
        let bases = [0, 100_000_000, -100_000_000, 1_700_000_000_000_000, i64::MIN, i64::MAX];
        let times = bases.map(near);
        for earlier in times.as_flattened() {
            for later in times.as_flattened() {
                let (mut phrase, mut line) = (TimePhrase::default(), Line::new(b""));
                phrase.write(&mut line, *earlier, Some(b't'));
                phrase.write(&mut line, *later, None);
                assert_eq!(line.bytes(), format!(" {earlier}t {later}").as_bytes());
            }
        }
    }

    #[test]
    fn each_half_of_eight_digits_is_right_whatever_the_other_is() {
        for half in 0..10_000 {
            for other in [0, 5099, 9999] {
                for number in [half * 10_000 + other, other * 10_000 + half] {
                    assert_eq!(eight_digits(number), format!("{number:08}").as_bytes());
                }
            }
        }
    }
}
