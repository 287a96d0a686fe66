//! What the way to the server asks of a row.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use super::lines::watched_types;
use crate::buffer::storage::flags::ColumnFlags;
use crate::schema::Catalog;

/// The limits last heard from the server. The I/O thread sets them, and each commit reads them.
#[derive(Debug)]
pub(crate) struct RowLimits {
    /// The row limit, with the watched flags above it, so that one load gives both.
    packed: AtomicU64,
    /// 0 where rows travel as QWP.
    line_version: AtomicU64,
    /// 0 where the server commits any number of rows as one.
    commit_rows: AtomicUsize,
    pub catalog: Arc<Catalog>,
}

impl RowLimits {
    pub fn new(row_limit: usize, line_version: Option<u8>, catalog: Catalog) -> Self {
        let limits = Self {
            catalog: catalog.into(),
            packed: AtomicU64::new(0),
            line_version: AtomicU64::new(0),
            commit_rows: AtomicUsize::new(0),
        };
        limits.set(row_limit, line_version);
        limits
    }

    /// `line_version` is the version of ILP that rows will be turned into, if any.
    pub fn set(&self, row_limit: usize, line_version: Option<u8>) {
        let by_line = line_version.map_or(ColumnFlags::NONE, watched_types);
        let watched = ColumnFlags::WIDE.with(ColumnFlags::NAMES_THE_TIME).with(by_line);
        self.line_version.store(line_version.unwrap_or(0).into(), Ordering::Relaxed);
        self.packed.store(u64::from(watched.0) << 32 | row_limit as u64, Ordering::Relaxed);
    }

    /// The largest message that one row may make, and the flags that call for a closer look.
    #[inline(always)]
    pub fn get(&self) -> (usize, ColumnFlags) {
        let packed = self.packed.load(Ordering::Relaxed);
        (packed as u32 as usize, ColumnFlags((packed >> 32) as u32))
    }

    pub fn set_commit_rows(&self, rows: u64) {
        self.commit_rows.store(usize::try_from(rows).unwrap_or(usize::MAX), Ordering::Relaxed);
    }

    /// The most rows that a group or a transaction may have in one table, if there is a limit.
    #[inline(always)]
    pub fn commit_rows(&self) -> Option<usize> {
        Some(self.commit_rows.load(Ordering::Relaxed)).filter(|&rows| rows > 0)
    }

    pub fn line_version(&self) -> Option<u8> {
        Some(self.line_version.load(Ordering::Relaxed) as u8).filter(|&version| version > 0)
    }
}
