//! A view of a sender's delivery, for any thread.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::error::Error;
use crate::queue::{Command, Queue};
use crate::status::{Outcome, Pending, Receipt, Stats};

/// Watches and steers a sender's delivery from any thread. It cannot write or flush.
///
/// It does not keep the sender open, and still answers once that is closed.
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
#[derive(Clone)]
pub struct Handle {
    pub(super) queue: Arc<Queue>,
}

impl Handle {
    /// Blocks as [`SharedSender::wait`](crate::SharedSender::wait) does, so a group that is not
    /// yet flushed is waited for.
    pub fn wait(&self, receipt: Receipt, timeout: Duration) -> Result<(), Error> {
        self.queue.wait(receipt, timeout)
    }

    /// What has become of the receipt's rows so far. It does not block.
    pub fn outcome(&self, receipt: Receipt) -> Outcome {
        self.queue.outcome(receipt)
    }

    /// The state of delivery and its counters.
    ///
    /// A [`Sender`](crate::Sender) keeps its pending rows to itself, so that a row costs no atomic
    /// write: its handle does not count them in `rows_pending` and `bytes_pending`.
    pub fn stats(&self) -> Stats {
        self.queue.stats(Pending::default())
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

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handle").field(&self.stats()).finish()
    }
}
