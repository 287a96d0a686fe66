//! A faulty batch is refused whole, says where, and leaves no trace.

use qwp_sender::Decimal;

use super::*;

/// Offers `batch` between good rows. Returns its error and the messages that the rows make.
fn around(batch: Option<&Batch<'_>>) -> (Option<Error>, Vec<Vec<u8>>) {
    let receiver = Receiver::builder(Scheme::Ws).max_message_len(4000).start().unwrap();
    let mut sender = manual(&receiver, "max_buf_size=20000;schema_mode=off;");
    sender.table("t").column("long", 1i64).at(Timestamp::from_micros(1)).unwrap();
    let pending = sender.pending();
    let error = batch.and_then(|batch| sender.write_batch(batch).err());
    assert_eq!(sender.pending(), pending);

    let row = sender.table("t").symbol("later", "z").column("new", true).column("long", 2i64);
    row.at(Timestamp::from_micros(2)).unwrap();
    sender.table("T2").column("long", 3i64).at_now().unwrap();
    sender.close().unwrap();
    (error, receiver.messages())
}

#[track_caller]
fn refused(batch: Batch<'_>) -> Error {
    let (error, messages) = around(Some(&batch));
    assert_eq!(messages, around(None).1);
    error.expect("the batch is refused")
}

/// A good batch of two rows that brings new columns, new symbols and a finer unit.
fn good(words: &Dictionary) -> Batch<'_> {
    let batch = Batch::new("t").column("NEW", &[1.5, 2.5]).symbol("coded", words.coded(&[0, 1]));
    batch.symbol("spelt", &["c", "d"]).at(Values::nanos(&[1, 2]))
}

#[test]
fn a_bad_value_is_refused_by_column_and_row() {
    let words = Dictionary::from_iter(["a", "b"]);
    let mixed = [Value::I64(1), Value::F64(1.0)];
    let decimals = [Decimal::from_i64(1, 0), Decimal::from_i64(i64::MAX, 0)];
    for (batch, cause) in [
        (good(&words).column("c", &[1, u64::MAX]), "18446744073709551615 is out of range"),
        (good(&words).column("c", &['a', '😀']), "'😀' does not fit"),
        (good(&words).column("c", &decimals), "the decimal"),
        (good(&words).column("c", &mixed), "the value is DOUBLE, but earlier ones"),
        (good(&words).symbol("c", words.coded(&[0u8, 2])), "the symbol's code is not in"),
        (good(&words).symbol("c", words.coded(&[0i8, -1])), "the symbol's code is not in"),
        (good(&words).symbol("c", words.coded(&[0u64, 1 << 32])), "the symbol's code is not in"),
        (good(&words).symbol("c", words.coded(&[9, 9]).with_validity(&[2])), "the symbol's code"),
    ] {
        let error = refused(batch);
        assert_eq!(error.kind(), ErrorKind::InvalidRow);
        assert_says(&error, Some("c"), &format!("row 1 of the batch: {cause}"));
    }
}

#[test]
fn a_bad_column_is_refused_by_name() {
    let words = Dictionary::from_iter(["a", "b"]);
    let unmasked = Values::from(&[1, 2]).with_validity(&[]);
    for (batch, column, cause) in [
        (good(&words).column("c", &[1]), "c", "has 1 rows, but \"NEW\" has 2"),
        (good(&words).column("c", unmasked), "c", "0 bits for 2 rows"),
        (good(&words).column("a.b", &[1, 2]), "a.b", "'.'"),
        (good(&words).column("", &[1, 2]), "", "empty"),
        (good(&words).column("new", &[None::<f64>; 2]), "new", "given twice"),
    ] {
        assert_says(&refused(batch), Some(column), cause);
    }
}

#[test]
fn a_bad_time_is_refused() {
    let (words, time) = (Dictionary::from_iter(["a", "b"]), Some("timestamp"));
    let late = [Timestamp::from_nanos(1 << 60), Timestamp::from_micros(1 << 60)];
    let named = [None, Some(Timestamp::from_micros(1))];
    for (batch, column, cause) in [
        (Batch::new("t").at(Values::micros(&[0, -1])), time, "row 1 of the batch: the designated"),
        (Batch::new("t").at(Values::nanos(&[i64::MAX])), time, "row 0 of the batch"),
        (Batch::new("t").at(&late), time, "row 1 of the batch"),
        (Batch::new("t").at(&[1i64]), time, "with a unit, not LONG"),
        (good(&words).at(Values::nanos(&[1, 2])), None, "time is given twice"),
        (good(&words).column("timestamp", &named), time, "row 1 of the batch"),
    ] {
        assert_says(&refused(batch), column, cause);
    }
}

#[test]
fn times_that_are_only_out_of_range_together_are_kept() {
    let ticks = [1 << 57, (1 << 57) - 1];
    let rows = delivered(&[Batch::new("t").at(Values::micros(&ticks))]);
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.at.unwrap().ticks())), ticks);
}

#[test]
fn a_row_that_cannot_fit_alone_refuses_the_batch() {
    let long = "x".repeat(4000);
    let (words, texts) = (Dictionary::from_iter(["a", "b", &long]), ["", &long]);
    for batch in [good(&words).column("c", &texts), good(&words).symbol("c", words.coded(&[0, 2]))]
    {
        let error = refused(batch);
        assert_eq!(error.kind(), ErrorKind::RowTooLarge);
        assert_says(&error, None, "row 1 of the batch: the row is too large");
    }
}

#[test]
fn max_buf_size_holds() {
    let longs = vec![0i64; 2501];
    for (rows, advice) in [(2499, "flush first"), (2501, "write it in parts")] {
        let error = refused(Batch::new("t").column("new", &longs[..rows]));
        assert_eq!(error.kind(), ErrorKind::BufferFull);
        assert_says(&error, None, advice);
    }
}

#[test]
fn a_refused_or_empty_batch_adds_no_table_or_column() {
    assert_eq!(refused(Batch::new("a/b").column("c", &[1])).table(), Some("a/b"));
    assert_eq!(
        refused(Batch::new("t2").column("LONG", &[1]).column("?", &[1])).table(),
        Some("t2")
    );
    for batch in [Batch::new("t2"), Batch::new("t").column("NEW", &[0.0; 0])] {
        let (error, messages) = around(Some(&batch));
        assert!(error.is_none());
        assert_eq!(messages, around(None).1);
    }
}

#[test]
fn an_unfinished_row_is_rolled_back_before_a_batch() {
    let receiver = Receiver::ws();
    let mut sender = manual(&receiver, "");
    let _unfinished = sender.table("t").column("c", "leaked");
    sender.write_batch(&Batch::new("t").column("c", &[1, 2])).unwrap();
    sender.close().unwrap();
    assert_eq!(shown(&receiver.rows(), "c"), ["1", "2"]);
}
