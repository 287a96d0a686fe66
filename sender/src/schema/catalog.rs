//! The tables that a sender knows. The I/O thread fills it, and the buffers read it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use qwp_protocol::names;

use super::shape::Shape;
use crate::config::{SchemaMode, Settings};
use crate::sync::lock;

#[derive(Debug, Default)]
pub(crate) struct Catalog {
    /// By folded name, each with the time when the server last gave it.
    tables: Mutex<HashMap<Box<str>, (Arc<Shape>, Instant)>>,
    /// Rises whenever a table's shape changes, so that a row need only compare this.
    version: AtomicU64,
    /// What every table is taken for, if none is ever looked up.
    presumed: Option<Arc<Shape>>,
}

impl Catalog {
    /// A table may be altered at any time, so a write is refused only on what is newer than this.
    pub const FRESH_FOR: Duration = Duration::from_secs(1);

    pub fn new(settings: &Settings) -> Self {
        let presumes = settings.schema.mode == SchemaMode::Off && settings.buffers.check_types;
        Self { presumed: presumes.then(|| Shape::of_new_table().into()), ..Self::default() }
    }

    /// Whether rows leave unjudged, so that the buffers must find all that they can.
    pub fn is_last_check(&self) -> bool {
        self.presumed.is_some()
    }

    #[inline(always)]
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Relaxed)
    }

    pub fn shape(&self, table: &str) -> Option<Arc<Shape>> {
        let known = lock(&self.tables).get(&*names::fold(table)).map(|(shape, _)| shape.clone());
        known.or_else(|| self.presumed.clone())
    }

    pub fn is_fresh(&self, table: &str) -> bool {
        let read_at = lock(&self.tables).get(&*names::fold(table)).map(|&(_, read_at)| read_at);
        read_at.map_or(self.presumed.is_some(), |read_at| read_at.elapsed() < Self::FRESH_FOR)
    }

    pub fn set(&self, table: &str, shape: Arc<Shape>, read_at: Instant) {
        let mut tables = lock(&self.tables);
        let earlier = tables.insert(names::fold(table).into(), (shape.clone(), read_at));
        if earlier.is_none_or(|(earlier, _)| earlier != shape) {
            self.version.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub fn forget(&self, table: &str) {
        let mut tables = lock(&self.tables);
        if tables.remove(&*names::fold(table)).is_some() {
            self.version.fetch_add(1, Ordering::Relaxed);
        }
    }
}
