//! Makes one frame of small ones that have waited together. Each message is a commit at the server,
//! and each block costs it time too.

use std::ops::Range;

use qwp_protocol::Merger;

use super::{Epoch, Frame, FrameBuilder, Pack};

/// Frames with dictionaries of their own need a new one. With this much text from each, it stays
/// well within an epoch's budget.
const MOST_COPIED_TEXT: usize = 16 << 10;

/// Frames without groups that were packed together, and one frame of all their rows.
#[derive(Debug)]
pub(crate) struct Bundle {
    pub members: Pack,
    pub merged: Frame,
    /// For each merged block, the members from the first that has rows in it to the last.
    sources: Vec<Range<usize>>,
}

impl Bundle {
    /// The table of each merged block, and the indices of the members that its rows lie among.
    pub fn tables(&self) -> impl Iterator<Item = (&str, Range<usize>)> {
        self.merged.tables().map(|(table, _)| table).zip(self.sources.iter().cloned())
    }
}

impl Frame {
    /// Whether it may share a message at all. A chain has no place for creations.
    pub fn is_joinable(&self) -> bool {
        self.is_small() || !self.needs_creations()
    }

    /// Whether `next` can follow it in one message: merged if both are small, and else in a
    /// [`Chain`](super::Chain).
    pub fn joins_with(&self, next: &Self) -> bool {
        let has_few_symbols = |frame: &Self| frame.epoch().read().text_len() < MOST_COPIED_TEXT;
        let is_same_epoch = self.epoch().is(next.epoch());
        if self.is_small() {
            next.is_small() && (is_same_epoch || (has_few_symbols(self) && has_few_symbols(next)))
        } else {
            !next.is_small() && is_same_epoch
        }
    }
}

impl FrameBuilder {
    /// The rows of small `frames` for a link, which knows nothing of their groups.
    pub fn merge(&mut self, frames: &[Frame]) -> Option<Frame> {
        let first = frames.first()?;
        if !frames.iter().all(|frame| frame.epoch().is(first.epoch())) {
            // Each frame that is read from a disk has a dictionary of its own.
            let ungrouped = frames.iter().map(|frame| Frame { runs: None, ..frame.clone() });
            return self.merge(&[Frame::join_detached(&Vec::from_iter(ungrouped))?]);
        }
        let mut merger = Merger::default();
        for frame in frames {
            for span in frame.spans() {
                merger.push(frame.bytes_of(span), frame.gorilla)?;
            }
        }
        let symbol_count = frames.iter().map(Frame::symbol_count).max()?;
        Some(self.finish_merged(&merger, first.epoch(), symbol_count))
    }

    /// Like [`Self::merge`], for frames that share a pack.
    pub fn bundle(&mut self, members: Pack) -> Option<Bundle> {
        let (mut merger, mut sources) = (Merger::default(), Vec::<Range<usize>>::new());
        for (bytes, member, gorilla) in members.blocks() {
            match sources.get_mut(merger.push(bytes, gorilla)?) {
                Some(source) => source.end = member + 1,
                None => sources.push(member..member + 1),
            }
        }
        let merged = self.finish_merged(&merger, members.epoch(), members.symbol_count());
        Some(Bundle { members, merged, sources })
    }

    fn finish_merged(&mut self, merger: &Merger<'_>, epoch: &Epoch, symbol_count: u32) -> Frame {
        merger.blocks().for_each(|block| self.push(block));
        self.finish(epoch, symbol_count)
    }
}
