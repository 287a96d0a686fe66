//! Rows that were set aside.

use std::fmt;

use qwp_protocol::{Row as DecodedRow, Status, names};

use super::receipt::Receipt;
use crate::error::{Error, ErrorKind};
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

    /// Its reason as an error.
    pub(crate) fn cause(&self) -> Error {
        let error = Error::new(ErrorKind::SetAside, &self.reason).with_status(self.status);
        let error = error.counting(self.row_count());
        let Some(table) = self.table() else { return error };
        let named = format!("table {table:?}");
        let unnamed = |reason: &str| {
            reason
                .strip_prefix(&named)
                .unwrap_or(reason)
                .trim_start_matches([':', ',', ' '])
                .to_owned()
        };
        error.restated(ErrorKind::SetAside, unnamed).in_table(table)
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

    /// Whether these very rows, or this group or transaction, were found to be bad. If not, they
    /// may be good: they lay in a later part of a refused transaction, say.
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

impl Error {
    /// The refused rows that this error hands over. They are nowhere else.
    ///
    /// A sender with neither an [`on_dead_letter`](crate::Builder::on_dead_letter) handler nor a
    /// spool keeps each dead letter for the first error that reports it: that of `store`, `wait`,
    /// `flush` or `close`. Once 64 MiB of letters have gathered, a write fails to hand them over.
    pub fn dead_letters(&self) -> &[DeadLetter] {
        self.letters()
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
