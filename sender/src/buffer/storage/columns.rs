//! The columns of one table, and how a name finds its column.

use std::sync::atomic::{AtomicU64, Ordering};

use bumpalo::Bump;
use qwp_protocol::encode::{self, BlockHead};
use qwp_protocol::limits::{MAX_COLUMNS, MAX_NAME_LEN};
use qwp_protocol::{Creation, Kind, names};

use super::column::Column;
use super::draft::{Draft, invalid};
use super::flags::ColumnFlags;
use super::index::NameIndex;
use super::key::Label;
use super::rescale::share_a_column;
use crate::error::Error;
use crate::frame::{Frame, Run};
use crate::schema::{Fit, Shape, Table, Target};

/// The designated timestamp's place. It is always there, so no handle to it can go stale.
pub(crate) const TIME: usize = 0;
pub(crate) const GIVEN_TWICE: &str =
    "the column is given twice in this row (names ignore letter case)";

/// The most that a block spends on itself or on a column, beside the name and the values.
const BLOCK_OVERHEAD: usize = Frame::OVERHEAD + MAX_NAME_LEN + 16;
const COLUMN_OVERHEAD: usize = 8;
/// No catalog has this version.
const IN_DOUBT: u64 = u64::MAX;

/// What each row reads comes first, as in a [`Column`].
#[derive(Debug)]
#[repr(C, align(64))]
pub(crate) struct Columns<'a> {
    /// In the order that rows first named them, behind [`TIME`].
    pub list: Vec<Column<'a>>,
    /// The committed rows that are not yet sealed.
    pub rows: usize,
    /// At least what a message of one row takes, beside that row's counted bytes.
    pub overhead: usize,
    /// Includes the flags of every column.
    pub flags: ColumnFlags,
    /// The catalog's version, if under it every value of each column's kind fits; else [`IN_DOUBT`].
    pub fits_at: u64,
    /// Unique to this list, and renewed when a column leaves it. A cached position that carries
    /// another generation is stale.
    generation: u64,
    /// The positions of the declared keys. One that it lacks is past the end.
    pub keys: Vec<usize>,
    /// The rows that belong to groups, in order.
    pub runs: Vec<Run>,
    /// The version of the catalog that its keys and its columns' targets are from, and how many
    /// columns it had then.
    learnt: (u64, usize),
    /// The columns that the open row gave another type, by position. `list` has their stand-ins.
    pub displaced: Vec<(usize, Column<'a>)>,
    /// Earlier stand-ins, so that a run of refused rows does not fill the arena.
    spares: Vec<Column<'a>>,
    index: NameIndex,
    /// What its last block had before its values, or else empty. The next mostly has the same.
    head: BlockHead,
}

/// A column's name, with the place where a handle caches its position.
#[derive(Debug, Clone, Copy)]
pub struct Name<'a> {
    pub(crate) text: &'a str,
    pub(crate) cache: Option<&'a CachedPosition>,
}

/// A column's position, cached by a handle along with the generation that it holds for.
#[derive(Debug, Default)]
pub struct CachedPosition {
    packed: AtomicU64,
    /// Whether it is a `static` of one name, so that its address stands for that name for ever.
    is_field: bool,
}

impl CachedPosition {
    /// For the `static` of a derived record's field.
    #[cfg(feature = "derive")]
    pub const fn of_field() -> Self {
        Self { packed: AtomicU64::new(0), is_field: true }
    }

    #[inline(always)]
    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    #[inline(always)]
    fn get(&self, generation: u64) -> Option<usize> {
        let cached = self.packed.load(Ordering::Relaxed);
        (cached >> 16 == generation).then_some(cached as u16 as usize)
    }

    fn set(&self, generation: u64, position: usize) {
        self.packed.store(generation << 16 | position as u64, Ordering::Relaxed);
    }
}

impl<'a> Columns<'a> {
    pub fn new() -> Self {
        Self::of(vec![Column::new(Label::unnamed())], 0, Vec::new())
    }

    pub fn of(list: Vec<Column<'a>>, rows: usize, runs: Vec<Run>) -> Self {
        let index = NameIndex::of(list.iter().map(|column| &column.label));
        let mut columns = Self {
            list,
            rows,
            runs,
            overhead: 0,
            flags: ColumnFlags::NONE,
            learnt: (0, 0),
            fits_at: IN_DOUBT,
            keys: Vec::new(),
            displaced: Vec::new(),
            spares: Vec::new(),
            index,
            head: BlockHead::default(),
            generation: 0,
        };
        columns.renew();
        columns
    }

