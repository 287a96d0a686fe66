//! What must be true of a history, whatever the timing was.

use std::collections::BTreeMap;

use qwp_sender::{DecodedRow, Error, ErrorKind};
use qwp_testkit::Scheme;

use crate::history::{History, Tick, Write};
use crate::plan::Plan;
use crate::row::{TestRow, id_of};

pub fn check(plan: &Plan, history: &History) {
    let model = Model::new(plan, history);
    model.only_kept_rows_turn_up();
    model.rows_repeat_only_for_a_reason();
    model.transactions_arrive_whole();
    if plan.scheme != Scheme::Udp {
        model.rows_arrive_in_order();
        model.waits_tell_the_truth();
    }
    for life in 0..plan.lives.len() {
        model.close_tells_the_truth(life);
        model.no_row_vanishes(life);
    }
}

struct Model<'a> {
    plan: &'a Plan,
    history: &'a History,
    /// By id, the row's places among those that the server committed.
    arrivals: Vec<Vec<usize>>,
    /// Likewise among those in the dead letters.
    letters: Vec<Vec<usize>>,
}

impl<'a> Model<'a> {
    fn new(plan: &'a Plan, history: &'a History) -> Self {
        let places = |rows: &[DecodedRow]| {
            let mut places = vec![Vec::new(); history.writes.len()];
            for (place, row) in rows.iter().enumerate() {
                let id = id_of(row);
                assert!(
                    TestRow::new(id, history.writes[id].shape).matches(row),
                    "changed: {row:?}"
                );
                places[id].push(place);
            }
            places
        };
        let letters =
            places(if plan.has_spool { &history.spooled_letters } else { &history.handled });
        if plan.handler.is_some() {
            let counts = |places: &[Vec<usize>]| Vec::from_iter(places.iter().map(Vec::len));
            let is_same = counts(&letters) == counts(&places(&history.handled));
            assert!(is_same, "the handler and the spool got different dead letters");
        }
        Self { plan, history, arrivals: places(&history.arrived), letters }
    }

    fn only_kept_rows_turn_up(&self) {
        for (id, write) in self.history.writes.iter().enumerate() {
            if !self.arrivals[id].is_empty() {
                assert!(write.is_kept, "row {id} was not kept, but arrived");
                assert!(!self.is_abandoned(write), "row {id} was abandoned, but arrived");
            }
            if !self.letters[id].is_empty() {
                assert!(write.is_kept, "row {id} was not kept, but is a dead letter");
                assert!(self.plan.has_poison, "row {id} is a dead letter, though no row was bad");
            }
        }
    }

    fn rows_repeat_only_for_a_reason(&self) {
        for (id, (arrivals, letters)) in self.arrivals.iter().zip(&self.letters).enumerate() {
            let (arrivals, letters) = (arrivals.len(), letters.len());
            let is_justified = (arrivals + letters <= 1 || self.plan.may_repeat())
                && (letters <= 1 || self.plan.may_leave_part_of_a_frame());
            assert!(is_justified, "row {id} arrived {arrivals} times, and is in {letters} letters");
        }
    }

    fn transactions_arrive_whole(&self) {
        let mut firsts = BTreeMap::new();
        for (id, write) in self.history.writes.iter().enumerate().filter(|(_, it)| it.is_kept) {
            let Some(transaction) = self.transaction_of(write) else { continue };
            let first = *firsts.entry((write.life, transaction)).or_insert(id);
            let [ours, theirs] = [id, first].map(|id| self.arrivals[id].len());
            assert_eq!(ours, theirs, "the arrivals of rows {id} and {first}, of one transaction");
        }
    }

    /// Within a table, a row comes after its writer's earlier rows, and after all that were
    /// flushed before it was begun.
    fn rows_arrive_in_order(&self) {
        let (mut by_writer, mut by_table) = (BTreeMap::new(), BTreeMap::new());
        let ids = self.history.arrived.iter().map(id_of).enumerate();
        for (_, id) in ids.filter(|&(place, id)| self.arrivals[id][0] == place) {
            let write = &self.history.writes[id];
            let previous = by_writer.insert((write.writer, write.shape.table), id);
            assert!(previous < Some(id), "row {id} came after its writer's row {previous:?}");

            // Ids are in the order in which rows were begun.
            let newest = by_table.entry(write.shape.table).or_insert(id);
            *newest = id.max(*newest);
            let other = &self.history.writes[*newest];
            let is_overtaken = write.life < other.life
                || self.flushed_by(write).is_some_and(|end| end < other.during.start);
            assert!(!is_overtaken, "row {id} was flushed before row {newest}, but came after it");
        }
    }

    fn waits_tell_the_truth(&self) {
        for (id, write) in self.history.writes.iter().enumerate() {
            if let (Some(place), Some(count)) =
                (self.arrivals[id].first(), self.confirmed_at(write))
            {
                assert!(*place < count, "row {id} arrived after a wait had confirmed it");
            }
        }
    }

