//! Which rows of a frame belong to which group.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use qwp_protocol::DecodeError;

use super::Frame;

/// Names a group among those of its sender. Ids rise in the order of the groups' commits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
pub(crate) struct GroupId(pub u64);

impl GroupId {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// All the rows that one group has in one block. They are neighbours.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Run {
    pub group: GroupId,
    /// The first one's index among the rows of all the frame's blocks.
    pub row: u32,
    pub rows: u32,
}

impl Run {
    /// What lies in `rows` of one block's `runs`, counted from the start of `rows`.
    pub fn within(runs: &[Self], rows: Range<usize>) -> impl Iterator<Item = Self> {
        let (start, end) = (rows.start as u32, rows.end as u32);
        let later = &runs[runs.partition_point(|run| run.row + run.rows <= start)..];
        later.iter().take_while(move |run| run.row < end).map(move |run| {
            let first = run.row.max(start);
            Self { row: first - start, rows: (run.row + run.rows).min(end) - first, ..*run }
        })
    }
}

impl Frame {
    /// The rows of its groups.
    pub fn runs(&self) -> &[Run] {
        self.runs.as_deref().unwrap_or_default()
    }

    /// Its groups, oldest first.
    pub fn groups(&self) -> impl Iterator<Item = GroupId> {
        self.runs().chunk_by(|a, b| a.group == b.group).map(|runs| runs[0].group)
    }

    /// The same rows, grouped as `runs` say.
    pub fn with_runs(self, runs: Arc<[Run]>) -> Self {
        let frame = self.with_unchecked_runs(runs);
        debug_assert_eq!(frame.check_runs(), Ok(()), "{:?}", frame.runs());
        frame
    }

    /// Like [`Self::with_runs`], for runs from a disk. The caller is to [check](Self::check_runs)
    /// them.
    pub fn with_unchecked_runs(self, runs: Arc<[Run]>) -> Self {
        Self { runs: (!runs.is_empty()).then_some(runs), ..self }
    }

    /// Checks all that cutting a frame relies on: each run lies within a block, and in each table
    /// the groups follow one another, each without a gap and with one run in a block.
    pub fn check_runs(&self) -> Result<(), DecodeError> {
        const INVALID: DecodeError = DecodeError::Invalid("list of groups");
        if self.runs().is_empty() {
            return Ok(());
        } else if !self.runs().is_sorted_by_key(|run| run.group) {
            return Err(INVALID);
        }

        // Each table gets a number, and each block the range of that table's rows which it holds.
        let mut tables = HashMap::new();
        let mut blocks = Vec::new();
        for (name, rows) in self.tables() {
            let next = tables.len();
            let (table, end) = tables.entry(name).or_insert((next, 0));
            blocks.push((*table, *end..*end + rows));
            *end += rows;
        }

        let mut runs = Vec::from_iter(self.placed_runs());
        runs.sort_by_key(|(run, ..)| (run.group, run.row));
        // For each table, the group and the end of its latest run.
        let mut latest = vec![(None, 0); tables.len()];
        for (run, block, row) in runs {
            let (table, block) = blocks.get(block).ok_or(INVALID)?;
            let start = block.start + u64::from(row);
            let end = start + u64::from(run.rows);
            let (group, before) = std::mem::replace(&mut latest[*table], (Some(run.group), end));
            let follows_on = if group == Some(run.group) {
                start == before && row == 0
            } else {
                start >= before
            };
            if !follows_on || start == end || end > block.end {
                return Err(INVALID);
            }
        }
        Ok(())
    }
}
