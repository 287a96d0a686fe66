//! Reads `scheme::key=value;…` into a builder.

use std::cmp::Reverse;
use std::collections::HashSet;

use strsim::osa_distance;

use super::hosts::hosts;
use super::keys::{self, IGNORED, KEYS};
use super::scheme::WS;
use super::{Builder, Scheme, fault};
use crate::error::Error;

/// Longer than any key, so longer text is no misspelling of one.
const MAX_KEY_LEN: usize = 64;

/// The text between two separators, with `;;` unescaped.
struct Entry(String);

impl Entry {
    fn pair(&self) -> Option<(&str, &str)> {
        self.0.split_once('=')
    }

    fn unknown_key(&self) -> Option<&str> {
        self.pair().map(|(key, _)| key).filter(|key| !is_known(key))
    }

    /// Whether the `;` that ended this entry may have been meant as part of a secret.
    fn may_spill_secret(&self) -> bool {
        match self.pair() {
            Some(("addr", addr)) => hosts(addr, 1).is_err(),
            Some((key, _)) => ["user", "pass", "token", "auth", "proxy", "azure"]
                .iter()
                .any(|word| key.contains(word)),
            None => true,
        }
    }
}

pub(super) fn connect_string(conf: &str) -> Result<Builder, Error> {
    // An editor or a secrets file may add a byte order mark and a line end. A value may end in a space.
    let conf = conf.trim_start_matches('\u{feff}').trim_start();
    let conf = if conf.trim_end().ends_with(';') {
        conf.trim_end()
    } else {
        conf.trim_end_matches(['\r', '\n'])
    };
    let (scheme, body) =
        conf.split_once("::").filter(|(scheme, _)| is_word(scheme)).ok_or_else(|| {
            fault(
                "a connect string starts with a scheme and `::`, as in `ws::addr=localhost:9000;`",
            )
        })?;
    read(Scheme::named(scheme), entries(body))
}

/// Reads the keys of a table in a config file. A value is `None` if it is neither text, nor a
/// number, nor a boolean.
#[cfg(feature = "serde")]
pub(super) fn table(
    scheme: Option<&str>,
    pairs: Vec<(String, Option<String>)>,
) -> Result<Builder, Error> {
    let missing = || fault("`scheme` is missing: add one such as `ws`");
    let mut entries = Vec::new();
    for (key, value) in pairs {
        if value.is_none() && keys::names().any(|name| name == key) {
            return Err(fault(format_args!("`{key}` must be text, a number or a boolean")));
        }
        entries.push(Entry(format!("{key}={}", value.unwrap_or_default())));
    }
    // A value here never spills into the next key, so each of those can be named.
    entries.chunks(1).try_for_each(|entry| {
        check_spelling(entry, true).map_err(|error| {
            let kind = error.kind();
            error.restated(kind, |it| {
                if it.starts_with("entry") {
                    "the table has an unknown key".into()
                } else {
                    it.into()
                }
            })
        })
    })?;
    read(scheme.ok_or_else(missing).and_then(Scheme::named), entries)
}

