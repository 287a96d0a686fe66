//! The tickets whose rows will never arrive. All other settled tickets are stored.

use std::collections::VecDeque;
use std::ops::Range;

use crate::error::{Error, ErrorKind, Rows};

/// They take 24 MiB. Receipts from before them are `Forgotten`.
const MAX_LOSSES: usize = 1 << 20;
/// A cause takes some hundred bytes, so older losses keep only their fate and their count.
const MAX_CAUSES: usize = 1 << 14;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    SetAside,
    /// Dropped by `discard`.
    Discarded,
    /// Taken back by `clear` or `rollback`.
    RolledBack,
}

/// Whether a flush still has to report a loss.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Told {
    No,
    /// It was the caller's wish or a `store` has reported it, so no flush reaches back for it.
    Yes,
    /// Likewise, and no flush's receipt covered it then, so none fails for it.
    InTime,
}

#[derive(Debug, Default)]
pub(super) struct Losses {
    /// In the order of their tickets. They do not overlap.
    list: VecDeque<Loss>,
    causes: VecDeque<Error>,
    /// The number of the first in `causes`.
    first_cause: u32,
    /// Losses below this ticket may have left the list.
    forgotten: u64,
    /// Each loss below this ticket has been reported to somebody.
    reported: u64,
}

#[derive(Debug)]
struct Loss {
    first: u64,
    tickets: u32,
    rows: u32,
    cause: u32,
    fate: Fate,
    told: Told,
}

impl Loss {
    fn end(&self) -> u64 {
        self.first + u64::from(self.tickets)
    }
}

impl Losses {
    /// Gives the reason for the rows that are set aside next.
    pub fn set_cause(&mut self, cause: Error) {
        if self.causes.back() == Some(&cause) {
            return;
        } else if self.causes.len() == MAX_CAUSES {
            self.causes.pop_front();
            self.first_cause = self.first_cause.wrapping_add(1);
        }
        self.causes.push_back(cause);
    }

    /// A ticket that is lost already keeps its fate, so that its answer stays the same. The tickets
    /// below `settled` can lose no more rows, and may be forgotten.
    pub fn record(&mut self, tickets: Range<u64>, mut rows: u64, fate: Fate, settled: u64) {
        let cause = self.first_cause.wrapping_add(self.causes.len() as u32).wrapping_sub(1);
        let mut next = tickets.start;
        while next < tickets.end {
            self.make_room(settled);
            let index = self.list.partition_point(|loss| loss.end() <= next);
            let rows = u32::try_from(std::mem::take(&mut rows)).unwrap_or(u32::MAX);
            if let Some(loss) = self.list.get_mut(index).filter(|loss| loss.first <= next) {
                loss.rows = loss.rows.saturating_add(rows);
                next = loss.end();
                continue;
            }
            let end = self.list.get(index).map_or(tickets.end, |loss| loss.first.min(tickets.end));
            let count = u32::try_from(end - next).unwrap_or(u32::MAX);
            let told = if fate == Fate::RolledBack { Told::Yes } else { Told::No };
            let loss = Loss { first: next, tickets: count, rows, cause, fate, told };
            next = loss.end();
            self.list.insert(index, loss);
        }
    }

    fn make_room(&mut self, settled: u64) {
        while self.list.len() >= MAX_LOSSES && self.list[0].end() <= settled {
            self.oldest_unreported(settled);
            self.forgotten = self.list[0].end();
            self.list.pop_front();
        }
    }

    /// The first ticket of a loss that nobody has been told of, or else `settled`.
    #[inline(always)]
    pub fn oldest_unreported(&mut self, settled: u64) -> u64 {
        if self.list.is_empty() && self.reported >= self.forgotten {
            self.reported = settled;
        } else if self.reported >= self.forgotten {
            self.reported = self.first_unreported(settled);
        }
        self.reported
    }

    #[cold]
    fn first_unreported(&self, settled: u64) -> u64 {
        let unreported = self.within(self.reported..settled).find(|loss| loss.told == Told::No);
        unreported.map_or(settled, |loss| loss.first.max(self.reported))
    }

    /// Notes that somebody has been told of all the losses below `end`.
    pub fn report_until(&mut self, end: u64) {
        self.reported = self.reported.max(end);
    }

