//! Unsigned LEB128: seven bits a byte, low group first.

/// Appends `value`.
#[inline]
pub fn write(out: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Appends `text` behind its length.
#[inline]
pub fn write_str(out: &mut Vec<u8>, text: &str) {
    write(out, text.len());
    out.extend_from_slice(text.as_bytes());
}

/// How many bytes [`write()`] takes for `value`.
#[inline]
pub const fn len(value: usize) -> usize {
    (value | 1).ilog2() as usize / 7 + 1
}

/// The value at the start of `bytes` and its length, unless it is cut short or exceeds 32 bits.
#[inline]
pub fn read(bytes: &[u8]) -> Option<(u32, usize)> {
    // Symbol ids of one, two and three bytes come in no order that a branch could predict.
    if let Some(word) = bytes.first_chunk().map(|word| u32::from_le_bytes(*word))
        && let last_bytes @ 1.. = !word & 0x0080_8080
    {
        let word = word & (last_bytes ^ (last_bytes - 1));
        let value = word & 0x7f | word >> 1 & 0x3f80 | word >> 2 & 0x1f_c000;
        return Some((value, last_bytes.trailing_zeros() as usize / 8 + 1));
    }
    read_bytewise(bytes)
}

fn read_bytewise(bytes: &[u8]) -> Option<(u32, usize)> {
    let mut value = 0u64;
    for (index, &byte) in bytes.iter().take(5).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some((value.try_into().ok()?, index + 1));
        }
    }
    None
}

/// The values in a run of varints, up to the first that is malformed.
#[inline]
pub fn iter(mut bytes: &[u8]) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let (value, len) = read(bytes)?;
        bytes = &bytes[len..];
        Some(value)
    })
}

/// The length of the first `count` varints of `bytes`, unless one is cut short.
#[inline(always)]
pub(crate) fn len_of_run(bytes: &[u8], count: usize) -> Option<usize> {
    const FEW: usize = 64;
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let (mut len, mut missing) = (0, count);
    while (1..=FEW).contains(&missing)
        && let Some(word) = bytes.get(len..)?.first_chunk()
    {
        // Each byte counts the varints that end in it or before it.
        let ended = (!u64::from_le_bytes(*word) >> 7 & ONES).wrapping_mul(ONES);
        let reached = (ended + (0x80 - missing as u64) * ONES) & ONES << 7;
        if reached != 0 {
            return Some(len + reached.trailing_zeros() as usize / 8 + 1);
        }
        len += 8;
        missing -= (ended >> 56) as usize;
    }
    len_of_rest(bytes, len, missing)
}

/// Here and below, the loops over bytes are written so that the compiler vectorises them.
fn len_of_rest(bytes: &[u8], mut len: usize, mut missing: usize) -> Option<usize> {
    // Each varint that is still missing takes at least one more byte.
    while missing > 0 {
        let more = bytes.get(len..len + missing)?;
        let continued = |run: &[u8]| usize::from(run.iter().map(|byte| byte >> 7).sum::<u8>());
        (len, missing) = (len + missing, more.chunks(128).map(continued).sum());
    }
    Some(len)
}

/// Like [`len_of_run`], with the highest of them, and unless one is malformed.
pub(crate) fn survey(bytes: &[u8], count: usize) -> Option<(usize, u32)> {
    let len = len_of_run(bytes, count)?;
    let bytes = &bytes[..len];
    let Some((&first, rest)) = bytes.split_first() else { return Some((0, 0)) };
    // The value that ends in each byte. One that goes on for a third byte comes out too high.
    let value = |(&before, &byte): (&u8, &u8)| match (i16::from(before), i16::from(byte)) {
        (0x80.., 0x80..) => i16::MAX,
        (before @ 0x80.., byte) => before & 0x7f | byte << 7,
        (_, byte) => byte & 0x7f,
    };
    let highest = bytes.iter().zip(rest).map(value).fold(i16::from(first & 0x7f), i16::max);
    if highest < i16::MAX {
        return Some((len, highest as u32));
    }
    let (read, highest) =
        iter(bytes).fold((0, 0), |(read, highest), id| (read + 1, id.max(highest)));
    (read == count).then_some((len, highest))
}

/// A value below 2²¹, encoded ahead of time so that appending it takes no branch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Short(u32);

impl Short {
    /// Encodes the low 21 bits of `value`.
    #[inline]
    pub const fn new(value: u32) -> Self {
        let (two, three) = ((value >= 1 << 7) as u32, (value >= 1 << 14) as u32);
        let groups = value & 0x7f | value << 1 & 0x7f00 | value << 2 & 0x7f_0000;
        Self(groups | two << 7 | three << 15 | (1 + two + three) << 24)
    }

    /// The encoding padded to four bytes, and its real length.
    #[inline]
    pub fn padded(self) -> ([u8; 4], usize) {
        (self.0.to_le_bytes(), (self.0 >> 24) as usize)
    }
}
