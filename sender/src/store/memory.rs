//! The store without a disk.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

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
    appended: Padded<Mutex<VecDeque<Appended>>>,
    taken: Padded<Mutex<Taken>>,
    /// All the bytes that have ever been charged, and released. Each has one thread to write it.
    charged: Padded<AtomicU64>,
    released: Padded<AtomicU64>,
}

#[derive(Debug)]
enum Appended {
    Large(Frame, u64),
    Small(Pack),
}

#[derive(Debug, Default)]
struct Taken {
    /// The position of the first frame.
    mark: u64,
    /// Each frame, with the bytes that it is charged.
    frames: VecDeque<(Frame, u64)>,
    /// The most bytes since memory was last given back.
    peak: u64,
    trim_at: Option<Instant>,
}

impl Memory {
    /// The I/O thread's frames, with all that there are before `end`.
    fn taken_until(&self, end: u64) -> MutexGuard<'_, Taken> {
        let mut taken = lock(&self.taken);
        let Taken { mark, frames, .. } = &mut *taken;
        while *mark + (frames.len() as u64) < end {
            let next = lock(&self.appended).pop_front();
            match next {
                Some(Appended::Large(frame, charge)) => frames.push_back((frame, charge)),
                Some(Appended::Small(pack)) => frames.extend(pack.unpack()),
                None => break,
            }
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
            match appended.back_mut() {
                _ if !frame.is_small() => {
                    appended.push_back(Appended::Large(frame.clone(), charge))
                }
                Some(Appended::Small(pack)) if pack.takes(frame) => pack.push(frame, charge),
                last => {
                    let mut pack = match last {
                        Some(Appended::Small(full)) => full.successor(frame.epoch()),
                        _ => Pack::new(frame.epoch()),
                    };
                    pack.push(frame, charge);
                    appended.push_back(Appended::Small(pack));
                }
            }
        }
        Ok(())
    }

    fn load(&self, position: u64) -> Result<Stored, Error> {
        let taken = self.taken_until(position + 1);
        let frame =
            position.checked_sub(taken.mark).and_then(|index| taken.frames.get(index as usize));
        let missing = || Error::new(ErrorKind::Closed, "the frame is no longer queued");
        frame.map(|(frame, _)| Stored::Frame(frame.clone())).ok_or_else(missing)
    }

    fn release(&self, mark: u64) {
        let mut taken = self.taken_until(mark);
        let count = taken.frames.len().min(mark.saturating_sub(taken.mark) as usize);
        if count > 0 {
            let released = taken.frames.drain(..count).map(|(_, charge)| charge).sum();
            taken.mark += count as u64;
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
        assert_eq!(lock(&store.taken).frames.capacity(), 0);
        assert_eq!(store.maintain(now + 2 * SHORT_FOR), None, "an idle sender is not woken again");
    }
}
