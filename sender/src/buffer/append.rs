//! Moves rows between buffer sets, a column at a time.
//!
//! Each block of the source is read as a batch. All of those are checked before the first is
//! appended, so the rows are kept whole or not at all.

use std::borrow::Cow;

use qwp_protocol::{Block, ColumnType, Dictionary, Kind, Row, Symbols, names, varint};

use super::batch::{Batch, EpochTexts, Series, symbol_size};
use super::bulk::{SYMBOLS_PER_PIECE, most_symbols};
use super::column::Column;
use super::columns::{Columns, TIME};
use super::set::BufferSet;
use super::table::Table;
use super::votes::is_one_type;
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

        self.check_room_for("buffer", source.pending().bytes)?;
        for batch in batches.iter().flatten() {
            self.begin(batch.table);
            let checked = self
                .open_batch(batch)
                .and_then(|_| self.rehearse_if_in_doubt(batch).map_err(|(error, _)| error));
            let checked =
                self.check_types(checked, |name, kind| source.votes(&batches, batch, name, kind));
            self.roll_back();
            checked.map_err(|error| error.in_table(batch.table))?;
        }

        parts.iter().zip(&batches).for_each(|(part, batches)| self.append_part(part, batches));
        for table in source.ledger.waiting_tables().map(|id| &source.tables[id]) {
            if let Some(id) = self.find(table.label().as_str()) {
                let added = Pending { rows: 0, bytes: table.pending().bytes };
                self.tables[id].count(added, id, &mut self.ledger);
            }
        }
        source.was_appended.set(true);
        Ok((self.last_group != earlier_group).then_some(self.last_group))
    }

    /// How many values of `batch`, one of `all` its own, stand against its target in a column.
    /// None do if a `Buffer` has kept two types there: one row must not keep out all the others.
    fn votes(&self, all: &[Vec<Batch<'_>>], batch: &Batch<'_>, name: &str, kind: Kind) -> usize {
        let in_table = all.iter().flatten().filter(|it| names::same(it.table, batch.table));
        let mut kinds = in_table.filter_map(|it| it.series_named(name)?.first_kind());
        let is_mixed = self.is_detached && kinds.any(|it| !is_one_type(it, kind));
        batch.series_named(name).filter(|_| !is_mixed).map_or(0, Series::count)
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

    /// Takes `frame` as pending rows that are already sealed. All earlier rows must be too.
    pub(super) fn adopt(&mut self, frame: Frame) {
        let dictionary = frame.epoch().read();
        for block in frame.blocks().flatten().filter(|block| block.rows > 0) {
            let added = Pending { rows: block.rows, bytes: counted_bytes(&block, &dictionary) };
            self.count_sealed(block.table, added);
        }
        drop(dictionary);
        self.sealer.frames.extend((frame.rows() > 0).then_some(frame));
    }

    fn prepare_to_read(&mut self) {
        self.roll_back_if_open();
        if self.sealer.is_in_frame() {
            self.seal_all();
        }
        for id in self.ledger.waiting_tables() {
            self.tables[id].fill_nulls();
        }
    }

    /// The pending rows, oldest first.
    fn parts(&self) -> Vec<Part<'_>> {
        let tables = self.ledger.waiting_tables().map(|id| &self.tables[id]);
        let blocks = tables.filter(|table| table.columns().rows > 0).map(block_of).collect();
        let unsealed = Part { epoch: &self.symbols.epoch, blocks };
        self.sealer.frames.iter().map(Part::of_frame).chain([unsealed]).collect()
    }

    fn append_part(&mut self, part: &Part<'_>, batches: &[Batch<'_>]) {
        let groups = part.groups();
        if groups.is_some() && batches.iter().map(most_symbols).sum::<usize>() > SYMBOLS_PER_PIECE {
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

    /// Its first and its last group.
    fn groups(&self) -> Option<(GroupId, GroupId)> {
        let first = self.blocks.iter().filter_map(|(_, runs)| Some(runs.first()?.group)).min();
        let last = self.blocks.iter().filter_map(|(_, runs)| Some(runs.last()?.group)).max();
        first.zip(last)
    }
}

fn block_of(table: &Table) -> (Block<'_>, Cow<'_, [Run]>) {
    let Columns { list, rows, runs, .. } = table.columns();
    let used = table.columns().in_wire_order().filter(|column| column.count() > 0);
    let mut columns: Vec<qwp_protocol::Column<'_>> = used.map(|it| it.source().into()).collect();
    // Rows without any value are a time of nulls, as they are on the wire.
    if columns.is_empty() {
        let nulls = vec![0xFF; rows.div_ceil(8)].into();
        columns.push(qwp_protocol::Column { nulls, ..list[TIME].source().into() });
    }
    (Block { table: table.label().as_str(), rows: *rows, columns }, runs.into())
}

/// The [`Pending::bytes`] of a block's rows.
fn counted_bytes(block: &Block<'_>, symbols: &Dictionary) -> usize {
    let sizes = block.columns.iter().map(|column| match column.kind.ty {
        ColumnType::Symbol => {
            let ids = varint::iter(&column.values).take(column.count);
            ids.filter_map(|id| symbols.text(id)).map(symbol_size).sum()
        }
        _ => column.values.len() + column.ends.len(),
    });
    sizes.sum()
}
