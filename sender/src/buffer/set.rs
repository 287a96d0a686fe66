//! A set of table buffers: where rows wait, in columns, until they are flushed.
//!
//! A row is written straight into the columns. Whatever else it would change (the dictionary, the
//! unit of earlier values) waits in the draft until it commits, so a rollback only has to take the
//! last cell off each column and drop what the row added. A row that is left open, however that
//! came about, is rolled back by the next call that changes the set. So is a group.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use qwp_protocol::limits::{MAX_MESSAGE_LEN, MAX_NAME_LEN};
use qwp_protocol::names::DEFAULT_TIME;
use qwp_protocol::{ColumnType, Kind, Timestamp, names};

use super::check::{TIME_LEN, check_columns, check_size, check_time, framing};
use super::columns::{Columns, TIME};
use super::draft::{Draft, invalid};
use super::interner::Interner;
use super::ledger::Ledger;
use super::limits::{ColumnFlags, RowLimits};
use super::lines;
use super::quota::Quota;
use super::rescale::{self, Mismatch};
use super::savepoint::Savepoint;
use super::seal::Sealer;
use super::tables::{NO_TABLE, Tables};
use super::writer::{CellWriter, Cursor};
use crate::config::{Settings, Transport};
use crate::error::{Error, ErrorKind};
use crate::frame::GroupId;
use crate::schema::Catalog;
use crate::status::Pending;

