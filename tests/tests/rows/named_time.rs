//! A row's time in a named column, which must corrupt no table.

use qwp_protocol::{ColumnType, Message};
use qwp_sender::{Batch, Builder, Sender, Timestamp};
use qwp_testkit::{Fault, Receiver, Scheme, Status, Value, When};
use qwp_tests::{settle, with_letters};

use crate::rig::*;

fn by_name(sender: &mut Sender, table: &str, time: Timestamp) -> Outcome {
    sender.table(table).symbol("s", "x").column("timestamp", time).at_now()
}

/// The unit of each block without rows in a message.
fn creations(message: &[u8]) -> Vec<ColumnType> {
    let blocks = Message::decode(message, u16::MAX.into()).unwrap().blocks;
    blocks.iter().filter(|block| block.rows == 0).map(|block| block.columns[0].kind.ty).collect()
}

#[test]
fn a_table_is_first_created_in_the_unit_of_the_value() -> Outcome {
    in_every_setting(|scheme, clock| {
        let mut rig = Rig::new(scheme);
        for (table, name) in [("a", "timestamp"), ("b", "TimeStamp"), ("c", "tİmestamp")] {
            rig.sender.table(table).column(name, clock(1)).at_now()?;
        }
        rig.sender.write_batch(&Batch::new("batch").column("TIMESTAMP", &[clock(1), clock(2)]))?;
        let mut group = rig.sender.group();
        group.table("group").column("timestamp", clock(1)).at_now()?;
        group.commit()?;
        rig.sender.table("plain").column("timestamps", clock(1)).at_now()?;
        let units = Vec::from_iter(rig.messages().iter().flat_map(|message| creations(message)));
        assert_eq!(units, [ColumnType::of_time(clock(1)); 5]);
        Ok(())
    })
}

#[test]
fn an_earlier_block_of_the_table_chooses_the_unit() -> Outcome {
    let mut rig = Rig::new(Scheme::Ws);
    rig.sender.table("t").column("n", 1).at(Timestamp::from_nanos(1))?;
    by_name(&mut rig.sender, "T", Timestamp::from_micros(2))?;
    assert_eq!(creations(&rig.messages()[0]), []);
    Ok(())
}

#[test]
fn a_value_of_another_type_corrupts_nothing_either() -> Outcome {
    let mut rig = Rig::with(Scheme::Ws, CAP, "check_types=off;");
    rig.sender.table("t").column("timestamp", 1i64).at_now()?;
    assert_eq!(creations(&rig.messages()[0]), [ColumnType::Timestamp]);
    Ok(())
}

#[test]
fn each_piece_of_a_large_flush_is_safe_alone() -> Outcome {
    in_every_setting(|scheme, clock| {
        let mut rig = Rig::new(scheme);
        (0..500).try_for_each(|n| by_name(&mut rig.sender, "t", clock(n * n * n * 1000)))?;
        let messages = rig.messages();
        assert!(messages.len() > 2);
        let units = messages.iter().map(|message| creations(message));
        let expected = |it: &Vec<_>| *it == [ColumnType::of_time(clock(1))];
        assert!(
            units.filter(expected).count() * if scheme == Scheme::Ws { 2 } else { 1 }
                >= messages.len()
        );
        Ok(())
    })
}

#[test]
fn the_largest_row_that_is_kept_arrives() -> Outcome {
    in_every_setting(|scheme, clock| {
        for keys in
            ["", "transaction=on;"].into_iter().take(if scheme == Scheme::Ws { 2 } else { 1 })
        {
            let (mut rig, text) = (Rig::with(scheme, CAP, &format!("{MANUAL}{keys}")), oversized());
            let table = "t".repeat(127);
            let is_kept = |&len: &usize| {
                let row = rig.sender.table(&table).column("text", &text[..len]);
                row.column("timestamp", clock(1)).at_now().is_ok()
            };
            (0..CAP).rev().find(is_kept).unwrap();
            let sizes = Vec::from_iter(rig.messages().iter().map(Vec::len));
            match scheme {
                Scheme::Udp => assert_eq!(sizes, [CAP]),
                _ => assert!(sizes.len() == 2 && sizes[1] > CAP - 8, "{sizes:?}"),
            }
        }
        Ok(())
    })
}

