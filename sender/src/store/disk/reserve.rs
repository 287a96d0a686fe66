//! Disk space that is held back from flushes, so that a full spool can still drain.
//!
//! The space is the length of the lock file. So it outlasts a restart, needs no file of its own, and
//! is only ever changed through the descriptor that proves who owns the slot.

use std::io;

use super::dir::NamedFile;
use crate::config::QueueSettings;
use crate::error::{Error, ErrorKind};

const MIB: u64 = 1 << 20;
/// File systems hand out space in blocks of about this size.
const BLOCK: u64 = 4096;

/// The least that is given up at a time for a dead letter or a checkpoint.
pub(super) const STEP: u64 = MIB / 4;

/// The sizes of a reserve. Its methods take the lock file that holds it.
pub(super) struct Reserve {
    len: u64,
    /// A segment is freed only when all of it is set aside, and may be nearly twice its set size.
    /// So two segments are for dead letters, and a third is for a commit.
    full_len: u64,
}

impl Reserve {
    pub fn of(file: &mut NamedFile, queue: &QueueSettings) -> Result<Self, Error> {
        let segment_bytes = (queue.segment_bytes as u64).min(queue.max_bytes).min(64 * MIB);
        Ok(Self { len: file.len()?, full_len: 3 * segment_bytes + MIB })
    }

    /// Takes note that the reserve is now in another file.
    pub fn measure(&mut self, file: &mut NamedFile) -> Result<(), Error> {
        file.len().map(|len| self.len = len)
    }

    /// The least reserve for a queue of `queued` bytes. A short queue needs less than the full
    /// size, which lets a small disk be shared between the two.
    pub fn needed_for(&self, queued: u64) -> u64 {
        self.full_len.min(queued.saturating_mul(2))
    }

    /// The part of that which even a commit must leave, since its transaction may yet be refused.
    pub fn needed_for_letters(&self, queued: u64) -> u64 {
        (self.full_len / 3 * 2).min(queued)
    }

    /// Grows to the full size or, failing that, to what a queue of `queued` bytes needs.
    pub fn refill(&mut self, file: &mut NamedFile, queued: u64) {
        if self.grow_to(file, self.full_len).is_err() {
            self.top_up(file, queued);
        }
    }

    /// Grows as near as it can to what a queue of `queued` bytes needs.
    pub fn top_up(&mut self, file: &mut NamedFile, queued: u64) {
        let mut step = u64::MAX;
        while step >= BLOCK && self.len < self.needed_for(queued) {
            step = step.min(self.needed_for(queued) - self.len);
            // The next flush tries again, and reports a failure.
            if self.grow_to(file, self.len + step).is_err() {
                step /= 2;
            }
        }
    }

    /// Makes no system call if the reserve is that large already.
    pub fn grow_to(&mut self, file: &mut NamedFile, len: u64) -> Result<(), Error> {
        if len <= self.len {
            return Ok(());
        }
        let Err(error) = file.allocate(self.len, len - self.len) else {
            self.len = len;
            return Ok(());
        };
        file.truncate(self.len)?;
        let cause = error.get_ref().and_then(|cause| cause.downcast_ref::<io::Error>());
        if cause.is_some_and(|cause| cause.kind() == io::ErrorKind::FileTooLarge) {
            // A limit on the size of one file says nothing about the room for others.
            self.full_len = self.len;
            return Ok(());
        }
        Err(match error.kind() {
            ErrorKind::DiskFull => error.restated(ErrorKind::DiskFull, |cause| {
                format!("the disk has no room beside the spool's reserve: {cause}")
            }),
            _ => error,
        })
    }

    /// Frees up to `bytes`, but keeps `floor`. Says whether it freed any.
    pub fn give_up(&mut self, file: &mut NamedFile, bytes: u64, floor: u64) -> Result<bool, Error> {
        let len = self.len.saturating_sub(bytes).max(floor);
        if len >= self.len {
            return Ok(false);
        }
        file.truncate(len)?;
        self.len = len;
        Ok(true)
    }
}
