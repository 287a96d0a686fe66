//! The dead letters of a sender with neither a handler nor a spool, until an error hands them over.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::status::DeadLetter;

/// Half a default queue, and room for over 100,000 letters of one row each. A program that has let this
/// much gather never asks, so a write has to tell it.
const MAX_BYTES: u64 = 64 << 20;
/// What a letter takes beside its rows and its reason.
const OVERHEAD: u64 = 320;

#[derive(Debug, Default)]
pub(super) struct Letters {
    /// By their first ticket, and then in the order of their coming.
    kept: BTreeMap<(u64, u64), Kept>,
    count: u64,
    bytes: u64,
    /// The tickets that are not settled, and that a `store` waits for.
    stores: BTreeSet<u64>,
    /// How many of them a flush may take, and whether the last flush has failed to hand some over.
    for_flush: usize,
    has_failed_flush: bool,
}

#[derive(Debug)]
struct Kept {
    letter: DeadLetter,
    taker: Taker,
}

/// Who may take a letter. Each may also take those of the ones before.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Taker {
    Flush,
    /// The wait for a flush.
    Wait,
    /// Whoever holds the receipt of its group, and `close`.
    Owner,
}

impl Letters {
    /// With `has_owner` it is a group's on a shared sender, whose flushes are other callers'.
    pub fn add(&mut self, ticket: u64, letter: DeadLetter, has_owner: bool) {
        let mut taker = Taker::Flush;
        if has_owner {
            taker = if self.stores.contains(&ticket) { Taker::Owner } else { Taker::Wait };
        }
        self.count += 1;
        self.bytes += weight(&letter);
        self.for_flush += usize::from(taker == Taker::Flush);
        self.kept.insert((ticket, self.count), Kept { letter, taker });
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= MAX_BYTES
    }

    pub fn note_store(&mut self, ticket: u64) {
        self.stores.insert(ticket);
    }

    pub fn handle_settled(&mut self, settled: u64) {
        if self.stores.first().is_some_and(|&first| first < settled) {
            self.stores = self.stores.split_off(&settled);
        }
    }

    /// Whether the next flush has to look here.
    pub fn concern_flush(&self) -> bool {
        self.for_flush > 0 || self.has_failed_flush
    }

    /// Those for a flush to fail with. It fails only once, so that a retry gets its rows out.
    pub fn take_for_flush(&mut self) -> Vec<DeadLetter> {
        if std::mem::take(&mut self.has_failed_flush) {
            return Vec::new();
        }
        let letters = self.take(0..u64::MAX, Taker::Flush);
        self.has_failed_flush = !letters.is_empty();
        letters
    }

    pub fn take(&mut self, tickets: Range<u64>, taker: Taker) -> Vec<DeadLetter> {
        let keys = (tickets.start, 0)..(tickets.end.max(tickets.start), 0);
        let mut letters = Vec::new();
        for (_, kept) in self.kept.extract_if(keys, |_, kept| kept.taker <= taker) {
            self.bytes -= weight(&kept.letter);
            self.for_flush -= usize::from(kept.taker == Taker::Flush);
            letters.push(kept.letter);
        }
        letters
    }
}

fn weight(letter: &DeadLetter) -> u64 {
    let symbols = letter.frame.epoch().read().text_len() + letter.reason.len();
    letter.frame.footprint() + symbols as u64 + OVERHEAD
}
