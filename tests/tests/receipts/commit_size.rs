//! A group or a transaction stays within what the server commits as one.

use front::Numbered;
use qwp_sender::{Batch, Buffer};

use super::*;

const CAP: i64 = 100;
const TOO_LARGE: Option<ErrorKind> = Some(ErrorKind::CommitTooLarge);
const MAX_TABLES: usize = 10_000;

/// A server that commits a table early at [`CAP`] rows, and refuses a negative number.
fn capped() -> Receiver {
    let builder = Receiver::builder(Scheme::Ws).max_message_len(400);
    let server = builder.max_uncommitted_rows(CAP as usize).start().unwrap();
    let refusal = Fault::Refuse(Status::SCHEMA_MISMATCH, "negative".into());
    server.always(When::row(|row| number(row) < 0), refusal);
    server
}

#[test]
fn a_group_is_refused_the_row_that_would_reach_the_cap_and_the_largest_is_not_torn() {
    for front in FRONTS {
        let server = capped();
        let mut sender = front.connect(&with_letters(quick(&server)).0);
        assert_eq!(kind(sender.store_group(0..CAP)), TOO_LARGE);
        let bad_at_the_end = (0..CAP - 2).map(|n| 2 * n).chain([-2]);
        let receipt = sender.try_group(bad_at_the_end).unwrap();
        sender.flush().unwrap();
        assert_eq!(kind(sender.wait(receipt)), Some(ErrorKind::SetAside));
        assert_eq!(server.row_count(), 0);

        // The cap is on each table, and on each group.
        sender.group(0..2 * CAP - 2);
        sender.store_group(0..CAP - 1).unwrap();
        assert_eq!(server.row_count() as i64, 3 * CAP - 3);
    }
}

#[test]
fn a_transaction_counts_its_flushed_rows_too_until_it_ends() {
    for front in FRONTS {
        let server = capped();
        let mut sender = front.connect(&quick(&server).transaction(true).auto_flush_rows(7));
        for commits in [false, true, false] {
            sender.write(0..CAP - 1);
            assert_eq!(kind(sender.try_write(0)), TOO_LARGE);
            sender.group(0..2);
            if commits { sender.deliver(0..0) } else { sender.rollback() }.unwrap();
        }
        sender.close().unwrap();
        assert_eq!(server.row_count() as i64, CAP + 1);
    }
}

#[test]
fn the_key_gives_the_cap_and_batches_and_buffers_keep_to_it() {
    let server = picky(Scheme::Ws);
    let conf = format!("{}max_uncommitted_rows={CAP};", server.conf());
    let mut sender = qwp_sender::Sender::connect(&conf).unwrap();
    let batch = Batch::new("t").column("n", &[1_i64; CAP as usize]);
    assert_eq!(kind(sender.group().write_batch(&batch)), TOO_LARGE);
    sender.write_batch(&batch).unwrap();
    sender.close().unwrap();

    let mut buffer = Buffer::new();
    let mut group = buffer.group();
    group.write_all((0..CAP).map(|n| Numbered { n })).unwrap();
    group.commit().unwrap();
    for front in FRONTS {
        let mut sender = front.connect(&Builder::from_conf(&conf).unwrap());
        assert_eq!(kind(sender.append(&buffer)), TOO_LARGE);
        sender.close().unwrap();
    }
    assert_eq!(server.row_count() as i64, CAP);
}

#[test]
fn a_group_or_a_transaction_is_refused_a_table_past_the_limit() {
    let server = picky(Scheme::Ws);
    let names = Vec::from_iter((0..=MAX_TABLES).map(|number| format!("t{number}")));
    let mut sender = quick(&server).connect().unwrap();
    let mut group = sender.group();
    let mut results = names.iter().map(|name| kind(group.table(name).column("n", 1_i64).at_now()));
    assert_eq!(results.position(|error| error == TOO_LARGE), Some(MAX_TABLES));
    drop(group);

    let mut sender = quick(&server).transaction(true).connect().unwrap();
    let mut results = names.iter().map(|name| kind(sender.table(name).column("n", 1_i64).at_now()));
    assert_eq!(results.position(|error| error == TOO_LARGE), Some(MAX_TABLES));
    sender.close().unwrap();
    assert_eq!(server.row_count(), MAX_TABLES);
}

#[test]
fn a_probe_commits_no_row_at_the_cap() {
    let server = capped();
    let (builder, letters) = with_letters(quick(&server).auto_flush_rows(20));
    let mut sender = Front::Single.connect(&builder);
    [-1..2000, -2..-1, 2000..4000].into_iter().for_each(|numbers| sender.write(numbers));
    sender.close().unwrap_err();
    assert_eq!(numbers(&server.rows()), Vec::from_iter(0..4000));
    assert_eq!(letters.try_iter().count(), 2);
}
