//! Columns that are made symbols, renamed or skipped, and times that are required.

use std::sync::Arc;

use arrow_array::*;
use qwp_sender::TimeUnit;

use super::*;

fn trades() -> RecordBatch {
    RecordBatch::try_from_iter([
        ("took", Arc::new(DurationSecondArray::from(vec![1, 2, 3])) as ArrayRef),
        ("sym", Arc::new(StringArray::from(vec!["a", "b", "a"]))),
        ("id", Arc::new(UInt64Array::from(vec![1, u64::MAX, 3]))),
        ("px", Arc::new(Int64Array::from(vec![7, 8, 9]))),
        ("time", Arc::new(TimestampSecondArray::from(vec![Some(1), Some(2), None]))),
    ])
    .unwrap()
}

fn usable(records: &RecordBatch) -> Batch<'_> {
    Batch::from_arrow("t", records, Some("time")).skip("took").skip("id").server_time_if_null()
}

#[track_caller]
fn assert_refused(batch: Batch<'_>, column: Option<&str>, words: &str) {
    let mut buffer = qwp_sender::Buffer::new();
    let error = buffer.write_batch(&batch).unwrap_err();
    assert_eq!((error.kind(), buffer.pending().rows), (ErrorKind::InvalidRow, 0));
    assert_says(&error, column, words);
}

#[test]
fn text_made_a_symbol_is_sent_and_counted_as_symbols_are() {
    let long = "é".repeat(100);
    let words = vec![Some("cut"), Some(""), None, Some(&long[..]), Some("a"), None, Some("a")];
    let sent = |batch: Batch<'_>| {
        let receiver = Receiver::ws();
        let mut sender = manual(&receiver, "");
        sender.write_batch(&batch).unwrap();
        let pending = sender.pending();
        sender.close().unwrap();
        (pending, receiver.messages())
    };
    let expected = sent(Batch::new("t").symbol("c", &words[1..]));
    for array in [
        Arc::new(StringArray::from(words.clone())) as ArrayRef,
        Arc::new(LargeStringArray::from(words.clone())),
        Arc::new(StringViewArray::from(words.clone())),
        Arc::new(DictionaryArray::<types::Int8Type>::from_iter(words.clone())),
    ] {
        let records = RecordBatch::try_from_iter([("c", array.slice(1, 6))]).unwrap();
        assert_eq!(sent(Batch::from_arrow("t", &records, None).as_symbol("c")), expected);
    }
    let nulls = Batch::new("t").column("c", &[None::<&str>]).as_symbol("c");
    assert_eq!(shown(&delivered(&[nulls]), "c"), ["-"]);
}

#[test]
fn a_renamed_column_answers_to_either_name() {
    let records = trades();
    let renamed = || usable(&records).rename("sym", "symbol");
    let rows = delivered(&[renamed().as_symbol("sym"), renamed().as_symbol("symbol")]);
    assert_eq!(shown(&rows, "symbol"), ["a", "b", "a"].repeat(2));
    assert!(rows.iter().all(|row| matches!(row.get("symbol"), Some(Value::Symbol(_)))));
    assert_eq!(shown(&rows, "sym"), ["-"; 6]);

    let rows = delivered(&[usable(&records).rename("sym", "px").rename("px", "sym")]);
    assert_eq!([shown(&rows, "px"), shown(&rows, "sym")], [["a", "b", "a"], ["7", "8", "9"]]);
    assert_refused(usable(&records).rename("sym", "px"), Some("px"), "twice");
}

#[test]
fn a_name_is_checked_as_it_is_written() {
    let batch = || Batch::new("t").column("bid.px", &[1]);
    assert_eq!(shown(&delivered(&[batch().rename("bid.px", "bid")]), "bid"), ["1"]);
    let error = qwp_sender::Buffer::new().write_batch(&batch().rename("bid.px", "a.b"));
    assert_eq!(error.unwrap_err().column(), Some("a.b"));
}

#[test]
fn a_fault_counts_only_if_its_column_is_kept() {
    let records = trades();
    let all = || Batch::from_arrow("t", &records, Some("time"));
    assert_refused(all().skip("id"), Some("took"), "cast or skip the column");
    assert_refused(all().skip("took").rename("id", "n"), Some("id"), "row 1 of the batch");

    let rows = delivered(&[usable(&records).skip("sym").symbol("sym", &["x", "y", "z"])]);
    assert_eq!([shown(&rows, "sym"), shown(&rows, "px")], [["x", "y", "z"], ["7", "8", "9"]]);
    assert_eq!([shown(&rows, "took"), shown(&rows, "id")], [["-"; 3]; 2]);
}

