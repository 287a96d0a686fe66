//! Loads a Parquet file, a `Batch` at a time.

mod file;

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, Int64Type};
use arrow_array::{
    Array, ArrayRef, RecordBatch, StringArray, TimestampMicrosecondArray, TimestampNanosecondArray,
};
use arrow_json::writer::{EncoderOptions, LineDelimited, WriterBuilder, make_encoder};
use arrow_schema::{DataType, FieldRef, Schema};
pub use file::ParquetFile;
use qwp_sender::{Batch, Error, Sender, SqlType};

use super::input::unreadable;
use super::options::Options;
use super::plan::{Column, Content, Field, Plan, is_called};
use super::report::Place;
use super::sink::{Sink, is_about_the_rows};
use super::usage;
use crate::exit::Failure;
use crate::text::quoted;

/// `None` if the file has no rows.
pub fn fields(file: &ParquetFile, options: &Options) -> Result<Option<Vec<Field>>, Failure> {
    let Some(first) = file.batches()?.next() else { return Ok(None) };
    let first = as_flagged(&first?, options)?;
    let mut fields = Vec::new();
    for (top, array) in first.schema_ref().fields().iter().zip(first.columns()) {
        let is_spelt = is_text(array.data_type()) || array.data_type().is_integer();
        let values = if is_spelt { texts(array).map_err(usage)? } else { StringArray::new_null(0) };
        for (name, ty) in types_in(top, array)? {
            let unfit = |why: &str| {
                let (name, top) = (quoted(&name), quoted(top.name()));
                Content::Unfit(format!(
                    "column {name} {why}; pass --skip {name} or --keep-json {top}"
                ))
            };
            let content = match ty {
                Holds::Unfit => unfit(&format!(
                    "has no type in QuestDB (it is or lies in a {})",
                    top.data_type()
                )),
                Holds::Values(ty) if ty == SqlType::BINARY && options.server.is_http() => {
                    unfit(&format!(
                        "is binary, which http:: cannot carry (for text, pass --type {}=VARCHAR)",
                        quoted(&name)
                    ))
                }
                Holds::Values(ty) if ty == SqlType::VARCHAR && is_spelt => Content::Text,
                Holds::Values(ty)
                    if ty == SqlType::TIMESTAMP_NS
                        && !file.any_time(&name, |nanos| nanos % 1000 != 0)? =>
                {
                    Content::Typed(SqlType::TIMESTAMP)
                }
                // Those have no null.
                Holds::Values(ty) if ty == SqlType::BYTE || ty == SqlType::SHORT => {
                    Content::Typed(SqlType::INT)
                }
                Holds::Values(ty) => Content::Typed(ty),
                Holds::Nulls if is_text(array.data_type()) => Content::Text,
                Holds::Nulls => Content::Unknown,
            };
            let values = values.iter().flatten().map(str::to_owned).collect();
            fields.push(Field { name, content, values, has_gaps: array.logical_null_count() > 0 });
        }
    }
    Ok(Some(fields))
}

/// What a column that is no struct holds.
#[derive(Clone, Copy, PartialEq)]
enum Holds {
    Values(SqlType),
    Nulls,
    Unfit,
}

/// The name and the type of a column, or of each of its fields. It is unfit only if no value of its
/// type can be stored, since a bad value is to cost only its row.
fn types_in(field: &FieldRef, array: &ArrayRef) -> Result<Vec<(String, Holds)>, Failure> {
    let types_of = |rows: ArrayRef| {
        let records = records_of(vec![(field.clone(), rows)])?;
        let batch = Batch::from_arrow("", &records, None);
        let types = batch.column_types().map(|(name, ty)| {
            (name.to_owned(), ty.map_or(Holds::Unfit, |ty| ty.map_or(Holds::Nulls, Holds::Values)))
        });
        Ok::<_, Failure>(Vec::from_iter(types))
    };
    let (mut types, without_rows) = (types_of(array.clone())?, types_of(array.slice(0, 0))?);
    for (index, (_, holds)) in types.iter_mut().enumerate() {
        if *holds != Holds::Unfit || without_rows[index].1 == Holds::Unfit {
            continue;
        }
        let mut rows =
            (0..array.len()).filter_map(|row| Some(types_of(array.slice(row, 1)).ok()?[index].1));
        *holds = rows.find(|holds| matches!(holds, Holds::Values(_))).unwrap_or(Holds::Nulls);
    }
    Ok(types)
}

