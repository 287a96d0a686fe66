//! The async sender's work, arranged so that no worker blocks and no cancellation loses a row.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;

use super::slot::Slot;
use crate::config::Settings;
use crate::engine::{Ending, Engine, Producer};
use crate::queue::Intent;
use crate::sync::{block_on, deadline_in};
use crate::{Error, ErrorKind, Receipt};

pub(super) struct Core {
    pub engine: Engine,
    pub slot: Arc<Slot>,
    runtime: Handle,
}

impl Core {
    /// Opening a spool or the system's roots reads files, so this runs on a blocking thread.
    pub async fn start(settings: Settings) -> Result<Arc<Self>, Error> {
        let runtime = Handle::try_current()
            .map_err(|cause| Error::caused(ErrorKind::Config, "AsyncSender needs tokio", cause))?;
        let start = |runtime| {
            let engine = Engine::start(settings)?;
            Ok(Arc::new(Self {
                slot: Slot::new(engine.producer(), engine.queue.is_on_disk),
                engine,
                runtime,
            }))
        };
        let theirs = runtime.clone();
        off_thread(&runtime, move || start(theirs)).await
    }

    pub async fn first_connection(self: &Arc<Self>) -> Result<(), Error> {
        let (queue, mode) = (&self.engine.queue, self.engine.settings.link.initial_connect);
        let connected =
            until(self.engine.first_connect_deadline(), queue.first_connection(mode)).await;
        let connected = connected.unwrap_or_else(|| Err(queue.first_connection_timed_out()));
        if connected.is_err() {
            // The caller may try again at once, and must then find the spool unlocked.
            let core = self.clone();
            let stop = move || {
                core.engine.stop();
                Ok(())
            };
            off_thread(&self.runtime, stop).await?;
        }
        connected
    }

    /// Lets `put` add rows, unless an auto-flush is still owed. Any waiting comes before the rows
    /// go in, never after, which is what makes a write safe to cancel.
    #[inline]
    pub fn try_write(
        &self,
        put: impl FnOnce(&mut Producer) -> Result<(), Error>,
    ) -> Option<Result<(), Error>> {
        let is_on_disk = self.engine.queue.is_on_disk;
        let settle = |producer: &mut Producer| {
            !producer.is_blocked || (!is_on_disk && producer.try_flush(Intent::Auto).is_ok())
        };
        let (kept, is_settled) = self.slot.try_with(|producer| {
            if !settle(producer) {
                return (None, false);
            }
            let kept = put(producer);
            producer.is_blocked = kept.is_ok() && producer.is_due();
            (Some(kept), settle(producer))
        })?;
        if !is_settled
            && is_on_disk
            && let Some(mut loan) = self.slot.try_borrow()
        {
            // If this fails the flush stays owed, and the next write waits for it and hears why.
            drop(self.runtime.spawn_blocking(move || loan.try_flush(Intent::Auto)));
        }
        kept
    }

    pub async fn write(
        &self,
        mut put: impl FnMut(&mut Producer) -> Result<(), Error>,
    ) -> Result<(), Error> {
        loop {
            if let Some(kept) = self.try_write(&mut put) {
                return kept;
            }
            if self.slot.when_free(|| self.slot.try_with(|producer| producer.is_blocked)).await {
                self.flush(Intent::Auto).await?;
            }
        }
    }

    pub async fn flush(&self, intent: Intent) -> Result<Receipt, Error> {
        let (queue, slot) = (&self.engine.queue, &self.slot);
        let deadline = deadline_in(queue.settings.append_deadline);
        let attempt =
            move |producer: &mut Producer| (producer.try_flush(intent), producer.sealed_size());
        loop {
            let (flushed, bytes) = if queue.is_on_disk {
                let mut loan = slot.when_free(|| slot.try_borrow()).await;
                off_thread(&self.runtime, move || Ok(attempt(&mut loan))).await?
            } else {
                slot.when_free(|| slot.try_with(attempt)).await
            };
            match flushed {
                Err(error) if error.kind() == ErrorKind::QueueFull && Instant::now() < deadline => {
                }
                done => return done,
            }
            until(deadline, queue.room(bytes)).await.ok_or_else(|| queue.room_timed_out())??;
        }
    }

    pub async fn wait(&self, receipt: Receipt, timeout: Duration) -> Result<(), Error> {
        let queue = &self.engine.queue;
        until(deadline_in(timeout), queue.confirmation(receipt))
            .await
            .ok_or_else(|| queue.confirmation_timed_out())?
    }

    pub async fn close(self: Arc<Self>) -> Result<(), Error> {
        off_thread(&self.runtime.clone(), move || self.end(Ending::Closed)).await
    }

    /// Blocks.
    pub fn end(&self, ending: Ending) -> Result<(), Error> {
        let loan =
            || block_on(deadline_in(Duration::MAX), self.slot.when_free(|| self.slot.try_borrow()));
        self.engine.close(ending, || Vec::from_iter(loan()))
    }
}

/// The last resort, for when the runtime is gone or takes no more blocking work.
impl Drop for Core {
    fn drop(&mut self) {
        // It logs what it would have returned.
        let _ = self.end(Ending::dropped());
    }
}

async fn until<T>(deadline: Instant, future: impl Future<Output = T>) -> Option<T> {
    // By duration, since a test may have paused tokio's clock.
    tokio::time::timeout(deadline.saturating_duration_since(Instant::now()), future).await.ok()
}

/// `work` runs to its end even if this future is dropped.
async fn off_thread<T: Send + 'static>(
    runtime: &Handle,
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let runtime = Handle::try_current().unwrap_or_else(|_| runtime.clone());
    runtime
        .spawn_blocking(work)
        .await
        .map_err(|cause| Error::caused(ErrorKind::Closed, "the runtime is shutting down", cause))?
}
