//! Rows without a connection, and their way into a sender.

use qwp_sender::{Buffer, Builder, ErrorKind, Sender, Timestamp};
use qwp_testkit::{Fault, Receiver, Scheme, Status, When};
use qwp_tests::{settle, with_letters};

use crate::rig::*;

fn orders() -> Buffer {
    let mut buffer = Buffer::new();
    let time = Timestamp::from_micros(1);
    buffer.table("orders").symbol("side", "buy").column("id", 1_i64).at(time).unwrap();
    buffer.table("fills").column("note", "late").at(time).unwrap();
    buffer.table("orders").symbol("side", "sell").at(time).unwrap();
    buffer
}

fn lines(buffer: &Buffer) -> Vec<String> {
    buffer.rows().iter().map(line).collect()
}

#[test]
fn clearing_a_buffer_takes_a_leaked_row_or_group_too() -> Outcome {
    for is_group in [false, true] {
        let mut buffer = orders();
        if is_group {
            let mut group = buffer.group();
            group.table("orders").column("id", 2_i64).at_now()?;
            std::mem::forget(group);
        } else {
            _ = buffer.table("orders").column("id", 2_i64);
        }
        buffer.clear();
        buffer.table("orders").column("id", 3_i64).at_now()?;
        assert_eq!((lines(&buffer), buffer.pending().rows), (vec!["orders id=I64(3)".into()], 1));
    }
    Ok(())
}

#[test]
fn a_buffer_from_a_worker_goes_to_every_transport_and_stays_as_it_was() -> Outcome {
    let buffer = std::thread::spawn(orders).join().unwrap();
    let (before, pending) = (lines(&buffer), buffer.pending());
    for server in [Receiver::ws(), Receiver::udp(), Receiver::http()] {
        let mut sender = Sender::connect(server.conf() + MANUAL)?;
        // The sender's own ids differ from the buffer's.
        sender.table("orders").symbol("side", "sell").at(Timestamp::from_micros(0))?;
        settle(&mut sender)?;
        sender.append(&buffer)?;
        assert_eq!(sender.pending(), pending);
        sender.close()?;
        assert_eq!(Vec::from_iter(server.wait_for_rows(4)[1..].iter().map(line)), before);
    }
    assert_eq!((lines(&buffer), buffer.pending()), (before, pending));
    Ok(())
}

#[test]
fn an_append_that_a_limit_refuses_leaves_no_trace() -> Outcome {
    type Spoil = fn(&mut Buffer) -> Outcome;
    let cases: [(Spoil, _); 3] = [
        (|it| it.table("z").column("text", oversized()).at_now(), ErrorKind::RowTooLarge),
        (|it| it.table("z").column("x".repeat(21), 1).at_now(), ErrorKind::InvalidRow),
        (
            |it| (0..999).try_for_each(|n| it.table("z").column("n", n).at_now()),
            ErrorKind::BufferFull,
        ),
    ];
    for (spoil, kind) in cases {
        let keys = "auto_flush=off;max_name_len=20;max_buf_size=2000;";
        let mut rigs = [(); 2].map(|()| Rig::with(Scheme::Ws, CAP, keys));
        let mut buffer = orders();
        spoil(&mut buffer)?;
        rigs.iter_mut().try_for_each(|it| it.sender.table("t").column("px", 1.5).at_now())?;
        assert_eq!(rigs[0].sender.append(&buffer).unwrap_err().kind(), kind);
        rigs.iter_mut().try_for_each(|it| it.sender.table("fills").symbol("s", "new").at_now())?;
        assert_eq!(rigs[0].sender.pending(), rigs[1].sender.pending());
        assert_eq!(rigs[0].messages(), rigs[1].messages());
    }
    Ok(())
}

#[test]
fn a_row_without_cells_is_appended_where_the_protocol_can_carry_it() -> Outcome {
    let mut buffer = Buffer::new();
    buffer.table("t").at_now()?;
    let mut rig = Rig::new(Scheme::Ws);
    rig.sender.append(&buffer)?;
    assert_eq!(rig.lines(), ["t"]);
    let server = Receiver::http();
    let error = Sender::connect(server.conf())?.append(&buffer).unwrap_err();
    assert_eq!((error.kind(), error.table()), (ErrorKind::InvalidRow, Some("t")));
    Ok(())
}

#[test]
fn an_append_flushes_to_make_room() -> Outcome {
    let mut rig = Rig::with(Scheme::Ws, CAP, "max_buf_size=1024;auto_flush_interval=off;");
    (0..100).try_for_each(|_| rig.sender.append(&orders()))?;
    assert_eq!(rig.rows().len(), 300);
    Ok(())
}

#[test]
fn a_dead_letter_goes_back_into_its_own_sender() -> Outcome {
    let server = Receiver::ws();
    server.always(When::message(), Fault::Refuse(Status::SCHEMA_MISMATCH, "not yet".into()));
    let (mut sender, letters) = with_letters(Builder::from_conf(&server.conf())?);
    let mut group = sender.group();
    group.table("orders").symbol("side", "buy").column("id", 1_i64).at_now()?;
    group.table("fills").column("note", "late").at_now()?;
    group.commit()?;
    let pending = sender.pending();
    settle(&mut sender).unwrap_err();

    let mut buffer = Buffer::from(letters.recv().unwrap());
    assert_eq!(buffer.pending(), pending);
    // A type may change between the letter's rows and those added to it.
    server.create_column(
        "fills",
        "note",
        qwp_protocol::Kind::of(qwp_protocol::ColumnType::Varchar),
    );
    buffer.table("fills").column("note", 1.5).at_now()?;
    server.heal();
    sender.append(&buffer)?;
    assert_eq!(sender.pending(), buffer.pending());
    settle(&mut sender)?;
    let mut arrived = server.rows();
    arrived.sort_by_key(|row| row.table == "fills");
    let as_text = lines(&buffer).join("\n").replace("F64(1.5)", "Text(\"1.5\")");
    assert_eq!(Vec::from_iter(arrived.iter().map(line)).join("\n"), as_text);

    buffer.clear_table("orders");
    assert_eq!(lines(&buffer), ["fills note=F64(1.5)"], "the letter's group is still one");
    Ok(())
}