pub fn load(
    file: &ParquetFile,
    fields: &[Field],
    plan: &Plan,
    options: &Options,
    sink: &mut Sink<'_>,
) -> Result<(), Failure> {
    let writer = Writer { fields, plan, options };
    for (field, column) in fields.iter().zip(&plan.columns) {
        let is_finer = matches!(field.content, Content::Typed(ty) if ty == SqlType::TIMESTAMP_NS);
        if is_finer
            && column
                .as_ref()
                .is_some_and(|column| column.is_guessed && column.ty == Some(SqlType::TIMESTAMP))
        {
            let name = quoted(&field.name);
            return Err(usage(format!(
                "column {name} has nanoseconds, which an earlier file had not; see --type"
            )));
        }
    }
    let mut done = 0;
    for records in file.batches()? {
        let records = as_flagged(&records?, options)?;
        writer.write(&records, done, sink)?;
        done += records.num_rows() as u64;
        sink.report.read += records.num_rows() as u64;
        sink.advance(records.get_array_memory_size())?;
    }
    if done != file.rows() {
        return Err(unreadable(format_args!(
            "it should have {} rows, but has {done}",
            file.rows()
        )));
    }
    Ok(())
}

struct Writer<'a> {
    fields: &'a [Field],
    plan: &'a Plan,
    options: &'a Options,
}

impl Writer<'_> {
    /// A batch is kept whole or not at all, so one with a bad row is halved until that is alone.
    fn write(
        &self,
        records: &RecordBatch,
        rows_before: u64,
        sink: &mut Sink<'_>,
    ) -> Result<(), Failure> {
        let cause = match self.with_times(records) {
            Ok(records) => match self.write_whole(&records, &mut sink.sender) {
                Err(error) if is_about_the_rows(&error) => error.to_string(),
                written => return Ok(written?),
            },
            Err(cause) => cause,
        };
        let (rows, half) = (records.num_rows(), records.num_rows() / 2);
        if rows > 1 {
            self.write(&records.slice(0, half), rows_before, sink)?;
            return self.write(&records.slice(half, rows - half), rows_before + half as u64, sink);
        }
        sink.report.refuse(Place::Row(rows_before + 1), &cause);
        if self.options.rejects.is_some() {
            // Without --zone, a local time is in UTC.
            let zone = if self.options.zone.is_some() { "" } else { "Z" };
            let style =
                WriterBuilder::new().with_timestamp_format(format!("%Y-%m-%dT%H:%M:%S%.f{zone}"));
            let mut json = style.build::<_, LineDelimited>(Vec::new());
            json.write(records).map_err(unreadable)?;
            sink.report.keep(b"", &json.into_inner())?;
        }
        Ok(())
    }

    fn write_whole(&self, records: &RecordBatch, sender: &mut Sender) -> Result<(), Error> {
        sender.write_batch(&self.batch(records)).or_else(|error| {
            let filler = self.plan.filler(&error).filter(|_| records.num_rows() == 1);
            let (index, name, null) = filler.ok_or(error)?;
            sender.write_batch(
                &self.batch(records).skip(&self.fields[index].name).column(name, &[null]),
            )
        })
    }

    fn batch<'r>(&'r self, records: &'r RecordBatch) -> Batch<'r> {
        let pairs = || self.fields.iter().map(|field| &*field.name).zip(&self.plan.columns);
        let time = pairs().find(|(_, column)| column.as_ref().is_some_and(|column| column.is_time));
        let batch = Batch::from_arrow(&self.options.table, records, time.map(|(name, _)| name));
        let batch = self.plan.time_unit.into_iter().fold(batch, Batch::time_unit);
        pairs().fold(batch, |batch, (name, column)| match column {
            None => batch.skip(name),
            Some(column) if column.is_time => batch,
            Some(column) => batch.rename(name, &column.name),
        })
    }

    /// `records`, with timestamps in place of text, counts and local times that are to be those.
    /// It fails for a value that would be changed.
    fn with_times(&self, records: &RecordBatch) -> Result<RecordBatch, String> {
        let mut columns = Vec::new();
        for (field, array) in records.schema_ref().fields().iter().zip(records.columns()) {
            let is_local =
                matches!(array.data_type(), DataType::Timestamp(_, None) | DataType::Date32);
            let is_spelt = is_text(array.data_type()) || array.data_type().is_numeric();
            let index = self.fields.iter().position(|own| own.name == *field.name());
            let column = index.and_then(|index| self.plan.columns[index].as_ref());
            if column.is_some() && has_least_integer(array) {
                let name = quoted(field.name());
                return Err(format!(
                    "column {name} has the least integer, which QuestDB reads as null; --keep-json {name} stores the column as text"
                ));
            }
            let column = column.filter(|column| {
                column.is_of_times() && (is_spelt || (is_local && self.options.zone.is_some()))
            });
            let array =
                column.map_or(Ok(array.clone()), |column| self.read_times(column, array))?;
            columns.push((field.clone(), array));
        }
        records_of(columns).map_err(|failure| failure.message)
    }

    fn read_times(&self, column: &Column, array: &ArrayRef) -> Result<ArrayRef, String> {
        let read = |text: &str| {
            let misfit =
                |why| format!("column {} has {}: {why}", quoted(&column.name), quoted(text));
            self.plan.read_time(column, text).map(|time| time.ticks()).map_err(misfit)
        };
        let ticks: Result<Vec<_>, _> =
            texts(array)?.iter().map(|text| text.map(read).transpose()).collect();
        if column.ty == Some(SqlType::TIMESTAMP_NS) {
            Ok(Arc::new(TimestampNanosecondArray::from(ticks?)))
        } else {
            Ok(Arc::new(TimestampMicrosecondArray::from(ticks?)))
        }
    }
}

