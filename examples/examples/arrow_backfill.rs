//! Backfills a table from a Parquet file, and resumes after any interruption, `kill -9` included.
//!
//! `cargo run --release --example arrow_backfill -- trades.parquet --table trades --symbol sym`
//!
//! A checkpoint in the working directory says how many rows the server has acknowledged. It cannot
//! know of those that were on their way, so a resume sends some rows again. Each row therefore
//! names its file and its place in it, and the table must drop repeats by those. Create it first;
//! the server adds the file's columns:
//!
//! ```sql
//! CREATE TABLE trades (source_file SYMBOL, source_row LONG, time TIMESTAMP)
//! TIMESTAMP(time) PARTITION BY DAY WAL DEDUP UPSERT KEYS(time, source_file, source_row);
//! ```
//!
//! The time alone would not do as the key, since two trades may share one.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use arrow_array::{ArrayRef, Float64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow_schema::{DataType, Schema};
use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use qwp_examples::Target;
use qwp_sender::{Batch, Dictionary, Sender};
use qwp_testkit::Scheme;

/// How many rows are read from the file at a time.
pub const ROWS_PER_BATCH: usize = 8192;
const PATIENCE: Duration = Duration::from_secs(60);

/// Backfills a table from a Parquet file. Run it again to resume.
#[derive(Parser)]
pub struct Options {
    /// A Parquet file, or how many made-up trades to write to one.
    #[arg(value_name = "FILE|ROWS", default_value = "5000000")]
    source: PathBuf,
    /// The table, which should drop repeats by time, source_file and source_row.
    #[arg(long, default_value = "trades")]
    table: String,
    /// The column that is the rows' time, if the file has several of timestamps.
    #[arg(long, value_name = "COLUMN")]
    time: Option<String>,
    /// A text column to store as a symbol.
    #[arg(long, value_name = "COLUMN")]
    symbol: Vec<String>,
    /// A column, and its name in the table.
    #[arg(long, num_args = 2, value_names = ["COLUMN", "NAME"])]
    rename: Vec<String>,
    /// A column to leave out.
    #[arg(long, value_name = "COLUMN")]
    skip: Vec<String>,
    /// The checkpoint's file [default: TABLE.checkpoint].
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
}

fn main() -> Result<()> {
    let mut options = Options::parse();
    if let Some(rows) = options.source.to_str().and_then(|rows| rows.parse().ok()) {
        options.source = format!("sample-{rows}.parquet").into();
        options.symbol.push("symbol".into());
        if !options.source.exists() {
            eprintln!("writing {:?}", options.source);
            write_sample(&options.source, rows)?;
        }
    }
    let target = Target::from_env_or(Scheme::Ws)?;
    let style = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} rows, {eta} left");
    let bar = ProgressBar::no_length().with_style(style?);
    let rows = backfill(&target.conf, &options, |acked, total| {
        bar.set_length(total as u64);
        bar.set_position(acked as u64);
    });
    bar.abandon();
    println!("{} rows are acknowledged", rows?);
    Ok(())
}

/// Tells `progress` how many rows are acknowledged, and of how many. Returns the latter.
pub fn backfill(
    conf: &str,
    options: &Options,
    mut progress: impl FnMut(usize, usize),
) -> Result<usize> {
    let unreadable = || format!("cannot read {:?} as Parquet", options.source);
    let path = options.source.canonicalize().with_context(unreadable)?;
    let file = File::open(&path).with_context(unreadable)?;
    let checkpoint = Checkpoint::new(conf, options, &path)?;
    let reader = ParquetRecordBatchReaderBuilder::try_new(file).with_context(unreadable)?;
    let total = reader.metadata().file_metadata().num_rows().try_into().with_context(unreadable)?;
    let time = time_column(reader.schema(), options)?;
    let mut sent = checkpoint.load()?;
    let reader = reader.with_offset(sent).with_batch_size(ROWS_PER_BATCH).build();
    progress(sent, total);

    let mut sender = Sender::connect(conf)?;
    let files = Dictionary::from_iter([path.to_string_lossy()]);
    let mut previous = None;
    for records in reader.with_context(unreadable)? {
        let records = records.with_context(unreadable)?;
        let rows = Vec::from_iter((sent as i64..).take(records.num_rows()));
        let file_codes = vec![0_u8; rows.len()];
        let batch = adapt(Batch::from_arrow(&options.table, &records, Some(&time)), options)
            .symbol("source_file", files.coded(&file_codes))
            .column("source_row", &rows);
        let written = sender.write_batch(&batch);
        written.with_context(|| format!("cannot write the batch that starts at row {sent}"))?;
        // One batch travels while the next is read, so memory stays flat however slow the server.
        if let Some(receipt) = previous.replace(sender.flush()?) {
            sender.wait(receipt, PATIENCE)?;
            progress(sent, total);
            checkpoint.save(sent)?;
        }
        sent += rows.len();
    }
    sender.close()?;
    if sent != total {
        bail!("{:?} is damaged: it should have {total} rows, but has {sent}", options.source);
    }
    progress(total, total);
    checkpoint.remove()?;
    Ok(total)
}

