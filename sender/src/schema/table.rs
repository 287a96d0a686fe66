//! A table as a program declares it, and the SQL that makes it.

use std::collections::HashSet;
use std::fmt::{self, Write};

use qwp_protocol::limits::{MAX_COLUMNS, MAX_NAME_LEN, SYMBOL_CAPACITIES};
use qwp_protocol::names::{self, DEFAULT_TIME};
use qwp_protocol::{ColumnType, PartitionBy, SqlType, Ttl};

use crate::error::{Error, ErrorKind};

/// The shape that a table is to have, for [`Builder::table`](crate::Builder::table).
///
/// `Table::of::<T>()` takes it from a derived record. By hand it looks like this:
///
/// ```
/// use qwp_sender::{PartitionBy, SqlType, Table, Ttl};
///
/// let fills = Table::new("fills")
///     .symbol("venue")
///     .column("id", SqlType::LONG)
///     .column("price", SqlType::decimal(18, 4))
///     .at("time", SqlType::TIMESTAMP)
///     .key("venue")
///     .key("id")
///     .partition_by(PartitionBy::Hour)
///     .ttl(Ttl::Days(30));
/// assert_eq!(
///     fills.to_sql()?,
///     r#"CREATE TABLE IF NOT EXISTS "fills" (
///     "venue" SYMBOL,
///     "id" LONG,
///     "price" DECIMAL(18,4),
///     "time" TIMESTAMP
/// ) TIMESTAMP("time") PARTITION BY HOUR TTL 30 DAYS WAL
/// DEDUP UPSERT KEYS("time", "venue", "id")"#
/// );
/// # Ok::<(), qwp_sender::Error>(())
/// ```
///
/// Setters never fail. Connecting and [`to_sql`](Self::to_sql) report their faults.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Table {
    pub(crate) name: String,
    pub(crate) columns: Vec<Column>,
    keys: Vec<String>,
    partition_by: PartitionBy,
    ttl: Option<Ttl>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Column {
    pub name: String,
    pub ty: SqlType,
    pub is_time: bool,
    /// That of a symbol, unless it is the server's default.
    pub capacity: Option<u32>,
}

impl Table {
    /// A table without columns or keys, in partitions of a day that it keeps for ever.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            columns: Vec::new(),
            keys: Vec::new(),
            partition_by: PartitionBy::default(),
            ttl: None,
        }
    }

    /// The same shape under another name, as for [`Fields::in_table`](crate::Fields::in_table).
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Adds a column.
    pub fn column(self, name: impl Into<String>, ty: SqlType) -> Self {
        self.with(Column { name: name.into(), ty, is_time: false, capacity: None })
    }

    /// Adds a `SYMBOL` column.
    pub fn symbol(self, name: impl Into<String>) -> Self {
        self.column(name, SqlType::SYMBOL)
    }

    /// Adds a `SYMBOL` column that expects about `capacity` distinct values.
    pub fn symbol_with_capacity(self, name: impl Into<String>, capacity: u32) -> Self {
        let capacity = Some(capacity);
        self.with(Column { name: name.into(), ty: SqlType::SYMBOL, is_time: false, capacity })
    }

    /// Adds the designated timestamp, as a [`SqlType::TIMESTAMP`] or a [`SqlType::TIMESTAMP_NS`].
    /// Without this it is the column `timestamp`, in microseconds.
    pub fn at(self, name: impl Into<String>, ty: SqlType) -> Self {
        self.with(Column { name: name.into(), ty, is_time: true, capacity: None })
    }

    /// Makes a column a key. A row then replaces an earlier one with the same time and keys, so a
    /// replay makes no duplicates. For the time alone, name the designated timestamp.
    pub fn key(mut self, column: impl Into<String>) -> Self {
        self.keys.push(column.into());
        self
    }

    /// Sets the span of a partition.
    pub fn partition_by(self, partition_by: PartitionBy) -> Self {
        Self { partition_by, ..self }
    }

    /// Has the server drop partitions that are older than this.
    pub fn ttl(self, ttl: Ttl) -> Self {
        Self { ttl: Some(ttl), ..self }
    }

    /// The statement that creates it. Fails with [`ErrorKind::Config`] if it is not a valid table.
    pub fn to_sql(&self) -> Result<String, Error> {
        Ok(self.checked()?.create())
    }

    pub(crate) fn with(mut self, column: Column) -> Self {
        self.columns.push(column);
        self
    }

    /// A valid table with a designated column. Its keys, if it has any, start with that column.
    pub(crate) fn checked(&self) -> Result<Self, Error> {
        let mut table = self.clone();
        if table.time().is_none() {
            match table.columns.iter_mut().find(|column| names::same(&column.name, DEFAULT_TIME)) {
                Some(column) => column.is_time = true,
                None => table = table.at(DEFAULT_TIME, SqlType::TIMESTAMP),
            }
        }
        let time = table.time().map(|time| time.name.clone());
        table.keys.splice(..0, time.filter(|_| !self.keys.is_empty()));
        let mut keys = HashSet::new();
        table.keys.retain(|key| keys.insert(names::fold(key).into_owned()));
        table.check().map_err(|error| error.in_table(&self.name))?;
        Ok(table)
    }

    fn check(&self) -> Result<(), Error> {
        if self.name.is_empty() {
            return Err(invalid("it has no name; give one with `named`"));
        }
        names::check_table(&self.name, MAX_NAME_LEN).map_err(invalid)?;
        self.ttl.map_or(Ok(()), |ttl| ttl.check(self.partition_by)).map_err(invalid)?;
        if self.columns.len() > MAX_COLUMNS {
            return Err(invalid(format_args!("it has more than {MAX_COLUMNS} columns")));
        } else if self.columns.iter().filter(|column| column.is_time).count() > 1 {
            return Err(invalid("it has more than one designated timestamp"));
        }
        let mut taken = HashSet::new();
        for column in &self.columns {
            column.check().map_err(|error| error.in_column(&column.name))?;
            if !taken.insert(names::fold(&column.name)) {
                let cause = "it is declared twice (names ignore letter case)";
                return Err(invalid(cause).in_column(&column.name));
            }
        }
        self.keys.iter().try_for_each(|key| match self.find(key) {
            None => Err(invalid("this key is not among the columns").in_column(key)),
            Some(column) if column.ty.kind.ty == ColumnType::DoubleArray => {
                Err(invalid("an array cannot be a key").in_column(key))
            }
            Some(_) => Ok(()),
        })
    }
}

