use std::thread;

use qwp_sender::{ErrorKind, SharedSender, State};
use qwp_testkit::{Fault, Receiver, Status, When};

use crate::*;

fn connect(server: &Receiver, keys: &str) -> SharedSender {
    SharedSender::connect(server.conf() + keys).unwrap()
}

fn on_another_thread(work: impl FnOnce() + Send) {
    thread::scope(|scope| _ = scope.spawn(work));
}

#[test]
fn each_threads_rows_stay_in_order_over_one_connection() {
    // Every way to flush, at once.
    const THREADS: i64 = 20;
    in_memory_and_on_disk(|store| {
        let server = Receiver::ws();
        let keys = "auto_flush_rows=7;auto_flush_interval=1;sf_max_total_bytes=4k;";
        let sender = connect(&server, &format!("{keys}{store}"));
        thread::scope(|scope| {
            for writer in 0..THREADS {
                let sender = sender.clone();
                scope.spawn(move || {
                    for step in (0..90).step_by(3) {
                        sender
                            .write_all([step, step + 1].map(|step| Job { writer, step }))
                            .unwrap();
                        let row = sender.table("jobs").column("step", step + 2);
                        row.column("writer", writer).at_now().unwrap();
                        if step == writer * 3 {
                            sender.flush().unwrap();
                        }
                    }
                });
            }
        });
        sender.close().unwrap();
        let rows = server.rows();
        (0..THREADS).for_each(|writer| assert_eq!(steps_of(writer, &rows), Vec::from_iter(0..90)));
        assert_eq!(server.connections(), 1);
    });
}

#[test]
fn the_timer_sends_a_row_with_no_further_call() {
    in_memory_and_on_disk(|store| {
        let server = Receiver::ws();
        let sender = connect(&server, &format!("auto_flush_interval=10;{store}"));
        for step in 0..3 {
            on_another_thread(|| sender.write(&job(step)).unwrap());
            server.wait_for_rows(step as usize + 1);
        }
        assert_eq!((steps(&server), sender.pending().rows), (vec![0, 1, 2], 0));
    });
}

#[test]
fn the_timer_comes_back_when_the_queue_was_full() {
    let server = withholding();
    let sender = connect(&server, &format!("auto_flush_interval=1;{TINY_QUEUE}"));
    sender.write(&job(0)).unwrap();
    let receipt = sender.flush().unwrap();
    sender.write(&job(1)).unwrap();
    // This times out well after the timer has rung and found no room.
    let error = sender.wait(receipt, Duration::from_millis(20)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Timeout);
    assert_eq!(sender.pending().rows, 1);
    server.heal();
    assert_eq!(steps_of(0, &server.wait_for_rows(2)), [0, 1]);
}

#[test]
fn a_flush_takes_the_rows_of_all_threads() {
    let server = Receiver::ws();
    let sender = connect(&server, "auto_flush=off;");
    (0..3).for_each(|step| on_another_thread(|| sender.write(&job(step)).unwrap()));
    assert_eq!((sender.pending().rows, sender.stats().rows_pending), (3, 3));
    sender.wait(sender.flush().unwrap(), PATIENCE).unwrap();
    assert_eq!((sender.pending().rows, sender.stats().rows_acked, server.row_count()), (0, 3, 3));
}

#[test]
fn a_panic_costs_only_the_open_row() {
    let server = Receiver::ws();
    let sender = connect(&server, "auto_flush_interval=5;");
    let (first, second) = (sender.clone(), sender.clone());
    let in_a_record = thread::spawn(move || {
        first.write(&job(0)).unwrap();
        first.write(&Doomed { writer: 0, step: Bomb })
    });
    in_a_record.join().unwrap_err();
    server.wait_for_rows(1);
    let in_a_row = thread::spawn(move || {
        second.table("jobs").column("writer", 0i64).column("step", Bomb).at_now()
    });
    in_a_row.join().unwrap_err();
    on_another_thread(|| sender.write(&job(1)).unwrap());
    sender.close().unwrap();
    assert_eq!(steps(&server), [0, 1]);
}

#[test]
fn open_leaked_and_refused_rows_hold_nothing_up_and_leave_no_trace() {
    let server = Receiver::ws();
    let sender = connect(&server, "");
    let begin = || sender.table("jobs").column("writer", 0i64);
    std::mem::forget(begin());
    begin().cancel();
    drop(begin());
    let error = begin().column("step", u64::MAX).at_now().unwrap_err();
    assert_eq!((error.table(), error.column()), (Some("jobs"), Some("step")));

    let open = begin();
    begin().column("step", 0i64).at_now().unwrap();
    sender.wait(sender.flush().unwrap(), PATIENCE).unwrap();
    open.column("step", 1i64).at_now().unwrap();
    sender.close().unwrap();
    assert_eq!(steps(&server), [0, 1]);
}

#[test]
fn closing_one_clone_closes_all_and_delivers_every_row_that_was_kept() {
    in_memory_and_on_disk(|store| {
        let server = Receiver::ws();
        let keys = "auto_flush_rows=50;sf_max_total_bytes=8k;close_flush_timeout_millis=60000;";
        let sender = connect(&server, &format!("{keys}{store}"));
        let write_until_closed =
            |writer| (0..).find(|&step| sender.write(&Job { writer, step }).is_err()).unwrap();
        thread::scope(|scope| {
            let writers = [0, 1, 2].map(|writer| scope.spawn(move || write_until_closed(writer)));
            server.wait_for_rows(200);
            sender.clone().close().unwrap();
            for (writer, kept) in (0..).zip(writers) {
                assert_eq!(
                    steps_of(writer, &server.rows()),
                    Vec::from_iter(0..kept.join().unwrap())
                );
            }
        });
        assert_eq!(sender.write(&job(0)).unwrap_err().kind(), ErrorKind::Closed);
        assert_eq!(sender.flush().unwrap_err().kind(), ErrorKind::Closed);
        assert_eq!(sender.stats().state, State::Closed);
        sender.close().unwrap();
    });
}

