//! When rows leave: triggers, receipts, `close` and `Drop`.

use std::thread;
use std::time::{Duration, Instant};

use qwp_sender::{ErrorKind, Sender};
use qwp_testkit::{Fault, Receiver, Scheme, When};

use crate::rig::*;

/// Counts 8 bytes.
fn write(sender: &mut Sender, n: i64) -> Outcome {
    sender.table(["even", "odd"][n as usize % 2]).column("n", n).at_now()
}

fn assert_pending_after_each_row(keys: &str, expected: &[usize]) -> Outcome {
    for scheme in SCHEMES {
        let mut rig = Rig::with(scheme, CAP, keys);
        let mut flushed = 0;
        for (n, &pending) in expected.iter().enumerate() {
            assert_too_large(rig.sender.table("odd").column("big", oversized()).at_now());
            write(&mut rig.sender, n as i64)?;
            assert_eq!(rig.sender.pending().rows, pending, "{keys} row {n}");
            flushed = n + 1 - pending;
        }
        assert_eq!(rig.receiver.wait_for_rows(flushed).len(), flushed);
    }
    Ok(())
}

#[test]
fn the_row_trigger_counts_kept_rows_over_all_tables() -> Outcome {
    assert_pending_after_each_row(
        "auto_flush_interval=off;auto_flush_rows=3;",
        &[1, 2, 0, 1, 2, 0, 1],
    )?;
    assert_pending_after_each_row("auto_flush_rows=1;", &[0, 0])
}

#[test]
fn the_byte_trigger_trips_on_reaching_its_size() -> Outcome {
    assert_pending_after_each_row("auto_flush_interval=off;auto_flush_bytes=16;", &[1, 0, 1, 0])?;
    assert_pending_after_each_row("auto_flush_interval=off;auto_flush_bytes=17;", &[1, 2, 0, 1])
}

#[test]
fn an_interval_of_zero_flushes_each_row() -> Outcome {
    assert_pending_after_each_row("auto_flush_interval=0;", &[0, 0, 0])
}

#[test]
fn cleared_rows_do_not_count_towards_a_trigger() -> Outcome {
    for scheme in SCHEMES {
        let mut rig = Rig::with(scheme, CAP, "auto_flush_interval=off;auto_flush_rows=3;");
        (0..2).try_for_each(|n| write(&mut rig.sender, n))?;
        rig.sender.clear_table("odd");
        write(&mut rig.sender, 2)?;
        assert_eq!(rig.sender.pending().rows, 2);
        write(&mut rig.sender, 3)?;
        assert_eq!(rig.receiver.wait_for_rows(3).len(), 3);
    }
    Ok(())
}

#[test]
fn the_age_trigger_trips_at_the_deadline_each_time() -> Outcome {
    for scheme in SCHEMES {
        let mut rig = Rig::with(scheme, CAP, "auto_flush_rows=off;auto_flush_interval=20;");
        for _ in 0..3 {
            rig.sender.table("doomed").column("n", 1).cancel();
            assert_eq!(rig.sender.flush_deadline(), None);
            write(&mut rig.sender, 0)?;
            let deadline = rig.sender.flush_deadline().unwrap();
            while let Some(unmoved) = rig.sender.flush_deadline() {
                assert!(unmoved == deadline && deadline.elapsed() < PATIENCE);
                thread::sleep(Duration::from_millis(2));
                write(&mut rig.sender, 1)?;
            }
            assert!(Instant::now() >= deadline);
            rig.receiver.wait_for_rows(rig.sender.stats().rows_flushed as usize);
        }
    }
    Ok(())
}

#[test]
fn with_auto_flush_off_nothing_leaves_before_flush() -> Outcome {
    for scheme in SCHEMES {
        let mut rig = Rig::new(scheme);
        (0..3000).try_for_each(|n| write(&mut rig.sender, n))?;
        let stats = rig.sender.stats();
        assert_eq!((stats.rows_pending, stats.rows_flushed, stats.bytes_sent), (3000, 0, 0));
        assert_eq!(rig.sender.flush_deadline(), None);
        rig.sender.clear();
        write(&mut rig.sender, 1)?;
        assert_eq!(rig.lines(), ["odd n=I64(1)"]);
    }
    Ok(())
}

