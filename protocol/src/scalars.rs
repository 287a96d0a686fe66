//! Values that Rust has no type for.

use std::borrow::Cow;
use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::ColumnType;

/// An instant, in microseconds or nanoseconds since 1970 (UTC).
///
/// The unit is part of the value: a column that the server creates takes it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Timestamp {
    ticks: i64,
    is_nanos: bool,
}

impl Timestamp {
    /// An instant in microseconds.
    #[inline]
    pub const fn from_micros(micros: i64) -> Self {
        Self { ticks: micros, is_nanos: false }
    }

    /// An instant in nanoseconds.
    #[inline]
    pub const fn from_nanos(nanos: i64) -> Self {
        Self { ticks: nanos, is_nanos: true }
    }

    /// This machine's clock, in microseconds.
    pub fn now() -> Self {
        SystemTime::now().into()
    }

    /// The count since 1970, in the instant's own unit.
    #[inline]
    pub const fn ticks(self) -> i64 {
        self.ticks
    }

    /// Whether the unit is nanoseconds.
    #[inline]
    pub const fn is_nanos(self) -> bool {
        self.is_nanos
    }

    /// Microseconds since 1970, rounded down.
    pub const fn as_micros(self) -> i64 {
        if self.is_nanos { self.ticks.div_euclid(1000) } else { self.ticks }
    }

    /// Nanoseconds since 1970, exactly.
    pub const fn as_nanos(self) -> i128 {
        self.ticks as i128 * if self.is_nanos { 1 } else { 1000 }
    }

    /// Whether a row may have this as its time: from 1970 to before the year 10000, or before
    /// 2262 in nanoseconds.
    #[inline]
    pub const fn can_be_designated(self) -> bool {
        let end = if self.is_nanos { 9_214_646_400_000_000_000 } else { 253_402_300_800_000_000 };
        (self.ticks as u64) < end
    }
}

impl ColumnType {
    /// The type that carries `time`.
    #[inline]
    pub const fn of_time(time: Timestamp) -> Self {
        if time.is_nanos { Self::TimestampNanos } else { Self::Timestamp }
    }
}

/// In microseconds, rounded down.
impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        let nanos = match time.duration_since(UNIX_EPOCH) {
            Ok(after) => after.as_nanos() as i128,
            Err(before) => -(before.duration().as_nanos() as i128),
        };
        Self::from_micros(nanos.div_euclid(1000).clamp(i64::MIN.into(), i64::MAX.into()) as i64)
    }
}

/// As in RFC 3339.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_utc(f, self.ticks, if self.is_nanos { 9 } else { 6 })
    }
}

/// A `DATE`: an instant in milliseconds since 1970 (UTC).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Date(i64);

impl Date {
    /// An instant in milliseconds.
    #[inline]
    pub const fn from_millis(millis: i64) -> Self {
        Self(millis)
    }

    /// Milliseconds since 1970.
    #[inline]
    pub const fn as_millis(self) -> i64 {
        self.0
    }
}

/// As in RFC 3339.
impl fmt::Display for Date {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_utc(f, self.0, 3)
    }
}

/// Writes `ticks` of 10^-`digits` seconds as a Gregorian date and time.
fn write_utc(f: &mut fmt::Formatter<'_>, ticks: i64, digits: usize) -> fmt::Result {
    let per_second = 10i64.pow(digits as u32);
    let (seconds, fraction) = (ticks.div_euclid(per_second), ticks.rem_euclid(per_second));
    let (days, second) = (seconds.div_euclid(86_400), seconds.rem_euclid(86_400));

    // The calendar repeats every 400 years, or 146,097 days.
    let (mut year, mut day) = (1970 + days.div_euclid(146_097) * 400, days.rem_euclid(146_097));
    let leap_days = |year: i64| i64::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0));
    while day >= 365 + leap_days(year) {
        day -= 365 + leap_days(year);
        year += 1;
    }
    let mut month = 1;
    for len in [31, 28 + leap_days(year), 31, 30, 31, 30, 31, 31, 30, 31, 30] {
        if day < len {
            break;
        }
        day -= len;
        month += 1;
    }
    write!(f, "{year:04}-{month:02}-{:02}T", day + 1)?;
    write!(
        f,
        "{:02}:{:02}:{:02}.{fraction:0digits$}Z",
        second / 3600,
        second / 60 % 60,
        second % 60
    )
}

/// A `UUID`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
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
        const DIGITS: &[u8; 32] = b"0123456789bcdefghjkmnpqrstuvwxyz";
        if !self.bits.is_multiple_of(5) {
            return write!(f, "##{:01$b}", self.value, self.bits.into());
        }
        (0..u32::from(self.bits)).step_by(5).rev().try_for_each(|shift| {
            write!(f, "{}", DIGITS[self.value.unbounded_shr(shift) as usize & 31] as char)
        })
    }
}

/// An array of doubles with 1 to 32 dimensions.
#[derive(Debug, Clone, PartialEq)]
pub struct Array<'a> {
    shape: Cow<'a, [usize]>,
    data: Cow<'a, [f64]>,
}

impl<'a> Array<'a> {
    /// An array of this shape, with its elements in row-major order. A row refuses it if the two
    /// disagree.
    #[inline]
    pub fn new(shape: &'a [usize], data: &'a [f64]) -> Self {
        Self { shape: shape.into(), data: data.into() }
    }

    pub(crate) fn owning(shape: Vec<usize>, data: Vec<f64>) -> Self {
        Self { shape: shape.into(), data: data.into() }
    }

    /// The length of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements, in row-major order.
    pub fn data(&self) -> &[f64] {
        &self.data
    }

    /// The same array, borrowing nothing.
    pub fn into_owned(self) -> Array<'static> {
        Array::owning(self.shape.into_owned(), self.data.into_owned())
    }
}

/// As nested lists.
impl fmt::Display for Array<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_nested(f, &self.shape, &self.data)
    }
}

fn write_nested(f: &mut fmt::Formatter<'_>, shape: &[usize], data: &[f64]) -> fmt::Result {
    let (len, inner) = match (shape, data) {
        (_, []) => return f.write_str("[]"),
        ([], [element, ..]) => return write!(f, "{element:?}"),
        ([len, inner @ ..], _) => (len, inner),
    };
    f.write_str("[")?;
    for (index, part) in data.chunks((data.len() / len.max(&1)).max(1)).enumerate() {
        f.write_str(if index > 0 { "," } else { "" })?;
        write_nested(f, inner, part)?;
    }
    f.write_str("]")
}
