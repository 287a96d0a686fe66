//! Rows that stand or fall together.

use std::fmt;
use std::time::{Duration, Instant};

use super::core::Core;
use super::flush::check_may_store;
use super::locked::Staged;
use super::producer::{Flusher, Producer};
use super::sender::Sender;
use super::shared::SharedSender;
#[cfg(feature = "tokio")]
use super::tasks::AsyncSender;
use crate::buffer::{Batch, BufferSet, Record, Row, RowObserver, write_each};
use crate::error::{Error, ErrorKind};
use crate::frame::GroupId;
use crate::queue::Queue;
use crate::status::Receipt;
use crate::sync::{Caller, deadline_in, try_lock};

/// Rows, in any tables, that are kept together or not at all. It comes from [`Sender::group`], or
/// from [`Buffer::group`](crate::Buffer::group) with `T = ()`.
///
/// Until [`commit`](Self::commit) its rows are not pending, and no flush takes them. A group that
/// ends in any other way leaves no trace, even if it is leaked. A bad row in it is rolled back
/// alone, and the caller chooses whether to go on.
///
/// ```
/// # let server = qwp_testkit::Receiver::ws();
/// # let mut sender = qwp_sender::Sender::connect(server.conf())?;
/// let mut group = sender.group();
/// group.table("orders").column("id", 7_i64).at_now()?;
/// group.table("fills").column("order_id", 7_i64).column("price", 1.5).at_now()?;
/// let receipt = group.commit()?;
///
/// sender.flush()?;
/// sender.wait(receipt, std::time::Duration::from_secs(30))?;
/// # assert_eq!(server.rows().len(), 2);
/// # Ok::<(), qwp_sender::Error>(())
/// ```
///
/// It travels in one message or request, and if the server refuses one of its rows, the whole
/// group is set aside. But the server commits table by table, and UDP promises nothing past the
/// sender. A group must fit `max_buf_size`, and may bring 500,000 new symbols. Over WebSocket it
/// must also stay below the server's cap on uncommitted rows, a million by default, in each table.
#[must_use = "a group is kept only if it ends with `commit`"]
pub struct Group<'a, T = Receipt> {
    buffers: &'a mut BufferSet,
    owner: &'a mut dyn GroupOwner,
    /// The id of its sender's queue, and how `commit` makes its result of that and the group's.
    queue: u64,
    receipt: fn(u64, Option<GroupId>) -> T,
}

pub(super) trait GroupOwner: RowObserver {
    /// `None` for a `Buffer`.
    fn flusher(&mut self) -> Option<&mut Flusher>;
}

impl GroupOwner for Flusher {
    fn flusher(&mut self) -> Option<&mut Flusher> {
        Some(self)
    }
}

/// The calls that add rows, for a type whose `parts` are its buffers and their owner.
macro_rules! writes {
    () => {
        /// Starts a row in the table `name`.
        #[inline(always)]
        pub fn table(&mut self, name: &str) -> Row<'_> {
            let (buffers, owner) = self.parts();
            buffers.begin_in_group(name);
            Row::new(buffers, owner)
        }

        /// Writes a record as one row.
        #[inline]
        pub fn write(&mut self, record: &(impl Record + ?Sized)) -> Result<(), Error> {
            let (buffers, owner) = self.parts();
            buffers.put_in_group(record).map_err(|error| owner.handle_refusal(error))
        }

        /// Writes records in order, up to the first that fails. [`Error::kept`] counts those before
        /// it, which stay in the group.
        pub fn write_all(&mut self, records: impl IntoIterator<Item: Record>) -> Result<(), Error> {
            write_each(records, |record| self.write(record))
        }

        /// Writes all the rows of a batch, or none.
        pub fn write_batch(&mut self, batch: &Batch<'_>) -> Result<(), Error> {
            self.parts().0.put_batch_in_group(batch)
        }

        /// Discards the group, as dropping it does.
        pub fn cancel(self) {}
    };
}

impl<'a, T> Group<'a, T> {
    /// The group that has just been opened in `buffers`.
    #[inline(always)]
    pub(super) fn new(
        buffers: &'a mut BufferSet,
        owner: &'a mut dyn GroupOwner,
        queue: u64,
        receipt: fn(u64, Option<GroupId>) -> T,
    ) -> Self {
        Self { buffers, owner, queue, receipt }
    }

