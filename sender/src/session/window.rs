//! The frames that the session has taken from the queue and not yet settled.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use crate::error::Error;
use crate::frame::Frame;

/// Enough to fill a long, fast link, and a bound on what a spool's backlog takes in memory.
const MAX_BYTES_IN_FLIGHT: u64 = 16 << 20;

/// A queued frame, or a piece of one.
#[derive(Debug, Clone)]
pub(super) struct Part {
    pub position: u64,
    /// The rows of its frame that come before it.
    pub offset: u64,
    pub frame: Frame,
    pub was_sent: bool,
    /// Nothing may follow it on the link until it is settled, since it is likely to be refused.
    pub is_gate: bool,
    pub standing: Standing,
    /// How often it has been refused for a cause that may pass, and since when.
    pub strikes: Option<(u32, Instant)>,
    /// Set once it is never to be sent again.
    pub fate: Option<Fate>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Ordinary,
    /// It has used up its retries.
    Stalling,
    /// It overtakes a stalling part, to show whether the server takes any rows.
    Witness,
    /// It went on failing while other rows passed, so any refusal now counts against its data.
    Convicted,
    /// It shows whether a table that is held off is still refused.
    Probe,
}

#[derive(Debug, Clone)]
pub(super) enum Fate {
    DeadLetter { cause: Error, tried: bool },
    Discarded,
}

/// A position that has unsettled parts.
#[derive(Debug)]
pub(super) struct Open {
    position: u64,
    pub parts: u32,
    /// How often its parts have been refused in the search for the guilty rows.
    pub refusals: u32,
}

#[derive(Debug)]
pub(super) struct Window {
    /// The next position to take from the queue.
    pub next: u64,
    /// To be sent, in this order.
    pub waiting: VecDeque<Part>,
    /// Sent on this connection, each with its weight.
    in_flight: VecDeque<(Part, u64)>,
    weight: u64,
    open: VecDeque<Open>,
}

impl Window {
    pub fn new(mark: u64) -> Self {
        Self {
            next: mark,
            waiting: VecDeque::new(),
            in_flight: VecDeque::new(),
            weight: 0,
            open: VecDeque::new(),
        }
    }

