//! Refuses, while the caller can still hear of it, a row that ILP cannot carry.

use qwp_protocol::ColumnType;
use qwp_protocol::ilp::{self, LineError};

use crate::buffer::storage::columns::Columns;
use crate::buffer::storage::draft::invalid;
use crate::buffer::storage::flags::ColumnFlags;
use crate::error::Error;

/// The types of which ILP `version` cannot carry every value.
pub(crate) fn watched_types(version: u8) -> ColumnFlags {
    let types = (0..=u8::MAX).filter_map(ColumnType::from_code);
    types
        .filter(|&ty| ilp::may_refuse(ty, version))
        .map(ColumnFlags::of)
        .fold(ColumnFlags::NONE, ColumnFlags::with)
}

/// Checks the open row, with its time.
pub(crate) fn check(columns: &Columns<'_>, version: u8) -> Result<(), Error> {
    let mut has_value = false;
    for (column, bytes) in columns.open_cells() {
        let name = column.label.as_str();
        ilp::check(name, column.kind, bytes, version).map_err(uncarried)?;
        has_value |= !name.is_empty();
    }
    if has_value { Ok(()) } else { Err(uncarried(LineError::NO_VALUE)) }
}

#[cold]
pub(crate) fn uncarried(error: LineError) -> Error {
    error.column.as_deref().into_iter().fold(invalid(error.fault), Error::in_column)
}