    writes!();

    /// Keeps all its rows, or after an error none. They are then pending like any others, so this
    /// flushes only if they trip an auto-flush.
    #[inline(always)]
    pub fn commit(mut self) -> Result<T, Error> {
        let group = self.keep()?;
        if self.buffers.is_at_watermark() {
            self.owner.handle_watermark(self.buffers);
        }
        Ok((self.receipt)(self.queue, group))
    }

    #[inline(always)]
    fn keep(&mut self) -> Result<Option<GroupId>, Error> {
        if let Err(error) = self.buffers.check_group() {
            let rows = self.buffers.pending_with_group().rows - self.buffers.pending().rows;
            if let Some(flusher) = self.owner.flusher() {
                flusher.queue.count_refused_rows(&error, rows);
            }
            return Err(error);
        }
        if let Some(flusher) = self.owner.flusher() {
            flusher.queue.check_letters()?;
        }
        Ok(self.buffers.commit_group())
    }

    #[inline(always)]
    fn parts(&mut self) -> (&mut BufferSet, &mut dyn RowObserver) {
        (self.buffers, self.owner)
    }
}

impl Group<'_> {
    /// Commits the group, flushes, and blocks until the server has its rows. It answers for those
    /// alone, and cannot be used with `transaction=on`.
    ///
    /// # Errors
    ///
    /// - [`Error::kept`] is `None`: the rows were not kept, as when `commit` fails.
    /// - `SetAside` or `Discarded`: they will never arrive.
    /// - Any other, such as `Timeout`: they are kept, and the sender goes on delivering them.
    pub fn store(mut self, timeout: Duration) -> Result<(), Error> {
        let deadline = deadline_in(timeout);
        let no_sender = || Error::misuse("only a sender's group can be stored");
        check_may_store(&self.owner.flusher().ok_or_else(no_sender)?.queue)?;
        let Some(group) = self.keep()? else { return Ok(()) };
        let flusher = self.owner.flusher().ok_or_else(no_sender)?;
        let receipt = Receipt::of_store(self.queue, Some(group));
        let waited = match flusher.flush_within(self.buffers, timeout) {
            Ok(()) => {
                flusher.queue.wait(receipt, deadline.saturating_duration_since(Instant::now()))
            }
            // The kinds of a flush would say that the rows were not kept.
            Err(error) => Err(error
                .restated(ErrorKind::Timeout, |cause| format!("the rows stay pending: {cause}"))),
        };
        waited.map_err(|error| error.having_kept(1))
    }
}

impl<T> Drop for Group<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.buffers.roll_back_if_open();
    }
}

impl<T> fmt::Debug for Group<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").finish_non_exhaustive()
    }
}

impl Sender {
    /// Opens a group: rows that are kept together or not at all.
    #[inline(always)]
    pub fn group(&mut self) -> Group<'_> {
        let Producer { buffers, flusher } = &mut self.producer;
        if flusher.admits_at_once() {
            buffers.open_group();
        } else {
            flusher.admit_and(buffers, BufferSet::open_group, BufferSet::fail_group);
        }
        let queue = flusher.queue.id();
        Group::new(buffers, flusher, queue, Receipt::of_group)
    }
}

/// A group on a sender that is shared. It behaves as [`Group`] does.
///
/// It is put together in buffers of its own, so it holds up no other thread or task, and may be
/// held across an `await`. A type that conflicts with the sender's pending rows therefore shows
/// only at `commit`.
#[must_use = "a group is kept only if it ends with `commit`"]
pub struct StagedGroup<'a, S> {
    sender: &'a S,
    buffers: Box<BufferSet>,
    owner: Unflushed<'a>,
}

impl<'a, S> StagedGroup<'a, S> {
    fn open(sender: &'a S, core: &'a Core) -> Self {
        let spare = try_lock(&core.spare_buffers).and_then(|mut spares| spares.pop());
        let mut buffers = spare.unwrap_or_else(|| core.staging());
        buffers.open_group();
        Self { sender, buffers, owner: Unflushed(Some(core.queue())) }
    }

    writes!();

