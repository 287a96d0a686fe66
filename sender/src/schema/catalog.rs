//! The tables that a sender knows. The I/O thread fills it, and the buffers read it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use qwp_protocol::names;

use super::shape::Shape;
use super::table::Table;
use crate::error::Error;
use crate::sync::lock;

/// Its maps are by folded name.
#[derive(Debug, Default)]
pub(crate) struct Catalog {
    declared: HashMap<Box<str>, Arc<Table>>,
    readings: Mutex<HashMap<Box<str>, Reading>>,
    /// Rises whenever a table's shape changes, so that a row need only compare this.
    version: AtomicU64,
    /// How many statements of the program's own may have changed a table.
    statements: AtomicU64,
    /// What every table is taken for, if none is ever looked up.
    presumed: Option<Arc<Shape>>,
}

#[derive(Debug)]
struct Reading {
    /// An error says why a declared table takes no rows.
    shape: Result<Arc<Shape>, Error>,
    at: Instant,
}

impl Catalog {
    /// A table may be altered at any time, so a write is refused only on what is newer than this.
    pub const FRESH_FOR: Duration = Duration::from_secs(1);

    /// If it `presumes`, no table will be looked up, and all are taken for new ones.
    pub fn new(declared: &[Arc<Table>], presumes: bool) -> Self {
        let by_name = |table: &Arc<Table>| (names::fold(&table.name).into(), table.clone());
        Self {
            declared: declared.iter().map(by_name).collect(),
            presumed: presumes.then(|| Shape::of_new_table().into()),
            ..Self::default()
        }
    }

    /// Whether rows leave unjudged, so that the buffers must find all that they can.
    pub fn is_last_check(&self) -> bool {
        self.presumed.is_some()
    }

    #[inline(always)]
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Relaxed)
    }

    pub fn declared(&self, table: &str) -> Option<&Arc<Table>> {
        self.declared.get(&*names::fold(table))
    }

    /// What rows are checked against. Fails for a table that is not as it was declared.
    pub fn shape(&self, table: &str) -> Result<Option<Arc<Shape>>, Error> {
        let read = lock(&self.readings).get(&*names::fold(table)).map(|read| read.shape.clone());
        let read = read.transpose()?;
        Ok(match self.declared(table) {
            Some(declared) => Some(Shape::of_declared(declared, read.as_deref()).into()),
            None => read.or_else(|| self.presumed.clone()),
        })
    }

    /// Whether a value may be refused for what [`Self::shape`] says of its column.
    pub fn is_sure_of(&self, table: &str, column: &str) -> bool {
        let declares = |declared: &Arc<Table>| column.is_empty() || declared.find(column).is_some();
        let read_at = || lock(&self.readings).get(&*names::fold(table)).map(|read| read.at);
        self.declared(table).is_some_and(declares)
            || read_at().map_or(self.presumed.is_some(), |at| at.elapsed() < Self::FRESH_FOR)
    }

    pub fn set(&self, table: &str, shape: Result<Arc<Shape>, Error>, at: Instant) {
        let mut readings = lock(&self.readings);
        let earlier =
            readings.insert(names::fold(table).into(), Reading { shape: shape.clone(), at });
        if earlier.is_none_or(|earlier| earlier.shape != shape) {
            self.version.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub fn forget(&self, table: &str) {
        let mut readings = lock(&self.readings);
        if readings.remove(&*names::fold(table)).is_some() {
            self.version.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// The program has run a statement that may have changed any table.
    pub fn handle_statement(&self) {
        let mut readings = lock(&self.readings);
        readings.clear();
        self.statements.fetch_add(1, Ordering::Relaxed);
        self.version.fetch_add(1, Ordering::Relaxed);
    }

    #[inline]
    pub fn statements(&self) -> u64 {
        self.statements.load(Ordering::Relaxed)
    }
}
