//! An HTTP reply: to a write, an upgrade, a question about the settings, or a proxy's CONNECT.

use std::time::{Duration, SystemTime};

use secrecy::{ExposeSecret, SecretString};
use serde_json::Value as Json;
use ureq_proto::http::Response;

use crate::error::{Error, ErrorKind};

/// The most that is shown of a peer's text, in an error.
const MAX_TEXT_CHARS: usize = 500;
/// The longest that a peer can ask the sender to stay away.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

pub(super) struct Reply {
    pub head: Response<()>,
    pub body: Vec<u8>,
    /// Whether the body was too long to be read to its end.
    pub is_cut: bool,
    /// Whether the connection can take another request.
    pub keeps_alive: bool,
    /// What came behind it in the same read.
    pub rest: Vec<u8>,
}

impl Reply {
    pub fn status(&self) -> u16 {
        self.head.status().as_u16()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        Some(self.head.headers().get(name)?.to_str().unwrap_or_default().trim())
    }

    /// Whether the list in the headers called `name` holds `token`.
    pub fn lists(&self, name: &str, token: &str) -> bool {
        let lists = self.head.headers().get_all(name).iter().filter_map(|list| list.to_str().ok());
        lists.flat_map(|list| list.split(',')).any(|other| other.trim().eq_ignore_ascii_case(token))
    }

    pub fn json(&self) -> Option<Json> {
        serde_json::from_slice(&self.body).ok().filter(Json::is_object)
    }

    /// Whether it says that it is QuestDB's, which most proxies do not pass on.
    pub fn is_from_questdb(&self) -> bool {
        self.header("Server").is_some_and(|server| server.starts_with("questDB"))
    }

    /// Whether it says that there are too many requests for now. nginx says so with 503.
    pub fn is_busy(&self) -> bool {
        matches!(self.status(), 429 | 503)
    }

    pub fn retry_after(&self) -> Duration {
        parse_retry_after(self.header("Retry-After").unwrap_or_default())
    }

    /// The `message` of a body in JSON.
    pub fn message(&self) -> Option<String> {
        Some(self.json()?["message"].as_str()?.to_owned())
    }

    /// What its body says, in one line.
    pub fn text(&self) -> String {
        let text = String::from_utf8_lossy(&self.body);
        let is_page = self.header("Content-Type").is_some_and(|kind| kind.contains("html"))
            || text.trim_start().starts_with('<');
        let is_binary =
            |char: char| char == '\u{fffd}' || (char.is_control() && !char.is_whitespace());
        if let Some(message) = self.message() {
            message
        } else if is_page {
            let title = text.split_once("<title>").and_then(|(_, rest)| rest.split_once('<'));
            title.map_or("an HTML page".into(), |(title, _)| format!("the HTML page \"{title}\""))
        } else if text.contains(is_binary) {
            // It is compressed, say, although the request did not ask for that.
            format!("{} bytes that are not text", self.body.len())
        } else {
            text.split_whitespace().collect::<Vec<_>>().join(" ")
        }
    }

    /// The error for a 401 or a 403.
    pub fn not_allowed(&self) -> Error {
        // QuestDB has taken the credentials if it objects to the host's name or to one request.
        let is_about_credentials = self.status() == 401
            || !(self.body.starts_with(b"host name rejected") || self.questdb_error().is_some());
        let advice = if is_about_credentials {
            "; check the username and password, or the token"
        } else {
            ""
        };
        Error::new(
            ErrorKind::NotAllowed,
            format_args!("not authorized (HTTP {}){advice}", self.status()),
        )
    }

    /// Its body, if that has the form of QuestDB's errors. Gateways answer in JSON too.
    pub fn questdb_error(&self) -> Option<Json> {
        let has_id = |json: &Json| json["errorId"].is_string() || json["line"].is_u64();
        self.json().filter(|json| json["message"].is_string() && has_id(json))
    }
}

/// Adds a peer's `text` to an error. A proxy may quote the request back, with its `authorization`.
pub(super) fn quoting(error: Error, text: &str, authorization: Option<&SecretString>) -> Error {
    let secret = authorization.and_then(|header| header.expose_secret().split_once(' '));
    let text = secret.map_or(text.to_owned(), |(_, secret)| text.replace(secret, "***"));
    let (text, kind) = (text.trim(), error.kind());
    if text.is_empty() {
        return error;
    }
    error.restated(kind, |cause| format!("{cause}: {text:.MAX_TEXT_CHARS$}"))
}

/// The pause that a `Retry-After` header asks for, in seconds or with a date.
fn parse_retry_after(value: &str) -> Duration {
    let value = value.trim();
    let until = || httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok();
    let pause = value.parse().ok().map(Duration::from_secs).or_else(until);
    pause.unwrap_or_default().min(MAX_RETRY_AFTER)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_has_a_cap() {
        let seconds = |value: &str| parse_retry_after(value).as_secs_f64().round();
        let soon = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(30));
        assert!((20.0..=30.0).contains(&seconds(&soon)));
        assert_eq!(["3", " 7 ", "86400"].map(seconds), [3.0, 7.0, 60.0]);
        assert_eq!(["", "-1", "soon", "Sun, 06 Nov 1994 08:49:37 GMT"].map(seconds), [0.0; 4]);
    }
}
