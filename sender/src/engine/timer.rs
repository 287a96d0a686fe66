//! Flushes that no write trips: for the age of the rows, and for a `store` that waits for them. The
//! I/O thread keeps the time, so that writing a row reads no clock.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use crate::sync::lock;

/// How soon to come back if a writer held the buffers. It mostly makes the flush itself before then.
const BUSY_RETRY: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(crate) struct Timer {
    times: Mutex<Times>,
    /// Set once a flush may be due. The buffers read it when a row ends.
    pub has_rung: Arc<AtomicBool>,
    /// Whether a `store` waits for the pending rows.
    is_hurried: AtomicBool,
    /// Flushes a shared sender from the I/O thread, and says whether it could reach the buffers.
    action: OnceLock<Box<dyn Fn() -> bool + Send + Sync>>,
}

#[derive(Default)]
struct Times {
    deadline: Option<Instant>,
    /// When the I/O thread will look again unasked. It keeps to that even if the deadline has gone,
    /// so a busy sender wakes it just once an interval.
    next_look: Option<Instant>,
}

impl Timer {
    pub fn set_action(&self, action: impl Fn() -> bool + Send + Sync + 'static) {
        self.action.get_or_init(|| Box::new(action));
    }

    /// Sets when the pending rows are due. Says whether the I/O thread must be woken to learn of it.
    pub fn set(&self, deadline: Option<Instant>) -> bool {
        let mut times = lock(&self.times);
        times.deadline = deadline;
        self.has_rung.store(false, Ordering::Relaxed);
        let is_sooner = deadline.is_some_and(|at| times.next_look.is_none_or(|look| at < look));
        if is_sooner {
            times.next_look = deadline;
        }
        is_sooner
    }

    /// Has the pending rows flushed as soon as no message awaits its ack, so that all who ask
    /// meanwhile share one. Says whether the I/O thread must be woken to learn of it.
    pub fn hurry(&self) -> bool {
        !self.is_hurried.swap(true, Ordering::SeqCst)
    }

    /// Notes that no rows are pending. The caller holds the buffers.
    #[inline]
    pub fn handle_flushed(&self) {
        if self.is_hurried.load(Ordering::Relaxed) {
            self.is_hurried.store(false, Ordering::SeqCst);
        }
    }

    #[inline]
    pub fn has_rung(&self) -> bool {
        self.has_rung.load(Ordering::Relaxed)
    }

    pub fn is_hurried(&self) -> bool {
        self.is_hurried.load(Ordering::SeqCst)
    }

    /// Makes a flush that is due, and says when to call again at the latest. One that finds no room
    /// needs no time of its own: room comes only from the I/O thread, which calls after each turn.
    pub fn poll(&self, now: Instant, awaits_ack: impl FnOnce() -> bool) -> Option<Instant> {
        let is_awaited = self.is_hurried.load(Ordering::SeqCst) && !awaits_ack();
        let mut times = lock(&self.times);
        let mut retry = None;
        if is_awaited || times.deadline.is_some_and(|deadline| deadline <= now) {
            self.has_rung.store(true, Ordering::Relaxed);
            drop(times);
            let is_busy = self.action.get().is_some_and(|action| !action());
            retry = is_busy.then(|| now + BUSY_RETRY);
            times = lock(&self.times);
        }
        let later = [times.next_look, times.deadline].into_iter().flatten().filter(|&at| at > now);
        times.next_look = later.min();
        times.next_look.into_iter().chain(retry).min()
    }
}
