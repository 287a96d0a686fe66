//! The sender for tokio tasks.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use qwp_protocol::Timestamp;
use tokio::runtime::Handle as Runtime;
use tokio::task::coop::consume_budget;

use super::core::{Core, Ending};
use super::flush::{Access, Attempt, Deadline, Request, check_may_store, rollback};
use super::handle::Handle;
use super::locked::{Bulk, Locked, Source, put_alone};
use super::runtime::{OneThread, is_time_to_cooperate, off_thread, run_detached, until};
use super::write::{Next, Put, finish_write, put_record, write_after_flush};
use crate::buffer::{Batch, BufferSet, Record, RowTime, StagedRow};
use crate::config::Builder;
use crate::error::{Error, ErrorKind};
use crate::frame::GroupId;
use crate::queue::{Command, Intent, Queue};
use crate::status::{Outcome, Pending, Receipt, Stats};
use crate::sync::{Caller, deadline_in};

/// A sender that tokio tasks share, over one connection. Clones are the same sender.
///
/// It is a [`SharedSender`](crate::SharedSender) whose waits are awaited. Nothing here blocks a
/// worker: not a full queue, a disk, or `Drop`. If one write returns before another begins, in any
/// tasks, its row comes first in their table. The runtime needs its time driver.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), qwp_sender::Error> {
/// # let server = qwp_testkit::Receiver::ws();
/// let sender = qwp_sender::AsyncSender::connect(server.conf()).await?;
/// sender.table("requests").symbol("path", "/").column("status", 200).at_now().await?;
/// sender.close().await?;
/// # assert_eq!(server.rows().len(), 1);
/// # Ok(())
/// # }
/// ```
///
/// Its methods behave as those of [`Sender`](crate::Sender) do, but it cannot clear pending rows.
/// Dropping the last clone is like dropping a `Sender`, but on a blocking thread, which a runtime
/// waits for when it shuts down. Outside a runtime, the drop blocks.
#[derive(Clone)]
pub struct AsyncSender(Arc<Inner>);

struct Inner {
    core: Arc<Core>,
    producer: Arc<Locked>,
    /// For flushes that write to a spool, and for `close`.
    blocking: OneThread,
    /// Whether it has reached its caller. If not, it has nothing to deliver.
    is_connected: bool,
}

/// Why [`AsyncSender::try_write`] did not keep a record.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TryWriteError<R> {
    /// The queue is full. Here is the record back, which counts in
    /// [`rows_dropped`](Stats::rows_dropped).
    #[error("there is no room for the row just now")]
    Full(R),
    /// The row is at fault, or the sender is closed.
    #[error(transparent)]
    Failed(Error),
}

impl Builder {
    /// Connects an [`AsyncSender`]. Cancelling it stops the attempt.
    pub async fn connect_async(&self) -> Result<AsyncSender, Error> {
        let settings = self.settings()?;
        let runtime = Runtime::try_current()
            .map_err(|cause| Error::caused(ErrorKind::Misuse, "AsyncSender needs tokio", cause))?;
        let blocking = OneThread::new(runtime.clone());
        let start = move || {
            let core = Core::start(settings)?;
            let producer = Locked::new(&core, true);
            Ok::<_, Error>(Inner { core, producer, blocking, is_connected: false })
        };
        let mut inner = off_thread(&runtime, start).await??;

        let (engine, queue) = (&inner.core.engine, inner.core.queue());
        let connection = queue.first_connection(engine.settings.link.initial_connect);
        let connected = until(engine.first_connect_deadline(), connection).await;
        if let Err(error) = connected.unwrap_or_else(|| Err(queue.first_connection_timed_out())) {
            // The caller may try again at once, and must then find the spool unlocked.
            let core = inner.core.clone();
            off_thread(&runtime, move || core.stop()).await?;
            return Err(error);
        }
        inner.is_connected = true;
        Ok(AsyncSender(Arc::new(inner)))
    }
}

impl AsyncSender {
    /// Connects as a connect string says. Cancelling it stops the attempt.
    pub async fn connect(conf: impl AsRef<str>) -> Result<Self, Error> {
        Builder::from_conf(conf.as_ref())?.connect_async().await
    }

