//! The ways to write a row, and to take one back.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, DictionaryArray, Float64Array, RecordBatch, TimestampMicrosecondArray,
    types::Int8Type,
};
use qwp_sender::{Batch, Mapping, Record, TimeUnit};

use super::*;

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn rolled_back_rows_create_no_table_or_column() {
    let mut sender = SHARED.builder().connect().unwrap();
    write(&mut sender, "kept", 0..1);
    sender.table("ghost_cancelled").column("n", 1).cancel();
    drop(sender.table("ghost_dropped").symbol("s", "x"));
    sender.table("ghost_refused").column("n", 1).at(micros(-1)).unwrap_err();
    sender.table("kept").column("ghost", 1.5).column("n", "text").at(micros(1)).unwrap_err();
    write(&mut sender, "ghost_cleared", 0..1);
    sender.clear_table("ghost_cleared");
    write(&mut sender, "kept", 1..2);
    sender.close().unwrap();

    let time = |n| micros(n).to_string();
    assert_eq!(SHARED.select("*", "kept"), json!([[0, time(0)], [1, time(1)]]));
    assert_eq!(
        SHARED.sql("select table_name from tables() where table_name like 'ghost%'"),
        json!([])
    );
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn derived_records_and_an_arrow_batch_fill_one_table_alike() {
    #[derive(Record)]
    #[qwp(table = "trades")]
    struct Trade {
        price: Option<f64>,
        #[qwp(symbol)]
        side: String,
        #[qwp(at)]
        time: Timestamp,
    }

    let mut sender = SHARED.builder().connect().unwrap();
    sender.write(&Trade { price: Some(1.5), side: "buy".into(), time: micros(1) }).unwrap();
    sender.write(&Trade { price: None, side: "sell".into(), time: micros(2) }).unwrap();
    let columns: [(_, ArrayRef); 3] = [
        ("price", Arc::new(Float64Array::from(vec![Some(1.5), None]))),
        ("side", Arc::new(DictionaryArray::<Int8Type>::from_iter(["buy", "sell"]))),
        ("time", Arc::new(TimestampMicrosecondArray::from(vec![3, 4]))),
    ];
    let records = RecordBatch::try_from_iter(columns).unwrap();
    sender.write_batch(&Batch::from_arrow("trades", &records, Some("time"))).unwrap();
    sender.close().unwrap();

    let expected = json!([[1.5, "buy", 1], [null, "sell", 2], [1.5, "buy", 3], [null, "sell", 4]]);
    assert_eq!(SHARED.select("price, side, cast(timestamp as long)", "trades"), expected);
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn json_messages_become_rows_and_a_bad_one_costs_only_itself() {
    let mapping = Mapping::new("mapped")
        .symbol("host")
        .double("px")
        .json("tags")
        .at_in("ts", TimeUnit::Micros)
        .allow_1970();
    let mut sender = SHARED.builder().connect().unwrap();
    let kept = [
        json!({"ts": 1, "host": "a", "px": 100, "geo": {"lat": 1.5}}),
        json!({"ts": 2, "px": "cheap", "ghost": 1}),
        json!({"ts": "1970-01-01T00:00:00.000003Z", "host": 7, "px": "100.5", "tags": ["x", 1], "book": [1, 2.5]}),
    ]
    .map(|message| sender.write(&mapping.record(&message)).is_ok());
    sender.close().unwrap();

    assert_eq!(kept, [true, false, true]);
    assert_eq!(
        SHARED.select("cast(timestamp as long), host, px, geo_lat, tags, book", "mapped"),
        json!([
            [1000, "a", 100.0, 1.5, null, null],
            [3000, "7", 100.5, null, r#"["x",1]"#, [1.0, 2.5]]
        ])
    );
    assert!(SHARED.exec("select ghost from mapped")["error"].is_string());
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn a_backlog_that_outlasts_its_connections_is_sent_once() {
    const ROWS: i64 = 1_500_000;
    let mut sender = SHARED.builder().connect().unwrap();
    write(&mut sender, "backlog", 0..ROWS);
    deliver(&mut sender).unwrap();
    assert_eq!(sender.stats().rows_replayed, 0);
    let sums = SHARED.select("count(), sum(n), sum(timestamp::long)", "backlog");
    assert_eq!(sums, json!([[ROWS, ROWS * (ROWS - 1) / 2, ROWS * (ROWS - 1) / 2]]));
}
