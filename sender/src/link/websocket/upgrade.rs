//! The HTTP exchange that opens a WebSocket. It is ours, not tungstenite's, which logs the request
//! with its credentials and cannot be given a deadline.

use std::time::Instant;

use qwp_protocol::limits::{
    ASSUMED_MESSAGE_LEN, ASSUMED_UNCOMMITTED_ROWS, MAX_MESSAGE_LEN, VERSION,
};
use secrecy::{ExposeSecret, SecretString};
use tungstenite::handshake::client::generate_key;
use tungstenite::handshake::derive_accept_key;

use crate::config::{DurableAck, LinkSettings};
use crate::error::{Error, ErrorKind};
use crate::link::dial::Dialer;
use crate::link::endpoint::Endpoint;
use crate::link::exchange::{Body, Exchange};
use crate::link::peer;
use crate::link::reply::{Reply, quoting};
use crate::link::stream::Stream;
use crate::session::ConnectFailure;

const USE_HTTP: &str = "for an older server use http:: or https::";
/// No row, and not even a symbol's definition, would fit a cap below this.
const MIN_CAP: usize = 32;

/// What a server allows a connection. See [`Connection`](crate::session::Connection).
#[derive(Debug, Clone, Copy)]
pub(super) struct Limits {
    pub cap: usize,
    pub commit_rows: u64,
}

/// A stream that now speaks WebSocket.
pub(super) struct Upgraded {
    pub stream: Stream,
    /// What came behind the response in the same read.
    pub early_bytes: Vec<u8>,
    pub limits: Limits,
}

pub(super) fn upgrade(dialer: &mut Dialer<'_>) -> Result<Upgraded, ConnectFailure> {
    let endpoint = dialer.endpoint()?;
    let mut used = None;
    if !dialer.is_for_probes && !std::mem::take(&mut endpoint.memory().skips_settings) {
        used = check_release(dialer, &endpoint)?;
    }
    loop {
        let (is_used, key) = (used.is_some(), generate_key());
        let mut stream = used.take().map_or_else(|| dialer.stream(), Ok)?;
        let request = request(dialer, &endpoint, &key);
        let reply = dialer.ask(
            &mut stream,
            is_used,
            || Exchange::of_head(&request),
            "the upgrade failed",
        )?;
        endpoint.memory().skips_settings = reply.is_busy();
        if reply.status() == 101 {
            let cap = check(&reply, &key, dialer.settings.link.durable_ack)?;
            let limits = Limits { cap, commit_rows: commit_rows(&reply, &dialer.settings.link) };
            return Ok(Upgraded { stream, early_bytes: reply.rest, limits });
        } else if reply.status() != 404 || !reply.is_from_questdb() || !endpoint.try_root() {
            return Err(refusal(&reply, &endpoint));
        }
    }
}

/// Refuses QuestDB 9.4, which takes the upgrade but acks deferred rows that it has not committed.
/// Only its settings tell it from 10. Returns its stream, if that can take the upgrade.
fn check_release(
    dialer: &mut Dialer<'_>,
    endpoint: &Endpoint,
) -> Result<Option<Stream>, ConnectFailure> {
    let mut stream = dialer.stream()?;
    // A host that does not answer this must leave time for the upgrade.
    let now = Instant::now();
    let deadline = now + dialer.deadline.saturating_duration_since(now) / 3;
    let reply = Exchange::new(endpoint, &endpoint.settings_target(), Body::None).and_then(
        |mut exchange| dialer.reactor.retry(deadline, || exchange.poll(&mut stream, &[])),
    );
    let Ok(reply) = reply else { return Ok(None) };

    let config = &reply.json().unwrap_or_default()["config"];
    let release = config["release.version"].as_str().unwrap_or_default();
    // Enterprise has numbers of its own.
    let (name, first) =
        if config["release.type"] == "EE" { ("QuestDB Enterprise", 4) } else { ("QuestDB", 10) };
    let major = release.split('.').next().and_then(|major| major.parse::<u32>().ok());
    // A lower number without a type is one of Enterprise's, or a server that has no QWP at all.
    if major.is_some_and(|major| major < first && (first == 4 || major == 9)) {
        let cause =
            format_args!("it is {name} {release:.20}, and QWP needs {name} {first}; {USE_HTTP}");
        return Err(peer(cause).into());
    }
    Ok(reply.keeps_alive.then_some(stream))
}

fn request(dialer: &Dialer<'_>, endpoint: &Endpoint, key: &str) -> SecretString {
    let (host, client) = (&endpoint.host, concat!("qwp-sender/", env!("CARGO_PKG_VERSION")));
    let target = endpoint.write_target("/write/v4");
    let mut request = format!(
        "GET {target} HTTP/1.1\r\nHost: {host}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
         Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {key}\r\n\
         X-QWP-Max-Version: {VERSION}\r\nX-QWP-Client-Id: {client}\r\n"
    );
    if let Some((asked, _)) = tier_words(dialer.settings.link.durable_ack) {
        request.extend(["X-QWP-Request-Durable-Ack: ", asked, "\r\n"]);
    }
    if let Some(authorization) = &endpoint.authorization {
        request.extend(["Authorization: ", authorization.expose_secret(), "\r\n"]);
    }
    (request + "\r\n").into()
}