    /// Connects as the environment variable `QDB_CLIENT_CONF` says. Cancelling it stops the
    /// attempt.
    pub async fn from_env() -> Result<Self, Error> {
        Builder::from_env()?.connect_async().await
    }

    /// Starts a row in the table `name`.
    #[inline(always)]
    pub fn table(&self, name: &str) -> StagedRow<'_, Self> {
        StagedRow::begin(self, name)
    }

    /// Writes a record as one row. If the queue is full it first waits for room, for up to
    /// `sf_append_deadline_millis`. If the record's own code uses this sender, that call fails.
    ///
    /// If it is cancelled, the row was not written.
    #[inline(always)]
    pub fn write(
        &self,
        record: &(impl Record + ?Sized),
    ) -> impl Future<Output = Result<(), Error>> {
        self.write_then(record, drop)
    }

    /// Writes a record, and waits until the server has that row. Other tasks' rows cannot fail it,
    /// so this is the call for a request that must know what became of its own.
    ///
    /// The row leaves at once or, while a message is in flight, in the next one, which all who call
    /// meanwhile share. Its errors are those of [`Group::store`](crate::Group::store).
    ///
    /// If it is cancelled, the row may have been kept, and is then delivered like any other.
    pub async fn store(
        &self,
        record: &(impl Record + ?Sized),
        timeout: Duration,
    ) -> Result<(), Error> {
        check_may_store(self.queue())?;
        let (deadline, mut group) = (deadline_in(timeout), None);
        let kept = self.put(|buffers| put_alone(buffers, record, &mut group), None, timeout).await;
        kept.inspect_err(|error| self.queue().count_refused_row(error))?;
        self.await_stored(group, deadline).await
    }

    /// Writes records in order, up to the first that fails. [`Error::kept`] counts those before it.
    ///
    /// If it is cancelled, the last record taken from `records` was not written, and the earlier
    /// ones were.
    // The iterator and its items are type parameters, since the compiler cannot show a future to be
    // `Send` if it has to work them out from a closure's lifetimes.
    pub fn write_all<I: Iterator<Item = R>, R: Record>(
        &self,
        records: impl IntoIterator<IntoIter = I>,
    ) -> impl Future<Output = Result<(), Error>> {
        let (mut records, mut kept) = (records.into_iter(), 0);
        async move {
            #[expect(clippy::while_let_on_iterator, reason = "`for` would hide the types again")]
            while let Some(record) = records.next() {
                self.write(&record).await.map_err(|error| error.having_kept(kept))?;
                kept += 1;
            }
            Ok(())
        }
    }

    /// Writes all the rows of a batch, or none. It waits for room as [`write`](Self::write) does.
    ///
    /// If it is cancelled, no row was written.
    pub async fn write_batch(&self, batch: &Batch<'_>) -> Result<(), Error> {
        self.write_bulk(batch, Some(Caller::current()), Duration::MAX).await.map(drop)
    }

    /// Writes a record, or hands it back if the queue is full.
    pub fn try_write<R: Record>(&self, record: R) -> Result<(), TryWriteError<R>> {
        let (mut producer, writer) = (&*self.0.producer, Some(Caller::current()));
        let mut put = |buffers: &mut BufferSet| buffers.put(&record);
        let Some(next) = producer.try_write(&mut put, writer) else { return Ok(()) };
        let kept = finish_write(next, self.queue(), &mut producer, put, writer, Duration::ZERO);
        kept.map_err(|error| {
            self.queue().count_refused_row(&error);
            match error.kind() {
                ErrorKind::QueueFull => TryWriteError::Full(record),
                _ => TryWriteError::Failed(error),
            }
        })
    }

    /// The rows that are committed and not yet flushed.
    pub fn pending(&self) -> Pending {
        self.queue().pending()
    }

    /// Hands the pending rows to the queue, and commits the open transaction, which all tasks
    /// share. After an error they are all still pending.
    ///
    /// Its receipt covers the rows that this task has written, whoever flushed them, and other
    /// tasks' rows with them. To learn of your own alone, use [`store`](Self::store).
    ///
    /// If it is cancelled, it happens in full or not at all, and takes no row written afterwards.
    pub async fn flush(&self) -> Result<Receipt, Error> {
        self.queue().check_flush()?;
        let request = Request::explicit(Intent::Commit, Some(Caller::current()));
        let mut deadline = Deadline::for_room(self.queue(), Duration::MAX);
        self.run(request, &mut deadline).await?.ok_or_else(Error::closed)
    }

    /// Abandons the open transaction, as [`SharedSender::rollback`](crate::SharedSender::rollback)
    /// does.
    ///
    /// If it is cancelled, it happens in full or not at all, and takes no row written afterwards.
    pub async fn rollback(&self) -> Result<(), Error> {
        self.attempt(&mut rollback(self.queue(), Some(Caller::current()))?).await.map(drop)
    }

    /// Waits as [`SharedSender::wait`](crate::SharedSender::wait) does. Cancelling it changes
    /// nothing.
    pub async fn wait(&self, receipt: Receipt, timeout: Duration) -> Result<(), Error> {
        let queue = self.queue();
        queue.check_process()?;
        let confirmed = until(deadline_in(timeout), queue.confirmation(receipt)).await;
        confirmed.ok_or_else(|| queue.confirmation_timed_out(receipt))?
    }

    /// Waits as [`Handle::wait_visible`] does. Cancelling it changes nothing.
    pub async fn wait_visible(&self, receipt: Receipt, timeout: Duration) -> Result<(), Error> {
        let deadline = deadline_in(timeout);
        self.wait(receipt, timeout).await?;
        let sighting = self.core().engine.sql.sight(receipt)?;
        until(deadline, sighting.seen()).await.ok_or_else(|| sighting.timed_out())?
    }

    /// Runs one statement as [`Handle::sql`] does. If it is cancelled, the statement may still run.
    pub async fn sql(&self, statement: &str) -> Result<Vec<Vec<Option<String>>>, Error> {
        let sql = &self.core().engine.sql;
        let deadline = sql.deadline();
        until(deadline, sql.run(statement, deadline)).await.ok_or_else(|| sql.timed_out())?
    }

    /// What has become of the receipt's rows so far.
    pub fn outcome(&self, receipt: Receipt) -> Outcome {
        self.queue().outcome(receipt)
    }

    /// A handle, which unlike a clone does not keep the sender open. Its `wait` blocks, so that is
    /// for threads outside the runtime.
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
    ///
    /// If it is cancelled, the closing goes on. Another clone's `close` gives the same result.
    pub async fn close(self) -> Result<(), Error> {
        let close = self.0.ending(Ending::Close);
        // In these cases it does not block, and another thread would not know of them.
        if self.queue().check_may_wait().is_err() {
            return close();
        }
        off_thread(&self.0.blocking.runtime(), close).await?
    }
}

