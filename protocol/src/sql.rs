//! A column's type as SQL spells it, such as `DECIMAL(10,2)` or `GEOHASH(4c)`.

use std::fmt;

use crate::limits::{MAX_GEOHASH_BITS, MAX_RANK};
use crate::{ColumnType, Kind};

/// The type of a table's column. It prints as SQL spells it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SqlType {
    /// The kind of value that it stores as it is.
    #[doc(hidden)]
    pub kind: Kind,
    /// A decimal's digits; otherwise 0.
    #[doc(hidden)]
    pub precision: u8,
}

macro_rules! plain_types {
    ($($name:ident = $ty:ident),*) => {
        impl SqlType {$(
            #[doc = concat!("`", stringify!($name), "`.")]
            pub const $name: Self = Self::of(Kind::of(ColumnType::$ty));
        )*}
    };
}

plain_types! {
    BOOLEAN = Boolean, BYTE = Byte, SHORT = Short, INT = Int, LONG = Long, FLOAT = Float,
    DOUBLE = Double, CHAR = Char, VARCHAR = Varchar, SYMBOL = Symbol, BINARY = Binary,
    TIMESTAMP = Timestamp, TIMESTAMP_NS = TimestampNanos, DATE = Date, UUID = Uuid,
    LONG256 = Long256, IPV4 = Ipv4
}

impl SqlType {
    /// `DECIMAL(precision, scale)`: up to 76 digits, `scale` of them behind the point.
    pub const fn decimal(precision: u8, scale: u8) -> Self {
        let ty = match precision {
            ..=18 => ColumnType::Decimal64,
            19..=38 => ColumnType::Decimal128,
            _ => ColumnType::Decimal256,
        };
        Self { kind: Kind { ty, param: scale }, precision }
    }

    /// A `GEOHASH` of 1 to 60 bits. A character has five.
    pub const fn geohash(bits: u8) -> Self {
        Self::of(Kind { ty: ColumnType::GeoHash, param: bits })
    }

    /// An array of doubles with 1 to 32 dimensions: `DOUBLE[]`, `DOUBLE[][]` and so on.
    pub const fn array(rank: u8) -> Self {
        Self::of(Kind { ty: ColumnType::DoubleArray, param: rank })
    }

    /// Fails, with the rule, if no column can have this type.
    #[doc(hidden)]
    pub fn check(self) -> Result<(), &'static str> {
        let Kind { ty, param } = self.kind;
        match (ty, ty.precision()) {
            (ColumnType::GeoHash, _) if !(1..=MAX_GEOHASH_BITS).contains(&param) => {
                Err("a geohash has 1 to 60 bits")
            }
            (ColumnType::DoubleArray, _) if !(1..=MAX_RANK).contains(&param.into()) => {
                Err("an array has 1 to 32 dimensions")
            }
            (_, Some(most)) if !(param.max(1)..=most).contains(&self.precision) => {
                Err("a decimal has 1 to 76 digits, and no more than those behind its point")
            }
            _ => Ok(()),
        }
    }

    /// The type of the column that QWP creates for values of `kind`.
    #[doc(hidden)]
    pub const fn of(kind: Kind) -> Self {
        let precision = match kind.ty.precision() {
            Some(digits) => digits,
            None => 0,
        };
        Self { kind, precision }
    }

    /// Reads a type as SQL spells it, in any letter case. `None` if no value has that type.
    pub fn parse(text: &str) -> Option<Self> {
        use ColumnType::*;
        let text = &*text.trim().to_ascii_uppercase();
        let argument = |name: &str| text.strip_prefix(name)?.strip_prefix('(')?.strip_suffix(')');
        if let Some(digits) = argument("DECIMAL") {
            let (precision, scale) = digits.split_once(',')?;
            let ty = Self::decimal(precision.trim().parse().ok()?, scale.trim().parse().ok()?);
            return ty.check().is_ok().then_some(ty);
        }
        let kind = if let Some(size) = argument("GEOHASH") {
            let param = match size.strip_suffix('C') {
                Some(chars) => chars.parse::<u8>().ok()?.checked_mul(5)?,
                None => size.strip_suffix('B')?.parse().ok()?,
            };
            Kind { ty: GeoHash, param }
        } else if text.trim_end_matches("[]") == "DOUBLE" && text.ends_with("[]") {
            Kind { ty: DoubleArray, param: text.matches("[]").count().try_into().ok()? }
        } else {
            Kind::of(match text {
                "STRING" => Varchar,
                "TIMESTAMP_NS" => TimestampNanos,
                _ => [Boolean, Byte, Short, Int, Long, Float, Double, Symbol, Timestamp, Date]
                    .into_iter()
                    .chain([Uuid, Long256, Varchar, Char, Binary, Ipv4])
                    .find(|ty| ty.name().eq_ignore_ascii_case(text))?,
            })
        };
        Some(Self::of(kind)).filter(|ty| ty.check().is_ok())
    }
}

impl fmt::Display for SqlType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Kind { ty, param } = self.kind;
        match ty {
            ColumnType::TimestampNanos => f.write_str("TIMESTAMP_NS"),
            ColumnType::DoubleArray => write!(f, "DOUBLE{}", "[]".repeat(param.into())),
            ColumnType::GeoHash if param.is_multiple_of(5) => write!(f, "GEOHASH({}c)", param / 5),
            ColumnType::GeoHash => write!(f, "GEOHASH({param}b)"),
            _ if ty.precision().is_some() => write!(f, "DECIMAL({},{param})", self.precision),
            _ => ty.fmt(f),
        }
    }
}
