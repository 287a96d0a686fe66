//! The rules that a whole row must meet: its time, its columns and its size.

use qwp_protocol::limits::{HEADER_LEN, MAX_COLUMNS};
use qwp_protocol::names::DEFAULT_TIME;
use qwp_protocol::{ColumnType, Creation, Timestamp, varint};

use crate::buffer::storage::columns::{Columns, TIME, too_many_columns};
use crate::buffer::storage::draft::invalid;
use crate::buffer::storage::flags::ColumnFlags;
use crate::error::{Error, ErrorKind};
use crate::frame::Frame;

pub(crate) const TIME_LEN: usize = 8;

pub(crate) fn check_time(time: Timestamp) -> Result<(), Error> {
    if time.can_be_designated() {
        return Ok(());
    }
    let ticks = time.ticks();
    let (unit, end) = if time.is_nanos() { ("ns", 2262) } else { ("µs", 10000) };
    Err(invalid(format_args!(
        "the designated timestamp {ticks} {unit} is out of range: it must lie from 1970 to \
         before the year {end}"
    )))
}

pub(crate) fn check_size(size: usize, limit: usize) -> Result<(), Error> {
    if size <= limit {
        return Ok(());
    }
    let cause =
        format_args!("the row is too large: alone it takes {size} bytes, and the limit is {limit}");
    Err(Error::new(ErrorKind::RowTooLarge, cause))
}

pub(crate) fn check_columns(columns: &Columns<'_>) -> Result<(), Error> {
    if columns.flags.meets(ColumnFlags::WIDE)
        && columns.list.iter().filter(|it| it.is_used()).count() > MAX_COLUMNS
    {
        let error = too_many_columns();
        let newest = columns.open_cells().map(|(column, _)| column.label.as_str()).last();
        return Err(match newest {
            Some(name) if !name.is_empty() => error.in_column(name),
            _ => error,
        });
    }
    let is_set = |position: usize| columns.list[position].last_value(columns.rows).is_some();
    if columns.flags.meets(ColumnFlags::NAMES_THE_TIME)
        && is_set(TIME)
        && columns.find(DEFAULT_TIME).is_some_and(is_set)
    {
        let cause = "this is the designated timestamp's name in a table that the server creates, \
                     so the time would be given twice; rename the column, or give the time once";
        return Err(invalid(cause).in_column(DEFAULT_TIME));
    }
    Ok(())
}

/// What a message of just the open row takes, beside the row's counted bytes. Exact for a
/// datagram; for a frame it allows for the longest ids.
pub(crate) fn framing(table: &str, columns: &Columns<'_>, is_datagram: bool) -> usize {
    let cells = columns.open_cells().map(|(column, _)| (column.label.as_str(), column.kind));
    let (count, bytes) = cells.fold((0, 0), |(count, bytes), (name, kind)| {
        let prefix = match kind.ty {
            ColumnType::Symbol => 2,
            ColumnType::Varchar | ColumnType::Binary => 4,
            ColumnType::GeoHash => 1 + usize::from(kind.param.is_multiple_of(8)),
            ty if ty.is_timestamp() => usize::from(!is_datagram),
            ty => usize::from(ty.precision().is_some()),
        };
        (count + 1, bytes + name.len() + 3 + prefix)
    });
    let header = if is_datagram { HEADER_LEN } else { Frame::OVERHEAD };
    // A row with no cells goes as one null time.
    let blank = if count == 0 { 4 + usize::from(!is_datagram) } else { 0 };
    // On a connection, a creation that does not fit goes in a message of its own.
    let schema = columns.open_cells().map(|(it, _)| (it.label.as_str().as_bytes(), it.kind.ty));
    let creation = Creation::for_columns(schema).filter(|_| is_datagram);
    let creation = creation.map_or(0, |_| Creation::OVERHEAD + table.len());
    header + creation + 1 + table.len() + 1 + varint::len(count) + bytes + blank
}
