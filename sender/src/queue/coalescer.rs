//! Decides when a producer wakes the I/O thread, which costs as much as writing hundreds of rows.
//!
//! After a frame the thread only naps, and later frames wait for an ack or for the end of the nap.
//! They wake it sooner by Nagle's rule: if someone waits for them, if enough have gathered, or if
//! the link is idle. A link that streams does not count as idle between two messages, and it
//! does not wake for each ack either.

use std::time::{Duration, Instant};

/// The shortest time that a thread can ask to sleep on its sockets.
const NAP: Duration = Duration::from_millis(1);
/// While a link streams, its turns are this far apart, unless enough gathers sooner.
const DOZE: Duration = Duration::from_micros(200);
/// A link streams after a large frame or this many small ones in one turn, and for this many naps.
/// That covers default flushes down to 150,000 rows a second, where to wake for each costs little.
const STREAM: u8 = 8;
/// One write to the socket. More would have left the caches before it is sent.
const ENOUGH: usize = 256 << 10;

#[derive(Debug, Default)]
pub(super) struct WakeCoalescer {
    sleep: Option<Sleep>,
    naps_left: u8,
    /// The frames since the turn began, with a large one as a stream, their bytes, and whether any is
    /// waited for.
    frames: u8,
    bytes: usize,
    is_awaited: bool,
    doze_ends: Option<Instant>,
    /// Until then someone spins for an ack, so the thread does not sleep at all.
    pub spin_ends: Option<Instant>,
}

/// How the I/O thread sleeps.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Sleep {
    /// On its sockets, until it is woken.
    Deep,
    /// Likewise, until then at most.
    Nap(Instant),
    /// Away from its sockets, until then at most.
    Doze(Instant),
}

impl WakeCoalescer {
    /// Notes a frame of `bytes`, and says whether to wake the thread.
    #[inline(always)]
    pub fn must_wake_for_frame(&mut self, bytes: usize, is_small: bool, awaits_ack: bool) -> bool {
        self.bytes += bytes;
        self.frames = if is_small { STREAM.min(self.frames + 1) } else { STREAM };
        self.naps_left = self.naps_left.max(if self.frames == STREAM { STREAM } else { 1 });
        let is_due = self.is_due(awaits_ack);
        self.sleep.take_if(|sleep| is_due || matches!(sleep, Sleep::Deep)).is_some()
    }

    /// Says whether to wake the thread for someone who now waits on it.
    pub fn must_wake_for_waiter(&mut self) -> bool {
        self.is_awaited |= self.frames > 0;
        self.sleep.take_if(|sleep| self.is_awaited || matches!(sleep, Sleep::Doze(_))).is_some()
    }

    /// Notes that the thread takes all the frames so far.
    pub fn begin_turn(&mut self, now: Instant) {
        if self.frames == STREAM {
            self.doze_ends = Some(now + DOZE);
        }
        self.wake_up();
    }

    /// `has_news` says whether there are frames that the thread has not seen.
    pub fn fall_asleep(
        &mut self,
        has_news: bool,
        awaits_ack: bool,
        has_waiters: bool,
        now: Instant,
    ) -> Sleep {
        if has_news && (self.is_due(awaits_ack) || self.naps_left == 0) {
            return Sleep::Nap(now);
        } else if !has_news {
            self.wake_up();
        }
        let sleep = match self.doze_ends.take().filter(|_| !has_waiters) {
            Some(end) => Sleep::Doze(end),
            None if self.naps_left == 0 => Sleep::Deep,
            None => {
                self.naps_left -= 1;
                Sleep::Nap(now + NAP)
            }
        };
        *self.sleep.insert(sleep)
    }

    fn wake_up(&mut self) {
        self.sleep = None;
        self.frames = 0;
        self.bytes = 0;
        self.is_awaited = false;
    }

