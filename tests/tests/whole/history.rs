//! What the callers did and were told, and where rows turned up.

use std::ops::Range;

use qwp_sender::{DecodedRow, Error, Stats};

use crate::row::{Shape, TestRow};

/// Orders the starts and ends of calls across threads.
pub type Tick = u64;

#[derive(Default)]
pub struct History {
    clock: Tick,
    /// Every row that was begun, by id.
    pub writes: Vec<Write>,
    pub lives: Vec<LifeHistory>,
    /// The rows that the server committed, in order.
    pub arrived: Vec<DecodedRow>,
    /// The rows that the dead-letter handler was given.
    pub handled: Vec<DecodedRow>,
    /// The rows in the spool's dead letters at the very end.
    pub spooled_letters: Vec<DecodedRow>,
}

pub struct Write {
    pub shape: Shape,
    pub life: usize,
    /// No two threads or tasks have the same number.
    pub writer: usize,
    pub during: Range<Tick>,
    /// Whether the call said `Ok`, and no `clear` took the row back.
    pub is_kept: bool,
}

#[derive(Default)]
pub struct LifeHistory {
    /// The flushes that said `Ok`.
    pub flushes: Vec<Range<Tick>>,
    pub confirmations: Vec<Confirmation>,
    /// The stats after the settled phase.
    pub settled: Option<Stats>,
    /// The rows in the dead letters at the end, those of earlier lives included.
    pub set_aside: u64,
    pub close_error: Option<Error>,
    /// The rows that the spool held after the end.
    pub left_in_spool: u64,
}

/// A wait that said that all up to its receipt was settled.
pub struct Confirmation {
    /// The start of the flush that gave the receipt.
    pub covers: Tick,
    /// How many rows the server had when the wait returned.
    pub arrived: usize,
}

impl History {
    pub fn tick(&mut self) -> Tick {
        self.clock += 1;
        self.clock
    }

    /// The life that is going on.
    pub fn life(&mut self) -> &mut LifeHistory {
        self.lives.last_mut().unwrap()
    }

    /// Makes the rows for one call. They are not kept until [`Self::keep`] says so.
    pub fn begin(&mut self, writer: usize, count: usize, shape: Shape) -> Vec<TestRow> {
        let (life, now, first) = (self.lives.len() - 1, self.tick(), self.writes.len());
        let write = |_| Write { shape, life, writer, during: now..now, is_kept: false };
        self.writes.extend((0..count).map(write));
        (first..first + count).map(|id| TestRow::new(id, shape)).collect()
    }

    pub fn keep(&mut self, rows: &[TestRow]) {
        let now = self.tick();
        for row in rows {
            let write = &mut self.writes[row.id as usize];
            (write.is_kept, write.during.end) = (true, now);
        }
    }

    /// Takes back the last `count` rows that were kept.
    pub fn clear(&mut self, count: usize) {
        let kept = self.writes.iter_mut().rev().filter(|write| write.is_kept);
        kept.take(count).for_each(|write| write.is_kept = false);
    }

    pub fn kept_in(&self, life: usize) -> impl Iterator<Item = (usize, &Write)> {
        self.writes.iter().enumerate().filter(move |(_, it)| it.is_kept && it.life == life)
    }
}
