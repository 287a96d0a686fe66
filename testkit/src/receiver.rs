//! The handle that a test holds.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::{fmt, io, mem};

use qwp_protocol::{Kind, Row, names};
use socket2::Socket;

use crate::fault::{Fault, When};
use crate::listen;
use crate::request::Request;
use crate::settings::Scheme;
use crate::shared::Shared;
use crate::sync::lock;

/// A server on loopback that records what it is sent. Dropping it ends its threads and sockets.
///
/// Each `wait_for_*` method counts from the receiver's start and returns as soon as there are at
/// least `n`. After a minute it panics with what did arrive.
///
/// # Panics
///
/// On drop, if a fault given to [`once`](Self::once) was never played or a callback panicked.
pub struct Receiver {
    shared: Arc<Shared>,
    scheme: Scheme,
    addr: SocketAddr,
    state: Mutex<State>,
}

enum State {
    Up(JoinHandle<()>),
    /// With a socket that refuses connections and keeps the port from other tests.
    Down(Option<Socket>),
}

/// Connecting.
impl Receiver {
    pub(crate) fn start(shared: Shared, addr: SocketAddr) -> io::Result<Self> {
        let shared = Arc::new(shared);
        let scheme = lock(&shared.settings).scheme;
        let socket = listen::bind(scheme, addr)?;
        let addr = socket.local_addr()?.as_socket().unwrap_or(addr);
        let state = State::Up(listen::spawn(shared.clone(), socket)?).into();
        Ok(Self { shared, scheme, addr, state })
    }

    /// A connect string that ends in `;`, so that more keys can follow. It carries the address and
    /// any certificate, but no credentials.
    pub fn conf(&self) -> String {
        let scheme = match self.scheme {
            Scheme::Ws => "ws",
            Scheme::Udp => "udp",
            Scheme::Http => "http",
        };
        match self.certificate().map(|path| path.to_string_lossy().replace(';', ";;")) {
            Some(path) => format!("{scheme}s::addr={};tls_roots={path};", self.addr),
            None => format!("{scheme}::addr={};", self.addr),
        }
    }

    /// The address that it listens on.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// The PEM file of its certificate, if it speaks TLS.
    pub fn certificate(&self) -> Option<&Path> {
        self.shared.tls.as_ref().map(|tls| &*tls.pem)
    }
}

/// What it has seen.
impl Receiver {
    /// The committed rows, in order. Names are as they were sent, and values as QuestDB would store
    /// them in their columns. In a table with keys, a row takes the place of one with the same.
    pub fn rows(&self) -> Vec<Row> {
        lock(&self.shared.log).rows.clone()
    }

    /// How many rows are committed, with those that were replaced, are in a suspended table, or were
    /// given to [`on_row`](crate::Builder::on_row).
    pub fn row_count(&self) -> usize {
        lock(&self.shared.log).row_count
    }

    /// The bytes of every message, datagram or HTTP write, whether it was committed or not.
    pub fn messages(&self) -> Vec<Vec<u8>> {
        lock(&self.shared.log).messages.clone()
    }

    /// The table of every look-up. Look-ups are not among the requests or the connections.
    pub fn look_ups(&self) -> Vec<String> {
        lock(&self.shared.log).look_ups.clone()
    }

    /// Every other statement of SQL. Nor are those among the requests or the connections.
    pub fn statements(&self) -> Vec<String> {
        lock(&self.shared.log).statements.clone()
    }

    /// Every upgrade or HTTP request.
    pub fn requests(&self) -> Vec<Request> {
        lock(&self.shared.log).requests.clone()
    }

    /// How many connections have made a request, or have ended without one.
    pub fn connections(&self) -> usize {
        lock(&self.shared.log).connections
    }

    /// How many pings it has read.
    pub fn pings(&self) -> usize {
        lock(&self.shared.log).pings
    }

    /// The rules of the protocol that clients broke. A type conflict is none, since a client cannot
    /// foresee it; but on UDP, where nothing else tells, every refusal is listed.
    pub fn violations(&self) -> Vec<String> {
        lock(&self.shared.log).violations.clone()
    }

