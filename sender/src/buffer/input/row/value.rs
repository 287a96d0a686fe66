//! What can go into a column, a symbol column or a row's time.

use std::borrow::Cow;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use qwp_protocol::limits::{MAX_GEOHASH_BITS, MAX_RANK};
use qwp_protocol::{
    Array, ColumnType, Date, Decimal, GeoHash, Kind, Long256, Timestamp, Uuid, Value,
};

use super::Cell;

/// A value for a column. `Option` adds null to any of them.
///
/// | Rust | Column |
/// |---|---|
/// | `bool` | `BOOLEAN` |
/// | `i8`, `i16`, `i32`, `i64` | `BYTE`, `SHORT`, `INT`, `LONG` |
/// | `u8`, `u16`, `u32` | the next wider: `SHORT`, `INT`, `LONG` |
/// | `u64`, `usize`, `isize` | `LONG`, or an error if it does not fit |
/// | `f32`, `f64` | `FLOAT`, `DOUBLE` |
/// | `char` up to U+FFFF | `CHAR` |
/// | `str`, `String` | `VARCHAR` |
/// | `[u8]`, `Vec<u8>` | `BINARY` |
/// | `[f64]`, `Vec<f64>`, [`Array`] | `DOUBLE[]` |
/// | [`Timestamp`], `SystemTime`, [`Date`] | `TIMESTAMP` or `TIMESTAMP_NS`, `TIMESTAMP`, `DATE` |
/// | [`Decimal`], [`Uuid`], [`Long256`], [`GeoHash`], `Ipv4Addr` | the type of that name |
///
/// Types from other crates need the feature of that crate's name:
///
/// | Feature | Rust | Column |
/// |---|---|---|
/// | `jiff` | `Timestamp`, `ZonedDateTime`; `civil::Date` | `TIMESTAMP_NS`; `DATE` |
/// | `time` | `OffsetDateTime`, `UtcDateTime`; `Date` | `TIMESTAMP_NS`; `DATE` |
/// | `chrono` | `DateTime`; `NaiveDate` | `TIMESTAMP_NS`; `DATE` |
/// | `uuid` | `Uuid` | `UUID` |
/// | `rust_decimal` | `Decimal` | a 128-bit `DECIMAL` |
/// | `ndarray` | arrays and views of `f64`, in any layout | `DOUBLE[]` of the same shape |
///
/// Their times keep every digit: from 1678 to 2261 they go in nanoseconds, so a column that the
/// server creates for one is a `TIMESTAMP_NS`. Times beyond that range go in microseconds, rounded
/// down, and the server refuses them for such a column. If you have any (a `valid_until` of the
/// year 9999, say), create the column as a `TIMESTAMP`, which takes both units.
///
/// A date is its midnight in UTC. A time without a zone is not a value: give it one first.
///
/// Implement it for a type of your own in terms of one of these:
///
/// ```
/// use qwp_sender::{Cell, ColumnValue, Decimal};
///
/// struct Cents(u64);
///
/// impl ColumnValue for Cents {
///     fn write(&self, cell: Cell<'_>) {
///         match i64::try_from(self.0) {
///             Ok(cents) => cell.set(Decimal::from_i64(cents, 2)),
///             Err(cause) => cell.refuse(cause),
///         }
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(message = "`{Self}` cannot be written to a column")]
pub trait ColumnValue {
    /// Writes the value into `cell`.
    fn write(&self, cell: Cell<'_>);

    // Lets a batch copy a slice as one block. Other crates cannot name `WireForm`, so they cannot
    // override this and pass off unchecked bytes.
    #[doc(hidden)]
    fn in_wire_form(_: &[Self]) -> Option<WireForm<'_>>
    where
        Self: Sized,
    {
        None
    }
}

/// Values whose memory is already what a column of this kind holds.
#[derive(Debug)]
pub struct WireForm<'a>(pub(crate) Kind, pub(crate) &'a [u8]);

/// A value for a `SYMBOL` column: any kind of string, or an `Option` of one.
#[diagnostic::on_unimplemented(message = "`{Self}` cannot be written as a symbol")]
pub trait SymbolValue {
    /// The text, or `None` for null.
    fn symbol(&self) -> Option<&str>;
}

/// A row's designated timestamp: a [`Timestamp`], a `SystemTime`, a time of jiff, time or chrono
/// (see [`ColumnValue`] for their unit), or an `Option` of one.
#[diagnostic::on_unimplemented(message = "`{Self}` cannot be a row's time")]
pub trait RowTime {
    /// The time, or `None` for the server's clock.
    fn timestamp(&self) -> Option<Timestamp>;
}

