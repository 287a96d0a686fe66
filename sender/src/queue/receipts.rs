//! What a receipt says: at once as an outcome, or at the end of a wait.

use std::ops::Range;
use std::pin::pin;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::Queue;
use super::letters::Taker;
use super::lifecycle::Phase;
use super::losses::Fate;
use super::state::QueueState;
use super::waiters::Topic;
use crate::error::{Error, ErrorKind, Rows};
use crate::frame::{Frame, GroupId};
use crate::status::{DeadLetter, Origin, Outcome, Receipt, State};
use crate::store::Extent;
use crate::sync::{Caller, deadline_in, lock, poll_once, spin_then_block};

/// With a server this near, to wake the I/O thread twice and the waiter once takes longer than the
/// round trip. So both spin for an ack, for this long at most.
const SPIN: Duration = Duration::from_micros(200);
const USE_STORE: &str =
    "a flush answers for other callers' rows too, so use `store` to learn of your own alone";

/// The callers' side.
impl Queue {
    /// The receipt of a flush without rows, on a sender that is not shared.
    pub fn receipt(&self) -> Receipt {
        lock(&self.state).flush_receipt(self.id, None)
    }

    pub fn outcome(&self, receipt: Receipt) -> Outcome {
        if receipt.queue != self.id {
            return Outcome::Forgotten;
        } else if self.is_forked() {
            return Outcome::Unconfirmed;
        }
        let mut state = lock(&self.state);
        match state.answer(receipt).map(|answer| answer.map_err(|error| error.kind())) {
            None if state.lifecycle.phase == Phase::Stopped => Outcome::Unconfirmed,
            None => Outcome::Pending,
            Some(Ok(())) => Outcome::Stored,
            Some(Err(ErrorKind::SetAside)) => Outcome::SetAside,
            Some(Err(ErrorKind::Discarded)) => Outcome::Discarded,
            Some(Err(_)) => Outcome::Forgotten,
        }
    }

    /// Ends once the receipt's rows are settled, or delivery halts or stalls.
    pub async fn confirmation(&self, receipt: Receipt) -> Result<(), Error> {
        if receipt.queue != self.id {
            return Err(Error::misuse("the receipt comes from another sender"));
        }
        let watch = self.watch(Topic::Tickets(receipt.end), |state, is_alarmed| {
            if receipt.origin == Origin::Store {
                state.letters.note_store(receipt.start);
            }
            state.answer(receipt).or_else(|| is_alarmed.then(|| Err(state.unconfirmed(receipt))))
        });
        watch.await.map_err(|error| self.with_letters_of(receipt, error))
    }

    fn with_letters_of(&self, receipt: Receipt, error: Error) -> Error {
        if error.kind() != ErrorKind::SetAside {
            return error;
        }
        let taker =
            if matches!(receipt.origin, Origin::Flush { .. }) { Taker::Wait } else { Taker::Owner };
        error.with_letters(
            self.update(|state| state.letters.take(receipt.start..receipt.end, taker)),
        )
    }

    /// Blocks for [`Self::confirmation`].
    pub fn wait(&self, receipt: Receipt, timeout: Duration) -> Result<(), Error> {
        let mut confirmation = pin!(self.confirmation(receipt));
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
        lock(&self.state).unconfirmed(receipt)
    }

    /// Fails if a wait for `receipt` cannot end before a flush, for the one caller who could make it.
    pub fn check_flushed(&self, receipt: Receipt) -> Result<(), Error> {
        self.check_process()?;
        if receipt.queue != self.id || receipt.origin != Origin::Group {
            return Ok(());
        }
        match lock(&self.state).missing_step(receipt) {
            Some(step) => Err(Error::misuse(format_args!("{step}; call `flush`"))),
            None => Ok(()),
        }
    }

