//! ILP over HTTP, against the testkit.

mod connections;
mod idle;
mod lines;
mod proxies;
mod replies;
mod transactions;

use std::ops::Range;

use qwp_sender::{Builder, Error, ErrorKind, Sender, State, Timestamp, Value};
use qwp_testkit::{Fault, Receiver, Scheme, When};
use qwp_tests::{settle, with_letters};

fn builder(receiver: &Receiver, keys: &str) -> Builder {
    Builder::from_conf(&format!("{}close_flush_timeout_millis=0;{keys}", receiver.conf())).unwrap()
}

fn connect(receiver: &Receiver, keys: &str) -> Sender {
    builder(receiver, keys).connect().unwrap()
}

fn write(sender: &mut Sender, numbers: Range<i64>) {
    numbers.for_each(|n| sender.table("t").column("n", n).at(Timestamp::from_micros(n)).unwrap());
}

fn send(sender: &mut Sender, numbers: Range<i64>) -> Result<(), Error> {
    write(sender, numbers);
    settle(sender)
}

#[track_caller]
fn assert_numbers(receiver: &Receiver, numbers: impl IntoIterator<Item = i64>) {
    let arrived: Vec<_> = receiver.rows().iter().map(|row| row.get("n").cloned()).collect();
    assert_eq!(arrived, numbers.into_iter().map(|n| Some(Value::I64(n))).collect::<Vec<_>>());
}

/// A whole reply, after which the connection ends.
fn reply(status: &str, headers: &str, body: &str) -> Fault {
    let len = body.len();
    Fault::Raw(format!("HTTP/1.1 {status}\r\n{headers}Content-Length: {len}\r\n\r\n{body}").into())
}
