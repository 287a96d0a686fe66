//! Decides when a producer wakes the I/O thread.
//!
//! Waking a thread costs as much as writing a hundred rows. So after a large frame the I/O thread
//! only naps, and further large frames wait for it: until it wakes for an ack, until enough have
//! gathered, until someone waits for them, or for a millisecond. A small frame, whose sender must
//! care more for latency, always wakes it.

use std::time::{Duration, Instant};

const NAP: Duration = Duration::from_millis(1);
const LARGE_FRAME: usize = 8 << 10;
const ENOUGH: usize = 192 << 10;

#[derive(Debug, Default)]
pub(super) struct WakeCoalescer {
    sleep: Option<Sleep>,
    has_seen_large_frame: bool,
    nap_ends: Option<Instant>,
}

#[derive(Debug)]
enum Sleep {
    Deep,
    Nap { gathered: usize },
}

impl WakeCoalescer {
    /// Notes a frame of `bytes`, and says whether to wake the thread.
    pub fn must_wake_for_frame(&mut self, bytes: usize) -> bool {
        self.has_seen_large_frame |= bytes >= LARGE_FRAME;
        match &mut self.sleep {
            Some(Sleep::Nap { gathered }) if bytes >= LARGE_FRAME && *gathered + bytes < ENOUGH => {
                *gathered += bytes;
                false
            }
            sleep => sleep.take().is_some(),
        }
    }

    /// Says whether to wake the thread for someone who now waits on it.
    pub fn must_wake_for_waiter(&mut self) -> bool {
        self.sleep.take_if(|sleep| matches!(sleep, Sleep::Nap { gathered: 1.. })).is_some()
    }

    /// Returns when the thread must wake by itself, if it must.
    pub fn fall_asleep(&mut self, now: Instant) -> Option<Instant> {
        let prolonged = std::mem::take(&mut self.has_seen_large_frame).then(|| now + NAP);
        self.nap_ends = prolonged.or(self.nap_ends).filter(|&end| end > now);
        self.sleep = Some(self.nap_ends.map_or(Sleep::Deep, |_| Sleep::Nap { gathered: 0 }));
        self.nap_ends
    }

    pub fn wake_up(&mut self) {
        self.sleep = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn napping(now: Instant) -> WakeCoalescer {
        let mut coalescer = WakeCoalescer::default();
        assert_eq!(coalescer.fall_asleep(now), None);
        assert!(coalescer.must_wake_for_frame(LARGE_FRAME));
        assert_eq!(coalescer.fall_asleep(now), Some(now + NAP));
        coalescer
    }

    #[test]
    fn large_frames_wait_for_a_nap_until_there_are_enough() {
        let mut coalescer = napping(Instant::now());
        assert!(!coalescer.must_wake_for_frame(ENOUGH / 2));
        assert!(coalescer.must_wake_for_frame(ENOUGH / 2));
        assert!(!coalescer.must_wake_for_frame(ENOUGH), "it is awake already");
    }

    #[test]
    fn a_small_frame_or_a_waiter_ends_a_nap() {
        assert!(napping(Instant::now()).must_wake_for_frame(100));
        let mut coalescer = napping(Instant::now());
        assert!(!coalescer.must_wake_for_waiter(), "nothing has gathered");
        assert!(!coalescer.must_wake_for_frame(LARGE_FRAME));
        assert!(coalescer.must_wake_for_waiter());
    }

    #[test]
    fn an_idle_thread_sleeps_deeply_again() {
        let now = Instant::now();
        let mut coalescer = napping(now);
        assert_eq!(coalescer.fall_asleep(now + NAP), None);
        assert!(coalescer.must_wake_for_frame(LARGE_FRAME));
    }
}
