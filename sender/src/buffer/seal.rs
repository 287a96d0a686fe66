//! Encodes table buffers into frames. Sealed rows stay pending until the queue takes them.

use qwp_protocol::limits::{ASSUMED_MESSAGE_LEN, MAX_ROWS, MAX_TABLES};
use qwp_protocol::{Block, Splitter, encode, names};

use super::column::Column;
use super::interner::Interner;
use super::table::Table;
use crate::frame::{Frame, FrameBuilder};

/// The pending rows that have left their columns.
pub(super) struct Sealer {
    pub frames: Vec<Frame>,
    builder: FrameBuilder,
    is_for_datagrams: bool,
}

impl Sealer {
    pub fn new(initial_bytes: usize, is_for_datagrams: bool) -> Self {
        let builder = FrameBuilder::new(false, initial_bytes);
        Self { frames: Vec::new(), builder, is_for_datagrams }
    }

    /// Chooses the encoding for `rows` rows in `tables` tables. No frame may be in the making.
    pub fn prepare(&mut self, rows: usize, tables: usize) {
        // Gorilla costs each block a byte and needs three rows to save any. Datagrams go without.
        self.builder.gorilla = rows >= 3 * tables && !self.is_for_datagrams;
    }

    /// Adds a table's rows to the frame in the making, and to further frames if they need them.
    pub fn add(&mut self, table: &mut Table, symbols: &Interner, row_limit: usize) {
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
        let limit = if self.is_for_datagrams { ASSUMED_MESSAGE_LEN } else { row_limit };
        if self.builder.len() + most > limit || self.builder.block_count() == MAX_TABLES {
            self.finish_frame(symbols);
        }

        let gorilla = self.builder.gorilla;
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
                self.finish_frame(symbols);
                self.builder.push_with(|out| take_fitting(&mut splitter, out, limit, gorilla));
            }
        }
        table.restart(used);
    }

    pub fn finish_frame(&mut self, symbols: &Interner) {
        if self.builder.block_count() > 0 {
            self.frames.push(self.builder.finish(&symbols.epoch, symbols.count));
        }
    }

    pub fn remove_table(&mut self, name: &str) {
        let is_kept = |table: &str| !names::same(table, name);
        self.frames.retain_mut(|frame| {
            if !frame.tables().all(|(table, _)| is_kept(table)) {
                *frame = frame.partition(is_kept).0;
            }
            frame.rows() > 0
        });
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
