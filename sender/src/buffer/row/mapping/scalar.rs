//! One value of a field, and what each role makes of it.

use std::fmt::{self, Write};

use qwp_protocol::{Array, Timestamp, Value};

use super::walk::{Fault, MAX_TEXT, Result, Role, Text, too_long};
use crate::buffer::row::Cell;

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
            Self::F32(value) => Some(value.into()),
            Self::F64(value) => Some(value),
            Self::I64(value) => Some(value as f64),
            _ => self.integer().map(|value| value as f64),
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
            _ if is_double && self.number().is_some() => cell.set(self.number()),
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
                cell.set(text.parse::<f64>().map_err(|_| self.is_not("a number"))?)
            }
            (Self::Array(array), _) => cell.set(array),
            _ => return Err(self.is_not("a number")),
        }
        Ok(())
    }

    #[inline(always)]
    pub fn to_time(self, unit: Option<TimeUnit>) -> Result<Timestamp> {
        let time = match (self, unit) {
            (Self::Time(time), _) if unit != Some(TimeUnit::Nanos) => Some(time),
            (Self::I64(ticks), Some(unit)) => unit.time_of(ticks),
            _ => Some(self.read_time(unit)?),
        };
        time.filter(|time| time.can_be_designated()).ok_or_else(out_of_range)
    }

    #[inline(never)]
    fn read_time(self, unit: Option<TimeUnit>) -> Result<Timestamp> {
        let time = match (self, unit) {
            (Self::Time(time), _) => time,
            (Self::Text(text), Some(_)) if !text.contains(':') => {
                let number = text.parse().map(Self::I64).or_else(|_| text.parse().map(Self::F64));
                return number.map_err(|_| self.is_not("a time"))?.read_time(unit);
            }
            (Self::Text(text), _) => text.parse().map_err(Fault::new)?,
            _ => {
                let number = self.number().ok_or_else(|| self.is_not("a time"))?;
                let unit = unit.ok_or_else(|| {
                    Fault::new("a time that is a number needs the unit that `at_in` gives")
                })?;
                let whole = self.integer().map(|ticks| unit.time_of(ticks.try_into().ok()?));
                whole.unwrap_or_else(|| unit.time_near(number)).ok_or_else(out_of_range)?
            }
        };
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
