//! The columns that a caller hands to a batch.

use std::fmt;

use qwp_protocol::{ColumnType, Kind};

use super::series::{Series, Validity, timestamp};
use crate::buffer::input::row::value::WireForm;
use crate::buffer::input::row::{ColumnValue, SymbolValue};
use crate::buffer::storage::draft::invalid;
use crate::error::Error;

type Read<'a> = dyn FnOnce(&'a str, Validity<'_>) -> Result<Series<'a>, Error> + 'a;

/// One column of a [`Batch`](crate::Batch), made from a slice, an array or a `Vec` of any
/// [`ColumnValue`].
///
/// Signed integers, floats, `bool`s, [`micros`](Self::micros) and [`nanos`](Self::nanos) are copied
/// as one block if no row is null. The rest are converted one by one.
///
/// ```
/// # use qwp_sender::{Batch, Values};
/// let amounts = Values::from(&[10, 0, 30]).with_validity(&[0b101]);
/// let batch = Batch::new("fills").column("amount", amounts);
/// ```
pub struct Values<'a> {
    rows: usize,
    validity: Option<&'a [u8]>,
    /// Put off until the nulls are known, since what lies under a null need not be valid.
    read: Box<Read<'a>>,
}

/// One `SYMBOL` column of a [`Batch`](crate::Batch), made by [`Dictionary::coded`] or from a slice,
/// an array or a `Vec` of any [`SymbolValue`].
///
/// [`Dictionary::coded`]: crate::Dictionary::coded
#[derive(Debug)]
pub struct Symbols<'a>(pub(super) Values<'a>);

impl<'a> Values<'a> {
    /// Timestamps in microseconds since 1970.
    pub fn micros(ticks: &'a [i64]) -> Self {
        Self::times(Kind::of(ColumnType::Timestamp), ticks)
    }

    /// Timestamps in nanoseconds since 1970.
    pub fn nanos(ticks: &'a [i64]) -> Self {
        Self::times(Kind::of(ColumnType::TimestampNanos), ticks)
    }

    /// Makes a row null where its bit is 0, whatever its value. As in Arrow, row `i` has bit
    /// `i % 8` of byte `i / 8`. A bitmap that is too short refuses the batch.
    pub fn with_validity(self, bitmap: &'a [u8]) -> Self {
        Self { validity: Some(bitmap), ..self }
    }

    pub(super) fn new(
        rows: usize,
        read: impl FnOnce(&'a str, Validity<'_>) -> Result<Series<'a>, Error> + 'a,
    ) -> Self {
        Self { rows, validity: None, read: Box::new(read) }
    }

    pub(super) fn into_series(self, name: &'a str) -> Result<Series<'a>, Error> {
        let (rows, bits) = (self.rows, self.validity.map_or(usize::MAX, |it| 8 * it.len()));
        if bits < rows {
            let cause = format_args!("the validity bitmap has {bits} bits for {rows} rows");
            return Err(invalid(cause).in_column(name));
        }
        (self.read)(name, Validity { bitmap: self.validity, offset: 0 })
    }

    fn times(kind: Kind, ticks: &'a [i64]) -> Self {
        Self::new(ticks.len(), move |name, validity| Series::of_times(name, kind, ticks, validity))
    }
}

impl<'a> Symbols<'a> {
    /// Makes rows null, as [`Values::with_validity`] does.
    pub fn with_validity(self, bitmap: &'a [u8]) -> Self {
        Self(self.0.with_validity(bitmap))
    }
}

impl<'a> Series<'a> {
    pub(super) fn of_values<T: ColumnValue>(
        name: &'a str,
        values: &'a [T],
        validity: Validity<'_>,
    ) -> Result<Self, Error> {
        match T::in_wire_form(values) {
            Some(WireForm(kind, bytes)) => Ok(Self::fixed(name, kind, bytes, validity)),
            None => Self::gather(name, values.len(), validity, |row, cell| values[row].write(cell)),
        }
    }

    pub(super) fn of_times(
        name: &'a str,
        kind: Kind,
        ticks: &'a [i64],
        validity: Validity<'_>,
    ) -> Result<Self, Error> {
        match i64::in_wire_form(ticks) {
            Some(WireForm(_, bytes)) => Ok(Self::fixed(name, kind, bytes, validity)),
            None => Self::gather(name, ticks.len(), validity, |row, cell| {
                cell.set(timestamp(kind, ticks[row]))
            }),
        }
    }
}

impl<'a, T: ColumnValue> From<&'a [T]> for Values<'a> {
    fn from(values: &'a [T]) -> Self {
        Self::new(values.len(), |name, validity| Series::of_values(name, values, validity))
    }
}

impl<'a, T: SymbolValue> From<&'a [T]> for Symbols<'a> {
    fn from(symbols: &'a [T]) -> Self {
        Self(Values::new(symbols.len(), |name, validity| {
            Series::gather(name, symbols.len(), validity, |row, cell| cell.symbol(&symbols[row]))
        }))
    }
}

/// A reference to an array or a `Vec` is its slice.
macro_rules! from_owners {
    ($($column:ident of $bound:ident),*) => {$(
        impl<'a, T: $bound, const N: usize> From<&'a [T; N]> for $column<'a> {
            fn from(values: &'a [T; N]) -> Self {
                values[..].into()
            }
        }

        impl<'a, T: $bound> From<&'a Vec<T>> for $column<'a> {
            fn from(values: &'a Vec<T>) -> Self {
                values[..].into()
            }
        }
    )*};
}

from_owners!(Values of ColumnValue, Symbols of SymbolValue);

impl fmt::Debug for Values<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Values").field("rows", &self.rows).finish_non_exhaustive()
    }
}
