//! Keeps the pending counts exact. They change only when a table buffer reports to its owner.

use std::time::Instant;

use crate::status::Pending;

/// What is about to happen to a table buffer.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Change {
    Committed {
        added: Pending,
        first: bool,
    },
    /// An open row releases nothing, since it was never counted. A group releases its rows.
    RolledBack {
        released: Pending,
        last: bool,
    },
    Cleared(Pending),
    Flushed(Pending),
}

/// Hears of every change to a table buffer, before the buffer releases anything.
pub(crate) trait Owner {
    fn handle(&mut self, table: usize, change: Change);
}

/// The sum over a set's tables.
#[derive(Debug)]
pub(crate) struct Ledger {
    pub pending: Pending,
    /// The tables with pending rows, oldest first, and when each got its first.
    waiting: Vec<(usize, Option<Instant>)>,
    tracks_age: bool,
}

impl Ledger {
    pub fn new(tracks_age: bool) -> Self {
        Self { pending: Pending::default(), waiting: Vec::new(), tracks_age }
    }

    /// When the oldest pending row was committed.
    pub fn oldest(&self) -> Option<Instant> {
        self.waiting.first()?.1
    }

    /// The tables with pending rows, in the order of their first.
    pub fn waiting_tables(&self) -> impl ExactSizeIterator<Item = usize> {
        self.waiting.iter().map(|&(table, _)| table)
    }

    /// The table whose first pending row came last.
    pub fn newest_table(&self) -> Option<usize> {
        self.waiting.last().map(|&(table, _)| table)
    }

    /// Notes that a table has moved in its set.
    pub fn renumber(&mut self, from: usize, to: usize) {
        if let Some((table, _)) = self.waiting.iter_mut().rfind(|(table, _)| *table == from) {
            *table = to;
        }
    }

    /// Gives the pending rows the age of those that they were made from.
    pub fn backdate(&mut self, oldest: Option<Instant>) {
        self.waiting.iter_mut().for_each(|(_, since)| *since = oldest);
    }

    pub fn shrink_to_fit(&mut self) {
        self.waiting.shrink_to_fit();
    }

    #[cold]
    fn enlist(&mut self, table: usize) {
        /// Further tables count as no younger than the last of these. That shows only if all of these
        /// are cleared, and rows in many tables would otherwise read the clock for each.
        const MOST_READINGS: usize = 8;
        let since = match self.waiting.get(MOST_READINGS - 1) {
            Some(&(_, since)) => since,
            None => self.tracks_age.then(Instant::now),
        };
        self.waiting.push((table, since));
    }

    /// `last` says that the table has no other pending rows.
    #[inline]
    fn release(&mut self, table: usize, released: Pending, last: bool) {
        self.pending.rows -= released.rows;
        self.pending.bytes -= released.bytes;
        if last
            && released.rows > 0
            && self.waiting.pop_if(|(newest, _)| *newest == table).is_none()
            && let Some(index) = self.waiting.iter().rposition(|&(waiting, _)| waiting == table)
        {
            self.waiting.remove(index);
        }
    }
}

impl Owner for Ledger {
    #[inline(always)]
    fn handle(&mut self, table: usize, change: Change) {
        match change {
            Change::Committed { added, first } => {
                self.pending += added;
                if first {
                    self.enlist(table);
                }
            }
            Change::RolledBack { released, last } => self.release(table, released, last),
            Change::Cleared(released) | Change::Flushed(released) => {
                self.release(table, released, true)
            }
        }
    }
}
