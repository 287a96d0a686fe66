//! Gathers encoded blocks into a frame.

use qwp_protocol::Block;

use super::body::Spares;
use super::{Epoch, Frame, Role, Span};

/// A frame in the making. It keeps its allocations from one frame to the next.
#[derive(Debug, Default)]
pub(crate) struct FrameBuilder {
    body: Vec<u8>,
    spans: Vec<Span>,
    spares: Spares,
    /// To be changed only between frames.
    pub gorilla: bool,
}

impl FrameBuilder {
    pub fn new(gorilla: bool, capacity: usize) -> Self {
        Self { body: Vec::with_capacity(capacity), gorilla, ..Self::default() }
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
        let start = self.body.len() as u32;
        let rows = encode(&mut self.body) as u32;
        self.spans.push(Span { start, end: self.body.len() as u32, rows });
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
        self.spans.truncate(blocks);
        self.body.truncate(self.spans.last().map_or(0, |span| span.end as usize));
    }

    /// Hands out the blocks as a frame, and starts afresh.
    pub fn finish(&mut self, epoch: &Epoch, symbol_count: u32) -> Frame {
        let frame = Frame {
            body: self.spares.take_body(&mut self.body).into(),
            spans: self.spans[..].into(),
            runs: Default::default(),
            rows: self.spans.iter().map(|span| u64::from(span.rows)).sum(),
            gorilla: self.gorilla,
            epoch: epoch.clone(),
            symbol_count,
            role: Role::Loose,
        };
        self.spans.shrink_to(8 * self.spans.len());
        self.spans.clear();
        frame
    }
}
