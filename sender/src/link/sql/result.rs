//! What the reply to a statement says.

use std::collections::HashMap;

use serde_json::value::RawValue;

use crate::error::{Error, ErrorKind};
use crate::link::endpoint::Endpoint;
use crate::link::exchange::MAX_REPLY_LEN;
use crate::link::peer;
use crate::link::reply::{Reply, quoting};
use crate::session::SqlFailure;

/// Each value is as the server spells it, or `None` for null.
pub(crate) type Rows = Vec<Vec<Option<String>>>;

/// Its values stay text, since to parse a number could change its digits.
type Object = HashMap<String, Box<RawValue>>;

pub(super) fn read(reply: &Reply, endpoint: &Endpoint) -> Result<Option<Rows>, SqlFailure> {
    let status = reply.status();
    if status == 200 && reply.is_cut {
        let cause = format_args!("the result takes more than {MAX_REPLY_LEN} bytes; add a LIMIT");
        return Err(SqlFailure::Refused(Error::new(ErrorKind::Sql, cause)));
    }
    let body = String::from_utf8_lossy(&reply.body);
    let object = serde_json::from_str(&body).or_else(|_| serde_json::from_str(&mended(&body)));
    let object: Object = object.unwrap_or_default();
    let field = |name: &str| object.get(name).and_then(|value| text_of(value));
    let quote = |error, words: &str| quoting(error, words, endpoint.authorization.as_ref());

    if let Some(words) = field("error").filter(|_| object.contains_key("query")) {
        let position = field("position").map(|at| format!(" at position {at}")).unwrap_or_default();
        let kind =
            if status == 403 || is_denial(&words) { ErrorKind::NotAllowed } else { ErrorKind::Sql };
        let error = Error::new(kind, format_args!("the server refused the statement{position}"));
        let failure = if status < 500 { SqlFailure::Refused } else { SqlFailure::Broken };
        return Err(failure(quote(error, &words)));
    } else if status == 200 && (object.contains_key("ddl") || object.contains_key("dml")) {
        return Ok(None);
    } else if let Some(rows) =
        object.get("dataset").filter(|_| status == 200).and_then(|rows| rows_of(rows))
    {
        return Ok(Some(rows));
    }
    let error = quote(peer(format_args!("GET /exec got HTTP {status}")), &reply.text());
    Err(match status {
        _ if reply.is_busy() => SqlFailure::Blocked(error, reply.retry_after()),
        500.. => SqlFailure::Broken(error),
        _ => SqlFailure::Blocked(
            error.restated(ErrorKind::NotAllowed, str::to_owned),
            reply.retry_after(),
        ),
    })
}

fn is_denial(words: &str) -> bool {
    words.contains("permission denied") || words.starts_with("Access denied")
}

fn rows_of(dataset: &RawValue) -> Option<Rows> {
    let rows: Vec<Vec<&RawValue>> = serde_json::from_str(dataset.get()).ok()?;
    Some(rows.into_iter().map(|row| row.into_iter().map(text_of).collect()).collect())
}

fn text_of(value: &RawValue) -> Option<String> {
    serde_json::from_str(value.get()).unwrap_or_else(|_| Some(value.get().to_owned()))
}

/// QuestDB does not escape a NUL in a text, nor anything in a CHAR.
fn mended(json: &str) -> String {
    let (mut mended, mut rest, mut is_in_text) = (String::new(), json.trim(), false);
    while let Some(char) = rest.chars().next() {
        let is_char =
            !is_in_text && matches!(rest.as_bytes(), [b'"', b'"' | b'\\', b'"', b',' | b']', ..]);
        let len = match char {
            _ if is_char => 3,
            '\\' => rest.ceil_char_boundary(2),
            _ => char.len_utf8(),
        };
        match char {
            _ if is_char => mended.extend(["\"\\", &rest[1..3]]),
            ..' ' if is_in_text => mended += &format!("\\u{:04x}", u32::from(char)),
            _ => mended += &rest[..len],
        }
        is_in_text ^= char == '"' && !is_char;
        rest = &rest[len..];
    }
    mended
}
