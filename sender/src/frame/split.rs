//! Cuts a frame into smaller ones, so that each table's rows stay in order and each group whole.
//!
//! A frame's bytes hold its rows table by table, but a group may span tables. So cuts count rows in
//! *delivery order*: each group in turn, behind the ungrouped rows that precede it in its tables,
//! and then the rest. Without groups that is the order of the bytes.

use std::collections::{HashMap, HashSet};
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

impl Stretch {
    fn is_grouped_with(&self, other: &Self) -> bool {
        self.group.is_some() && self.group == other.group
    }
}

impl Frame {
    /// Whether its rows may be delivered apart: it is neither part of a transaction nor one group.
    pub fn is_divisible(&self) -> bool {
        let is_one_group =
            self.runs().first().zip(self.runs().last()).is_some_and(|(first, last)| {
                first.group == last.group
                    && self.runs().iter().map(|run| u64::from(run.rows)).sum::<u64>() == self.rows
            });
        self.role == Role::Loose && !is_one_group
    }

    /// The place in delivery order of the row that has index `row` in the order of the bytes, or of
    /// its whole group if it has one.
    pub fn unit_of(&self, row: u64) -> Option<Range<u64>> {
        let (stretches, mut start) = (self.stretches(), 0);
        for same in stretches.chunk_by(Stretch::is_grouped_with) {
            let end = start + rows_in(same);
            if let Some(it) = same.iter().find(|it| (it.row..it.row + it.rows).contains(&row)) {
                let at = start + (row - it.row);
                return Some(if it.group.is_some() { start..end } else { at..at + 1 });
            }
            start = end;
        }
        None
    }

    /// The cut nearest to `rows` that divides no group and leaves rows on both sides, if any does.
    pub fn cut_near(&self, rows: u64) -> Option<u64> {
        let rows = (self.rows > 1).then(|| rows.clamp(1, self.rows - 1))?;
        let (stretches, mut start) = (self.stretches(), 0);
        for same in stretches.chunk_by(Stretch::is_grouped_with) {
            let end = start + rows_in(same);
            if same[0].group.is_some() && start < rows && rows < end {
                let cuts = [start, end].into_iter().filter(|cut| (1..self.rows).contains(cut));
                return cuts.min_by_key(|cut| cut.abs_diff(rows));
            }
            start = end;
        }
        Some(rows)
    }

