//! Takes a batch: all of it, or none.
//!
//! The batch is opened as one row of nulls, which finds or adds its columns and rolls back as any
//! row does. Every check runs before the first value is appended, and appending cannot fail.
//!
//! It is appended a piece at a time. A piece is a range of rows in which each series keeps to one
//! kind, and which cannot overfill the dictionary. Between pieces, the set does what it does between
//! rows.

use std::collections::HashSet;
use std::ops::Range;

use bumpalo::Bump;
use qwp_protocol::limits::MAX_COLUMNS;
use qwp_protocol::names::DEFAULT_TIME;
use qwp_protocol::{ColumnType, Kind};

use super::batch::{Batch, Content, Series, in_row};
use crate::buffer::set::BufferSet;
use crate::buffer::set::writer::{CellWriter, Cursor};
use crate::buffer::storage::column::Column;
use crate::buffer::storage::columns::{Columns, Name, TIME, too_many_columns};
use crate::buffer::storage::flags::ColumnFlags;
use crate::buffer::storage::rescale::{self, Mismatch};
use crate::buffer::symbols::interner::Interner;
use crate::error::{Error, ErrorKind};
use crate::frame::Run;
use crate::schema::{Fit, Target};
use crate::status::Pending;

/// A batch may define this many in an epoch that is already full.
const SYMBOLS_PER_PIECE: usize = 16 << 10;

/// A series that has values, and the position of its column.
type Placed<'a> = (&'a Series<'a>, usize);

impl BufferSet {
    /// Keeps all the rows of `batch`, or none.
    pub fn put_batch(&mut self, batch: &Batch<'_>) -> Result<(), Error> {
        self.begin(batch.table);
        self.fill_batch(batch)
    }

    /// Like [`Self::put_batch`], in the open group.
    pub fn put_batch_in_group(&mut self, batch: &Batch<'_>) -> Result<(), Error> {
        self.begin_in_group(batch.table);
        self.fill_batch(batch)
    }

    fn fill_batch(&mut self, batch: &Batch<'_>) -> Result<(), Error> {
        let bytes = batch.bytes();
        let checked = self.open_batch(batch).and_then(|placed| {
            self.learn_table()?;
            self.rehearse_if_in_doubt(batch).map_err(|(error, row)| in_row(error, row))?;
            self.check_batch_fit(batch, &placed)?;
            self.check_batch_symbols(batch)?;
            self.check_quota(batch.rows())?;
            self.check_room_for("batch", bytes)?;
            Ok(placed)
        });
        match checked {
            Ok(placed) if batch.rows() > 0 => {
                self.append_batch(placed, Pending { rows: batch.rows(), bytes }, None);
                Ok(())
            }
            _ => {
                self.roll_back();
                checked.map(drop).map_err(|error| error.in_table(batch.table))
            }
        }
    }

