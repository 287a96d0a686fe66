//! Each rule that the decoder enforces, beside the nearest bytes that keep it.

use qwp_protocol::DecodeError::{self, *};
use qwp_protocol::names::NameError;
use qwp_protocol::{Message, Value};

use crate::{hex, reencode, rows_of};

fn message(flags: u8, blocks: u8, body: &str) -> Vec<u8> {
    let body = hex(body);
    [b"QWP1\x01", &[flags, blocks, 0][..], &(body.len() as u32).to_le_bytes(), &body].concat()
}

/// A message with table `t`, whose one column `c` has type `ty` and these bytes.
fn column(flags: u8, rows: u8, ty: &str, data: &str) -> Vec<u8> {
    message(flags, 1, &format!("0174 {rows:02x} 01 0163 {ty} {data}"))
}

fn error(bytes: &[u8]) -> Option<DecodeError> {
    Message::decode(bytes, 0).err()
}

#[test]
fn the_header_is_checked() {
    let good = message(0x0D, 0, "0000");
    assert_eq!(error(&good), None);
    for (index, byte, expected) in [
        (3, b'2', Invalid("magic number")),
        (4, 2, Invalid("version")),
        (5, 0x0F, Invalid("flags")),
        (5, 0x1D, Invalid("flags")),
        (5, 0x05, Invalid("bytes after the end")),
        (6, 1, Truncated),
        (8, 1, Invalid("message length")),
        (8, 3, Invalid("message length")),
    ] {
        let mut bytes = good.clone();
        bytes[index] = byte;
        assert_eq!(error(&bytes), Some(expected));
    }
}

#[test]
fn the_dictionary_section_is_checked() {
    let decode = |body, known| Message::decode(&message(0x08, 0, body), known).err();
    assert_eq!(decode("02 00", 2), None);
    assert_eq!(decode("01 00", 2), None);
    assert_eq!(decode("03 00", 2), Some(DictionaryGap { start: 3, known: 2 }));
    assert_eq!(decode("00 01 01FF", 0), Some(Invalid("UTF-8")));
    assert_eq!(decode("FF887A 01 00", 2_000_000), None);
    assert_eq!(decode("80897A 01 00", 2_000_000), Some(Invalid("dictionary size")));
    assert_eq!(decode("8080808010 00", 0), Some(Invalid("dictionary start")));

    let using = |id| {
        Message::decode(&message(0x08, 1, &format!("0101 0161 0174 0101 016309 00 {id}")), 3).err()
    };
    assert_eq!((using("02"), using("03")), (None, Some(Invalid("symbol id"))));
}

#[test]
fn the_head_of_a_block_is_checked() {
    for (body, expected) in [
        ("0174 C0843D 00", None),
        ("0174 C1843D 00", Some(Invalid("row count"))),
        ("0174 00 8010", Some(Truncated)),
        ("0174 00 8110", Some(Invalid("column count"))),
        ("00 00 00", Some(TableName("".into(), NameError::Empty))),
        ("012F 00 00", Some(TableName("/".into(), NameError::Forbidden('/')))),
        ("0174 00 01 012D05 00", Some(ColumnName("-".into(), NameError::Forbidden('-')))),
        ("0174 00 01 0010 00", None),
        ("0174 00 01 0005 00", Some(ColumnName("".into(), NameError::Empty))),
        ("0174 00 02 000A 0010 00 00", Some(RepeatedColumn("".into()))),
        ("0174 00 02 02C3A905 02C38905 00 00", Some(RepeatedColumn("É".into()))),
        ("0174 00 01 016308 00", Some(Invalid("column type"))),
        ("0174 00 01 016312 00", Some(Invalid("column type"))),
    ] {
        assert_eq!(error(&message(0, 1, body)), expected, "{body}");
    }
}

#[test]
fn column_data_is_checked() {
    let seed = "0000000000000000 0000000000000000";
    let ranked = |rank: usize| format!("00 {rank:02x} {}", "00000000".repeat(rank));
    for (rows, ty, good, bad, what) in [
        (1, "05", "07 01", "01 03", "spare bits"),
        (1, "01", "00 01", "00 02", "spare bits"),
        (1, "09", "00 01 0161 00", "00 01 0161 01", "symbol id"),
        (0, "09", "00 00", "00 81897A", "dictionary size"),
        (0, "0A", "00 00", "00 02", "timestamp encoding"),
        (3, "10", &format!("00 01 {seed} 00"), &format!("00 01 {seed} 02"), "Gorilla stream"),
        (0, "0F", "00 00000000", "00 01000000", "first offset"),
        (
            2,
            "17",
            "00 00000000 01000000 01000000 FF",
            "00 00000000 02000000 01000000 FF",
            "offsets",
        ),
        (1, "0F", "00 00000000 01000000 7F", "00 00000000 01000000 FF", "UTF-8"),
        (
            2,
            "0F",
            "00 00000000 02000000 02000000 C3A9",
            "00 00000000 01000000 02000000 C3A9",
            "UTF-8",
        ),
        (0, "13", "00 12", "00 13", "decimal scale"),
        (0, "14", "00 26", "00 27", "decimal scale"),
        (0, "15", "00 4C", "00 4D", "decimal scale"),
        (0, "0E", "00 01", "00 00", "geohash precision"),
        (0, "0E", "00 3C", "00 3D", "geohash precision"),
        (1, "0E", "00 05 1F", "00 05 20", "geohash"),
        (1, "0E", "00 05 FF", "01 00 05 FF", "geohash"),
        (1, "11", &ranked(1), &ranked(0).replace("00 00", "00 00 0000000000000000"), "array rank"),
        (1, "11", &ranked(32), &ranked(33), "array rank"),
        (
            2,
            "11",
            "00 01 00000000 01 00000000",
            "00 01 00000000 02 00000000 00000000",
            "array rank",
        ),
        (1, "11", "00 02 00000000 FFFFFF7F", "00 02 00000000 FFFFFFFF", "array shape"),
        (1, "11", "00 02 00000100 00000000", "00 02 00000100 00800000", "array shape"),
    ] {
        assert_eq!(error(&column(0x04, rows, ty, good)), None, "{ty} {good}");
        assert_eq!(error(&column(0x04, rows, ty, bad)), Some(Invalid(what)), "{ty} {bad}");
    }
}

#[test]
fn a_date_has_no_encoding_byte() {
    assert_eq!(error(&column(0x04, 1, "0B", "00 0100000000000000")), None);
}

#[test]
fn a_geohash_of_all_ones_is_null_only_without_a_bitmap() {
    for (data, expected) in
        [("00 08 07 FF 09", [Some(7), None, Some(9)]), ("01 00 08 07 FF 09", [7, 255, 9].map(Some))]
    {
        let bytes = column(0, 3, "0E", data);
        let message = Message::decode(&bytes, 0).unwrap();
        let hashes = message.rows().map(|row| match row.get("c") {
            Some(Value::GeoHash(hash)) => Some(hash.value()),
            _ => None,
        });
        assert_eq!(Vec::from_iter(hashes), expected);
        assert_eq!(rows_of(&reencode(&message)), rows_of(&bytes));
    }
}