#[test]
fn only_the_last_drop_closes() {
    let server = Receiver::ws();
    let sender = connect(&server, "auto_flush=off;");
    drop(sender.clone());
    sender.write(&job(0)).unwrap();
    drop(sender);
    assert_eq!(steps(&server), [0]);
}

#[test]
fn a_full_queue_keeps_the_row_that_met_it_and_refuses_the_next() {
    let server = withholding();
    let sender =
        connect(&server, &format!("{EACH_ROW}sf_max_total_bytes=1;sf_append_deadline_millis=5;"));
    sender.write_all([job(0), job(1)]).unwrap();
    assert_eq!(sender.write(&job(2)).unwrap_err().kind(), ErrorKind::QueueFull);
    assert_eq!(sender.flush().unwrap_err().kind(), ErrorKind::QueueFull);
    server.heal();
    eventually(|| sender.write(&job(3)).is_ok());
    sender.close().unwrap();
    assert_eq!(steps(&server), [0, 1, 3]);
}

#[test]
fn a_store_that_gives_up_on_a_full_queue_does_not_keep_the_next_write_from_waiting() {
    let server = withholding();
    let sender = connect(&server, &format!("{EACH_ROW}{TINY_QUEUE}"));
    sender.write(&job(0)).unwrap();
    assert_eq!(sender.store(&job(1), Duration::ZERO).unwrap_err().kept(), Some(1));
    thread::scope(|scope| {
        let writer = scope.spawn(|| sender.write(&job(2)));
        // This takes long enough for the write to have met the full queue.
        sender.store(&job(3), Duration::from_millis(50)).unwrap_err();
        server.heal();
        writer.join().unwrap().unwrap();
    });
}

#[test]
fn threads_that_wait_for_room_do_not_hold_up_close() {
    let server = withholding();
    let keys =
        "sf_max_total_bytes=1;sf_append_deadline_millis=3600000;close_flush_timeout_millis=20;";
    let sender = connect(&server, &format!("{EACH_ROW}{keys}"));
    sender.write(&job(0)).unwrap();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                sender.write(&job(1)).unwrap();
                while sender.flush().is_err_and(|error| error.kind() != ErrorKind::Closed) {}
            });
        }
        eventually(|| sender.pending().rows == 4);
        assert_eq!(sender.clone().close().unwrap_err().rows(), Some(5));
    });
}

#[test]
fn a_wait_for_room_ends_when_another_flush_takes_its_rows() {
    let server = withholding_from(1);
    server.down();
    let keys = "initial_connect_retry=async;reconnect_initial_backoff_millis=5;";
    let sender = connect(&server, &format!("{EACH_ROW}{TINY_QUEUE}{keys}"));
    sender.write(&job(0)).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| sender.write(&job(1)).unwrap());
        eventually(|| sender.pending().rows == 1);
        let flushes = [(); 3].map(|()| scope.spawn(|| sender.flush().unwrap()));
        server.up();
        for flush in flushes {
            flush.join().unwrap();
        }
    });
    server.wait_for_rows(2);
    server.heal();
    sender.close().unwrap();
}

#[test]
fn one_flush_commits_the_transaction_of_all_threads() {
    let server = Receiver::ws();
    let sender = connect(&server, "transaction=on;auto_flush_rows=2;auto_flush_interval=off;");
    for writer in 0..3 {
        on_another_thread(|| sender.write_all((0..3).map(|step| Job { writer, step })).unwrap());
    }
    server.wait_for_messages(3);
    assert_eq!(server.row_count(), 0);
    sender.wait(sender.flush().unwrap(), PATIENCE).unwrap();
    (0..3).for_each(|writer| assert_eq!(steps_of(writer, &server.rows()), [0, 1, 2]));
}

#[test]
fn a_panic_that_drops_the_last_clone_commits_no_half_transaction() {
    let server = Receiver::ws();
    let sender = connect(&server, &format!("transaction=on;{EACH_ROW}"));
    let doomed = thread::spawn(move || {
        sender.write(&job(0)).unwrap();
        sender.write(&Doomed { writer: 0, step: Bomb })
    });
    doomed.join().unwrap_err();
    server.wait_for_closes(1);
    assert_eq!(server.row_count(), 0);
}

#[test]
fn a_halt_ends_by_resume_or_discard() {
    let server = Receiver::ws();
    let sender = connect(&server, "auto_flush=off;");
    for (step, end_halt) in [(0, SharedSender::resume as fn(&_)), (1, SharedSender::discard)] {
        server.once(When::row(|_| true), Fault::Refuse(Status::SECURITY_ERROR, "no".into()));
        sender.write(&job(step)).unwrap();
        let receipt = sender.flush().unwrap();
        assert_eq!(sender.wait(receipt, PATIENCE).unwrap_err().kind(), ErrorKind::NotAllowed);
        end_halt(&sender);
        eventually(|| sender.stats().rows_queued == 0);
    }
    assert_eq!((steps(&server), sender.stats().rows_discarded), (vec![0], 1));
}
