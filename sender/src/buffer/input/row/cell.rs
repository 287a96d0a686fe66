//! The place where one value goes.

use std::fmt;

use qwp_protocol::Kind;

use super::staged::Stage;
use super::{ColumnValue, SymbolValue};
use crate::buffer::input::batch::Gatherer;
use crate::buffer::set::writer::CellWriter;
use crate::buffer::storage::columns::Name;
use crate::buffer::storage::draft::invalid;

/// One column of the row in progress, as a [`ColumnValue`] is given it.
pub struct Cell<'a> {
    target: Target<'a>,
    name: Name<'a>,
}

/// Known where the cell is made, so inlining removes the choice.
enum Target<'a> {
    Buffer(CellWriter<'a>),
    Stage(&'a mut Stage),
    Series(&'a mut Gatherer),
}

impl<'a> Cell<'a> {
    #[inline(always)]
    pub(super) fn in_buffer(writer: CellWriter<'a>, name: Name<'a>) -> Self {
        Self { target: Target::Buffer(writer), name }
    }

    #[inline(always)]
    pub(super) fn on_stage(stage: &'a mut Stage, name: Name<'a>) -> Self {
        Self { target: Target::Stage(stage), name }
    }

    #[inline(always)]
    pub(crate) fn in_series(gatherer: &'a mut Gatherer, name: &'a str) -> Self {
        Self { target: Target::Series(gatherer), name: Name { text: name, cache: None } }
    }

    /// Writes `value`.
    #[inline(always)]
    pub fn set(self, value: impl ColumnValue) {
        value.write(self);
    }

    /// Writes `value` as a `SYMBOL`.
    #[inline(always)]
    pub fn symbol(self, value: impl SymbolValue) {
        let Some(text) = value.symbol() else { return self.null() };
        match self.target {
            Target::Buffer(writer) => writer.symbol(self.name, text),
            Target::Stage(stage) => stage.symbol(self.name.text, text),
            Target::Series(gatherer) => gatherer.symbol(text),
        }
    }

    /// Writes a null.
    #[inline(always)]
    pub fn null(self) {
        match self.target {
            Target::Buffer(writer) => writer.null(self.name),
            Target::Stage(stage) => stage.null(self.name.text),
            Target::Series(_) => {}
        }
    }

    /// Refuses the row. Its error names the table, this column and `cause`.
    #[inline(always)]
    pub fn refuse(self, cause: impl fmt::Display) {
        let error = invalid(cause).in_column(self.name.text);
        match self.target {
            Target::Buffer(writer) => writer.fail(error),
            Target::Stage(stage) => stage.fail(error),
            Target::Series(gatherer) => gatherer.fail(error),
        }
    }

    /// Writes a value that is already in wire form.
    #[inline(always)]
    pub(crate) fn put(self, kind: Kind, bytes: &[u8]) {
        match self.target {
            Target::Buffer(writer) => writer.value(self.name, kind, bytes),
            Target::Stage(stage) => stage.value(self.name.text, kind, bytes),
            Target::Series(gatherer) => {
                gatherer.value(kind, bytes.len(), |spare| spare.copy_from_slice(bytes))
            }
        }
    }

    /// Writes a value whose wire form is the `len` bytes that `fill` provides.
    #[inline(always)]
    pub(crate) fn put_with(self, kind: Kind, len: usize, fill: impl FnOnce(&mut [u8])) {
        match self.target {
            Target::Buffer(writer) => writer.value_with(self.name, kind, len, fill),
            Target::Stage(stage) => stage.value_with(self.name.text, kind, len, fill),
            Target::Series(gatherer) => gatherer.value(kind, len, fill),
        }
    }
}

impl fmt::Debug for Cell<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cell").field("column", &self.name.text).finish_non_exhaustive()
    }
}
