//! The sender for many threads.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use qwp_protocol::Timestamp;

use super::core::{Core, Ending};
use super::flush::{check_may_store, flush, rollback};
use super::handle::Handle;
use super::locked::{Bulk, Locked, Source, put_alone};
use super::write::{Put, finish_write, put_record};
use crate::buffer::{Batch, Record, RowTime, Stage, StagedRow, write_each};
use crate::config::Builder;
use crate::error::Error;
use crate::frame::GroupId;
use crate::queue::{Command, Queue};
use crate::status::{Outcome, Pending, Receipt, Stats};
use crate::sync::{Caller, deadline_in};

/// A sender that many threads share, over one connection. Clones are the same sender.
///
/// All threads write to one set of buffers. So if one write returns before another begins, on any
/// threads, its row comes first in their table. `auto_flush_interval` is a real timer. A panic
/// costs only the row that its thread had open.
///
/// ```
/// # let server = qwp_testkit::Receiver::ws();
/// let sender = qwp_sender::SharedSender::connect(server.conf())?;
/// std::thread::scope(|scope| {
///     for worker in 0..4 {
///         let sender = &sender;
///         scope.spawn(move || sender.table("jobs").column("worker", worker).at_now().unwrap());
///     }
/// });
/// sender.close()?;
/// # assert_eq!(server.rows().len(), 4);
/// # Ok::<(), qwp_sender::Error>(())
/// ```
///
/// Its methods behave as those of [`Sender`](crate::Sender) do, but it cannot clear pending rows.
/// Dropping the last clone is like dropping a `Sender`.
#[derive(Clone)]
pub struct SharedSender(Arc<Inner>);

struct Inner {
    producer: Arc<Locked>,
    core: Arc<Core>,
}

impl Builder {
    /// Connects a [`SharedSender`].
    pub fn connect_shared(&self) -> Result<SharedSender, Error> {
        let core = Core::connect(self.settings()?)?;
        Ok(SharedSender(Arc::new(Inner { producer: Locked::new(&core, false), core })))
    }
}

impl SharedSender {
    /// Connects as a connect string says.
    pub fn connect(conf: impl AsRef<str>) -> Result<Self, Error> {
        Builder::from_conf(conf.as_ref())?.connect_shared()
    }

    /// Connects as the environment variable `QDB_CLIENT_CONF` says.
    pub fn from_env() -> Result<Self, Error> {
        Builder::from_env()?.connect_shared()
    }

