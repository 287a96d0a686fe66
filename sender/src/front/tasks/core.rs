//! The async sender's work, arranged so that no worker blocks and no cancellation loses a row.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;

use super::slot::Slot;
use crate::config::Settings;
use crate::engine::{Ending, Engine};
use crate::error::{Error, ErrorKind};
use crate::front::Producer;
use crate::front::room::room_unless;
use crate::queue::Intent;
use crate::status::Receipt;
use crate::sync::deadline_in;

pub(super) struct Core {
    pub engine: Engine,
    pub slot: Arc<Slot>,
    runtime: Handle,
}

impl Core {
    /// Blocks, since opening a spool or the system's roots reads files.
    pub fn start(settings: Settings, runtime: Handle) -> Result<Self, Error> {
        let engine = Engine::start(settings)?;
        Ok(Self { slot: Slot::new(engine.producer(), engine.queue.is_on_disk), engine, runtime })
    }

    pub async fn first_connection(self: &Arc<Self>) -> Result<(), Error> {
        let (queue, mode) = (&self.engine.queue, self.engine.settings.link.initial_connect);
        let connected =
            until(self.engine.first_connect_deadline(), queue.first_connection(mode)).await;
        let connected = connected.unwrap_or_else(|| Err(queue.first_connection_timed_out()));
        if connected.is_err() {
            // The caller may try again at once, and must then find the spool unlocked.
            let core = self.clone();
            off_thread(&self.runtime(), move || core.engine.stop()).await?;
        }
        connected
    }

    /// Lets `put` add rows, unless an auto-flush is still owed.
    #[inline]
    pub fn try_write(
        &self,
        put: impl FnOnce(&mut Producer) -> Result<(), Error>,
    ) -> Option<Result<(), Error>> {
        self.with_producer(|producer| self.settle(producer).then(|| self.keep(producer, put)))?
    }

    /// Any waiting comes before the rows go in, never after, which makes it safe to cancel.
    pub async fn write(
        &self,
        mut put: impl FnMut(&mut Producer) -> Result<(), Error>,
    ) -> Result<(), Error> {
        loop {
            if let Some(kept) = self.try_write(&mut put) {
                return kept;
            }
            self.flush(Intent::Auto).await?;
            // Having waited for one flush, it goes in even if the next is owed by now. Otherwise a
            // busy task could keep the others out for ever.
            let mut have_turn = |producer: &mut Producer| {
                if self.engine.queue.is_stopping() {
                    return (Err(Error::closed()), false);
                }
                let was_owed = producer.is_blocked;
                (self.keep(producer, &mut put), was_owed)
            };
            match self.slot.when_free(|| self.with_producer(&mut have_turn)).await {
                // Those who went first have filled the buffer, and the owed flush will empty it.
                (Err(error), true) if error.kind() == ErrorKind::BufferFull => {}
                (kept, _) => return kept,
            }
        }
    }

    /// Runs `work` unless the producer is out, and then sends an owed flush on its way to the disk.
    #[inline]
    fn with_producer<T>(&self, work: impl FnOnce(&mut Producer) -> T) -> Option<T> {
        let (output, is_owed) =
            self.slot.try_with(|producer| (work(producer), producer.is_blocked))?;
        if is_owed
            && self.engine.queue.is_on_disk
            && let Some(booking) = self.slot.try_book()
        {
            // If this fails the flush stays owed, and the next write waits for it and hears why.
            let flush = move || booking.run(|producer| producer.try_flush(Intent::Auto));
            drop(self.runtime().spawn_blocking(flush));
        }
        Some(output)
    }

    #[inline]
    fn keep(
        &self,
        producer: &mut Producer,
        put: impl FnOnce(&mut Producer) -> Result<(), Error>,
    ) -> Result<(), Error> {
        // While it is set, a row would begin by flushing, and on this worker.
        let was_owed = std::mem::take(&mut producer.is_blocked);
        let kept = put(producer);
        producer.is_blocked = was_owed || (kept.is_ok() && producer.is_due());
        self.settle(producer);
        kept
    }

    /// Makes an owed flush if that needs no disk. Says whether none is owed now.
    #[inline]
    fn settle(&self, producer: &mut Producer) -> bool {
        !producer.is_blocked
            || (!self.engine.queue.is_on_disk && producer.try_flush(Intent::Auto).is_ok())
    }

    /// Sees to it that the rows which are pending now get queued.
    pub async fn flush(&self, intent: Intent) -> Result<Receipt, Error> {
        let queue = &self.engine.queue;
        let (deadline, tail) = (deadline_in(queue.settings.append_deadline), queue.tail());
        // There is one producer, so any later flush takes these rows along. Only a commit is needed
        // all the same.
        let must_commit = intent == Intent::Commit && queue.settings.transaction;
        let is_overtaken = || !must_commit && queue.tail() != tail;
        let attempt = move |producer: &mut Producer| {
            producer.try_flush(intent).map_err(|error| (error, producer.sealed_size()))
        };
        loop {
            let flushed = if queue.is_on_disk {
                let book =
                    || if is_overtaken() { Some(None) } else { self.slot.try_book().map(Some) };
                match self.slot.when_free(book).await {
                    Some(booking) => {
                        off_thread(&self.runtime(), move || booking.run(attempt)).await?
                    }
                    None => break,
                }
            } else {
                self.slot.when_free(|| self.slot.try_with(attempt)).await
            };
            let bytes = match flushed {
                Ok(receipt) => return Ok(receipt),
                Err(_) if is_overtaken() => break,
                Err((error, _)) if error.kind() != ErrorKind::QueueFull => return Err(error),
                Err((error, _)) if Instant::now() >= deadline => return Err(error),
                Err((_, bytes)) => bytes,
            };
            let room = until(deadline, room_unless(queue, bytes, is_overtaken)).await;
            room.ok_or_else(|| queue.room_timed_out())??;
            if is_overtaken() {
                break;
            }
        }
        Ok(queue.receipt(queue.tail()))
    }

    pub async fn wait(&self, receipt: Receipt, timeout: Duration) -> Result<(), Error> {
        let queue = &self.engine.queue;
        until(deadline_in(timeout), queue.confirmation(receipt))
            .await
            .ok_or_else(|| queue.confirmation_timed_out())?
    }

    pub async fn close(self: Arc<Self>) -> Result<(), Error> {
        off_thread(&self.runtime(), move || self.end(Ending::Closed)).await?
    }

    /// Blocks.
    pub fn end(&self, ending: Ending) -> Result<(), Error> {
        self.engine.close(ending, || vec![self.slot.borrow()])
    }

    /// The caller's runtime. `try_write` may come from a thread without one.
    fn runtime(&self) -> Handle {
        Handle::try_current().unwrap_or_else(|_| self.runtime.clone())
    }
}

async fn until<T>(deadline: Instant, future: impl Future<Output = T>) -> Option<T> {
    // By duration, since a test may have paused tokio's clock.
    tokio::time::timeout(deadline.saturating_duration_since(Instant::now()), future).await.ok()
}

/// `work` runs to its end even if this future is dropped.
pub(super) async fn off_thread<T: Send + 'static>(
    runtime: &Handle,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    let done = runtime.spawn_blocking(work).await;
    done.map_err(|cause| Error::caused(ErrorKind::Closed, "the runtime is shutting down", cause))
}