    /// Notes that a `store` has reported the loss of its `ticket`.
    pub fn report_store(&mut self, ticket: u64, is_in_time: bool) {
        let index = self.list.partition_point(|loss| loss.end() <= ticket);
        if let Some(loss) = self.list.get_mut(index)
            && (loss.first, loss.tickets) == (ticket, 1)
        {
            loss.told = if is_in_time { Told::InTime } else { Told::Yes };
        }
    }

    /// Whether `ticket` is lost, or may be.
    pub fn has(&self, ticket: u64) -> bool {
        ticket < self.forgotten || self.within(ticket..ticket + 1).next().is_some()
    }

    /// Where a flush has to start, if some of `tickets` may be losses that it is to report.
    pub fn first_untold(&self, tickets: Range<u64>) -> Option<u64> {
        /// Each flush looks, so it does not look far. To start too early does no harm.
        const MOST_TO_SKIP: usize = 64;
        if tickets.start < self.forgotten.min(tickets.end) {
            return Some(tickets.start);
        }
        let mut losses = self.within(tickets.clone()).enumerate();
        let (_, loss) =
            losses.find(|(index, loss)| loss.told == Told::No || *index == MOST_TO_SKIP)?;
        Some(loss.first.max(tickets.start))
    }

    /// What a wait for `tickets` says once they are settled.
    pub fn answer(&self, tickets: Range<u64>, counts_rollbacks: bool) -> Result<(), Error> {
        let losses = || self.within(tickets.clone()).filter(|loss| loss.told != Told::InTime);
        let with = |fate| losses().filter(move |loss| loss.fate == fate);
        if let Some(first) = with(Fate::SetAside).next() {
            let cause = self.causes.get(first.cause.wrapping_sub(self.first_cause) as usize);
            let rows = with(Fate::SetAside).map(|loss| u64::from(loss.rows)).sum();
            Err(set_aside(rows, cause.cloned().unwrap_or_else(unknown_cause)))
        } else if with(Fate::Discarded).next().is_some() {
            Err(Error::new(ErrorKind::Discarded, "rows were dropped by `discard`"))
        } else if counts_rollbacks && with(Fate::RolledBack).next().is_some() {
            Err(Error::new(ErrorKind::Discarded, "rows were dropped by `clear` or `rollback`"))
        } else if tickets.start < self.forgotten.min(tickets.end) {
            let cause = "a million losses have come since, so the sender has forgotten these rows";
            Err(Error::new(ErrorKind::Forgotten, cause))
        } else {
            Ok(())
        }
    }

    fn within(&self, tickets: Range<u64>) -> impl Iterator<Item = &Loss> {
        let first = self.list.partition_point(|loss| loss.end() <= tickets.start);
        self.list.range(first..).take_while(move |loss| loss.first.max(tickets.start) < tickets.end)
    }
}

/// The error for `rows` rows, of which `cause` counts the first. With 0, that count is all there is.
pub(super) fn set_aside(rows: u64, cause: Error) -> Error {
    let rows = if rows == 0 { cause.rows().unwrap_or(0) } else { rows };
    let share = match cause.rows() {
        Some(first) if first < rows => ", the first of them for this cause",
        _ => "",
    };
    let wrap = |cause: &str| format!("set aside {}{share}: {cause}", Rows(rows));
    cause.restated(ErrorKind::SetAside, wrap).counting(rows)
}

fn unknown_cause() -> Error {
    Error::new(ErrorKind::SetAside, "so many have followed that only their dead letter says why")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_million_losses_are_remembered_and_no_older_one_is_denied() {
        let (mut losses, count) = (Losses::default(), MAX_LOSSES as u64 + 1000);
        losses.set_cause(Error::closed());
        for ticket in (0..count).map(|loss| 2 * loss) {
            losses.record(ticket..ticket + 1, 3, Fate::SetAside, ticket);
        }
        assert_eq!(losses.list.capacity() * size_of::<Loss>(), 24 << 20);
        let kind = |ticket| losses.answer(ticket..ticket + 1, true).map_err(|error| error.kind());
        assert_eq!([0, 1997, 1998].map(kind), [Err(ErrorKind::Forgotten); 3]);
        assert_eq!([1999, 2000].map(kind), [Ok(()), Err(ErrorKind::SetAside)]);
        assert_eq!(losses.oldest_unreported(2 * count), 0);
    }
}
