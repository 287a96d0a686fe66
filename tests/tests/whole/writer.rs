//! One thread or task that plays its steps, and checks what each call says.

use std::mem::ManuallyDrop;
use std::panic;
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::time::Duration;

use qwp_sender::{Buffer, Error, ErrorKind, Handle, State};

use crate::front::{AnySender, on_any};
use crate::history::{History, Letter, Subject};
use crate::plan::{Ending, Flaw, Front, Life, Plan, Step, Triggers};
use crate::row::{Columns, MAX_OTHER_BYTES, Shape, TestRow};
use crate::server::Server;

/// A row whose text is shorter than a message by this much is sure to fit it.
const MAX_FRAMING: usize = 250;

/// What the writers of a plan share.
pub struct World {
    pub plan: Plan,
    pub server: Server,
    pub history: Mutex<History>,
}

impl World {
    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap()
    }

    pub fn collect_letters(&self, error: &Error) {
        let letters = error.dead_letters();
        assert!(letters.is_empty() || self.plan.has_letters_in_errors(), "{error:?}");
        self.history().handled.extend(letters.iter().map(|letter| Letter::new(0, letter)));
    }

    /// Names a new thread or task. A `Sender` has one caller all its life.
    pub fn new_caller(&self, front: Front) -> usize {
        let mut history = self.history();
        if front == Front::Single {
            usize::MAX - history.lives.len()
        } else {
            history.tick() as usize
        }
    }
}

/// The payload of a panic that is part of the plan.
pub struct PlannedPanic;

pub struct Writer {
    pub world: Arc<World>,
    pub sender: AnySender,
    pub life: Life,
    /// The thread or task that it runs on just now.
    pub caller: usize,
    pub is_last_phase: bool,
    pub handle: Handle,
    /// Takes the index of each new receipt.
    pub watcher: Option<mpsc::Sender<usize>>,
    /// It serves all the writer's appends.
    pub buffer: Buffer,
    /// How many of its writes and flushes said `Ok`.
    pub successes: usize,
}

impl Writer {
    pub async fn play(&mut self, step: &Step) {
        let (before, successes) = (self.sender.stats(), self.successes);
        self.call(step).await;
        let after = self.sender.stats();
        // A halt that ended and began again would have counted a failure.
        let was_halted =
            [before.state, after.state] == [State::Halted; 2] && before.failures == after.failures;
        if was_halted && self.world.plan.fails_on_halt {
            assert_eq!(self.successes, successes, "{step:?} said `Ok` during a halt");
        }
        // So each halt that a writer sees lasts for one more of its steps.
        if before.state == State::Halted {
            self.end_any_halt();
        }
        self.ask_for_outcomes();
    }

    async fn call(&mut self, step: &Step) {
        match *step {
            Step::Rows(count, shape) | Step::Records(count, shape) => {
                for _ in 0..count {
                    let rows = self.begin(1, shape);
                    let result = match step {
                        Step::Rows(..) => self.sender.write_fluently(&rows[0]).await,
                        _ => self.sender.write(&rows[0]).await,
                    };
                    // Each further row could wait out the deadline for room.
                    if !self.judge_row(&rows[0], result) {
                        break;
                    }
                }
            }
            Step::Hurried(count, shape) => {
                for _ in 0..count {
                    let rows = self.begin(1, shape);
                    let write = tokio::time::timeout(Duration::ZERO, self.sender.write(&rows[0]));
                    if !write.await.is_ok_and(|result| self.judge_row(&rows[0], result)) {
                        break;
                    }
                }
            }
            Step::Batch(count, shape) => {
                let rows = self.begin(count, shape);
                let result = self.sender.write_batch(&Columns::of(&rows).batch()).await;
                self.judge_write(&Vec::from_iter(&rows), result);
            }
            Step::Spoiled(flaw, shape) => self.spoil(flaw, shape).await,
            Step::Group(ref parts, ending) => self.write_group(parts, ending).await,
            Step::Append(ref pieces, patience) => self.append(pieces, patience).await,
            Step::Store(shape) => {
                let (rows, timeout) = (self.begin(1, shape), self.store_timeout());
                self.world.history().join(&[&rows[0]]);
                let result = self.sender.store(&rows[0], timeout).await;
                let is_kept = self.judge_store(&[&rows[0]], result);
                self.count_refusal(!is_kept && !self.world.plan.has_transactions);
            }
            Step::HandOver(_) => unreachable!("it needs the writer itself"),
            Step::Flush => _ = self.flush().await,
            Step::FlushAndWait => _ = self.flush_and_wait().await,
            Step::WaitForGroups => {
                let end = self.world.history().life().receipts.len();
                self.wait_for_groups(end, false).await;
            }
            Step::Rollback => self.rollback().await,
            Step::Clear => {
                let AnySender::Single(sender) = &mut self.sender else { unreachable!() };
                self.world.history().clear(sender.pending().rows);
                sender.clear();
            }
            Step::Resume => self.sender.resume(),
        }
    }

