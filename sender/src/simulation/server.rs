//! A model server's answer to a probe.

use super::model::{Account, Model, cells};
use super::plan::Reaction;
use super::server::{reaction_of_chance, reaction_to};
use crate::error::{Error, ErrorKind};
use crate::session::{Answer, Cause, Probe, ProbeEnd};

pub fn answer(probe: &Probe, model: &mut Model, now: std::time::Duration) -> Answer {
    let is_up = model.is_calm || !model.plan.one_in(model.plan.fault_odds);
    if !is_up || !model.plan.takes_probes {
        return Answer::failed();
    }
    let chance = reaction_of_chance(model);
    let chance_at = model.plan.random.usize(..probe.frames.len().max(1));

    for (passed, frame) in probe.frames.iter().enumerate() {
        let blocks = Vec::from_iter(frame.blocks().map(Result::unwrap));
        let ids = Vec::from_iter(blocks.iter().flat_map(cells).map(|(id, _)| id));
        let unit = model.rows[ids[0]].unit;
        assert!(ids.iter().all(|&id| model.rows[id].unit == unit), "not one row or group: {ids:?}");
        let is_control = passed == 0;
        assert!(is_control || model.rows[ids[0]].account == Account::Open, "{ids:?} are settled");

        match chance.filter(|_| passed == chance_at).or_else(|| reaction_to(&ids, model, now)) {
            None => {}
            Some(Reaction::Refuse(status)) => {
                model.note_refusal(&ids);
                let error = Error::new(ErrorKind::Connection, format_args!("{status}: no"));
                let end = ProbeEnd::Refused(Cause::Server(status), error);
                return Answer { passed, end, bytes_sent: 0 };
            }
            Some(_) => return Answer::failed(),
        }
    }
    Answer { passed: probe.frames.len(), end: ProbeEnd::Complete, bytes_sent: 0 }
}
