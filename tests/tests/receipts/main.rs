//! Receipts, outcomes, handles and rollback, each on all three senders.

mod commit_size;
mod flushes;
mod front;
mod groups;
mod rollback;
mod store;
mod traces;
mod unsent;
mod watching;

use std::ops::Range;
use std::sync::mpsc;
use std::time::Duration;

use front::{Any, FRONTS, Front, SHARED_FRONTS};
use qwp_sender::{Builder, DeadLetter, Error, ErrorKind, Handle, Outcome, State, Stats, Status};
use qwp_testkit::{Fault, Receiver, Row, Scheme, Value, When};
use qwp_tests::{PATIENCE, eventually};

/// For a wait that is meant to run out.
const MOMENT: Duration = Duration::from_millis(30);

/// A server that refuses each row with a negative number.
fn picky(scheme: Scheme) -> Receiver {
    let server = Receiver::builder(scheme).start().unwrap();
    let refusal = Fault::Refuse(Status::SCHEMA_MISMATCH, "negative".into());
    server.always(When::row(|row| number(row) < 0), refusal);
    server
}

/// A sender that retries quickly, and never flushes by the clock.
fn quick(server: &Receiver) -> Builder {
    Builder::from_conf(&server.conf())
        .unwrap()
        .initial_connect_retry(qwp_sender::InitialConnect::Once)
        .reconnect_initial_backoff(Duration::from_millis(1))
        .reconnect_max_backoff(Duration::from_millis(8))
        .auto_flush_interval(None)
}

/// One that halts at bad data, and goes on taking rows meanwhile.
fn halting(server: &Receiver) -> Builder {
    quick(server).on_schema_error(qwp_sender::ErrorPolicy::Terminal).fail_on_halt(false)
}

fn with_letters(builder: Builder) -> (Builder, mpsc::Receiver<DeadLetter>) {
    let (post, letters) = mpsc::channel();
    (builder.on_dead_letter(move |letter| drop(post.send(letter))), letters)
}

fn number(row: &Row) -> i64 {
    let Some(&Value::I64(n)) = row.get("n") else { panic!("{row:?} has no number") };
    n
}

fn numbers(rows: &[Row]) -> Vec<i64> {
    rows.iter().map(number).collect()
}

fn kind<T>(result: Result<T, Error>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

/// The stats, which must add up at any moment.
#[track_caller]
fn stats(handle: &Handle) -> Stats {
    let it = handle.stats();
    let accounts = it.rows_queued + it.rows_acked + it.rows_set_aside + it.rows_discarded;
    assert_eq!(it.rows_flushed, accounts, "{it:?}");
    it
}

fn await_halt(handle: &Handle) {
    eventually(|| handle.stats().state == State::Halted);
}
