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
    #[doc(hidden)]
    pub fn read(kind: Kind, bytes: &'a [u8]) -> Self {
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

    /// Appends its bytes in a column, as [`Self::read`] takes them.
    #[doc(hidden)]
    pub fn write(&self, out: &mut Vec<u8>) {
        let width = self.kind().width().unwrap_or(0);
        match self {
            Self::Bool(value) => out.push(u8::from(*value)),
            Self::I8(value) => out.extend(value.to_le_bytes()),
            Self::I16(value) => out.extend(value.to_le_bytes()),
            Self::I32(value) => out.extend(value.to_le_bytes()),
            Self::I64(value) => out.extend(value.to_le_bytes()),
            Self::F32(value) => out.extend(value.to_le_bytes()),
            Self::F64(value) => out.extend(value.to_le_bytes()),
            Self::Char(value) => out.extend(&u32::from(*value).to_le_bytes()[..width]),
            Self::Symbol(text) | Self::Text(text) => out.extend(text.as_bytes()),
            Self::Binary(bytes) => out.extend(&**bytes),
            Self::Timestamp(value) => out.extend(value.ticks().to_le_bytes()),
            Self::Date(value) => out.extend(value.as_millis().to_le_bytes()),
            Self::Uuid(value) => out.extend(value.as_u128().to_le_bytes()),
            Self::Long256(value) => out.extend(value.to_le_bytes()),
            Self::Ipv4(value) => out.extend(value.to_bits().to_le_bytes()),
            Self::GeoHash(value) => out.extend(value.value().to_le_bytes().iter().take(width)),
            Self::Decimal(value) => out.extend(&value.to_le_bytes()[..width]),
            Self::Array(array) => {
                out.push(array.shape().len() as u8);
                out.extend(array.shape().iter().flat_map(|&len| (len as u32).to_le_bytes()));
                out.extend(array.data().iter().flat_map(|element| element.to_le_bytes()));
            }
        }
    }

    /// The kind of column that carries it.
    #[doc(hidden)]
    pub fn kind(&self) -> Kind {
        Kind::of(match self {
            Self::Bool(_) => ColumnType::Boolean,
            Self::I8(_) => ColumnType::Byte,
            Self::I16(_) => ColumnType::Short,
            Self::I32(_) => ColumnType::Int,
            Self::I64(_) => ColumnType::Long,
            Self::F32(_) => ColumnType::Float,
            Self::F64(_) => ColumnType::Double,
            Self::Char(_) => ColumnType::Char,
            Self::Symbol(_) => ColumnType::Symbol,
            Self::Text(_) => ColumnType::Varchar,
            Self::Binary(_) => ColumnType::Binary,
            Self::Timestamp(time) => ColumnType::of_time(*time),
            Self::Date(_) => ColumnType::Date,
            Self::Uuid(_) => ColumnType::Uuid,
            Self::Long256(_) => ColumnType::Long256,
            Self::Ipv4(_) => ColumnType::Ipv4,
            Self::GeoHash(hash) => return Kind { ty: ColumnType::GeoHash, param: hash.bits() },
            Self::Decimal(decimal) => return Kind::of_decimal(*decimal),
            Self::Array(array) => {
                return Kind { ty: ColumnType::DoubleArray, param: array.shape().len() as u8 };
            }
        })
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

/// The double that prints as `value` does, so that 21.3 does not become 21.299999237060547.
#[doc(hidden)]
pub fn widen(value: f32) -> f64 {
    let printed = format!("{value:e}").parse::<f64>();
    // Rounding twice can end on the next float, which a FLOAT column would then store.
    printed.ok().filter(|&wide| wide as f32 == value).unwrap_or(value.into())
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
