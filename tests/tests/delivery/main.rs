//! Delivery over real sockets: connecting, resuming, refusals, dead letters and watching it all.

mod bundles;
mod certificates;
mod connecting;
mod dead_letters;
mod dirty_data;
mod durable_acks;
mod failover;
mod groups;
mod joining;
mod letters_in_errors;
mod order;
mod permissions;
mod proxies;
mod refusals;
mod resuming;
mod security;
mod transactions;
mod watching;

use std::ops::Range;
use std::sync::mpsc;
use std::time::Duration;

use qwp_sender::{
    Builder, DeadLetter, Error, ErrorKind, ErrorPolicy, Event, EventKind, InitialConnect, Sender,
    Timestamp,
};
use qwp_testkit::{Fault, Receiver, Row, Scheme, Status, Value, When};
use qwp_tests::{PATIENCE, settle, with_letters};

/// For a wait that is meant to run out.
const MOMENT: Duration = Duration::from_millis(50);

/// A sender that retries quickly, and never flushes by the clock.
fn quick(conf: &str) -> Builder {
    Builder::from_conf(conf)
        .unwrap()
        .initial_connect_retry(InitialConnect::Once)
        .reconnect_initial_backoff(Duration::from_millis(1))
        .reconnect_max_backoff(Duration::from_millis(8))
        .auto_flush_interval(None)
        .close_flush_timeout(PATIENCE)
}

/// One that halts at bad data, and goes on taking rows meanwhile.
fn halting(conf: &str) -> Builder {
    quick(conf)
        .on_schema_error(ErrorPolicy::Terminal)
        .on_parse_error(ErrorPolicy::Terminal)
        .fail_on_halt(false)
}

fn conf_for(servers: &[&Receiver]) -> String {
    let addresses = Vec::from_iter(servers.iter().map(|server| server.addr().to_string()));
    format!("ws::addr={};", addresses.join(","))
}

fn server(setup: impl FnOnce(qwp_testkit::Builder) -> qwp_testkit::Builder) -> Receiver {
    setup(Receiver::builder(Scheme::Ws)).start().unwrap()
}

/// Writes rows that carry their number, and a symbol that follows from it.
fn write(sender: &mut Sender, table: &str, numbers: Range<i64>) {
    for n in numbers {
        let row = sender.table(table).symbol("s", symbol_of(n)).column("n", n);
        row.at(Timestamp::from_micros(n.abs())).unwrap();
    }
}

/// Writes rows to the table `t`, and waits for them.
fn deliver(sender: &mut Sender, numbers: Range<i64>) -> Result<(), Error> {
    write(sender, "t", numbers);
    settle(sender)
}

fn symbol_of(n: i64) -> String {
    format!("symbol {}", n / 50 + n % 3)
}

fn number(row: &Row) -> i64 {
    let Some(&Value::I64(n)) = row.get("n") else { panic!("{row:?} has no number") };
    n
}

/// The numbers of rows from [`write`], whose symbols it checks on the way.
fn numbers(rows: &[Row]) -> Vec<i64> {
    let checked = |row| {
        let n = number(row);
        assert_eq!(row.get("s"), Some(&Value::Symbol(symbol_of(n).into())), "row {n}");
        n
    };
    rows.iter().map(checked).collect()
}

#[track_caller]
fn assert_received(server: &Receiver, expected: impl IntoIterator<Item = i64>) {
    assert_eq!(numbers(&server.rows()), Vec::from_iter(expected));
    assert_eq!(server.violations(), [""; 0]);
}

#[track_caller]
fn assert_says(error: &Error, kind: ErrorKind, words: &[&str]) {
    let text = error.to_string();
    assert!(error.kind() == kind && words.iter().all(|word| text.contains(word)), "{error:?}");
}

fn at_row(n: i64) -> When {
    When::row(move |row| number(row) == n)
}

fn any_row() -> When {
    When::row(|_| true)
}

fn refuse(status: Status) -> Fault {
    Fault::Refuse(status, "the server's own words".into())
}

fn dead_numbers(letters: &mpsc::Receiver<DeadLetter>) -> Vec<i64> {
    letters.try_iter().flat_map(|letter| numbers(&letter.rows())).collect()
}

struct Events(mpsc::Receiver<Event>);

impl Events {
    fn of(builder: Builder) -> (Builder, Self) {
        let (post, events) = mpsc::channel();
        (builder.on_event(move |event| drop(post.send(event))), Self(events))
    }

    fn next(&self, kind: EventKind) -> Event {
        let mut events = std::iter::repeat_with(|| self.0.recv_timeout(PATIENCE).unwrap());
        events.find(|event| event.kind() == kind).unwrap()
    }
}
