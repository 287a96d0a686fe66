//! Arrow's types, whole and sliced.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::builder::{FixedSizeListBuilder, Float64Builder, ListBuilder};
use arrow_array::types::*;
use arrow_array::*;
use arrow_buffer::i256;
use arrow_schema::{DataType, Field, Schema};
use qwp_sender::{Date, Decimal, Uuid};

use super::*;

fn records(array: impl Array + 'static) -> RecordBatch {
    RecordBatch::try_from_iter([("c", Arc::new(array) as ArrayRef)]).unwrap()
}

/// Twelve rows, so that slices cross a byte of the bitmap.
fn pattern<T: Clone>(a: T, b: T) -> Vec<Option<T>> {
    [Some(a), None, Some(b)].into_iter().cycle().take(12).collect()
}

/// Checks that `records` of a [`pattern`] arrive as that of `a` and `b`, however they are sliced.
#[track_caller]
fn check_records(records: RecordBatch, a: Value<'static>, b: Value<'static>) {
    let spans = [0..12, 1..2, 2..4, 7..11, 9..10, 5..5];
    let slices = spans.clone().map(|span| records.slice(span.start, span.len()));
    let rows = delivered(&slices.each_ref().map(|slice| Batch::from_arrow("t", slice, None)));
    let all = pattern(a, b);
    let expected = Vec::from_iter(spans.into_iter().flatten().map(|row| all[row].as_ref()));
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.get("c"))), expected);
}

#[track_caller]
fn check(array: impl Array + 'static, a: Value<'static>, b: Value<'static>) {
    check_records(records(array), a, b);
}

#[track_caller]
fn refusal(records: RecordBatch, time: Option<&str>) -> Error {
    let receiver = Receiver::ws();
    let mut sender = manual(&receiver, "");
    let error = sender.write_batch(&Batch::from_arrow("t", &records, time)).unwrap_err();
    assert_eq!((error.kind(), sender.pending().rows), (ErrorKind::InvalidRow, 0));
    error
}

fn array(shape: &[usize], data: &[f64]) -> Value<'static> {
    Value::Array(qwp_sender::Array::new(shape, data).into_owned())
}

/// The oldest Arrow that is supported has no `From` for this.
fn views<O: OffsetSizeTrait>(lists: GenericListArray<O>) -> GenericListViewArray<O> {
    let (field, offsets, values, nulls) = lists.into_parts();
    let (starts, sizes) = offsets.windows(2).map(|it| (it[0], it[1] - it[0])).unzip();
    GenericListViewArray::new(field, Vec::into(starts), Vec::into(sizes), values, nulls)
}

#[test]
fn numbers_and_booleans() {
    use Value::*;
    check(BooleanArray::from(pattern(true, false)), Bool(true), Bool(false));
    check(Int8Array::from(pattern(-1, 2)), I8(-1), I8(2));
    check(Int16Array::from(pattern(-1, 2)), I16(-1), I16(2));
    check(Int32Array::from(pattern(-1, 2)), I32(-1), I32(2));
    check(Int64Array::from(pattern(-1, 2)), I64(-1), I64(2));
    check(UInt8Array::from(pattern(255, 2)), I16(255), I16(2));
    check(UInt16Array::from(pattern(65535, 2)), I32(65535), I32(2));
    check(UInt32Array::from(pattern(u32::MAX, 2)), I64(u32::MAX.into()), I64(2));
    check(UInt64Array::from(pattern(1 << 62, 2)), I64(1 << 62), I64(2));
    let half = <Float16Type as ArrowPrimitiveType>::Native::from_f32;
    check(Float16Array::from_iter(pattern(half(0.5), half(2.0))), F32(0.5), F32(2.0));
    check(Float32Array::from(pattern(0.5, 2.0)), F32(0.5), F32(2.0));
    check(Float64Array::from(pattern(0.5, 2.0)), F64(0.5), F64(2.0));
}

