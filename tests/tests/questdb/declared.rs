//! Declared tables, SQL, and rows that can be seen.

use std::time::Duration;

use qwp_sender::spool::{Resender, Slot};
use qwp_sender::{
    Builder, Decimal, EventKind, InitialConnect, PartitionBy, Record, SqlType, Table, Ttl,
};

use super::*;

/// Defines a version of a struct, with these fields beside its venue and its time.
macro_rules! fill {
    ($name:ident { $($fields:tt)* }) => {
        #[derive(Record)]
        #[qwp(table = "declared fills", partition_by = "hour", ttl = "100 years")]
        struct $name {
            #[qwp(symbol, key, capacity = 64)]
            venue: &'static str,
            #[qwp(at)]
            time: Timestamp,
            $($fields)*
        }
    };
}

fill!(First {
    #[qwp(key)]
    id: i32,
    price: f64
});
fill!(WithFee {
    #[qwp(key)]
    id: i32,
    price: f64,
    #[qwp(type = "DECIMAL(10,2)")]
    fee: Decimal
});
fill!(Retyped {
    #[qwp(key)]
    id: i32,
    price: String,
    note: String
});
fill!(Renamed {
    #[qwp(key)]
    fill_id: i32,
    price: f64
});

fn columns(server: &Server, table: &str) -> Json {
    server.sql(&format!("select wait_wal_table('{table}')"));
    server.sql(&format!("select \"column\", type, upsertKey from table_columns('{table}')"))
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn a_struct_gains_a_field_changes_a_type_and_renames_a_key() {
    const TABLE: &str = "declared fills";
    let (venue, time) = ("x", micros(1));
    let mut sender = SHARED.builder().table(Table::of::<First>()).connect().unwrap();
    sender.write_all([1, 2, 1].map(|id| First { venue, time, id, price: 0.5 })).unwrap();
    sender.close().unwrap();
    let options = format!(
        "select designatedTimestamp, partitionBy, ttlValue, ttlUnit from tables() where table_name = '{TABLE}'"
    );
    assert_eq!(SHARED.sql(&options), json!([["time", "HOUR", 100, "YEAR"]]));

    let mut sender = SHARED.builder().table(Table::of::<WithFee>()).connect().unwrap();
    sender
        .write(&WithFee { venue, time, id: 3, price: 1.5, fee: Decimal::from_i64(25, 1) })
        .unwrap();
    sender.close().unwrap();
    let shape = json!([
        ["venue", "SYMBOL", true],
        ["time", "TIMESTAMP", true],
        ["id", "INT", true],
        ["price", "DOUBLE", false],
        ["fee", "DECIMAL(10,2)", false]
    ]);
    assert_eq!(columns(&SHARED, TABLE), shape);

    for (table, words) in
        [(Table::of::<Retyped>(), "\"price\" is DOUBLE"), (Table::of::<Renamed>(), "\"fill_id\"")]
    {
        let error = SHARED.builder().table(table).connect().unwrap_err();
        assert!(
            error.kind() == ErrorKind::WrongTable && error.to_string().contains(words),
            "{error}"
        );
    }
    assert_eq!(columns(&SHARED, TABLE), shape);
    let mut rows = SHARED.select("id, fee", TABLE);
    rows.as_array_mut().unwrap().sort_by_key(|row| row[0].as_i64());
    assert_eq!(rows, json!([[1, null], [2, null], [3, "2.50"]]));
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn every_type_and_ttl_that_a_table_takes_is_created_and_then_found_right() {
    let types = "BOOLEAN BYTE SHORT INT LONG FLOAT DOUBLE CHAR VARCHAR SYMBOL BINARY TIMESTAMP TIMESTAMP_NS DATE UUID \
                 LONG256 IPv4 DECIMAL(1,0) DECIMAL(76,76) GEOHASH(7b) GEOHASH(12c) DOUBLE[] DOUBLE[][][]";
    let with_all = |table: Table| {
        let types = types.split(' ').enumerate();
        types.fold(table, |table, (n, ty)| {
            table.column(format!("é {n}"), SqlType::parse(ty).unwrap())
        })
    };
    let bare = Table::new("added to").at("select", SqlType::TIMESTAMP_NS);
    for table in [with_all(Table::new("all at once")), bare.clone(), with_all(bare)] {
        (0..2).for_each(|_| {
            SHARED.builder().table(table.clone()).connect().unwrap().close().unwrap()
        });
    }
    for table in ["all at once", "added to"] {
        let columns = columns(&SHARED, table);
        let own = columns
            .as_array()
            .unwrap()
            .iter()
            .filter(|row| row[0].as_str().unwrap().starts_with('é'));
        assert_eq!(Vec::from_iter(own.map(|row| row[1].as_str().unwrap())).join(" "), types);
    }

    let spans = [
        PartitionBy::Hour,
        PartitionBy::Day,
        PartitionBy::Week,
        PartitionBy::Month,
        PartitionBy::Year,
    ];
    let ttls = [
        Ttl::Hours(36),
        Ttl::Hours(168),
        Ttl::Days(8),
        Ttl::Weeks(1),
        Ttl::Months(6),
        Ttl::Months(24),
        Ttl::Years(1),
    ];
    for (span, ttl) in spans.into_iter().flat_map(|span| ttls.map(|ttl| (span, ttl))) {
        let answer = SHARED.exec(&format!("create table if not exists \"{span} {ttl}\" (t timestamp) timestamp(t) partition by {span} ttl {ttl} wal"));
        assert_eq!(
            Table::new("t").partition_by(span).ttl(ttl).to_sql().is_ok(),
            answer["error"].is_null(),
            "{answer}"
        );
    }
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn a_spool_that_was_filled_without_a_server_replays_into_the_declared_shape() {
    let spool = tempfile::tempdir().unwrap();
    let table =
        Table::new("replayed").column("n", SqlType::INT).at("time", SqlType::TIMESTAMP).key("n");
    let builder = SHARED.builder().table(table).sf_dir(spool.path());
    let nobody = qwp_testkit::Receiver::http();
    nobody.down();
    let offline = builder
        .clone()
        .addr(nobody.addr().to_string())
        .initial_connect_retry(InitialConnect::Background);
    let mut sender = offline.close_flush_timeout(Duration::ZERO).connect().unwrap();
    (0..2).for_each(|_| write(&mut sender, "replayed", 0..5000));
    drop(sender);

    let mut sender = builder.connect().unwrap();
    sender.handle().wait_visible(sender.flush().unwrap(), PATIENCE).unwrap();
    assert_eq!(SHARED.sql("select count() from replayed"), json!([[5000]]));
    assert_eq!(
        columns(&SHARED, "replayed"),
        json!([["n", "INT", true], ["time", "TIMESTAMP", true]])
    );
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn rows_are_seen_when_the_wait_ends_and_right_after_a_statement() {
    let mut sender = SHARED.builder().connect().unwrap();
    let handle = sender.handle();
    for round in 0..10 {
        write(&mut sender, "seen", 0..1000);
        handle.wait_visible(sender.flush().unwrap(), PATIENCE).unwrap();
        assert_eq!(
            handle.sql("select count() from seen").unwrap(),
            [[Some("1000".to_owned())]],
            "{round}"
        );
        write(&mut sender, "seen", 0..1);
        deliver(&mut sender).unwrap();
        handle.sql("drop table seen").unwrap();
    }
    write(&mut sender, "seen", 0..1);
    deliver(&mut sender).unwrap();
    handle.sql("alter table seen alter column n type double").unwrap();
    sender.table("seen").column("n", 0.1 + 0.2).at(micros(1)).unwrap();
    handle.wait_visible(sender.flush().unwrap(), PATIENCE).unwrap();

    let row = handle
        .sql("select max(n), cast('\"' as char), cast('\\' as char), null from seen")
        .unwrap();
    assert_eq!(
        row,
        [[Some("0.30000000000000004"), Some("\""), Some("\\"), None]
            .map(|text| text.map(str::to_owned))]
    );
    let error = handle.sql("select x from long_sequence(1000000)").unwrap_err();
    assert!(error.to_string().contains("LIMIT"), "{error}");
    let error = handle.sql("select nothing from seen").unwrap_err();
    assert!(error.to_string().contains("at position 7: Invalid column: nothing"), "{error}");
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn a_suspended_table_is_reported() {
    let server = Server::start(&[("QDB_DEV_MODE_ENABLED", "true")]);
    let (post, events) = std::sync::mpsc::channel();
    let builder = server.builder().table(Table::new("t").column("n", SqlType::LONG));
    let mut sender = builder.on_event(move |event| drop(post.send(event))).connect().unwrap();
    let handle = sender.handle();
    write(&mut sender, "t", 0..1);
    handle.wait_visible(sender.flush().unwrap(), PATIENCE).unwrap();
    server.sql("alter table t suspend wal with 'DISK FULL', 'no space left'");

    write(&mut sender, "t", 1..2);
    let receipt = sender.flush().unwrap();
    let error = handle.wait_visible(receipt, PATIENCE).unwrap_err();
    assert!(
        error.kind() == ErrorKind::Suspended && error.to_string().contains("no space left"),
        "{error}"
    );
    while events.recv_timeout(PATIENCE).unwrap().kind() != EventKind::Suspended {}
    qwp_tests::eventually(|| handle.stats().suspended_tables == ["t"]);

    handle.sql("alter table t resume wal").unwrap();
    handle.wait_visible(receipt, PATIENCE).unwrap();
    assert_eq!(server.sql("select n from t"), json!([[0], [1]]));
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn a_retry_leaves_out_the_rows_whose_keys_are_there_by_now() {
    let keys = "s symbol, id int, flag boolean, u uuid, d decimal(10,2), f float";
    SHARED.create(
        "retried",
        &format!("{keys}, v short"),
        "dedup upsert keys(ts, s, id, flag, u, d, f)",
    );
    let spool = tempfile::tempdir().unwrap();
    let builder: Builder = SHARED.builder().sf_dir(spool.path());
    let write = |sender: &mut Sender, id: i64, v: i64| {
        let row = sender.table("retried").symbol("s", "it's").column("id", id).column("v", v);
        let row = row
            .column("u", "123e4567-e89b-12d3-a456-426614174000")
            .column("d", 1.5)
            .column("f", 0.1);
        row.at(micros(id % 2)).unwrap();
    };
    let mut sender = builder.clone().auto_flush(false).connect().unwrap();
    (0..3000).for_each(|id| write(&mut sender, id, 100_000));
    sender.close().unwrap_err();
    SHARED.sql("alter table retried alter column v type long");
    let mut sender = builder.connect().unwrap();
    (0..2500).for_each(|id| write(&mut sender, id, 1));
    sender.close().unwrap();

    let slot = Slot::open(spool.path().join("default")).unwrap();
    let retry = |resender: Resender| {
        let mut kept = 0;
        resender
            .retry(&slot, slot.dead_letters().unwrap().flatten(), PATIENCE, |letter| {
                kept += letter.rows_kept
            })
            .unwrap();
        SHARED.sql("select wait_wal_table('retried')");
        (kept, SHARED.sql("select v, count() from retried order by v"))
    };
    assert_eq!(retry(Resender::new(&builder).unwrap()), (2500, json!([[1, 2500], [100_000, 500]])));
    assert_eq!(retry(Resender::new(&builder).unwrap().overwrite()), (0, json!([[100_000, 3000]])));
}
