//! Ends a row: all of it is kept, or none.

use qwp_protocol::names::DEFAULT_TIME;
use qwp_protocol::{ColumnType, Kind, Timestamp};

use super::BufferSet;
use super::writer::Cursor;
use crate::buffer::rules::check::{TIME_LEN, check_columns, check_size, check_time, framing};
use crate::buffer::rules::lines;
use crate::buffer::storage::columns::{Columns, TIME};
use crate::buffer::storage::flags::ColumnFlags;
use crate::buffer::storage::rescale::{self, Mismatch};
use crate::error::{Error, ErrorKind};
use crate::status::Pending;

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
    pub(in crate::buffer) fn try_commit(
        &mut self,
        cursor: Cursor,
        time: Option<Timestamp>,
    ) -> bool {
        let added = Pending { rows: 1, bytes: cursor.row_bytes(time) };
        let (limit, watched) = self.limits.get();
        let (id, table) = (self.tables.current_id(), &mut self.tables.current);
        let is_plain = !self.draft.is_unusual
            && cursor.bytes > 0
            && added.bytes + table.columns().overhead <= limit
            && !table.columns().flags.meets(watched)
            && table.columns().fits_at == self.limits.catalog.version()
            && table.columns().key_left_out(time.is_some()).is_none()
            && self.ledger.pending.bytes + added.bytes <= self.max_bytes
            && self.ledger.pending.rows < self.quota.safe_rows;

        let is_written = is_plain
            && time.is_none_or(|time| {
                table.edit(|arena, columns| {
                    let (column, kind) =
                        (&mut columns.list[TIME], Kind::of(ColumnType::of_time(time)));
                    time.can_be_designated()
                        && column.kind == kind
                        && column.filled == columns.rows
                        && column.try_push(arena, kind, &time.ticks().to_le_bytes(), TIME_LEN)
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
    pub(in crate::buffer) fn commit_with_care(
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
        let learnt = self.learn_table();
        self.check_row(bytes, time)?;
        learnt?;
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
    pub(in crate::buffer) fn check_row(
        &mut self,
        bytes: usize,
        time: Option<Timestamp>,
    ) -> Result<(), Error> {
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
    pub(in crate::buffer) fn check_room(&self, bytes: usize) -> Result<(), Error> {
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
