//! Single values: their text, their ranges and their nulls.

use std::fmt::Display;
use std::time::{Duration, UNIX_EPOCH};

use qwp_protocol::{Array, Date, Decimal, GeoHash, Status, Timestamp, Uuid, Value, varint};

#[test]
fn values_print_in_their_usual_spelling() {
    let cases: &[(&dyn Display, &str)] = &[
        (&Timestamp::from_micros(0), "1970-01-01T00:00:00.000000Z"),
        (&Timestamp::from_micros(-1), "1969-12-31T23:59:59.999999Z"),
        (&Timestamp::from_micros(253_402_300_799_999_999), "9999-12-31T23:59:59.999999Z"),
        (&Timestamp::from_nanos(i64::MAX), "2262-04-11T23:47:16.854775807Z"),
        (&Timestamp::from_nanos(i64::MIN), "1677-09-21T00:12:43.145224192Z"),
        (&Date::from_millis(951_782_400_000), "2000-02-29T00:00:00.000Z"),
        (&Date::from_millis(4_107_542_400_000), "2100-03-01T00:00:00.000Z"),
        (&Date::from_millis(i64::MAX), "292278994-08-17T07:12:55.807Z"),
        (&Uuid::from_u128(0xab << 64 | 1), "00000000-0000-00ab-0000-000000000001"),
        (&GeoHash::new(0b11010_00011_00011_01100, 20), "u33d"),
        (&GeoHash::new(0b0101, 7), "##0000101"),
        (&Decimal::from_i64(-5, 2), "-0.05"),
        (&Decimal::from_i64(0, 0), "0"),
        (&Decimal::from_i64(1500, 3), "1.500"),
        (&Decimal::from_i128(i128::MIN, 38), "-1.70141183460469231731687303715884105728"),
        (&Array::new(&[2, 1], &[1.0, f64::NAN]), "[[1.0],[NaN]]"),
        (&Array::new(&[3, 0], &[]), "[]"),
        (&Value::F32(0.1), "0.1"),
        (&Value::F64(2.0), "2.0"),
        (&Status::DICTIONARY_GAP, "DICTIONARY_GAP"),
        (&Status(0x0A), "status 0x0a"),
    ];
    cases.iter().for_each(|(value, text)| assert_eq!(value.to_string(), *text));
}

#[test]
fn a_designated_time_has_a_range_for_each_unit() {
    let micros =
        [-1, 0, 253_402_300_799_999_999, 253_402_300_800_000_000].map(Timestamp::from_micros);
    let nanos =
        [-1, 0, 9_214_646_399_999_999_999, 9_214_646_400_000_000_000].map(Timestamp::from_nanos);
    for times in [micros, nanos] {
        assert_eq!(times.map(Timestamp::can_be_designated), [false, true, true, false]);
    }
}

#[test]
fn times_round_down() {
    assert_eq!(Timestamp::from_nanos(-1).as_micros(), -1);
    assert_eq!(Timestamp::from(UNIX_EPOCH - Duration::from_nanos(100)), Timestamp::from_micros(-1));
    assert_eq!(Timestamp::from(UNIX_EPOCH + Duration::from_nanos(1900)), Timestamp::from_micros(1));
}

#[test]
fn a_decimal_keeps_to_its_precision() {
    let nines = 10i64.pow(18) - 1;
    assert!(
        Decimal::from_i64(-nines, 18).fits() && Decimal::from_i128(10i128.pow(38) - 1, 0).fits()
    );
    assert!(!Decimal::from_i64(nines + 1, 0).fits() && !Decimal::from_i64(1, 19).fits());
    assert!(!Decimal::from_i128(-10i128.pow(38), 0).fits());

    assert_eq!(Decimal::from_i64(-15, 1).with_larger_scale(3), Some(Decimal::from_i64(-1500, 3)));
    assert_eq!(
        [0, 18, 255].map(|scale| Decimal::from_i64(15, 1).with_larger_scale(scale)),
        [None; 3]
    );
    let minus_one = Decimal::from_le_bytes([0xFF; 32], 0);
    assert_eq!([75, 76].map(|scale| minus_one.with_larger_scale(scale).is_some()), [true, false]);
}

#[test]
fn only_sentinels_read_as_null() {
    let uuid = |value| Value::Uuid(Uuid::from_u128(value));
    for (null, value) in [
        (Value::I32(i32::MIN), Value::I16(i16::MIN)),
        (Value::I64(i64::MIN), Value::I64(i32::MIN.into())),
        (Value::F64(f64::NAN), Value::F64(0.0)),
        (Value::Char('\0'), Value::Text("".into())),
        (Value::Ipv4([0; 4].into()), Value::Ipv4([255; 4].into())),
        (uuid(1 << 127 | 1 << 63), uuid(1 << 127)),
    ] {
        assert!(null.reads_as_null() && !value.reads_as_null(), "{null:?} {value:?}");
    }
}

#[test]
fn the_forms_of_a_varint_agree() {
    assert_eq!(varint::read(&[0xAC, 0x02, 0xFF]), Some((300, 2)));
    for value in (0..=32).flat_map(|bits| [(1u64 << bits) - 1, 1 << bits]) {
        let mut bytes = Vec::new();
        varint::write(&mut bytes, value as usize);
        assert_eq!(varint::len(value as usize), bytes.len());
        assert_eq!(varint::read(&bytes), value.try_into().ok().map(|it| (it, bytes.len())));
        if value < 1 << 21 {
            let (padded, len) = varint::Short::new(value as u32).padded();
            assert_eq!(padded[..len], bytes);
        }
    }
}
