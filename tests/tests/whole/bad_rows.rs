//! What must be true of the rows that the server refuses, and of their neighbours.

use std::collections::BTreeSet;

use crate::history::{History, Letter, Write};
use crate::plan::Plan;
use crate::row::id_of;

pub fn check(plan: &Plan, history: &History) {
    let letters = if plan.has_spool { &history.spooled_letters } else { &history.handled };
    let model = Model { history };
    for letter in letters {
        let ids = ids_in(letter);
        let is_due = if plan.has_transactions {
            model.may_be_of_one_bad_transaction(&ids)
        } else {
            let are_misfits = plan.knows_tables && model.are_bad_rows_outside_groups(&ids);
            letter.was_tried && (are_misfits || model.is_one_bad_row_or_group(&ids))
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
}

impl Model<'_> {
    fn is_one_bad_row_or_group(&self, ids: &BTreeSet<usize>) -> bool {
        let units = BTreeSet::from_iter(ids.iter().map(|&id| self.unit_of(id)));
        units.len() == 1 && ids.iter().any(|&id| self.is_bad(id))
    }

    fn are_bad_rows_outside_groups(&self, ids: &BTreeSet<usize>) -> bool {
        ids.iter().all(|&id| self.is_bad(id) && self.write(id).group.is_none())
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
