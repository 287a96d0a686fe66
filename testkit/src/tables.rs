//! The tables that rows have created, and why rows are refused.

use std::collections::HashMap;
use std::fmt::Display;

use qwp_protocol::{ColumnType, Kind, Row, Status, Timestamp, names};

/// What a table that rows created calls its designated column.
const DESIGNATED: &str = "timestamp";

pub(crate) struct Refusal {
    pub status: Status,
    pub text: String,
    /// Whether the client could have known without asking the server.
    pub is_violation: bool,
}

impl Refusal {
    pub fn new(status: Status, text: impl Display) -> Self {
        Self { status, text: text.to_string(), is_violation: false }
    }

    pub fn violation(status: Status, text: impl Display) -> Self {
        Self { is_violation: true, ..Self::new(status, text) }
    }
}

pub(crate) fn is_designated(column: &str) -> bool {
    column.is_empty() || names::same(column, DESIGNATED)
}

/// The tables that one connection has used, each with its place in that order.
#[derive(Default)]
pub(crate) struct UsedTables(HashMap<String, usize>);

impl UsedTables {
    /// Returns how many there are now.
    pub fn add(&mut self, table: &str) -> usize {
        let (folded, count) = (names::fold(table), self.0.len());
        if !self.0.contains_key(&*folded) {
            self.0.insert(folded.into_owned(), count);
        }
        self.0.len()
    }
}

/// By folded name.
#[derive(Default)]
pub(crate) struct Tables(HashMap<String, Table>);

impl Tables {
    /// The table of this name. A new one takes the unit of `time`, if that is a timestamp.
    pub fn open(&mut self, name: &str, time: Option<Kind>) -> &mut Table {
        self.0.entry(names::fold(name).into_owned()).or_insert_with(|| Table {
            name: name.into(),
            time: time.filter(|it| it.ty.is_timestamp()).unwrap_or(Kind::of(ColumnType::Timestamp)),
            columns: HashMap::new(),
            is_forbidden: false,
            txn: 0,
        })
    }

    pub fn exists(&self, name: &str) -> bool {
        self.0.contains_key(&*names::fold(name))
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(&*names::fold(name));
    }

    /// Leaves those of `rows` that are committed before a forbidden table's turn comes, and refuses
    /// the others. A connection commits its tables in the order in which it has first `used` them.
    pub fn check_permission(&self, used: &UsedTables, rows: &mut Vec<Row>) -> Result<(), Refusal> {
        let forbidden = self.0.iter().filter(|(_, table)| table.is_forbidden);
        let written =
            forbidden.filter(|(name, _)| rows.iter().any(|row| names::same(&row.table, name)));
        let Some((turn, table)) =
            written.map(|(name, table)| (used.0[name], table)).min_by_key(|(turn, _)| *turn)
        else {
            return Ok(());
        };
        rows.retain(|row| used.0[&*names::fold(&row.table)] < turn);
        Err(Refusal::new(
            Status::SECURITY_ERROR,
            format!("Access denied [INSERT on {}]", table.name),
        ))
    }

    pub fn has_committed(&self, name: &str, txn: i64) -> bool {
        self.0.get(&*names::fold(name)).is_some_and(|table| table.txn >= txn)
    }

    /// Counts a transaction, and returns the table's own spelling and the transaction's number.
    pub fn commit(&mut self, name: &str) -> (String, i64) {
        let table = self.open(name, None);
        table.txn += 1;
        (table.name.clone(), table.txn)
    }
}

pub(crate) struct Table {
    name: String,
    time: Kind,
    /// By folded name.
    columns: HashMap<String, Kind>,
    pub is_forbidden: bool,
    txn: i64,
}

impl Table {
    pub fn column(&self, name: &str) -> Option<Kind> {
        if is_designated(name) {
            Some(self.time)
        } else {
            self.columns.get(&*names::fold(name)).copied()
        }
    }

    pub fn column_or_create(&mut self, name: &str, kind: Kind) -> Kind {
        self.column(name).unwrap_or_else(|| {
            self.columns.insert(names::fold(name).into_owned(), kind);
            kind
        })
    }

    /// Checks a designated time, in the table's unit.
    pub fn check_time(&self, time: Timestamp) -> Result<(), Refusal> {
        let stored = match self.time.ty {
            ColumnType::TimestampNanos => {
                time.as_nanos().try_into().ok().map(Timestamp::from_nanos)
            }
            _ => Some(Timestamp::from_micros(time.as_micros())),
        };
        if stored.is_some_and(Timestamp::can_be_designated) {
            return Ok(());
        }
        let text =
            format!("table {:?}: the designated timestamp {time} is out of range", self.name);
        Err(Refusal {
            is_violation: !time.can_be_designated(),
            ..Refusal::new(Status::SCHEMA_MISMATCH, text)
        })
    }

    pub fn mismatch(&self, column: &str, what: impl Display, target: Kind) -> Refusal {
        let text =
            format!("table {:?}, column {column:?}: cannot write {what} to {target}", self.name);
        Refusal::new(Status::SCHEMA_MISMATCH, text)
    }
}
