//! How rows leave a buffer set as frames, and how frames become pending rows again.

use qwp_protocol::{Block, ColumnType, Dictionary, Symbols, varint};

use crate::buffer::set::BufferSet;
use crate::buffer::symbols::texts::symbol_size;
use crate::frame::Frame;
use crate::status::Pending;

/// Every this many flushes, memory that they did not need is given back.
const FLUSHES_PER_SWEEP: u32 = 16;
/// A set of up to this many tables keeps those that have gone quiet.
const TABLES_TO_KEEP: usize = 128;

impl BufferSet {
    /// All the pending rows as frames, and the memory that their new symbols hold.
    #[inline]
    pub fn seal(&mut self) -> (&mut Vec<Frame>, u64) {
        self.roll_back_if_open();
        self.seal_all();
        self.sealer.fit(self.limits.get().0);
        (&mut self.sealer.frames, self.symbols.new_bytes)
    }

    /// Says whether the next frames are to be as small as can be, rather than sealed as fast. A few
    /// rows are the same either way, so `is_room_precious` is not asked for those.
    #[inline]
    pub fn set_packs_times(&mut self, is_room_precious: impl FnOnce() -> bool) {
        if Frame::is_worth_packing(self.ledger.pending.rows, 1) {
            self.sealer.packs_times = is_room_precious();
        }
    }

    /// The ticket of the next group or flush. Both draw from one count, in the program's order.
    #[inline]
    pub fn next_ticket(&self) -> u64 {
        self.last_group.next().0
    }

    /// Like [`Self::flushed`], for rows that are rolled back. The queued rows of their transaction
    /// may have added symbols too, so the dictionary starts over.
    pub fn abandoned(&mut self) {
        self.flushed();
        self.symbols.roll_over();
    }

    /// Lets go of what [`Self::seal`] just returned, which has left under the next ticket.
    pub fn flushed(&mut self) {
        if self.ledger.pending.rows > 0 {
            self.last_group = self.last_group.next();
            self.tally_flushed();
            self.release();
        }
    }

    /// Undoes [`Self::flushed`] for `frames`, which go in front of the rows that are pending now.
    #[cold]
    pub fn take_back(&mut self, frames: Vec<Frame>, symbol_bytes: u64) {
        self.roll_back_if_open();
        self.seal_all();
        let later = std::mem::take(&mut self.sealer.frames);
        for frame in frames {
            self.tally_taken_back(&frame);
            self.adopt(frame);
        }
        self.sealer.frames.extend(later);
        self.symbols.new_bytes += symbol_bytes;
    }

    /// Takes `frame` as pending rows that are already sealed. All earlier rows must be too.
    pub(in crate::buffer) fn adopt(&mut self, frame: Frame) {
        let dictionary = frame.epoch().read();
        for block in frame.blocks().flatten().filter(|block| block.rows > 0) {
            let added = Pending { rows: block.rows, bytes: counted_bytes(&block, &dictionary) };
            self.count_sealed(block.table, added);
        }
        drop(dictionary);
        if frame.rows() > 0 {
            self.sealer.frames.push(frame);
        }
    }

    /// Counts rows of `table` that come in frames.
    pub(in crate::buffer) fn count_sealed(&mut self, table: &str, added: Pending) {
        self.begin(table);
        self.draft.close();
        self.tables.current.count(added, self.tables.current_id(), &mut self.ledger);
    }

    #[inline(always)]
    pub(in crate::buffer) fn release(&mut self) {
        if self.ledger.pending.rows == 0 {
            return;
        }
        while let Some(id) = self.ledger.newest_table() {
            self.tables[id].flushed(id, &mut self.ledger);
        }
        self.sealer.release();
        self.symbols.new_bytes = 0;
        self.restore_limit();
        self.roll_over_if_full();
        self.flushes = (self.flushes + 1) % FLUSHES_PER_SWEEP;
        if self.flushes == 0 {
            self.sweep();
        }
    }

    /// Moves to a new dictionary if this one is full and no group is open. No row may be open.
    #[inline]
    pub(in crate::buffer) fn roll_over_if_full(&mut self) {
        if self.symbols.is_full && !self.is_in_group() {
            self.seal_all();
            self.symbols.roll_over();
        }
    }

    /// Seals the current table, so that its next row starts a block.
    pub(in crate::buffer) fn seal_current(&mut self) {
        self.seal_block();
        if !self.sealer.has_groups {
            self.sealer.finish_frame(&self.symbols);
        }
    }

    /// Like [`Self::seal_current`], but that block may share the frame.
    pub(in crate::buffer) fn seal_block(&mut self) {
        self.end_run();
        self.sealer.add(&mut self.tables.current, &self.symbols, self.limits.get().0);
    }

    #[inline(never)]
    pub(in crate::buffer) fn seal_all(&mut self) {
        self.sealer.prepare(self.ledger.pending, self.ledger.waiting_tables().len());
        let row_limit = self.limits.get().0;
        for id in self.ledger.waiting_tables() {
            self.sealer.add(&mut self.tables[id], &self.symbols, row_limit);
        }
        self.sealer.finish_frame(&self.symbols);
    }

    #[inline(never)]
    fn sweep(&mut self) {
        let is_crowded = self.tables.len() > TABLES_TO_KEEP;
        self.tables.retain(|table| table.sweep() || !is_crowded);
        if is_crowded {
            self.ledger.shrink_to_fit();
        }
    }
}

/// The [`Pending::bytes`] of a block's rows.
fn counted_bytes(block: &Block<'_>, symbols: &Dictionary) -> usize {
    let sizes = block.columns.iter().map(|column| match column.kind.ty {
        ColumnType::Symbol => {
            let ids = varint::iter(&column.values).take(column.count);
            ids.filter_map(|id| symbols.text(id)).map(symbol_size).sum()
        }
        _ => column.values.len() + column.ends.len(),
    });
    sizes.sum()
}
