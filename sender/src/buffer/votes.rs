//! Which type a column has, when its rows disagree.
//!
//! The first pending row may be the wrong one, so it cannot settle that. Each value is a vote for
//! its type, whether it was kept or refused, and so is each value of the last flush. A type is
//! refused only while it has fewer votes than that of the pending rows, so each wrong value can
//! keep out one right one at most.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};

use qwp_protocol::{Kind, names};

use super::rescale::share_a_column;
use crate::sync::lock;

/// A [`TypeHistory`] starts afresh at this many columns.
const MAX_HISTORY: usize = 14_000;

/// The votes in one column.
#[derive(Debug, Clone, Default)]
pub(super) struct Votes {
    /// The type of its last flush.
    last: Option<Kind>,
    /// That flush's values of this type, less the refusals that they have paid for.
    lead: u32,
    /// The version of the [`TypeHistory`] when it was last told.
    version: u32,
    /// Empty until there is a conflict. Of the kept types, the newest comes last.
    tallies: Vec<Tally>,
}

/// The values of one type since the last flush, apart from those since the column last took it.
#[derive(Debug, Clone, Copy)]
struct Tally {
    kind: Kind,
    kept: usize,
    refused: usize,
}

impl Votes {
    pub fn was_flushed_as(&self, kind: Kind) -> bool {
        self.last.is_some_and(|last| is_one_type(last, kind))
    }

    /// The votes for `kind`, without the values since the column last changed its type.
    pub fn count(&self, kind: Kind) -> usize {
        let tally = self.tallies.iter().find(|tally| is_one_type(tally.kind, kind));
        let lead = if self.was_flushed_as(kind) { self.lead as usize } else { 0 };
        lead + tally.map_or(0, |tally| tally.kept + tally.refused)
    }

    /// The pending values from before the column last changed its type.
    pub fn kept(&self) -> usize {
        self.tallies.iter().map(|tally| tally.kept).sum()
    }

    /// Notes that the column changes its type, after `values` of `kind`.
    pub fn keep(&mut self, kind: Kind, values: usize) {
        let index = self.index_of(kind);
        self.tallies[index].kept += values;
        self.tallies[index..].rotate_left(1);
    }

    pub fn refuse(&mut self, kind: Kind, values: usize) {
        let index = self.index_of(kind);
        self.tallies[index].refused += values;
    }

    fn index_of(&mut self, kind: Kind) -> usize {
        self.tallies.iter().position(|tally| is_one_type(tally.kind, kind)).unwrap_or_else(|| {
            self.tallies.push(Tally { kind, kept: 0, refused: 0 });
            self.tallies.len() - 1
        })
    }

    /// Forgets the votes of the pending rows.
    pub fn clear(&mut self) {
        self.tallies = Vec::new();
    }

    /// Ends a flush whose newest `values` are of `kind`. Returns the type that the flush stands
    /// for, if a [`TypeHistory`] at `version` may have another.
    #[inline]
    pub fn flushed(&mut self, kind: Kind, values: usize, version: u32) -> Option<Kind> {
        let (kind, lead) =
            if self.tallies.is_empty() { (kind, values) } else { self.take_winner(kind, values) };
        let is_news = self.last != Some(kind) || self.version != version;
        (self.last, self.lead, self.version) = (Some(kind), lead as u32, version);
        is_news.then_some(kind)
    }

    /// The kept type with the most votes, and its lead. In a tie it is the newest.
    #[cold]
    fn take_winner(&mut self, kind: Kind, values: usize) -> (Kind, usize) {
        self.keep(kind, values);
        let kept = self.tallies.iter().filter(|tally| tally.kept > 0);
        let winner = kept.max_by_key(|tally| self.count(tally.kind));
        let (kind, values) = winner.map_or((kind, values), |tally| (tally.kind, tally.kept));
        let refused = self.tallies.iter().map(|tally| tally.refused).sum();
        self.clear();
        (kind, values.saturating_sub(refused))
    }
}

/// The type that each column had in its last flush, by any buffer set of one sender. It serves
/// the sets that have not flushed that column themselves, or have dropped it since.
#[derive(Debug, Default)]
pub(crate) struct TypeHistory {
    /// By the hash of the names, so that an entry is small whatever they are.
    kinds: Mutex<HashMap<u64, Kind>>,
    /// Rises when a column's type changes. Until then, no set need repeat what it has told.
    version: AtomicU32,
}

impl TypeHistory {
    #[inline]
    pub(super) fn version(&self) -> u32 {
        self.version.load(Ordering::Relaxed)
    }

    pub(super) fn get(&self, table: &str, column: &str) -> Option<Kind> {
        let kinds = lock(&self.kinds);
        kinds.get(&key(&kinds, table, column)).copied()
    }

    #[cold]
    pub(super) fn set(&self, table: &str, column: &str, kind: Kind) {
        let mut kinds = lock(&self.kinds);
        let key = key(&kinds, table, column);
        if kinds.len() == MAX_HISTORY && !kinds.contains_key(&key) {
            kinds.clear();
        }
        if kinds.insert(key, kind).is_some_and(|earlier| !is_one_type(earlier, kind)) {
            self.version.fetch_add(1, Ordering::Relaxed);
        }
    }
}

fn key(kinds: &HashMap<u64, Kind>, table: &str, column: &str) -> u64 {
    kinds.hasher().hash_one((names::fold(table), names::fold(column)))
}

/// Whether values of both kinds count as the same type. Units and scales do not matter.
pub(super) fn is_one_type(a: Kind, b: Kind) -> bool {
    a == b || share_a_column(a, b)
}
