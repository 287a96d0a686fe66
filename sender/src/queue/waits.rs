//! The waits on a queue, and what each says when it fails. They have no deadline of their own: the
//! front that runs one sets it, and asks here for the error to go with it.

use std::task::Poll;

use super::{Board, Queue};
use crate::config::InitialConnect;
use crate::error::{Error, ErrorKind, Rows};
use crate::status::{Receipt, State};
use crate::sync::lock;

impl Queue {
    /// Ends once the first connection is up, or cannot be.
    pub async fn first_connection(&self, mode: InitialConnect) -> Result<(), Error> {
        self.watch(|board, is_alarmed| {
            if mode == InitialConnect::Background || board.progress.connections > 0 {
                return Some(Ok(()));
            }
            let has_failed = mode == InitialConnect::Once && board.progress.failed_rounds > 0;
            (is_alarmed || has_failed).then(|| Err(board.cause().unwrap_or_else(no_answer)))
        })
        .await
    }

    pub fn first_connection_timed_out(&self) -> Error {
        let cause = lock(&self.board).cause().unwrap_or_else(no_answer);
        cause.restated(ErrorKind::Connection, |it| {
            format!("gave up after reconnect_max_duration_millis: {it}")
        })
    }

    /// Ends once a batch of `bytes` may fit, or no room will come by waiting.
    pub async fn room(&self, bytes: u64) -> Result<(), Error> {
        let was_closing = lock(&self.board).is_closing;
        self.watch(|board, is_alarmed| {
            let is_hopeless = is_alarmed
                || board.is_closing != was_closing
                || board.holds_only_open_transaction();
            if self.has_room(board, bytes) {
                Some(Ok(()))
            } else {
                is_hopeless.then(|| Err(self.full(board)))
            }
        })
        .await
    }

    pub fn room_timed_out(&self) -> Error {
        self.full(&lock(&self.board))
    }

    pub(super) fn full(&self, board: &Board) -> Error {
        let (rows, limit) = (board.unconfirmed(), self.settings.max_bytes);
        let place = if self.is_on_disk { "spool" } else { "queue" };
        let why = match board.cause() {
            Some(cause) => cause.to_string(),
            None if board.holds_only_open_transaction() => {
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

    /// Ends once all up to `receipt` is settled, or delivery halts or stalls.
    pub async fn confirmation(&self, receipt: Receipt) -> Result<(), Error> {
        if receipt.queue != self.id {
            return Err(Error::new(ErrorKind::Config, "the receipt comes from another sender"));
        }
        self.watch(|board, is_alarmed| {
            if board.progress.mark >= receipt.position {
                return Some(board.losses.report_before(receipt.position).map_or(Ok(()), Err));
            }
            is_alarmed.then(|| Err(board.shortfall()))
        })
        .await
    }

    pub fn confirmation_timed_out(&self) -> Error {
        lock(&self.board).shortfall()
    }

    /// Ends once the I/O thread has.
    pub async fn ended(&self) {
        self.watch(|board, _| board.outcome.as_ref().map(|_| ())).await;
    }

    /// What `close` returns. `unflushed` rows never reached the queue, for the reason given.
    pub fn verdict(&self, unflushed: u64, flush_error: Option<Error>) -> Result<(), Error> {
        let board = lock(&self.board);
        let (queued, set_aside) = (board.unconfirmed(), board.losses.report_all());
        if queued + unflushed == 0 {
            let set_aside = set_aside.map(|error| {
                error.restated(ErrorKind::SetAside, |it| format!("{it}; 0 rows unconfirmed"))
            });
            return set_aside.map_or_else(|| board.outcome.clone().unwrap_or(Ok(())), Err);
        }
        let mut notes = format!("closed with {} unconfirmed", Rows(queued + unflushed));
        if self.is_on_disk {
            notes += &format!(" ({queued} stay in the spool for the next sender)");
        }
        let cause = flush_error.unwrap_or_else(|| board.hindrance());
        let also = set_aside.map(|error| format!("; also {error}")).unwrap_or_default();
        let kind = cause.kind();
        Err(cause
            .restated(kind, |cause| format!("{notes}: {cause}{also}"))
            .counting(queued + unflushed))
    }

    /// Runs `look` at each change until it gives an answer. It is told whether waiters should give
    /// up: delivery is halted or over, or has failed again in a stall since this wait began.
    async fn watch<T>(&self, mut look: impl FnMut(&mut Board, bool) -> Option<T>) -> T {
        let mut alarms = None;
        std::future::poll_fn(|context| {
            let mut board = lock(&self.board);
            let is_new = *alarms.get_or_insert(board.progress.alarms) != board.progress.alarms;
            let is_alarmed = match board.state() {
                State::Halted | State::Closed => true,
                State::Stalled => is_new,
                State::Connecting | State::Connected => false,
            };
            if let Some(answer) = look(&mut board, is_alarmed) {
                return Poll::Ready(answer);
            }
            if !board.waiters.iter().any(|waiter| waiter.will_wake(context.waker())) {
                board.waiters.push(context.waker().clone());
            }
            if board.coalescer.rings_for_waiter() {
                self.wake_io();
            }
            Poll::Pending
        })
        .await
    }
}

impl Board {
    fn cause(&self) -> Option<Error> {
        self.outcome.clone().and_then(Result::err).or_else(|| self.progress.cause.clone())
    }

    fn holds_only_open_transaction(&self) -> bool {
        self.transaction.is_some_and(|start| start <= self.progress.mark)
    }

    /// Why rows are still unconfirmed.
    fn hindrance(&self) -> Error {
        match (self.cause(), self.progress.stats.state) {
            (Some(cause), State::Halted | State::Stalled) => cause,
            (Some(cause), _) => cause.restated(ErrorKind::Timeout, |it| format!("timed out: {it}")),
            (None, _) => Error::new(ErrorKind::Timeout, "timed out waiting for the server"),
        }
    }

    fn shortfall(&self) -> Error {
        let (rows, cause) = (self.unconfirmed(), self.hindrance());
        let kind = if self.outcome.is_some() { ErrorKind::Closed } else { cause.kind() };
        cause.restated(kind, |cause| format!("{} unconfirmed: {cause}", Rows(rows))).counting(rows)
    }
}

fn no_answer() -> Error {
    Error::new(ErrorKind::Connection, "no host has answered")
}
