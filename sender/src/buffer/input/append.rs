//! Moves rows between buffer sets, whole or not at all.
//!
//! Each block of the source is read as a batch, and all of those are checked before the first is
//! appended. A group of a few rows is simply written again.

use std::borrow::Cow;
use std::collections::HashMap;

use qwp_protocol::limits::MAX_TABLES;
use qwp_protocol::{
    Block, ColumnType, Dictionary, Kind, Row, Symbols, Timestamp, Value, names, varint,
};

use super::batch::Batch;
use super::bulk::most_symbols;
use crate::buffer::set::BufferSet;
use crate::buffer::set::quota::{check_rows, check_tables};
use crate::buffer::set::rollback::savepoint::MAX_NEW_SYMBOLS;
use crate::buffer::set::writer::Cursor;
use crate::buffer::storage::column::Column;
use crate::buffer::storage::columns::{Columns, Name, TIME};
use crate::buffer::storage::table::Table;
use crate::buffer::symbols::texts::EpochTexts;
use crate::error::Error;
use crate::frame::{Epoch, Frame, GroupId, Run};
use crate::status::Pending;

/// Blocks that share an epoch, and hold each of their groups whole.
struct Part<'a> {
    epoch: &'a Epoch,
    /// Each with its runs, which count from its first row.
    blocks: Vec<(Block<'a>, Cow<'a, [Run]>)>,
}

impl BufferSet {
    /// Keeps all the pending rows of `source`, or none. Returns the id of the last group among them.
    pub fn append(&mut self, source: &mut Self) -> Result<Option<GroupId>, Error> {
        self.roll_back_if_open();
        source.prepare_to_read();
        let (parts, earlier_group) = (source.parts(), self.last_group);
        let dictionaries = Vec::from_iter(parts.iter().map(|part| part.epoch.read()));
        let batches = parts.iter().zip(&dictionaries).map(|(part, texts)| part.batches(texts));
        let batches = Vec::from_iter(batches);

        self.check_size_of(source)?;
        if let Some(most) = self.limits.commit_rows() {
            parts.iter().try_for_each(|part| part.check_groups(most))?;
        }
        for batch in batches.iter().flatten() {
            self.begin(batch.table);
            let checked = self.open_batch(batch).and_then(|placed| {
                self.learn_table()?;
                self.rehearse_if_in_doubt(batch).map_err(|(error, _)| error)?;
                // A buffer cannot be mended, so where it can be, a row is refused later and alone.
                if self.limits.catalog.is_last_check() && !source.is_handed_back {
                    self.check_batch_fit(batch, &placed)?;
                }
                Ok(())
            });
            self.roll_back();
            checked.map_err(|error| error.in_table(batch.table))?;
        }

        for (part, batches) in parts.iter().zip(&batches) {
            self.append_part(part, batches);
            if source.is_handed_back {
                // Such rows may be more than columns can hold.
                self.seal_all();
            }
        }
        for table in source.waiting_tables() {
            if let Some(id) = self.find(table.label().as_str()) {
                let added = Pending { rows: 0, bytes: table.pending().bytes };
                self.tables[id].count(added, id, &mut self.ledger);
            }
        }
        // For a set on the side, which passes the rows on.
        self.is_handed_back = source.is_handed_back;
        Ok((self.last_group != earlier_group).then_some(self.last_group))
    }

    /// Like [`Self::append`], for a `source` that holds just one group.
    pub fn append_group(&mut self, source: &mut Self) -> Result<Option<GroupId>, Error> {
        /// To set up a table's batch takes as long as to write more rows than this.
        const FEW: usize = 8;
        let is_few = source.pending().rows <= FEW * source.ledger.waiting_tables().len();
        let is_unsealed = !source.sealer.is_in_frame() && source.sealer.frames.is_empty();
        if is_few && is_unsealed {
            self.roll_back_if_open();
            self.check_size_of(source)?;
            source.prepare_to_read();
            let (texts, max_bytes) = (source.symbols.epoch.read(), self.max_bytes);
            self.open_group();
            if source.waiting_tables().all(|table| self.rewrite(table, &texts)) {
                return Ok(self.commit_group());
            }
            // The end of a group would take away the room that a flush has made for these rows.
            self.roll_back_if_open();
            self.max_bytes = max_bytes;
        }
        self.append(source)
    }

    /// Writes the rows of another set's `table` into the open group. It gives up at a row that is
    /// refused or has another type, since an append has its own rules for those.
    fn rewrite(&mut self, table: &Table, texts: &Dictionary) -> bool {
        let Columns { list, rows, .. } = table.columns();
        let mut columns = Vec::with_capacity(list.len());
        columns.extend(table.columns().listed().map(|column| (column, column.cells())));
        for _ in 0..*rows {
            self.begin_in_group(table.label().as_str());
            let (mut cursor, mut time) = (Cursor::START, None);
            for (column, cells) in &mut columns {
                let name = Name { text: column.label.as_str(), cache: None };
                let (writer, kind) = (self.writer(&mut cursor), column.kind);
                match cells.next().flatten() {
                    cell if name.text.is_empty() => {
                        time = cell.and_then(|cell| time_in(kind, cell))
                    }
                    None => writer.null(name),
                    Some(id) if kind.ty == ColumnType::Symbol => {
                        let text = varint::read(id).and_then(|(id, _)| texts.text(id));
                        writer.symbol(name, text.unwrap_or_default());
                    }
                    Some(bytes) => writer.value(name, kind, bytes),
                }
            }
            if self.has_conflict() || self.commit(cursor, time).is_err() {
                return false;
            }
        }
        true
    }

