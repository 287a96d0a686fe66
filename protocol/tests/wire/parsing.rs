//! Values are read as they are spelt, and ordered as they compare.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use qwp_protocol::{Date, Decimal, GeoHash, Long256, Timestamp, Uuid};

#[track_caller]
fn assert_round_trip<T: FromStr<Err: Debug> + Display + Debug + PartialEq>(value: T) {
    assert_eq!(value.to_string().parse::<T>().unwrap(), value);
}

#[track_caller]
fn assert_refuses<T: FromStr + Debug>(texts: &[&str]) {
    for text in texts.iter().chain(&["", " ", "é", "+", "-"]) {
        assert!(text.parse::<T>().is_err(), "{text:?}");
    }
}

#[test]
fn what_is_spelt_reads_back() {
    let mut random = fastrand::Rng::with_seed(1);
    // From the year 0 to 9999.
    let micros = -62_167_219_200_000_000..253_402_300_800_000_000;
    for _ in 0..2000 {
        assert_round_trip(Timestamp::from_micros(random.i64(micros.clone())));
        assert_round_trip(Timestamp::from_nanos(random.i64(..)));
        assert_round_trip(Date::from_millis(random.i64(micros.clone()).div_euclid(1000)));
        assert_round_trip(Decimal::from_i128(
            random.i128(..) >> random.u8(2..128),
            random.u8(..=38),
        ));
        assert_round_trip(Uuid::from_u128(random.u128(..)));
        assert_round_trip(Long256::from_le_bytes([(); 32].map(|()| random.u8(..))));
        let bits = random.u8(1..=60);
        assert_round_trip(GeoHash::new(random.u64(..1 << bits), bits));
    }
    assert_eq!("9".repeat(76).parse::<Decimal>().unwrap().precision(), 76);
}

#[test]
fn a_time_takes_any_offset_and_a_leap_second() {
    for (text, seconds) in [
        ("2024-02-29T00:00:00Z", 1_709_164_800),
        ("2024-02-28t18:30:00.0-05:30", 1_709_164_800),
        ("2016-12-31 23:59:60z", 1_483_228_799),
    ] {
        assert_eq!(text.parse(), Ok(Timestamp::from_secs(seconds)));
    }
    assert_eq!("1970-01-02".parse(), Ok(Date::from_millis(86_400_000)));
    assert_eq!(Timestamp::from_millis(1500), Timestamp::from_micros(1_500_000));
    assert!(!Timestamp::from_secs(i64::MAX).can_be_designated());
}

#[test]
fn other_text_is_refused() {
    assert_refuses::<Timestamp>(&[
        "2024-01-31",
        "2024-01-31T09:30:00",
        "2024-01-31T09:30Z",
        "2023-02-29T00:00:00Z",
        "2024-13-01T00:00:00Z",
        "2024-00-01T00:00:00Z",
        "2024-01-31T24:00:00Z",
        "2024-01-31T09:30:00.Z",
        "2024-01-31T09:30:00+24:00",
        "2024-01-31T09:30:00Z ",
        "9999-01-31T09:30:00.000000001Z",
    ]);
    assert_refuses::<Date>(&["2024-01-31x", "2024-01-31T09:30:00.0001Z"]);
    assert_refuses::<Decimal>(&[".", "1.2.3", "1e5", ".-5", "1,5", &"9".repeat(77)]);
    assert_refuses::<Uuid>(&["0-0-0-0-0", "+0000000-0000-0000-0000-000000000000"]);
    assert_refuses::<Long256>(&["ff", "0x", "0x+1", &format!("0x1{}", "0".repeat(64))]);
    assert_refuses::<GeoHash>(&["a", "##", "##2", "0123456789bcd"]);
}

#[test]
fn values_are_ordered_by_what_they_mean_and_equal_only_where_they_were() {
    fn assert_rises<T: Ord + Debug>(values: &[T]) {
        for (a, first) in values.iter().enumerate() {
            for (b, second) in values.iter().enumerate() {
                assert_eq!(
                    (first.cmp(second), first == second),
                    (a.cmp(&b), a == b),
                    "{first:?} {second:?}"
                );
            }
        }
    }
    let (micros, nanos) = (Timestamp::from_micros, Timestamp::from_nanos);
    assert_rises(&[
        micros(i64::MIN),
        nanos(i64::MIN),
        nanos(999),
        micros(1),
        nanos(1000),
        nanos(1001),
        micros(i64::MAX),
    ]);
    let (narrow, wide) = (Decimal::from_i64, Decimal::from_i128);
    let tiny = Decimal::from_le_bytes([1; 32], 200);
    assert_rises(&[
        wide(i128::MIN, 0),
        narrow(-1, 0),
        narrow(0, 0),
        tiny,
        narrow(99, 2),
        narrow(1, 0),
        wide(1, 0),
        narrow(10, 1),
    ]);
    let at = |index: usize| Long256::from_le_bytes(std::array::from_fn(|it| (it == index).into()));
    assert_rises(&[at(0), at(1), at(31)]);
}