    #[inline(always)]
    fn parts(&mut self) -> (&mut BufferSet, &mut dyn RowObserver) {
        (&mut self.buffers, &mut self.owner)
    }

    /// Leaves the buffers of a group that is kept for a later one, unless they are large.
    fn recycle(mut self, core: &Core) {
        const MOST_SPARES: usize = 16;
        let is_small =
            self.buffers.pending().bytes <= 64 << 10 && self.buffers.symbol_count() <= 16 << 10;
        self.buffers.drop_null_columns();
        self.buffers.recycle();
        if let Some(mut spares) = try_lock(&core.spare_buffers)
            && is_small
            && spares.len() < MOST_SPARES
        {
            spares.push(self.buffers);
        }
    }
}

impl<S> fmt::Debug for StagedGroup<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StagedGroup").finish_non_exhaustive()
    }
}

impl SharedSender {
    /// Opens a group: rows that are kept together or not at all.
    pub fn group(&self) -> StagedGroup<'_, Self> {
        StagedGroup::open(self, self.core())
    }
}

impl StagedGroup<'_, SharedSender> {
    /// Keeps all its rows or none, as [`Group::commit`] does.
    pub fn commit(self) -> Result<Receipt, Error> {
        let queue = self.sender.core().queue().id();
        Ok(Receipt::of_group(queue, self.keep(Some(Caller::current()), Duration::MAX)?))
    }

    /// Commits the group and blocks until the server has its rows, as [`SharedSender::store`] does
    /// for one row.
    pub fn store(self, timeout: Duration) -> Result<(), Error> {
        let (sender, deadline) = (self.sender, deadline_in(timeout));
        check_may_store(sender.core().queue())?;
        sender.await_stored(self.keep(None, timeout)?, deadline)
    }

    fn keep(mut self, writer: Option<Caller>, timeout: Duration) -> Result<Option<GroupId>, Error> {
        let sender = self.sender;
        self.buffers.commit_group();
        let group = sender.write_bulk(Staged(&mut self.buffers), writer, timeout)?;
        self.recycle(sender.core());
        Ok(group)
    }
}

#[cfg(feature = "tokio")]
impl AsyncSender {
    /// Opens a group: rows that are kept together or not at all. Only its end is awaited.
    pub fn group(&self) -> StagedGroup<'_, Self> {
        StagedGroup::open(self, self.core())
    }
}

#[cfg(feature = "tokio")]
impl StagedGroup<'_, AsyncSender> {
    /// Keeps all its rows or none, as [`Group::commit`] does. It waits for room as
    /// [`AsyncSender::write`] does.
    ///
    /// If it is cancelled, no row was kept.
    pub async fn commit(self) -> Result<Receipt, Error> {
        let queue = self.sender.core().queue().id();
        Ok(Receipt::of_group(queue, self.keep(Some(Caller::current()), Duration::MAX).await?))
    }

    /// Commits the group and waits until the server has its rows, as [`AsyncSender::store`] does
    /// for one row.
    pub async fn store(self, timeout: Duration) -> Result<(), Error> {
        let (sender, deadline) = (self.sender, deadline_in(timeout));
        check_may_store(sender.core().queue())?;
        sender.await_stored(self.keep(None, timeout).await?, deadline).await
    }

    async fn keep(
        mut self,
        writer: Option<Caller>,
        timeout: Duration,
    ) -> Result<Option<GroupId>, Error> {
        let sender = self.sender;
        self.buffers.commit_group();
        let group = sender.write_bulk(Staged(&mut self.buffers), writer, timeout).await?;
        self.recycle(sender.core());
        Ok(group)
    }
}

/// The owner of buffers that are never flushed. A queue, if it has one, counts its refusals.
pub(super) struct Unflushed<'a>(pub Option<&'a Queue>);

impl RowObserver for Unflushed<'_> {
    fn handle_watermark(&mut self, _: &mut BufferSet) {}

    fn handle_refusal(&mut self, cause: Error) -> Error {
        if let Some(queue) = self.0 {
            queue.count_refused_row(&cause);
        }
        cause
    }

    fn make_room(&mut self, _: &mut BufferSet) -> Result<(), Error> {
        Ok(())
    }
}

impl GroupOwner for Unflushed<'_> {
    fn flusher(&mut self) -> Option<&mut Flusher> {
        None
    }
}
