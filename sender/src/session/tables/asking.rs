//! When look-ups start, and how they back off when they fail.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::config::{SchemaMode, Settings};
use crate::error::{Error, ErrorKind};
use crate::schema::Shape;

/// Each has a connection and a thread. A server takes only some hundred connections.
const MAX_OUT: usize = 8;
/// The pause after the first failure. Each further one makes it four times as long.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Rows wait through fewer failures in a row than this, whose pauses come to a quarter of a second.
const FAILING: u32 = 3;

/// A table to ask a host about. Its [`LookUpEnd`] always comes.
#[derive(Debug)]
pub(crate) struct LookUp {
    pub host: usize,
    pub table: String,
    /// How many statements the program had run when it started.
    pub statements: u64,
}

#[derive(Debug)]
pub(crate) enum LookUpEnd {
    /// The table, or what the server will create if there is none.
    Found(Shape),
    /// It is declared, and cannot be given that shape.
    Wrong(Error),
    Failed(SqlFailure),
}

#[derive(Debug)]
pub(crate) enum SqlFailure {
    /// QuestDB will not run this statement.
    Refused(Error),
    /// Something keeps all statements out, and asks for this long before the next.
    Blocked(Error, Duration),
    /// The host could not be reached.
    Broken(Error),
}

impl SqlFailure {
    // A `From` would make the type of some users' errors ambiguous.
    pub fn into_error(self) -> Error {
        let (Self::Refused(error) | Self::Blocked(error, _) | Self::Broken(error)) = self;
        error
    }
}

/// What bears on a table's next look-up.
#[derive(Clone, Copy)]
pub(super) struct Standing {
    pub is_strict: bool,
    pub was_refused: bool,
}

#[derive(Debug)]
pub(super) struct Asking {
    pub mode: SchemaMode,
    pub wait: Duration,
    longest_pause: Duration,
    queue: VecDeque<String>,
    /// Each with the time at which it is late, until that has been noted.
    out: Vec<(String, Option<Instant>)>,
    /// The refused tables whose rows still wait, each with the time of its next try.
    retries: VecDeque<(String, Instant)>,
    /// Failures in a row. Those that come within one pause count as one.
    failures: u32,
    paused_until: Option<Instant>,
    is_blocked: bool,
}

impl Asking {
    pub fn new(settings: &Settings) -> Self {
        let mode = settings.schema.mode;
        let holds_rows = mode == SchemaMode::Strict || !settings.schema.declared.is_empty();
        Self {
            mode,
            wait: settings.schema.wait,
            longest_pause: if holds_rows { settings.retry.max_backoff } else { LONGEST_PAUSE },
            queue: VecDeque::new(),
            out: Vec::new(),
            retries: VecDeque::new(),
            failures: 0,
            paused_until: None,
            is_blocked: false,
        }
    }

    pub fn len(&self) -> usize {
        self.queue.len() + self.out.len() + self.retries.len()
    }

    pub fn is_failing(&self) -> bool {
        self.failures >= FAILING
    }

    /// Whether the rows of a table that is not [strict](super::table::Table::is_strict) wait.
    pub fn may_hold_rows(&self) -> bool {
        !(self.is_failing() || self.wait.is_zero())
    }

    /// Says whether `table` will be looked up. While look-ups fail, one at a time tests the host.
    pub fn add(&mut self, table: &str, is_strict: bool, now: Instant) -> bool {
        let may_ask = is_strict || !self.is_failing() || (self.len() == 0 && !self.is_paused(now));
        let is_taken = may_ask && self.mode != SchemaMode::Off;
        self.queue.extend(is_taken.then(|| table.to_owned()));
        is_taken
    }