#[test]
fn a_receipt_covers_all_rows_up_to_it_and_no_later_one() -> Outcome {
    let Rig { sender, receiver, .. } = &mut Rig::new(Scheme::Ws);
    let nothing = sender.flush()?;
    sender.wait(nothing, Duration::ZERO)?;
    write(sender, 0)?;
    let first = sender.flush()?;
    sender.wait(first, PATIENCE)?;

    receiver.always(When::message(), Fault::HoldAcks);
    for n in 1..4 {
        write(sender, n)?;
        sender.flush()?;
    }
    // Frames do not wait for the acks of those before them.
    receiver.wait_for_rows(4);
    let tail = sender.flush()?;
    sender.wait(first, Duration::ZERO)?;
    let error = sender.wait(tail, Duration::from_millis(1)).unwrap_err();
    assert_eq!((error.kind(), error.rows()), (ErrorKind::Timeout, Some(3)));

    receiver.heal();
    sender.wait(tail, PATIENCE)?;
    assert_eq!(sender.stats().rows_acked, 4);
    Ok(())
}

#[test]
fn a_full_queue_keeps_the_row_that_met_it_and_refuses_the_next() -> Outcome {
    let keys = "auto_flush_rows=1;sf_max_total_bytes=2k;sf_append_deadline_millis=1;";
    let mut rig = Rig::with(Scheme::Ws, CAP, keys);
    rig.receiver.always(When::message(), Fault::HoldAcks);
    let (kept, error) =
        (0..1000).find_map(|n| Some((n, write(&mut rig.sender, n).err()?))).unwrap();
    assert_eq!((error.kind(), rig.sender.pending().rows), (ErrorKind::QueueFull, 1));

    rig.receiver.heal();
    let start = Instant::now();
    while rig.sender.flush().is_err() {
        assert!(start.elapsed() < PATIENCE);
    }
    assert_eq!(rig.rows().len(), kept as usize);
    Ok(())
}

#[test]
fn close_and_drop_deliver_pending_rows_but_not_an_open_one() -> Outcome {
    for scheme in SCHEMES {
        for end in [|sender: Sender| sender.close().unwrap(), drop] {
            let Rig { mut sender, receiver, .. } = Rig::new(scheme);
            write(&mut sender, 0)?;
            let _ = sender.table("even").column("n", 2i64);
            end(sender);
            let rows =
                if scheme == Scheme::Ws { receiver.rows() } else { receiver.wait_for_rows(1) };
            assert_eq!(rows.iter().map(line).collect::<Vec<_>>(), ["even n=I64(0)"]);
        }
    }
    Ok(())
}

fn with_two_rows_never_acked() -> (Sender, Receiver) {
    let Rig { mut sender, receiver, .. } =
        Rig::with(Scheme::Ws, CAP, "close_flush_timeout_millis=20;");
    receiver.always(When::message(), Fault::HoldAcks);
    (0..2).try_for_each(|n| write(&mut sender, n)).unwrap();
    (sender, receiver)
}

#[test]
fn close_counts_the_unconfirmed_rows() {
    let (sender, _receiver) = with_two_rows_never_acked();
    let error = sender.close().unwrap_err();
    assert_eq!((error.kind(), error.rows()), (ErrorKind::Timeout, Some(2)));
}

#[test]
fn drop_gives_up_and_warns_of_the_unconfirmed_rows() {
    let (sender, _receiver) = with_two_rows_never_acked();
    let warnings = qwp_tests::warnings(|| drop(sender));
    assert!(warnings.contains("dropped") && warnings.contains("2 rows"), "{warnings}");
}

#[test]
fn rows_are_not_flushed_for_the_age_of_those_that_left_before() {
    const INTERVAL: std::time::Duration = std::time::Duration::from_millis(300);
    let server = qwp_testkit::Receiver::ws();
    let builder = qwp_sender::Builder::from_conf(&server.conf()).unwrap();
    let sender = builder.auto_flush_interval(Some(INTERVAL)).connect_shared().unwrap();
    let write = || sender.table("t").column("n", 1).at_now().unwrap();
    let start = std::time::Instant::now();
    write();
    sender.flush().unwrap();
    qwp_tests::eventually(|| start.elapsed() > INTERVAL / 2);

    let start = std::time::Instant::now();
    write();
    server.wait_for_rows(2);
    // A shared sender leaves an eighth of the interval for delivery.
    assert!(start.elapsed() >= INTERVAL * 7 / 8);
}
