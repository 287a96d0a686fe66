//! Every type, with its extremes and its null.

use std::net::Ipv4Addr;

use qwp_sender::{Array, Builder, ColumnValue, Date, Decimal, GeoHash, Long256, Uuid};

use super::*;

/// Writes `values` and then a null into a column of `sql_type`, or else into one that the server
/// creates, and returns what it holds.
fn stored<V: ColumnValue + Clone>(builder: &Builder, sql_type: Option<&str>, values: &[V]) -> Json {
    let table = format!("types_{}", fastrand::u64(..));
    sql_type.inspect(|sql_type| SHARED.create(&table, &format!("v {sql_type}, n long"), ""));
    let mut sender = builder.connect().unwrap();
    for (value, n) in values.iter().cloned().map(Some).chain([None]).zip(0i64..) {
        sender.table(&table).column("v", value).column("n", n).at(micros(n)).unwrap();
    }
    sender.close().unwrap();
    SHARED.select("v", &table).as_array().unwrap().iter().map(|row| row[0].clone()).collect()
}

#[track_caller]
fn existing<V: ColumnValue + Clone>(sql_type: &str, values: &[V], expected: Json) {
    assert_eq!(stored(&SHARED.builder(), Some(sql_type), values), expected, "{sql_type}");
}

/// Checks an existing column and a created one. Over ILP the latter may have a wider type, and
/// then holds `widened`.
#[track_caller]
fn widens<V: ColumnValue + Clone>(sql_type: &str, values: &[V], expected: Json, widened: Json) {
    existing(sql_type, values, expected.clone());
    let expected = if server::scheme() == "http" { widened } else { expected };
    assert_eq!(stored(&SHARED.builder(), None, values), expected, "a new {sql_type}");
}

#[track_caller]
fn both<V: ColumnValue + Clone>(sql_type: &str, values: &[V], expected: Json) {
    widens(sql_type, values, expected.clone(), expected);
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn numbers() {
    both("boolean", &[true, false], json!([true, false, false]));
    widens("byte", &[i8::MIN, i8::MAX], json!([-128, 127, 0]), json!([-128, 127, null]));
    widens("short", &[i16::MIN, 1], json!([-32768, 1, 0]), json!([-32768, 1, null]));
    both("int", &[-i32::MAX, i32::MAX], json!([-i32::MAX, i32::MAX, null]));
    both("long", &[-i64::MAX, i64::MAX, i64::MIN], json!([-i64::MAX, i64::MAX, null, null]));
    both("float", &[1.5, -0.25, f32::NAN], json!([1.5, -0.25, null, null]));
    let doubles = [f64::MAX, 5e-324, 0.1, f64::NAN, f64::INFINITY];
    both("double", &doubles, json!([f64::MAX, 5e-324, 0.1, null, null, null]));
    let (mut one, full) = ([0; 32], format!("0x{}", "f".repeat(64)));
    one[0] = 1;
    both("long256", &[one, [0xFF; 32]].map(Long256::from_le_bytes), json!(["0x01", full, ""]));
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn decimals_and_arrays() {
    let narrow = [Decimal::from_i64(1 - 10i64.pow(18), 2), Decimal::from_i64(5, 1)];
    existing("decimal(18,2)", &narrow, json!(["-9999999999999999.99", "0.50", null]));
    let wide = [Decimal::from_i128(10i128.pow(38) - 1, 0)];
    existing("decimal(38,0)", &wide, json!(["9".repeat(38), null]));
    let tiny = format!("-0.{}1", "0".repeat(69));
    existing("decimal(76,70)", &[Decimal::from_le_bytes([0xFF; 32], 70)], json!([tiny, null]));

    both("double[]", &[&[1.5, f64::NAN][..], &[]], json!([[1.5, null], [], null]));
    let grid = Array::new(&[2, 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    both("double[][]", &[grid], json!([[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], null]));
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn times() {
    let times = [-1, 253_402_300_799_999_999, i64::MIN].map(micros);
    let expected =
        json!(["1969-12-31T23:59:59.999999Z", "9999-12-31T23:59:59.999999Z", null, null]);
    both("timestamp", &times, expected);
    let expected =
        json!(["1969-12-31T23:59:59.999999999Z", "2262-04-11T23:47:16.854775807Z", null]);
    both("timestamp_ns", &[-1, i64::MAX].map(Timestamp::from_nanos), expected);
    let dates = [-1, i64::MIN].map(Date::from_millis);
    let widened = json!(["1969-12-31T23:59:59.999000Z", null, null]);
    widens("date", &dates, json!(["1969-12-31T23:59:59.999Z", null, null]), widened);

    let mut sender = SHARED.builder().connect().unwrap();
    let last_nanos = Timestamp::from_nanos(9_214_646_399_999_999_999);
    sender.table("last_us").column("n", 1).at(times[1]).unwrap();
    sender.table("last_ns").column("n", 1).at(last_nanos).unwrap();
    sender.table("now").symbol("only", "symbol").at_now().unwrap();
    sender.close().unwrap();
    assert_eq!(SHARED.select("timestamp", "last_us"), json!([[times[1].to_string()]]));
    assert_eq!(SHARED.select("timestamp", "last_ns"), json!([[last_nanos.to_string()]]));
    assert_eq!(SHARED.select("timestamp > dateadd('h', -1, now())", "now"), json!([[true]]));
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn texts_and_identifiers() {
    let long = "é\"".repeat(100_000);
    both("varchar", &["", "𝄞 ж", &long], json!(["", "𝄞 ж", long, null]));
    existing("string", &["", "𝄞"], json!(["", "𝄞", null]));
    widens("char", &['a', ','], json!(["a", ",", ""]), json!(["a", ",", null]));
    let uuids = [0x0123_4567_89ab_cdef_0011_2233_4455_6677, u128::MAX].map(Uuid::from_u128);
    let spelt = ["01234567-89ab-cdef-0011-223344556677", "ffffffff-ffff-ffff-ffff-ffffffffffff"];
    both("uuid", &uuids, json!([spelt[0], spelt[1], null]));
    let addresses = [Ipv4Addr::new(1, 2, 3, 4), Ipv4Addr::BROADCAST];
    both("ipv4", &addresses, json!(["1.2.3.4", "255.255.255.255", null]));
    both("geohash(12c)", &[GeoHash::new((1 << 60) - 1, 60)], json!(["zzzzzzzzzzzz", null]));
    widens(
        "geohash(7b)",
        &[GeoHash::new(0b111_1101, 7)],
        json!(["1111101", null]),
        json!(["z8", null]),
    );
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn what_only_one_scheme_has() {
    if server::scheme() != "http" {
        existing("char", &['é'], json!(["é", ""]));
        SHARED.create("bytes", "v binary", "");
        let mut sender = SHARED.builder().connect().unwrap();
        sender.table("bytes").column("v", &b"\0\xFF"[..]).at_now().unwrap();
        sender.close().unwrap();
        return assert_eq!(SHARED.select("base64(v, 9)", "bytes"), json!([["AP8="]]));
    }
    let oldest = SHARED.builder().protocol_version(1);
    let doubles = [f64::MAX, 5e-324, 0.1, 1e21, f64::NEG_INFINITY];
    assert_eq!(stored(&oldest, None, &doubles), json!([f64::MAX, 5e-324, 0.1, 1e21, null, null]));
    let times = [Timestamp::from_nanos(-1000)];
    assert_eq!(stored(&oldest, None, &times), json!(["1969-12-31T23:59:59.999999Z", null]));
}
