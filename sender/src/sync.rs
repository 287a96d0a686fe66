//! Locking and waiting.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// Locks whether or not a holder panicked. Users' code runs under a lock only while a row is
/// open, and the next holder rolls that row back.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The time `timeout` from now. One too long for the clock becomes some decades.
pub(crate) fn deadline_in(timeout: Duration) -> Instant {
    Instant::now() + timeout.min(Duration::from_secs(1 << 30))
}

/// Blocks this thread on `future`, or gives `None` at `deadline`. Every wait is written once, as a
/// future: the blocking fronts run it here, and the async one on its runtime.
pub(crate) fn block_on<T>(deadline: Instant, future: impl Future<Output = T>) -> Option<T> {
    struct Unpark(Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    thread_local! {
        // One waker a thread, so that waits which time out do not pile theirs up.
        static WAKER: Waker = Arc::new(Unpark(thread::current())).into();
    }
    let waker =
        WAKER.try_with(Waker::clone).unwrap_or_else(|_| Arc::new(Unpark(thread::current())).into());
    let mut future = std::pin::pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(output);
        }
        thread::park_timeout(
            deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero())?,
        );
    }
}
