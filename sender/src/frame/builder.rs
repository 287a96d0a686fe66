//! Gathers encoded blocks into a frame.

use std::collections::HashSet;
use std::sync::Arc;

use qwp_protocol::{Block, Creation, names};

use super::recycler::Recycler;
use super::{Content, Epoch, Frame, Part, Role, Run, Span};

/// A frame in the making. It keeps its allocations from one frame to the next.
#[derive(Debug, Default)]
pub(crate) struct FrameBuilder {
    body: Vec<u8>,
    spans: Vec<Span>,
    /// In the order of their blocks.
    runs: Vec<Run>,
    rows: u64,
    recycler: Recycler,
    /// To be changed only between frames.
    pub gorilla: bool,
}

impl FrameBuilder {
    pub fn new(gorilla: bool, capacity: usize) -> Self {
        Self { body: Vec::with_capacity(capacity), gorilla, ..Self::default() }
    }

    /// One for frame after frame, which uses their memory again.
    pub fn recycling(capacity: usize) -> Self {
        Self { recycler: Recycler::new(capacity), ..Self::new(false, capacity) }
    }

    pub(super) fn like(frame: &Frame) -> Self {
        Self::new(frame.gorilla, 0)
    }

    /// The size of the body so far.
    pub fn len(&self) -> usize {
        self.body.len()
    }

    pub fn block_count(&self) -> usize {
        self.spans.len()
    }

    /// Adds the block that `encode` appends. It returns the block's rows.
    #[inline]
    pub fn push_with(&mut self, encode: impl FnOnce(&mut Vec<u8>) -> usize) {
        let start = self.body.len();
        let rows = encode(&mut self.body) as u32;
        self.spans.push(Span { start, end: self.body.len(), rows });
        self.rows += u64::from(rows);
    }

    /// Groups the rows that are added next. The runs count from the first of those.
    #[inline]
    pub fn push_runs(&mut self, runs: &[Run]) {
        if runs.is_empty() {
            return;
        }
        let (start, base) = (self.runs.len(), self.rows as u32);
        self.runs.extend_from_slice(runs);
        if base > 0 {
            self.runs[start..].iter_mut().for_each(|run| run.row += base);
        }
    }

    pub fn push(&mut self, block: &Block<'_>) {
        let gorilla = self.gorilla;
        self.push_with(|out| {
            block.encode(out, gorilla);
            block.rows
        });
    }

    pub(super) fn push_encoded(&mut self, block: &[u8], rows: usize) {
        self.push_with(|out| {
            out.extend_from_slice(block);
            rows
        });
    }

    /// Takes back all but the first `blocks` blocks.
    pub fn truncate(&mut self, blocks: usize) {
        self.rows -= self.spans.drain(blocks..).map(|span| u64::from(span.rows)).sum::<u64>();
        self.body.truncate(self.spans.last().map_or(0, |span| span.end));
        while self.runs.pop_if(|run| u64::from(run.row) >= self.rows).is_some() {}
    }

    /// Hands out the blocks as a frame, and starts afresh.
    #[inline(always)]
    pub fn finish(&mut self, epoch: &Epoch, symbol_count: u32) -> Frame {
        let part = Part { bytes: 0..self.body.len(), blocks: 0..self.spans.len() as u32 };
        let content = self.take_content(epoch);
        let runs = (!self.runs.is_empty()).then(|| self.take_runs());
        let (rows, gorilla) = (std::mem::take(&mut self.rows), self.gorilla);
        let frame = Frame { content, part, runs, rows, gorilla, symbol_count, role: Role::Loose };
        debug_assert_eq!(frame.check_runs(), Ok(()), "{:?}", frame.runs());
        frame
    }

    #[inline(never)]
    fn take_content(&mut self, epoch: &Epoch) -> Arc<Content> {
        let content = self.recycler.make(&mut self.body, &self.spans, epoch);
        self.spans.shrink_to(8 * self.spans.len());
        self.spans.clear();
        content
    }

    /// Lets a later frame use the memory of one that its owner is done with.
    #[inline]
    pub fn recycle(&mut self, frame: Frame) {
        self.recycler.take_back(frame);
    }

    fn take_runs(&mut self) -> Arc<[Run]> {
        self.runs.sort_by_key(|run| run.group);
        self.runs.shrink_to(8 * self.runs.len());
        self.runs.drain(..).collect()
    }
}

impl Frame {
    /// One loose frame of `pieces`, which were cut from the same frame.
    pub fn join(pieces: &[Self]) -> Option<Self> {
        let first = pieces.first()?;
        let mut builder = FrameBuilder::like(first);
        for piece in pieces {
            builder.push_runs(piece.runs());
            for span in piece.spans().iter() {
                builder.push_encoded(piece.bytes_of(span), span.rows as usize);
            }
        }
        Some(builder.finish(first.epoch(), first.symbol_count))
    }

    /// The same frame with some `blocks` in place of those at their indexes, which rise. Each has as
    /// many rows as the one that it replaces.
    pub fn with_blocks(&self, blocks: &[(usize, Block<'_>)]) -> Self {
        let (mut builder, mut blocks) = (FrameBuilder::like(self), blocks.iter().peekable());
        for (index, span) in self.spans().iter().enumerate() {
            match blocks.next_if(|(at, _)| *at == index) {
                Some((_, block)) => builder.push(block),
                None => builder.push_encoded(self.bytes_of(span), span.rows as usize),
            }
        }
        let frame = builder.finish(self.epoch(), self.symbol_count);
        Self { role: self.role, runs: self.runs.clone(), ..frame }
    }

    pub(super) fn needs_creations(&self) -> bool {
        self.spans().iter().any(|span| Creation::for_encoded(self.bytes_of(span)).is_some())
    }

    /// The frame as a connection must send it: behind the [`Creation`]s that its blocks need. If
    /// both do not fit `limit`, those come as a deferred frame of their own, which is the smaller,
    /// and this one comes second. Frames are stored and cut without them.
    pub fn behind_creations(self, limit: usize) -> (Self, Option<Self>) {
        let creation = |span| Creation::for_encoded(self.bytes_of(span));
        if !self.needs_creations() {
            return (self, None);
        }
        let (mut builder, mut tables) = (FrameBuilder::like(&self), HashSet::new());
        // A table's first block creates it, and so chooses its unit.
        let firsts =
            self.spans().iter().filter(|span| tables.insert(names::fold(self.table_of(span))));
        for (span, creation) in firsts.filter_map(|span| Some((span, creation(span)?))) {
            builder.push_with(|out| {
                creation.encode(out, self.table_of(span), self.gorilla);
                0
            });
        }
        let creations = builder.finish(self.epoch(), self.symbol_count);
        match Self::join(&[creations.clone(), self.clone()]).filter(|both| both.fits(limit)) {
            Some(both) => (Self { role: self.role, ..both }, None),
            None => (Self { role: Role::First, ..creations }, Some(self)),
        }
    }

    /// `frames` as loose ones, with each group that was cut for its size in one frame again.
    pub fn rejoin(frames: &[Self]) -> impl Iterator<Item = Self> {
        let shares_group = |a: &Self, b: &Self| {
            a.runs().last().zip(b.runs().first()).is_some_and(|(a, b)| a.group == b.group)
                && a.epoch().is(b.epoch())
        };
        frames.chunk_by(shares_group).filter_map(|pieces| match pieces {
            [whole] => Some(Self { role: Role::Loose, ..whole.clone() }),
            _ => Self::join(pieces),
        })
    }
}
