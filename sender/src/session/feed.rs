//! Moves rows from the queue to the link, or to the dead letters, a bounded step at a time.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::{Duration, Instant};

use qwp_protocol::limits::MAX_ROWS;

use super::failure::{Blame, Cause, Remedy};
use super::hosts::Backoff;
use super::piece::Piece;
use super::quarantine::{Quarantine, Turn};
use super::tables::Verdict;
use super::transaction::{Fate, Transaction};
use super::unit::{Unit, UnitKey};
use super::window::{MAX_BYTES_IN_FLIGHT, Window};
use crate::config::Settings;
use crate::error::{Error, ErrorKind, Rows};
use crate::frame::{Bundle, Frame};
use crate::schema::Catalog;
use crate::status::{DeadLetter, Event, EventKind, Stats};
use crate::store::{Extent, Stored};

/// The most frames to read, cut or set aside in one poll, so that a long run starves nothing.
const STEPS_PER_POLL: usize = 64;
/// What a message spends on defining one symbol, beside its text and the frame's overhead.
const SYMBOL_OVERHEAD: usize = 4;

/// The session's view of the queue and of those who watch it.
pub(crate) trait Outbox {
    /// What is at `position`, or `None` past the tail. Any position that has been fetched may be
    /// fetched again, in any order, until the mark passes it.
    fn fetch(&mut self, position: u64) -> Result<Option<Stored>, Error>;
    /// Fetches several frames from `position` on at once, if they were packed together.
    fn fetch_bundle(&mut self, _position: u64) -> Option<Bundle> {
        None
    }
    /// Everything before `mark` is settled. On a full disk that makes the room for a dead letter, so
    /// it cannot wait for the next report of progress.
    fn release(&mut self, _mark: u64) {}
    /// Hands over a dead letter from `position`. After an error the rows are still the session's.
    fn keep(&mut self, position: u64, letter: DeadLetter) -> Result<(), Error>;
    /// These rows will never arrive. `cause` counts them. Once the mark has passed a group that
    /// neither this nor `discard` has named, it counts as stored.
    fn lose(&mut self, rows: Extent, cause: Error);
    /// These rows have arrived ahead of the mark.
    fn confirm_early(&mut self, _rows: Extent) {}
    /// These rows are dropped by `discard`.
    fn discard(&mut self, _extent: Extent, _rows: u64) {}
    fn report(&mut self, event: Event);
}

/// What a new connection allows.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Connection {
    /// The largest message.
    pub cap: usize,
    /// The most rows that one table may have uncommitted. With more, the server commits it alone.
    pub commit_rows: u64,
    /// Whether it can go on after a refusal.
    pub survives_refusal: bool,
    /// Whether a transaction may start on it before the transaction's end is queued.
    pub takes_open_transactions: bool,
    /// Whether it takes each frame whole, and a refusal leaves nothing of it at the server.
    pub takes_bundles: bool,
}

/// The outcome of a poll. One that ends the connection comes only when no ack is owed, so that it
/// causes no duplicates.
pub(super) enum Next {
    Send(Frame),
    Wait,
    /// Only a new connection makes the server forget the start of an abandoned transaction.
    Reconnect,
    /// Another host may take what this one cannot.
    FailOver(Error),
    /// This row of the current unit does not fit its table, and the policy keeps such rows.
    Misfit {
        cause: Error,
        row: u64,
    },
    Halt {
        cause: Error,
        culprit: UnitKey,
    },
}

/// `None` after a step that has done some work, and leaves more to do.
type Step = Option<Next>;

