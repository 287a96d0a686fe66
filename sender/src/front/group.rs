//! Rows that stand or fall together.

use std::fmt;

use super::core::Core;
use super::producer::Producer;
use super::sender::Sender;
use super::shared::SharedSender;
#[cfg(feature = "tokio")]
use super::tasks::AsyncSender;
use crate::buffer::{Batch, BufferSet, Record, Row, RowObserver, write_each};
use crate::error::Error;
use crate::frame::GroupId;
use crate::queue::Queue;
use crate::status::Receipt;
use crate::sync::try_lock;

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
/// sender. A group must fit `max_buf_size`, and may bring 500,000 new symbols.
#[must_use = "a group is kept only if it ends with `commit`"]
pub struct Group<'a, T = Receipt> {
    buffers: &'a mut BufferSet,
    owner: &'a mut dyn RowObserver,
    /// The id of its sender's queue, and how `commit` makes its result of that and the group's.
    queue: u64,
    receipt: fn(u64, Option<GroupId>) -> T,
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
            buffers.put_in_group(record).inspect_err(|error| owner.handle_refusal(error))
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
        owner: &'a mut dyn RowObserver,
        queue: u64,
        receipt: fn(u64, Option<GroupId>) -> T,
    ) -> Self {
        Self { buffers, owner, queue, receipt }
    }

    writes!();

    /// Keeps all its rows, or after an error none. They are then pending like any others, so this
    /// flushes only if they trip an auto-flush.
    #[inline(always)]
    pub fn commit(self) -> Result<T, Error> {
        if let Err(error) = self.buffers.check_group() {
            let rows = self.buffers.pending_with_group().rows - self.buffers.pending().rows;
            self.owner.handle_refused_group(&error, rows);
            return Err(error);
        }
        let group = self.buffers.commit_group();
        if self.buffers.is_at_watermark() {
            self.owner.handle_watermark(self.buffers);
        }
        Ok((self.receipt)(self.queue, group))
    }

    #[inline(always)]
    fn parts(&mut self) -> (&mut BufferSet, &mut dyn RowObserver) {
        (self.buffers, self.owner)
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
        match flusher.admits_at_once() {
            true => buffers.open_group(),
            false => flusher.readmit_and(buffers, BufferSet::open_group, BufferSet::fail_group),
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
        let engine = &core.engine;
        let mut buffers = spare.unwrap_or_else(|| {
            BufferSet::staging(&engine.settings, engine.limits.clone(), core.history.clone()).into()
        });
        buffers.open_group();
        Self { sender, buffers, owner: Unflushed(Some(&engine.queue)) }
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
        if let Some(mut spares) = try_lock(&core.spare_buffers).filter(|it| it.len() < MOST_SPARES)
        {
            spares.extend(is_small.then_some(self.buffers));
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
    pub fn commit(mut self) -> Result<Receipt, Error> {
        let (sender, staged, mut id) = (self.sender, &mut *self.buffers, None);
        staged.commit_group();
        sender.write_rows(staged.pending().rows, |buffers| {
            buffers.append(staged).map(|it| id = it)
        })?;
        self.recycle(sender.core());
        Ok(Receipt::of_group(sender.core().queue().id(), id))
    }
}

#[cfg(feature = "tokio")]
impl AsyncSender {
    /// Opens a group: rows that are kept together or not at all. Only its `commit` is awaited.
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
    pub async fn commit(mut self) -> Result<Receipt, Error> {
        let (sender, staged, mut id) = (self.sender, &mut *self.buffers, None);
        staged.commit_group();
        sender
            .write_rows(staged.pending().rows, |buffers| buffers.append(staged).map(|it| id = it))
            .await?;
        self.recycle(sender.core());
        Ok(Receipt::of_group(sender.core().queue().id(), id))
    }
}

/// The owner of buffers that are never flushed. A queue, if it has one, counts its refusals.
pub(super) struct Unflushed<'a>(pub Option<&'a Queue>);

impl RowObserver for Unflushed<'_> {
    fn handle_watermark(&mut self, _: &mut BufferSet) {}

    fn handle_refusal(&mut self, cause: &Error) {
        self.0.into_iter().for_each(|queue| queue.count_refused_row(cause));
    }

    fn handle_refused_group(&mut self, _: &Error, _: usize) {}

    fn make_room(&mut self, _: &mut BufferSet) -> Result<(), Error> {
        Ok(())
    }
}
