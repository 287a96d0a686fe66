//! Ends the open row: all of it is kept, or none.

use qwp_protocol::limits::{HEADER_LEN, MAX_COLUMNS};
use qwp_protocol::{ColumnType, Kind, Timestamp, varint};

use super::columns::{Columns, DEFAULT_TIME_NAME, TIME, too_many_columns};
use super::draft::invalid;
use super::rescale::Mismatch;
use super::{BufferSet, Cursor, Pending, Traits, lines};
use crate::frame::Frame;
use crate::{Error, ErrorKind};

const TIME_LEN: usize = 8;

impl BufferSet {
    /// Keeps the open row, or rolls it back and says why. `None` is the server's clock.
    #[inline(always)]
    pub fn commit(&mut self, cursor: Cursor, time: Option<Timestamp>) -> Result<(), Error> {
        let added = Pending { rows: 1, bytes: cursor.bytes + time.map_or(0, |_| TIME_LEN) };
        let (limit, watched) = self.terms.get();
        let (id, table) = (self.tables.current_id(), &mut self.tables.current);
        let is_plain = !self.draft.is_unusual
            && cursor.bytes > 0
            && added.bytes + table.columns().overhead <= limit
            && !table.columns().traits.meets(watched)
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
                error = error.in_table(self.tables.current.label.as_str());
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

    /// Adds the time to the open row, and finds the row's first fault.
    pub(super) fn check_row(&mut self, bytes: usize, time: Option<Timestamp>) -> Result<(), Error> {
        if let Some(error) = self.draft.error.take() {
            return Err(error);
        }
        let (limit, watched) = self.terms.get();
        let table = &mut self.tables.current;
        if let Some(time) = time {
            check_time(time)?;
            table.edit(|arena, columns| {
                columns.admit(&mut self.draft, TIME, Kind::of(ColumnType::of_time(time)))?;
                let column = &mut columns.list[TIME];
                column.fill_nulls(arena, columns.rows);
                column.push(arena, column.kind, TIME_LEN, |spare| {
                    spare.copy_from_slice(&time.ticks().to_le_bytes())
                });
                Ok::<_, Error>(())
            })?;
        }

        let columns = table.columns();
        if let Some(version) = self.terms.line_version() {
            lines::check(columns, version)?;
        }
        if columns.traits.meets(watched) {
            check_columns(columns)?;
        }
        if bytes + columns.overhead > limit {
            check_size(
                bytes + framing(table.label.as_str(), columns, self.is_for_datagrams),
                limit,
            )?;
        }
        self.check_room(bytes)
    }

    /// Fails if `bytes` more would pass `max_buf_size`.
    pub(super) fn check_room(&self, bytes: usize) -> Result<(), Error> {
        let (pending, limit) = (self.ledger.pending.bytes, self.max_bytes);
        if pending.saturating_add(bytes) <= limit {
            return Ok(());
        }
        let cause = format_args!(
            "the buffer is full: {pending} bytes are pending, {bytes} more would pass max_buf_size ({limit}); \
             flush first, or raise it"
        );
        Err(Error::new(ErrorKind::BufferFull, cause))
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

pub(crate) fn check_time(time: Timestamp) -> Result<(), Error> {
    if time.can_be_designated() {
        return Ok(());
    }
    let (ticks, (unit, end)) =
        (time.ticks(), if time.is_nanos() { ("ns", 2262) } else { ("µs", 10000) });
    Err(invalid(format_args!(
        "the designated timestamp {ticks} {unit} is out of range: it must lie from 1970 to before the year {end}"
    )))
}

pub(super) fn check_size(size: usize, limit: usize) -> Result<(), Error> {
    if size <= limit {
        return Ok(());
    }
    let cause =
        format_args!("the row is too large: alone it takes {size} bytes, and the limit is {limit}");
    Err(Error::new(ErrorKind::RowTooLarge, cause))
}

fn check_columns(columns: &Columns<'_>) -> Result<(), Error> {
    if columns.traits.meets(Traits::WIDE)
        && columns.list.iter().filter(|it| it.is_used()).count() > MAX_COLUMNS
    {
        let error = too_many_columns();
        let newest = columns.open_cells().map(|(column, _)| column.label.as_str()).last();
        return Err(newest
            .filter(|name| !name.is_empty())
            .into_iter()
            .fold(error, Error::in_column));
    }
    let is_set = |position: usize| columns.list[position].last_value(columns.rows).is_some();
    if is_set(TIME) && columns.find(DEFAULT_TIME_NAME).is_some_and(is_set) {
        return Err(time_given_twice());
    }
    Ok(())
}

pub(super) fn time_given_twice() -> Error {
    let cause = "this is the designated timestamp's name in a table that the server creates, so the time \
                 would be given twice; rename the column, or give the time once";
    invalid(cause).in_column(DEFAULT_TIME_NAME)
}

/// A block that has the designated column both by name and unnamed can corrupt its table.
fn lists_the_time_twice(columns: &Columns<'_>) -> bool {
    let has_values = |position: usize| columns.list[position].count() > 0;
    columns.traits.meets(Traits::NAMES_THE_TIME)
        && has_values(TIME)
        && columns.find(DEFAULT_TIME_NAME).is_some_and(has_values)
}

fn framing(table: &str, columns: &Columns<'_>, is_datagram: bool) -> usize {
    let cells = columns.open_cells().map(|(column, _)| (column.label.as_str(), column.kind));
    row_framing(table, cells, is_datagram)
}

/// What a message of one row with these cells takes, beside the row's counted bytes. Exact for a
/// datagram; for a frame it allows for the longest ids.
pub(super) fn row_framing<'a>(
    table: &str,
    cells: impl Iterator<Item = (&'a str, Kind)>,
    is_datagram: bool,
) -> usize {
    let (count, bytes) = cells.fold((0, 0), |(count, bytes), (name, kind)| {
        let prefix = match kind.ty {
            ColumnType::Symbol => 2,
            ColumnType::Varchar | ColumnType::Binary => 4,
            ColumnType::GeoHash => 1 + usize::from(kind.param.is_multiple_of(8)),
            ty if ty.is_timestamp() => usize::from(!is_datagram),
            ty => usize::from(ty.precision().is_some()),
        };
        (count + 1, bytes + name.len() + 3 + prefix)
    });
    let header = if is_datagram { HEADER_LEN } else { Frame::OVERHEAD };
    // A row with no cells goes as one null time.
    let blank = if count == 0 { 4 + usize::from(!is_datagram) } else { 0 };
    header + 1 + table.len() + 1 + varint::len(count) + bytes + blank
}
