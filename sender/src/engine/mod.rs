//! The one core under all the fronts: a queue, its I/O thread, and the producers that feed it.

mod driver;
#[cfg_attr(not(feature = "metrics"), path = "no_metrics.rs")]
mod metrics;
mod observers;
pub(crate) mod timer;

use std::io;
use std::ops::DerefMut;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use driver::Driver;
use observers::Reporter;
use timer::Timer;

use crate::buffer::{BufferSet, CurrentEpoch, RowLimits};
use crate::config::{InitialConnect, Settings};
use crate::error::{Error, ErrorKind};
use crate::front::Producer;
use crate::link::{Connector, Reactor, WAKER};
use crate::queue::{Intent, Order, Queue};
use crate::spool::Drainers;
use crate::status::Receipt;
use crate::store::{Backlog, Memory, Store};
use crate::sync::{block_on, deadline_in, lock};

/// How long the I/O thread gets to say goodbye and close the spool.
const STOP_GRACE: Duration = Duration::from_secs(2);

/// Dropping it stops delivery at once; [`Engine::close`] delivers first.
pub(crate) struct Engine {
    pub queue: Arc<Queue>,
    pub settings: Settings,
    limits: Arc<RowLimits>,
    epoch: CurrentEpoch,
    timer: Arc<Timer>,
    thread: Mutex<Option<JoinHandle<()>>>,
    drainers: Mutex<Option<Drainers>>,
    /// What `close` came to. Held while it runs, so that it runs once.
    verdict: Mutex<Option<Result<(), Error>>>,
}

impl Engine {
    /// Opens the store and starts the I/O thread, which connects in the background.
    pub fn start(settings: Settings) -> Result<Self, Error> {
        let failed = |cause: io::Error| {
            Error::caused(ErrorKind::Connection, "cannot start the I/O thread", cause)
        };
        let connector = Connector::new(&settings)?;
        let (store, backlog): (Box<dyn Store>, _) = match &settings.spool {
            Some(spool) => crate::store::disk::open(spool, &settings.queue)?,
            None => (Box::new(Memory::default()), Backlog::default()),
        };
        let poll = mio::Poll::new().map_err(failed)?;
        let waker = mio::Waker::new(poll.registry(), WAKER).map_err(failed)?;
        let queue = Arc::new(Queue::new(&settings, store, &backlog, waker));
        // On a full disk the backlog must still drain, and the next flush will cut it off too.
        if backlog.open_transaction
            && let Err(error) = queue.cut_off_transaction()
        {
            tracing::warn!(%error, "a transaction that a crash cut short stays queued for now");
        }
        let drainers = Drainers::start(&settings, &queue).map_err(failed)?.into();

        let timer = Arc::new(Timer::new(settings.buffers.flush_interval));
        let limits = connector.limits();
        let (their_timer, their_queue, mut next_alarm) = (timer.clone(), queue.clone(), None);
        let timers = move |now| {
            next_alarm = their_timer.poll(next_alarm, now);
            next_alarm.into_iter().chain(their_queue.store.maintain(now)).min()
        };
        let driver = Driver {
            settings: settings.clone(),
            queue: queue.clone(),
            reactor: Reactor::new(poll, queue.clone(), Box::new(timers)),
            connector,
            reporter: Reporter::start(&settings.observers).map_err(failed)?,
            meter: self::metrics::Meter::new(&settings),
            mark: backlog.mark,
        };
        let thread = std::thread::Builder::new()
            .name("qwp-io".into())
            .spawn(|| driver.run())
            .map_err(failed)?;
        let (epoch, verdict) = Default::default();
        let thread = Mutex::new(Some(thread));
        Ok(Self { queue, settings, limits, epoch, timer, thread, drainers, verdict })
    }