/// The steps of a write and of a flush, with their waits awaited.
impl AsyncSender {
    pub(super) fn core(&self) -> &Core {
        &self.0.core
    }

    fn queue(&self) -> &Queue {
        self.0.core.queue()
    }

    pub(super) async fn await_stored(
        &self,
        group: Option<GroupId>,
        deadline: Instant,
    ) -> Result<(), Error> {
        let receipt = self.core().hurry(group);
        let waited = self.wait(receipt, deadline.saturating_duration_since(Instant::now())).await;
        waited.map_err(|error| error.having_kept(1))
    }

    /// Keeps all the rows of `source` or none, and returns the last group among them.
    pub(super) async fn write_bulk(
        &self,
        source: impl Source,
        writer: Option<Caller>,
        timeout: Duration,
    ) -> Result<Option<GroupId>, Error> {
        consume_budget().await;
        let mut bulk = Bulk::prepare(self.core(), source)?;
        let kept = self.put(|buffers| bulk.put(buffers), writer, timeout).await;
        bulk.finish(kept, self.queue())
    }

    async fn put(
        &self,
        mut put: impl Put,
        writer: Option<Caller>,
        timeout: Duration,
    ) -> Result<(), Error> {
        let Some(next) = self.0.producer.try_write(&mut put, writer) else { return Ok(()) };
        self.finish_write(next, put, writer, timeout).await
    }

