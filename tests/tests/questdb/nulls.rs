//! The values that read as null, in every column that they fit.

use std::net::Ipv4Addr;

use qwp_sender::{Builder, ColumnValue, Date, Long256, Uuid};

use super::*;

/// One for each version of ILP, if that is in use.
fn builders() -> Vec<Builder> {
    match &*server::scheme() {
        "http" => Vec::from_iter((1..=3).map(|it| SHARED.builder().protocol_version(it))),
        _ => vec![SHARED.builder()],
    }
}

fn new_table() -> String {
    format!("nulls_{}", fastrand::u64(..))
}

/// `null` must read as a column that its row left out does: in a column that it comes first in,
/// and in an existing one of each type. Alone in its row, that holds for the types in `alone`.
#[track_caller]
fn check<V: ColumnValue>(null: V, value: V, alone: &[&str], others: &[&str]) {
    let types = [alone, others].concat();
    let columns = Vec::from_iter((0..types.len()).map(|index| format!("c{index}")));
    let declared = Vec::from_iter(columns.iter().zip(&types).map(|(c, ty)| format!("{c} {ty}")));
    for builder in builders() {
        let table = new_table();
        SHARED.create(&table, &declared.join(","), "");
        let mut sender = builder.connect().unwrap();
        write(&mut sender, &table, 0..1);
        for (index, column) in columns.iter().map(String::as_str).chain(["new"]).enumerate() {
            sender.table(&table).column(column, &null).column("n", 1i64).at(micros(1)).unwrap();
            deliver(&mut sender).unwrap();
            if index < alone.len() {
                sender.table(&table).column(column, &null).at(micros(1)).unwrap();
                deliver(&mut sender).unwrap();
            }
        }
        sender.table(&table).column("new", &value).at(micros(2)).unwrap();
        sender.close().unwrap();

        let rows = SHARED.select(&format!("{},new", columns.join(",")), &table);
        let [blank, nulls @ .., last] = &rows.as_array().unwrap()[..] else { panic!("{rows}") };
        assert_eq!(nulls, vec![blank.clone(); types.len() + 1 + alone.len()], "{types:?}");
        assert_ne!(last, blank);
    }
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn numbers() {
    let whole = ["byte", "short", "int", "long", "date", "timestamp", "timestamp_ns"];
    let others = ["float", "double", "decimal(18,2)", "decimal(38,2)", "symbol"];
    check(i32::MIN, 1, &whole, &others);
    check(i64::MIN, 1, &whole, &others);
    let fractional = ["float", "double", "decimal(18,2)"];
    check(f32::NAN, 1.5, &fractional[..2], &fractional[2..]);
    check(f64::NAN, 1.5, &fractional[..2], &fractional[2..]);
    check(f32::INFINITY, 1.5, &fractional[..2], &[]);
    check(f64::NEG_INFINITY, 1.5, &fractional[..2], &[]);
    let words = [i64::MIN.to_le_bytes(); 4].as_flattened().try_into().unwrap();
    check(Long256::from_le_bytes(words), Long256::from_le_bytes([1; 32]), &["long256"], &[]);
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn identifiers() {
    let texts = ["varchar", "string"];
    check('\0', 'a', &["char"], &texts);
    check(Uuid::from_u128(1 << 127 | 1 << 63), Uuid::from_u128(1), &["uuid"], &texts);
    check(Ipv4Addr::UNSPECIFIED, Ipv4Addr::LOCALHOST, &["ipv4"], &texts);
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn times() {
    let units = ["timestamp", "timestamp_ns"];
    check(micros(i64::MIN), micros(1), &units, &[]);
    check(Timestamp::from_nanos(i64::MIN), Timestamp::from_nanos(1000), &units, &[]);
    check(Date::from_millis(i64::MIN), Date::from_millis(1), &["date"], &[]);
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn a_null_that_creates_a_column_gives_it_its_type() {
    let (table, mut sender) = (new_table(), SHARED.builder().connect().unwrap());
    for (n, ticks, number) in [(0, i64::MIN, i32::MIN), (1, 1, 1)] {
        sender.table(&table).column("t", Timestamp::from_nanos(ticks)).at(micros(2 * n)).unwrap();
        sender.table(&table).column("i", number).at(micros(2 * n + 1)).unwrap();
        deliver(&mut sender).unwrap();
    }
    let stored =
        json!([[null, null], [null, null], ["1970-01-01T00:00:00.000000001Z", null], [null, 1]]);
    assert_eq!(SHARED.select("t, i", &table), stored);
}
