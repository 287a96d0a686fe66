//! Decides when a producer wakes the I/O thread.
//!
//! Waking a thread costs as much as writing a hundred rows. So while a sender streams, the I/O
//! thread only naps, and frames wait for it: until it wakes for an ack, until enough have gathered,
//! until someone waits for them, or for a millisecond. A sender streams if its frames are large, or
//! come faster than a thread can wake. Any other frame, whose sender must care more for latency,
//! wakes it.

use std::time::{Duration, Instant};

const NAP: Duration = Duration::from_millis(1);
/// For this long after a large frame, one nap follows another.
const LARGE_FRAME_GAP: Duration = Duration::from_millis(8);
const LARGE_FRAME: usize = 8 << 10;
/// This many small frames make a burst, if each comes within `BURST_GAP` of the last.
const BURST: u32 = 8;
const BURST_GAP: Duration = Duration::from_micros(50);
const ENOUGH: usize = 192 << 10;

#[derive(Debug, Default)]
pub(super) struct WakeCoalescer {
    sleep: Option<Sleep>,
    /// The bytes of the frames since the thread last woke.
    gathered: usize,
    /// Whether any of those must not wait for a nap.
    is_urgent: bool,
    last_frame: Option<Instant>,
    /// The frames in the present burst.
    burst: u32,
    naps_end: Option<Instant>,
    /// Until then someone spins for an ack, so the thread does not sleep at all.
    pub spin_ends: Option<Instant>,
}

#[derive(Debug, PartialEq)]
enum Sleep {
    Deep,
    Nap,
}

impl WakeCoalescer {
    /// Notes a frame of `bytes`, and says whether to wake the thread.
    pub fn must_wake_for_frame(&mut self, bytes: usize, now: Instant) -> bool {
        let is_close = self.last_frame.replace(now).is_some_and(|last| now < last + BURST_GAP);
        self.burst = if is_close { BURST.min(self.burst + 1) } else { 1 };
        let streams = bytes >= LARGE_FRAME || self.burst == BURST;
        if streams {
            let gap = if bytes >= LARGE_FRAME { LARGE_FRAME_GAP } else { NAP };
            self.naps_end = self.naps_end.max(Some(now + gap));
        }
        // An empty frame counts too.
        self.gathered += bytes.max(1);
        self.is_urgent |= !streams || self.gathered >= ENOUGH;
        self.sleep.take_if(|sleep| self.is_urgent || *sleep == Sleep::Deep).is_some()
    }

    /// Says whether to wake the thread for someone who now waits on it.
    pub fn must_wake_for_waiter(&mut self) -> bool {
        self.is_urgent |= self.gathered > 0;
        self.sleep.take_if(|_| self.is_urgent).is_some()
    }

    /// Returns when the thread must wake by itself, if it must. `has_news` says whether there are
    /// frames that it has not seen.
    pub fn fall_asleep(&mut self, has_news: bool, now: Instant) -> Option<Instant> {
        let naps = self.naps_end > Some(now);
        if has_news && (self.is_urgent || !naps) {
            return Some(now);
        } else if !has_news {
            (self.gathered, self.is_urgent) = (0, false);
        }
        self.sleep = Some(if naps { Sleep::Nap } else { Sleep::Deep });
        naps.then(|| now + NAP)
    }

    pub fn wake_up(&mut self) {
        (self.sleep, self.gathered, self.is_urgent) = (None, 0, false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn napping(now: Instant) -> WakeCoalescer {
        let mut coalescer = WakeCoalescer::default();
        assert_eq!(coalescer.fall_asleep(false, now), None);
        assert!(coalescer.must_wake_for_frame(LARGE_FRAME, now));
        assert_eq!(coalescer.fall_asleep(false, now), Some(now + NAP));
        coalescer
    }

    #[test]
    fn large_frames_wait_for_a_nap_until_there_are_enough() {
        let now = Instant::now();
        let mut coalescer = napping(now);
        assert!(!coalescer.must_wake_for_frame(ENOUGH / 2, now));
        assert!(coalescer.must_wake_for_frame(ENOUGH / 2, now));
        assert!(!coalescer.must_wake_for_frame(ENOUGH, now), "it is awake already");
    }

    #[test]
    fn a_small_frame_or_a_waiter_ends_a_nap() {
        let now = Instant::now();
        assert!(napping(now).must_wake_for_frame(100, now));
        let mut coalescer = napping(now);
        assert!(!coalescer.must_wake_for_waiter(), "nothing has gathered");
        assert!(!coalescer.must_wake_for_frame(LARGE_FRAME, now));
        assert!(coalescer.must_wake_for_waiter());
    }

    #[test]
    fn an_idle_thread_sleeps_deeply_again() {
        let now = Instant::now();
        let mut coalescer = napping(now);
        assert_eq!(coalescer.fall_asleep(false, now + NAP), Some(now + 2 * NAP));
        assert_eq!(coalescer.fall_asleep(false, now + LARGE_FRAME_GAP), None);
        assert!(coalescer.must_wake_for_frame(LARGE_FRAME, now));
    }

    #[test]
    fn a_frame_that_comes_while_the_thread_is_awake_waits_no_longer_than_otherwise() {
        let now = Instant::now();
        for (bytes, is_awaited, wakes) in
            [(LARGE_FRAME, false, now + NAP), (LARGE_FRAME, true, now), (100, false, now)]
        {
            let mut coalescer = napping(now);
            coalescer.wake_up();
            assert!(!coalescer.must_wake_for_frame(bytes, now));
            assert!(!(is_awaited && coalescer.must_wake_for_waiter()));
            assert_eq!(coalescer.fall_asleep(true, now), Some(wakes));
        }
    }

    #[test]
    fn small_frames_wait_only_in_a_burst() {
        let wakes = |gap: Duration| {
            let (mut coalescer, start) = (WakeCoalescer::default(), Instant::now());
            let must_wake = |&frame: &u32| {
                coalescer.fall_asleep(false, start + gap * frame);
                coalescer.must_wake_for_frame(100, start + gap * frame)
            };
            (0..100).filter(must_wake).count()
        };
        assert_eq!([wakes(BURST_GAP), wakes(BURST_GAP / 2)], [100, BURST as usize]);
    }
}
