//! A row or a batch that gives a column another type than its pending rows did.
//!
//! Such a value goes into a stand-in for the column, so the rest of the row is written and checked
//! as usual. If it has no other fault, [votes](super::votes) decide. It is refused, or else the
//! table's earlier rows are sealed and it starts a block.

use std::sync::Arc;

use qwp_protocol::Kind;

use super::column::Column;
use super::draft::invalid;
use super::set::BufferSet;
use super::votes::{TypeHistory, is_one_type};
use crate::error::Error;

/// What a buffer set needs to decide them.
#[derive(Default)]
pub(super) struct Conflicts {
    pub are_left_to_server: bool,
    pub history: Arc<TypeHistory>,
    /// The open group's refusals, which are not yet among their columns' votes.
    pub in_group: Vec<Refusal>,
}

pub(super) struct Refusal {
    table: usize,
    position: usize,
    kind: Kind,
    values: usize,
    /// How many pending values the column had.
    against: usize,
}

impl Refusal {
    fn is_of(&self, table: usize, position: usize, kind: Kind) -> bool {
        (self.table, self.position) == (table, position) && is_one_type(self.kind, kind)
    }
}

impl BufferSet {
    #[inline]
    pub(super) fn has_conflict(&self) -> bool {
        !self.tables.current.columns().displaced.is_empty()
    }

    /// Fails if the open row or batch, otherwise `checked`, is outvoted in a column. `values` says
    /// how many it has there, or 0 to let that column pass.
    #[inline]
    pub(super) fn check_types<T>(
        &mut self,
        checked: Result<T, Error>,
        values: impl Fn(&str, Kind) -> usize,
    ) -> Result<T, Error> {
        if self.has_conflict() && !self.conflicts.are_left_to_server {
            self.vote(&values, checked.is_ok())?;
        }
        checked
    }

    /// Only a refusal that `counts` is a vote. It is one in each column that loses, or a row with
    /// two wrong types would keep out two right ones.
    #[cold]
    fn vote(&mut self, values: &dyn Fn(&str, Kind) -> usize, counts: bool) -> Result<(), Error> {
        let (table, columns) = (self.tables.current_id(), self.tables.current.columns());
        let (mut refusals, mut error) = (Vec::new(), None);
        for &(position, ref column) in &columns.displaced {
            let stand_in = &columns.list[position];
            let (name, kind, held) = (stand_in.label.as_str(), stand_in.kind, column.kind);
            if self.is_outvoted(position, column, kind)
                && let values @ 1.. = values(name, kind)
            {
                let against = column.kept();
                refusals.extend(counts.then_some(Refusal {
                    table,
                    position,
                    kind,
                    values,
                    against,
                }));
                error.get_or_insert_with(|| {
                    let cause = format_args!(
                        "the value is {kind}, but the column's pending rows have the type {held}; \
                         keep to one type, or flush before changing it"
                    );
                    invalid(cause).in_column(name)
                });
            }
        }
        let Some(error) = error else { return Ok(()) };

        self.tables.current.edit(|_, columns| columns.put_back());
        for refusal in refusals {
            let earlier = &mut self.conflicts.in_group;
            match earlier.iter_mut().find(|it| it.is_of(table, refusal.position, refusal.kind)) {
                Some(it) => *it = Refusal { values: it.values + refusal.values, ..refusal },
                None => earlier.push(refusal),
            }
        }
        if !self.is_in_group() {
            self.count_refusals(true);
        }
        Err(error)
    }

    fn is_outvoted(&self, position: usize, column: &Column<'_>, kind: Kind) -> bool {
        let (table, id) = (self.tables.current.label().as_str(), self.tables.current_id());
        let last = self.conflicts.history.get(table, column.label.as_str());
        let was_last = |kind| last.is_some_and(|last| is_one_type(last, kind));
        let votes = |kind| {
            let in_group = self.conflicts.in_group.iter().find(|it| it.is_of(id, position, kind));
            // A flush that this set knows only from the history counts as one value.
            let is_heard_of = was_last(kind) && !column.votes.was_flushed_as(kind);
            column.votes.count(kind) + in_group.map_or(0, |it| it.values) + usize::from(is_heard_of)
        };
        !was_last(kind)
            && !column.votes.was_flushed_as(kind)
            && votes(kind) < votes(column.kind) + column.values_of_kind()
    }

    /// Adds the refusals to their columns' votes. Unless they `all` count, those do which a group
    /// that is now rolled back had no part in. Were they undone too, a wrong type could keep out
    /// every group that ends at its first error.
    #[cold]
    pub(super) fn count_refusals(&mut self, all: bool) {
        let tables = self.tables.len();
        for refusal in self.conflicts.in_group.drain(..).filter(|it| it.table < tables) {
            self.tables[refusal.table].edit(|_, columns| {
                let column = columns.list.get_mut(refusal.position);
                if let Some(column) = column.filter(|it| all || it.kept() == refusal.against) {
                    column.votes.refuse(refusal.kind, refusal.values);
                }
            });
        }
    }

    /// Seals the current table, and gives each column in conflict the type of its stand-in. The
    /// open row must have no cells.
    pub(super) fn change_types(&mut self) {
        let columns = self.tables.current.columns();
        let changes = columns.displaced.iter().map(|&(at, _)| (at, columns.list[at].kind));
        let changes = Vec::from_iter(changes);
        self.tables.current.edit(|_, columns| columns.put_back());
        // Types may change with every row, which must not cost a message each.
        self.seal_block();
        self.tables.current.edit(|_, columns| {
            for (position, kind) in changes {
                let column = &mut columns.list[position];
                column.votes.keep(column.kind, std::mem::take(&mut column.sealed_values));
                columns.set_kind(position, kind);
            }
        });
    }
}
