//! Requests and faults over HTTP.

use std::io::Write;

use qwp_testkit::{Fault, Receiver, Scheme, Status, Value, When};

use crate::client::*;

const SETTINGS: &[u8] = b"GET /settings HTTP/1.1\r\n\r\n";
const LAST_CHUNK: &str = "\r\n0\r\n\r\n";

#[test]
fn one_connection_serves_many_requests() {
    let receiver = Receiver::builder(Scheme::Http).tls().ilp_versions(&[1, 2]).start().unwrap();
    assert!(receiver.conf().starts_with("https::"));
    let stream = &mut tls(&receiver);
    assert!(
        exchange(stream, SETTINGS, LAST_CHUNK).contains(r#""line.proto.support.versions":[1,2]"#)
    );
    assert_eq!(
        [post(stream, "t v=1i\nt v=2i\n").0, post(stream, "").0, post(stream, "?\n").0],
        [204, 204, 400]
    );
    let chunked = b"POST /write HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nt v\r\n4\r\n=3i\n\r\n0\r\n\r\n";
    assert!(exchange(stream, chunked, "\r\n\r\n").starts_with("HTTP/1.1 204"));
    assert_eq!((numbers(&receiver), receiver.connections()), (vec![1, 2, 3], 1));

    receiver.disconnect();
    assert_eq!(exchange(stream, b"", "never"), "");
}

#[test]
fn an_old_server_knows_neither_upgrade_nor_settings() {
    let receiver = Receiver::builder(Scheme::Http).ilp_versions(&[]).start().unwrap();
    for request in [UPGRADE.as_bytes(), SETTINGS] {
        let answer = exchange(&mut tcp(&receiver), request, LAST_CHUNK);
        assert!(answer.starts_with("HTTP/1.1 404") && answer.ends_with(LAST_CHUNK), "{answer}");
    }
}

#[test]
fn a_write_needs_credentials_and_must_fit_the_cap() {
    let receiver = Receiver::builder(Scheme::Http).max_message_len(7).start().unwrap();
    assert_eq!(post(&mut tcp(&receiver), "t v=1i\n").0, 204);
    assert_eq!(post(&mut tcp(&receiver), "t v=10i\n").0, 413);
    receiver.set_bearer_token("sesame");
    assert_eq!(post(&mut tcp(&receiver), "t v=2i\n").0, 401);
    assert_eq!(numbers(&receiver), [1]);
}

#[test]
fn the_first_bad_line_is_named_and_rolls_back_the_request() {
    let receiver = Receiver::http();
    let is_nine = |row: &qwp_testkit::Row| row.get("v") == Some(&Value::I64(9));
    receiver.always(When::row(is_nine), Fault::Refuse(Status::SCHEMA_MISMATCH, "nine".into()));
    let stream = &mut tcp(&receiver);
    for (rest, cause) in [
        ("t v=1.5\nt v=9i\n?\n", "cannot write DOUBLE to LONG"),
        ("t v=9i\nt v=1.5\n?\n", "nine"),
        ("t v=?\nt v=9i\nt v=1.5\n", "invalid value"),
    ] {
        let (status, error) = post(stream, format!("u s=\"a\\\nb\"\nt v=1i\n{rest}"));
        assert_eq!((status, &error["line"], &error["code"]), (400, &3.into(), &"invalid".into()));
        assert!(error["message"].as_str().unwrap().contains(cause), "{error}");
    }
    assert_eq!((receiver.row_count(), receiver.violations().len()), (0, 3));
}

#[test]
fn faults_become_statuses() {
    let refuse = |status| Fault::Refuse(status, "no".into());
    for (fault, status, committed) in [
        (refuse(Status::PARSE_ERROR), 400, 0),
        (refuse(Status::SECURITY_ERROR), 403, 0),
        (refuse(Status::WRITE_ERROR), 500, 0),
        (Fault::Status(503), 503, 0),
        (Fault::Role("REPLICA".into()), 421, 0),
        (Fault::Raw(b"HTTP/1.1 302 Found\r\nLocation: /login\r\n\r\n".into()), 302, 0),
        (Fault::Raw(b"HTTP/1.1 2".into()), 0, 0),
        (Fault::Disconnect, 0, 0),
        (Fault::DisconnectAfterCommit, 0, 1),
        (Fault::Trickle, 204, 1),
    ] {
        let receiver = Receiver::http();
        receiver.once(When::message(), fault.clone());
        let answer = post(&mut tcp(&receiver), "t v=1i\n");
        assert_eq!((answer.0, receiver.row_count()), (status, committed), "{fault:?}");
    }
}

#[test]
fn a_held_response_goes_out_on_healing() {
    let receiver = Receiver::http();
    receiver.once(When::connect(), Fault::Status(503)).always(When::message(), Fault::HoldAcks);
    assert!(exchange(&mut tcp(&receiver), SETTINGS, "\r\n").contains("503"));
    let mut dropped = tcp(&receiver);
    dropped.write_all(&write_request(b"t v=1i\n")).unwrap();
    receiver.wait_for_messages(1);
    receiver.disconnect();
    assert_eq!(exchange(&mut dropped, b"", "never"), "");

    let answered = &mut tcp(&receiver);
    answered.write_all(&write_request(b"t v=2i\n")).unwrap();
    receiver.wait_for_messages(2);
    receiver.heal();
    assert!(exchange(answered, b"", "\r\n").contains("204"));
}
