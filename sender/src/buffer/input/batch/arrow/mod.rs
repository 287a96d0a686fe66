//! Reads Arrow record batches. This file has the types that go in bulk.

mod cells;
mod lists;

use std::borrow::Cow;
use std::fmt::Debug;
use std::sync::{Arc, Weak};

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef, RecordBatch, StringArrayType, downcast_dictionary_array};
use arrow_buffer::NullBuffer;
use arrow_schema::{DataType, Field, TimeUnit};
use cells::values;
use qwp_protocol::{ColumnType, Kind, names};

use super::series::{Series, Validity};
use super::{Batch, no_such_column};
use crate::buffer::storage::draft::invalid;
use crate::buffer::symbols::texts::{Texts, measure, symbol_size};
use crate::error::Error;

impl<'a> Batch<'a> {
    /// The rows of `records`, for the table `table`. Needs the feature `arrow`.
    ///
    /// `time` names the column that is the designated timestamp: one of timestamps, of dates, or
    /// of integers with a [`time_unit`](Self::time_unit). Without one, rows get the
    /// server's clock. A null in it refuses the batch and names the row, unless you call
    /// [`server_time_if_null`](Self::server_time_if_null).
    ///
    /// | Arrow | Column |
    /// |---|---|
    /// | `Boolean`, integers, floats | as for the [Rust types](crate::ColumnValue); `Float16` is `FLOAT` |
    /// | `Utf8`, `LargeUtf8`, `Utf8View` | `VARCHAR`, or `SYMBOL` through [`as_symbol`](Self::as_symbol) |
    /// | `Dictionary` of those | `SYMBOL` |
    /// | `Binary`, `LargeBinary`, `BinaryView`, `FixedSizeBinary` | `BINARY` |
    /// | the extension `arrow.uuid` | `UUID` |
    /// | `Timestamp`, with or without a zone | `TIMESTAMP_NS` for nanoseconds, else `TIMESTAMP` |
    /// | `Date32`, `Date64` | `DATE` |
    /// | decimals | `DECIMAL` of at least that width |
    /// | any kind of list of `Float64` or `Float32`, nested or not | `DOUBLE[]`; a null element is NaN |
    /// | any other `Dictionary`, `RunEndEncoded` | as their values |
    /// | `Struct` | a column for each field: `geo_lat` for the field `lat` of `geo` |
    /// | `Null` | nulls |
    ///
    /// A character that no column's name may hold becomes `_`. Any other type refuses the batch when it is written, with the column's name, unless you
    /// [`skip`](Self::skip) it. Dictionaries are fastest when batches share one array of values.
    ///
    /// ```
    /// # use std::sync::Arc;
    /// # use arrow_array::{ArrayRef, Float64Array, RecordBatch, TimestampSecondArray};
    /// # use qwp_sender::{Batch, Sender};
    /// # let server = qwp_testkit::Receiver::ws();
    /// # let mut sender = Sender::connect(server.conf())?;
    /// let records = RecordBatch::try_from_iter([
    ///     ("price", Arc::new(Float64Array::from(vec![2615.5])) as ArrayRef),
    ///     ("time", Arc::new(TimestampSecondArray::from(vec![1_700_000_000]))),
    /// ])?;
    /// sender.write_batch(&Batch::from_arrow("trades", &records, Some("time")))?;
    /// # sender.close()?;
    /// # assert_eq!(server.rows().len(), 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn from_arrow(table: &'a str, records: &'a RecordBatch, time: Option<&str>) -> Self {
        let mut columns = Vec::new();
        for (field, array) in records.schema_ref().fields().iter().zip(records.columns()) {
            flatten(field.name().into(), array, is_uuid(field), None, &mut columns);
        }
        Self::of_columns(table, records.num_rows(), columns, time)
    }

    pub(super) fn of_columns(
        table: &'a str,
        rows: usize,
        columns: Vec<Series<'a>>,
        time: Option<&str>,
    ) -> Self {
        let mut batch =
            Self { had_rows: rows > 0, requires_time: time.is_some(), ..Self::new(table) };
        let is_given = columns.iter().any(|series| Some(&*series.given_name) == time);
        for mut series in columns {
            let name = if is_given { &series.given_name } else { &series.name };
            batch = if Some(&**name) == time {
                batch.with_time(series.error.take().map_or(Ok(series), Err))
            } else {
                batch.with_series(series)
            };
        }
        match time.filter(|_| batch.time.is_none()) {
            Some(name) => {
                let error = no_such_column(batch.series().map(|series| &*series.given_name));
                batch.with_error(error.in_column(name))
            }
            None => batch,
        }
    }
}

