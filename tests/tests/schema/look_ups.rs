//! When a sender asks about a table, and what it does without an answer.

use std::time::{Duration, Instant};

use qwp_sender::State;
use qwp_testkit::Scheme;
use qwp_tests::eventually;

use super::*;

#[test]
fn it_asks_once_for_each_table_with_its_credentials_and_only_when_there_are_rows() {
    for scheme in [Scheme::Ws, Scheme::Http] {
        let server = Receiver::builder(scheme).tls().basic_auth("me", "secret").start().unwrap();
        let name = "Größe & 1=1; #x";
        server.create_column(name, "v", kind("BYTE"));
        let mut sender = connect(&server, "username=me;password=secret;");
        settle(&mut sender).unwrap();
        assert_eq!(server.look_ups(), [""; 0]);
        [1, 1000].iter().for_each(|n| write(&mut sender, name, n).unwrap());
        assert_says(&settle(&mut sender).unwrap_err(), ErrorKind::SetAside, &["BYTE"]);
        assert_eq!(server.look_ups()[0], name);
    }
}

#[test]
fn no_write_waits_and_look_ups_overlap_and_known_tables_go_on() {
    for server in servers("BYTE") {
        let mut sender = connect(&server, "schema_wait_millis=60000;");
        write(&mut sender, "t", 1).unwrap();
        settle(&mut sender).unwrap();
        let slow = ["a", "b", "c"];
        for table in slow {
            server.always(When::look_up_of(table), Fault::HoldAcks);
        }
        for n in 2..4 {
            slow.iter().chain(&["t"]).for_each(|table| write(&mut sender, table, n).unwrap());
            sender.flush().unwrap();
        }
        eventually(|| slow.iter().all(|table| server.look_ups().contains(&table.to_string())));
        assert!(server.wait_for_rows(3).iter().all(|row| row.table == "t"));
        server.heal();
        sender.close().unwrap();
        assert_eq!(server.row_count(), 9);
    }
}

