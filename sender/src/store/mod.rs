//! Where queued frames are kept: in memory or in the spool.

pub(crate) mod disk;
mod frames;
mod heap;
mod memory;
mod unsettled;

use std::ops::Range;
use std::time::Instant;

pub(crate) use memory::Memory;
pub(crate) use unsettled::{Extent, Unsettled, load_unsettled};

use crate::error::Error;
use crate::frame::{Frame, Pack};
use crate::status::DeadLetter;

/// Frames by position. Positions count frames, and rise by one with each.
///
/// One pusher at a time calls `append`. The I/O thread calls the rest, at the same time as
/// it does. `bytes` is called from anywhere and must not wait for a disk.
pub(crate) trait Store: Send + Sync {
    /// Adds all of `frames` at the tail or, on an error, none. `symbol_bytes` is the memory that
    /// their new symbols hold in their epochs.
    fn append(&self, frames: &[Frame], symbol_bytes: u64) -> Result<(), Error>;

    /// What is at `position`. Positions are asked for in order, each until it succeeds, but the
    /// order may start again from any that was loaded and is not released. An error is one
    /// that may pass, such as a lack of descriptors.
    fn load(&self, position: u64) -> Result<Stored, Error>;

    /// Loads the first of `positions` at once, if at least two are in memory, packed together, and
    /// have rows that belong to no group or transaction.
    fn load_loose(&self, positions: Range<u64>) -> Option<Pack>;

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

    /// What has gone wrong since the last call. The caller reports it, under no lock: a logger may
    /// write to this very sender.
    fn take_faults(&self) -> Vec<Error> {
        Vec::new()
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
