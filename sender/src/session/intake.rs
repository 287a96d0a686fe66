//! Takes frames from the queue and readies them for the link.

use std::time::Instant;

use super::window::{Fate, Standing};
use super::{Failure, Phase, Session};
use crate::error::{Error, ErrorKind};
use crate::frame::{Frame, Role};
use crate::status::EventKind;
use crate::store::Stored;

/// The most frames to cut or set aside in one poll, so that a long run of them starves nothing.
const STEPS_PER_POLL: usize = 64;
/// What a message spends on defining one symbol, beside its text and the frame's overhead.
const SYMBOL_OVERHEAD: usize = 4;

#[derive(Debug, Default)]
pub(super) struct Intake {
    /// Nothing is taken before this time.
    pub resume_at: Option<Instant>,
    /// Why the queue could not be read, and how often in a row.
    pub fault: Option<Error>,
    faults: u32,
    /// Since when a symbol has been too large for every host tried.
    pub oversized_since: Option<Instant>,
    transaction: Transaction,
    /// What is at the next position, fetched but not yet taken.
    held_back: Option<Stored>,
}

/// The transaction that the last frame taken left open.
#[derive(Debug, Default)]
enum Transaction {
    #[default]
    None,
    Sound,
    Doomed(Fate),
}

impl Intake {
    pub fn doom_rest_of_transaction(&mut self, fate: Fate) {
        self.transaction = Transaction::Doomed(fate);
    }
}

impl Session {
    /// The next frame to send, which is then in flight. It has at most `max_rows` rows.
    pub fn poll_frame(&mut self, now: Instant, max_rows: u64) -> Option<Frame> {
        self.peek_frame(now, max_rows).inspect(|frame| self.send_peeked(frame.rows()))
    }

    /// The frame that [`Self::poll_frame`] would give, without putting it in flight.
    pub fn peek_frame(&mut self, now: Instant, max_rows: u64) -> Option<Frame> {
        self.intake.resume_at.take_if(|at| *at <= now);
        for _ in 0..STEPS_PER_POLL {
            let Phase::Connected { connection, .. } = self.phase else { return None };
            if !self.window.has_room() {
                return None;
            }
            if self.is_witness_due() {
                self.call_witness(now);
            } else if self.window.waiting.is_empty() {
                self.fetch(now).then_some(())?;
            } else if self.fit_front(connection.cap, max_rows, now) && !self.divert_held_tables(now)
            {
                return self.window.waiting.front().map(|part| part.frame.clone());
            }
        }
        self.intake.resume_at = Some(now);
        None
    }

    /// Puts the first `rows` rows of the frame just peeked at in flight, as a frame of their own.
    pub fn send_peeked(&mut self, rows: u64) {
        self.window.split_at(0, rows);
        if let Some(part) = self.window.send().filter(|part| part.was_sent) {
            self.progress.stats.rows_replayed += part.frame.rows();
            self.progress.stats.bytes_replayed += part.frame.body().len() as u64;
        }
    }

    /// Takes what is at the next position, and says whether there was anything.
    pub(super) fn fetch(&mut self, now: Instant) -> bool {
        if self.intake.resume_at.is_some_and(|at| at > now) {
            return false;
        }
        let held_back = self.intake.held_back.take();
        let fetched =
            held_back.map_or_else(|| self.outbox.fetch(self.window.next), |it| Ok(Some(it)));
        self.intake.fault = fetched.as_ref().err().cloned();
        match fetched {
            Ok(None) => return false,
            Ok(Some(stored)) if self.would_cause_duplicates(&stored) => {
                self.intake.held_back = Some(stored);
                return false;
            }
            Ok(Some(Stored::Frame(frame))) => self.take_frame(frame, now),
            Ok(Some(Stored::Lost { positions, rows, reason })) => {
                self.break_transaction(cut_short(), now);
                // What follows may belong to another transaction, and must not share this one's
                // fate.
                self.intake.transaction = Transaction::None;
                self.lose(self.window.next, rows, Error::new(ErrorKind::Spool, reason));
                self.window.next += positions.max(1);
            }
            Err(error) => {
                self.intake.resume_at =
                    Some(now + self.reconnect_backoff.pause(self.intake.faults, &mut self.random));
                self.intake.faults = self.intake.faults.saturating_add(1);
                self.report(EventKind::SpoolFault, Some(error));
                return false;
            }
        }
        self.intake.faults = 0;
        true
    }

    /// Whether `stored` breaks a transaction, and so the connection, while earlier frames await
    /// their acks. A link that survives refusals has sent none of the request that it is gathering.
    fn would_cause_duplicates(&self, stored: &Stored) -> bool {
        let Phase::Connected { connection, .. } = self.phase else { return false };
        matches!(self.intake.transaction, Transaction::Sound)
            && !matches!(stored, Stored::Frame(frame) if frame.role.continues())
            && !connection.survives_refusal
            && self.window.awaits_ack()
    }

