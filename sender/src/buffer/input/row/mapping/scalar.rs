//! One value of a field, and what each role makes of it.

use std::fmt::{self, Write};

use qwp_protocol::{Array, Timestamp, Value, widen};

use super::walk::{Fault, MAX_TEXT, Result, Role, Text, too_long};
use crate::buffer::input::row::Cell;

/// In nanoseconds.
const END_OF_1970: i128 = 365 * 86_400 * 1_000_000_000;

/// What a number that gives a time counts since 1970.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TimeUnit {
    /// Seconds.
    Seconds,
    /// Milliseconds.
    Millis,
    /// Microseconds.
    Micros,
    /// Nanoseconds.
    Nanos,
}

/// Unlike a [`Value`] it is small and owns nothing, so that inlining leaves no trace of it.
#[derive(Clone, Copy)]
pub(super) enum Scalar<'a> {
    Bool(bool),
    U8(u8),
    I8(i8),
    I16(i16),
    I32(i32),
    I64(i64),
    /// One that no column of integers holds.
    Wide(i128),
    F32(f32),
    F64(f64),
    Text(&'a str),
    Bytes(&'a [u8]),
    Time(Timestamp),
    Array(&'a Array<'a>),
    Other(&'a Value<'a>),
}

impl Scalar<'_> {
    #[inline(always)]
    pub fn of_integer(value: i128) -> Self {
        value.try_into().map_or(Self::Wide(value), Self::I64)
    }

    #[inline(always)]
    pub fn integer(self) -> Option<i128> {
        Some(match self {
            Self::U8(value) => value.into(),
            Self::I8(value) => value.into(),
            Self::I16(value) => value.into(),
            Self::I32(value) => value.into(),
            Self::I64(value) => value.into(),
            Self::Wide(value) => value,
            _ => return None,
        })
    }

    #[inline(always)]
    pub fn number(self) -> Option<f64> {
        match self {
            Self::F32(value) => Some(widen(value)),
            Self::F64(value) => Some(value),
            Self::I64(value) => Some(value as f64),
            _ => self.integer().map(|value| value as f64),
        }
    }

    /// Like [`Self::number`], but it fails for an integer that no double equals.
    #[inline(always)]
    pub fn exact_number(self) -> Result<Option<f64>> {
        match (self.integer(), self.number()) {
            // The cast back saturates, which would let the largest integer pass.
            (Some(integer), Some(number)) if number as i128 != integer || integer == i128::MAX => {
                Err(Fault::new(format_args!("{integer} is too large for a double to hold exactly")))
            }
            (_, number) => Ok(number),
        }
    }

    /// Gives it to `take` as the key of a map.
    #[inline(always)]
    pub fn as_key(self, take: &mut dyn FnMut(&str) -> Result) -> Result {
        match self {
            Self::Text(key) if key.len() <= MAX_TEXT => take(key),
            _ => self.spelt(take),
        }
    }

    /// Spells it out, for a symbol or a key.
    #[inline(never)]
    fn spelt(self, take: impl FnOnce(&str) -> Result) -> Result {
        let out = &mut Text::new();
        let spelt = match self {
            Self::Text(text) => out.try_push_str(text).map_err(|_| fmt::Error),
            Self::Bool(value) => write!(out, "{value}"),
            Self::F32(value) => write!(out, "{value}"),
            Self::F64(value) => write!(out, "{value}"),
            _ => write!(out, "{}", self.integer().ok_or_else(|| self.is_not("text"))?),
        };
        spelt.map_err(|_| too_long()).and_then(|()| take(out))
    }

    #[inline(always)]
    pub fn write(self, role: Role, cell: Cell<'_>) -> Result {
        let is_double = matches!(role, Role::Double | Role::DoubleIfNumber);
        match (self, role) {
            (Self::Text(text), Role::Symbol) => cell.symbol(text),
            _ if is_double && self.number().is_some() => cell.set(self.exact_number()?),
            (_, Role::Symbol | Role::Double) => return self.convert(role, cell),
            (Self::Bool(value), _) => cell.set(value),
            (Self::U8(value), _) => cell.set(value),
            (Self::I8(value), _) => cell.set(value),
            (Self::I16(value), _) => cell.set(value),
            (Self::I32(value), _) => cell.set(value),
            (Self::I64(value), _) => cell.set(value),
            (Self::Wide(value), _) => {
                cell.refuse(format_args!("{value} is out of range for a LONG"))
            }
            (Self::F32(value), _) => cell.set(value),
            (Self::F64(value), _) => cell.set(value),
            (Self::Text(text), _) => cell.set(text),
            (Self::Bytes(bytes), _) => cell.set(bytes),
            (Self::Time(time), _) => cell.set(time),
            (Self::Array(array), _) => cell.set(array),
            (Self::Other(value), _) => cell.set(value),
        }
        Ok(())
    }

    #[inline(never)]
    fn convert(self, role: Role, cell: Cell<'_>) -> Result {
        match (self, role) {
            (_, Role::Symbol) => {
                return self.spelt(|text| {
                    cell.symbol(text);
                    Ok(())
                });
            }
            (Self::Text(text), _) => {
                let number =
                    text.parse().map(Self::of_integer).or_else(|_| text.parse().map(Self::F64));
                let number = number.map_err(|_| self.is_not("a number"))?.exact_number()?;
                if number.is_some_and(f64::is_infinite)
                    && text.contains(|char: char| char.is_ascii_digit())
                {
                    return Err(Fault::new("the number is out of range for a double"));
                }
                cell.set(number)
            }
            (Self::Array(array), _) => cell.set(array),
            _ => return Err(self.is_not("a number")),
        }
        Ok(())
    }

    #[inline(always)]
    pub fn to_time(self, unit: Option<TimeUnit>, allows_1970: bool) -> Result<Timestamp> {
        let time = match (self, unit) {
            (Self::Time(time), _) if unit != Some(TimeUnit::Nanos) => Some(time),
            (Self::I64(ticks), Some(unit)) => unit.time_of(ticks),
            _ => Some(self.read_time(unit)?),
        };
        let time = time.filter(|time| time.can_be_designated()).ok_or_else(out_of_range)?;
        if time.as_nanos() < END_OF_1970 && !allows_1970 {
            self.check_time_in_1970(time, unit)?;
        }
        Ok(time)
    }

    #[cold]
    fn check_time_in_1970(self, time: Timestamp, unit: Option<TimeUnit>) -> Result {
        let is_spelt_out = matches!(self, Self::Text(text) if text.contains(':'));
        let Some(unit) = unit.filter(|_| !is_spelt_out && !matches!(self, Self::Time(_))) else {
            return Ok(());
        };
        // The finest unit that takes it out of 1970 puts it nearest to today.
        let count = time.as_nanos() / unit.nanos();
        let units = [TimeUnit::Micros, TimeUnit::Millis, TimeUnit::Seconds];
        let likely = match units.into_iter().find(|unit| count * unit.nanos() >= END_OF_1970) {
            Some(likely) => format!("it is likely in {likely:?}"),
            None => "it may stand for a time that is not set".to_owned(),
        };
        Err(Fault::new(format_args!(
            "as {unit:?} the number lands in 1970, and {likely}; if 1970 is right, call `allow_1970`"
        )))
    }

    #[inline(never)]
    fn read_time(self, unit: Option<TimeUnit>) -> Result<Timestamp> {
        let time = match (self, unit) {
            (Self::Time(time), _) => Some(time),
            (Self::Text(text), Some(unit)) if !text.contains(':') => {
                Timestamp::finest(unit.read_nanos(text).ok_or_else(|| self.is_not("a time"))?)
            }
            (Self::Text(text), _) => {
                Timestamp::finest(text.parse::<Timestamp>().map_err(Fault::new)?.as_nanos())
            }
            _ => {
                let number = self.number().ok_or_else(|| self.is_not("a time"))?;
                let unit = unit.ok_or_else(|| {
                    Fault::new("a time that is a number needs the unit that `at_in` gives")
                })?;
                let whole = self.integer().map(|ticks| unit.time_of(ticks.try_into().ok()?));
                whole.unwrap_or_else(|| unit.time_near(number))
            }
        };
        let time = time.ok_or_else(out_of_range)?;
        match unit {
            Some(TimeUnit::Nanos) => {
                time.as_nanos().try_into().map(Timestamp::from_nanos).map_err(|_| out_of_range())
            }
            _ => Ok(time),
        }
    }

    #[cold]
    fn is_not(self, wanted: &str) -> Box<Fault> {
        let found = match self {
            Self::Bool(_) => "a boolean",
            Self::Text(_) => "its text",
            Self::Bytes(_) | Self::Array(_) => "a list",
            _ => "its value",
        };
        Fault::new(format_args!("{found} is not {wanted}"))
    }
}

