//! Instants, and how they are spelt.

use std::cmp::Ordering;
use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::ColumnType;

/// The start of 2262, where the server's nanosecond timestamps end.
const END_OF_NANOS: i64 = 9_214_646_400_000_000_000;

/// An instant, in microseconds or nanoseconds since 1970 (UTC).
///
/// The unit is part of the value: a column that the server creates takes it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Timestamp {
    ticks: i64,
    is_nanos: bool,
}

impl Timestamp {
    /// An instant in seconds, which is kept in microseconds. One that those cannot hold is held to
    /// their range.
    #[inline]
    pub const fn from_secs(seconds: i64) -> Self {
        Self::from_micros(seconds.saturating_mul(1_000_000))
    }

    /// An instant in milliseconds, which is kept as [`from_secs`](Self::from_secs) keeps one.
    #[inline]
    pub const fn from_millis(millis: i64) -> Self {
        Self::from_micros(millis.saturating_mul(1000))
    }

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

    /// Nanoseconds where they reach, and microseconds beyond. The unit depends on the year and never
    /// on the digits, so that one source always creates the same type of column.
    #[doc(hidden)]
    #[inline]
    pub fn finest(nanos: i128) -> Option<Self> {
        // The least `i64` is the server's null.
        if (i128::from(i64::MIN) + 1..END_OF_NANOS.into()).contains(&nanos) {
            Some(Self::from_nanos(nanos as i64))
        } else {
            nanos.div_euclid(1000).try_into().ok().map(Self::from_micros)
        }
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
        let end = if self.is_nanos { END_OF_NANOS as u64 } else { 253_402_300_800_000_000 };
        (self.ticks as u64) < end
    }
}

/// By the instant. The same one in both units is not equal, and comes first in microseconds.
impl Ord for Timestamp {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.as_nanos(), self.is_nanos).cmp(&(other.as_nanos(), other.is_nanos))
    }
}

impl PartialOrd for Timestamp {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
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
        let micros = match time.duration_since(UNIX_EPOCH) {
            Ok(after) => after.as_micros() as i128,
            Err(before) => -(before.duration().as_nanos().div_ceil(1000) as i128),
        };
        Self::from_micros(micros.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
    }
}

/// As in RFC 3339.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_utc(f, self.ticks, if self.is_nanos { 9 } else { 6 })
    }
}

/// A `DATE`: an instant in milliseconds since 1970 (UTC).
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
    while day >= 365 + leap_days(year) {
        day -= 365 + leap_days(year);
        year += 1;
    }
    let mut month = 1;
    for len in month_lens(year) {
        if day < len {
            break;
        }
        day -= len;
        month += 1;
    }
    write!(f, "{year:04}-{month:02}-{:02}T", day + 1)?;
    let (hour, minute, second) = (second / 3600, second / 60 % 60, second % 60);
    write!(f, "{hour:02}:{minute:02}:{second:02}.{fraction:0digits$}Z")
}

/// The days from 1970 to a date, if there is such a date.
pub(crate) fn days_since_1970(year: i64, month: i64, day: i64) -> Option<i64> {
    let (lens, month) = (month_lens(year), usize::try_from(month - 1).ok()?);
    let leap_days_before = |year: i64| (year + 3) / 4 - (year + 99) / 100 + (year + 399) / 400;
    let years = 365 * (year - 1970) + leap_days_before(year) - leap_days_before(1970);
    (1..=*lens.get(month)?)
        .contains(&day)
        .then(|| years + lens[..month].iter().sum::<i64>() + day - 1)
}

fn month_lens(year: i64) -> [i64; 12] {
    [31, 28 + leap_days(year), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]
}

fn leap_days(year: i64) -> i64 {
    (year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)).into()
}
