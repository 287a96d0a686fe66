//! Refusals whose words show that the server refuses other rows too.
//!
//! A look-up does not show that a table or a column may not be created, and may not be possible at
//! all. Without this, each such row would cost a refusal of its own.

use std::time::Instant;

use qwp_protocol::{Block, Kind, Status, names};

use crate::error::Error;
use crate::frame::Frame;

/// What QuestDB says of a table that takes no row at all.
const OF_TABLE: [&str; 5] = [
    "creating new tables is disabled",
    "cannot create table, creating new columns is disabled",
    "non-WAL table",
    "cannot modify view",
    "cannot modify materialized view",
];
/// What it says of a column that takes no value of a type: over ILP, and then over QWP.
const OF_COLUMN: [&str; 9] = [
    "; cast error from protocol type: ",
    " does not exist, creating new columns is disabled",
    "decimal columns cannot be created automatically",
    "decimal columns must be created manually",
    "type coercion from ",
    " to column [column=",
    "GeoHash precision mismatch",
    "array dimensionality mismatch [",
    "new columns not allowed",
];
/// Over ILP, text that does not parse as one of these is a cast error too.
const PARSED_FROM_TEXT: [&str; 5] = ["CHAR", "UUID", "IPv4", "GEO", "DECIMAL"];

#[derive(Debug)]
pub(super) struct Proof {
    /// Rows with a value of this kind in this column are refused or, without one, all rows.
    column: Option<(String, Kind)>,
    pub cause: Error,
    /// The table may be mended at any time, so after this the server is asked again.
    pub until: Instant,
}

impl Proof {
    /// What the refusal of the one row or group in `frame` proves, and of which table.
    pub fn of<'a>(frame: &'a Frame, cause: &Error, until: Instant) -> Option<(&'a str, Self)> {
        let words = cause.message();
        let phrase = OF_TABLE.iter().chain(&OF_COLUMN).find(|phrase| words.contains(**phrase))?;
        let is_of_text = |ty| words.contains(&format!("STRING to column type: {ty}"));
        if cause.status() != Some(Status::SCHEMA_MISMATCH)
            || frame.block_count() != 1
            || PARSED_FROM_TEXT.into_iter().any(is_of_text)
            || has_text(frame, phrase)
        {
            return None;
        }
        let block = frame.block(0).ok()?;
        let mut column = None;
        if OF_COLUMN.contains(phrase) {
            let named = block.columns.iter().find(|column| names_column(words, column.name))?;
            column = Some((named.name.to_owned(), named.kind));
        }
        Some((block.table, Self { column, cause: cause.clone().in_table(block.table), until }))
    }

    /// The rows of `block` that the server would refuse.
    pub fn rows_in(&self, block: &Block<'_>) -> Vec<usize> {
        let Some((name, kind)) = &self.column else { return Vec::from_iter(0..block.rows) };
        let mut columns = block.columns.iter();
        match columns.find(|column| column.kind == *kind && names::same(column.name, name)) {
            Some(column) => (0..block.rows).filter(|&row| !column.is_null(row)).collect(),
            None => Vec::new(),
        }
    }
}

/// A refusal quotes names and values, which must not pass for the server's own words.
fn has_text(frame: &Frame, phrase: &str) -> bool {
    frame.decode_rows().iter().any(|row| {
        let mut cells = row.cells.iter();
        row.table.contains(phrase)
            || cells
                .any(|(name, value)| name.contains(phrase) || value.to_string().contains(phrase))
    })
}

fn names_column(words: &str, column: &str) -> bool {
    let forms = [
        ("column: ", "; cast error"),
        ("column: ", " does not exist"),
        ("column=", "]"),
        ("column=", ","),
        ("columnName=", "]"),
    ];
    forms.into_iter().any(|(before, after)| words.contains(&format!("{before}{column}{after}")))
        || words.ends_with(&format!("manually: {column}"))
}
