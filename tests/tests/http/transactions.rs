//! Transactions that are too large for one body, and go in chunks.

use qwp_protocol::Status;
use qwp_sender::InitialConnect;

use super::*;

/// With [`write_large`], these fill one chunk and part of a second.
const ROWS: i64 = 100;

fn write_large(sender: &mut Sender, numbers: Range<i64>) {
    let array = vec![0.5; 12_000];
    for n in numbers {
        sender.table("t").column("n", n).column("array", &array[..]).at_now().unwrap();
    }
}

/// Whether each write was chunked.
fn chunked(receiver: &Receiver) -> Vec<bool> {
    let writes = receiver.requests().into_iter().filter(|it| it.method == "POST");
    writes.map(|it| it.header("transfer-encoding") == Some("chunked")).collect()
}

#[test]
fn a_large_transaction_is_one_request_that_starts_at_its_commit() {
    // With 10 rows to a frame, the commit is a frame without rows.
    for keys in ["auto_flush_rows=10;", "auto_flush=off;"] {
        let receiver = Receiver::http();
        let mut sender = connect(&receiver, &format!("transaction=on;{keys}"));
        write(&mut sender, 0..1);
        let first = sender.flush().unwrap();
        write_large(&mut sender, 1..1 + ROWS);
        sender.wait(first, qwp_tests::PATIENCE).unwrap();
        assert_eq!(chunked(&receiver), [false]);

        sender.flush().unwrap();
        send(&mut sender, 1 + ROWS..2 + ROWS).unwrap();
        assert_numbers(&receiver, 0..2 + ROWS);
        assert_eq!(chunked(&receiver), [false, true, false]);
        assert_eq!((sender.stats().rows_replayed, receiver.violations()), (0, vec![]));
    }
}

#[test]
fn a_large_transaction_is_replayed_whole_and_set_aside_whole() {
    let receiver = Receiver::http();
    let last_row = || When::row(|row| row.get("n") == Some(&Value::I64(ROWS - 1)));
    receiver.once(last_row(), Fault::Disconnect);
    receiver.once(last_row(), Fault::Refuse(Status::SCHEMA_MISMATCH, "no".into()));
    let (mut sender, letters) = with_letters(builder(&receiver, "transaction=on;"));
    write_large(&mut sender, 0..ROWS);
    assert_eq!(settle(&mut sender).unwrap_err().rows(), Some(ROWS as u64));
    assert_eq!(letters.try_iter().map(|it| it.row_count()).sum::<u64>(), ROWS as u64);
    send(&mut sender, 0..2).unwrap();
    assert_numbers(&receiver, 0..2);
    assert_eq!(chunked(&receiver), [true, true, false]);
}

#[test]
fn a_row_without_a_line_cuts_off_the_request_that_is_under_way() {
    let receiver = Receiver::builder(Scheme::Http).ilp_versions(&[1, 2]).start().unwrap();
    receiver.down();
    let builder = builder(&receiver, "transaction=on;");
    let (mut sender, _letters) =
        with_letters(builder.initial_connect_retry(InitialConnect::Background));
    write_large(&mut sender, 0..ROWS);
    sender.table("t").column("d", qwp_protocol::Decimal::from_i64(150, 2)).at_now().unwrap();
    sender.flush().unwrap();
    receiver.up();

    let error = send(&mut sender, 0..2).unwrap_err();
    assert_eq!(error.rows(), Some(ROWS as u64 + 1));
    assert!(error.to_string().contains("cannot be sent to"), "{error}");
    assert_numbers(&receiver, 0..2);
    assert_eq!((chunked(&receiver).len(), receiver.messages().len()), (2, 1));
}