impl TimeUnit {
    #[inline(always)]
    fn time_of(self, ticks: i64) -> Option<Timestamp> {
        match self {
            Self::Nanos => Some(Timestamp::from_nanos(ticks)),
            _ => ticks.checked_mul(self.ticks()).map(Timestamp::from_micros),
        }
    }

    fn time_near(self, number: f64) -> Option<Timestamp> {
        let ticks =
            Some((number * self.ticks() as f64).round()).filter(|it| it.is_finite())? as i64;
        if self == Self::Nanos { self } else { Self::Micros }.time_of(ticks)
    }

    /// The nanoseconds in a count of it that `text` spells. Finer digits are cut.
    fn read_nanos(self, text: &str) -> Option<i128> {
        const SCALE: usize = 9;
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let has_digits = !whole.is_empty() && fraction.bytes().all(|byte| byte.is_ascii_digit());
        match format!("{whole}{fraction:0<SCALE$.SCALE$}")
            .parse::<i128>()
            .ok()
            .filter(|_| has_digits)
        {
            Some(scaled) => Some(scaled.saturating_mul(self.nanos()).div_euclid(1_000_000_000)),
            // It has an exponent, say.
            None => Some(self.time_near(text.parse().ok()?).map_or(-1, Timestamp::as_nanos)),
        }
    }

    fn nanos(self) -> i128 {
        if self == Self::Nanos { 1 } else { 1000 * i128::from(self.ticks()) }
    }

    /// How many ticks of a [`Timestamp`] one of it takes.
    #[inline(always)]
    fn ticks(self) -> i64 {
        match self {
            Self::Seconds => 1_000_000,
            Self::Millis => 1000,
            Self::Micros | Self::Nanos => 1,
        }
    }
}

#[cold]
fn out_of_range() -> Box<Fault> {
    Fault::new("the time is out of range: it must be from 1970 to 9999, or to 2261 in nanoseconds")
}
