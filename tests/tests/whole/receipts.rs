//! Asks what became of receipts, and checks that all callers get the same answer.

use std::sync::mpsc;
use std::time::Duration;

use qwp_sender::{Error, ErrorKind, Handle, Outcome, Receipt};
use qwp_tests::PATIENCE;

use crate::front::checked;
use crate::history::{Answer, Confirmation, Issued, Subject, Tick};
use crate::plan::Front;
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
        let (arrived, mut history) = (self.server.receiver.row_count(), self.history());
        let answer = Answer { outcome, arrived, handled: history.handled.len() };
        let first = history.life().receipts[index].answer.get_or_insert(answer).outcome;
        drop(history);
        assert_eq!(first, outcome, "two answers for {receipt:?}");
    }

    /// Notes what a wait said. Hands its error back if the rows are not known to be settled.
    fn judge_wait(&self, index: usize, caller: Tick, result: Result<(), Error>) -> Option<Error> {
        let subject = self.history().life().receipts[index].subject.clone();
        let outcome = match result.as_ref().map_err(Error::kind) {
            Ok(()) => Outcome::Stored,
            Err(ErrorKind::SetAside) if self.plan.has_poison => Outcome::SetAside,
            Err(ErrorKind::Discarded) if matches!(subject, Subject::Group(_)) => Outcome::Discarded,
            Err(ErrorKind::Refused | ErrorKind::NotAllowed) if self.plan.may_halt() => {
                return result.err();
            }
            Err(ErrorKind::Timeout | ErrorKind::Closed | ErrorKind::Config) => return result.err(),
            Err(_) => panic!("a wait failed: {result:?}"),
        };
        match subject {
            Subject::Group(_) => self.observe(index, |_| outcome),
            Subject::Flush(flush) => {
                let (arrived, reports_loss) = (self.server.receiver.row_count(), result.is_err());
                let confirmation = Confirmation { caller, flush, reports_loss, arrived };
                self.history().life().confirmations.push(confirmation);
            }
        }
        None
    }

    /// Waits for each receipt in turn, as a thread that commits offsets would.
    pub fn watch(&self, handle: &Handle, caller: Tick, issued: mpsc::Receiver<usize>) {
        for index in issued {
            let receipt = self.history().life().receipts[index].receipt;
            let error = self.judge_wait(index, caller, handle.wait(receipt, PATIENCE));
            let kind = error.as_ref().map(Error::kind);
            assert!(!matches!(kind, Some(ErrorKind::Timeout | ErrorKind::Config)), "{error:?}");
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
        receipts.push(Issued { receipt, subject, answer: None });
        self.watcher.iter().for_each(|watcher| _ = watcher.send(receipts.len() - 1));
        receipts.len() - 1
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
        let Some(error) = self.world.judge_wait(index, self.number as Tick, result) else {
            return true;
        };
        let is_justified = match error.kind() {
            ErrorKind::Timeout => !must_end,
            ErrorKind::Closed => self.may_be_closed(),
            ErrorKind::Config => is_single && !is_flushed,
            _ => true,
        };
        assert!(is_justified, "a wait failed: {error:?}");
        false
    }
}
