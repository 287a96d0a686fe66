//! The store without a disk.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::frames::Frames;
use super::{Store, Stored, heap};
use crate::error::{Error, ErrorKind};
use crate::frame::{Frame, Pack};
use crate::sync::{Padded, lock};

/// The memory of a backlog of this size is given back, once the queue has stayed short for a while.
const BACKLOG: u64 = 8 << 20;
const SHORT_FOR: Duration = Duration::from_secs(1);

/// The I/O thread has frames of its own, so that it seldom meets a producer at a lock.
#[derive(Debug, Default)]
pub(crate) struct Memory {
    appended: Padded<Mutex<Frames>>,
    taken: Padded<Mutex<Taken>>,
    /// All the bytes that have ever been charged, and released. Each has one thread to write it.
    charged: Padded<AtomicU64>,
    released: Padded<AtomicU64>,
}

#[derive(Debug, Default)]
struct Taken {
    frames: Frames,
    /// The most bytes since memory was last given back.
    peak: u64,
    trim_at: Option<Instant>,
}

impl Memory {
    /// The I/O thread's frames, with all that there are before `end`.
    fn taken_until(&self, end: u64) -> MutexGuard<'_, Taken> {
        let mut taken = lock(&self.taken);
        while taken.frames.positions().end < end {
            let Some(pack) = lock(&self.appended).pop_before(u64::MAX) else { break };
            taken.frames.push_pack(pack);
        }
        taken
    }
}

impl Store for Memory {
    fn append(&self, frames: &[Frame], mut symbol_bytes: u64) -> Result<(), Error> {
        let mut appended = lock(&self.appended);
        for frame in frames {
            let charge = frame.footprint() + std::mem::take(&mut symbol_bytes);
            self.charged.store(self.charged.load(Ordering::Relaxed) + charge, Ordering::Relaxed);
            appended.push(frame, charge);
        }
        Ok(())
    }

    fn load(&self, position: u64) -> Result<Stored, Error> {
        let frame = self.taken_until(position + 1).frames.get(position);
        let missing = || Error::new(ErrorKind::Closed, "the frame is no longer queued");
        frame.map(Stored::Frame).ok_or_else(missing)
    }

    fn load_loose(&self, positions: Range<u64>) -> Option<Pack> {
        self.taken_until(positions.start + 1).frames.get_loose(positions)
    }

    fn release(&self, mark: u64) {
        let mut taken = self.taken_until(mark);
        let released = std::iter::from_fn(|| taken.frames.pop_before(mark));
        let released = released.map(|pack| pack.charge()).sum();
        if released > 0 {
            taken.peak = taken.peak.max(self.bytes());
            self.released.fetch_add(released, Ordering::Relaxed);
        }
    }

    fn bytes(&self) -> u64 {
        let released = self.released.load(Ordering::Relaxed);
        self.charged.load(Ordering::Relaxed).saturating_sub(released)
    }

    fn maintain(&self, now: Instant) -> Option<Instant> {
        let mut taken = lock(&self.taken);
        let has_drained = taken.peak >= BACKLOG && self.bytes() < taken.peak / 8;
        taken.trim_at = has_drained.then(|| taken.trim_at.unwrap_or(now + SHORT_FOR));
        if taken.trim_at.take_if(|&mut at| at <= now).is_none() {
            return taken.trim_at;
        }
        taken.frames.shrink_to_fit();
        lock(&self.appended).shrink_to_fit();
        taken.peak = self.bytes();
        drop(taken);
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
        assert_eq!(store.maintain(now + 2 * SHORT_FOR), None, "an idle sender is not woken again");
    }
}
