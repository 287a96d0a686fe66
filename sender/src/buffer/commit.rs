//! Ends the open row: all of it is kept, or none.

use qwp_protocol::{ColumnType, Kind, Timestamp};

use super::check::TIME_LEN;
use super::columns::{Columns, DEFAULT_TIME_NAME, TIME};
use super::rescale::Mismatch;
use super::{BufferSet, ColumnFlags, Cursor, Pending};
use crate::error::Error;

impl BufferSet {
    /// Keeps the open row, or rolls it back and says why. `None` is the server's clock.
    #[inline(always)]
    pub fn commit(&mut self, cursor: Cursor, time: Option<Timestamp>) -> Result<(), Error> {
        let added = Pending { rows: 1, bytes: cursor.bytes + time.map_or(0, |_| TIME_LEN) };
        let (limit, watched) = self.limits.get();
        let (id, table) = (self.tables.current_id(), &mut self.tables.current);
        let is_plain = !self.draft.is_unusual
            && cursor.bytes > 0
            && added.bytes + table.columns().overhead <= limit
            && !table.columns().flags.meets(watched)
            && self.ledger.pending.bytes + added.bytes <= self.max_bytes;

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
        if !is_written {
            return self.commit_with_care(added.bytes, time);
        }
        table.commit(added, id, &mut self.ledger);
        self.draft.is_open = false;
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn commit_with_care(&mut self, bytes: usize, time: Option<Timestamp>) -> Result<(), Error> {
        if let Err(mut error) = self.check_row(bytes, time) {
            if error.table().is_none() {
                error = error.in_table(self.tables.current.label().as_str());
            }
            self.roll_back();
            return Err(error);
        }
        // Nothing fails from here on, so earlier values and the dictionary may change.
        self.define_new_symbols();
        self.rescale_or_start_block();
        let id = self.tables.current_id();
        self.tables.current.commit(Pending { rows: 1, bytes }, id, &mut self.ledger);
        self.draft.close();
        self.roll_over_if_full();
        Ok(())
    }

    fn define_new_symbols(&mut self) {
        self.tables.current.edit(|arena, columns| {
            for (position, text) in self.draft.new_symbols() {
                columns.list[position].pop();
                columns.list[position].push_symbol(arena, self.symbols.intern(text));
            }
        });
    }

    /// Brings each column to one unit. Where the open row cannot share a block with the earlier
    /// ones, they are sealed and it starts the next.
    fn rescale_or_start_block(&mut self) {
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

        self.seal_table(self.tables.current_id());
        self.finish_frame();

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
}

/// A block that has the designated column both by name and unnamed can corrupt its table.
fn lists_the_time_twice(columns: &Columns<'_>) -> bool {
    let has_values = |position: usize| columns.list[position].count() > 0;
    columns.flags.meets(ColumnFlags::NAMES_THE_TIME)
        && has_values(TIME)
        && columns.find(DEFAULT_TIME_NAME).is_some_and(has_values)
}