/// These are for a table that is [checked](Self::checked). No valid name holds a quote.
impl Table {
    pub(crate) fn find(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| names::same(&column.name, name))
    }

    pub(crate) fn time(&self) -> Option<&Column> {
        self.columns.iter().find(|column| column.is_time)
    }

    /// Its keys as rows name them, so the first is the empty name of the time.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.keys.iter().enumerate().map(|(index, key)| if index == 0 { "" } else { key })
    }

    pub(crate) fn create(&self) -> String {
        let columns = Vec::from_iter(self.columns.iter().map(|column| format!("    {column}")));
        let time = self.time().map_or(DEFAULT_TIME, |time| &time.name);
        let mut sql = format!(
            "CREATE TABLE IF NOT EXISTS \"{}\" (\n{}\n) TIMESTAMP(\"{time}\") PARTITION BY {}",
            self.name,
            columns.join(",\n"),
            self.partition_by
        );
        sql.extend(self.ttl.map(|ttl| format!(" TTL {ttl}")));
        sql += " WAL";
        if !self.keys.is_empty() {
            let _ = write!(sql, "\nDEDUP UPSERT KEYS(\"{}\")", self.keys.join("\", \""));
        }
        sql
    }

    pub(crate) fn add(&self, column: &Column) -> String {
        format!("ALTER TABLE \"{}\" ADD COLUMN IF NOT EXISTS {column}", self.name)
    }
}

impl Column {
    fn check(&self) -> Result<(), Error> {
        names::check_column(&self.name, MAX_NAME_LEN).map_err(invalid)?;
        self.ty.check().map_err(invalid)?;
        if self.is_time && !self.ty.kind.ty.is_timestamp() {
            Err(invalid("as the designated timestamp it must be a TIMESTAMP or a TIMESTAMP_NS"))
        } else if self.capacity.is_some_and(|capacity| !SYMBOL_CAPACITIES.contains(&capacity)) {
            Err(invalid(format_args!("a symbol's capacity must lie in {SYMBOL_CAPACITIES:?}")))
        } else {
            Ok(())
        }
    }
}

impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\" {}", self.name, self.ty)?;
        self.capacity.map_or(Ok(()), |capacity| write!(f, " CAPACITY {capacity}"))
    }
}

fn invalid(cause: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Config, cause)
}

/// Why a row is refused that lacks `key`, which is empty for the time.
#[cold]
pub(crate) fn missing_key(key: &str) -> Error {
    let error = |cause| Error::new(ErrorKind::InvalidRow, cause);
    if key.is_empty() {
        error("the table has keys, so a row needs its own time; a replay would get another")
    } else {
        error("the row gives this key no value, and could replace another row").in_column(key)
    }
}