pub(super) struct Feed {
    outbox: Box<dyn Outbox>,
    pub window: Window,
    pub quarantine: Quarantine,
    pub stats: Stats,
    /// The host that events name.
    pub host: String,
    /// Why the queue could not be read, and how often in a row.
    pub read_fault: Option<Error>,
    read_faults: u32,
    read_backoff: Backoff,
    random: fastrand::Rng,
    /// When to poll again. Nothing is read before then.
    resume_at: Option<Instant>,
    /// Why the dead letters would not take a unit, while the halt waits for acks.
    pending_halt: Option<(Error, UnitKey)>,
    /// Whether the producer makes transactions, and so may abort one.
    expects_aborts: bool,
    sets_misfits_aside: bool,
    /// The unit that waits in place for a look-up, and need not be judged again until one ends or
    /// until it is to be parked.
    awaiting: Option<(UnitKey, Option<Instant>)>,
    /// How long to look for a host that takes a large symbol, and since when that has gone on.
    symbol_window: Duration,
    oversized_since: Option<Instant>,
}

impl Feed {
    pub fn new(
        settings: &Settings,
        catalog: Arc<Catalog>,
        outbox: Box<dyn Outbox>,
        mark: u64,
        mut random: fastrand::Rng,
    ) -> Self {
        let (retry, has_other_hosts) = (&settings.retry, settings.hosts.len() > 1);
        Self {
            outbox,
            window: Window::new(mark),
            quarantine: Quarantine::new(settings, catalog, random.fork()),
            stats: Stats::default(),
            host: settings.hosts[0].to_string(),
            read_fault: None,
            read_faults: 0,
            read_backoff: Backoff::of(retry),
            random,
            resume_at: None,
            pending_halt: None,
            expects_aborts: settings.queue.transaction,
            awaiting: None,
            sets_misfits_aside: matches!(
                Remedy::of(Cause::Misfit, &retry.policies),
                Remedy::Retry { blame: Blame::Data, .. }
            ),
            symbol_window: retry.oversized_symbol_window * u32::from(has_other_hosts),
            oversized_since: None,
        }
    }

    /// When to poll again. A time that has passed is given once, so that a link that is too busy
    /// to poll is not woken in a loop.
    pub fn poll_deadline(&mut self, now: Instant) -> Option<Instant> {
        let resume_at = self.resume_at.take_if(|at| *at <= now).or(self.resume_at);
        let look_up = self.quarantine.tables.poll_deadline(now);
        let park_at = self.awaiting.and_then(|(_, park_at)| park_at).filter(|&at| at > now);
        [resume_at, self.quarantine.next_trial(now), look_up, park_at].into_iter().flatten().min()
    }

    /// Works towards the next frame for `connection`. Rows that may be delivered apart come at most
    /// `max_rows` at a time.
    pub fn poll(&mut self, connection: Connection, max_rows: u64, now: Instant) -> Next {
        self.run(now, |feed| feed.step(connection, max_rows, now))
    }

    /// Does what needs no connection: settles rejected rows, and looks for aborted transactions.
    pub fn poll_offline(&mut self, may_set_aside: bool, now: Instant) -> Next {
        self.run(now, |feed| {
            if let Some((cause, culprit)) = feed.pending_halt.take() {
                return may_set_aside.then_some(Next::Halt { cause, culprit });
            } else if let Some(index) = feed.next_rejected(may_set_aside) {
                return feed.settle_rejected(index, now);
            }
            let may_read = feed.expects_aborts && feed.window.may_read_ahead(MAX_BYTES_IN_FLIGHT);
            (!(may_read && feed.take(now))).then_some(Next::Wait)
        })
    }

    /// Puts the first `rows` rows of the frame just polled in flight.
    pub fn send(&mut self, rows: u64) {
        self.window.cut(rows);
        if let Some(sent) = self.window.send() {
            self.stats.rows_replayed += sent.rows_replayed;
            self.stats.bytes_replayed += sent.bytes_replayed;
        }
    }

