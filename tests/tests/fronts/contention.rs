//! Every promise holds for writers that run at the same time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use qwp_sender::{AsyncSender, Batch, ErrorKind, Fields, RowWriter, SharedSender};
use tokio::task::JoinSet;

use crate::tasks::connect;
use crate::*;

const WORKERS: usize = 4;

/// Has as many tasks as there are workers write one row each.
async fn write_on_each_worker(sender: &AsyncSender, step: i64) {
    let write = |writer| {
        let sender = sender.clone();
        async move { sender.write(&Job { writer, step }).await.unwrap() }
    };
    JoinSet::from_iter((0..WORKERS as i64).map(write)).join_all().await;
}

fn with_busy_workers(server: &Receiver, keys: &str, test: impl AsyncFnOnce(AsyncSender)) {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(WORKERS).enable_time().build().unwrap().block_on(async {
        let limited = async { test(connect(server, keys).await).await };
        tokio::time::timeout(PATIENCE, limited).await.expect("it hangs");
    });
}

/// A record that runs some code of its own while it is written.
struct Calling<F>(F);

impl<F: Fn()> Fields for Calling<F> {
    fn write_fields(&self, row: &mut RowWriter<'_>) {
        self.0();
        row.column("writer", 0_i64).column("step", 0_i64);
    }
}

#[test]
fn a_record_cannot_reach_its_own_sender_through_another() {
    let server = Receiver::ws();
    let [a, b] = [(); 2].map(|()| SharedSender::connect(server.conf()).unwrap());
    let inner = Calling(|| assert_eq!(a.write(&job(1)).unwrap_err().kind(), ErrorKind::Misuse));
    a.write(&Calling(|| b.write(&inner.in_table("jobs")).unwrap()).in_table("jobs")).unwrap();
    [a, b].into_iter().for_each(|sender| sender.close().unwrap());
    assert_eq!(steps(&server), [0, 0]);
}

#[test]
fn a_flush_that_fails_has_queued_the_rows_of_no_thread() {
    let server = withholding();
    let keys = "auto_flush=off;sf_max_total_bytes=4k;sf_append_deadline_millis=0;";
    let sender = SharedSender::connect(server.conf() + keys).unwrap();
    sender.write(&job(0)).unwrap();
    sender.flush().unwrap();
    for writer in 1..=8 {
        let jobs = (0..100).map(|step| Job { writer, step });
        std::thread::scope(|scope| _ = scope.spawn(|| sender.write_all(jobs).unwrap()));
    }
    assert_eq!(sender.flush().unwrap_err().kind(), ErrorKind::QueueFull);
    assert_eq!((sender.pending().rows, sender.stats().rows_flushed), (800, 1));
    server.heal();
    sender.close().unwrap();
    assert_eq!(server.row_count(), 801);
}

#[test]
fn a_batch_that_is_encoded_without_the_lock_keeps_its_place_and_its_symbols() {
    const ROWS: usize = 70_000;
    let symbols = Vec::from_iter((0..ROWS).map(|row| format!("s{}", row % 1000)));
    let (names, later) = (Vec::from_iter(symbols.iter().map(String::as_str)), 1..=ROWS as i64);
    let (writers, numbers) = (vec![0_i64; ROWS], Vec::from_iter(later));
    let batch = Batch::new("jobs").column("writer", &writers).column("step", &numbers);
    let batch = batch.symbol("s", &names);
    in_memory_and_on_disk(|store| {
        let server = Receiver::ws();
        let sender = SharedSender::connect(server.conf() + store).unwrap();
        let write = |step: i64, symbol: &str| {
            let row = sender.table("jobs").column("writer", 0_i64).column("step", step);
            row.symbol("s", symbol).at_now().unwrap();
        };
        write(0, "s999");
        sender.write_batch(&batch).unwrap();
        write(ROWS as i64 + 1, "s0");
        sender.close().unwrap();
        assert_eq!(steps(&server), Vec::from_iter(0..ROWS as i64 + 2));
        for (step, row) in server.rows().iter().enumerate() {
            let symbol = format!("s{}", (step + 999) % 1000);
            assert_eq!(row.get("s"), Some(&Value::Symbol(symbol.into())));
        }
    });
}

#[test]
fn a_symbol_is_defined_once_however_many_threads_write_it() {
    let server = Receiver::ws();
    let sender = SharedSender::connect(server.conf()).unwrap();
    let symbols = Vec::from_iter((0..100).map(|number| format!("{number:0>500}")));
    let barrier = std::sync::Barrier::new(8);
    let write = |thread: usize| {
        for symbol in symbols.iter().cycle().skip(10 * thread).take(100) {
            sender.table("t").symbol("s", symbol).column("n", &symbol[497..]).at_now().unwrap();
        }
        barrier.wait();
    };
    std::thread::scope(|scope| (0..8).for_each(|thread| _ = scope.spawn(move || write(thread))));
    sender.wait(sender.flush().unwrap(), PATIENCE).unwrap();
    assert!(sender.stats().bytes_sent < 2 * 100 * 500, "{:?}", sender.stats());
    let is_right = |row: &&Row| match (row.get("s"), row.get("n")) {
        (Some(Value::Symbol(symbol)), Some(Value::Text(end))) => symbol.ends_with(&**end),
        _ => false,
    };
    assert_eq!(server.rows().iter().filter(is_right).count(), 800);
}

