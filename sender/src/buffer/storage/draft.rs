//! What the open row has put off until it commits, so that rolling it back has little to undo.

use std::fmt;

use qwp_protocol::Kind;

use crate::error::{Error, ErrorKind};

#[derive(Debug, Default)]
pub(crate) struct Draft {
    pub max_name_len: usize,
    pub is_open: bool,
    /// Whether any field below holds something, so that the row needs the careful commit.
    pub is_unusual: bool,
    /// The first setter's fault.
    pub error: Option<Error>,
    pub is_in_new_table: bool,
    pub new_columns: usize,
    /// Columns whose last value is in another unit or scale than their earlier ones.
    pub rescales: Vec<(usize, Kind)>,
    /// Columns whose last id stands in for a new symbol, and where its text ends.
    new_symbols: Vec<(usize, usize)>,
    text: String,
}

impl Draft {
    pub fn new(max_name_len: usize) -> Self {
        Self { max_name_len, ..Self::default() }
    }

    /// Holds `error` for the end of the row, unless an earlier one is held.
    #[cold]
    pub fn fail(&mut self, error: Error) {
        self.is_unusual = true;
        self.error.get_or_insert(error);
    }

    pub fn note_new_table(&mut self) {
        (self.is_unusual, self.is_in_new_table) = (true, true);
    }

    pub fn note_new_column(&mut self) {
        self.is_unusual = true;
        self.new_columns += 1;
    }

    pub fn defer_rescale(&mut self, column: usize, kind: Kind) {
        self.is_unusual = true;
        self.rescales.push((column, kind));
    }

    /// The kind of the open row's value in `column`, if that is not the column's.
    pub fn rescaled_kind(&self, column: usize) -> Option<Kind> {
        self.rescales.iter().find(|&&(at, _)| at == column).map(|&(_, kind)| kind)
    }

    #[cold]
    pub fn defer_symbol(&mut self, column: usize, text: &str) {
        self.is_unusual = true;
        self.text.push_str(text);
        self.new_symbols.push((column, self.text.len()));
    }

    pub fn new_symbols(&self) -> impl Iterator<Item = (usize, &str)> {
        self.new_symbols.iter().scan(0, |start, &(column, end)| {
            Some((column, &self.text[std::mem::replace(start, end)..end]))
        })
    }

    /// Forgets the row, which is committed or rolled back.
    pub fn close(&mut self) {
        (self.is_open, self.is_unusual, self.is_in_new_table) = (false, false, false);
        (self.error, self.new_columns) = (None, 0);
        self.forget_cells();
    }

    /// Forgets what the row's values have put off.
    pub fn forget_cells(&mut self) {
        const TEXT_TO_KEEP: usize = 4096;
        self.rescales.clear();
        self.new_symbols.clear();
        self.text.clear();
        self.text.shrink_to(TEXT_TO_KEEP);
    }
}

#[cold]
pub(crate) fn invalid(cause: impl fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidRow, cause)
}
