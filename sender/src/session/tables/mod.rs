//! What the session knows of each table, and what that says of a frame before it leaves.
//!
//! A table is looked up when its first rows come, and again while rows keep coming. Rows wait for
//! the answer only if nothing recent is known, or if they are about to be refused or to add a column.

mod asking;
mod conform;
mod judge;
mod proof;
mod table;

use std::sync::Arc;
use std::time::{Duration, Instant};

use asking::Asking;
pub(crate) use asking::{LookUp, LookUpEnd};
use hashbrown::HashMap;
pub(super) use judge::Verdict;
use qwp_protocol::limits::MAX_TABLES;
use qwp_protocol::names;
use table::Table;

use crate::config::{SchemaMode, Settings, Transport};
use crate::error::Error;
use crate::schema::{Catalog, Shape};

/// A table in use is read again at this age, so that the answer comes while the catalog is fresh.
const REFRESH_AGE: Duration = Duration::from_millis(750);
/// With many tables the age grows by this much for each, which makes 50 requests a second in all.
const REFRESH_AGE_PER_TABLE: Duration = Duration::from_millis(20);
/// A table that has had no rows for this long is forgotten. A limiter is spared for as long.
const MINUTE: Duration = Duration::from_secs(60);
/// While answers trickle in, their rows are released this often, since each release reads all
/// that is parked.
const RELEASE_PERIOD: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(super) struct Tables {
    catalog: Arc<Catalog>,
    /// By folded name.
    known: HashMap<String, Table>,
    /// What a table is taken for that cannot be looked up.
    presumed: Option<Arc<Shape>>,
    asking: Asking,
    is_http: bool,
    /// A frame is judged once in a round. A new one starts when the verdicts may be out of date.
    round: u64,
    /// How many tables have rows that wait for a look-up.
    awaited: usize,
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
    /// Why rows cannot leave under [`SchemaMode::Strict`], until the session has reported that.
    pub stall: Option<Error>,
}

