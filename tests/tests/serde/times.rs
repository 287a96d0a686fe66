//! A row's time is never guessed.

use super::*;

#[test]
fn text_needs_an_offset_and_a_number_its_unit() {
    use TimeUnit::*;
    let (micros, nanos) = (Timestamp::from_micros, Timestamp::from_nanos);
    for (unit, value, time) in [
        (None, json!("1970-01-01T01:00:01+01:00"), nanos(1_000_000_000)),
        (None, json!("2300-01-01T00:00:00Z"), micros(10_413_792_000_000_000)),
        (None, json!("1970-01-01 00:00:00.000000007z"), nanos(7)),
        (Some(Nanos), json!("1970-01-01T00:00:01Z"), nanos(1_000_000_000)),
        (Some(Seconds), json!(1_700_000_000), micros(1_700_000_000_000_000)),
        (Some(Seconds), json!(1_700_000_000.123456), micros(1_700_000_000_123_456)),
        (Some(Millis), json!("1700000000123"), nanos(1_700_000_000_123_000_000)),
        (Some(Seconds), json!("1700000000.123456789"), nanos(1_700_000_000_123_456_789)),
        (Some(Millis), json!("1700000000123.456789"), nanos(1_700_000_000_123_456_789)),
        (Some(Seconds), json!("1.7e9"), nanos(1_700_000_000_000_000_000)),
        (Some(Nanos), json!(1_700_000_000_123_456_789_u64), nanos(1_700_000_000_123_456_789)),
    ] {
        let mapping = unit.map_or(plain().at("in.ts"), |unit| plain().at_in("in.ts", unit));
        let row = row_of(&mapping, &json!({"in": {"ts": value}, "n": 1})).unwrap();
        assert_eq!((row.at, row.cells.len()), (Some(time), 1));
    }
}

#[test]
fn a_time_that_is_missing_or_unreadable_refuses_the_row() {
    for (unit, value, words) in [
        (None, json!(null), "missing"),
        (None, json!([]), "missing"),
        (None, json!("2024-05-01T12:00:00"), "no zone"),
        (None, json!("2024-02-30T12:00:00Z"), "RFC 3339"),
        (None, json!("1700000000"), "at_in"),
        (None, json!(1_700_000_000), "at_in"),
        (None, json!(true), "not a time"),
        (None, json!({"secs": 1}), "not a time"),
        (None, json!("1969-12-31T23:59:59Z"), "out of range"),
        (Some(TimeUnit::Seconds), json!(1_700_000_000_000_u64), "out of range"),
        (Some(TimeUnit::Seconds), json!(i64::MAX), "out of range"),
        (Some(TimeUnit::Nanos), json!(1e300), "out of range"),
        (Some(TimeUnit::Millis), json!("NaN"), "out of range"),
    ] {
        let mapping = unit.map_or(plain().at("ts"), |unit| plain().at_in("ts", unit));
        assert_refused(&mapping, &json!({"ts": value, "n": 1}), &["field \"ts\"", words]);
    }
    assert_refused(&plain().at("ts"), &json!({"n": 1}), &["field \"ts\"", "missing"]);
}

#[test]
fn a_bare_number_that_lands_in_1970_is_refused_with_its_likely_unit() {
    use TimeUnit::*;
    for (unit, value, words) in [
        (Millis, json!(1_735_732_800), "likely in Seconds"),
        (Millis, json!("1735732800"), "likely in Seconds"),
        (Micros, json!(1_735_732_800_000_i64), "likely in Millis"),
        (Nanos, json!(1_735_732_800.5), "likely in Seconds"),
        (Nanos, json!(1_735_732_800_000_000_i64), "likely in Micros"),
        (Millis, json!(0), "not set"),
    ] {
        let (mapping, value) = (plain().at_in("ts", unit), json!({"ts": value, "n": 1}));
        assert_refused(&mapping, &value, &["field \"ts\"", words, "allow_1970"]);
        assert!(
            row_of(&mapping.allow_1970(), &value).unwrap().at.unwrap().as_micros() < 32e12 as i64
        );
    }
    let typed = std::collections::BTreeMap::from([("ts", Timestamp::from_micros(0))]);
    assert_eq!(
        row_of(&plain().at_in("ts", Nanos), &typed).unwrap().at,
        Some(Timestamp::from_nanos(0))
    );
}

#[test]
fn a_timestamp_keeps_its_unit_and_without_at_the_server_gives_the_time() {
    #[derive(Serialize)]
    struct Reading {
        time: Timestamp,
        n: i64,
    }
    let reading = Reading { time: Timestamp::from_nanos(1000), n: 1 };
    assert_eq!(row_of(&plain().at("n").at("time"), &reading).unwrap().at, Some(reading.time));
    assert_eq!(row_of(&plain(), &reading).unwrap().at, None);
}
