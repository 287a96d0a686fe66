//! What becomes of messages: acks, dictionaries, types and groups.

use qwp_protocol::limits::MAX_TABLES;
use qwp_testkit::ColumnType::{self, *};
use qwp_testkit::{Kind, Receiver, Scheme, Status};

use crate::client::*;

#[test]
fn acks_are_cumulative_and_coalesced() {
    let receiver = Receiver::ws();
    let mut ws = Ws::connect(&receiver);
    assert_eq!(ws.send((0..20).map(numbered)).settle(), ["ok 7 t=8", "ok 15 t=16", "ok 19 t=20"]);
    let two_tables = message(0, &[&long("u", 20), &long("T", 21), &long("t", 22)]);
    assert_eq!(ws.send([two_tables]).next(), "ok 20 t=21 u=1");
    assert_eq!(numbers(&receiver), Vec::from_iter(0..23));
    assert_eq!(receiver.violations(), [""; 0]);
}

#[test]
fn a_refusal_rolls_back_the_message_and_silences_the_connection() {
    let receiver = Receiver::ws();
    let conflict = block("T", &[("V", Uuid, &[1; 16])]);
    let messages = [numbered(1), message(0, &[&long("u", 2), &conflict]), numbered(3)];
    assert_eq!(Ws::connect(&receiver).send(messages).settle(), ["ok 0 t=1", "SCHEMA_MISMATCH 1"]);
    assert_eq!((numbers(&receiver), receiver.messages().len()), (vec![1], 3));

    let in_new_table = message(0, &[&block("u", &[("v", Uuid, &[1; 16])])]);
    assert!(Ws::connect(&receiver).refusal_of(in_new_table).is_some(), "the created column stays");
    assert_eq!(receiver.violations(), [""; 0]);
}

#[test]
fn the_dictionary_appends_overwrites_and_starts_anew() {
    let receiver = Receiver::ws();
    let using =
        |section: &[u8], id: u8| message(DELTA, &[section, &block("t", &[("s", Symbol, &[id])])]);
    let catch_up = message(DELTA, &[b"\0\x02\x01a\x01b"]);
    let mut ws = Ws::connect(&receiver);
    ws.send([
        catch_up,
        using(b"\x02\0", 1),
        using(b"\x01\x02\x01c\x01d", 1),
        using(b"\0\x01\x01e", 2),
    ]);
    assert_eq!(ws.settle(), ["ok 3 t=3"]);
    let symbols = receiver.rows().into_iter().map(|row| row.cells[0].1.to_string());
    assert_eq!(symbols.collect::<String>(), "bcd");
    assert_eq!(ws.refusal_of(using(b"\x04\0", 0)), Some(Status::DICTIONARY_GAP));
    assert_eq!(Ws::connect(&receiver).refusal_of(using(b"\0\0", 0)), Some(Status::PARSE_ERROR));
}

#[test]
fn what_a_client_should_have_caught_is_a_violation() {
    let receiver = Receiver::ws();
    let at = |ty, ticks: i64| block("t", &[("", ty, &ticks.to_le_bytes())]);
    let cases = [
        (long("a/b", 1), Status::INTERNAL_ERROR),
        (block("t", &[("a.b", Byte, &[1])]), Status::SCHEMA_MISMATCH),
        (block("t", &[("é", Byte, &[1]), ("É", Byte, &[1])]), Status::PARSE_ERROR),
        (
            block("t", &[("", Timestamp, &[0; 8]), ("Timestamp", Timestamp, &[0; 8])]),
            Status::SCHEMA_MISMATCH,
        ),
        (block("new", &[("Timestamp", Timestamp, &[0; 8])]), Status::SCHEMA_MISMATCH),
        (block("new", &[("timestamp", Byte, &[1])]), Status::SCHEMA_MISMATCH),
        (block("t", &[]), Status::PARSE_ERROR),
        (at(Timestamp, -1), Status::SCHEMA_MISMATCH),
        (at(Timestamp, i64::MIN), Status::SCHEMA_MISMATCH),
        (at(Timestamp, 253_402_300_800_000_000), Status::SCHEMA_MISMATCH),
    ];
    for (index, (block, status)) in cases.into_iter().enumerate() {
        assert_eq!(
            Ws::connect(&receiver).refusal_of(message(0, &[&block])),
            Some(status),
            "{index}"
        );
        assert_eq!(receiver.violations().len(), index + 1);
    }
    assert_eq!(receiver.row_count(), 0);
}

#[test]
fn a_designated_time_must_fit_the_unit_of_its_table() {
    let receiver = Receiver::ws();
    receiver.create_column("nanos", "timestamp", Kind::of(TimestampNanos));
    let year_2300 = |table| {
        message(0, &[&block(table, &[("", Timestamp, &10_413_792_000_000_000i64.to_le_bytes())])])
    };
    let mut ws = Ws::connect(&receiver);
    assert_eq!(ws.refusal_of(year_2300("micros")), None);
    assert_eq!(ws.refusal_of(year_2300("nanos")), Some(Status::SCHEMA_MISMATCH));
}

