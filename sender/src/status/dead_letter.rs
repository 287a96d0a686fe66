//! Rows that were set aside.

use std::fmt;

use qwp_protocol::Row as DecodedRow;

use crate::frame::Frame;

/// Rows that could not be delivered, with the reason.
#[derive(Clone)]
pub struct DeadLetter {
    pub(crate) frame: Frame,
    pub(crate) reason: String,
    pub(crate) tried: bool,
}

impl DeadLetter {
    /// Why the rows were set aside, with the server's own words where it gave any.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// `false` if these rows were never offered to the server, because it always refuses their
    /// table or had refused their transaction. They may be good.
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
