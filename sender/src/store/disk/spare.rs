//! A delivered segment, kept to become the next one.
//!
//! Overwriting a file that the system has cached is about four times as fast as growing a new one.
//! The old records in it are harmless, as their salt is not that of its new name.

use std::sync::atomic::{AtomicBool, Ordering};

use super::dir::Dir;
use super::segment::Segment;
use crate::error::Error;

pub(crate) const NAME: &str = "spare";

/// The I/O thread adds a spare only while there is none, and only the writer takes it, so neither
/// needs a lock.
pub(super) struct Spare {
    dir: Dir,
    is_present: AtomicBool,
}

impl Spare {
    pub fn new(dir: Dir) -> Self {
        Self { dir, is_present: false.into() }
    }

    pub fn is_present(&self) -> bool {
        self.is_present.load(Ordering::Acquire)
    }

    /// Keeps `segment` if there is no spare, and deletes it otherwise.
    pub fn keep_or_delete(&self, segment: &Segment) -> Result<(), Error> {
        if self.is_present() || self.dir.rename(&segment.name(), NAME).is_err() {
            return self.dir.remove(&segment.name());
        }
        self.is_present.store(true, Ordering::Release);
        Ok(())
    }

    /// Gives the spare the name of `segment`. If that fails, the segment starts as a new file.
    pub fn reuse_as(&self, segment: &Segment) {
        let _ = self.dir.rename(NAME, &segment.name());
        self.is_present.store(false, Ordering::Release);
    }

    /// Must not run during an append, which may be renaming the spare.
    pub fn delete(&self) -> Result<(), Error> {
        self.is_present.store(false, Ordering::Release);
        self.dir.remove(NAME)
    }
}
