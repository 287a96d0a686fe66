//! How a flush goes on every sender: one attempt, and the loop that waits for room.

use std::sync::Weak;
use std::time::{Duration, Instant};

use super::producer::{Admission, Flusher};
use crate::buffer::BufferSet;
use crate::error::Error;
use crate::queue::{Acceptance, Intent, Pusher, Queue, Shortage};
use crate::status::Receipt;
use crate::sync::{Caller, block_until, deadline_in};

/// How a sender reaches its producer.
pub(super) trait Access {
    /// Runs `work`, which does not wait. Fails if this thread or process cannot have the producer.
    fn with<T>(&mut self, work: impl FnOnce(&mut BufferSet, &mut Flusher) -> T)
    -> Result<T, Error>;
}

/// A flush, from its first attempt to its last.
#[derive(Clone)]
pub(super) struct Request {
    pub intent: Intent,
    /// Whom the receipt is for, on a shared sender.
    pub caller: Option<Caller>,
    /// The next ticket when it began. If another flush takes the rows up to there, it need not.
    pub ticket: Option<u64>,
    /// Whether the I/O thread is to take the rows to the store.
    pub in_background: bool,
    /// It is dropped if the call is cancelled, which must then take no later rows.
    pub call: Option<Weak<()>>,
}

/// What came of one attempt at a [`Request`].
pub(super) enum Attempt {
    /// Only a commit has a receipt.
    Done(Option<Receipt>),
    NoRoom(Shortage),
}

impl Request {
    /// A call of `flush`, `rollback` or `close`.
    pub fn explicit(intent: Intent, caller: Option<Caller>) -> Self {
        Self { intent, caller, ticket: None, in_background: false, call: None }
    }

    /// An automatic flush of the rows that are pending now.
    pub fn automatic(buffers: &BufferSet, flusher: &Flusher) -> Self {
        let (ticket, in_background) = (Some(buffers.next_ticket()), flusher.pushes_in_background);
        Self { ticket, in_background, ..Self::explicit(Intent::Auto, None) }
    }

    /// Flushes all the pending rows or none, without waiting for room. Unless it is
    /// `in_background`, it blocks while a spool is written.
    pub fn attempt(&mut self, queue: &Queue, access: &mut impl Access) -> Result<Attempt, Error> {
        if !queue.needs_pusher || self.in_background {
            return self.hand_over(queue, access, None);
        }
        queue.check_caller()?;
        self.hand_over(queue, access, Some(&mut queue.pusher()))
    }

    #[inline(always)]
    fn hand_over(
        &mut self,
        queue: &Queue,
        access: &mut impl Access,
        mut pusher: Option<&mut Pusher<'_>>,
    ) -> Result<Attempt, Error> {
        queue.check_process()?;
        let acceptance = access.with(
            #[inline(always)]
            |buffers, flusher| self.offer(buffers, flusher, pusher.as_deref_mut()),
        )??;
        let receipt = match (acceptance, pusher) {
            (Acceptance::Stored(announcement), _) => queue.announce_stored(announcement),
            (Acceptance::InTransit { .. }, Some(pusher)) => self.push(queue, access, pusher)?,
            (Acceptance::InTransit { wakes_io }, None) => {
                if wakes_io {
                    queue.wake_io();
                }
                None
            }
            (Acceptance::NoRoom(shortage), _) => return Ok(Attempt::NoRoom(shortage)),
        };
        Ok(Attempt::Done(receipt))
    }

    fn push(
        &self,
        queue: &Queue,
        access: &mut impl Access,
        pusher: &mut Pusher<'_>,
    ) -> Result<Option<Receipt>, Error> {
        let pushed = pusher.push(self.intent, self.caller);
        if pushed.is_err() {
            access.with(|buffers, flusher| {
                flusher.take_back(buffers, pusher.withdraw(), self.intent)
            })?;
            // The spool may have a fault to report.
            queue.wake_io();
        }
        pushed
    }

