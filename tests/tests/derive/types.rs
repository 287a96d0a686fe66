use std::borrow::Cow;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use qwp_sender::{
    Array, Cell, ColumnValue, Decimal, Record, RowTime, SymbolValue, Timestamp, Value,
};

use crate::{after, assert_arrives, assert_refused, sent};

#[test]
fn unsigned_integers_widen_or_are_range_checked() {
    assert_arrives(u8::MAX, Value::I16(255));
    assert_arrives(u16::MAX, Value::I32(65_535));
    assert_arrives(u32::MAX, Value::I64(4_294_967_295));
    assert_arrives(i64::MAX as u64, Value::I64(i64::MAX));
    assert_arrives(7usize, Value::I64(7));
    assert_arrives(-7isize, Value::I64(-7));
    assert_refused(i64::MAX as u64 + 1, "9223372036854775808 is out of range");
}

#[test]
fn every_kind_of_string_is_text_or_a_symbol() {
    fn check(text: impl ColumnValue + SymbolValue) {
        let server = after(|sender| {
            sender.table("t").column("a", &text).symbol("b", &text).at_now().unwrap()
        });
        let row = &server.rows()[0];
        assert_eq!(row.get("a"), Some(&Value::Text("é".into())));
        assert_eq!(row.get("b"), Some(&Value::Symbol("é".into())));
    }
    check(String::from("é"));
    check(Cow::Borrowed("é"));
    check(Box::<str>::from("é"));
    check(Rc::<str>::from("é"));
    check(Some(Arc::new(String::from("é"))));
}

#[test]
fn slices_vectors_and_addresses_arrive() {
    assert_arrives(vec![0u8, 255], Value::Binary(vec![0, 255].into()));
    assert_arrives(b"ab", Value::Binary(b"ab".into()));
    assert_arrives(vec![1.0, 2.0], Value::Array(Array::new(&[2], &[1.0, 2.0]).into_owned()));
    assert_arrives(Ipv4Addr::new(10, 0, 0, 7), Value::Ipv4(Ipv4Addr::new(10, 0, 0, 7)));
    assert_eq!(sent(None::<Ipv4Addr>).unwrap(), None);
}

#[test]
fn a_system_time_goes_in_microseconds_rounded_down() {
    let offset = Duration::from_nanos(1_999);
    assert_arrives(UNIX_EPOCH + offset, Value::Timestamp(Timestamp::from_micros(1)));
    assert_arrives(UNIX_EPOCH - offset, Value::Timestamp(Timestamp::from_micros(-2)));
    let server = after(|sender| {
        sender.table("t").column("v", 1).at(UNIX_EPOCH + offset).unwrap();
        sender.table("t").column("v", 2).at(UNIX_EPOCH - offset).unwrap_err();
    });
    assert_eq!(server.rows()[0].at, Some(Timestamp::from_micros(1)));
}

struct Cents(u64);

impl ColumnValue for Cents {
    fn write(&self, cell: Cell<'_>) {
        match i64::try_from(self.0) {
            Ok(cents) => cell.set(Decimal::from_i64(cents, 2)),
            Err(_) => cell.refuse("nobody has that much"),
        }
    }
}

#[test]
fn a_users_own_type_writes_itself_or_refuses() {
    assert_arrives(Cents(1999), Value::Decimal(Decimal::from_i64(1999, 2)));
    assert_refused(Some(Cents(u64::MAX)), "nobody has that much");
}

#[test]
fn a_users_own_types_serve_in_a_record() {
    struct Ticker([u8; 3]);

    impl SymbolValue for Ticker {
        fn symbol(&self) -> Option<&str> {
            str::from_utf8(&self.0).ok()
        }
    }

    struct Seconds(u32);

    impl RowTime for Seconds {
        fn timestamp(&self) -> Option<Timestamp> {
            Some(Timestamp::from_micros(i64::from(self.0) * 1_000_000))
        }
    }

    #[derive(Record)]
    #[qwp(table = "sales")]
    struct Sale {
        #[qwp(symbol)]
        ticker: Ticker,
        price: Cents,
        #[qwp(at)]
        time: Seconds,
    }

    let sale = Sale { ticker: Ticker(*b"ABC"), price: Cents(5), time: Seconds(2) };
    let row = &after(|sender| sender.write(&sale).unwrap()).rows()[0];
    assert_eq!(row.get("ticker"), Some(&Value::Symbol("ABC".into())));
    assert_eq!(row.get("price"), Some(&Value::Decimal(Decimal::from_i64(5, 2))));
    assert_eq!(row.at, Some(Timestamp::from_micros(2_000_000)));
}
