//! The open group of a buffer set.
//!
//! Its rows are written and counted as any others are. The savepoint notes how far each thing
//! reached when the group first touched it, so a rollback only has to cut things back. The two
//! changes that cutting cannot undo, rescaling and sealing, first copy the table.

use crate::buffer::set::BufferSet;
use crate::buffer::set::sealing::sealer::SealMark;
use crate::buffer::storage::table::{Table, TableMark};
use crate::buffer::symbols::interner::SymbolMark;
use crate::error::{Error, ErrorKind};
use crate::frame::{GroupId, Run};
use crate::status::Pending;

/// A group's symbols must share one dictionary, which may be all but full when the group opens.
pub(in crate::buffer) const MAX_NEW_SYMBOLS: usize = 500_000;

#[derive(Default)]
pub(in crate::buffer) struct Savepoint {
    pub is_open: bool,
    pub pending: Pending,
    /// Why the group cannot be committed.
    refusal: Option<Error>,
    /// Tables from this id on are the group's own.
    tables: usize,
    symbols: SymbolMark,
    sealed: SealMark,
    touched: Vec<Touched>,
    /// How many tables earlier groups touched. A table with a higher place is in `touched`.
    earlier_places: u64,
    /// By their index in `touched`.
    copies: Vec<(usize, Table)>,
}

#[derive(Clone, Copy)]
struct Touched {
    id: usize,
    mark: TableMark,
    /// The group's first row in the table's columns.
    start: usize,
    is_copied: bool,
}

impl Savepoint {
    /// Forgets the table `id`, which the last row added and took with it.
    pub fn forget_table(&mut self, id: usize) {
        self.touched.pop_if(|table| table.id == id);
    }

    /// The index of `table` in `touched`, if it is there.
    fn index_of(&self, table: &Table) -> Option<usize> {
        table.place_in_group().get().checked_sub(self.earlier_places + 1).map(|it| it as usize)
    }
}

impl BufferSet {
    #[inline(always)]
    pub fn open_group(&mut self) {
        self.roll_back_if_open();
        let savepoint = &mut self.savepoint;
        (savepoint.is_open, savepoint.pending) = (true, self.ledger.pending);
        savepoint.tables = self.tables.len();
        (savepoint.symbols, savepoint.sealed) = (self.symbols.mark(), self.sealer.mark());
        self.sealer.has_groups = true;
        // No flush can make room while it is open, so it gets the room that one would have made.
        if self.auto_flush {
            self.assume_flushed();
        }
        self.renew_quota();
    }

    #[inline(always)]
    pub fn is_in_group(&self) -> bool {
        self.savepoint.is_open
    }

    /// Dooms the open group.
    pub fn fail_group(&mut self, error: Error) {
        self.savepoint.refusal = Some(error);
    }

    /// Fails if the open group is doomed.
    #[inline(always)]
    pub fn check_group(&self) -> Result<(), Error> {
        self.savepoint.refusal.clone().map_or(Ok(()), Err)
    }

    /// Like [`Self::begin`], for a row of the open group.
    #[inline(always)]
    pub fn begin_in_group(&mut self, table: &str) {
        self.roll_back_row();
        self.open_row(table);
        let Savepoint { touched, earlier_places, .. } = &mut self.savepoint;
        let table = &self.tables.current;
        if table.place_in_group().get() <= *earlier_places {
            let (id, mark) = (self.tables.current_id(), table.mark());
            table.place_in_group().set(*earlier_places + 1 + touched.len() as u64);
            touched.push(Touched { id, mark, start: mark.rows, is_copied: false });
        }
    }

    /// Makes the open group's rows pending. It gets no id if it has none.
    #[inline(always)]
    pub fn commit_group(&mut self) -> Option<GroupId> {
        self.roll_back_row();
        if self.ledger.pending.rows == self.savepoint.pending.rows {
            self.roll_back_group();
            return None;
        }
        let group = self.last_group.next();
        self.last_group = group;
        for &Touched { id, start, .. } in &self.savepoint.touched {
            add_run(&mut self.tables[id], group, start);
        }
        self.close_group();
        self.roll_over_if_full();
        Some(group)
    }

    #[cold]
    pub(in crate::buffer) fn roll_back_group(&mut self) {
        for (index, copy) in self.savepoint.copies.drain(..) {
            self.tables[self.savepoint.touched[index].id].restore(copy);
        }
        // The newest table goes first, so that no other changes its id.
        for &Touched { id, mark, .. } in self.savepoint.touched.iter().rev() {
            self.tables[id].roll_back_to(mark, id, &mut self.ledger);
            if id >= self.savepoint.tables {
                self.tables.remove(id);
            }
        }
        self.symbols.roll_back_to(self.savepoint.symbols);
        self.sealer.roll_back_to(self.savepoint.sealed);
        self.savepoint.refusal = None;
        self.close_group();
    }

    #[inline(always)]
    fn close_group(&mut self) {
        let savepoint = &mut self.savepoint;
        savepoint.is_open = false;
        savepoint.earlier_places += savepoint.touched.len() as u64;
        savepoint.touched.clear();
        if !savepoint.copies.is_empty() {
            savepoint.copies = Vec::new();
        }
        self.restore_limit();
        self.renew_quota();
    }

    /// How many rows the open group has in the current table.
    pub(in crate::buffer) fn rows_of_group(&self) -> usize {
        let table = &self.tables.current;
        let touched = self.savepoint.index_of(table).map(|index| self.savepoint.touched[index]);
        touched.map_or(0, |touched| table.pending().rows - touched.mark.pending.rows)
    }

    /// How many tables the open group has rows in.
    pub(in crate::buffer) fn tables_of_group(&self) -> usize {
        let has_rows = |table: &&Touched| self.tables[table.id].pending() != table.mark.pending;
        self.savepoint.touched.iter().filter(has_rows).count()
    }

    /// Lets an open group undo a change to the values that the current table has now.
    pub(in crate::buffer) fn preserve_current(&mut self) {
        let (table, savepoint) = (&self.tables.current, &mut self.savepoint);
        if let Some(index) = savepoint.index_of(table)
            && !std::mem::replace(&mut savepoint.touched[index].is_copied, true)
        {
            savepoint.copies.push((index, table.copy(|vec| vec.capacity())));
        }
    }

    /// Ends the open group's run in the current table, which is about to be sealed.
    pub(in crate::buffer) fn end_run(&mut self) {
        self.preserve_current();
        let table = &mut self.tables.current;
        if let Some(index) = self.savepoint.index_of(table) {
            let start = std::mem::take(&mut self.savepoint.touched[index].start);
            add_run(table, self.last_group.next(), start);
        }
    }

    /// Fails if a group is open and cannot take `count` more new symbols.
    pub(in crate::buffer) fn check_group_symbols(&self, count: usize) -> Result<(), Error> {
        let held = self.symbols.count.saturating_sub(self.savepoint.symbols.count) as usize;
        if !self.savepoint.is_open || held + count <= MAX_NEW_SYMBOLS {
            return Ok(());
        }
        let cause = format_args!(
            "the group is too large: it may bring {MAX_NEW_SYMBOLS} new symbols; write smaller \
             groups, or store text that does not repeat with `column`"
        );
        Err(Error::new(ErrorKind::BufferFull, cause))
    }
}

/// Gives the table's rows from `start` on to `group`.
#[inline(always)]
fn add_run(table: &mut Table, group: GroupId, start: usize) {
    table.edit(|_, columns| {
        if columns.rows > start {
            columns.runs.push(Run {
                group,
                row: start as u32,
                rows: (columns.rows - start) as u32,
            });
        }
    });
}
