//! The tables that rows have created, and why rows are refused.

use std::collections::HashMap;
use std::fmt::Display;

use qwp_protocol::{ColumnType, Kind, Row, SqlType, Status, Timestamp, Value, names};

use crate::convert;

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

pub(crate) struct Tables {
    /// By folded name.
    all: HashMap<String, Table>,
    /// Whether they change values into those of their columns.
    converts: bool,
    /// Whether SQL may only read.
    pub forbids_changes: bool,
}

impl Tables {
    pub fn new(converts: bool) -> Self {
        Self { all: HashMap::new(), converts, forbids_changes: false }
    }

    /// The table of this name. A new one takes the unit of `time`, if that is a timestamp.
    pub fn open(&mut self, name: &str, time: Option<Kind>) -> &mut Table {
        self.open_with_time(name, names::DEFAULT_TIME, time)
    }

    /// Likewise, and it calls its designated column `time_name`.
    pub fn open_with_time(
        &mut self,
        name: &str,
        time_name: &str,
        time: Option<Kind>,
    ) -> &mut Table {
        self.all.entry(names::fold(name).into_owned()).or_insert_with(|| Table {
            name: name.into(),
            time_name: time_name.into(),
            time: time.filter(|it| it.ty.is_timestamp()).unwrap_or(Kind::of(ColumnType::Timestamp)),
            columns: HashMap::new(),
            converts: self.converts,
            is_forbidden: false,
            txn: 0,
            keys: Vec::new(),
            rows: Vec::new(),
            rows_by_key: HashMap::new(),
            suspension: None,
        })
    }

    pub fn exists(&self, name: &str) -> bool {
        self.all.contains_key(&*names::fold(name))
    }

    pub fn get(&self, name: &str) -> Option<&Table> {
        self.all.get(&*names::fold(name))
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut Table> {
        self.all.get_mut(&*names::fold(name))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Table> {
        self.all.values()
    }

    pub fn remove(&mut self, name: &str) {
        self.all.remove(&*names::fold(name));
    }

    /// Leaves those of `rows` that are committed before a forbidden table's turn comes, and refuses
    /// the others. A connection commits its tables in the order in which it has first `used` them.
    pub fn check_permission(&self, used: &UsedTables, rows: &mut Vec<Row>) -> Result<(), Refusal> {
        let forbidden = self.all.iter().filter(|(_, table)| table.is_forbidden);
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
        self.all.get(&*names::fold(name)).is_some_and(|table| table.txn >= txn)
    }

    /// Counts a transaction, and returns the table's own spelling and the transaction's number.
    pub fn commit(&mut self, name: &str) -> (String, i64) {
        let table = self.open(name, None);
        table.txn += 1;
        (table.name.clone(), table.txn)
    }
}

pub(crate) struct Table {
    pub name: String,
    time_name: String,
    time: Kind,
    /// By folded name.
    columns: HashMap<String, SqlType>,
    converts: bool,
    pub is_forbidden: bool,
    txn: i64,
    /// Its DEDUP keys, the designated column among them.
    pub keys: Vec<String>,
    /// Where its rows are among those of all tables.
    pub rows: Vec<usize>,
    rows_by_key: HashMap<Vec<Option<String>>, usize>,
    /// Why it is suspended, and the rows that it has taken since.
    pub suspension: Option<(String, Vec<Row>)>,
}

impl Table {
    /// The name and the type of each column, whether it is the designated one, and whether a key.
    pub fn describe(&self) -> impl Iterator<Item = (&str, String, bool, bool)> {
        let columns = self.columns.iter().map(|(name, ty)| (name, *ty));
        columns.chain([(&self.time_name, SqlType::of(self.time))]).map(|(name, ty)| {
            let is_key = self.keys.iter().any(|key| names::same(key, name));
            (&**name, ty.to_string(), self.is_designated(name), is_key)
        })
    }

    /// Adds `row` to `all` the rows, or puts it in the place of the one with the same keys.
    pub fn store(&mut self, row: Row, all: &mut Vec<Row>) {
        if let Some((_, waiting)) = &mut self.suspension {
            return waiting.push(row);
        }
        if !self.keys.is_empty() && row.at.is_some() {
            let key =
                self.keys.iter().map(|key| self.cell(&row, key).map(|value| value.to_string()));
            let place = *self.rows_by_key.entry(key.collect()).or_insert(all.len());
            if let Some(earlier) = all.get_mut(place) {
                return *earlier = row;
            }
        }
        self.rows.push(all.len());
        all.push(row);
    }

    /// What a query sees in `column` of one of its rows.
    pub fn cell(&self, row: &Row, column: &str) -> Option<Value<'static>> {
        let time = row.at.filter(|_| self.is_designated(column));
        let time = time.map(|time| Value::Timestamp(convert::in_unit(time, self.time.ty)));
        time.or_else(|| row.get(column).filter(|value| !value.reads_as_null()).cloned())
    }

    pub fn add_column(&mut self, name: &str, ty: SqlType) {
        if !self.is_designated(name) {
            self.columns.insert(names::fold(name).into_owned(), ty);
        }
    }

    pub fn is_designated(&self, column: &str) -> bool {
        column.is_empty() || names::same(column, &self.time_name)
    }

    pub fn remove_column(&mut self, name: &str) {
        self.columns.remove(&*names::fold(name));
    }

    /// Changes the values of a row that has passed its checks into what their columns store.
    pub fn convert(&self, row: &mut Row) {
        if !self.converts {
            return;
        }
        row.at = row.at.map(|time| convert::in_unit(time, self.time.ty));
        row.cells.retain_mut(|(name, value)| {
            let Some(kind) = self.column(name).filter(|&kind| kind != value.kind()) else {
                return true;
            };
            convert::stored(value, kind).map(|stored| *value = stored).is_some()
        });
    }

    pub fn column(&self, name: &str) -> Option<Kind> {
        if self.is_designated(name) {
            Some(self.time)
        } else {
            self.columns.get(&*names::fold(name)).map(|ty| ty.kind)
        }
    }

    pub fn column_or_create(&mut self, name: &str, kind: Kind) -> Kind {
        self.column(name).unwrap_or_else(|| {
            self.add_column(name, SqlType::of(kind));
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
