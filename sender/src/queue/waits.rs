//! The waits on a queue, and what each says when it fails. They have no deadline of their own: the
//! front that runs one sets it, and asks here for the error to go with it.

use std::sync::Arc;
use std::task::Poll;

use super::lifecycle::Phase;
use super::state::QueueState;
use super::waiters::Topic;
use super::{Push, Queue};
use crate::config::InitialConnect;
use crate::error::{Error, ErrorKind, Rows};
use crate::frame::Frame;
use crate::status::{Receipt, State};
use crate::sync::lock;

impl Queue {
    /// Ends once the first connection is up, or cannot be.
    pub async fn first_connection(&self, mode: InitialConnect) -> Result<(), Error> {
        self.watch(Topic::Connection, |state, is_alarmed| {
            if mode == InitialConnect::Background || state.progress.connections > 0 {
                return Some(Ok(()));
            }
            let has_failed = mode == InitialConnect::Once && state.progress.failed_rounds > 0;
            (is_alarmed || has_failed).then(|| Err(state.cause().unwrap_or_else(no_answer)))
        })
        .await
    }

    pub fn first_connection_timed_out(&self) -> Error {
        let cause = lock(&self.state).cause().unwrap_or_else(no_answer);
        cause.restated(ErrorKind::Connection, |it| {
            format!("gave up after reconnect_max_duration_millis: {it}")
        })
    }

    /// A place in the line for a push that found no room, unless waiting would bring none.
    pub fn join_line(self: &Arc<Self>, push: &Push<'_>) -> Option<Place> {
        let bytes = push.bytes();
        let mut state = lock(&self.state);
        if state.holds_only_open_transaction()
            && !state.transaction.is_ended_by(push.intent)
            && !self.has_room(&state, bytes)
        {
            return None;
        }
        Some(Place { ticket: state.line.join(push.producer, bytes), queue: self.clone() })
    }

    pub fn room_timed_out(&self) -> Error {
        self.full(&lock(&self.state))
    }

    pub(super) fn full(&self, state: &QueueState) -> Error {
        let (rows, limit) = (state.unconfirmed(), self.settings.max_bytes);
        let place = if self.is_on_disk { "spool" } else { "queue" };
        let why = match state.cause() {
            Some(cause) => cause.to_string(),
            None if state.holds_only_open_transaction() => {
                "flush to commit the open transaction".to_owned()
            }
            None => "the server is not keeping up".to_owned(),
        };
        let message = format_args!(
            "the {place} is full, with {} unconfirmed and sf_max_total_bytes at {limit}; \
             earlier rows are kept: {why}",
            Rows(rows)
        );
        Error::new(ErrorKind::QueueFull, message).counting(rows)
    }

    /// Like [`Self::confirmation`], for the caller who closes. The verdict tells the rest.
    pub async fn drained(&self, receipt: Receipt) {
        let look = |state: &mut QueueState, is_alarmed: bool| {
            (is_alarmed || state.progress.mark >= receipt.position).then_some(Ok(()))
        };
        let _ = self.watch(Topic::Mark(receipt.position), look).await;
    }

    /// Ends once delivery is over and the store is closed.
    pub async fn stopped(&self) -> Result<(), Error> {
        self.watch(Topic::Lifecycle, |state, _| {
            (state.lifecycle.phase() == Phase::Stopped).then_some(Ok(()))
        })
        .await
    }

    /// Ends with the verdict of the caller who is closing the sender.
    pub async fn closed(&self) -> Result<(), Error> {
        self.watch(Topic::Lifecycle, |state, _| state.lifecycle.verdict()).await
    }

