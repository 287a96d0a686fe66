//! The one loop that flushes and waits for room, and the writes that lead to it on a thread that
//! may block.

use std::time::{Duration, Instant};

use super::producer::{Admission, Attempt, Flusher, Request};
use crate::buffer::{BufferSet, RowObserver};
use crate::error::{Error, ErrorKind};
use crate::queue::{Intent, Queue};
use crate::status::Receipt;
use crate::sync::{block_on, block_until, deadline_in};

/// How long a call may wait in all. The clock is read only once it has to wait.
pub(super) struct Deadline {
    timeout: Duration,
    at: Option<Instant>,
}

impl Deadline {
    pub fn after(timeout: Duration) -> Self {
        Self { timeout, at: None }
    }

    pub fn for_room(queue: &Queue) -> Self {
        Self::after(queue.settings.append_deadline)
    }

    pub fn at(&mut self) -> Instant {
        *self.at.get_or_insert_with(|| deadline_in(self.timeout))
    }

    /// Fails as a full queue does, once it has passed.
    pub fn check(&mut self, queue: &Queue) -> Result<(), Error> {
        if Instant::now() < self.at() { Ok(()) } else { Err(queue.room_timed_out()) }
    }
}

/// How a front reaches a producer to flush it, and how it waits.
pub(super) trait Runner {
    fn queue(&self) -> &Queue;
    fn flushes(&self) -> u64;
    async fn attempt(&mut self, request: Request) -> Result<Attempt, Error>;
    async fn until<T>(deadline: Instant, future: impl Future<Output = T>) -> Option<T>;
}

/// Sees to it that the rows which are pending now get queued. The producer is free while this
/// waits, so another call may flush them first.
pub(super) async fn flush<R: Runner>(
    runner: &mut R,
    intent: Intent,
    deadline: &mut Deadline,
) -> Result<Receipt, Error> {
    let request = Request { intent, flushes: runner.flushes() };
    // The old place is given up only after the next try, so that the turn is not lost.
    let mut held = None;
    loop {
        let place = match runner.attempt(request).await? {
            Attempt::Done(done) => return done,
            Attempt::InLine(place) => &*held.insert(place),
        };
        deadline.check(runner.queue())?;
        R::until(deadline.at(), place.turn())
            .await
            .ok_or_else(|| runner.queue().room_timed_out())??;
    }
}

/// A producer, as a thread that may block reaches it.
pub(super) trait Access: Sized {
    fn queue(&self) -> &Queue;
    fn flushes(&self) -> u64;

    /// Runs `work`, which does not wait. Fails if this thread or process cannot have the producer.
    fn with<T>(&mut self, work: impl FnOnce(&mut BufferSet, &mut Flusher) -> T)
    -> Result<T, Error>;

    fn flush(&mut self, intent: Intent, deadline: &mut Deadline) -> Result<Receipt, Error> {
        block_on(flush(&mut Blocking(self), intent, deadline))
    }

    /// Lets `put` add rows, and flushes before or after that as the triggers and `max_buf_size` say.
    ///
    /// There is no loop here: the compiler would hoist a record's fields out of it, onto the stack.
    #[inline(always)]
    fn write(
        mut self,
        mut put: impl FnMut(&mut BufferSet) -> Result<(), Error>,
    ) -> Result<(), Error> {
        match self.try_write(&mut put)? {
            None => Ok(()),
            Some((kept, next)) => self.finish_write(kept, next, put),
        }
    }

    /// `None` if the rows are kept and that is all, as it mostly is.
    #[inline(always)]
    fn try_write(
        &mut self,
        put: &mut impl FnMut(&mut BufferSet) -> Result<(), Error>,
    ) -> Result<Option<Unfinished>, Error> {
        self.with(
            #[inline(always)]
            |buffers, flusher| {
                let kept = flusher.admit(buffers).and_then(
                    #[inline(always)]
                    |()| put(buffers),
                );
                match kept {
                    Ok(()) if !buffers.is_at_watermark() => None,
                    kept => Some(Next::after(kept, buffers, flusher)),
                }
            },
        )
    }

    #[cold]
    #[inline(never)]
    fn finish_write(
        mut self,
        mut kept: Result<(), Error>,
        mut next: Next,
        mut put: impl FnMut(&mut BufferSet) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut deadline = None;
        while let Next::MakeRoom = next {
            self.make_room(&mut deadline)?;
            (kept, next) = self.try_write(&mut put)?.unwrap_or((Ok(()), Next::Nothing));
        }
        if let Next::Flush = next {
            self.auto_flush();
        }
        kept
    }