    pub fn begin(&self, count: usize, shape: Shape) -> Vec<TestRow> {
        self.world.history().begin(self.caller, count, shape)
    }

    async fn rollback(&mut self) {
        let start = self.world.history().tick();
        match (self.sender.rollback().await, self.world.plan.has_transactions) {
            (Ok(()), true) => {
                let end = self.world.history().tick();
                let mut history = self.world.history();
                history.life().rollbacks.push(start..end);
                history.life().rolled_back_by.push(self.caller);
            }
            (Err(error), false) if error.kind() == ErrorKind::Misuse => {}
            (Err(error), _) if error.kind() == ErrorKind::Closed && self.may_be_closed() => {}
            (result, _) => panic!("a rollback said {result:?}"),
        }
    }

    /// Begins rows that must not be kept.
    async fn spoil(&mut self, flaw: Flaw, shape: Shape) {
        let rows = self.begin(2, shape);
        let TestRow { table, id, time, .. } = rows[0];
        let sender = &mut self.sender;
        let result = match flaw {
            Flaw::Cancelled => {
                return on_any!(sender, |it| it.table(table).column("id", id).cancel());
            }
            Flaw::Dropped => return on_any!(sender, |it| drop(it.table(table).column("id", id))),
            Flaw::Leaked => {
                return on_any!(sender, |it| _ =
                    ManuallyDrop::new(it.table(table).symbol("extra", "x")));
            }
            Flaw::BadName => {
                on_any!(sender, await |it| it.table(table).column("id", id).column("?", 1).at(time))
            }
            Flaw::BadBatch => {
                sender.write_batch(&Columns::of(&rows).batch().column("extra", &[1_i64][..])).await
            }
        };
        let error = result.expect_err("a bad row was kept");
        self.count_refusal(matches!(flaw, Flaw::BadName));
        assert!(
            error.kind() == ErrorKind::InvalidRow || self.may_be_turned_away(&error),
            "{error:?}"
        );
    }

    pub fn count_refusal(&self, is_refused: bool) {
        self.world.history().life().refused += u64::from(is_refused);
    }

    fn judge_row(&mut self, row: &TestRow, result: Result<(), Error>) -> bool {
        self.count_refusal(result.is_err());
        self.judge_write(&[row], result)
    }

    /// Notes the outcome of writing good rows, and says whether they were kept.
    pub fn judge_write(&mut self, rows: &[&TestRow], result: Result<(), Error>) -> bool {
        if let Err(error) = result {
            self.judge_refusal(rows, &error);
            return false;
        }
        let (limits, (longest, total)) = (self.world.plan.limits, text_lengths(rows));
        let caps = [limits.message, limits.segment];
        assert!(
            caps.into_iter().flatten().all(|cap| longest < cap),
            "kept a row of {longest} bytes"
        );
        assert!(limits.buffer.is_none_or(|cap| total < cap), "kept {total} bytes at once");
        self.world.history().keep(rows.iter().copied());
        self.successes += 1;
        true
    }

