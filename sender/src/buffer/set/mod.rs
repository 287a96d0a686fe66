//! A set of table buffers: where rows wait, in columns, until they are flushed.
//!
//! A row is written straight into the columns. Whatever else it would change (the dictionary, the
//! unit of earlier values) waits in the draft until it commits, so a rollback only has to take the
//! last cell off each column and drop what the row added. A row that is left open, however that
//! came about, is rolled back by the next call that changes the set. So is a group.

mod commit;
mod conflicts;
mod fit;
pub mod quota;
pub mod rollback;
mod sealing;
pub mod writer;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use qwp_protocol::limits::{MAX_MESSAGE_LEN, MAX_NAME_LEN};
use qwp_protocol::names;

use crate::buffer::rules::limits::RowLimits;
use crate::buffer::storage::draft::{Draft, invalid};
use crate::buffer::storage::ledger::Ledger;
use crate::buffer::storage::tables::{NO_TABLE, Tables};
use crate::buffer::symbols::interner::Interner;
use crate::config::{Settings, Transport};
use crate::error::{Error, ErrorKind};
use crate::frame::GroupId;
use crate::schema::Catalog;
use crate::status::Pending;
use quota::Quota;
use rollback::savepoint::Savepoint;
use sealing::sealer::Sealer;
use writer::{CellWriter, Cursor};

/// The table buffers of one producer. It is `Send`, and does no I/O.
pub(crate) struct BufferSet {
    pub(in crate::buffer) tables: Tables,
    pub(in crate::buffer) draft: Draft,
    pub(in crate::buffer) symbols: Interner,
    pub(in crate::buffer) ledger: Ledger,
    pub(in crate::buffer) limits: Arc<RowLimits>,
    pub(in crate::buffer) savepoint: Savepoint,
    /// Whether it refuses [strays](conflicts).
    pub(in crate::buffer) checks_types: bool,
    /// Whether it is a `Buffer`'s.
    pub(in crate::buffer) is_detached: bool,
    /// Whether its rows are those that a sender has handed back.
    pub(in crate::buffer) is_handed_back: bool,
    /// The last ticket that it has given to a group or a flush.
    pub(in crate::buffer) last_group: GroupId,
    pub(in crate::buffer) quota: Quota,
    pub max_buf_size: usize,
    /// The same, unless [`Self::assume_flushed`] has raised it.
    pub(in crate::buffer) max_bytes: usize,
    is_for_datagrams: bool,
    pub(in crate::buffer) sealer: Sealer,
    pub(in crate::buffer) flushes: u32,
    pub(in crate::buffer) auto_flush: bool,
    /// The counts at which its owner wants to hear of a row's end.
    pub watermark: Pending,
    /// Set from another thread when the owner wants to hear of the next one anyway.
    is_late: Arc<AtomicBool>,
}

/// Owns a set whose rows end without passing through it, and decides about flushing.
pub(crate) trait RowObserver: Send {
    /// A row has ended, kept or not, with the set at its watermark.
    fn handle_watermark(&mut self, buffers: &mut BufferSet);

    /// A row was not kept. Returns the error for its caller.
    fn handle_refusal(&mut self, cause: Error) -> Error;

    /// Flushes, since the next row would pass `max_buf_size`.
    fn make_room(&mut self, buffers: &mut BufferSet) -> Result<(), Error>;
}

impl BufferSet {
    /// The set that a sender flushes.
    pub fn new(settings: &Settings, limits: Arc<RowLimits>, is_late: Arc<AtomicBool>) -> Self {
        let set = Self::staging(settings, limits);
        Self {
            ledger: Ledger::new(settings.buffers.flush_interval.is_some()),
            quota: Quota::new(
                settings.queue.transaction && settings.transport == Transport::WebSocket,
            ),
            sealer: Sealer::new(settings.buffers.initial_bytes, set.is_for_datagrams),
            auto_flush: settings.buffers.auto_flush,
            watermark: Pending { rows: 1, bytes: usize::MAX },
            is_late,
            ..set
        }
    }

    /// A set that is never flushed, but refuses the rows that a producer's would.
    pub fn staging(settings: &Settings, limits: Arc<RowLimits>) -> Self {
        let (max_name_len, max_bytes) = (settings.buffers.max_name_len, settings.buffers.max_bytes);
        let is_for_datagrams = settings.transport == Transport::Udp;
        Self {
            is_for_datagrams,
            sealer: Sealer::new(0, is_for_datagrams),
            checks_types: settings.buffers.check_types,
            ..Self::limited(limits, max_name_len, max_bytes)
        }
    }

