//! A builder from a config file, and stats on their way out.

use qwp_sender::Builder;
use qwp_testkit::{Receiver, Scheme};

use super::*;

#[test]
fn a_builder_comes_from_a_connect_string_or_a_table() {
    let server = Receiver::builder(Scheme::Ws).basic_auth("me", "1;2").start().unwrap();
    let addr = server.addr().to_string();
    let table = json!({
        "scheme": "ws", "addr": [addr, "localhost:1"], "username": "me", "password": "1;2",
        "auto_flush_rows": 2, "transaction": false, "sf_dir": null,
    });
    for config in [table, json!(format!("ws::addr={addr};user=me;pass=1;;2;auto_flush_rows=2\n"))] {
        let mut sender = serde_json::from_value::<Builder>(config).unwrap().connect().unwrap();
        (0..3).for_each(|n| sender.table("t").column("n", n).at_now().unwrap());
        let stats = json!(sender.stats());
        assert_eq!((&stats["rows_pending"], &stats["rows_flushed"]), (&json!(1), &json!(2)));
        assert_eq!((&stats["state"], &stats["failures"]["data"]), (&json!("connected"), &json!(0)));
    }
}

#[test]
fn its_errors_name_the_key_and_no_secret() {
    for (config, words) in [
        (json!({"addr": "h", "password": "hunter2"}), "`scheme` is missing"),
        (json!({"scheme": "hunter2", "addr": "h"}), "unknown scheme"),
        (
            json!({"scheme": "ws", "password": "hunter2", "usrname": "me"}),
            "did you mean `username`",
        ),
        (json!({"scheme": "ws", "password": ["hunter2"]}), "`password` must be text"),
        (json!({"scheme": "ws", "token": {"hunter2": 1}}), "`token` must be text"),
        (json!({"scheme": "ws", "token": "hunter2 "}), "`token` must be"),
        (json!({"scheme": "ws", "auto_flush_rows": "hunter2"}), "`auto_flush_rows` must be"),
        (json!({"scheme": "ws", "hunter2": 1}), "unknown key"),
        (json!("ws::addr=me:hunter2@h"), "must not hold credentials"),
        (json!(["hunter2"]), "a connect string or a table"),
    ] {
        let error = serde_json::from_value::<Builder>(config).unwrap_err().to_string();
        assert!(error.contains(words) && !error.contains("hunter2"), "{error}");
    }
}