    /// Notes that these groups were cleared before their flush.
    pub fn record_cleared(&self, groups: &[GroupId]) {
        for run in groups.chunk_by(|a, b| a.next() == *b) {
            let tickets = run[0].0..run[0].0 + run.len() as u64;
            self.update_outcomes(|state| state.lose(tickets, 0, Fate::RolledBack));
        }
    }

    /// Notes that the open transaction will never be committed.
    pub fn abandon_transaction(&self) {
        self.update_outcomes(|state| state.abandon_transaction(state.tickets.tail, None));
    }

    /// What a closed sender has said of its rows stands, even if its I/O thread is still running.
    fn update_outcomes(&self, change: impl FnOnce(&mut QueueState)) {
        self.update(|state| (state.lifecycle.phase < Phase::Stopped).then(|| change(state)));
    }
}

/// The I/O thread's side.
impl Queue {
    /// `cause` counts the rows.
    pub fn record_loss(&self, extent: &Extent, cause: Error) {
        self.update_outcomes(|state| {
            let rows = cause.rows().unwrap_or(0);
            state.set_aside.get_or_insert_with(|| (0, cause.clone())).0 += rows;
            state.losses.set_cause(cause);
            state.lose_extent(extent, rows, Fate::SetAside);
        });
    }

    /// Keeps a letter from `position` for an error to hand over.
    pub fn keep_letter(&self, position: u64, mut letter: DeadLetter) {
        // Otherwise it would keep the sender's whole dictionary alive.
        letter.frame = letter.frame.detached().unwrap_or(letter.frame);
        let group = letter.receipts.first().map(|receipt| receipt.start);
        let has_owner = group.is_some() && self.is_shared.load(Ordering::Relaxed);
        self.update(|state| {
            let ticket = group.unwrap_or_else(|| state.tickets.flush_before(position + 1));
            state.letters.add(ticket, letter, has_owner);
        });
    }

    /// Settles the groups among rows that have arrived ahead of the mark.
    pub fn record_early(&self, extent: &Extent) {
        if matches!(extent, Extent::Piece { frame, .. } if frame.runs().is_empty()) {
            return;
        }
        self.update_outcomes(|state| {
            for (groups, _) in
                state.groups_in(extent).into_iter().filter(|(groups, _)| !groups.is_empty())
            {
                state.waiters.notify(Topic::Tickets(groups.start + 1)..=Topic::Tickets(groups.end));
                state.tickets.handle_early(groups);
            }
        });
    }

    pub fn record_discard(&self, extent: &Extent, rows: u64) {
        self.update_outcomes(|state| {
            state.discarded += rows;
            state.lose_extent(extent, rows, Fate::Discarded);
        });
    }

    /// The receipts of the groups in `frame`, which comes from `position`.
    pub fn receipts_in(&self, position: u64, frame: &Frame) -> Vec<Receipt> {
        let own = lock(&self.state).tickets.groups_at(position);
        let groups = frame.groups().filter(|group| own.contains(&group.0));
        groups.map(|group| Receipt::of_group(self.id, Some(group))).collect()
    }
}

impl QueueState {
    /// A flush answers for the rows that are not settled, for the losses that nobody has been told
    /// of, and for those that its caller is owed.
    #[inline(always)]
    pub(super) fn flush_receipt(&mut self, queue: u64, caller: Option<Caller>) -> Receipt {
        let settled = self.tickets.settled();
        let unreported = self.losses.oldest_unreported(settled);
        let owed = caller.map(|caller| self.callers.first_owed(caller, &self.losses));
        let (owed, counts_rollbacks) = owed.unwrap_or_default();
        let start = owed.map_or(unreported, |owed| owed.min(unreported));
        self.receipts_end = self.tickets.tail;
        let origin = Origin::Flush { caller, counts_rollbacks, frames_end: self.tail };
        Receipt { queue, end: self.tickets.tail, start, origin }
    }

