//! The parts of a line that repeat, escaped once. Most are copied in one move of a fixed size, since
//! their lengths come in no order that a branch could predict.

use super::field::write_bare;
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
                let (start, Some(text)) = (out.len(), symbols.text(id)) else { return };
                label.write(out);
                write_bare(out, text);
                if out.len() - start <= SHORT {
                    *slot = Some((id, Phrase::of(&out[start..])));
                }
            }
        }
    }
}
