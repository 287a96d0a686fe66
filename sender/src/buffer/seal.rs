//! Encodes committed rows into frames. Sealed rows stay pending until the queue takes them.

use qwp_protocol::limits::{ASSUMED_MESSAGE_LEN, MAX_ROWS, MAX_TABLES};
use qwp_protocol::{Block, Splitter, encode};

use super::BufferSet;
use super::column::Column;
use crate::frame::Frame;

/// Every this many flushes, memory that they did not need is given back.
const FLUSHES_PER_SWEEP: u32 = 16;
/// A set of up to this many tables keeps those that have gone quiet.
const TABLES_TO_KEEP: usize = 128;

impl BufferSet {
    /// All the pending rows as frames, and the memory that their new symbols hold.
    pub fn seal(&mut self) -> (&mut [Frame], u64) {
        self.roll_back_if_open();
        self.seal_all();
        (&mut self.sealed, self.symbols.new_bytes)
    }

    /// Lets go of what [`Self::seal`] just returned, which the queue has taken.
    pub fn flushed(&mut self) {
        if self.ledger.pending.rows == 0 {
            return;
        }
        while let Some(id) = self.ledger.newest_table() {
            self.tables[id].flushed(id, &mut self.ledger);
        }
        self.sealed.clear();
        self.symbols.new_bytes = 0;
        self.symbols.roll_over_if_due();
        self.flushes = (self.flushes + 1) % FLUSHES_PER_SWEEP;
        if self.flushes == 0 {
            self.sweep();
        }
    }

    /// Moves to a new dictionary if this one is full. No row may be open.
    pub(super) fn roll_over_if_full(&mut self) {
        if self.symbols.is_full {
            self.seal_all();
            self.symbols.roll_over_if_due();
        }
    }

    fn seal_all(&mut self) {
        // Gorilla costs each block a byte and needs three rows to save any. Datagrams go without.
        let has_runs = self.ledger.pending.rows >= 3 * self.ledger.waiting_count();
        self.builder.gorilla = has_runs && !self.is_for_datagrams;
        for index in 0.. {
            let Some(id) = self.ledger.waiting_table(index) else { break };
            self.seal_table(id);
        }
        self.finish_frame();
    }

    /// Adds a table's rows to the frame in the making, and to further frames if they need them.
    pub(super) fn seal_table(&mut self, id: usize) {
        let table = &mut self.tables[id];
        let rows = table.columns().rows;
        if rows == 0 {
            return;
        }
        table.edit(|arena, columns| {
            columns
                .list
                .iter_mut()
                .filter(|it| it.count() > 0)
                .for_each(|it| it.fill_nulls(arena, rows));
        });
        // Bitmaps count at their full length: a rolled-back row may have grown the one that is
        // held.
        let size = |column: &Column<'_>| column.data_len() + rows.div_ceil(8);
        let used = table.columns().list.iter().map(size).sum();
        let most = used + table.columns().overhead;
        let limit = if self.is_for_datagrams { ASSUMED_MESSAGE_LEN } else { self.limits.get().0 };
        if self.builder.len() + most > limit || self.builder.block_count() == MAX_TABLES {
            self.finish_frame();
        }

        let (table, gorilla) = (&self.tables[id], self.builder.gorilla);
        let (name, columns) =
            (table.label().as_str(), table.columns().in_wire_order().map(|column| column.source()));
        if most <= limit && rows <= MAX_ROWS {
            self.builder.push_with(|out| {
                encode::block(out, name, rows, columns, gorilla);
                rows
            });
        } else {
            let block = Block {
                table: name,
                rows,
                columns: columns.filter(|it| it.count > 0).map(Into::into).collect(),
            };
            let mut splitter = Splitter::new(&block);
            while splitter.remaining() > 0 {
                if self.builder.block_count() > 0 {
                    self.sealed.push(self.builder.finish(&self.symbols.epoch, self.symbols.count));
                }
                self.builder.push_with(|out| take_fitting(&mut splitter, out, limit, gorilla));
            }
        }
        self.tables[id].restart(used);
    }

    pub(super) fn finish_frame(&mut self) {
        if self.builder.block_count() > 0 {
            self.sealed.push(self.builder.finish(&self.symbols.epoch, self.symbols.count));
        }
    }

    fn sweep(&mut self) {
        let is_crowded = self.tables.len() > TABLES_TO_KEEP;
        self.tables.retain(|table| table.sweep() || !is_crowded);
        if is_crowded {
            self.ledger.shrink_to_fit();
        }
    }
}

fn take_fitting(
    splitter: &mut Splitter<'_>,
    out: &mut Vec<u8>,
    limit: usize,
    gorilla: bool,
) -> usize {
    let room = limit.saturating_sub(Frame::OVERHEAD);
    splitter.take_fitting(out, room, |piece, out| piece.encode(out, gorilla)).unwrap_or_else(|_| {
        // The cap has shrunk since this row was kept. The session decides what becomes of it.
        splitter.take(1).encode(out, gorilla);
        1
    })
}
