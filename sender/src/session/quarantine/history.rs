//! What each table's refusals so far say about its next rows.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use qwp_protocol::limits::MAX_TABLES;
use qwp_protocol::names;

use crate::error::Error;
use crate::frame::Frame;

/// Bad rows that are further apart cost less as refusals than all the rows between do as probes.
const MAX_GAP: u64 = 16_384;
/// A watch lasts for this many gaps, within these bounds in rows, and for this long at most.
const WATCH_GAPS: u64 = 8;
const WATCH_ROWS: (u64, u64) = (4096, 65_536);
const WATCH_TIME: Duration = Duration::from_secs(10);
/// After this many refusals in a burst, more are likely.
const BURST: u32 = 4;
/// After this long without a refusal, all is forgotten.
const MEMORY: Duration = Duration::from_secs(600);

#[derive(Debug, Default)]
pub(super) struct History {
    /// By folded name.
    tables: HashMap<String, Table>,
    /// The good rows of all tables since the last refusal, and when that came.
    good_rows: u64,
    refused_at: Option<Instant>,
    /// The refusals since the last quiet spell.
    burst: u32,
}

#[derive(Debug)]
struct Table {
    /// Since its last refusal, and when that came.
    good_rows: u64,
    refused_at: Instant,
    /// It is watched until it has had this many good rows.
    watch_rows: u64,
    /// A refusal that reads as if it might pass, but has been shown to be a row's fault.
    poison: Option<String>,
}

impl History {
    /// Whether the table's rows should pass a probe before they go out.
    pub fn is_watched(&self, table: &str, now: Instant) -> bool {
        self.get(table)
            .is_some_and(|it| it.good_rows < it.watch_rows && now < it.refused_at + WATCH_TIME)
    }

    pub fn is_in_burst(&self) -> bool {
        self.burst >= BURST
    }

    pub fn is_poison(&self, table: &str, error: &Error) -> bool {
        self.get(table).and_then(|it| it.poison.as_ref()) == Some(&signature(error))
    }

    pub fn is_empty(&self) -> bool {
        self.refused_at.is_none()
    }

    /// The server has refused a row or a group in `tables`. `poison` is the error, if only a trial
    /// has shown it to be the row's fault.
    pub fn note_refused<'a>(
        &mut self,
        tables: impl IntoIterator<Item = &'a str>,
        poison: Option<&Error>,
        now: Instant,
    ) {
        if self.tables.len() > MAX_TABLES {
            self.tables.clear();
        }
        let last = self.refused_at.replace(now).filter(|&last| now < last + WATCH_TIME);
        self.burst = last.map_or(1, |_| self.burst.saturating_add(1));
        // A table's first refusal makes it suspect only if others have just had some.
        let good_rows = std::mem::take(&mut self.good_rows);
        let good_rows = last.map_or(u64::MAX, |_| good_rows);

        for name in tables {
            let table = self.tables.entry(names::fold(name).into_owned()).or_insert(Table {
                good_rows,
                refused_at: now,
                watch_rows: 0,
                poison: None,
            });
            table.watch_rows = match std::mem::take(&mut table.good_rows) {
                MAX_GAP.. => 0,
                gap => (WATCH_GAPS * gap).clamp(WATCH_ROWS.0, WATCH_ROWS.1),
            };
            table.refused_at = now;
            if let Some(error) = poison {
                table.poison = Some(signature(error));
            }
        }
    }

    pub fn note_good(&mut self, frame: &Frame, now: Instant) {
        if self.refused_at.is_some_and(|last| now >= last + MEMORY) {
            *self = Self::default();
        }
        self.good_rows += frame.rows();
        for (name, rows) in frame.tables() {
            if let Some(table) = self.tables.get_mut(&*names::fold(name)) {
                table.good_rows += rows;
            }
        }
    }

    fn get(&self, table: &str) -> Option<&Table> {
        self.tables.get(&*names::fold(table))
    }
}

/// A refusal's text without its numbers, which differ from row to row.
fn signature(error: &Error) -> String {
    error.message().replace(|it: char| !it.is_alphabetic(), "")
}

#[cfg(test)]
mod tests {
    use qwp_protocol::Block;

    use super::*;
    use crate::frame::{Epoch, FrameBuilder};

    fn row_of(table: &str) -> Frame {
        let mut builder = FrameBuilder::new(false, 0);
        builder.push(&Block { table, rows: 1, columns: Vec::new() });
        builder.finish(&Epoch::default(), 0)
    }

    #[test]
    fn it_is_bounded_in_tables_and_in_time() {
        let (mut history, now) = (History::default(), Instant::now());
        for table in 0..MAX_TABLES + 10 {
            history.note_refused([&*format!("t{table}")], None, now);
        }
        assert!(history.tables.len() <= MAX_TABLES);
        history.note_good(&row_of("t"), now + MEMORY / 2);
        assert!(!history.is_empty());
        history.note_good(&row_of("t"), now + MEMORY);
        assert!(history.is_empty());
    }
}