    /// A set that is never flushed, and takes any row that some sender would.
    pub fn detached() -> Self {
        let limits = Arc::new(RowLimits::new(MAX_MESSAGE_LEN, None, Catalog::default()));
        let set = Self::limited(limits, MAX_NAME_LEN, u32::MAX as usize);
        Self { is_detached: true, ..set }
    }

    fn limited(limits: Arc<RowLimits>, max_name_len: usize, max_bytes: usize) -> Self {
        Self {
            tables: Tables::new(),
            draft: Draft::new(max_name_len),
            symbols: Interner::default(),
            ledger: Ledger::new(false),
            limits,
            savepoint: Savepoint::default(),
            checks_types: true,
            is_detached: false,
            is_handed_back: false,
            last_group: GroupId::default(),
            quota: Quota::new(false),
            max_buf_size: max_bytes,
            max_bytes,
            is_for_datagrams: false,
            sealer: Sealer::new(0, false),
            flushes: 0,
            auto_flush: false,
            watermark: Pending { rows: usize::MAX, bytes: usize::MAX },
            is_late: Arc::default(),
        }
    }

    #[inline(always)]
    pub fn pending(&self) -> Pending {
        if self.is_in_group() { self.savepoint.pending } else { self.ledger.pending }
    }

    /// Counts an open group's rows too. That saves a test where there can be none.
    #[inline(always)]
    pub fn pending_with_group(&self) -> Pending {
        self.ledger.pending
    }

    /// How many symbol ids it may know.
    pub fn symbol_count(&self) -> u32 {
        self.symbols.count
    }

    #[inline(always)]
    pub fn is_at_watermark(&self) -> bool {
        let pending = self.ledger.pending;
        pending.rows >= self.watermark.rows
            || pending.bytes >= self.watermark.bytes
            || self.is_late.load(Ordering::Relaxed)
    }

    /// Whether the write that failed with `error` is to be tried again after an auto-flush.
    pub fn has_room_after_flush(&self, error: &Error) -> bool {
        error.kind() == ErrorKind::BufferFull
            && self.auto_flush
            && self.pending().rows > 0
            && !self.is_in_group()
    }

    /// Gives the next rows the room that they would have after a flush, whatever is pending.
    #[inline(always)]
    pub fn assume_flushed(&mut self) {
        let room = self.ledger.pending.bytes.saturating_add(self.max_buf_size);
        self.max_bytes = room.min(u32::MAX as usize);
    }

    /// Ends what [`Self::assume_flushed`] began.
    #[inline(always)]
    pub fn restore_limit(&mut self) {
        self.max_bytes = self.max_buf_size;
    }

    /// When the oldest pending row was committed, if there is an age trigger.
    pub fn oldest(&self) -> Option<Instant> {
        self.ledger.oldest().filter(|_| self.pending().rows > 0)
    }

    /// Opens a row in `table`.
    #[inline(always)]
    pub fn begin(&mut self, table: &str) {
        self.roll_back_if_open();
        self.open_row(table);
    }

    #[inline(always)]
    pub(in crate::buffer) fn open_row(&mut self, table: &str) {
        self.draft.is_open = true;
        if !self.tables.select_predicted(table) {
            self.find_or_add(table);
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

    /// Rolls back the open row and the open group, if there are any.
    #[inline(always)]
    pub fn roll_back_if_open(&mut self) {
        if self.draft.is_open | self.is_in_group() {
            self.roll_back_all();
        }
    }

    #[cold]
    #[inline(never)]
    fn roll_back_all(&mut self) {
        self.roll_back_row();
        if self.is_in_group() {
            self.roll_back_group();
        }
    }

    #[inline(always)]
    pub fn roll_back_row(&mut self) {
        if self.draft.is_open {
            self.roll_back();
        }
    }

    #[cold]
    pub(in crate::buffer) fn roll_back(&mut self) {
        let id = self.tables.current_id();
        self.tables.current.roll_back(self.draft.new_columns, id, &mut self.ledger);
        if self.draft.is_in_new_table {
            self.savepoint.forget_table(id);
            self.remove(id);
        }
        self.draft.close();
    }

    /// Forgets a table that has no rows.
    pub(in crate::buffer) fn remove(&mut self, id: usize) {
        self.tables.remove(id);
        if id < self.tables.len() {
            self.ledger.renumber(self.tables.len(), id);
        }
    }

    #[inline(never)]
    fn find_or_add(&mut self, name: &str) {
        let id = self.find(name).unwrap_or_else(|| self.add(name));
        self.tables.select(id);
    }

    pub(in crate::buffer) fn find(&self, name: &str) -> Option<usize> {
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
