//! One line in the making.

use super::rules::LineError;
use crate::Column;

/// Takes a [phrase](super::phrase::Phrase) and any integer behind it.
pub(super) type Room = [u8; 80];

#[derive(Debug, Clone)]
pub(super) struct Line<'a> {
    /// The line, and behind it bytes that mean nothing.
    bytes: Vec<u8>,
    len: usize,
    /// Where its symbols end.
    fields_start: usize,
    /// Why ILP cannot carry its row.
    pub error: Option<Box<LineError>>,
    /// The first value that reads as null and so was left out, with its column.
    pub left_out: Option<(&'a Column<'a>, &'a [u8])>,
}

impl Line<'_> {
    pub fn new(start: &[u8]) -> Self {
        let (bytes, len) = ([start, &[0; 2 * size_of::<Room>()]].concat(), start.len());
        Self { bytes, len, fields_start: len, error: None, left_out: None }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    /// Keeps its first `len` bytes, for another row.
    #[inline(always)]
    pub fn restart(&mut self, len: usize) {
        self.len = len;
        self.left_out = None;
    }

    /// Lets `write` use the room at its end, and keeps as many bytes as that returns.
    #[inline(always)]
    pub fn append(&mut self, write: impl FnOnce(&mut Room) -> usize) {
        loop {
            let room = self.bytes.get_mut(self.len..self.len + size_of::<Room>());
            if let Some(room) = room.and_then(<[u8]>::first_chunk_mut) {
                self.len += write(room);
                return;
            }
            self.grow();
        }
    }

    #[cold]
    #[inline(never)]
    fn grow(&mut self) {
        self.bytes.resize(self.len + 2 * size_of::<Room>(), 0);
    }

    /// Lets `write` append any number of bytes.
    #[inline]
    pub fn extend(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        self.bytes.truncate(self.len);
        write(&mut self.bytes);
        self.len = self.bytes.len();
    }

    /// The first fault stands.
    #[cold]
    pub fn fail(&mut self, error: LineError) {
        self.error.get_or_insert_with(|| error.into());
    }

    #[inline(always)]
    pub fn end_symbols(&mut self) {
        self.fields_start = self.len;
    }

    /// Each field has come behind a comma, but the first needs a space.
    #[inline(always)]
    pub fn end_fields(&mut self) {
        if self.fields_start < self.len {
            self.bytes[self.fields_start] = b' ';
        }
    }
}
