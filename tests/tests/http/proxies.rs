//! Only QuestDB's own answer may judge a row or set a protocol version.

use std::time::{Duration, Instant};

use qwp_sender::EventKind;

use super::*;

const QUICK: &str = "retry_max_backoff_millis=10;reconnect_max_backoff_millis=10;";

fn paths(receiver: &Receiver) -> Vec<String> {
    receiver.requests().into_iter().map(|it| it.path.replace("?precision=n", "")).collect()
}

fn write_arrays(sender: &mut Sender, numbers: Range<i64>) {
    for n in numbers {
        let row = sender.table("t").column("n", n).column("array", &[0.5, 1.5][..]);
        row.at(Timestamp::from_nanos(n)).unwrap();
    }
}

#[test]
fn a_404_to_everything_for_a_while_sets_no_version() {
    for is_from_the_start in [false, true] {
        let receiver = Receiver::http();
        let deploy = || receiver.always(When::connect(), Fault::Status(404)).disconnect();
        if is_from_the_start {
            deploy();
        }
        let (mut sender, letters) = with_letters(builder(&receiver, QUICK));
        deploy();
        write_arrays(&mut sender, 0..16);
        sender.flush().unwrap();
        receiver.wait_for_connections(10);
        write_arrays(&mut sender, 16..32);
        receiver.heal();
        settle(&mut sender).unwrap();
        assert_numbers(&receiver, 0..32);
        assert_eq!(letters.try_iter().count(), 0);
    }
}

#[test]
fn a_guess_is_asked_again_before_the_first_rows() {
    let receiver = Receiver::http();
    receiver.once(When::connect(), Fault::Status(404));
    let mut sender = connect(&receiver, "");
    sender.table("t").column("n", 1_i64).at(Timestamp::from_nanos(1)).unwrap();
    settle(&mut sender).unwrap();
    assert_eq!(receiver.messages(), [b"t n=1i 1n\n"]);
}

#[test]
fn where_only_writes_are_let_through_each_row_goes_in_a_version_that_carries_it() {
    let receiver = Receiver::http();
    receiver.once(When::connect(), Fault::Status(403));
    let mut sender = connect(&receiver, "");
    receiver.once(When::connect(), Fault::Status(403));
    write_arrays(&mut sender, 0..1);
    send(&mut sender, 1..2).unwrap();
    assert_numbers(&receiver, 0..2);
    assert!(receiver.messages().last().unwrap().ends_with(b" 0n\nt n=1i 1000\n"));
}

#[test]
fn a_403_to_everything_fails_at_the_start() {
    let receiver = Receiver::http();
    receiver.always(When::connect(), Fault::Status(403));
    assert_eq!(builder(&receiver, "").connect().unwrap_err().kind(), ErrorKind::NotAllowed);
}

