//! Locking and waiting. The model check takes the place of the system here, and nowhere else.

use std::cell::Cell;
use std::hash::{Hash, Hasher};
use std::num::NonZeroU64;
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
#[inline(always)]
pub(crate) fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    #[cfg(test)]
    if model::is_running() {
        shuttle::thread::sleep(Duration::ZERO);
    }
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

/// Like [`try_lock`], but it gives way to other threads a few times before it gives up.
pub(crate) fn lock_soon<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    const TRIES: usize = 4;
    for _ in 0..TRIES {
        thread::yield_now();
        if let Some(guard) = try_lock(mutex) {
            return Some(guard);
        }
    }
    None
}

/// Like [`lock`], for a writer that has just found it held.
///
/// Writers that take turns pass the lock, and the buffers behind it, from core to core for each
/// row. So one that keeps meeting others stands back, and lets the holder write a run of rows.
pub(crate) fn lock_contended<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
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
    let guard = lock_soon(mutex).unwrap_or_else(|| lock(mutex));
    LAST_MET.set(Some(Instant::now()));
    guard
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

/// A value that one thread gives, and a future waits for.
pub(crate) struct Promise<T>(Mutex<(Option<T>, Waker)>);

impl<T> Promise<T> {
    pub fn new() -> Self {
        Self(Mutex::new((None, Waker::noop().clone())))
    }

    pub fn fulfil(&self, value: T) {
        let (_, waker) =
            std::mem::replace(&mut *lock(&self.0), (Some(value), Waker::noop().clone()));
        waker.wake();
    }

    pub async fn value(&self) -> T {
        std::future::poll_fn(|context| {
            let (value, waker) = &mut *lock(&self.0);
            waker.clone_from(context.waker());
            value.take().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

/// A thread or a tokio task that uses a shared sender. Later ones are greater, and all tasks are
/// greater than all threads. It is one word, since each row compares it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Caller(NonZeroU64);

impl Caller {
    pub const ELDEST: Self = Self(NonZeroU64::MIN);

    /// The task if there is one, since a task moves between threads.
    #[inline(always)]
    pub fn current() -> Self {
        #[cfg(feature = "tokio")]
        if let Some(task) = tokio::task::try_id() {
            const TASK: NonZeroU64 = NonZeroU64::new(1 << 63).unwrap();
            return Self(TASK | number_of(task));
        }
        NonZeroU64::new(thread_number()).map_or(Self::ELDEST, Self)
    }
}

/// The id of a thread or a task shows its number only to a hasher.
#[inline(always)]
fn number_of(id: impl Hash) -> u64 {
    struct Number(u64);

    impl Hasher for Number {
        fn write(&mut self, bytes: &[u8]) {
            self.0 = bytes.iter().rfold(self.0, |number, &byte| number << 8 | u64::from(byte));
        }

        #[inline(always)]
        fn write_u64(&mut self, number: u64) {
            self.0 = number;
        }

        #[inline(always)]
        fn finish(&self) -> u64 {
            self.0
        }
    }

    let mut number = Number(0);
    id.hash(&mut number);
    number.finish()
}

/// Unique in the process, and never 0. A thread's is higher than that of the one that spawned it.
#[inline(always)]
pub(crate) fn thread_number() -> u64 {
    #[cold]
    fn look_up() -> u64 {
        #[cfg(test)]
        if model::is_running() {
            return 1 + number_of(shuttle::thread::current().id());
        }
        number_of(thread::current().id())
    }

    this_thread(|thread| {
        if thread.number.get() == 0 {
            thread.number.set(look_up());
        }
        thread.number.get()
    })
}

#[derive(Default)]
pub(crate) struct ThisThread {
    number: Cell<u64>,
    /// The id of the queue whose delivery waits for whatever runs here, or else 0.
    pub delivers: Cell<u64>,
}

#[inline(always)]
pub(crate) fn this_thread<T>(look: impl FnOnce(&ThisThread) -> T) -> T {
    thread_local! {
        static THIS: ThisThread = const { ThisThread { number: Cell::new(0), delivers: Cell::new(0) } };
    }
    #[cfg(test)]
    if model::is_running() {
        return model::THIS.with(look);
    }
    THIS.with(look)
}

/// Keeps a value that some thread writes often off the cache lines of its neighbours.
#[derive(Debug, Default)]
#[repr(align(128))]
pub(crate) struct Padded<T>(T);

impl<T> From<T> for Padded<T> {
    fn from(value: T) -> Self {
        Self(value)
    }
}

impl<T> std::ops::Deref for Padded<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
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
        pub(super) static THIS: ThisThread = ThisThread::default();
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
        loop {
            match try_lock(mutex) {
                Some(guard) => return guard,
                None => shuttle::thread::yield_now(),
            }
        }
    }
}
