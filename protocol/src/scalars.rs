//! Identifiers that Rust has no type for.

use std::cmp::Ordering;
use std::fmt;

pub(crate) const GEOHASH_DIGITS: &[u8; 32] = b"0123456789bcdefghjkmnpqrstuvwxyz";

/// A `UUID`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uuid(u128);

impl Uuid {
    /// The UUID whose usual spelling is this number in hexadecimal.
    #[inline]
    pub const fn from_u128(value: u128) -> Self {
        Self(value)
    }

    /// The number that [`from_u128`](Self::from_u128) takes.
    #[inline]
    pub const fn as_u128(self) -> u128 {
        self.0
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d] = [96, 80, 64, 48].map(|shift| (self.0 >> shift) as u32);
        let (b, c, d, e) = (b as u16, c as u16, d as u16, self.0 as u64 & 0xFFFF_FFFF_FFFF);
        write!(f, "{a:08x}-{b:04x}-{c:04x}-{d:04x}-{e:012x}")
    }
}

/// A `LONG256`: an unsigned integer of 256 bits, such as a hash.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Long256([u8; 32]);

impl Long256 {
    /// The integer with these bytes, least significant first.
    #[inline]
    pub const fn from_le_bytes(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    /// Its bytes, least significant first.
    #[inline]
    pub const fn to_le_bytes(self) -> [u8; 32] {
        self.0
    }
}

impl Ord for Long256 {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.iter().rev().cmp(other.0.iter().rev())
    }
}

impl PartialOrd for Long256 {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// As `0x` and 64 hexadecimal digits.
impl fmt::Display for Long256 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("0x")?;
        self.0.iter().rev().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// A `GEOHASH` of 1 to 60 bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct GeoHash {
    value: u64,
    bits: u8,
}

impl GeoHash {
    /// The hash in the low `bits` bits of `value`. A row refuses it if `value` is wider.
    #[inline]
    pub const fn new(value: u64, bits: u8) -> Self {
        Self { value, bits }
    }

    /// The hash, with its first character most significant.
    #[inline]
    pub const fn value(self) -> u64 {
        self.value
    }

    /// Its precision.
    #[inline]
    pub const fn bits(self) -> u8 {
        self.bits
    }
}

/// In base 32 if the bits make whole characters, otherwise as `##` and binary digits.
impl fmt::Display for GeoHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.bits.is_multiple_of(5) {
            return write!(f, "##{:01$b}", self.value, self.bits.into());
        }
        (0..u32::from(self.bits)).step_by(5).rev().try_for_each(|shift| {
            write!(f, "{}", GEOHASH_DIGITS[self.value.unbounded_shr(shift) as usize & 31] as char)
        })
    }
}
