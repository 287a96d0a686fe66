//! What the session knows of each table, and what that says of a frame before it leaves.
//!
//! A table is looked up when its first rows come, and again while rows keep coming. Rows wait for
//! the answer only if nothing recent is known, or if they are about to be refused or to add a column.
//! The look-up of a declared table also gives it its shape, so its rows never leave without one.

mod asking;
mod conform;
mod judge;
mod proof;
mod table;

use std::sync::Arc;
use std::time::{Duration, Instant};

use asking::{Asking, Standing};
pub(crate) use asking::{LookUp, LookUpEnd, SqlFailure};
pub(super) use judge::Verdict;
use proof::Proof;
use qwp_protocol::limits::MAX_TABLES;
use table::Table;

use crate::config::{InitialConnect, SchemaMode, Settings, Transport};
use crate::error::{Error, ErrorKind};
use crate::schema::{ByTable, Catalog, Shape};

/// A table in use is read again at this age, so that the answer comes while the catalog is fresh.
const REFRESH_AGE: Duration = Duration::from_millis(750);
/// With many tables the age grows by this much for each, which makes 50 requests a second in all.
const REFRESH_AGE_PER_TABLE: Duration = Duration::from_millis(20);
/// A declared table may have been dropped in a pause this long, and a row would make the server
/// create it in another shape. Beside such a pause, a look-up is a small delay.
const PAUSE: Duration = Duration::from_millis(250);
/// A table that has had no rows for this long is forgotten. A limiter is spared for as long.
const MINUTE: Duration = Duration::from_secs(60);
/// While answers trickle in, their rows are released this often, since each release reads all
/// that is parked.
const RELEASE_PERIOD: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(super) struct Tables {
    catalog: Arc<Catalog>,
    known: ByTable<Table>,
    /// What a table is taken for that cannot be looked up.
    presumed: Option<Arc<Shape>>,
    asking: Asking,
    is_http: bool,
    /// A frame is judged once in a round. A new one starts when the verdicts may be out of date.
    round: u64,
    awaited: Awaited,
    /// The names of the declared tables, unless none is ever looked up.
    declared: Vec<String>,
    /// What `connect` is to say of them, once each has been looked up. `Ok` is final.
    pub verdict: Option<Result<(), Error>>,
    /// Whether `connect` waits for that. Its failure must not cost a spool its rows.
    is_verdict_awaited: bool,
    /// When to see whether a wrong table has been mended. Its writes fail, so no rows ask for that.
    recheck_at: Option<Instant>,
    /// How many of the catalog's statements it has acted on.
    statements: u64,
    /// When to release the rows whose wait is over.
    release_at: Option<Instant>,
    /// Until then, a table is asked for only if rows depend on the answer.
    spared_until: Option<Instant>,
    swept_at: Option<Instant>,
    /// When the newest [proof](proof) expires.
    proved_until: Option<Instant>,
    /// How many tables have been read for the first time, while their rows waited.
    pub first_readings: u64,
    has_warned: bool,
    /// Why the rows of a strict table cannot leave, until the session has reported that.
    pub stall: Option<Error>,
}

/// How many tables have rows that wait for a look-up, and how many of those are strict.
#[derive(Debug, Default)]
struct Awaited {
    all: usize,
    strict: usize,
}

impl Tables {
    pub fn new(settings: &Settings, catalog: Arc<Catalog>) -> Self {
        let declared = settings.schema.declared.iter().map(|table| table.name.clone());
        let declared = Vec::from_iter(declared.filter(|_| settings.schema.mode != SchemaMode::Off));
        Self {
            catalog,
            verdict: declared.is_empty().then_some(Ok(())),
            declared,
            is_verdict_awaited: settings.link.initial_connect != InitialConnect::Background,
            recheck_at: None,
            statements: 0,
            known: ByTable::default(),
            presumed: settings.buffers.check_types.then(|| Shape::of_new_table().into()),
            asking: Asking::new(settings),
            is_http: settings.transport == Transport::Http,
            round: 1,
            awaited: Awaited::default(),
            release_at: None,
            spared_until: None,
            swept_at: None,
            proved_until: None,
            first_readings: 0,
            has_warned: false,
            stall: None,
        }
    }