    /// Everything before this position is settled. It is derived, so it cannot pass a hole.
    pub fn mark(&self) -> u64 {
        self.open.front().map_or(self.next, |open| open.position)
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    /// Whether any part in flight commits, and so will be answered.
    pub fn awaits_ack(&self) -> bool {
        self.in_flight.iter().any(|(part, _)| !part.frame.role.defers())
    }

    /// Takes in the frame at the next position.
    pub fn admit(&mut self, frame: Frame, fate: Option<Fate>) {
        let position = self.next;
        self.next += 1;
        self.open.push_back(Open { position, parts: 1, refusals: 0 });
        let standing = Standing::Ordinary;
        self.waiting.push_back(Part {
            position,
            offset: 0,
            frame,
            was_sent: false,
            is_gate: false,
            standing,
            strikes: None,
            fate,
        });
    }

    /// A deferred frame gets no ack, so the rest of its transaction must always be let through.
    pub fn has_room(&self) -> bool {
        self.in_flight.back().is_none_or(|(last, _)| {
            last.frame.role.defers() || (!last.is_gate && self.weight < MAX_BYTES_IN_FLIGHT)
        })
    }

    /// Moves the first waiting part into flight, and returns it as it was.
    pub fn send(&mut self) -> Option<Part> {
        let part = self.waiting.pop_front()?;
        let epoch = part.frame.epoch();
        let shares_epoch =
            self.in_flight.back().is_none_or(|(last, _)| last.frame.epoch().is(epoch));
        let weight =
            part.frame.footprint() + if shares_epoch { 0 } else { epoch.read().text_len() as u64 };
        self.weight += weight;
        // Only the rest of its transaction gets past a gate, and then is the gate.
        let is_gate = part.is_gate || self.in_flight.back().is_some_and(|(last, _)| last.is_gate);
        self.in_flight.push_back((Part { was_sent: true, is_gate, ..part.clone() }, weight));
        Some(part)
    }

    /// Settles the oldest part in flight.
    pub fn confirm(&mut self) -> Option<Part> {
        let (part, weight) = self.in_flight.pop_front()?;
        self.weight -= weight;
        self.settle(part.position);
        Some(part)
    }

    /// Settles a waiting part without sending it.
    pub fn remove(&mut self, index: usize) {
        if let Some(part) = self.waiting.remove(index) {
            self.settle(part.position);
        }
    }

    /// Puts the parts in flight back in front of those that wait.
    pub fn rewind(&mut self) {
        self.weight = 0;
        self.in_flight.drain(..).rev().for_each(|(part, _)| self.waiting.push_front(part));
    }

    /// Replaces a waiting part by its two halves, which inherit all that is known of it.
    pub fn split(&mut self, index: usize, (front, back): (Frame, Frame)) {
        let part = &mut self.waiting[index];
        part.frame = front;
        let back = Part { frame: back, offset: part.offset + part.frame.rows(), ..part.clone() };
        if let Some(open) = self.open_mut(back.position) {
            open.parts += 1;
        }
        self.waiting.insert(index + 1, back);
    }

    /// Cuts a waiting part behind its first `rows` rows, unless that leaves one side empty.
    pub fn split_at(&mut self, index: usize, rows: u64) -> bool {
        let frame = &self.waiting[index].frame;
        let halves = (0 < rows && rows < frame.rows()).then(|| frame.split_at(rows).ok()).flatten();
        halves.map(|halves| self.split(index, halves)).is_some()
    }

    /// Cuts the tables that are `wanted` off the front of a waiting part, if it has others too.
    pub fn split_tables(&mut self, index: usize, wanted: impl Fn(&str) -> bool) -> bool {
        let frame = &self.waiting[index].frame;
        let has = |side| frame.tables().any(|(table, _)| wanted(table) == side);
        let halves = (has(true) && has(false)).then(|| frame.partition(&wanted));
        halves.map(|halves| self.split(index, halves)).is_some()
    }

    /// The waiting parts that stand or fall with the one at `index`: those of its transaction.
    pub fn unit_of(&self, index: usize) -> Range<usize> {
        let role = |index: usize| self.waiting[index].frame.role;
        let is_joined = |&later: &usize| role(later - 1).defers() && role(later).continues();
        let start = (1..=index).rev().take_while(is_joined).count();
        let end = (index + 1..self.waiting.len()).take_while(is_joined).count();
        index - start..index + 1 + end
    }

    /// All the waiting parts, by transaction.
    pub fn units(&self) -> impl Iterator<Item = Range<usize>> {
        let unit_at = |index| (index < self.waiting.len()).then(|| self.unit_of(index));
        std::iter::successors(unit_at(0), move |unit| unit_at(unit.end))
    }

    pub fn open_mut(&mut self, position: u64) -> Option<&mut Open> {
        let index = self.open.binary_search_by_key(&position, |open| open.position).ok()?;
        self.open.get_mut(index)
    }

    fn settle(&mut self, position: u64) {
        if let Some(open) = self.open_mut(position) {
            open.parts -= 1;
        }
        while self.open.front().is_some_and(|open| open.parts == 0) {
            self.open.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::Role;

    #[test]
    fn a_gate_lets_the_rest_of_its_transaction_through_and_nothing_else() {
        let mut window = Window::new(0);
        for role in [Role::First, Role::Middle, Role::Last, Role::Whole] {
            let mut frame = Frame::default();
            frame.role = role;
            window.admit(frame, None);
        }
        window.waiting[0].is_gate = true;
        while window.has_room() && window.send().is_some() {}
        assert_eq!(window.in_flight(), 3);
    }
}
