//! Delta-of-delta compression of timestamps. Values go in and out as little-endian `i64`s.

/// For each size class: its prefix (low bit first), the prefix's length, and the bits of the value.
const CLASSES: [(u64, u32, u32); 5] =
    [(0x0, 1, 0), (0x1, 2, 7), (0x3, 3, 9), (0x7, 4, 12), (0xF, 4, 32)];

/// The changes from `-NEAR` up to `NEAR` have codes of up to 16 bits.
const NEAR: i64 = 2048;

/// The code of each such change, above its length in the low byte. The last entry stands for all
/// other changes, and holds just their prefix.
static CODES: [u32; 2 * NEAR as usize + 1] = {
    let mut codes = [0; 2 * NEAR as usize + 1];
    let mut index = 0;
    while index < codes.len() {
        let change = index as i64 - NEAR;
        let (prefix, prefix_len, value_len) = CLASSES[match change {
            0 => 0,
            -64..64 => 1,
            -256..256 => 2,
            -2048..2048 => 3,
            _ => 4,
        }];
        let value = if change < NEAR { change as u64 & ((1 << value_len) - 1) } else { 0 };
        codes[index] = ((prefix | value << prefix_len) << 8) as u32 | (prefix_len + value_len);
        index += 1;
    }
    codes
};

/// The first two values are written whole.
const SEED_LEN: usize = 16;

/// Appends `values` compressed. Returns `false`, with `out` as it was, if they are fewer than
/// three or a step between them changes by more than 32 bits.
pub fn encode(values: &[u8], out: &mut Vec<u8>) -> bool {
    let [first, second, rest @ ..] = values.as_chunks::<8>().0 else { return false };
    if rest.is_empty() {
        return false;
    }
    let start = out.len();
    out.extend_from_slice(&values[..SEED_LEN]);

    let mut previous = i64::from_le_bytes(*second);
    let mut step = previous.wrapping_sub(i64::from_le_bytes(*first));
    let (mut word, mut bits, mut overflow) = (0u64, 0u32, 0i64);
    // Each value stores a whole word here, so that the loop needs no branch. An offset of one byte
    // needs no bounds check either, and 48 codes of 36 bits stay within it.
    let mut stream = [0; u8::MAX as usize + 8];
    for run in rest.chunks(48) {
        let mut offset = 0u8;
        for value in run {
            let value = i64::from_le_bytes(*value);
            let change = value.wrapping_sub(previous).wrapping_sub(step);
            (step, previous) = (value.wrapping_sub(previous), value);
            overflow |= change.wrapping_sub(i32::MIN.into());

            let index = (change.wrapping_add(NEAR) as u64).min(2 * NEAR as u64);
            let far_value =
                std::hint::select_unpredictable(index == 2 * NEAR as u64, change as u32, 0);
            let code = CODES[index as usize];
            word |= (u64::from(code >> 8) | u64::from(far_value) << 4) << bits;
            bits += code & 0xFF;
            stream[offset.into()..][..8].copy_from_slice(&word.to_le_bytes());
            offset += (bits / 8) as u8;
            word >>= bits & !7;
            bits &= 7;
        }
        if overflow >> 32 != 0 {
            out.truncate(start);
            return false;
        }
        out.extend_from_slice(&stream[..offset.into()]);
    }
    out.extend((bits > 0).then_some(word as u8));
    true
}

/// Expands `count` values from the start of `bytes`, and says how many bytes they took.
/// Returns `None` if the stream is cut short or its padding is not zero.
pub fn decode(bytes: &[u8], count: usize) -> Option<(Vec<u8>, usize)> {
    let mut values = Vec::new();
    decode_into(bytes, count, &mut values).map(|len| (values, len))
}

/// Like [`decode`], but it appends the values to `out`.
#[inline]
pub(crate) fn decode_into(bytes: &[u8], count: usize, out: &mut Vec<u8>) -> Option<usize> {
    let (seed, stream) = bytes.split_at_checked(count.min(2) * 8)?;
    if count.saturating_sub(2).div_ceil(8) > stream.len() {
        return None;
    }
    let start = out.len();
    out.resize(start + 8 * count, 0);
    let (whole, values) = out[start..].split_at_mut(seed.len());
    whole.copy_from_slice(seed);
    let [first, second] = seed.as_chunks::<8>().0 else { return Some(seed.len()) };

    let mut previous = i64::from_le_bytes(*second);
    let mut step = previous.wrapping_sub(i64::from_le_bytes(*first));
    let mut position = 0;
    for value in values.as_chunks_mut().0 {
        let word = word_at(stream, position);
        let (_, prefix_len, value_len) = CLASSES[(word & 0xF).trailing_ones() as usize];
        // Two shifts each way, since a class without a value would shift by the whole word.
        let change =
            ((word >> prefix_len << 32 << (32 - value_len)) as i64) >> 32 >> (32 - value_len);
        position += (prefix_len + value_len) as usize;
        step = step.wrapping_add(change);
        previous = previous.wrapping_add(step);
        *value = previous.to_le_bytes();
    }
    let len = position.div_ceil(8);
    let padding = word_at(stream, position) & ((1 << (len * 8 - position)) - 1);
    (len <= stream.len() && padding == 0).then_some(SEED_LEN + len)
}

/// At least 57 bits from bit `position` on, with zeros past the end.
#[inline]
fn word_at(stream: &[u8], position: usize) -> u64 {
    let rest = stream.get(position / 8..).unwrap_or_default();
    let word = match rest.first_chunk() {
        Some(word) => u64::from_le_bytes(*word),
        None => rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
    };
    word >> (position % 8)
}