    #[inline(always)]
    fn offer(
        &mut self,
        buffers: &mut BufferSet,
        flusher: &mut Flusher,
        pusher: Option<&mut Pusher<'_>>,
    ) -> Result<Acceptance, Error> {
        let is_cancelled = self.call.as_ref().is_some_and(|call| call.strong_count() == 0);
        if is_cancelled || (self.intent == Intent::Abort && flusher.admission == Admission::Closed)
        {
            return Err(Error::closed());
        }
        let ticket = *self.ticket.get_or_insert(buffers.next_ticket());
        // A commit takes all the rows before it, or a transaction could end inside a write.
        let commits = self.intent != Intent::Auto && flusher.queue.settings.transaction;
        if commits || !flusher.has_flushed(ticket) {
            return flusher.offer(buffers, self.intent, self.caller, pusher);
        }
        flusher.accept_nothing(self.intent, self.caller, pusher)
    }

    /// Repeats [`Self::attempt`] until it finds room. It holds no lock while it waits.
    pub fn run(
        mut self,
        queue: &Queue,
        access: &mut impl Access,
        deadline: &mut Deadline,
    ) -> Result<Option<Receipt>, Error> {
        loop {
            let shortage = match self.attempt(queue, access)? {
                Attempt::Done(receipt) => return Ok(receipt),
                Attempt::NoRoom(shortage) => shortage,
            };
            let waited = block_until(deadline.check(queue)?, queue.room_for(shortage));
            waited.ok_or_else(|| queue.room_timed_out())??;
        }
    }

    /// Like [`Self::run`], for an automatic flush. If it fails, later writes must make up for it.
    pub fn run_or_owe(
        self,
        queue: &Queue,
        access: &mut impl Access,
        deadline: &mut Deadline,
    ) -> Result<(), Error> {
        let ticket = self.ticket;
        let flushed = self.run(queue, access, deadline);
        if flushed.is_err() {
            let has_waited = deadline.timeout >= queue.settings.append_deadline
                && queue.check_may_wait().is_ok();
            access.with(|_, flusher| {
                if ticket.is_some_and(|ticket| !flusher.has_flushed(ticket)) {
                    flusher.owe_flush(has_waited);
                }
            })?;
        }
        flushed.map(drop)
    }
}

/// What a call of `flush` does, on a thread that may block.
#[inline(always)]
pub(super) fn flush(
    queue: &Queue,
    access: &mut impl Access,
    caller: Option<Caller>,
) -> Result<Receipt, Error> {
    queue.check_flush()?;
    let request = || Request::explicit(Intent::Commit, caller);
    // The first try stands apart, so that the compiler drops all that a commit in memory cannot meet.
    if !queue.needs_pusher
        && let Attempt::Done(Some(receipt)) = request().hand_over(queue, access, None)?
    {
        return Ok(receipt);
    }
    let mut deadline = Deadline::for_room(queue, Duration::MAX);
    request().run(queue, access, &mut deadline)?.ok_or_else(Error::closed)
}

/// The request that abandons the open transaction.
pub(super) fn rollback(queue: &Queue, caller: Option<Caller>) -> Result<Request, Error> {
    if !queue.settings.transaction {
        let cause = "`rollback` needs `transaction=on`; without it, each flush commits its rows";
        return Err(Error::misuse(cause));
    }
    Ok(Request::explicit(Intent::Abort, caller))
}

/// Fails if a `store` could not wait for its rows, before it has written any.
pub(super) fn check_may_store(queue: &Queue) -> Result<(), Error> {
    if queue.settings.transaction {
        return Err(Error::misuse(
            "`store` cannot be used with `transaction=on`, since it would commit other rows too; \
             write the rows, and `wait` for a `flush`",
        ));
    }
    queue.check_may_wait()
}

/// How long a call may wait in all. The clock is read only once it has to wait.
pub(super) struct Deadline {
    timeout: Duration,
    at: Option<Instant>,
}

impl Deadline {
    pub fn after(timeout: Duration) -> Self {
        Self { timeout, at: None }
    }

    /// For a call that has a `timeout` of its own too.
    pub fn for_room(queue: &Queue, timeout: Duration) -> Self {
        Self::after(queue.settings.append_deadline.min(timeout))
    }

    pub fn at(&mut self) -> Instant {
        *self.at.get_or_insert_with(|| deadline_in(self.timeout))
    }

    /// Like [`Self::at`], but it fails as a full queue does once that time has come.
    pub fn check(&mut self, queue: &Queue) -> Result<Instant, Error> {
        let at = self.at();
        if Instant::now() < at { Ok(at) } else { Err(queue.room_timed_out()) }
    }
}
