//! The lock for the short work that each row or each flush does.

use std::cell::Cell;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use spin::mutex::SpinMutex;
pub(crate) use spin::mutex::SpinMutexGuard as BriefGuard;

/// A lock that is released with a plain store. A `Mutex` needs an atomic exchange to learn whom to
/// wake, and that waits for all earlier stores, which takes a fifth of the time of a row.
///
/// So nobody is woken. One waiter looks again and again, and the others sleep in line behind it.
/// A holder that panics releases it, as with [`lock`](super::lock).
#[derive(Debug, Default)]
pub(crate) struct BriefLock<T> {
    value: SpinMutex<T>,
    line: Mutex<()>,
}

impl<T> BriefLock<T> {
    pub fn new(value: T) -> Self {
        Self { value: SpinMutex::new(value), line: Mutex::new(()) }
    }

    #[inline(always)]
    pub fn lock(&self) -> BriefGuard<'_, T> {
        match self.try_lock() {
            Some(guard) => guard,
            None => self.wait(),
        }
    }

    /// `None` if another holds it.
    #[inline(always)]
    pub fn try_lock(&self) -> Option<BriefGuard<'_, T>> {
        #[cfg(test)]
        super::model::let_others_run();
        self.value.try_lock()
    }

    /// Like [`Self::try_lock`], but it gives way to other threads a few times before it gives up.
    pub fn lock_soon(&self) -> Option<BriefGuard<'_, T>> {
        const TRIES: usize = 4;
        (0..TRIES).find_map(|_| {
            thread::yield_now();
            self.try_lock()
        })
    }

    /// Like [`Self::lock`], for a writer of rows that has just found it held.
    ///
    /// Writers that take turns pass the lock, and the buffers behind it, from core to core for each
    /// row. So one that keeps meeting others stands back, and lets the holder write a run of rows.
    pub fn lock_in_turn(&self) -> BriefGuard<'_, T> {
        /// Only writers without a pause meet again this soon.
        const AGAIN: Duration = Duration::from_micros(4);
        /// A change of core costs about 3 µs, which is little beside a run this long.
        const RUN: Duration = Duration::from_micros(50);
        thread_local!(static LAST_MET: Cell<Option<Instant>> = const { Cell::new(None) });

        let now = Instant::now();
        if LAST_MET.get().is_some_and(|last| now < last + AGAIN) {
            while now.elapsed() < RUN {
                thread::yield_now();
            }
        }
        let guard = self.lock_soon().unwrap_or_else(|| self.wait_in_line());
        LAST_MET.set(Some(Instant::now()));
        guard
    }

    #[cold]
    #[inline(never)]
    fn wait(&self) -> BriefGuard<'_, T> {
        /// About as long as a holder that is running needs.
        const SPINS: usize = 100;
        for _ in 0..SPINS {
            if !self.value.is_locked() {
                break;
            }
            std::hint::spin_loop();
        }
        self.try_lock().unwrap_or_else(|| self.wait_in_line())
    }

    fn wait_in_line(&self) -> BriefGuard<'_, T> {
        /// A holder that has no core, or runs a record's slow code, should not cost a second one.
        const PAUSE: Duration = Duration::from_micros(50);
        let _first = super::lock(&self.line);
        loop {
            if let Some(guard) = self.lock_soon() {
                return guard;
            }
            super::sleep(PAUSE);
        }
    }
}
