//! How a write goes on every sender: whether it is admitted, and the flushes before and after it.

use std::sync::Arc;
use std::time::Duration;

use super::flush::{Access, Deadline, Request};
use super::producer::{Admission, Flusher};
use crate::buffer::{BufferSet, Record, RowObserver};
use crate::error::{Error, ErrorKind};
use crate::queue::Queue;
use crate::sync::Caller;

/// Adds all of some rows to the buffers, or none. It is called again if a flush has to come first.
pub(super) trait Put: FnMut(&mut BufferSet) -> Result<(), Error> {}

impl<F: FnMut(&mut BufferSet) -> Result<(), Error>> Put for F {}

/// Adds `record` as one row.
#[inline(always)]
pub(super) fn put_record(record: &(impl Record + ?Sized)) -> impl Put {
    #[inline(always)]
    |buffers: &mut BufferSet| buffers.put(record)
}

/// What is left to do after one try at a write.
pub(super) enum Next {
    /// The write has this result.
    Return(Result<(), Error>),
    /// Likewise, and a flush is due.
    FlushAfter(Result<(), Error>, Request),
    /// The buffers are full. A flush, and then the same write again.
    MakeRoom(Request),
    /// Likewise, but without a wait, since the last automatic flush has waited in vain.
    MakeUp(Request),
}

/// Lets `put` add rows for `writer`. `None` if they are kept and that is all, as it mostly is.
#[inline(always)]
pub(super) fn try_write(
    buffers: &mut BufferSet,
    flusher: &mut Flusher,
    put: &mut impl Put,
    writer: Option<Caller>,
) -> Option<Next> {
    if !flusher.admits_at_once()
        && let Some(next) = refusal(buffers, flusher)
    {
        return Some(next);
    }
    let kept = put(buffers);
    if let (Ok(()), Some(writer)) = (&kept, writer) {
        flusher.note_writer(writer);
    }
    match kept {
        Ok(()) if !buffers.is_at_watermark() => None,
        kept => Some(next_after(kept, buffers, flusher)),
    }
}

/// Like [`try_write`], for a write that has waited for a flush. It goes in even if others have
/// filled the buffers again since, or a busy writer could keep it out for ever.
#[cold]
pub(super) fn write_after_flush(
    buffers: &mut BufferSet,
    flusher: &mut Flusher,
    put: &mut dyn Put,
    writer: Option<Caller>,
) -> Next {
    if let Err(error) = flusher.check_open() {
        return Next::Return(Err(error));
    }
    buffers.roll_back_if_open();
    buffers.assume_flushed();
    let kept = put(buffers);
    buffers.restore_limit();
    if let (Ok(()), Some(writer)) = (&kept, writer) {
        flusher.note_writer(writer);
    }
    match next_after(kept.clone(), buffers, flusher) {
        // No flush makes room for rows that are too large by themselves.
        Next::MakeRoom(_) => Next::Return(kept),
        next => next,
    }
}

#[cold]
#[inline(never)]
fn refusal(buffers: &BufferSet, flusher: &Flusher) -> Option<Next> {
    if let Err(error) = flusher.check_open().and_then(|()| flusher.queue.check_letters()) {
        return Some(Next::Return(Err(error)));
    }
    let Admission::AfterFlush { has_waited } = flusher.admission else { return None };
    let flush = Request::automatic(buffers, flusher);
    Some(if has_waited { Next::MakeUp(flush) } else { Next::MakeRoom(flush) })
}

#[cold]
#[inline(never)]
fn next_after(kept: Result<(), Error>, buffers: &mut BufferSet, flusher: &mut Flusher) -> Next {
    if kept.as_ref().is_err_and(|error| buffers.has_room_after_flush(error)) {
        Next::MakeRoom(Request::automatic(buffers, flusher))
    } else if buffers.is_at_watermark() && flusher.is_due(buffers) {
        Next::FlushAfter(kept, Request::automatic(buffers, flusher))
    } else {
        Next::Return(kept)
    }
}

