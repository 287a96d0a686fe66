//! What the async sender delivers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use qwp_sender::{AsyncSender, Builder, ErrorKind, Fields, Timestamp, TryWriteError};
use qwp_testkit::{Fault, Receiver, Status, When};
use tokio::task::JoinSet;

use crate::*;

pub async fn connect(server: &Receiver, keys: &str) -> AsyncSender {
    AsyncSender::connect(server.conf() + keys).await.unwrap()
}

/// Spawning it on many workers also proves that every future is `Send`.
async fn use_every_method(sender: AsyncSender, writer: i64) {
    for step in (0..100).step_by(5) {
        sender.write(&Job { writer, step }).await.unwrap();
        sender.write_all((step + 1..step + 2).map(|step| Job { writer, step })).await.unwrap();
        let jobs = [Job { writer, step: step + 2 }];
        sender.write_all(&jobs).await.unwrap();
        sender.write(&Job { writer, step: step + 3 }.in_table("jobs")).await.unwrap();
        let row = sender.table("jobs").column("writer", writer);
        tokio::task::yield_now().await;
        row.column("step", step + 4).at(Timestamp::now()).await.unwrap();
    }
    sender.table("done").column("task", writer).at_now().await.unwrap();
    sender.wait(sender.flush().await.unwrap(), PATIENCE).await.unwrap();
}

#[test]
fn each_tasks_rows_stay_in_order_while_it_moves_between_workers() {
    in_memory_and_on_disk(|store| {
        let server = Receiver::ws();
        let keys = "auto_flush_rows=7;auto_flush_interval=1;sf_max_total_bytes=2k;";
        let conf = server.conf() + keys + store;
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(4).enable_time().build().unwrap();
        let rows = runtime.block_on(async {
            let sender = tokio::spawn(AsyncSender::connect(conf)).await.unwrap().unwrap();
            let tasks = (0..16).map(|writer| use_every_method(sender.clone(), writer));
            JoinSet::from_iter(tasks).join_all().await;
            let rows = server.rows();
            tokio::spawn(sender.close()).await.unwrap().unwrap();
            rows
        });
        (0..16).for_each(|writer| assert_eq!(steps_of(writer, &rows), Vec::from_iter(0..100)));
        assert_eq!((rows.len(), server.connections()), (16 * 101, 1));
    });
}

#[test]
fn the_timer_sends_a_row_even_while_the_runtime_stands_still() {
    in_memory_and_on_disk(|store| {
        let server = Receiver::ws();
        run(async {
            let sender = connect(&server, &format!("auto_flush_interval=10;{store}")).await;
            for step in 0..3 {
                sender.write(&job(step)).await.unwrap();
                server.wait_for_rows(step as usize + 1);
            }
        });
        assert_eq!(steps(&server), [0, 1, 2]);
    });
}

#[test]
fn a_panic_or_a_leak_costs_only_the_open_row() {
    let server = Receiver::ws();
    run(async {
        let sender = connect(&server, "auto_flush=off;").await;
        let theirs = sender.clone();
        let doomed = tokio::spawn(async move {
            theirs.write(&job(0)).await.unwrap();
            theirs.write(&Doomed { writer: 0, step: Bomb }).await
        });
        assert!(doomed.await.unwrap_err().is_panic());
        std::mem::forget(sender.table("jobs").column("writer", 0i64));
        sender.write(&job(1)).await.unwrap();
        assert_eq!(sender.pending().rows, 2);
        sender.close().await.unwrap();
    });
    assert_eq!(steps(&server), [0, 1]);
}