#[test]
fn text_binary_and_uuids() {
    const LONG: &str = "too long to lie within a view";
    let (a, b) = (Value::Text("".into()), Value::Text(LONG.into()));
    check(StringArray::from(pattern("", LONG)), a.clone(), b.clone());
    check(LargeStringArray::from(pattern("", LONG)), a.clone(), b.clone());
    check(StringViewArray::from(pattern("", LONG)), a, b);

    let bytes = pattern(&b"0123456789abcdef"[..], &[0xFF; 16]);
    let [a, b] = [0, 2].map(|row| Value::Binary(bytes[row].unwrap().into()));
    check(BinaryArray::from(bytes.clone()), a.clone(), b.clone());
    check(LargeBinaryArray::from(bytes.clone()), a.clone(), b.clone());
    check(BinaryViewArray::from(bytes.clone()), a.clone(), b.clone());
    let fixed =
        FixedSizeBinaryArray::try_from_sparse_iter_with_size(bytes.into_iter(), 16).unwrap();
    check(fixed.clone(), a, b);

    let extension = HashMap::from([("ARROW:extension:name".to_owned(), "arrow.uuid".to_owned())]);
    let field = Field::new("c", DataType::FixedSizeBinary(16), true).with_metadata(extension);
    let uuids = RecordBatch::try_new(Arc::new(Schema::new(vec![field])), vec![Arc::new(fixed)]);
    let [a, b] = [0x30313233_3435_3637_3839_616263646566, u128::MAX].map(Uuid::from_u128);
    check_records(uuids.unwrap(), Value::Uuid(a), Value::Uuid(b));
}

#[test]
fn dictionaries_and_runs() {
    let (a, b) = (Value::Symbol("a".into()), Value::Symbol("b".into()));
    let words = vec![Some("b"), None, Some("a")];
    let keys = Int8Array::from(pattern(2, 0));
    let (plain, large) = (StringArray::from(words.clone()), LargeStringArray::from(words.clone()));
    check(DictionaryArray::new(keys.clone(), Arc::new(plain)), a.clone(), b.clone());
    check(
        DictionaryArray::new(UInt64Array::from(pattern(2, 0)), Arc::new(large)),
        a.clone(),
        b.clone(),
    );
    let through_a_null_value = UInt16Array::from([2, 1, 0].repeat(4));
    check(DictionaryArray::new(through_a_null_value, Arc::new(StringViewArray::from(words))), a, b);

    let (a, b) = (Value::I64(7), Value::I64(5));
    check(
        DictionaryArray::new(keys, Arc::new(Int64Array::from(vec![5, 6, 7]))),
        a.clone(),
        b.clone(),
    );
    let ends = Int32Array::from_iter_values(1..=12);
    check(RunArray::try_new(&ends, &Int64Array::from(pattern(7, 5))).unwrap(), a, b);
}

#[test]
fn a_dictionary_that_is_replaced_or_sliced_is_read_afresh() {
    let receiver = Receiver::ws();
    let (mut sender, words) = (manual(&receiver, ""), StringArray::from(vec!["a", "b", "c"]));
    for start in 0..3 {
        let symbols =
            DictionaryArray::new(Int8Array::from(vec![0]), Arc::new(words.slice(start, 1)));
        sender.write_batch(&Batch::from_arrow("t", &records(symbols), None)).unwrap();
    }
    sender.close().unwrap();
    assert_eq!(shown(&receiver.rows(), "c"), ["a", "b", "c"]);
}

#[test]
fn times_and_dates() {
    let micros = |ticks| Value::Timestamp(Timestamp::from_micros(ticks));
    let nanos = |ticks| Value::Timestamp(Timestamp::from_nanos(ticks));
    let date = |millis| Value::Date(Date::from_millis(millis));
    check(TimestampSecondArray::from(pattern(-1, 2)), micros(-1_000_000), micros(2_000_000));
    check(TimestampMillisecondArray::from(pattern(-1, 2)), micros(-1000), micros(2000));
    let zoned = TimestampMicrosecondArray::from(pattern(-1, 2)).with_timezone("+02:00");
    check(zoned, micros(-1), micros(2));
    check(TimestampNanosecondArray::from(pattern(-1, 2)), nanos(-1), nanos(2));
    check(Date32Array::from(pattern(-1, 2)), date(-86_400_000), date(172_800_000));
    check(Date64Array::from(pattern(-1, 2)), date(-1), date(2));
}

#[test]
fn the_named_column_is_the_time() {
    let records = records(TimestampMillisecondArray::from(vec![Some(3), None]));
    let rows = delivered(&[Batch::from_arrow("t", &records, Some("c"))
        .symbol("s", &["a", "b"])
        .server_time_if_null()]);
    assert_eq!([rows[0].at, rows[1].at], [Some(Timestamp::from_micros(3000)), None]);
    assert_eq!([shown(&rows, "c"), shown(&rows, "s")], [["-", "-"], ["a", "b"]]);
}

