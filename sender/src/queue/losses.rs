//! Rows that will never arrive, remembered until a `wait` and `close` have reported them.

use crate::error::{Error, ErrorKind, Rows};

/// Past this many, losses that nobody has waited for are merged.
const MAX_UNREPORTED: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Losses {
    unreported: Vec<Loss>,
    /// All of them, for `close`.
    total: Option<Loss>,
}

#[derive(Debug, Clone)]
struct Loss {
    first: u64,
    last: u64,
    rows: u64,
    /// The first one's cause.
    cause: Error,
}

impl Losses {
    pub fn record(&mut self, position: u64, cause: Error) {
        let loss = Loss { first: position, last: position, rows: cause.rows().unwrap_or(0), cause };
        self.total = self.total.take().into_iter().chain([loss.clone()]).reduce(Loss::merge);
        let crowded =
            (self.unreported.len() >= MAX_UNREPORTED).then(|| self.unreported.pop()).flatten();
        self.unreported.extend(crowded.into_iter().chain([loss]).reduce(Loss::merge));
    }

    /// The losses before `position` that no wait has covered yet.
    pub fn report_before(&mut self, position: u64) -> Option<Error> {
        let covered = self.unreported.iter().filter(|loss| loss.first < position);
        let covered = covered.cloned().reduce(Loss::merge);
        self.unreported.retain(|loss| loss.last >= position);
        covered.map(Loss::into_error)
    }

    pub fn report_all(&self) -> Option<Error> {
        self.total.clone().map(Loss::into_error)
    }
}

impl Loss {
    fn merge(self, other: Self) -> Self {
        let (first, last) = (self.first.min(other.first), self.last.max(other.last));
        Self { first, last, rows: self.rows.saturating_add(other.rows), cause: self.cause }
    }

    fn into_error(self) -> Error {
        let Self { rows, cause, .. } = self;
        let share = match cause.rows() {
            Some(first) if first < rows => format!(", the first {first} for this cause"),
            _ => String::new(),
        };
        let wrap = |cause: &str| format!("set aside {}{share}: {cause}", Rows(rows));
        cause.restated(ErrorKind::SetAside, wrap).counting(rows)
    }
}
