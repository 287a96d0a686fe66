//! Batches of columns, from slices and from Arrow.

mod adapted;
mod arrow;
mod dictionaries;
mod fronts;
mod like_rows;
mod limits;
mod refusals;

use qwp_sender::{Batch, Dictionary, Error, ErrorKind, Sender, Timestamp, Values};
use qwp_testkit::{Fault, Receiver, Row, Scheme, Value, When};
use qwp_tests::PATIENCE;

/// A sender that flushes only when told to.
fn manual(receiver: &Receiver, more: &str) -> Sender {
    Sender::connect(format!("{}auto_flush=off;{more}", receiver.conf())).unwrap()
}

/// The rows that arrive from `batches`.
fn delivered(batches: &[Batch<'_>]) -> Vec<Row> {
    let receiver = Receiver::ws();
    let mut sender = manual(&receiver, "");
    batches.iter().for_each(|batch| sender.write_batch(batch).unwrap());
    sender.close().unwrap();
    receiver.rows()
}

/// A column as text, with `-` for null.
fn shown(rows: &[Row], column: &str) -> Vec<String> {
    rows.iter().map(|row| row.get(column).map_or("-".into(), Value::to_string)).collect()
}

#[track_caller]
fn assert_says(error: &Error, column: Option<&str>, words: &str) {
    assert_eq!((error.table(), error.column()), (Some("t"), column), "{error}");
    assert!(error.to_string().contains(words), "{error}");
}