    /// Settles the oldest unit in flight, and says whether there was one.
    pub fn confirm(&mut self, now: Instant) -> bool {
        let Some(mut unit) = self.window.confirm() else { return false };
        self.stats.rows_acked += unit.rows();
        self.stats.bytes_acked += unit.bytes();
        if self.window.mark() <= unit.key.position && !unit.is_bundle() {
            self.outbox.confirm_early(unit.extent());
        }
        self.quarantine.note_confirmed(&mut unit, now);
        self.oversized_since = None;
        true
    }

    /// The control row and the frames of the next probe, if it is time for one.
    pub fn poll_probe(&mut self, now: Instant) -> Option<(Option<Frame>, Vec<Frame>)> {
        let fetch = &mut |position| match self.outbox.fetch(position) {
            Ok(Some(Stored::Frame(frame))) => Some(frame),
            _ => None,
        };
        let waiting = self.window.waiting.len();
        let probe = self.quarantine.poll_probe(&mut self.window, fetch, now);
        if self.window.waiting.len() > waiting {
            self.wake(now);
        }
        probe
    }

    /// Lets rows go on whose tables have been looked up.
    pub fn follow_tables(&mut self, now: Instant) {
        if self.quarantine.follow_tables(&mut self.window, now) {
            self.awaiting = None;
            self.wake(now);
        }
    }

    /// Whether it has done all that it can for now, and the server owes it no answer.
    pub fn is_at_rest(&self) -> bool {
        self.resume_at.is_none()
            && !self.window.awaits_ack()
            && !self.quarantine.is_probe_out()
            && !self.quarantine.tables.expects_answer()
    }

    /// Has the next poll come at once, since there may be new work.
    pub fn wake(&mut self, now: Instant) {
        self.resume_at.get_or_insert(now);
    }

    pub fn report(&mut self, kind: EventKind, error: Option<Error>) {
        if error.is_some() {
            self.stats.last_error.clone_from(&error);
        }
        self.outbox.report(Event { kind, host: self.host.clone(), error });
    }

    fn run(&mut self, now: Instant, mut step: impl FnMut(&mut Self) -> Step) -> Next {
        self.resume_at.take_if(|at| *at <= now);
        (0..STEPS_PER_POLL).find_map(|_| step(self)).unwrap_or_else(|| {
            self.resume_at = Some(now);
            Next::Wait
        })
    }

    fn step(&mut self, connection: Connection, max_rows: u64, now: Instant) -> Step {
        if self.pending_halt.is_some() || self.window.has_abandoned_transaction() {
            return Some(match self.pending_halt.take_if(|_| !self.window.awaits_ack()) {
                Some((cause, culprit)) => Next::Halt { cause, culprit },
                None if self.window.awaits_ack() => Next::Wait,
                None => Next::Reconnect,
            });
        }
        if let Some(index) = self.next_rejected(true) {
            return self.settle_rejected(index, now);
        }
        // All that is queued of a transaction is read before more of it is sent. An abort or
        // damage is then seen as early as can be.
        let has_room = self.window.has_room();
        let wants_more = self.window.current().map_or(has_room, |unit| unit.is_open());
        if wants_more && (self.take_bundle(connection) || self.take(now)) {
            return None;
        }
        if !has_room {
            return Some(Next::Wait);
        } else if self.window.current().is_some_and(|unit| unit.is_bundle()) {
            let frame = self.clear_bundle(connection, now);
            if frame.is_none() {
                self.window.untie_next();
            }
            return frame.map(Next::Send);
        }
        if let Break(step) = self.judge_current(connection, now) {
            return step;
        }
        match self.quarantine.arrange(&mut self.window, now) {
            Turn::Send => {}
            Turn::Wait => return Some(Next::Wait),
            Turn::Changed => return None,
        }
        let may_wait = !connection.takes_open_transactions || self.read_fault.is_some();
        let Some(unit) = self.window.current().filter(|unit| !(may_wait && unit.is_open())) else {
            return Some(Next::Wait);
        };
        match unit.transaction().and_then(Transaction::missing) {
            Some(position) => self.reload_current(position, now),
            None => self.fit(connection.cap, max_rows.min(connection.commit_rows), now),
        }
    }

