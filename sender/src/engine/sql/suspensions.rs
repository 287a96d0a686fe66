//! Notices that a table is suspended. The server confirms its rows as if nothing were wrong.

use std::time::{Duration, Instant};

use super::written::Written;
use crate::config::{SchemaMode, Settings};
use crate::error::Error;
use crate::link::Backlog;
use crate::session::SqlFailure;

/// It asks this long after rows are confirmed, and again while there are more or any is suspended.
/// To answer, the server goes through all its tables.
const PERIOD: Duration = Duration::from_secs(5);
/// Likewise, if the question is kept out.
const PERIOD_IF_BLOCKED: Duration = Duration::from_secs(60);

pub(in crate::engine) struct Suspensions {
    /// `None` while a question is out, or if it may never ask.
    period: Option<Duration>,
    due_at: Option<Instant>,
    /// How many rows had been confirmed at the last question.
    rows_covered: u64,
    pub tables: Vec<String>,
}

impl Suspensions {
    pub fn new(settings: &Settings) -> Self {
        let period = (settings.schema.mode != SchemaMode::Off).then_some(PERIOD);
        Self { period, due_at: None, rows_covered: 0, tables: Vec::new() }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.due_at
    }

    /// Whether to ask now. If so, the answer must come to [`Self::handle_answer`].
    pub fn poll(&mut self, rows_acked: u64, now: Instant) -> bool {
        let has_cause = rows_acked > self.rows_covered || !self.tables.is_empty();
        let Some(period) = self.period.filter(|_| has_cause) else { return false };
        let is_due = *self.due_at.get_or_insert(now + period) <= now;
        if is_due {
            self.period = None;
            self.due_at = None;
            self.rows_covered = rows_acked;
        }
        is_due
    }

    /// Returns why each table is suspended that was not before.
    pub fn handle_answer(
        &mut self,
        answer: Result<Vec<Backlog>, SqlFailure>,
        written: &Written,
    ) -> Vec<Error> {
        let is_blocked = matches!(answer, Err(SqlFailure::Refused(_) | SqlFailure::Blocked(..)));
        self.period = Some(if is_blocked { PERIOD_IF_BLOCKED } else { PERIOD });
        let Ok(backlogs) = answer else { return Vec::new() };
        let (earlier, mut news) = (std::mem::take(&mut self.tables), Vec::new());
        for Backlog { table, suspension, .. } in backlogs {
            if let Some(suspension) = suspension.filter(|_| written.has_table(&table)) {
                news.extend((!earlier.contains(&table)).then_some(suspension));
                self.tables.push(table);
            }
        }
        news
    }
}
