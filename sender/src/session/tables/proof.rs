//! What shows that rows will be refused, apart from their table's columns.
//!
//! A look-up does not show that a table or a column may not be created, and may not be possible at
//! all. Without the words of a refusal, each such row would cost one of its own.

use std::time::Instant;

use qwp_protocol::{Block, Kind, Status, names};

use crate::error::{Error, ErrorKind};
use crate::frame::Frame;
use crate::schema::{Table, missing_key};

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
    refused: Refused,
    pub cause: Error,
    /// The table may be mended at any time, so after this the server is asked again. What follows
    /// from a declaration has no end.
    pub until: Option<Instant>,
}

#[derive(Debug)]
enum Refused {
    AllRows,
    /// Those with a value of this kind in this column.
    With(String, Kind),
    /// Those without a value in this column.
    Without(String),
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
        let mut refused = Refused::AllRows;
        if OF_COLUMN.contains(phrase) {
            let named = block.columns.iter().find(|column| names_column(words, column.name))?;
            refused = Refused::With(named.name.to_owned(), named.kind);
        }
        let cause = cause.clone().in_table(block.table);
        Some((block.table, Self { refused, cause, until: Some(until) }))
    }

    /// The buffers check keys too, but not in rows that come from a spool or another buffer.
    pub fn of_keys(table: &Table) -> impl Iterator<Item = Self> {
        table.keys().map(|key| Self {
            refused: Refused::Without(key.to_owned()),
            cause: as_refusal(missing_key(key).in_table(&table.name)),
            until: None,
        })
    }

    pub fn of_wrong_table(cause: &Error) -> Self {
        Self { refused: Refused::AllRows, cause: as_refusal(cause.clone()), until: None }
    }

    pub fn is_of_wrong_table(&self) -> bool {
        matches!(self.refused, Refused::AllRows) && self.until.is_none()
    }

    /// The rows of `block` that are refused.
    pub fn rows_in(&self, block: &Block<'_>) -> Vec<usize> {
        let find = |name| block.columns.iter().find(|column| names::same(column.name, name));
        let rows = 0..block.rows;
        match &self.refused {
            Refused::AllRows => rows.collect(),
            Refused::With(name, kind) => match find(name).filter(|column| column.kind == *kind) {
                Some(column) => rows.filter(|&row| !column.is_null(row)).collect(),
                None => Vec::new(),
            },
            Refused::Without(name) => match find(name) {
                Some(column) if column.count == block.rows => Vec::new(),
                Some(column) => rows.filter(|&row| column.is_null(row)).collect(),
                None => rows.collect(),
            },
        }
    }
}

/// A fault that the sender has found, as if the server had refused the rows for it.
pub(super) fn as_refusal(cause: Error) -> Error {
    cause.restated(ErrorKind::Refused, str::to_owned).with_status(Some(Status::SCHEMA_MISMATCH))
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
