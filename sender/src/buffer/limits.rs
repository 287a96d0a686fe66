//! What the way to the server asks of a row.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use qwp_protocol::ColumnType;

use crate::schema::Catalog;

/// Things about a table's columns that can make one of its rows need a closer look.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ColumnFlags(u32);

impl ColumnFlags {
    pub const NONE: Self = Self(0);
    /// It knows more columns than one block may have.
    pub(super) const WIDE: Self = Self(1 << 30);
    /// A column has the name that the designated one gets.
    pub(super) const NAMES_THE_TIME: Self = Self(1 << 31);

    /// A column has this type.
    pub const fn of(ty: ColumnType) -> Self {
        Self(1 << ty as u8)
    }

    #[inline(always)]
    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    #[inline(always)]
    pub const fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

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
        let by_line = line_version.map_or(ColumnFlags::NONE, super::lines::watched_types);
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
    pub(super) fn commit_rows(&self) -> Option<usize> {
        Some(self.commit_rows.load(Ordering::Relaxed)).filter(|&rows| rows > 0)
    }

    pub(super) fn line_version(&self) -> Option<u8> {
        Some(self.line_version.load(Ordering::Relaxed) as u8).filter(|&version| version > 0)
    }
}
