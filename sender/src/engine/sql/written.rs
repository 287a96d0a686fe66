//! Which tables a sender has written to, and which of them a receipt has rows in.
//!
//! Where it has had to forget, it says that a receipt has rows in a table. That makes a wait longer,
//! or fails it, and never lets one end too soon.

use std::ops::Range;

use qwp_protocol::limits::MAX_TABLES;

use crate::frame::{Bundle, Frame};
use crate::link::Backlog;
use crate::schema::ByTable;
use crate::status::{Origin, Receipt};
use crate::sync::Caller;

/// The ranges of groups that it keeps over all tables, which take 1 MiB.
const MAX_RANGES: usize = 1 << 16;
/// The callers that it keeps as told of one table's suspension.
const MAX_TOLD: usize = 1024;

pub(in crate::engine) struct Written {
    tables: ByTable<Table>,
    has_forgotten_tables: bool,
    ranges: usize,
    /// The frames before this position are an earlier sender's, and so are the ids of their groups.
    own_from: u64,
    /// The position of the next frame to note.
    next: u64,
    /// All the rows before this position have been seen.
    seen_until: u64,
}

#[derive(Default)]
struct Table {
    /// From its first frame that may not have been seen, to behind its last.
    frames: Range<u64>,
    /// Its groups' tickets, in order.
    groups: Vec<Range<u64>>,
    /// The callers whose wait its suspension has failed, each with the end of that wait's frames.
    told: Vec<(Option<Caller>, u64)>,
}

impl Written {
    pub fn new(own_from: u64) -> Self {
        Self {
            tables: ByTable::default(),
            has_forgotten_tables: false,
            ranges: 0,
            own_from,
            next: 0,
            seen_until: 0,
        }
    }

    /// Notes the frame at `position`, unless it has before.
    pub fn note(&mut self, position: u64, frame: &Frame) {
        if position < self.next {
            return;
        }
        self.advance(position + 1);
        let mut runs = Vec::new();
        if !frame.runs().is_empty() && position >= self.own_from {
            runs.extend(frame.placed_runs().map(|(run, block, _)| (block, run.group.0)));
            runs.sort_by_key(|&(block, _)| block);
        }
        let mut runs = runs.into_iter().peekable();
        for (index, (name, _)) in frame.tables().enumerate() {
            let mut new_ranges = 0;
            let table = self.note_table(name, position..position + 1);
            while let Some((_, group)) = runs.next_if(|&(block, _)| block == index) {
                match table.groups.last_mut() {
                    Some(last) if group <= last.end => last.end = last.end.max(group + 1),
                    _ => {
                        table.groups.push(group..group + 1);
                        new_ranges += 1;
                    }
                }
            }
            self.ranges += new_ranges;
        }
        if self.ranges > MAX_RANGES {
            self.ranges = self.tables.values_mut().map(Table::join_older_groups).sum();
        }
    }

    /// Notes the frames from `position` on, which are new.
    pub fn note_bundle(&mut self, position: u64, bundle: &Bundle) {
        self.advance(position + bundle.members.len() as u64);
        for (name, members) in bundle.tables() {
            self.note_table(name, position + members.start as u64..position + members.end as u64);
        }
    }

    fn advance(&mut self, next: u64) {
        self.next = next;
        if self.tables.len() > 2 * MAX_TABLES {
            self.tables = ByTable::default();
            self.ranges = 0;
            self.has_forgotten_tables = true;
        }
    }

    fn note_table(&mut self, name: &str, frames: Range<u64>) -> &mut Table {
        let table = self.tables.entry(name, Table::default);
        let is_seen = table.frames.end <= self.seen_until && !self.has_forgotten_tables;
        table.frames = if is_seen { frames.start } else { table.frames.start }..frames.end;
        table
    }

    pub fn has_table(&self, name: &str) -> bool {
        self.has_forgotten_tables || self.tables.get(name).is_some()
    }

    /// Whether `receipt` may have rows in the table `name` that have not been seen. A flush's
    /// covers all the rows before it.
    pub fn has_rows_in(&self, receipt: Receipt, name: &str) -> bool {
        let has_rows = |table: &Table| match receipt.origin {
            Origin::Flush { frames_end, .. } => {
                table.frames.start.max(self.seen_until) < table.frames.end.min(frames_end)
            }
            Origin::Group | Origin::Store => table
                .groups
                .iter()
                .any(|groups| groups.start < receipt.end && receipt.start < groups.end),
        };
        self.has_forgotten_tables || self.tables.get(name).is_some_and(has_rows)
    }

    /// Whether the caller who flushed `receipt` has heard, for an earlier one, of all its rows in
    /// a suspended table. They must not fail all its later waits.
    pub fn was_told(&self, receipt: Receipt, name: &str) -> bool {
        let Origin::Flush { caller, frames_end, .. } = receipt.origin else { return false };
        self.tables.get(name).is_some_and(|table| {
            let covers_all = |end| (table.frames.end..frames_end).contains(end);
            table.told.iter().any(|(told, end)| *told == caller && covers_all(end))
        })
    }

    pub fn note_told(&mut self, receipt: Receipt, name: &str) {
        let Origin::Flush { caller, frames_end, .. } = receipt.origin else { return };
        let Some(table) = self.tables.get_mut(name) else { return };
        table.told.retain(|&(_, end)| end >= table.frames.end);
        if table.told.len() < MAX_TOLD && !table.told.contains(&(caller, frames_end)) {
            table.told.push((caller, frames_end));
        }
    }

    /// A wait for `receipt` has ended well, with these `backlogs` left.
    pub fn note_seen(&mut self, receipt: Receipt, backlogs: &[Backlog]) {
        let is_passed_over = |backlog: &Backlog| self.was_told(receipt, &backlog.table);
        if let Origin::Flush { frames_end, .. } = receipt.origin
            && !backlogs.iter().any(is_passed_over)
        {
            self.seen_until = self.seen_until.max(frames_end);
        }
    }
}

impl Table {
    /// Makes one range of the older half of them, and returns how many are left.
    fn join_older_groups(&mut self) -> usize {
        let half = self.groups.len() / 2;
        if half > 0 {
            self.groups[half].start = self.groups[0].start;
            self.groups.drain(..half);
        }
        self.groups.len()
    }
}
