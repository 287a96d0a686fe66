//! The body of one message: the blocks of some frames, one behind the other, with their times packed.
//!
//! The frames stay where they are. A link copies every byte anyway, and a second copy of wide rows
//! would make its thread slower than their producer.

use std::ops::Range;

use qwp_protocol::{Flags, encode, find_times};

use super::{Epoch, Frame};

/// Frames of one epoch, of which only the last may be part of a transaction.
#[derive(Debug, Default)]
pub(crate) struct Chain {
    frames: Vec<Frame>,
    gorilla: bool,
    patches: Vec<Patch>,
    times: Vec<u8>,
}

/// The `plain` bytes of a frame's body, and the `packed` times that go in their place.
#[derive(Debug)]
struct Patch {
    frame: usize,
    plain: Range<usize>,
    packed: Range<usize>,
}

impl Chain {
    /// One frame, with its times packed if that pays and it then still takes at most `limit` bytes.
    pub fn of(frame: Frame, limit: usize) -> Self {
        let packed = frame.has_times_to_pack().then(|| Self::join(vec![frame.clone()], limit));
        let as_it_is = || Self { gorilla: frame.gorilla, frames: vec![frame], ..Self::default() };
        packed.flatten().unwrap_or_else(as_it_is)
    }

    /// `None` unless it makes a message of at most `limit` bytes. Times that cannot be packed take
    /// more room than before.
    pub fn join(frames: Vec<Frame>, limit: usize) -> Option<Self> {
        let gorilla = frames.iter().any(|frame| frame.gorilla || frame.has_times_to_pack());
        let (mut patches, mut times) = (Vec::new(), Vec::new());
        for (index, frame) in
            frames.iter().enumerate().filter(|(_, frame)| frame.gorilla != gorilla)
        {
            for span in frame.spans() {
                let (block, offset) = (frame.bytes_of(span), span.start - frame.part.bytes.start);
                find_times(block, |values| {
                    let (plain, start) = (offset + values.start..offset + values.end, times.len());
                    encode::packed_times(&mut times, &block[values]);
                    patches.push(Patch { frame: index, plain, packed: start..times.len() });
                })?;
            }
        }
        let chain = Self { frames, gorilla, patches, times };
        (chain.len() + Frame::OVERHEAD <= limit).then_some(chain)
    }

    /// Its bytes.
    pub fn len(&self) -> usize {
        let bodies: usize = self.frames.iter().map(Frame::len).sum();
        let replaced: usize = self.patches.iter().map(|patch| patch.plain.len()).sum();
        bodies - replaced + self.times.len()
    }

    /// Gives `write` its bytes, in order.
    pub fn write(&self, mut write: impl FnMut(&[u8])) {
        let mut patches = self.patches.iter().peekable();
        for (index, frame) in self.frames.iter().enumerate() {
            let (body, mut written) = (frame.body(), 0);
            while let Some(patch) = patches.next_if(|patch| patch.frame == index) {
                write(&body[written..patch.plain.start]);
                write(&self.times[patch.packed.clone()]);
                written = patch.plain.end;
            }
            write(&body[written..]);
        }
    }

    pub fn flags(&self) -> Flags {
        let defer_commit = self.frames.last().is_some_and(|last| last.role.defers());
        Flags { defer_commit, gorilla: self.gorilla, delta_dictionary: true }
    }

    pub fn block_count(&self) -> u16 {
        self.frames.iter().map(Frame::block_count).sum()
    }

    /// The epoch of its symbol ids and how many of them a connection must know, if it has any.
    pub fn symbols(&self) -> Option<(&Epoch, u32)> {
        let frame = self.frames.iter().max_by_key(|frame| frame.symbol_count)?;
        (frame.symbol_count > 0).then(|| (frame.epoch(), frame.symbol_count))
    }
}

impl Frame {
    fn has_times_to_pack(&self) -> bool {
        !self.gorilla && Self::is_worth_packing(self.rows as usize, self.spans().len())
    }
}
