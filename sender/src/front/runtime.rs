//! What the async sender asks of tokio: deadlines, turns, and threads that may block.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Instant;

use tokio::runtime::Handle as Runtime;
use tokio::sync::Mutex;

use crate::error::{Error, ErrorKind};

/// A loop of writes that never wait must still let other tasks run. But a task that yields wakes
/// another worker, which costs as much as a hundred rows, so only some rows spend its budget.
/// With tokio's 128 units, it yields every 2,048 rows.
#[inline(always)]
pub(super) fn is_time_to_cooperate() -> bool {
    const ROWS_PER_UNIT: u8 = 16;
    thread_local!(static ROWS: Cell<u8> = const { Cell::new(0) });
    ROWS.set((ROWS.get() + 1) % ROWS_PER_UNIT);
    ROWS.get() == 0
}

pub(super) async fn until<T>(deadline: Instant, future: impl Future<Output = T>) -> Option<T> {
    // By duration, since a test may have paused tokio's clock.
    tokio::time::timeout(deadline.saturating_duration_since(Instant::now()), future).await.ok()
}

/// `work` runs to its end even if this future is dropped.
pub(super) async fn off_thread<T: Send + 'static>(
    runtime: &Runtime,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    runtime.spawn_blocking(work).await.map_err(shutting_down)
}

fn shutting_down(cause: tokio::task::JoinError) -> Error {
    Error::caused(ErrorKind::Closed, "the runtime is shutting down", cause)
}

/// Runs blocking work in turn, so that tasks which wait for a disk do not take a thread each.
pub(super) struct OneThread {
    turn: Arc<Mutex<()>>,
    /// For calls from a thread that has no runtime.
    runtime: Runtime,
}

impl OneThread {
    pub fn new(runtime: Runtime) -> Self {
        Self { turn: Arc::default(), runtime }
    }

    pub fn runtime(&self) -> Runtime {
        Runtime::try_current().unwrap_or_else(|_| self.runtime.clone())
    }

    /// A task of its own waits for the turn, so a future that nobody polls holds up no other.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        let turn = self.turn.clone();
        if let Ok(turn) = turn.clone().try_lock_owned() {
            return off_thread(&self.runtime(), move || (work(), turn).0).await;
        }
        let queued = async move {
            let _turn = turn.lock().await;
            off_thread(&Runtime::current(), work).await
        };
        self.runtime().spawn(queued).await.map_err(shutting_down)?
    }
}

/// Runs `work` on a blocking thread or, outside a runtime, on this one.
pub(super) fn run_detached(work: impl FnOnce() + Send + 'static) {
    /// A runtime that shuts down drops the work that it has not begun, so dropping does the work.
    struct OnDrop<F: FnOnce()>(Option<F>);

    impl<F: FnOnce()> Drop for OnDrop<F> {
        fn drop(&mut self) {
            self.0.take().into_iter().for_each(|work| work());
        }
    }

    let work = OnDrop(Some(work));
    if let Ok(runtime) = Runtime::try_current() {
        drop(runtime.spawn_blocking(move || drop(work)));
    }
}
