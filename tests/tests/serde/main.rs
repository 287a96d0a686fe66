//! Rows from serde, and what else goes through it.

mod config;
mod faults;
mod mapping;
mod text;
mod times;

use qwp_sender::{Buffer, DecodedRow, Error, ErrorKind, Mapping, TimeUnit, Timestamp, Value};
use serde::Serialize;
use serde_json::json;

fn row_of(mapping: &Mapping, value: &impl Serialize) -> Result<DecodedRow, Error> {
    let mut buffer = Buffer::new();
    let written = buffer.write(&mapping.record(value));
    assert_eq!(buffer.pending().rows, usize::from(written.is_ok()));
    written.map(|()| buffer.rows().remove(0))
}

/// The cells of the row, each as `name=Value`, in the order of their names.
#[track_caller]
fn cells(mapping: &Mapping, value: &impl Serialize) -> Vec<String> {
    let row = row_of(mapping, value).unwrap();
    let mut cells =
        Vec::from_iter(row.cells.iter().map(|(name, value)| format!("{name}={value:?}")));
    cells.sort();
    cells
}

#[track_caller]
fn assert_refused(mapping: &Mapping, value: &impl Serialize, words: &[&str]) {
    let error = row_of(mapping, value).unwrap_err();
    let text = error.to_string();
    assert!(words.iter().all(|word| text.contains(word)), "{text}");
    assert_eq!((error.kind(), error.table()), (ErrorKind::InvalidRow, Some("t")), "{text}");
}

fn plain() -> Mapping {
    Mapping::new("t")
}
