//! The sender for one thread.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::core::{Core, Ending};
use super::flush::{check_may_store, flush, rollback};
use super::handle::Handle;
use super::producer::Producer;
use super::write::{Exclusive, Put, finish_write, put_record, try_write};
use crate::buffer::{Batch, Record, Row, write_each};
use crate::config::Builder;
use crate::error::Error;
use crate::queue::{Command, Queue};
use crate::status::{Outcome, Pending, Receipt, Stats};

/// Streams rows into QuestDB. This is the fastest of the three senders: most rows take no
/// lock, read no clock and make no system call.
///
/// Rows are *pending* until a flush hands them to the queue. From there a background thread
/// delivers them, at least once, through outages and failovers.
///
/// ```
/// use qwp_sender::{Sender, Timestamp};
/// # let server = qwp_testkit::Receiver::ws();
/// # let conf = server.conf();
///
/// let mut sender = Sender::connect(conf)?; // "ws::addr=localhost:9000;"
/// sender.table("trades").symbol("side", "buy").column("price", 25741.02).at(Timestamp::now())?;
/// sender.close()?;
/// # assert_eq!(server.rows().len(), 1);
/// # Ok::<(), qwp_sender::Error>(())
/// ```
///
/// Dropping a sender delivers as [`close`](Self::close) does, and logs a warning if rows are left.
/// But it does not commit: an open transaction is abandoned, with a warning that counts its rows.
///
/// In a child process after `fork`, the parent's sender touches nothing and returns errors.
pub struct Sender {
    pub(super) producer: Producer,
    pub(super) core: Arc<Core>,
}

impl Builder {
    /// Connects a [`Sender`].
    pub fn connect(&self) -> Result<Sender, Error> {
        let core = Core::connect(self.settings()?)?;
        Ok(Sender { producer: core.producer(), core })
    }
}

impl Sender {
    /// Connects as a connect string says, such as `ws::addr=localhost:9000;`.
    ///
    /// Fails if the string is wrong or, unless `initial_connect_retry` says otherwise, if no host
    /// answers. [`Builder`] has the same settings with types, and the callbacks.
    pub fn connect(conf: impl AsRef<str>) -> Result<Self, Error> {
        Builder::from_conf(conf.as_ref())?.connect()
    }

    /// Connects as the environment variable `QDB_CLIENT_CONF` says.
    pub fn from_env() -> Result<Self, Error> {
        Builder::from_env()?.connect()
    }