    /// Waits for `n` committed rows, and returns [`rows`](Self::rows).
    #[track_caller]
    pub fn wait_for_rows(&self, n: usize) -> Vec<Row> {
        self.shared.wait_for(n, "rows", |log| log.row_count).rows.clone()
    }

    /// Waits until `n` messages are dealt with, and returns [`messages`](Self::messages).
    #[track_caller]
    pub fn wait_for_messages(&self, n: usize) -> Vec<Vec<u8>> {
        self.shared.wait_for(n, "messages", |log| log.message_count).messages.clone()
    }

    /// Waits until `n` look-ups have come.
    #[track_caller]
    pub fn wait_for_look_ups(&self, n: usize) {
        drop(self.shared.wait_for(n, "look-ups", |log| log.look_up_count));
    }

    /// Waits until there have been `n` [`connections`](Self::connections).
    #[track_caller]
    pub fn wait_for_connections(&self, n: usize) {
        drop(self.shared.wait_for(n, "connections", |log| log.connections));
    }

    /// Waits for `n` pings.
    #[track_caller]
    pub fn wait_for_pings(&self, n: usize) {
        drop(self.shared.wait_for(n, "pings", |log| log.pings));
    }

    /// Waits for `n` pongs.
    #[track_caller]
    pub fn wait_for_pongs(&self, n: usize) {
        drop(self.shared.wait_for(n, "pongs", |log| log.pongs));
    }

    /// Waits until `n` connections have ended. Returns, in the order of ending, the code of the
    /// Close frame that the client sent on each, if any.
    #[track_caller]
    pub fn wait_for_closes(&self, n: usize) -> Vec<Option<u16>> {
        self.shared.wait_for(n, "closes", |log| log.closes.len()).closes.clone()
    }
}

/// Making trouble.
impl Receiver {
    /// Plays `fault` once. A connect or a message uses up at most one such fault, the oldest that
    /// is due. Panics if the scheme has no such fault; UDP has none at all.
    #[track_caller]
    pub fn once(&self, when: When, fault: Fault) -> &Self {
        self.check(&when, &fault);
        lock(&self.shared.script).once.push((when, fault));
        self
    }

    /// Plays `fault` each time, until [`heal`](Self::heal). Panics as [`once`](Self::once) does.
    #[track_caller]
    pub fn always(&self, when: When, fault: Fault) -> &Self {
        self.check(&when, &fault);
        lock(&self.shared.script).standing.push((when, fault));
        self
    }

    #[track_caller]
    fn check(&self, when: &When, fault: &Fault) {
        let scheme = self.scheme;
        assert!(
            fault.suits(scheme, when),
            "a {scheme:?} receiver cannot play {fault:?} at {when:?}"
        );
    }

    /// Forgets the faults given to [`always`](Self::always), and lifts those that stay on a
    /// connection: held acks go out and reading resumes.
    pub fn heal(&self) {
        let mut script = lock(&self.shared.script);
        script.standing.clear();
        self.shared.signals.heal();
    }

    /// Drops the connections that are open, idle or not.
    #[track_caller]
    pub fn disconnect(&self) {
        let count = lock(&self.shared.log).accepted;
        self.shared.signals.end_connections_before(count);
        drop(self.shared.wait_for(count, "closes", |log| count - log.open.range(..count).count()));
    }

    /// Drops all connections and refuses new ones until [`up`](Self::up). Rows, tables and faults
    /// stay. Panics if a callback did.
    #[track_caller]
    pub fn down(&self) {
        let mut state = lock(&self.state);
        if let State::Up(_) = *state {
            assert!(self.stop(&mut state), "a callback of the receiver panicked");
            let holder = (self.scheme != Scheme::Udp).then(|| listen::bind(self.scheme, self.addr));
            *state = State::Down(holder.and_then(Result::ok));
        }
    }

