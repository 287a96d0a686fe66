//! The backfill, against the testkit. The suite for a real server kills it.

#[expect(dead_code, reason = "the tests take the place of its `main`")]
#[path = "../examples/arrow_backfill.rs"]
mod example;

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::{ArrayRef, DurationSecondArray, RecordBatch, TimestampMillisecondArray};
use clap::Parser;
use example::{Options, ROWS_PER_BATCH, backfill, write_sample};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use qwp_testkit::{Receiver, Value};

struct Job {
    receiver: Receiver,
    file: PathBuf,
    checkpoint: PathBuf,
    _folder: tempfile::TempDir,
}

impl Job {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let [file, checkpoint] = ["in.parquet", "checkpoint"].map(|it| folder.path().join(it));
        Self { receiver: Receiver::ws(), file, checkpoint, _folder: folder }
    }

    fn write(&self, columns: Vec<(&str, ArrayRef)>, compression: Compression) {
        let records = RecordBatch::try_from_iter(columns).unwrap();
        let properties = WriterProperties::builder().set_compression(compression).build();
        let file = File::create(&self.file).unwrap();
        let mut writer = ArrowWriter::try_new(file, records.schema(), Some(properties)).unwrap();
        writer.write(&records).unwrap();
        writer.close().unwrap();
    }

    fn run(&self, flags: &str, progress: impl FnMut(usize, usize)) -> Result<usize, String> {
        let [file, checkpoint] = [&self.file, &self.checkpoint].map(|it| it.to_str().unwrap());
        let args = ["", file, "--checkpoint", checkpoint].into_iter();
        let options = Options::parse_from(args.chain(flags.split_whitespace()));
        backfill(&self.receiver.conf(), &options, progress).map_err(|error| format!("{error:#}"))
    }

    /// Leaves a checkpoint behind the first batch.
    fn interrupt(&self) {
        let stop = |acked, _| assert!(acked < 2 * ROWS_PER_BATCH, "interrupted on purpose");
        std::thread::scope(|scope| scope.spawn(|| self.run("", stop)).join().unwrap_err());
    }

    #[track_caller]
    fn assert_refused(&self, flags: &str, words: &str) {
        let error = self.run(flags, |_, _| ()).unwrap_err();
        assert!(error.contains(words), "{error}");
    }
}

fn times(millis: &[Option<i64>]) -> ArrayRef {
    Arc::new(TimestampMillisecondArray::from(millis.to_vec()))
}

#[test]
fn every_row_arrives_and_fills_the_bar() {
    let (job, mut steps) = (Job::new(), Vec::new());
    write_sample(&job.file, 20_000).unwrap();
    let flags = "--symbol symbol --rename symbol pair --skip price";
    assert_eq!(job.run(flags, |acked, total| steps.push((acked, total))), Ok(20_000));
    assert_eq!(steps, [0, 8192, 16_384, 20_000].map(|acked| (acked, 20_000)));

    let rows = job.receiver.rows();
    let [.., last] = &rows[..] else { panic!("no rows") };
    assert_eq!((rows.len(), last.get("source_row")), (20_000, Some(&Value::I64(19_999))));
    assert_eq!(last.at.unwrap().to_string(), "2024-01-01T00:00:09.999000Z");
    assert_eq!(
        [last.get("pair"), last.get("price")],
        [Some(&Value::Symbol("ETH-USD".into())), None]
    );
    assert!(!job.checkpoint.exists());
}

#[test]
fn only_the_same_backfill_resumes() {
    let first_row = |job: &Job, flags| {
        let mut first = None;
        job.run(flags, |acked, _| _ = first.get_or_insert(acked)).unwrap();
        first.unwrap()
    };
    let mut job = Job::new();
    write_sample(&job.file, 17_000).unwrap();
    job.interrupt();
    assert_eq!(first_row(&job, ""), ROWS_PER_BATCH);
    job.interrupt();
    assert_eq!(first_row(&job, "--table other"), 0);
    job.interrupt();
    job.receiver = Receiver::ws();
    assert_eq!(first_row(&job, ""), 0);
    job.interrupt();
    write_sample(&job.file, 17_001).unwrap();
    assert_eq!(first_row(&job, ""), 0);
}

#[test]
fn the_common_compressions_are_read() {
    use Compression::*;
    let job = Job::new();
    for compression in [SNAPPY, LZ4_RAW, GZIP(Default::default()), ZSTD(Default::default())] {
        job.write(vec![("at", times(&[Some(1), Some(2)]))], compression);
        assert_eq!(job.run("", |_, _| ()), Ok(2));
    }
    assert_eq!(job.receiver.rows().len(), 8);
}

#[test]
fn a_file_that_is_no_parquet_is_refused() {
    let job = Job::new();
    job.assert_refused("", "in.parquet\" as Parquet");
    write_sample(&job.file, 100).unwrap();
    let whole = fs::read(&job.file).unwrap();
    for bytes in [&b""[..], b"time,price\n1,2\n", &whole[..whole.len() - 9], &whole[200..]] {
        fs::write(&job.file, bytes).unwrap();
        job.assert_refused("", "in.parquet\" as Parquet");
    }
    assert_eq!(job.receiver.rows().len(), 0);
}

#[test]
fn columns_that_do_not_suit_are_named() {
    let (job, plain) = (Job::new(), Compression::UNCOMPRESSED);
    let took = Arc::new(DurationSecondArray::from(vec![1, 2])) as ArrayRef;
    job.write(vec![("took", took.clone())], plain);
    job.assert_refused("", "no column of timestamps");

    let (sent, seen) = (times(&[Some(1), Some(2)]), times(&[Some(3), None]));
    job.write(vec![("took", took), ("sent", sent), ("seen", seen)], plain);
    job.assert_refused("", r#"--time: the file has ["sent", "seen"]"#);
    job.assert_refused("--time sent", "cast or skip the column");
    job.assert_refused("--time sent --skip took --symbol sym", "no such column");
    job.assert_refused("--time seen --skip took", "row 1 of the batch: a time is required");
    assert_eq!(job.run("--time sent --skip took", |_, _| ()), Ok(2));
}