#[test]
fn rows_and_groups_of_tasks_that_move_between_busy_workers_stay_in_order() {
    async fn write(sender: AsyncSender, writer: i64) {
        let mut last = None;
        for step in (0..300).step_by(3) {
            sender.write(&Job { writer, step }).await.unwrap();
            let mut group = sender.group();
            group.write_all((step + 1..step + 3).map(|step| Job { writer, step })).unwrap();
            // A task that wakes from a timer goes on with whichever worker is free.
            tokio::time::sleep(Duration::from_micros(u64::from(step % 30 == 0))).await;
            last = Some(group.commit().await.unwrap());
        }
        sender.flush().await.unwrap();
        sender.wait(last.unwrap(), PATIENCE).await.unwrap();
    }

    for keys in [
        "",
        "auto_flush_rows=7;auto_flush_interval=1;sf_max_total_bytes=2k;",
        "max_buf_size=1k;init_buf_size=1k;",
    ] {
        in_memory_and_on_disk(|store| {
            let server = Receiver::ws();
            with_busy_workers(&server, &format!("{keys}{store}"), async |sender| {
                JoinSet::from_iter((0..40).map(|it| write(sender.clone(), it))).join_all().await;
                let rows = server.rows();
                (0..40).for_each(|it| assert_eq!(steps_of(it, &rows), Vec::from_iter(0..300)));
            });
        });
    }
}

#[test]
fn a_flush_a_rollback_and_a_close_each_take_the_rows_of_all_workers() {
    in_memory_and_on_disk(|store| {
        let server = Receiver::ws();
        with_busy_workers(
            &server,
            &format!("auto_flush=off;transaction=on;{store}"),
            async |sender| {
                write_on_each_worker(&sender, 0).await;
                assert_eq!(sender.pending().rows, WORKERS);
                sender.wait(sender.flush().await.unwrap(), PATIENCE).await.unwrap();
                assert_eq!((server.rows().len(), sender.pending()), (WORKERS, Default::default()));
                write_on_each_worker(&sender, 1).await;
                sender.rollback().await.unwrap();
                assert_eq!(sender.stats().rows_discarded, WORKERS as u64);
                write_on_each_worker(&sender, 2).await;
                sender.close().await.unwrap();
            },
        );
        (0..WORKERS as i64).for_each(|it| assert_eq!(steps_of(it, &server.rows()), [0, 2]));
    });
}

#[test]
fn the_timer_sends_the_rows_of_all_workers() {
    in_memory_and_on_disk(|store| {
        let server = Receiver::ws();
        with_busy_workers(&server, &format!("auto_flush_interval=10;{store}"), async |sender| {
            for step in 0..3 {
                write_on_each_worker(&sender, step).await;
                server.wait_for_rows(WORKERS * (step as usize + 1));
            }
        });
    });
}

#[test]
fn a_cancelled_flush_leaves_the_rows_of_all_workers_pending() {
    let server = withholding();
    with_busy_workers(&server, &format!("auto_flush=off;{TINY_QUEUE}"), async |sender| {
        write_on_each_worker(&sender, 0).await;
        sender.flush().await.unwrap();
        write_on_each_worker(&sender, 1).await;
        assert_waits(std::pin::pin!(sender.flush())).await;
        assert_eq!((sender.pending().rows, sender.stats().rows_flushed), (WORKERS, WORKERS as u64));
        server.heal();
        sender.close().await.unwrap();
    });
    assert_eq!(server.rows().len(), 2 * WORKERS);
}

#[test]
fn a_full_queue_stops_all_workers_however_often_they_flush() {
    let server = withholding();
    let keys = "auto_flush_rows=10;auto_flush_interval=1;sf_max_total_bytes=1;sf_append_deadline_millis=0;";
    with_busy_workers(&server, keys, async |sender| {
        let write = |writer| {
            let sender = sender.clone();
            async move {
                let mut kept = 0;
                for step in 0..1000 {
                    kept += usize::from(sender.write(&Job { writer, step }).await.is_ok());
                    drop(sender.flush().await);
                }
                kept
            }
        };
        let kept: usize = JoinSet::from_iter((0..8).map(write)).join_all().await.iter().sum();
        assert!(kept <= 10 * 2 * (WORKERS + 1), "{kept}");
        server.heal();
        sender.close().await.unwrap();
        assert_eq!(server.rows().len(), kept);
    });
}

#[test]
fn a_close_amid_busy_workers_delivers_every_row_that_was_kept() {
    in_memory_and_on_disk(|store| {
        let (server, kept) = (Receiver::ws(), Arc::new(AtomicUsize::new(0)));
        with_busy_workers(&server, store, async |sender| {
            let write = |writer| {
                let (sender, kept) = (sender.clone(), kept.clone());
                async move {
                    for step in 0.. {
                        match sender.write(&Job { writer, step }).await {
                            Ok(()) => kept.fetch_add(1, Ordering::Relaxed),
                            Err(error) => return assert_eq!(error.kind(), ErrorKind::Closed),
                        };
                    }
                }
            };
            let tasks = JoinSet::from_iter((0..16).map(write));
            server.wait_for_rows(5000);
            sender.close().await.unwrap();
            tasks.join_all().await;
        });
        assert_eq!(server.rows().len(), kept.load(Ordering::Relaxed));
    });
}