    /// The row that tripped the trigger is kept even if this fails. The next one hears why.
    #[cold]
    #[inline(never)]
    fn auto_flush(&mut self) {
        let _ = self.make_room(&mut None);
    }

    /// Empties the buffers. Other threads may fill them again, so `deadline` spans all tries.
    #[cold]
    #[inline(never)]
    fn make_room(&mut self, deadline: &mut Option<Deadline>) -> Result<(), Error> {
        if let Some(deadline) = deadline {
            deadline.check(self.queue())?;
        }
        let deadline = deadline.get_or_insert_with(|| Deadline::for_room(self.queue()));
        let flushed = self.flush(Intent::Auto, deadline);
        if flushed.is_err() {
            self.with(|_, flusher| flusher.owe_flush())?;
        }
        flushed.map(drop)
    }
}

/// The result of a write so far, and what is left to do.
type Unfinished = (Result<(), Error>, Next);

/// What follows a write.
pub(super) enum Next {
    Nothing,
    Flush,
    /// A flush, and then the same write again.
    MakeRoom,
}

impl Next {
    /// It hands `kept` back, since a reference would keep that in memory on the fast path too.
    #[cold]
    #[inline(never)]
    fn after(
        kept: Result<(), Error>,
        buffers: &mut BufferSet,
        flusher: &mut Flusher,
    ) -> Unfinished {
        let next = match &kept {
            Err(error) if buffers.has_room_after_flush(error) => Self::MakeRoom,
            _ if buffers.is_at_watermark() && flusher.is_due(buffers) => Self::Flush,
            _ => Self::Nothing,
        };
        (kept, next)
    }
}

struct Blocking<'a, A>(&'a mut A);

impl<A: Access> Runner for Blocking<'_, A> {
    fn queue(&self) -> &Queue {
        self.0.queue()
    }

    fn flushes(&self) -> u64 {
        self.0.flushes()
    }

    async fn attempt(&mut self, request: Request) -> Result<Attempt, Error> {
        self.0.with(|buffers, flusher| flusher.attempt(buffers, request))
    }

    async fn until<T>(deadline: Instant, future: impl Future<Output = T>) -> Option<T> {
        block_until(deadline, future)
    }
}

/// A producer that one thread has to itself.
pub(super) struct Exclusive<'a>(pub &'a mut BufferSet, pub &'a mut Flusher);

impl Access for Exclusive<'_> {
    fn queue(&self) -> &Queue {
        &self.1.queue
    }

    fn flushes(&self) -> u64 {
        self.1.flushes()
    }

    #[inline(always)]
    fn with<T>(
        &mut self,
        work: impl FnOnce(&mut BufferSet, &mut Flusher) -> T,
    ) -> Result<T, Error> {
        Ok(work(self.0, self.1))
    }
}

/// Abandons the open transaction. It takes all the sender's producers at once, so that no flush
/// can commit a part of it.
pub(super) fn rollback(queue: &Queue, producers: &mut [Exclusive<'_>]) -> Result<(), Error> {
    if !queue.settings.transaction {
        let cause = "`rollback` needs `transaction=on`; without it, each flush commits its rows";
        return Err(Error::new(ErrorKind::Config, cause));
    } else if producers.iter().any(|it| it.1.admission == Admission::Closed) {
        return Err(Error::closed());
    }
    // This comes first since it may fail, and since a commit passes over empty producers.
    queue.end_transaction(Intent::Abort)?;
    for Exclusive(buffers, flusher) in producers {
        queue.count_rolled_back(buffers.pending().rows as u64);
        flusher.clear(buffers, None);
    }
    Ok(())
}

impl RowObserver for Flusher {
    fn handle_watermark(&mut self, buffers: &mut BufferSet) {
        if !buffers.is_in_group() && self.is_due(buffers) {
            Exclusive(buffers, self).auto_flush();
        }
    }

    fn handle_refusal(&mut self, cause: &Error) {
        self.queue.count_refused_row(cause);
    }

    fn handle_refused_group(&mut self, cause: &Error, rows: usize) {
        self.queue.count_refused_rows(cause, rows);
    }

    fn make_room(&mut self, buffers: &mut BufferSet) -> Result<(), Error> {
        Exclusive(buffers, self).make_room(&mut None)
    }
}
