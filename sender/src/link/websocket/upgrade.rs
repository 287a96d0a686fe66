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
use crate::link::head::{Head, is_busy, retry_after};
use crate::link::stream::Stream;
use crate::link::{not_allowed, peer};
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
    let mut stream = dialer.stream()?;
    if !dialer.is_for_probes && !std::mem::take(&mut endpoint.memory().was_busy) {
        stream = check_release(dialer, &endpoint, stream)?;
    }
    loop {
        let key = generate_key();
        let request = request(dialer, &endpoint, &key);
        let head = dialer.ask(&mut stream, &request, "the upgrade failed")?;
        endpoint.memory().was_busy = is_busy(head.status);
        let is_from_questdb = head.header("Server").is_some_and(|it| it.starts_with("questDB"));
        if head.status != 404 || !is_from_questdb || !endpoint.try_root() {
            let cap = check(&head, &key, dialer.settings.link.durable_ack)?;
            let limits = Limits { cap, commit_rows: commit_rows(&head, &dialer.settings.link) };
            return Ok(Upgraded { stream, early_bytes: head.rest, limits });
        }
        stream = dialer.stream()?;
    }
}

/// Refuses QuestDB 9.4, which takes the upgrade but acks deferred rows that it has not committed.
/// Only its settings tell it from 10. Returns a stream that is ready for the upgrade.
fn check_release(
    dialer: &mut Dialer<'_>,
    endpoint: &Endpoint,
    mut stream: Stream,
) -> Result<Stream, ConnectFailure> {
    // A host that does not answer this must leave time for the upgrade.
    let now = Instant::now();
    let deadline = now + dialer.deadline.saturating_duration_since(now) / 3;
    let reply = Exchange::new(endpoint, &endpoint.settings_target(), Body::None).and_then(
        |mut exchange| dialer.reactor.retry(deadline, || exchange.poll(&mut stream, &[])),
    );
    let Ok(reply) = reply else { return dialer.stream() };

    let settings = reply.json().unwrap_or_default();
    let release = settings["config"]["release.version"].as_str().unwrap_or_default();
    // The releases of QuestDB Enterprise have lower numbers of their own.
    if release.starts_with("9.") {
        let cause =
            format_args!("it is QuestDB {release:.20}, and QWP needs QuestDB 10; {USE_HTTP}");
        return Err(peer(cause).into());
    }
    if reply.keeps_alive { Ok(stream) } else { dialer.stream() }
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
fn commit_rows(head: &Head, settings: &LinkSettings) -> u64 {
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

/// Returns the size cap, if the response accepts the upgrade.
fn check(head: &Head, key: &str, durable_ack: DurableAck) -> Result<usize, ConnectFailure> {
    let header = |name| head.header(name);
    match (head.status, header("X-QuestDB-Role")) {
        (101, _) => {}
        (status @ (401 | 403), _) => return Err(ConnectFailure::Denied(not_allowed(status))),
        (421, Some(role)) => {
            let error = peer(format_args!("it is not the writer (HTTP 421, role {role})"));
            return Err(ConnectFailure::WrongRole {
                is_catching_up: role.eq_ignore_ascii_case("PRIMARY_CATCHUP"),
                error,
            });
        }
        (404, _) => {
            let cause = format_args!(
                "it does not speak QWP (HTTP 404), which needs QuestDB 10; {USE_HTTP}, and for one \
                 under a path set base_path"
            );
            return Err(peer(cause).into());
        }
        (status, _) => {
            let error = peer(format_args!("it answered the upgrade with HTTP {status}"));
            return Err(ConnectFailure::TurnedAway(error, retry_after(header("Retry-After"))));
        }
    }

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
            "it speaks QWP version {version}, and this client only {VERSION}"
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
        _ => {
            Err(peer(format_args!("its X-QWP-Max-Batch-Size, {cap:?}, is not a usable size"))
                .into())
        }
    }
}
