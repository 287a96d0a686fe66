//! A queue with the I/O thread that delivers it, and that thread's timer and observers.

mod driver;
#[cfg_attr(not(feature = "metrics"), path = "no_metrics.rs")]
mod metrics;
mod observers;
mod sql;
mod timer;

use std::io;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use driver::Driver;
use observers::Reporter;
pub(crate) use sql::{Sql, catch_up};
pub(crate) use timer::Timer;

use crate::buffer::RowLimits;
use crate::config::{InitialConnect, Settings};
use crate::error::{Error, ErrorKind};
use crate::link::{Connector, Reactor};
use crate::queue::Queue;
use crate::store::{Backlog, Memory, Store};
use crate::sync::{block_until, deadline_in, lock};

/// How long the I/O thread gets to end. Only a callback of the user's can hold it up for longer.
const STOP_GRACE: Duration = Duration::from_secs(1);

/// Dropping it stops delivery at once.
pub(crate) struct Engine {
    pub queue: Arc<Queue>,
    pub settings: Settings,
    pub limits: Arc<RowLimits>,
    pub timer: Arc<Timer>,
    pub sql: Arc<Sql>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Engine {
    /// Opens the store and starts the I/O thread, which connects in the background.
    pub fn start(settings: Settings) -> Result<Self, Error> {
        let connector = Arc::new(Connector::new(&settings)?);
        let (store, backlog): (Box<dyn Store>, _) = match &settings.spool {
            Some(spool) => crate::store::disk::open(spool, &settings.queue)?,
            None => (Box::new(Memory::default()), Backlog::default()),
        };
        let (poll, waker) = Reactor::open().map_err(cannot_start)?;
        let queue = Queue::new(&settings, store, &backlog, waker);
        let mut engine = Self::around(queue.clone(), settings.clone(), connector.clone());

        let (timer, its_queue) = (engine.timer.clone(), queue.clone());
        let timers = move |now| {
            let flush = timer.poll(now, || its_queue.awaits_ack());
            [flush, its_queue.push_waiting(now), its_queue.store.maintain(now)]
                .into_iter()
                .flatten()
                .min()
        };
        let thread = Reporter::start(&settings.observers).and_then(|reporter| {
            let driver = Driver {
                reactor: Reactor::new(poll, queue.clone(), Box::new(timers)),
                meter: self::metrics::Meter::new(&settings),
                mark: backlog.mark,
                settings,
                queue,
                connector,
                sql: engine.sql.clone(),
                reporter,
            };
            std::thread::Builder::new().name("qwp-io".into()).spawn(|| driver.run())
        });
        engine.thread = Mutex::new(Some(thread.map_err(cannot_start)?));
        Ok(engine)
    }

    /// One that has no I/O thread yet.
    pub fn around(queue: Arc<Queue>, settings: Settings, connector: Arc<Connector>) -> Self {
        let (limits, sql) = (connector.limits(), Sql::new(queue.clone(), connector));
        Self { queue, settings, limits, timer: Arc::default(), sql, thread: Mutex::new(None) }
    }

    /// Blocks for the first connection, as `initial_connect_retry` says.
    pub fn await_connection(&self) -> Result<(), Error> {
        let connection = self.queue.first_connection(self.settings.link.initial_connect);
        block_until(self.first_connect_deadline(), connection)
            .ok_or_else(|| self.queue.first_connection_timed_out())?
    }

    /// One pass over the hosts needs no deadline: each attempt has its own.
    pub fn first_connect_deadline(&self) -> Instant {
        deadline_in(match self.settings.link.initial_connect {
            InitialConnect::Retry => self.settings.retry.first_connect_timeout,
            InitialConnect::Once | InitialConnect::Background => Duration::MAX,
        })
    }

    /// Stops delivery at once. A spool's slot is free when this returns.
    pub fn stop(&self) {
        self.queue.begin_stopping();
        let thread = lock(&self.thread).take();
        match block_until(deadline_in(STOP_GRACE), self.queue.stopped()) {
            Some(Ok(())) => drop(thread.map(JoinHandle::join)),
            // The thread ends by itself once its callback returns.
            _ => self.queue.finish_stopping(Ok(())),
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if self.queue.is_forked() {
            // The thread and the files are the parent's, so no destructor may run on them.
            return std::mem::forget((self.sql.clone(), std::mem::take(&mut self.thread)));
        }
        self.stop();
    }
}

pub(crate) fn cannot_start(cause: io::Error) -> Error {
    Error::caused(ErrorKind::Connection, "cannot start a thread of the sender", cause)
}