    /// Starts, and blocks for the first connection as `initial_connect_retry` says.
    pub fn connect(settings: Settings) -> Result<Self, Error> {
        let engine = Self::start(settings)?;
        let connection = engine.queue.first_connection(engine.settings.link.initial_connect);
        block_on(engine.first_connect_deadline(), connection)
            .ok_or_else(|| engine.queue.first_connection_timed_out())??;
        Ok(engine)
    }

    /// One pass over the hosts needs no deadline: each attempt has its own.
    pub fn first_connect_deadline(&self) -> Instant {
        let is_retried = self.settings.link.initial_connect == InitialConnect::Retry;
        deadline_in(if is_retried {
            self.settings.retry.first_connect_timeout
        } else {
            Duration::MAX
        })
    }

    pub fn producer(&self) -> Producer {
        let buffers = BufferSet::new(&self.settings, self.limits.clone(), self.epoch.clone());
        Producer::new(buffers, self.settings.buffers, self.queue.clone(), self.timer.clone())
    }

    /// Blocks until all up to `receipt` is settled.
    pub fn wait(&self, receipt: Receipt, timeout: Duration) -> Result<(), Error> {
        block_on(deadline_in(timeout), self.queue.confirmation(receipt))
            .ok_or_else(|| self.queue.confirmation_timed_out())?
    }

    /// Flushes the producers, waits for the acks and stops, all within the close timeout.
    /// `producers` runs only on the first call, and must keep others from writing to them.
    pub fn close<P: DerefMut<Target = Producer>>(
        &self,
        ending: Ending,
        producers: impl FnOnce() -> Vec<P>,
    ) -> Result<(), Error> {
        let mut verdict = lock(&self.verdict);
        if let Some(verdict) = &*verdict {
            return verdict.clone();
        }
        let deadline = deadline_in(self.settings.queue.close_timeout);
        self.queue.begin_closing();
        let mut producers = producers();
        let flushed = self.flush_last(ending, &mut producers, deadline);
        if let Ok(receipt) = flushed {
            // The verdict covers all that this could say.
            let _ = block_on(deadline, self.queue.confirmation(receipt));
        }
        self.stop();

        // From now on each row tries a flush first, and so hears that the sender is closed.
        producers.iter_mut().for_each(|producer| producer.is_blocked = true);
        let unflushed =
            producers.iter().map(|producer| producer.buffers.pending().rows as u64).sum();
        let outcome = verdict.insert(self.queue.verdict(unflushed, flushed.err())).clone();
        if let (Ending::Dropped | Ending::Unwound, Err(error)) = (ending, &outcome) {
            tracing::warn!("a sender was dropped without `close`: {error}");
        }
        outcome
    }

    fn flush_last(
        &self,
        ending: Ending,
        producers: &mut [impl DerefMut<Target = Producer>],
        deadline: Instant,
    ) -> Result<Receipt, Error> {
        if ending == Ending::Unwound && self.settings.queue.transaction {
            let why = "a panic cut the transaction short, so it was not committed";
            return Err(Error::new(ErrorKind::Closed, why));
        }
        for producer in producers {
            let patience = deadline.saturating_duration_since(Instant::now());
            producer.flush(Intent::BeforeCommit, patience)?;
        }
        self.queue.push(&mut [], 0, Intent::Commit)
    }

    /// Stops delivery at once.
    pub fn stop(&self) {
        let Some(thread) = lock(&self.thread).take() else { return };
        self.queue.order(Order::Stop);
        drop(lock(&self.drainers).take());
        // A dead-letter handler may be stuck on that thread, or be the caller.
        if block_on(deadline_in(STOP_GRACE), self.queue.ended()).is_some() {
            let _ = thread.join();
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.stop();
    }
}

/// How a sender comes to its end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    Closed,
    /// Nobody will see the result, so a bad one is logged.
    Dropped,
    /// Dropped by a panic, which must not commit half a transaction.
    Unwound,
}

impl Ending {
    pub fn dropped() -> Self {
        if std::thread::panicking() { Self::Unwound } else { Self::Dropped }
    }
}