/// Implements [`ColumnValue`] from a closure-like body.
macro_rules! column_values {
    ($($ty:ty => |$value:ident, $cell:ident| $body:expr;)*) => {$(
        impl $crate::buffer::input::row::ColumnValue for $ty {
            #[inline(always)]
            fn write(&self, $cell: $crate::buffer::input::row::Cell<'_>) {
                let $value = self;
                $body
            }
        }
    )*};
}

pub(crate) use column_values;

/// Implements [`ColumnValue`] for types whose memory is their wire form, given the byte order.
macro_rules! plain_values {
    ($($ty:ty => $column:ident, $to_bytes:expr;)*) => {$(
        impl ColumnValue for $ty {
            #[inline(always)]
            fn write(&self, cell: Cell<'_>) {
                cell.put(Kind::of(ColumnType::$column), &$to_bytes(*self));
            }

            fn in_wire_form(values: &[Self]) -> Option<WireForm<'_>> {
                cfg!(target_endian = "little")
                    .then(|| WireForm(Kind::of(ColumnType::$column), bytemuck::cast_slice(values)))
            }
        }
    )*};
}

plain_values! {
    bool => Boolean, |it| [u8::from(it)];
    i8 => Byte, i8::to_le_bytes;
    i16 => Short, i16::to_le_bytes;
    i32 => Int, i32::to_le_bytes;
    i64 => Long, i64::to_le_bytes;
    f32 => Float, f32::to_le_bytes;
    f64 => Double, f64::to_le_bytes;
}

self::column_values! {
    u8 => |it, cell| cell.set(i16::from(*it));
    u16 => |it, cell| cell.set(i32::from(*it));
    u32 => |it, cell| cell.set(i64::from(*it));
    u64 => |it, cell| write_u64(*it, cell);
    usize => |it, cell| write_u64(*it as u64, cell);
    isize => |it, cell| cell.set(*it as i64);
    char => |it, cell| write_char(*it, cell);
    str => |it, cell| cell.put(Kind::of(ColumnType::Varchar), it.as_bytes());
    String => |it, cell| cell.set(it.as_str());
    [u8] => |it, cell| cell.put(Kind::of(ColumnType::Binary), it);
    [f64] => |it, cell| cell.set(Array::new(&[it.len()], it));
    Array<'_> => |it, cell| write_array(it.shape(), it.data().iter(), cell);
    Timestamp => |it, cell| cell.put(Kind::of(ColumnType::of_time(*it)), &it.ticks().to_le_bytes());
    SystemTime => |it, cell| cell.set(Timestamp::from(*it));
    Date => |it, cell| cell.put(Kind::of(ColumnType::Date), &it.as_millis().to_le_bytes());
    Uuid => |it, cell| cell.put(Kind::of(ColumnType::Uuid), &it.as_u128().to_le_bytes());
    Long256 => |it, cell| cell.put(Kind::of(ColumnType::Long256), &it.to_le_bytes());
    Ipv4Addr => |it, cell| cell.put(Kind::of(ColumnType::Ipv4), &it.to_bits().to_le_bytes());
    GeoHash => |it, cell| write_geohash(*it, cell);
    Decimal => |it, cell| write_decimal(*it, cell);
}

#[inline(always)]
fn write_u64(value: u64, cell: Cell<'_>) {
    match i64::try_from(value) {
        Ok(value) => cell.set(value),
        Err(_) => cell.refuse(format!("{value} is out of range for a LONG")),
    }
}

fn write_char(value: char, cell: Cell<'_>) {
    match u16::try_from(value) {
        Ok(unit) => cell.put(Kind::of(ColumnType::Char), &unit.to_le_bytes()),
        Err(_) => cell.refuse(format_args!(
            "{value:?} does not fit a CHAR, which ends at U+FFFF; send it as text"
        )),
    }
}

fn write_geohash(hash: GeoHash, cell: Cell<'_>) {
    let (value, bits) = (hash.value(), hash.bits());
    if !(1..=MAX_GEOHASH_BITS).contains(&bits) {
        cell.refuse(format_args!(
            "a geohash's precision must be 1 to {MAX_GEOHASH_BITS} bits, not {bits}"
        ));
    } else if value >> bits != 0 {
        cell.refuse(format_args!(
            "the geohash {value:#x} is wider than its precision of {bits} bits"
        ));
    } else {
        cell.put(
            Kind { ty: ColumnType::GeoHash, param: bits },
            &value.to_le_bytes()[..bits.div_ceil(8).into()],
        );
    }
}

#[inline]
fn write_decimal(decimal: Decimal, cell: Cell<'_>) {
    let kind = Kind::of_decimal(decimal);
    if decimal.fits() {
        cell.put(kind, &decimal.to_le_bytes()[..kind.width().unwrap_or_default()]);
    } else {
        let digits = decimal.precision();
        cell.refuse(format_args!(
            "the decimal {decimal} does not fit {kind}, which holds {digits} digits"
        ));
    }
}

