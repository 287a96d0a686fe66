//! Batches against the limits of a message, a table and a transport.

use super::*;

#[test]
fn a_batch_splits_itself_to_fit_messages_and_datagrams() {
    let (numbers, words) = (Vec::from_iter(0..2000i64), Dictionary::from_iter(["a", "b", "c"]));
    let codes = Vec::from_iter(numbers.iter().map(|n| n % 3));
    let batch = Batch::new("t").symbol("s", words.coded(&codes)).column("n", &numbers);
    for scheme in [Scheme::Ws, Scheme::Udp] {
        let receiver = Receiver::builder(scheme).max_message_len(1500).start().unwrap();
        let mut sender = Sender::connect(receiver.conf()).unwrap();
        sender.write_batch(&batch).unwrap();
        sender.close().unwrap();
        let rows = receiver.wait_for_rows(2000);
        assert_eq!(shown(&rows, "n"), Vec::from_iter(numbers.iter().map(i64::to_string)));
        assert!(
            shown(&rows, "s")
                .chunks(3)
                .all(|three| three.iter().eq(&["a", "b", "c"][..three.len()]))
        );
        assert!(receiver.messages().len() > 10 && receiver.violations().is_empty());
    }
}

#[test]
fn large_values_in_different_rows_are_kept() {
    let receiver = Receiver::builder(Scheme::Ws).max_message_len(4000).start().unwrap();
    let (mut sender, long) = (manual(&receiver, ""), "x".repeat(3000));
    let (first, second) = ([&long, ""], ["", &long]);
    sender.write_batch(&Batch::new("t").column("a", &first).column("b", &second)).unwrap();
    sender.close().unwrap();
    assert_eq!(shown(&receiver.rows(), "b"), second);
}

#[test]
fn pending_rows_and_a_batch_share_the_limit_on_columns() {
    let names = Vec::from_iter((0..2048).map(|n| format!("c{n}")));
    let wide =
        |count| names[..count].iter().fold(Batch::new("t"), |it, name| it.column(name, &[1]));
    let receiver = Receiver::ws();
    let mut sender = manual(&receiver, "");
    sender.table("t").at(Timestamp::from_micros(1)).unwrap();
    assert_says(&sender.write_batch(&wide(2048)).unwrap_err(), Some("c2047"), "too many columns");
    sender.write_batch(&wide(2047).column("nulls", &[None::<i64>])).unwrap();
    sender.close().unwrap();
    assert_eq!(receiver.rows()[1].cells.len(), 2047);
}

#[test]
fn auto_flush_looks_at_the_end_of_a_batch() {
    let receiver = Receiver::ws();
    let conf = format!("{}auto_flush_rows=5;auto_flush_interval=off;", receiver.conf());
    let (mut sender, batch) =
        (Sender::connect(conf).unwrap(), Batch::new("t").column("c", &[1; 3]));
    sender.write_batch(&batch).unwrap();
    assert_eq!(sender.pending().rows, 3);
    sender.write_batch(&batch).unwrap();
    assert_eq!(sender.pending().rows, 0);
    assert_eq!(receiver.wait_for_rows(6).len(), 6);
}

#[test]
fn a_batch_starts_the_age_trigger() {
    let receiver = Receiver::ws();
    let conf = format!("{}auto_flush_interval=600000;", receiver.conf());
    let mut sender = Sender::connect(conf).unwrap();
    sender.write_batch(&Batch::new("t").column("c", &[1])).unwrap();
    assert!(sender.flush_deadline().is_some());
}

#[test]
fn a_blocked_sender_refuses_batches_until_there_is_room() {
    let receiver = Receiver::ws();
    receiver.always(When::message(), Fault::HoldAcks);
    let limits = "sf_max_total_bytes=1m;sf_max_segment_bytes=256k;sf_append_deadline_millis=1;";
    let mut sender = Sender::connect(format!("{}{limits}", receiver.conf())).unwrap();
    let texts = vec!["x".repeat(600); 1000];
    let batch = Batch::new("t").column("c", &texts);
    sender.write_batch(&batch).unwrap();
    sender.write_batch(&batch).unwrap();
    assert_eq!(sender.write_batch(&batch).unwrap_err().kind(), ErrorKind::QueueFull);
    assert_eq!(sender.pending().rows, 1000);

    receiver.heal();
    let receipt = std::iter::repeat_with(|| sender.flush()).take(60_000).flatten().next().unwrap();
    sender.wait(receipt, PATIENCE).unwrap();
    sender.write_batch(&batch).unwrap();
    sender.close().unwrap();
    assert_eq!(receiver.row_count(), 3000);
}

#[test]
fn over_http_a_batch_keeps_to_what_ilp_can_carry() {
    let receiver = Receiver::http();
    let (mut sender, words) =
        (manual(&receiver, "protocol_version=1;"), Dictionary::from_iter(["a b"]));
    let good = || Batch::new("t").symbol("s", words.coded(&[0, 0])).column("n", &[Some(1), None]);
    let blobs = [None, Some(b"x")];
    for (batch, column, cause) in [
        (good().column("c", &blobs), Some("c"), "ILP cannot carry a binary value"),
        (good().column("c", &['a', 'é']), Some("c"), "ILP cannot carry the non-ASCII char"),
        (good().at(Values::micros(&[1, 1 << 57])), None, "a designated timestamp past"),
    ] {
        let error = sender.write_batch(&batch).unwrap_err();
        assert_says(&error, column, &format!("row 1 of the batch: {cause}"));
    }
    sender.write_batch(&good().column("c", &['a', 'b'])).unwrap();
    sender.close().unwrap();
    let rows = receiver.rows();
    assert_eq!([shown(&rows, "s"), shown(&rows, "n")], [["a b", "a b"], ["1", "-"]]);

    let mut sender = manual(&receiver, "protocol_version=3;");
    let error = sender.write_batch(&Batch::new("t").column("n", &[Some(1), None])).unwrap_err();
    assert_says(&error, None, "row 1 of the batch: ILP cannot carry a row with no value");
}