#[test]
fn values_convert_as_on_the_server() {
    let text = |text: &str| [&[0; 4], &(text.len() as u32).to_le_bytes(), text.as_bytes()].concat();
    let (long, double) = (|it: i64| it.to_le_bytes().to_vec(), |it: f64| it.to_le_bytes().to_vec());
    let cases: &[(ColumnType, Vec<u8>, ColumnType, u8, bool)] = &[
        (Boolean, vec![1], Double, 0, true),
        (Boolean, vec![1], Symbol, 0, false),
        (Long, long(127), Byte, 0, true),
        (Long, long(128), Byte, 0, false),
        (Long, long(i64::MIN), Byte, 0, true),
        (Long, long(5), Date, 0, true),
        (Long, long(5), Ipv4, 0, false),
        (Int, vec![1; 4], Ipv4, 0, true),
        (Long, long(100), Decimal64, 16, false),
        (Double, double(2.0), Long, 0, true),
        (Double, double(2.5), Long, 0, false),
        (Double, double(2.25), Decimal64, 2, true),
        (Double, double(2.25), Decimal64, 1, false),
        (Double, double(2.0), Timestamp, 0, false),
        (Varchar, text("12"), Long, 0, true),
        (Varchar, text("twelve"), Long, 0, false),
        (Varchar, text("1.2.3.4"), Ipv4, 0, false),
        (Varchar, text("u33d"), GeoHash, 20, true),
        (Varchar, text("u33"), GeoHash, 20, false),
        (Varchar, text("2024-01-02T03:04:05Z"), Timestamp, 0, true),
        (Varchar, text("123e4567-e89b-12d3-a456-426614174000"), Uuid, 0, true),
        (Varchar, text("123e4567"), Uuid, 0, false),
        (Symbol, b"\x01\x011\0".to_vec(), Varchar, 0, true),
        (Symbol, b"\x01\x011\0".to_vec(), Long, 0, false),
        (Timestamp, long(5), TimestampNanos, 0, true),
        (Timestamp, long(i64::MAX), TimestampNanos, 0, false),
        (Date, long(5), Timestamp, 0, false),
        (GeoHash, vec![5, 1], GeoHash, 5, true),
        (GeoHash, vec![5, 1], GeoHash, 4, false),
        (Decimal64, [vec![2], long(150)].concat(), Decimal128, 1, true),
        (Decimal64, [vec![2], long(155)].concat(), Decimal128, 1, false),
        (DoubleArray, vec![1, 0, 0, 0, 0], DoubleArray, 1, true),
        (DoubleArray, vec![1, 0, 0, 0, 0], DoubleArray, 2, false),
        (Binary, text("x"), Varchar, 0, false),
    ];
    let receiver = Receiver::ws();
    for (index, (from, bytes, ty, param, converts)) in cases.iter().enumerate() {
        let name = format!("c{index}");
        receiver.create_column("t", &name, Kind { ty: *ty, param: *param });
        let refusal =
            Ws::connect(&receiver).refusal_of(message(0, &[&block("t", &[(&name, *from, bytes)])]));
        assert_eq!(
            refusal,
            (!converts).then_some(Status::SCHEMA_MISMATCH),
            "{from} {bytes:?} to {ty}"
        );
    }
}

#[test]
fn a_connection_takes_only_so_many_tables() {
    let receiver = Receiver::ws();
    let blocks: Vec<_> = (0..MAX_TABLES).map(|index| long(&format!("t{index}"), 1)).collect();
    let mut ws = Ws::connect(&receiver);
    assert_eq!(ws.refusal_of(message(0, &Vec::from_iter(blocks.iter().map(Vec::as_slice)))), None);
    assert_eq!(ws.refusal_of(numbered(1)), Some(Status::WRITE_ERROR));
}

#[test]
fn a_deferred_group_commits_whole_or_not_at_all() {
    let receiver = Receiver::ws();
    let deferred = |value| message(DEFER, &[&long("t", value)]);
    let mut ws = Ws::connect(&receiver);
    assert_eq!(ws.send([deferred(1), deferred(2)]).settle(), [""; 0]);
    assert_eq!(receiver.row_count(), 0);
    assert_eq!(ws.send([message(0, &[]), numbered(3)]).settle(), ["ok 2 t=1", "ok 3 t=2"]);
    assert_eq!(ws.send([deferred(4), vec![0], numbered(5)]).settle(), ["PARSE_ERROR 5"]);
    Ws::connect(&receiver).send([deferred(6)]).settle();
    Ws::connect(&receiver).send([numbered(7)]).settle();
    assert_eq!(numbers(&receiver), [1, 2, 3, 7]);
}

#[test]
fn a_table_at_the_row_cap_is_committed_inside_its_group() {
    let receiver = Receiver::builder(Scheme::Ws).on_row(drop).start().unwrap();
    let million_nulls = [&b"\x03big\xC0\x84\x3D\x01\x01v\x05\x01"[..], &[0xFF; 125_000]].concat();
    let mut ws = Ws::connect(&receiver);
    ws.send([message(DEFER, &[&long("t", 1), &million_nulls])]).settle();
    assert_eq!(receiver.row_count(), 1_000_000);
    assert_eq!(ws.send([message(0, &[])]).next(), "ok 1 big=1 t=1");
}

#[test]
fn durable_acks_come_only_in_reaction_to_input() {
    let receiver = Receiver::builder(Scheme::Ws).durable_acks().start().unwrap();
    assert!(!upgrade_with(&receiver, "A: b").contains("Durable"));
    let mut ws = Ws::connect(&receiver);
    assert_eq!(ws.send([numbered(1)]).next(), "ok 0 t=1");
    receiver.disconnect();
    assert_eq!(ws.next(), "end");

    let mut ws = Ws::connect(&receiver);
    assert_eq!(ws.send([numbered(2)]).next(), "ok 0 t=2");
    assert_eq!(ws.settle(), ["durable t=2"]);
    assert_eq!(ws.settle(), [""; 0]);
}
