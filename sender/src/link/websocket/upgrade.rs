//! The HTTP exchange that opens a WebSocket. It is ours, not tungstenite's, which logs the request
//! with its credentials and cannot be given a deadline.

use std::io::{self, Read};

use qwp_protocol::limits::{ASSUMED_MESSAGE_LEN, MAX_MESSAGE_LEN, VERSION};
use secrecy::{ExposeSecret, SecretString};
use tungstenite::handshake::client::generate_key;
use tungstenite::handshake::derive_accept_key;

use crate::error::{Error, ErrorKind};
use crate::link::dial::Dialer;
use crate::link::stream::Stream;
use crate::link::{network, not_allowed, peer};
use crate::session::ConnectFailure;

const MAX_RESPONSE_LEN: usize = 32 << 10;
const MAX_HEADERS: usize = 100;
/// No row, and not even a symbol's definition, would fit a cap below this.
const MIN_CAP: usize = 32;

/// A stream that now speaks WebSocket.
pub(super) struct Upgraded {
    pub stream: Stream,
    /// What came behind the response in the same read.
    pub early_bytes: Vec<u8>,
    pub cap: usize,
}

pub(super) fn upgrade(dialer: &mut Dialer<'_>) -> Result<Upgraded, ConnectFailure> {
    let failed = |cause| network("the upgrade failed", cause);
    let (key, authorization) = (generate_key(), dialer.authorization()?);
    let request = request(dialer, &key, authorization);
    let mut stream = dialer.stream()?;
    dialer.write_all(&mut stream, request.expose_secret().as_bytes()).map_err(failed)?;

    let (mut received, mut chunk) = (Vec::new(), [0; 4096]);
    while received.len() < MAX_RESPONSE_LEN {
        match dialer.retry(|| stream.read(&mut chunk)).map_err(failed)? {
            0 => return Err(failed(io::Error::other("the server closed the connection")).into()),
            len => received.extend_from_slice(&chunk[..len]),
        }
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut response = httparse::Response::new(&mut headers);
        let parsed =
            response.parse(&received).map_err(|cause| network("the answer is not HTTP", cause))?;
        if let httparse::Status::Complete(len) = parsed {
            let cap = check(&response, &key, dialer.settings.link.durable_ack)?;
            return Ok(Upgraded { stream, early_bytes: received.split_off(len), cap });
        }
    }
    Err(peer(format_args!("the upgrade response is longer than {MAX_RESPONSE_LEN} bytes")).into())
}

fn request(dialer: &Dialer<'_>, key: &str, authorization: Option<SecretString>) -> SecretString {
    let (host, client) = (dialer.host, concat!("qwp-sender/", env!("CARGO_PKG_VERSION")));
    let mut request = format!(
        "GET /write/v4 HTTP/1.1\r\nHost: {host}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
         Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {key}\r\n\
         X-QWP-Max-Version: {VERSION}\r\nX-QWP-Client-Id: {client}\r\n"
    );
    if dialer.settings.link.durable_ack {
        request += "X-QWP-Request-Durable-Ack: true\r\n";
    }
    if let Some(authorization) = authorization {
        request.extend(["Authorization: ", authorization.expose_secret(), "\r\n"]);
    }
    (request + "\r\n").into()
}

/// Returns the size cap, if the response accepts the upgrade.
fn check(
    response: &httparse::Response<'_, '_>,
    key: &str,
    wants_durable_ack: bool,
) -> Result<usize, ConnectFailure> {
    let header = |name: &str| {
        let header =
            response.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
        Some(String::from_utf8_lossy(header.value).trim().chars().take(100).collect::<String>())
    };
    match (response.code.unwrap_or(0), header("X-QuestDB-Role")) {
        (101, _) => {}
        (status @ (401 | 403), _) => return Err(ConnectFailure::Terminal(not_allowed(status))),
        (421, Some(role)) => {
            let error = peer(format_args!("it is not the writer (HTTP 421, role {role})"));
            return Err(ConnectFailure::WrongRole {
                is_catching_up: role.eq_ignore_ascii_case("PRIMARY_CATCHUP"),
                error,
            });
        }
        (404, _) => {
            let advice = "it does not speak QWP (HTTP 404), which needs QuestDB 10; for an \
                          older server use http:: or https::";
            return Err(peer(advice).into());
        }
        (status, _) => {
            return Err(peer(format_args!("it answered the upgrade with HTTP {status}")).into());
        }
    }

    if header("Sec-WebSocket-Accept") != Some(derive_accept_key(key.as_bytes())) {
        return Err(peer("its upgrade response has the wrong Sec-WebSocket-Accept").into());
    }
    if let Some(version) = header("X-QWP-Version").filter(|version| version.parse() != Ok(VERSION))
    {
        return Err(peer(format_args!(
            "it speaks QWP version {version}, and this client only {VERSION}"
        ))
        .into());
    }
    if wants_durable_ack
        && !header("X-QWP-Durable-Ack").is_some_and(|it| it.eq_ignore_ascii_case("enabled"))
    {
        let cause = "it does not offer durable acks, which request_durable_ack=on asks for";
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
