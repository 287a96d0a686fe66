//! One thread or task that plays its steps, and checks what each call says.

use std::mem::ManuallyDrop;
use std::panic;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use qwp_sender::{Batch, Error, ErrorKind, State};
use qwp_tests::PATIENCE;

use crate::front::{AnySender, on_any};
use crate::history::{Confirmation, History};
use crate::plan::{Ending, Flaw, Front, Life, Plan, Step, Triggers};
use crate::row::{MAX_OTHER_BYTES, POISON_COLUMN, Shape, TestRow};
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
}

/// The payload of a panic that is part of the plan.
pub struct PlannedPanic;

pub struct Writer {
    pub world: Arc<World>,
    pub sender: AnySender,
    pub life: Life,
    pub number: usize,
    pub is_last_phase: bool,
}

impl Writer {
    pub async fn play(&mut self, step: Step) {
        match step {
            Step::Rows(count, shape) | Step::Records(count, shape) => {
                for _ in 0..count {
                    let rows = self.begin(1, shape);
                    let result = match step {
                        Step::Rows(..) => self.sender.write_fluently(&rows[0]).await,
                        _ => self.sender.write(&rows[0]).await,
                    };
                    // Each further row could wait out the deadline for room.
                    if !self.judge_write(&rows, result) {
                        break;
                    }
                }
            }
            Step::Hurried(count, shape) => {
                for _ in 0..count {
                    let rows = self.begin(1, shape);
                    let write = tokio::time::timeout(Duration::ZERO, self.sender.write(&rows[0]));
                    if !write.await.is_ok_and(|result| self.judge_write(&rows, result)) {
                        break;
                    }
                }
            }
            Step::Batch(count, shape) => {
                let rows = self.begin(count, shape);
                let result = self.write_batch(&rows, None).await;
                self.judge_write(&rows, result);
            }
            Step::Spoiled(flaw, shape) => self.spoil(flaw, shape).await,
            Step::Flush => _ = self.flush_and_wait(None).await,
            Step::FlushAndWait => {
                let timeout = if self.is_in_outage() { Duration::from_millis(1) } else { PATIENCE };
                self.flush_and_wait(Some(timeout)).await;
            }
            Step::Clear => {
                let AnySender::Single(sender) = &mut self.sender else { unreachable!() };
                self.world.history().clear(sender.pending().rows);
                sender.clear();
            }
            Step::Resume => self.sender.resume(),
        }
        self.end_any_halt();
    }

    fn begin(&self, count: usize, shape: Shape) -> Vec<TestRow> {
        self.world.history().begin(self.number, count, shape)
    }