    /// Starts a row in the table `name`.
    #[inline(always)]
    pub fn table(&mut self, name: &str) -> Row<'_> {
        let Producer { buffers, flusher } = &mut self.producer;
        if flusher.admits_at_once() {
            buffers.begin(name);
        } else {
            flusher.admit_row(buffers, name);
        }
        Row::new(buffers, flusher)
    }

    /// Writes a record as one row, with the outcomes of [`Row::at`].
    #[inline]
    pub fn write(&mut self, record: &(impl Record + ?Sized)) -> Result<(), Error> {
        let kept = self.put(put_record(record));
        kept.inspect_err(|error| self.core.queue().count_refused_row(error))
    }

    /// Writes a record, flushes, and blocks until the server has that row.
    ///
    /// It answers for this row alone, as a [group](crate::Group::store) of one row does.
    pub fn store(
        &mut self,
        record: &(impl Record + ?Sized),
        timeout: Duration,
    ) -> Result<(), Error> {
        check_may_store(self.core.queue())?;
        let mut group = self.group();
        group.write(record)?;
        group.store(timeout).inspect_err(|error| {
            if error.kept().is_none() {
                self.core.queue().count_refused_row(error);
            }
        })
    }

    /// Writes records in order, up to the first that fails. [`Error::kept`] counts those before it.
    pub fn write_all(&mut self, records: impl IntoIterator<Item: Record>) -> Result<(), Error> {
        write_each(records, |record| self.write(record))
    }

    /// Writes all the rows of a batch, or none, with the outcomes of [`Row::at`].
    ///
    /// The batch must fit `max_buf_size`, but not one message. Auto-flush looks once, at its end.
    pub fn write_batch(&mut self, batch: &Batch<'_>) -> Result<(), Error> {
        self.write_rows(batch.rows(), |buffers| buffers.put_batch(batch))
    }

    /// The rows that are committed and not yet flushed.
    #[inline]
    pub fn pending(&self) -> Pending {
        self.producer.buffers.pending()
    }

    /// Discards all pending rows.
    pub fn clear(&mut self) {
        self.producer.flusher.clear(&mut self.producer.buffers, None);
    }

    /// Like [`clear`](Self::clear), for the table `name` alone.
    pub fn clear_table(&mut self, name: &str) {
        self.producer.flusher.clear(&mut self.producer.buffers, Some(name));
    }

    /// When the oldest pending row reaches `auto_flush_interval`.
    ///
    /// This sender checks that only when a row ends, so call [`flush`](Self::flush) by this time
    /// if you go idle. [`SharedSender`](crate::SharedSender) flushes by itself.
    pub fn flush_deadline(&self) -> Option<Instant> {
        self.producer.flusher.deadline(&self.producer.buffers)
    }

    /// Hands the pending rows to the queue, and commits the open transaction if there is one.
    ///
    /// It does not wait for the network. If the queue is full it blocks, for up to
    /// `sf_append_deadline_millis`. After an error the rows are all still pending.
    ///
    /// It fails once with `SetAside` if there are [dead letters](Error::dead_letters) to hand over.
    pub fn flush(&mut self) -> Result<Receipt, Error> {
        let (queue, mut producer) = self.parts();
        flush(queue, &mut producer, None)
    }

    /// Abandons the open transaction: its pending rows, its queued rows, and what the server holds
    /// uncommitted. Earlier transactions are unharmed. It needs `transaction=on`.
    ///
    /// It waits for neither room nor the network, and ends a halt that this transaction caused.
    /// The rows count as discarded; the queued ones once the background thread has dropped them.
    /// After an error the transaction is as it was.
    pub fn rollback(&mut self) -> Result<(), Error> {
        let (queue, mut producer) = self.parts();
        rollback(queue, None)?.attempt(queue, &mut producer).map(drop)
    }

    /// Blocks until the server has the [receipt's](Receipt) rows. UDP has no acks: there it only
    /// means that the kernel took the datagrams.
    ///
    /// Fails if any of them were set aside or discarded, and then does so each time. It also fails
    /// at the timeout, or when delivery halts or stalls; the rows are then still queued. A wait for
    /// a group that still needs a [`flush`](Self::flush) fails at once.
    pub fn wait(&self, receipt: Receipt, timeout: Duration) -> Result<(), Error> {
        self.core.queue().check_flushed(receipt)?;
        self.core.queue().wait(receipt, timeout)
    }

    /// What has become of the receipt's rows so far. It does not block.
    pub fn outcome(&self, receipt: Receipt) -> Outcome {
        self.core.queue().outcome(receipt)
    }

    /// A handle, with which other threads can wait for rows, read the stats, end a halt and run SQL.
    pub fn handle(&self) -> Handle {
        Handle::of(&self.core.engine)
    }

    /// The state of delivery and its counters.
    pub fn stats(&self) -> Stats {
        self.core.queue().stats(self.pending())
    }

    /// Ends a halt, and tries the same rows again. Otherwise it does nothing.
    pub fn resume(&self) {
        self.core.queue().command(Command::Resume);
    }

    /// Ends a halt, and drops the frame that the server refused, with all of its transaction.
    /// Otherwise it does nothing.
    pub fn discard(&self) {
        self.core.queue().command(Command::Discard);
    }

    /// Flushes, commits the open transaction if there is one, waits for the server and disconnects.
    ///
    /// It waits for as long as rows move or the server is at work on them, and gives up after 5 s
    /// in which neither holds. With a spool it waits 5 s in all, and with
    /// `close_flush_timeout_millis` that long in all. A halt or a stall ends the wait.
    ///
    /// Fails, with their count, if any rows are unconfirmed, or were ever set aside or dropped by
    /// [`discard`](Self::discard).
    pub fn close(mut self) -> Result<(), Error> {
        self.end(Ending::Close)
    }

    fn end(&mut self, ending: Ending) -> Result<(), Error> {
        let Producer { buffers, flusher } = &mut self.producer;
        self.core.end(ending, &mut Exclusive(buffers, flusher))
    }

    /// Lets `put` add its `rows` rows, or none.
    pub(super) fn write_rows(&mut self, rows: usize, put: impl Put) -> Result<(), Error> {
        self.put(put).inspect_err(|error| self.core.queue().count_refused_rows(error, rows))
    }

    /// There is no loop here: the compiler would hoist a record's fields out of it, onto the stack.
    #[inline(always)]
    fn put(&mut self, mut put: impl Put) -> Result<(), Error> {
        let Producer { buffers, flusher } = &mut self.producer;
        let Some(next) = try_write(buffers, flusher, &mut put, None) else { return Ok(()) };
        let (queue, mut producer) = self.parts();
        finish_write(next, queue, &mut producer, put, None, Duration::MAX)
    }

    #[inline(always)]
    fn parts(&mut self) -> (&Queue, Exclusive<'_>) {
        (self.core.queue(), Exclusive(&mut self.producer.buffers, &mut self.producer.flusher))
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        // It logs what it would have returned.
        let _ = self.end(Ending::Drop);
    }
}

impl fmt::Debug for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sender").field(&self.stats()).finish()
    }
}
