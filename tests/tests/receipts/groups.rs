//! What the receipt of a group says.

use std::collections::BTreeSet;

use qwp_sender::{ErrorPolicy, Receipt};

use super::*;

/// Asks twice, of the sender and of a new handle.
#[track_caller]
fn assert_told(sender: &Any, receipt: Receipt, outcome: Outcome) {
    let error = match outcome {
        Outcome::Stored => None,
        Outcome::SetAside => Some(ErrorKind::SetAside),
        Outcome::Discarded => Some(ErrorKind::Discarded),
        _ => Some(ErrorKind::Forgotten),
    };
    for handle in [sender.handle(), sender.handle()] {
        assert_eq!([sender.wait(receipt), handle.wait(receipt, PATIENCE)].map(kind), [error; 2]);
        assert_eq!([sender.outcome(receipt), handle.outcome(receipt)], [outcome; 2]);
    }
}

#[test]
fn a_receipt_speaks_for_exactly_its_group_to_all_who_ask() {
    for (front, scheme) in FRONTS.into_iter().flat_map(|it| [(it, Scheme::Ws), (it, Scheme::Http)])
    {
        let server = picky(scheme);
        let (builder, letters) = with_letters(quick(&server));
        let mut sender = front.connect(&builder);
        let [before, bad, after] = [0..3, -1..3, 3..6].map(|numbers| sender.group(numbers));
        let empty = sender.group(0..0);
        assert_eq!(sender.outcome(before), Outcome::Pending);
        assert_told(&sender, empty, Outcome::Stored);

        // A bad row outside any group, in the same frame.
        sender.send(-5..-4);
        assert_told(&sender, before, Outcome::Stored);
        assert_told(&sender, bad, Outcome::SetAside);
        assert_told(&sender, after, Outcome::Stored);
        let error = sender.wait(bad).unwrap_err();
        assert_eq!((error.rows(), error.status()), (Some(4), Some(Status::SCHEMA_MISMATCH)));
        assert_eq!(Vec::from_iter(letters.try_iter().flat_map(|it| it.receipts().to_vec())), [bad]);
    }
}

#[test]
fn a_group_of_many_frames_has_one_outcome() {
    let server = picky(Scheme::Ws);
    let (builder, letters) = with_letters(quick(&server).sf_max_segment_bytes(1024));
    let mut sender = Front::Single.connect(&builder);
    let receipts = [0..2, -1..900, 2..4, 0..900].map(|numbers| sender.group(numbers));
    sender.flush().unwrap();
    for (index, receipt) in receipts.into_iter().enumerate() {
        assert_told(&sender, receipt, if index == 1 { Outcome::SetAside } else { Outcome::Stored });
    }
    assert_eq!(server.row_count(), 904);
    assert_eq!(letters.try_recv().unwrap().receipts(), [receipts[1]]);
}

#[test]
fn only_a_sender_with_one_caller_refuses_to_wait_for_a_flush() {
    for front in FRONTS {
        let server = picky(Scheme::Ws);
        let mut sender = front.connect(&quick(&server).transaction(true).auto_flush_rows(3));
        let (handle, receipt) = (sender.handle(), sender.group(0..2));
        for words in ["has not been flushed", "has not been committed"] {
            let error = handle.wait(receipt, MOMENT).unwrap_err();
            assert!(error.kind() == ErrorKind::Timeout && error.to_string().contains(words));
            if front == Front::Single {
                let error = sender.wait(receipt).unwrap_err();
                assert!(error.kind() == ErrorKind::Misuse && error.to_string().contains(words));
            }
            sender.write(2..3);
        }
        let waiter = std::thread::spawn(move || handle.wait(receipt, PATIENCE));
        sender.flush().unwrap();
        waiter.join().unwrap().unwrap();
    }
}

#[test]
fn clear_discard_and_rollback_discard_their_groups_and_no_others() {
    let server = picky(Scheme::Ws);
    let mut sender = Front::Single.connect(&halting(&server));
    let [kept, cleared, bad] = [0..1, 0..2, -2..-1].map(|numbers| sender.group(numbers));
    let handle = sender.handle();
    let waiter = std::thread::spawn(move || handle.wait(cleared, PATIENCE));
    let Any::Single(single) = &mut sender else { unreachable!() };
    single.clear_table("odd");
    assert_eq!(kind(waiter.join().unwrap()), Some(ErrorKind::Discarded));
    assert_eq!(sender.outcome(kept), Outcome::Pending);
    sender.flush().unwrap();
    assert_eq!(kind(sender.wait(bad)), Some(ErrorKind::Refused));
    sender.handle().discard();
    let later = sender.group(2..4);
    sender.flush().unwrap();
    assert_told(&sender, bad, Outcome::Discarded);
    assert_told(&sender, later, Outcome::Stored);

    for front in FRONTS {
        let mut sender = front.connect(&halting(&server).transaction(true).auto_flush_rows(3));
        let before = sender.group(0..2);
        sender.flush().unwrap();
        let abandoned = [0..3, 0..3, 0..2].map(|numbers| sender.group(numbers));
        sender.rollback().unwrap();
        assert_eq!(abandoned.map(|it| sender.outcome(it)), [Outcome::Discarded; 3]);
        let after = sender.group(0..2);
        sender.flush().unwrap();
        [before, after].into_iter().for_each(|it| assert_told(&sender, it, Outcome::Stored));
        abandoned.into_iter().for_each(|it| assert_told(&sender, it, Outcome::Discarded));

        let (handle, dropped) = (sender.handle(), [0..3, 0..2].map(|it| sender.group(it)));
        drop(sender);
        assert_eq!(dropped.map(|it| handle.outcome(it)), [Outcome::Discarded; 2]);
    }
}

