//! Reads values as their `Display` spells them.

use std::str::FromStr;

use ethnum::{I256, U256};

use crate::limits::MAX_GEOHASH_BITS;
use crate::scalars::GEOHASH_DIGITS;
use crate::time::days_since_1970;
use crate::{Date, Decimal, GeoHash, Long256, Timestamp, Uuid};

/// Text that does not spell a value of the wanted type.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the text is not {0}")]
pub struct ParseError(&'static str);

/// From RFC 3339, whose offset may also be spelt `+0100` or `+01`. More than six digits behind the
/// point give nanoseconds.
impl FromStr for Timestamp {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        const WANTED: &str =
            "a time as in RFC 3339, such as 2024-01-31T09:30:00Z, with Z or an offset";
        let (nanos, digits) = read_instant(text.as_bytes()).ok_or(ParseError(WANTED))?;
        match (digits > 6, i64::try_from(nanos)) {
            (true, Ok(nanos)) => Ok(Self::from_nanos(nanos)),
            _ if nanos % 1000 == 0 => Ok(Self::from_micros((nanos / 1000) as i64)),
            _ => Err(ParseError("a time from 1678 to 2261, as one with nanoseconds must be")),
        }
    }
}

/// From RFC 3339, or from `2024-01-31` for that day's midnight in UTC.
impl FromStr for Date {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let midnight = || read_instant(format!("{text:.11}T00:00:00Z").as_bytes());
        match read_instant(text.as_bytes()).or_else(midnight) {
            Some((nanos, _)) if nanos % 1_000_000 == 0 => {
                Ok(Self::from_millis((nanos / 1_000_000) as i64))
            }
            _ => Err(ParseError(
                "a date such as 2024-01-31, or a time as in RFC 3339 in whole milliseconds",
            )),
        }
    }
}

/// Nanoseconds since 1970, and how many digits stood behind the point. Any past the ninth are cut.
fn read_instant(text: &[u8]) -> Option<(i128, usize)> {
    let (head, rest) = text.split_first_chunk::<19>()?;
    let is_punctuated = matches!(
        head,
        [_, _, _, _, b'-', _, _, b'-', _, _, b'T' | b't' | b' ', _, _, b':', _, _, b':', _, _]
    );
    let two = |at: usize| number(&head[at..at + 2]);
    let days = days_since_1970(number(&head[..4])?, two(5)?, two(8)?).filter(|_| is_punctuated)?;
    let clock = |hour: i64, minute: i64| (hour < 24 && minute < 60).then_some(60 * hour + minute);

    let (fraction, zone) = match rest {
        [b'.', rest @ ..] => {
            rest.split_at(rest.iter().position(|it| !it.is_ascii_digit()).filter(|&len| len > 0)?)
        }
        _ => (&[][..], rest),
    };
    let offset = match zone {
        b"Z" | b"z" => 0,
        &[sign @ (b'+' | b'-'), a, b, ref minutes @ ..] => {
            let minutes = match *minutes {
                [] => 0,
                [c, d] | [b':', c, d] => number(&[c, d])?,
                _ => return None,
            };
            clock(number(&[a, b])?, minutes)? * if sign == b'-' { -1 } else { 1 }
        }
        _ => return None,
    };
    // A leap second counts as the one before it, as it does on a system's clock.
    let second = two(17).filter(|&second| second <= 60)?.min(59);
    let seconds = (days * 1440 + clock(two(11)?, two(14)?)? - offset) * 60 + second;
    let kept = &fraction[..fraction.len().min(9)];
    let nanos = number(kept)? * 10_i64.pow(9 - kept.len() as u32);
    Some((i128::from(seconds) * 1_000_000_000 + i128::from(nanos), fraction.len()))
}

fn number(digits: &[u8]) -> Option<i64> {
    digits.iter().try_fold(0, |sum, digit| {
        digit.is_ascii_digit().then(|| 10 * sum + i64::from(digit - b'0'))
    })
}

/// From digits with an optional sign and point. It gives 128 bits, or 256 if those are too few.
impl FromStr for Decimal {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let read = || {
            let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
            let scale =
                u8::try_from(fraction.len()).ok().filter(|_| !fraction.starts_with(['+', '-']))?;
            let unscaled = I256::from_str(&format!("{whole}{fraction}")).ok()?;
            let narrow = i128::try_from(unscaled).ok().map(|it| Self::from_i128(it, scale));
            narrow
                .into_iter()
                .chain([Self::from_le_bytes(unscaled.to_le_bytes(), scale)])
                .find(|it| it.fits())
        };
        read().ok_or(ParseError("a decimal such as -12.34, of at most 76 digits"))
    }
}

impl FromStr for Uuid {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let is_grouped = text.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
        let value = hexadecimal(&text.replace('-', "")).filter(|_| is_grouped);
        value
            .map(|it| Self::from_u128(it.as_u128()))
            .ok_or(ParseError("a UUID in its usual five groups"))
    }
}

impl FromStr for Long256 {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let value = text.strip_prefix("0x").and_then(hexadecimal);
        value
            .map(|it| Self::from_le_bytes(it.to_le_bytes()))
            .ok_or(ParseError("0x and up to 64 hexadecimal digits"))
    }
}

fn hexadecimal(digits: &str) -> Option<U256> {
    U256::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))
}

impl FromStr for GeoHash {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let (digits, width) = text.strip_prefix("##").map_or((text, 5), |bits| (bits, 1));
        let bits = u8::try_from(digits.len() * width)
            .ok()
            .filter(|bits| (1..=MAX_GEOHASH_BITS).contains(bits));
        let value = digits.bytes().try_fold(0, |value: u64, digit| {
            let digit = GEOHASH_DIGITS[..1 << width]
                .iter()
                .position(|it| it.eq_ignore_ascii_case(&digit))?;
            Some(value << width | digit as u64)
        });
        let hash = value.zip(bits).map(|(value, bits)| Self::new(value, bits));
        hash.ok_or(ParseError("a geohash of 1 to 12 characters, or ## and 1 to 60 bits"))
    }
}