/// `records`, with text in place of the columns that are kept as JSON, and of binary ones that the
/// flags call text. Old writers do not tell the two apart.
fn as_flagged(records: &RecordBatch, options: &Options) -> Result<RecordBatch, Failure> {
    let style = EncoderOptions::default().with_explicit_nulls(true);
    let mut columns = Vec::new();
    for (field, array) in records.schema_ref().fields().iter().zip(records.columns()) {
        if !options.keep_json.iter().any(|name| is_called(field.name(), name)) {
            let texts = options
                .types
                .iter()
                .filter(|(_, ty)| [SqlType::VARCHAR, SqlType::SYMBOL].contains(ty));
            let mut texts = texts.map(|(name, _)| name).chain(&options.symbol);
            let is_text =
                array.data_type().is_binary() && texts.any(|name| is_called(field.name(), name));
            let no_text =
                |why| usage(format!("column {} is not text: {why}", quoted(field.name())));
            let array = if is_text {
                Arc::new(self::texts(array).map_err(no_text)?)
            } else {
                array.clone()
            };
            columns.push((field.clone(), array));
            continue;
        }
        let no_json = |error| {
            usage(format!("column {} makes no JSON: {error}; pass --skip", quoted(field.name())))
        };
        let mut encoder = make_encoder(field, array, &style).map_err(no_json)?;
        let json = |row| {
            let mut json = Vec::new();
            (!encoder.is_null(row)).then(|| encoder.encode(row, &mut json))?;
            String::from_utf8(json).ok()
        };
        columns.push((
            field.clone(),
            Arc::new(StringArray::from_iter((0..array.len()).map(json))) as ArrayRef,
        ));
    }
    records_of(columns)
}

/// Each field takes the type of its array.
fn records_of(columns: Vec<(FieldRef, ArrayRef)>) -> Result<RecordBatch, Failure> {
    let retyped = |(field, array): &(FieldRef, ArrayRef)| {
        field.as_ref().clone().with_data_type(array.data_type().clone())
    };
    let schema = Schema::new(Vec::from_iter(columns.iter().map(retyped)));
    let arrays = columns.into_iter().map(|(_, array)| array).collect();
    RecordBatch::try_new(Arc::new(schema), arrays).map_err(unreadable)
}

fn has_least_integer(array: &ArrayRef) -> bool {
    let (longs, ints) =
        (array.as_primitive_opt::<Int64Type>(), array.as_primitive_opt::<Int32Type>());
    longs.is_some_and(|longs| longs.iter().any(|long| long == Some(i64::MIN)))
        || ints.is_some_and(|ints| ints.iter().any(|int| int == Some(i32::MIN)))
}

fn is_text(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_text(values),
        _ => matches!(data_type, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View),
    }
}

fn texts(array: &ArrayRef) -> Result<StringArray, String> {
    let strictly = arrow_cast::CastOptions { safe: false, ..Default::default() };
    let texts = arrow_cast::cast_with_options(array, &DataType::Utf8, &strictly)
        .map_err(|error| error.to_string())?;
    Ok(texts.as_string().clone())
}
