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

/// A value below 2²¹, encoded ahead of time so that appending it takes no branch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Short(u32);

impl Short {
    /// Encodes the low 21 bits of `value`.
    #[inline]
    pub fn new(value: u32) -> Self {
        let (two, three) = (u8::from(value >= 1 << 7), u8::from(value >= 1 << 14));
        let group = |shift: u32| (value >> shift) as u8 & 0x7f;
        Self(u32::from_le_bytes([
            group(0) | two << 7,
            group(7) | three << 7,
            group(14),
            1 + two + three,
        ]))
    }

    /// The encoding padded to four bytes, and its real length.
    #[inline]
    pub fn padded(self) -> ([u8; 4], usize) {
        (self.0.to_le_bytes(), (self.0 >> 24) as usize)
    }
}
