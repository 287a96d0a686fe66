//! Which values are converted, and which are refused.

use qwp_sender::{Array, Batch, Date, Decimal, GeoHash};
use qwp_tests::fits;

use super::*;

#[test]
fn what_is_taken_reads_back_equal_and_both_schemes_take_the_same() {
    let values = fits::values(1);
    for column in fits::COLUMNS {
        let [over_ws, over_http] = servers(column).map(|server| {
            let mut sender = connect(&server, "check_types=off;");
            for (n, value) in (0_i64..).zip(&values) {
                _ = sender.table("t").column("n", n).column("v", value).at_now();
            }
            _ = settle(&mut sender);
            assert_eq!(server.connections(), 1, "the server has refused a value for {column}");
            assert_eq!(sender.stats().rows_replayed, 0, "likewise for {column}");
            let taken = server.rows().into_iter().map(|row| {
                let Some(&Value::I64(n)) = row.get("n") else { panic!("{row:?}") };
                let (given, stored) = (
                    &values[n as usize],
                    row.get("v").filter(|value| !value.reads_as_null()).map(Value::to_string),
                );
                assert!(
                    fits::reads_back(given, column, stored.as_deref()),
                    "{given:?} is {stored:?} in {column}"
                );
                n
            });
            Vec::from_iter(taken)
        });
        assert_eq!(over_ws, over_http, "{column}");
        assert!(over_ws.iter().any(|&n| !values[n as usize].reads_as_null()), "{column}");
    }
}

#[test]
fn an_exact_conversion_is_made() {
    let noon = Timestamp::from_secs(1_735_747_200);
    let text = |text: &'static str| Value::Text(text.into());
    for (column, given, stored) in [
        ("TIMESTAMP", text("2025-01-01T16:00:00+00:00"), Value::Timestamp(noon)),
        ("TIMESTAMP", Value::Date(Date::from_millis(1_735_747_200_000)), Value::Timestamp(noon)),
        (
            "TIMESTAMP_NS",
            text("1970-01-01T00:00:00.000000007Z"),
            Value::Timestamp(Timestamp::from_nanos(7)),
        ),
        (
            "TIMESTAMP",
            Value::Timestamp(Timestamp::from_nanos(1999)),
            Value::Timestamp(Timestamp::from_micros(1)),
        ),
        ("DOUBLE", Value::I64(1 << 53), Value::F64(2_f64.powi(53))),
        ("DOUBLE", Value::F32(21.3), Value::F64(21.3)),
        ("FLOAT", Value::F64(21.3), Value::F32(21.3)),
        ("BYTE", Value::F64(-128.0), Value::I8(-128)),
        ("LONG", text("-17"), Value::I64(-17)),
        ("DECIMAL(18,2)", Value::F64(0.1), Value::Decimal(Decimal::from_i64(10, 2))),
        ("VARCHAR", Value::F32(0.1), text("0.1")),
        ("SYMBOL", Value::I64(7), Value::Symbol("7".into())),
        ("GEOHASH(4c)", text("u33d"), Value::GeoHash("u33d".parse().unwrap())),
    ] {
        for server in servers(column) {
            let mut sender = connect(&server, "");
            // The first is judged before it leaves, and the second at `at` too.
            for _ in 0..2 {
                write(&mut sender, "t", &given).unwrap();
                settle(&mut sender).unwrap();
            }
            assert_eq!(values_of(&server.rows()), [stored.clone(), stored.clone()], "{given:?}");
        }
    }
}

#[test]
fn any_other_is_refused_with_both_types_and_what_to_do() {
    let text = |text: &'static str| Value::Text(text.into());
    let grid = Array::new(&[1, 1], &[1.0]);
    for (column, given, words) in [
        (
            "TIMESTAMP",
            Value::I64(1_735_732_700_456),
            "type LONG does not fit TIMESTAMP: a bare number has no unit",
        ),
        ("DATE", text("1735732700456"), "no unit"),
        ("FLOAT", Value::I64(1_735_732_800_123), "rounded"),
        ("DOUBLE", Value::I64(9_007_199_254_740_993), "rounded"),
        ("FLOAT", Value::F64(1e39), "range"),
        ("LONG", Value::F64(2_f64.powi(63)), "range"),
        ("INT", Value::I64(i32::MIN.into()), "for null"),
        ("GEOHASH(4c)", text("u33"), "precision"),
        ("GEOHASH(4c)", text("u33dc"), "precision"),
        (
            "GEOHASH(4c)",
            Value::GeoHash(GeoHash::new(1, 25)),
            "GEOHASH(5c) does not fit GEOHASH(4c)",
        ),
        ("TIMESTAMP", text("2025-01-01T16:00:00"), "offset"),
        ("TIMESTAMP_NS", Value::Timestamp(Timestamp::from_secs(1 << 34)), "2261"),
        ("CHAR", text("ab"), "does not spell"),
        ("DECIMAL(18,2)", Value::F64(0.125), "digits"),
        ("DECIMAL(18,2)", Value::F64(f64::INFINITY), "range"),
        ("DOUBLE[]", Value::Array(grid), "DOUBLE[][] does not fit DOUBLE[]"),
    ] {
        for server in servers(column) {
            let mut sender = connect(&server, "");
            write(&mut sender, "t", &given).unwrap();
            let error = settle(&mut sender).unwrap_err();
            assert_says(&error, ErrorKind::SetAside, &["table \"t\", column \"v\"", column, words]);
            assert_eq!(dead_values(&error), std::slice::from_ref(&given));
            assert_eq!(error.dead_letters()[0].status(), Some(Status::SCHEMA_MISMATCH));

            let error = refusal_at_once(&mut sender, |sender| write(sender, "t", &given));
            assert_says(&error, ErrorKind::InvalidRow, &["table \"t\", column \"v\"", words]);
            let both = [None, Some(given.clone())];
            let batch = Batch::new("t").column("n", &[1, 2]).column("v", &both);
            let error = refusal_at_once(&mut sender, |sender| sender.write_batch(&batch));
            assert_says(&error, ErrorKind::InvalidRow, &["row 1 of the batch", words]);
            assert!(values_of(&server.rows()).is_empty());
        }
    }
}

