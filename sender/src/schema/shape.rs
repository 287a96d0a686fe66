//! A table's columns.

use foldhash::HashMap;
use qwp_protocol::names::{self, DEFAULT_TIME};
use qwp_protocol::{ColumnType, SqlType};

use super::target::Target;

/// Each column by its folded name. As on the wire, the designated one also has the empty name.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Shape(HashMap<Box<str>, Target>);

impl Shape {
    /// From the name and the SQL type of each column, and whether it is the designated one.
    pub fn of<'a>(columns: impl IntoIterator<Item = (&'a str, &'a str, bool)>) -> Self {
        let mut shape = Self(HashMap::default());
        shape.add("", Target::Unknown);
        for (name, ty, is_designated) in columns {
            match SqlType::parse(ty) {
                Some(ty) if is_designated => {
                    let is_nanos = ty.kind.ty == ColumnType::TimestampNanos;
                    shape.add("", Target::Time { is_nanos, is_named: false });
                    shape.add(name, Target::Time { is_nanos, is_named: true });
                }
                Some(ty) => shape.add(name, Target::Column(ty)),
                None => shape.add(name, Target::Unknown),
            }
        }
        shape
    }

    /// What every table has that the server creates. Its first row may choose the finer unit.
    pub fn of_new_table() -> Self {
        Self::of([(DEFAULT_TIME, "TIMESTAMP", true)])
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