/// The table buffers of one producer. It is `Send`, and does no I/O.
pub(crate) struct BufferSet {
    pub(super) tables: Tables,
    pub(super) draft: Draft,
    pub(super) symbols: Interner,
    pub(super) ledger: Ledger,
    pub(super) limits: Arc<RowLimits>,
    pub(super) savepoint: Savepoint,
    /// Whether it refuses [strays](super::conflicts).
    pub(super) checks_types: bool,
    /// Whether it is a `Buffer`'s.
    pub(super) is_detached: bool,
    /// Whether its rows are those that a sender has handed back.
    pub(super) is_handed_back: bool,
    /// The last ticket that it has given to a group or a flush.
    pub(super) last_group: GroupId,
    pub(super) quota: Quota,
    pub max_buf_size: usize,
    /// The same, unless [`Self::assume_flushed`] has raised it.
    pub(super) max_bytes: usize,
    is_for_datagrams: bool,
    pub(super) sealer: Sealer,
    pub(super) flushes: u32,
    pub(super) auto_flush: bool,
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
    pub(super) fn open_row(&mut self, table: &str) {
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
    pub(super) fn roll_back(&mut self) {
        let id = self.tables.current_id();
        self.tables.current.roll_back(self.draft.new_columns, id, &mut self.ledger);
        if self.draft.is_in_new_table {
            self.savepoint.forget_table(id);
            self.remove(id);
        }
        self.draft.close();
    }

    /// Forgets a table that has no rows.
    pub(super) fn remove(&mut self, id: usize) {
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

    pub(super) fn find(&self, name: &str) -> Option<usize> {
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

/// Ending a row: all of it is kept, or none.
impl BufferSet {
    /// Keeps the open row, or rolls it back and says why. `None` is the server's clock.
    #[inline(always)]
    pub fn commit(&mut self, cursor: Cursor, time: Option<Timestamp>) -> Result<(), Error> {
        match self.try_commit(cursor, time) {
            true => Ok(()),
            false => self.commit_with_care(cursor.row_bytes(time), time),
        }
    }

    /// Keeps the open row if it needs no close look, as most do not, and says whether it did.
    #[inline(always)]
    pub(super) fn try_commit(&mut self, cursor: Cursor, time: Option<Timestamp>) -> bool {
        let added = Pending { rows: 1, bytes: cursor.row_bytes(time) };
        let (limit, watched) = self.limits.get();
        let (id, table) = (self.tables.current_id(), &mut self.tables.current);
        let is_plain = !self.draft.is_unusual
            && cursor.bytes > 0
            && added.bytes + table.columns().overhead <= limit
            && !table.columns().flags.meets(watched)
            && table.columns().fits_at == self.limits.catalog.version()
            && self.ledger.pending.bytes + added.bytes <= self.max_bytes
            && self.ledger.pending.rows < self.quota.safe_rows;

        let is_written = is_plain
            && time.is_none_or(|time| {
                table.edit(|arena, columns| {
                    let (column, kind) =
                        (&mut columns.list[TIME], Kind::of(ColumnType::of_time(time)));
                    let fits = time.can_be_designated()
                        && column.kind == kind
                        && column.filled == columns.rows;
                    if fits {
                        column.filled += 1;
                        column.values.push(arena, &time.ticks().to_le_bytes());
                    }
                    fits
                })
            });
        if is_written {
            table.commit(added, id, &mut self.ledger);
            self.draft.is_open = false;
        }
        is_written
    }

    #[cold]
    #[inline(never)]
    pub(super) fn commit_with_care(
        &mut self,
        bytes: usize,
        time: Option<Timestamp>,
    ) -> Result<(), Error> {
        let bytes = match self.check_all(bytes, time) {
            Ok(bytes) => bytes,
            Err(mut error) => {
                // What a server has said, as in a halt, is about other rows.
                if error.table().is_none() && error.status().is_none() {
                    error = error.in_table(self.tables.current.label().as_str());
                }
                self.roll_back();
                return Err(error);
            }
        };
        // Nothing fails from here on, so earlier values and the dictionary may change.
        self.define_new_symbols();
        self.rescale_or_start_block();
        let id = self.tables.current_id();
        self.tables.current.commit(Pending { rows: 1, bytes }, id, &mut self.ledger);
        self.draft.close();
        self.roll_over_if_full();
        Ok(())
    }

    /// Finds the first reason not to keep the open row. Returns its bytes, which this may change.
    fn check_all(&mut self, mut bytes: usize, time: Option<Timestamp>) -> Result<usize, Error> {
        self.learn_table();
        self.check_row(bytes, time)?;
        self.check_fit(time.is_some())?;
        if self.has_conflict() {
            bytes = self.resolve_conflicts(bytes)?;
        }
        self.check_quota(1)?;
        self.check_room(bytes)?;
        Ok(bytes)
    }

    fn define_new_symbols(&mut self) {
        self.tables.current.edit(|arena, columns| {
            for (index, (position, text)) in self.draft.new_symbols().enumerate() {
                // Only a later one can be known by now, from the same row.
                let id =
                    if index == 0 { self.symbols.learn(text) } else { self.symbols.intern(text) };
                columns.list[position].pop();
                columns.list[position].push_symbol(arena, id);
            }
        });
    }

    /// Brings each column to one unit. Where the open row cannot share a block with the earlier
    /// ones, they are sealed and it starts the next.
    fn rescale_or_start_block(&mut self) {
        if self.has_conflict() {
            return self.start_block();
        }
        let list = &self.tables.current.columns().list;
        if self.draft.rescales.iter().any(|&(at, kind)| rescale::refines(&list[at], kind)) {
            self.preserve_current();
        }
        let shares_block = self.tables.current.edit(|_, columns| {
            let mismatch = |columns: &Columns<'_>, position: usize, kind: Kind| Mismatch {
                start: columns.list[position].values.len() - kind.width().unwrap_or(0),
                kind,
            };
            let can_mend = |&(at, kind): &(usize, Kind)| {
                mismatch(columns, at, kind).can_mend(&columns.list[at])
            };
            let shares_block =
                self.draft.rescales.iter().all(can_mend) && !lists_the_time_twice(columns);
            for &(position, kind) in self.draft.rescales.iter().filter(|_| shares_block) {
                mismatch(columns, position, kind).mend(&mut columns.list[position]);
            }
            shares_block
        });
        if !shares_block {
            self.start_block();
        }
    }

    fn start_block(&mut self) {
        let table = &mut self.tables.current;
        let Columns { list, rows, .. } = table.columns();
        let cells: Vec<_> =
            list.iter().map(|column| column.last_value(*rows).map(<[u8]>::to_vec)).collect();
        table.edit(|_, columns| columns.roll_back(0));

        if self.has_conflict() {
            self.change_types()
        } else {
            self.seal_current()
        }

        self.tables.current.edit(|arena, columns| {
            self.draft
                .rescales
                .iter()
                .for_each(|&(position, kind)| columns.list[position].kind = kind);
            for (column, cell) in columns.list.iter_mut().zip(cells) {
                if let Some(bytes) = cell {
                    column.push(arena, column.kind, bytes.len(), |spare| {
                        spare.copy_from_slice(&bytes)
                    });
                }
            }
        });
    }

    /// Adds the time to the open row, and finds the first fault that the row has by itself.
    pub(super) fn check_row(&mut self, bytes: usize, time: Option<Timestamp>) -> Result<(), Error> {
        if let Some(error) = self.draft.error.take() {
            return Err(error);
        }
        let (limit, watched) = self.limits.get();
        let table = &mut self.tables.current;
        if let Some(time) = time {
            check_time(time)?;
            table.edit(|arena, columns| {
                columns.admit(&mut self.draft, TIME, Kind::of(ColumnType::of_time(time)));
                let column = &mut columns.list[TIME];
                column.fill_nulls(arena, columns.rows);
                column.push(arena, column.kind, TIME_LEN, |spare| {
                    spare.copy_from_slice(&time.ticks().to_le_bytes())
                });
            });
        }

        let columns = table.columns();
        if let Some(version) = self.limits.line_version() {
            lines::check(columns, version)?;
        }
        if columns.flags.meets(watched) {
            check_columns(columns)?;
        }
        if bytes + columns.overhead > limit {
            let framing = framing(table.label().as_str(), columns, self.is_for_datagrams);
            check_size(bytes + framing, limit)?;
        }
        self.check_group_symbols(self.draft.new_symbols().count())
    }

    /// Fails if `bytes` more would pass `max_buf_size`.
    pub(super) fn check_room(&self, bytes: usize) -> Result<(), Error> {
        let pending = self.ledger.pending.bytes;
        if pending.saturating_add(bytes) <= self.max_bytes {
            return Ok(());
        }
        let limit = self.max_buf_size;
        let cause = match self.is_in_group() && (self.auto_flush || self.pending().rows == 0) {
            true => format!(
                "the group is too large: {bytes} more bytes would take it past max_buf_size \
                 ({limit}); write smaller groups, or raise that"
            ),
            false => format!(
                "the buffer is full: {pending} bytes are pending, {bytes} more would pass \
                 max_buf_size ({limit}); flush first, or raise it"
            ),
        };
        Err(Error::new(ErrorKind::BufferFull, cause))
    }
}

/// A block that has the designated column both by name and unnamed can corrupt its table.
fn lists_the_time_twice(columns: &Columns<'_>) -> bool {
    let has_values = |position: usize| columns.list[position].count() > 0;
    columns.flags.meets(ColumnFlags::NAMES_THE_TIME)
        && has_values(TIME)
        && columns.find(DEFAULT_TIME).is_some_and(has_values)
}