    /// Writes `record`, and then gives it to `release`.
    ///
    /// It is a row's only future. An `async fn`, or a future around this one, would copy its arguments
    /// in one piece just after they were stored apart, which stalls for an eighth of a record's time.
    #[expect(clippy::manual_async_fn, reason = "see above")]
    #[inline(always)]
    fn write_then<R: Record>(
        &self,
        record: R,
        release: impl FnOnce(R),
    ) -> impl Future<Output = Result<(), Error>> {
        async move {
            if is_time_to_cooperate() {
                consume_budget().await;
            }
            let writer = Some(Caller::current());
            let Some(next) = self.0.producer.try_write(&mut put_record(&record), writer) else {
                release(record);
                return Ok(());
            };
            let kept = self.finish_write(next, put_record(&record), writer, Duration::MAX).await;
            release(record);
            kept.inspect_err(|error| self.queue().count_refused_row(error))
        }
    }

    /// Any waiting comes before the rows go in, never after, which makes it safe to cancel.
    async fn finish_write(
        &self,
        mut next: Next,
        mut put: impl Put,
        writer: Option<Caller>,
        timeout: Duration,
    ) -> Result<(), Error> {
        let mut producer = &*self.0.producer;
        if let Next::MakeRoom(flush) | Next::MakeUp(flush) = next {
            self.run(flush, &mut Deadline::for_room(self.queue(), timeout)).await?;
            next = producer
                .with(|buffers, flusher| write_after_flush(buffers, flusher, &mut put, writer))?;
        }
        finish_write(next, self.queue(), &mut producer, put, writer, Duration::ZERO)
    }

    /// Like [`Request::run`].
    async fn run(
        &self,
        mut request: Request,
        deadline: &mut Deadline,
    ) -> Result<Option<Receipt>, Error> {
        let queue = self.queue();
        loop {
            let shortage = match self.attempt(&mut request).await? {
                Attempt::Done(receipt) => return Ok(receipt),
                Attempt::NoRoom(shortage) => shortage,
            };
            let waited = until(deadline.check(queue)?, queue.room_for(shortage)).await;
            waited.ok_or_else(|| queue.room_timed_out())??;
        }
    }

    /// Like [`Request::attempt`], on a blocking thread if it may write to a disk.
    async fn attempt(&self, request: &mut Request) -> Result<Attempt, Error> {
        if request.in_background || !self.queue().is_on_disk {
            return request.attempt(self.queue(), &mut &*self.0.producer);
        }
        // It need not wait for room for rows that come while it waits for that thread.
        (&*self.0.producer)
            .with(|buffers, _| *request.ticket.get_or_insert(buffers.next_ticket()))?;
        let (call, producer) = (Arc::new(()), self.0.producer.clone());
        let mut theirs = Request { call: Some(Arc::downgrade(&call)), ..request.clone() };
        self.0.blocking.run(move || theirs.attempt(&producer.queue, &mut &*producer)).await?
    }
}

impl Inner {
    /// The work of ending it, which blocks.
    fn ending(&self, ending: Ending) -> impl FnOnce() -> Result<(), Error> + use<> {
        let (core, producer) = (self.core.clone(), self.producer.clone());
        move || core.end(ending, &mut &*producer)
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        let (core, end) = (self.core.clone(), self.ending(Ending::Drop));
        if core.queue().is_forked() {
            return;
        }
        if self.is_connected {
            // It logs what it would have returned.
            run_detached(move || drop(end()));
        } else {
            run_detached(move || core.stop());
        }
    }
}

impl StagedRow<'_, AsyncSender> {
    /// Ends the row with its designated timestamp, as [`AsyncSender::write`] does.
    ///
    /// If it is cancelled, the row was not written.
    #[inline(always)]
    pub fn at(self, time: impl RowTime) -> impl Future<Output = Result<(), Error>> {
        let (sender, stage) = self.end(time);
        sender.write_then(
            stage,
            #[inline(always)]
            |stage| stage.recycle(),
        )
    }

    /// Ends the row with the server's clock. If it is cancelled, the row was not written.
    #[inline(always)]
    pub fn at_now(self) -> impl Future<Output = Result<(), Error>> {
        self.at(None::<Timestamp>)
    }
}

impl fmt::Debug for AsyncSender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AsyncSender").field(&self.stats()).finish()
    }
}
