//! Which threads and tasks of a shared sender have rows that they have had no answer for.
//!
//! One caller's flush takes the rows of all. Its wait may then be the first to hear of a loss, and
//! the others who wrote those rows must hear of it too.

use std::collections::HashMap;
use std::ops::Range;

use foldhash::fast::RandomState;

use super::losses::Losses;
use crate::sync::Caller;

/// A service may start a task for each request and never wait, so at this many some are dropped.
const MAX_CALLERS: usize = 1 << 16;

/// Threads and tasks are numbered apart, so each have a list of their own.
#[derive(Debug, Default)]
pub(super) struct Callers([List; 2]);

#[derive(Debug, Default)]
struct List {
    by_number: HashMap<u64, Unanswered, RandomState>,
    /// The highest number that was dropped while it was owed an answer, and all that such callers
    /// were owed. An older caller without an entry may be one of them, and so inherits that.
    dropped: Option<(u64, Unanswered)>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Unanswered {
    /// From its first row without an answer to its last.
    pub tickets: Range<u64>,
    /// The end of the latest rollback by another caller that took rows of its own.
    rolled_back: u64,
}

impl Unanswered {
    pub fn was_rolled_back(&self) -> bool {
        self.rolled_back > self.tickets.start
    }

    fn add(&mut self, tickets: &Range<u64>) {
        if self.tickets.is_empty() {
            self.tickets = tickets.clone();
        } else if !tickets.is_empty() {
            self.tickets = self.tickets.start.min(tickets.start)..self.tickets.end.max(tickets.end);
        }
    }
}

impl Callers {
    /// The entry of `caller`, which is made if need be.
    fn entry(&mut self, caller: Caller) -> &mut Unanswered {
        let (list, number) = self.list_of(caller);
        let inherited = list.inherited_by(number);
        list.by_number.entry(number).or_insert(inherited)
    }

    fn list_of(&mut self, caller: Caller) -> (&mut List, u64) {
        match caller {
            Caller::Thread(number) => (&mut self.0[0], number),
            Caller::Task(number) => (&mut self.0[1], number),
        }
    }

    pub fn get(&mut self, caller: Caller) -> Unanswered {
        self.entry(caller).clone()
    }

    pub fn handle_written(&mut self, writers: &[Caller], tickets: &Range<u64>) {
        writers.iter().for_each(|&writer| self.entry(writer).add(tickets));
    }

    /// Notes that `caller` has had its answer for the tickets below `end`.
    pub fn handle_answered(&mut self, caller: Caller, end: u64) {
        let tickets = &mut self.entry(caller).tickets;
        tickets.start = tickets.start.max(end);
    }

    /// Notes that `caller` has rolled back `tickets`, which are the newest.
    pub fn handle_rollback(&mut self, caller: Caller, tickets: &Range<u64>) {
        let own = self.get(caller);
        for List { by_number, dropped } in &mut self.0 {
            let entries = by_number.values_mut().chain(dropped.as_mut().map(|(_, owed)| owed));
            for entry in entries.filter(|entry| entry.tickets.end > tickets.start) {
                entry.rolled_back = tickets.end;
            }
        }
        *self.entry(caller) = own;
    }

    /// Keeps the lists within their bound. The tickets below `settled` are settled.
    #[inline]
    pub fn prune(&mut self, losses: &Losses, settled: u64) {
        for list in self.0.iter_mut().filter(|list| list.by_number.len() >= MAX_CALLERS) {
            list.prune(losses, settled);
        }
    }
}

impl List {
    fn inherited_by(&self, number: u64) -> Unanswered {
        match &self.dropped {
            Some((highest, owed)) if number <= *highest => owed.clone(),
            _ => Unanswered::default(),
        }
    }

    /// Drops the callers who are owed nothing, and then the oldest until half the room is free.
    #[cold]
    fn prune(&mut self, losses: &Losses, settled: u64) {
        let is_owed = |Unanswered { tickets, .. }: &Unanswered| {
            tickets.end > settled || losses.first_in(tickets.clone()).is_some()
        };
        self.dropped.take_if(|(_, owed)| !is_owed(owed));
        let highest = self.dropped.as_ref().map_or(0, |(highest, _)| *highest);
        self.by_number.retain(|&number, entry| number <= highest || is_owed(entry));

        let mut numbers = Vec::from_iter(self.by_number.keys().copied());
        numbers.sort_unstable();
        for &number in &numbers[..numbers.len().saturating_sub(MAX_CALLERS / 2)] {
            let Some(entry) = self.by_number.remove(&number) else { continue };
            let (highest, owed) = self.dropped.get_or_insert_default();
            *highest = number.max(*highest);
            owed.add(&entry.tickets);
            owed.rolled_back = owed.rolled_back.max(entry.rolled_back);
        }
    }
}
