//! What rows become, and which cannot become anything.

use std::net::Ipv4Addr;

use qwp_sender::{Array, Batch, ColumnValue, Date, Decimal, GeoHash, Uuid};

use super::*;

fn offering(versions: &[u8]) -> Receiver {
    Receiver::builder(Scheme::Http).ilp_versions(versions).start().unwrap()
}

#[test]
fn lines_are_in_the_highest_common_version() {
    let old = &b"t,s=x v=1.5,g=\"z8\",d=2000t 7000\n"[..];
    let new = b"t,s=x v==\x10\0\0\0\0\0\0\xF8\x3F,g=\"z8\",d=2000t 7t\n";
    let cases: [(&[u8], _, _); 4] = [
        (&[], "", old),
        (&[1], "", old),
        (&[1, 2, 9], "", new),
        (&[1, 2], "protocol_version=1;", old),
    ];
    for (versions, keys, line) in cases {
        let receiver = offering(versions);
        let mut sender = connect(&receiver, keys);
        let row = sender.table("t").column("v", 1.5).column("g", GeoHash::new(0b111_1101, 7));
        row.column("d", Date::from_millis(2))
            .symbol("s", "x")
            .at(Timestamp::from_micros(7))
            .unwrap();
        settle(&mut sender).unwrap();
        assert_eq!(receiver.messages(), [line], "{versions:?}");
    }
    let error = Sender::connect(offering(&[9]).conf()).map(drop).unwrap_err();
    assert!(error.to_string().contains("no ILP version"), "{error}");
}

#[test]
fn a_value_that_reads_as_null_is_left_out_or_spelt_as_null() {
    /// Checks the line of `value` beside another value, and that of `value` alone.
    #[track_caller]
    fn check(version: u8, value: impl ColumnValue, is_left_out: bool, spelt: &str) {
        let receiver = offering(&[version]);
        let mut sender = connect(&receiver, "");
        sender.table("t").column("v", &value).column("n", 1i64).at_now().unwrap();
        sender.table("t").column("v", &value).at_now().unwrap();
        settle(&mut sender).unwrap();
        let beside = if is_left_out { String::new() } else { format!("v={spelt},") };
        let lines = String::from_utf8(receiver.messages().concat()).unwrap();
        assert_eq!(lines, format!("t {beside}n=1i\nt v={spelt}\n"), "version {version}");
    }
    let min = |suffix| format!("{}{suffix}", i64::MIN);
    for version in 1..=3 {
        check(version, i32::MIN, true, &min('i'));
        check(version, i64::MIN, true, &min('i'));
        check(version, '\0', true, "\"\0\"");
        check(version, Ipv4Addr::UNSPECIFIED, true, "\"0.0.0.0\"");
        let uuid = Uuid::from_u128(1 << 127 | 1 << 63);
        check(version, uuid, true, "\"80000000-0000-0000-8000-000000000000\"");
        check(version, i64::from(i32::MIN), false, "-2147483648i");
        check(version, Date::from_millis(i64::MIN), false, &min('t'));
        check(version, Timestamp::from_micros(i64::MIN), false, &min('t'));
        let unit = if version == 1 { 't' } else { 'n' };
        check(version, Timestamp::from_nanos(i64::MIN), false, &min(unit));
    }
}

#[test]
fn no_text_ends_a_field_or_a_line() {
    let receiver = Receiver::http();
    let mut sender = connect(&receiver, "");
    let text = "a b,c=d\\\n\r\0\"é\\";
    sender.table("t =").symbol("s =", text).column("v =", text).at_now().unwrap();
    settle(&mut sender).unwrap();
    let [row] = &receiver.rows()[..] else { panic!("not one row") };
    let cells =
        [("s =".into(), Value::Symbol(text.into())), ("v =".into(), Value::Text(text.into()))];
    assert_eq!((&*row.table, &row.cells[..]), ("t =", &cells[..]));
}

