//! One value of a field, and what each role makes of it.

use std::fmt::{self, Write};

use qwp_protocol::{Array, SqlType, Timestamp, Value, widen};

use super::walk::{Fault, MAX_TEXT, Result, Role, Text, too_long};
use crate::buffer::input::row::Cell;
use crate::schema::Target;

pub(super) const KEEP_DIGITS: &str = "make it a VARCHAR or a DECIMAL with `column`";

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

    /// The number that `text` spells.
    #[inline]
    pub fn of_digits(text: &str) -> Result<Self> {
        let is_whole = !text.bytes().any(|byte| matches!(byte, b'.' | b'e' | b'E'));
        if is_whole && let Ok(integer) = text.parse() {
            return Ok(Self::I64(integer));
        } else if is_whole && let Ok(integer) = text.parse() {
            return Ok(Self::Wide(integer));
        }
        let number: f64 = text.parse().map_err(|_| Self::Text("").is_not("a number"))?;
        let has_digits = || text.contains(|char: char| char.is_ascii_digit());
        if (is_whole || number.is_infinite()) && has_digits() {
            return Err(Fault::new(format_args!("the number is out of range; {KEEP_DIGITS}")));
        }
        Ok(Self::F64(number))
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
            (_, Role::Typed(ty)) => return self.write_as(ty, cell),
            (Self::Bool(value), _) => cell.set(value),
            (Self::U8(value), _) => cell.set(value),
            (Self::I8(value), _) => cell.set(value),
            (Self::I16(value), _) => cell.set(value),
            (Self::I32(value), _) => cell.set(value),
            (Self::I64(value), _) => cell.set(value),
            (Self::Wide(value), _) => {
                cell.refuse(format_args!("{value} is out of range for a LONG; {KEEP_DIGITS}"))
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
            (Self::Text(text), _) => cell.set(Self::of_digits(text)?.exact_number()?),
            (Self::Array(array), _) => cell.set(array),
            _ => return Err(self.is_not("a number")),
        }
        Ok(())
    }

    /// Converts it by the rule for a column that is there.
    #[inline(never)]
    fn write_as(self, ty: SqlType, cell: Cell<'_>) -> Result {
        let is_number = ty.kind.ty.is_integer() || ty.kind.ty.is_float();
        let value = match self {
            Self::Text(text) if is_number && matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..]) => {
                return Err(Fault::new("as a number it would lose its leading zero"));
            }
            Self::Text(text) => Value::Text(text.into()),
            Self::Bool(value) => Value::Bool(value),
            Self::U8(value) => Value::I16(value.into()),
            Self::I8(value) => Value::I8(value),
            Self::I16(value) => Value::I16(value),
            Self::I32(value) => Value::I64(value.into()),
            Self::I64(value) => Value::I64(value),
            Self::Wide(value) => Value::Text(value.to_string().into()),
            Self::F32(value) => Value::F32(value),
            Self::F64(value) => Value::F64(value),
            Self::Bytes(bytes) => Value::Binary(bytes.into()),
            Self::Time(time) => Value::Timestamp(time),
            Self::Array(array) => Value::Array(array.clone()),
            Self::Other(value) => value.clone(),
        };
        let admitted = Target::Column(ty).admit(value, false);
        cell.set(admitted.map_err(|misfit| Fault::of(misfit.error("")))?);
        Ok(())
    }

    #[cold]
    pub fn is_not(self, wanted: &str) -> Box<Fault> {
        let found = match self {
            Self::Bool(_) => "a boolean",
            Self::Text(_) => "its text",
            Self::Bytes(_) | Self::Array(_) => "a list",
            _ => "its value",
        };
        Fault::new(format_args!("{found} is not {wanted}"))
    }
}
