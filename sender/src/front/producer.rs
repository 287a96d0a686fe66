//! A set of buffers tied to a queue: when its rows are due, and one try at flushing them. Nothing
//! here waits.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::buffer::{BufferSet, CurrentEpoch, TypeHistory};
use crate::engine::{Alarm, Engine, Timer};
use crate::error::{Error, ErrorKind};
use crate::frame::Frame;
use crate::queue::{Intent, Place, Push, Queue};
use crate::status::{Pending, Receipt};

pub(super) struct Producer {
    pub buffers: BufferSet,
    pub flusher: Flusher,
}

/// Decides when a producer's rows leave.
pub(super) struct Flusher {
    pub queue: Arc<Queue>,
    /// Tells it from the queue's other producers.
    id: usize,
    pub admission: Admission,
    /// How many of its flushes have succeeded.
    flushes: u64,
    triggers: Pending,
    interval: Option<Duration>,
    timer: Arc<Timer>,
    alarm: Arc<Alarm>,
    /// The place in the line for room that the timer's flush holds between its tries.
    timer_place: Option<Place>,
}

/// Whether a producer takes rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Admission {
    Open,
    /// What `fail_on_halt` makes of `Open`.
    UnlessHalted,
    /// Not before an auto-flush that is due has succeeded.
    AfterFlush,
    Closed,
}

/// A flush of the rows that were pending after `flushes` earlier ones.
#[derive(Debug, Clone, Copy)]
pub(super) struct Request {
    pub intent: Intent,
    pub flushes: u64,
}

/// What came of one try at a [`Request`].
pub(super) enum Attempt {
    Done(Result<Receipt, Error>),
    InLine(Place),
}

impl Admission {
    fn usual(queue: &Queue) -> Self {
        if queue.settings.fail_on_halt { Self::UnlessHalted } else { Self::Open }
    }

    fn is_usual(self) -> bool {
        matches!(self, Self::Open | Self::UnlessHalted)
    }
}

impl Producer {
    pub fn new(engine: &Engine, history: Arc<TypeHistory>, epoch: CurrentEpoch, id: usize) -> Self {
        let settings = engine.settings.buffers;
        let interval = settings.flush_interval;
        let rows = if interval == Some(Duration::ZERO) { Some(1) } else { settings.flush_rows };
        let flusher = Flusher {
            queue: engine.queue.clone(),
            id,
            admission: Admission::usual(&engine.queue),
            flushes: 0,
            triggers: Pending {
                rows: rows.unwrap_or(usize::MAX),
                // Only a group can take the buffers past their limit.
                bytes: settings.flush_bytes.unwrap_or(usize::MAX).min(match settings.auto_flush {
                    true => settings.max_bytes.saturating_add(1),
                    false => usize::MAX,
                }),
            },
            interval,
            timer: engine.timer.clone(),
            alarm: engine.timer.new_alarm(),
            timer_place: None,
        };
        let has_rung = flusher.alarm.has_rung.clone();
        let limits = engine.limits.clone();
        let buffers = BufferSet::new(&engine.settings, limits, history, epoch, has_rung, id as u8);
        Self { buffers, flusher }
    }

    /// The counts at which it is due for a flush, or refuses rows.
    #[cfg(feature = "tokio")]
    pub fn full_at(&self) -> Pending {
        let Pending { rows, bytes } = self.flusher.triggers;
        Pending { rows, bytes: bytes.min(self.buffers.max_buf_size) }
    }
}

impl Flusher {
    /// Has the I/O thread call `action` to flush old rows, early enough that they also arrive
    /// within the interval.
    pub fn flush_by_timer(&mut self, action: impl Fn() + Send + Sync + 'static) {
        self.interval = self.interval.map(|interval| interval - interval / 8);
        self.alarm.set_action(action);
    }

    /// When the oldest pending row comes of age.
    pub fn deadline(&self, buffers: &BufferSet) -> Option<Instant> {
        Some(buffers.oldest()? + self.interval?)
    }

    #[inline(always)]
    pub fn flushes(&self) -> u64 {
        self.flushes
    }

    /// Says why no row can be taken now, if none can. It makes a flush that is owed.
    #[inline(always)]
    pub fn admit(&mut self, buffers: &mut BufferSet) -> Result<(), Error> {
        if self.admits_at_once() { Ok(()) } else { self.readmit(buffers) }
    }

    #[inline(always)]
    pub fn admits_at_once(&self) -> bool {
        self.admission == Admission::Open && !self.queue.is_forked()
    }

    /// Lets `open` open a row or a group, and `fail` doom it unless it is admitted.
    #[cold]
    #[inline(never)]
    pub fn readmit_and(
        &mut self,
        buffers: &mut BufferSet,
        open: impl FnOnce(&mut BufferSet),
        fail: fn(&mut BufferSet, Error),
    ) {
        let admitted = self.readmit(buffers);
        open(buffers);
        admitted.unwrap_or_else(|error| fail(buffers, error));
    }

    #[cold]
    #[inline(never)]
    fn readmit(&mut self, buffers: &mut BufferSet) -> Result<(), Error> {
        self.check_open()?;
        match self.admission {
            Admission::AfterFlush => self.try_flush(buffers, Intent::Auto).map(drop),
            _ => self.queue.check_process(),
        }
    }

