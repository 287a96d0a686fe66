//! A sender knows its tables: a value is stored as it was given, or its row is refused.

mod declared;
mod judging;
mod look_ups;
mod sql;
mod values;
mod visibility;

use qwp_protocol::SqlType;
use qwp_sender::{Builder, Error, ErrorKind, Sender, Timestamp, Value};
use qwp_testkit::{Fault, Kind, Receiver, Row, Status, When};
use qwp_tests::{PATIENCE, settle};

fn kind(sql: &str) -> Kind {
    SqlType::parse(sql).unwrap().kind
}

/// A receiver of each scheme, whose table `t` has the column `v` of this type.
fn servers(sql: &str) -> [Receiver; 2] {
    both().map(|server| {
        server.create_column("t", "v", kind(sql));
        server
    })
}

/// A receiver of each scheme that has replies.
fn both() -> [Receiver; 2] {
    [Receiver::ws(), Receiver::http()]
}

fn builder(server: &Receiver) -> Builder {
    Builder::from_conf(&server.conf()).unwrap()
}

/// Runs a statement as another client would.
#[track_caller]
fn sql(server: &Receiver, statement: &str) -> Vec<Vec<Option<String>>> {
    connect(server, "").handle().sql(statement).unwrap()
}

fn connect(server: &Receiver, keys: &str) -> Sender {
    Sender::connect(server.conf() + keys).unwrap()
}

fn write(
    sender: &mut Sender,
    table: &str,
    value: impl qwp_sender::ColumnValue,
) -> Result<(), Error> {
    sender.table(table).column("v", value).at(Timestamp::from_secs(1))
}

fn values_of(rows: &[Row]) -> Vec<Value<'static>> {
    rows.iter().filter_map(|row| row.get("v").cloned()).collect()
}

fn dead_values(error: &Error) -> Vec<Value<'static>> {
    error.dead_letters().iter().flat_map(|letter| values_of(&letter.rows())).collect()
}

#[track_caller]
fn assert_says(error: &Error, kind: ErrorKind, words: &[&str]) {
    assert_eq!(error.kind(), kind, "{error}");
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{error}");
}

/// Writes a bad row until it fails at `at`, which it does only within a second of a look-up.
#[track_caller]
fn refusal_at_once(sender: &mut Sender, write: impl Fn(&mut Sender) -> Result<(), Error>) -> Error {
    for _ in 0..5 {
        match write(sender) {
            Ok(()) => assert_eq!(settle(sender).unwrap_err().kind(), ErrorKind::SetAside),
            Err(error) => return error,
        }
    }
    panic!("the row never failed at `at`");
}
