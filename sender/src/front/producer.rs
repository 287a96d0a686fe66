//! A set of buffers tied to a queue: when its rows are flushed, and what happens if they cannot be.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::buffer::{Batch, BufferSet};
use crate::config::BufferSettings;
use crate::engine::timer::{Alarm, Timer};
use crate::error::{Error, ErrorKind};
use crate::queue::{Intent, Queue, size_of_all};
use crate::status::{Pending, Receipt};
use crate::sync::{block_on, deadline_in};

pub(crate) struct Producer {
    pub buffers: BufferSet,
    /// The counts at which a committed row needs more than counting: the triggers or, while
    /// nothing is pending, one row, since the first sets the alarm.
    check_at: Pending,
    /// Whether an auto-flush is owed. Rows are refused until it succeeds.
    pub is_blocked: bool,
    pub alarm: Arc<Alarm>,
    triggers: Pending,
    interval: Option<Duration>,
    queue: Arc<Queue>,
    timer: Arc<Timer>,
}

impl Producer {
    pub fn new(
        buffers: BufferSet,
        settings: BufferSettings,
        queue: Arc<Queue>,
        timer: Arc<Timer>,
    ) -> Self {
        let interval = settings.flush_interval;
        let rows = if interval == Some(Duration::ZERO) { Some(1) } else { settings.flush_rows };
        let triggers = Pending {
            rows: rows.unwrap_or(usize::MAX),
            bytes: settings.flush_bytes.unwrap_or(usize::MAX),
        };
        let check_at = Pending { rows: 1, ..triggers };
        Self {
            buffers,
            check_at,
            is_blocked: false,
            alarm: timer.new_alarm(),
            triggers,
            interval,
            queue,
            timer,
        }
    }

    /// Has the I/O thread call `action` to flush old rows, early enough that they also arrive
    /// within the interval.
    pub fn flush_by_timer(&mut self, action: impl Fn() + Send + Sync + 'static) {
        self.interval = self.interval.map(|interval| interval - interval / 8);
        self.alarm.set_action(action);
    }

    /// When the oldest pending row comes of age.
    pub fn deadline(&self) -> Option<Instant> {
        Some(self.buffers.oldest()? + self.interval?)
    }

    /// Opens a row in `table`.
    #[inline(always)]
    pub fn begin(&mut self, table: &str) {
        if self.is_blocked {
            return self.begin_while_blocked(table);
        }
        self.buffers.begin(table);
    }

    #[cold]
    #[inline(never)]
    fn begin_while_blocked(&mut self, table: &str) {
        let unblocked = self.try_flush(Intent::Auto);
        self.buffers.begin(table);
        if let Err(error) = unblocked {
            self.buffers.fail(error);
        }
    }

    /// Keeps all the rows of `batch`, or none.
    pub fn put_batch(&mut self, batch: &Batch<'_>) -> Result<(), Error> {
        self.begin(batch.table);
        self.buffers.commit_batch(batch)
    }

    /// Whether the rows just committed have tripped a trigger.
    #[inline(always)]
    pub fn is_due(&mut self) -> bool {
        let pending = self.buffers.pending();
        (pending.rows >= self.check_at.rows
            || pending.bytes >= self.check_at.bytes
            || self.alarm.is_due())
            && self.look_closer()
    }

    #[cold]
    #[inline(never)]
    fn look_closer(&mut self) -> bool {
        let pending = self.buffers.pending();
        let is_due = pending.rows >= self.triggers.rows
            || pending.bytes >= self.triggers.bytes
            || self.alarm.is_due();
        if !is_due {
            self.follow_pending();
        }
        is_due
    }

    /// The auto-flush of the blocking fronts.
    #[inline(always)]
    pub fn flush_if_due(&mut self) {
        if self.is_due() {
            self.auto_flush();
        }
    }

    #[cold]
    #[inline(never)]
    fn auto_flush(&mut self) {
        // The row that tripped it is kept either way. The next one hears why it failed.
        self.is_blocked = self.flush(Intent::Auto, self.queue.settings.append_deadline).is_err();
    }

    /// Hands the pending rows over, blocking up to `patience` for room.
    pub fn flush(&mut self, intent: Intent, patience: Duration) -> Result<Receipt, Error> {
        let mut deadline = None;
        loop {
            match self.try_flush(intent) {
                Err(error) if error.kind() == ErrorKind::QueueFull => {}
                done => return done,
            }
            let (deadline, bytes) =
                (*deadline.get_or_insert_with(|| deadline_in(patience)), self.sealed_size());
            block_on(deadline, self.queue.room(bytes))
                .ok_or_else(|| self.queue.room_timed_out())??;
        }
    }

    /// Hands the pending rows over if there is room. After an error they are all still pending.
    pub fn try_flush(&mut self, intent: Intent) -> Result<Receipt, Error> {
        let (frames, symbol_bytes) = self.buffers.seal();
        let pushed = self.queue.push(frames, symbol_bytes, intent);
        if pushed.is_ok() {
            self.buffers.flushed();
            self.is_blocked = false;
        }
        self.follow_pending();
        pushed
    }

    /// The room that the pending rows need in the queue.
    pub fn sealed_size(&mut self) -> u64 {
        let (frames, symbol_bytes) = self.buffers.seal();
        size_of_all(frames, symbol_bytes)
    }

    /// Discards the pending rows of `table`, or of all tables.
    pub fn clear(&mut self, table: Option<&str>) {
        match table {
            Some(table) => self.buffers.clear_table(table),
            None => self.buffers.clear(),
        }
        self.follow_pending();
    }

    fn follow_pending(&mut self) {
        self.check_at.rows = if self.buffers.pending().rows == 0 { 1 } else { self.triggers.rows };
        if self.timer.set(&self.alarm, self.deadline()) {
            self.queue.wake_io();
        }
    }
}