    /// Says why no flush would let it take a row, if none would.
    #[inline]
    pub fn check_open(&self) -> Result<(), Error> {
        match self.admission {
            Admission::Open => Ok(()),
            Admission::Closed => Err(Error::closed()),
            Admission::UnlessHalted | Admission::AfterFlush => self.queue.check_halt(),
        }
    }

    /// Whether a trigger has tripped, given that the buffers have reached their watermark.
    pub fn is_due(&mut self, buffers: &mut BufferSet) -> bool {
        if !self.admission.is_usual() || self.queue.is_forked() {
            return false;
        }
        let pending = buffers.pending();
        let is_due = pending.rows >= self.triggers.rows
            || pending.bytes >= self.triggers.bytes
            || self.alarm.has_rung.load(Ordering::Relaxed);
        if !is_due {
            self.follow(buffers);
        }
        is_due
    }

    /// Takes no more rows until a flush has succeeded.
    pub fn owe_flush(&mut self) {
        if self.admission.is_usual() {
            self.admission = Admission::AfterFlush;
        }
    }

    /// Tries to flush, and takes a place in the line if only room is lacking.
    pub fn attempt(&mut self, buffers: &mut BufferSet, request: Request) -> Attempt {
        // Another flush has taken the rows. Only a commit may still be wanted.
        if self.flushes != request.flushes {
            return Attempt::Done(self.queue.end_transaction(request.intent));
        }
        match self.try_flush(buffers, request.intent) {
            Err(error) if error.kind() == ErrorKind::QueueFull => {
                let place = self.queue.join_line(&self.push(buffers, request.intent));
                place.map_or(Attempt::Done(Err(error)), Attempt::InLine)
            }
            done => Attempt::Done(done),
        }
    }

    /// The timer's flush. After a miss the timer comes back.
    pub fn attempt_by_timer(&mut self, buffers: &mut BufferSet) {
        if self.timer_place.as_ref().is_none_or(Place::is_due) {
            let request = Request { intent: Intent::Auto, flushes: self.flushes };
            self.timer_place = match self.attempt(buffers, request) {
                Attempt::InLine(place) => Some(place),
                Attempt::Done(_) => None,
            };
        }
    }

    /// Hands the pending rows over if there is room. After an error they are all still pending.
    pub fn try_flush(&mut self, buffers: &mut BufferSet, intent: Intent) -> Result<Receipt, Error> {
        self.queue.check_process()?;
        let pushed = self.queue.push(&mut self.push(buffers, intent));
        if pushed.is_ok() {
            buffers.flushed();
            self.count_flush();
        }
        self.follow(buffers);
        pushed
    }

    /// Takes the pending rows of `other` behind its own. For `other`, that is a flush.
    #[cfg(feature = "tokio")]
    pub fn take_over(&mut self, buffers: &mut BufferSet, other: &mut Producer) {
        buffers.take_over(&mut other.buffers);
        self.follow(buffers);
        other.flusher.count_flush();
        other.flusher.follow(&mut other.buffers);
    }

    fn count_flush(&mut self) {
        self.flushes += 1;
        if self.admission == Admission::AfterFlush {
            self.admission = Admission::usual(&self.queue);
        }
    }

    /// Discards the pending rows of `table`, or of all tables.
    pub fn clear(&mut self, buffers: &mut BufferSet, table: Option<&str>) {
        let groups = match table {
            Some(table) => buffers.clear_table(table),
            None => buffers.clear(),
        };
        if !self.queue.is_forked() {
            self.queue.discard_groups(&groups);
            self.follow(buffers);
        }
    }

    /// Takes the pending rows out, for the caller to hand back.
    pub fn take_pending(&mut self, buffers: &mut BufferSet) -> Vec<Frame> {
        let frames = buffers.seal().0.to_vec();
        buffers.clear();
        self.follow(buffers);
        frames
    }

    fn push<'a>(&self, buffers: &'a mut BufferSet, intent: Intent) -> Push<'a> {
        let (frames, symbol_bytes) = buffers.seal();
        let is_overdue = self.admission == Admission::AfterFlush;
        Push { frames, symbol_bytes, intent, producer: self.id, is_overdue }
    }

    /// Sets the watermark and the alarm for the rows that are pending now.
    fn follow(&mut self, buffers: &mut BufferSet) {
        buffers.watermark = self.triggers;
        if buffers.pending().rows == 0 {
            // The first row sets the alarm.
            buffers.watermark.rows = 1;
            self.timer_place = None;
        }
        if self.timer.set(&self.alarm, self.deadline(buffers)) {
            self.queue.wake_io();
        }
    }
}

/// A shared producer's counts, readable while another thread holds it.
#[derive(Debug, Default)]
pub(super) struct Counts {
    rows: AtomicUsize,
    bytes: AtomicUsize,
    flushes: AtomicU64,
}

impl Counts {
    #[inline(always)]
    pub fn follow(&self, producer: &Producer) {
        let Pending { rows, bytes } = producer.buffers.pending_with_group();
        self.rows.store(rows, Ordering::Release);
        self.bytes.store(bytes, Ordering::Release);
        self.flushes.store(producer.flusher.flushes, Ordering::Release);
    }

    #[inline(always)]
    pub fn pending(&self) -> Pending {
        Pending {
            rows: self.rows.load(Ordering::Acquire),
            bytes: self.bytes.load(Ordering::Acquire),
        }
    }

    #[inline(always)]
    pub fn flushes(&self) -> u64 {
        self.flushes.load(Ordering::Acquire)
    }
}