#[test]
fn decimals() {
    let narrow = |unscaled, scale| Value::Decimal(Decimal::from_i64(unscaled, scale));
    let wide = |unscaled, scale| Value::Decimal(Decimal::from_i128(unscaled, scale));
    let widest = |it: i256| Value::Decimal(Decimal::from_le_bytes(it.to_le_bytes(), 4));
    let array = Decimal32Array::from(pattern(-1, 2)).with_precision_and_scale(9, 2);
    check(array.unwrap(), narrow(-1, 2), narrow(2, 2));
    let array = Decimal64Array::from(pattern(-1, 2)).with_precision_and_scale(9, -2);
    check(array.unwrap(), narrow(-100, 0), narrow(200, 0));
    let array = Decimal128Array::from(pattern(-1, 1 << 100)).with_precision_and_scale(38, 3);
    check(array.unwrap(), wide(-1, 3), wide(1 << 100, 3));
    let (a, b) = (i256::MINUS_ONE, i256::from_parts(1, 1));
    let array = Decimal256Array::from(pattern(a, b)).with_precision_and_scale(76, 4);
    check(array.unwrap(), widest(a), widest(b));
}

#[test]
fn lists_of_doubles() {
    let lists = || pattern(vec![], vec![Some(1.0), Some(2.0)]);
    let (a, b) = (array(&[0], &[]), array(&[2], &[1.0, 2.0]));
    let plain = ListArray::from_iter_primitive::<Float64Type, _, _>(lists());
    let large = LargeListArray::from_iter_primitive::<Float64Type, _, _>(lists());
    check(plain.clone(), a.clone(), b.clone());
    check(large.clone(), a.clone(), b.clone());
    check(views(plain), a.clone(), b.clone());
    check(views(large), a, b.clone());
    let pairs = pattern([Some(3.0), Some(4.0)], [Some(1.0), Some(2.0)]);
    let fixed = FixedSizeListArray::from_iter_primitive::<Float64Type, _, _>(pairs, 2);
    check(fixed, array(&[2], &[3.0, 4.0]), b);

    let mut nested = ListBuilder::new(FixedSizeListBuilder::new(Float64Builder::new(), 2));
    for rows in pattern(0, 3) {
        for row in 0..rows.unwrap_or(0) {
            nested.values().values().append_slice(&[f64::from(row), 9.0]);
            nested.values().append(true);
        }
        nested.append(rows.is_some());
    }
    check(nested.finish(), array(&[0, 0], &[]), array(&[3, 2], &[0.0, 9.0, 1.0, 9.0, 2.0, 9.0]));
}

#[test]
fn null_columns_and_elements() {
    let holed = ListArray::from_iter_primitive::<Float64Type, _, _>([Some([Some(1.0), None])]);
    let no_words = DataType::Dictionary(DataType::Int8.into(), DataType::Utf8.into());
    let all = [records(holed), records(NullArray::new(2)), records(new_null_array(&no_words, 1))];
    let rows = delivered(&all.each_ref().map(|records| Batch::from_arrow("t", records, None)));
    assert_eq!(shown(&rows, "c"), ["[1.0,NaN]", "-", "-", "-"]);
}

#[test]
fn what_has_no_counterpart_is_refused_by_column() {
    let field = |data_type| Arc::new(Field::new("item", data_type, true));
    for data_type in [
        DataType::Duration(arrow_schema::TimeUnit::Second),
        DataType::Time64(arrow_schema::TimeUnit::Nanosecond),
        DataType::List(field(DataType::Utf8)),
        DataType::List(field(DataType::Struct([field(DataType::Int8)].into()))),
    ] {
        let error = refusal(records(new_null_array(&data_type, 1)), None);
        assert_says(&error, Some("c"), &format!("no type for Arrow's {data_type}"));
    }
    let longs = || records(Int64Array::from(vec![1]));
    assert_says(&refusal(longs(), Some("time")), Some("time"), "no such column");
    assert_says(&refusal(longs(), Some("c")), Some("c"), "must be a timestamp");
    assert_says(&refusal(longs().project(&[]).unwrap(), None), None, "no columns");
}

#[test]
fn a_value_out_of_range_is_refused_by_row() {
    let nested = |second: Option<Vec<Option<f64>>>| {
        let mut lists = ListBuilder::new(ListBuilder::new(Float64Builder::new()));
        lists.append_null();
        lists.append_value([Some(vec![Some(1.0)]), second]);
        records(lists.finish())
    };
    let huge = Decimal64Array::from(vec![0, 100]).with_precision_and_scale(18, -17).unwrap();
    for (records, cause) in [
        (records(UInt64Array::from(vec![0, u64::MAX])), "18446744073709551615 is out of range"),
        (records(TimestampSecondArray::from(vec![0, 1 << 50])), "1125899906842624 s is out of"),
        (records(huge), "the decimal 100e17 does not fit"),
        (nested(Some(vec![])), "an array's inner lists must be of one length"),
        (nested(None), "an array cannot hold a null list"),
    ] {
        assert_says(&refusal(records, None), Some("c"), &format!("row 1 of the batch: {cause}"));
    }
}
