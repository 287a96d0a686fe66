//! The senders for threads and for tasks, and the metrics of all senders.

mod blocking;
mod buffer_limit;
mod cancellation;
mod contention;
mod groups;
mod metrics;
mod never_waiting;
mod order;
mod shared;
mod sinks;
mod staging;
mod tasks;
mod waiting;

use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use qwp_sender::{Cell, ColumnValue, Record, Value};
use qwp_testkit::{Fault, Receiver, Row, When};
use qwp_tests::{PATIENCE, eventually};

/// A queue that holds one frame at a time.
const TINY_QUEUE: &str = "sf_max_total_bytes=1;sf_append_deadline_millis=60000;";
const EACH_ROW: &str = "auto_flush_rows=1;auto_flush_interval=off;";

#[derive(Debug, PartialEq, Record)]
#[qwp(table = "jobs")]
struct Job {
    writer: i64,
    step: i64,
}

fn job(step: i64) -> Job {
    Job { writer: 0, step }
}

/// A record that panics once part of it is written.
#[derive(Record)]
#[qwp(table = "jobs")]
struct Doomed {
    writer: i64,
    step: Bomb,
}

struct Bomb;

impl ColumnValue for Bomb {
    fn write(&self, _: Cell<'_>) {
        panic!("on purpose");
    }
}

/// The steps that arrived from `writer`, in their order.
fn steps_of(writer: i64, rows: &[Row]) -> Vec<i64> {
    let own = rows.iter().filter(|row| row.get("writer") == Some(&Value::I64(writer)));
    own.map(|row| match row.get("step") {
        Some(&Value::I64(step)) => step,
        other => panic!("half a row arrived, with the step {other:?}"),
    })
    .collect()
}

fn steps(server: &Receiver) -> Vec<i64> {
    steps_of(0, &server.rows())
}

/// A receiver that acks nothing until it is healed.
fn withholding() -> Receiver {
    let server = Receiver::ws();
    server.always(When::message(), Fault::HoldAcks);
    server
}

/// A receiver that acks nothing from `step` on, until it is healed.
fn withholding_from(step: i64) -> Receiver {
    let server = Receiver::ws();
    let is_step = move |row: &Row| row.get("step") == Some(&Value::I64(step));
    server.always(When::row(is_step), Fault::HoldAcks);
    server
}

/// Runs `test` with the keys for a queue in memory, and then with those for a spool.
fn in_memory_and_on_disk(test: impl Fn(&str)) {
    test("");
    let dir = tempfile::tempdir().unwrap();
    test(&format!("sf_dir={};", dir.path().display()));
}

/// A runtime with one worker, so that a test which blocks it gets nowhere.
fn one_worker() -> tokio::runtime::Builder {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_time();
    builder
}

fn run<T>(future: impl Future<Output = T>) -> T {
    let limited = async { tokio::time::timeout(PATIENCE / 2, future).await.expect("it hangs") };
    one_worker().build().unwrap().block_on(limited)
}

/// Polls `future` once, and checks that it has to wait.
async fn assert_waits(mut future: Pin<&mut impl Future>) {
    let polled = std::future::poll_fn(|context| Poll::Ready(future.as_mut().poll(context))).await;
    assert!(polled.is_pending());
}
