//! Cuts a block between rows.

use crate::limits::MAX_ROWS;
use crate::{Block, Position};

/// Hands out the rows of a block from the front, as blocks of their own.
#[derive(Debug)]
pub struct Splitter<'a> {
    block: &'a Block<'a>,
    positions: Vec<Position>,
    remaining: usize,
    /// The rows and the bytes of the last piece tried, to guess the next from.
    sample: (usize, usize),
}

/// A row that does not fit the limit even alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OversizedRow {
    /// The bytes that it takes.
    pub size: usize,
}

impl<'a> Splitter<'a> {
    /// Starts at the block's first row.
    pub fn new(block: &'a Block<'a>) -> Self {
        // Bitmaps are left out, so that the cuts do not depend on their trailing zeros.
        let bytes = block.columns.iter().map(|it| it.values.len() + it.ends.len()).sum();
        let positions = vec![Position::default(); block.columns.len()];
        Self { block, positions, remaining: block.rows, sample: (block.rows, bytes) }
    }

    /// How many rows are left.
    pub fn remaining(&self) -> usize {
        self.remaining
    }

    /// Takes the next `rows` rows, or all that are left.
    pub fn take(&mut self, rows: usize) -> Block<'a> {
        let (piece, positions) = self.peek(rows.min(self.remaining));
        self.positions = positions;
        self.remaining -= piece.rows;
        piece
    }

    /// Takes rows until their encoding nearly fills `limit` bytes, and returns how many.
    ///
    /// `encode` appends a piece to `out`. It may be tried on several; only the last stays.
    pub fn take_fitting(
        &mut self,
        out: &mut Vec<u8>,
        limit: usize,
        mut encode: impl FnMut(Block<'a>, &mut Vec<u8>),
    ) -> Result<usize, OversizedRow> {
        let start = out.len();
        // The answer is at least `fitting` and at most `most`, and each try narrows that.
        let (mut fitting, mut most) = (0usize, self.remaining.min(MAX_ROWS));
        for tries in 0.. {
            let guess = if tries < 4 { self.guess(limit) } else { fitting.midpoint(most) };
            let rows = guess.max(fitting + 1).min(most);
            let (piece, positions) = self.peek(rows);
            encode(piece, out);
            let size = out.len() - start;
            self.sample = (rows, size);
            if size <= limit && (rows == most || size >= limit - limit / 10) {
                self.positions = positions;
                self.remaining -= rows;
                return Ok(rows);
            }
            out.truncate(start);
            match size > limit {
                true if rows <= 1 => break,
                true => most = rows - 1,
                false => fitting = rows,
            }
        }
        Err(OversizedRow { size: self.sample.1 })
    }

    /// Aims a little under the limit, since a miss costs a second encoding.
    fn guess(&self, limit: usize) -> usize {
        let (rows, bytes) = self.sample;
        let guess = rows as u128 * (limit - limit / 32) as u128 / bytes.max(1) as u128;
        guess.try_into().unwrap_or(usize::MAX)
    }

    fn peek(&self, rows: usize) -> (Block<'a>, Vec<Position>) {
        let slices = self.block.columns.iter().zip(&self.positions);
        let (columns, positions) = slices.map(|(column, from)| column.slice(*from, rows)).unzip();
        (Block { table: self.block.table, rows, columns }, positions)
    }
}