    pub fn round(&self) -> u64 {
        self.round
    }

    pub fn statements(&self) -> u64 {
        self.catalog.statements()
    }

    /// Whether the rows of `table` wait for its look-up.
    pub fn awaits(&self, table: &str) -> bool {
        let waits =
            |table: &Table| table.is_awaited && (table.is_strict || self.asking.may_hold_rows());
        self.is_awaiting() && self.known.get(table).is_some_and(waits)
    }

    pub fn is_awaiting(&self) -> bool {
        self.awaited.strict > 0 || (self.awaited.all > 0 && self.asking.may_hold_rows())
    }

    /// Whether rows wait for look-ups that are under way, and not yet late.
    pub fn expects_answer(&self) -> bool {
        self.is_awaiting() && self.asking.has_timely_out()
    }

    /// How long a server that is near takes, at most, to tell of the tables of a new frame.
    pub fn likely_wait(&self, tables: u16) -> Duration {
        const PER_TABLE: Duration = Duration::from_millis(2);
        /// The first look-up has to start a thread and connect, and until it ends no rows can leave.
        const FIRST: Duration = Duration::from_millis(20);
        let first = if self.first_readings == 0 { FIRST } else { Duration::ZERO };
        self.asking.wait.min(first + PER_TABLE * tables.into())
    }

    /// How long rows may stand still for the sake of a look-up.
    pub fn grace(&self) -> Duration {
        if self.is_awaiting() { self.asking.wait } else { Duration::ZERO }
    }

    pub fn poll_deadline(&self, now: Instant) -> Option<Instant> {
        let deadlines = [self.asking.deadline(now), self.release_at, self.recheck_at];
        deadlines.into_iter().flatten().filter(|&at| at > now).min()
    }

    /// The next table to look up, if it is time for one.
    pub fn poll_look_up(&mut self, now: Instant) -> Option<String> {
        self.follow_statements();
        if self.recheck_at.take_if(|at| *at <= now).is_some() {
            for table in self.known.values_mut().filter(|table| table.is_wrong()) {
                ask(table, &mut self.asking, None, now);
            }
        }
        while let Some(name) = self.asking.take_late(now) {
            if self.awaits(&name) {
                if !self.is_strict(&name) {
                    self.asking.note_slow(now);
                }
                self.give_up(&name, self.asking.too_slow(), now);
            }
        }
        self.asking.next(now)
    }

    pub fn handle_look_up(&mut self, name: &str, end: LookUpEnd, now: Instant) {
        let Some(table) = self.known.get_mut(name) else { return };
        let was_refused = table.refused_at.take().is_some();
        let standing = Standing { is_strict: table.is_strict, was_refused };
        let mut has_ended = !self.asking.handle_end(name, &end, standing, now);
        match end {
            LookUpEnd::Found(shape) => {
                self.first_readings += u64::from(table.is_awaited && table.shape().is_none());
                table.read(shape, &self.catalog, now);
                self.has_warned &= self.asking.is_failing();
            }
            LookUpEnd::Wrong(cause) => {
                table.read_wrong(cause, &self.catalog, now);
                self.recheck_at.get_or_insert(now + Catalog::FRESH_FOR);
                has_ended = !self.is_verdict_awaited || self.verdict == Some(Ok(()));
            }
            LookUpEnd::Failed(failure) => {
                let is_refusal = matches!(failure, SqlFailure::Refused(_));
                table.refused_at = is_refusal.then_some(now);
                if table.is_declared {
                    // The server may come back without the table.
                    table.forget(&self.catalog);
                }
                let is_hopeless =
                    if is_refusal { !was_refused || !has_ended } else { self.asking.is_failing() };
                if is_hopeless {
                    let error = failure.into_error();
                    table.standing = Some(Err(cannot_check(name, error.clone())));
                    self.give_up(name, error, now);
                }
            }
        }
        if has_ended {
            self.end_look_up(name, now);
        }
        if self.verdict != Some(Ok(())) {
            self.verdict = self.find_verdict();
        }
    }

