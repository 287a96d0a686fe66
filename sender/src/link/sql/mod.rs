//! Runs SQL on the port that takes the rows.

mod result;
mod tables;

use std::sync::Arc;
use std::time::Instant;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
pub(crate) use result::Rows;
pub(crate) use tables::Backlog;

use super::dial::Dialer;
use super::endpoint::Endpoint;
use super::exchange::{Body, Exchange};
use super::stream::Stream;
use super::{Connector, Reactor};
use crate::error::{Error, ErrorKind};
use crate::session::{ConnectFailure, SqlFailure};

/// The server cuts off a request whose head is above 64 KiB. The rest of that is for the headers.
const MAX_QUERY_LEN: usize = 56 << 10;

/// A thread's way to the hosts' SQL. It blocks, and keeps its last connection.
pub(crate) struct SqlLink {
    connector: Arc<Connector>,
    pub reactor: Reactor,
    host: usize,
    kept: Option<(Stream, Endpoint)>,
}

impl SqlLink {
    pub fn new(connector: Arc<Connector>, reactor: Reactor) -> Self {
        Self { connector, reactor, host: 0, kept: None }
    }

    /// Has later statements go to `host`.
    pub fn to(&mut self, host: usize) -> &mut Self {
        if std::mem::replace(&mut self.host, host) != host {
            self.kept = None;
        }
        self
    }

    /// The rows of a query, or `None` for any other statement. Without a `deadline` it has the time
    /// of a handshake.
    ///
    /// A statement is sent twice only if a connection that has been used before is found closed.
    pub fn run(
        &mut self,
        sql: &str,
        deadline: Option<Instant>,
    ) -> Result<Option<Rows>, SqlFailure> {
        let query = utf8_percent_encode(sql, NON_ALPHANUMERIC).to_string();
        if query.len() > MAX_QUERY_LEN {
            let cause = format_args!(
                "the statement is too long: in a URL it takes {} bytes, and the limit is {MAX_QUERY_LEN}",
                query.len()
            );
            return Err(SqlFailure::Refused(Error::new(ErrorKind::Sql, cause)));
        }
        let dialer = self.connector.dialer(self.host, &mut self.reactor);
        let mut dialer = Dialer { deadline: deadline.unwrap_or(dialer.deadline), ..dialer };
        let is_used = self.kept.is_some();
        let (mut stream, endpoint) = match self.kept.take() {
            Some(kept) => kept,
            None => {
                let endpoint = dialer.endpoint().map_err(SqlFailure::Broken)?;
                (dialer.stream()?, endpoint)
            }
        };
        let target = format!("{}/exec?query={query}", endpoint.base_path);
        let request = || Exchange::new(&endpoint, &target, Body::None);
        let reply = dialer.ask(&mut stream, is_used, request, "GET /exec failed")?;
        // The connection, or the token that it was made with, may have expired.
        if is_used && matches!(reply.status(), 401 | 408) {
            return self.run(sql, deadline);
        }
        let result = result::read(&reply, &endpoint);
        self.kept = reply.keeps_alive.then_some((stream, endpoint));
        result
    }
}

impl From<ConnectFailure> for SqlFailure {
    fn from(failure: ConnectFailure) -> Self {
        match failure {
            ConnectFailure::TurnedAway(error, retry_after) => Self::Blocked(error, retry_after),
            ConnectFailure::Transient(error)
            | ConnectFailure::Denied(error)
            | ConnectFailure::Terminal(error)
            | ConnectFailure::WrongRole { error, .. } => Self::Broken(error),
        }
    }
}
