//! The store without a disk.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::{Store, Stored, heap};
use crate::error::{Error, ErrorKind};
use crate::frame::Frame;
use crate::sync::lock;

/// The memory of a backlog of this size is given back, once the queue has stayed short for a while.
const BACKLOG: u64 = 8 << 20;
const SHORT_FOR: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct Memory(Mutex<Frames>);

#[derive(Debug, Default)]
struct Frames {
    /// The position of the first frame.
    mark: u64,
    /// Each frame, with the bytes that it is charged.
    frames: VecDeque<(Frame, u64)>,
    bytes: u64,
    /// The most bytes since memory was last given back.
    peak: u64,
    trim_at: Option<Instant>,
}

impl Store for Memory {
    fn append(&self, frames: &[Frame], mut symbol_bytes: u64) -> Result<(), Error> {
        let mut held = lock(&self.0);
        for frame in frames {
            let charge = frame.footprint() + std::mem::take(&mut symbol_bytes);
            held.bytes += charge;
            held.frames.push_back((frame.clone(), charge));
        }
        held.peak = held.peak.max(held.bytes);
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

    fn maintain(&self, now: Instant) -> Option<Instant> {
        let mut held = lock(&self.0);
        let has_drained = held.peak >= BACKLOG && held.bytes < held.peak / 8;
        held.trim_at = has_drained.then(|| held.trim_at.unwrap_or(now + SHORT_FOR));
        if held.trim_at.take_if(|&mut at| at <= now).is_none() {
            return held.trim_at;
        }
        held.frames.shrink_to_fit();
        held.peak = held.bytes;
        drop(held);
        heap::trim();
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backlog_gives_its_memory_back_once_it_has_stayed_drained() {
        let (store, now) = (Memory::default(), Instant::now());
        let count = 2 * BACKLOG / Frame::default().footprint();
        store.append(&vec![Frame::default(); count as usize], 0).unwrap();
        assert_eq!(store.maintain(now), None);
        store.release(count);
        assert_eq!(store.maintain(now), Some(now + SHORT_FOR));
        assert_eq!(store.maintain(now + SHORT_FOR), None);
        assert_eq!(lock(&store.0).frames.capacity(), 0);
        assert_eq!(store.maintain(now + 2 * SHORT_FOR), None, "an idle sender is not woken again");
    }
}