#[test]
fn what_ilp_cannot_carry_is_refused_at_once() {
    #[track_caller]
    fn refused(sender: &mut Sender, value: impl ColumnValue, words: &str) {
        let error = sender.table("t").column("v", value).at(Timestamp::from_micros(1)).unwrap_err();
        assert_eq!((error.kind(), error.table()), (ErrorKind::InvalidRow, Some("t")));
        assert!(error.to_string().contains(words), "{error}");
    }
    let receiver = offering(&[1]);
    let sender = &mut connect(&receiver, "");
    write(sender, 0..1);
    refused(sender, &b"bytes"[..], "column \"v\": ILP cannot carry a binary");
    refused(sender, 'é', "non-ASCII");
    // Also in a column that has values, and behind a rollback that took another column away.
    sender.table("chars").column("v", 'e').at_now().unwrap();
    sender.table("chars").column("new", 1).cancel();
    sender.table("chars").column("v", 'é').at_now().unwrap_err();
    sender.clear_table("chars");
    refused(sender, None::<i64>, "no value");
    refused(sender, Date::from_millis(i64::MAX), "a date");
    refused(sender, Array::new(&[1], &[1.0]), "version 2");
    refused(sender, Timestamp::from_nanos(1), "version 2");
    refused(sender, Decimal::from_i64(1, 0), "version 3");
    sender.table("t").column("n", 1i64).at(Timestamp::from_micros(1 << 57)).unwrap_err();
    sender.write_batch(&Batch::new("t").column("c", &['a', 'é'][..])).unwrap_err();
    send(sender, 1..2).unwrap();
    assert_numbers(&receiver, 0..2);
}

#[test]
fn a_spool_drains_under_the_other_scheme_but_for_what_ilp_cannot_carry() {
    let (ws, http, spool) = (Receiver::ws(), Receiver::http(), tempfile::tempdir().unwrap());
    let keys = format!("initial_connect_retry=async;sf_dir={};", spool.path().display());
    ws.down();
    let mut sender = connect(&ws, &keys);
    write(&mut sender, 0..3);
    sender.table("t").column("blob", &b"x"[..]).at_now().unwrap();
    write(&mut sender, 3..6);
    sender.flush().unwrap();
    drop(sender);

    let mut sender = connect(&http, &keys);
    let error = settle(&mut sender).unwrap_err();
    assert_eq!(
        (error.kind(), error.rows(), error.column()),
        (ErrorKind::SetAside, Some(1), Some("blob"))
    );
    assert_numbers(&http, 0..6);
    http.down();
    write(&mut sender, 6..9);
    sender.flush().unwrap();
    drop(sender);

    ws.up();
    settle(&mut connect(&ws, &keys)).unwrap();
    assert_numbers(&ws, 6..9);
}

#[test]
fn waiting_frames_share_a_request_of_bounded_size() {
    let receiver = Receiver::http();
    receiver.once(When::message(), Fault::HoldAcks);
    let mut sender = connect(&receiver, "auto_flush_rows=1;");
    write(&mut sender, 0..1);
    receiver.wait_for_messages(1);
    let array = [0.5; 11_000];
    (0..100).for_each(|_| sender.table("t").column("array", &array[..]).at_now().unwrap());
    receiver.heal();
    settle(&mut sender).unwrap();
    let sizes: Vec<_> = receiver.messages().iter().map(Vec::len).collect();
    assert!(sizes.len() == 3 && sizes[1] <= 8 << 20, "{sizes:?}");
    assert_eq!(receiver.row_count(), 101);
}

#[test]
fn a_transaction_is_one_request() {
    let receiver = Receiver::http();
    let mut sender = connect(&receiver, "transaction=on;auto_flush_rows=2;");
    send(&mut sender, 0..9).unwrap();
    assert_eq!(receiver.messages().len(), 1);
    assert_numbers(&receiver, 0..9);
}
