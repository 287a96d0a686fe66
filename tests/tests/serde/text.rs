//! JSON that is given as text, and the forms that ordinary messages have.

use qwp_sender::{Sender, SqlType};
use qwp_testkit::Receiver;

use super::*;

fn row_of_text(mapping: &Mapping, json: &str) -> Result<DecodedRow, Error> {
    let mut buffer = Buffer::new();
    buffer.write(&mapping.record_json(json)).map(|()| buffer.rows().remove(0))
}

/// What the column `v` gets of this value, as its type and its text.
#[track_caller]
fn stored(mapping: &Mapping, value: &str) -> String {
    let row = row_of_text(mapping, &format!(r#"{{"n":1,"v":{value}}}"#)).unwrap();
    row.get("v").map_or("null".into(), |value| format!("{} {value}", value.kind().ty))
}

#[track_caller]
fn assert_text_refused(mapping: &Mapping, value: &str, words: &str) {
    let error = row_of_text(mapping, &format!(r#"{{"v":{value}}}"#)).unwrap_err();
    assert!(error.kind() == ErrorKind::InvalidRow && error.to_string().contains(words), "{error}");
}

#[test]
fn every_double_arrives_as_it_was_written() {
    let mut random = fastrand::Rng::with_seed(1);
    for double in
        (0..5000).map(|_| f64::from_bits(random.u64(..))).filter(|double| double.is_finite())
    {
        let row =
            row_of_text(&plain(), &format!(r#"{{"v":{double:e},"w":[{double:e}]}}"#)).unwrap();
        assert_eq!(row.get("v"), Some(&Value::F64(double)));
        assert!(matches!(row.get("w"), Some(Value::Array(array)) if array.data() == [double]));
    }
}

#[test]
fn text_makes_the_same_row_as_its_tree() {
    let mapping = plain().symbol("s").double("d").json("j").skip("x").rename("a.b", "c").at("t");
    let json = r#" {"a":{"b":1,"é\n":{"k":null}},"d":"2.5","e":"q\"\u00e9","f":false,"j":[{"k":1}],
        "l":[[1,2],[3,4.5]],"s":7,"t":"2024-01-01T00:00:00Z","user-agent":"","x":{"y":[true]},"z":[]} "#;
    let tree: serde_json::Value = serde_json::from_str(json).unwrap();
    assert_eq!(row_of_text(&mapping, json).unwrap(), row_of(&mapping, &tree).unwrap());
}

#[test]
fn digits_that_no_long_or_double_holds_are_kept_or_refused_and_never_rounded() {
    for id in ["18446744073709551617", &"9".repeat(50)] {
        assert_text_refused(&plain(), id, "`column`");
        assert_text_refused(&plain().double("v"), id, "field \"v\"");
        assert_eq!(stored(&plain().symbol("v"), id), format!("SYMBOL {id}"));
        assert!(stored(&plain().column("v", SqlType::decimal(60, 0)), id).ends_with(id));
    }
    let price = "12345678901234567.89";
    assert!(stored(&plain().column("v", SqlType::decimal(20, 2)), price).ends_with(price));
    assert_text_refused(&plain(), "1e999", "out of range");
}

#[test]
fn numbers_in_quotes_are_read_where_a_setter_says_so() {
    assert_eq!(stored(&plain().long("v"), r#""9007199254740993""#), "LONG 9007199254740993");
    assert_text_refused(&plain().long("v"), r#""007""#, "leading zero");
    assert_text_refused(&plain().long("v"), "1.5", "rounded");
    let row = row_of_text(&plain().double("v"), r#"{"v":[["100.5","2"]]}"#).unwrap();
    let Some(Value::Array(bids)) = row.get("v") else { panic!("{row:?}") };
    assert_eq!((bids.shape(), bids.data()), (&[1, 2][..], &[100.5, 2.0][..]));
    assert_text_refused(&plain(), r#"[["100.5","2"]]"#, "`double`");
}

#[test]
fn empty_text_is_null_for_a_number_and_stays_text_elsewhere() {
    for mapping in [plain().double("v"), plain().long("v"), plain().timestamp("v")] {
        assert_eq!(stored(&mapping, r#""""#), "null");
    }
    assert_eq!(stored(&plain(), r#""""#), "VARCHAR ");

    // With no setter, among pending numbers and into a column that is there.
    let (server, mapping) = (Receiver::ws(), plain());
    for messages in [&[r#"{"n":1,"v":1.5}"#, r#"{"n":2,"v":""}"#][..], &[r#"{"n":"3","v":""}"#]] {
        let mut sender = Sender::connect(server.conf()).unwrap();
        sender.write_all(messages.iter().map(|json| mapping.record_json(json))).unwrap();
        sender.close().unwrap();
    }
    let rows = server.rows();
    let is_null = |row: &DecodedRow| row.get("v").is_none_or(Value::reads_as_null);
    assert_eq!(Vec::from_iter(rows.iter().map(is_null)), [false, true, true]);
    assert_eq!(rows[2].get("n"), Some(&Value::I64(3)));
}

#[test]
fn a_fraction_after_a_whole_number_is_told_how_to_mend_it() {
    for flushes in [false, true] {
        let (server, mapping) = (Receiver::ws(), plain());
        let mut sender = Sender::connect(server.conf()).unwrap();
        sender.write(&mapping.record_json(r#"{"temp":20}"#)).unwrap();
        if flushes {
            qwp_tests::settle(&mut sender).unwrap();
        }
        let written = sender.write(&mapping.record_json(r#"{"temp":20.1}"#));
        let error = written.and(sender.close()).unwrap_err().to_string();
        assert!(error.contains("`double`") && error.contains("`Builder::table`"), "{error}");
    }
}

#[test]
fn further_times_are_read_in_any_usual_spelling() {
    let instant = |mapping: &Mapping, value: &str| {
        let row = row_of_text(mapping, &format!(r#"{{"v":{value}}}"#)).unwrap();
        let Some(Value::Timestamp(time)) = row.get("v") else { panic!("{row:?}") };
        time.as_nanos()
    };
    let (text, noon) = (plain().timestamp("v"), 1_735_732_800_000_000_000);
    for spelling in
        ["T13:00:00+0100", " 12:00:00+00", "T12:00Z", " 12:00:00 UTC", " 07:00:00 -0500"]
    {
        assert_eq!(instant(&text, &format!("\"2025-01-01{spelling}\"")), noon, "{spelling}");
    }
    assert_eq!(instant(&text, r#""2025-01-01""#), noon - 12 * 3_600_000_000_000);
    assert_eq!(instant(&plain().timestamp_in("v", TimeUnit::Millis), "1735732800000"), noon);
    let seconds = plain().timestamp_in("v", TimeUnit::Seconds);
    assert_eq!(instant(&seconds, "1735732800.000000001"), noon + 1);
    assert_text_refused(&seconds, "1735732800000", "out of range");
    assert_text_refused(&text, "1735732800", "`timestamp_in`");

    let local = r#""2025-01-01 13:00:00""#;
    assert_text_refused(&text, local, "`zone`");
    assert_text_refused(&text.clone().zone("Mars/Olympus"), local, "not a known zone");
    assert_eq!(instant(&text.clone().zone("+01:00"), local), noon);
    let berlin = text.clone().zone("Europe/Berlin");
    assert_eq!(instant(&berlin, local), noon);
    assert_text_refused(&berlin, r#""2025-10-26 02:30:00""#, "twice");
    assert_text_refused(&berlin, r#""2025-03-30 02:30:00""#, "skipped");
    assert_text_refused(&berlin, r#""01/01/2025 13:00""#, "`time_pattern`");
    assert_eq!(instant(&berlin.time_pattern("%d/%m/%Y %H:%M"), r#""01/01/2025 13:00""#), noon);

    let micros = text.column("v", SqlType::TIMESTAMP);
    assert_eq!(
        stored(&micros, r#""2025-01-01T12:00:00Z""#),
        "TIMESTAMP 2025-01-01T12:00:00.000000Z"
    );
    assert_text_refused(&micros, r#""2025-01-01T12:00:00.000000001Z""#, "nanoseconds");
}

#[test]
fn text_that_is_no_object_costs_only_itself() {
    let deep = |open: &str, close: &str| {
        format!(r#"{{"v":{}1{}}}"#, open.repeat(100_000), close.repeat(100_000))
    };
    let (lists, objects) = (deep("[", "]"), deep(r#"{"k":"#, "}"));
    let mut buffer = Buffer::new();
    let texts = [
        "",
        "1",
        "[]",
        r#"{"a":1"#,
        r#"{"a":1} x"#,
        r#"{"a":"\ud800"}"#,
        r#"{"a":1,"a":2}"#,
        &lists,
        &objects,
    ];
    for json in texts.map(str::as_bytes).into_iter().chain([&b"{\"a\":\"\xff\"}"[..]]) {
        let error = buffer.write(&plain().record_json(json)).unwrap_err();
        assert_eq!((error.kind(), buffer.pending().rows), (ErrorKind::InvalidRow, 0), "{error}");
    }
}
