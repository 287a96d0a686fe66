//! What every sender has besides its producer, and how a sender comes to its end.

use std::fmt;
use std::io::{self, Write};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tracing::subscriber::NoSubscriber;

use super::flush::{Access, Deadline, Request};
use super::producer::{Admission, Producer};
use crate::buffer::BufferSet;
use crate::config::{CloseLimit, Settings};
use crate::engine::{Engine, cannot_start};
use crate::error::{Error, Rows};
use crate::frame::{Frame, GroupId};
use crate::queue::{Intent, Queue};
use crate::spool::Drainers;
use crate::status::Receipt;
use crate::sync::{block_on, block_until, deadline_in, lock};

pub(super) struct Core {
    drainers: Mutex<Option<Drainers>>,
    pub engine: Engine,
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
    /// The rows before this position were to arrive.
    wanted: u64,
    /// Those before this one can. A transaction that is left open never will.
    awaited: u64,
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
        let spare_buffers = Default::default();
        Ok(Arc::new(Self { drainers: drainers.into(), engine, spare_buffers }))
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

    pub fn producer(&self) -> Producer {
        Producer::new(&self.engine)
    }

    /// Buffers on the side, which refuse the rows that the producer's would.
    pub fn staging(&self) -> Box<BufferSet> {
        let Engine { settings, limits, .. } = &self.engine;
        BufferSet::staging(settings, limits.clone()).into()
    }

    /// Sees to it that a shared sender's `group` leaves without waiting for the timer.
    pub fn hurry(&self, group: Option<GroupId>) -> Receipt {
        if group.is_some() && self.engine.timer.hurry() {
            self.queue().wake_io();
        }
        Receipt::of_store(self.queue().id(), group)
    }

    /// Flushes the producer, waits for the server and stops. Only the first call does so, and later
    /// ones share its result.
    pub fn end(self: &Arc<Self>, ending: Ending, producer: &mut impl Access) -> Result<(), Error> {
        let queue = self.queue();
        queue.check_caller()?;
        if !queue.begin_closing() {
            return block_on(queue.closed());
        }
        let (CloseLimit::Total(limit) | CloseLimit::WithoutProgress(limit)) =
            queue.settings.close_limit;
        let mut deadline = Deadline::after(limit);
        deadline.at();

        producer.with(|_, flusher| flusher.admission = Admission::Closed)?;
        let last = match ending {
            Ending::Drop if queue.settings.transaction => self.abandon(producer)?,
            _ => self.flush_last(producer, &mut deadline)?,
        };
        if queue.check_may_wait().is_ok() {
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
        Err(Error::misuse(cause))
    }

    /// Stops delivery at once, that of abandoned slots too.
    pub fn stop(&self) {
        self.queue().begin_stopping();
        let drainers = lock(&self.drainers).take();
        drop(drainers);
        self.engine.stop();
    }

    fn flush_last(
        &self,
        producer: &mut impl Access,
        deadline: &mut Deadline,
    ) -> Result<LastFlush, Error> {
        let queue = self.queue();
        let error = Request::explicit(Intent::Commit, None).run(queue, producer, deadline).err();
        let unflushed = if error.is_some() { self.take_unflushed(producer)? } else { Vec::new() };
        Ok(LastFlush { wanted: queue.tail(), awaited: queue.uncommitted().0, unflushed, error })
    }

    /// Takes out the rows that the store does not have, or another call could yet flush rows that
    /// are reported as lost.
    fn take_unflushed(&self, producer: &mut impl Access) -> Result<Vec<Frame>, Error> {
        let mut pusher = self.queue().pusher();
        producer.with(|buffers, flusher| {
            flusher.take_back(buffers, pusher.withdraw(), Intent::Auto);
            flusher.take_pending(buffers)
        })
    }

    fn abandon(&self, producer: &mut impl Access) -> Result<LastFlush, Error> {
        let queue = self.queue();
        let unflushed = self.take_unflushed(producer)?;
        queue.record_cleared(&Vec::from_iter(unflushed.iter().flat_map(Frame::groups)));
        let (wanted, queued) = queue.uncommitted();
        let rows = queued + unflushed.iter().map(Frame::rows).sum::<u64>();
        queue.abandon_transaction();
        let mut awaited = wanted;
        // A spool is then rid of the rows. If this fails, its next sender sets them aside.
        if queue.is_on_disk && queue.abort().is_ok() {
            awaited = queue.tail();
        }
        if rows > 0 {
            self.report_drop(
                format_args!(", and abandoned its open transaction of {}", Rows(rows)),
                true,
            );
        }
        Ok(LastFlush { wanted, awaited, unflushed: Vec::new(), error: None })
    }

    /// Logs what a drop has come to. If nobody would see that, a loss goes to standard error.
    fn report_drop(&self, what: fmt::Arguments<'_>, are_rows_lost: bool) {
        let sender = self.engine.settings.observers.name.as_deref();
        tracing::warn!(sender, "a sender was dropped without `close`{what}");
        let has_subscriber =
            tracing::dispatcher::get_default(|current| !current.is::<NoSubscriber>());
        if are_rows_lost && !has_subscriber && log::max_level() == log::LevelFilter::Off {
            let _ =
                writeln!(io::stderr(), "qwp-sender: a sender was dropped without `close`{what}");
        }
    }

    /// Waits for the rows before `position`, until they have stood still for `limit`, or for as long
    /// as the server may take over them.
    fn drain_while_rows_move(&self, position: u64, limit: Duration) {
        /// Time is counted in steps, so that a pause of this process counts as just one.
        const STEP: Duration = Duration::from_millis(100);
        let queue = self.queue();
        let (mut drained, mut seen, mut still) =
            (pin!(queue.drained(position)), None, Duration::ZERO);
        while block_until(deadline_in(STEP), drained.as_mut()).is_none() {
            let (movement, grace) = queue.movement();
            still = if seen.replace(movement) == Some(movement) {
                still + STEP
            } else {
                Duration::ZERO
            };
            if still >= limit.max(grace) {
                return;
            }
        }
    }

    fn drain_and_stop(
        &self,
        ending: Ending,
        last: LastFlush,
        mut deadline: Deadline,
    ) -> Result<(), Error> {
        let queue = self.queue();
        match queue.settings.close_limit {
            CloseLimit::Total(_) => _ = block_until(deadline.at(), queue.drained(last.awaited)),
            CloseLimit::WithoutProgress(limit) => self.drain_while_rows_move(last.awaited, limit),
        }
        self.stop();

        let verdict = queue.verdict(last.wanted, last.unflushed, last.error);
        queue.finish_closing(verdict.clone());
        if let (Ending::Drop, Err(error)) = (ending, &verdict) {
            let are_rows_lost =
                error.unsent_frames::<Frame>().is_some() || !error.dead_letters().is_empty();
            self.report_drop(format_args!(": {error}"), are_rows_lost);
        }
        verdict
    }
}
