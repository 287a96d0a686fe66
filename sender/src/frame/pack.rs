//! Small frames, copied one behind the other.
//!
//! A frame that changes threads takes its memory along, a cache miss for each part of it, and that
//! costs as much as all the rest of a small flush. A pack is written and read in order.

use std::ops::Range;
use std::sync::Arc;

use super::pool::{Home, Pool};
use super::{Content, Epoch, Frame, Part, Role, Run, Span};

/// A pack of this size fits a core's first cache, and is far below what the allocator maps afresh.
const MOST_BYTES: usize = 32 << 10;
const MOST_FRAMES: usize = 512;

/// A pack in the making. It keeps its memory, which so stays in the cache of the core that writes.
#[derive(Debug, Default)]
pub(crate) struct Packer {
    /// `None` while it is empty.
    epoch: Option<Epoch>,
    bytes: Vec<u8>,
    spans: Vec<Span>,
    members: Vec<Member>,
    pool: Pool,
}

/// Consecutive frames that share their memory. Each has the bytes that a store charges for it.
#[derive(Debug, Clone)]
pub(crate) struct Pack {
    content: Arc<Content>,
    members: Arc<[Member]>,
    /// Those of them that it has.
    range: Range<usize>,
}

/// What a frame has beside its bytes and its spans.
#[derive(Debug)]
struct Member {
    runs: Option<Arc<[Run]>>,
    charge: u64,
    blocks: Range<u32>,
    symbol_count: u32,
    gorilla: bool,
    role: Role,
}

impl Member {
    #[inline]
    fn of(frame: &Frame, blocks: Range<u32>, charge: u64) -> Self {
        let Frame { gorilla, symbol_count, role, .. } = *frame;
        Self { runs: frame.runs.clone(), charge, blocks, symbol_count, gorilla, role }
    }
}

impl Packer {
    /// Whether a small `frame` can follow those that it has.
    #[inline]
    pub fn takes(&self, frame: &Frame) -> bool {
        self.epoch.as_ref().is_none_or(|epoch| epoch.is(frame.epoch()))
            && self.bytes.len() + frame.len() <= MOST_BYTES
            && self.members.len() < MOST_FRAMES
    }

    /// Adds a frame that it [takes](Self::takes).
    #[inline(always)]
    pub fn push(&mut self, frame: &Frame, charge: u64) {
        self.epoch.get_or_insert_with(|| frame.epoch().clone());
        let (from, to, first) = (frame.part.bytes.start, self.bytes.len(), self.spans.len());
        self.bytes.extend_from_slice(frame.body());
        for span in frame.spans() {
            let (start, end) = (span.start - from + to, span.end - from + to);
            self.spans.push(Span { start, end, rows: span.rows });
        }
        let blocks = first as u32..self.spans.len() as u32;
        // Unlike `push`, this builds it in its place. To copy it at once would stall.
        self.members.extend(std::iter::once_with(|| Member::of(frame, blocks, charge)));
    }

    /// Hands out its frames, if it has any, in about as much memory as they need.
    pub fn finish(&mut self) -> Option<Pack> {
        let (epoch, range) = (self.epoch.take()?, 0..self.members.len());
        let content = if self.bytes.len() < Frame::LARGE {
            self.pool.shed();
            Content::new(self.bytes.clone(), &self.spans, epoch, Home::default())
        } else {
            let mut body = self.pool.take(self.bytes.len());
            body.extend_from_slice(&self.bytes);
            self.pool.lend(body, &self.spans, epoch)
        };
        self.bytes.clear();
        self.spans.clear();
        Some(Pack { content, members: self.members.drain(..).collect(), range })
    }
}

impl Pack {
    /// One frame, which stays where it is.
    #[inline(never)]
    pub fn of(frame: &Frame, charge: u64) -> Self {
        let member = Member::of(frame, frame.part.blocks.clone(), charge);
        Self { content: frame.content.clone(), members: [member].into(), range: 0..1 }
    }

    /// How many frames it has.
    pub fn len(&self) -> usize {
        self.range.len()
    }

    pub fn charge(&self) -> u64 {
        self.members().iter().map(|member| member.charge).sum()
    }

    pub fn frame(&self, index: usize) -> Frame {
        let Member { runs, blocks, symbol_count, gorilla, role, .. } = &self.members()[index];
        let spans = self.spans(blocks);
        Frame {
            content: self.content.clone(),
            part: Part { bytes: bytes_of(spans), blocks: blocks.clone() },
            runs: runs.clone(),
            rows: spans.iter().map(|span| u64::from(span.rows)).sum(),
            gorilla: *gorilla,
            symbol_count: *symbol_count,
            role: *role,
        }
    }

    pub fn frames(&self) -> impl Iterator<Item = Frame> {
        (0..self.len()).map(|index| self.frame(index))
    }

    /// Takes out its first `count` frames.
    pub fn split_to(&mut self, count: usize) -> Self {
        let front = self.slice(0..count);
        self.range.start += count;
        front
    }

    /// The frames at these `indices`.
    pub fn slice(&self, indices: Range<usize>) -> Self {
        let range = self.range.start + indices.start..self.range.start + indices.end;
        Self { range, ..self.clone() }
    }

    /// How many of the frames at these `indices`, from the first on, have rows that belong to no
    /// group or transaction.
    pub fn count_loose(&self, indices: Range<usize>) -> usize {
        let is_loose = |member: &&Member| {
            member.role == Role::Loose && member.runs.is_none() && !member.blocks.is_empty()
        };
        self.members()[indices].iter().take_while(is_loose).count()
    }

    /// The bytes of its frames' bodies.
    pub fn body_len(&self) -> usize {
        bytes_of(self.all_spans()).len()
    }

    /// The memory that its frames hold, apart from their epoch.
    pub fn footprint(&self) -> u64 {
        (self.body_len() + size_of_val(self.all_spans()) + size_of_val(self.members())) as u64
    }

    pub(super) fn epoch(&self) -> &Epoch {
        &self.content.epoch
    }

    pub(super) fn symbol_count(&self) -> u32 {
        self.members().iter().map(|member| member.symbol_count).max().unwrap_or(0)
    }

    /// The bytes of each block, with the index of its frame and that frame's Gorilla flag.
    pub(super) fn blocks(&self) -> impl Iterator<Item = (&[u8], usize, bool)> {
        self.members().iter().enumerate().flat_map(move |(index, member)| {
            let spans = self.spans(&member.blocks).iter();
            spans.map(move |span| (&self.content.body[span.start..span.end], index, member.gorilla))
        })
    }

    fn members(&self) -> &[Member] {
        &self.members[self.range.clone()]
    }

    #[inline]
    fn spans(&self, blocks: &Range<u32>) -> &[Span] {
        &self.content.spans()[blocks.start as usize..blocks.end as usize]
    }

    fn all_spans(&self) -> &[Span] {
        let ends = self.members().first().zip(self.members().last());
        ends.map_or(&[], |(first, last)| self.spans(&(first.blocks.start..last.blocks.end)))
    }
}

/// Where consecutive blocks lie.
fn bytes_of(spans: &[Span]) -> Range<usize> {
    spans.first().zip(spans.last()).map_or(0..0, |(first, last)| first.start..last.end)
}