    /// Where each group, and each row outside one, ends in delivery order.
    pub fn single_ends(&self) -> Vec<u64> {
        let (mut ends, mut start) = (Vec::new(), 0);
        for same in self.stretches().chunk_by(Stretch::is_grouped_with) {
            let end = start + rows_in(same);
            ends.extend(if same[0].group.is_some() { end..=end } else { start + 1..=end });
            start = end;
        }
        ends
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
            let is_in_group = is_in_group.is_some_and(|(a, b)| a.is_grouped_with(b));
            done = end;

            let (mut runs, mut row) = (Vec::new(), 0);
            taken.sort_by_key(|stretch| stretch.row);
            for same in taken.chunk_by(|a, b| a.block == b.block) {
                let (first, block) = (row, same[0].block);
                for &Stretch { rows, group, .. } in same {
                    runs.extend(group.map(|group| Run { group, row, rows: rows as u32 }));
                    row += rows as u32;
                }
                match (&self.spans()[block], (row - first) as usize) {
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
            let piece = builder.finish(self.epoch(), self.symbol_count);
            pieces.push(Self { role, ..piece.with_runs(runs.into()) });
        }
        Ok(pieces)
    }

    /// The blocks whose table is `wanted`, and the others. No group may have rows on both sides.
    pub fn partition(&self, wanted: impl Fn(&str) -> bool) -> (Self, Self) {
        let mut sides = [(); 2].map(|()| (FrameBuilder::like(self), Vec::new(), 0));
        let mut moves = Vec::new();
        for (span, (table, _)) in self.spans().iter().zip(self.tables()) {
            let side = usize::from(!wanted(table));
            let (builder, _, rows) = &mut sides[side];
            builder.push_encoded(self.bytes_of(span), span.rows as usize);
            moves.push((side, *rows));
            *rows += span.rows;
        }
        let starts = self.block_starts();
        for run in self.runs().iter() {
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
            let half = builder.finish(self.epoch(), self.symbol_count);
            Self { role: roles[side], ..half.with_runs(runs[..].into()) }
        };
        [0, 1].map(finish).into()
    }

    /// These `rows` of a loose frame without groups, and the others.
    pub fn split_out(&self, rows: &[u64]) -> Result<(Self, Self), DecodeError> {
        debug_assert!(self.role == Role::Loose && self.runs().is_empty());
        let mut is_taken = vec![false; self.rows as usize];
        rows.iter().for_each(|&row| is_taken[row as usize] = true);
        let is_left = Vec::from_iter(is_taken.iter().map(|is_taken| !is_taken));
        Ok((self.filter(&is_taken)?, self.filter(&is_left)?))
    }

    fn filter(&self, wanted: &[bool]) -> Result<Self, DecodeError> {
        let mut builder = FrameBuilder::like(self);
        for (span, start) in self.spans().iter().zip(self.block_starts()) {
            let wanted = &wanted[start as usize..][..span.rows as usize];
            if wanted.contains(&true) && wanted.contains(&false) {
                builder.push(&self.decode(span)?.filter(wanted));
            } else if wanted.contains(&true) {
                builder.push_encoded(self.bytes_of(span), wanted.len());
            }
        }
        Ok(builder.finish(self.epoch(), self.symbol_count))
    }

    /// The tables that are `wanted`, and all that groups link to them. [`Self::partition`] can
    /// take these apart from the others.
    pub fn linked_tables(&self, wanted: impl Fn(&str) -> bool) -> HashSet<&str> {
        let mut links = HashMap::<_, HashSet<_>>::new();
        for ((group, a), (next, b)) in self.group_tables().zip(self.group_tables().skip(1)) {
            if group == next {
                links.entry(a).or_default().insert(b);
                links.entry(b).or_default().insert(a);
            }
        }
        let tables = self.tables().map(|(table, _)| table);
        let mut due = Vec::from_iter(tables.filter(|table| wanted(table)));
        let mut linked = HashSet::new();
        while let Some(table) = due.pop() {
            linked.insert(table);
            due.extend(links.remove(table).into_iter().flatten());
        }
        linked
    }

    /// Each group, once for each run of its rows, with the table that the run lies in.
    pub fn group_tables(&self) -> impl Iterator<Item = (GroupId, &str)> {
        self.placed_runs().map(|(run, block, _)| (run.group, self.table_of(&self.spans()[block])))
    }

    /// Each run, with its block and its first row within that.
    pub fn placed_runs(&self) -> impl Iterator<Item = (Run, usize, u32)> {
        let starts = if self.runs().is_empty() { Vec::new() } else { self.block_starts() };
        self.runs().iter().map(move |&run| {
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
            *end += rows_in(same);
            Some(*end)
        });
        self.split(ends)
    }

    /// The groups that are `wanted`, as one frame. `None` if they lie in too many pieces for that.
    pub fn only_groups(&self, wanted: impl Fn(GroupId) -> bool) -> Option<Self> {
        let mut pieces = self.split_by_group(&wanted).ok()?;
        pieces.retain(|piece| piece.groups().any(&wanted));
        let blocks: usize = pieces.iter().map(|piece| piece.spans().len()).sum();
        Self::join(&pieces).filter(|_| blocks <= u16::MAX.into())
    }

    /// The same rows as a loose frame, with all that must stay together as a group: a transaction,
    /// a group, or else a row. They get the ids after `last`, in delivery order.
    pub fn all_in_groups(&self, last: &mut GroupId) -> Self {
        let mut runs = Vec::new();
        let mut add_group = |rows: &mut dyn Iterator<Item = (u64, u64)>| {
            *last = last.next();
            let group = *last;
            runs.extend(rows.map(|(row, rows)| Run { group, row: row as u32, rows: rows as u32 }));
        };
        if self.role == Role::Loose {
            for same in self.stretches().chunk_by(Stretch::is_grouped_with) {
                match same[0] {
                    Stretch { group: None, row, rows, .. } => {
                        (row..row + rows).for_each(|row| add_group(&mut [(row, 1)].into_iter()));
                    }
                    _ => add_group(&mut same.iter().map(|it| (it.row, it.rows))),
                }
            }
        } else {
            let blocks = self.block_starts().into_iter().zip(self.spans().iter());
            let blocks = blocks.filter(|(_, span)| span.rows > 0);
            add_group(&mut blocks.map(|(start, span)| (start.into(), span.rows.into())));
        }
        Self { role: Role::Loose, ..self.clone().with_runs(runs.into()) }
    }

    /// All the rows, in delivery order.
    fn stretches(&self) -> Vec<Stretch> {
        let starts = self.block_starts();
        let mut next: Vec<u64> = starts.iter().map(|&start| start.into()).collect();
        let mut stretches = Vec::with_capacity(self.spans().len() + self.runs().len());
        // Takes the rows of `block` up to `end`.
        let mut take = |block: usize, end: u32, group| {
            let row = std::mem::replace(&mut next[block], end.into());
            let rows = u64::from(end).saturating_sub(row);
            stretches.extend((rows > 0).then_some(Stretch { block, row, rows, group }));
        };

        // A table may have several blocks, and the earlier ones go first.
        let (mut latest, mut earlier) = (HashMap::new(), Vec::new());
        if !self.runs().is_empty() {
            earlier
                .extend(self.tables().enumerate().map(|(at, (table, _))| latest.insert(table, at)));
        }
        // A piece must have the order that its rows had in the whole, however its runs are listed.
        let mut runs = Vec::from_iter(self.placed_runs());
        runs.sort_by_key(|(run, ..)| (run.group, run.row));
        for group in runs.chunk_by(|a, b| a.0.group == b.0.group) {
            // The ungrouped rows before any of its runs go before all of them.
            for &(run, block, _) in group {
                let before = std::iter::successors(earlier[block].take(), |&it| earlier[it].take());
                let is_ungrouped = |it: &usize| group.binary_search_by_key(it, |it| it.1).is_err();
                for before in Vec::from_iter(before).into_iter().rev().filter(is_ungrouped) {
                    take(before, starts[before + 1], None);
                }
                take(block, run.row, None);
            }
            for &(run, block, _) in group {
                take(block, run.row + run.rows, Some(run.group));
            }
        }
        (0..self.spans().len()).for_each(|block| take(block, starts[block + 1], None));
        stretches
    }

    /// The first row of each block, and then the number of rows.
    pub fn block_starts(&self) -> Vec<u32> {
        let ends = self.spans().iter().scan(0, |end, span| {
            *end += span.rows;
            Some(*end)
        });
        [0].into_iter().chain(ends).collect()
    }
}

fn rows_in(stretches: &[Stretch]) -> u64 {
    stretches.iter().map(|stretch| stretch.rows).sum()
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

#[cfg(test)]
mod tests;