    /// The merged frame of the next unit, a bundle, if nothing stands in the way of any of its rows.
    fn clear_bundle(&mut self, connection: Connection, now: Instant) -> Option<Frame> {
        let piece = self.window.current()?.peek().filter(|_| self.quarantine.is_idle())?;
        let tables = &mut self.quarantine.tables;
        if piece.judged_in != tables.round() {
            match tables.judge_bundle(&piece.frame, now) {
                Verdict::Fits => {}
                Verdict::Converted(frame) => piece.frame = frame,
                Verdict::Misfits { .. } | Verdict::Awaited => return None,
            }
            piece.judged_in = tables.round();
        }
        let fits = piece.frame.fits(connection.cap)
            && largest_symbol(&piece.frame) <= connection.cap
            && piece.frame.rows() <= connection.commit_rows.min(MAX_ROWS as u64);
        fits.then(|| piece.frame.clone())
    }

    /// Checks the next frame against its tables, and converts its values. It goes on to the
    /// quarantine if it fits, and also to be parked there until its tables are known.
    fn judge_current(&mut self, connection: Connection, now: Instant) -> ControlFlow<Step> {
        let is_under_way = self.window.is_in_transaction();
        let has_parked = !self.window.parked.is_empty();
        let may_leave = |unit: &&mut Unit| connection.takes_open_transactions || !unit.is_open();
        let Some(unit) = self.window.current().filter(may_leave) else { return Continue(()) };
        if !is_under_way && self.quarantine.is_behind_unjudged(unit) {
            return Continue(());
        }
        let tables = &mut self.quarantine.tables;
        let (key, can_park) = (unit.key, !is_under_way && unit.transaction().is_none());
        let still_waits = |(waiting, park_at): (_, Option<_>)| {
            waiting == key && park_at.is_none_or(|at| now < at)
        };
        if self.awaiting.is_some_and(still_waits) && tables.is_awaiting() {
            return Break(Some(Next::Wait));
        }
        let Some(piece) = unit.peek().filter(|piece| piece.judged_in != tables.round()) else {
            return Continue(());
        };
        piece.due.take_if(|(round, _)| *round != tables.round());
        let (_, due) = *piece.due.get_or_insert((tables.round(), now));
        match tables.judge(&piece.frame, due, now) {
            Verdict::Fits => {}
            Verdict::Converted(frame) => piece.frame = frame,
            Verdict::Misfits { cause, rows } => return Break(self.refuse_misfits(cause, &rows)),
            Verdict::Awaited => {
                // Parking costs time for each table of each frame, so answers get a moment to come.
                let park_at = can_park.then(|| {
                    if has_parked {
                        due
                    } else {
                        due + tables.likely_wait(piece.frame.block_count())
                    }
                });
                if park_at.is_some_and(|at| at <= now) {
                    return Continue(());
                }
                self.awaiting = Some((key, park_at));
                return Break(Some(Next::Wait));
            }
        }
        piece.judged_in = tables.round();
        Continue(())
    }

    /// Takes one step towards setting aside these `rows` of the next frame.
    fn refuse_misfits(&mut self, cause: Error, rows: &[u64]) -> Step {
        if !self.sets_misfits_aside {
            let row = rows.first().copied().unwrap_or(0);
            return Some(if self.window.awaits_ack() {
                Next::Wait
            } else {
                Next::Misfit { cause, row }
            });
        }
        if !self.window.is_in_transaction() {
            // Each group gets a letter of its own, for whoever holds its receipt.
            let unit = self.window.current()?;
            let (count, divisible) = (unit.rows(), unit.divisible());
            if divisible.is_some_and(|piece| !piece.frame.runs().is_empty())
                && self.window.split_near(0, count / 2)
            {
                return None;
            }
            self.window.split_out(rows);
        }
        self.stats.failures.data += 1;
        let key = self.window.current()?.key;
        self.window.reject(key, Fate::DeadLetter { cause, tried: true });
        None
    }

