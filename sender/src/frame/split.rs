//! Cuts a frame into smaller ones, so that each table's rows stay in order and each group whole.
//!
//! A frame's bytes hold its rows table by table, but a group may span tables. So cuts count rows in
//! *delivery order*: each group in turn, behind the ungrouped rows that precede it in its tables,
//! and then the rest. Without groups that is the order of the bytes.

use std::collections::HashMap;
use std::ops::Range;

use qwp_protocol::{DecodeError, Splitter};

use super::{Frame, FrameBuilder, GroupId, Role, Run};

/// Rows that are neighbours both in their block and in delivery order.
#[derive(Debug, Clone, Copy)]
struct Stretch {
    block: usize,
    /// The first one's index in the order of the bytes.
    row: u64,
    rows: u64,
    group: Option<GroupId>,
}

impl Frame {
    /// What can be delivered apart, as ranges in delivery order: each group, and each other row.
    pub fn units(&self) -> impl Iterator<Item = Range<u64>> + use<> {
        let (stretches, mut start) = (self.stretches(), 0);
        let mut spans = Vec::new();
        for same in stretches.chunk_by(|a, b| a.group == b.group) {
            let rows: u64 = same.iter().map(|stretch| stretch.rows).sum();
            spans.push((start..start + rows, if same[0].group.is_some() { rows } else { 1 }));
            start += rows;
        }
        let split =
            |(rows, len): (Range<u64>, u64)| rows.step_by(len as usize).map(move |at| at..at + len);
        spans.into_iter().flat_map(split)
    }

    /// The unit of the row that has index `row` in the order of the bytes.
    pub fn unit_of(&self, row: u64) -> Option<Range<u64>> {
        let mut before = 0;
        let stretches = self.stretches();
        let stretch = stretches.iter().find(|stretch| {
            let is_found = (stretch.row..stretch.row + stretch.rows).contains(&row);
            before += if is_found { row - stretch.row } else { stretch.rows };
            is_found
        })?;
        match stretch.group {
            None => Some(before..before + 1),
            Some(_) => self.units().find(|unit| unit.contains(&before)),
        }
    }

    /// The cut between two units that is nearest to `rows`, if it has more than one unit.
    pub fn cut_near(&self, rows: u64) -> Option<u64> {
        if self.runs.is_empty() {
            return (self.rows > 1).then(|| rows.clamp(1, self.rows - 1));
        }
        self.units().skip(1).map(|unit| unit.start).min_by_key(|cut| cut.abs_diff(rows))
    }

    /// The first `rows` rows in delivery order, and the others.
    pub fn split_at(&self, rows: u64) -> Result<(Self, Self), DecodeError> {
        let pieces = <[Self; 2]>::try_from(self.split([rows])?);
        pieces.map(Into::into).map_err(|_| DecodeError::Invalid("cut"))
    }

    /// The pieces between `cuts`, which rise. A group that is cut becomes a transaction, so unless
    /// the frame is part of one, there must be cuts at both ends of that group too.
    pub fn split(&self, cuts: impl IntoIterator<Item = u64>) -> Result<Vec<Self>, DecodeError> {
        let blocks = self.blocks().collect::<Result<Vec<_>, _>>()?;
        let mut splitters: Vec<_> = blocks.iter().map(Splitter::new).collect();
        let mut stretches = self.stretches();
        stretches.reverse();
        let (mut pieces, mut builder) = (Vec::<Self>::new(), FrameBuilder::like(self));
        let (mut cuts, mut done) = (cuts.into_iter().fuse(), 0);

        while let Some(end) = cuts.next().or((done < self.rows).then_some(self.rows)) {
            let mut taken = take_rows(&mut stretches, end.saturating_sub(done));
            let is_in_group = taken.last().zip(stretches.last());
            let is_in_group =
                is_in_group.is_some_and(|(a, b)| a.group.is_some() && a.group == b.group);
            done = end;

            let (mut runs, mut row) = (Vec::new(), 0);
            taken.sort_by_key(|stretch| stretch.row);
            for same in taken.chunk_by(|a, b| a.block == b.block) {
                let (first, block) = (row, same[0].block);
                for &Stretch { rows, group, .. } in same {
                    runs.extend(group.map(|group| Run { group, row, rows: rows as u32 }));
                    row += rows as u32;
                }
                match (&self.spans[block], (row - first) as usize) {
                    (span, rows) if rows == span.rows as usize => {
                        builder.push_encoded(self.bytes_of(span), rows)
                    }
                    (_, rows) => builder.push(&splitters[block].take(rows)),
                }
            }
            runs.sort_by_key(|run| run.group);

            let continues = pieces.last().map_or(self.role.continues(), |it| it.role.defers());
            let role = match self.role {
                Role::Loose if !continues && !is_in_group => Role::Loose,
                Role::Loose => Role::in_transaction(continues, is_in_group),
                role => Role::in_transaction(continues, role.defers() || done < self.rows),
            };
            let piece = builder.finish(&self.epoch, self.symbol_count);
            pieces.push(Self { role, runs: runs.into(), ..piece });
        }
        Ok(pieces)
    }

