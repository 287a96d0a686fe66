//! Keeps a group or a transaction within what the server commits as one.
//!
//! Over WebSocket the server commits a table early once that has too many uncommitted rows, and it
//! refuses a connection its 10,001st table. Either would tear the rows apart.

use std::collections::HashMap;

use qwp_protocol::limits::MAX_TABLES;
use qwp_protocol::names;

use super::BufferSet;
use crate::error::{Error, ErrorKind};
use crate::frame::Frame;

pub(in crate::buffer) struct Quota {
    /// `None` unless the set's rows make transactions.
    transaction: Option<Tally>,
    /// While fewer rows than this are pending, one more in a known table needs no check.
    pub safe_rows: usize,
}

/// The rows of the open transaction that have been flushed.
#[derive(Default)]
pub(crate) struct Tally {
    /// By folded table name.
    rows: HashMap<String, usize>,
    /// No table has more.
    most: usize,
}

impl Quota {
    pub fn new(makes_transactions: bool) -> Self {
        let safe_rows = if makes_transactions { 0 } else { usize::MAX };
        Self { transaction: makes_transactions.then(Tally::default), safe_rows }
    }
}

impl Tally {
    fn get(&self, table: &str) -> usize {
        self.rows.get(&*names::fold(table)).copied().unwrap_or(0)
    }

    fn add(&mut self, table: &str, rows: usize) {
        let count = self.rows.entry(names::fold(table).into_owned()).or_default();
        *count += rows;
        self.most = self.most.max(*count);
    }
}

/// Checking.
impl BufferSet {
    /// Fails if the open group or transaction cannot take `rows` more rows in the current table.
    pub(in crate::buffer) fn check_quota(&mut self, rows: usize) -> Result<(), Error> {
        self.renew_quota();
        let Some(most) = self.limits.commit_rows() else { return Ok(()) };
        if self.quota.transaction.is_some() {
            let table = self.tables.current.label().as_str();
            self.check_transaction([(table, rows)].into_iter())
        } else if self.is_in_group() {
            let held = self.rows_of_group();
            check_rows("group", held + rows, most)?;
            if held == 0 && self.may_have_too_many_tables() {
                check_tables("group", self.tables_of_group() + 1)?;
            }
            Ok(())
        } else {
            Ok(())
        }
    }

    /// Fails if the open transaction cannot take these rows, of which each table comes once.
    pub(in crate::buffer) fn check_transaction<'a>(
        &self,
        added: impl Iterator<Item = (&'a str, usize)>,
    ) -> Result<(), Error> {
        let (Some(flushed), Some(most)) = (&self.quota.transaction, self.limits.commit_rows())
        else {
            return Ok(());
        };
        let mut new_tables = 0;
        for (table, rows) in added {
            let pending = self.find(table).map_or(0, |id| self.tables[id].pending().rows);
            let held = flushed.get(table) + pending;
            check_rows("transaction", held + rows, most).map_err(|error| error.in_table(table))?;
            new_tables += usize::from(held == 0);
        }
        let waiting = self.ledger.waiting_tables();
        if new_tables > 0 && flushed.rows.len() + waiting.len() + new_tables > MAX_TABLES {
            let unflushed =
                waiting.filter(|&id| flushed.get(self.tables[id].label().as_str()) == 0);
            check_tables("transaction", flushed.rows.len() + unflushed.count() + new_tables)?;
        }
        Ok(())
    }

    /// Works out [`Quota::safe_rows`] as if all the pending rows were in the fullest table.
    #[inline(always)]
    pub(in crate::buffer) fn renew_quota(&mut self) {
        let most = self.limits.commit_rows();
        self.quota.safe_rows = match (most, &self.quota.transaction) {
            (None, _) => usize::MAX,
            (_, None) if !self.is_in_group() => usize::MAX,
            _ if self.may_have_too_many_tables() => 0,
            (Some(most), Some(flushed)) => most.saturating_sub(flushed.most),
            (Some(most), None) => most.saturating_add(self.savepoint.pending.rows),
        };
    }

    #[inline(always)]
    fn may_have_too_many_tables(&self) -> bool {
        let flushed = self.quota.transaction.as_ref().map_or(0, |tally| tally.rows.len());
        flushed + self.tables.len() > MAX_TABLES
    }
}

/// Following the open transaction.
impl BufferSet {
    /// Counts the pending rows, which are about to be released.
    #[inline]
    pub(in crate::buffer) fn tally_flushed(&mut self) {
        let Some(flushed) = &mut self.quota.transaction else { return };
        for table in self.ledger.waiting_tables().map(|id| &self.tables[id]) {
            flushed.add(table.label().as_str(), table.pending().rows);
        }
        self.renew_quota();
    }

    pub(in crate::buffer) fn tally_taken_back(&mut self, frame: &Frame) {
        let Some(flushed) = &mut self.quota.transaction else { return };
        for (table, rows) in frame.tables() {
            let table = names::fold(table);
            match flushed.rows.get_mut(&*table) {
                Some(count) if *count > rows as usize => *count -= rows as usize,
                _ => _ = flushed.rows.remove(&*table),
            }
        }
    }

    /// Starts the next transaction. Returns what [`Self::reopen_transaction`] needs to undo that.
    #[inline]
    pub fn end_transaction(&mut self) -> Option<Tally> {
        let ended = std::mem::take(self.quota.transaction.as_mut()?);
        self.renew_quota();
        Some(ended)
    }

    pub fn reopen_transaction(&mut self, ended: Tally) {
        if let Some(flushed) = &mut self.quota.transaction {
            ended.rows.iter().for_each(|(table, &rows)| flushed.add(table, rows));
        }
        self.renew_quota();
    }
}

pub(in crate::buffer) fn check_rows(unit: &str, rows: usize, most: usize) -> Result<(), Error> {
    if rows <= most {
        return Ok(());
    }
    let cause = format_args!(
        "the {unit} is too large: it may have {most} rows in one table, since the server would \
         commit more by themselves; write smaller {unit}s, or raise the server's \
         qwp.max.uncommitted.rows and the key max_uncommitted_rows"
    );
    Err(Error::new(ErrorKind::CommitTooLarge, cause))
}

pub(in crate::buffer) fn check_tables(unit: &str, tables: usize) -> Result<(), Error> {
    if tables <= MAX_TABLES {
        return Ok(());
    }
    let cause = format_args!(
        "the {unit} is too large: it may have rows in {MAX_TABLES} tables, which is all that the \
         server allows one connection; write smaller {unit}s"
    );
    Err(Error::new(ErrorKind::CommitTooLarge, cause))
}
