//! Locking and waiting. The model check takes the place of the system here, and nowhere else.

use std::cell::Cell;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// Locks whether or not a holder panicked. Users' code runs under a lock only while a row is
/// open, and the next holder rolls that row back.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    #[cfg(test)]
    if model::is_running() {
        return model::lock(mutex);
    }
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Like [`lock`], but `None` if another holds it.
pub(crate) fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

/// The time `timeout` from now. One too long for the clock becomes some decades.
pub(crate) fn deadline_in(timeout: Duration) -> Instant {
    Instant::now() + timeout.min(Duration::from_secs(1 << 30))
}

/// Blocks this thread on `future`, or gives `None` at `deadline`. Every wait is written once, as a
/// future: the blocking fronts run it here, and the async one on its runtime.
pub(crate) fn block_until<T>(deadline: Instant, future: impl Future<Output = T>) -> Option<T> {
    spin_then_block(Instant::now(), deadline, future)
}

/// Like [`block_until`], but until `spin_ends` it gives way to other threads without sleeping.
pub(crate) fn spin_then_block<T>(
    spin_ends: Instant,
    deadline: Instant,
    future: impl Future<Output = T>,
) -> Option<T> {
    struct Signal {
        thread: Thread,
        is_set: AtomicBool,
    }

    impl Wake for Signal {
        fn wake(self: Arc<Self>) {
            self.is_set.store(true, Ordering::Relaxed);
            self.thread.unpark();
        }
    }

    #[cfg(test)]
    if model::is_running() {
        return Some(shuttle::future::block_on(future));
    }
    let signal = Arc::new(Signal { thread: thread::current(), is_set: AtomicBool::new(false) });
    let (waker, mut future) = (Waker::from(signal.clone()), pin!(future));
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(output);
        }
        while Instant::now() < spin_ends && !signal.is_set.load(Ordering::Relaxed) {
            thread::yield_now();
        }
        // After a signal, this returns at once.
        thread::park_timeout(
            deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero())?,
        );
        signal.is_set.store(false, Ordering::Relaxed);
    }
}

/// The output of `future`, if it need not wait.
#[inline]
pub(crate) fn poll_once<T>(future: Pin<&mut impl Future<Output = T>>) -> Option<T> {
    match future.poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}

/// Like [`block_until`], with no deadline. A future that need not wait costs only its own work.
#[inline]
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    if let Some(output) = poll_once(future.as_mut()) {
        return output;
    }
    loop {
        if let Some(output) = block_until(deadline_in(Duration::MAX), future.as_mut()) {
            return output;
        }
    }
}

/// What this thread is doing for a sender, each by the id of that sender's queue or else 0. Users'
/// code that runs meanwhile must not wait for that sender, which is waiting for it.
#[derive(Default)]
pub(crate) struct ThreadRoles {
    /// It delivers rows, or runs a callback that delivery waits for.
    pub delivers: Cell<u64>,
    /// It holds a shared producer.
    pub writes: Cell<u64>,
}

#[inline(always)]
pub(crate) fn thread_roles<T>(look: impl FnOnce(&ThreadRoles) -> T) -> T {
    thread_local! {
        static ROLES: ThreadRoles =
            const { ThreadRoles { delivers: Cell::new(0), writes: Cell::new(0) } };
    }
    #[cfg(test)]
    if model::is_running() {
        return model::ROLES.with(look);
    }
    ROLES.with(look)
}

/// Under [`model::check`], shuttle chooses which thread runs at each lock and each wait. No wait
/// times out there, so one that only a deadline would end shows as a deadlock.
#[cfg(test)]
pub(crate) mod model {
    use super::*;

    thread_local! {
        // All of shuttle's threads run on the one that starts them.
        static IS_RUNNING: Cell<bool> = const { Cell::new(false) };
    }

    shuttle::thread_local! {
        pub(super) static ROLES: ThreadRoles = ThreadRoles::default();
    }

    /// Runs `test` under many schedules, drawn from a fixed seed.
    pub fn check(schedules: usize, test: fn()) {
        use shuttle::scheduler::{PctScheduler, RandomScheduler};
        let mut config = shuttle::Config::new();
        config.stack_size = 1 << 20;
        IS_RUNNING.set(true);
        shuttle::Runner::new(RandomScheduler::new_from_seed(1, schedules), config.clone())
            .run(test);
        shuttle::Runner::new(PctScheduler::new_from_seed(1, 4, schedules), config).run(test);
        IS_RUNNING.set(false);
    }

    pub(super) fn is_running() -> bool {
        IS_RUNNING.get() && !thread::panicking()
    }

    pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        shuttle::thread::sleep(Duration::ZERO);
        loop {
            match try_lock(mutex) {
                Some(guard) => return guard,
                None => shuttle::thread::yield_now(),
            }
        }
    }
}
