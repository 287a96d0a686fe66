//! The store without a disk.

use std::collections::VecDeque;
use std::sync::Mutex;

use super::{Store, Stored};
use crate::error::{Error, ErrorKind};
use crate::frame::Frame;
use crate::sync::lock;

#[derive(Debug, Default)]
pub(crate) struct Memory(Mutex<Frames>);

#[derive(Debug, Default)]
struct Frames {
    /// The position of the first frame.
    mark: u64,
    /// Each frame, with the bytes that it is charged.
    frames: VecDeque<(Frame, u64)>,
    bytes: u64,
}

impl Store for Memory {
    fn append(&self, frames: &[Frame], mut symbol_bytes: u64) -> Result<(), Error> {
        let mut held = lock(&self.0);
        for frame in frames {
            let charge = frame.footprint() + std::mem::take(&mut symbol_bytes);
            held.bytes += charge;
            held.frames.push_back((frame.clone(), charge));
        }
        Ok(())
    }

    fn load(&self, position: u64) -> Result<Stored, Error> {
        let held = lock(&self.0);
        let frame =
            position.checked_sub(held.mark).and_then(|index| held.frames.get(index as usize));
        let missing = || Error::new(ErrorKind::Closed, "the frame is no longer queued");
        frame.map(|(frame, _)| Stored::Frame(frame.clone())).ok_or_else(missing)
    }

    fn release(&self, mark: u64) {
        let mut held = lock(&self.0);
        while held.mark < mark
            && let Some((_, charge)) = held.frames.pop_front()
        {
            held.mark += 1;
            held.bytes -= charge;
        }
    }

    fn bytes(&self) -> u64 {
        lock(&self.0).bytes
    }
}
