//! Deferred commits.

use super::*;

/// Every five rows make a deferred frame.
fn transactional(server: &Receiver) -> Builder {
    quick(&server.conf()).transaction(true).auto_flush_rows(5)
}

#[test]
fn only_an_explicit_flush_commits() {
    let server = Receiver::ws();
    let mut sender = transactional(&server).connect().unwrap();
    write(&mut sender, "t", 0..15);
    server.wait_for_messages(3);
    assert_eq!(server.row_count(), 0);
    settle(&mut sender).unwrap();
    assert_received(&server, 0..15);
}

#[test]
fn a_group_replays_whole_and_its_dictionary_does_not_commit_it() {
    let server = Receiver::ws();
    let mut sender = transactional(&server).auto_flush_rows(500).connect().unwrap();
    // The replay must then send symbols ahead, in the middle of the group.
    server.set_max_message_len(100);
    server.once(at_row(1400), Fault::Disconnect).once(at_row(1499), Fault::Disconnect);
    deliver(&mut sender, 0..1500).unwrap();
    assert!(sender.stats().rows_replayed > 2 * 1400, "both replays start at the first row");
    assert_received(&server, 0..1500);
}

#[test]
fn a_full_queue_does_not_block_the_closing_frame() {
    let server = Receiver::ws();
    let builder = transactional(&server).sf_max_total_bytes(2048).sf_append_deadline(PATIENCE * 10);
    let mut sender = builder.connect().unwrap();
    let mut try_row = |n| sender.table("t").symbol("s", symbol_of(n)).column("n", n).at_now().err();
    let (kept, error) = (0..10_000).find_map(|n| Some((n, try_row(n)?))).unwrap();
    assert_says(&error, ErrorKind::QueueFull, &["flush to commit"]);
    settle(&mut sender).unwrap();
    assert_received(&server, 0..kept);
}

#[test]
fn a_transaction_is_set_aside_whole_even_if_refused_before_its_end() {
    let server = Receiver::ws();
    server.always(at_row(7), refuse(Status::SCHEMA_MISMATCH));
    let (builder, events) = Events::of(transactional(&server));
    let (mut sender, letters) = with_letters(builder);
    write(&mut sender, "t", 0..10);
    events.next(EventKind::SetAside);
    assert_eq!(deliver(&mut sender, 10..17).unwrap_err().rows(), Some(17));
    deliver(&mut sender, 17..30).unwrap();
    assert_eq!(dead_numbers(&letters), Vec::from_iter(0..17));
    assert_received(&server, 17..30);
}

#[test]
fn discard_drops_the_whole_transaction() {
    let server = Receiver::ws();
    server.always(at_row(7), refuse(Status::SCHEMA_MISMATCH));
    let builder = halting(&server.conf()).transaction(true).auto_flush_rows(5);
    let mut sender = builder.connect().unwrap();
    deliver(&mut sender, 0..17).unwrap_err();
    sender.discard();
    assert_eq!(deliver(&mut sender, 17..20).unwrap_err().kind(), ErrorKind::Discarded);
    assert_received(&server, 17..20);
}

#[test]
fn a_panic_does_not_commit_half_a_transaction() {
    let server = Receiver::ws();
    let mut sender = transactional(&server).connect().unwrap();
    write(&mut sender, "t", 0..7);
    server.wait_for_messages(1);
    let producer = std::thread::spawn(move || {
        let _dropped_by_the_panic = sender;
        panic!("a bug in the producer");
    });
    producer.join().unwrap_err();
    server.wait_for_closes(1);
    assert_eq!(server.row_count(), 0);
}