    #[inline]
    fn is_due(&self, awaits_ack: bool) -> bool {
        let is_idle = !awaits_ack && self.naps_left <= 1;
        self.is_awaited || self.bytes >= ENOUGH || is_idle
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It has been woken for one frame, and has sent that.
    fn after_a_frame(is_small: bool, now: Instant) -> WakeCoalescer {
        let mut coalescer = WakeCoalescer::default();
        assert_eq!(coalescer.fall_asleep(false, false, false, now), Sleep::Deep);
        assert!(coalescer.must_wake_for_frame(100, is_small, false));
        coalescer.begin_turn(now);
        coalescer
    }

    fn napping(now: Instant) -> WakeCoalescer {
        let mut coalescer = after_a_frame(true, now);
        assert_eq!(coalescer.fall_asleep(false, true, false, now), Sleep::Nap(now + NAP));
        coalescer
    }

    #[test]
    fn a_link_that_streams_dozes_unless_someone_waits() {
        let now = Instant::now();
        let mut coalescer = after_a_frame(false, now);
        assert_eq!(coalescer.fall_asleep(false, true, false, now), Sleep::Doze(now + DOZE));
        assert!(coalescer.must_wake_for_waiter(), "its ack may have come");
        assert!(!coalescer.must_wake_for_waiter(), "it is awake already");

        let mut coalescer = after_a_frame(false, now);
        assert_eq!(coalescer.fall_asleep(false, true, true, now), Sleep::Nap(now + NAP));
        assert!(!coalescer.must_wake_for_frame(100, false, false));
    }

    #[test]
    fn a_full_write_ends_a_doze() {
        let now = Instant::now();
        let mut coalescer = after_a_frame(false, now);
        assert_eq!(coalescer.fall_asleep(false, true, false, now), Sleep::Doze(now + DOZE));
        assert!(!coalescer.must_wake_for_frame(ENOUGH / 2, false, true));
        assert!(coalescer.must_wake_for_frame(ENOUGH / 2, false, true));
    }

    #[test]
    fn a_small_frame_waits_only_behind_another_and_not_if_it_is_waited_for() {
        let now = Instant::now();
        assert!(napping(now).must_wake_for_frame(100, true, false));
        let mut coalescer = napping(now);
        assert!(!coalescer.must_wake_for_waiter(), "nothing has gathered");
        assert!(!coalescer.must_wake_for_frame(100, true, true));
        assert!(coalescer.must_wake_for_waiter());
    }

    #[test]
    fn a_run_of_small_frames_streams() {
        let now = Instant::now();
        for (frames, must_wake) in [(STREAM - 1, true), (STREAM, false)] {
            let mut coalescer = napping(now);
            assert!((0..frames).all(|_| !coalescer.must_wake_for_frame(100, true, true)));
            coalescer.begin_turn(now);
            coalescer.fall_asleep(false, false, false, now);
            assert_eq!(coalescer.must_wake_for_frame(100, true, false), must_wake);
        }
    }

    #[test]
    fn an_idle_thread_sleeps_deeply_again() {
        let now = Instant::now();
        for (is_small, short_sleeps) in [(true, 1), (false, 1 + STREAM)] {
            let mut coalescer = after_a_frame(is_small, now);
            let sleeps = std::iter::repeat_with(|| coalescer.fall_asleep(false, true, false, now));
            let count = sleeps.take_while(|sleep| *sleep != Sleep::Deep).count();
            assert_eq!(count, usize::from(short_sleeps));
            assert!(coalescer.must_wake_for_frame(100, is_small, true));
        }
    }

    #[test]
    fn a_frame_that_comes_while_the_thread_is_awake_waits_no_longer_than_otherwise() {
        let now = Instant::now();
        for (is_awaited, awaits_ack, wakes) in
            [(false, true, now + NAP), (true, true, now), (false, false, now)]
        {
            let mut coalescer = napping(now);
            coalescer.begin_turn(now);
            assert!(!coalescer.must_wake_for_frame(100, true, true));
            assert!(!(is_awaited && coalescer.must_wake_for_waiter()));
            assert_eq!(coalescer.fall_asleep(true, awaits_ack, is_awaited, now), Sleep::Nap(wakes));
        }
    }
}
