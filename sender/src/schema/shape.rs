//! A table's columns.

use foldhash::HashMap;
use qwp_protocol::SqlType;
use qwp_protocol::names::{self, DEFAULT_TIME};

use super::table::Table;
use super::target::Target;

/// A column as a server describes it.
#[derive(Debug, Clone)]
pub(crate) struct Found {
    pub name: String,
    /// As SQL spells it. No value may have it.
    pub ty: String,
    pub is_time: bool,
    pub is_key: bool,
}

impl Found {
    /// As on the wire, the designated column has the empty name.
    pub fn name_in_rows(&self) -> &str {
        if self.is_time { "" } else { &self.name }
    }
}

/// Each column by its folded name. The designated one also has the empty name.
#[derive(Debug, Clone, PartialEq, Default)]
pub(crate) struct Shape(HashMap<Box<str>, Target>);

impl Shape {
    pub fn of(columns: &[Found]) -> Self {
        let mut shape = Self::default();
        for column in columns {
            shape.add_typed(&column.name, SqlType::parse(&column.ty), column.is_time);
        }
        shape.add("", Target::Unknown);
        shape
    }

    /// What every table has that the server creates. Its first row may choose the finer unit.
    pub fn of_new_table() -> Self {
        let mut shape = Self::default();
        shape.add_typed(DEFAULT_TIME, Some(SqlType::TIMESTAMP), true);
        shape
    }

    /// The columns of a `declared` table, and those that only its `reading` has.
    pub fn of_declared(declared: &Table, reading: Option<&Self>) -> Self {
        let mut shape = Self::default();
        for column in &declared.columns {
            shape.add_typed(&column.name, Some(column.ty), column.is_time);
        }
        for (name, &target) in reading.into_iter().flat_map(|reading| &reading.0) {
            shape.add(name, target);
        }
        shape
    }

    fn add_typed(&mut self, name: &str, ty: Option<SqlType>, is_time: bool) {
        match ty {
            Some(ty) if is_time => {
                let is_nanos = ty == SqlType::TIMESTAMP_NS;
                self.add("", Target::Time { is_nanos, is_named: false });
                self.add(name, Target::Time { is_nanos, is_named: true });
            }
            _ => self.add(name, ty.map_or(Target::Unknown, Target::Column)),
        }
    }

    /// `None` if the table has no such column.
    pub fn column(&self, name: &str) -> Option<Target> {
        self.0.get(&*names::fold(name)).copied()
    }

    /// Adds a column, unless it has one of that name.
    pub fn add(&mut self, name: &str, target: Target) {
        self.0.entry(names::fold(name).into()).or_insert(target);
    }
}
