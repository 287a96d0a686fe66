//! Room is granted in order, and a wait is woken only when it is due.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use qwp_sender::{Batch, SharedSender};
use qwp_testkit::Scheme;
use tokio::task::JoinSet;

use crate::tasks::connect;
use crate::*;

/// Runs `test` while other threads keep the queue of a slow server full with small flushes.
fn beside_busy_threads(keys: &str, test: impl FnOnce(&SharedSender, &AtomicUsize)) {
    let arrived = Arc::new(AtomicUsize::new(0));
    let theirs = arrived.clone();
    let server = Receiver::builder(Scheme::Ws).on_row(move |row| match &*row.table {
        "jobs" => thread::sleep(Duration::from_micros(200)),
        _ => _ = theirs.fetch_add(1, Ordering::Relaxed),
    });
    let server = server.start().unwrap();
    let keys = format!("sf_max_total_bytes=32k;sf_append_deadline_millis=20000;{keys}");
    let sender = SharedSender::connect(server.conf() + &keys).unwrap();
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    let Ok(()) = sender.write(&job(0)) else { break };
                }
            });
        }
        eventually(|| sender.stats().bytes_queued > 30 << 10);
        let outcome =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| test(&sender, &arrived)));
        is_done.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });
}

#[test]
fn small_flushes_do_not_starve_a_batch_that_needs_the_whole_queue() {
    for keys in
        ["auto_flush_rows=2;auto_flush_interval=off;", "auto_flush_rows=2;auto_flush_interval=1;"]
    {
        beside_busy_threads(keys, |sender, arrived| {
            sender.write_batch(&Batch::new("large").column("n", &vec![7_i64; 5000])).unwrap();
            sender.wait(sender.flush().unwrap(), PATIENCE).unwrap();
            assert_eq!(arrived.load(Ordering::Relaxed), 5000);
        });
    }
}

#[test]
fn the_timer_of_a_quiet_thread_gets_its_turn() {
    beside_busy_threads("auto_flush_rows=2;auto_flush_interval=5;", |sender, arrived| {
        sender.table("quiet").column("text", "x".repeat(20_000)).at_now().unwrap();
        eventually(|| arrived.load(Ordering::Relaxed) == 1);
    });
}

#[test]
fn an_ack_wakes_only_the_waits_that_it_ends() {
    const TASKS: usize = 300;
    let server =
        Receiver::builder(Scheme::Ws).on_row(|_| thread::sleep(Duration::from_micros(200)));
    let (server, polls) = (server.start().unwrap(), Arc::new(AtomicUsize::new(0)));
    run(async {
        let (sender, mut waits) = (connect(&server, "auto_flush=off;").await, JoinSet::new());
        for step in 0..TASKS {
            sender.write(&job(step as i64)).await.unwrap();
            let (receipt, sender, polls) =
                (sender.flush().await.unwrap(), sender.clone(), polls.clone());
            waits.spawn(async move {
                let mut wait = pin!(sender.wait(receipt, PATIENCE));
                poll_fn(|context| {
                    polls.fetch_add(1, Ordering::Relaxed);
                    wait.as_mut().poll(context)
                })
                .await
            });
        }
        waits.join_all().await.into_iter().for_each(Result::unwrap);
    });
    assert!(polls.load(Ordering::Relaxed) <= 2 * TASKS, "{polls:?}");
}
