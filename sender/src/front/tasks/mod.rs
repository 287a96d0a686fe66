//! The sender for tokio tasks.

mod lanes;
mod lender;
mod runtime;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use lender::Lender;
use qwp_protocol::Timestamp;
use runtime::{is_time_to_cooperate, off_thread, run_detached, until};
use tokio::runtime::Handle as Runtime;
use tokio::task::coop::consume_budget;

use super::core::{Core, Ending};
use super::handle::Handle;
use crate::buffer::{Batch, BufferSet, Record, RowTime, StagedRow};
use crate::config::Builder;
use crate::error::{Error, ErrorKind};
use crate::queue::{Command, Intent, Listener};
use crate::status::{Outcome, Pending, Receipt, Stats};
use crate::sync::deadline_in;

/// A sender that tokio tasks share, over one connection. Clones are the same sender.
///
/// Nothing here blocks a worker: not a full queue, a disk, or `Drop`. Each task's rows stay in
/// order, and `auto_flush_interval` is a real timer. The runtime needs its time driver.
///
/// Once tasks have written at the same time, each worker gets buffers of its own, to which the
/// auto-flush triggers and `max_buf_size` apply.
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
pub struct AsyncSender(Arc<Inner>, Listener);

struct Inner {
    core: Arc<Core>,
    lender: Arc<Lender>,
    /// Whether it has reached its caller. If not, it has nothing to deliver.
    is_connected: bool,
}

/// Why [`AsyncSender::try_write`] did not keep a record.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TryWriteError<R> {
    /// There is no room just now. Here is the record back.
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
            .map_err(|cause| Error::caused(ErrorKind::Config, "AsyncSender needs tokio", cause))?;
        let theirs = runtime.clone();
        let start = move || {
            let core = Core::start(settings)?;
            Ok::<_, Error>(Inner { lender: Lender::new(&core, theirs), core, is_connected: false })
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
        let listener = inner.core.queue().listener();
        Ok(AsyncSender(Arc::new(inner), listener))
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
    pub async fn write(&self, record: &(impl Record + ?Sized)) -> Result<(), Error> {
        if is_time_to_cooperate() {
            consume_budget().await;
        }
        let kept = self.0.lender.write(|buffers| buffers.put(record)).await;
        kept.inspect_err(|error| self.core().queue().count_refused_row(error))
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
        self.write_rows(batch.rows(), |buffers| buffers.put_batch(batch)).await
    }

    pub(super) fn core(&self) -> &Core {
        &self.0.core
    }

    /// Lets `put` add its `rows` rows, or none.
    pub(super) async fn write_rows(
        &self,
        rows: usize,
        put: impl FnMut(&mut BufferSet) -> Result<(), Error>,
    ) -> Result<(), Error> {
        consume_budget().await;
        let kept = self.0.lender.write(put).await;
        kept.inspect_err(|error| self.core().queue().count_refused_rows(error, rows))
    }

    /// Writes a record, or hands it back if that would mean waiting: for room in the queue or,
    /// with a spool, for a flush to reach the disk.
    pub fn try_write<R: Record>(&self, record: R) -> Result<(), TryWriteError<R>> {
        match self.0.lender.try_write(&mut |buffers| buffers.put(&record)) {
            Some(kept) => kept
                .inspect_err(|error| self.core().queue().count_refused_row(error))
                .map_err(TryWriteError::Failed),
            None => Err(TryWriteError::Full(record)),
        }
    }

    /// The rows that are committed and not yet flushed.
    pub fn pending(&self) -> Pending {
        self.0.lender.pending()
    }

    /// Hands the pending rows to the queue, and commits the open transaction, which all tasks
    /// share.
    ///
    /// If it is cancelled, it happens in full or not at all: the rows are all queued, or all still
    /// pending. With a spool it may be a moment before that is decided.
    pub async fn flush(&self) -> Result<Receipt, Error> {
        self.0.core.queue().check_halt()?;
        self.0.lender.flush(Intent::Commit).await.map(|receipt| self.1.adopt(receipt))
    }

    /// Abandons the open transaction, with the rows of all tasks. A flush at the same time commits
    /// all of it or none.
    ///
    /// If it is cancelled, it happens in full or not at all, and takes no row written afterwards.
    pub async fn rollback(&self) -> Result<(), Error> {
        self.0.lender.rollback().await
    }

    /// Waits as [`SharedSender::wait`](crate::SharedSender::wait) does, so each clone hears of each
    /// loss for itself. Cancelling it changes nothing.
    pub async fn wait(&self, receipt: Receipt, timeout: Duration) -> Result<(), Error> {
        let queue = self.0.core.queue();
        queue.check_process()?;
        let confirmed = until(deadline_in(timeout), queue.confirmation(receipt, &self.1)).await;
        confirmed.ok_or_else(|| queue.confirmation_timed_out(receipt))?
    }

    /// What has become of the receipt's group so far, or of the rows between its flush and the
    /// explicit flush before, which may be another task's.
    pub fn outcome(&self, receipt: Receipt) -> Outcome {
        self.0.core.queue().outcome(receipt)
    }

    /// A handle, which unlike a clone does not keep the sender open. Its `wait` blocks, so that is
    /// for threads outside the runtime.
    pub fn handle(&self) -> Handle {
        let lender = Arc::downgrade(&self.0.lender);
        let pending = move || lender.upgrade().map(|it| it.pending()).unwrap_or_default();
        Handle::new(&self.0.core.engine.queue, pending)
    }

    /// The state of delivery and its counters.
    pub fn stats(&self) -> Stats {
        self.0.core.queue().stats(self.pending())
    }

    /// Ends a halt, and tries the same rows again.
    pub fn resume(&self) {
        self.0.core.queue().command(Command::Resume);
    }

    /// Ends a halt, and drops the frame that the server refused, with all of its transaction.
    pub fn discard(&self) {
        self.0.core.queue().command(Command::Discard);
    }

    /// Closes the sender for all clones, which refuse rows from then on.
    ///
    /// If it is cancelled, the closing goes on. Another clone's `close` gives the same result.
    pub async fn close(self) -> Result<(), Error> {
        let (queue, close) = (self.0.core.queue(), self.0.ending(Ending::Close));
        // These cases do not block, and another thread would not know of them.
        if queue.is_forked() || !queue.can_wait() {
            return close();
        }
        off_thread(&self.0.lender.runtime(), close).await?
    }
}