    /// What a wait for `receipt` says, or `None` while its rows are not settled.
    fn answer(&mut self, receipt: Receipt) -> Option<Result<(), Error>> {
        let Receipt { start, end, origin, .. } = receipt;
        if !self.is_settled(receipt) {
            return None;
        }
        let Origin::Flush { caller, counts_rollbacks, .. } = origin else {
            let answer = self.losses.answer(start..end, true);
            if origin == Origin::Store && answer.is_err() {
                self.losses.report_store(start, self.receipts_end <= start);
            }
            return Some(answer);
        };
        self.losses.report_until(end);
        if let Some(caller) = caller {
            self.callers.handle_answered(caller, end);
        }
        let advice = (caller.is_some() && !self.transaction.is_on()).then_some(USE_STORE);
        Some(self.losses.answer(start..end, counts_rollbacks).map_err(|loss| loss.advising(advice)))
    }

    /// A group has one fate, so once that is known it need not wait for the rows before it.
    fn is_settled(&self, Receipt { start, end, origin, .. }: Receipt) -> bool {
        let is_group = !matches!(origin, Origin::Flush { .. });
        end <= self.tickets.settled()
            || (is_group && (self.losses.has(start) || self.tickets.has_arrived_early(start)))
    }

    pub(super) fn lose(&mut self, tickets: Range<u64>, rows: u64, fate: Fate) {
        if !tickets.is_empty() {
            self.waiters.notify(Topic::Tickets(tickets.start + 1)..=Topic::Tickets(tickets.end));
            self.losses.record(tickets, rows, fate, self.tickets.settled());
        }
    }

    /// Rows count under their groups where those are known, and otherwise under their flush.
    fn lose_extent(&mut self, extent: &Extent, mut rows: u64, fate: Fate) {
        for (groups, their_rows) in self.groups_in(extent) {
            self.lose(groups, their_rows, fate);
            rows -= their_rows.min(rows);
        }
        if rows > 0 {
            let flush = self.tickets.flush_before(extent.positions().end);
            self.lose(flush..flush + 1, rows, fate);
        }
    }

    /// The tickets of its groups in runs, each with its rows if those are known.
    fn groups_in(&self, extent: &Extent) -> Vec<(Range<u64>, u64)> {
        let Extent::Piece { position, frame } = extent else {
            let Range { start, end } = extent.positions();
            let end = self.tickets.first_at(end).min(self.tickets.flush_before(end));
            return vec![(self.tickets.first_at(start)..end, 0)];
        };
        let own = self.tickets.groups_at(*position);
        let runs = Vec::from_iter(frame.runs().iter().filter(|run| own.contains(&run.group.0)));
        let neighbours = runs.chunk_by(|a, b| b.group <= a.group.next()).map(|runs| {
            let tickets = runs[0].group.0..runs[runs.len() - 1].group.0 + 1;
            (tickets, runs.iter().map(|run| u64::from(run.rows)).sum())
        });
        neighbours.collect()
    }

    /// What the callers have yet to do for a group, if anything.
    fn missing_step(&self, group: Receipt) -> Option<&'static str> {
        let is_uncommitted = match self.transaction.first_ticket() {
            Some(first) => group.start >= first,
            None => self.transaction.is_on() && group.start >= self.tickets.tail,
        };
        if group.origin != Origin::Group || self.is_settled(group) {
            None
        } else if group.start > self.transit.accepted {
            Some("the group has not been flushed")
        } else {
            is_uncommitted.then_some("the group's transaction has not been committed")
        }
    }

    fn unconfirmed(&self, receipt: Receipt) -> Error {
        let (rows, cause) = (self.rows_queued(), self.delay());
        let (kind, step) = if self.delivery() == State::Closed {
            let step = "the sender closed before the group was confirmed";
            (ErrorKind::Closed, (receipt.origin == Origin::Group).then_some(step))
        } else {
            (cause.kind(), self.missing_step(receipt))
        };
        let step = step.map(|step| format!("{step}; ")).unwrap_or_default();
        let wrap = |cause: &str| format!("{step}{} unconfirmed: {cause}", Rows(rows));
        cause.restated(kind, wrap).counting(rows)
    }
}