fn read(scheme: Result<Scheme, Error>, entries: Vec<Entry>) -> Result<Builder, Error> {
    // A misspelt key explains most other faults, so it is reported first.
    check_spelling(&entries, scheme.is_ok())?;

    let mut builder = Builder::blank(scheme?);
    let mut seen = HashSet::new();
    for (entry, place) in entries.iter().zip(1..) {
        let (name, value) = entry.pair().ok_or_else(|| not_a_pair(entry, place))?;
        if let Some((family, advice)) = keys::refusal(name) {
            // The ending is the user's text, which may be a piece of a secret.
            let is_plain = name.len() <= MAX_KEY_LEN && reads_as_key(name);
            let name = if is_plain { name } else { family };
            return Err(fault(format_args!("`{name}` is not supported: {advice}")));
        }
        if value.contains(char::is_control) {
            return Err(fault(format_args!("`{name}` must not hold a control character")));
        }
        let key = KEYS.iter().find(|key| key.name == name || key.alias == Some(name));
        let main_name = key.map_or(name, |key| key.name);
        if !seen.insert(main_name) && name != "addr" {
            return Err(fault(format_args!("`{main_name}` is given twice")));
        }
        builder.scheme.check_takes(name, key.map_or(WS, |key| key.schemes))?;
        match (key, &mut builder.given.addr) {
            (_, Some(earlier)) if name == "addr" => earlier.extend([",", value]),
            (Some(key), _) => {
                builder = (key.set)(builder, value)
                    .map_err(|rule| fault(format_args!("`{name}` {rule}")))?;
            }
            (None, _) => debug_assert!(IGNORED.contains(&name)),
        }
    }
    builder.check_given().map(|()| builder)
}

fn entries(body: &str) -> Vec<Entry> {
    let mut entries = Vec::new();
    let mut chars = body.chars().peekable();
    while chars.peek().is_some() {
        let unescaped = std::iter::from_fn(|| match chars.next()? {
            ';' => chars.next_if_eq(&';'),
            other => Some(other),
        });
        entries.push(Entry(unescaped.collect()));
    }
    entries
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn is_known(key: &str) -> bool {
    keys::names().any(|name| name == key) || keys::refusal(key).is_some()
}

fn not_a_pair(Entry(text): &Entry, place: usize) -> Error {
    match text.trim() {
        "" => fault(format_args!("entry {place} of the connect string is blank")),
        key if keys::names().any(|name| name == key) => {
            fault(format_args!("`{key}` lacks its `=` and a value"))
        }
        _ => unprintable(place, "is not `key=value`"),
    }
}

fn unprintable(place: usize, problem: &str) -> Error {
    fault(format_args!(
        "entry {place} of the connect string {problem} (not shown, as it may be part of a \
         secret; write a `;` inside a value as `;;`)"
    ))
}

/// Refuses the first unknown key, and names it unless it may be a piece of a secret.
fn check_spelling(entries: &[Entry], scheme_is_known: bool) -> Result<(), Error> {
    let mut unknown = entries.iter().enumerate().filter_map(|(i, it)| Some((i, it.unknown_key()?)));
    let Some((index, key)) = unknown.next() else { return Ok(()) };
    let withheld = || unprintable(index + 1, "has an unknown key");
    if key.len() > MAX_KEY_LEN {
        return Err(withheld());
    }

    let lowercase = key.to_ascii_lowercase();
    let scored = keys::names().map(|name| (name, osa_distance(&lowercase, name)));
    // Of equally near names the longest differs least: `passwd` means `password`, not `pass`.
    let nearest = scored.min_by_key(|&(name, edits)| (edits, Reverse(name.len())));
    let (nearest, edits) = nearest.ok_or_else(withheld)?;
    let is_typo = edits <= (key.len() / 3).min(2);

    let follows_secret = entries[..index].last().map_or(!scheme_is_known, Entry::may_spill_secret);
    // As in `addr=user:123;abc=d@host`.
    let precedes_host = entries[index..]
        .iter()
        .any(|entry| entry.0.contains('@') && entry.pair().is_none_or(|(key, _)| !is_known(key)));
    if is_typo || (reads_as_key(key) && !follows_secret && !precedes_host) {
        return Err(fault(format_args!("unknown key `{key}`; did you mean `{nearest}`?")));
    }
    Err(withheld())
}

/// False for a credential that lost its `=`, such as the `tokenabc` of `tokenabc==`.
fn reads_as_key(text: &str) -> bool {
    let starts_like =
        |word: &str| text.get(..word.len()).is_some_and(|it| osa_distance(it, word) < 2);
    text.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
        && !text.is_empty()
        && !["pass", "token"].into_iter().any(starts_like)
}
