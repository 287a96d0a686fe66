//! What must be true of the rows that the server refuses, and of their neighbours.

use std::collections::BTreeSet;

use crate::history::{History, Letter, Write};
use crate::plan::Plan;
use crate::row::id_of;

/// No row goes untried in a shorter run, or with fewer bad rows around it.
const LONG_RUN: usize = 64;
const SAMPLES: usize = 12;

pub fn check(plan: &Plan, history: &History) {
    let letters = if plan.has_spool { &history.spooled_letters } else { &history.handled };
    let bad = history.writes.iter().enumerate().filter(|(id, it)| it.shape.is_bad(*id));
    let unsent = history.lives.iter().flat_map(|life| &life.unsent).map(id_of);
    let model = Model {
        history,
        arrived: history.arrived.iter().map(id_of).collect(),
        set_aside: letters.iter().flat_map(ids_in).chain(unsent).collect(),
        refused: bad.map(|(id, write)| write.group.unwrap_or(id)).collect(),
    };
    for letter in letters {
        let ids = ids_in(letter);
        let is_due = match (plan.has_transactions, letter.was_tried) {
            (true, _) => model.may_be_of_one_bad_transaction(&ids),
            (false, true) => model.is_one_bad_row_or_group(&ids),
            (false, false) => model.lies_in_a_long_run(&ids),
        };
        let bad = Vec::from_iter(ids.iter().filter(|&&id| model.is_bad(id)));
        assert!(
            is_due,
            "a letter holds {ids:?}, of which {bad:?} are bad; tried: {}",
            letter.was_tried
        );
    }
}

fn ids_in(letter: &Letter) -> BTreeSet<usize> {
    letter.rows.iter().map(id_of).collect()
}

struct Model<'a> {
    history: &'a History,
    arrived: BTreeSet<usize>,
    /// Or handed back, since a `close` may come between the letters of one run.
    set_aside: BTreeSet<usize>,
    /// The bad rows outside groups, and the groups that have one.
    refused: BTreeSet<usize>,
}

impl Model<'_> {
    fn is_one_bad_row_or_group(&self, ids: &BTreeSet<usize>) -> bool {
        let units = BTreeSet::from_iter(ids.iter().map(|&id| self.unit_of(id)));
        units.len() == 1 && ids.iter().any(|&id| self.is_bad(id))
    }

    /// Where writers run at once, a row that is written during a flush may be on either side of it.
    fn may_be_of_one_bad_transaction(&self, ids: &BTreeSet<usize>) -> bool {
        let life = self.write(*ids.first().unwrap()).life;
        let is_near = |bad: &Write| ids.iter().all(|&id| !self.are_apart(bad, self.write(id)));
        self.history.kept_in(life).any(|(id, write)| self.is_bad(id) && is_near(write))
    }

    fn are_apart(&self, a: &Write, b: &Write) -> bool {
        let life = &self.history.lives[a.life];
        let (start, end) = (a.during.end.min(b.during.end), a.during.start.max(b.during.start));
        let mut ends = life.flushes.iter().chain(&life.rollbacks);
        a.life != b.life || ends.any(|it| start < it.start && it.end < end)
    }

    /// Whether, in one of their tables, enough rows around them were set aside with none arriving.
    fn lies_in_a_long_run(&self, ids: &BTreeSet<usize>) -> bool {
        ids.iter().any(|&id| {
            let Write { caller, shape, .. } = *self.write(id);
            let is_in_table = |other: &&usize| self.write(**other).shape.table == shape.table;
            let is_own =
                |other: &&usize| is_in_table(other) && self.write(**other).caller == caller;
            let before = self.arrived.range(..id).rev().find(is_own);
            let after = self.arrived.range(id..).find(is_own);
            let run = Vec::from_iter(self.set_aside.iter().filter(is_in_table).filter(|&&other| {
                !before.is_some_and(|&before| self.history.precedes(other, before))
                    && !after.is_some_and(|&after| self.history.precedes(after, other))
            }));
            let bad = run.iter().filter(|&&&other| self.refused.contains(&self.unit_of(other)));
            run.len() >= LONG_RUN && bad.count() >= SAMPLES
        })
    }

    fn unit_of(&self, id: usize) -> usize {
        self.write(id).group.unwrap_or(id)
    }

    fn is_bad(&self, id: usize) -> bool {
        self.write(id).shape.is_bad(id)
    }

    fn write(&self, id: usize) -> &Write {
        &self.history.writes[id]
    }
}
