//! The SDK against a real QuestDB: rows go in through the public API, and come back by SQL.
//!
//! `scripts/questdb-suite` runs these. They are written for any scheme; see `docs/http.md`.

mod crashes;
mod declared;
mod examples;
mod groups;
mod load;
mod names;
mod nginx;
mod nulls;
mod proxies;
mod refusals;
mod rows;
mod schema;
mod server;
mod types;

use std::ops::Range;
use std::time::Duration;

use qwp_sender::{Error, ErrorKind, Sender, Timestamp};
use serde_json::{Value as Json, json};
use server::{SHARED, Server};

const PATIENCE: Duration = Duration::from_secs(120);

fn micros(ticks: i64) -> Timestamp {
    Timestamp::from_micros(ticks)
}

/// Writes each number to the column `n`, at a time of its own.
fn write(sender: &mut Sender, table: &str, numbers: Range<i64>) {
    numbers.for_each(|n| sender.table(table).column("n", n).at(micros(n)).unwrap());
}

fn deliver(sender: &mut Sender) -> Result<(), Error> {
    let receipt = sender.flush()?;
    sender.wait(receipt, PATIENCE)
}

#[track_caller]
fn assert_numbers(server: &Server, table: &str, numbers: impl Iterator<Item = i64>) {
    assert_eq!(server.select("n", table), numbers.map(|n| json!([n])).collect::<Json>());
}
