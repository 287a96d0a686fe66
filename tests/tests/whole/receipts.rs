//! Asks what became of receipts, and checks that all callers get the same answer.

use std::sync::mpsc;
use std::time::Duration;

use qwp_sender::{Error, ErrorKind, Handle, Outcome, Receipt};
use qwp_tests::PATIENCE;

use crate::front::checked;
use crate::history::{Answer, Confirmation, Issued, Subject};
use crate::plan::Front;
use crate::row::TestRow;
use crate::writer::{World, Writer};

/// How many of the latest receipts a writer asks about.
const LATEST: usize = 4;

/// A receipt is named by its index among those of the life that is going on.
impl World {
    /// Notes the outcome that `ask` gives, which must be the one that others got.
    pub fn observe(&self, index: usize, ask: impl FnOnce(Receipt) -> Outcome) {
        let Issued { receipt, answer: known, .. } = self.history().life().receipts[index];
        let outcome = ask(receipt);
        if outcome == Outcome::Pending {
            assert_eq!(known.map(|it| it.outcome), None, "{receipt:?} is pending again");
            return;
        }
        let (answer, mut history) = (self.answer(outcome), self.history());
        let first = history.life().receipts[index].answer.get_or_insert(answer).outcome;
        drop(history);
        assert_eq!(first, outcome, "two answers for {receipt:?}");
    }

    fn answer(&self, outcome: Outcome) -> Answer {
        let arrived = self.server.receiver.row_count();
        Answer { outcome, arrived, handled: self.history().handled.len() }
    }

    /// The outcome that a wait or a `store` stands for, or its error if the rows may not be settled.
    fn outcome_of(&self, result: Result<(), Error>) -> Result<Outcome, Error> {
        let Err(error) = result else { return Ok(Outcome::Stored) };
        self.collect_letters(&error);
        match error.kind() {
            ErrorKind::SetAside if self.plan.has_poison => Ok(Outcome::SetAside),
            ErrorKind::Discarded => Ok(Outcome::Discarded),
            ErrorKind::Refused | ErrorKind::NotAllowed if self.plan.may_halt() => Err(error),
            ErrorKind::Timeout | ErrorKind::Closed | ErrorKind::Misuse => Err(error),
            _ => panic!("a wait failed: {error:?}"),
        }
    }

    /// Notes what a wait said. Hands its error back if the rows are not known to be settled.
    fn judge_wait(&self, index: usize, result: Result<(), Error>) -> Result<(), Error> {
        let outcome = self.outcome_of(result)?;
        self.observe(index, |_| outcome);
        let (arrived, mut history) = (self.server.receiver.row_count(), self.history());
        if let Subject::Flush(flush) = history.life().receipts[index].subject.clone() {
            history.life().confirmations.push(Confirmation { flush, arrived });
        }
        Ok(())
    }

    /// Waits for each receipt in turn, as a thread that commits offsets would.
    pub fn watch(&self, handle: &Handle, issued: mpsc::Receiver<usize>) {
        for index in issued {
            let receipt = self.history().life().receipts[index].receipt;
            let error = self.judge_wait(index, handle.wait(receipt, PATIENCE)).err();
            let kind = error.as_ref().map(Error::kind);
            assert!(!matches!(kind, Some(ErrorKind::Timeout | ErrorKind::Misuse)), "{error:?}");
            self.observe(index, |receipt| handle.outcome(receipt));
            checked(handle.stats());
        }
    }
}

impl Writer {
    /// Notes a new receipt, and returns its index.
    pub fn issue(&self, receipt: Receipt, subject: Subject) -> usize {
        let mut history = self.world.history();
        let receipts = &mut history.life().receipts;
        receipts.push(Issued { receipt, subject, caller: self.caller, answer: None });
        self.watcher.iter().for_each(|watcher| _ = watcher.send(receipts.len() - 1));
        receipts.len() - 1
    }

    pub fn store_timeout(&self) -> Duration {
        if self.is_in_outage() { Duration::from_millis(1) } else { PATIENCE }
    }

    /// Notes what a `store` of `rows` said, and returns whether they were kept.
    pub fn judge_store(&mut self, rows: &[&TestRow], result: Result<(), Error>) -> bool {
        if self.world.plan.has_transactions {
            assert_eq!(result.unwrap_err().kind(), ErrorKind::Misuse);
            return false;
        } else if result.as_ref().is_err_and(|error| error.kept().is_none()) {
            return self.judge_write(rows, result);
        }
        self.judge_write(rows, Ok(()));
        match self.world.outcome_of(result) {
            Ok(outcome) => {
                let (answer, mut history) = (self.world.answer(outcome), self.world.history());
                rows.iter().for_each(|row| history.writes[row.id as usize].stored = Some(answer));
            }
            Err(error) => {
                let may_time_out = self.is_in_outage() || self.world.plan.limits.queue.is_some();
                let is_justified = match error.kind() {
                    ErrorKind::Timeout => may_time_out,
                    ErrorKind::Closed => self.may_be_closed(),
                    kind => kind != ErrorKind::Misuse,
                };
                assert!(is_justified, "a `store` failed: {error:?}");
            }
        }
        true
    }

    pub fn ask_for_outcomes(&self) {
        let count = self.world.history().life().receipts.len();
        for index in count.saturating_sub(LATEST)..count {
            self.world.observe(index, |receipt| self.sender.outcome(receipt));
            self.world.observe(index, |receipt| self.handle.outcome(receipt));
        }
    }

    /// Waits for the latest groups before the receipt `end`, which may be other writers'.
    pub async fn wait_for_groups(&mut self, end: usize, are_flushed: bool) {
        for index in end.saturating_sub(LATEST)..end {
            if matches!(self.world.history().life().receipts[index].subject, Subject::Group(_)) {
                self.wait(index, are_flushed).await;
            }
        }
    }

    /// Says whether the rows are known to be settled.
    pub async fn wait(&mut self, index: usize, is_flushed: bool) -> bool {
        // A `Sender` must not wait for a flush that only its caller could make.
        let is_single = self.life.front == Front::Single;
        let must_end = (is_flushed || is_single) && !self.is_in_outage();
        let timeout = if must_end { PATIENCE } else { Duration::from_millis(1) };
        let receipt = self.world.history().life().receipts[index].receipt;
        let result = self.sender.wait(receipt, timeout).await;
        let Err(error) = self.world.judge_wait(index, result) else {
            return true;
        };
        let is_justified = match error.kind() {
            ErrorKind::Timeout => !must_end,
            ErrorKind::Closed => self.may_be_closed(),
            ErrorKind::Misuse => is_single && !is_flushed,
            _ => true,
        };
        assert!(is_justified, "a wait failed: {error:?}");
        false
    }
}