/// Does what is left of a write, on a thread that may wait for room until `timeout`.
///
/// The row that trips a flush waits for it, and is kept even if that fails. Later rows are then
/// refused at once, and hear why.
#[cold]
#[inline(never)]
pub(super) fn finish_write(
    mut next: Next,
    queue: &Queue,
    access: &mut impl Access,
    mut put: impl Put,
    writer: Option<Caller>,
    timeout: Duration,
) -> Result<(), Error> {
    let mut deadline = Deadline::for_room(queue, timeout);
    loop {
        match next {
            Next::Return(kept) => return kept,
            Next::FlushAfter(kept, flush) => {
                let _ = flush.run_or_owe(queue, access, &mut deadline);
                return kept;
            }
            Next::MakeRoom(flush) => flush.run_or_owe(queue, access, &mut deadline)?,
            Next::MakeUp(flush) => {
                _ = flush.run(queue, access, &mut Deadline::after(Duration::ZERO))?
            }
        }
        next = access
            .with(|buffers, flusher| write_after_flush(buffers, flusher, &mut put, writer))?;
    }
}

/// A producer that one thread has to itself.
pub(super) struct Exclusive<'a>(pub &'a mut BufferSet, pub &'a mut Flusher);

impl Access for Exclusive<'_> {
    #[inline(always)]
    fn with<T>(
        &mut self,
        work: impl FnOnce(&mut BufferSet, &mut Flusher) -> T,
    ) -> Result<T, Error> {
        Ok(work(self.0, self.1))
    }
}

/// The calls of a `Sender`'s fluent rows and groups, which are written in place and end by
/// themselves.
impl Flusher {
    /// Opens a row that may not be admitted.
    #[cold]
    #[inline(never)]
    pub fn admit_row(&mut self, buffers: &mut BufferSet, table: &str) {
        self.admit_and(buffers, |buffers| buffers.begin(table), BufferSet::fail);
        // The row may yet be cancelled, so the letters stay where they are until it ends.
        if self.queue.are_letters_full() {
            buffers.fail(Error::new(ErrorKind::SetAside, "too many dead letters have gathered"));
        }
    }

    /// Lets `open` open a row or a group, and `fail` doom it unless it is admitted.
    #[cold]
    #[inline(never)]
    pub fn admit_and(
        &mut self,
        buffers: &mut BufferSet,
        open: impl FnOnce(&mut BufferSet),
        fail: fn(&mut BufferSet, Error),
    ) {
        let mut admitted = self.check_open();
        if let (Ok(()), Admission::AfterFlush { has_waited }) = (&admitted, self.admission) {
            let timeout = if has_waited { Duration::ZERO } else { Duration::MAX };
            admitted = self.flush_within(buffers, timeout);
        }
        open(buffers);
        if let Err(error) = admitted {
            fail(buffers, error);
        }
    }

    /// Makes an automatic flush, which waits for room until `timeout` at most.
    pub fn flush_within(
        &mut self,
        buffers: &mut BufferSet,
        timeout: Duration,
    ) -> Result<(), Error> {
        let queue = Arc::clone(&self.queue);
        let (flush, mut deadline) =
            (Request::automatic(buffers, self), Deadline::for_room(&queue, timeout));
        flush.run_or_owe(&queue, &mut Exclusive(buffers, self), &mut deadline)
    }
}

impl RowObserver for Flusher {
    fn handle_watermark(&mut self, buffers: &mut BufferSet) {
        if !buffers.is_in_group() && self.is_due(buffers) {
            // The row that tripped the trigger is kept even if this fails.
            let _ = self.make_room(buffers);
        }
    }

    fn handle_refusal(&mut self, cause: Error) -> Error {
        self.queue.count_refused_row(&cause);
        if cause.kind() == ErrorKind::SetAside {
            return self.queue.check_letters().err().unwrap_or(cause);
        }
        cause
    }

    fn make_room(&mut self, buffers: &mut BufferSet) -> Result<(), Error> {
        self.flush_within(buffers, Duration::MAX)
    }
}
