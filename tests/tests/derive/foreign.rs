use ndarray::{ShapeBuilder, arr0, array, s};
use qwp_sender::{Array, ColumnValue, Date, Decimal, ErrorKind, RowTime, Sender, Timestamp, Value};
use qwp_testkit::{ColumnType, Kind, Receiver};

use crate::{after, assert_arrives, assert_refused, sent};

const NANOS: i64 = 1_700_000_000_123_456_789;
const YEAR_2262: i128 = 9_214_646_400_000_000_000;

/// `make` builds one crate's time from nanoseconds since 1970.
fn check_times<T: ColumnValue + RowTime>(make: impl Fn(i128) -> T) {
    let cases = [
        (NANOS.into(), Timestamp::from_nanos(NANOS)),
        (1_000_000_000, Timestamp::from_nanos(1_000_000_000)),
        (-1, Timestamp::from_nanos(-1)),
        (YEAR_2262 - 1, Timestamp::from_nanos(YEAR_2262 as i64 - 1)),
        (YEAR_2262 + 1_999, Timestamp::from_micros(YEAR_2262 as i64 / 1000 + 1)),
        (i64::MIN.into(), Timestamp::from_micros(i64::MIN / 1000 - 1)),
    ];
    for (nanos, expected) in cases {
        let (time, can_be_designated) = (make(nanos), nanos >= 0);
        let mut rows = after(|sender| {
            sender.table("t").column("v", &time).at_now().unwrap();
            assert_eq!(sender.table("u").column("n", 1).at(&time).is_ok(), can_be_designated);
        })
        .rows();
        rows.sort_by(|a, b| a.table.cmp(&b.table));
        assert_eq!(rows[0].get("v"), Some(&Value::Timestamp(expected)));
        assert_eq!(rows.get(1).and_then(|row| row.at), can_be_designated.then_some(expected));
    }
}

#[test]
fn jiff_times_keep_their_digits() {
    let instant = |nanos| jiff::Timestamp::from_nanosecond(nanos).unwrap();
    check_times(instant);
    check_times(|nanos| instant(nanos).to_zoned_datetime(jiff::tz::offset(5).to_time_zone()));
}

#[test]
fn time_times_keep_their_digits() {
    let instant = |nanos| time::UtcDateTime::from_unix_timestamp_nanos(nanos).unwrap();
    check_times(instant);
    check_times(|nanos| instant(nanos).to_offset(time::UtcOffset::from_hms(5, 0, 0).unwrap()));
}

#[test]
fn chrono_times_keep_their_digits() {
    let instant = |nanos: i128| {
        let (seconds, nanos) = (nanos.div_euclid(1_000_000_000), nanos.rem_euclid(1_000_000_000));
        chrono::DateTime::from_timestamp(seconds as i64, nanos as u32).unwrap()
    };
    check_times(instant);
    check_times(|nanos| {
        instant(nanos).with_timezone(&chrono::FixedOffset::east_opt(3600).unwrap())
    });
    let last = chrono::DateTime::<chrono::Utc>::MAX_UTC;
    assert_arrives(last, Value::Timestamp(Timestamp::from_micros(last.timestamp_micros())));
}

#[test]
fn a_timestamp_column_takes_near_and_far_times_together() {
    let server = Receiver::ws();
    server.create_column("t", "v", Kind::of(ColumnType::Timestamp));
    let mut sender = Sender::connect(server.conf()).unwrap();
    let times = [NANOS.into(), YEAR_2262 * 20, NANOS.into()];
    for nanos in times {
        let time = jiff::Timestamp::from_nanosecond(nanos).unwrap();
        sender.table("t").column("v", time).at_now().unwrap();
    }
    sender.close().unwrap();
    assert_eq!(server.row_count(), 3);
    for (row, nanos) in server.rows().iter().zip(times) {
        let micros = Timestamp::from_micros((nanos / 1000) as i64);
        assert_eq!(row.get("v"), Some(&Value::Timestamp(micros)));
    }
}

#[test]
fn a_date_is_its_midnight_in_utc() {
    for (year, days) in [(1969, -306), (2024, 19_783)] {
        let expected = Value::Date(Date::from_millis(days * 86_400_000));
        assert_arrives(jiff::civil::date(year, 3, 1), expected.clone());
        assert_arrives(chrono::NaiveDate::from_ymd_opt(year.into(), 3, 1), expected.clone());
        let date = time::Date::from_calendar_date(year.into(), time::Month::March, 1);
        assert_arrives(date.unwrap(), expected);
    }
}

#[test]
fn a_uuid_reads_the_same() {
    let text = "123e4567-e89b-12d3-a456-426614174000";
    let arrived = sent(uuid::Uuid::parse_str(text).unwrap()).unwrap().unwrap();
    assert!(matches!(arrived, Value::Uuid(id) if id.to_string() == text));
}

#[test]
fn decimals_are_exact_at_their_extremes() {
    let most = (1 << 96) - 1;
    for (unscaled, scale) in [(-1250, 2), (most, 0), (-most, 28), (1, 28)] {
        let decimal = rust_decimal::Decimal::from_i128_with_scale(unscaled, scale.into());
        assert_arrives(decimal, Value::Decimal(Decimal::from_i128(unscaled, scale)));
    }
}

#[test]
fn arrays_of_any_layout_arrive_in_row_major_order() {
    let expect = |shape: &[usize], data: &[f64]| Value::Array(Array::new(shape, data).into_owned());
    let grid = array![[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]];
    let by_rows = expect(&[2, 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    let by_columns = vec![1.0, 4.0, 2.0, 5.0, 3.0, 6.0];

    assert_arrives(grid.t(), expect(&[3, 2], &by_columns));
    assert_arrives(
        ndarray::Array::from_shape_vec((2, 3).f(), by_columns).unwrap(),
        by_rows.clone(),
    );
    assert_arrives(grid.slice(s![..;-1, ..;2]), expect(&[2, 2], &[4.0, 6.0, 1.0, 3.0]));
    assert_arrives(array![7.0].broadcast((2, 1)), expect(&[2, 1], &[7.0, 7.0]));
    assert_arrives(grid.slice(s![..0, ..]), expect(&[0, 3], &[]));
    assert_arrives(&*grid, by_rows.clone());
    assert_arrives(grid.into_dyn().into_shared(), by_rows);
    assert_refused(arr0(1.0), "1 to 32 dimensions");
}

#[test]
fn a_huge_broadcast_is_refused_without_being_copied() {
    let error = sent(array![1.0].broadcast((40_000, 40_000))).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::RowTooLarge);
}