    /// Takes what is at the next position into the window, and says whether there was anything.
    fn take(&mut self, now: Instant) -> bool {
        let position = self.window.next_position();
        let Some(stored) = self.fetch(position, now) else { return false };
        if let Stored::Lost { positions, rows, reason } = &stored {
            let extent = Extent::Frames(position..position + positions.max(&1));
            self.lose(extent, *rows, Error::new(ErrorKind::Spool, reason));
        }
        self.window.admit(stored);
        true
    }

    /// Like [`Self::take`], for the small frames at the next positions. They then cost as much as one.
    fn take_bundle(&mut self, connection: Connection) -> bool {
        let may_take = connection.takes_bundles
            && self.resume_at.is_none()
            && self.quarantine.is_idle()
            && self.window.open_transaction().is_none();
        let bundle = may_take.then(|| self.outbox.fetch_bundle(self.window.next_position()));
        let Some(bundle) = bundle.flatten() else { return false };
        self.read_fault = None;
        self.window.admit_bundle(bundle);
        true
    }

    fn fetch(&mut self, position: u64, now: Instant) -> Option<Stored> {
        if self.resume_at.is_some() {
            return None;
        }
        let fetched = self.outbox.fetch(position);
        self.read_fault = fetched.as_ref().err().cloned();
        match fetched {
            Ok(stored) => stored.inspect(|_| self.read_faults = 0),
            Err(error) => {
                let pause = self.read_backoff.pause(self.read_faults, &mut self.random);
                self.resume_at = Some(now + pause);
                self.read_faults = self.read_faults.saturating_add(1);
                self.report(EventKind::SpoolFault, Some(error));
                None
            }
        }
    }

    /// Reads the next frame of the transaction that is being sent.
    fn reload_current(&mut self, position: u64, now: Instant) -> Step {
        let Some(stored) = self.fetch(position, now) else { return Some(Next::Wait) };
        let unit = self.window.current()?;
        let key = unit.key;
        match stored {
            Stored::Frame(frame) => unit.transaction_mut()?.restore(frame),
            _ => self.window.reject(key, Fate::cut_short()),
        }
        None
    }

    /// Gives the next frame if it fits, or else takes one step towards that.
    fn fit(&mut self, cap: usize, max_rows: u64, now: Instant) -> Step {
        let unit = self.window.current()?;
        let Some(Piece { frame, .. }) = unit.peek() else { return Some(Next::Wait) };
        let mut symbol_size = largest_symbol(frame);
        // The frame may well not use the symbol that is too long.
        if symbol_size > cap
            && let Ok(detached) = frame.detached()
        {
            *frame = detached;
            symbol_size = largest_symbol(frame);
        }
        let rows = frame.rows();
        let size = symbol_size.max(frame.len() + Frame::OVERHEAD);
        if rows == 0 || (size <= cap && (rows <= max_rows.max(1) || !frame.is_divisible())) {
            return Some(Next::Send(frame.clone()));
        }
        match self.window.cut(rows / 2) {
            true => None,
            false => self.refuse_oversized(size, cap, symbol_size > cap, now),
        }
    }

    fn refuse_oversized(&mut self, size: usize, cap: usize, is_symbol: bool, now: Instant) -> Step {
        let since = *self.oversized_since.get_or_insert(now);
        let fails_over = is_symbol && now < since + self.symbol_window;
        if fails_over && self.window.awaits_ack() {
            return Some(Next::Wait);
        }
        let cause =
            format_args!("a queued row takes {size} bytes, and the server's limit is now {cap}");
        let error = Error::new(ErrorKind::Refused, cause);
        if fails_over {
            return Some(Next::FailOver(error));
        }
        self.stats.failures.data += 1;
        let unit = self.window.current()?;
        let (cause, culprit) = (unit.name_table_in(error), unit.key);
        self.window.reject(culprit, Fate::DeadLetter { cause, tried: false });
        None
    }

