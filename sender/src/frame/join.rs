//! Makes one message of frames that have waited together. Each message is a commit at the server.

use qwp_protocol::Merger;

use super::{Frame, FrameBuilder};

/// Frames with dictionaries of their own need a new one. With this much text from each, it stays
/// well within an epoch's budget.
const MOST_COPIED_TEXT: usize = 16 << 10;

impl Frame {
    /// Whether [`FrameBuilder::join`] can put `next` behind it.
    pub fn joins_with(&self, next: &Self) -> bool {
        let has_few_symbols = |frame: &Self| frame.epoch().read().text_len() < MOST_COPIED_TEXT;
        let is_same_epoch = self.epoch().is(next.epoch());
        if self.is_small() {
            next.is_small() && (is_same_epoch || (has_few_symbols(self) && has_few_symbols(next)))
        } else {
            !next.is_small() && self.gorilla == next.gorilla && is_same_epoch
        }
    }
}

impl FrameBuilder {
    /// The rows of `frames` for a link, which knows nothing of their groups. The blocks of small
    /// ones are merged. Those of large ones stay as they are, since that would save next to nothing.
    pub fn join(&mut self, frames: &[Frame]) -> Option<Frame> {
        let first = frames.first()?;
        if !frames.iter().all(|frame| frame.epoch().is(first.epoch())) {
            // Each frame that is read from a disk has a dictionary of its own.
            let ungrouped = frames.iter().map(|frame| Frame { runs: None, ..frame.clone() });
            return self.join(&[Frame::join_detached(&Vec::from_iter(ungrouped))?]);
        }
        let blocks = frames.iter().flat_map(|frame| {
            frame.spans().iter().map(move |span| (frame.bytes_of(span), span.rows, frame.gorilla))
        });
        if frames.len() == 1 || first.is_small() {
            let mut merger = Merger::default();
            for (bytes, _, gorilla) in blocks {
                merger.push(bytes, gorilla)?;
            }
            let rows: usize = merger.blocks().map(|block| block.rows).sum();
            self.choose_encoding(rows, merger.blocks().count());
            merger.blocks().for_each(|block| self.push(block));
        } else {
            self.gorilla = first.gorilla;
            blocks.for_each(|(bytes, rows, _)| self.push_encoded(bytes, rows as usize));
        }
        Some(self.finish(first.epoch(), frames.iter().map(Frame::symbol_count).max()?))
    }
}
