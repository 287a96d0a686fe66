//! Decoded values and rows.

use std::borrow::Cow;
use std::fmt;
use std::net::Ipv4Addr;

use crate::{Array, ColumnType, Date, Decimal, GeoHash, Kind, Long256, Timestamp, Uuid, names};

/// One value that is not null.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// `BOOLEAN`
    Bool(bool),
    /// `BYTE`
    I8(i8),
    /// `SHORT`
    I16(i16),
    /// `INT`
    I32(i32),
    /// `LONG`
    I64(i64),
    /// `FLOAT`
    F32(f32),
    /// `DOUBLE`
    F64(f64),
    /// `CHAR`. Half a surrogate pair reads as U+FFFD.
    Char(char),
    /// `SYMBOL`
    Symbol(Cow<'a, str>),
    /// `VARCHAR`
    Text(Cow<'a, str>),
    /// `BINARY`
    Binary(Cow<'a, [u8]>),
    /// `TIMESTAMP` or `TIMESTAMP_NANOS`
    Timestamp(Timestamp),
    /// `DATE`
    Date(Date),
    /// `UUID`
    Uuid(Uuid),
    /// `LONG256`
    Long256(Long256),
    /// `IPv4`
    Ipv4(Ipv4Addr),
    /// `GEOHASH`
    GeoHash(GeoHash),
    /// Any of the three decimals.
    Decimal(Decimal),
    /// `DOUBLE_ARRAY`
    Array(Array<'a>),
}

impl<'a> Value<'a> {
    /// Reads a value from its bytes in a column. For a symbol they are its text.
    pub(crate) fn read(kind: Kind, bytes: &'a [u8]) -> Self {
        match kind.ty {
            ColumnType::Boolean => Self::Bool(bytes != [0]),
            ColumnType::Byte => Self::I8(i8::from_le_bytes(padded(bytes))),
            ColumnType::Short => Self::I16(i16::from_le_bytes(padded(bytes))),
            ColumnType::Int => Self::I32(i32::from_le_bytes(padded(bytes))),
            ColumnType::Long => Self::I64(i64::from_le_bytes(padded(bytes))),
            ColumnType::Float => Self::F32(f32::from_le_bytes(padded(bytes))),
            ColumnType::Double => Self::F64(f64::from_le_bytes(padded(bytes))),
            ColumnType::Char => {
                let unit = u32::from_le_bytes(padded(bytes));
                Self::Char(char::from_u32(unit).unwrap_or(char::REPLACEMENT_CHARACTER))
            }
            ColumnType::Symbol => Self::Symbol(String::from_utf8_lossy(bytes)),
            ColumnType::Varchar => Self::Text(String::from_utf8_lossy(bytes)),
            ColumnType::Binary => Self::Binary(bytes.into()),
            ColumnType::Timestamp => {
                Self::Timestamp(Timestamp::from_micros(i64::from_le_bytes(padded(bytes))))
            }
            ColumnType::TimestampNanos => {
                Self::Timestamp(Timestamp::from_nanos(i64::from_le_bytes(padded(bytes))))
            }
            ColumnType::Date => Self::Date(Date::from_millis(i64::from_le_bytes(padded(bytes)))),
            ColumnType::Uuid => Self::Uuid(Uuid::from_u128(u128::from_le_bytes(padded(bytes)))),
            ColumnType::Long256 => Self::Long256(Long256::from_le_bytes(padded(bytes))),
            ColumnType::Ipv4 => Self::Ipv4(u32::from_le_bytes(padded(bytes)).into()),
            ColumnType::GeoHash => {
                Self::GeoHash(GeoHash::new(u64::from_le_bytes(padded(bytes)), kind.param))
            }
            ColumnType::Decimal64 | ColumnType::Decimal128 | ColumnType::Decimal256 => {
                Self::Decimal(kind.read_decimal(bytes))
            }
            ColumnType::DoubleArray => {
                let (shape, data) = bytes[1..].split_at(4 * usize::from(bytes[0]));
                let shape = shape.as_chunks().0.iter().map(|len| u32::from_le_bytes(*len) as usize);
                let data = data.as_chunks().0.iter().map(|x| f64::from_le_bytes(*x));
                Self::Array(Array::owning(shape.collect(), data.collect()))
            }
        }
    }

    /// Whether this is its type's stand-in for null, which the server reads back as null.
    pub fn reads_as_null(&self) -> bool {
        let all_min = |bytes: &[u8]| bytes.chunks(8).all(|word| word == i64::MIN.to_le_bytes());
        match self {
            Self::I32(value) => *value == i32::MIN,
            Self::I64(value) => *value == i64::MIN,
            Self::F32(value) => value.is_nan(),
            Self::F64(value) => value.is_nan(),
            Self::Char(value) => *value == '\0',
            Self::Timestamp(value) => value.ticks() == i64::MIN,
            Self::Date(value) => value.as_millis() == i64::MIN,
            Self::Uuid(value) => all_min(&value.as_u128().to_le_bytes()),
            Self::Long256(value) => all_min(&value.to_le_bytes()),
            Self::Ipv4(value) => value.is_unspecified(),
            _ => false,
        }
    }
}

impl Value<'_> {
    /// The same value, borrowing nothing.
    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Symbol(text) => Value::Symbol(text.into_owned().into()),
            Self::Text(text) => Value::Text(text.into_owned().into()),
            Self::Binary(bytes) => Value::Binary(bytes.into_owned().into()),
            Self::Array(array) => Value::Array(array.into_owned()),
            Self::Bool(value) => Value::Bool(value),
            Self::I8(value) => Value::I8(value),
            Self::I16(value) => Value::I16(value),
            Self::I32(value) => Value::I32(value),
            Self::I64(value) => Value::I64(value),
            Self::F32(value) => Value::F32(value),
            Self::F64(value) => Value::F64(value),
            Self::Char(value) => Value::Char(value),
            Self::Timestamp(value) => Value::Timestamp(value),
            Self::Date(value) => Value::Date(value),
            Self::Uuid(value) => Value::Uuid(value),
            Self::Long256(value) => Value::Long256(value),
            Self::Ipv4(value) => Value::Ipv4(value),
            Self::GeoHash(value) => Value::GeoHash(value),
            Self::Decimal(value) => Value::Decimal(value),
        }
    }
}

