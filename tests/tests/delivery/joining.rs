//! Flushes that wait for the link leave as one message, and still mean what they meant.

use qwp_protocol::Message;
use qwp_sender::Receipt;

use super::*;

/// Makes 100 flushes of 3 rows while the server is away, and then delivers them.
fn flushed_in_an_outage(
    server: &Receiver,
    builder: Builder,
    write_rows: impl Fn(&mut Sender, Range<i64>),
) -> (Sender, Vec<Receipt>) {
    server.down();
    let builder = builder.initial_connect_retry(InitialConnect::Background);
    let mut sender = builder.connect().unwrap();
    let flush = |n: i64| {
        write_rows(&mut sender, 3 * n..3 * n + 3);
        sender.flush().unwrap()
    };
    let receipts = Vec::from_iter((0..100).map(flush));
    server.up();
    // What has come of the rows is for each test to say.
    let _ = sender.wait(receipts[99], PATIENCE);
    (sender, receipts)
}

fn plain(sender: &mut Sender, numbers: Range<i64>) {
    write(sender, "t", numbers);
}

/// For each message, the rows of each of its blocks.
fn blocks(server: &Receiver) -> Vec<Vec<usize>> {
    let rows = |bytes: &Vec<u8>| {
        let message = Message::decode(bytes, 1000).unwrap();
        Vec::from_iter(message.blocks.iter().map(|block| block.rows))
    };
    server.messages().iter().map(rows).collect()
}

#[test]
fn flushes_that_wait_leave_as_one_block() {
    let server = Receiver::ws();
    flushed_in_an_outage(&server, quick(&server.conf()), plain);
    assert_eq!(blocks(&server), [[300]]);
    assert_received(&server, 0..300);
}

#[test]
fn so_do_those_that_are_read_back_from_a_spool() {
    let (server, dir) = (Receiver::ws(), tempfile::tempdir().unwrap());
    let builder = || quick(&server.conf()).sf_dir(dir.path());
    server.down();
    let offline = builder().initial_connect_retry(InitialConnect::Background);
    let mut sender = offline.close_flush_timeout(Duration::ZERO).connect().unwrap();
    for n in 0..100 {
        plain(&mut sender, 3 * n..3 * n + 3);
        sender.flush().unwrap();
    }
    drop(sender);
    server.up();
    let _sender = builder().connect().unwrap();
    server.wait_for_messages(1);
    assert_eq!(blocks(&server), [[300]]);
    assert_received(&server, 0..300);
}

#[test]
fn rows_without_a_time_keep_their_own_blocks() {
    let server = Receiver::ws();
    flushed_in_an_outage(&server, quick(&server.conf()), |sender, numbers| {
        numbers.for_each(|n| sender.table("t").column("n", n).at_now().unwrap());
    });
    assert_eq!(blocks(&server), [[3; 100]]);
}

#[test]
fn a_joined_message_keeps_to_the_servers_size() {
    let server = server(|builder| builder.max_message_len(1000));
    flushed_in_an_outage(&server, quick(&server.conf()), plain);
    assert!((3..10).contains(&server.messages().len()));
    assert_received(&server, 0..300);
}

#[test]
fn transactions_keep_their_own_commits() {
    let server = Receiver::ws();
    flushed_in_an_outage(&server, quick(&server.conf()).transaction(true), plain);
    assert_eq!(blocks(&server), [[3]; 100]);
}

#[test]
fn a_bad_row_costs_only_itself_and_fails_no_earlier_receipt() {
    let server = Receiver::ws();
    server.always(at_row(151), refuse(Status::SCHEMA_MISMATCH));
    let (post, letters) = mpsc::channel();
    let builder = quick(&server.conf()).on_dead_letter(move |letter| post.send(letter).unwrap());
    let (sender, receipts) = flushed_in_an_outage(&server, builder, plain);
    assert_eq!((0..100).find(|&n| sender.wait(receipts[n], PATIENCE).is_err()), Some(50));
    drop(sender);
    assert_eq!(dead_numbers(&letters), [151]);
    assert_received(&server, (0..300).filter(|&n| n != 151));
}

#[test]
fn times_are_packed_on_the_wire_and_in_a_backlog() {
    const ROWS: i64 = 1000;
    let server = Receiver::ws();
    let mut sender = quick(&server.conf()).connect().unwrap();
    let flush_one = |sender: &mut Sender| {
        for n in 0..ROWS {
            sender.table("t").column("n", n).at(Timestamp::from_secs(n)).unwrap();
        }
        sender.flush().unwrap()
    };
    // A row has 8 bytes for its number, and a bit for its time.
    let most_bytes = 9 * ROWS as usize;
    let receipt = flush_one(&mut sender);
    sender.wait(receipt, PATIENCE).unwrap();
    assert!(server.messages().concat().len() < most_bytes);

    server.down();
    (0..200).for_each(|_| _ = flush_one(&mut sender));
    let before = sender.stats().bytes_queued;
    flush_one(&mut sender);
    assert!(sender.stats().bytes_queued - before < 12 * ROWS as u64);
    server.up();
    sender.close().unwrap();
    assert_eq!(server.row_count(), 202 * ROWS as usize);
}
