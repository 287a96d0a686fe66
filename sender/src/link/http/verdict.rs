//! What the reply to a write means.

use qwp_protocol::Status;

use crate::error::Error;
use crate::link::endpoint::Endpoint;
use crate::link::peer;
use crate::link::reply::{Reply, quoting};
use crate::session::{ConnectFailure, Failure};

/// Faults of the data that the server reports as its own, though no retry mends them.
const DISGUISED_AS_INTERNAL: [&str; 2] =
    ["cannot be created automatically", "UnsupportedOperationException"];

pub(super) enum Verdict {
    Accepted,
    /// The endpoint now has another target for writes.
    Moved,
    /// A smaller request may pass.
    TooLarge(Error),
    /// `line` counts from 0.
    Refused {
        status: Status,
        error: Error,
        line: Option<u64>,
    },
    /// The rows were not looked at.
    Failed(Failure),
}

impl Reply {
    fn is_acceptance(&self) -> bool {
        self.status() == 204
    }

    /// Only QuestDB's own answer may judge a row. A proxy's can say that a request is too large.
    pub(super) fn verdict(&self, endpoint: &Endpoint) -> Verdict {
        let status = self.status();
        if self.is_acceptance() {
            return Verdict::Accepted;
        }
        endpoint.memory().skips_settings = self.is_busy();
        let (error, json) = (self.error(endpoint), self.questdb_error());
        let line = json.as_ref().and_then(|json| json["line"].as_u64()?.checked_sub(1));
        let says = |words| self.message().is_some_and(|message| message.contains(words));
        let status = match status {
            401 if line.is_some() => Status::SECURITY_ERROR,
            // A missing permission on a table, which the server finds only when it commits.
            403 if json.is_some() => Status::SECURITY_ERROR,
            401 | 403 => return Verdict::Failed(Failure::Denied(error)),
            404 | 405 if self.is_from_questdb() && endpoint.try_root() => return Verdict::Moved,
            413 => return Verdict::TooLarge(error),
            421 => return Verdict::Failed(Failure::Broken(error)),
            // A login page, say. Only 204 shows that the rows are in.
            ..300 => return Verdict::Failed(Failure::Unreadable(error)),
            400 if json.is_some() => Status::SCHEMA_MISMATCH,
            500 if line.is_some() && DISGUISED_AS_INTERNAL.into_iter().any(says) => {
                Status::SCHEMA_MISMATCH
            }
            500 if json.is_some() || self.is_from_questdb() => Status::INTERNAL_ERROR,
            501.. if line.is_some() => Status::INTERNAL_ERROR,
            _ => return Verdict::Failed(Failure::TurnedAway(error, self.retry_after())),
        };
        Verdict::Refused { status, error, line }
    }

    /// What it means as the answer to a question that comes before any rows.
    pub fn connect_failure(&self, endpoint: &Endpoint) -> ConnectFailure {
        match self.status() {
            401 | 403 => ConnectFailure::Denied(self.error(endpoint)),
            _ => ConnectFailure::TurnedAway(self.error(endpoint), self.retry_after()),
        }
    }

    /// The status and the server's reason, with advice where there is any.
    fn error(&self, endpoint: &Endpoint) -> Error {
        let status = self.status();
        let reason = match status {
            ..300 => "that is not QuestDB's answer; is a proxy in the way?".to_owned(),
            300..400 => {
                let to = self
                    .header("Location")
                    .unwrap_or_default()
                    .split(['?', '#'])
                    .next()
                    .unwrap_or_default();
                format!("a redirect to {to}, which is not followed; put the right address in addr")
            }
            404 | 405 => {
                "it does not take ILP over HTTP; if it is served under a path, set base_path"
                    .to_owned()
            }
            _ => without_preamble(&self.text()).to_owned(),
        };
        let error = match status {
            401 | 403 => self.not_allowed(),
            _ => peer(format_args!("HTTP {status}")),
        };
        let error = quoting(error, &reason, endpoint.authorization.as_ref());
        column_named(&reason).into_iter().fold(error, Error::in_column)
    }
}

/// Drops the words that start every message, and the line number, which means nothing to a caller.
fn without_preamble(message: &str) -> &str {
    const PREAMBLE: &str = "failed to parse line protocol:errors encountered on line(s):";
    let rest = message.strip_prefix(PREAMBLE).unwrap_or(message).trim_start();
    let numbered = rest.strip_prefix("error in line ").and_then(|it| it.split_once(": "));
    numbered.map_or(rest, |(_, reason)| reason)
}

/// The column in `table: t, column: c; why`. No name holds a comma or a colon.
fn column_named(reason: &str) -> Option<&str> {
    let (_, rest) = reason.strip_prefix("table: ")?.split_once(',')?;
    let rest = rest.strip_prefix(" column: ").or_else(|| rest.strip_prefix(" columnName: "))?;
    rest.split([',', ':']).next()?.rsplit_once("; ").map(|(column, _)| column)
}
