//! The async sender never blocks its worker. In each test only that worker can end the wait.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::pin;
use std::sync::mpsc;

use qwp_sender::{AsyncSender, Sender};
use qwp_testkit::Receiver;

use crate::tasks::connect;
use crate::*;

const LONG_CLOSE: &str = "close_flush_timeout_millis=20000;reconnect_initial_backoff_millis=5;";

/// Occupies a blocking thread until the result is dropped.
fn occupy_blocking_thread() -> mpsc::Sender<()> {
    let ((release, released), (start, started)) = (mpsc::channel(), mpsc::channel());
    tokio::task::spawn_blocking(move || start.send(()).map(|()| released.recv()));
    started.recv().unwrap();
    release
}

#[test]
fn connect_awaits_the_server() {
    let server = Receiver::ws();
    server.down();
    run(async {
        let mut connecting = pin!(connect(&server, "reconnect_initial_backoff_millis=5;"));
        assert_waits(connecting.as_mut()).await;
        server.up();
        connecting.await.close().await.unwrap();
    });
}

#[test]
fn write_flush_wait_and_close_await_a_full_queue() {
    in_memory_and_on_disk(|store| {
        let server = withholding();
        run(async {
            let sender = connect(&server, &format!("{EACH_ROW}{TINY_QUEUE}{store}")).await;
            sender.write(&job(0)).await.unwrap();
            let receipt = sender.flush().await.unwrap();
            sender.write(&job(1)).await.unwrap();

            let third = job(2);
            let mut write = pin!(sender.write(&third));
            let (mut flush, mut wait) =
                (pin!(sender.flush()), pin!(sender.wait(receipt, PATIENCE)));
            assert_waits(write.as_mut()).await;
            assert_waits(flush.as_mut()).await;
            assert_waits(wait.as_mut()).await;
            assert_eq!(sender.stats().rows_pending, 1);
            server.wait_for_rows(1);
            server.heal();
            // One at a time, since a future that is not being polled must hold no other up.
            wait.await.unwrap();
            flush.await.unwrap();
            write.await.unwrap();

            sender.wait(sender.flush().await.unwrap(), PATIENCE).await.unwrap();
            server.always(When::message(), Fault::HoldAcks);
            sender.write(&job(3)).await.unwrap();
            let mut close = pin!(sender.clone().close());
            assert_waits(close.as_mut()).await;
            server.wait_for_rows(4);
            server.heal();
            close.await.unwrap();
        });
        assert_eq!(steps(&server), [0, 1, 2, 3]);
    });
}

#[test]
fn a_drop_closes_in_the_background_and_the_runtime_waits_for_it() {
    in_memory_and_on_disk(|store| {
        let server = Receiver::ws();
        run(async {
            let sender = connect(&server, &format!("auto_flush=off;{LONG_CLOSE}{store}")).await;
            server.down();
            sender.write(&job(0)).await.unwrap();
            drop(sender);
            server.up();
        });
        assert_eq!(steps(&server), [0]);
    });
}

#[test]
fn a_sender_delivers_when_its_task_dies_with_the_runtime_or_it_outlives_that() {
    in_memory_and_on_disk(|store| {
        let server = Receiver::ws();
        let keys = format!("auto_flush=off;{store}");
        run(async {
            let sender = connect(&server, &keys).await;
            sender.write(&job(0)).await.unwrap();
            tokio::spawn(async move {
                std::future::pending::<()>().await;
                drop(sender)
            });
        });
        assert_eq!(steps(&server), [0]);

        let sender = run(connect(&server, &keys));
        run(sender.write(&job(1))).unwrap();
        run(sender.flush()).unwrap();
        sender.try_write(job(2)).unwrap();
        drop(sender);
        assert_eq!(steps(&server), [0, 1, 2]);
    });
}

#[test]
fn a_loop_of_writes_lets_other_tasks_run() {
    let server = Receiver::ws();
    run(async {
        let sender = connect(&server, "auto_flush=off;").await;
        let other = tokio::spawn(async {});
        sender.write_all((0..2100).map(job)).await.unwrap();
        assert!(other.is_finished());
    });
}

#[test]
fn an_explicit_flush_writes_to_the_spool_on_a_blocking_thread_and_one_is_enough() {
    let (server, dir) = (Receiver::ws(), tempfile::tempdir().unwrap());
    let runtime = one_worker().max_blocking_threads(1).build().unwrap();
    runtime.block_on(async {
        let sender =
            connect(&server, &format!("auto_flush=off;sf_dir={};", dir.path().display())).await;
        let occupied = occupy_blocking_thread();
        // The close is ahead of the flush in the line for that thread, and must not wait for it.
        let mut close = pin!(sender.clone().close());
        assert_waits(close.as_mut()).await;
        sender.write(&job(0)).await.unwrap();
        assert_waits(pin!(sender.flush())).await;
        assert_eq!((sender.stats().rows_pending, sender.stats().rows_flushed), (1, 0));
        drop(occupied);
        tokio::time::timeout(PATIENCE, close).await.unwrap().unwrap();
    });
    assert_eq!(steps(&server), [0]);
}

#[test]
fn a_cancelled_connect_stops_without_waiting_for_the_spools_backlog() {
    let (server, dir) = (Receiver::ws(), tempfile::tempdir().unwrap());
    let conf = format!("{}sf_dir={};", server.conf(), dir.path().display());
    server.down();
    let offline = format!("{conf}initial_connect_retry=async;close_flush_timeout_millis=0;");
    let mut earlier = Sender::connect(&offline).unwrap();
    earlier.write(&job(0)).unwrap();
    earlier.close().unwrap_err();

    let runtime = one_worker().max_blocking_threads(1).build().unwrap();
    runtime.block_on(async {
        let keys = "initial_connect_retry=on;close_flush_timeout_millis=3600000;";
        let occupied = occupy_blocking_thread();
        let mut connecting = Box::pin(AsyncSender::connect(conf + keys));
        assert_waits(connecting.as_mut()).await;
        drop(occupied);
        // The spool is open by now, and the future has not heard of it.
        tokio::task::spawn_blocking(|| ()).await.unwrap();
        drop(connecting);
        assert_eq!(AsyncSender::connect(offline).await.unwrap().stats().rows_queued, 1);
    });
}

/// The runtime's shutdown races with the start of the blocking work, hence the many rounds.
#[test]
fn a_panic_commits_no_half_transaction_even_if_the_runtime_goes_down_with_it() {
    const ROUNDS: usize = 30;
    let server = Receiver::ws();
    for _ in 0..ROUNDS {
        let doomed = async {
            let sender = connect(&server, &format!("transaction=on;{EACH_ROW}")).await;
            sender.write(&job(0)).await.unwrap();
            resume_unwind(Box::new("on purpose"))
        };
        catch_unwind(AssertUnwindSafe(|| run::<()>(doomed))).unwrap_err();
    }
    server.wait_for_closes(ROUNDS);
    assert_eq!(server.row_count(), 0);
}
