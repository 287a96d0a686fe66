//! Small frames, copied one behind the other.
//!
//! A frame that changes threads takes its memory along, a cache miss for each part of it, and that
//! costs as much as all the rest of a small flush. A pack is written and read in order.

use std::sync::Arc;

use super::{Epoch, Frame, FrameBuilder, Role, Run, Span};

/// It fits a core's first cache, and is far below the size that the allocator maps afresh.
const LEN: usize = 32 << 10;

#[derive(Debug)]
pub(crate) struct Pack {
    epoch: Epoch,
    bytes: Vec<u8>,
    /// Each counts from the start of its own frame.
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

    pub fn takes(&self, frame: &Frame) -> bool {
        self.epoch.is(frame.epoch()) && self.bytes.len() + frame.body().len() <= LEN
    }

    /// Adds a frame that it [takes](Self::takes), with the bytes that a store charges for it.
    #[inline]
    pub fn push(&mut self, frame: &Frame, charge: u64) {
        self.bytes.extend_from_slice(frame.body());
        self.spans.extend(frame.spans().iter().copied());
        let Frame { gorilla, symbol_count, role, .. } = *frame;
        let (runs, blocks) = (frame.runs.clone(), frame.block_count());
        self.frames.push(Packed { runs, charge, symbol_count, blocks, gorilla, role });
    }

    /// Gives `take` each frame as it was, with its charge.
    pub fn unpack(self, builder: &mut FrameBuilder, mut take: impl FnMut(Frame, u64)) {
        let (mut bytes, mut spans) = (&self.bytes[..], self.spans.iter());
        for Packed { runs, charge, symbol_count, blocks, gorilla, role } in self.frames {
            for span in spans.by_ref().take(blocks.into()) {
                let (block, rest) = bytes.split_at(span.end - span.start);
                builder.push_encoded(block, span.rows as usize);
                bytes = rest;
            }
            take(
                Frame { runs, gorilla, role, ..builder.finish(&self.epoch, symbol_count) },
                charge,
            );
        }
    }
}