    /// Writes the rows as a batch, with one more column if `extra` gives its values.
    async fn write_batch(&mut self, rows: &[TestRow], extra: Option<&[i64]>) -> Result<(), Error> {
        let ids = Vec::from_iter(rows.iter().map(|row| row.id));
        let tags = Vec::from_iter(rows.iter().map(|row| row.tag.as_str()));
        let texts = Vec::from_iter(rows.iter().map(|row| row.text.as_str()));
        let poisons = Vec::from_iter(rows.iter().map(|row| row.poison));
        let times = Vec::from_iter(rows.iter().map(|row| row.time));
        let mut batch = Batch::new(rows[0].table)
            .column("id", &ids[..])
            .symbol("tag", &tags[..])
            .column("text", &texts[..])
            .column(POISON_COLUMN, &poisons[..])
            .at(&times[..]);
        if let Some(values) = extra {
            batch = batch.column("extra", values);
        }
        self.sender.write_batch(&batch).await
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
            Flaw::BadBatch => self.write_batch(&rows, Some(&[1])).await,
        };
        let error = result.expect_err("a bad row was kept");
        assert!(
            error.kind() == ErrorKind::InvalidRow || self.may_be_turned_away(&error),
            "{error:?}"
        );
    }

    /// Notes the outcome of writing good rows, and says whether they were kept.
    fn judge_write(&self, rows: &[TestRow], result: Result<(), Error>) -> bool {
        let Plan { limits, triggers, .. } = self.world.plan;
        let (count, len) = (rows.len(), rows[0].text.len());
        let Err(error) = result else {
            let caps = [limits.message, limits.segment];
            assert!(caps.into_iter().flatten().all(|cap| len < cap), "kept a row of {len} bytes");
            assert!(
                limits.buffer.is_none_or(|cap| count * len < cap),
                "kept {count} × {len} bytes"
            );
            self.world.history().keep(rows);
            return true;
        };
        let is_justified = match error.kind() {
            // A sender leaves a tenth of the server's cap unused.
            ErrorKind::RowTooLarge => len + MAX_FRAMING > self.world.plan.row_limit() * 9 / 10,
            ErrorKind::BufferFull => limits.buffer.is_some_and(|cap| {
                triggers == Triggers::Off || count * (len + MAX_OTHER_BYTES) > cap
            }),
            _ => self.may_be_turned_away(&error),
        };
        assert!(is_justified, "refused {count} × {len} bytes: {error:?}");
        false
    }

    /// Flushes, and with a timeout waits too. Says whether the rows are known to be settled.
    pub async fn flush_and_wait(&mut self, timeout: Option<Duration>) -> bool {
        let start = self.world.history().tick();
        let receipt = match self.sender.flush().await {
            Ok(receipt) => receipt,
            Err(error) => {
                assert!(self.may_be_turned_away(&error), "a flush failed: {error:?}");
                return false;
            }
        };
        let end = self.world.history().tick();
        self.world.history().life().flushes.push(start..end);

        let Some(timeout) = timeout else { return false };
        let (result, plan) = (self.sender.wait(receipt, timeout).await, &self.world.plan);
        if let Err(error) = result {
            let is_justified = match error.kind() {
                ErrorKind::SetAside => plan.has_poison,
                ErrorKind::Refused | ErrorKind::NotAllowed => plan.may_halt(),
                ErrorKind::Timeout => self.is_in_outage(),
                ErrorKind::Closed => self.may_be_closed(),
                _ => false,
            };
            assert!(is_justified, "a wait failed: {error:?}");
            if error.kind() != ErrorKind::SetAside {
                return false;
            }
        }
        let arrived = self.world.server.receiver.row_count();
        self.world.history().life().confirmations.push(Confirmation { covers: start, arrived });
        true
    }

    pub fn end_any_halt(&self) {
        let stats = self.sender.stats();
        if stats.state == State::Halted {
            assert!(self.world.plan.may_halt(), "halted: {stats:?}");
            match self.life.discards && !self.is_last_phase {
                true => self.sender.discard(),
                false => self.sender.resume(),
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
        // The deadline also bounds the wait for a buffer that other writers keep filling.
        let may_be_crowded_out = self.life.append_millis.is_some()
            && plan.limits.buffer.is_some()
            && self.life.front != Front::Single;
        match error.kind() {
            ErrorKind::QueueFull => {
                (plan.limits.queue.is_some() && may_not_wait) || may_be_crowded_out
            }
            ErrorKind::Closed => self.may_be_closed(),
            _ => false,
        }
    }

    fn may_be_closed(&self) -> bool {
        self.is_last_phase && self.life.ending == Ending::CloseUnderLoad
    }

    fn is_in_outage(&self) -> bool {
        self.is_last_phase && self.life.ends_in_outage
    }

    /// Leaves by `?` or by a panic, with a row open and the sender on the stack.
    pub fn leave_abruptly(mut self) -> Result<(), std::num::ParseIntError> {
        let TestRow { table, id, .. } = self.begin(1, Shape::SMALL)[0];
        let value = || match self.life.ending {
            // Unlike `panic!`, this prints nothing.
            Ending::Panic => panic::resume_unwind(Box::new(PlannedPanic)),
            _ => "no number".parse::<i64>(),
        };
        on_any!(&mut self.sender, |it| drop(
            it.table(table).column("id", id).column("extra", value()?)
        ));
        unreachable!()
    }
}
