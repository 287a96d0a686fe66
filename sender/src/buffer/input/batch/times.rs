//! Makes a batch's designated timestamps of a column.

use qwp_protocol::{ColumnType, Timestamp, Value};

use super::in_row;
use super::series::{self, Series, Validity};
use crate::buffer::input::time_unit::TimeUnit;
use crate::buffer::rules::check::check_time;
use crate::buffer::storage::draft::invalid;
use crate::error::Error;

/// Checks the range of timestamps, and makes timestamps of dates. Other types wait for a unit.
pub(super) fn designated(series: Series<'_>) -> Result<Series<'_>, Error> {
    match series.first_kind().map(|kind| kind.ty) {
        Some(ColumnType::Date) => check_range(of_counts(series, TimeUnit::Millis)?),
        Some(ty) if ty.is_timestamp() => check_range(series),
        _ => Ok(series),
    }
}

/// Makes timestamps of integers, and leaves other types as they are.
pub(super) fn counted(series: Series<'_>, unit: TimeUnit) -> Result<Series<'_>, Error> {
    if !series.first_kind().is_some_and(|kind| kind.ty.is_integer()) {
        return Ok(series);
    }
    let series = of_counts(series, unit)?;
    let way_out = "give timestamps and not integers";
    check_each(&series, |time| unit.check_not_1970(time, way_out)).map(|()| series)
}

pub(super) fn check_has_unit(series: &Series<'_>) -> Result<(), Error> {
    let Some(kind) = series.first_kind().filter(|kind| !kind.ty.is_timestamp()) else {
        return Ok(());
    };
    let advice = if kind.ty.is_integer() { "; name one with `time_unit`" } else { "" };
    let cause = format!("the designated time must be a timestamp with a unit, not {kind}{advice}");
    Err(invalid(cause).in_column(&series.name))
}

fn of_counts(counts: Series<'_>, unit: TimeUnit) -> Result<Series<'_>, Error> {
    let all = Validity { bitmap: None, offset: 0 };
    let times = Series::gather("", counts.rows, all, |row, cell| {
        let count = match counts.value(row) {
            Some(Value::I8(count)) => count.into(),
            Some(Value::I16(count)) => count.into(),
            Some(Value::I32(count)) => count.into(),
            Some(Value::I64(count)) => count,
            Some(Value::Date(date)) => date.as_millis(),
            _ => return,
        };
        match unit.time_of(count) {
            Some(time) => cell.set(time),
            None => cell.refuse(format_args!("as {unit:?}, {count} is out of range")),
        }
    });
    let mut times = times.map_err(|error| error.in_column(&counts.name))?;
    times.name = counts.name;
    times.given_name = counts.given_name;
    Ok(times)
}

fn check_range(series: Series<'_>) -> Result<Series<'_>, Error> {
    // No time is larger than all their bits together, and nanoseconds end at a higher count.
    let ticks = series.wire_form(0..series.count()).as_chunks().0;
    let all_bits = ticks.iter().fold(0, |bits, ticks| bits | i64::from_le_bytes(*ticks));
    let bound = series.sole_kind().map(|kind| series::timestamp(kind, all_bits));
    if !bound.unwrap_or(Timestamp::from_micros(all_bits)).can_be_designated() {
        check_each(&series, check_time)?;
    }
    Ok(series)
}

fn check_each(
    series: &Series<'_>,
    check: impl Fn(Timestamp) -> Result<(), Error>,
) -> Result<(), Error> {
    (0..series.rows).try_for_each(|row| {
        let checked = series.time(row).map_or(Ok(()), &check);
        checked.map_err(|error| in_row(error.in_column(&series.name), row))
    })
}
