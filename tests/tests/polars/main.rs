//! Polars' types: whole, sliced and in chunks. `docs/testing.md` says how to run these.

use polars_core::prelude::*;
use qwp_sender::{Batch, Buffer, Date, Decimal, Error, Sender, Timestamp};
use qwp_testkit::{Receiver, Row, Value};

fn frame(series: Series) -> DataFrame {
    DataFrame::new(series.len(), vec![series.with_name("c".into()).into()]).unwrap()
}

fn delivered(batches: &[Batch<'_>]) -> Vec<Row> {
    let receiver = Receiver::ws();
    let mut sender = Sender::connect(receiver.conf()).unwrap();
    batches.iter().for_each(|batch| sender.write_batch(batch).unwrap());
    sender.close().unwrap();
    receiver.rows()
}

#[track_caller]
fn assert_refused(batch: Batch<'_>, column: &str, words: &str) {
    let error: Error = Buffer::new().write_batch(&batch).unwrap_err();
    assert_eq!(error.column(), Some(column), "{error}");
    assert!(error.to_string().contains(words), "{error}");
}

/// Twelve rows, so that slices cross a byte of the bitmap.
fn pattern<T: Clone>(a: T, b: T) -> Vec<Option<T>> {
    [Some(a), None, Some(b)].into_iter().cycle().take(12).collect()
}

fn series<T: Clone, P: ?Sized>(a: T, b: T) -> Series
where
    Series: NamedFrom<Vec<Option<T>>, P>,
{
    Series::new("c".into(), pattern(a, b))
}

/// Checks that a [`pattern`] arrives as that of `a` and `b`, however it is sliced and chunked.
#[track_caller]
fn check(series: Series, a: Value<'static>, b: Value<'static>) {
    let whole = frame(series);
    let chunked = whole.slice(0, 5).vstack(&whole.slice(5, 3)).unwrap();
    let chunked = chunked.vstack(&whole.slice(8, 4)).unwrap();
    assert_eq!(chunked.max_n_chunks(), 3);

    let (all, spans) = (pattern(a, b), [0..12, 1..2, 2..4, 7..11, 9..10, 5..5]);
    let expected = Vec::from_iter(spans.clone().into_iter().flatten().map(|row| all[row].as_ref()));
    for frame in [whole, chunked] {
        let slices = spans.clone().map(|span| frame.slice(span.start as i64, span.len()));
        let rows = delivered(&slices.each_ref().map(|slice| Batch::from_polars("t", slice, None)));
        assert_eq!(Vec::from_iter(rows.iter().map(|row| row.get("c"))), expected);
    }
}

fn doubles(data: &[f64]) -> Series {
    Series::new("".into(), data)
}

fn array(shape: &[usize], data: &[f64]) -> Value<'static> {
    Value::Array(qwp_sender::Array::new(shape, data).into_owned())
}

#[test]
fn numbers_and_booleans() {
    use Value::*;
    check(series(true, false), Bool(true), Bool(false));
    check(series(-1_i8, 2), I8(-1), I8(2));
    check(series(-1_i16, 2), I16(-1), I16(2));
    check(series(-1_i32, 2), I32(-1), I32(2));
    check(series(-1_i64, 2), I64(-1), I64(2));
    check(series(255_u8, 2), I16(255), I16(2));
    check(series(65535_u16, 2), I32(65535), I32(2));
    check(series(u32::MAX, 2), I64(u32::MAX.into()), I64(2));
    check(series(1_u64 << 62, 2), I64(1 << 62), I64(2));
    check(series(0.5_f32, 2.0).cast(&DataType::Float16).unwrap(), F32(0.5), F32(2.0));
    check(series(0.5_f32, 2.0), F32(0.5), F32(2.0));
    check(series(0.5_f64, 2.0), F64(0.5), F64(2.0));
}

#[test]
fn text_and_binary() {
    const LONG: &str = "too long to lie within a view";
    check(series("", LONG), Value::Text("".into()), Value::Text(LONG.into()));
    let (a, b) = (&[0xFF_u8][..], LONG.as_bytes());
    check(series(a, b), Value::Binary(a.into()), Value::Binary(b.into()));
}

#[test]
fn categoricals_and_enums_are_symbols() {
    use CategoricalPhysical::*;
    let categoricals =
        [U8, U16, U32].map(|it| DataType::from_categories(Categories::random("".into(), it)));
    let variants = FrozenCategories::new(["unused", "b", "a"]).unwrap();
    for dtype in categoricals.into_iter().chain([DataType::from_frozen_categories(variants)]) {
        // Other columns may share the categories.
        let _other = series("unused", "b").cast(&dtype).unwrap();
        let symbols = series("a", "b").cast(&dtype).unwrap();
        check(symbols, Value::Symbol("a".into()), Value::Symbol("b".into()));
    }
}