    /// The next table to look up, which is then out.
    pub fn next(&mut self, now: Instant) -> Option<String> {
        while self.retries.front().is_some_and(|&(_, at)| at <= now) {
            self.queue.extend(self.retries.pop_front().map(|(table, _)| table));
        }
        let most = if self.failures > 0 { 1 } else { MAX_OUT };
        if self.out.len() >= most || self.is_paused(now) {
            return None;
        }
        let table = self.queue.pop_front()?;
        self.out.push((table.clone(), (!self.wait.is_zero()).then(|| now + self.wait)));
        Some(table)
    }

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let late = self.out.iter().filter_map(|&(_, late_at)| late_at);
        let resume = self.paused_until.filter(|&until| until > now && !self.queue.is_empty());
        late.chain(resume).chain(self.retries.front().map(|&(_, at)| at)).min()
    }

    pub fn has_timely_out(&self) -> bool {
        self.out.iter().any(|(_, late_at)| late_at.is_some())
    }

    /// A table whose look-up has just become late.
    pub fn take_late(&mut self, now: Instant) -> Option<String> {
        self.out
            .iter_mut()
            .find_map(|(table, late_at)| late_at.take_if(|at| *at <= now).map(|_| table.clone()))
    }

    pub fn too_slow(&self) -> Error {
        Error::new(ErrorKind::Connection, format_args!("no answer came within {:?}", self.wait))
    }

    /// Rows have waited in vain. Later ones are not to, until an answer comes in time.
    pub fn note_slow(&mut self, now: Instant) {
        self.failures = self.failures.max(FAILING);
        self.is_blocked = true;
        self.fail(now);
    }

    /// Says whether the table will be looked up again without a further call to [`Self::add`].
    pub fn handle_end(
        &mut self,
        table: &str,
        end: &LookUpEnd,
        Standing { is_strict, was_refused }: Standing,
        now: Instant,
    ) -> bool {
        let index = self.out.iter().position(|(out, _)| out == table);
        let late_at = index.and_then(|index| self.out.swap_remove(index).1);
        match end {
            LookUpEnd::Found(_) | LookUpEnd::Wrong(_) => {
                if late_at.is_some() || self.wait.is_zero() || is_strict {
                    self.forgive();
                } else if self.is_failing() {
                    self.fail(now);
                }
                return false;
            }
            LookUpEnd::Failed(SqlFailure::Refused(_)) => {
                // One forbidden table says nothing of the others, however often it is tried.
                if !was_refused {
                    self.is_blocked = true;
                    self.fail(now);
                }
                self.retries
                    .extend(is_strict.then(|| (table.to_owned(), now + self.longest_pause)));
                return is_strict;
            }
            LookUpEnd::Failed(SqlFailure::Blocked(_, retry_after)) => {
                self.failures = self.failures.max(FAILING);
                self.is_blocked = true;
                self.fail(now);
                self.paused_until = self.paused_until.max(Some(now + *retry_after));
            }
            LookUpEnd::Failed(SqlFailure::Broken(_)) => {
                self.is_blocked &= self.is_failing();
                self.fail(now);
            }
        }
        let is_asked_again = is_strict || self.may_hold_rows();
        self.queue.extend(is_asked_again.then(|| table.to_owned()));
        is_asked_again
    }

    pub fn put_back(&mut self, table: String) {
        self.out.retain(|(out, _)| *out != table);
        self.queue.push_front(table);
    }

    /// The tables that wait for their turn and need not, once look-ups are failing.
    pub fn take_hopeless(&mut self, is_strict: impl Fn(&str) -> bool) -> VecDeque<String> {
        if !self.is_failing() {
            return VecDeque::new();
        }
        let (strict, hopeless) = self.queue.drain(..).partition(|table| is_strict(table));
        self.queue = strict;
        hopeless
    }

    pub fn forgive(&mut self) {
        self.failures = 0;
        self.paused_until = None;
        self.is_blocked = false;
    }

    /// Forgets the failures, unless the host has caused them on purpose or by being slow.
    pub fn forgive_breaks(&mut self) {
        if !self.is_blocked {
            self.forgive();
        }
    }

    fn is_paused(&self, now: Instant) -> bool {
        self.paused_until.is_some_and(|until| now < until)
    }

    fn fail(&mut self, now: Instant) {
        if self.is_paused(now) {
            return;
        }
        let pause = FIRST_PAUSE.saturating_mul(4_u32.saturating_pow(self.failures));
        self.paused_until = Some(now + pause.min(self.longest_pause));
        self.failures = self.failures.saturating_add(1);
    }
}