    /// Finds or adds each column, and readies it for the series.
    pub(in crate::buffer) fn open_batch<'a>(
        &mut self,
        batch: &'a Batch<'a>,
    ) -> Result<Vec<Placed<'a>>, Error> {
        self.draft.error.take().map_or_else(|| batch.check(), Err)?;
        let placed = self.tables.current.edit(|arena, columns| {
            let (mut placed, mut position) = (Vec::with_capacity(batch.columns.len() + 1), TIME);
            for series in &batch.columns {
                let name = Name { text: &series.name, cache: None };
                position = columns
                    .open(arena, &mut self.draft, name, series.first_kind(), position + 1)
                    .map_err(|error| error.in_column(&series.name))?;
                // The null shows a second series of this name that the column is taken.
                columns.list[position].fill_nulls(arena, columns.rows + 1);
                placed.push((series, position));
            }
            placed.extend(batch.time.iter().map(|series| (series, TIME)));
            placed.retain(|(series, _)| series.first_kind().is_some());
            Ok::<_, Error>(placed)
        })?;
        self.empty_open_row();

        let columns = self.tables.current.columns();
        if columns.flags.meets(ColumnFlags::WIDE) {
            let used = columns.list.iter().filter(|column| column.is_used()).count();
            let mut fresh = placed.iter().filter(|(_, at)| !columns.list[*at].is_used());
            if let Some((series, _)) = fresh.nth(MAX_COLUMNS.saturating_sub(used)) {
                return Err(too_many_columns().in_column(&series.name));
            }
        }
        Ok(placed)
    }

    /// Unless it is plain that every row would be kept, writes each as a row, checks it and takes
    /// it back. So the rules for a row are in one place. An error comes with its row.
    pub(in crate::buffer) fn rehearse_if_in_doubt(
        &mut self,
        batch: &Batch<'_>,
    ) -> Result<(), (Error, usize)> {
        let (limit, watched) = self.limits.get();
        let columns = self.tables.current.columns();
        let largest: usize = batch.series().map(|series| series.largest).sum();
        let may_be_blank = !batch.columns.iter().any(|series| series.count() == series.rows);
        let is_in_doubt = largest + columns.overhead > limit
            || columns.flags.meets(watched)
            || (may_be_blank && self.limits.line_version().is_some());
        if !is_in_doubt {
            return Ok(());
        }
        for row in 0..batch.rows() {
            let mut cursor = Cursor::START;
            for series in &batch.columns {
                write_cell(self.writer(&mut cursor), series, row);
            }
            let time = batch.time.as_ref().and_then(|series| series.time(row));
            self.check_row(cursor.row_bytes(time), time).map_err(|error| (error, row))?;
            self.empty_open_row();
        }
        Ok(())
    }

    /// Like [`Self::check_fit`], for a batch whose series are open at these positions.
    pub(in crate::buffer) fn check_batch_fit(
        &self,
        batch: &Batch<'_>,
        placed: &[(&Series<'_>, usize)],
    ) -> Result<(), Error> {
        let columns = self.tables.current.columns();
        for (index, key) in columns.keys.iter().enumerate() {
            let first_gap = match placed.iter().find(|(_, position)| position == key) {
                Some((series, _)) => series.gaps(0..series.rows).next().map(|gap| gap.start),
                None => (batch.rows() > 0).then_some(0),
            };
            if let Some(row) = first_gap {
                return Err(in_row(self.missing_key(index), row));
            }
        }
        for &(series, position) in placed {
            let column = &columns.list[position];
            if let Err(error) = check_series(series, column.target, batch.time.as_ref())
                && self.is_sure_of(column.label.as_str())
            {
                return Err(error);
            }
        }
        Ok(())
    }

    /// Counts the new symbols one by one only if there may be too many for the open group.
    fn check_batch_symbols(&self, batch: &Batch<'_>) -> Result<(), Error> {
        self.check_group_symbols(most_symbols(batch)).or_else(|_| {
            let columns = batch.columns.iter();
            let texts = columns.flat_map(|it| (0..it.count()).map_while(|index| it.symbol(index)));
            let new = HashSet::<_>::from_iter(texts.filter(|it| self.symbols.find(it).is_none()));
            self.check_group_symbols(new.len())
        })
    }

    pub(in crate::buffer) fn check_room_for(&self, what: &str, bytes: usize) -> Result<(), Error> {
        self.check_room(bytes).map_err(|error| match self.max_buf_size {
            limit if bytes > limit => error.restated(ErrorKind::BufferFull, |_| {
                format!(
                    "the {what} is too large: alone it takes {bytes} bytes, and max_buf_size is \
                     {limit}; write it in parts, or raise that"
                )
            }),
            _ => error,
        })
    }

    /// Takes back the open row's cells, but not its new table or columns.
    fn empty_open_row(&mut self) {
        self.tables.current.edit(|_, columns| columns.roll_back(0));
        self.draft.forget_cells();
    }

    /// Appends a batch that is open and checked. It has `runs` if it is one block among several
    /// that hold groups, and the dictionary must then not change under them.
    pub(in crate::buffer) fn append_batch(
        &mut self,
        mut placed: Vec<Placed<'_>>,
        Pending { rows, mut bytes }: Pending,
        runs: Option<&[Run]>,
    ) {
        // The first symbols get the shortest ids, so those that repeat most go first.
        placed.sort_unstable_by_key(|&(series, position)| (variety(series), position));
        self.draft.close();
        if self.has_conflict() {
            self.change_types();
        }
        let placed = &placed[..];
        let (longest, mut start) = (self.longest_piece(placed, rows), 0);
        while start < rows {
            let kind_ends = placed.iter().flat_map(|(series, _)| series.kind_at(start));
            let end = kind_ends.fold(rows.min(start + longest), |end, (_, at)| end.min(at));
            let piece = start..end;

            let table = &mut self.tables.current;
            if !table.edit(|arena, columns| shares_block(arena, columns, placed, &piece)) {
                self.seal_current();
            }
            self.append_piece(placed, &piece, runs.unwrap_or_default());
            // Nobody reads the counts between pieces, so the first can bring all the bytes.
            let added = Pending { rows: piece.len(), bytes: std::mem::take(&mut bytes) };
            let id = self.tables.current_id();
            self.tables.current.commit(added, id, &mut self.ledger);
            if runs.is_none() {
                self.roll_over_if_full();
            }
            start = end;
        }
    }

    fn longest_piece(&self, placed: &[Placed<'_>], rows: usize) -> usize {
        let is_placed = |position| placed.iter().any(|&(_, at)| at == position);
        // Then no row has both times, and nor may a block.
        if named_time(self.tables.current.columns()).is_some_and(is_placed) && is_placed(TIME) {
            return 1;
        }
        let kinds = placed.iter().flat_map(|(series, _)| series.first_kind());
        let symbols = kinds.filter(|kind| kind.ty == ColumnType::Symbol).count();
        SYMBOLS_PER_PIECE.checked_div(symbols).unwrap_or(rows).max(1)
    }

    fn append_piece(&mut self, placed: &[Placed<'_>], piece: &Range<usize>, runs: &[Run]) {
        let list = &self.tables.current.columns().list;
        if self.is_in_group()
            && parts(placed, piece).any(|(_, at, kind, _)| rescale::refines(&list[at], kind))
        {
            self.preserve_current();
        }
        self.tables.current.edit(|arena, columns| {
            for run in Run::within(runs, piece.clone()) {
                match columns.runs.last_mut() {
                    // A group has one run in a block, however many pieces it is copied in.
                    Some(last) if last.group == run.group => last.rows += run.rows,
                    _ => columns.runs.push(Run { row: run.row + columns.rows as u32, ..run }),
                }
            }
            for (series, position, kind, indexes) in parts(placed, piece) {
                columns.admit(&mut self.draft, position, kind);
                let (column, base) = (&mut columns.list[position], columns.rows);
                let mismatch = Mismatch { start: column.values.len(), kind };

                column.fill_nulls(arena, base);
                append_values(arena, column, &mut self.symbols, series, indexes);
                for gap in series.gaps(piece.clone()) {
                    column.filled = base + gap.start - piece.start;
                    column.fill_nulls(arena, column.filled + gap.len());
                }
                column.filled = base + piece.len();
                if column.kind != kind {
                    mismatch.mend(column);
                }
            }
        });
        self.draft.close();
    }
}

fn check_series(
    series: &Series<'_>,
    target: Target,
    time: Option<&Series<'_>>,
) -> Result<(), Error> {
    let mut start = 0;
    while let Some((kind, end)) = series.kind_at(start).filter(|_| start < series.rows) {
        for row in (start..end).take_while(|_| target.fit(kind) == Fit::InDoubt) {
            let Some(value) = series.value(row) else { continue };
            let has_time = time.is_some_and(|time| time.value(row).is_some());
            let admitted = target.admit(value, has_time);
            admitted.map_err(|misfit| in_row(misfit.error(&series.name), row))?;
        }
        start = end;
    }
    Ok(())
}

/// The most distinct symbols that `batch` can have.
pub(in crate::buffer) fn most_symbols(batch: &Batch<'_>) -> usize {
    let symbols = batch.columns.iter().filter(|it| !matches!(it.content, Content::Wire { .. }));
    symbols.map(|series| variety(series).min(series.count())).sum()
}

/// The most distinct symbols that `series` can have.
fn variety(series: &Series<'_>) -> usize {
    match &series.content {
        Content::Wire { .. } => usize::MAX,
        Content::Spelt { ends, .. } => ends.len(),
        Content::Coded { dictionary, .. } => dictionary.count(),
    }
}

fn write_cell(writer: CellWriter<'_>, series: &Series<'_>, row: usize) {
    let name = Name { text: &series.name, cache: None };
    let indexes = series.indexes(&(row..row + 1));
    let Some((kind, _)) = series.kind_at(row).filter(|_| !indexes.is_empty()) else {
        return writer.null(name);
    };
    match (series.symbol(indexes.start), series.wire_form(indexes)) {
        (Some(text), _) => writer.symbol(name, text),
        (None, bytes) => writer.value(name, kind, bytes),
    }
}

/// The series that have values in `piece`: each with its position, its kind and those values.
fn parts<'a>(
    placed: &[Placed<'a>],
    piece: &Range<usize>,
) -> impl Iterator<Item = (&'a Series<'a>, usize, Kind, Range<usize>)> {
    placed.iter().filter_map(|&(series, position)| {
        let indexes = Some(series.indexes(piece)).filter(|it| !it.is_empty())?;
        Some((series, position, series.kind_at(piece.start)?.0, indexes))
    })
}

/// Whether `piece` can go into one block with the rows that are in the columns.
fn shares_block<'a>(
    arena: &'a Bump,
    columns: &mut Columns<'a>,
    placed: &[Placed<'_>],
    piece: &Range<usize>,
) -> bool {
    if columns.rows == 0 {
        return true;
    }
    let has_values = |position: usize| {
        columns.list[position].count() > 0 || parts(placed, piece).any(|part| part.1 == position)
    };
    if named_time(columns).is_some_and(has_values) && has_values(TIME) {
        return false;
    }
    parts(placed, piece).all(|(series, position, kind, indexes)| {
        let column = &mut columns.list[position];
        if column.kind == kind || column.count() == 0 {
            return true;
        }
        let start = column.values.len();
        column.values.push(arena, series.wire_form(indexes));
        let can_mend = Mismatch { start, kind }.can_mend(column);
        column.values.truncate(start);
        can_mend
    })
}

/// The position of the column that has the designated one's name.
fn named_time(columns: &Columns<'_>) -> Option<usize> {
    columns.flags.meets(ColumnFlags::NAMES_THE_TIME).then(|| columns.find(DEFAULT_TIME))?
}

fn append_values<'a>(
    arena: &'a Bump,
    column: &mut Column<'a>,
    symbols: &mut Interner,
    series: &Series<'_>,
    indexes: Range<usize>,
) {
    match &series.content {
        Content::Wire { ends, .. } if ends.is_empty() => {
            column.values.push(arena, series.wire_form(indexes));
        }
        Content::Wire { .. } => {
            for bytes in indexes.map(|index| series.wire_form(index..index + 1)) {
                column.push(arena, column.kind, bytes.len(), |to| to.copy_from_slice(bytes));
            }
        }
        Content::Spelt { .. } => {
            for text in indexes.flat_map(|index| series.symbol(index)) {
                column.push_symbol(arena, symbols.intern(text));
            }
        }
        Content::Coded { dictionary, codes } => {
            let (mut remaps, intern) =
                (std::mem::take(&mut symbols.remaps), |text: &str| symbols.intern(text));
            remaps.append(arena, &mut column.values, &**dictionary, &codes[indexes], intern);
            symbols.remaps = remaps;
        }
    }
}
