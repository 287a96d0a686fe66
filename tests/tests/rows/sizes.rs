//! Nothing oversized leaves, and nothing that fits is refused.

use qwp_protocol::limits::MAX_ROWS;
use qwp_sender::{ErrorKind, Sender, Timestamp, Value};
use qwp_testkit::{Receiver, Scheme};

use crate::model::values::{self, TYPES};
use crate::rig::*;

#[test]
fn a_batch_is_split_between_rows_to_fit() -> Outcome {
    in_every_setting(|scheme, clock| {
        let (mut rig, mut expected) = (Rig::new(scheme), Vec::new());
        for n in 0..300 {
            let (symbol, text) = (format!("symbol {n}"), "x".repeat(n as usize % 90));
            let row = rig.sender.table("t").symbol("s", &symbol).column("text", &text);
            row.at(clock(n * n))?;
            expected.push(format!("t s=Symbol({symbol:?}) text=Text({text:?}) @{}", n * n));
        }
        assert_eq!(rig.lines(), expected);
        assert!(rig.messages().len() > 15);
        Ok(())
    })
}

#[test]
fn the_largest_row_arrives_and_one_byte_more_is_refused_with_both_sizes() -> Outcome {
    in_every_setting(|scheme, clock| {
        let mut rig = Rig::new(scheme);
        let text = "x".repeat(longest_text(&mut rig.sender, clock));
        // Its neighbours' columns must not count against it.
        rig.sender.table("t").column("before", 1).at(clock(1))?;
        rig.sender.table("t").column("text", &text).at(clock(2))?;
        let error = rig.sender.table("t").column("text", text + "x").at(clock(3)).unwrap_err();
        rig.sender.table("t").column("after", 1).at(clock(4))?;

        assert_eq!((error.kind(), error.table()), (ErrorKind::RowTooLarge, Some("t")));
        assert!(error.to_string().contains("1001 bytes, and the limit is 1000"), "{error}");
        let slack = CAP - rig.messages().iter().map(Vec::len).max().unwrap();
        assert!(slack <= if scheme == Scheme::Udp { 0 } else { 4 }, "{slack}");
        assert_eq!(rig.rows().len(), 3);
        Ok(())
    })
}

#[test]
fn the_largest_symbol_arrives() -> Outcome {
    in_every_setting(|scheme, clock| {
        let mut rig = Rig::new(scheme);
        for letter in ["a", "b", "c"] {
            let fits =
                |len| rig.sender.table("t").symbol("s", letter.repeat(len)).at(clock(1)).ok();
            (CAP - 50..CAP).rev().find_map(fits).unwrap();
        }
        assert_eq!(rig.rows().len(), 3);
        Ok(())
    })
}

#[test]
fn a_datagram_of_any_type_may_be_exactly_the_limit() -> Outcome {
    let random = &mut fastrand::Rng::with_seed(1);
    let mut rows =
        vec![vec![], vec![Value::Bool(true); 130], vec![Value::Symbol("é".repeat(64).into())]];
    rows.extend((0..3 * TYPES).map(|n| vec![values::of_type(n % TYPES, random)]));
    for (n, cells) in rows.iter().enumerate() {
        let write = |sender: &mut Sender| {
            let row = sender.table("t").column("null", None::<i8>);
            let row =
                cells.iter().zip(0..).fold(row, |row, (it, n)| row.column(format!("c{n}"), it));
            row.at((n % 2 == 1).then_some(Timestamp::from_micros(1)))
        };
        let mut roomy = Rig::with(Scheme::Udp, 2 * CAP, MANUAL);
        write(&mut roomy.sender)?;
        let datagram = roomy.messages().remove(0);

        let mut exact = Rig::with(Scheme::Udp, datagram.len(), MANUAL);
        write(&mut exact.sender)?;
        assert_too_large(write(&mut Rig::with(Scheme::Udp, datagram.len() - 1, MANUAL).sender));
        assert_eq!(exact.messages(), [datagram], "{cells:?}");
    }
    Ok(())
}

#[test]
fn a_value_beyond_any_message_is_refused() -> Outcome {
    let huge = "x".repeat(17 << 20);
    let detour = |sender: &mut Sender, _| {
        assert_too_large(sender.table("t").column("text", &huge).symbol("s", "new").at_now());
        assert_too_large(sender.table("t").symbol("s", &huge).column("text", "b").at_now());
        Ok(())
    };
    let kept =
        |sender: &mut Sender, _| sender.table("t").column("text", "a").symbol("s", "a").at_now();
    assert_leaves_no_trace(kept, detour, kept, &[r#"t s=Symbol("a") text=Text("a")"#; 2])
}

#[test]
fn a_flush_may_hold_more_rows_than_a_block() -> Outcome {
    let receiver = Receiver::builder(Scheme::Ws).on_row(drop).start().unwrap();
    let mut sender = Sender::connect(receiver.conf() + MANUAL)?;
    (0..=MAX_ROWS).try_for_each(|_| sender.table("t").at_now())?;
    assert_eq!(sender.pending().rows, MAX_ROWS + 1);
    let receipt = sender.flush()?;
    sender.wait(receipt, PATIENCE)?;
    assert_eq!((receiver.row_count(), receiver.violations()), (MAX_ROWS + 1, vec![]));
    Ok(())
}

#[test]
fn a_flush_may_hold_more_tables_than_a_connection() -> Outcome {
    let mut rig = Rig::with(Scheme::Ws, 1 << 20, &format!("{MANUAL}on_write_error=terminal;"));
    (0..30_001).try_for_each(|n| rig.sender.table(&format!("t{n}")).column("n", n).at_now())?;
    let receipt = rig.sender.flush()?;
    rig.sender.wait(receipt, PATIENCE)?;
    assert_eq!((rig.receiver.row_count(), rig.receiver.connections()), (30_001, 4));
    assert_eq!(rig.sender.stats().failures, Default::default());
    Ok(())
}
