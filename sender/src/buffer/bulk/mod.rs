//! Takes a batch: all of it, or none.
//!
//! The batch is opened as one row of nulls, which finds or adds its columns and rolls back as any
//! row does. Every check runs before the first value is appended, and appending cannot fail.

mod append;
mod remap;

use qwp_protocol::limits::MAX_COLUMNS;

pub(super) use remap::Remaps;

use super::check::TIME_LEN;
use super::columns::{TIME, too_many_columns};
use super::{BufferSet, CellWriter, ColumnFlags, Cursor, Name};
use crate::buffer::Batch;
use crate::buffer::batch::{Content, Series, in_row};
use crate::error::Error;

/// A series that has values, and the position of its column.
type Placed<'a> = (&'a Series<'a>, usize);

impl BufferSet {
    /// Keeps `batch` in place of the open row, which is empty and in the batch's table.
    pub fn commit_batch(&mut self, batch: &Batch<'_>) -> Result<(), Error> {
        let bytes = batch.series().map(|series| series.bytes).sum();
        let checked = self.open_batch(batch).and_then(|placed| {
            self.rehearse_if_in_doubt(batch)?;
            self.check_batch_room(bytes).map(|()| placed)
        });
        match checked {
            Ok(mut placed) if batch.rows() > 0 => {
                // The first symbols get the shortest ids, so those that repeat most go first.
                placed.sort_unstable_by_key(|&(series, position)| (variety(series), position));
                self.draft.close();
                self.append(&placed, batch.rows(), bytes);
                Ok(())
            }
            _ => {
                self.roll_back();
                checked.map(drop).map_err(|error| error.in_table(batch.table))
            }
        }
    }

    /// Finds or adds each column, and checks that it can take the series.
    fn open_batch<'a>(&mut self, batch: &'a Batch<'a>) -> Result<Vec<Placed<'a>>, Error> {
        if let Some(error) = self.draft.error.take().or_else(|| batch.error.clone()) {
            return Err(error);
        }
        let placed = self.tables.current.edit(|arena, columns| {
            let (mut placed, mut position) = (Vec::with_capacity(batch.columns.len() + 1), TIME);
            for series in &batch.columns {
                let name = Name { text: series.name, cache: None };
                position = columns
                    .open(arena, &mut self.draft, name, series.first_kind(), position + 1)
                    .map_err(|error| error.in_column(series.name))?;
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
                return Err(too_many_columns().in_column(series.name));
            }
        }
        Ok(placed)
    }

    /// Unless it is plain that every row would be kept, writes each as a row, checks it and takes
    /// it back. So the rules for a row are in one place.
    fn rehearse_if_in_doubt(&mut self, batch: &Batch<'_>) -> Result<(), Error> {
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
            let bytes = cursor.bytes + time.map_or(0, |_| TIME_LEN);
            self.check_row(bytes, time).map_err(|error| in_row(error, row))?;
            self.empty_open_row();
        }
        Ok(())
    }

    fn check_batch_room(&self, bytes: usize) -> Result<(), Error> {
        self.check_room(bytes).map_err(|error| match self.max_bytes {
            limit if bytes > limit => error.restated(crate::error::ErrorKind::BufferFull, |_| {
                format!(
                    "the batch is too large: alone it takes {bytes} bytes, and max_buf_size is \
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
    let name = Name { text: series.name, cache: None };
    let indexes = series.indexes(&(row..row + 1));
    let Some((kind, _)) = series.kind_at(row).filter(|_| !indexes.is_empty()) else {
        return writer.null(name);
    };
    match (series.symbol(indexes.start), series.wire_form(indexes)) {
        (Some(text), _) => writer.symbol(name, text),
        (None, bytes) => writer.value(name, kind, bytes),
    }
}
