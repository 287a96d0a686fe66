//! What the model server does, whatever the transport.

use std::cell::RefCell;
use std::time::Duration;

use qwp_protocol::Status;

use super::model::{Account, Model, Row, cells};
use super::plan::{Reaction, TABLES, pick};
use crate::config::Transport;
use crate::error::{Error, ErrorKind};
use crate::session::{Answer, Cause, Connection, Failure, Probe, ProbeEnd, Session};

/// A real link with a model server at its other end. Times count from the start of the run.
pub trait SimulatedLink {
    fn connection(&self) -> Connection;
    fn drive(
        &mut self,
        session: &mut Session,
        model: &RefCell<Model>,
        now: Duration,
    ) -> Result<(), Failure>;
    fn deadline(&self) -> Option<Duration>;
}

pub fn fault() -> Error {
    Error::new(ErrorKind::Connection, "a simulated fault")
}

pub fn http_code(status: Status) -> u16 {
    match status {
        Status::SCHEMA_MISMATCH | Status::PARSE_ERROR => 400,
        Status::SECURITY_ERROR => 403,
        _ => 500,
    }
}

pub fn reaction_of_chance(Model { plan, is_calm, .. }: &mut Model) -> Option<Reaction> {
    (!*is_calm && plan.one_in(plan.fault_odds)).then(|| {
        let status = Status(pick(&mut plan.random, [0x03, 0x06, 0x08, 0x09, 0x0C, 0x0D, 0x7F]));
        let mishaps = [Reaction::Refuse(status), Reaction::Garbage, Reaction::HangUp];
        match plan.mishap(2) {
            true => pick(&mut plan.random, mishaps),
            false if plan.one_in(8) => Reaction::Silence,
            false => Reaction::Drop,
        }
    })
}

/// What the rows with these `ids` meet, if not a commit.
pub fn reaction_to(ids: &[usize], model: &Model, now: Duration) -> Option<Reaction> {
    let plan = &model.plan;
    if plan.outage.contains(&now) && !ids.is_empty() {
        return Some(plan.outage_reaction);
    }
    let is_poisoned = ids.iter().any(|&id| model.rows[id].is_bad);
    let stays_bad = plan.can_set_aside() && plan.can_convict();
    (is_poisoned && (!model.is_calm || stays_bad)).then_some(plan.poison)
}

pub fn answer(probe: &Probe, model: &mut Model, now: Duration) -> Answer {
    let is_up = model.is_calm || !model.plan.one_in(model.plan.fault_odds);
    if !is_up || !model.plan.takes_probes {
        return Answer::failed();
    }
    let chance = reaction_of_chance(model);
    let frames = Vec::from_iter(probe.control.iter().chain(&probe.frames));
    let chance_at = model.plan.random.usize(..frames.len());

    for (passed, frame) in frames.iter().enumerate() {
        let blocks = Vec::from_iter(frame.blocks().map(Result::unwrap));
        let ids = Vec::from_iter(blocks.iter().flat_map(cells).map(|(id, _)| id));
        let Row { unit, table, account, .. } = model.rows[ids[0]];
        assert!(ids.iter().all(|&id| model.rows[id].unit == unit), "not one row or group: {ids:?}");
        if passed == 0 && probe.control.is_some() {
            let next = Vec::from_iter(probe.frames[0].tables());
            assert_eq!(next, [(TABLES[table], 1)], "the control is of another table");
        } else {
            assert_eq!(account, Account::Open, "{ids:?} are settled");
        }

        match chance.filter(|_| passed == chance_at).or_else(|| reaction_to(&ids, model, now)) {
            None => {}
            Some(Reaction::Refuse(status)) => {
                model.note_refusal(&ids);
                // In the words of the first connection, since the quarantine compares them.
                let words = match model.plan.settings.transport {
                    Transport::Http => format!("HTTP {}: no", http_code(status)),
                    _ => format!("{status}: no"),
                };
                let error = Error::new(ErrorKind::Connection, words);
                let end = ProbeEnd::Refused(Cause::Server(status), error);
                return Answer { passed, end, bytes_sent: 0 };
            }
            Some(Reaction::HangUp | Reaction::Garbage)
                if model.plan.settings.transport != Transport::Http =>
            {
                let passed = passed.min(probe.control.iter().len());
                return Answer { passed, end: ProbeEnd::Unplaced(fault()), bytes_sent: 0 };
            }
            Some(_) => return Answer::failed(),
        }
    }
    Answer { passed: frames.len(), end: ProbeEnd::Complete, bytes_sent: 0 }
}