#[test]
fn no_answer_of_a_proxy_judges_a_row() {
    let json = "Content-Type: application/json\r\n";
    for fault in [
        reply("400 Bad Request", "", "bad request"),
        reply("400 Bad Request", "", ""),
        reply("400 Bad Request", json, r#"{"message":"Bad Request"}"#),
        reply("500 Internal Server Error", json, r#"{"code":500,"message":"no upstream"}"#),
        reply("502 Bad Gateway", "", ""),
        reply("200 OK", "", "please log in"),
        Fault::Raw(b"SSH-2.0\r\n\r\n".into()),
    ] {
        let receiver = Receiver::http();
        // Other rows would pass, so a canary would get this one set aside.
        receiver.always(When::row(|row| row.get("n") == Some(&Value::I64(0))), fault);
        let (mut sender, letters) =
            with_letters(builder(&receiver, QUICK).retry_timeout(Duration::ZERO));
        write(&mut sender, 0..1000);
        for _ in 0..6 {
            assert_eq!(settle(&mut sender).unwrap_err().kind(), ErrorKind::Stalled);
        }
        receiver.heal();
        receiver.wait_for_rows(1000);
        assert_numbers(&receiver, 0..1000);
        assert_eq!(letters.try_iter().count(), 0);
    }
}

#[test]
fn a_413_to_everything_for_a_while_judges_no_row_of_a_size_that_has_passed() {
    let receiver = Receiver::http();
    let (mut sender, letters) =
        with_letters(builder(&receiver, QUICK).retry_timeout(Duration::ZERO));
    send(&mut sender, 0..100).unwrap();
    receiver.always(When::message(), Fault::Status(413));
    assert_eq!(send(&mut sender, 100..200).unwrap_err().kind(), ErrorKind::Stalled);
    receiver.heal();
    receiver.wait_for_rows(200);
    assert_eq!(letters.try_iter().count(), 0);
}

#[test]
fn a_retry_spends_no_rate_limit_on_the_settings() {
    for status in [429, 503] {
        let receiver = Receiver::http();
        (0..2).for_each(|_| _ = receiver.once(When::message(), Fault::Status(status)));
        send(&mut connect(&receiver, ""), 0..1).unwrap();
        assert_eq!(paths(&receiver), ["/settings", "/write", "/write", "/write"]);
    }
}

#[test]
fn retry_after_is_heeded_for_that_host_only() {
    let busy = |status| reply(status, "Retry-After: 1\r\n", "");
    for (when, status) in [(When::message(), "429 Too Many"), (When::connect(), "503 Busy")] {
        let (receiver, started) = (Receiver::http(), Instant::now());
        receiver.once(when, busy(status));
        send(&mut connect(&receiver, "initial_connect_retry=on;"), 0..1).unwrap();
        assert!(started.elapsed() >= Duration::from_secs(1), "{status}");
    }

    let [first, second] = [(); 2].map(|()| Receiver::http());
    first.always(When::message(), reply("429 Too Many", "Retry-After: 3600\r\n", ""));
    (0..3).for_each(|_| _ = second.once(When::message(), Fault::Status(502)));
    send(&mut connect(&first, &format!("addr={};{QUICK}", second.addr())), 0..1).unwrap();
    assert_eq!((first.messages().len(), second.row_count()), (1, 1));
}

#[test]
fn a_body_that_is_not_text_is_not_shown() {
    let receiver = Receiver::http();
    let head = b"HTTP/1.1 503 Busy\r\nContent-Encoding: gzip\r\nContent-Length: 8\r\n\r\n";
    receiver.always(When::message(), Fault::Raw([&head[..], b"\x1f\x8b\x08\0\0\x1b[2"].concat()));
    let error = send(&mut connect(&receiver, "retry_timeout=0;"), 0..1).unwrap_err().to_string();
    assert!(error.ends_with("HTTP 503: 8 bytes that are not text"), "{error}");
}

#[test]
fn a_base_path_comes_before_each_target_unless_questdb_keeps_writes_at_its_root() {
    let receiver = Receiver::http();
    let settings = r#"{"config":{"line.proto.support.versions":[1,2,3]}}"#;
    let settings = || reply("200 OK", "Connection: close\r\n", settings);
    let not_here = reply("405 Not Allowed", "Server: questDB/1.0\r\nConnection: close\r\n", "");
    receiver
        .once(When::connect(), settings())
        .once(When::connect(), not_here)
        .once(When::connect(), settings());
    send(&mut connect(&receiver, "base_path=questdb/;"), 0..1).unwrap();
    assert_eq!(
        paths(&receiver),
        ["/questdb/settings", "/questdb/write", "/questdb/settings", "/write"]
    );
}

#[test]
fn credentials_that_stop_working_fail_the_waits_and_are_tried_again() {
    let receiver = Receiver::http();
    let (post, events) = std::sync::mpsc::channel();
    let builder = builder(&receiver, QUICK).on_event(move |event| _ = post.send(event.kind()));
    let mut sender = builder.connect().unwrap();
    send(&mut sender, 0..1).unwrap();
    receiver.always(When::message(), Fault::Status(403));
    assert_eq!(send(&mut sender, 1..2).unwrap_err().kind(), ErrorKind::NotAllowed);
    assert_eq!(sender.stats().state, State::Stalled);
    receiver.heal();
    qwp_tests::eventually(|| sender.stats().rows_acked == 2);
    sender.close().unwrap();
    assert!(events.try_iter().all(|kind| kind != EventKind::Halted));
}

#[test]
fn a_sender_without_a_connection_does_not_claim_one() {
    let receiver = Receiver::http();
    let mut sender = connect(&receiver, "");
    send(&mut sender, 0..1).unwrap();
    assert_eq!(sender.stats().state, State::Connected);
    receiver.down();
    qwp_tests::eventually(|| sender.stats().state == State::Idle);
    assert_eq!(sender.stats().host, None);
    receiver.up();
    send(&mut sender, 1..2).unwrap();
    assert_eq!(sender.stats().state, State::Connected);
}