    /// Listens again, on the same port. Panics if it cannot.
    #[track_caller]
    pub fn up(&self) {
        let mut state = lock(&self.state);
        if let State::Down(holder) = &mut *state {
            self.shared.signals.set_stopping(false);
            let socket = holder.take().map_or_else(|| listen::bind(self.scheme, self.addr), Ok);
            let thread = socket.and_then(|socket| listen::spawn(self.shared.clone(), socket));
            *state = State::Up(thread.expect("the receiver cannot listen on its port again"));
        }
    }

    /// Ends the threads, and says whether none had panicked.
    fn stop(&self, state: &mut State) -> bool {
        self.shared.signals.set_stopping(true);
        match mem::replace(state, State::Down(None)) {
            State::Up(thread) => thread.join().is_ok(),
            State::Down(_) => true,
        }
    }

    /// Changes [`Builder::max_message_len`](crate::Builder::max_message_len) for later
    /// connections.
    pub fn set_max_message_len(&self, len: usize) {
        lock(&self.shared.settings).set_max_message_len(len);
    }

    /// Changes [`Builder::bearer_token`](crate::Builder::bearer_token) for later connections.
    pub fn set_bearer_token(&self, token: &str) {
        lock(&self.shared.settings).set_bearer_token(token);
    }

    /// Creates a table unless it exists, whose designated column is `time` and of `kind`.
    pub fn create_table(&self, table: &str, time: &str, kind: Kind) -> &Self {
        lock(&self.shared.tables).open_with_time(table, time, Some(kind));
        self
    }

    /// Creates a column and its table, unless they exist, so that rows must convert into `kind`.
    /// A new table's designated column is `timestamp`, and takes its unit when the table is created.
    pub fn create_column(&self, table: &str, column: &str, kind: Kind) -> &Self {
        let time = (column.is_empty() || names::same(column, names::DEFAULT_TIME)).then_some(kind);
        lock(&self.shared.tables).open(table, time).column_or_create(column, kind);
        self
    }

    /// Drops a column, so that it can be created again with another type. The values that it had
    /// stay in [`rows`](Self::rows).
    pub fn drop_column(&self, table: &str, column: &str) -> &Self {
        lock(&self.shared.tables).open(table, None).remove_column(column);
        self
    }

    /// Creates a table unless it exists, and takes away the permission to insert into it, or gives
    /// that back. As on QuestDB this shows only at a commit, which may have stored other tables.
    pub fn forbid_table(&self, table: &str, is_forbidden: bool) -> &Self {
        lock(&self.shared.tables).open(table, None).is_forbidden = is_forbidden;
        self
    }

    /// Lets SQL only read, or change tables again. Rows still create what they need.
    pub fn forbid_ddl(&self, is_forbidden: bool) -> &Self {
        lock(&self.shared.tables).forbids_changes = is_forbidden;
        self
    }

    /// Creates a table unless it exists, and suspends it. It then acks rows, but neither a query nor
    /// [`rows`](Self::rows) shows them until [`resume_table`](Self::resume_table).
    pub fn suspend_table(&self, table: &str, reason: &str) -> &Self {
        let mut tables = lock(&self.shared.tables);
        tables.open(table, None).suspension.get_or_insert_default().0 = reason.into();
        self
    }

    /// Does what `ALTER TABLE … RESUME WAL` does.
    pub fn resume_table(&self, table: &str) -> &Self {
        self.shared.resume(table);
        self
    }

    /// Drops a table, so that the next row creates it again and its transactions count from the
    /// start, as on QuestDB 10.0. The rows that it had stay in [`rows`](Self::rows).
    pub fn drop_table(&self, table: &str) -> &Self {
        lock(&self.shared.tables).remove(table);
        self
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        let is_clean = self.stop(&mut lock(&self.state));
        if !thread::panicking() {
            assert!(is_clean, "a callback of the receiver panicked");
            let unused = &lock(&self.shared.script).once;
            assert!(unused.is_empty(), "the receiver never played these faults: {unused:?}");
        }
    }
}

impl fmt::Debug for Receiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Receiver").field(&self.conf()).finish()
    }
}
