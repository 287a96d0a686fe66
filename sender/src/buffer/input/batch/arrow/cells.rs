//! Writes an Arrow array's values one by one, as the Rust values that they stand for.

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayAccessor, downcast_dictionary_array, downcast_run_array};
use arrow_buffer::{ArrowNativeType, i256};
use arrow_schema::{DataType, TimeUnit};
use qwp_protocol::{Date, Decimal, Kind, Timestamp, Uuid};

use super::lists;
use crate::buffer::input::row::{Cell, ColumnValue};

const MILLIS_PER_DAY: i64 = 86_400_000;

/// Writes the value at an index, which is not null.
pub(super) type Write<'a> = Box<dyn FnMut(usize, Cell<'_>) + 'a>;

/// `None` if QWP has no counterpart of the array's type.
pub(super) fn writer(array: &dyn Array, is_uuid: bool) -> Option<Write<'_>> {
    Some(match *array.data_type() {
        DataType::Null => Box::new(|_, cell| cell.null()),
        DataType::Boolean => plain(array.as_boolean()),
        DataType::Int8 => plain(array.as_primitive::<Int8Type>()),
        DataType::Int16 => plain(array.as_primitive::<Int16Type>()),
        DataType::Int32 => plain(array.as_primitive::<Int32Type>()),
        DataType::Int64 => plain(array.as_primitive::<Int64Type>()),
        DataType::UInt8 => plain(array.as_primitive::<UInt8Type>()),
        DataType::UInt16 => plain(array.as_primitive::<UInt16Type>()),
        DataType::UInt32 => plain(array.as_primitive::<UInt32Type>()),
        DataType::UInt64 => plain(array.as_primitive::<UInt64Type>()),
        DataType::Float16 => mapped::<Float16Type, _>(array, |it| it.to_f32()),
        DataType::Float32 => plain(array.as_primitive::<Float32Type>()),
        DataType::Float64 => plain(array.as_primitive::<Float64Type>()),

        DataType::Utf8 => plain(array.as_string::<i32>()),
        DataType::LargeUtf8 => plain(array.as_string::<i64>()),
        DataType::Utf8View => plain(array.as_string_view()),
        DataType::Binary => plain(array.as_binary::<i32>()),
        DataType::LargeBinary => plain(array.as_binary::<i64>()),
        DataType::BinaryView => plain(array.as_binary_view()),
        DataType::FixedSizeBinary(16) if is_uuid => {
            let uuids = array.as_fixed_size_binary();
            Box::new(|index, cell| {
                let bytes = uuids.value(index).first_chunk();
                cell.set(bytes.map(|bytes| Uuid::from_u128(u128::from_be_bytes(*bytes))));
            })
        }
        DataType::FixedSizeBinary(_) => plain(array.as_fixed_size_binary()),

        DataType::Timestamp(TimeUnit::Second, _) => {
            mapped::<TimestampSecondType, _>(array, |ticks| Coarse(ticks, "s", 1_000_000))
        }
        DataType::Timestamp(TimeUnit::Millisecond, _) => {
            mapped::<TimestampMillisecondType, _>(array, |ticks| Coarse(ticks, "ms", 1000))
        }
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            mapped::<TimestampMicrosecondType, _>(array, Timestamp::from_micros)
        }
        DataType::Timestamp(TimeUnit::Nanosecond, _) => {
            mapped::<TimestampNanosecondType, _>(array, Timestamp::from_nanos)
        }
        DataType::Date32 => mapped::<Date32Type, _>(array, |days| {
            Date::from_millis(i64::from(days) * MILLIS_PER_DAY)
        }),
        DataType::Date64 => mapped::<Date64Type, _>(array, Date::from_millis),

        DataType::Decimal32(_, scale) => {
            decimals::<Decimal32Type>(array, scale, |it, scale| Decimal::from_i64(it.into(), scale))
        }
        DataType::Decimal64(_, scale) => decimals::<Decimal64Type>(array, scale, Decimal::from_i64),
        DataType::Decimal128(_, scale) => {
            decimals::<Decimal128Type>(array, scale, Decimal::from_i128)
        }
        DataType::Decimal256(_, scale) => decimals::<Decimal256Type>(array, scale, |it, scale| {
            Decimal::from_le_bytes(i256::to_le_bytes(it), scale)
        }),

        DataType::Dictionary(..) => downcast_dictionary_array! {
            array => indirect(array.values(), is_uuid, |row| array.keys().value(row).as_usize())?,
            _ => return None,
        },
        DataType::RunEndEncoded(..) => downcast_run_array! {
            array => indirect(array.values(), is_uuid, |row| array.get_physical_index(row))?,
            _ => return None,
        },
        _ => Box::new(lists::writer(array)?),
    })
}

pub(super) fn values<T: ArrowPrimitiveType>(array: &dyn Array) -> &[T::Native] {
    array.as_primitive::<T>().values()
}

fn plain<'a>(array: impl ArrayAccessor<Item: ColumnValue> + 'a) -> Write<'a> {
    Box::new(move |index, cell| cell.set(array.value(index)))
}

fn mapped<'a, T: ArrowPrimitiveType, V: ColumnValue>(
    array: &'a dyn Array,
    map: impl Fn(T::Native) -> V + 'a,
) -> Write<'a> {
    let values = values::<T>(array);
    Box::new(move |index, cell| cell.set(map(values[index])))
}

fn indirect<'a>(
    values: &'a dyn Array,
    is_uuid: bool,
    index_of: impl Fn(usize) -> usize + 'a,
) -> Option<Write<'a>> {
    let mut write = writer(values, is_uuid)?;
    Some(Box::new(move |row, cell| write(index_of(row), cell)))
}

fn decimals<'a, T: DecimalType>(
    array: &'a dyn Array,
    scale: i8,
    decimal: impl Fn(T::Native, u8) -> Decimal + 'a,
) -> Write<'a> {
    match u8::try_from(scale) {
        Ok(scale) => mapped::<T, _>(array, move |unscaled| decimal(unscaled, scale)),
        Err(_) => mapped::<T, _>(array, move |it| Rounded(decimal(it, 0), scale.unsigned_abs())),
    }
}

/// A timestamp in a unit that QWP lacks: its count, the unit, and the unit's microseconds.
struct Coarse(i64, &'static str, i64);

impl ColumnValue for Coarse {
    fn write(&self, cell: Cell<'_>) {
        let Self(ticks, unit, micros) = *self;
        match ticks.checked_mul(micros) {
            Some(micros) => cell.set(Timestamp::from_micros(micros)),
            None => cell.refuse(format_args!("{ticks} {unit} is out of range for a TIMESTAMP")),
        }
    }
}

/// A decimal of negative scale, which QWP lacks: its digits, and how many zeros follow them.
struct Rounded(Decimal, u8);

impl ColumnValue for Rounded {
    fn write(&self, cell: Cell<'_>) {
        let Self(digits, zeros) = *self;
        let kind = Kind::of_decimal(digits);
        match digits.with_larger_scale(zeros) {
            Some(padded) => cell.set(kind.read_decimal(&padded.to_le_bytes())),
            None => cell.refuse(format_args!("the decimal {digits}e{zeros} does not fit {kind}")),
        }
    }
}
