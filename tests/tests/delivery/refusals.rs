//! The classes of refusal, the policies that override them, halts and stalls.

use qwp_sender::State;

use super::*;

const MAY_PASS: [Status; 4] =
    [Status::WRITE_ERROR, Status::INTERNAL_ERROR, Status::DICTIONARY_GAP, Status(0x7F)];

#[test]
fn a_refusal_that_may_pass_is_retried() {
    for fault in MAY_PASS.map(refuse).into_iter().chain([Fault::Close(1002)]) {
        let server = Receiver::ws();
        let (mut sender, _letters) = with_letters(quick(&server.conf()).auto_flush_rows(5));
        deliver(&mut sender, 0..5).unwrap();
        server.once(at_row(7), fault);
        deliver(&mut sender, 5..15).unwrap();
        assert_received(&server, 0..15);
        assert_eq!(sender.stats().failures.transient, 1);
    }
}

#[test]
fn an_error_that_blames_no_message_costs_no_rows() {
    let server = Receiver::ws();
    server.once(When::connect(), refuse(Status::SCHEMA_MISMATCH));
    deliver(&mut quick(&server.conf()).connect().unwrap(), 0..5).unwrap();
    assert_received(&server, 0..5);
}

#[test]
fn under_the_policy_terminal_bad_data_halts_with_the_servers_words_and_the_count() {
    for status in [Status::SCHEMA_MISMATCH, Status::PARSE_ERROR] {
        let server = Receiver::ws();
        server.always(at_row(7), refuse(status));
        let mut sender = halting(&server.conf()).auto_flush_rows(5).connect().unwrap();
        let words =
            ["table \"t\"", "10 rows unconfirmed", "the server's own words", &status.to_string()];
        assert_says(&deliver(&mut sender, 0..15).unwrap_err(), ErrorKind::Refused, &words);
        assert_eq!((sender.stats().state, sender.stats().failures.data), (State::Halted, 1));

        let error = sender.close().unwrap_err();
        assert_says(&error, ErrorKind::Refused, &words);
        assert_eq!(error.rows(), Some(10));
        assert_received(&server, 0..5);
    }
}

#[test]
fn resume_tries_the_same_rows_again() {
    let server = Receiver::ws();
    server.always(at_row(7), refuse(Status::SCHEMA_MISMATCH));
    let mut sender = halting(&server.conf()).auto_flush_rows(5).connect().unwrap();
    deliver(&mut sender, 0..15).unwrap_err();
    server.heal();
    sender.resume();
    sender.close().unwrap();
    assert_received(&server, 0..15);
}

#[test]
fn discard_drops_only_the_refused_frame() {
    let server = Receiver::ws();
    server.always(at_row(7), refuse(Status::SCHEMA_MISMATCH));
    let mut sender = halting(&server.conf()).auto_flush_rows(5).connect().unwrap();
    deliver(&mut sender, 0..15).unwrap_err();
    sender.discard();
    assert_says(&settle(&mut sender).unwrap_err(), ErrorKind::Discarded, &["`discard`"]);
    settle(&mut sender).unwrap();
    assert_received(&server, (0..5).chain(10..15));
    assert_eq!((sender.stats().rows_discarded, sender.stats().rows_queued), (5, 0));
    assert_says(&sender.close().unwrap_err(), ErrorKind::Discarded, &["5 rows"]);
}

#[test]
fn a_security_error_halts_even_with_dead_letters_and_names_the_host() {
    let server = Receiver::ws();
    server.once(any_row(), refuse(Status::SECURITY_ERROR));
    let (mut sender, _letters) = with_letters(quick(&server.conf()));
    let error = deliver(&mut sender, 0..5).unwrap_err();
    assert_says(&error, ErrorKind::NotAllowed, &[&server.addr().to_string(), "own words"]);
    sender.resume();
    sender.close().unwrap();
    assert_received(&server, 0..5);
}

#[test]
fn each_policy_overrides_each_class() {
    for (key, status) in [
        ("on_schema_error", Status::SCHEMA_MISMATCH),
        ("on_parse_error", Status::PARSE_ERROR),
        ("on_security_error", Status::SECURITY_ERROR),
        ("on_internal_error", Status::INTERNAL_ERROR),
        ("on_write_error", Status::WRITE_ERROR),
        ("on_server_error", Status::WRITE_ERROR),
    ] {
        // The rows on the first host, on the second, set aside, and still queued.
        for (policy, expected) in [
            ("retriable", [1, 0, 0, 0]),
            ("retriable_other", [0, 1, 0, 0]),
            ("dead_letter", [0, 0, 1, 0]),
            ("terminal", [0, 0, 0, 1]),
        ] {
            let (first, second) = (Receiver::ws(), Receiver::ws());
            first.once(any_row(), refuse(status));
            let conf = format!("{}{key}={policy};", conf_for(&[&first, &second]));
            let (mut sender, letters) = with_letters(quick(&conf));
            let is_ok = deliver(&mut sender, 0..1).is_ok();
            let (dead, queued) =
                (dead_numbers(&letters).len(), sender.stats().rows_queued as usize);
            assert_eq!([first.row_count(), second.row_count(), dead, queued], expected, "{conf}");
            assert_eq!(is_ok, dead + queued == 0, "{conf}");
        }
    }
}

#[test]
fn a_fault_of_the_whole_server_stalls_and_sets_nothing_aside() {
    let server = Receiver::ws();
    server.always(any_row(), refuse(Status::WRITE_ERROR));
    let (builder, events) = Events::of(quick(&server.conf()).auto_flush_rows(10));
    let (mut sender, letters) = with_letters(builder.poison_min_escalation_window(Duration::ZERO));
    write(&mut sender, "t", 0..10);
    let error = deliver(&mut sender, 10..30).unwrap_err();
    assert_says(&error, ErrorKind::Stalled, &["30 rows unconfirmed", "own words"]);
    assert!(events.next(EventKind::Stalled).to_string().contains("own words"));
    server.wait_for_connections(20);
    assert_eq!(sender.stats().state, State::Stalled);

    server.heal();
    server.wait_for_rows(30);
    sender.close().unwrap();
    assert_received(&server, 0..30);
    assert_eq!(dead_numbers(&letters), [0; 0]);
}

#[test]
fn the_budget_needs_both_its_count_and_its_window() {
    for budget in [
        "max_frame_rejections=1000;poison_min_escalation_window_millis=0;",
        "max_frame_rejections=1;poison_min_escalation_window_millis=600000;",
    ] {
        let server = Receiver::ws();
        for _ in 0..8 {
            server.once(any_row(), refuse(Status::WRITE_ERROR));
        }
        deliver(&mut quick(&(server.conf() + budget)).connect().unwrap(), 0..1).unwrap();
    }
}

#[test]
fn the_policy_retriable_never_sets_rows_aside() {
    let server = Receiver::ws();
    server.always(at_row(0), refuse(Status::WRITE_ERROR));
    let builder = quick(&server.conf()).on_write_error(ErrorPolicy::Retriable);
    let (mut sender, letters) = with_letters(builder.poison_min_escalation_window(Duration::ZERO));
    assert_eq!(deliver(&mut sender, 0..10).unwrap_err().kind(), ErrorKind::Stalled);
    server.wait_for_connections(12);
    assert_eq!((server.row_count(), dead_numbers(&letters)), (0, Vec::new()));
}
