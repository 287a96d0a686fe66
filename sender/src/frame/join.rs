//! Makes one message of frames that have waited together. Each message is a commit at the server.

use qwp_protocol::{Merger, pack_times};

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
            !next.is_small() && is_same_epoch
        }
    }

    /// Whether [`FrameBuilder::join`] makes it smaller, even by itself.
    pub fn has_times_to_pack(&self) -> bool {
        !self.gorilla && Self::is_worth_packing(self.rows as usize, self.spans().len())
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
            return self.merge(&[Frame::join_detached(&Vec::from_iter(ungrouped))?]);
        }
        if first.is_small() && frames.len() > 1 { self.merge(frames) } else { self.chain(frames) }
    }

    fn merge(&mut self, frames: &[Frame]) -> Option<Frame> {
        let mut merger = Merger::default();
        for frame in frames {
            for span in frame.spans() {
                merger.push(frame.bytes_of(span), frame.gorilla)?;
            }
        }
        let rows = merger.blocks().map(|block| block.rows).sum();
        self.gorilla = Frame::is_worth_packing(rows, merger.blocks().count());
        merger.blocks().for_each(|block| self.push(block));
        self.finish_for(frames)
    }

    /// Puts the blocks one behind the other, and packs their times if that pays.
    fn chain(&mut self, frames: &[Frame]) -> Option<Frame> {
        self.gorilla = frames.iter().any(|frame| frame.gorilla || frame.has_times_to_pack());
        for frame in frames {
            for span in frame.spans() {
                let (bytes, rows) = (frame.bytes_of(span), span.rows as usize);
                if frame.gorilla == self.gorilla {
                    self.push_encoded(bytes, rows);
                    continue;
                }
                let mut packed = None;
                self.push_with(|out| {
                    packed = pack_times(bytes, out);
                    rows
                });
                if packed.is_none() {
                    self.truncate(0);
                    return None;
                }
            }
        }
        self.finish_for(frames)
    }

    fn finish_for(&mut self, frames: &[Frame]) -> Option<Frame> {
        let (last, symbol_count) = (frames.last()?, frames.iter().map(Frame::symbol_count).max()?);
        Some(Frame { role: last.role, ..self.finish(last.epoch(), symbol_count) })
    }
}
