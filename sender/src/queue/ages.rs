//! When the queued frames were flushed, in little memory however many there are.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

const RESOLUTION: Duration = Duration::from_millis(1);
const MAX_STAMPS: usize = 4096;
/// Thinning drops a stamp that is this many times older than its distance from the one before.
const PRECISION: u32 = 128;

/// Each stamp is a position and its time, which stands for the positions up to the next stamp too.
#[derive(Debug, Default)]
pub(super) struct Ages {
    stamps: VecDeque<(u64, Instant)>,
    /// Whether it has read the clock since the I/O thread last woke or slept.
    is_current: bool,
}

impl Ages {
    /// To read the clock takes as long as a row. So of the frames that come in one turn or one sleep
    /// of the I/O thread, which the first of them cuts short, only that one is stamped.
    #[inline]
    pub fn handle_appended(&mut self, position: u64) {
        if !std::mem::replace(&mut self.is_current, true) {
            self.stamp(position, Instant::now());
        }
    }

    /// Has the next frame stamped.
    pub fn renew(&mut self) {
        self.is_current = false;
    }

    fn stamp(&mut self, position: u64, now: Instant) {
        if self.stamps.back().is_none_or(|&(_, last)| now >= last + RESOLUTION) {
            self.stamps.push_back((position, now));
        }
        if self.stamps.len() > MAX_STAMPS {
            let mut kept = None;
            self.stamps.retain(|&(_, at)| {
                let is_wanted = kept.is_none_or(|kept| at - kept >= (now - at) / PRECISION);
                kept = if is_wanted { Some(at) } else { kept };
                is_wanted
            });
        }
    }

    pub fn handle_mark(&mut self, mark: u64) {
        while self.stamps.get(1).is_some_and(|&(position, _)| position <= mark) {
            self.stamps.pop_front();
        }
    }

    /// When the frame at the mark was flushed, or a little before.
    pub fn oldest(&self) -> Option<Instant> {
        self.stamps.front().map(|&(_, at)| at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_backlog_keeps_few_stamps_and_close_ages() {
        let (mut ages, start, count) = (Ages::default(), Instant::now(), 200_000);
        let time = |position: u64| start + Duration::from_micros(700 * position);
        (0..count).for_each(|position| ages.stamp(position, time(position)));
        assert!(ages.stamps.len() <= MAX_STAMPS);
        for mark in 0..count {
            ages.handle_mark(mark);
            let (age, told) = (time(count) - time(mark), time(count) - ages.oldest().unwrap());
            assert!(age <= told && told <= age + age / 25 + RESOLUTION, "{age:?} {told:?}");
        }
    }
}
