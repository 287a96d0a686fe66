//! What ILP cannot carry. The encoder and those who refuse a row earlier share these rules.

use crate::{ColumnType, Kind, Value};

/// The newest version of ILP. The oldest is 1.
pub const MAX_VERSION: u8 = 3;

/// Why a row has no line.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{fault}")]
#[non_exhaustive]
pub struct LineError {
    /// The column at fault, unless that is the designated timestamp or the row as a whole.
    pub column: Option<String>,
    /// What is wrong.
    pub fault: Fault,
}

impl LineError {
    /// The row has nothing but nulls and its time.
    pub const NO_VALUE: Self = Self { column: None, fault: Fault::NoValue };
}

/// Something that a line cannot say.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// Nothing but nulls and a time.
    #[error("ILP cannot carry a row with no value")]
    NoValue,
    /// A `BINARY` value.
    #[error("ILP cannot carry a binary value; that needs QWP (ws::)")]
    Binary,
    /// A `CHAR` beyond ASCII.
    #[error("ILP cannot carry the non-ASCII char {0:?}; use a VARCHAR column, or QWP (ws::)")]
    WideChar(char),
    /// A `DATE` whose microseconds overflow.
    #[error("ILP cannot carry a date that is more than 292,000 years from 1970")]
    DistantDate,
    /// Something that only a later version can say.
    #[error("{what} needs ILP version {needed}, and the protocol version in use is {version}")]
    #[non_exhaustive]
    BeyondVersion {
        /// The value, in words.
        what: &'static str,
        /// The first version that can.
        needed: u8,
        /// The version in use.
        version: u8,
    },
}

/// Whether [`check`] refuses any value of this type. If not, it need not be called.
pub const fn may_refuse(ty: ColumnType, version: u8) -> bool {
    use ColumnType::*;
    match ty {
        Binary | Char | Date => true,
        DoubleArray | Timestamp | TimestampNanos => version < 2,
        Decimal64 | Decimal128 | Decimal256 => version < 3,
        _ => false,
    }
}

/// Checks one value, given as in [`Column::values`](crate::Column::values). The designated
/// timestamp's `column` is empty.
pub fn check(column: &str, kind: Kind, bytes: &[u8], version: u8) -> Result<(), LineError> {
    if !may_refuse(kind.ty, version) {
        return Ok(());
    }
    let beyond = |what, needed| Fault::BeyondVersion { what, needed, version };
    let fault = match kind.ty {
        ColumnType::Binary => Fault::Binary,
        ColumnType::DoubleArray => beyond("an array", 2),
        _ => match Value::read(kind, bytes) {
            value if value.reads_as_null() => return Ok(()),
            Value::Decimal(_) => beyond("a decimal", 3),
            Value::Char(c) if !c.is_ascii() => Fault::WideChar(c),
            Value::Date(date) if date.as_millis().checked_mul(1000).is_none() => Fault::DistantDate,
            // Version 1 gives a row's time in nanoseconds, and any other in microseconds.
            Value::Timestamp(time)
                if column.is_empty() && i64::try_from(time.as_nanos()).is_err() =>
            {
                beyond("a designated timestamp past the year 2262", 2)
            }
            Value::Timestamp(time) if !column.is_empty() && time.as_nanos() % 1000 != 0 => {
                beyond("a timestamp that is not in whole microseconds", 2)
            }
            _ => return Ok(()),
        },
    };
    Err(LineError { column: (!column.is_empty()).then(|| column.to_owned()), fault })
}
