//! What the reply to a write means.

use qwp_protocol::Status;
use secrecy::ExposeSecret;
use serde_json::Value as Json;
use ureq_proto::http::header::{CONTENT_TYPE, HeaderName, LOCATION, SERVER};

use super::exchange::{Endpoint, Reply};
use crate::error::Error;
use crate::link::{not_allowed, peer};
use crate::session::Failure;

const MAX_REASON_CHARS: usize = 500;
/// Faults of the data that the server reports as its own, though no retry mends them.
const DISGUISED_AS_INTERNAL: [&str; 2] =
    ["cannot be created automatically", "UnsupportedOperationException"];

pub(super) enum Verdict {
    Accepted,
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
    pub fn status(&self) -> u16 {
        self.head.status().as_u16()
    }

    pub fn is_acceptance(&self) -> bool {
        self.status() == 204
    }

    pub fn is_from_questdb(&self) -> bool {
        self.header(SERVER).starts_with("questDB")
    }

    pub fn verdict(&self, endpoint: &Endpoint) -> Verdict {
        let status = self.status();
        if self.is_acceptance() {
            return Verdict::Accepted;
        }
        let (error, json) = (self.error(endpoint), self.json());
        let line = json.as_ref().and_then(|json| json["line"].as_u64()?.checked_sub(1));
        let says = |words| self.message().is_some_and(|message| message.contains(words));
        let status = match status {
            401 | 403 => Status::SECURITY_ERROR,
            413 => return Verdict::TooLarge(error),
            421 => return Verdict::Failed(Failure::Broken(error)),
            // A login page, say. Only 204 shows that the rows are in.
            ..300 => return Verdict::Failed(Failure::Unreadable(error)),
            400 if !self.is_page() => Status::SCHEMA_MISMATCH,
            500 if line.is_some() && DISGUISED_AS_INTERNAL.into_iter().any(says) => {
                Status::SCHEMA_MISMATCH
            }
            500 if !self.is_page() => Status::INTERNAL_ERROR,
            501.. if line.is_some() => Status::INTERNAL_ERROR,
            // This comes from a proxy or an overloaded server, so another host may do better.
            _ => return Verdict::Failed(Failure::HungUp(error)),
        };
        Verdict::Refused { status, error, line }
    }

    /// The status and the server's reason, with advice where there is any.
    pub fn error(&self, endpoint: &Endpoint) -> Error {
        let status = self.status();
        let reason = match status {
            ..300 => "that is not QuestDB's answer; is a proxy in the way?".to_owned(),
            300..400 => {
                let to = self.header(LOCATION).split(['?', '#']).next().unwrap_or_default();
                format!("a redirect to {to}, which is not followed; put the right address in addr")
            }
            404 | 405 => "it does not take ILP over HTTP".to_owned(),
            _ => self.reason(),
        };
        // A proxy may quote the request back.
        let secret =
            endpoint.authorization.as_ref().and_then(|it| it.expose_secret().split_once(' '));
        let reason = secret.map_or(reason.clone(), |(_, secret)| reason.replace(secret, "***"));
        let reason: String = reason.trim().chars().take(MAX_REASON_CHARS).collect();

        let error = match status {
            401 | 403 => not_allowed(status),
            _ => peer(format_args!("HTTP {status}")),
        };
        let kind = error.kind();
        let error = match reason.is_empty() {
            true => error,
            false => error.restated(kind, |it| format!("{it}: {reason}")),
        };
        column_named(&reason).into_iter().fold(error, Error::in_column)
    }

    pub fn json(&self) -> Option<Json> {
        serde_json::from_slice(&self.body).ok().filter(Json::is_object)
    }

    fn message(&self) -> Option<String> {
        Some(self.json()?["message"].as_str()?.to_owned())
    }

    fn reason(&self) -> String {
        let text = String::from_utf8_lossy(&self.body);
        match self.message() {
            Some(message) => without_preamble(&message).to_owned(),
            None if self.is_page() => {
                let title = text.split_once("<title>").and_then(|(_, it)| it.split_once('<'));
                title.map_or("an HTML page".into(), |(it, _)| format!("the HTML page \"{it}\""))
            }
            None => text.into_owned(),
        }
    }

    /// QuestDB never answers a write in HTML.
    fn is_page(&self) -> bool {
        self.header(CONTENT_TYPE).contains("html") || self.body.trim_ascii_start().starts_with(b"<")
    }

    fn header(&self, name: HeaderName) -> &str {
        self.head.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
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
