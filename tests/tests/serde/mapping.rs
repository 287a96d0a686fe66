//! What each kind of field becomes.

use std::collections::{BTreeMap, HashMap};

use qwp_sender::{Array, AsyncSender, Date, Decimal, GeoHash, Long256, SharedSender, Uuid};
use qwp_testkit::Receiver;

use super::*;

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Side {
    Buy,
    Limit { price: f64 },
    Stop(i8),
}

#[test]
fn a_structs_fields_keep_their_types_and_nulls_are_left_out() {
    #[derive(Serialize)]
    struct Id(u32);

    #[derive(Serialize)]
    struct Order {
        flag: bool,
        small: i16,
        id: Id,
        ratio: f32,
        letter: char,
        note: Option<&'static str>,
        missing: Option<f64>,
        bytes: Vec<u8>,
        side: Side,
        point: (i32, f64),
    }
    let (id, note, bytes, side) = (Id(7), Some("é"), vec![1, 2], Side::Buy);
    let order = Order {
        flag: true,
        small: -2,
        id,
        ratio: 0.5,
        letter: '😀',
        note,
        missing: None,
        bytes,
        side,
        point: (1, 2.5),
    };
    let expected = [
        "bytes=Binary([1, 2])",
        "flag=Bool(true)",
        "id=I64(7)",
        "letter=Text(\"😀\")",
        "note=Text(\"é\")",
        "point=Array(Array { shape: [2], data: [1.0, 2.5] })",
        "ratio=F32(0.5)",
        "side=Text(\"buy\")",
        "small=I16(-2)",
    ];
    assert_eq!(cells(&plain(), &order), expected);
}

#[test]
fn objects_and_variants_are_flattened_as_their_json_is() {
    #[derive(Serialize)]
    struct Event {
        a: Side,
        b: Side,
        codes: BTreeMap<u16, bool>,
        #[serde(flatten)]
        rest: serde_json::Value,
    }
    let rest = json!({"geo": {"lat": 1.5, "in.use": {"by": null, "for": "x"}}, "user-agent": "é", "größe%": 2.5});
    let event = Event {
        a: Side::Limit { price: 1.5 },
        b: Side::Stop(1),
        codes: [(404, true)].into(),
        rest,
    };
    let names = [
        "a_limit_price",
        "b_stop",
        "codes_404",
        "geo_in_use_for",
        "geo_lat",
        "größe_",
        "user_agent",
    ];
    for cells in [cells(&plain(), &event), cells(&plain(), &serde_json::to_value(&event).unwrap())]
    {
        assert!(cells.iter().map(|cell| cell.split_once('=').unwrap().0).eq(names), "{cells:?}");
    }
}

#[test]
fn the_setters_name_a_field_by_its_path_or_its_column() {
    let value = json!({
        "host": "a", "status": 404, "px": 100, "size": "2.5", "user-agent": "x", "secret": {"k": [[]]},
        "geo": {"city": "Oslo", "lat": 60}, "tags": {"env": "prod", "up": true}, "list": ["a", {"b": null}],
    });
    let mapping =
        plain().symbol("host").symbol("code").rename("status", "code").double("px").double("size");
    let mapping = mapping
        .skip("secret")
        .symbol("user-agent")
        .rename("geo", "g")
        .symbol("geo.city")
        .double("g_lat");
    let expected = [
        "code=Symbol(\"404\")",
        "g_city=Symbol(\"Oslo\")",
        "g_lat=F64(60.0)",
        "host=Symbol(\"a\")",
        r#"list=Text("[\"a\",{\"b\":null}]")"#,
        "px=F64(100.0)",
        "size=F64(2.5)",
        "tags_env=Symbol(\"prod\")",
        "tags_up=Symbol(\"true\")",
        "user_agent=Symbol(\"x\")",
    ];
    assert_eq!(cells(&mapping.symbol("tags").json("list"), &value), expected);
}

#[test]
fn all_numbers_can_be_doubles_so_that_a_price_keeps_one_type() {
    let mapping = plain().all_doubles().symbol("id").at_in("ts", TimeUnit::Seconds);
    let mut buffer = Buffer::new();
    for px in [json!(100), json!(100.5), json!(1_u64 << 63)] {
        buffer
            .write(&mapping.record(&json!({"ts": 1e9, "id": 7, "in": {"px": px}, "note": "1"})))
            .unwrap();
    }
    let prices = Vec::from_iter(buffer.rows().iter().map(|row| row.get("in_px").cloned().unwrap()));
    assert_eq!(prices, [100.0, 100.5, 2_f64.powi(63)].map(Value::F64));
    assert_eq!(buffer.rows()[0].get("note"), Some(&Value::Text("1".into())));
}

#[test]
fn a_rectangular_list_of_numbers_is_an_array_and_an_empty_one_is_null() {
    let row = row_of(&plain(), &json!({"a": [[1, 2.5], [-3, 4], [5, 6]], "b": [], "c": [[], []]}))
        .unwrap();
    let data = [1.0, 2.5, -3.0, 4.0, 5.0, 6.0];
    assert_eq!(row.cells, [("a".into(), Value::Array(Array::new(&[3, 2], &data).into_owned()))]);
}

#[test]
fn this_crates_values_keep_their_types_and_are_text_in_json() {
    let values = [
        (Value::Timestamp(Timestamp::from_nanos(1)), json!("1970-01-01T00:00:00.000000001Z")),
        (Value::Timestamp(Timestamp::from_micros(-1)), json!("1969-12-31T23:59:59.999999Z")),
        (Value::Date(Date::from_millis(5)), json!("1970-01-01T00:00:00.005Z")),
        (Value::Decimal(Decimal::from_i128(-150, 2)), json!("-1.50")),
        (Value::GeoHash(GeoHash::new(0b101, 3)), json!("##101")),
        (Value::Uuid(Uuid::from_u128(1)), json!("00000000-0000-0000-0000-000000000001")),
        (
            Value::Long256(Long256::from_le_bytes([0x11; 32])),
            json!(format!("0x{}", "1".repeat(64))),
        ),
        (Value::Array(Array::new(&[2, 1], &[1.5, 2.5])), json!([[1.5], [2.5]])),
    ];
    for (value, json) in values {
        assert_eq!(serde_json::to_value(&value).unwrap(), json);
        let row = row_of(&plain(), &HashMap::from([("v", &value)])).unwrap();
        assert_eq!(row.get("v"), Some(&value));
        assert_eq!(json!(row), json!({"table": "t", "cells": {"v": json}, "at": null}));
    }
}

#[tokio::test]
async fn a_feed_whose_fields_come_and_go_reaches_the_server_from_every_front() {
    let (server, mapping) = (Receiver::ws(), plain().symbol("host").double("px"));
    let feed = [
        json!({"host": "a", "px": 1}),
        json!({"px": [true]}),
        json!({"px": 1.5, "new": 1}),
        json!({"host": "b"}),
    ];
    let shared = SharedSender::connect(server.conf()).unwrap();
    let tasks = AsyncSender::connect(server.conf()).await.unwrap();
    let mut group = tasks.group();
    for (index, value) in feed.iter().enumerate() {
        let record = mapping.record(value);
        let outcomes = [shared.write(&record), group.write(&record), tasks.write(&record).await];
        assert_eq!(outcomes.map(|it| it.is_ok()), [index != 1; 3]);
    }
    group.commit().await.unwrap();
    shared.close().and(tasks.close().await).unwrap();
    let widths = Vec::from_iter(server.rows().iter().map(|row| row.cells.len()));
    assert_eq!(widths, [2, 2, 1].repeat(3));
}
