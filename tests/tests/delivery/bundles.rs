//! Small flushes that were packed together go as one unit, and each still has its own fate.

use qwp_protocol::Message;
use qwp_sender::{Outcome, Receipt, SchemaMode};

use super::*;

/// They fill several packs.
const FLUSHES: i64 = 2000;

/// A sender whose server is away, and whose rows will not have to wait for a look-up.
fn offline(server: &Receiver, builder: Builder) -> Sender {
    server.down();
    let builder = builder.initial_connect_retry(InitialConnect::Background);
    builder.schema_mode(SchemaMode::Off).connect().unwrap()
}

fn flush_each(sender: &mut Sender, table: &str, numbers: Range<i64>) -> Vec<Receipt> {
    let flush = |n| {
        write(sender, table, n..n + 1);
        sender.flush().unwrap()
    };
    numbers.map(flush).collect()
}

#[test]
fn more_flushes_share_a_message_than_the_link_alone_would_join() {
    let dir = tempfile::tempdir().unwrap();
    for spool in [None, Some(dir.path())] {
        let server = Receiver::ws();
        let mut sender =
            offline(&server, spool.into_iter().fold(quick(&server.conf()), Builder::sf_dir));
        flush_each(&mut sender, "t", 0..FLUSHES);
        let bytes = sender.stats().bytes_queued;
        server.up();
        settle(&mut sender).unwrap();

        let rows = |bytes: &Vec<u8>| {
            let message = Message::decode(bytes, 1000).unwrap();
            message.blocks.iter().map(|block| block.rows).sum::<usize>()
        };
        assert!(server.messages().iter().map(rows).max() > Some(512));
        assert_received(&server, 0..FLUSHES);
        let stats = sender.stats();
        assert_eq!((stats.rows_acked, stats.bytes_queued), (FLUSHES as u64, 0));
        assert!((1..bytes).contains(&stats.bytes_acked));
    }
}

#[test]
fn a_bad_row_costs_only_itself_and_fails_no_earlier_receipt() {
    // A bundle has a message to itself, or shares it.
    for (flushes, bad) in [(100, 51), (FLUSHES, 1234)] {
        let server = Receiver::ws();
        server.always(at_row(bad), refuse(Status::SCHEMA_MISMATCH));
        let (post, letters) = mpsc::channel();
        let builder =
            quick(&server.conf()).on_dead_letter(move |letter| post.send(letter).unwrap());
        let mut sender = offline(&server, builder);
        let receipts = flush_each(&mut sender, "t", 0..flushes);
        server.up();
        let fails = |&receipt: &Receipt| sender.wait(receipt, PATIENCE).is_err();
        assert_eq!(receipts.iter().position(fails), Some(bad as usize));
        drop(sender);
        assert_eq!(dead_numbers(&letters), [bad]);
        assert_received(&server, (0..flushes).filter(|&n| n != bad));
    }
}

#[test]
fn a_halt_is_at_the_flush_that_was_refused_and_a_discard_drops_just_that() {
    let server = Receiver::ws();
    server.always(at_row(700), refuse(Status::SCHEMA_MISMATCH));
    let mut sender = offline(&server, halting(&server.conf()));
    let receipts = flush_each(&mut sender, "t", 0..FLUSHES);
    server.up();
    sender.wait(receipts[700], PATIENCE).unwrap_err();
    assert_eq!(sender.outcome(receipts[699]), Outcome::Stored);
    sender.discard();
    assert_eq!(sender.close().unwrap_err().rows(), Some(1));
    assert_received(&server, (0..FLUSHES).filter(|&n| n != 700));
}

#[test]
fn a_close_hands_back_those_that_have_no_ack() {
    let server = Receiver::ws();
    server.always(at_row(0), Fault::HoldAcks);
    let mut sender = offline(&server, quick(&server.conf()).close_flush_timeout(MOMENT));
    flush_each(&mut sender, "t", 0..FLUSHES);
    server.up();
    server.wait_for_messages(1);
    let rows = sender.close().unwrap_err().unsent().unwrap().rows();
    let numbers = rows.iter().map(|row| row.get("n").cloned());
    assert!(numbers.eq((0..FLUSHES).map(|n| Some(Value::I64(n)))));
}

#[test]
fn a_suspended_table_of_a_later_flush_fails_no_wait_for_an_earlier_one() {
    let server = Receiver::ws();
    server.suspend_table("stuck", "no space left");
    let mut sender = offline(&server, quick(&server.conf()));
    let (fine, stuck) =
        (flush_each(&mut sender, "fine", 0..3), flush_each(&mut sender, "stuck", 3..6));
    server.up();
    sender.wait(stuck[2], PATIENCE).unwrap();
    sender.handle().wait_visible(fine[2], PATIENCE).unwrap();
    let error = sender.handle().wait_visible(stuck[0], PATIENCE).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Suspended);
}

#[test]
fn a_row_that_is_set_aside_gives_no_new_column_its_type() {
    let server = Receiver::ws();
    let (post, letters) = mpsc::channel();
    let builder = quick(&server.conf()).on_dead_letter(move |letter| post.send(letter).unwrap());
    let mut sender = builder.connect().unwrap();
    deliver(&mut sender, 0..1).unwrap();
    server.down();
    fn row(sender: &mut Sender, n: i64) -> qwp_sender::Row<'_> {
        sender.flush().unwrap();
        sender.table("t").symbol("s", symbol_of(n)).column("n", n)
    }
    let time = Timestamp::from_micros;
    row(&mut sender, 1).column("a", 1_i64).at(time(1)).unwrap();
    row(&mut sender, 2).column("a", "text").column("b", 1_i64).at(time(2)).unwrap();
    row(&mut sender, 3).column("b", "text").at(time(3)).unwrap();
    sender.flush().unwrap();
    server.up();
    sender.close().unwrap_err();
    assert_eq!(dead_numbers(&letters), [2]);
    assert_eq!(server.row_count(), 3);
}

#[test]
fn a_break_or_a_bad_row_does_not_cost_a_commit_for_each_flush() {
    for is_refusal in [false, true] {
        let server = Receiver::ws();
        if is_refusal {
            server.always(at_row(1234), refuse(Status::SCHEMA_MISMATCH));
        } else {
            server.once(at_row(1234), Fault::Disconnect);
        }
        let mut sender = offline(&server, quick(&server.conf()).on_dead_letter(drop));
        flush_each(&mut sender, "t", 0..FLUSHES);
        server.up();
        assert_eq!(sender.close().is_err(), is_refusal);
        assert_received(&server, (0..FLUSHES).filter(|&n| !is_refusal || n != 1234));
        assert!(server.messages().len() < 200, "{} messages", server.messages().len());
    }
}

#[test]
fn after_three_breaks_each_flush_goes_alone() {
    let server = Receiver::ws();
    (0..3).for_each(|_| _ = server.once(at_row(0), Fault::Disconnect));
    let mut sender = offline(&server, quick(&server.conf()));
    flush_each(&mut sender, "t", 0..100);
    server.up();
    sender.close().unwrap();
    let rows = |bytes: &Vec<u8>| Message::decode(bytes, 1000).unwrap().blocks[0].rows;
    let first_of_last_try = server.messages().iter().rev().nth(99).map(rows);
    assert_eq!(first_of_last_try, Some(1));
    assert_received(&server, 0..100);
}
