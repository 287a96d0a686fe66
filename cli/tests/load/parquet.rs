//! Parquet. The files in `frames` were written with the defaults of pandas, pyarrow and DuckDB.

use std::sync::Arc;

use ::parquet::arrow::ArrowWriter;
use arrow_array::types::Int64Type;
use arrow_array::*;

use super::*;

fn frame(name: &str) -> String {
    format!("{}/tests/load/frames/{name}.parquet", env!("CARGO_MANIFEST_DIR"))
}

fn parquet_of<const N: usize>(columns: [(&str, ArrayRef); N]) -> Vec<u8> {
    let records = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), records.schema(), None).unwrap();
    writer.write(&records).unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn frames_from_other_tools_hold_what_those_tools_meant() {
    let cases = [
        ("int96", "t", "2025-01-01T12:00:01.000000Z id=2 valid_to=9999-12-31T00:00:00.000000Z"),
        ("duck_uuid", "t", "2025-01-01T12:00:00.000000Z id=00112233-4455-6677-8899-aabbccddeeff"),
        ("duck_daily", "day", "2025-01-02T00:00:00.000000Z px=1.5"),
        ("duck_epoch", "t", "2025-01-01T12:00:00.123000Z px=1.5"),
        ("f32list", "t", "2025-01-01T12:00:01.000000Z e=[0.5,1.0]"),
        ("names", "t", "2025-01-01T12:00:01.000000Z adj_ close=2.5 chg__=0.2"),
    ];
    for (name, time, last) in cases {
        let site = Site::new();
        site.run(&frame(name), &["--time", time, "--time-unit", "ms"]).assert(0, &[]);
        assert_eq!(site.rows().last().unwrap(), last);
    }
    Site::new()
        .run(&frame("duck_epoch"), &["--time", "t"])
        .assert(2, &["1735732800123", "--time-unit"]);
    Site::new().run(&frame("nat"), &["--time", "t"]).assert(3, &["row 2", "null", "1 stored"]);
}

#[test]
fn a_column_without_a_type_names_the_flags_that_skip_it_or_keep_it() {
    let lists = ListArray::from_iter_primitive::<Int64Type, _, _>([Some([Some(1), None]), None]);
    let file =
        parquet_of([("l", Arc::new(lists)), ("n", Arc::new(Int8Array::from(vec![None, Some(2)])))]);
    let site = Site::new();
    site.load(&file, &[]).assert(2, &["--skip \"l\"", "--keep-json \"l\""]);
    site.load(&file, &["--keep-json", "l"]).assert(0, &[]);
    site.load(&file, &["--skip", "L"]).assert(0, &[]);
    assert_eq!(site.rows(), ["l=[1,null]", "n=2", "", "n=2"]);
}

#[test]
fn a_bad_row_costs_only_itself_even_through_a_pipe() {
    let ids = (0..25_000).map(|n| if n % 20_000 == 0 { u64::MAX } else { n });
    let times =
        TimestampNanosecondArray::from_iter_values((0..25_000).map(|n| 1000 * n + n / 24_999));
    let file = parquet_of([
        ("id", Arc::new(UInt64Array::from_iter_values(ids))),
        ("t", Arc::new(times.with_timezone("UTC"))),
    ]);
    let site = Site::new();
    let mut command = site.command("-", &["--rejects", "bad"]);
    let mut tool = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    tool.stdin.take().unwrap().write_all(&file).unwrap();
    let output = tool.wait_with_output().unwrap();
    assert!(String::from_utf8(output.stderr).unwrap().contains("row 20001"));
    assert_eq!(site.rows().len(), 24_998);
    assert_eq!(site.rows()[24_997], "1970-01-01T00:00:00.024999001Z id=24999");
    assert_eq!(site.read("bad").matches("18446744073709551615").count(), 2);
}

#[test]
fn a_damaged_file_is_said_to_be_unreadable() {
    let file = std::fs::read(frame("names")).unwrap();
    Site::new().load(&file[..file.len() / 2], &[]).assert(1, &["cannot read it"]);
}

#[test]
fn binary_can_be_text_and_rejects_load_again() {
    let file = parquet_of([
        ("b", Arc::new(BinaryArray::from_iter_values(["one", "two"]))),
        ("n", Arc::new(Int64Array::from(vec![1, i64::MIN]))),
        ("t", Arc::new(TimestampMicrosecondArray::from(vec![1, 2]))),
    ]);
    let site = Site::of(Receiver::http());
    site.load(&file, &[]).assert(2, &["--type \"b\"=VARCHAR"]);
    site.load(&file, &["--type", "b=VARCHAR", "--rejects", "bad"]).assert(3, &["row 2", "null"]);
    site.load(site.read("bad").replace(&i64::MIN.to_string(), "2"), &[]).assert(0, &[]);
    assert_eq!(
        site.rows(),
        ["1970-01-01T00:00:00.000001Z b=one n=1", "1970-01-01T00:00:00.000002Z b=two n=2"]
    );
}
