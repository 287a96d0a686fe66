//! The parts of a line that repeat, escaped once. Most are copied in one move of a fixed size, since
//! their lengths come in no order that a branch could predict.

use super::field::{write_bare, write_integer};
use crate::Symbols;

const SHORT: usize = 47;

#[derive(Debug, Clone)]
pub(super) enum Phrase {
    Short([u8; SHORT], u8),
    Long(Box<[u8]>),
}

impl Phrase {
    pub fn of_name(before: &[u8], name: &str, after: &[u8]) -> Self {
        let mut bytes = before.to_vec();
        write_bare(&mut bytes, name);
        bytes.extend_from_slice(after);
        Self::of(&bytes)
    }

    fn of(bytes: &[u8]) -> Self {
        let mut short = [0; SHORT];
        match short.get_mut(..bytes.len()) {
            Some(start) => start.copy_from_slice(bytes),
            None => return Self::Long(bytes.into()),
        }
        Self::Short(short, bytes.len() as u8)
    }

    #[inline(always)]
    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Short(bytes, len) => {
                let end = out.len() + usize::from(*len);
                out.extend_from_slice(bytes);
                out.truncate(end);
            }
            Self::Long(bytes) => out.extend_from_slice(bytes),
        }
    }
}

/// A space and the leading digits of the latest time, which the next mostly shares.
#[derive(Debug, Default)]
pub(super) struct TimePhrase(Option<(i64, Phrase)>);

impl TimePhrase {
    /// Appends a space and `ticks`.
    #[inline(always)]
    pub fn write(&mut self, out: &mut Vec<u8>, ticks: i64) {
        const LAST_DIGITS: usize = 8;
        const SPLIT: i64 = 10_i64.pow(LAST_DIGITS as u32);
        match &self.0 {
            Some((leading, phrase)) if *leading == ticks / SPLIT => {
                phrase.write(out);
                // The 1 in front keeps the zeros.
                let (mut digits, padded) = (itoa::Buffer::new(), (SPLIT + ticks % SPLIT) as u32);
                let last = digits.format(padded).as_bytes().last_chunk::<LAST_DIGITS>();
                out.extend_from_slice(last.unwrap_or(&[b'0'; LAST_DIGITS]));
            }
            _ => {
                let start = out.len();
                out.push(b' ');
                write_integer(out, ticks, b"");
                let leading = || Phrase::of(&out[start..out.len() - LAST_DIGITS]);
                self.0 = (ticks >= SPLIT).then(|| (ticks / SPLIT, leading()));
            }
        }
    }
}

/// A symbol column's latest `,name=text`, each in the slot that its id gives it.
#[derive(Debug)]
pub(super) struct SymbolPhrases(Vec<Option<(u32, Phrase)>>);

impl SymbolPhrases {
    /// For a column of so many `rows`. It takes 256 KiB at most.
    pub fn new(rows: usize) -> Self {
        Self(vec![None; (rows / 4).next_power_of_two().min(4096)])
    }

    #[inline(always)]
    pub fn write(
        &mut self,
        out: &mut Vec<u8>,
        id: u32,
        label: &Phrase,
        symbols: &(impl Symbols + ?Sized),
    ) {
        let slot = id as usize & (self.0.len() - 1);
        match &mut self.0[slot] {
            Some((known, phrase)) if *known == id => phrase.write(out),
            slot => {
                let Some(text) = symbols.text(id) else { return };
                if let Some(phrase) = spell(out, label, text) {
                    *slot = Some((id, phrase));
                }
            }
        }
    }
}

/// Appends a symbol behind its `label`, and gives both as a phrase if they are short.
#[inline(never)]
fn spell(out: &mut Vec<u8>, label: &Phrase, text: &str) -> Option<Phrase> {
    let start = out.len();
    label.write(out);
    write_bare(out, text);
    (out.len() - start <= SHORT).then(|| Phrase::of(&out[start..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_spelt_the_same_whichever_came_before() {
        let near = |base: i64| [0, 1, 7, 99_999_999, -1].map(|step| base.saturating_add(step));
        let bases = [0, 100_000_000, -100_000_000, 1_700_000_000_000_000, i64::MIN, i64::MAX];
        let times = bases.map(near);
        for (&earlier, &later) in times
            .as_flattened()
            .iter()
            .flat_map(|earlier| times.as_flattened().iter().map(move |later| (earlier, later)))
        {
            let (mut phrase, mut out) = (TimePhrase::default(), Vec::new());
            phrase.write(&mut out, earlier);
            phrase.write(&mut out, later);
            assert_eq!(String::from_utf8(out).unwrap(), format!(" {earlier} {later}"));
        }
    }
}
