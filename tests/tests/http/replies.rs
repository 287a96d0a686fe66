//! Refusals, and replies that are not QuestDB's.

use qwp_protocol::{Decimal, Status};

use super::*;

fn refuse(receiver: &Receiver, is_bad: impl Fn(i64) -> bool + Send + 'static) {
    let when = When::row(move |row| matches!(row.get("n"), Some(&Value::I64(n)) if is_bad(n)));
    let reason = "error in line 9: table: t, column: n; cast error".into();
    receiver.always(when, Fault::Refuse(Status::SCHEMA_MISMATCH, reason));
}

#[test]
fn a_bad_row_costs_that_row_and_no_search() {
    let receiver = Receiver::http();
    refuse(&receiver, |n| n == 617);
    let (mut sender, letters) = with_letters(builder(&receiver, "auto_flush=off;"));
    let error = send(&mut sender, 0..1000).unwrap_err();
    assert_eq!(
        (error.kind(), error.table(), error.column()),
        (ErrorKind::SetAside, Some("t"), Some("n"))
    );
    assert!(error.to_string().contains("cast error"), "{error}");
    assert_eq!(letters.try_iter().map(|it| it.row_count()).collect::<Vec<_>>(), [1]);
    assert_numbers(&receiver, (0..1000).filter(|&n| n != 617));
    assert_eq!((receiver.messages().len(), receiver.connections()), (3, 1));
}

#[test]
fn many_bad_rows_cost_bytes_in_proportion() {
    for gap in [2, 25] {
        let receiver = Receiver::http();
        refuse(&receiver, move |n| n % gap == 0);
        let (mut sender, _letters) = with_letters(builder(&receiver, "auto_flush_rows=300;"));
        send(&mut sender, 1000..2000).unwrap_err();
        assert_numbers(&receiver, (1000..2000).filter(|n| n % gap != 0));
        let (sent, once) = (sender.stats().bytes_sent, 1000 * "t n=1000i 1000t\n".len() as u64);
        assert!(sent < 12 * once, "{sent} bytes with a gap of {gap}");
    }
}

#[test]
fn a_bad_row_takes_its_transaction_with_it() {
    let receiver = Receiver::http();
    refuse(&receiver, |n| n == 4);
    let (mut sender, _letters) =
        with_letters(builder(&receiver, "transaction=on;auto_flush_rows=2;"));
    assert_eq!(send(&mut sender, 0..7).unwrap_err().rows(), Some(7));
    send(&mut sender, 7..12).unwrap();
    assert_numbers(&receiver, 7..12);
}