#[test]
fn a_replay_is_safe_too() -> Outcome {
    let (receiver, spool) = (Receiver::ws(), tempfile::tempdir().unwrap());
    let keys = format!("initial_connect_retry=async;sf_dir={};", spool.path().display());
    let conf = receiver.conf() + &keys + "close_flush_timeout_millis=0;";
    receiver.down();
    let mut sender = Sender::connect(&conf)?;
    by_name(&mut sender, "t", Timestamp::from_nanos(1))?;
    sender.flush()?;
    drop(sender);

    receiver.once(When::message(), Fault::Disconnect).up();
    settle(&mut Sender::connect(&conf)?)?;
    assert_eq!((receiver.row_count(), receiver.violations()), (1, vec![]));
    Ok(())
}

#[test]
fn the_search_for_bad_rows_is_safe_too() -> Outcome {
    let receiver = Receiver::ws();
    let bad = When::row(|row| row.get("bad") == Some(&Value::Bool(true)));
    receiver.always(bad, Fault::Refuse(Status::SCHEMA_MISMATCH, "no".into()));
    let (mut sender, letters) = with_letters(Builder::from_conf(&(receiver.conf() + MANUAL))?);
    for n in 0..200 {
        // So many symbols that a probe picks out its own.
        let row = sender.table(&format!("t{}", n / 4)).symbol("s", format!("symbol {n}"));
        row.column("bad", n % 20 == 7).column("timestamp", Timestamp::from_nanos(n)).at_now()?;
    }
    settle(&mut sender).unwrap_err();
    assert_eq!((receiver.row_count(), letters.try_iter().count()), (190, 10));
    assert_eq!(receiver.violations(), [""; 0]);
    let units = Vec::from_iter(receiver.messages().iter().flat_map(|message| creations(message)));
    assert!(units.iter().all(|&unit| unit == ColumnType::TimestampNanos));
    Ok(())
}

#[test]
fn rows_that_give_a_time_by_any_name_share_no_block_with_those_that_give_it_to_at() -> Outcome {
    in_every_setting(|scheme, clock| {
        let blocks = |always_named: bool| {
            let mut rig = Rig::new(scheme);
            for n in 0..6 {
                let (is_timed, row) = (n % 3 == 2, rig.sender.table("t").column("n", n));
                let row = row.column("ts", (always_named || !is_timed).then(|| clock(n)));
                if is_timed { row.at(clock(n)) } else { row.at_now() }?;
            }
            let numbers = rig.rows().into_iter().map(|row| row.get("n").cloned());
            assert!(numbers.eq((0..6).map(|n| Some(Value::I64(n)))));
            let messages = rig.messages();
            let blocks = messages.iter().flat_map(|it| Message::decode(it, 0).unwrap().blocks);
            Ok(Vec::from_iter(blocks.map(|block| (block.rows, block.columns.len()))))
        };
        assert_eq!(blocks(false)?, [(2, 2), (1, 2), (2, 2), (1, 2)]);
        // A row that has both shows that `ts` is meant as an ordinary column.
        assert_eq!(blocks(true)?, [(6, 3)]);
        Ok(())
    })
}

#[test]
fn more_such_blocks_than_a_message_holds_arrive_in_order() -> Outcome {
    const ROWS: i64 = 70_000;
    for is_grouped in [false, true] {
        let mut rig = Rig::with(Scheme::Ws, 2_000_000, MANUAL);
        let times =
            |rest| (0..ROWS).map(move |n| (n % 2 == rest).then(|| Timestamp::from_micros(n)));
        let [named, given] = [0, 1].map(|rest| Vec::from_iter(times(rest)));
        let batch = Batch::new("t").column("ts", &named[..]).at(&given[..]);
        if is_grouped {
            let mut group = rig.sender.group();
            group.write_batch(&batch)?;
            group.commit()?;
        } else {
            rig.sender.write_batch(&batch)?;
        }
        assert!(rig.rows().iter().map(|row| row.at).eq(given.iter().copied()));
    }
    Ok(())
}
