//! Messages that QuestDB's Go client wrote.

use qwp_protocol::{Message, Value};
use serde_json::{Value as Json, json};

use crate::{hex, reencode, rows_of};

/// The name, the bytes and the rows of each.
pub fn frames() -> Vec<(String, Vec<u8>, Json)> {
    let frame = |line| {
        let case: Json = serde_json::from_str(line).unwrap();
        let text = |key| case[key].as_str().unwrap();
        (text("name").to_owned(), hex(text("frame")), case["rows"].clone())
    };
    include_str!("../fixtures/go_client_frames.jsonl").lines().map(frame).collect()
}

fn to_json(value: &Value<'_>) -> Json {
    use Value::*;
    match value {
        Timestamp(time) => time.ticks().into(),
        Date(date) => date.as_millis().into(),
        GeoHash(hash) => json!([hash.value(), hash.bits()]),
        Char(_) | Symbol(_) | Text(_) | Uuid(_) | Long256(_) | Decimal(_) => {
            value.to_string().into()
        }
        _ => serde_json::from_str(&value.to_string()).unwrap(),
    }
}

#[test]
fn they_decode_to_their_rows() {
    assert_eq!(frames().len(), 11);
    for (name, bytes, mut expected) in frames() {
        let message = Message::decode(&bytes, 0).unwrap();
        let mut decoded = Vec::new();
        for block in &message.blocks {
            let ty = |name: &str| {
                block.columns.iter().find(|it| it.name == name).unwrap().kind.ty.name()
            };
            decoded.extend(block.rows(&message.delta.symbols[..]).map(|row| {
                let cells =
                    row.cells.iter().map(|(name, value)| json!([name, ty(name), to_json(value)]));
                let mut json = json!({ "table": row.table, "cells": Vec::from_iter(cells) });
                row.at.inspect(|time| json["at"] = json!([ty(""), time.ticks()]));
                json
            }));
        }
        // A message groups its rows by table.
        let expected = expected.as_array_mut().unwrap();
        expected
            .sort_by_key(|row| message.blocks.iter().position(|block| row["table"] == block.table));
        assert_eq!(&decoded, expected, "{name}");
    }
}

#[test]
fn our_encoding_has_the_same_rows_and_the_same_gorilla_bytes() {
    for (name, bytes, _) in frames() {
        let ours = reencode(&Message::decode(&bytes, 0).unwrap());
        assert_eq!(rows_of(&ours), rows_of(&bytes), "{name}");
        if name.starts_with("gorilla") {
            assert_eq!(ours, bytes, "{name}");
        }
    }
}