    fn close_tells_the_truth(&self, life: usize) {
        let (planned, actual) = (&self.plan.lives[life], &self.history.lives[life]);
        if !planned.ending.is_close() {
            return;
        }
        let earlier = self.history.lives[..life].last().map_or(0, |it| it.set_aside);
        let (set_aside, left, error) =
            (actual.set_aside - earlier, actual.left_in_spool, &actual.close_error);
        let is_true = match error.as_ref().map(|error| (error.kind(), error.rows())) {
            None => set_aside == 0 && left == 0,
            Some((ErrorKind::SetAside, rows)) => rows == Some(set_aside) && left == 0,
            Some((_, rows)) => {
                let counts_all = rows >= Some(left) || self.plan.may_leave_part_of_a_frame();
                self.plan.may_give_up(planned) && counts_all
            }
        };
        assert!(is_true, "sender {life} set {set_aside} aside and left {left}, but said {error:?}");
    }

    /// Each kept row is at the server or in the dead letters, unless the caller discarded it or
    /// abandoned it, or `close` counted it. The last sender has emptied the spool.
    fn no_row_vanishes(&self, life: usize) {
        let (planned, actual) = (&self.plan.lives[life], &self.history.lives[life]);
        let (mut confirmed, mut unconfirmed) = (Vec::new(), Vec::new());
        for (id, write) in self.history.kept_in(life) {
            if !self.arrivals[id].is_empty() || !self.letters[id].is_empty() {
                continue;
            } else if self.confirmed_at(write).is_some() {
                confirmed.push(id);
            } else if planned.ending.is_close() || !self.may_go_with_the_drop(write) {
                unconfirmed.push(id);
            }
        }
        let discarded = actual.settled.as_ref().filter(|_| planned.discards);
        let discarded = discarded.map_or(0, |stats| stats.rows_discarded);
        let accounts = [
            (confirmed, discarded, "discarded"),
            (unconfirmed, self.given_up_by_close(life), "given up by close"),
        ];
        for (missing, admitted, how) in accounts {
            // A row whose ack was lost may have arrived although the sender gave it up.
            let count = missing.len() as u64;
            assert!(
                count == admitted || (count < admitted && self.plan.may_repeat()),
                "sender {life}: {admitted} rows were {how}, but {count} are missing: {missing:?}"
            );
        }
    }

    /// The rows that `close` counted as unconfirmed, less those that the spool still holds.
    fn given_up_by_close(&self, life: usize) -> u64 {
        let actual = &self.history.lives[life];
        let error = actual.close_error.as_ref().filter(|it| it.kind() != ErrorKind::SetAside);
        match error.and_then(Error::rows) {
            None => 0,
            Some(_) if self.spool_takes_all() => 0,
            Some(rows) if self.plan.may_leave_part_of_a_frame() => rows,
            Some(rows) => rows - actual.left_in_spool,
        }
    }

    fn spool_takes_all(&self) -> bool {
        self.plan.has_spool && self.plan.limits.queue.is_none()
    }

    /// Whether a drop, which can only log what it leaves, has a reason to leave this row.
    fn may_go_with_the_drop(&self, write: &Write) -> bool {
        let is_flushed = self.flushed_by(write).is_some();
        let is_spooled = (self.plan.has_spool && is_flushed) || self.spool_takes_all();
        let may_give_up = self.plan.may_give_up(&self.plan.lives[write.life]);
        (self.plan.has_transactions && !is_flushed) || (may_give_up && !is_spooled)
    }

    fn is_abandoned(&self, write: &Write) -> bool {
        let commits = self.history.lives[write.life].flushes.len();
        !self.plan.lives[write.life].ending.is_close()
            && self.transaction_of(write) == Some(commits)
    }

    /// How many commits came before the row, unless one ran at the same time as its write.
    fn transaction_of(&self, write: &Write) -> Option<usize> {
        let flushes = self.history.lives[write.life].flushes.iter();
        let ended = flushes.clone().filter(|flush| flush.end < write.during.start).count();
        let begun = flushes.filter(|flush| flush.start < write.during.end).count();
        (self.plan.has_transactions && ended == begun).then_some(ended)
    }

    /// When an explicit flush had surely taken the row.
    fn flushed_by(&self, write: &Write) -> Option<Tick> {
        let flushes = self.history.lives[write.life].flushes.iter();
        flushes.filter(|flush| flush.start > write.during.end).map(|flush| flush.end).min()
    }

    /// How many rows the server had when a wait first confirmed this one.
    fn confirmed_at(&self, write: &Write) -> Option<usize> {
        let waits = self.history.lives[write.life].confirmations.iter();
        waits.filter(|wait| wait.covers > write.during.end).map(|wait| wait.arrived).min()
    }
}
