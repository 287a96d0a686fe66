//! Which threads and tasks of a shared sender have rows that they have had no answer for.
//!
//! One caller's flush takes the rows of all. Its wait may then be the first to hear of a loss, and
//! those who wrote the rows must hear of it too. So must whoever flushes on their behalf.

use std::collections::BTreeMap;
use std::ops::Range;

use super::losses::Losses;
use crate::sync::Caller;

/// A service may start a task for each request and never wait, so at this many some are merged.
const MAX_CALLERS: usize = 1 << 16;

#[derive(Debug, Default)]
pub(super) struct Callers {
    accounts: BTreeMap<Caller, Account>,
    /// The newest caller whose account was merged, and all that such callers were owed.
    merged: Option<(Caller, Account)>,
}

#[derive(Debug, Default)]
struct Account {
    /// From its first row without an answer to its last.
    unanswered: Range<u64>,
    /// Its latest answer covered the tickets below this.
    answered: u64,
    /// The end of the latest rollback by another caller that took rows of its own.
    rolled_back: u64,
}

impl Account {
    fn add(&mut self, tickets: &Range<u64>) {
        let own = &mut self.unanswered;
        if own.is_empty() {
            *own = tickets.clone();
        } else if !tickets.is_empty() {
            *own = own.start.min(tickets.start)..own.end.max(tickets.end);
        }
    }
}

impl Callers {
    /// A lost ticket that the next flush of `caller` is to answer for, and whether that counts
    /// rollbacks.
    ///
    /// It may be flushing for writers that have had no answer themselves: those that it could have
    /// started, or any that wrote since its own last answer. A later caller inherits no old loss.
    pub fn first_owed(&self, caller: Caller, losses: &Losses) -> (Option<u64>, bool) {
        let own = self.accounts.get(&caller);
        let answered = own.map_or(0, |own| own.answered);
        let merged = self.merged.as_ref().filter(|(newest, _)| caller <= *newest);
        let own = own.into_iter().chain(merged.map(|(_, account)| account));
        let rollback = own.clone().map(|own| own.rolled_back).find(|&end| end > answered);

        let eldest = if answered > 0 { Caller::ELDEST } else { caller };
        let others = self.accounts.range(eldest..).rev().map(|(_, account)| account);
        let loss = losses.first_untold(answered..u64::MAX).and_then(|_| {
            own.chain(others).find_map(|Account { unanswered, .. }| {
                losses.first_untold(unanswered.start.max(answered)..unanswered.end)
            })
        });
        (loss.into_iter().chain(rollback.map(|end| end - 1)).min(), rollback.is_some())
    }

    pub fn handle_written(&mut self, writers: &[Caller], tickets: &Range<u64>) {
        for &writer in writers {
            self.accounts.entry(writer).or_default().add(tickets);
        }
    }

    /// Notes that `caller` has had its answer for the tickets below `end`.
    pub fn handle_answered(&mut self, caller: Caller, end: u64) {
        let account = self.accounts.entry(caller).or_default();
        account.unanswered.start = account.unanswered.start.max(end);
        account.answered = account.answered.max(end);
    }

    /// Notes that `caller` has rolled back the tickets from `start` to `end`, which are the newest.
    pub fn handle_rollback(&mut self, caller: Caller, Range { start, end }: Range<u64>) {
        for (writer, account) in
            self.accounts.iter_mut().chain(self.merged.as_mut().map(|(a, b)| (&*a, b)))
        {
            if *writer != caller && account.unanswered.end > start {
                account.rolled_back = end;
            }
        }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.accounts.len() >= MAX_CALLERS
    }

    /// Makes room in a full list. The tickets below `settled` are settled.
    pub fn prune(&mut self, losses: &Losses, settled: u64) {
        self.accounts.retain(|_, Account { unanswered, answered, rolled_back }| {
            unanswered.end > settled
                || rolled_back > answered
                || losses.first_untold(unanswered.clone()).is_some()
        });
        while self.accounts.len() > MAX_CALLERS / 2
            && let Some((caller, account)) = self.accounts.pop_first()
        {
            let (newest, merged) = self.merged.get_or_insert((caller, Account::default()));
            *newest = caller.max(*newest);
            merged.add(&account.unanswered);
            merged.rolled_back = merged.rolled_back.max(account.rolled_back);
        }
    }
}
