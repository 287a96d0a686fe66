//! What a failed `close` hands back.

use super::*;

#[track_caller]
fn unsent(error: &Error) -> Vec<i64> {
    let numbers = numbers(&error.unsent().unwrap().rows());
    assert_eq!(error.rows(), Some(numbers.len() as u64), "{error:?}");
    numbers
}

#[test]
fn queued_and_unflushed_rows_come_back_in_order() {
    for front in FRONTS {
        let server = picky(Scheme::Ws);
        let mut sender = front.connect(&quick(&server).close_flush_timeout(MOMENT));
        sender.deliver(0..2).unwrap();
        server.down();
        sender.send(2..4);
        sender.send(4..6);
        sender.write(6..8);
        assert_eq!(unsent(&sender.close().unwrap_err()), [2, 3, 4, 5, 6, 7]);
    }
}

#[test]
fn a_spool_keeps_its_rows_and_only_those_that_did_not_fit_come_back() {
    for front in FRONTS {
        let (server, dir) = (picky(Scheme::Ws), tempfile::tempdir().unwrap());
        let builder = quick(&server).sf_dir(dir.path());
        let mut sender =
            front.connect(&builder.clone().sf_max_total_bytes(1).close_flush_timeout(MOMENT));
        server.down();
        sender.send(0..2);
        let (handle, receipt) = (sender.handle(), sender.group(2..4));
        let rows = sender.close().unwrap_err().unsent().unwrap();
        assert_eq!(numbers(&rows.rows()), [2, 3]);
        assert_eq!(handle.outcome(receipt), Outcome::Unconfirmed);
        assert_eq!(kind(handle.wait(receipt, PATIENCE)), Some(ErrorKind::Closed));

        server.up();
        let mut next = builder.connect().unwrap();
        next.append(&rows).unwrap();
        next.close().unwrap();
        assert_eq!(numbers(&server.rows()), [0, 1, 2, 3]);
    }
}

#[test]
fn the_settled_parts_of_a_frame_do_not_come_back() {
    let server = picky(Scheme::Ws);
    // The second bad row halts delivery, part of the way through the frame.
    let handler = |letter: DeadLetter| assert_eq!(numbers(&letter.rows()), [-1]);
    let mut sender = Front::Single.connect(&quick(&server).on_dead_letter(handler));
    [0..5, -1..0, 5..10, -2..-1, 10..15].into_iter().for_each(|numbers| sender.write(numbers));
    let rest = unsent(&sender.close().unwrap_err());
    let all = [numbers(&server.rows()), rest].concat();
    assert_eq!(all, Vec::from_iter((0..10).chain([-2]).chain(10..15)));
}

#[test]
fn rows_that_were_rolled_back_do_not_come_back() {
    let server = picky(Scheme::Ws);
    let builder = halting(&server).transaction(true).auto_flush_rows(1000);
    let mut sender = Front::Single.connect(&builder);
    sender.deliver(-1..0).unwrap_err();
    sender.write(100..2500);
    sender.rollback().unwrap();
    // This is more than the halted session reads ahead, so it never sees the next abort.
    for _ in 0..40_000 {
        sender.send(0..1);
    }
    sender.write(100..2500);
    sender.rollback().unwrap();
    sender.write(1..2);
    let rest = unsent(&sender.close().unwrap_err());
    assert_eq!(Vec::from_iter(rest.into_iter().filter(|&n| n != 0)), [-1, 1]);
}

#[test]
fn a_default_sender_takes_all_that_a_full_default_queue_hands_back() {
    let (server, text) =
        (Receiver::builder(Scheme::Ws).on_row(drop).start().unwrap(), "x".repeat(1 << 20));
    let builder = Builder::from_conf(&server.conf()).unwrap();
    let hasty = builder.clone().sf_append_deadline(Duration::ZERO).close_flush_timeout(MOMENT);
    let mut sender = hasty.connect().unwrap();
    server.down();
    let mut kept = 0;
    while sender.table("t").column("text", &text).at_now().is_ok() {
        kept += 1;
    }
    let unsent = sender.close().unwrap_err().unsent().unwrap();
    assert!(unsent.pending().bytes > 100 << 20, "it is past `max_buf_size`");

    server.up();
    for front in FRONTS {
        let mut sender = front.connect(&builder);
        sender.append(&unsent).unwrap();
        sender.close().unwrap();
    }
    assert_eq!(server.row_count(), 3 * kept);
}