    /// Keeps all the pending rows of `side` or none, by moving its frames. So unlike an append, it
    /// takes no longer for more rows. `side` must have [this set's limits](Self::staging).
    pub fn take_over(&mut self, side: &mut Self) -> Result<Option<GroupId>, Error> {
        self.roll_back_if_open();
        self.check_size_of(side)?;

        self.seal_all();
        for table in side.waiting_tables() {
            self.count_sealed(table.label().as_str(), table.pending());
        }
        let shift = self.last_group.0;
        self.last_group.0 += side.last_group.0;
        let (frames, symbol_bytes) = side.seal();
        for frame in frames.drain(..) {
            let renumbered = |run: &Run| Run { group: GroupId(run.group.0 + shift), ..*run };
            let runs = frame.runs().iter().map(renumbered).collect();
            self.sealer.frames.push(frame.with_runs(runs));
        }
        if symbol_bytes > 0 {
            // These frames replace the connection's dictionary, which later rows would otherwise
            // have to bring back in full.
            self.symbols.roll_over();
            self.symbols.new_bytes += symbol_bytes;
        }
        side.release();
        Ok((self.last_group.0 > shift).then_some(self.last_group))
    }

    fn check_size_of(&self, source: &Self) -> Result<(), Error> {
        let tables = source.waiting_tables();
        self.check_transaction(tables.map(|table| (table.label().as_str(), table.pending().rows)))?;
        // A queue holds more than a buffer may, and the caller has no way to divide its rows.
        let bytes = if source.is_handed_back { 0 } else { source.pending().bytes };
        self.check_room_for("buffer", bytes)
    }

    fn waiting_tables(&self) -> impl Iterator<Item = &Table> {
        self.ledger.waiting_tables().map(|id| &self.tables[id])
    }

    /// Drops the columns that have had only nulls, which an append does not pass on. Any column that
    /// is new to its target is then new here too, so earlier uses have no say in their order.
    pub fn drop_null_columns(&mut self) {
        let has_had_values = |column: &Column<'_>| column.is_used() || column.is_recent;
        for id in self.ledger.waiting_tables() {
            self.tables[id].edit(|_, columns| {
                if !columns.list[TIME + 1..].iter().all(has_had_values) {
                    columns.retain(has_had_values);
                }
            });
        }
    }

    /// Decodes the pending rows.
    pub fn decode_rows(&mut self) -> Vec<Row> {
        self.prepare_to_read();
        let mut rows = Vec::new();
        for Part { epoch, blocks } in self.parts() {
            let symbols = epoch.read();
            blocks.iter().for_each(|(block, _)| rows.extend(block.rows(&*symbols)));
        }
        rows
    }

    /// A detached set of the rows of `frames`, whose epochs no producer may add to.
    pub fn of_frames(frames: &[Frame]) -> Self {
        let mut set = Self::detached();
        set.is_handed_back = !frames.is_empty();
        for frame in Frame::rejoin(frames) {
            let mut runs = frame.runs().to_vec();
            for group in runs.chunk_by_mut(|a, b| a.group == b.group) {
                set.last_group = set.last_group.next();
                group.iter_mut().for_each(|run| run.group = set.last_group);
            }
            set.adopt(frame.with_runs(runs.into()));
        }
        set
    }

    fn prepare_to_read(&mut self) {
        self.roll_back_if_open();
        if self.sealer.is_in_frame() {
            self.seal_all();
        }
        for id in self.ledger.waiting_tables() {
            self.tables[id].complete();
        }
    }

