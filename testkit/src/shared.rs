//! What a receiver's threads and its owner share.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use qwp_protocol::Row;

use crate::fault::{Fault, Script};
use crate::poller::Signals;
use crate::request::Request;
use crate::settings::Settings;
use crate::sync::lock;
use crate::tables::{Refusal, Tables};
use crate::tls::Tls;

/// How long a wait lasts before it fails the test.
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) type OnRow = Box<dyn FnMut(Row) + Send>;

pub(crate) struct Shared {
    pub settings: Mutex<Settings>,
    pub script: Mutex<Script>,
    pub tables: Mutex<Tables>,
    pub tls: Option<Tls>,
    pub signals: Signals,
    pub log: Mutex<Log>,
    logged: Condvar,
    on_row: Option<Mutex<OnRow>>,
}

/// What has happened so far.
#[derive(Default)]
pub(crate) struct Log {
    pub rows: Vec<Row>,
    pub row_count: usize,
    pub messages: Vec<Vec<u8>>,
    pub message_count: usize,
    pub requests: Vec<Request>,
    pub look_ups: Vec<String>,
    pub look_up_count: usize,
    pub statements: Vec<String>,
    /// All the connections, and those of them that have not only run SQL.
    pub accepted: usize,
    pub connections: usize,
    /// The numbers of the connections that have not ended.
    pub open: BTreeSet<usize>,
    pub closes: Vec<Option<u16>>,
    pub pings: usize,
    pub pongs: usize,
    pub violations: Vec<String>,
    pub last_refusal: Option<String>,
}

impl Shared {
    pub fn new(
        settings: Settings,
        tables: Tables,
        tls: Option<Tls>,
        on_row: Option<OnRow>,
    ) -> Self {
        Self {
            settings: settings.into(),
            script: Mutex::default(),
            tables: tables.into(),
            tls,
            signals: Signals::default(),
            log: Mutex::default(),
            logged: Condvar::new(),
            on_row: on_row.map(Mutex::new),
        }
    }

    pub fn record<T>(&self, change: impl FnOnce(&mut Log) -> T) -> T {
        let result = change(&mut lock(&self.log));
        self.logged.notify_all();
        result
    }

    pub fn record_violation(&self, what: impl Display) {
        self.record(|log| log.violations.push(what.to_string()));
    }

    /// Logs the refusal if it is a violation, and returns the answer to give.
    pub fn refuse(&self, refusal: Refusal) -> Fault {
        if refusal.is_violation {
            self.record_violation(&refusal.text);
        }
        Fault::Refuse(refusal.status, refusal.text)
    }

    pub fn record_request(&self, request: &Request) {
        self.record(|log| log.requests.extend(self.on_row.is_none().then(|| request.clone())));
    }

    /// `table` is the one that it looks up, if it does.
    pub fn record_statement(&self, statement: &str, table: Option<&str>) {
        self.record(|log| {
            log.look_up_count += usize::from(table.is_some());
            match table {
                _ if self.on_row.is_some() => {}
                Some(table) => log.look_ups.push(table.to_owned()),
                None => log.statements.push(statement.to_owned()),
            }
        });
    }

    pub fn record_message(&self, bytes: &[u8]) {
        self.record(|log| {
            log.message_count += 1;
            log.messages.extend(self.on_row.is_none().then(|| bytes.to_vec()));
        });
    }

    pub fn commit(&self, mut rows: Vec<Row>) {
        let count = rows.len();
        if let Some(on_row) = &self.on_row {
            rows.drain(..).for_each(&mut *lock(on_row));
        }
        let mut tables = lock(&self.tables);
        self.record(|log| {
            log.row_count += count;
            for row in rows {
                match tables.get_mut(&row.table) {
                    Some(table) => table.store(row, &mut log.rows),
                    None => log.rows.push(row),
                }
            }
        });
    }

    /// Ends a table's suspension, and applies the rows that it has taken meanwhile.
    pub fn resume(&self, table: &str) {
        let mut tables = lock(&self.tables);
        let Some(table) = tables.get_mut(table) else { return };
        let rows = table.suspension.take().into_iter().flat_map(|(_, rows)| rows);
        self.record(|log| rows.for_each(|row| table.store(row, &mut log.rows)));
    }

    /// Blocks until `count` reaches `n`, and panics if that takes too long.
    #[track_caller]
    pub fn wait_for(
        &self,
        n: usize,
        what: &str,
        count: impl Fn(&Log) -> usize,
    ) -> MutexGuard<'_, Log> {
        let waited =
            self.logged.wait_timeout_while(lock(&self.log), PATIENCE, |log| count(log) < n);
        let (log, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let Log { connections, message_count, row_count, violations, last_refusal, .. } = &*log;
        assert!(
            count(&log) >= n,
            "the receiver waited {PATIENCE:?} for {n} {what} and has {} (connections: {connections}, \
             messages: {message_count}, rows: {row_count}, last refusal: {last_refusal:?}, \
             violations: {violations:?})",
            count(&log),
        );
        log
    }
}
