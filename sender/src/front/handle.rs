//! A view of a sender's delivery, for any thread.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::engine::{Engine, Sql};
use crate::error::Error;
use crate::queue::{Command, Queue};
use crate::status::{Outcome, Pending, Receipt, Stats};
use crate::sync::{block_until, deadline_in};

/// Watches and steers a sender's delivery from any thread, and runs SQL. It cannot write or flush.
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
    queue: Arc<Queue>,
    sql: Arc<Sql>,
}

impl Handle {
    pub(super) fn of(engine: &Engine) -> Self {
        Self { queue: engine.queue.clone(), sql: engine.sql.clone() }
    }

    /// Blocks as [`SharedSender::wait`](crate::SharedSender::wait) does, so a group that is not
    /// yet flushed is waited for.
    pub fn wait(&self, receipt: Receipt, timeout: Duration) -> Result<(), Error> {
        self.queue.wait(receipt, timeout)
    }

    /// Like [`wait`](Self::wait), and then blocks until a query sees the rows. The server confirms
    /// rows before it applies them.
    ///
    /// Fails with [`ErrorKind::Suspended`](crate::ErrorKind::Suspended) and the server's reason if
    /// their table is suspended. A flush's receipt covers all the rows before it, apart from those
    /// for which an earlier one of the same caller has failed so. UDP cannot do this.
    pub fn wait_visible(&self, receipt: Receipt, timeout: Duration) -> Result<(), Error> {
        let deadline = deadline_in(timeout);
        self.wait(receipt, timeout)?;
        let sighting = self.sql.sight(receipt)?;
        block_until(deadline, sighting.seen()).ok_or_else(|| sighting.timed_out())?
    }

    /// Runs one statement on the host that takes the rows, and returns its result as text, with
    /// `None` for null. It is for migrations and for finding where to resume, and is no query client.
    ///
    /// ```
    /// # let server = qwp_testkit::Receiver::ws();
    /// # let sender = qwp_sender::Sender::connect(server.conf())?;
    /// let handle = sender.handle();
    /// handle.sql("create table fills (id long, time timestamp) timestamp(time) partition by day wal")?;
    /// assert_eq!(handle.sql("select max(id) from fills")?, [[None]]);
    /// # Ok::<(), qwp_sender::Error>(())
    /// ```
    ///
    /// It does not flush. After any statement but a query, the sender reads its tables anew.
    /// [`ErrorKind::Sql`](crate::ErrorKind::Sql) gives the server's words and their position, or says
    /// that the reply is above 1 MiB. It waits for `sql_timeout_millis`, and never tries twice.
    pub fn sql(&self, statement: &str) -> Result<Vec<Vec<Option<String>>>, Error> {
        let deadline = self.sql.deadline();
        block_until(deadline, self.sql.run(statement, deadline))
            .ok_or_else(|| self.sql.timed_out())?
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
