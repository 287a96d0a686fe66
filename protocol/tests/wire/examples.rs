//! Messages and responses that are worked out from the format's rules, byte for byte.

use qwp_protocol::{
    Block, Column, ColumnType, Decimal, Flags, Kind, Message, Response, Status, Timestamp, Value,
};

use crate::model::column;
use crate::{encode_message, hex, reencode};

/// Encodes `columns` to exactly `bytes`, and decodes those to `rows`.
fn check(bytes: &str, flags: Flags, columns: Vec<Column<'_>>, rows: &[&str]) {
    let (bytes, block) = (hex(bytes), Block { table: "t", rows: rows.len(), columns });
    assert_eq!(encode_message(flags, &["a", "b"], &[block]), bytes);

    let message = Message::decode(&bytes, 0).unwrap();
    let decoded = message.rows().map(|row| {
        let cells = row.cells.iter().map(|(name, value)| format!("{name}={value}"));
        Vec::from_iter(cells.chain(row.at.map(|time| time.ticks().to_string()))).join(" ")
    });
    assert_eq!(Vec::from_iter(decoded), rows);
    assert_eq!(reencode(&message), bytes);
}

fn symbols(texts: &[&'static str]) -> Column<'static> {
    let cells = Vec::from_iter(texts.iter().map(|&text| Some(Value::Symbol(text.into()))));
    column("s", Kind::of(ColumnType::Symbol), &cells, &["a", "b"])
}

fn times(micros: &[i64]) -> Column<'static> {
    let cells =
        Vec::from_iter(micros.iter().map(|&it| Some(Value::Timestamp(Timestamp::from_micros(it)))));
    column("", Kind::of(ColumnType::Timestamp), &cells, &[])
}

#[test]
fn a_websocket_message() {
    let bytes = "
        51 57 50 31 01 08 01 00 41 00 00 00  # a dictionary section, 1 table, 65 bytes
        00 02 01 61 01 62                    # ids from 0: a, b
        01 74 03 03                          # t, 3 rows, 3 columns
        01 73 09 01 76 07 00 0A              # s SYMBOL, v DOUBLE, designated
        00 00 01 00                          # s: no bitmap; ids 0 1 0
        01 02                                # v: row 1 is null
        00 00 00 00 00 00 F8 3F 00 00 00 00 00 00 00 40
        00                                   # time: no bitmap
        E8 03 00 00 00 00 00 00 D0 07 00 00 00 00 00 00 B8 0B 00 00 00 00 00 00";
    let doubles = [Some(Value::F64(1.5)), None, Some(Value::F64(2.0))];
    let columns = vec![
        symbols(&["a", "b", "a"]),
        column("v", Kind::of(ColumnType::Double), &doubles, &[]),
        times(&[1000, 2000, 3000]),
    ];
    let flags = Flags { delta_dictionary: true, ..Flags::default() };
    check(bytes, flags, columns, &["s=a v=1.5 1000", "s=b 2000", "s=a v=2.0 3000"]);
}

#[test]
fn a_gorilla_column_with_each_bucket() {
    let bytes = "
        51 57 50 31 01 04 01 00 22 00 00 00  01 74 07 01 00 0A
        00 01                                # no bitmap, Gorilla
        E8 03 00 00 00 00 00 00 D0 07 00 00 00 00 00 00
        FA 8F CC 61 F0 83 1A 06 00 00";
    let columns = vec![times(&[1000, 2000, 3000, 3999, 5098, 5197, 105296])];
    let flags = Flags { gorilla: true, ..Flags::default() };
    check(bytes, flags, columns, &["1000", "2000", "3000", "3999", "5098", "5197", "105296"]);
}

#[test]
fn a_datagram() {
    let bytes = "
        51 57 50 31 01 00 01 00 31 00 00 00  # no flags, 1 table, 49 bytes
        01 74 02 03
        01 73 09 01 6D 0F 01 70 13           # s SYMBOL, m VARCHAR, p DECIMAL64
        00 01 01 61 00 00                    # s: dictionary [a]; indexes 0 0
        01 02 00 00 00 00 02 00 00 00 68 69  # m: row 1 is null; offsets 0, 2
        00 02                                # p: no bitmap, scale 2
        D2 04 00 00 00 00 00 00 FB FF FF FF FF FF FF FF";
    let prices = [1234, -5].map(|it| Some(Value::Decimal(Decimal::from_i64(it, 2))));
    let columns = vec![
        Column { dictionary: Some(vec!["a"].into()), ..symbols(&["a", "a"]) },
        column("m", Kind::of(ColumnType::Varchar), &[Some(Value::Text("hi".into())), None], &[]),
        column("p", Kind { ty: ColumnType::Decimal64, param: 2 }, &prices, &[]),
    ];
    check(bytes, Flags::default(), columns, &["s=a m=hi p=12.34", "s=a p=-0.05"]);
}

#[test]
fn an_address_and_bytes() {
    let bytes = "
        51 57 50 31 01 00 01 00 1A 00 00 00  01 74 01 02 01 69 18 01 62 17
        00 04 03 02 01                       # i: 1.2.3.4
        00 00 00 00 00 02 00 00 00 FF 00     # b: offsets 0, 2";
    let columns = vec![
        column("i", Kind::of(ColumnType::Ipv4), &[Some(Value::Ipv4([1, 2, 3, 4].into()))], &[]),
        column("b", Kind::of(ColumnType::Binary), &[Some(Value::Binary(b"\xFF\0".into()))], &[]),
    ];
    check(bytes, Flags::default(), columns, &["i=1.2.3.4 b=ff00"]);
}

#[test]
fn responses() {
    let error = |status, sequence| Response::Error { status, sequence, text: "no".into() };
    for (bytes, response) in [
        (
            "00 0000000000000000 0100 0100 74 0700000000000000",
            Response::Ok { sequence: 0, tables: vec![("t", 7)] },
        ),
        ("02 0100 0100 74 0700000000000000", Response::Durable { tables: vec![("t", 7)] }),
        ("03 0201000000000000 0200 6E6F", error(Status::SCHEMA_MISMATCH, 258)),
        ("7F FFFFFFFFFFFFFFFF 0200 6E6F", error(Status(0x7F), -1)),
    ] {
        let (bytes, mut encoded) = (hex(bytes), Vec::new());
        response.encode(&mut encoded);
        assert_eq!((Response::decode(&bytes), encoded), (Ok(response), bytes.clone()));
        assert!((0..bytes.len()).all(|len| Response::decode(&bytes[..len]).is_err()));
        assert!(Response::decode(&[&bytes[..], &[0]].concat()).is_err());
    }
}

#[test]
fn a_durable_ack_has_a_tier() {
    use qwp_protocol::Tier;

    for (status, tier) in [("02", Tier::Replicated), ("0E", Tier::Local)] {
        let (bytes, mut encoded) =
            (hex(&format!("{status} 0100 0100 74 0700000000000000")), vec![]);
        tier.encode(&[("t", 7)], &mut encoded);
        assert_eq!((Tier::of(&bytes), &encoded), (Some(tier), &bytes));
        assert_eq!(Response::decode(&bytes), Ok(Response::Durable { tables: vec![("t", 7)] }));
    }
    assert_eq!(Tier::of(&hex("00 0000000000000000 0000")), None);
}

#[test]
fn an_error_text_keeps_to_its_limit() {
    let error = |text: String| Response::Error {
        status: Status::WRITE_ERROR,
        sequence: 0,
        text: text.into(),
    };
    let mut bytes = Vec::new();
    error("€".repeat(400)).encode(&mut bytes);
    assert_eq!(Response::decode(&bytes), Ok(error("€".repeat(341))));

    let too_long = [hex("09 0000000000000000 0104"), vec![b'a'; 1025]].concat();
    assert!(Response::decode(&too_long).is_err());
    assert_eq!(
        Response::decode(&hex("09 0000000000000000 0200 61E2")),
        Ok(error("a\u{fffd}".into()))
    );
}