    /// For a look-up that went to an earlier host, or started before a statement.
    pub fn ask_again(&mut self, name: String) {
        self.asking.put_back(name);
    }

    /// Whether it is time to release rows whose wait is over. It says so once.
    pub fn take_release(&mut self, now: Instant) -> bool {
        self.release_at.take_if(|at| *at <= now).is_some()
    }

    /// The link has failed, so rows may wait for long, and look-ups may have failed for that cause.
    pub fn handle_outage(&mut self) {
        self.round += 1;
        self.asking.forgive_breaks();
    }

    /// The next host may have other tables.
    pub fn handle_new_host(&mut self) {
        self.asking.forgive();
        self.forget_all();
    }

    /// Has the declared tables wait until the host is known to have them. Behind one address, a new
    /// connection may reach another server.
    pub fn handle_new_connection(&mut self, now: Instant) {
        self.round += u64::from(!self.declared.is_empty());
        for name in &self.declared {
            let new = || Table::new(name, &self.catalog, self.asking.mode, now);
            let table = self.known.entry(name, new);
            table.forget(&self.catalog);
            ask(table, &mut self.asking, Some(&mut self.awaited), now);
        }
    }

    /// A write has been turned away. Under a rate limit, each look-up could cost another.
    pub fn spare_host(&mut self, now: Instant) {
        self.spared_until = Some(now + MINUTE);
    }

    /// Notes that `name` has rows, which were `due` to leave then, and looks it up if it is time.
    fn visit(&mut self, name: &str, due: Instant, now: Instant) -> &mut Table {
        let tables = self.known.len() as u32;
        let new = || Table::new(name, &self.catalog, self.asking.mode, now);
        let table = self.known.entry(name, new);
        let (used_at, age) = (std::mem::replace(&mut table.used_at, now), table.age(due));
        if table.is_declared && now >= used_at + PAUSE && age.is_none_or(|age| age >= PAUSE) {
            ask(table, &mut self.asking, Some(&mut self.awaited), now);
        }
        if age.is_some_and(|age| age < REFRESH_AGE) {
            return table;
        }
        let others = if table.is_declared { 0 } else { tables };
        let refresh_age = REFRESH_AGE.max(REFRESH_AGE_PER_TABLE * others);
        let is_old = age.is_none_or(|age| {
            age >= refresh_age && self.spared_until.is_none_or(|until| until <= now)
        });
        if is_old && (!table.is_asked || table.shape().is_none()) {
            // A table in steady use is refreshed in time, and so its rows need not wait.
            let lapses_at = refresh_age + (Catalog::FRESH_FOR - REFRESH_AGE);
            let has_lapsed = age.is_none_or(|age| age >= lapses_at);
            ask(table, &mut self.asking, has_lapsed.then_some(&mut self.awaited), now);
        }
        table
    }

    /// Has rows wait for a new look-up of `name`, and says whether they can.
    fn confirm(&mut self, name: &str, now: Instant) -> bool {
        if let Some(table) = self.known.get_mut(name) {
            ask(table, &mut self.asking, Some(&mut self.awaited), now);
        }
        self.awaits(name)
    }

    fn end_look_up(&mut self, name: &str, now: Instant) {
        let Some(table) = self.known.get_mut(name) else { return };
        table.is_asked = false;
        if std::mem::take(&mut table.is_awaited) {
            self.awaited.all -= 1;
            self.awaited.strict -= usize::from(table.is_strict);
            let at = if self.awaited.all == 0 { now } else { now + RELEASE_PERIOD };
            self.release_at = Some(self.release_at.map_or(at, |earlier| earlier.min(at)));
        }
    }