#[test]
fn closing_one_clone_closes_all_and_delivers_every_row_that_was_kept() {
    in_memory_and_on_disk(|store| {
        let server = Receiver::ws();
        run(async {
            let sender = connect(&server, &format!("{EACH_ROW}{TINY_QUEUE}{store}")).await;
            let write_until_closed = async |sender: AsyncSender, writer| {
                let mut step = 0;
                while sender.write(&Job { writer, step }).await.is_ok() {
                    step += 1;
                }
                (writer, step)
            };
            let tasks = JoinSet::from_iter((0..8).map(|it| write_until_closed(sender.clone(), it)));
            while server.row_count() < 40 {
                sender.wait(sender.flush().await.unwrap(), PATIENCE).await.unwrap();
                tokio::task::yield_now().await;
            }
            sender.clone().close().await.unwrap();
            for (writer, kept) in tasks.join_all().await {
                assert_eq!(steps_of(writer, &server.rows()), Vec::from_iter(0..kept));
            }
            assert_eq!(sender.write(&job(0)).await.unwrap_err().kind(), ErrorKind::Closed);
            assert_eq!(sender.flush().await.unwrap_err().kind(), ErrorKind::Closed);
            let refused = sender.try_write(job(0));
            assert!(
                matches!(refused, Err(TryWriteError::Failed(it)) if it.kind() == ErrorKind::Closed)
            );
            sender.close().await.unwrap();
        });
    });
}

#[test]
fn try_write_hands_the_record_back_until_there_is_room() {
    in_memory_and_on_disk(|store| {
        let server = withholding();
        run(async {
            let sender = connect(&server, &format!("{EACH_ROW}{TINY_QUEUE}{store}")).await;
            let refused = sender.try_write(job(0).in_table("")).map_err(|it| it.to_string());
            assert!(refused.unwrap_err().contains("empty"));
            sender.try_write(job(0)).unwrap();
            eventually(|| sender.try_write(job(1)).is_ok());
            assert!(
                matches!(sender.try_write(job(2)), Err(TryWriteError::Full(it)) if it == job(2))
            );
            server.heal();
            // From a thread without a runtime, and with no other call to move things on.
            std::thread::scope(|scope| {
                scope.spawn(|| eventually(|| sender.try_write(job(3)).is_ok()));
            });
            sender.close().await.unwrap();
        });
        assert_eq!(steps(&server), [0, 1, 3]);
    });
}

#[test]
fn waits_end_at_their_deadlines_with_the_rows_kept() {
    in_memory_and_on_disk(|store| {
        let server = withholding();
        run(async {
            let keys = "sf_max_total_bytes=1;sf_append_deadline_millis=5;";
            let sender = connect(&server, &format!("{EACH_ROW}{keys}{store}")).await;
            sender.write(&job(0)).await.unwrap();
            let waited = sender.wait(sender.flush().await.unwrap(), Duration::from_millis(5)).await;
            assert_eq!(waited.unwrap_err().kind(), ErrorKind::Timeout);
            let written = sender.write_all([job(1), job(2)]).await;
            assert_eq!(written.unwrap_err().kind(), ErrorKind::QueueFull);
            assert_eq!(sender.flush().await.unwrap_err().kind(), ErrorKind::QueueFull);
            server.heal();
            sender.close().await.unwrap();
        });
        assert_eq!(steps(&server), [0, 1]);
    });
}

#[test]
fn a_busy_task_keeps_no_other_out_of_a_full_queue() {
    in_memory_and_on_disk(|store| {
        let server = Receiver::ws();
        run(async {
            let sender = connect(&server, &format!("{EACH_ROW}{TINY_QUEUE}{store}")).await;
            let is_done = Arc::new(AtomicBool::new(false));
            let (theirs, must_stop) = (sender.clone(), is_done.clone());
            let busy = tokio::spawn(async move {
                while !must_stop.load(Ordering::Relaxed) {
                    theirs.write(&Job { writer: 1, step: 0 }).await.unwrap();
                }
            });
            let theirs = sender.clone();
            let modest = tokio::spawn(async move {
                for step in 0..20 {
                    theirs.write(&job(step)).await.unwrap();
                    theirs.flush().await.unwrap();
                }
            });
            modest.await.unwrap();
            is_done.store(true, Ordering::Relaxed);
            busy.await.unwrap();
            sender.close().await.unwrap();
        });
        assert_eq!(steps(&server), Vec::from_iter(0..20));
    });
}