/// Writes an array whose `elements` come in row-major order.
pub(crate) fn write_array<'a>(
    shape: &[usize],
    elements: impl ExactSizeIterator<Item = &'a f64>,
    cell: Cell<'_>,
) {
    let (rank, count) = (shape.len(), elements.len());
    if !(1..=MAX_RANK).contains(&rank) {
        return cell
            .refuse(format_args!("an array must have 1 to {MAX_RANK} dimensions, not {rank}"));
    }
    if shape.iter().chain([&count]).any(|&len| i32::try_from(len).is_err()) {
        return cell.refuse(format_args!("the array's shape {shape:?} is too large"));
    }
    if shape.iter().fold(1, |product: usize, &len| product.saturating_mul(len)) != count {
        return cell.refuse(format_args!(
            "the array's shape {shape:?} disagrees with its {count} elements"
        ));
    }
    cell.put_with(
        Kind { ty: ColumnType::DoubleArray, param: rank as u8 },
        1 + 4 * rank + 8 * count,
        |spare| {
            spare[0] = rank as u8;
            let (lens, data) = spare[1..].split_at_mut(4 * rank);
            lens.as_chunks_mut()
                .0
                .iter_mut()
                .zip(shape)
                .for_each(|(to, &len)| *to = (len as u32).to_le_bytes());
            data.as_chunks_mut()
                .0
                .iter_mut()
                .zip(elements)
                .for_each(|(to, element)| *to = element.to_le_bytes());
        },
    );
}

/// A decoded value goes back as it came, so a dead letter's rows can be mended and sent again.
impl ColumnValue for Value<'_> {
    fn write(&self, cell: Cell<'_>) {
        macro_rules! set_any_of {
            ($($variant:ident)*) => {
                match self {
                    Value::Symbol(text) => cell.symbol(text),
                    $(Value::$variant(value) => cell.set(value),)*
                    _ => cell.refuse("the value's type is not supported"),
                }
            };
        }
        set_any_of! {
            Bool I8 I16 I32 I64 F32 F64 Char Text Binary Timestamp Date Uuid Long256 Ipv4 GeoHash
            Decimal Array
        }
    }
}

impl<T: ColumnValue> ColumnValue for Option<T> {
    #[inline(always)]
    fn write(&self, cell: Cell<'_>) {
        match self {
            Some(value) => value.write(cell),
            None => cell.null(),
        }
    }
}

impl<T> ColumnValue for Vec<T>
where
    [T]: ColumnValue,
{
    #[inline(always)]
    fn write(&self, cell: Cell<'_>) {
        self[..].write(cell);
    }
}

impl<T, const N: usize> ColumnValue for [T; N]
where
    [T]: ColumnValue,
{
    #[inline(always)]
    fn write(&self, cell: Cell<'_>) {
        self[..].write(cell);
    }
}

impl SymbolValue for str {
    #[inline(always)]
    fn symbol(&self) -> Option<&str> {
        Some(self)
    }
}

impl SymbolValue for String {
    #[inline(always)]
    fn symbol(&self) -> Option<&str> {
        Some(self)
    }
}

impl<T: SymbolValue> SymbolValue for Option<T> {
    #[inline(always)]
    fn symbol(&self) -> Option<&str> {
        self.as_ref()?.symbol()
    }
}

impl RowTime for Timestamp {
    #[inline(always)]
    fn timestamp(&self) -> Option<Timestamp> {
        Some(*self)
    }
}

impl RowTime for SystemTime {
    fn timestamp(&self) -> Option<Timestamp> {
        Some((*self).into())
    }
}

impl<T: RowTime> RowTime for Option<T> {
    #[inline(always)]
    fn timestamp(&self) -> Option<Timestamp> {
        self.as_ref()?.timestamp()
    }
}

impl<T: RowTime + ?Sized> RowTime for &T {
    #[inline(always)]
    fn timestamp(&self) -> Option<Timestamp> {
        (**self).timestamp()
    }
}

/// A pointer to a value is that value.
macro_rules! pointers {
    ($($pointer:ty $(where $bound:ident)?),*) => {$(
        impl<T: ColumnValue + ?Sized $(+ $bound)?> ColumnValue for $pointer {
            #[inline(always)]
            fn write(&self, cell: Cell<'_>) {
                (**self).write(cell);
            }
        }

        impl<T: SymbolValue + ?Sized $(+ $bound)?> SymbolValue for $pointer {
            #[inline(always)]
            fn symbol(&self) -> Option<&str> {
                (**self).symbol()
            }
        }
    )*};
}

pointers!(&T, Box<T>, Rc<T>, Arc<T>, Cow<'_, T> where ToOwned);
