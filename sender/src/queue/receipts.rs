//! What a receipt says: at once as an outcome, or at the end of a wait.

use std::ops::Range;
use std::pin::pin;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::Queue;
use super::extent::Extent;
use super::lifecycle::Phase;
use super::listener::Listener;
use super::losses::{discarded, forgotten};
use super::state::QueueState;
use super::waiters::Topic;
use crate::error::{Error, ErrorKind, Rows};
use crate::frame::{Frame, GroupId};
use crate::status::{Outcome, Receipt, State};
use crate::sync::{deadline_in, lock, poll_once, spin_then_block};

/// With a server this near, to wake the I/O thread twice and the waiter once takes longer than the
/// round trip. So both spin for an ack, for this long at most.
const SPIN: Duration = Duration::from_micros(200);

/// The callers' side.
impl Queue {
    /// For a shared sender, a clone or a handle. It hears of the losses that no wait has reported.
    pub fn listener(&self) -> Listener {
        Listener::shared(self.reported.load(Ordering::Relaxed))
    }

    pub fn outcome(&self, receipt: Receipt) -> Outcome {
        if receipt.queue != self.id {
            return Outcome::Forgotten;
        } else if self.is_forked() {
            return Outcome::Unconfirmed;
        }
        let state = lock(&self.state);
        let settled = match receipt.group {
            Some(group) => state.groups.result(group).map(|it| match it.map_err(|it| it.kind()) {
                Ok(()) => Outcome::Stored,
                Err(ErrorKind::SetAside) => Outcome::SetAside,
                Err(ErrorKind::Discarded) => Outcome::Discarded,
                Err(_) => Outcome::Forgotten,
            }),
            None => (state.progress.mark >= receipt.position)
                .then(|| outcome_at(&state, &(receipt.start..receipt.position))),
        };
        let is_stopped = state.lifecycle.phase() == Phase::Stopped;
        settled.unwrap_or(if is_stopped { Outcome::Unconfirmed } else { Outcome::Pending })
    }

    /// Ends once the receipt's group or all up to its flush is settled, or delivery halts or stalls.
    pub async fn confirmation(&self, receipt: Receipt, listener: &Listener) -> Result<(), Error> {
        if receipt.queue != self.id {
            return Err(Error::new(ErrorKind::Config, "the receipt comes from another sender"));
        }
        if let Some(group) = receipt.group {
            let look = |state: &mut QueueState, is_alarmed: bool| {
                let gives_up = || is_alarmed.then(|| Err(unconfirmed(state, receipt)));
                state.groups.result(group).or_else(gives_up)
            };
            return self.watch(Topic::Group(group), look).await;
        }
        // Fixed before the wait, so that those who wait at the same time all hear.
        let positions = listener.concern(receipt);
        self.watch(Topic::Mark(receipt.position), |state, is_alarmed| {
            if state.progress.mark < receipt.position {
                return is_alarmed.then(|| Err(unconfirmed(state, receipt)));
            }
            listener.hear_until(receipt.position);
            self.reported.fetch_max(receipt.position, Ordering::Relaxed);
            Some(match state.set_aside.within(&positions) {
                Some(loss) => Err(loss.into_error()),
                None if state.set_aside.has_forgotten(&positions) => Err(forgotten()),
                None => Ok(()),
            })
        })
        .await
    }

    /// Blocks for [`Self::confirmation`].
    pub fn wait(
        &self,
        receipt: Receipt,
        timeout: Duration,
        listener: &Listener,
    ) -> Result<(), Error> {
        let mut confirmation = pin!(self.confirmation(receipt, listener));
        if let Some(answer) = poll_once(confirmation.as_mut()) {
            return answer;
        }
        let (start, deadline) = (Instant::now(), deadline_in(timeout));
        let mut spin_ends = start;
        if self.was_ack_quick.load(Ordering::Relaxed) {
            spin_ends = deadline.min(start + SPIN);
            lock(&self.state).coalescer.spin_ends = Some(spin_ends);
        }
        let answer = spin_then_block(spin_ends, deadline, confirmation);
        self.was_ack_quick.store(answer.is_some() && start.elapsed() < SPIN, Ordering::Relaxed);
        answer.ok_or_else(|| self.confirmation_timed_out(receipt))?
    }