#[test]
fn writers_that_waited_together_do_not_overfill_the_buffer() {
    let server = Receiver::ws();
    run(async {
        let sender = connect(&server, &format!("{EACH_ROW}{TINY_QUEUE}max_buf_size=1k;")).await;
        let write = async |sender: AsyncSender| {
            sender.table("t").column("text", "x".repeat(400)).at_now().await.unwrap();
        };
        JoinSet::from_iter((0..30).map(|_| write(sender.clone()))).join_all().await;
        sender.close().await.unwrap();
    });
    assert_eq!(server.row_count(), 30);
}

#[test]
fn one_flush_ends_the_waits_of_all_the_flushes_and_writes_behind_it() {
    in_memory_and_on_disk(|store| {
        let server = withholding_from(1);
        server.down();
        run(async {
            let keys = "initial_connect_retry=async;reconnect_initial_backoff_millis=5;";
            let sender = connect(&server, &format!("{EACH_ROW}{TINY_QUEUE}{keys}{store}")).await;
            sender.write_all([job(0), job(1)]).await.unwrap();
            let later = [job(2), job(3), job(4)];
            let writes = async {
                let [a, b, c] = later.each_ref().map(|job| sender.write(job));
                tokio::try_join!(a, b, c).unwrap();
            };
            let (first, second, (), ()) =
                tokio::join!(sender.flush(), sender.flush(), writes, async { server.up() });
            assert_eq!(sender.pending().rows, 3);
            let receipt = first.unwrap().min(second.unwrap());
            server.wait_for_rows(2);
            sender.wait(receipt, Duration::ZERO).await.unwrap_err();
            server.heal();
            sender.wait(receipt, PATIENCE).await.unwrap();
        });
    });
}

#[test]
fn only_a_flush_commits_a_transaction() {
    in_memory_and_on_disk(|store| {
        let server = Receiver::ws();
        run(async {
            let sender = connect(&server, &format!("transaction=on;{EACH_ROW}{store}")).await;
            sender.write_all((0..3).map(job)).await.unwrap();
            server.wait_for_messages(2);
            assert_eq!(server.row_count(), 0);
            sender.wait(sender.flush().await.unwrap(), PATIENCE).await.unwrap();
            assert_eq!(steps(&server), [0, 1, 2]);
        });
    });
}

#[test]
fn a_halt_ends_by_resume_or_discard() {
    let server = Receiver::ws();
    run(async {
        let sender = connect(&server, "auto_flush=off;").await;
        for (step, end_halt) in [(0, AsyncSender::resume as fn(&_)), (1, AsyncSender::discard)] {
            server.once(When::row(|_| true), Fault::Refuse(Status::SECURITY_ERROR, "no".into()));
            sender.write(&job(step)).await.unwrap();
            let waited = sender.wait(sender.flush().await.unwrap(), PATIENCE).await;
            assert_eq!(waited.unwrap_err().kind(), ErrorKind::NotAllowed);
            end_halt(&sender);
            eventually(|| sender.stats().rows_queued == 0);
        }
        assert_eq!((steps(&server), sender.stats().rows_discarded), (vec![0], 1));
    });
}

#[test]
fn a_failed_connect_frees_the_spool_at_once() {
    let (server, dir) = (Receiver::ws(), tempfile::tempdir().unwrap());
    let builder = Builder::from_conf(&server.conf()).unwrap().sf_dir(dir.path());
    run(async {
        server.down();
        assert_eq!(builder.connect_async().await.unwrap_err().kind(), ErrorKind::Connection);
        server.up();
        builder.connect_async().await.unwrap().close().await.unwrap();
    });
}

#[test]
fn connecting_outside_tokio_is_an_error() {
    let server = Receiver::ws();
    let connect = std::pin::pin!(AsyncSender::connect(server.conf()));
    let polled = connect.poll(&mut std::task::Context::from_waker(std::task::Waker::noop()));
    assert!(matches!(polled, Poll::Ready(Err(error)) if error.kind() == ErrorKind::Misuse));
}
