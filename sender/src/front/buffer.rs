//! Rows without a connection, and how a sender takes them.

use std::fmt;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use qwp_protocol::Row as DecodedRow;

use super::group::{Group, Unflushed};
use super::locked::Source;
use super::sender::Sender;
use super::shared::SharedSender;
#[cfg(feature = "tokio")]
use super::tasks::AsyncSender;
use crate::buffer::{Batch, BufferSet, Record, Row, write_each};
use crate::error::Error;
use crate::frame::{Frame, GroupId};
use crate::status::{DeadLetter, Pending};
use crate::sync::{Caller, lock};

/// Rows without a connection or a thread. Fill one anywhere, and [`append`](Sender::append) it to
/// any number of senders.
///
/// ```
/// use qwp_sender::{Buffer, Sender};
/// # let (first, second) = (qwp_testkit::Receiver::ws(), qwp_testkit::Receiver::ws());
/// # let confs = [first.conf(), second.conf()];
///
/// let mut buffer = Buffer::new();
/// buffer.table("orders").column("id", 7_i64).at_now()?;
/// for conf in confs {
///     let mut sender = Sender::connect(conf)?;
///     sender.append(&buffer)?;
///     sender.close()?;
/// }
/// # assert_eq!((first.rows().len(), second.rows().len()), (1, 1));
/// # Ok::<(), qwp_sender::Error>(())
/// ```
///
/// Its methods behave as those of [`Sender`] do. It takes any row that the protocol allows, up to
/// 4 GiB in all; a sender applies its own limits when it appends.
pub struct Buffer {
    /// Reading it for an append tidies it, which must not need `&mut`.
    set: Mutex<BufferSet>,
    owner: Unflushed<'static>,
}

impl Buffer {
    /// An empty buffer.
    pub fn new() -> Self {
        Self::of_frames(&[])
    }

    /// Starts a row in the table `name`.
    #[inline(always)]
    pub fn table(&mut self, name: &str) -> Row<'_> {
        let (set, owner) = self.parts();
        set.begin(name);
        Row::new(set, owner)
    }

    /// Writes a record as one row.
    #[inline]
    pub fn write(&mut self, record: &(impl Record + ?Sized)) -> Result<(), Error> {
        self.parts().0.put(record)
    }

    /// Writes records in order, up to the first that fails. [`Error::kept`] counts those before it.
    pub fn write_all(&mut self, records: impl IntoIterator<Item: Record>) -> Result<(), Error> {
        write_each(records, |record| self.write(record))
    }

    /// Writes all the rows of a batch, or none.
    pub fn write_batch(&mut self, batch: &Batch<'_>) -> Result<(), Error> {
        self.parts().0.put_batch(batch)
    }

    /// Opens a group. Its rows stay together in each sender that appends this buffer.
    pub fn group(&mut self) -> Group<'_, ()> {
        let (set, owner) = self.parts();
        set.open_group();
        Group::new(set, owner, 0, |_, _| ())
    }

    /// The rows that it holds.
    pub fn pending(&self) -> Pending {
        lock(&self.set).pending()
    }

    /// Decodes the rows, a table at a time. Each table's are in the order of their writing.
    pub fn rows(&self) -> Vec<DecodedRow> {
        lock(&self.set).decode_rows()
    }

    /// Discards all rows, and keeps their memory for the next.
    pub fn clear(&mut self) {
        self.parts().0.recycle();
    }

    /// Discards the rows of the table `name`, and the rest of each group that they are in.
    pub fn clear_table(&mut self, name: &str) {
        self.parts().0.clear_table(name);
    }

    fn of_frames(frames: &[Frame]) -> Self {
        Self { set: BufferSet::of_frames(frames).into(), owner: Unflushed(None) }
    }

    #[inline(always)]
    fn parts(&mut self) -> (&mut BufferSet, &mut Unflushed<'static>) {
        (self.set.get_mut().unwrap_or_else(PoisonError::into_inner), &mut self.owner)
    }
}

impl Source for &Buffer {
    fn pending(&self) -> Pending {
        Buffer::pending(self)
    }

    fn put(&mut self, buffers: &mut BufferSet) -> Result<Option<GroupId>, Error> {
        buffers.append(&mut lock(&self.set))
    }
}

impl Default for Buffer {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Buffer").field(&self.pending()).finish()
    }
}

/// The letter's rows, with their groups, to be sent again.
impl From<&DeadLetter> for Buffer {
    fn from(letter: &DeadLetter) -> Self {
        // Its own sender may add to the frame's dictionary while it appends these rows.
        Self::of_frames(&[letter.frame.detached().unwrap_or_else(|_| letter.frame.clone())])
    }
}

impl From<DeadLetter> for Buffer {
    fn from(letter: DeadLetter) -> Self {
        Self::from(&letter)
    }
}

impl Error {
    /// The rows that a failed `close` could neither deliver nor leave in the spool, with their
    /// groups. The server may have some of them already.
    pub fn unsent(&self) -> Option<Buffer> {
        self.unsent_frames().map(Buffer::of_frames)
    }
}

impl Sender {
    /// Keeps all the rows of `buffer` or none, with the outcomes of [`Row::at`], and leaves it as
    /// it was. Its groups stay whole, and its other rows may be delivered apart.
    ///
    /// The buffer need not fit one message. It must fit `max_buf_size`, unless it comes from
    /// [`Error::unsent`] or a dead letter. Auto-flush looks once, at its end.
    pub fn append(&mut self, mut buffer: &Buffer) -> Result<(), Error> {
        self.write_rows(buffer.pending().rows, |buffers| buffer.put(buffers).map(drop))
    }
}

impl SharedSender {
    /// Keeps all the rows of `buffer` or none, and leaves it as it was.
    pub fn append(&self, buffer: &Buffer) -> Result<(), Error> {
        self.write_bulk(buffer, Some(Caller::current()), Duration::MAX).map(drop)
    }
}

#[cfg(feature = "tokio")]
impl AsyncSender {
    /// Keeps all the rows of `buffer` or none, and leaves it as it was. It waits for room as
    /// [`write`](Self::write) does.
    ///
    /// If it is cancelled, no row was kept.
    pub async fn append(&self, buffer: &Buffer) -> Result<(), Error> {
        self.write_bulk(buffer, Some(Caller::current()), Duration::MAX).await.map(drop)
    }
}