    pub fn judge_refusal(&self, rows: &[&TestRow], error: &Error) {
        let Plan { limits, triggers, .. } = self.world.plan;
        let (count, (longest, total)) = (rows.len(), text_lengths(rows));
        let is_justified = match error.kind() {
            // A sender leaves a tenth of the server's cap unused.
            ErrorKind::RowTooLarge => longest + MAX_FRAMING > self.world.plan.row_limit() * 9 / 10,
            ErrorKind::BufferFull => limits.buffer.is_some_and(|cap| {
                triggers == Triggers::Off || total + count * MAX_OTHER_BYTES > cap
            }),
            ErrorKind::InvalidRow => {
                self.world.plan.knows_tables && rows.iter().any(|row| row.poison.is_some())
            }
            ErrorKind::CommitTooLarge => limits.commit_rows.is_some_and(|cap| {
                let written = self.world.history().writes.len();
                cap <= if self.world.plan.has_transactions { written } else { count }
            }),
            _ => self.may_be_turned_away(error),
        };
        assert!(is_justified, "refused {count} rows of {total} bytes: {error:?}");
    }

    /// Returns the index of its receipt.
    async fn flush(&mut self) -> Option<usize> {
        let start = self.world.history().tick();
        let receipt = match self.sender.flush().await {
            Ok(receipt) => receipt,
            Err(error) => {
                self.world.collect_letters(&error);
                let has_letters =
                    !error.dead_letters().is_empty() && !self.world.plan.has_transactions;
                assert!(
                    has_letters || self.may_be_turned_away(&error),
                    "a flush failed: {error:?}"
                );
                return None;
            }
        };
        let end = self.world.history().tick();
        self.world.history().life().flushes.push(start..end);
        self.successes += 1;
        Some(self.issue(receipt, Subject::Flush(start..end)))
    }

    /// Says whether the rows are known to be settled.
    pub async fn flush_and_wait(&mut self) -> bool {
        let earlier = self.world.history().life().receipts.len();
        let Some(index) = self.flush().await else { return false };
        self.wait_for_groups(earlier, true).await;
        self.wait(index, true).await
    }

    pub fn end_any_halt(&self) {
        let stats = self.sender.stats();
        if stats.state == State::Halted {
            assert!(self.world.plan.may_halt(), "halted: {stats:?}");
            match self.life.discards && !self.is_last_phase {
                true if self.caller.is_multiple_of(2) => self.handle.discard(),
                true => self.sender.discard(),
                false => self.handle.resume(),
            }
        }
    }

    /// Whether the plan gives the sender a reason to fail a call that has no fault of its own.
    fn may_be_turned_away(&self, error: &Error) -> bool {
        let plan = &self.world.plan;
        let may_not_wait = self.life.append_millis.is_some()
            || plan.has_transactions
            || plan.may_halt()
            || self.may_be_closed();
        match error.kind() {
            ErrorKind::QueueFull => plan.limits.queue.is_some() && may_not_wait,
            ErrorKind::Refused | ErrorKind::NotAllowed => plan.fails_on_halt && plan.may_halt(),
            ErrorKind::Closed => self.may_be_closed(),
            _ => false,
        }
    }

    pub fn may_be_closed(&self) -> bool {
        self.is_last_phase && self.life.ending == Ending::CloseUnderLoad
    }

    pub fn is_in_outage(&self) -> bool {
        self.is_last_phase && self.life.ends_in_outage
    }

    /// Leaves by `?` or by a panic, with a row or a group open and the sender on the stack.
    pub fn leave_abruptly(mut self) -> Result<(), std::num::ParseIntError> {
        let first = self.begin(1, Shape::SMALL).remove(0);
        let TestRow { table, id, .. } = self.begin(1, Shape::SMALL)[0];
        let value = || match self.life.ending {
            // Unlike `panic!`, this prints nothing.
            Ending::Panic => panic::resume_unwind(Box::new(PlannedPanic)),
            _ => "no number".parse::<i64>(),
        };
        if self.caller.is_multiple_of(2) {
            on_any!(&mut self.sender, |it| {
                let mut group = it.group();
                _ = group.write(&first);
                drop(group.table(table).column("id", id).column("extra", value()?));
            });
        }
        on_any!(&mut self.sender, |it| drop(
            it.table(table).column("id", id).column("extra", value()?)
        ));
        unreachable!()
    }
}

/// The longest and the sum.
fn text_lengths(rows: &[&TestRow]) -> (usize, usize) {
    let lengths = rows.iter().map(|row| row.text.len());
    (lengths.clone().max().unwrap_or(0), lengths.sum())
}