/// The server commits a table as soon as it reaches its cap, so a commit must stay one row below.
fn commit_rows(head: &Reply, settings: &LinkSettings) -> u64 {
    let header = head.header("X-QWP-Max-Uncommitted-Rows").and_then(|rows| rows.parse().ok());
    let caps = header.filter(|&rows| rows > 1).into_iter().chain(settings.max_uncommitted_rows);
    caps.min().unwrap_or(ASSUMED_UNCOMMITTED_ROWS) - 1
}

/// How to ask for durable acks, and what they are called.
fn tier_words(durable_ack: DurableAck) -> Option<(&'static str, &'static str)> {
    match durable_ack {
        DurableAck::Off => None,
        DurableAck::Local => Some(("local", "local")),
        // Servers from before there were tiers know only this word.
        DurableAck::Replicated => Some(("true", "replicated")),
        DurableAck::LocalAndReplicated => Some(("local,replicated", "local,replicated")),
    }
}

fn refusal(reply: &Reply, endpoint: &Endpoint) -> ConnectFailure {
    let quoted = |error| quoting(error, &reply.text(), endpoint.authorization.as_ref());
    match (reply.status(), reply.header("X-QuestDB-Role")) {
        (401 | 403, _) => ConnectFailure::Denied(quoted(reply.not_allowed())),
        (421, Some(role)) => ConnectFailure::WrongRole {
            is_catching_up: role.eq_ignore_ascii_case("PRIMARY_CATCHUP"),
            error: quoted(peer(format_args!("it is not the writer (HTTP 421, role {role:.100})"))),
        },
        (404, _) => {
            let error = quoted(peer("it does not speak QWP (HTTP 404)"));
            let advise = |cause: &str| {
                format!(
                    "{cause}; QWP needs QuestDB 10, so {USE_HTTP}, and for one under a path set base_path"
                )
            };
            error.restated(ErrorKind::Connection, advise).into()
        }
        (status, _) => {
            let error = quoted(peer(format_args!("it answered the upgrade with HTTP {status}")));
            ConnectFailure::TurnedAway(error, reply.retry_after())
        }
    }
}

/// Returns the size cap, if the switch of protocols is the one that was asked for.
fn check(head: &Reply, key: &str, durable_ack: DurableAck) -> Result<usize, ConnectFailure> {
    let header = |name| head.header(name);
    let faults = [
        (
            header("Sec-WebSocket-Accept") != Some(&derive_accept_key(key.as_bytes())),
            "has the wrong Sec-WebSocket-Accept",
        ),
        (!head.lists("Upgrade", "websocket"), "lacks `Upgrade: websocket`"),
        (!head.lists("Connection", "upgrade"), "lacks `Connection: Upgrade`"),
        (
            header("Sec-WebSocket-Extensions").is_some_and(|it| !it.is_empty()),
            "has an extension that was not asked for",
        ),
        (
            header("Sec-WebSocket-Protocol").is_some_and(|it| !it.is_empty()),
            "has a subprotocol that was not asked for",
        ),
    ];
    if let Some((_, fault)) = faults.into_iter().find(|(is_found, _)| *is_found) {
        return Err(peer(format_args!("its upgrade response {fault}")).into());
    }
    if let Some(version) = header("X-QWP-Version").filter(|version| version.parse() != Ok(VERSION))
    {
        return Err(peer(format_args!(
            "it speaks QWP version {version:.100}, and this client only {VERSION}"
        ))
        .into());
    }
    let granted = |word| head.lists("X-QWP-Durable-Ack", word);
    let is_granted = |tier| granted(tier) || (tier == "replicated" && granted("enabled"));
    if let Some((_, tiers)) = tier_words(durable_ack)
        && !tiers.split(',').all(is_granted)
    {
        let cause = format_args!(
            "it does not offer durable acks of the tier `{tiers}`, which request_durable_ack asks for"
        );
        return Err(ConnectFailure::Terminal(Error::new(ErrorKind::NotAllowed, cause)));
    }
    let Some(cap) = header("X-QWP-Max-Batch-Size") else { return Ok(ASSUMED_MESSAGE_LEN) };
    match cap.parse::<u64>() {
        Ok(cap) if cap >= MIN_CAP as u64 => Ok(cap.min(MAX_MESSAGE_LEN as u64) as usize),
        _ => Err(peer(format_args!(
            "its X-QWP-Max-Batch-Size, \"{cap:.100}\", is not a usable size"
        ))
        .into()),
    }
}
