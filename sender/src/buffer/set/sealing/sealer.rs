//! Encodes table buffers into frames. Sealed rows stay pending until the queue takes them.
//!
//! A group's rows lie in several tables, so while there are groups all the blocks go into one
//! frame, however large. That is cut to size between its groups, just before it leaves.

use qwp_protocol::limits::{ASSUMED_MESSAGE_LEN, MAX_ROWS, MAX_TABLES};
use qwp_protocol::{Block, Splitter, names};

use crate::buffer::storage::table::Table;
use crate::buffer::symbols::interner::Interner;
use crate::frame::{Frame, FrameBuilder, Role, Run};
use crate::status::Pending;

/// The pending rows that have left their columns.
pub(in crate::buffer) struct Sealer {
    pub frames: Vec<Frame>,
    builder: FrameBuilder,
    is_for_datagrams: bool,
    /// Whether to spend the time on Gorilla here. A link that has it packs what is not yet packed.
    pub packs_times: bool,
    /// Whether the rows that are not yet in `frames` may belong to groups.
    pub has_groups: bool,
}

/// The extent of the frame in the making.
#[derive(Debug, Clone, Copy, Default)]
pub(in crate::buffer) struct SealMark {
    blocks: usize,
    has_groups: bool,
}

impl Sealer {
    pub fn new(initial_bytes: usize, is_for_datagrams: bool) -> Self {
        let builder = FrameBuilder::recycling(initial_bytes);
        Self { frames: Vec::new(), builder, is_for_datagrams, packs_times: true, has_groups: false }
    }

    /// Chooses the encoding for the `pending` rows of `tables` tables. Datagrams go without Gorilla.
    #[inline]
    pub fn prepare(&mut self, Pending { rows, bytes }: Pending, tables: usize) {
        /// With rows of this size the link's thread has more work than the producer.
        const WIDE: usize = 128;
        if !self.is_in_frame() {
            self.builder.gorilla = Frame::is_worth_packing(rows, tables)
                && (self.packs_times || bytes >= WIDE * rows)
                && !self.is_for_datagrams;
        }
    }

    /// Whether it holds blocks that are not yet in `frames`.
    pub fn is_in_frame(&self) -> bool {
        self.builder.block_count() > 0
    }

    pub fn may_hold_groups(&self) -> bool {
        self.has_groups || self.frames.iter().any(|frame| !frame.runs().is_empty())
    }

    #[inline(always)]
    pub fn mark(&self) -> SealMark {
        SealMark { blocks: self.builder.block_count(), has_groups: self.has_groups }
    }

    /// Drops the blocks that came after `mark`. No frame may have been finished since.
    pub fn roll_back_to(&mut self, mark: SealMark) {
        self.builder.truncate(mark.blocks);
        self.has_groups = mark.has_groups;
    }

    /// Lets go of the frames, which have left.
    #[inline]
    pub fn release(&mut self) {
        while let Some(frame) = self.frames.pop() {
            self.builder.recycle(frame);
        }
    }

    pub fn clear(&mut self) {
        self.frames.clear();
        self.roll_back_to(SealMark::default());
    }

    /// Adds a table's rows to the frame in the making, and to further frames if they need them.
    #[inline(always)]
    pub fn add(&mut self, table: &mut Table, symbols: &Interner, row_limit: usize) {
        let rows = table.columns().rows;
        if rows == 0 {
            return;
        }
        let used = table.complete();
        let most = used + table.columns().overhead;
        let limit = if self.has_groups { usize::MAX } else { self.message_limit(row_limit) };
        let is_full = self.builder.len() + most > limit || self.builder.block_count() >= MAX_TABLES;
        if is_full && !self.has_groups {
            self.finish_frame(symbols);
        }

        let (gorilla, columns) = (self.builder.gorilla, table.columns());
        if most <= limit && rows <= MAX_ROWS && !columns.may_list_the_time_twice() {
            self.builder.push_runs(&columns.runs);
            self.builder.push_with(|out| {
                table.move_to(out, gorilla);
                rows
            });
        } else {
            self.add_in_pieces(table, symbols, limit);
            table.empty();
        }
        table.restart(used);
    }

    #[cold]
    fn add_in_pieces(&mut self, table: &Table, symbols: &Interner, limit: usize) {
        let (gorilla, columns) = (self.builder.gorilla, table.columns());
        let (rows, parts_times) = (columns.rows, columns.may_list_the_time_twice());
        let block = Block {
            table: table.label().as_str(),
            rows,
            columns: columns.listed().map(|column| column.source().into()).collect(),
        };
        let mut splitter = Splitter::new(&block);
        while let left @ 1.. = splitter.remaining() {
            if self.has_groups || parts_times {
                let alike = if parts_times { columns.timed_alike(rows - left) } else { left };
                let piece = splitter.take(alike.min(MAX_ROWS));
                let within = Run::within(&columns.runs, rows - left..rows - left + piece.rows);
                self.builder.push_runs(&Vec::from_iter(within));
                self.builder.push(&piece);
            } else {
                self.finish_frame(symbols);
                self.builder.push_with(|out| take_fitting(&mut splitter, out, limit, gorilla));
            }
        }
    }

    /// If there are groups, every table's rows must have been added.
    #[inline]
    pub fn finish_frame(&mut self, symbols: &Interner) {
        if self.is_in_frame() {
            self.frames.push(self.builder.finish(&symbols.epoch, symbols.count));
        }
        self.has_groups = false;
    }

    /// Halves the frames that are too large: between groups, or else within one, which then
    /// becomes a run of deferred frames.
    #[inline]
    pub fn fit(&mut self, row_limit: usize) {
        let limit = self.message_limit(row_limit);
        if !self.frames.iter().all(|frame| frame.fits(limit)) {
            self.cut_to(limit);
        }
    }

    #[cold]
    fn cut_to(&mut self, limit: usize) {
        let mut uncut = Vec::from_iter(self.frames.drain(..).rev());
        while let Some(mut frame) = uncut.pop() {
            let half = frame.rows() / 2;
            if !frame.fits(limit)
                && half > 0
                && let Ok((front, back)) = frame.split_at(frame.cut_near(half).unwrap_or(half))
            {
                uncut.extend([back, front]);
                continue;
            }
            if self.is_for_datagrams {
                frame.role = Role::Loose;
            }
            self.frames.push(frame);
        }
    }

    fn message_limit(&self, row_limit: usize) -> usize {
        if self.is_for_datagrams { ASSUMED_MESSAGE_LEN } else { row_limit }
    }

    /// Removes a table's blocks. There must be no groups.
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
