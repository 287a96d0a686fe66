//! Groups at the limits of a sender. `model/groups.rs` has their ordinary behaviour.

use qwp_sender::{Batch, Buffer, ErrorKind, Sender, Value};
use qwp_testkit::{Receiver, Scheme};
use qwp_tests::settle;

use crate::rig::*;

/// Commits a group of `rows` rows that count 104 bytes each.
fn commit(sender: &mut Sender, rows: usize) -> Outcome {
    let (mut group, text) = (sender.group(), "x".repeat(100));
    for table in ["a", "b"].into_iter().cycle().take(rows) {
        group.table(table).column("text", &text).at_now()?;
    }
    group.commit().map(drop)
}

#[test]
fn many_groups_share_a_message() -> Outcome {
    let mut rig = Rig::with(Scheme::Ws, 1 << 20, MANUAL);
    (0..100).try_for_each(|_| commit(&mut rig.sender, 4))?;
    assert_eq!(rig.messages().len(), 1);
    Ok(())
}

#[test]
fn a_group_larger_than_a_message_arrives_on_both_transports() -> Outcome {
    for mut rig in SCHEMES.map(Rig::new) {
        [1, 40, 2].into_iter().try_for_each(|rows| commit(&mut rig.sender, rows))?;
        assert_eq!(rig.rows().len(), 43);
    }
    Ok(())
}

#[test]
fn no_trigger_flushes_an_open_group() -> Outcome {
    let mut rig = Rig::with(Scheme::Ws, CAP, "auto_flush_rows=2;auto_flush_interval=0;");
    let mut group = rig.sender.group();
    (0..10).try_for_each(|n| group.table("t").column("n", n).at_now())?;
    std::mem::forget(group);
    assert_eq!((rig.sender.pending().rows, rig.sender.flush_deadline()), (0, None));
    assert_eq!(rig.sender.stats().rows_flushed, 0);
    commit(&mut rig.sender, 3)?;
    assert_eq!((rig.sender.pending().rows, rig.sender.stats().rows_flushed), (0, 3));
    Ok(())
}

#[test]
fn earlier_rows_never_cost_a_group_its_room_when_auto_flush_is_on() -> Outcome {
    let keys =
        "max_buf_size=1024;auto_flush_rows=1000;auto_flush_bytes=off;auto_flush_interval=off;";
    let mut rig = Rig::with(Scheme::Ws, CAP, keys);
    for rows in (1..=9).cycle().take(50) {
        commit(&mut rig.sender, rows)?;
        assert!(rig.sender.pending().bytes <= 1024);
    }
    let error = commit(&mut rig.sender, 10).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::BufferFull);
    assert!(error.to_string().contains("the group is too large"), "{error}");
    assert_eq!(rig.rows().len(), 240);
    Ok(())
}

#[test]
fn without_auto_flush_a_group_shares_the_limit_with_earlier_rows() -> Outcome {
    let mut rig = Rig::with(Scheme::Ws, CAP, "auto_flush=off;max_buf_size=1024;");
    commit(&mut rig.sender, 5)?;
    let error = commit(&mut rig.sender, 5).unwrap_err();
    assert!(error.to_string().contains("flush first"), "{error}");
    assert_eq!(rig.rows().len(), 5);
    commit(&mut rig.sender, 5)
}

#[test]
fn a_group_is_refused_while_a_flush_is_owed() -> Outcome {
    let keys = "auto_flush_rows=1;sf_max_total_bytes=1;sf_append_deadline_millis=1;";
    let mut rig = Rig::with(Scheme::Ws, CAP, keys);
    rig.receiver.always(qwp_testkit::When::message(), qwp_testkit::Fault::HoldAcks);
    commit(&mut rig.sender, 2)?;
    commit(&mut rig.sender, 2)?;
    assert_eq!(commit(&mut rig.sender, 2).unwrap_err().kind(), ErrorKind::QueueFull);
    assert_eq!(rig.sender.pending().rows, 2);
    rig.receiver.heal();
    Ok(())
}

#[test]
fn a_group_keeps_to_one_dictionary_and_has_a_limit_on_new_symbols() -> Outcome {
    let (post, symbols) = std::sync::mpsc::channel();
    let on_row = move |row: qwp_testkit::Row| match row.get("s") {
        Some(Value::Symbol(text)) => post.send(text.parse::<usize>().unwrap()).unwrap(),
        other => panic!("{other:?}"),
    };
    let server = Receiver::builder(Scheme::Ws).on_row(on_row).start().unwrap();
    let mut sender = Sender::connect(server.conf() + MANUAL)?;
    let texts = Vec::from_iter((0..=500_000).map(|n| n.to_string()));
    let batch = |range: std::ops::Range<usize>| Batch::new("t").symbol("s", &texts[range]);

    let mut buffer = Buffer::new();
    let mut group = buffer.group();
    let error = group.write_batch(&batch(0..500_001)).unwrap_err();
    assert!(error.to_string().contains("500000 new symbols"), "{error}");
    group.write_batch(&batch(0..500_000))?;
    let error = group.table("t").symbol("s", &texts[500_000]).at_now().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::BufferFull);
    group.write_batch(&batch(0..10))?;
    group.commit()?;

    sender.table("t").symbol("s", "7").at_now()?;
    sender.append(&buffer)?;
    settle(&mut sender)?;
    assert!(symbols.try_iter().eq([7].into_iter().chain(0..500_000).chain(0..10)));
    Ok(())
}

#[test]
fn a_group_may_cross_the_most_rows_of_a_block() -> Outcome {
    let server = Receiver::builder(Scheme::Ws).on_row(drop).start().unwrap();
    let mut sender = Sender::connect(server.conf() + MANUAL)?;
    sender.write_batch(&Batch::new("t").column("flag", &vec![true; 999_999]))?;
    let mut group = sender.group();
    group.write_batch(&Batch::new("t").column("flag", &[false; 3]))?;
    let receipt = group.commit()?;
    sender.flush()?;
    sender.wait(receipt, PATIENCE)?;
    sender.close()?;
    assert_eq!((server.row_count(), server.violations()), (1_000_002, vec![]));
    Ok(())
}
