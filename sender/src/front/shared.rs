//! The sender for many threads.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use qwp_protocol::Timestamp;

use super::core::{Core, Ending};
use super::flush::Access;
use super::handle::Handle;
use super::shard::{Shard, flush_all, rollback_all};
use super::threads::{THREADS, thread_number};
use crate::buffer::{Batch, BufferSet, Record, RowTime, Stage, StagedRow, write_each};
use crate::config::Builder;
use crate::error::Error;
use crate::queue::{Command, Listener};
use crate::status::{Outcome, Pending, Receipt, Stats};

/// A sender that many threads share, over one connection. Clones are the same sender.
///
/// Each thread's rows stay in order. Up to 64 threads each have a set of buffers of their own, and
/// more share those. The auto-flush triggers and `max_buf_size` apply to each set, and
/// `auto_flush_interval` is a real timer. A panic costs only the row that its thread had open.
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
pub struct SharedSender(Arc<Inner>, Listener);

struct Inner {
    shards: [Arc<Shard>; THREADS],
    core: Arc<Core>,
}

impl Builder {
    /// Connects a [`SharedSender`].
    pub fn connect_shared(&self) -> Result<SharedSender, Error> {
        let core = Core::connect(self.settings()?)?;
        let shards = std::array::from_fn(|id| Shard::new(core.producer(id)));
        let listener = core.queue().listener();
        Ok(SharedSender(Arc::new(Inner { shards, core }), listener))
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
        let kept = self.shard().write(
            #[inline(always)]
            |buffers| buffers.put(record),
        );
        kept.inspect_err(|error| self.core().queue().count_refused_row(error))
    }

    /// Writes records in order, up to the first that fails. [`Error::kept`] counts those before it.
    pub fn write_all(&self, records: impl IntoIterator<Item: Record>) -> Result<(), Error> {
        write_each(records, |record| self.write(record))
    }

    /// Writes all the rows of a batch, or none.
    pub fn write_batch(&self, batch: &Batch<'_>) -> Result<(), Error> {
        self.write_rows(batch.rows(), |buffers| buffers.put_batch(batch))
    }

    /// Lets `put` add its `rows` rows, or none.
    pub(super) fn write_rows(
        &self,
        rows: usize,
        put: impl FnMut(&mut BufferSet) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let kept = self.shard().write(put);
        kept.inspect_err(|error| self.core().queue().count_refused_rows(error, rows))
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

    /// This thread's buffers.
    #[inline(always)]
    fn shard(&self) -> &Shard {
        &self.0.shards[thread_number()]
    }

    /// The rows of all threads that are committed and not yet flushed.
    pub fn pending(&self) -> Pending {
        let mut sum = Pending::default();
        self.0.shards.iter().for_each(|shard| sum += shard.counts.pending());
        sum
    }

    /// Hands the pending rows of all threads to the queue, and commits the open transaction, which
    /// all threads share. After an error, the rows of some threads may be queued and the rest
    /// pending.
    pub fn flush(&self) -> Result<Receipt, Error> {
        flush_all(self.0.core.queue(), &self.0.shards).map(|receipt| self.1.adopt(receipt))
    }

    /// Abandons the open transaction, with the rows of all threads. A flush at the same time
    /// commits all of it or none.
    pub fn rollback(&self) -> Result<(), Error> {
        rollback_all(self.0.core.queue(), &self.0.shards)
    }

    /// Blocks until the server has the receipt's group, or every row up to its flush. A group that
    /// is not yet flushed is waited for: the timer or another thread may flush it.
    ///
    /// Each clone hears of each loss for itself: rows that were set aside fail its first wait that
    /// covers them. They also fail every wait for their own flush. Threads that share a clone share
    /// the first of those, so give each its own, or write groups.
    pub fn wait(&self, receipt: Receipt, timeout: Duration) -> Result<(), Error> {
        self.0.core.queue().wait(receipt, timeout, &self.1)
    }

    /// What has become of the receipt's group so far, or of the rows between its flush and the
    /// explicit flush before, which may be another thread's. It does not block.
    pub fn outcome(&self, receipt: Receipt) -> Outcome {
        self.0.core.queue().outcome(receipt)
    }

    /// A handle, which unlike a clone does not keep the sender open.
    pub fn handle(&self) -> Handle {
        let shards = self.0.shards.each_ref().map(Arc::downgrade);
        Handle::new(&self.0.core.engine.queue, move || {
            let mut sum = Pending::default();
            shards.iter().filter_map(Weak::upgrade).for_each(|it| sum += it.counts.pending());
            sum
        })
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

impl Clone for SharedSender {
    fn clone(&self) -> Self {
        Self(self.0.clone(), self.0.core.queue().listener())
    }
}

impl Inner {
    fn end(&self, ending: Ending) -> Result<(), Error> {
        self.core.end(ending, &mut self.shards.each_ref().map(|shard| &**shard))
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