impl Clone for AsyncSender {
    fn clone(&self) -> Self {
        Self(self.0.clone(), self.0.core.queue().listener())
    }
}

impl Inner {
    /// The work of ending it, which blocks.
    fn ending(&self, ending: Ending) -> impl FnOnce() -> Result<(), Error> + use<> {
        let (core, lender) = (self.core.clone(), self.lender.clone());
        move || lender.close_lanes().and_then(|()| core.end(ending, &mut [&*lender]))
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        let (core, end) = (self.core.clone(), self.ending(Ending::Drop));
        match self.is_connected {
            _ if core.queue().is_forked() => {}
            // It logs what it would have returned.
            true => run_detached(move || drop(end())),
            false => run_detached(move || core.stop()),
        }
    }
}

impl StagedRow<'_, AsyncSender> {
    /// Ends the row with its designated timestamp, as [`AsyncSender::write`] does.
    ///
    /// If it is cancelled, the row was not written.
    pub async fn at(self, time: impl RowTime) -> Result<(), Error> {
        let (sender, stage) = self.end(time);
        let kept = sender.write(&*stage).await;
        stage.recycle();
        kept
    }

    /// Ends the row with the server's clock. If it is cancelled, the row was not written.
    pub async fn at_now(self) -> Result<(), Error> {
        self.at(None::<Timestamp>).await
    }
}

impl fmt::Debug for AsyncSender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AsyncSender").field(&self.stats()).finish()
    }
}
