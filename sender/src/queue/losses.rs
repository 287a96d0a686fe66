//! The positions at which rows were lost, for the receipts of flushes.

use std::collections::VecDeque;
use std::ops::Range;

use crate::error::{Error, ErrorKind, Rows};

/// Past this many, the oldest are merged into one.
pub(super) const MAX_REMEMBERED: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct Losses {
    /// In the order of their positions.
    recent: VecDeque<Loss>,
    /// The sum of the older ones. Which of its positions had a loss is no longer known.
    merged: Option<Loss>,
}

#[derive(Debug, Clone)]
pub(super) struct Loss {
    positions: Range<u64>,
    rows: u64,
    /// The first one's cause.
    cause: Error,
}

impl Losses {
    /// `cause` counts the rows.
    pub fn record(&mut self, positions: Range<u64>, cause: Error) {
        let mut loss = Loss { positions, rows: cause.rows().unwrap_or(0), cause };
        let index = self.recent.partition_point(|it| it.positions.end <= loss.positions.start);
        while self.recent.get(index).is_some_and(|it| it.overlaps(&loss.positions))
            && let Some(earlier) = self.recent.remove(index)
        {
            loss = earlier.merge(loss);
        }
        self.recent.insert(index, loss);
        if self.recent.len() > MAX_REMEMBERED {
            let oldest = self.recent.pop_front();
            self.merged = self.merged.take().into_iter().chain(oldest).reduce(Loss::merge);
        }
    }

    /// The sum of the losses that are known to lie at `positions`.
    pub fn within(&self, positions: &Range<u64>) -> Option<Loss> {
        let covers =
            |it: &&Loss| positions.start <= it.positions.start && it.positions.end <= positions.end;
        let first = self.recent.partition_point(|it| it.positions.end <= positions.start);
        let recent = self.recent.range(first..).take_while(|it| it.overlaps(positions));
        self.merged.iter().filter(covers).chain(recent).cloned().reduce(Loss::merge)
    }

    /// Whether there may have been losses at `positions` that it no longer knows of.
    pub fn has_forgotten(&self, positions: &Range<u64>) -> bool {
        self.merged.as_ref().is_some_and(|it| it.overlaps(positions))
    }

    pub fn total(&self) -> Option<Error> {
        self.within(&(0..u64::MAX)).map(Loss::into_error)
    }
}

impl Loss {
    pub fn into_error(self) -> Error {
        set_aside(self.rows, self.cause)
    }

    fn overlaps(&self, other: &Range<u64>) -> bool {
        self.positions.start.max(other.start) < self.positions.end.min(other.end)
    }

    fn merge(self, other: Self) -> Self {
        let (ours, theirs) = (self.positions, other.positions);
        let positions = ours.start.min(theirs.start)..ours.end.max(theirs.end);
        Self { positions, rows: self.rows.saturating_add(other.rows), cause: self.cause }
    }
}

/// The error for `rows` rows, of which `cause` counts the first.
pub(super) fn set_aside(rows: u64, cause: Error) -> Error {
    let share = match cause.rows() {
        Some(first) if first < rows => format!(", the first {first} for this cause"),
        _ => String::new(),
    };
    let wrap = |cause: &str| format!("set aside {}{share}: {cause}", Rows(rows));
    cause.restated(ErrorKind::SetAside, wrap).counting(rows)
}

pub(super) fn discarded() -> Error {
    Error::new(ErrorKind::Discarded, "the rows were dropped by `clear`, `rollback` or `discard`")
}

pub(super) fn forgotten() -> Error {
    let cause =
        "so many rows have been lost since that the sender has forgotten whether these were";
    Error::new(ErrorKind::Forgotten, cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_losses_are_merged_but_never_denied() {
        let (mut losses, count) = (Losses::default(), 3 * MAX_REMEMBERED as u64);
        // Every other position, a little out of order, and twice each.
        for position in (0..count).flat_map(|it| [2 * (it ^ 1); 2]) {
            losses.record(position..position + 1, Error::closed().counting(1));
        }
        assert_eq!(losses.recent.len(), MAX_REMEMBERED);
        assert_eq!(losses.total().unwrap().rows(), Some(2 * count));
        for position in 0..2 * count {
            let (one, is_recent) = (position..position + 1, position >= 4 * count / 3 - 1);
            let rows = losses.within(&one).map(|loss| loss.rows);
            assert_eq!(rows, (is_recent && position % 2 == 0).then_some(2), "{position}");
            assert_eq!(losses.has_forgotten(&one), !is_recent, "{position}");
        }
    }
}
