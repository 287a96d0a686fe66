//! One column of a table buffer, kept in wire form so that a flush is a copy.

use bumpalo::Bump;
use qwp_protocol::{self as protocol, ColumnType, Kind};

use super::arena_vec::ArenaVec;
use super::key::Label;
use crate::schema::Target;

/// The fields that a fluent number or symbol needs, up to the label's key, fill the first cache line.
/// Rows in some dozens of tables outgrow a core's first cache, and then pay for each line.
#[derive(Debug)]
#[repr(C, align(64))]
pub(crate) struct Column<'a> {
    /// Binding only while the column has values: one without takes the kind of the next.
    pub kind: Kind,
    /// Its type in its table's last block, if that had it.
    pub listed_as: Option<ColumnType>,
    /// Whether any row flushed since the last sweep gave it a value.
    pub is_recent: bool,
    /// The rows that it has a value or a null for. A row that leaves it out costs nothing: the
    /// nulls are filled in when it is next written or sealed.
    pub filled: usize,
    pub values: ArenaVec<'a>,
    pub label: Label,
    /// The derived field that last found it by name, which then need not compare names again.
    pub field: usize,
    null_count: usize,
    /// The values of pending rows that are already sealed, since it last changed its type.
    pub sealed_values: usize,
    /// Where each text, binary or array value ends. The wire's first offset, 0, is not stored, so
    /// an emptied column holds no bytes.
    ends: ArenaVec<'a>,
    nulls: ArenaVec<'a>,
    /// What the table has under its name.
    pub target: Target,
    /// The kind that it last refused as a stray, and how many values it had then.
    pub stray: Option<(Kind, usize)>,
}

impl<'a> Column<'a> {
    pub fn new(label: Label) -> Self {
        let [values, ends, nulls] = Default::default();
        let kind = Kind::of(ColumnType::Timestamp);
        Self {
            label,
            field: 0,
            kind,
            filled: 0,
            values,
            ends,
            nulls,
            null_count: 0,
            sealed_values: 0,
            is_recent: false,
            target: Target::Unknown,
            stray: None,
            listed_as: None,
        }
    }

    /// How many of its rows are not null.
    #[inline]
    pub fn count(&self) -> usize {
        self.filled - self.null_count
    }

    /// The bytes of its values and their offsets.
    #[inline]
    pub fn data_len(&self) -> usize {
        self.values.len() + self.ends.len()
    }

    /// Whether any pending row gave it a value, and so a type.
    pub fn is_used(&self) -> bool {
        self.values_of_kind() > 0
    }

    /// How many values the pending rows gave it since it last changed its type.
    #[inline]
    pub fn values_of_kind(&self) -> usize {
        self.count() + self.sealed_values
    }

    /// Adds a row with the `len` bytes that `fill` writes. `kind` is the column's, but known at
    /// compile time.
    #[inline(always)]
    pub fn push(&mut self, arena: &'a Bump, kind: Kind, len: usize, fill: impl FnOnce(&mut [u8])) {
        self.filled += 1;
        self.values.append(arena, len, |spare| {
            fill(spare);
            len
        });
        self.note_end(arena, kind);
    }

    /// Adds a row with the first `len` of `bytes`, unless its values would have to grow.
    #[inline(always)]
    pub fn try_push(&mut self, arena: &'a Bump, kind: Kind, bytes: &[u8], len: usize) -> bool {
        let filled = self.filled;
        let fits = self.values.try_push(bytes, len);
        if fits {
            self.filled = filled + 1;
            self.note_end(arena, kind);
        }
        fits
    }

    #[inline(always)]
    fn note_end(&mut self, arena: &'a Bump, kind: Kind) {
        if kind.width().is_none() && kind.ty != ColumnType::Symbol {
            self.ends.push(arena, &(self.values.len() as u32).to_le_bytes());
        }
    }

    #[inline(always)]
    pub fn push_symbol(&mut self, arena: &'a Bump, id: protocol::varint::Short) {
        let (bytes, len) = id.padded();
        self.filled += 1;
        self.values.append(arena, bytes.len(), |spare| {
            spare.copy_from_slice(&bytes);
            len
        });
    }

    #[inline(always)]
    pub fn push_null(&mut self, arena: &'a Bump) {
        let row = self.filled;
        self.nulls.pad_to(arena, row / 8 + 1);
        self.nulls.bytes_mut()[row / 8] |= 1 << (row % 8);
        (self.filled, self.null_count) = (row + 1, self.null_count + 1);
    }

    /// Adds nulls until it has `rows` rows.
    #[inline(always)]
    pub fn fill_nulls(&mut self, arena: &'a Bump, rows: usize) {
        if self.filled < rows {
            self.fill_gap(arena, rows);
        }
    }

    #[inline(never)]
    fn fill_gap(&mut self, arena: &'a Bump, rows: usize) {
        self.nulls.pad_to(arena, rows.div_ceil(8));
        let (first, last) = (self.filled, rows - 1);
        let (from_first, up_to_last) = (0xFF << (first % 8), 0xFF >> (7 - last % 8));
        match &mut self.nulls.bytes_mut()[first / 8..=last / 8] {
            [only] => *only |= from_first & up_to_last,
            [head, middle @ .., tail] => {
                *head |= from_first;
                middle.fill(0xFF);
                *tail |= up_to_last;
            }
            [] => {}
        }
        self.null_count += rows - first;
        self.filled = rows;
    }