    /// What `close` returns, once delivery has stopped. The rows up to `wanted` were to arrive.
    /// The `unflushed` frames never reached the queue, for the reason given.
    pub fn verdict(
        &self,
        wanted: Receipt,
        unflushed: Vec<Frame>,
        flush_error: Option<Error>,
    ) -> Result<(), Error> {
        let missing = self.store.rows_missing();
        let rows_in = |frames: &[Frame]| frames.iter().map(Frame::rows).sum::<u64>();
        let is_drained = lock(&self.state).progress.mark >= wanted.position;
        let mut unsent =
            if is_drained || self.is_on_disk { Vec::new() } else { self.take_unsent() };
        let state = lock(&self.state);
        let queued = match self.is_on_disk && !is_drained {
            true => state.unconfirmed(),
            false => state.unconfirmed().min(rows_in(&unsent)),
        };
        unsent.extend_from_slice(&unflushed);
        let (unflushed, set_aside) = (rows_in(&unflushed), state.set_aside.total());
        if queued + unflushed == 0 {
            let set_aside = set_aside.map(|error| {
                error.restated(ErrorKind::SetAside, |it| format!("{it}; 0 rows unconfirmed"))
            });
            return set_aside.or_else(|| state.lifecycle.failure().cloned()).map_or(Ok(()), Err);
        }
        let mut notes = format!("closed with {} unconfirmed", Rows(queued + unflushed));
        let cause = flush_error.unwrap_or_else(|| state.delay());
        let mut kind = cause.kind();
        match missing.min(queued) {
            _ if !self.is_on_disk => {}
            0 => notes += &format!(" ({queued} stay in the spool for the next sender)"),
            lost => {
                kind = ErrorKind::Spool;
                notes += &format!(" ({lost} are lost, since the spool's files are gone");
                if lost < queued {
                    notes += &format!("; {} stay in the spool for the next sender", queued - lost);
                }
                notes += ")";
            }
        }
        let also = set_aside.map(|error| format!("; also {error}")).unwrap_or_default();
        // A closed sender can be neither resumed nor told to discard.
        Err(cause
            .restated(kind, |cause| format!("{notes}: {cause}{also}"))
            .advising(None)
            .handing_back(unsent)
            .counting(queued + unflushed))
    }

    /// Runs `look` at each change to `topic` until it gives an answer. It is told whether to give
    /// up: delivery is halted or over, or has failed again in a stall since this wait began.
    pub(super) async fn watch<T>(
        &self,
        topic: Topic,
        mut look: impl FnMut(&mut QueueState, bool) -> Option<Result<T, Error>>,
    ) -> Result<T, Error> {
        const IN_CALLBACK: &str = "a callback cannot wait for its own sender, which waits for it";
        self.check_process()?;
        let (mut waiter, mut alarms) = (Waiter { queue: self, topic, number: None }, None);
        std::future::poll_fn(|context| {
            let mut state = lock(&self.state);
            let is_new = *alarms.get_or_insert(state.progress.alarms) != state.progress.alarms;
            let is_alarmed = match state.delivery() {
                State::Halted | State::Closed => true,
                State::Stalled => is_new,
                State::Connecting | State::Connected | State::Idle => false,
            };
            if let Some(answer) = look(&mut state, is_alarmed) {
                waiter.number.take().inspect(|&number| state.waiters.remove(topic, number));
                return Poll::Ready(answer);
            }
            if !self.can_wait() {
                return Poll::Ready(Err(Error::new(ErrorKind::Config, IN_CALLBACK)));
            }
            waiter.number = Some(state.waiters.insert(topic, waiter.number, context.waker()));
            let must_wake = state.coalescer.must_wake_for_waiter();
            drop(state);
            if must_wake {
                self.wake_io();
            }
            Poll::Pending
        })
        .await
    }
}

/// Takes a wait off the list if it is cancelled or times out.
struct Waiter<'a> {
    queue: &'a Queue,
    topic: Topic,
    number: Option<u64>,
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        if let Some(number) = self.number {
            lock(&self.queue.state).waiters.remove(self.topic, number);
        }
    }
}

/// A call's place in the line for room, until this is dropped.
pub(crate) struct Place {
    queue: Arc<Queue>,
    ticket: u64,
}

impl Place {
    /// Ends once another try is worth making, or delivery halts or stalls.
    pub async fn turn(&self) -> Result<(), Error> {
        let queue = &self.queue;
        queue
            .watch(Topic::Room(self.ticket), |state, is_alarmed| match self.is_due_in(state) {
                true => Some(Ok(())),
                false if is_alarmed || !queue.can_wait() => {
                    Some(Err(queue.halt_to_report(state).unwrap_or_else(|| queue.full(state))))
                }
                false => None,
            })
            .await
    }

    /// Whether [`Self::turn`] would end with `Ok`.
    pub fn is_due(&self) -> bool {
        self.is_due_in(&lock(&self.queue.state))
    }

    /// A claim that is gone was served by another flush of the same producer.
    fn is_due_in(&self, state: &QueueState) -> bool {
        !state.line.has(self.ticket) || self.queue.due_claim(state) == Some(self.ticket)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if self.queue.is_forked() {
            return;
        }
        let is_next_due = self.queue.update(|state| {
            state.line.leave(self.ticket);
            self.queue.due_claim(state).is_some_and(|ticket| ticket != self.ticket)
        });
        // The next in line may be the timer, which runs on the I/O thread.
        if is_next_due {
            self.queue.wake_io();
        }
    }
}

fn no_answer() -> Error {
    Error::new(ErrorKind::Connection, "no host has answered")
}
