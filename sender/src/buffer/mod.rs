//! Table buffers: where rows wait, in columns, until they are flushed.
//!
//! A row is written straight into the columns. Whatever else it would change (the dictionary, the
//! unit of earlier values) waits in the draft until it commits, so a rollback only has to take the
//! last cell off each column and drop what the row added. A row that is left open, however that
//! came about, is rolled back by the next call that changes the set.

mod arena_vec;
mod batch;
mod bulk;
mod check;
mod column;
mod columns;
mod commit;
mod draft;
mod index;
mod interner;
mod interop;
mod key;
mod ledger;
mod limits;
mod lines;
mod rescale;
mod row;
mod seal;
mod symbol_cache;
mod table;
mod tables;
mod writer;

use std::sync::Arc;
use std::time::Instant;

use qwp_protocol::names;

pub use batch::{Batch, Dictionary, Symbols, Values};
pub(crate) use check::check_time;
pub use columns::CachedPosition;
pub(crate) use columns::DEFAULT_TIME_NAME;
use draft::Draft;
pub(crate) use draft::invalid;
pub(crate) use interner::CurrentEpoch;
use interner::Interner;
use ledger::Ledger;
use limits::ColumnFlags;
pub(crate) use limits::RowLimits;
#[cfg(feature = "http")]
pub(crate) use lines::uncarried;
pub(crate) use rescale::share_a_column;
#[cfg(feature = "derive")]
pub use row::derived;
pub use row::{
    Cell, ColumnHandle, ColumnName, ColumnValue, Fields, InTable, Record, Row, RowTime, RowWriter,
    StagedRow, SymbolValue,
};
use tables::{NO_TABLE, Tables};
pub use writer::Name;
pub(crate) use writer::{CellWriter, Cursor};

use crate::config::{Settings, Transport};
use crate::error::Error;
use crate::frame::{Frame, FrameBuilder};
use crate::status::Pending;

/// The table buffers of one producer. It is `Send`, and does no I/O.
pub(crate) struct BufferSet {
    tables: Tables,
    draft: Draft,
    symbols: Interner,
    ledger: Ledger,
    limits: Arc<RowLimits>,
    max_bytes: usize,
    is_for_datagrams: bool,
    builder: FrameBuilder,
    /// Pending rows that have left their columns.
    sealed: Vec<Frame>,
    flushes: u32,
}

impl BufferSet {
    pub fn new(settings: &Settings, limits: Arc<RowLimits>, epoch: CurrentEpoch) -> Self {
        let is_for_datagrams = settings.transport == Transport::Udp;
        Self {
            tables: Tables::new(),
            draft: Draft::new(settings.buffers.max_name_len),
            symbols: Interner::new(epoch),
            ledger: Ledger::new(settings.buffers.flush_interval.is_some()),
            limits,
            max_bytes: settings.buffers.max_bytes,
            is_for_datagrams,
            builder: FrameBuilder::new(false, settings.buffers.initial_bytes),
            sealed: Vec::new(),
            flushes: 0,
        }
    }

    #[inline(always)]
    pub fn pending(&self) -> Pending {
        self.ledger.pending
    }

    /// When the oldest pending row was committed, if there is an age trigger.
    pub fn oldest(&self) -> Option<Instant> {
        self.ledger.oldest()
    }

    /// Opens a row in `table`.
    #[inline(always)]
    pub fn begin(&mut self, table: &str) {
        self.roll_back_if_open();
        self.draft.is_open = true;
        if !self.tables.current.label().is(table) {
            self.switch_to(table);
        }
    }

    #[inline(always)]
    pub fn writer<'a>(&'a mut self, cursor: &'a mut Cursor) -> CellWriter<'a> {
        CellWriter {
            table: &mut self.tables.current,
            draft: &mut self.draft,
            symbols: &self.symbols,
            cursor,
        }
    }

    /// Dooms the open row.
    pub fn fail(&mut self, error: Error) {
        self.draft.fail(error);
    }

    #[inline(always)]
    pub fn roll_back_if_open(&mut self) {
        if self.draft.is_open {
            self.roll_back();
        }
    }

    /// Discards the pending rows of one table.
    pub fn clear_table(&mut self, name: &str) {
        self.roll_back_if_open();
        let Some(id) = self.find(name) else { return };
        self.tables[id].clear(id, &mut self.ledger);
        self.remove(id);
        let others = |frame: &Frame| frame.partition(|table| !names::same(table, name)).0;
        self.sealed = self.sealed.iter().map(others).filter(|frame| frame.rows() > 0).collect();
    }

    /// Discards all pending rows.
    pub fn clear(&mut self) {
        self.roll_back_if_open();
        while let Some(id) = self.ledger.newest_table() {
            self.tables[id].clear(id, &mut self.ledger);
        }
        self.sealed.clear();
        self.tables = Tables::new();
    }

    #[cold]
    fn roll_back(&mut self) {
        let id = self.tables.current_id();
        self.tables.current.roll_back(self.draft.new_columns, id, &mut self.ledger);
        if self.draft.is_in_new_table {
            self.remove(id);
        }
        self.draft.close();
    }

    /// Forgets a table that has no rows.
    fn remove(&mut self, id: usize) {
        self.tables.remove(id);
        if id < self.tables.len() {
            self.ledger.renumber(self.tables.len(), id);
        }
    }

    #[inline(never)]
    fn switch_to(&mut self, name: &str) {
        if !self.tables.select_predicted(name) {
            self.find_or_add(name);
        }
    }

    #[inline(never)]
    fn find_or_add(&mut self, name: &str) {
        let id = self.find(name).unwrap_or_else(|| self.add(name));
        self.tables.select(id);
    }

    fn find(&self, name: &str) -> Option<usize> {
        (name.len() <= self.draft.max_name_len).then(|| self.tables.find(name))?
    }

    #[cold]
    fn add(&mut self, name: &str) -> usize {
        if let Err(cause) = names::check_table(name, self.draft.max_name_len) {
            self.draft.fail(invalid(cause).in_table(name));
            return NO_TABLE;
        }
        self.draft.note_new_table();
        self.tables.add(name)
    }
}
