//! Appends a checked batch to its table buffer, a piece at a time.
//!
//! A piece is a range of rows in which each series keeps to one kind, and which cannot overfill the
//! dictionary. Between pieces, the buffer does what it does between rows.

use std::ops::Range;

use bumpalo::Bump;
use qwp_protocol::{ColumnType, Kind};

use super::Placed;
use crate::buffer::batch::{Content, Series};
use crate::buffer::column::Column;
use crate::buffer::columns::{Columns, DEFAULT_TIME_NAME, TIME};
use crate::buffer::interner::Interner;
use crate::buffer::rescale::Mismatch;
use crate::buffer::{BufferSet, ColumnFlags, Pending};

/// Each of a shared sender's buffer sets may define this many in an epoch that is already full.
const SYMBOLS_PER_PIECE: usize = 16 << 10;

impl BufferSet {
    pub(super) fn append(&mut self, placed: &[Placed<'_>], rows: usize, mut bytes: usize) {
        let (longest, mut start) = (self.longest_piece(placed, rows), 0);
        while start < rows {
            let kind_ends = placed.iter().flat_map(|(series, _)| series.kind_at(start));
            let end = kind_ends.fold(rows.min(start + longest), |end, (_, at)| end.min(at));
            let piece = start..end;

            let table = &mut self.tables.current;
            if !table.edit(|arena, columns| shares_block(arena, columns, placed, &piece)) {
                self.seal_table(self.tables.current_id());
                self.finish_frame();
            }
            self.append_piece(placed, &piece);
            // Nobody reads the counts between pieces, so the first can bring all the bytes.
            let added = Pending { rows: piece.len(), bytes: std::mem::take(&mut bytes) };
            let id = self.tables.current_id();
            self.tables.current.commit(added, id, &mut self.ledger);
            self.roll_over_if_full();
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

    fn append_piece(&mut self, placed: &[Placed<'_>], piece: &Range<usize>) {
        self.tables.current.edit(|arena, columns| {
            for (series, position, kind, indexes) in parts(placed, piece) {
                let is_admitted = columns.admit(&mut self.draft, position, kind).is_ok();
                debug_assert!(
                    is_admitted,
                    "the batch was opened with a kind that this one goes with"
                );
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
    columns.flags.meets(ColumnFlags::NAMES_THE_TIME).then(|| columns.find(DEFAULT_TIME_NAME))?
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
            symbols.append_coded(arena, &mut column.values, &**dictionary, &codes[indexes]);
        }
    }
}