    /// Whether `row`, which it must have, is null.
    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.bytes().get(row / 8).is_some_and(|byte| byte >> (row % 8) & 1 == 1)
    }

    /// The value of `row`, if that is its last row and is not null.
    pub fn last_value(&self, row: usize) -> Option<&[u8]> {
        if self.filled != row + 1 || self.is_null(row) {
            return None;
        }
        let values = self.values.bytes();
        let start = match (self.kind.width(), self.kind.ty) {
            (Some(width), _) => values.len() - width,
            (_, ColumnType::Symbol) => last_id_start(values),
            _ => self
                .ends
                .bytes()
                .as_chunks()
                .0
                .iter()
                .nth_back(1)
                .map_or(0, |end| u32::from_le_bytes(*end) as usize),
        };
        Some(&values[start..])
    }

    /// Each row's value in wire form, or `None` for a null.
    #[inline]
    pub fn cells(&self) -> impl Iterator<Item = Option<&[u8]>> {
        let (values, width) = (self.values.bytes(), self.kind.width());
        let (mut ends, mut start) = (self.ends.bytes().as_chunks().0.iter(), 0);
        (0..self.filled).map(move |row| {
            if self.is_null(row) {
                return None;
            }
            let end = match (width, self.kind.ty) {
                (Some(width), _) => start + width,
                (_, ColumnType::Symbol) => {
                    start + 1 + values[start..].iter().position(|&byte| byte < 0x80)?
                }
                _ => u32::from_le_bytes(*ends.next()?) as usize,
            };
            Some(&values[std::mem::replace(&mut start, end)..end])
        })
    }

    /// Removes its last row. The values say where they start, so this needs no undo log.
    pub fn pop(&mut self) {
        let row = self.filled - 1;
        if let Some(len) = self.last_value(row).map(<[u8]>::len) {
            self.values.truncate(self.values.len() - len);
            self.ends.truncate(self.ends.len().saturating_sub(4));
        } else {
            self.nulls.bytes_mut()[row / 8] &= !(1 << (row % 8));
            self.null_count -= 1;
        }
        self.filled = row;
    }

    /// Removes its rows from `rows` on.
    #[inline]
    pub fn truncate(&mut self, rows: usize) {
        match self.kind.width() {
            Some(width) if self.null_count == 0 => self.values.truncate(rows * width),
            None if self.null_count == 0 && self.kind.ty == ColumnType::Symbol => {
                let ids = self.values.bytes();
                let len = (rows..self.filled).fold(ids.len(), |end, _| last_id_start(&ids[..end]));
                self.values.truncate(len);
            }
            _ => (rows..self.filled).for_each(|_| self.pop()),
        }
        self.filled = self.filled.min(rows);
        self.nulls.truncate(rows.div_ceil(8));
    }

    /// Empties it, once its rows are in a frame.
    #[inline]
    pub fn restart(&mut self) {
        self.sealed_values = self.values_of_kind();
        (self.filled, self.null_count) = (0, 0);
        self.values.truncate(0);
        self.ends.truncate(0);
        self.nulls.truncate(0);
    }

    #[inline]
    pub fn vecs(&self) -> [&ArenaVec<'a>; 3] {
        [&self.values, &self.ends, &self.nulls]
    }

    /// A copy whose vectors `copy` makes.
    pub fn map_vecs<'b>(&self, copy: impl FnMut(&ArenaVec<'a>) -> ArenaVec<'b>) -> Column<'b> {
        let [values, ends, nulls] = self.vecs().map(copy);
        let Self { kind, filled, null_count, sealed_values, is_recent, .. } = *self;
        Column {
            label: self.label.clone(),
            field: self.field,
            kind,
            filled,
            values,
            ends,
            nulls,
            null_count,
            sealed_values,
            is_recent,
            target: self.target,
            stray: self.stray,
            listed_as: None,
        }
    }

    /// Appends its nulls and values, if it has any values, to a block of `rows` rows, and restarts.
    #[inline(always)]
    pub fn move_to(&mut self, out: &mut Vec<u8>, rows: usize, gorilla: bool) {
        let is_full = self.filled == rows && self.null_count == 0;
        if is_full && protocol::encode::is_verbatim(self.kind.ty, gorilla) {
            protocol::encode::verbatim_data(out, self.values.block(), self.values.len());
            self.sealed_values += rows;
            self.filled = 0;
            self.values.truncate(0);
        } else if self.filled > 0 {
            self.move_with_care(out, rows, gorilla);
        }
    }

    #[inline(never)]
    fn move_with_care(&mut self, out: &mut Vec<u8>, rows: usize, gorilla: bool) {
        if self.count() > 0 {
            protocol::encode::column_data(out, self.source(), rows, gorilla);
        }
        self.restart();
    }

    #[inline(always)]
    pub fn source(&self) -> protocol::encode::Source<'_> {
        let [values, ends, nulls] = [self.values.bytes(), self.ends.bytes(), self.nulls.bytes()];
        let (name, kind, count) = (self.label.as_str(), self.kind, self.count());
        protocol::encode::Source { name, kind, nulls, count, values, ends, dictionary: None }
    }
}

/// Where the last of some varints starts.
#[inline(always)]
fn last_id_start(ids: &[u8]) -> usize {
    ids[..ids.len() - 1].iter().rposition(|&byte| byte < 0x80).map_or(0, |end| end + 1)
}
