//! The one error type.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use qwp_protocol::Status;

/// What went wrong, grouped by what the caller can do about it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The connect string or a builder setting is wrong. Fix it.
    Config,
    /// The row or batch is not valid and was not kept. Earlier rows still are.
    InvalidRow,
    /// The row does not fit one message or datagram and was not kept.
    RowTooLarge,
    /// The pending rows have reached `max_buf_size`. Flush, then write the row again.
    BufferFull,
    /// The queue has no room. Every kept row is still kept; try again later.
    QueueFull,
    /// The spool's disk has no room. Every kept row is still kept; try again later.
    DiskFull,
    /// The spool cannot be opened, read or written.
    Spool,
    /// No host could be reached, or a link broke.
    Connection,
    /// The server turned down the credentials or the write. Delivery is halted, rows are kept.
    NotAllowed,
    /// The server refused rows, and a policy has halted delivery. The rows are kept.
    Refused,
    /// The server keeps failing on the same rows. They are kept, and the sender keeps trying.
    Stalled,
    /// Rows went to the [dead letters](Error::dead_letters), or were lost to damage. The others are
    /// delivered.
    SetAside,
    /// Time ran out with rows still unconfirmed.
    Timeout,
    /// The sender is closed.
    Closed,
    /// Rows were dropped by `clear`, `rollback` or `discard`.
    Discarded,
    /// The sender no longer knows whether the rows arrived, since a million losses came later.
    Forgotten,
    /// The call cannot work as it was made, such as a wait for another sender's receipt. Fix the
    /// program.
    Misuse,
    /// The rows were not kept, since their group or transaction would then be more than the server
    /// commits as one. Write smaller ones.
    CommitTooLarge,
    /// A [declared table](crate::Builder::table) has another shape, or cannot be given its own. The
    /// row was not kept. Alter the table or the declaration.
    WrongTable,
    /// The server has the rows, but their table is suspended. No query sees them until it is resumed.
    Suspended,
    /// The server refused a statement, or its result is too large.
    Sql,
}

/// Any failure of this crate. Its `Display` alone tells the whole story.
///
/// The text never holds a secret or a control character, so it is safe to log.
#[derive(Clone)]
pub struct Error(Arc<Detail>);

#[derive(Debug, Clone)]
struct Detail {
    kind: ErrorKind,
    message: String,
    table: Option<String>,
    column: Option<String>,
    rows: Option<u64>,
    kept: Option<usize>,
    status: Option<Status>,
    /// The frames that a failed `close` hands back. Their type belongs to a layer above.
    unsent: Option<Arc<dyn Any + Send + Sync>>,
    /// Likewise the dead letters.
    letters: Option<Arc<dyn Any + Send + Sync>>,
    /// What the holder of the sender can do about it.
    advice: Option<&'static str>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The table at fault, if one is known.
    pub fn table(&self) -> Option<&str> {
        self.0.table.as_deref()
    }

    /// The column at fault, if one is known.
    pub fn column(&self) -> Option<&str> {
        self.0.column.as_deref()
    }

    /// How many rows are unconfirmed or, for [`ErrorKind::SetAside`], were set aside. For a
    /// group, that may include other groups of its dead letter.
    pub fn rows(&self) -> Option<u64> {
        self.0.rows
    }

    /// The status with which the server refused rows, if that is the cause. Over HTTP it is the
    /// status that the reply stands for, such as [`Status::SCHEMA_MISMATCH`] for a 400.
    pub fn status(&self) -> Option<Status> {
        self.0.status
    }

    /// If it comes from `write_all`, how many records were kept. That is the index of the one that
    /// was not. From `store` it is `Some(1)` if the row or the group was kept before the error came,
    /// and otherwise `None`.
    pub fn kept(&self) -> Option<usize> {
        self.0.kept
    }

    /// The error that it comes from, such as an [`io::Error`](std::io::Error). This error's text
    /// holds that one's, so [`source`](std::error::Error::source) passes over it.
    pub fn get_ref(&self) -> Option<&(dyn std::error::Error + Send + Sync + 'static)> {
        self.0.source.as_deref()
    }

