//! ILP over HTTP, against the testkit.

mod connections;
mod idle;
mod lines;
mod replies;

use std::ops::Range;
use std::sync::mpsc;
use std::time::Duration;

use qwp_sender::{Builder, DeadLetter, Error, ErrorKind, Sender, State, Timestamp, Value};
use qwp_testkit::{Fault, Receiver, Scheme, When};

const PATIENCE: Duration = Duration::from_secs(60);

fn builder(receiver: &Receiver, keys: &str) -> Builder {
    Builder::from_conf(&format!("{}close_flush_timeout_millis=0;{keys}", receiver.conf())).unwrap()
}

fn connect(receiver: &Receiver, keys: &str) -> Sender {
    builder(receiver, keys).connect().unwrap()
}

fn with_dead_letters(builder: Builder) -> (Sender, mpsc::Receiver<DeadLetter>) {
    let (letters, inbox) = mpsc::channel();
    (builder.on_dead_letter(move |letter| drop(letters.send(letter))).connect().unwrap(), inbox)
}

fn write(sender: &mut Sender, numbers: Range<i64>) {
    numbers.for_each(|n| sender.table("t").column("n", n).at(Timestamp::from_micros(n)).unwrap());
}

fn deliver(sender: &mut Sender) -> Result<(), Error> {
    let receipt = sender.flush()?;
    sender.wait(receipt, PATIENCE)
}

fn send(sender: &mut Sender, numbers: Range<i64>) -> Result<(), Error> {
    write(sender, numbers);
    deliver(sender)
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
