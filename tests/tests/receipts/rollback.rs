//! Abandoning the open transaction.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use super::*;

fn transactional(server: &Receiver) -> Builder {
    quick(server).transaction(true).auto_flush_rows(2)
}

#[test]
fn a_rollback_takes_pending_queued_and_sent_rows_and_no_others() {
    for (front, scheme) in FRONTS.into_iter().flat_map(|it| [(it, Scheme::Ws), (it, Scheme::Http)])
    {
        for has_spool in [false, true] {
            let (server, dir) = (picky(scheme), tempfile::tempdir().unwrap());
            let builder = transactional(&server);
            let builder = if has_spool { builder.sf_dir(dir.path()) } else { builder };
            let mut sender = front.connect(&builder);
            sender.rollback().unwrap();
            let first = sender.send(0..1);
            sender.write(100..105);
            if scheme == Scheme::Ws {
                server.wait_for_messages(2);
            }
            sender.rollback().unwrap();
            sender.rollback().unwrap();
            let second = sender.send(1..4);
            sender.wait(second).unwrap();

            assert_eq!([first, second].map(|it| sender.outcome(it)), [Outcome::Stored; 2]);
            let stats = stats(&sender.handle());
            assert_eq!((stats.rows_acked, stats.rows_discarded, stats.rows_pending), (4, 5, 0));
            sender.close().unwrap();
            assert_eq!(numbers(&server.rows()), [0, 1, 2, 3]);
        }
    }
}

#[test]
fn without_transactions_or_after_close_it_is_an_error() {
    for front in FRONTS {
        let server = picky(Scheme::Ws);
        let mut sender = front.connect(&quick(&server));
        sender.write(0..1);
        let error = sender.rollback().unwrap_err();
        assert!(error.kind() == ErrorKind::Misuse && error.to_string().contains("transaction=on"));
        sender.close().unwrap();
        assert_eq!(server.row_count(), 1);

        if front != Front::Single {
            let mut sender = front.connect(&transactional(&server));
            sender.another().close().unwrap();
            assert_eq!(kind(sender.rollback()), Some(ErrorKind::Closed));
        }
    }
}

#[test]
fn a_rollback_empties_a_queue_that_its_transaction_has_filled() {
    for front in FRONTS {
        let server = picky(Scheme::Ws);
        let mut sender = front.connect(&transactional(&server).sf_max_total_bytes(4096));
        let (kept, error) = (0..).find_map(|n| Some((n, sender.try_write(100).err()?))).unwrap();
        assert_eq!(error.kind(), ErrorKind::QueueFull);
        sender.rollback().unwrap();
        sender.deliver(0..5).unwrap();
        assert_eq!(stats(&sender.handle()).rows_discarded, kept);
        assert_eq!(numbers(&server.rows()), [0, 1, 2, 3, 4]);
    }
}

#[test]
fn a_rollback_ends_the_halt_of_its_own_transaction_at_once() {
    for front in FRONTS {
        let server = picky(Scheme::Ws);
        let mut sender = front
            .connect(&halting(&server).transaction(true).auto_flush_rows(2).fail_on_halt(true));
        let handle = sender.handle();
        for n in 0..20 {
            sender.write(-1..1);
            await_halt(&handle);
            sender.rollback().unwrap();
            sender.deliver(n..n + 1).unwrap();
        }
        assert_eq!(numbers(&server.rows()), Vec::from_iter(0..20));
        assert_eq!(stats(&handle).rows_discarded, 40);
    }
}

#[test]
fn a_rollback_leaves_the_halt_of_an_earlier_transaction_alone() {
    let server = picky(Scheme::Ws);
    let mut sender = Front::Single.connect(&halting(&server).transaction(true).auto_flush_rows(2));
    sender.deliver(-1..0).unwrap_err();
    sender.write(0..5);
    sender.rollback().unwrap();
    assert_eq!(stats(&sender.handle()).state, State::Halted);
    assert_eq!(sender.close().unwrap_err().rows(), Some(1));
    assert_eq!(server.connections(), 1);
}

#[test]
fn a_flush_that_races_a_rollback_commits_all_or_nothing() {
    for front in [Front::Shared, Front::Async] {
        let server = picky(Scheme::Ws);
        let mut sender = front.connect(&transactional(&server));
        for round in 0..100 {
            // Each thread leaves one row pending, in buffers of its own.
            for mut clone in [(); 3].map(|()| sender.another()) {
                let write = move || (0..3).for_each(|_| clone.write(round..round + 1));
                std::thread::spawn(write).join().unwrap();
            }
            let (mut clone, start) = (sender.another(), &std::sync::Barrier::new(2));
            std::thread::scope(|scope| {
                scope.spawn(move || (start.wait(), clone.flush().unwrap()));
                start.wait();
                sender.rollback().unwrap();
            });
        }
        sender.close().unwrap();
        let arrived = numbers(&server.rows());
        assert!(arrived.chunk_by(|a, b| a == b).all(|round| round.len() == 9), "{arrived:?}");
    }
}

#[test]
fn a_cancelled_rollback_takes_no_later_rows() {
    let (server, dir) = (picky(Scheme::Ws), tempfile::tempdir().unwrap());
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().max_blocking_threads(1).build().unwrap().block_on(async {
        let sender = transactional(&server).sf_dir(dir.path()).connect_async().await.unwrap();
        let (release, held) = mpsc::channel::<()>();
        tokio::task::spawn_blocking(move || held.recv());
        tokio::time::timeout(MOMENT, sender.rollback()).await.unwrap_err();
        sender.table("t").column("n", 1_i64).at_now().await.unwrap();
        drop(release);
        sender.close().await.unwrap();
    });
    assert_eq!(numbers(&server.rows()), [1]);
}

#[test]
fn a_rollback_survives_a_kill() {
    const CONF: &str = "RECEIPTS_TEST_CONF";
    if let Ok(conf) = std::env::var(CONF) {
        let mut sender = Front::Single.connect(&Builder::from_conf(&conf).unwrap());
        sender.send(0..3);
        sender.write(100..105);
        sender.rollback().unwrap();
        println!("\nrolled back");
        // It ends only if the parent is gone.
        std::io::stdin().lines().for_each(drop);
        std::process::exit(0);
    }
    let (server, dir) = (picky(Scheme::Ws), tempfile::tempdir().unwrap());
    server.down();
    let keys = "transaction=on;auto_flush_rows=2;initial_connect_retry=async";
    let mut child = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "--nocapture", std::thread::current().name().unwrap()])
        .env(CONF, format!("{}{keys};sf_dir={};", server.conf(), dir.path().display()))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap() == "rolled back"));
    child.kill().unwrap();
    child.wait().unwrap();

    // A transaction that the kill had merely cut short would be set aside, and fail `close`.
    server.up();
    Front::Single.connect(&quick(&server).sf_dir(dir.path())).close().unwrap();
    assert_eq!(numbers(&server.rows()), [0, 1, 2]);
}