    pub fn confirmation_timed_out(&self, receipt: Receipt) -> Error {
        unconfirmed(&lock(&self.state), receipt)
    }

    /// Fails if a wait for `receipt` cannot end before a flush, for the one caller who could make it.
    pub fn check_flushed(&self, receipt: Receipt) -> Result<(), Error> {
        self.check_process()?;
        let Some(group) = receipt.group.filter(|_| receipt.queue == self.id) else { return Ok(()) };
        let state = lock(&self.state);
        match state.groups.result(group).is_none().then(|| missing_step(&state, group)).flatten() {
            Some(step) => Err(Error::new(ErrorKind::Config, format_args!("{step}; call `flush`"))),
            None => Ok(()),
        }
    }

    /// Notes that these groups were cleared before their flush.
    pub fn discard_groups(&self, groups: &[GroupId]) {
        if !groups.is_empty() {
            self.update_outcomes(|it| it.groups.lose(groups, &discarded(), &mut it.waiters));
        }
    }

    /// Notes that the open transaction will never be committed.
    pub fn abandon_transaction(&self) {
        self.update_outcomes(QueueState::abandon_transaction);
    }

    /// What a closed sender has said of its rows stands, even if its I/O thread is still running.
    fn update_outcomes(&self, change: impl FnOnce(&mut QueueState)) {
        self.update(|state| (state.lifecycle.phase() < Phase::Stopped).then(|| change(state)));
    }
}

/// The I/O thread's side.
impl Queue {
    /// `cause` counts the rows.
    pub fn record_loss(&self, rows: &Extent, cause: Error) {
        self.update_outcomes(|state| {
            if !self.is_inherited(rows) {
                state.groups.lose_rows(rows, &cause, &mut state.waiters);
            }
            state.set_aside.record(rows.positions(), cause);
            state.note_movement();
        });
    }

    pub fn record_discard(&self, rows: &Extent) {
        self.update_outcomes(|state| {
            let cause = discarded();
            if !self.is_inherited(rows) {
                state.groups.lose_rows(rows, &cause, &mut state.waiters);
            }
            state.discarded.record(rows.positions(), cause);
        });
    }

    /// The receipts of the groups in `frame`, which comes from `position`.
    pub fn receipts_in(&self, position: u64, frame: &Frame) -> Vec<Receipt> {
        let groups = frame.groups().filter(|_| position >= self.first_own);
        groups.map(|group| Receipt::of_group(self.id, Some(group))).collect()
    }

    /// Whether it names the groups of an earlier sender, whose ids this one uses again.
    fn is_inherited(&self, rows: &Extent) -> bool {
        matches!(rows, Extent::Piece { position, .. } if *position < self.first_own)
    }
}

fn outcome_at(state: &QueueState, positions: &Range<u64>) -> Outcome {
    for (losses, outcome) in
        [(&state.set_aside, Outcome::SetAside), (&state.discarded, Outcome::Discarded)]
    {
        if losses.within(positions).is_some() {
            return outcome;
        } else if losses.has_forgotten(positions) {
            return Outcome::Forgotten;
        }
    }
    Outcome::Stored
}

/// What the callers have yet to do for a group that is pending.
fn missing_step(state: &QueueState, group: GroupId) -> Option<&'static str> {
    match (state.groups.position(group), state.transaction.start()) {
        (None, _) => Some("the group has not been flushed"),
        (Some(position), Some(start)) if start <= position => {
            Some("the group's transaction has not been committed")
        }
        _ => None,
    }
}

fn unconfirmed(state: &QueueState, receipt: Receipt) -> Error {
    let (rows, cause) = (state.unconfirmed(), state.delay());
    let is_closed = state.delivery() == State::Closed;
    let kind = if is_closed { ErrorKind::Closed } else { cause.kind() };
    let group = match receipt.group {
        Some(_) if is_closed => Some("the sender closed before the group was confirmed"),
        Some(group) if state.groups.result(group).is_none() => missing_step(state, group),
        _ => None,
    };
    let group = group.map(|it| format!("{it}; ")).unwrap_or_default();
    cause.restated(kind, |it| format!("{group}{} unconfirmed: {it}", Rows(rows))).counting(rows)
}