/// `bytes`, with zeros behind them to make `N`.
#[inline]
pub(crate) fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    match bytes.first_chunk() {
        Some(whole) => *whole,
        None => std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0)),
    }
}

/// Text comes out as it is, control characters too; binary comes out in hexadecimal.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::I8(value) => value.fmt(f),
            Self::I16(value) => value.fmt(f),
            Self::I32(value) => value.fmt(f),
            Self::I64(value) => value.fmt(f),
            Self::F32(value) => write!(f, "{value:?}"),
            Self::F64(value) => write!(f, "{value:?}"),
            Self::Char(value) => value.fmt(f),
            Self::Symbol(text) | Self::Text(text) => text.fmt(f),
            Self::Binary(bytes) => bytes.iter().try_for_each(|byte| write!(f, "{byte:02x}")),
            Self::Timestamp(value) => value.fmt(f),
            Self::Date(value) => value.fmt(f),
            Self::Uuid(value) => value.fmt(f),
            Self::Long256(value) => value.fmt(f),
            Self::Ipv4(value) => value.fmt(f),
            Self::GeoHash(value) => value.fmt(f),
            Self::Decimal(value) => value.fmt(f),
            Self::Array(value) => value.fmt(f),
        }
    }
}

/// A decoded row.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Row {
    /// Its table.
    pub table: String,
    /// Its values by column name, with the nulls left out.
    pub cells: Vec<(String, Value<'static>)>,
    /// Its designated time, or `None` where the server sets it.
    pub at: Option<Timestamp>,
}

impl Row {
    /// A row of `table` with no cells and no time.
    pub fn new(table: impl Into<String>) -> Self {
        Self { table: table.into(), cells: Vec::new(), at: None }
    }

    /// The value in `column`, unless it is null. Letter case is ignored.
    pub fn get(&self, column: &str) -> Option<&Value<'static>> {
        self.cells.iter().find(|(name, _)| names::same(name, column)).map(|(_, value)| value)
    }
}
