//! Reads Polars frames. Polars has Arrow arrays of its own, so each column is first restated as one
//! of `arrow-array`'s. Numbers and times keep their memory; text is copied.

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::types::*;
use arrow_array::{
    ArrayRef, BooleanArray, DictionaryArray, LargeBinaryArray, LargeListArray, LargeStringArray,
    NullArray, PrimitiveArray, StructArray,
};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow_schema::Field;
use polars_core::prelude::{self as pl, Column, CompatLevel, DataFrame, PolarsNumericType};
use polars_core::utils::arrow::array as theirs;
use polars_core::utils::arrow::bitmap::Bitmap;
use polars_core::utils::arrow::datatypes::{ArrowDataType, IntegerType, TimeUnit};
use polars_core::utils::arrow::types::NativeType;

use super::series::Series;
use super::{Batch, arrow};
use crate::buffer::storage::draft::invalid;

type Half = <pl::Float16Type as PolarsNumericType>::Native;

impl<'a> Batch<'a> {
    /// The rows of `frame`, for the table `table`. Needs the feature `polars`.
    ///
    /// `time` and the column types are as for [`from_arrow`](Self::from_arrow), so a `Categorical`
    /// or an `Enum` is a `SYMBOL`. The batch holds a copy of the rows: give a large frame in
    /// slices.
    ///
    /// ```
    /// # use polars_core::df;
    /// # use qwp_sender::{Batch, Sender};
    /// # let server = qwp_testkit::Receiver::ws();
    /// # let mut sender = Sender::connect(server.conf())?;
    /// let frame = df!("side" => ["buy", "sell"], "price" => [2615.5, 2615.4])?;
    /// sender.write_batch(&Batch::from_polars("trades", &frame, None).as_symbol("side"))?;
    /// # sender.close()?;
    /// # assert_eq!(server.rows().len(), 2);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn from_polars(table: &'a str, frame: &'a DataFrame, time: Option<&str>) -> Self {
        let columns = frame.columns().iter().flat_map(read).collect();
        Self::of_columns(table, frame.height(), columns, time)
    }
}

/// The column, or each of its fields.
fn read(column: &Column) -> Vec<Series<'_>> {
    let (name, dtype) = (column.name().as_str(), column.dtype());
    let Some(array) = export(column).and_then(|array| restate(&*array)) else {
        let cause =
            format_args!("QuestDB has no type for Polars' {dtype}; cast or skip the column");
        return vec![Series::failed(name, invalid(cause).in_column(name))];
    };
    let mut columns = Vec::new();
    arrow::flatten(name.into(), &array, false, None, &mut columns);
    Vec::from_iter(columns.into_iter().map(Series::into_owned))
}

/// The column as one array. Going by Arrow's types needs none of Polars' `dtype-*` features.
fn export(column: &Column) -> Option<pl::ArrayRef> {
    let (dtype, level) = (column.dtype(), CompatLevel::newest());
    // Polars may panic when it exports objects.
    if dtype.contains_objects() {
        return None;
    }
    let field = pl::ArrowField::new(column.name().clone(), dtype.try_to_arrow(level).ok()?, true);
    column.as_materialized_series().rechunk().to_arrow_with_field(0, Cow::Owned(field), true).ok()
}

