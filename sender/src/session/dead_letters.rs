//! Settles the rows that will never be sent again: dead letters, discards and losses.

use super::Session;
use super::window::{Fate, Standing};
use crate::error::{Error, ErrorKind, Rows};
use crate::frame::Frame;
use crate::status::{DeadLetter, EventKind};

impl Session {
    /// Marks a waiting part, with all of its transaction, as never to be sent again.
    pub(super) fn condemn(&mut self, index: usize, fate: Fate) {
        let unit = self.window.unit_of(index);
        if unit.end == self.window.waiting.len()
            && self.window.waiting[unit.end - 1].frame.role.defers()
        {
            self.intake.doom_rest_of_transaction(fate.clone());
        }
        for part in self.window.waiting.range_mut(unit) {
            part.fate = Some(fate.clone());
            if part.standing == Standing::Stalling {
                self.stall = None;
            }
        }
    }

    /// Settles the parts that are condemned, or halts if the dead letters will not take them.
    pub(super) fn bury(&mut self) {
        let mut index = 0;
        while let Some(part) = self.window.waiting.get(index) {
            let (position, frame) = (part.position, part.frame.clone());
            match part.fate.clone() {
                None => {
                    index += 1;
                    continue;
                }
                Some(Fate::DeadLetter { cause, tried }) if frame.rows() > 0 => {
                    let tried = tried && part.was_sent;
                    if let Err(error) = self.set_aside(position, frame, cause, tried) {
                        return self.halt(error, Some(self.window.in_flight() + index));
                    }
                }
                Some(_) => self.progress.stats.rows_discarded += frame.rows(),
            }
            self.window.remove(index);
        }
    }

    fn set_aside(
        &mut self,
        position: u64,
        frame: Frame,
        cause: Error,
        tried: bool,
    ) -> Result<(), Error> {
        let (rows, bytes) = (frame.rows(), frame.body().len() as u64);
        self.outbox.keep(DeadLetter { frame, reason: cause.to_string(), tried })?;
        self.progress.stats.bytes_set_aside += bytes;
        self.lose(position, rows, cause);
        Ok(())
    }

    pub(super) fn lose(&mut self, position: u64, rows: u64, cause: Error) {
        self.progress.stats.rows_set_aside += rows;
        self.outbox.lose(position, cause.clone().counting(rows));
        let told = cause
            .restated(ErrorKind::SetAside, |cause| format!("set aside {}: {cause}", Rows(rows)));
        self.report(EventKind::SetAside, Some(told.counting(rows)));
    }
}