    /// Starts a row in the table `name`.
    #[inline(always)]
    pub fn table(&self, name: &str) -> StagedRow<'_, Self> {
        StagedRow::begin(self, name)
    }

    /// Writes a record as one row. If the record's own code uses this sender, that call fails.
    #[inline]
    pub fn write(&self, record: &(impl Record + ?Sized)) -> Result<(), Error> {
        let kept = self.put(put_record(record), Some(Caller::current()), Duration::MAX);
        kept.inspect_err(|error| self.queue().count_refused_row(error))
    }

    /// Writes a record, and blocks until the server has that row. Other threads' rows cannot fail
    /// it, so this is the call for a request that must know what became of its own.
    ///
    /// The row leaves at once or, while a message is in flight, in the next one, which all who call
    /// meanwhile share. Its errors are those of [`Group::store`](crate::Group::store).
    pub fn store(&self, record: &(impl Record + ?Sized), timeout: Duration) -> Result<(), Error> {
        check_may_store(self.queue())?;
        let (deadline, mut group) = (deadline_in(timeout), None);
        let kept = self.put(|buffers| put_alone(buffers, record, &mut group), None, timeout);
        kept.inspect_err(|error| self.queue().count_refused_row(error))?;
        self.await_stored(group, deadline)
    }

    pub(super) fn await_stored(
        &self,
        group: Option<GroupId>,
        deadline: Instant,
    ) -> Result<(), Error> {
        let receipt = self.core().hurry(group);
        let waited = self.wait(receipt, deadline.saturating_duration_since(Instant::now()));
        waited.map_err(|error| error.having_kept(1))
    }

    /// Writes records in order, up to the first that fails. [`Error::kept`] counts those before it.
    pub fn write_all(&self, records: impl IntoIterator<Item: Record>) -> Result<(), Error> {
        write_each(records, |record| self.write(record))
    }

    /// Writes all the rows of a batch, or none.
    pub fn write_batch(&self, batch: &Batch<'_>) -> Result<(), Error> {
        self.write_bulk(batch, Some(Caller::current()), Duration::MAX).map(drop)
    }

    /// Keeps all the rows of `source` or none, and returns the last group among them.
    pub(super) fn write_bulk(
        &self,
        source: impl Source,
        writer: Option<Caller>,
        timeout: Duration,
    ) -> Result<Option<GroupId>, Error> {
        let mut bulk = Bulk::prepare(self.core(), source)?;
        let kept = self.put(|buffers| bulk.put(buffers), writer, timeout);
        bulk.finish(kept, self.queue())
    }

    #[inline(always)]
    fn put(
        &self,
        mut put: impl Put,
        writer: Option<Caller>,
        timeout: Duration,
    ) -> Result<(), Error> {
        let mut producer = &*self.0.producer;
        let Some(next) = producer.try_write(&mut put, writer) else { return Ok(()) };
        finish_write(next, self.queue(), &mut producer, put, writer, timeout)
    }

    fn write_stage(&self, stage: Box<Stage>) -> Result<(), Error> {
        let kept = self.write(&*stage);
        stage.recycle();
        kept
    }

    #[inline(always)]
    pub(super) fn core(&self) -> &Core {
        &self.0.core
    }

    fn queue(&self) -> &Queue {
        self.0.core.queue()
    }

    /// The rows of all threads that are committed and not yet flushed.
    pub fn pending(&self) -> Pending {
        self.queue().pending()
    }

    /// Hands the pending rows of all threads to the queue, and commits the open transaction, which
    /// all threads share. After an error they are all still pending.
    ///
    /// Its receipt covers the rows that this thread has written, whoever flushed them, and other
    /// threads' rows with them. To learn of your own alone, use [`store`](Self::store).
    pub fn flush(&self) -> Result<Receipt, Error> {
        flush(self.queue(), &mut &*self.0.producer, Some(Caller::current()))
    }

    /// Abandons the open transaction, with the rows of all threads. The others that had rows in it
    /// learn so when they wait for their next flush. A flush at the same time commits all or none.
    pub fn rollback(&self) -> Result<(), Error> {
        let mut request = rollback(self.queue(), Some(Caller::current()))?;
        request.attempt(self.queue(), &mut &*self.0.producer).map(drop)
    }

    /// Blocks as [`Sender::wait`](crate::Sender::wait) does. But a group that is not yet flushed is
    /// waited for, since the timer or another thread may flush it.
    pub fn wait(&self, receipt: Receipt, timeout: Duration) -> Result<(), Error> {
        self.queue().wait(receipt, timeout)
    }

    /// What has become of the receipt's rows so far. It does not block.
    pub fn outcome(&self, receipt: Receipt) -> Outcome {
        self.queue().outcome(receipt)
    }

    /// A handle, which unlike a clone does not keep the sender open.
    pub fn handle(&self) -> Handle {
        Handle::of(&self.0.core.engine)
    }

    /// The state of delivery and its counters.
    pub fn stats(&self) -> Stats {
        self.queue().stats(Pending::default())
    }

    /// Ends a halt, and tries the same rows again.
    pub fn resume(&self) {
        self.queue().command(Command::Resume);
    }

    /// Ends a halt, and drops the frame that the server refused, with all of its transaction.
    pub fn discard(&self) {
        self.queue().command(Command::Discard);
    }

    /// Closes the sender for all clones, which refuse rows from then on.
    pub fn close(self) -> Result<(), Error> {
        self.0.end(Ending::Close)
    }
}

impl StagedRow<'_, SharedSender> {
    /// Ends the row with its designated timestamp, as [`Row::at`](crate::Row::at) does.
    #[inline(always)]
    pub fn at(self, time: impl RowTime) -> Result<(), Error> {
        let (sender, stage) = self.end(time);
        sender.write_stage(stage)
    }

    /// Ends the row with the server's clock.
    #[inline(always)]
    pub fn at_now(self) -> Result<(), Error> {
        self.at(None::<Timestamp>)
    }
}

impl Inner {
    fn end(&self, ending: Ending) -> Result<(), Error> {
        self.core.end(ending, &mut &*self.producer)
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        // It logs what it would have returned.
        let _ = self.end(Ending::Drop);
    }
}

impl fmt::Debug for SharedSender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SharedSender").field(&self.stats()).finish()
    }
}
