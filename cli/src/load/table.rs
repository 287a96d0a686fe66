//! The table that rows go to: as the server has it, or as the loader is to declare it.

use qwp_sender::{ErrorKind, Handle, SqlType, Table};

use super::options::Options;
use crate::exit::Failure;

pub struct Shape {
    pub columns: Vec<Column>,
    pub is_new: bool,
}

pub struct Column {
    pub name: String,
    /// `None` if no value has that type.
    pub ty: Option<SqlType>,
    pub is_time: bool,
    pub is_key: bool,
}

impl Shape {
    pub fn new() -> Self {
        Self { columns: Vec::new(), is_new: true }
    }

    /// `table` must be a valid name, which holds no quote.
    pub fn look_up(server: &Handle, table: &str) -> Result<Self, Failure> {
        let sql =
            format!("select \"column\", type, designated, upsertKey from table_columns('{table}')");
        let rows = match server.sql(&sql) {
            Err(error)
                if error.kind() == ErrorKind::Sql
                    && error.to_string().contains("table does not exist") =>
            {
                return Ok(Self::new());
            }
            rows => rows?,
        };
        let column = |row: Vec<Option<String>>| {
            let [name, ty, is_time, is_key] = <[_; 4]>::try_from(row).ok()?;
            let [is_time, is_key] = [is_time, is_key].map(|flag| flag.as_deref() == Some("true"));
            Some(Column { name: name?, ty: SqlType::parse(&ty?), is_time, is_key })
        };
        Ok(Self { columns: rows.into_iter().filter_map(column).collect(), is_new: false })
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| same(&column.name, name))
    }

    pub fn time(&self) -> Option<&Column> {
        self.columns.iter().find(|column| column.is_time)
    }

    /// Whether it has a designated timestamp, or will have one.
    pub fn takes_time(&self) -> bool {
        self.is_new || self.time().is_some()
    }

    /// `None` for a table that cannot be declared.
    pub fn declaration(&self, options: &Options) -> Option<Table> {
        let mut table = Table::new(&options.table).partition_by(options.partition_by());
        for Column { name, ty, is_time, is_key } in &self.columns {
            table = match *ty {
                Some(ty) if *is_time => table.at(name, ty),
                Some(ty) => table.column(name, ty),
                None => continue,
            };
            table = if *is_key { table.key(name) } else { table };
        }
        self.takes_time().then_some(table)
    }
}

/// The server ignores letter case in names.
pub fn same(one: &str, other: &str) -> bool {
    one.chars().flat_map(char::to_lowercase).eq(other.chars().flat_map(char::to_lowercase))
}