fn adapt<'a>(batch: Batch<'a>, options: &'a Options) -> Batch<'a> {
    let renames = options.rename.as_chunks().0.iter();
    let batch = renames.fold(batch, |batch, [name, column]| batch.rename(name, column));
    let batch = options.symbol.iter().fold(batch, |batch, name| batch.as_symbol(name));
    options.skip.iter().fold(batch, |batch, name| batch.skip(name))
}

fn time_column(schema: &Schema, options: &Options) -> Result<String> {
    let times =
        schema.fields().iter().filter(|it| matches!(it.data_type(), DataType::Timestamp(..)));
    let times = Vec::from_iter(times.map(|field| field.name()));
    match (&options.time, &times[..]) {
        (Some(name), _) | (None, &[name]) => Ok(name.clone()),
        (None, []) => bail!("the file has no column of timestamps to be the rows' time"),
        (None, _) => bail!("choose the rows' time with --time: the file has {times:?}"),
    }
}

/// How far one backfill has come. Losing it costs only time, so it is not synced.
struct Checkpoint {
    path: PathBuf,
    /// What it is about. That of another file, table or server is ignored.
    subject: String,
}

impl Checkpoint {
    fn new(conf: &str, options: &Options, source: &Path) -> Result<Self> {
        let (table, metadata) = (&options.table, source.metadata()?);
        let (len, modified) =
            (metadata.len(), metadata.modified()?.duration_since(UNIX_EPOCH).ok());
        // The rest of a connect string may be secret.
        let keys = conf.split_once("::").unwrap_or_default().1.split(';');
        let servers = Vec::from_iter(keys.filter_map(|key| key.trim().strip_prefix("addr=")));
        Ok(Self {
            path: options.checkpoint.clone().unwrap_or(format!("{table}.checkpoint").into()),
            subject: format!("{source:?} {len} {modified:?} {table:?} {servers:?}\n"),
        })
    }

    fn load(&self) -> Result<usize> {
        let text = match fs::read_to_string(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(0),
            text => text.with_context(|| format!("cannot read the checkpoint {:?}", self.path))?,
        };
        Ok(text.strip_prefix(&self.subject).and_then(|rows| rows.parse().ok()).unwrap_or(0))
    }

    /// A kill leaves the old checkpoint or the new one, never a part of one.
    fn save(&self, rows: usize) -> Result<()> {
        let draft = self.path.with_added_extension("new");
        fs::write(&draft, format!("{}{rows}", self.subject))
            .and_then(|()| fs::rename(&draft, &self.path))
            .with_context(|| format!("cannot write the checkpoint {:?}", self.path))
    }

    fn remove(&self) -> Result<()> {
        match fs::remove_file(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            done => done.with_context(|| format!("cannot remove the checkpoint {:?}", self.path)),
        }
    }
}

/// Made-up trades, two a millisecond from the start of 2024.
pub fn write_sample(path: &Path, rows: usize) -> Result<()> {
    const START: i64 = 1_704_067_200_000_000;
    let trades = |rows: std::ops::Range<usize>| {
        let symbols = rows.clone().map(|row| ["BTC-USD", "ETH-USD", "SOL-USD"][row % 3]);
        let prices = rows.clone().map(|row| 100.0 + (row % 1000) as f64 / 8.0);
        let times = rows.map(|row| START + 1000 * (row / 2) as i64);
        RecordBatch::try_from_iter([
            ("symbol", Arc::new(StringArray::from_iter_values(symbols)) as ArrayRef),
            ("price", Arc::new(Float64Array::from_iter_values(prices))),
            ("time", Arc::new(TimestampMicrosecondArray::from_iter_values(times))),
        ])
    };
    let draft = path.with_added_extension("new");
    let file = File::create(&draft).with_context(|| format!("cannot create {draft:?}"))?;
    let mut writer = ArrowWriter::try_new(file, trades(0..0)?.schema(), None)?;
    for first in (0..rows).step_by(ROWS_PER_BATCH) {
        writer.write(&trades(first..rows.min(first + ROWS_PER_BATCH))?)?;
    }
    writer.close()?;
    Ok(fs::rename(draft, path)?)
}