#[test]
fn a_look_up_that_fails_or_is_slow_stops_nothing_and_is_rarely_repeated() {
    let forbidden = Fault::Refuse(Status::SECURITY_ERROR, "Access denied".into());
    let page = Fault::Raw(b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\n<html>".into());
    let statuses = [403, 404, 429, 502].map(Fault::Status);
    for fault in statuses.into_iter().chain([forbidden, page, Fault::Disconnect, Fault::Silence]) {
        for server in servers("LONG") {
            server.always(When::look_up(), fault.clone());
            let (mut sender, started) =
                (connect(&server, "schema_wait_millis=100;"), Instant::now());
            for n in 0..200_i64 {
                write(&mut sender, &format!("t{}", n % 50), n).unwrap();
                settle(&mut sender).unwrap();
            }
            let most = 6 + started.elapsed().as_secs() as usize;
            assert!(server.look_ups().len() <= most, "{fault:?}: {:?}", server.look_ups());
            assert_eq!(server.row_count(), 200);
        }
    }
}

#[test]
fn one_broken_look_up_or_one_forbidden_table_leaves_the_others_checked() {
    for server in servers("FLOAT") {
        server
            .always(When::look_up_of("secret"), Fault::Refuse(Status::SECURITY_ERROR, "no".into()));
        server.once(When::look_up_of("t"), Fault::Disconnect);
        let mut sender = connect(&server, "");
        write(&mut sender, "secret", 1).unwrap();
        settle(&mut sender).unwrap();
        write(&mut sender, "t", 1e39).unwrap();
        assert_says(&settle(&mut sender).unwrap_err(), ErrorKind::SetAside, &["FLOAT"]);
    }
}

#[test]
fn under_strict_rows_wait_and_say_why_while_other_tables_go_on() {
    let forbidden = Fault::Refuse(Status::SECURITY_ERROR, "Access denied".into());
    for (fault, words) in
        [(forbidden, "Access denied"), (Fault::Status(404), "404"), (Fault::HoldAcks, "no answer")]
    {
        for server in servers("FLOAT") {
            server.always(When::look_up_of("t"), fault.clone());
            let keys =
                "schema_mode=strict;schema_wait_millis=200;reconnect_max_backoff_millis=100;";
            let mut sender = connect(&server, keys);
            [1.5, 1e39].iter().for_each(|value| write(&mut sender, "t", value).unwrap());
            write(&mut sender, "other", 1).unwrap();
            let receipt = sender.flush().unwrap();
            assert_says(
                &sender.wait(receipt, PATIENCE).unwrap_err(),
                ErrorKind::Stalled,
                &["look up", words],
            );
            assert!(server.wait_for_rows(1).iter().all(|row| row.table == "other"));

            server.heal();
            eventually(|| {
                sender.stats().rows_queued == 0 && sender.stats().state != State::Stalled
            });
            assert_eq!(dead_values(&sender.close().unwrap_err()), [Value::F64(1e39)]);
            assert_eq!(server.row_count(), 2);
        }
    }
}

#[test]
fn it_follows_a_change_of_type_and_sets_no_good_row_aside() {
    for server in servers("LONG") {
        let mut sender = connect(&server, "");
        refusal_at_once(&mut sender, |sender| write(sender, "t", 0.5));
        server.drop_column("t", "v").create_column("t", "v", kind("DOUBLE"));
        eventually(|| write(&mut sender, "t", 0.5).is_ok());
        settle(&mut sender).unwrap();
        assert_eq!(values_of(&server.rows()), [Value::F64(0.5)]);
    }
}

#[test]
fn a_busy_sender_learns_of_a_change_that_would_spoil_its_values() {
    for server in servers("LONG") {
        let mut sender = connect(&server, "");
        write(&mut sender, "t", 1_i64).unwrap();
        settle(&mut sender).unwrap();
        server.drop_column("t", "v").create_column("t", "v", kind("TIMESTAMP"));
        eventually(|| write(&mut sender, "t", 1_i64).and_then(|()| settle(&mut sender)).is_err());
    }
}

#[test]
fn a_column_that_was_added_since_the_last_look_up_is_not_taken_for_a_new_one() {
    for server in servers("LONG") {
        let mut sender = connect(&server, "");
        write(&mut sender, "t", 1_i64).unwrap();
        settle(&mut sender).unwrap();
        server.create_column("t", "sent", kind("TIMESTAMP"));
        // The promise is for rows that come this long after a change.
        std::thread::sleep(Duration::from_millis(100));
        sender.table("t").column("sent", 1_735_732_700_456_i64).at_now().unwrap();
        assert_says(&settle(&mut sender).unwrap_err(), ErrorKind::SetAside, &["no unit"]);
    }
}

#[test]
fn after_a_failover_it_asks_the_host_that_takes_the_rows() {
    for (first, second) in servers("DOUBLE").into_iter().zip(servers("FLOAT")) {
        let mut sender = connect(&first, &format!("addr={};", second.addr()));
        write(&mut sender, "t", 1e39).unwrap();
        settle(&mut sender).unwrap();
        first.down();
        write(&mut sender, "t", 1e39).unwrap();
        assert_says(&settle(&mut sender).unwrap_err(), ErrorKind::SetAside, &["FLOAT"]);
        assert_eq!(second.row_count(), 0);
    }
}

#[test]
fn ten_thousand_tables_are_each_checked_and_not_asked_for_with_every_flush() {
    let [server, _] = servers("FLOAT");
    let mut sender = connect(&server, "auto_flush=off;schema_wait_millis=60000;");
    for _ in 0..3 {
        (1..10_000).for_each(|n| write(&mut sender, &format!("t{n}"), 1e39).unwrap());
        if write(&mut sender, "t", 1e39).is_ok() {
            let error = settle(&mut sender).unwrap_err();
            assert_eq!((error.kind(), error.rows()), (ErrorKind::SetAside, Some(1)), "{error}");
        }
    }
    sender.close().unwrap_err();
    assert_eq!(server.row_count(), 3 * 9999);
    assert!(server.look_ups().len() < 11_000, "{}", server.look_ups().len());
}

#[test]
fn over_http_a_refusal_that_names_a_column_gets_one_try_on_a_new_connection() {
    let server = Receiver::http();
    let mut sender = connect(&server, "");
    write(&mut sender, "t", 0.5).unwrap();
    settle(&mut sender).unwrap();
    let words = "table: t, column: v; cast error from protocol type: FLOAT to column type: LONG";
    server.once(When::message(), Fault::Refuse(Status::SCHEMA_MISMATCH, words.into()));
    write(&mut sender, "t", 0.5).unwrap();
    sender.close().unwrap();
    assert_eq!((server.row_count(), server.connections()), (2, 2));
}

#[test]
fn a_new_column_gets_the_type_of_its_first_row_although_that_waits_for_another_table() {
    for server in both() {
        server.always(When::look_up_of("slow"), Fault::HoldAcks);
        let mut sender = connect(&server, "schema_wait_millis=60000;");
        sender.table("t").column("other", 0).at(Timestamp::from_secs(1)).unwrap();
        settle(&mut sender).unwrap();

        let mut group = sender.group();
        for table in ["t", "slow"] {
            group.table(table).column("v", 1.5).at(Timestamp::from_secs(1)).unwrap();
        }
        group.commit().unwrap();
        sender.flush().unwrap();
        for table in ["t", "last"] {
            write(&mut sender, table, 2).unwrap();
            sender.flush().unwrap();
        }
        server.wait_for_rows(2);
        server.heal();

        sender.close().unwrap();
        let rows = Vec::from_iter(server.rows().into_iter().filter(|row| row.table == "t"));
        assert_eq!(values_of(&rows), [Value::F64(1.5), Value::F64(2.0)]);
    }
}
