//! The column that a value is bound for, and whether the value fits it.

use qwp_protocol::ColumnType::{self, *};
use qwp_protocol::{Kind, SqlType, Value};

use super::convert::{Advice, convert};
use crate::error::{Error, ErrorKind};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Target {
    /// Only the server can judge its values.
    Unknown,
    Column(SqlType),
    /// The designated column, as a row's time or under its own name.
    Time {
        is_nanos: bool,
        is_named: bool,
    },
}

/// What the values of one kind need, to go into a column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fit {
    AsTheyAre,
    /// A conversion that cannot fail.
    Converted,
    /// A look at each.
    InDoubt,
}

/// Why a value does not fit. It holds no value, so all rows with the same fault share one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Misfit {
    given: Kind,
    target: SqlType,
    advice: Advice,
}

impl Target {
    /// The kind of value that it stores.
    pub fn kind(self) -> Option<Kind> {
        match self {
            Self::Unknown => None,
            Self::Column(ty) => Some(ty.kind),
            Self::Time { is_nanos: true, .. } => Some(Kind::of(TimestampNanos)),
            Self::Time { .. } => Some(Kind::of(Timestamp)),
        }
    }

    pub fn fit(self, given: Kind) -> Fit {
        let to = match self {
            Self::Unknown => return Fit::AsTheyAre,
            // The buffers have checked a row's time in its own unit.
            Self::Time { is_nanos, is_named: false } if !is_nanos || given.ty == TimestampNanos => {
                return Fit::AsTheyAre;
            }
            Self::Time { .. } => return Fit::InDoubt,
            Self::Column(ty) => ty,
        };
        match (given.ty, to.kind.ty) {
            _ if SqlType::of(given) == to => Fit::AsTheyAre,
            (Varchar, Symbol) | (Symbol, Varchar) | (TimestampNanos, Timestamp) => Fit::AsTheyAre,
            (Binary | DoubleArray, _) => Fit::InDoubt,
            (_, Varchar | Symbol)
            | (Byte, Short | Int | Long | Float | Double)
            | (Short, Int | Long | Float | Double)
            | (Int, Long | Double)
            | (Float, Double) => Fit::Converted,
            _ => Fit::InDoubt,
        }
    }

    /// The value to send in place of `value`, which is in a row that `has_time` or not. All values
    /// of one kind give values of one kind. `None` is a null.
    pub fn admit<'a>(self, value: Value<'a>, has_time: bool) -> Result<Option<Value<'a>>, Misfit> {
        let given = value.kind();
        let misfit = |target, advice| Misfit { given, target, advice };
        match self {
            Self::Unknown => Ok(Some(value)),
            Self::Column(ty) => convert(value, ty).map_err(|advice| misfit(ty, advice)),
            Self::Time { is_nanos, is_named } => {
                let ty = SqlType::of(Kind::of(if is_nanos { TimestampNanos } else { Timestamp }));
                let checked = check_time(&value, ty.kind.ty, is_named && has_time);
                checked.map(|()| Some(value)).map_err(|advice| misfit(ty, advice))
            }
        }
    }
}

/// The server converts nothing for the designated column, and may read garbage into it.
fn check_time(value: &Value<'_>, unit: ColumnType, is_second: bool) -> Result<(), Advice> {
    if is_second {
        return Err("this is the designated timestamp, so the row gives its time twice; \
                    leave the column out, or rename it");
    }
    let Value::Timestamp(time) = value else {
        return Err(
            "this is the designated timestamp; give the time to `at`, or rename the column",
        );
    };
    let in_nanos = i64::try_from(time.as_nanos()).ok().map(qwp_protocol::Timestamp::from_nanos);
    let is_in_range = time.can_be_designated()
        && (unit == Timestamp || in_nanos.is_some_and(|time| time.can_be_designated()));
    if is_in_range {
        return Ok(());
    }
    Err("the designated timestamp must lie from 1970 to 9999, or to 2261 in nanoseconds")
}

impl Misfit {
    #[cold]
    pub fn error(self, column: &str) -> Error {
        let Self { given, target, advice } = self;
        let given = SqlType::of(given);
        let cause = format_args!("a value of type {given} does not fit {target}: {advice}");
        let error = Error::new(ErrorKind::InvalidRow, cause);
        if column.is_empty() { error } else { error.in_column(column) }
    }
}
