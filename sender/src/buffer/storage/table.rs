//! A table buffer: its columns, the arena that they live in, and how much memory that keeps.

use std::cell::Cell;

use bumpalo::Bump;
use qwp_protocol::limits::MAX_COLUMNS;

use super::arena_vec::ArenaVec;
use super::columns::Columns;
use super::key::Label;
use super::ledger::{Change, Owner};
use crate::status::Pending;

/// An arena above this size is given back as soon as its rows are sealed.
const HUGE_ARENA: usize = 8 << 20;
/// Waste below this is not worth a new arena.
const SLACK: usize = 4096;
/// What even a column with few values takes.
const SMALL_COLUMN: usize = 512;
/// Unused columns beyond this many cost a flush more than naming them again would.
const SPARE_COLUMNS: usize = 64;

self_cell::self_cell! {
    struct Arena {
        owner: Home,
        #[covariant]
        dependent: Columns,
    }
}

/// One pointer, so that making it the current table moves one word.
pub(crate) struct Table {
    arena: Arena,
}

/// The memory that the columns live in, and all of a table that does not borrow from it. What each
/// row reads comes first, as in a [`Column`](super::column::Column).
#[repr(C, align(64))]
struct Home {
    /// The committed rows since the last flush or clear, sealed or not.
    pending: Cell<Pending>,
    successor: Cell<usize>,
    label: Label,
    bump: Bump,
    /// The most bytes that one block has held since the last sweep; `None` if there was no block.
    peak: Cell<Option<usize>>,
    place_in_group: Cell<u64>,
}

/// A table's extent between two rows.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TableMark {
    pub rows: usize,
    columns: usize,
    pub pending: Pending,
}

impl Table {
    pub fn new(label: Label) -> Self {
        let (bump, pending, peak, successor, place_in_group) = Default::default();
        let home = Home { bump, label, pending, peak, successor, place_in_group };
        Self { arena: Arena::new(home, |_| Columns::new()) }
    }

    #[inline(always)]
    pub fn label(&self) -> &Label {
        &self.home().label
    }

    /// The table that came after this one last time. A guess, to be checked by name.
    #[inline(always)]
    pub fn successor(&self) -> &Cell<usize> {
        &self.home().successor
    }

    /// Its number, from 1, among the tables that all its set's groups have touched in turn.
    #[inline(always)]
    pub fn place_in_group(&self) -> &Cell<u64> {
        &self.home().place_in_group
    }

    #[inline(always)]
    pub fn pending(&self) -> Pending {
        self.home().pending.get()
    }