fn is_uuid(field: &Field) -> bool {
    field.extension_type_name() == Some("arrow.uuid")
}

/// Adds `array` to `columns`, or each of its fields. `outer` has the nulls of the structs around it.
pub(super) fn flatten<'a>(
    path: Cow<'a, str>,
    array: &'a dyn Array,
    is_uuid: bool,
    outer: Option<&NullBuffer>,
    columns: &mut Vec<Series<'a>>,
) {
    let nulls = NullBuffer::union(outer, array.logical_nulls().as_ref());
    if let Some(parent) = array.as_struct_opt() {
        for (field, array) in parent.fields().iter().zip(parent.columns()) {
            let path = format!("{path}.{}", field.name());
            flatten(path.into(), array, self::is_uuid(field), nulls.as_ref(), columns);
        }
        return;
    }
    let read = read(array, is_uuid, nulls.filter(|nulls| nulls.null_count() > 0));
    let mut series = read.unwrap_or_else(|error| Series::failed("", error.in_column(&path)));
    series.name = if path.chars().all(names::suits_column) {
        path.clone()
    } else {
        path.chars().map(names::in_column).collect()
    };
    series.given_name = path;
    columns.push(series);
}

/// Neither the series nor an error has a name yet.
fn read(array: &dyn Array, is_uuid: bool, nulls: Option<NullBuffer>) -> Result<Series<'_>, Error> {
    let name = "";
    if array.data_type().is_null() {
        let mut series = Series::new(name, array.len());
        series.add_nulls(0..array.len());
        return Ok(series);
    }
    let validity = Validity {
        bitmap: nulls.as_ref().map(|nulls| nulls.validity()),
        offset: nulls.as_ref().map_or(0, |nulls| nulls.offset()),
    };
    let times = |ty, ticks| Series::of_times(name, Kind::of(ty), ticks, validity);
    match array.data_type() {
        DataType::Int8 => Series::of_values(name, values::<Int8Type>(array), validity),
        DataType::Int16 => Series::of_values(name, values::<Int16Type>(array), validity),
        DataType::Int32 => Series::of_values(name, values::<Int32Type>(array), validity),
        DataType::Int64 => Series::of_values(name, values::<Int64Type>(array), validity),
        DataType::Float32 => Series::of_values(name, values::<Float32Type>(array), validity),
        DataType::Float64 => Series::of_values(name, values::<Float64Type>(array), validity),
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            times(ColumnType::Timestamp, values::<TimestampMicrosecondType>(array))
        }
        DataType::Timestamp(TimeUnit::Nanosecond, _) => {
            times(ColumnType::TimestampNanos, values::<TimestampNanosecondType>(array))
        }
        data_type => match texts(array) {
            Some(texts) => downcast_dictionary_array! {
                array => Series::coded(name, texts, array.keys().values(), validity),
                _ => Err(unsupported(data_type)),
            },
            None => {
                let write = cells::writer(array, is_uuid);
                let write = write.ok_or_else(|| unsupported(data_type))?;
                Series::gather(name, array.len(), validity, write)
            }
        },
    }
}

fn unsupported(data_type: &DataType) -> Error {
    let cause =
        format_args!("QuestDB has no type for Arrow's {data_type}; cast or skip the column");
    invalid(cause)
}

/// The values of a dictionary of text.
fn texts(array: &dyn Array) -> Option<Box<dyn Texts + '_>> {
    let owner = array.as_any_dictionary_opt()?.values();
    Some(match owner.data_type() {
        DataType::Utf8 => Box::new(Strings { owner, strings: owner.as_string::<i32>() }),
        DataType::LargeUtf8 => Box::new(Strings { owner, strings: owner.as_string::<i64>() }),
        DataType::Utf8View => Box::new(Strings { owner, strings: owner.as_string_view() }),
        _ => return None,
    })
}

struct Strings<'a, S> {
    owner: &'a ArrayRef,
    strings: S,
}

impl<'a, S: StringArrayType<'a>> Texts for Strings<'a, S> {
    fn count(&self) -> usize {
        self.strings.len()
    }

    #[inline]
    fn text(&self, code: u32) -> Option<&str> {
        let code = code as usize;
        (code < self.strings.len()).then(|| self.strings.value(code))
    }

    fn identity(&self) -> Weak<dyn Debug + Send + Sync> {
        Arc::<dyn Array>::downgrade(self.owner)
    }

    fn measure(&self, codes: &[u32]) -> Option<(usize, usize)> {
        measure(codes, |code| self.text(code).map(symbol_size))
    }
}
