//! What follows a refusal, and the search for the guilty rows.

use std::collections::BTreeSet;
use std::time::Instant;

use qwp_protocol::Status;

use super::failure::Remedy;
use super::window::{Fate, Standing};
use super::{Failure, Phase, Refusal, Session};
use crate::error::{Error, ErrorKind};
use crate::frame::{Frame, Role};
use crate::status::EventKind;

/// Each refusal costs a connection, so this many are all that one frame may cause.
const REFUSALS_PER_FRAME: u32 = 32;

impl Session {
    /// Puts the frames in flight back to be sent again, with none to blame.
    #[cfg_attr(
        not(feature = "http"),
        expect(dead_code, reason = "only HTTP can go on after a refusal")
    )]
    pub fn handle_withdrawn(&mut self) {
        self.window.rewind();
    }

    pub(super) fn handle_refusal(&mut self, refusal: Refusal, now: Instant) {
        let Refusal { status, error, frame, row } = refusal;
        let remedy = Remedy::of(status, &self.retry.policies, self.has_dead_letters);
        let culprit = frame.filter(|&index| index < self.window.in_flight());
        let blames_nothing = culprit.is_none() && status != Status::SECURITY_ERROR;
        if blames_nothing || status == Status::NOT_WRITABLE {
            return self.handle_failure(Failure::Broken(error), now);
        }

        let failures = &mut self.progress.stats.failures;
        let (count, kind) = match status {
            Status::SECURITY_ERROR => (&mut failures.not_allowed, ErrorKind::NotAllowed),
            Status::SCHEMA_MISMATCH | Status::PARSE_ERROR => {
                (&mut failures.data, ErrorKind::Refused)
            }
            _ => (&mut failures.transient, ErrorKind::Refused),
        };
        *count += 1;
        let error = self.about_host("refused by", error.restated(kind, str::to_owned));
        let Some(index) = culprit else { return self.halt(error, None) };

        self.window.rewind();
        let index = self.isolate(index, row);
        let error = naming_table(error, &self.window.waiting[index].frame);
        self.report(EventKind::Refused, Some(error.clone()));
        self.progress.cause = Some(error.clone());
        match remedy {
            Remedy::Halt => self.halt(error, Some(index)),
            Remedy::Retry { elsewhere, may_convict }
                if !self.counts_against_data(index, may_convict) =>
            {
                match elsewhere {
                    true => self.move_on(error.clone(), now),
                    false => self.start_over(now),
                }
                self.strike(index, error, may_convict, now);
            }
            Remedy::Retry { .. } | Remedy::SetAside => self.narrow(index, error, now),
        }
    }

    /// Holds a failure that names no frame against the oldest in flight. That one then goes alone,
    /// so that the next failure leaves no doubt.
    pub(super) fn blame_oldest(&mut self, error: Error, now: Instant) {
        self.window.rewind();
        self.window.waiting[0].is_gate = true;
        let may_convict = matches!(
            Remedy::of(Status::INTERNAL_ERROR, &self.retry.policies, self.has_dead_letters),
            Remedy::SetAside | Remedy::Retry { may_convict: true, .. }
        );
        if self.counts_against_data(0, may_convict) {
            self.start_over(now);
            self.narrow(0, naming_table(error, &self.window.waiting[0].frame), now);
        } else {
            self.move_on(error.clone(), now);
            self.strike(0, error, may_convict, now);
        }
    }

    /// Makes the row that the server names a part of its own, and returns that part's index.
    fn isolate(&mut self, mut index: usize, row: Option<u64>) -> usize {
        if let Some(row) = row.filter(|_| self.window.waiting[index].frame.role == Role::Loose) {
            index += usize::from(self.window.split_at(index, row));
            self.window.split_at(index, 1);
        }
        // Whatever came before is innocent, and must not share a request with the culprit again.
        if let Some(before) = self.window.unit_of(index).start.checked_sub(1) {
            self.window.waiting[before].is_gate = true;
        }
        index
    }

    /// Halves a part whose data is at fault, by table and then by row, or else sets it aside.
    pub(super) fn narrow(&mut self, index: usize, cause: Error, now: Instant) {
        if !matches!(self.phase, Phase::Connected { connection, .. } if connection.survives_refusal)
        {
            self.start_over(now);
        }
        let part = &mut self.window.waiting[index];
        part.is_gate = true;
        if part.standing == Standing::Stalling {
            (part.standing, self.stall) = (Standing::Ordinary, None);
        }
        let part = part.clone();
        let tables =
            Vec::from_iter(part.frame.tables().map(|(table, _)| table).collect::<BTreeSet<_>>());
        if let [table] = tables[..] {
            self.holds.note_refused(table, now);
        }

        // Each unsettled part can be refused once more, so those refusals are counted in advance.
        let can_afford_split = self.window.open_mut(part.position).is_some_and(|open| {
            open.refusals += 1;
            open.refusals + open.parts < REFUSALS_PER_FRAME
        });
        let is_split = can_afford_split
            && part.frame.role == Role::Loose
            && match tables.len() {
                0 | 1 => self.window.split_at(index, part.frame.rows() / 2),
                count => self.window.split_tables(index, |table| table < tables[count / 2]),
            };
        if is_split {
            return;
        }

        self.condemn(index, Fate::DeadLetter { cause: cause.clone(), tried: true });
        if let [table] = tables[..]
            && !self.has_more_of(table, index)
        {
            let is_conviction = part.standing == Standing::Convicted;
            let first_probe = now + self.reconnect_backoff.initial;
            self.holds.note_frame_refused(table, is_conviction, cause, first_probe);
        }
        self.bury();
    }

    /// Whether the parts behind `index` that come from the same frame have rows of `table`.
    fn has_more_of(&self, table: &str, index: usize) -> bool {
        let position = self.window.waiting[index].position;
        let mut siblings =
            self.window.waiting.range(index + 1..).take_while(|part| part.position == position);
        siblings.any(|part| part.frame.tables().any(|(other, _)| other == table))
    }
}

/// Adds the frame's table to an error, if it has just one.
pub(super) fn naming_table(error: Error, frame: &Frame) -> Error {
    let mut tables = frame.tables().map(|(table, _)| table);
    match tables.next() {
        Some(first) if error.table().is_none() && tables.all(|table| table == first) => {
            error.in_table(first)
        }
        _ => error,
    }
}
