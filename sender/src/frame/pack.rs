//! Small frames, copied one behind the other.
//!
//! A frame that changes threads takes its memory along, a cache miss for each part of it, and that
//! costs as much as all the rest of a small flush. A pack is written and read in order.

use std::sync::Arc;

use super::{Content, Epoch, Frame, Part, Role, Run, Span, Spans};

/// It fits a core's first cache, and is far below the size that the allocator maps afresh.
const LEN: usize = 32 << 10;

#[derive(Debug)]
pub(crate) struct Pack {
    epoch: Epoch,
    bytes: Vec<u8>,
    spans: Vec<Span>,
    frames: Vec<Packed>,
}

/// What a frame has beside its bytes and its spans.
#[derive(Debug)]
struct Packed {
    runs: Option<Arc<[Run]>>,
    charge: u64,
    symbol_count: u32,
    blocks: u16,
    gorilla: bool,
    role: Role,
}

impl Pack {
    pub fn new(epoch: &Epoch) -> Self {
        Self { epoch: epoch.clone(), bytes: Vec::new(), spans: Vec::new(), frames: Vec::new() }
    }

    /// The next one, when this is full. It is then likely to fill up too.
    pub fn successor(&self, epoch: &Epoch) -> Self {
        Self {
            epoch: epoch.clone(),
            bytes: Vec::with_capacity(if self.bytes.len() > LEN / 2 { LEN } else { 0 }),
            spans: Vec::with_capacity(self.spans.len()),
            frames: Vec::with_capacity(self.frames.len()),
        }
    }

    pub fn takes(&self, frame: &Frame) -> bool {
        self.epoch.is(frame.epoch()) && self.bytes.len() + frame.body().len() <= LEN
    }

    /// Adds a frame that it [takes](Self::takes), with the bytes that a store charges for it.
    #[inline]
    pub fn push(&mut self, frame: &Frame, charge: u64) {
        let (from, to) = (frame.part.bytes.start, self.bytes.len());
        let moved = |span: &Span| Span {
            start: span.start - from + to,
            end: span.end - from + to,
            ..*span
        };
        self.bytes.extend_from_slice(frame.body());
        self.spans.extend(frame.spans().iter().map(moved));
        let Frame { gorilla, symbol_count, role, .. } = *frame;
        let (runs, blocks) = (frame.runs.clone(), frame.block_count());
        self.frames.push(Packed { runs, charge, symbol_count, blocks, gorilla, role });
    }

    /// Each frame as it was, with its charge. They share its memory.
    pub fn unpack(self) -> impl Iterator<Item = (Frame, u64)> {
        let Self { epoch, bytes: body, spans, frames } = self;
        let content = Arc::new(Content { body, spans: Spans::Other(spans.into()), epoch });
        let mut last = Part::default();
        frames.into_iter().map(move |packed| {
            let Packed { runs, charge, symbol_count, blocks, gorilla, role } = packed;
            let spans = &content.spans()[last.blocks.end as usize..][..blocks.into()];
            last = Part {
                bytes: last.bytes.end..spans.last().map_or(last.bytes.end, |span| span.end),
                blocks: last.blocks.end..last.blocks.end + u32::from(blocks),
            };
            let rows = spans.iter().map(|span| u64::from(span.rows)).sum();
            let (content, part) = (content.clone(), last.clone());
            (Frame { content, part, runs, rows, gorilla, symbol_count, role }, charge)
        })
    }
}