impl Tables {
    pub fn new(settings: &Settings, catalog: Arc<Catalog>) -> Self {
        Self {
            catalog,
            known: HashMap::default(),
            presumed: settings.buffers.check_types.then(|| Shape::of_new_table().into()),
            asking: Asking::new(settings),
            is_http: settings.transport == Transport::Http,
            round: 1,
            awaited: 0,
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

    /// Whether the rows of `table` wait for its look-up.
    pub fn awaits(&self, table: &str) -> bool {
        self.is_awaiting()
            && self.known.get(&*names::fold(table)).is_some_and(|table| table.is_awaited)
    }

    pub fn is_awaiting(&self) -> bool {
        self.awaited > 0 && self.asking.may_hold_rows()
    }

    /// How long rows may stand still for the sake of a look-up.
    pub fn grace(&self) -> Duration {
        if self.is_awaiting() { self.asking.wait } else { Duration::ZERO }
    }

    pub fn poll_deadline(&self, now: Instant) -> Option<Instant> {
        self.asking.deadline(now).into_iter().chain(self.release_at).filter(|&at| at > now).min()
    }

    /// The next table to look up, if it is time for one.
    pub fn poll_look_up(&mut self, now: Instant) -> Option<String> {
        while let Some(name) = self.asking.take_late(now) {
            if self.awaits(&name) {
                self.asking.note_slow(now);
                self.give_up(&name, self.asking.too_slow(), now);
            }
        }
        self.asking.next(now)
    }

    pub fn handle_look_up(&mut self, name: &str, end: LookUpEnd, now: Instant) {
        let Some(table) = self.known.get_mut(&*names::fold(name)) else { return };
        let was_refused = table.refused_at.take().is_some();
        let is_asked_again = self.asking.handle_end(name, &end, was_refused, now);
        match end {
            LookUpEnd::Found(shape) => {
                self.first_readings += u64::from(table.is_awaited && table.shape().is_none());
                table.read(shape, &self.catalog, now);
                self.has_warned &= self.asking.is_failing();
            }
            LookUpEnd::Refused(error) => {
                table.refused_at = Some(now);
                if !was_refused || is_asked_again {
                    self.give_up(name, error, now);
                }
            }
            LookUpEnd::Blocked(error, _) | LookUpEnd::Broken(error) => {
                if self.asking.is_failing() {
                    self.give_up(name, error, now);
                }
            }
        }
        if !is_asked_again {
            self.end_look_up(name, now);
        }
    }

    /// For a look-up that went to an earlier host.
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
        self.round += 1;
        self.asking.forgive();
        self.known.values_mut().for_each(|table| table.forget(&self.catalog));
    }

    /// A write has been turned away. Under a rate limit, each look-up could cost another.
    pub fn spare_host(&mut self, now: Instant) {
        self.spared_until = Some(now + MINUTE);
    }

    /// Notes that `name` has rows, which were `due` to leave then, and looks it up if it is time.
    fn visit(&mut self, name: &str, due: Instant, now: Instant) -> &mut Table {
        let refresh_age = REFRESH_AGE.max(REFRESH_AGE_PER_TABLE * self.known.len() as u32);
        let folded = names::fold(name);
        let table = self.known.entry_ref(&*folded).or_insert_with(|| Table::new(name, now));
        table.used_at = now;
        let is_old = table.age(due).is_none_or(|age| {
            age >= refresh_age && self.spared_until.is_none_or(|until| until <= now)
        });
        if is_old && !table.is_asked {
            // A table in steady use is refreshed in time, and so its rows need not wait.
            let lapses_at = refresh_age + (Catalog::FRESH_FOR - REFRESH_AGE);
            let has_lapsed = table.age(due).is_none_or(|age| age >= lapses_at);
            ask(table, &mut self.asking, has_lapsed.then_some(&mut self.awaited), now);
        }
        table
    }

    /// Has rows wait for a new look-up of `name`, and says whether they can.
    fn confirm(&mut self, name: &str, now: Instant) -> bool {
        if let Some(table) = self.known.get_mut(&*names::fold(name)) {
            ask(table, &mut self.asking, Some(&mut self.awaited), now);
        }
        self.awaits(name)
    }

    fn end_look_up(&mut self, name: &str, now: Instant) {
        let Some(table) = self.known.get_mut(&*names::fold(name)) else { return };
        table.is_asked = false;
        if std::mem::take(&mut table.is_awaited) {
            self.awaited -= 1;
            let at = if self.awaited == 0 { now } else { now + RELEASE_PERIOD };
            self.release_at = Some(self.release_at.map_or(at, |earlier| earlier.min(at)));
        }
    }

    /// A look-up will not answer in time. Rows then leave unchecked, or are stalled.
    fn give_up(&mut self, name: &str, cause: Error, now: Instant) {
        let kind = cause.kind();
        let cause = cause.restated(kind, |cause| format!("cannot look up the table: {cause}"));
        let cause = cause.in_table(name);
        if self.asking.mode == SchemaMode::Strict {
            if self.awaits(name) {
                self.stall = Some(cause);
            }
            return;
        }
        if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                "{cause}; rows go unchecked, so the server may change their values; let the \
                 sender use /exec, or set schema_mode to strict or off"
            );
        }
        self.release_at = Some(now);
        for name in self.asking.take_hopeless() {
            self.end_look_up(&name, now);
        }
    }

    /// Forgets the tables that have gone quiet, or all that it can if there are too many.
    fn sweep(&mut self, now: Instant) {
        let is_crowded = self.known.len() > 2 * (MAX_TABLES + self.asking.len());
        if !is_crowded && now < *self.swept_at.get_or_insert(now) + MINUTE {
            return;
        }
        self.swept_at = Some(now);
        self.known.retain(|_, table| {
            let is_kept = table.is_asked || (!is_crowded && now < table.used_at + MINUTE);
            if !is_kept {
                table.forget(&self.catalog);
            }
            is_kept
        });
        self.known.shrink_to_fit();
    }
}

/// Looks `table` up, unless that is under way or in vain. With a count of `awaited` tables, its rows
/// are to wait for the answer.
fn ask(table: &mut Table, asking: &mut Asking, awaited: Option<&mut usize>, now: Instant) {
    let is_forbidden = table.refused_at.is_some_and(|at| now < at + MINUTE);
    if !table.is_asked && !is_forbidden {
        table.is_asked = asking.add(&table.name, now);
    }
    if let Some(awaited) = awaited.filter(|_| table.is_asked && !table.is_awaited) {
        table.is_awaited = true;
        *awaited += 1;
    }
}
