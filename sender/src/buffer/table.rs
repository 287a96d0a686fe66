//! A table buffer: its columns, the arena that they live in, and how much memory that keeps.

use bumpalo::Bump;
use qwp_protocol::limits::MAX_COLUMNS;

use super::columns::Columns;
use super::key::Label;
use super::lane::Lane;
use super::ledger::{Change, Owner, Pending};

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
        owner: Bump,
        #[covariant]
        dependent: Columns,
    }
}

pub(super) struct Table {
    pub label: Label,
    /// The table that came after this one last time. A guess, to be checked by name.
    pub successor: usize,
    /// The committed rows since the last flush or clear, sealed or not.
    pub pending: Pending,
    /// The most bytes that one block has held since the last sweep; `None` if there was no block.
    peak: Option<usize>,
    arena: Arena,
}

impl Table {
    pub fn new(label: Label) -> Self {
        let arena = Arena::new(Bump::new(), |_| Columns::new());
        Self { label, successor: 0, pending: Pending::default(), peak: None, arena }
    }

    #[inline(always)]
    pub fn columns(&self) -> &Columns<'_> {
        self.arena.borrow_dependent()
    }

    #[inline(always)]
    pub fn edit<T>(&mut self, edit: impl for<'a> FnOnce(&'a Bump, &mut Columns<'a>) -> T) -> T {
        self.arena.with_dependent_mut(|arena, columns| edit(arena, columns))
    }

    /// Counts rows that are now complete in the columns. `id` is the owner's name for this table.
    #[inline(always)]
    pub fn commit(&mut self, added: Pending, id: usize, owner: &mut impl Owner) {
        owner.handle(id, Change::Committed { added, first: self.pending.rows == 0 });
        self.pending += added;
        self.edit(|_, columns| columns.rows += added.rows);
    }

    /// Undoes the open row, which added `new_columns` columns.
    pub fn roll_back(&mut self, new_columns: usize, id: usize, owner: &mut impl Owner) {
        owner.handle(id, Change::RolledBack);
        self.edit(|_, columns| columns.roll_back(new_columns));
        if new_columns > 0 {
            self.drop_stranded_blocks();
        }
    }

    /// Discards its rows and its columns: it is then like a new buffer.
    pub fn clear(&mut self, id: usize, owner: &mut impl Owner) {
        owner.handle(id, Change::Cleared(self.pending));
        *self = Self::new(self.label.clone());
    }

    /// Lets go of its rows, all sealed, which the queue has taken.
    #[inline]
    pub fn flushed(&mut self, id: usize, owner: &mut impl Owner) {
        owner.handle(id, Change::Flushed(self.pending));
        self.pending = Pending::default();
        self.edit(|_, columns| {
            if columns.list.len() > MAX_COLUMNS {
                columns.retain(|column| column.is_used());
            }
            for column in &mut columns.list {
                column.is_recent |= std::mem::take(&mut column.has_sealed_values);
            }
        });
    }

    /// Empties the columns, whose `used` bytes are now in a frame.
    #[inline]
    pub fn restart(&mut self, used: usize) {
        self.peak = self.peak.max(Some(used));
        self.edit(|_, columns| {
            columns.rows = 0;
            columns.list.iter_mut().for_each(|column| column.restart());
        });
        if self.held() > SLACK {
            self.drop_stranded_blocks();
        }
    }

    /// Gives back the columns and the memory that recent blocks have not needed, and says whether
    /// there were any such blocks.
    pub fn sweep(&mut self) -> bool {
        let peak = self.peak.take();
        self.edit(|_, columns| {
            let recent = columns.list.iter().filter(|column| column.is_recent).count();
            if columns.list.len() > 2 * recent + SPARE_COLUMNS {
                columns.retain(|column| column.is_recent);
            }
            columns.list.iter_mut().for_each(|column| column.is_recent = false);
        });
        if self.held() > 8 * peak.unwrap_or(0) + SLACK + self.columns().list.len() * SMALL_COLUMN {
            self.repack(|lane| lane.len());
        }
        peak.is_some()
    }

    /// The sum of `size` over all its lanes.
    #[inline]
    pub fn measure(&self, size: impl Fn(&Lane<'_>) -> usize) -> usize {
        let of_column = |[a, b, c]: [&Lane<'_>; 3]| size(a) + size(b) + size(c);
        self.columns().list.iter().map(|column| of_column(column.lanes())).sum()
    }

    fn held(&self) -> usize {
        self.arena.borrow_owner().allocated_bytes()
    }

    /// A lane that grows, or a column that goes, leaves its block behind in the arena.
    fn drop_stranded_blocks(&mut self) {
        let capacity = self.measure(|lane| lane.capacity());
        if capacity > HUGE_ARENA && self.columns().rows == 0 {
            self.repack(|lane| lane.len());
        } else if self.held() > 2 * capacity + SLACK {
            self.repack(|lane| lane.capacity());
        }
    }

    /// Moves the columns to a new arena, where each lane gets `capacity` bytes.
    #[cold]
    fn repack(&mut self, capacity: fn(&Lane<'_>) -> usize) {
        let old = self.columns();
        self.arena = Arena::new(Bump::with_capacity(self.measure(capacity)), |arena| {
            let list = old
                .list
                .iter()
                .map(|column| column.map_lanes(|lane| lane.copy_into(arena, capacity(lane))));
            Columns::of(list.collect(), old.rows)
        });
    }
}
