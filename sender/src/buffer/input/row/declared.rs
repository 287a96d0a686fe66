//! The table of a derived record. What it cannot be is found when [`Table::of`] is compiled, so a
//! record that is never declared may have any fields.

use std::borrow::Cow;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use qwp_protocol::{ColumnType, Date, Long256, PartitionBy, SqlType, Timestamp, Ttl, Uuid};

use crate::schema::{Column, Table};

/// A struct whose table [`Table::of`] can give. `#[derive(Record)]` implements it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not say what its table is",
    note = "derive `Record` for it, or build the table with `Table::new`"
)]
pub trait Declared {
    #[doc(hidden)]
    const DECLARATION: Declaration;
}

#[derive(Debug)]
#[doc(hidden)]
pub struct Declaration {
    pub table: &'static str,
    pub partition_by: Option<PartitionBy>,
    pub ttl: Option<Ttl>,
    pub parts: &'static [Part],
}

#[derive(Debug)]
#[doc(hidden)]
pub enum Part {
    Field(Field),
    Flattened(&'static [Part]),
}

#[derive(Debug)]
#[doc(hidden)]
pub struct Field {
    pub column: &'static str,
    /// `None` if neither its Rust type nor an attribute tells.
    pub ty: Option<SqlType>,
    pub is_time: bool,
    pub is_key: bool,
    pub capacity: Option<u32>,
}

impl Table {
    /// The table of a struct that derives [`Record`](derive@crate::Record). Needs the feature
    /// `derive`.
    ///
    /// A struct that cannot make a valid table fails to build here, and the error names the column.
    pub fn of<T: Declared>() -> Self {
        const { check(T::DECLARATION.parts, T::DECLARATION.parts) };
        let Declaration { table, partition_by, ttl, parts } = T::DECLARATION;
        let table = Self::new(table).partition_by(partition_by.unwrap_or_default());
        ttl.into_iter().fold(table, Self::ttl).with_parts(parts)
    }

    fn with_parts(self, parts: &[Part]) -> Self {
        parts.iter().fold(self, |table, part| match *part {
            Part::Flattened(parts) => table.with_parts(parts),
            Part::Field(Field { ty: None, .. }) => table,
            Part::Field(Field { column, ty: Some(ty), is_time, is_key, capacity }) => {
                let table = table.with(Column { name: column.into(), ty, is_time, capacity });
                if is_key { table.key(column) } else { table }
            }
        })
    }
}

/// Checks `parts`, which are among `all` of one record.
const fn check(mut parts: &[Part], all: &[Part]) {
    while let [part, rest @ ..] = parts {
        parts = rest;
        match part {
            Part::Flattened(inner) => check(inner, all),
            Part::Field(field) => {
                if let Some(fault) = field.fault(all) {
                    fail(field.column, fault);
                }
            }
        }
    }
}

impl Field {
    const fn fault(&self, all: &[Part]) -> Option<&'static str> {
        let Some(ty) = self.ty else {
            return Some(
                "its Rust type does not tell the column's; add such as `#[qwp(type = \"DECIMAL(18,4)\")]`",
            );
        };
        let time = if self.is_key || !self.is_time { time_in(all) } else { None };
        Some(match time {
            _ if self.is_key && matches!(ty.kind.ty, ColumnType::DoubleArray) => {
                "an array cannot be a key"
            }
            _ if self.capacity.is_some() && !matches!(ty.kind.ty, ColumnType::Symbol) => {
                "only a symbol has a capacity"
            }
            None if self.is_key => "a table with keys needs a field that is marked `#[qwp(at)]`",
            Some(time) if !self.is_time && time.eq_ignore_ascii_case(self.column) => {
                "the time has this name too; rename one of them"
            }
            _ => return None,
        })
    }
}

const fn time_in(mut parts: &[Part]) -> Option<&'static str> {
    while let [part, rest @ ..] = parts {
        parts = rest;
        match part {
            Part::Field(Field { is_time: true, column, .. }) => return Some(column),
            Part::Flattened(inner) if time_in(inner).is_some() => return time_in(inner),
            _ => {}
        }
    }
    None
}