    /// The pending rows, oldest first.
    fn parts(&self) -> Vec<Part<'_>> {
        let blocks =
            self.waiting_tables().filter(|table| table.columns().rows > 0).map(block_of).collect();
        let unsealed = Part { epoch: &self.symbols.epoch, blocks };
        self.sealer.frames.iter().map(Part::of_frame).chain([unsealed]).collect()
    }

    fn append_part(&mut self, part: &Part<'_>, batches: &[Batch<'_>]) {
        let groups = part.groups();
        if groups.is_some() && batches.iter().map(most_symbols).sum::<usize>() > MAX_NEW_SYMBOLS {
            // The dictionary cannot roll over between the blocks, so it must have room for all.
            self.seal_all();
            self.symbols.roll_over();
        }
        let (first, last) = groups.unwrap_or_default();
        let shift = self.last_group.next().0.wrapping_sub(first.0);
        if groups.is_some() {
            (self.sealer.has_groups, self.last_group) = (true, GroupId(last.0.wrapping_add(shift)));
        }

        for (batch, (block, runs)) in batches.iter().zip(&part.blocks) {
            let renumbered =
                |run: &Run| Run { group: GroupId(run.group.0.wrapping_add(shift)), ..*run };
            let runs = groups.map(|_| Vec::from_iter(runs.iter().map(renumbered)));
            self.begin(batch.table);
            let placed = self.open_batch(batch).or_else(|_| {
                // An earlier block of the source had other columns.
                self.roll_back();
                self.seal_current();
                self.tables.current.edit(|_, columns| columns.retain(|_| false));
                self.begin(batch.table);
                self.open_batch(batch)
            });
            // A table that has turned out wrong since the check gets these rows as dead letters.
            let _ = self.learn_table();
            debug_assert!(placed.is_ok(), "it was checked against a table that had more in it");
            let added = Pending { rows: block.rows, bytes: 0 };
            self.append_batch(placed.unwrap_or_default(), added, runs.as_deref());
        }
        self.roll_over_if_full();
    }
}

impl<'a> Part<'a> {
    fn of_frame(frame: &'a Frame) -> Self {
        let mut runs = vec![Vec::new(); frame.tables().count()];
        frame.placed_runs().for_each(|(run, block, row)| runs[block].push(Run { row, ..run }));
        let blocks =
            frame.blocks().zip(runs).filter_map(|(it, runs)| Some((it.ok()?, runs.into())));
        Self { epoch: frame.epoch(), blocks: blocks.collect() }
    }

    fn batches(&'a self, texts: &'a Dictionary) -> Vec<Batch<'a>> {
        let texts = EpochTexts { epoch: self.epoch, texts };
        self.blocks.iter().map(|(block, _)| Batch::of_block(block, &texts)).collect()
    }

    /// Fails if a group has more than `most` rows in one table, or too many tables.
    fn check_groups(&self, most: usize) -> Result<(), Error> {
        let rows: usize = self.blocks.iter().map(|(block, _)| block.rows).sum();
        if rows <= most && self.blocks.len() <= MAX_TABLES {
            return Ok(());
        }
        let mut groups = HashMap::<GroupId, HashMap<_, usize>>::new();
        for (block, runs) in &self.blocks {
            for run in runs.iter() {
                let tables = groups.entry(run.group).or_default();
                let rows = tables.entry(names::fold(block.table)).or_default();
                *rows += run.rows as usize;
                check_rows("group", *rows, most).map_err(|error| error.in_table(block.table))?;
                check_tables("group", tables.len())?;
            }
        }
        Ok(())
    }

    /// Its first and its last group.
    fn groups(&self) -> Option<(GroupId, GroupId)> {
        let first = self.blocks.iter().filter_map(|(_, runs)| Some(runs.first()?.group)).min();
        let last = self.blocks.iter().filter_map(|(_, runs)| Some(runs.last()?.group)).max();
        first.zip(last)
    }
}

fn time_in(kind: Kind, bytes: &[u8]) -> Option<Timestamp> {
    if let Value::Timestamp(time) = Value::read(kind, bytes) { Some(time) } else { None }
}

fn block_of(table: &Table) -> (Block<'_>, Cow<'_, [Run]>) {
    let Columns { list, rows, runs, .. } = table.columns();
    let used = table.columns().listed();
    let mut columns: Vec<qwp_protocol::Column<'_>> = used.map(|it| it.source().into()).collect();
    // Rows without any value are a time of nulls, as they are on the wire.
    if columns.is_empty() {
        let nulls = vec![0xFF; rows.div_ceil(8)].into();
        columns.push(qwp_protocol::Column { nulls, ..list[TIME].source().into() });
    }
    (Block { table: table.label().as_str(), rows: *rows, columns }, runs.into())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::sync::Arc;

    use super::*;
    use crate::buffer::input::row::Fields;
    use crate::buffer::rules::limits::RowLimits;
    use crate::config::Builder;

    #[test]
    fn a_small_group_of_another_type_keeps_the_room_that_it_has_waited_for() {
        let conf = "ws::addr=h;max_buf_size=1k;init_buf_size=1k;";
        let settings = Builder::from_conf(conf).unwrap().settings().unwrap();
        let limits = Arc::new(RowLimits::new(1 << 20, None, Default::default()));
        let mut set = BufferSet::new(&settings, limits.clone(), Arc::default());
        while set.put(&BTreeMap::from([("v", 1.5)]).in_table("t")).is_ok() {}
        let mut staged = BufferSet::staging(&settings, limits);
        staged.open_group();
        staged.put_in_group(&BTreeMap::from([("v", "text")]).in_table("t")).unwrap();
        staged.commit_group();

        assert!(set.append_group(&mut staged).is_err());
        set.assume_flushed();
        assert!(set.append_group(&mut staged).unwrap().is_some());
        assert_eq!(set.pending().rows, 1024 / 8 + 1);
    }
}