    /// Its text without the table, the column and the advice.
    pub(crate) fn message(&self) -> &str {
        &self.0.message
    }

    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let message = message.to_string();
        Self(Arc::new(Detail {
            kind,
            message,
            table: None,
            column: None,
            rows: None,
            kept: None,
            status: None,
            unsent: None,
            letters: None,
            advice: None,
            source: None,
        }))
    }

    /// An error that reads "`doing`: `cause`", and keeps the cause.
    pub(crate) fn caused(
        kind: ErrorKind,
        doing: impl fmt::Display,
        cause: impl std::error::Error + Send + Sync + 'static,
    ) -> Self {
        Self::new(kind, format_args!("{doing}: {cause}"))
            .edit(|it| it.source = Some(Arc::new(cause)))
    }

    pub(crate) fn closed() -> Self {
        Self::new(ErrorKind::Closed, "the sender is closed")
    }

    pub(crate) fn misuse(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Misuse, message)
    }

    pub(crate) fn in_table(self, table: &str) -> Self {
        self.edit(|it| it.table = Some(shortened(table)))
    }

    pub(crate) fn in_column(self, column: &str) -> Self {
        self.edit(|it| it.column = Some(shortened(column)))
    }

    pub(crate) fn counting(self, rows: u64) -> Self {
        self.edit(|it| it.rows = Some(rows))
    }

    #[cold]
    pub(crate) fn having_kept(self, records: usize) -> Self {
        self.edit(|it| it.kept = Some(records))
    }

    pub(crate) fn with_status(self, status: Option<Status>) -> Self {
        self.edit(|it| it.status = status)
    }

    pub(crate) fn handing_back<F: Any + Send + Sync>(self, frames: Vec<F>) -> Self {
        self.edit(|it| it.unsent = (!frames.is_empty()).then(|| Arc::new(frames) as _))
    }

    /// What [`Self::handing_back`] was given, unless that was nothing.
    pub(crate) fn unsent_frames<F: Any>(&self) -> Option<&[F]> {
        self.0.unsent.as_ref()?.downcast_ref::<Vec<F>>().map(Vec::as_slice)
    }

    pub(crate) fn with_letters<L: Any + Send + Sync>(self, letters: Vec<L>) -> Self {
        self.edit(|detail| detail.letters = Some(Arc::new(letters)))
    }

    pub(crate) fn letters<L: Any>(&self) -> &[L] {
        let letters = self.0.letters.as_ref().and_then(|letters| letters.downcast_ref::<Vec<L>>());
        letters.map_or(&[], Vec::as_slice)
    }

    pub(crate) fn advising(self, advice: Option<&'static str>) -> Self {
        self.edit(|it| it.advice = advice)
    }

    /// The same fault under another kind, with more said around its message.
    pub(crate) fn restated(self, kind: ErrorKind, wrap: impl FnOnce(&str) -> String) -> Self {
        self.edit(|it| (it.kind, it.message) = (kind, wrap(&it.message)))
    }

    fn edit(mut self, change: impl FnOnce(&mut Detail)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

/// Cuts a name that is far past any valid length, so that an error stays readable.
fn shortened(name: &str) -> String {
    match name.char_indices().nth(160) {
        Some((end, _)) => format!("{}…", &name[..end]),
        None => name.to_owned(),
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.table(), self.column()) {
            (Some(table), Some(column)) => write!(f, "table {table:?}, column {column:?}: ")?,
            (Some(table), None) => write!(f, "table {table:?}: ")?,
            (None, Some(column)) => write!(f, "column {column:?}: ")?,
            (None, None) => {}
        }
        // Servers and files have a say in the message, and it ends up in logs and terminals.
        self.0.message.chars().try_for_each(|c| match c {
            '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                write!(f, "{}", c.escape_unicode())
            }
            c if c.is_control() => write!(f, "{}", c.escape_debug()),
            c => write!(f, "{c}"),
        })?;
        self.0.advice.map_or(Ok(()), |advice| write!(f, "; {advice}"))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

/// Errors are equal if they tell the caller the same.
impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        let told = |it: &Self| (it.kind(), it.rows(), it.status(), it.to_string());
        told(self) == told(other)
    }
}

impl Eq for Error {}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        // Whatever the text tells already would be printed twice by those who print the chain.
        let chain = std::iter::successors(self.get_ref()?.source(), |&cause| cause.source());
        { chain }.find(|cause| !self.0.message.contains(&cause.to_string()))
    }
}

// The source and the frames are only ever read, so a panic cannot leave them half changed.
impl std::panic::UnwindSafe for Error {}
impl std::panic::RefUnwindSafe for Error {}

/// A count in a message: "1 row", "2 rows".
pub(crate) struct Rows(pub u64);

impl fmt::Display for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} row{}", self.0, if self.0 == 1 { "" } else { "s" })
    }
}

/// As its text.
#[cfg(feature = "serde")]
impl serde::Serialize for Error {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
