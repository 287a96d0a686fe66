//! What every sender has besides its producers, and how a sender comes to its end.

use std::sync::{Arc, Mutex};

use super::flush::{Access, Deadline};
use super::producer::{Admission, Producer};
use crate::buffer::{BufferSet, CurrentEpoch, TypeHistory};
use crate::config::{CloseLimit, Settings};
use crate::engine::{Engine, cannot_start};
use crate::error::{Error, ErrorKind, Rows};
use crate::frame::Frame;
use crate::queue::{Intent, Queue};
use crate::spool::Drainers;
use crate::status::Receipt;
use crate::sync::{block_on, block_until, lock};

pub(super) struct Core {
    drainers: Mutex<Option<Drainers>>,
    pub engine: Engine,
    epoch: CurrentEpoch,
    pub history: Arc<TypeHistory>,
    /// For the next staged groups.
    #[expect(clippy::vec_box, reason = "a set is large, and moves in and out with each group")]
    pub spare_buffers: Mutex<Vec<Box<BufferSet>>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    /// It commits the open transaction.
    Close,
    /// It abandons the open transaction. Nobody will see the result, so a bad one is logged.
    Drop,
}

/// What became of the rows that were pending at the end.
struct LastFlush {
    /// The rows up to here were to arrive.
    wanted: Receipt,
    /// Those up to here can. A transaction that is left open never will.
    awaited: Receipt,
    unflushed: Vec<Frame>,
    error: Option<Error>,
}

impl Core {
    /// Blocks, since opening a spool or the system's roots reads files.
    pub fn start(settings: Settings) -> Result<Arc<Self>, Error> {
        Self::around(Engine::start(settings)?)
    }

    pub fn around(engine: Engine) -> Result<Arc<Self>, Error> {
        let drainers = Drainers::start(&engine.settings, &engine.queue).map_err(cannot_start)?;
        let (epoch, (history, spare_buffers)) = (CurrentEpoch::shared(), Default::default());
        Ok(Arc::new(Self { drainers: drainers.into(), engine, epoch, history, spare_buffers }))
    }

    /// Starts, and blocks for the first connection as `initial_connect_retry` says.
    pub fn connect(settings: Settings) -> Result<Arc<Self>, Error> {
        let core = Self::start(settings)?;
        core.engine.await_connection()?;
        Ok(core)
    }

    #[inline(always)]
    pub fn queue(&self) -> &Queue {
        &self.engine.queue
    }

    /// `id` must differ from that of its other producers.
    pub fn producer(&self, id: usize) -> Producer {
        Producer::new(&self.engine, self.history.clone(), self.epoch.clone(), id)
    }

    /// Like [`Self::producer`], if it is to have no others.
    pub fn only_producer(&self) -> Producer {
        Producer::new(&self.engine, self.history.clone(), CurrentEpoch::default(), 0)
    }

    /// Flushes the producers, waits for the server and stops. Only the first call does so, and
    /// later ones share its result.
    pub fn end(
        self: &Arc<Self>,
        ending: Ending,
        producers: &mut [impl Access],
    ) -> Result<(), Error> {
        let queue = self.queue();
        drop(queue.enter_producer()?);
        if !queue.begin_closing() {
            return block_on(queue.closed());
        }
        let (CloseLimit::Total(limit) | CloseLimit::WithoutProgress(limit)) =
            queue.settings.close_limit;
        let mut deadline = Deadline::after(limit);
        deadline.at();

        for producer in &mut *producers {
            producer.with(|_, flusher| flusher.admission = Admission::Closed)?;
        }
        let last = match ending {
            Ending::Drop if queue.settings.transaction => self.abandon(producers),
            _ => self.flush_last(producers, &mut deadline),
        };
        if queue.can_wait() {
            return self.drain_and_stop(ending, last, deadline);
        }

        let core = self.clone();
        let background = std::thread::Builder::new().name("qwp-close".into());
        if let Err(cause) =
            background.spawn(move || core.drain_and_stop(Ending::Drop, last, deadline))
        {
            self.stop();
            queue.finish_closing(Err(cannot_start(cause)));
        }
        let cause = "a callback cannot wait for its own sender, which now closes in the background";
        Err(Error::new(ErrorKind::Config, cause))
    }

    /// Stops delivery at once, that of abandoned slots too.
    pub fn stop(&self) {
        self.queue().begin_stopping();
        let drainers = lock(&self.drainers).take();
        drop(drainers);
        self.engine.stop();
    }

    fn flush_last(&self, producers: &mut [impl Access], deadline: &mut Deadline) -> LastFlush {
        let queue = self.queue();
        let (mut unflushed, mut error) = (Vec::new(), None);
        for producer in producers {
            let Err(cause) = producer.flush(Intent::BeforeCommit, deadline) else { continue };
            // Taken out, or another call could yet flush rows that are reported as lost.
            let frames = producer.with(|buffers, flusher| flusher.take_pending(buffers));
            if let Some(frames) = frames.ok().filter(|frames| !frames.is_empty()) {
                unflushed.extend(frames);
                error.get_or_insert(cause);
            }
        }
        // Part of a transaction must not be committed.
        let error = error.or_else(|| queue.end_transaction(Intent::Commit).err());
        LastFlush {
            wanted: queue.tail_receipt(),
            awaited: queue.committed_receipt(),
            unflushed,
            error,
        }
    }

    fn abandon(&self, producers: &mut [impl Access]) -> LastFlush {
        let queue = self.queue();
        let rows =
            producers.iter_mut().map(discard_pending).sum::<u64>() + queue.uncommitted_rows();
        let wanted = queue.committed_receipt();
        queue.abandon_transaction();
        // A spool is then rid of the rows. If this fails, its next sender sets them aside.
        let awaited = match queue.is_on_disk {
            true => queue.end_transaction(Intent::Abort).unwrap_or(wanted),
            false => wanted,
        };
        if rows > 0 {
            tracing::warn!(
                sender = self.name(),
                "a sender was dropped without `close`, and abandoned its open transaction of {}",
                Rows(rows)
            );
        }
        LastFlush { wanted, awaited, unflushed: Vec::new(), error: None }
    }

    fn name(&self) -> Option<&str> {
        self.engine.settings.observers.name.as_deref()
    }

    fn drain_and_stop(
        &self,
        ending: Ending,
        last: LastFlush,
        mut deadline: Deadline,
    ) -> Result<(), Error> {
        let queue = self.queue();
        let mut until = deadline.at();
        while block_until(until, queue.drained(last.awaited)).is_none()
            && let CloseLimit::WithoutProgress(limit) = queue.settings.close_limit
            && let Some(later) = queue.moved_at().map(|at| at + limit).filter(|&it| it > until)
        {
            until = later;
        }
        self.stop();

        let verdict = queue.verdict(last.wanted, last.unflushed, last.error);
        queue.finish_closing(verdict.clone());
        if let (Ending::Drop, Err(error)) = (ending, &verdict) {
            tracing::warn!(sender = self.name(), "a sender was dropped without `close`: {error}");
        }
        verdict
    }
}

/// Discards a producer's pending rows, and returns their number.
fn discard_pending(producer: &mut impl Access) -> u64 {
    let taken = producer.with(|buffers, flusher| {
        let rows = buffers.pending().rows as u64;
        flusher.clear(buffers, None);
        rows
    });
    taken.unwrap_or(0)
}