#[test]
fn a_refusal_without_a_line_is_narrowed_to_its_row() {
    let receiver = Receiver::http();
    let refusal =
        reply("400 Bad Request", "Connection: close\r\n", r#"{"message":"no good","errorId":"1"}"#);
    receiver.always(When::row(|row| row.get("n") == Some(&Value::I64(11))), refusal);
    let (mut sender, _letters) = with_letters(builder(&receiver, ""));
    assert!(send(&mut sender, 0..40).unwrap_err().to_string().contains("no good"));
    assert_numbers(&receiver, (0..40).filter(|&n| n != 11));
}

#[test]
fn a_413_makes_requests_smaller_and_costs_only_a_row_that_never_fits() {
    let receiver = Receiver::builder(Scheme::Http).max_message_len(2000).start().unwrap();
    let (mut sender, _letters) = with_letters(builder(&receiver, "auto_flush=off;"));
    write(&mut sender, 0..500);
    sender.table("t").column("text", "x".repeat(3000).as_str()).at_now().unwrap();
    let error = send(&mut sender, 500..1000).unwrap_err();
    assert!(error.rows() == Some(1) && error.to_string().contains("413"), "{error}");
    assert_numbers(&receiver, 0..1000);
}

#[test]
fn a_reply_that_says_nothing_of_the_rows_stalls_and_loses_none() {
    let (html, page) = ("Content-Type: text/html\r\n", "<html><title>Oops</title></html>");
    let elsewhere = Receiver::http();
    let location = format!("Location: http://{}/write\r\n", elsewhere.addr());
    for (fault, words) in [
        (reply("200 OK", html, page), "proxy"),
        (reply("400 Bad Request", html, page), "Oops"),
        (reply("502 Bad Gateway", html, page), "502"),
        (reply("307 Temporary Redirect", &location, ""), "redirect"),
        (reply("503 Unavailable", "", "you sent Bearer s3cret"), "Bearer ***"),
        (Fault::Status(404), "does not take ILP"),
        (Fault::Status(500), "500"),
        (Fault::Raw(b"SSH-2.0\r\n\r\n".into()), "not HTTP"),
    ] {
        let receiver = Receiver::http();
        receiver.always(When::message(), fault);
        let keys = "token=s3cret;retry_timeout=30;retry_max_backoff_millis=10;";
        let (mut sender, _letters) = with_letters(builder(&receiver, keys));
        let error = send(&mut sender, 0..1).unwrap_err();
        assert!(error.kind() == ErrorKind::Stalled && error.to_string().contains(words), "{error}");
        receiver.heal();
        receiver.wait_for_rows(1);
        assert_numbers(&receiver, 0..1);
    }
    assert_eq!(elsewhere.connections(), 0);
}

#[test]
fn a_reply_that_is_cut_short_or_never_comes_is_a_broken_link() {
    let cut = |text: &str| Fault::Raw(text.into());
    for fault in [
        cut("HTTP/1.1 204 No Con"),
        cut("HTTP/1.1 400 Bad Request\r\nContent-Length: 99\r\n\r\n{\"line\":1}"),
        Fault::Silence,
    ] {
        let receiver = Receiver::http();
        receiver.once(When::message(), fault);
        let mut sender =
            connect(&receiver, "protocol_version=2;request_timeout=500;retry_timeout=0;");
        send(&mut sender, 0..1).unwrap();
        assert!(receiver.row_count() > 0 && sender.stats().failures.transient > 0);
    }
}

#[test]
fn requests_that_keep_timing_out_stall_and_lose_none() {
    let receiver = Receiver::http();
    // Other rows would pass, so a canary would get this one set aside.
    receiver.always(When::row(|row| row.get("n") == Some(&Value::I64(0))), Fault::Silence);
    let keys = "request_timeout=200;retry_timeout=0;retry_max_backoff_millis=10;";
    let (mut sender, _letters) = with_letters(builder(&receiver, keys).protocol_version(2));
    write(&mut sender, 0..3);
    for _ in 0..4 {
        let error = settle(&mut sender).unwrap_err();
        let is_timeout = error.to_string().contains("did not answer");
        assert!(error.kind() == ErrorKind::Stalled && is_timeout, "{error}");
    }
    assert_eq!((sender.stats().state, sender.stats().rows_queued), (State::Stalled, 3));
    receiver.heal();
    qwp_tests::eventually(|| sender.stats().rows_acked == 3);
}

#[test]
fn rows_behind_a_large_request_keep_their_order_whatever_its_answer() {
    for bad in [None, Some(0), Some(2)] {
        let receiver = Receiver::http();
        receiver.once(When::connect(), Fault::Trickle);
        refuse(&receiver, move |n| Some(n) == bad);
        let (mut sender, _letters) = with_letters(builder(&receiver, "auto_flush_rows=1;"));
        let array = vec![0.5; 140_000];
        sender.table("t").column("n", 0i64).column("array", &array[..]).at_now().unwrap();
        receiver.wait_for_messages(1);
        assert_eq!(send(&mut sender, 1..5).is_err(), bad.is_some());
        assert_numbers(&receiver, (0..5).filter(|&n| Some(n) != bad));
    }
}

#[test]
fn a_decimal_for_a_missing_column_costs_its_row_though_the_status_is_500() {
    let receiver = Receiver::http();
    let (mut sender, _letters) = with_letters(builder(&receiver, ""));
    sender.table("t").column("price", Decimal::from_i64(150, 2)).at_now().unwrap();
    let error = send(&mut sender, 0..3).unwrap_err();
    assert_eq!((error.kind(), error.rows()), (ErrorKind::SetAside, Some(1)));
    assert!(error.to_string().contains("HTTP 500"), "{error}");
    assert_numbers(&receiver, 0..3);
    assert_eq!(sender.stats().failures.transient, 0);
}