#[test]
fn without_the_check_the_testkit_changes_values_as_questdb_does() {
    for (column, given, stored) in [
        ("TIMESTAMP", Value::I64(1_735_732_700_456), Some("1970-01-21T02:08:52.700456Z")),
        ("DOUBLE", Value::I64(9_007_199_254_740_993), Some("9007199254740992.0")),
        ("FLOAT", Value::F64(1e39), None),
        ("GEOHASH(4c)", Value::Text("u33dc".into()), Some("u33d")),
    ] {
        for server in servers(column) {
            let mut sender = connect(&server, "schema_mode=off;");
            write(&mut sender, "t", &given).unwrap();
            sender.close().unwrap();
            assert_eq!(server.rows()[0].get("v").map(Value::to_string).as_deref(), stored);
            assert_eq!(server.look_ups(), [""; 0]);
        }
    }
}

#[test]
fn numbers_of_any_type_mix_in_a_known_column_and_share_a_block() {
    let [server, _] = servers("LONG");
    let mut sender = connect(&server, "auto_flush=off;");
    let error = refusal_at_once(&mut sender, |sender| write(sender, "t", 0.5));
    assert_says(&error, ErrorKind::InvalidRow, &["rounded"]);
    for value in
        [Value::I64(1), Value::F64(2.0), Value::I8(3), Value::Text("4".into()), Value::I64(5)]
    {
        write(&mut sender, "t", value).unwrap();
    }
    settle(&mut sender).unwrap();
    assert_eq!(values_of(&server.rows()), [1, 2, 3, 4, 5].map(Value::I64));
}

#[test]
fn a_float_over_http_creates_the_double_that_it_prints_as() {
    let server = Receiver::http();
    let mut sender = connect(&server, "");
    write(&mut sender, "t", 21.3_f32).unwrap();
    sender.close().unwrap();
    assert_eq!(values_of(&server.rows()), [Value::F64(21.3)]);
}

#[test]
fn the_designated_column_takes_one_time_under_any_name() {
    let time = Timestamp::from_secs;
    for server in [Receiver::ws(), Receiver::http()] {
        server.create_table("t", "ts", kind("TIMESTAMP"));
        let mut sender = connect(&server, "");
        sender.table("t").column("v", 1).column("TS", time(10)).at(time(1)).unwrap();
        sender.table("t").column("v", 2).column("ts", time(20)).at_now().unwrap();
        sender.table("t").column("v", 3).at(time(30)).unwrap();
        let error = settle(&mut sender).unwrap_err();
        assert_says(&error, ErrorKind::SetAside, &["column \"TS\"", "twice"]);
        assert_eq!(
            Vec::from_iter(server.rows().iter().map(|row| row.at)),
            [20, 30].map(|secs| Some(time(secs)))
        );

        let twice = |sender: &mut Sender| sender.table("t").column("ts", time(10)).at(time(1));
        assert_says(&refusal_at_once(&mut sender, twice), ErrorKind::InvalidRow, &["twice"]);
        assert_eq!(server.violations(), [""; 0]);
    }
}

#[test]
fn only_a_time_may_be_named_timestamp_unless_the_table_has_such_an_ordinary_column() {
    for value in
        [Value::I64(1_735_732_800), Value::F64(1.5), Value::Text("2025-01-01T00:00:00Z".into())]
    {
        let named = |sender: &mut Sender| sender.table("t").column("timestamp", &value).at_now();
        let blocked = Receiver::ws();
        blocked.always(When::look_up(), Fault::Status(403));
        let mut sender = connect(&blocked, "");
        named(&mut sender).unwrap();
        assert_says(
            &settle(&mut sender).unwrap_err(),
            ErrorKind::SetAside,
            &["give the time to `at`"],
        );

        let off = (Receiver::ws(), "schema_mode=off;");
        for (server, keys) in
            [(Receiver::ws(), ""), (Receiver::http(), ""), (Receiver::udp(), ""), off]
        {
            let mut sender = connect(&server, keys);
            let error = refusal_at_once(&mut sender, named);
            assert_says(
                &error,
                ErrorKind::InvalidRow,
                &["column \"timestamp\"", "give the time to `at`"],
            );
            assert_eq!(server.messages().len(), 0);
        }
        for server in [Receiver::ws(), Receiver::http()] {
            server.create_table("t", "ts", kind("TIMESTAMP")).create_column(
                "t",
                "timestamp",
                value.kind(),
            );
            let mut sender = connect(&server, "");
            named(&mut sender).unwrap();
            settle(&mut sender).unwrap();
            sender.table("t").column("timestamp", &value).at(Timestamp::from_secs(1)).unwrap();
            sender.close().unwrap();
            assert!(server.rows().iter().map(|row| row.get("timestamp")).eq([Some(&value); 2]));
        }
    }
}
