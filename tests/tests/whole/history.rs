//! What the callers did and were told, and where rows turned up.

use std::ops::Range;

use qwp_sender::{DeadLetter, DecodedRow, Error, Outcome, Receipt, Stats};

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
    /// What the dead-letter handler was given, or else what errors handed over.
    pub handled: Vec<Letter>,
    /// The spool's dead letters at the very end.
    pub spooled_letters: Vec<Letter>,
}

pub struct Write {
    pub shape: Shape,
    pub life: usize,
    /// The thread or task that wrote it. A `Sender` has one caller, wherever it is.
    pub caller: usize,
    pub during: Range<Tick>,
    /// Whether the call said `Ok`, and no `clear` took the row back.
    pub is_kept: bool,
    /// Its group, named by the id of the group's first row.
    pub group: Option<usize>,
    /// What `store` said, if that wrote the row and saw it settled.
    pub stored: Option<Answer>,
}

pub struct Letter {
    /// The life in which it was seen.
    pub life: usize,
    pub rows: Vec<DecodedRow>,
    pub receipts: Vec<Receipt>,
    pub was_tried: bool,
}

impl Letter {
    pub fn new(life: usize, letter: &DeadLetter) -> Self {
        let (rows, receipts) = (letter.rows(), letter.receipts().to_vec());
        Self { life, rows, receipts, was_tried: letter.was_tried() }
    }
}

pub fn rows_in(letters: &[Letter]) -> Vec<DecodedRow> {
    letters.iter().flat_map(|letter| letter.rows.clone()).collect()
}

#[derive(Default)]
pub struct LifeHistory {
    /// The flushes that said `Ok`.
    pub flushes: Vec<Range<Tick>>,
    /// Likewise the rollbacks.
    pub rollbacks: Vec<Range<Tick>>,
    /// Who made each of those.
    pub rolled_back_by: Vec<usize>,
    pub receipts: Vec<Issued>,
    pub confirmations: Vec<Confirmation>,
    /// How many calls of `at` and `write` failed.
    pub refused: u64,
    /// When the settled phase was over, and the stats then.
    pub settled: Option<(Tick, Stats)>,
    pub last_stats: Stats,
    /// The rows in the dead letters at the end, those of earlier lives included.
    pub set_aside: u64,
    pub close_error: Option<Error>,
    /// The rows that it handed back.
    pub unsent: Vec<DecodedRow>,
    /// The rows that the spool held after the end.
    pub left_in_spool: u64,
}

pub struct Issued {
    pub receipt: Receipt,
    pub subject: Subject,
    pub caller: usize,
    /// The first answer other than `Pending` that anyone got.
    pub answer: Option<Answer>,
}

#[derive(Clone)]
pub enum Subject {
    /// The ids of its rows.
    Group(Vec<usize>),
    Flush(Range<Tick>),
}

#[derive(Clone, Copy)]
pub struct Answer {
    pub outcome: Outcome,
    /// How many rows the server had by then.
    pub arrived: usize,
    /// How many letters the handler had by then.
    pub handled: usize,
}

/// A wait that said that all up to its flush was settled.
pub struct Confirmation {
    pub flush: Range<Tick>,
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
    pub fn begin(&mut self, caller: usize, count: usize, shape: Shape) -> Vec<TestRow> {
        let (life, now, first) = (self.lives.len() - 1, self.tick(), self.writes.len());
        let write = |_| Write {
            shape,
            life,
            caller,
            during: now..now,
            is_kept: false,
            group: None,
            stored: None,
        };
        self.writes.extend((0..count).map(write));
        (first..first + count).map(|id| TestRow::new(id, shape)).collect()
    }

    pub fn keep<'a>(&mut self, rows: impl IntoIterator<Item = &'a TestRow>) {
        let now = self.tick();
        for row in rows {
            let write = &mut self.writes[row.id as usize];
            (write.is_kept, write.during.end) = (true, now);
        }
    }

    pub fn join(&mut self, group: &[&TestRow]) {
        group.iter().for_each(|it| self.writes[it.id as usize].group = Some(group[0].id as usize));
    }

    /// When an explicit flush had surely taken the row.
    pub fn flushed_by(&self, write: &Write) -> Option<Tick> {
        let flushes = self.lives[write.life].flushes.iter();
        flushes.filter(|flush| flush.start > write.during.end).map(|flush| flush.end).min()
    }

    /// Whether the program wrote row `a` before row `b`.
    pub fn precedes(&self, a: usize, b: usize) -> bool {
        let (first, second) = (&self.writes[a], &self.writes[b]);
        (a < b && first.caller == second.caller) || first.during.end < second.during.start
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
