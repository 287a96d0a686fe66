//! Refuses, while the caller can still hear of it, a row that ILP cannot carry.

use qwp_protocol::ColumnType;

use super::Traits;
use super::columns::Columns;
use super::draft::invalid;
use crate::Error;

/// The types of which ILP `version` cannot carry every value.
pub(super) fn watched_types(version: u8) -> Traits {
    let _ = version;
    Traits::of(ColumnType::Binary)
}

/// Checks the open row.
pub(super) fn check(columns: &Columns<'_>, version: u8) -> Result<(), Error> {
    let _ = version;
    match columns.open_cells().next() {
        Some(_) => Ok(()),
        None => Err(invalid("ILP cannot carry a row with no value")),
    }
}
