//! Behind a real nginx: in front of QuestDB, and in front of the testkit for WebSocket.

use std::time::Instant;

use qwp_sender::Builder;
use qwp_testkit::{Fault, Receiver, Status, Value, When};
use qwp_tests::with_letters;

use super::nginx::Nginx;
use super::*;

const PASS: &str = "location / { proxy_pass http://backend; }";

/// Runs `case` without and with TLS, each time with a table of its own.
fn behind(name: &str, rules: &str, case: impl Fn(&Nginx, Builder, &str)) {
    let nginx = Nginx::start(SHARED.addr(), rules);
    for (index, conf) in nginx.confs(&SHARED.conf()).iter().enumerate() {
        case(&nginx, Builder::from_conf(conf).unwrap(), &format!("{name}_{index}"));
    }
}

fn write_arrays(sender: &mut Sender, table: &str, numbers: Range<i64>) {
    for n in numbers {
        let row = sender.table(table).column("n", n).column("levels", &[0.5, 1.5][..]);
        row.at(Timestamp::from_nanos(n)).unwrap();
    }
}

fn time_type(server: &Server, table: &str) -> Json {
    server.sql(&format!("select type from table_columns('{table}') where designated"))[0][0].take()
}

#[test]
#[ignore = "needs a real QuestDB and nginx: run scripts/questdb-suite"]
fn rows_outlast_whatever_an_ingress_answers_for_a_while() {
    for (status, body) in
        [(404, ""), (400, "'bad request'"), (400, "''"), (500, "'oops'"), (502, "")]
    {
        let name = format!("ingress_{status}_{}", body.len());
        behind(
            &name,
            &format!("if (-f $fault) {{ return {status} {body}; }} {PASS}"),
            |nginx, builder, table| {
                let (mut sender, letters) = with_letters(builder);
                nginx.during_fault(status, 4, || {
                    write_arrays(&mut sender, table, 0..1000);
                    sender.flush().unwrap()
                });
                write_arrays(&mut sender, table, 1000..1032);
                deliver(&mut sender).unwrap();
                assert_numbers(&SHARED, table, 0..1032);
                assert_eq!(
                    (letters.try_iter().count(), time_type(&SHARED, table)),
                    (0, json!("TIMESTAMP_NS"))
                );
            },
        );
    }
}

#[test]
#[ignore = "needs a real QuestDB and nginx: run scripts/questdb-suite"]
fn rows_pass_a_rate_limit_without_a_burst_even_if_some_are_bad() {
    behind("limited", &format!("limit_req zone=ten; {PASS}"), |nginx, builder, table| {
        SHARED.create(table, "n short", "");
        let builder = builder.initial_connect_retry(qwp_sender::InitialConnect::Retry);
        let (mut sender, _letters) = with_letters(builder.auto_flush_rows(10));
        write(&mut sender, table, 0..1);
        deliver(&mut sender).unwrap();
        for first in [1, 1000, 2000] {
            write(&mut sender, table, first..first / 1000 * 1000 + 1000);
            write(&mut sender, table, 1 << 20..(1 << 20) + 1);
        }
        assert_eq!(deliver(&mut sender).unwrap_err().rows(), Some(3));
        assert_numbers(&SHARED, table, 0..3000);
        assert!(nginx.answers(503) > 0);
    });
}

#[test]
#[ignore = "needs a real QuestDB and nginx: run scripts/questdb-suite"]
fn retry_after_is_heeded() {
    let rules = format!("add_header Retry-After 2 always; if (-f $fault) {{ return 429; }} {PASS}");
    behind("retry_after", &rules, |nginx, builder, table| {
        let (builder, started) =
            (builder.initial_connect_retry(qwp_sender::InitialConnect::Background), Instant::now());
        let mut sender = nginx.during_fault(429, 1, || builder.connect().unwrap());
        write(&mut sender, table, 0..1);
        deliver(&mut sender).unwrap();
        assert!(started.elapsed() >= Duration::from_secs(2));
    });
}

#[test]
#[ignore = "needs a real QuestDB and nginx: run scripts/questdb-suite"]
fn only_writes_need_be_let_through() {
    let rules = "location /write { proxy_pass http://backend; } location / { return 403; }";
    behind("only_writes", rules, |_, builder, table| {
        let mut sender = builder.connect().unwrap();
        write(&mut sender, table, 0..10);
        write_arrays(&mut sender, table, 10_000..10_010);
        deliver(&mut sender).unwrap();
        let stored = SHARED.select("count(), sum(levels[2])", table);
        assert_eq!(stored, json!([[20, 15.0]]));
    });
}

#[test]
#[ignore = "needs a real QuestDB and nginx: run scripts/questdb-suite"]
fn a_server_under_a_path_is_found_with_base_path() {
    let rules = "location /questdb/ { proxy_pass http://backend/; } location / { return 404; }";
    behind("under_a_path", rules, |_, builder, table| {
        let mut sender = builder.base_path("/questdb").connect().unwrap();
        write_arrays(&mut sender, table, 0..10);
        deliver(&mut sender).unwrap();
        assert_numbers(&SHARED, table, 0..10);
        assert_eq!(time_type(&SHARED, table), json!("TIMESTAMP_NS"));
    });
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn so_is_one_whose_console_is_under_a_path() {
    let server = Server::start(&[("QDB_HTTP_CONTEXT_WEB_CONSOLE", "/questdb")]);
    let mut sender = server.builder().base_path("/questdb").connect().unwrap();
    write_arrays(&mut sender, "console", 0..10);
    deliver(&mut sender).unwrap();
    assert_numbers(&server, "console", 0..10);
    assert_eq!(time_type(&server, "console"), json!("TIMESTAMP_NS"));
}

#[test]
#[ignore = "needs nginx: run scripts/questdb-suite"]
fn websockets_pass_a_path_a_rate_limit_and_a_deploy_with_dirty_data() {
    for index in 0..2 {
        let server = Receiver::ws();
        let is_bad = |row: &qwp_testkit::Row| matches!(row.get("n"), Some(Value::I64(617 | 1617)));
        server.always(When::row(is_bad), Fault::Refuse(Status::SCHEMA_MISMATCH, "no".into()));
        let rules = "limit_req zone=ten; if (-f $fault) { return 404; }
                     location /questdb/ { proxy_pass http://backend/; }";
        let nginx = Nginx::start(server.addr(), rules);
        let conf = nginx.confs(&server.conf())[index].clone()
            + "base_path=/questdb;initial_connect_retry=on;";
        let (mut sender, letters) = with_letters(Builder::from_conf(&conf).unwrap());
        nginx.during_fault(404, 2, || server.disconnect());
        write(&mut sender, "t", 0..3000);
        assert_eq!(deliver(&mut sender).unwrap_err().rows(), Some(2));
        assert_eq!((server.row_count(), letters.try_iter().count()), (2998, 2));
        assert_eq!(server.violations(), [""; 0]);
    }
}
