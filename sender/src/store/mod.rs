//! Where queued frames are kept: in memory or in the spool.

pub(crate) mod disk;
mod heap;
mod memory;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Instant;

pub(crate) use memory::Memory;

use crate::error::Error;
use crate::frame::Frame;
use crate::status::DeadLetter;

/// Frames by position. Positions count frames, and rise by one with each.
///
/// Producers call `append`, one at a time. The I/O thread calls the rest, at the same time as
/// they do. `bytes` is called from anywhere and must not wait for a disk.
pub(crate) trait Store: Send + Sync {
    /// Adds all of `frames` at the tail or, on an error, none. `symbol_bytes` is the memory that
    /// their new symbols hold in their epochs.
    fn append(&self, frames: &[Frame], symbol_bytes: u64) -> Result<(), Error>;

    /// Like `append`, for rows that the open transaction's commit is about to follow. They may use
    /// the space that is kept for ending a transaction, as the commit itself does.
    fn append_before_commit(&self, frames: &[Frame], symbol_bytes: u64) -> Result<(), Error> {
        self.append(frames, symbol_bytes)
    }

    /// What is at `position`. Positions are asked for in order, each until it succeeds, but the
    /// order may start again from any that was loaded and is not released. An error is one
    /// that may pass, such as a lack of descriptors.
    fn load(&self, position: u64) -> Result<Stored, Error>;

    /// Everything before `mark` is acked or set aside, and need not be kept.
    fn release(&self, mark: u64);

    /// The bytes that count against `sf_max_total_bytes`: those of the frames not yet released.
    fn bytes(&self) -> u64;

    /// Keeps a dead letter, if this store has a place for them, so that it is on disk before a
    /// later `release` is. An error halts delivery with the rows still queued. On a full disk the
    /// room for it comes from what is released, so a long run of letters must release as it goes.
    fn keep(&self, _letter: &DeadLetter) -> Result<(), Error> {
        Ok(())
    }

    /// Does what has fallen due, such as a periodic sync, and says when to call again. It is also
    /// called after each round of appends and releases.
    fn maintain(&self, _now: Instant) -> Option<Instant> {
        None
    }

    /// Something that has happened to the store since the last call, for the event handler.
    fn take_fault(&self) -> Option<Error> {
        None
    }

    /// How many of the unreleased rows a later sender would not find, since their files are gone.
    fn rows_missing(&self) -> u64 {
        0
    }

    /// Notes that of the unreleased rows only these are not settled, and that no more will be. A
    /// store that outlives its sender spares the next one the others.
    fn note_unsettled(&self, _rows: Unsettled) {}

    /// Makes the last bounded writes and frees the slot. Any thread may call it, and more than once.
    /// Afterwards `bytes` and `rows_missing` still answer, and the rest fail or do nothing.
    fn close(&self) -> Result<(), Error> {
        Ok(())
    }
}

/// What a store holds at a position.
#[derive(Debug)]
pub(crate) enum Stored {
    Frame(Frame),
    /// This position and those after it, `positions` in all, can never be read.
    Lost {
        positions: u64,
        rows: u64,
        reason: String,
    },
    /// An earlier sender has settled this position and those after it, `positions` in all.
    Settled {
        positions: u64,
    },
}

/// The rows that a session leaves when it stops.
#[derive(Debug, Default)]
pub(crate) struct Unsettled {
    /// The positions of which all is left, in order.
    pub whole: Vec<Range<u64>>,
    /// For other positions, the pieces that are left, in order.
    pub pieces: BTreeMap<u64, Vec<Frame>>,
}

impl Unsettled {
    /// The pieces that are left of what one `load` gave, or `None` if it is left as it is.
    fn pieces_at(&self, positions: Range<u64>) -> Option<&[Frame]> {
        let next = self.whole.partition_point(|it| it.end <= positions.start);
        let is_whole = self.whole.get(next).is_some_and(|it| it.start < positions.end);
        (!is_whole).then(|| self.pieces.get(&positions.start).map_or(&[][..], Vec::as_slice))
    }
}

/// What a store holds when it opens.
#[derive(Debug, Default)]
pub(crate) struct Backlog {
    /// The first position that is not released.
    pub mark: u64,
    /// The position of the next frame appended.
    pub tail: u64,
    /// The rows in between that are not settled, those that will load as [`Stored::Lost`] included.
    pub rows: u64,
    /// Whether the last frame defers its commit. The queue then appends a frame outside that
    /// transaction, which makes the session set the transaction aside.
    pub open_transaction: bool,
}