/// `None` if QWP has no counterpart of the array's type.
fn restate(array: &dyn theirs::Array) -> Option<ArrayRef> {
    use ArrowDataType::*;
    Some(match *array.dtype() {
        Null => Arc::new(NullArray::new(array.len())),
        Boolean => {
            let values = bits(downcast::<theirs::BooleanArray>(array)?.values());
            Arc::new(BooleanArray::new(values, nulls(array)))
        }
        Int8 => Arc::new(primitive::<i8, Int8Type>(array)?),
        Int16 => Arc::new(primitive::<i16, Int16Type>(array)?),
        Int32 => Arc::new(primitive::<i32, Int32Type>(array)?),
        Int64 => Arc::new(primitive::<i64, Int64Type>(array)?),
        UInt8 => Arc::new(primitive::<u8, UInt8Type>(array)?),
        UInt16 => Arc::new(primitive::<u16, UInt16Type>(array)?),
        UInt32 => Arc::new(primitive::<u32, UInt32Type>(array)?),
        UInt64 => Arc::new(primitive::<u64, UInt64Type>(array)?),
        Float16 => Arc::new(primitive::<Half, Float16Type>(array)?),
        Float32 => Arc::new(primitive::<f32, Float32Type>(array)?),
        Float64 => Arc::new(primitive::<f64, Float64Type>(array)?),
        Date32 => Arc::new(primitive::<i32, Date32Type>(array)?),
        Timestamp(unit, _) => match unit {
            TimeUnit::Second => Arc::new(primitive::<i64, TimestampSecondType>(array)?),
            TimeUnit::Millisecond => Arc::new(primitive::<i64, TimestampMillisecondType>(array)?),
            TimeUnit::Microsecond => Arc::new(primitive::<i64, TimestampMicrosecondType>(array)?),
            TimeUnit::Nanosecond => Arc::new(primitive::<i64, TimestampNanosecondType>(array)?),
        },
        Decimal(precision, scale) => {
            let (precision, scale) = (precision.try_into().ok()?, scale.try_into().ok()?);
            let unscaled = primitive::<i128, Decimal128Type>(array)?;
            Arc::new(unscaled.with_precision_and_scale(precision, scale).ok()?)
        }

        Utf8View => {
            Arc::new(LargeStringArray::from_iter(downcast::<theirs::Utf8ViewArray>(array)?))
        }
        BinaryView => {
            Arc::new(LargeBinaryArray::from_iter(downcast::<theirs::BinaryViewArray>(array)?))
        }
        Dictionary(IntegerType::UInt8, ..) => dictionary::<u8, UInt8Type>(array)?,
        Dictionary(IntegerType::UInt16, ..) => dictionary::<u16, UInt16Type>(array)?,
        Dictionary(IntegerType::UInt32, ..) => dictionary::<u32, UInt32Type>(array)?,

        LargeList(_) => {
            let lists = downcast::<theirs::ListArray<i64>>(array)?;
            let offsets = lists.offsets();
            // A slice of a frame keeps all the frame's items.
            let items = lists.values().sliced(*offsets.first() as usize, offsets.range() as usize);
            list(offsets.lengths(), &*items, nulls(array))?
        }
        FixedSizeList(_, len) => {
            let items = downcast::<theirs::FixedSizeListArray>(array)?.values();
            list(std::iter::repeat_n(len, array.len()), &**items, nulls(array))?
        }
        Struct(ref names) => {
            let values = downcast::<theirs::StructArray>(array)?.values().iter();
            let values = values.map(|values| restate(&**values)).collect::<Option<Vec<_>>>()?;
            let field = |(field, values): (&pl::ArrowField, &ArrayRef)| {
                Field::new(field.name.as_str(), values.data_type().clone(), true)
            };
            let fields = names.iter().zip(&values).map(field).collect();
            Arc::new(StructArray::try_new(fields, values, nulls(array)).ok()?)
        }
        _ => return None,
    })
}

fn downcast<T: 'static>(array: &dyn theirs::Array) -> Option<&T> {
    array.as_any().downcast_ref()
}

/// `N` is Polars' name for `T`'s native type.
fn primitive<N: NativeType, T: ArrowPrimitiveType>(
    array: &dyn theirs::Array,
) -> Option<PrimitiveArray<T>> {
    struct Owner<N: NativeType>(theirs::PrimitiveArray<N>);

    impl<N: NativeType> AsRef<[u8]> for Owner<N> {
        fn as_ref(&self) -> &[u8] {
            bytemuck::cast_slice(self.0.values())
        }
    }

    let owner = Owner(downcast::<theirs::PrimitiveArray<N>>(array)?.clone());
    PrimitiveArray::try_new(Buffer::from(bytes::Bytes::from_owner(owner)).into(), nulls(array)).ok()
}

fn dictionary<N: theirs::DictionaryKey, K: ArrowDictionaryKeyType>(
    array: &dyn theirs::Array,
) -> Option<ArrayRef> {
    let array = downcast::<theirs::DictionaryArray<N>>(array)?;
    let (keys, texts) = (primitive::<N, K>(array.keys())?, restate(&**array.values())?);
    Some(Arc::new(DictionaryArray::try_new(keys, texts).ok()?))
}

fn list(
    lengths: impl Iterator<Item = usize>,
    items: &dyn theirs::Array,
    nulls: Option<NullBuffer>,
) -> Option<ArrayRef> {
    let (offsets, items) = (OffsetBuffer::from_lengths(lengths), restate(items)?);
    let field = Field::new_list_field(items.data_type().clone(), true);
    Some(Arc::new(LargeListArray::try_new(field.into(), offsets, items, nulls).ok()?))
}

fn nulls(array: &dyn theirs::Array) -> Option<NullBuffer> {
    array.validity().map(|validity| bits(validity).into())
}

fn bits(bitmap: &Bitmap) -> BooleanBuffer {
    let (bytes, offset, len) = bitmap.as_slice();
    BooleanBuffer::new(bytes.into(), offset, len)
}
