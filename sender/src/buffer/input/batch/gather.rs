//! Reads a column value by value, through the same [`Cell`] and the same checks as a row.

use qwp_protocol::{ColumnType, Kind};

use super::in_row;
use super::series::{Content, Series, Validity};
use crate::buffer::input::row::Cell;
use crate::buffer::storage::draft::invalid;
use crate::buffer::storage::rescale::share_a_column;
use crate::buffer::symbols::texts::symbol_size;
use crate::error::Error;

/// The parts of a [`Series`] in the making.
#[derive(Default)]
pub(crate) struct Gatherer {
    rows: usize,
    row: usize,
    is_null: bool,
    kind: Option<Kind>,
    kinds: Vec<(usize, Kind)>,
    bytes: Vec<u8>,
    text: String,
    ends: Vec<usize>,
    size: usize,
    largest: usize,
    error: Option<Error>,
}

impl<'a> Series<'a> {
    /// From whatever `write` puts into the cell of each valid row.
    pub(super) fn gather(
        name: &'a str,
        rows: usize,
        validity: Validity<'_>,
        mut write: impl FnMut(usize, Cell<'_>),
    ) -> Result<Self, Error> {
        let mut series = Self::new(name, rows);
        let mut gatherer = Gatherer { rows, ..Gatherer::default() };
        for row in 0..rows {
            (gatherer.row, gatherer.is_null) = (row, true);
            if validity.has(row) {
                write(row, Cell::in_series(&mut gatherer, name));
            }
            if gatherer.is_null {
                if let Some(error) = gatherer.error {
                    return Err(in_row(error.in_column(name), row));
                }
                series.add_nulls(row..row + 1);
            }
        }
        let Gatherer { kind, kinds, bytes, text, ends, size, largest, .. } = gatherer;
        (series.kinds, series.bytes, series.largest) = (kinds, size, largest);
        series.content = match kind.map(|kind| kind.ty) {
            Some(ColumnType::Symbol) => Content::Spelt { text, ends },
            _ => Content::Wire { bytes: bytes.into(), ends },
        };
        Ok(series)
    }
}

impl Gatherer {
    /// Takes a value whose wire form is the `len` bytes that `fill` provides.
    #[inline(always)]
    pub fn value(&mut self, kind: Kind, len: usize, fill: impl FnOnce(&mut [u8])) {
        if self.admit(kind, len + if kind.ty.has_offsets() { 4 } else { 0 }) {
            let start = self.bytes.len();
            self.bytes.resize(start + len, 0);
            fill(&mut self.bytes[start..]);
            if kind.width().is_none() {
                self.ends.push(start + len);
            }
        }
    }

    #[inline]
    pub fn symbol(&mut self, text: &str) {
        if self.admit(Kind::of(ColumnType::Symbol), symbol_size(text)) {
            self.text.push_str(text);
            self.ends.push(self.text.len());
        }
    }

    pub fn fail(&mut self, error: Error) {
        self.error = Some(error);
    }

    /// Counts a value of `size` bytes, unless its kind does not go with the earlier ones.
    #[inline(always)]
    fn admit(&mut self, kind: Kind, size: usize) -> bool {
        if self.kind != Some(kind) && !self.change_to(kind) {
            return false;
        }
        self.is_null = false;
        self.size += size;
        self.largest = self.largest.max(size);
        true
    }

    #[cold]
    fn change_to(&mut self, kind: Kind) -> bool {
        match (self.kind, kind.width()) {
            (None, Some(width)) => self.bytes.reserve(width * (self.rows - self.row)),
            (None, None) => self.ends.reserve(self.rows - self.row),
            (Some(held), _) if share_a_column(held, kind) => {}
            (Some(held), _) => {
                self.fail(invalid(format_args!(
                    "the value is {kind}, but earlier ones have the type {held}"
                )));
                return false;
            }
        }
        self.kind = Some(kind);
        self.kinds.push((self.row, kind));
        true
    }
}
