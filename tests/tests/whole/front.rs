//! The three senders behind one set of methods, so that one writer serves them all. For the
//! blocking senders the futures are ready when they are first polled.

use std::sync::Arc;
use std::time::Duration;

use qwp_sender::{
    AsyncSender, Batch, Buffer, Builder, Error, Handle, Outcome, Receipt, Sender, SharedSender,
    State, Stats,
};

use crate::plan::Front;
use crate::row::{POISON_COLUMN, TestRow};

pub enum AnySender {
    Single(Box<Sender>),
    Shared(Arc<SharedSender>),
    Async(Arc<AsyncSender>),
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
            Front::Shared => Self::Shared(builder.connect_shared()?.into()),
            Front::Async => Self::Async(builder.connect_async().await?.into()),
        })
    }

    /// The same value again or, with `is_clone`, a clone of it.
    pub fn share(&self, is_clone: bool) -> Option<Self> {
        fn share<S: Clone>(sender: &Arc<S>, is_clone: bool) -> Arc<S> {
            if is_clone { Arc::new(S::clone(sender)) } else { sender.clone() }
        }

        match self {
            Self::Single(_) => None,
            Self::Shared(sender) => Some(Self::Shared(share(sender, is_clone))),
            Self::Async(sender) => Some(Self::Async(share(sender, is_clone))),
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

    pub async fn store(&mut self, row: &TestRow, timeout: Duration) -> Result<(), Error> {
        on_any!(self, await |sender| sender.store(row, timeout))
    }

    /// Writes as a callback can, and says whether the row was kept.
    pub fn write_from_callback(&mut self, row: &TestRow) -> bool {
        match self {
            Self::Single(sender) => sender.write(row).is_ok(),
            Self::Shared(sender) => sender.write(row).is_ok(),
            Self::Async(sender) => sender.try_write(row).is_ok(),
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
        match self {
            Self::Single(sender) => sender.close(),
            Self::Shared(sender) => Arc::unwrap_or_clone(sender).close(),
            Self::Async(sender) => Arc::unwrap_or_clone(sender).close().await,
        }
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