#[test]
fn times_dates_and_decimals() {
    let micros = |ticks| Value::Timestamp(Timestamp::from_micros(ticks));
    let nanos = |ticks| Value::Timestamp(Timestamp::from_nanos(ticks));
    let times = |unit, zone| series(-1_i64, 2).into_datetime(unit, zone);
    check(times(TimeUnit::Milliseconds, None), micros(-1000), micros(2000));
    check(times(TimeUnit::Microseconds, Some(TimeZone::UTC)), micros(-1), micros(2));
    check(times(TimeUnit::Nanoseconds, None), nanos(-1), nanos(2));

    let date = |millis| Value::Date(Date::from_millis(millis));
    check(series(-1_i32, 2).into_date(), date(-86_400_000), date(172_800_000));
    let decimal = |unscaled| Value::Decimal(Decimal::from_i128(unscaled, 3));
    check(series(-1_i128, 1 << 100).into_decimal(38, 3).unwrap(), decimal(-1), decimal(1 << 100));
}

#[test]
fn lists_and_arrays_of_doubles() {
    let (a, b) = (doubles(&[1.0, 2.0]), doubles(&[3.0, 4.0]));
    let (first, second) = (array(&[2], &[1.0, 2.0]), array(&[2], &[3.0, 4.0]));
    check(series(a.clone(), doubles(&[])), first.clone(), array(&[0], &[]));
    let fixed = DataType::Array(DataType::Float64.into(), 2);
    check(series(a.clone(), b.clone()).cast(&fixed).unwrap(), first, second);

    let nested = series(Series::new("".into(), [b.clone()]), Series::new("".into(), [a, b]));
    let (a, b) = (array(&[1, 2], &[3.0, 4.0]), array(&[2, 2], &[1.0, 2.0, 3.0, 4.0]));
    check(nested.clone(), a.clone(), b.clone());
    check(nested.cast(&DataType::List(fixed.into())).unwrap(), a, b);
}

#[test]
fn constant_and_null_columns() {
    let columns = vec![
        Column::new_scalar("seven".into(), Scalar::from(7_i64), 2),
        Column::full_null("typed".into(), 2, &DataType::String),
        Series::new_null("untyped".into(), 2).into(),
    ];
    let rows = delivered(&[Batch::from_polars("t", &DataFrame::new(2, columns).unwrap(), None)]);
    let cells = rows.iter().map(|row| ["seven", "typed", "untyped"].map(|name| row.get(name)));
    assert_eq!(Vec::from_iter(cells), [[Some(&Value::I64(7)), None, None]; 2]);
}

#[test]
fn a_frame_is_adapted_as_a_record_batch_is() {
    let frame = df!(
        "sym" => series("a", "b"),
        "took" => series(1_i64, 2).into_duration(TimeUnit::Milliseconds),
        "time" => series(3_i64, 4).into_datetime(TimeUnit::Milliseconds, None),
    )
    .unwrap();
    let batch = || Batch::from_polars("t", &frame, Some("time"));
    assert_refused(batch(), "took", "no type for Polars' duration[ms]");
    assert_refused(batch().skip("took"), "time", "row 1 of the batch");

    let rows = delivered(&[batch()
        .skip("took")
        .as_symbol("sym")
        .rename("sym", "symbol")
        .server_time_if_null()]);
    assert_eq!(rows[2].get("symbol"), Some(&Value::Symbol("b".into())));
    assert_eq!([rows[1].at, rows[2].at], [None, Some(Timestamp::from_micros(4000))]);
}

#[test]
fn a_struct_is_flattened_and_its_lists_of_floats_are_arrays() {
    let lists = Series::new("e".into(), [Series::new("".into(), [0.5_f32, 0.1])]);
    let fields = [Series::new("x".into(), [7_i64]), lists];
    let frame =
        frame(StructChunked::from_series("c".into(), 1, fields.iter()).unwrap().into_series());
    let mut buffer = qwp_sender::Buffer::new();
    buffer.write_batch(&Batch::from_polars("t", &frame, None)).unwrap();
    let row = &buffer.rows()[0];
    assert_eq!(["c_x", "c_e"].map(|name| row.get(name).unwrap().to_string()), ["7", "[0.5,0.1]"]);
}

#[test]
fn what_has_no_counterpart_is_refused_by_column() {
    for dtype in [DataType::Int128, DataType::List(DataType::String.into())] {
        let frame = frame(Series::full_null("c".into(), 1, &dtype));
        assert_refused(Batch::from_polars("t", &frame, None), "c", "has no type for");
    }
    let huge = frame(series(1, u64::MAX));
    assert_refused(Batch::from_polars("t", &huge, None), "c", "row 2 of the batch");
    assert_refused(Batch::from_polars("t", &huge.slice(0, 1), Some("at")), "at", "no such column");
}
