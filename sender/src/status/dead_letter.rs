//! Rows that were set aside.

use std::fmt;

use qwp_protocol::{Row as DecodedRow, Status, names};

use super::receipt::Receipt;
use crate::error::Error;
use crate::frame::Frame;

/// Rows that could not be delivered, with the reason.
#[derive(Clone)]
pub struct DeadLetter {
    pub(crate) frame: Frame,
    pub(crate) reason: String,
    pub(crate) tried: bool,
    pub(crate) status: Option<Status>,
    /// The table that the refusal named.
    pub(crate) table: Option<String>,
    pub(crate) receipts: Vec<Receipt>,
}

impl DeadLetter {
    /// One of which nothing but the reason is known.
    pub(crate) fn new(frame: Frame, reason: String, tried: bool) -> Self {
        Self { frame, reason, tried, status: None, table: None, receipts: Vec::new() }
    }

    pub(crate) fn caused_by(cause: &Error, frame: Frame, tried: bool) -> Self {
        let (status, table) = (cause.status(), cause.table().map(str::to_owned));
        Self { status, table, ..Self::new(frame, cause.to_string(), tried) }
    }

    /// Why the rows were set aside, with the server's own words where it gave any.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// The status with which the server refused the rows, as [`Error::status`] gives it.
    pub fn status(&self) -> Option<Status> {
        self.status
    }

    /// The table at fault or, if that is not known, the one table that all its rows are in.
    pub fn table(&self) -> Option<&str> {
        let mut tables = self.frame.tables().map(|(table, _)| table);
        let only = tables.next().filter(|&first| tables.all(|table| table == first));
        self.table.as_deref().or(only)
    }

    /// Whether any of its rows is in the table `name`, in any letter case.
    pub fn has_table(&self, name: &str) -> bool {
        self.frame.tables().any(|(table, _)| names::same(table, name))
    }

    /// The receipts of the groups that it holds, oldest first.
    ///
    /// A receipt means something only to the sender that gave it. So there are none in a letter
    /// that is read from a spool, or for rows that an earlier sender left there.
    pub fn receipts(&self) -> &[Receipt] {
        &self.receipts
    }

    /// Whether the server refused just this row, group or transaction. If not, the rows may be
    /// good: they lay in a long run of which it refused every sample, or in a refused transaction.
    pub fn was_tried(&self) -> bool {
        self.tried
    }

    /// How many rows it holds.
    pub fn row_count(&self) -> u64 {
        self.frame.rows()
    }

    /// Decodes the rows.
    pub fn rows(&self) -> Vec<DecodedRow> {
        self.frame.decode_rows()
    }
}

impl fmt::Debug for DeadLetter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeadLetter")
            .field("tables", &self.frame.tables().collect::<Vec<_>>())
            .field("reason", &self.reason)
            .field("tried", &self.tried)
            .finish()
    }
}
