//! The age trigger. The I/O thread keeps the time, so that writing a row reads no clock.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use crate::sync::lock;

/// How soon to come back, at first, to a producer that could not flush when its alarm rang.
const FIRST_RETRY: Duration = Duration::from_millis(2);

/// The alarms of all the producers on one queue.
pub(crate) struct Timer {
    /// The longest pause between tries, which keeps them from delaying an alarm set later.
    longest_retry: Duration,
    alarms: Mutex<Vec<Weak<Alarm>>>,
    schedule: Mutex<Schedule>,
    /// Whether the I/O thread will look at the alarms again unasked. All have the same interval,
    /// so one set later is never due earlier, and a busy sender wakes it just once an interval.
    is_running: AtomicBool,
}

/// What the last look at the alarms found.
#[derive(Clone, Copy, Default)]
struct Schedule {
    next: Option<Instant>,
    /// Whether an alarm's flush is still to be made. It may hold a place in the line for room, and
    /// must then not keep those behind it waiting.
    is_overdue: bool,
}

/// One producer's deadline.
#[derive(Default)]
pub(crate) struct Alarm {
    deadline: Mutex<Option<Instant>>,
    /// Set once the deadline has passed. The producer's buffers read it when a row ends.
    pub has_rung: Arc<AtomicBool>,
    /// Flushes the producer from the I/O thread, if its front allows that.
    action: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Alarm {
    pub fn set_action(&self, action: impl Fn() + Send + Sync + 'static) {
        self.action.get_or_init(|| Box::new(action));
    }

    /// Rings it if it is due, and returns the deadline that the timer still has to watch.
    fn poll(&self, now: Instant) -> Option<Instant> {
        let deadline = lock(&self.deadline);
        if (*deadline)? > now {
            return *deadline;
        }
        self.has_rung.store(true, Ordering::Relaxed);
        drop(deadline);
        self.action.get()?();
        *lock(&self.deadline)
    }
}

impl Timer {
    pub fn new(interval: Option<Duration>) -> Self {
        let longest_retry = FIRST_RETRY.max(interval.unwrap_or_default() / 2);
        let (alarms, schedule, is_running) = Default::default();
        Self { longest_retry, alarms, schedule, is_running }
    }

    pub fn new_alarm(&self) -> Arc<Alarm> {
        let alarm = Arc::default();
        lock(&self.alarms).push(Arc::downgrade(&alarm));
        alarm
    }

    /// Moves an alarm. Says whether the I/O thread must be woken to learn of it.
    pub fn set(&self, alarm: &Alarm, deadline: Option<Instant>) -> bool {
        let mut held = lock(&alarm.deadline);
        if *held == deadline {
            return false;
        }
        *held = deadline;
        alarm.has_rung.store(false, Ordering::Relaxed);
        drop(held);
        deadline.is_some() && !self.is_running.swap(true, Ordering::SeqCst)
    }

    /// Rings the alarms that are due, and says when to call again at the latest.
    pub fn poll(&self, now: Instant) -> Option<Instant> {
        let Schedule { next, is_overdue } = *lock(&self.schedule);
        let next = next.filter(|&next| next > now);
        if (next.is_some() && !is_overdue) || !self.is_running.swap(false, Ordering::SeqCst) {
            return next;
        }
        let alarms: Vec<_> = lock(&self.alarms).iter().filter_map(Weak::upgrade).collect();
        let deadlines: Vec<_> = alarms.iter().filter_map(|alarm| alarm.poll(now)).collect();
        // The longer an alarm is overdue, the later it is tried again.
        let retry = |deadline: &Instant| match now.checked_duration_since(*deadline) {
            Some(overdue) => now + overdue.clamp(FIRST_RETRY, self.longest_retry),
            None => *deadline,
        };
        let next = deadlines.iter().map(retry).min();
        *lock(&self.schedule) =
            Schedule { next, is_overdue: deadlines.iter().any(|&it| it <= now) };
        self.is_running.fetch_or(next.is_some(), Ordering::SeqCst);
        next
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alarm_that_cannot_flush_backs_off_to_half_the_interval() {
        let (timer, start) = (Timer::new(Some(Duration::from_millis(100))), Instant::now());
        let alarm = timer.new_alarm();
        alarm.set_action(|| {});
        timer.set(&alarm, Some(start));
        let times = std::iter::successors(Some(start), |&now| timer.poll(now));
        let millis: Vec<_> = times.take(9).map(|time| (time - start).as_millis()).collect();
        assert_eq!(millis, [0, 2, 4, 8, 16, 32, 64, 114, 164]);
    }
}