    /// The column at `position`, if it is named `name`, is of `kind` and is ready for the open row.
    #[inline(always)]
    pub fn predicted(
        &mut self,
        position: usize,
        name: Name<'_>,
        kind: Option<Kind>,
    ) -> Option<&mut Column<'a>> {
        let column = self.list.get_mut(position)?;
        let is_bound = name.cache.is_some_and(|cache| column.field == cache.address());
        let is_ready = (is_bound || column.label.is(name.text))
            && kind.is_none_or(|kind| column.kind == kind)
            && column.filled == self.rows;
        is_ready.then_some(column)
    }

    /// How many of `names`, from the first on, are those of the columns behind [`TIME`]. `last`
    /// caches the position of the last such column, for as long as the names stay the same.
    #[inline(always)]
    pub fn count_in_order<'n>(
        &self,
        names: impl ExactSizeIterator<Item = &'n Label<String>>,
        last: &CachedPosition,
    ) -> usize {
        if last.get(self.generation).is_some_and(|last| last >= TIME + names.len()) {
            return names.len();
        }
        let pairs = self.list[TIME + 1..].iter().zip(names);
        let count = pairs.take_while(|(column, name)| column.label.is_spelt_as(name)).count();
        last.set(self.generation, TIME + count);
        count
    }

    /// Finds or adds the column `name` and readies it for the open row's cell, or says why not.
    /// `kind` is `None` for a null. `predicted` is the position to try first.
    #[inline(always)]
    pub fn open(
        &mut self,
        arena: &'a Bump,
        draft: &mut Draft,
        name: Name<'_>,
        kind: Option<Kind>,
        predicted: usize,
    ) -> Result<usize, Error> {
        let position = match self.list.get(predicted) {
            Some(column) if column.label.is(name.text) => predicted,
            _ => self.locate(draft, name)?,
        };
        if self.list[position].filled > self.rows {
            return Err(invalid(GIVEN_TWICE));
        }
        if let Some(kind) = kind.filter(|&kind| kind != self.list[position].kind) {
            let column = &self.list[position];
            if column.is_used() && !share_a_column(column.kind, kind) {
                self.displace(draft, position, name.text);
            }
            self.admit(draft, position, kind);
        }
        if let Some(field) = name.cache.filter(|cache| cache.is_field) {
            self.list[position].field = field.address();
        }
        self.list[position].fill_nulls(arena, self.rows);
        Ok(position)
    }

    /// Lets a value of `kind` into the column at `position`, whose type it must have.
    pub fn admit(&mut self, draft: &mut Draft, position: usize, kind: Kind) {
        let column = &self.list[position];
        if column.kind == kind {
            return;
        }
        if column.count() == 0 {
            self.set_kind(position, kind);
        } else {
            draft.defer_rescale(position, kind);
            self.fits_at = IN_DOUBT;
        }
    }

    /// Sets the kind of a column that holds no values.
    pub fn set_kind(&mut self, position: usize, kind: Kind) {
        self.list[position].kind = kind;
        self.flags = self.flags.with(ColumnFlags::of(kind.ty));
        self.fits_at = IN_DOUBT;
    }

    /// Takes the columns' targets from `shape`, which the catalog has at `version`.
    pub fn learn(&mut self, shape: Option<&Shape>, declared: Option<&Table>, version: u64) {
        let position_of = |key: &str| if key.is_empty() { Some(TIME) } else { self.find(key) };
        let keys = declared.into_iter().flat_map(Table::keys);
        self.keys = keys.map(|key| position_of(key).unwrap_or(usize::MAX)).collect();
        let target_of = |name: &str| shape.and_then(|shape| shape.column(name));
        let displaced = self.displaced.iter_mut().map(|(_, column)| column);
        // A wide table may get its columns a few at a time.
        let (earlier, count) = std::mem::replace(&mut self.learnt, (version, self.list.len()));
        let known = if earlier == version { count } else { 0 };
        for column in self.list.iter_mut().skip(known).chain(displaced) {
            column.target = target_of(column.label.as_str()).unwrap_or(Target::Unknown);
        }
        self.flags = self.flags.without(ColumnFlags::NAMES_THE_TIME);
        let is_ordinary = matches!(target_of(names::DEFAULT_TIME), Some(Target::Column(_)));
        if !is_ordinary && self.find(names::DEFAULT_TIME).is_some() {
            self.flags = self.flags.with(ColumnFlags::NAMES_THE_TIME);
        }
    }

    /// The version of the catalog that the targets of all its columns are from, if there is one.
    pub fn learnt_at(&self) -> Option<u64> {
        let (version, count) = self.learnt;
        (count == self.list.len()).then_some(version)
    }

    /// The index of the first key that the open row gives no value.
    #[inline(always)]
    pub fn key_left_out(&self, has_time: bool) -> Option<usize> {
        let is_set = |column: &Column<'_>| column.filled > self.rows && !column.is_null(self.rows);
        self.keys.iter().position(|&position| match position {
            TIME => !has_time,
            _ => !self.list.get(position).is_some_and(is_set),
        })
    }

    /// Spares later rows their check, if no value of any column's kind can fail it.
    pub fn settle_fit(&mut self) {
        let mut is_in_doubt = !self.displaced.is_empty();
        for position in 0..self.list.len() {
            let column = &self.list[position];
            if column.target.fit(column.kind) != Fit::InDoubt {
                continue;
            }
            // A kind that no row uses any more must not slow down those that leave its column out.
            if let Some(kind) = column.target.kind().filter(|_| !column.is_used()) {
                self.set_kind(position, kind);
            }
            let column = &self.list[position];
            is_in_doubt |= column.target.fit(column.kind) == Fit::InDoubt;
        }
        self.fits_at = self.learnt_at().filter(|_| !is_in_doubt).unwrap_or(IN_DOUBT);
    }

    /// Puts an empty stand-in in the place of the column `name`.
    #[cold]
    fn displace(&mut self, draft: &mut Draft, position: usize, name: &str) {
        draft.is_unusual = true;
        self.fits_at = IN_DOUBT;
        let mut stand_in = self.spares.pop().unwrap_or_else(|| Column::new(Label::unnamed()));
        stand_in.restart();
        (stand_in.field, stand_in.sealed_values) = (0, 0);
        stand_in.label = Label::new(name);
        stand_in.target = self.list[position].target;
        self.displaced.push((position, std::mem::replace(&mut self.list[position], stand_in)));
    }

    /// Puts the displaced columns back in the place of their stand-ins.
    pub fn put_back(&mut self) {
        (0..self.displaced.len()).rev().for_each(|index| self.put_back_one(index));
    }

    pub fn put_back_one(&mut self, index: usize) {
        let (position, column) = self.displaced.remove(index);
        self.spares.push(std::mem::replace(&mut self.list[position], column));
    }

    /// Drops the last `new_columns` columns, and every cell that is not in a committed row.
    pub fn roll_back(&mut self, new_columns: usize) {
        if new_columns > 0 {
            let kept = self.list.len() - new_columns;
            for (position, column) in (kept..).zip(self.list.drain(kept..)) {
                self.index.remove(column.label.as_str(), position);
            }
            self.renew();
        }
        let rows = self.rows;
        self.list.iter_mut().filter(|column| column.filled > rows).for_each(|it| it.truncate(rows));
    }

    /// The position of the column `name`, if there is one.
    #[inline(always)]
    pub fn find(&self, name: &str) -> Option<usize> {
        self.index.find(name, |position| &self.list[position].label)
    }

    /// The open row's values, by column.
    pub fn open_cells(&self) -> impl Iterator<Item = (&Column<'a>, &[u8])> {
        self.list.iter().filter_map(|column| Some((column, column.last_value(self.rows)?)))
    }

    /// Whether a timestamp column has values only in rows without a time, while others have one.
    /// It may then be the table's designated column, which one block must not give both ways.
    /// The nulls must be filled in.
    #[inline]
    pub fn may_list_the_time_twice(&self) -> bool {
        let time = &self.list[TIME];
        let stands_in = |column: &Column<'_>| {
            column.kind.ty.is_timestamp()
                && column.count() > 0
                && (0..self.rows).all(|row| column.is_null(row) || time.is_null(row))
        };
        (1..self.rows).contains(&time.count()) && self.list[TIME + 1..].iter().any(stands_in)
    }

    /// How many rows from `first` on are like that one in having a time or none.
    pub fn timed_alike(&self, first: usize) -> usize {
        let time = &self.list[TIME];
        (first..self.rows).take_while(|&row| time.is_null(row) == time.is_null(first)).count()
    }

    /// Readies its rows to be encoded: each column that has any values gets a value or a null for
    /// every row. Returns the most bytes that those take.
    #[inline]
    pub fn complete(&mut self, arena: &'a Bump) -> usize {
        debug_assert!(self.displaced.is_empty(), "a stand-in would pass for its column");
        let (rows, mut bytes) = (self.rows, 0);
        for column in &mut self.list {
            let listed_as = (column.count() > 0).then_some(column.kind.ty);
            if listed_as.is_some() {
                column.fill_nulls(arena, rows);
                bytes += column.data_len();
            }
            if column.listed_as != listed_as {
                column.listed_as = listed_as;
                self.head.clear();
            }
        }
        // Bitmaps count at their full length: a rolled-back row may have grown the one that is held.
        bytes + self.list.len() * self.rows.div_ceil(8)
    }

    /// Appends the rows, which must be [complete](Self::complete), as a block of `table`. That
    /// leaves it [empty](Self::empty).
    #[inline(always)]
    pub fn move_to(&mut self, out: &mut Vec<u8>, table: &Label, gorilla: bool) {
        if self.head.is_empty() && !self.make_head(table) {
            encode::block(out, table.as_str(), self.rows, std::iter::empty(), gorilla);
            return self.empty();
        }
        let rows = std::mem::take(&mut self.rows);
        self.runs.clear();
        self.head.write(out, rows);
        let (time, others) = self.list.split_at_mut(TIME + 1);
        for column in others {
            column.move_to(out, rows, gorilla);
        }
        time[TIME].move_to(out, rows, gorilla);
    }

    /// Drops its rows, which are now in a frame or another set.
    pub fn empty(&mut self) {
        self.rows = 0;
        self.runs.clear();
        self.list.iter_mut().for_each(Column::restart);
    }

    /// The columns of its block, with the time last, as other clients have it.
    pub fn listed(&self) -> impl Iterator<Item = &Column<'a>> + Clone {
        let (time, others) = self.list.split_at(TIME + 1);
        others.iter().chain(time).filter(|column| column.count() > 0)
    }

    /// Says whether any column has a value, and so whether there is one.
    #[cold]
    fn make_head(&mut self, table: &Label) -> bool {
        let mut head = std::mem::take(&mut self.head);
        head.set(table.as_str(), self.listed().map(Column::source));
        self.head = head;
        !self.head.is_empty()
    }

    /// Drops the columns that are not `wanted`. They must be empty.
    #[cold]
    pub fn retain(&mut self, wanted: impl Fn(&Column<'a>) -> bool) {
        let mut list = std::mem::take(&mut self.list);
        list.retain(|column| wanted(column) || column.label.as_str().is_empty());
        *self = Self::of(list, self.rows, std::mem::take(&mut self.runs));
    }

    #[inline(always)]
    fn locate(&mut self, draft: &mut Draft, name: Name<'_>) -> Result<usize, Error> {
        if let Some(position) = name.cache.and_then(|cache| cache.get(self.generation)) {
            return Ok(position);
        }
        let known = if name.text.len() <= draft.max_name_len { self.find(name.text) } else { None };
        let position = match known {
            Some(position) => position,
            None => self.add(draft, name.text)?,
        };
        if let Some(cache) = name.cache {
            cache.set(self.generation, position);
        }
        Ok(position)
    }

    #[cold]
    fn add(&mut self, draft: &mut Draft, name: &str) -> Result<usize, Error> {
        names::check_column(name, draft.max_name_len).map_err(invalid)?;
        // A flush leaves at most a block's worth of columns behind, so these are all too many.
        if self.list.len() > 2 * MAX_COLUMNS {
            return Err(too_many_columns());
        }
        let position = self.list.len();
        self.list.push(Column::new(Label::new(name)));
        self.index.insert(name, position);
        self.count_in(position);
        draft.note_new_column();
        Ok(position)
    }

    /// Invalidates every cached position, and derives afresh what follows from the list.
    fn renew(&mut self) {
        static GENERATIONS: AtomicU64 = AtomicU64::new(1);
        self.generation = GENERATIONS.fetch_add(1, Ordering::Relaxed);
        self.head.clear();
        self.learnt = (0, 0);
        (self.overhead, self.flags) = (BLOCK_OVERHEAD, ColumnFlags::NONE);
        (0..self.list.len()).for_each(|position| self.count_in(position));
    }

    fn count_in(&mut self, position: usize) {
        self.fits_at = IN_DOUBT;
        let column = &self.list[position];
        self.overhead += column.label.as_str().len() + COLUMN_OVERHEAD;
        self.flags = self.flags.with(ColumnFlags::of(column.kind.ty));
        if position >= MAX_COLUMNS {
            self.flags = self.flags.with(ColumnFlags::WIDE);
        }
        if names::same(column.label.as_str(), names::DEFAULT_TIME) {
            self.flags = self.flags.with(ColumnFlags::NAMES_THE_TIME);
            self.overhead += Creation::OVERHEAD + MAX_NAME_LEN;
        }
    }
}

pub(crate) fn too_many_columns() -> Error {
    invalid(format_args!(
        "too many columns: a table's pending rows may use {MAX_COLUMNS}, the time included"
    ))
}
