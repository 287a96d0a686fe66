//! The three senders behind one set of methods, so that one writer serves them all. For the
//! blocking senders the futures are ready when they are first polled.

use std::time::Duration;

use qwp_sender::{
    AsyncSender, Batch, Buffer, Builder, Error, Handle, Outcome, Receipt, Sender, SharedSender,
    State, Stats, TryWriteError,
};

use crate::plan::Front;
use crate::row::{POISON_COLUMN, TestRow};

pub enum AnySender {
    Single(Box<Sender>),
    Shared(SharedSender),
    Async(AsyncSender),
}

/// Evaluates `$call` for whichever sender it is. After `await`, an async sender's is awaited.
macro_rules! on_any {
    ($any:expr, $($wait:ident)? |$sender:ident| $call:expr) => {
        match $any {
            AnySender::Single($sender) => $call,
            AnySender::Shared($sender) => $call,
            AnySender::Async($sender) => $call$(.$wait)?,
        }
    };
}
pub(crate) use on_any;

impl AnySender {
    pub async fn connect(front: Front, builder: &Builder) -> Result<Self, Error> {
        Ok(match front {
            Front::Single => Self::Single(builder.connect()?.into()),
            Front::Shared => Self::Shared(builder.connect_shared()?),
            Front::Async => Self::Async(builder.connect_async().await?),
        })
    }

    pub fn try_clone(&self) -> Option<Self> {
        match self {
            Self::Single(_) => None,
            Self::Shared(sender) => Some(Self::Shared(sender.clone())),
            Self::Async(sender) => Some(Self::Async(sender.clone())),
        }
    }

    pub async fn write_fluently(&mut self, row: &TestRow) -> Result<(), Error> {
        on_any!(self, await |sender| sender
            .table(row.table)
            .symbol("tag", &row.tag)
            .column("id", row.id)
            .column("text", &row.text)
            .column(POISON_COLUMN, row.poison)
            .at(row.time))
    }

    pub async fn write(&mut self, row: &TestRow) -> Result<(), Error> {
        on_any!(self, await |sender| sender.write(row))
    }

    /// Writes as a callback can, which gives `None` if an async sender hands the row back.
    pub fn write_from_callback(&mut self, row: &TestRow) -> Option<Result<(), Error>> {
        match self {
            Self::Single(sender) => Some(sender.write(row)),
            Self::Shared(sender) => Some(sender.write(row)),
            Self::Async(sender) => match sender.try_write(row) {
                Ok(()) => Some(Ok(())),
                Err(TryWriteError::Failed(error)) => Some(Err(error)),
                Err(_) => None,
            },
        }
    }

    pub async fn write_batch(&mut self, batch: &Batch<'_>) -> Result<(), Error> {
        on_any!(self, await |sender| sender.write_batch(batch))
    }

    pub async fn append(&mut self, buffer: &Buffer) -> Result<(), Error> {
        on_any!(self, await |sender| sender.append(buffer))
    }

    pub async fn rollback(&mut self) -> Result<(), Error> {
        on_any!(self, await |sender| sender.rollback())
    }

    pub fn outcome(&self, receipt: Receipt) -> Outcome {
        on_any!(self, |sender| sender.outcome(receipt))
    }

    pub fn handle(&self) -> Handle {
        on_any!(self, |sender| sender.handle())
    }

    pub async fn flush(&mut self) -> Result<Receipt, Error> {
        on_any!(self, await |sender| sender.flush())
    }

    pub async fn wait(&mut self, receipt: Receipt, timeout: Duration) -> Result<(), Error> {
        on_any!(self, await |sender| sender.wait(receipt, timeout))
    }

    pub async fn close(self) -> Result<(), Error> {
        on_any!(self, await |sender| sender.close())
    }

    pub fn resume(&self) {
        on_any!(self, |sender| sender.resume());
    }

    pub fn discard(&self) {
        on_any!(self, |sender| sender.discard());
    }

    pub fn stats(&self) -> Stats {
        checked(on_any!(self, |sender| sender.stats()))
    }
}

/// Checks that the stats add up, as they must at any moment.
pub fn checked(it: Stats) -> Stats {
    let accounts = it.rows_queued + it.rows_acked + it.rows_set_aside + it.rows_discarded;
    assert_eq!(it.rows_flushed, accounts, "{it:?}");
    let has_oldest = it.rows_queued > 0 && it.state != State::Closed;
    assert_eq!(it.oldest_queued_age.is_some(), has_oldest, "{it:?}");
    assert!(it.state != State::Halted || it.last_error.is_some(), "{it:?}");
    it
}
