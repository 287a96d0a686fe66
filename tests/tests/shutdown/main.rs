//! What a sender delivers at its end, and what its callbacks may do with it.

mod callbacks;
mod closing;
#[cfg(unix)]
mod processes;
mod transactions;

use std::ops::Range;
use std::time::Duration;

use qwp_sender::{AsyncSender, Builder, Error, ErrorKind, Record, SharedSender, Value};
use qwp_testkit::{Fault, Receiver, Row, Scheme, Status, When};
use qwp_tests::{PATIENCE, eventually, warnings};

#[derive(Record)]
#[qwp(table = "t")]
struct Numbered {
    n: i64,
}

fn rows(numbers: Range<i64>) -> impl Iterator<Item = Numbered> {
    numbers.map(|n| Numbered { n })
}

fn number(row: &Row) -> i64 {
    let Some(&Value::I64(n)) = row.get("n") else { panic!("{row:?} has no number") };
    n
}

fn received(server: &Receiver) -> Vec<i64> {
    server.rows().iter().map(number).collect()
}

fn refuse_row(server: &Receiver, n: i64) {
    let fault = Fault::Refuse(Status::SCHEMA_MISMATCH, "no".into());
    server.always(When::row(move |row| number(row) == n), fault);
}

fn builder(server: &Receiver, keys: &str) -> Builder {
    Builder::from_conf(&(server.conf() + keys)).unwrap()
}

/// A server that takes `pause` over each row.
fn slow_server(scheme: Scheme, pause: Duration) -> Receiver {
    Receiver::builder(scheme).on_row(move |_| std::thread::sleep(pause)).start().unwrap()
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap()
}

/// One of the three senders, behind the calls that they share.
enum AnySender {
    Owned(Box<qwp_sender::Sender>),
    Shared(SharedSender),
    Async(AsyncSender, tokio::runtime::Runtime),
}

impl AnySender {
    const FRONTS: [fn(Builder) -> Self; 3] = [
        |builder| Self::Owned(builder.connect().unwrap().into()),
        |builder| Self::Shared(builder.connect_shared().unwrap()),
        |builder| {
            let runtime = runtime();
            Self::Async(runtime.block_on(builder.connect_async()).unwrap(), runtime)
        },
    ];

    fn write(&mut self, numbers: Range<i64>) -> Result<(), Error> {
        match self {
            Self::Owned(sender) => sender.write_all(rows(numbers)),
            Self::Shared(sender) => sender.write_all(rows(numbers)),
            Self::Async(sender, runtime) => runtime.block_on(sender.write_all(rows(numbers))),
        }
    }

    fn flush(&mut self) {
        let flushed = match self {
            Self::Owned(sender) => sender.flush(),
            Self::Shared(sender) => sender.flush(),
            Self::Async(sender, runtime) => runtime.block_on(sender.flush()),
        };
        flushed.unwrap();
    }

    fn close(self) -> Result<(), Error> {
        match self {
            Self::Owned(sender) => sender.close(),
            Self::Shared(sender) => sender.close(),
            Self::Async(sender, runtime) => runtime.block_on(sender.close()),
        }
    }
}