/// A constant cannot format its panic, so this joins the text by hand.
const fn fail(column: &str, fault: &str) -> ! {
    let (mut text, mut len) = ([0; 512], 0);
    let mut pieces: &[&str] = &["cannot declare the column `", column, "`: ", fault];
    while let [piece, rest @ ..] = pieces {
        text.split_at_mut(len).1.split_at_mut(piece.len()).0.copy_from_slice(piece.as_bytes());
        len += piece.len();
        pieces = rest;
    }
    match str::from_utf8(text.split_at(len).0) {
        Ok(text) => panic!("{}", text),
        Err(_) => panic!("{}", fault),
    }
}

/// A Rust type whose values all go into one type of column.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not tell the type of its column",
    note = "add such as `#[qwp(type = \"DECIMAL(18,4)\")]` to its field"
)]
#[doc(hidden)]
pub trait Typed {
    const TYPE: SqlType;
}

macro_rules! typed {
    ($($sql:expr => $($ty:ty),+;)*) => {$($(
        impl Typed for $ty {
            const TYPE: SqlType = $sql;
        }
    )+)*};
}

typed! {
    SqlType::BOOLEAN => bool;
    SqlType::BYTE => i8;
    SqlType::SHORT => i16, u8;
    SqlType::INT => i32, u16;
    SqlType::LONG => i64, u32, u64, usize, isize;
    SqlType::FLOAT => f32;
    SqlType::DOUBLE => f64;
    SqlType::CHAR => char;
    SqlType::VARCHAR => str, String;
    SqlType::BINARY => [u8];
    SqlType::array(1) => [f64];
    SqlType::TIMESTAMP => Timestamp, SystemTime;
    SqlType::DATE => Date;
    SqlType::UUID => Uuid;
    SqlType::LONG256 => Long256;
    SqlType::IPV4 => Ipv4Addr;
}
#[cfg(feature = "jiff")]
typed! {
    SqlType::TIMESTAMP_NS => jiff::Timestamp, jiff::ZonedDateTime;
    SqlType::DATE => jiff::civil::Date;
}
#[cfg(feature = "time")]
typed! {
    SqlType::TIMESTAMP_NS => time::OffsetDateTime, time::UtcDateTime;
    SqlType::DATE => time::Date;
}
#[cfg(feature = "chrono")]
typed!(SqlType::DATE => chrono::NaiveDate;);
#[cfg(feature = "uuid")]
typed!(SqlType::UUID => uuid::Uuid;);

#[cfg(feature = "chrono")]
impl<Zone: chrono::TimeZone> Typed for chrono::DateTime<Zone> {
    const TYPE: SqlType = SqlType::TIMESTAMP_NS;
}

#[cfg(feature = "ndarray")]
impl<S: ndarray::Data<Elem = f64>, const RANK: usize> Typed
    for ndarray::ArrayBase<S, ndarray::Dim<[usize; RANK]>>
{
    const TYPE: SqlType = SqlType::array(RANK as u8);
}

impl<T> Typed for Vec<T>
where
    [T]: Typed,
{
    const TYPE: SqlType = <[T]>::TYPE;
}

impl<T, const N: usize> Typed for [T; N]
where
    [T]: Typed,
{
    const TYPE: SqlType = <[T]>::TYPE;
}

impl<T: Typed + ToOwned + ?Sized> Typed for Cow<'_, T> {
    const TYPE: SqlType = T::TYPE;
}

macro_rules! wrappers {
    ($($wrapper:ty $(where T: ?$sized:ident)?),*) => {$(
        impl<T: Typed $(+ ?$sized)?> Typed for $wrapper {
            const TYPE: SqlType = T::TYPE;
        }

        impl<T: Declared> Declared for $wrapper {
            const DECLARATION: Declaration = T::DECLARATION;
        }
    )*};
}

wrappers!(Option<T>, &T where T: ?Sized, Box<T> where T: ?Sized, Rc<T> where T: ?Sized, Arc<T> where T: ?Sized);