    fn take_frame(&mut self, frame: Frame, now: Instant) {
        let is_abort = frame.role == Role::Abort;
        if !frame.role.continues() {
            self.break_transaction(if is_abort { Fate::Discarded } else { cut_short() }, now);
        }
        let fate = match std::mem::take(&mut self.intake.transaction) {
            _ if is_abort => Some(Fate::Discarded),
            _ if !frame.role.continues() => None,
            Transaction::Sound => None,
            Transaction::Doomed(fate) => Some(fate),
            Transaction::None => Some(cut_short()),
        };
        if frame.role.defers() {
            self.intake.transaction = fate.clone().map_or(Transaction::Sound, Transaction::Doomed);
        }
        let is_doomed = fate.is_some();
        self.window.admit(frame, fate);
        if is_abort || (is_doomed && self.is_connected()) {
            self.bury();
        }
    }

    /// Sets aside the open transaction, if any, since its end will never come. The next frame
    /// would otherwise commit the part that there is.
    fn break_transaction(&mut self, fate: Fate, now: Instant) {
        if !matches!(self.intake.transaction, Transaction::Sound) {
            return;
        }
        // Only a new connection makes the server forget the frames that it already has.
        self.start_over(now);
        self.intake.doom_rest_of_transaction(fate.clone());
        if self.window.waiting.back().is_some_and(|last| last.frame.role.defers()) {
            self.condemn(self.window.waiting.len() - 1, fate);
            self.bury();
        }
    }

    /// Says whether the first waiting part fits, or takes one step towards that.
    fn fit_front(&mut self, cap: usize, max_rows: u64, now: Instant) -> bool {
        let front = &mut self.window.waiting[0].frame;
        let symbol_size =
            |frame: &Frame| frame.epoch().read().longest() + Frame::OVERHEAD + SYMBOL_OVERHEAD;
        // The frame may well not use the symbol that is too long.
        if symbol_size(front) > cap
            && let Ok(detached) = front.detached()
        {
            *front = detached;
        }
        let (rows, symbol_size) = (front.rows(), symbol_size(front));
        let size = symbol_size.max(front.body().len() + Frame::OVERHEAD);
        if rows == 0 || (size <= cap && rows <= max_rows.max(1)) {
            return true;
        }
        if !self.window.split_at(0, rows / 2) {
            self.refuse_oversized(size, cap, symbol_size > cap, now);
        }
        false
    }

    fn refuse_oversized(&mut self, size: usize, cap: usize, is_symbol: bool, now: Instant) {
        let cause =
            format_args!("a queued row takes {size} bytes, and the server's limit is now {cap}");
        let error = Error::new(ErrorKind::Refused, cause);
        let since = *self.intake.oversized_since.get_or_insert(now);
        if is_symbol && self.addresses.len() > 1 && now < since + self.retry.oversized_symbol_window
        {
            return self.handle_failure(Failure::Broken(error), now);
        }
        self.progress.stats.failures.data += 1;
        let front = &self.window.waiting[0].frame;
        let (role, cause) = (front.role, super::refusal::naming_table(error, front));
        let mut index = self.window.in_flight();
        if !self.has_dead_letters {
            return self.halt(cause, Some(index));
        }
        match role.continues() {
            true => self.start_over(now),
            false => index = 0,
        }
        self.condemn(index, Fate::DeadLetter { cause, tried: false });
        self.bury();
    }

    /// Keeps the tables that are held off from going out with the first waiting part. Says
    /// whether that changed anything.
    fn divert_held_tables(&mut self, now: Instant) -> bool {
        let front = &self.window.waiting[0];
        if front.frame.role != Role::Loose || front.standing == Standing::Probe {
            return false;
        }
        let Some(table) = self.holds.first_held(&front.frame) else { return false };
        self.window.split_tables(0, |other| other == table);
        match self.holds.cause_unless_probe_is_due(
            &table,
            now,
            self.reconnect_backoff,
            &mut self.random,
        ) {
            Some(cause) => {
                self.condemn(0, Fate::DeadLetter { cause, tried: false });
                self.bury();
            }
            None => {
                self.window.split_at(0, 1);
                let probe = &mut self.window.waiting[0];
                self.stall.take_if(|_| probe.standing == Standing::Stalling);
                (probe.standing, probe.is_gate) = (Standing::Probe, true);
            }
        }
        true
    }
}

fn cut_short() -> Fate {
    let cause = Error::new(ErrorKind::Spool, "a crash or damage cut their transaction short");
    Fate::DeadLetter { cause, tried: false }
}
