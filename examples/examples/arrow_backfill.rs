//! Backfills a table from Arrow record batches, with a bar that follows the server's acks.
//!
//! `cargo run --release --example arrow_backfill [ROWS]`

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::{
    ArrayRef, DictionaryArray, Float64Array, Int8Array, RecordBatch, StringArray,
    TimestampMicrosecondArray,
};
use arrow_schema::ArrowError;
use indicatif::{ProgressBar, ProgressStyle};
use qwp_examples::Target;
use qwp_sender::{Batch, Sender};
use qwp_testkit::Scheme;

const ROWS_PER_BATCH: u64 = 8192;
const PATIENCE: Duration = Duration::from_secs(60);

fn main() -> Result<(), Box<dyn Error>> {
    let rows = std::env::args().nth(1).map_or(Ok(5_000_000), |rows| rows.parse())?;
    let target = Target::from_env_or(Scheme::Ws)?;
    let style = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} rows, {eta} left");
    backfill(&target.conf, history(rows), &ProgressBar::new(rows).with_style(style?))?;
    println!("{rows} rows are acknowledged");
    Ok(())
}

/// Takes batches as Arrow's Parquet, CSV and IPC readers yield them.
fn backfill(
    conf: &str,
    batches: impl Iterator<Item = Result<RecordBatch, ArrowError>>,
    bar: &ProgressBar,
) -> Result<(), Box<dyn Error>> {
    let mut sender = Sender::connect(conf)?;
    let mut previous = None;
    for records in batches {
        sender.write_batch(&Batch::from_arrow("trades", &records?, Some("time")))?;
        // One batch travels while the next is read, so memory stays flat however slow the server.
        if let Some(receipt) = previous.replace(sender.flush()?) {
            sender.wait(receipt, PATIENCE)?;
        }
        bar.set_position(sender.stats().rows_acked);
    }
    sender.close()?;
    bar.finish();
    Ok(())
}

/// Made-up trades, one a millisecond from the start of 2024.
fn history(rows: u64) -> impl Iterator<Item = Result<RecordBatch, ArrowError>> {
    const START: i64 = 1_704_067_200_000_000;
    // Batches that share a dictionary have its symbols looked up only once.
    let symbols: ArrayRef = Arc::new(StringArray::from(vec!["BTC-USD", "ETH-USD", "SOL-USD"]));
    (0..rows).step_by(ROWS_PER_BATCH as usize).map(move |first| {
        let rows = first..rows.min(first + ROWS_PER_BATCH);
        let codes = Int8Array::from_iter_values(rows.clone().map(|_| fastrand::i8(0..3)));
        let prices = Float64Array::from_iter_values(rows.clone().map(|_| 100.0 + fastrand::f64()));
        let times = rows.map(|row| START + 1000 * row as i64);
        RecordBatch::try_from_iter([
            ("symbol", Arc::new(DictionaryArray::try_new(codes, symbols.clone())?) as ArrayRef),
            ("price", Arc::new(prices)),
            ("time", Arc::new(TimestampMicrosecondArray::from_iter_values(times))),
        ])
    })
}

#[test]
fn every_row_arrives_and_fills_the_bar() {
    let (receiver, bar) = (qwp_testkit::Receiver::ws(), ProgressBar::hidden());
    backfill(&receiver.conf(), history(20_000), &bar).unwrap();

    let rows = receiver.rows();
    assert_eq!(rows.len(), 20_000);
    assert_eq!(rows[19_999].at.unwrap().to_string(), "2024-01-01T00:00:19.999000Z");
    assert!(matches!(rows[0].get("symbol"), Some(qwp_testkit::Value::Symbol(_))));
    assert!(bar.is_finished() && bar.position() >= 2 * ROWS_PER_BATCH);
}
