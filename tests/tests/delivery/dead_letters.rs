//! Setting bad rows aside, and telling the caller.

use std::sync::atomic::{AtomicBool, Ordering};

use qwp_testkit::{ColumnType, Kind};

use super::*;

/// Waits through any stall, and returns the outcome behind it.
fn outlast_stalls(sender: &mut Sender) -> Result<(), Error> {
    let is_stall =
        |outcome: &Result<(), Error>| matches!(outcome, Err(it) if it.kind() == ErrorKind::Stalled);
    let mut outcomes = std::iter::repeat_with(|| settle(sender)).take(500);
    outcomes.find(|outcome| !is_stall(outcome)).expect("the stall never ends")
}

#[test]
fn one_bad_row_in_a_thousand_costs_one_row() {
    for bad in [0, 617, 999] {
        let server = Receiver::ws();
        server.always(at_row(bad), refuse(Status::SCHEMA_MISMATCH));
        // Any pause would outlast the test.
        let builder = quick(&server.conf()).reconnect_max_backoff(PATIENCE * 10);
        let (mut sender, letters) = with_letters(builder.reconnect_initial_backoff(PATIENCE * 10));
        let error = deliver(&mut sender, 0..1000).unwrap_err();

        assert_says(&error, ErrorKind::SetAside, &["table \"t\"", "1 row:", "own words"]);
        assert_received(&server, (0..1000).filter(|&n| n != bad));
        let letter = letters.try_recv().unwrap();
        assert_eq!((numbers(&letter.rows()), letter.was_tried()), (vec![bad], true));
        assert!(letter.reason().contains("the server's own words"));
        assert!(server.connections() <= 3);
    }
}

#[test]
fn rows_set_aside_fail_each_wait_that_covers_them_and_close_but_no_later_flush() {
    let server = Receiver::ws();
    server.always(at_row(1), refuse(Status::PARSE_ERROR));
    let (mut sender, _letters) = with_letters(quick(&server.conf()));
    let [before, covering, after] = [0, 1, 2].map(|n| {
        write(&mut sender, "t", n..n + 1);
        sender.flush().unwrap()
    });
    server.wait_for_rows(2);
    sender.wait(before, PATIENCE).unwrap();
    assert_eq!(sender.wait(after, PATIENCE).unwrap_err().rows(), Some(1));
    assert_eq!(sender.wait(covering, PATIENCE).unwrap_err().rows(), Some(1));
    deliver(&mut sender, 3..4).unwrap();
    assert_says(&sender.close().unwrap_err(), ErrorKind::SetAside, &["1 row:", "no row is left"]);
}

#[test]
fn close_counts_both_the_unconfirmed_and_the_set_aside() {
    let server = Receiver::ws();
    server.always(at_row(0), refuse(Status::PARSE_ERROR));
    let (mut sender, _letters) = with_letters(quick(&server.conf()).close_flush_timeout(MOMENT));
    deliver(&mut sender, 0..1).unwrap_err();
    server.down();
    write(&mut sender, "t", 1..4);
    let words = ["3 rows unconfirmed", "set aside 1 row"];
    assert_says(&sender.close().unwrap_err(), ErrorKind::Timeout, &words);
}

#[test]
fn a_frame_of_bad_rows_takes_a_few_connections_and_spares_its_other_tables() {
    let server = Receiver::ws();
    server.create_column("bad", "n", Kind::of(ColumnType::Uuid));
    let (mut sender, letters) = with_letters(quick(&server.conf()));
    write(&mut sender, "a", 0..100);
    write(&mut sender, "bad", 100..900);
    assert_eq!(deliver(&mut sender, 900..1000).unwrap_err().rows(), Some(800));
    assert_eq!(dead_numbers(&letters), Vec::from_iter(100..900));
    assert_received(&server, (0..100).chain(900..1000));
    assert!(server.connections() <= 24);
}

#[test]
fn a_row_that_fails_for_a_cause_that_may_pass_is_set_aside_once_others_pass() {
    for fault in [refuse(Status::INTERNAL_ERROR), Fault::Close(1009), Fault::Reply(vec![0])] {
        let server = Receiver::ws();
        server.always(at_row(0), fault);
        let builder = quick(&server.conf()).poison_min_escalation_window(Duration::ZERO);
        let (mut sender, letters) = with_letters(builder);
        write(&mut sender, "t", 0..1000);
        assert_eq!(outlast_stalls(&mut sender).unwrap_err().kind(), ErrorKind::SetAside);
        assert_eq!((dead_numbers(&letters), server.row_count()), (vec![0], 999));
    }
}

#[test]
fn a_table_that_keeps_failing_holds_up_no_other_and_loses_no_row() {
    let server = Receiver::ws();
    server.always(When::row(|row| row.table == "bad"), refuse(Status::INTERNAL_ERROR));
    // The stall is not the healthy table's, even while that waits for its look-up.
    server.always(When::look_up_of("t"), Fault::HoldAcks);
    let conf = server.conf() + "schema_wait_millis=300;";
    let builder = quick(&conf).poison_min_escalation_window(Duration::ZERO);
    let (mut sender, letters) = with_letters(builder.auto_flush_rows(1));
    write(&mut sender, "bad", 0..1);
    assert_eq!(settle(&mut sender).unwrap_err().kind(), ErrorKind::Stalled);
    write(&mut sender, "bad", 1..200);
    let mut group = sender.group();
    group.table("t").symbol("s", symbol_of(-1)).column("n", -1_i64).at_now().unwrap();
    group.store(PATIENCE).unwrap();

    server.heal();
    outlast_stalls(&mut sender).unwrap();
    assert_received(&server, -1..200);
    assert_eq!(dead_numbers(&letters), [0; 0]);
}

#[test]
fn a_handler_that_panics_halts_with_its_rows_kept() {
    let server = Receiver::ws();
    server.always(at_row(1), refuse(Status::SCHEMA_MISMATCH));
    let (has_panicked, (post, letters)) = (AtomicBool::new(false), mpsc::channel());
    let builder = quick(&server.conf()).on_dead_letter(move |letter| {
        assert!(has_panicked.swap(true, Ordering::Relaxed), "a bug in the handler");
        post.send(letter).unwrap();
    });
    let mut sender = builder.connect().unwrap();
    assert_says(&deliver(&mut sender, 0..3).unwrap_err(), ErrorKind::Refused, &["panicked"]);
    sender.resume();
    assert_eq!(settle(&mut sender).unwrap_err().kind(), ErrorKind::SetAside);
    assert_eq!(dead_numbers(&letters), [1]);
    assert_received(&server, [0, 2]);
}
