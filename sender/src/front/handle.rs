//! A view of a sender's delivery, for any thread.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::error::Error;
use crate::queue::{Command, Listener, Queue};
use crate::status::{Outcome, Pending, Receipt, Stats};

/// Watches and steers a sender's delivery from any thread. It cannot write or flush.
///
/// It does not keep the sender open, and still answers once that is closed. Each handle, and each
/// clone of one, hears of each loss for itself, as a clone of a [`SharedSender`](crate::SharedSender)
/// does.
///
/// ```
/// use std::time::Duration;
/// use qwp_sender::{Outcome, Sender};
/// # let server = qwp_testkit::Receiver::ws();
///
/// let mut sender = Sender::connect(server.conf())?;
/// sender.table("orders").column("id", 7).at_now()?;
/// let (receipt, handle) = (sender.flush()?, sender.handle());
/// let committer = std::thread::spawn(move || handle.wait(receipt, Duration::from_secs(60)));
/// committer.join().unwrap()?;
/// assert_eq!(sender.outcome(receipt), Outcome::Stored);
/// # Ok::<(), qwp_sender::Error>(())
/// ```
pub struct Handle {
    queue: Arc<Queue>,
    listener: Listener,
    pending: Arc<dyn Fn() -> Pending + Send + Sync>,
}

impl Handle {
    /// `pending` must not keep the sender open.
    pub(super) fn new(
        queue: &Arc<Queue>,
        pending: impl Fn() -> Pending + Send + Sync + 'static,
    ) -> Self {
        Self { queue: queue.clone(), listener: queue.listener(), pending: Arc::new(pending) }
    }

    /// Blocks as [`SharedSender::wait`](crate::SharedSender::wait) does, so a group that is not
    /// yet flushed is waited for.
    pub fn wait(&self, receipt: Receipt, timeout: Duration) -> Result<(), Error> {
        self.queue.wait(receipt, timeout, &self.listener)
    }

    /// What has become of the receipt's rows so far. It does not block.
    pub fn outcome(&self, receipt: Receipt) -> Outcome {
        self.queue.outcome(receipt)
    }

    /// The state of delivery and its counters.
    ///
    /// A [`Sender`](crate::Sender) keeps its pending rows to itself, so that a row costs no atomic
    /// write: for its handle, `rows_pending` and `bytes_pending` are always 0.
    pub fn stats(&self) -> Stats {
        self.queue.stats((self.pending)())
    }

    /// Ends a halt, and tries the same rows again.
    pub fn resume(&self) {
        self.queue.command(Command::Resume);
    }

    /// Ends a halt, and drops the frame that the server refused, with all of its transaction.
    pub fn discard(&self) {
        self.queue.command(Command::Discard);
    }
}

impl Clone for Handle {
    fn clone(&self) -> Self {
        let (queue, pending) = (self.queue.clone(), self.pending.clone());
        Self { listener: queue.listener(), queue, pending }
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handle").field(&self.stats()).finish()
    }
}
