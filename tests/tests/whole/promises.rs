//! What must be true of a history, whatever the timing was.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use qwp_sender::{DecodedRow, ErrorKind, Outcome, Receipt};
use qwp_testkit::Scheme;

use crate::history::{Answer, History, Issued, Letter, Subject, Tick, Write, rows_in};
use crate::plan::Plan;
use crate::row::{TestRow, id_of};

pub fn check(plan: &Plan, history: &History) {
    let model = Model::new(plan, history);
    model.only_kept_rows_turn_up();
    model.rows_repeat_only_for_a_reason();
    model.transactions_arrive_whole();
    model.groups_stay_whole();
    model.a_terminal_refusal_halts();
    model.letters_name_their_groups();
    if plan.scheme != Scheme::Udp {
        model.rows_arrive_in_order();
        model.waits_tell_the_truth();
        model.no_row_is_acked_twice();
    }
    for life in 0..plan.lives.len() {
        model.close_tells_the_truth(life);
        model.no_row_vanishes(life);
        model.outcomes_tell_the_truth(life);
        model.each_caller_hears_of_each_loss(life);
    }
}

struct Model<'a> {
    plan: &'a Plan,
    history: &'a History,
    /// By id, the row's places among those that the server committed.
    arrivals: Vec<Vec<usize>>,
    /// Likewise among those in the dead letters.
    letters: Vec<Vec<usize>>,
    /// Likewise among those that `close` handed back.
    unsent: Vec<Vec<usize>>,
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
        let (handled, spooled) = (rows_in(&history.handled), rows_in(&history.spooled_letters));
        let letters = places(if plan.has_spool { &spooled } else { &handled });
        if plan.handler.is_some() {
            let counts = |places: &[Vec<usize>]| Vec::from_iter(places.iter().map(Vec::len));
            let is_same = counts(&letters) == counts(&places(&handled));
            assert!(is_same, "the handler and the spool got different dead letters");
        }
        let unsent = places(&Vec::from_iter(history.lives.iter().flat_map(|it| it.unsent.clone())));
        Self { plan, history, arrivals: places(&history.arrived), letters, unsent }
    }

    fn only_kept_rows_turn_up(&self) {
        for (id, write) in self.history.writes.iter().enumerate() {
            if !self.arrivals[id].is_empty() {
                assert!(write.is_kept, "row {id} was not kept, but arrived");
                assert!(!self.is_abandoned(write), "row {id} was abandoned, but arrived");
                assert!(!self.is_rolled_back(write), "row {id} was rolled back, but arrived");
            }
            if !self.unsent[id].is_empty() {
                let is_wanted = write.is_kept && !self.is_rolled_back(write);
                assert!(is_wanted, "row {id} was not kept or was rolled back, but was handed back");
            }
            if !self.letters[id].is_empty() {
                assert!(write.is_kept, "row {id} was not kept, but is a dead letter");
                assert!(self.plan.has_poison, "row {id} is a dead letter, though no row was bad");
            }
        }
    }

    fn rows_repeat_only_for_a_reason(&self) {
        for id in 0..self.history.writes.len() {
            let [arrivals, letters, unsent] = self.fate(id);
            let is_justified = (arrivals + letters + unsent <= 1 || self.plan.may_repeat())
                && letters <= 1
                && (unsent == 0 || letters + unsent == 1);
            assert!(
                is_justified,
                "row {id} arrived {arrivals} times, is in {letters} letters, and {unsent} times unsent"
            );
        }
    }

    /// So a row arrives again only if its ack never came, however its sender ended.
    fn no_row_is_acked_twice(&self) {
        let acked = self.history.lives.iter().map(|it| it.last_stats.rows_acked).sum::<u64>();
        let arrived = self.arrivals.iter().filter(|places| !places.is_empty()).count() as u64;
        assert!(acked <= arrived, "{acked} rows were acked, but {arrived} different ones arrived");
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

    /// Within a table, a row comes after all whose writes had returned when it was begun, and after
    /// the earlier rows of its own call.
    fn rows_arrive_in_order(&self) {
        let (mut by_caller, mut by_table) = (BTreeMap::new(), BTreeMap::new());
        let ids = self.history.arrived.iter().map(id_of).enumerate();
        for (_, id) in ids.filter(|&(place, id)| self.arrivals[id][0] == place) {
            let write = &self.history.writes[id];
            let previous = by_caller.insert((write.caller, write.shape.table), id);
            assert!(previous < Some(id), "row {id} came after its caller's row {previous:?}");

            // Ids are in the order in which rows were begun.
            let newest = by_table.entry(write.shape.table).or_insert(id);
            *newest = id.max(*newest);
            let is_overtaken = self.history.precedes(id, *newest);
            assert!(!is_overtaken, "row {id} was written before row {newest}, but came after it");
        }
    }

    fn waits_tell_the_truth(&self) {
        for (id, write) in self.history.writes.iter().enumerate().filter(|(_, it)| it.is_kept) {
            let Some(count) = self.confirmed_at(write) else { continue };
            let is_late = self.arrivals[id].first().is_some_and(|place| *place >= count);
            assert!(!is_late, "row {id} arrived after a wait had confirmed it");
            assert!(self.unsent[id].is_empty(), "row {id} was confirmed, and then handed back");
        }
    }

    /// Whoever wrote a row that was lost hears of that: from `store`, or else from its next flush,
    /// unless it has rolled the row back itself.
    fn each_caller_hears_of_each_loss(&self, life: usize) {
        let actual = &self.history.lives[life];
        for (id, write) in self.history.kept_in(life) {
            if let Some(answer) = write.stored {
                assert!(
                    self.agrees(id, None, answer),
                    "`store` said {:?} of row {id}",
                    answer.outcome
                );
                continue;
            }
            let next_flush = actual.receipts.iter().find_map(|issued| match &issued.subject {
                Subject::Flush(flush) if issued.caller == write.caller => {
                    (write.during.end < flush.start).then_some((flush, issued.answer?))
                }
                _ => None,
            });
            let Some((flush, answer)) = next_flush else { continue };
            let mut rollbacks = actual.rollbacks.iter().zip(&actual.rolled_back_by);
            let is_taken_back = rollbacks.any(|(rollback, &caller)| {
                caller == write.caller && (write.during.end..flush.start).contains(&rollback.start)
            });
            let is_true =
                answer.outcome != Outcome::Stored || is_taken_back || self.agrees(id, None, answer);
            assert!(is_true, "row {id} is at {:?}, but its caller got `Ok`", self.fate(id));
        }
    }

    fn groups_stay_whole(&self) {
        for (id, write) in self.history.writes.iter().enumerate() {
            let Some(first) = write.group else { continue };
            assert_eq!(self.fate(id), self.fate(first), "rows {id} and {first}, of one group");
        }
    }

    /// Nothing is set aside, and no later flush of any table gets past the bad row.
    fn a_terminal_refusal_halts(&self) {
        if !self.plan.is_terminal {
            return;
        }
        assert_eq!(self.history.lives[0].last_stats.rows_set_aside, 0);
        let stays = |it: &Write| !self.may_be_discarded(it) && !self.may_be_rolled_back(it);
        let bad = self.history.kept_in(0).filter(|(id, it)| it.shape.is_bad(*id) && stays(it));
        let Some(halt) = bad.filter_map(|(_, write)| self.history.flushed_by(write)).min() else {
            return;
        };
        for (id, _) in self.history.kept_in(0).filter(|(_, it)| halt < it.during.start) {
            assert!(self.arrivals[id].is_empty(), "row {id} got past a bad row");
        }
    }

    fn outcomes_tell_the_truth(&self, life: usize) {
        let (planned, actual) = (&self.plan.lives[life], &self.history.lives[life]);
        for Issued { receipt, subject, answer, .. } in &actual.receipts {
            let answer = answer.unwrap_or_else(|| panic!("{receipt:?} is pending after the end"));
            let is_true = match (answer.outcome, subject) {
                (Outcome::Unconfirmed, _) => self.plan.may_give_up(planned),
                (_, Subject::Group(ids)) => {
                    ids.iter().all(|&id| self.agrees(id, Some(*receipt), answer))
                }
                (outcome, Subject::Flush(flush)) => {
                    let mut own =
                        self.history.kept_in(life).filter(|(_, it)| self.is_own(it, flush));
                    match outcome {
                        Outcome::Stored => {
                            own.all(|(id, _)| self.agrees(id, Some(*receipt), answer))
                        }
                        Outcome::SetAside => actual.last_stats.rows_set_aside > 0,
                        Outcome::Discarded => actual.last_stats.rows_discarded > 0,
                        _ => false,
                    }
                }
            };
            let rows = match subject {
                Subject::Group(ids) => {
                    format!("{ids:?}, with {:?}", ids.first().map(|&id| self.fate(id)))
                }
                Subject::Flush(_) => "a flush".into(),
            };
            assert!(is_true, "sender {life} said {:?} of {rows}", answer.outcome);
        }
    }

    /// Whether the row is where the answer for its receipt says.
    fn agrees(&self, id: usize, receipt: Option<Receipt>, answer: Answer) -> bool {
        let (write, [arrivals, letters, unsent]) = (&self.history.writes[id], self.fate(id));
        let is_there = match answer.outcome {
            Outcome::Stored => {
                let is_in_time =
                    |&at: &usize| at < answer.arrived || self.plan.scheme == Scheme::Udp;
                self.arrivals[id].first().is_some_and(is_in_time) && letters == 0
            }
            Outcome::SetAside => {
                let mut handled = self.history.handled[..answer.handled].iter();
                let is_named = receipt
                    .is_none_or(|receipt| handled.any(|letter| letter.receipts.contains(&receipt)));
                letters > 0 && (is_named || self.plan.handler.is_none())
            }
            Outcome::Discarded => {
                let may_have_arrived = self.may_be_discarded(write) && self.plan.may_repeat();
                // A transaction that was refused before it was abandoned goes on to the dead letters.
                let may_be_letter = self.may_be_rolled_back(write) || self.may_be_abandoned(write);
                (!write.is_kept || self.may_be_dropped(write))
                    && (arrivals == 0 || may_have_arrived)
                    && (letters == 0 || may_be_letter)
            }
            _ => false,
        };
        is_there && unsent == 0
    }

    /// Whether this flush, and no other, no rollback and no `store`, was the first to answer for
    /// the row.
    fn is_own(&self, write: &Write, flush: &Range<Tick>) -> bool {
        let mut others = self.boundaries(write.life).filter(|it| *it != flush);
        write.during.end < flush.start
            && write.stored.is_none()
            && !others.any(|it| write.during.start < it.end && it.start < flush.end)
    }

    /// The groups of an appended buffer are named too, though no caller has their receipts.
    fn letters_name_their_groups(&self) {
        for Letter { life, rows, receipts, .. } in &self.history.handled {
            let writes = rows.iter().map(|row| &self.history.writes[id_of(row)]);
            let groups =
                BTreeSet::from_iter(writes.filter(|it| it.life == *life).flat_map(|it| it.group));
            assert_eq!(receipts.len(), groups.len(), "a letter of {groups:?} names {receipts:?}");
            for issued in &self.history.lives[*life].receipts {
                let Subject::Group(ids) = &issued.subject else { continue };
                let is_held = ids.first().is_some_and(|first| groups.contains(first));
                assert_eq!(receipts.contains(&issued.receipt), is_held, "{ids:?} in {groups:?}");
            }
        }
    }

    fn close_tells_the_truth(&self, life: usize) {
        let (planned, actual) = (&self.plan.lives[life], &self.history.lives[life]);
        if self.plan.has_spool {
            assert_eq!(actual.last_stats.rows_queued, actual.left_in_spool, "sender {life}");
        }
        if !planned.ending.is_close() {
            return;
        }
        let earlier = self.history.lives[..life].last().map_or(0, |it| it.set_aside);
        let (set_aside, left, error) =
            (actual.set_aside - earlier, actual.left_in_spool, &actual.close_error);
        let unsent = actual.unsent.len() as u64;
        let is_true = match error.as_ref().map(|error| (error.kind(), error.rows())) {
            None => set_aside == 0 && left == 0 && !self.has_lost_rows_to_discard(life),
            Some((ErrorKind::Discarded, _)) => planned.discards && set_aside == 0 && left == 0,
            Some((ErrorKind::SetAside, rows)) => rows == Some(set_aside) && left == 0,
            Some((_, rows)) => self.plan.may_give_up(planned) && rows == Some(left + unsent),
        };
        assert!(
            is_true,
            "sender {life} set {set_aside} aside, left {left} and handed back {unsent}, but said {error:?}"
        );
    }

    /// Each kept row is at the server, in the dead letters or in the error of `close`, unless the
    /// caller discarded it, rolled it back or abandoned it. The last sender has emptied the spool.
    fn no_row_vanishes(&self, life: usize) {
        let (planned, actual) = (&self.plan.lives[life], &self.history.lives[life]);
        let is_missing = |&(id, _): &(usize, _)| self.fate(id) == [0; 3];
        let missing = Vec::from_iter(self.history.kept_in(life).filter(is_missing));
        for &(id, write) in &missing {
            assert!(self.may_be_dropped(write), "row {id} of sender {life} has vanished");
        }

        let last = &actual.last_stats;
        let is_drained = planned.ending.is_close() && last.rows_queued == 0;
        let settled = actual.settled.iter().map(|(end, stats)| (*end, stats.rows_discarded));
        for (end, discarded) in
            settled.chain(is_drained.then_some((Tick::MAX, last.rows_discarded)))
        {
            let count = missing.iter().filter(|(_, it)| it.during.end < end).count() as u64;
            // A row whose ack was lost may have arrived although the sender gave it up.
            let may_be_more = planned.discards && self.plan.may_halt() && self.plan.may_repeat();
            // The spool may hold rows that an earlier sender rolled back or abandoned.
            let earlier = self.history.lives[..life].last().filter(|_| self.plan.has_transactions);
            let most = count + earlier.map_or(0, |it| it.left_in_spool);
            assert!(
                count <= discarded && (discarded <= most || may_be_more),
                "sender {life}: {discarded} rows were discarded by {end}, but {count} are missing"
            );
        }
    }

    fn has_lost_rows_to_discard(&self, life: usize) -> bool {
        let is_missing = |id| self.fate(id) == [0; 3];
        self.history
            .kept_in(life)
            .any(|(id, write)| is_missing(id) && !self.may_be_rolled_back(write))
    }

    /// How often the row arrived, was set aside, and was handed back.
    fn fate(&self, id: usize) -> [usize; 3] {
        [&self.arrivals, &self.letters, &self.unsent].map(|places| places[id].len())
    }

    /// Whether the caller did something that may have cost the row.
    fn may_be_dropped(&self, write: &Write) -> bool {
        let is_drop = !self.plan.lives[write.life].ending.is_close();
        self.may_be_discarded(write)
            || self.may_be_rolled_back(write)
            || (is_drop && self.confirmed_at(write).is_none() && self.may_go_with_the_drop(write))
    }

    fn may_be_discarded(&self, write: &Write) -> bool {
        let settled = &self.history.lives[write.life].settled;
        self.plan.lives[write.life].discards
            && self.plan.may_halt()
            && settled.as_ref().is_some_and(|(end, _)| write.during.end < *end)
    }

    fn may_be_rolled_back(&self, write: &Write) -> bool {
        let committed = self.history.flushed_by(write).unwrap_or(Tick::MAX);
        let mut rollbacks = self.history.lives[write.life].rollbacks.iter();
        rollbacks.any(|it| write.during.start < it.end && it.start < committed)
    }

    /// Whether a rollback came after the row, and no flush can have come between them.
    fn is_rolled_back(&self, write: &Write) -> bool {
        let life = &self.history.lives[write.life];
        life.rollbacks.iter().filter(|it| write.during.end < it.start).any(|rollback| {
            !life.flushes.iter().any(|it| write.during.start < it.end && it.start < rollback.end)
        })
    }

    fn spool_takes_all(&self) -> bool {
        self.plan.has_spool && self.plan.limits.queue.is_none()
    }

    /// Whether a drop, which can only log what it leaves, has a reason to leave this row.
    fn may_go_with_the_drop(&self, write: &Write) -> bool {
        let is_flushed = self.history.flushed_by(write).is_some();
        let is_spooled = (self.plan.has_spool && is_flushed) || self.spool_takes_all();
        let may_give_up = self.plan.may_give_up(&self.plan.lives[write.life]);
        (self.plan.has_transactions && !is_flushed) || (may_give_up && !is_spooled)
    }

    fn may_be_abandoned(&self, write: &Write) -> bool {
        !self.plan.lives[write.life].ending.is_close()
            && self.plan.has_transactions
            && self.history.flushed_by(write).is_none()
    }

    fn is_abandoned(&self, write: &Write) -> bool {
        !self.plan.lives[write.life].ending.is_close()
            && self.transaction_of(write) == Some(self.boundaries(write.life).count())
    }

    /// How many transactions ended before the row, unless one did at the same time as its write.
    fn transaction_of(&self, write: &Write) -> Option<usize> {
        let ends = self.boundaries(write.life);
        let ended = ends.clone().filter(|it| it.end < write.during.start).count();
        let begun = ends.filter(|it| it.start < write.during.end).count();
        (self.plan.has_transactions && ended == begun).then_some(ended)
    }

    /// The calls that end a transaction, and the rows that a flush's outcome speaks for.
    fn boundaries(&self, life: usize) -> impl Iterator<Item = &Range<Tick>> + Clone {
        let life = &self.history.lives[life];
        life.flushes.iter().chain(&life.rollbacks)
    }

    /// How many rows the server had when a wait first confirmed this one.
    fn confirmed_at(&self, write: &Write) -> Option<usize> {
        let waits = self.history.lives[write.life].confirmations.iter();
        waits.filter(|wait| wait.flush.start > write.during.end).map(|wait| wait.arrived).min()
    }
}
