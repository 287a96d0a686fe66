//! Values are stored as they were given, or refused, while tables change.

use std::time::{Duration, Instant};

use qwp_sender::{ErrorKind, Sender, Timestamp};
use qwp_tests::{fits, settle};
use serde_json::json;

use crate::server::{SHARED, Server};

fn write(sender: &mut Sender, table: &str, value: f64) {
    sender.table(table).column("v", value).at(Timestamp::now()).unwrap();
    settle(sender).unwrap();
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn what_the_sender_takes_reads_back_equal() {
    let values = fits::values(2);
    let columns = fits::COLUMNS.into_iter().chain(["STRING", "DECIMAL(4,1)"]);
    for (index, column) in columns.enumerate() {
        let table = format!("fits_{index}");
        SHARED.create(&table, &format!("n long, v {column}"), "");
        let mut sender = SHARED.builder().check_types(false).connect().unwrap();
        let mut kept = 0;
        for (n, value) in (0_i64..).zip(&values) {
            kept +=
                u64::from(sender.table(&table).column("n", n).column("v", value).at_now().is_ok());
        }
        let error = settle(&mut sender).err();
        for letter in error.iter().flat_map(|error| error.dead_letters()) {
            assert!(letter.reason().contains("does not fit"), "{letter:?}: {:?}", letter.rows());
        }
        let rows = SHARED.select("n, cast(v as varchar)", &table);
        let rows = rows.as_array().unwrap();
        assert_eq!(rows.len() as u64 + sender.stats().rows_set_aside, kept);
        assert!(rows.iter().any(|row| row[1].is_string()), "{column}");
        for row in rows {
            let given = &values[row[0].as_u64().unwrap() as usize];
            let column = column.replace("STRING", "VARCHAR");
            assert!(
                fits::reads_back(given, &column, row[1].as_str()),
                "{given:?} is {} in {column}",
                row[1]
            );
        }
    }
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn any_legal_name_is_looked_up_as_a_name() {
    let names = ["a b;--c", "public.größe", "[x]=$1&y#", "select", "`back`", "\u{1f}tab\u{1e}"];
    for name in names {
        let column = name.replace(['.', '-'], "_");
        SHARED.create(&format!("\"{name}\""), &format!("\"{column}\" float"), "");
        let mut sender = SHARED.builder().connect().unwrap();
        sender
            .table(&name.to_uppercase().replace("SS", "ß"))
            .column(&column, 1e39)
            .at_now()
            .unwrap();
        let error = sender.close().unwrap_err();
        assert!(error.to_string().contains("does not fit FLOAT"), "{name}: {error}");
    }
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn rows_that_come_a_tenth_of_a_second_after_a_change_meet_the_new_table() {
    for (table, statements, stored) in [
        ("readded", &["alter table @ drop column v", "alter table @ add column v double"][..], 3),
        ("renamed", &["alter table @ rename column v to w"], 3),
        ("dropped_again", &["drop table @"], 1),
    ] {
        SHARED.create(table, "v double", "");
        let mut sender = SHARED.builder().connect().unwrap();
        (0..2).for_each(|_| write(&mut sender, table, 1.5));
        statements.iter().for_each(|sql| _ = SHARED.sql(&sql.replace('@', table)));
        std::thread::sleep(Duration::from_millis(100));
        write(&mut sender, table, 2.5);
        assert_eq!(SHARED.select("count(), count(v), sum(v)", table), json!([[stored, 1, 2.5]]));
    }
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn after_a_change_of_type_rows_are_stored_within_a_second() {
    for (table, keys) in [("retyped", ""), ("retyped_unchecked", "schema_mode=off;")] {
        SHARED.create(table, "v long", "");
        let mut sender = Sender::connect(SHARED.conf() + keys).unwrap();
        let mut store = |value: qwp_sender::Value<'_>| {
            sender.table(table).column("v", value).at_now().and_then(|()| settle(&mut sender))
        };
        store(qwp_sender::Value::I64(1)).unwrap();
        (0..3).for_each(|_| _ = store(qwp_sender::Value::F64(0.5)).unwrap_err());
        SHARED.sql(&format!("alter table {table} alter column v type double"));
        SHARED.select("count()", table);
        let altered = Instant::now();
        for _ in 0..12 {
            let is_late = altered.elapsed() > Duration::from_secs(1);
            assert!(store(qwp_sender::Value::F64(0.5)).is_ok() || !is_late, "{table}");
            std::thread::sleep(Duration::from_millis(120));
        }
    }
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn rows_for_what_may_not_be_created_take_few_refusals() {
    let server = Server::start(&[("QDB_LINE_AUTO_CREATE_NEW_COLUMNS", "false")]);
    server.create("fixed", "n long", "");
    let mut sender = server.builder().connect().unwrap();
    for n in 0..5000_i64 {
        sender
            .table("fixed")
            .column("n", n)
            .column("extra", (n % 5 > 0).then_some(n))
            .at_now()
            .unwrap();
        sender.table("missing").column("n", n).at_now().unwrap();
    }
    let error = settle(&mut sender).unwrap_err();
    assert_eq!((error.kind(), error.rows()), (ErrorKind::SetAside, Some(9000)));
    assert!(sender.stats().failures.data < 100, "{:?}", sender.stats());
    assert_eq!(server.select("count()", "fixed"), json!([[1000]]));
}