#[test]
fn each_of_many_groups_is_remembered_after_the_wait_for_their_flush() {
    let server = picky(Scheme::Ws);
    let mut sender = Front::Single.connect(&quick(&server).auto_flush(false));
    let mut groups = Vec::new();
    for _ in 0..20_000 {
        groups.push((sender.group(0..1), Outcome::Stored));
        groups.push((sender.group(1..2), Outcome::Discarded));
        let Any::Single(single) = &mut sender else { unreachable!() };
        single.clear_table("odd");
        sender.flush().unwrap();
    }
    sender.deliver(0..0).unwrap();
    assert!(groups.iter().all(|&(receipt, outcome)| sender.outcome(receipt) == outcome));
}

#[test]
fn the_groups_of_an_earlier_sender_are_not_taken_for_ours() {
    let (server, dir) = (picky(Scheme::Ws), tempfile::tempdir().unwrap());
    let (builder, letters) = with_letters(quick(&server).sf_dir(dir.path()));
    let mut earlier = Front::Single.connect(&builder.clone().close_flush_timeout(Duration::ZERO));
    server.down();
    let (handle, left) = (earlier.handle(), earlier.group(-2..0));
    assert!(earlier.close().unwrap_err().unsent().is_none(), "the spool has them");
    assert_eq!(handle.outcome(left), Outcome::Unconfirmed);

    server.up();
    let mut sender = Front::Single.connect(&builder);
    let receipt = sender.group(0..2);
    assert_eq!(kind(sender.deliver(0..0)), Some(ErrorKind::SetAside));
    assert_told(&sender, receipt, Outcome::Stored);
    let letter = letters.try_recv().unwrap();
    assert_eq!((letter.row_count(), letter.receipts()), (2, &[][..]));
}

#[test]
fn discarding_the_group_of_an_earlier_sender_discards_none_of_ours() {
    let (server, dir) = (picky(Scheme::Ws), tempfile::tempdir().unwrap());
    let builder = quick(&server).sf_dir(dir.path()).on_schema_error(ErrorPolicy::Terminal);
    let mut earlier = Front::Single.connect(&builder.clone().close_flush_timeout(Duration::ZERO));
    server.down();
    earlier.group(-2..0);
    earlier.close().unwrap_err();

    server.up();
    let mut sender = Front::Single.connect(&builder);
    let (handle, receipt) = (sender.handle(), sender.group(0..2));
    eventually(|| stats(&handle).state == State::Halted);
    handle.discard();
    eventually(|| stats(&handle).rows_discarded == 2);
    assert_eq!(kind(sender.deliver(0..0)), Some(ErrorKind::Discarded));
    assert_told(&sender, receipt, Outcome::Stored);
}

/// Default settings, so the timer flushes. The sender closes under load, amid refusals and breaks.
#[test]
fn with_many_writers_and_faults_every_outcome_is_true() {
    for front in [Front::Shared, Front::Async] {
        let server = picky(Scheme::Ws);
        server.always(When::chance(30, 7), Fault::Disconnect);
        let (builder, letters) = with_letters(Builder::from_conf(&server.conf()).unwrap());
        let sender = front.connect(&builder.reconnect_initial_backoff(Duration::from_millis(1)));
        let handle = sender.handle();
        let writers = [1, 2, 3, 4, 5, 6].map(|writer| {
            let (mut clone, mut random) = (sender.another(), fastrand::Rng::with_seed(writer));
            std::thread::spawn(move || {
                let mut written = Vec::new();
                for id in (writer as i64 * 1_000_000..).step_by(2).take(150) {
                    let last = if random.u8(..10) == 0 { -id } else { id + 1 };
                    let Ok(receipt) = clone.try_group([id, last]) else { break };
                    written.push((id, last < 0, receipt));
                    if random.u8(..10) == 0 {
                        assert!(clone.wait(receipt).is_err() || last > 0);
                    }
                }
                written
            })
        });
        eventually(|| stats(&handle).rows_set_aside >= 60);
        let error = sender.close().unwrap_err();
        assert!(error.kind() == ErrorKind::SetAside && error.unsent().is_none(), "{error:?}");

        let arrived = BTreeSet::from_iter(numbers(&server.rows()));
        let named = Vec::from_iter(letters.try_iter().flat_map(|it| it.receipts().to_vec()));
        for (id, is_bad, receipt) in writers.into_iter().flat_map(|it| it.join().unwrap()) {
            let outcome = if is_bad { Outcome::SetAside } else { Outcome::Stored };
            let found = (handle.outcome(receipt), named.contains(&receipt), arrived.contains(&id));
            assert_eq!(found, (outcome, is_bad, !is_bad), "group {id}");
        }
    }
}
