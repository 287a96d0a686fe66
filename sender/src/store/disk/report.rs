//! What a look inside a slot finds.

use std::collections::BTreeMap;

use qwp_protocol::Timestamp;

use crate::status::DeadLetter;

/// The size and age of a slot's backlog.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Whether a sender has the slot open. If so, the figures lag its acks by about 100 ms.
    pub in_use: bool,
    /// The rows that are not known to be delivered, damaged ones included.
    pub rows: u64,
    /// The bytes that they take.
    pub bytes: u64,
    /// The number of segment files.
    pub segments: usize,
    /// When the first of those rows was flushed, if its record is intact.
    pub oldest: Option<Timestamp>,
    /// When the last was, if its record is intact.
    pub newest: Option<Timestamp>,
    /// Whether the backlog ends in a transaction that is not committed.
    pub open_transaction: bool,
    /// The bytes that count against the cap on dead letters.
    pub dead_letter_bytes: u64,
}

/// The outcome of reading and decoding all of a slot.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The backlog's size and age.
    pub summary: Summary,
    /// The backlog's intact rows, by table.
    pub tables: BTreeMap<String, u64>,
    /// How many dead letters are intact.
    pub dead_letters: u64,
    /// The rows in those.
    pub dead_letter_rows: u64,
    /// All that is not intact: in the backlog, the checkpoints or the dead letters.
    pub damage: Vec<Damage>,
}

/// Something in a slot that can never be read.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Damage {
    /// The rows that are known to be lost with it.
    pub rows: u64,
    /// What is wrong, and in which file.
    pub reason: String,
}

/// A dead letter that is kept in a slot.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Letter {
    /// Its number within the slot. Later letters have greater ones.
    pub id: u64,
    /// When it was set aside.
    pub written: Timestamp,
    /// Its rows, and the reason.
    pub contents: DeadLetter,
}