    /// The blocks whose table is `wanted`, and the others. No group may have rows on both sides.
    pub fn partition(&self, wanted: impl Fn(&str) -> bool) -> (Self, Self) {
        let mut sides = [(); 2].map(|()| (FrameBuilder::like(self), Vec::new(), 0));
        let mut moves = Vec::new();
        for (span, (table, _)) in self.spans.iter().zip(self.tables()) {
            let side = usize::from(!wanted(table));
            let (builder, _, rows) = &mut sides[side];
            builder.push_encoded(self.bytes_of(span), span.rows as usize);
            moves.push((side, *rows));
            *rows += span.rows;
        }
        let starts = self.block_starts();
        for run in self.runs.iter() {
            let block = block_at(&starts, run.row);
            let (side, start) = moves[block];
            sides[side].1.push(Run { row: run.row - starts[block] + start, ..*run });
        }
        let roles = match self.role {
            Role::Loose => [Role::Loose; 2],
            role => [
                Role::in_transaction(role.continues(), true),
                Role::in_transaction(true, role.defers()),
            ],
        };
        let finish = |side: usize| {
            let (builder, runs, _) = &mut sides[side];
            let half = builder.finish(&self.epoch, self.symbol_count);
            Self { role: roles[side], runs: runs[..].into(), ..half }
        };
        [0, 1].map(finish).into()
    }

    /// Each group, once for each run of its rows, with the table that the run lies in.
    pub fn group_tables(&self) -> impl Iterator<Item = (GroupId, &str)> {
        self.placed_runs().map(|(run, block, _)| (run.group, self.table_of(&self.spans[block])))
    }

    /// Each run, with its block and its first row within that.
    pub fn placed_runs(&self) -> impl Iterator<Item = (Run, usize, u32)> {
        let starts = if self.runs.is_empty() { Vec::new() } else { self.block_starts() };
        self.runs.iter().map(move |&run| {
            let block = block_at(&starts, run.row);
            (run, block, run.row - starts[block])
        })
    }

    /// Pieces that each hold either only groups that are `wanted`, or none of those.
    pub fn split_by_group(
        &self,
        wanted: impl Fn(GroupId) -> bool,
    ) -> Result<Vec<Self>, DecodeError> {
        let stretches = self.stretches();
        let is_wanted = |stretch: &Stretch| stretch.group.is_some_and(&wanted);
        let ends = stretches.chunk_by(|a, b| is_wanted(a) == is_wanted(b)).scan(0, |end, same| {
            *end += same.iter().map(|stretch| stretch.rows).sum::<u64>();
            Some(*end)
        });
        self.split(ends)
    }

    /// All the rows, in delivery order.
    fn stretches(&self) -> Vec<Stretch> {
        let starts = self.block_starts();
        let mut next: Vec<u64> = starts.iter().map(|&start| start.into()).collect();
        let mut stretches = Vec::with_capacity(self.spans.len() + self.runs.len());
        // Takes the rows of `block` up to `end`.
        let mut take = |block: usize, end: u32, group| {
            let row = std::mem::replace(&mut next[block], end.into());
            let rows = u64::from(end).saturating_sub(row);
            stretches.extend((rows > 0).then_some(Stretch { block, row, rows, group }));
        };

        // A table may have several blocks, and the earlier ones go first.
        let (mut latest, mut earlier) = (HashMap::new(), Vec::new());
        if !self.runs.is_empty() {
            earlier
                .extend(self.tables().enumerate().map(|(at, (table, _))| latest.insert(table, at)));
        }
        let runs = Vec::from_iter(self.placed_runs());
        for group in runs.chunk_by(|a, b| a.0.group == b.0.group) {
            // The ungrouped rows before any of its runs go before all of them.
            for &(run, block, _) in group {
                let before = std::iter::successors(earlier[block].take(), |&it| earlier[it].take());
                let is_ungrouped = |it: &usize| group.iter().all(|&(_, block, _)| block != *it);
                for before in Vec::from_iter(before).into_iter().rev().filter(is_ungrouped) {
                    take(before, starts[before + 1], None);
                }
                take(block, run.row, None);
            }
            for &(run, block, _) in group {
                take(block, run.row + run.rows, Some(run.group));
            }
        }
        (0..self.spans.len()).for_each(|block| take(block, starts[block + 1], None));
        stretches
    }

    /// The first row of each block, and then the number of rows.
    fn block_starts(&self) -> Vec<u32> {
        let ends = self.spans.iter().scan(0, |end, span| {
            *end += span.rows;
            Some(*end)
        });
        [0].into_iter().chain(ends).collect()
    }
}

fn block_at(starts: &[u32], row: u32) -> usize {
    starts.partition_point(|&start| start <= row) - 1
}

/// Takes `rows` rows off the end of `stretches`, which are in reverse order.
fn take_rows(stretches: &mut Vec<Stretch>, mut rows: u64) -> Vec<Stretch> {
    let mut taken = Vec::new();
    while rows > 0
        && let Some(stretch) = stretches.last_mut()
    {
        let part = Stretch { rows: stretch.rows.min(rows), ..*stretch };
        (stretch.row, stretch.rows) = (stretch.row + part.rows, stretch.rows - part.rows);
        stretches.pop_if(|stretch| stretch.rows == 0);
        rows -= part.rows;
        taken.push(part);
    }
    taken
}
