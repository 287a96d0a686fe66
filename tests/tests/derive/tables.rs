//! The table of a record.

use std::borrow::Cow;
use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::time::SystemTime;

use qwp_sender::{
    Array, Date, Decimal, ErrorKind, GeoHash, Long256, PartitionBy, Record, SqlType, Table,
    Timestamp, Ttl, Uuid,
};

fn one_line(table: &Table) -> String {
    Vec::from_iter(table.to_sql().unwrap().split_whitespace()).join(" ").replace('"', "")
}

#[derive(Record)]
enum Side {
    Buy,
}

#[derive(Record)]
struct Place<T> {
    #[qwp(symbol, key, capacity = 1000)]
    venue: Option<String>,
    #[qwp(key, rename = "fill id")]
    id: T,
}

#[derive(Record)]
#[qwp(table = "fills", partition_by = "hour", ttl = "30 days")]
struct Fill<'a> {
    #[qwp(at, type = "TIMESTAMP_NS")]
    time: Timestamp,
    #[qwp(flatten)]
    place: Option<Box<Place<i32>>>,
    #[qwp(flatten, symbol)]
    tags: HashMap<String, String>,
    #[qwp(skip)]
    _secret: (),
    side: Option<Side>,
    #[qwp(type = "decimal(18, 4)")]
    price: Decimal,
    #[qwp(type = "DOUBLE[][]")]
    book: Array<'a>,
    #[qwp(type = "GEOHASH(5c)")]
    cell: GeoHash,
}

#[test]
fn attributes_and_flattened_structs_make_the_table() {
    assert_eq!(
        one_line(&Table::of::<Fill<'_>>()),
        "CREATE TABLE IF NOT EXISTS fills ( time TIMESTAMP_NS, venue SYMBOL CAPACITY 1000, fill id INT, \
         side SYMBOL, price DECIMAL(18,4), book DOUBLE[][], cell GEOHASH(5c) ) TIMESTAMP(time) \
         PARTITION BY HOUR TTL 30 DAYS WAL DEDUP UPSERT KEYS(time, venue, fill id)"
    );
    let _ = Side::Buy;
}

#[test]
fn each_rust_type_has_its_own_column_type() {
    macro_rules! check {
        ($($sql:literal: $($ty:ty),+;)*) => {$($({
            #[derive(Record)]
            struct One {
                v: $ty,
            }
            let sql = one_line(&Table::of::<One>().named("t"));
            assert!(sql.contains(concat!("( v ", $sql, ", timestamp TIMESTAMP )")), "{}: {sql}", stringify!($ty));
        })+)*};
    }
    check! {
        "BOOLEAN": bool; "BYTE": i8; "SHORT": i16, u8; "INT": i32, u16, Option<i32>;
        "LONG": i64, u32, u64, usize; "FLOAT": f32; "DOUBLE": f64; "CHAR": char;
        "VARCHAR": String, &'static str, Cow<'static, str>, Option<std::sync::Arc<str>>;
        "BINARY": Vec<u8>, [u8; 4]; "DOUBLE[]": Vec<f64>, &'static [f64], ndarray::Array1<f64>;
        "DOUBLE[][][]": ndarray::Array3<f64>; "TIMESTAMP": Timestamp, SystemTime;
        "TIMESTAMP_NS": jiff::Timestamp, chrono::DateTime<chrono::Utc>, time::OffsetDateTime;
        "DATE": Date, chrono::NaiveDate, jiff::civil::Date, time::Date;
        "UUID": Uuid, uuid::Uuid; "LONG256": Long256; "IPv4": Ipv4Addr;
    }
}

#[test]
fn a_table_that_is_not_valid_says_why() {
    let table = || Table::new("t").column("v", SqlType::LONG);
    let time = SqlType::TIMESTAMP;
    for (table, words) in [
        (table().named(""), "no name"),
        (table().named("a\"b"), "a\\\"b"),
        (table().symbol("x\"; drop"), "column \"x"),
        (table().symbol("V"), "declared twice"),
        (table().key("w"), "not among the columns"),
        (table().column("a", SqlType::array(1)).key("a"), "array cannot be a key"),
        (table().column("a", SqlType::array(0)), "1 to 32 dimensions"),
        (table().column("d", SqlType::decimal(0, 0)), "1 to 76 digits"),
        (table().column("d", SqlType::decimal(77, 0)), "1 to 76 digits"),
        (table().column("g", SqlType::geohash(61)), "1 to 60 bits"),
        (table().symbol_with_capacity("s", 1), "capacity"),
        (table().at("a", time).at("b", time), "more than one"),
        (table().at("a", SqlType::DATE), "must be a TIMESTAMP"),
        (table().symbol("timestamp"), "must be a TIMESTAMP"),
        (table().ttl(Ttl::Hours(36)), "whole partitions"),
        (table().partition_by(PartitionBy::Month).ttl(Ttl::Days(30)), "whole partitions"),
    ] {
        let error = table.to_sql().unwrap_err();
        assert!(
            error.kind() == ErrorKind::Config && error.to_string().contains(words),
            "{words}: {error}"
        );
    }
    assert!(one_line(&table().key("timestamp")).ends_with("KEYS(timestamp)"));
}
