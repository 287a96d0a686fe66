//! A column's type as SQL spells it, such as `DECIMAL(10,2)` or `GEOHASH(4c)`.

use std::fmt;

use crate::{ColumnType, Kind};

/// The type of a table's column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SqlType {
    /// The kind of value that it stores as it is.
    pub kind: Kind,
    /// A decimal's digits; otherwise 0.
    pub precision: u8,
}

impl SqlType {
    /// The type of the column that QWP creates for values of `kind`.
    pub const fn of(kind: Kind) -> Self {
        let precision = match kind.ty.precision() {
            Some(digits) => digits,
            None => 0,
        };
        Self { kind, precision }
    }

    /// Reads a type as `table_columns` gives it. `None` if no wire type matches it.
    pub fn parse(text: &str) -> Option<Self> {
        use ColumnType::*;
        let argument = |name: &str| text.strip_prefix(name)?.strip_prefix('(')?.strip_suffix(')');
        if let Some(digits) = argument("DECIMAL") {
            let (precision, scale) = digits.split_once(',')?;
            let precision = precision.trim().parse().ok()?;
            let param = scale.trim().parse().ok().filter(|&scale| scale <= precision)?;
            let widths = [Decimal64, Decimal128, Decimal256];
            let ty = widths.into_iter().find(|ty| ty.precision() >= Some(precision))?;
            return Some(Self { kind: Kind { ty, param }, precision });
        }
        let kind = if let Some(size) = argument("GEOHASH") {
            let param = match size.strip_suffix('c') {
                Some(chars) => chars.parse::<u8>().ok()?.checked_mul(5)?,
                None => size.strip_suffix('b')?.parse().ok()?,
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
                    .find(|ty| ty.name() == text)?,
            })
        };
        Some(Self::of(kind))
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
            _ if self.precision > 0 => write!(f, "DECIMAL({},{param})", self.precision),
            _ => ty.fmt(f),
        }
    }
}