    /// A look-up will not answer in time. Rows then leave unchecked, or are stalled.
    fn give_up(&mut self, name: &str, cause: Error, now: Instant) {
        let kind = cause.kind();
        let cause = cause.restated(kind, |cause| format!("cannot look up the table: {cause}"));
        let cause = cause.in_table(name);
        if self.is_strict(name) {
            if self.awaits(name) {
                self.stall = Some(cause);
            }
        } else if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                "{cause}; rows go unchecked, so the server may change their values; let the \
                 sender use /exec, or set schema_mode to strict or off"
            );
        }
        self.release_at = Some(now);
        let is_strict = |name: &str| self.known.get(name).is_some_and(|table| table.is_strict);
        for name in self.asking.take_hopeless(is_strict) {
            self.end_look_up(&name, now);
        }
    }

    fn is_strict(&self, name: &str) -> bool {
        self.known.get(name).is_some_and(|table| table.is_strict)
    }

    /// All that is wrong with the declared tables, in one error.
    fn find_verdict(&self) -> Option<Result<(), Error>> {
        let standing = |name: &String| self.known.get(name)?.standing.clone();
        let standings = self.declared.iter().map(standing).collect::<Option<Vec<_>>>()?;
        let join = |first: Error, next: Error| {
            let kind = first.kind();
            first.restated(kind, |cause| format!("{cause}. And {next}"))
        };
        Some(standings.into_iter().filter_map(Result::err).reduce(join).map_or(Ok(()), Err))
    }

    /// Forgets all readings if the program has run a statement since the last call.
    fn follow_statements(&mut self) {
        if std::mem::replace(&mut self.statements, self.catalog.statements()) != self.statements {
            self.forget_all();
            let is_lasting = |proof: &Proof| proof.until.is_none();
            self.known.values_mut().for_each(|table| table.proofs.retain(is_lasting));
        }
    }

    fn forget_all(&mut self) {
        self.round += 1;
        self.known.values_mut().for_each(|table| table.forget(&self.catalog));
    }

    /// Forgets the tables that have gone quiet, or all that it can if there are too many.
    fn sweep(&mut self, now: Instant) {
        let is_crowded = self.known.len() > 2 * (MAX_TABLES + self.asking.len());
        if !is_crowded && now < *self.swept_at.get_or_insert(now) + MINUTE {
            return;
        }
        self.swept_at = Some(now);
        self.known.retain(|table| {
            let is_kept = table.is_asked
                || table.is_declared
                || (!is_crowded && now < table.used_at + MINUTE);
            if !is_kept {
                table.forget(&self.catalog);
            }
            is_kept
        });
    }
}

/// Looks `table` up, unless that is under way or in vain. With a count of `awaited` tables, its rows
/// are to wait for the answer.
fn ask(table: &mut Table, asking: &mut Asking, awaited: Option<&mut Awaited>, now: Instant) {
    let is_forbidden = table.refused_at.is_some_and(|at| now < at + MINUTE);
    if !table.is_asked && !is_forbidden {
        table.is_asked = asking.add(&table.name, table.is_strict, now);
    }
    if let Some(awaited) = awaited.filter(|_| table.is_asked && !table.is_awaited) {
        table.is_awaited = true;
        awaited.all += 1;
        awaited.strict += usize::from(table.is_strict);
    }
}

/// Why `connect` fails for a declared table that cannot be looked up.
fn cannot_check(table: &str, cause: Error) -> Error {
    let kind = if cause.kind() == ErrorKind::Sql { ErrorKind::NotAllowed } else { cause.kind() };
    let cause = cause.restated(kind, |cause| {
        format!(
            "cannot compare it with its declaration: {cause}; check the credentials and that they \
             may use /exec, or set schema_mode=off to skip this"
        )
    });
    cause.in_table(table)
}