#[test]
fn what_cannot_be_adapted_is_refused_by_name() {
    let records = trades();
    let batch = || usable(&records);
    for batch in [batch().as_symbol("Sym"), batch().rename("Sym", "s"), batch().skip("Sym")] {
        assert_refused(batch, Some("Sym"), r#"no such column; it has ["sym", "px", "time"]"#);
    }
    assert_refused(batch().skip("time"), Some("time"), "the designated time cannot be skipped");
    assert_refused(batch().as_symbol("px"), Some("px"), "only text can become a symbol, not LONG");
    let bytes = [b"text".to_vec()];
    assert_refused(Batch::new("t").column("b", &bytes).as_symbol("b"), Some("b"), "not BINARY");
    assert_refused(Batch::new("t").column("n", &[1]).skip("n"), None, "rows but no columns");
}

#[test]
fn a_required_time_names_the_first_row_without_one() {
    let (records, null) = (trades(), "row 2 of the batch: a time is required, but it is null");
    assert_refused(usable(&records).require_time(), Some("time"), null);
    let by_default = Batch::from_arrow("t", &records, Some("time")).skip("took").skip("id");
    assert_refused(by_default, Some("time"), null);
    let batch = || Batch::new("t").require_time().column("n", &[1, 2, 3, 4]);
    let times = || Values::micros(&[1, 2, 3, 4]);
    assert_refused(batch().at(times().with_validity(&[0b11])), Some("timestamp"), null);
    assert_refused(batch(), None, "row 0 of the batch: a time is required");

    let (whole, empty) = (records.slice(0, 2), records.slice(0, 0));
    let [whole, empty] = [&whole, &empty].map(|records| usable(records).require_time());
    assert_eq!(delivered(&[batch().at(times()), whole, empty]).len(), 6);
}

fn written(batch: Batch<'_>) -> Vec<Row> {
    let mut buffer = qwp_sender::Buffer::new();
    buffer.write_batch(&batch).unwrap();
    buffer.rows()
}

#[test]
fn a_struct_is_flattened_and_names_are_made_as_a_mapping_makes_them() {
    let numbers = || Arc::new(Int64Array::from(vec![1, 2])) as ArrayRef;
    let (fields, values, _) =
        StructArray::try_from(vec![("lat", numbers()), ("lon", numbers())]).unwrap().into_parts();
    let geo = Arc::new(StructArray::new(fields, values, Some(vec![true, false].into())));
    let records = RecordBatch::try_from_iter([("geo", geo as ArrayRef), ("Adj. Close", numbers())]);
    let records = records.unwrap();
    let names = |batch| {
        let names = |row: &Row| Vec::from_iter(row.cells.iter().map(|(name, _)| &**name)).join(",");
        Vec::from_iter(written(batch).iter().map(names))
    };
    let batch = || Batch::from_arrow("t", &records, None);
    assert_eq!(names(batch()), ["geo_lat,geo_lon,Adj_ Close", "Adj_ Close"]);
    assert_eq!(names(batch().skip("geo").rename("Adj. Close", "close")), ["close", "close"]);
    assert_eq!(names(batch().rename("geo", "g").skip("geo.lon"))[0], "g_lat,Adj_ Close");
}

#[test]
fn a_date_or_a_count_with_its_unit_is_a_time() {
    let records = RecordBatch::try_from_iter([
        ("day", Arc::new(Date32Array::from(vec![20_089])) as ArrayRef),
        ("ms", Arc::new(Int64Array::from(vec![1_735_732_800_123]))),
    ]);
    let records = records.unwrap();
    let by = |time| Batch::from_arrow("t", &records, Some(time));
    let time_of = |batch| written(batch)[0].at.unwrap().to_string();
    assert_eq!(time_of(by("day")), "2025-01-01T00:00:00.000000Z");
    assert_eq!(time_of(by("ms").time_unit(TimeUnit::Millis)), "2025-01-01T12:00:00.123000Z");
    assert_refused(by("ms"), Some("ms"), "`time_unit`");
    assert_refused(by("ms").time_unit(TimeUnit::Nanos), Some("ms"), "likely in Millis");
    assert_refused(by("ms").time_unit(TimeUnit::Seconds), Some("ms"), "out of range");
}
