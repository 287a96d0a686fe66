//! The SQL that callers ask for: their own statements, and the wait until rows can be seen.
//!
//! It runs on threads of its own, so the blocking and the async fronts share its futures. It goes on
//! working once the sender is closed.

mod suspensions;
mod visibility;
mod written;

use std::sync::{Arc, Mutex};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use qwp_protocol::names;
pub(super) use suspensions::Suspensions;
use visibility::Watcher;
pub(super) use written::Written;

use super::cannot_start;
use crate::config::Transport;
use crate::error::{Error, ErrorKind};
use crate::frame::Frame;
use crate::link::{Backlog, Connector, Reactor, Rows, SqlLink};
use crate::queue::Queue;
use crate::session::SqlFailure;
use crate::sync::{Promise, deadline_in, lock};

/// The server mostly applies a transaction within the first pause. Each is twice the last.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Sql {
    pub queue: Arc<Queue>,
    connector: Arc<Connector>,
    pub(super) written: Mutex<Written>,
    watcher: Mutex<Watcher>,
}

impl Sql {
    pub fn new(queue: Arc<Queue>, connector: Arc<Connector>) -> Arc<Self> {
        let written = Written::new(queue.tail()).into();
        Arc::new(Self { queue, connector, written, watcher: Mutex::default() })
    }

    /// Notes which tables a frame is for, so that they can be asked about.
    pub(super) fn note(&self, position: u64, frame: &Frame) {
        if self.connector.settings().transport != Transport::Udp {
            lock(&self.written).note(position, frame);
        }
    }

    /// When a statement that starts now is to have ended.
    pub fn deadline(&self) -> Instant {
        deadline_in(self.connector.settings().schema.sql_timeout)
    }

    /// Runs `statement` once, by `deadline`, but not before the declared tables are there.
    pub async fn run(self: &Arc<Self>, statement: &str, deadline: Instant) -> Result<Rows, Error> {
        self.check_usable()?;
        if !self.connector.settings().schema.declared.is_empty() {
            self.queue.tables_declared().await?;
        }
        let (statement, promise) = (statement.to_owned(), Arc::new(Promise::new()));
        let theirs = promise.clone();
        self.spawn(move |sql, link| theirs.fulfil(sql.execute(link, &statement, deadline)))?;
        promise.value().await
    }

    pub fn timed_out(&self) -> Error {
        let cause = "no answer came within sql_timeout_millis; the statement may have run, or still be running";
        Error::new(ErrorKind::Timeout, cause)
    }

    /// A link for this thread to block on.
    pub fn link(&self) -> Result<SqlLink, Error> {
        Ok(self.link_with(self.reactor()?))
    }

    fn reactor(&self) -> Result<Reactor, Error> {
        let (mut reactor, _) = Reactor::beside(self.queue.clone()).map_err(cannot_start)?;
        reactor.outlives_sender = true;
        Ok(reactor)
    }

    fn link_with(&self, reactor: Reactor) -> SqlLink {
        let mut link = SqlLink::new(self.connector.clone(), reactor);
        link.to(self.queue.last_host());
        link
    }

    fn execute(
        &self,
        mut link: SqlLink,
        statement: &str,
        deadline: Instant,
    ) -> Result<Rows, Error> {
        let result = link.run(statement, Some(deadline)).map_err(SqlFailure::into_error);
        let mut applied = Ok(());
        if matches!(result, Ok(None)) {
            // Until a change is applied, a look-up shows the table as it was.
            let statement = names::fold(statement);
            applied = catch_up(&mut link, |table| mentions(&statement, table), deadline);
        }
        // One that has failed on its way may have run all the same.
        if !matches!(result, Ok(Some(_))) {
            self.connector.limits().catalog.handle_statement();
            self.queue.wake_io();
        }
        match applied {
            Err(error) if matches!(error.kind(), ErrorKind::Suspended | ErrorKind::Timeout) => {
                return Err(error.clone().restated(error.kind(), |cause| {
                    format!("the server took the statement, but has not applied it: {cause}")
                }));
            }
            // An account may be allowed the statement, but not to ask whether it is applied.
            Ok(()) | Err(_) => {}
        }
        match result {
            Err(_) if Instant::now() >= deadline => Err(self.timed_out()),
            result => result.map(Option::unwrap_or_default),
        }
    }

    fn check_usable(&self) -> Result<(), Error> {
        self.queue.check_process()?;
        if self.connector.settings().transport == Transport::Udp {
            return Err(Error::misuse(
                "`udp::` has no replies, and so no SQL; use `ws::` or `http::`",
            ));
        }
        Ok(())
    }

    fn spawn(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, SqlLink) + Send + 'static,
    ) -> Result<Thread, Error> {
        let (sql, reactor) = (self.clone(), self.reactor()?);
        let builder = thread::Builder::new().name("qwp-sql".into());
        let spawned = builder.spawn(move || work(&sql, sql.link_with(reactor)));
        Ok(spawned.map_err(cannot_start)?.thread().clone())
    }
}

/// Whether the folded `statement` has the table's name in it, other than as part of a longer word.
fn mentions(statement: &str, table: &str) -> bool {
    let is_in_word = |next: char| next.is_alphanumeric() || next == '_';
    statement.match_indices(&*names::fold(table)).any(|(start, name)| {
        !statement[..start].ends_with(is_in_word)
            && !statement[start + name.len()..].starts_with(is_in_word)
    })
}

/// Blocks until queries see all that has been committed so far to the tables that it `concerns`.
pub(crate) fn catch_up(
    link: &mut SqlLink,
    concerns: impl Fn(&str) -> bool,
    deadline: Instant,
) -> Result<(), Error> {
    let (mut backlogs, mut pause) = (link.backlogs().map_err(SqlFailure::into_error)?, FIRST_PAUSE);
    let targets = Targets::of(backlogs.iter().filter(|backlog| concerns(&backlog.table)));
    while let Some(behind) = targets.first_behind(&backlogs) {
        if let Some(suspension) = &behind.suspension {
            return Err(suspension.clone());
        } else if Instant::now() + 2 * pause >= deadline {
            return Err(not_applied(&behind.table));
        }
        thread::sleep(pause);
        pause = LONGEST_PAUSE.min(2 * pause);
        backlogs = link.backlogs().map_err(SqlFailure::into_error)?;
    }
    Ok(())
}

/// Tables, each with the transaction that is to become visible. Later ones are not waited for,
/// since a busy table always has some.
struct Targets(Vec<(String, i64)>);

impl Targets {
    fn of<'a>(backlogs: impl Iterator<Item = &'a Backlog>) -> Self {
        Self(backlogs.map(|backlog| (backlog.table.clone(), backlog.committed)).collect())
    }

    /// A table that has not reached its target, and if possible one that never will.
    fn first_behind<'a>(&self, backlogs: &'a [Backlog]) -> Option<&'a Backlog> {
        let is_behind = |backlog: &&Backlog| {
            self.0
                .iter()
                .any(|(table, target)| *table == backlog.table && backlog.visible < *target)
        };
        backlogs.iter().filter(is_behind).min_by_key(|backlog| backlog.suspension.is_none())
    }
}

fn not_applied(table: &str) -> Error {
    Error::new(ErrorKind::Timeout, "timed out: the server has not yet applied its newest rows")
        .in_table(table)
}