    /// The index of a rejected unit that has frames to settle.
    fn next_rejected(&self, may_set_aside: bool) -> Option<usize> {
        self.window.rejected.iter().position(|unit: &Unit| {
            (may_set_aside || unit.fate.as_ref().is_some_and(Fate::is_dropped))
                && !unit.transaction().is_some_and(Transaction::is_caught_up)
        })
    }

    /// Discards a rejected unit, or sets its next frame aside, with the rest of its last group.
    fn settle_rejected(&mut self, index: usize, now: Instant) -> Step {
        // Its abort, or the rest of its last group, may be in the queue already.
        if self.window.rejected[index].is_open() {
            if self.take(now) {
                return None;
            } else if self.read_fault.is_some() {
                return Some(Next::Wait);
            }
        }
        let unit = &mut self.window.rejected[index];
        self.quarantine.note_settled(unit);
        let Some(Fate::DeadLetter { cause, tried }) = unit.fate.clone() else {
            if matches!(unit.fate, Some(Fate::Discarded)) {
                self.outbox.discard(unit.extent(), unit.rows());
            }
            self.stats.rows_discarded += self.window.settle_rejected(index, u64::MAX, u64::MAX);
            return None;
        };
        // The later frames of a refused transaction were never offered.
        let is_later = unit.transaction().is_some_and(Transaction::is_partly_settled);
        let (key, tried) = (unit.key, tried && (unit.was_sent() || !is_later));
        if let Some(position) = unit.transaction().and_then(Transaction::missing_for_letter) {
            return self.reload_rejected(index, position, now);
        }
        let (frame, positions) = unit.next_letter()?;
        let (rows, bytes) = (frame.rows(), frame.len() as u64);
        if rows > 0 {
            let letter = DeadLetter::caused_by(&cause, frame.clone(), tried);
            self.outbox.release(self.window.mark());
            if let Err(error) = self.outbox.keep(key.position, letter) {
                self.pending_halt = Some((error, key));
                return None;
            }
            self.stats.bytes_set_aside += bytes;
            self.lose(Extent::Piece { position: key.position, frame }, rows, cause);
        }
        self.window.settle_rejected(index, positions, rows);
        None
    }

    /// Reads the next frame of a transaction that is being set aside.
    fn reload_rejected(&mut self, index: usize, position: u64, now: Instant) -> Step {
        match self.fetch(position, now) {
            None => return Some(Next::Wait),
            Some(Stored::Frame(frame)) => {
                self.window.rejected[index].transaction_mut()?.restore(frame)
            }
            Some(Stored::Settled { positions }) => {
                self.window.settle_rejected(index, positions, 0);
            }
            Some(Stored::Lost { positions, rows, reason }) => {
                if self.window.rejected[index].transaction_mut()?.end_letter() {
                    return None;
                }
                let end = self.window.rejected[index].extent().positions().end;
                let extent = Extent::Frames(position..end.min(position + positions.max(1)));
                let rows = self.window.settle_rejected(index, positions.max(1), rows);
                self.lose(extent, rows, Error::new(ErrorKind::Spool, reason));
            }
        }
        None
    }

    fn lose(&mut self, extent: Extent, rows: u64, cause: Error) {
        self.stats.rows_set_aside += rows;
        self.outbox.lose(extent, cause.clone().counting(rows));
        let told = cause
            .restated(ErrorKind::SetAside, |cause| format!("set aside {}: {cause}", Rows(rows)));
        self.report(EventKind::SetAside, Some(told.counting(rows)));
    }
}

/// The size of a message that defines the longest symbol of the frame's epoch.
fn largest_symbol(frame: &Frame) -> usize {
    frame.epoch().read().longest() + Frame::OVERHEAD + SYMBOL_OVERHEAD
}