    #[inline(always)]
    pub fn columns(&self) -> &Columns<'_> {
        self.arena.borrow_dependent()
    }

    #[inline(always)]
    pub fn edit<T>(&mut self, edit: impl for<'a> FnOnce(&'a Bump, &mut Columns<'a>) -> T) -> T {
        self.arena.with_dependent_mut(|home, columns| edit(&home.bump, columns))
    }

    /// Counts rows that are now complete in the columns. `id` is the owner's name for this table.
    #[inline(always)]
    pub fn commit(&mut self, added: Pending, id: usize, owner: &mut impl Owner) {
        self.count(added, id, owner);
        self.edit(|_, columns| columns.rows += added.rows);
    }

    /// Like [`Self::commit`], for rows that need not be in the columns.
    #[inline(always)]
    pub fn count(&self, added: Pending, id: usize, owner: &mut impl Owner) {
        let mut pending = self.pending();
        owner.handle(id, Change::Committed { added, first: pending.rows == 0 });
        pending += added;
        self.home().pending.set(pending);
    }

    #[inline(always)]
    pub fn mark(&self) -> TableMark {
        let columns = self.columns();
        TableMark { rows: columns.rows, columns: columns.list.len(), pending: self.pending() }
    }

    /// Undoes the open row, which added `new_columns` columns.
    pub fn roll_back(&mut self, new_columns: usize, id: usize, owner: &mut impl Owner) {
        owner.handle(id, Change::RolledBack { released: Pending::default(), last: false });
        self.edit(|_, columns| columns.put_back());
        self.cut_back(self.columns().rows, new_columns);
    }

    /// Drops the rows and the columns that came after `mark`.
    pub fn roll_back_to(&mut self, mark: TableMark, id: usize, owner: &mut impl Owner) {
        let Pending { rows, bytes } = self.pending();
        let released =
            Pending { rows: rows - mark.pending.rows, bytes: bytes - mark.pending.bytes };
        owner.handle(id, Change::RolledBack { released, last: mark.pending.rows == 0 });
        self.home().pending.set(mark.pending);
        self.cut_back(mark.rows, self.columns().list.len() - mark.columns);
    }

    #[inline(always)]
    fn cut_back(&mut self, rows: usize, new_columns: usize) {
        self.edit(|_, columns| {
            columns.rows = rows;
            columns.roll_back(new_columns);
        });
        if new_columns > 0 {
            self.drop_stranded_blocks();
        }
    }

    /// Takes the columns of `earlier`, a copy of this table. Its counts stay, and so do the strays
    /// that it has noted, or one wrong row could keep out every group that ends at its first error.
    pub fn restore(&mut self, mut earlier: Self) {
        earlier.edit(|_, columns| {
            for (column, later) in columns.list.iter_mut().zip(&self.columns().list) {
                if column.kind == later.kind {
                    column.stray = later.stray;
                }
            }
        });
        earlier.home().pending.set(self.pending());
        *self = earlier;
    }

    /// See [`Columns::complete`].
    #[inline]
    pub fn complete(&mut self) -> usize {
        self.edit(|arena, columns| columns.complete(arena))
    }

    /// Tells its owner that its rows are discarded. It is then to be dropped.
    pub fn clear(&self, id: usize, owner: &mut impl Owner) {
        owner.handle(id, Change::Cleared(self.home().pending.get()));
    }

    /// Lets go of its rows, which are all sealed.
    #[inline]
    pub fn flushed(&mut self, id: usize, owner: &mut impl Owner) {
        owner.handle(id, Change::Flushed(self.home().pending.take()));
        self.edit(|_, columns| {
            if columns.list.len() > MAX_COLUMNS {
                columns.retain(|column| column.is_used());
            }
            for column in columns.list.iter_mut().filter(|column| column.sealed_values > 0) {
                column.sealed_values = 0;
                column.is_recent = true;
                column.stray = None;
            }
        });
    }

    /// See [`Columns::move_to`].
    #[inline(always)]
    pub fn move_to(&mut self, out: &mut Vec<u8>, gorilla: bool) {
        self.arena.with_dependent_mut(|home, columns| columns.move_to(out, &home.label, gorilla));
    }

    /// Notes that its columns, now empty, have held `used` bytes, and gives back what is wasted.
    #[inline]
    pub fn restart(&mut self, used: usize) {
        self.note_peak(used);
        if self.held() > SLACK {
            self.drop_stranded_blocks();
        }
    }

    /// Drops its rows, and keeps all its memory.
    pub fn empty(&mut self) {
        self.note_peak(self.measure(|vec| vec.len()));
        self.edit(|_, columns| columns.empty());
    }

    #[inline]
    fn note_peak(&self, used: usize) {
        self.home().peak.update(|peak| peak.max(Some(used)));
    }

    /// Gives back the columns and the memory that recent blocks have not needed, and says whether
    /// there were any such blocks.
    pub fn sweep(&mut self) -> bool {
        let peak = self.home().peak.take();
        self.edit(|_, columns| {
            let recent = columns.list.iter().filter(|column| column.is_recent).count();
            if columns.list.len() > 2 * recent + SPARE_COLUMNS {
                columns.retain(|column| column.is_recent);
            }
            columns.list.iter_mut().for_each(|column| column.is_recent = false);
            columns.runs.shrink_to(peak.unwrap_or(0));
        });
        if self.held() > 8 * peak.unwrap_or(0) + SLACK + self.columns().list.len() * SMALL_COLUMN {
            self.repack(|vec| vec.len());
        }
        peak.is_some()
    }

    /// The sum of `size` over all its vectors.
    #[inline]
    pub fn measure(&self, size: impl Fn(&ArenaVec<'_>) -> usize) -> usize {
        let of_column = |[a, b, c]: [&ArenaVec<'_>; 3]| size(a) + size(b) + size(c);
        self.columns().list.iter().map(|column| of_column(column.vecs())).sum()
    }

    #[inline(always)]
    fn home(&self) -> &Home {
        self.arena.borrow_owner()
    }

    fn held(&self) -> usize {
        self.home().bump.allocated_bytes()
    }

    /// A vector that grows, or a column that goes, leaves its block behind in the arena.
    fn drop_stranded_blocks(&mut self) {
        let capacity = self.measure(|vec| vec.capacity());
        if capacity > HUGE_ARENA && self.columns().rows == 0 {
            self.repack(|vec| vec.len());
        } else if self.held() > 2 * capacity + SLACK {
            self.repack(|vec| vec.capacity());
        }
    }

    fn repack(&mut self, capacity: fn(&ArenaVec<'_>) -> usize) {
        *self = self.copy(capacity);
    }

    /// A copy in a new arena, where each vector gets `capacity` bytes.
    #[cold]
    pub fn copy(&self, capacity: fn(&ArenaVec<'_>) -> usize) -> Self {
        let (old, Home { label, pending, peak, successor, place_in_group, .. }) =
            (self.columns(), self.home());
        let home = Home {
            bump: Bump::with_capacity(self.measure(capacity)),
            label: label.clone(),
            pending: pending.clone(),
            peak: peak.clone(),
            successor: successor.clone(),
            place_in_group: place_in_group.clone(),
        };
        let arena = Arena::new(home, |Home { bump: arena, .. }| {
            let list = old
                .list
                .iter()
                .map(|column| column.map_vecs(|vec| vec.copy_into(arena, capacity(vec))));
            Columns::of(list.collect(), old.rows, old.runs.clone())
        });
        Self { arena }
    }
}
