//! The waits on a queue, and what each says when it fails. They have no deadline of their own: the
//! front that runs one sets it, and asks here for the error to go with it.

use std::task::Poll;

use super::Queue;
use super::push::Shortage;
use super::state::{Alarm, QueueState};
use super::waiters::Topic;
use crate::config::InitialConnect;
use crate::error::{Error, ErrorKind, Rows};
use crate::status::State;
use crate::sync::lock;

impl Queue {
    /// Ends once the first connection is up and has the declared tables, or that cannot be.
    pub async fn first_connection(&self, mode: InitialConnect) -> Result<(), Error> {
        self.watch(Topic::Connection, |state, is_alarmed| {
            let is_over = matches!(state.delivery(), State::Halted | State::Closed);
            let has_failed = match &state.progress.declared {
                _ if mode == InitialConnect::Background => return Some(Ok(())),
                _ if state.progress.connections == 0 => {
                    is_alarmed || (mode == InitialConnect::Once && state.progress.failed_rounds > 0)
                }
                Some(Err(error))
                    if mode == InitialConnect::Retry && error.kind() == ErrorKind::Connection =>
                {
                    is_over
                }
                Some(verdict) => return Some(verdict.clone()),
                None => {
                    is_over || (mode == InitialConnect::Once && state.progress.failed_rounds > 0)
                }
            };
            has_failed.then(|| Err(state.cause().unwrap_or_else(no_answer)))
        })
        .await
    }

    /// Ends once the declared tables have been seen to, for better or worse, or will not be.
    pub async fn tables_declared(&self) -> Result<(), Error> {
        self.watch(Topic::Connection, |state, _| {
            let is_over = matches!(state.delivery(), State::Halted | State::Closed);
            (is_over || state.progress.declared.is_some()).then_some(Ok(()))
        })
        .await
    }

    /// The host that is connected, or last was.
    pub fn last_host(&self) -> usize {
        lock(&self.state).progress.last_host
    }

    pub fn first_connection_timed_out(&self) -> Error {
        let cause = lock(&self.state).cause().unwrap_or_else(no_answer);
        cause.restated(ErrorKind::Connection, |cause| {
            format!("gave up after reconnect_max_duration_millis: {cause}")
        })
    }

    /// Ends once a flush that found no room is worth another try, or delivery halts or stalls.
    pub async fn room_for(&self, Shortage { bytes, accepted }: Shortage) -> Result<(), Error> {
        self.watch(Topic::Room(bytes), |state, is_alarmed| {
            let is_taken = state.transit.accepted != accepted;
            if is_taken || bytes <= self.room(state) || state.holds_only_open_transaction() {
                Some(Ok(()))
            } else if is_alarmed || self.check_may_wait().is_err() {
                Some(Err(self.halt_to_report(state).unwrap_or_else(|| self.full(state))))
            } else {
                None
            }
        })
        .await
    }

    pub fn room_timed_out(&self) -> Error {
        self.full(&lock(&self.state))
    }

    pub(super) fn full(&self, state: &QueueState) -> Error {
        let (rows, limit) = (state.rows_queued(), self.settings.max_bytes);
        let place = if self.is_on_disk { "spool" } else { "queue" };
        let why = match state.cause() {
            Some(cause) => cause.to_string(),
            None if state.holds_only_open_transaction() => {
                "flush to commit the open transaction".to_owned()
            }
            None if state.transit.pending.rows > 0 => {
                "the disk or the server is not keeping up".to_owned()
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

    /// Runs `look` at each change to `topic` until it gives an answer. It is told whether to give
    /// up: delivery is halted or over, or has failed again in a stall since this wait began.
    pub(super) async fn watch<T>(
        &self,
        topic: Topic,
        mut look: impl FnMut(&mut QueueState, bool) -> Option<Result<T, Error>>,
    ) -> Result<T, Error> {
        self.check_process()?;
        let (mut waiter, mut alarms) = (Waiter { queue: self, topic, number: None }, None);
        std::future::poll_fn(|context| {
            let mut state = lock(&self.state);
            let Alarm { count, end } = state.progress.alarm;
            let is_new = *alarms.get_or_insert(count) != count;
            let is_alarmed = match state.delivery() {
                State::Halted | State::Closed => true,
                State::Stalled => match topic {
                    Topic::Mark(position) => is_new && position <= end,
                    Topic::Tickets(ticket) if end < u64::MAX => {
                        is_new && ticket <= state.tickets.first_at(end)
                    }
                    _ => is_new,
                },
                State::Connecting | State::Connected | State::Idle => false,
            };
            if let Some(answer) = look(&mut state, is_alarmed) {
                waiter.number.take().inspect(|&number| state.waiters.remove(topic, number));
                return Poll::Ready(answer);
            }
            self.check_may_wait()?;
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

fn no_answer() -> Error {
    Error::new(ErrorKind::Connection, "no host has answered")
}
