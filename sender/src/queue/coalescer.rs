//! Decides when a producer wakes the I/O thread, which costs as much as writing a hundred rows.
//!
//! After a frame the thread only naps, and later frames wait for an ack or for the end of the nap.
//! They wake it sooner by Nagle's rule: if someone waits for them, if enough have gathered, or if
//! the link is idle. A link that streams does not count as idle between two messages.

use std::time::{Duration, Instant};

/// The shortest time that a thread can ask to sleep on its sockets.
const NAP: Duration = Duration::from_millis(1);
/// A link streams after a large frame or this many small ones in one turn, and for this many naps.
/// That covers default flushes down to 150,000 rows a second, where to wake for each costs little.
const STREAM: u8 = 8;
/// Most of one write to the socket.
const ENOUGH: usize = 192 << 10;

#[derive(Debug, Default)]
pub(super) struct WakeCoalescer {
    sleep: Option<Sleep>,
    naps_left: u8,
    /// The flushes since the thread last woke, their bytes, and whether any is waited for.
    flushes: u8,
    bytes: usize,
    is_awaited: bool,
    /// Until then someone spins for an ack, so the thread does not sleep at all.
    pub spin_ends: Option<Instant>,
}

#[derive(Debug, PartialEq)]
enum Sleep {
    Deep,
    Nap,
}

impl WakeCoalescer {
    /// Notes a flush of `bytes`, and says whether to wake the thread.
    pub fn must_wake_for_flush(&mut self, bytes: usize, is_small: bool, awaits_ack: bool) -> bool {
        self.flushes = self.flushes.saturating_add(1);
        self.bytes += bytes;
        let streams = !is_small || self.flushes >= STREAM;
        self.naps_left = self.naps_left.max(if streams { STREAM } else { 1 });
        let is_due = self.is_due(awaits_ack);
        self.sleep.take_if(|sleep| is_due || *sleep == Sleep::Deep).is_some()
    }

    /// Says whether to wake the thread for someone who now waits on it.
    pub fn must_wake_for_waiter(&mut self) -> bool {
        self.is_awaited |= self.flushes > 0;
        self.sleep.take_if(|_| self.is_awaited).is_some()
    }

    /// Returns when the thread must wake by itself, if it must. `has_news` says whether there are
    /// frames that it has not seen.
    pub fn fall_asleep(
        &mut self,
        has_news: bool,
        awaits_ack: bool,
        now: Instant,
    ) -> Option<Instant> {
        if has_news && (self.is_due(awaits_ack) || self.naps_left == 0) {
            return Some(now);
        } else if !has_news {
            self.wake_up();
        }
        let naps = self.naps_left > 0;
        self.naps_left -= u8::from(naps);
        self.sleep = Some(if naps { Sleep::Nap } else { Sleep::Deep });
        naps.then(|| now + NAP)
    }

    pub fn wake_up(&mut self) {
        *self = Self { naps_left: self.naps_left, spin_ends: self.spin_ends, ..Self::default() };
    }

    fn is_due(&self, awaits_ack: bool) -> bool {
        let is_idle = !awaits_ack && self.naps_left <= 1;
        self.is_awaited || self.bytes >= ENOUGH || is_idle
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It has sent one frame, and naps.
    fn napping(is_small: bool, now: Instant) -> WakeCoalescer {
        let mut coalescer = WakeCoalescer::default();
        assert_eq!(coalescer.fall_asleep(false, false, now), None);
        assert!(coalescer.must_wake_for_flush(100, is_small, false));
        assert_eq!(coalescer.fall_asleep(false, true, now), Some(now + NAP));
        coalescer
    }

    #[test]
    fn large_frames_wait_for_a_nap_until_there_are_enough() {
        let mut coalescer = napping(false, Instant::now());
        assert!(!coalescer.must_wake_for_flush(ENOUGH / 2, false, false));
        assert!(coalescer.must_wake_for_flush(ENOUGH / 2, false, true));
        assert!(!coalescer.must_wake_for_flush(ENOUGH, false, true), "it is awake already");
    }

    #[test]
    fn a_small_frame_waits_only_behind_another_and_not_if_it_is_waited_for() {
        let now = Instant::now();
        assert!(napping(true, now).must_wake_for_flush(100, true, false));
        let mut coalescer = napping(true, now);
        assert!(!coalescer.must_wake_for_waiter(), "nothing has gathered");
        assert!(!coalescer.must_wake_for_flush(100, true, true));
        assert!(coalescer.must_wake_for_waiter());
    }

    #[test]
    fn a_run_of_small_frames_streams() {
        let now = Instant::now();
        for (flushes, must_wake) in [(STREAM - 1, true), (STREAM, false)] {
            let mut coalescer = napping(true, now);
            assert!((0..flushes).all(|_| !coalescer.must_wake_for_flush(100, true, true)));
            coalescer.wake_up();
            coalescer.fall_asleep(false, false, now);
            assert_eq!(coalescer.must_wake_for_flush(100, true, false), must_wake);
        }
    }

    #[test]
    fn an_idle_thread_sleeps_deeply_again() {
        let now = Instant::now();
        for (is_small, naps) in [(true, 1), (false, STREAM)] {
            let mut coalescer = napping(is_small, now);
            let more = std::iter::from_fn(|| coalescer.fall_asleep(false, true, now)).count();
            assert_eq!(1 + more, usize::from(naps));
            assert!(coalescer.must_wake_for_flush(100, is_small, true));
        }
    }

    #[test]
    fn a_frame_that_comes_while_the_thread_is_awake_waits_no_longer_than_otherwise() {
        let now = Instant::now();
        for (is_awaited, awaits_ack, wakes) in
            [(false, true, now + NAP), (true, true, now), (false, false, now)]
        {
            let mut coalescer = napping(true, now);
            coalescer.wake_up();
            assert!(!coalescer.must_wake_for_flush(100, true, true));
            assert!(!(is_awaited && coalescer.must_wake_for_waiter()));
            assert_eq!(coalescer.fall_asleep(true, awaits_ack, now), Some(wakes));
        }
    }
}
