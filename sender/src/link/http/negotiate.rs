//! Asks a host which version of ILP it speaks, and whether it takes writes.

use qwp_protocol::ilp::MAX_VERSION;
use serde_json::Value as Json;

use super::exchange::{Body, Endpoint, Exchange};
use crate::link::dial::Dialer;
use crate::link::stream::Stream;
use crate::link::{network, peer};
use crate::session::ConnectFailure;

/// A stream that is ready for a write, and the version to write in.
pub(super) fn negotiate(
    dialer: &mut Dialer<'_>,
    endpoint: &Endpoint,
) -> Result<(Stream, u8), ConnectFailure> {
    let mut stream = dialer.stream()?;
    let configured = dialer.settings.http.protocol_version;
    if let Some(version) = configured.filter(|_| dialer.settings.hosts.len() == 1) {
        return Ok((stream, version));
    }

    let reply = Exchange::new(endpoint, "/settings", Body::None)
        .and_then(|mut exchange| dialer.retry(|| exchange.poll(&mut stream, &[])))
        .map_err(|cause| network("GET /settings failed", cause))?;
    let settings = match (reply.status(), reply.json()) {
        (200, Some(settings)) => settings,
        (404, _) => Json::Null,
        (401 | 403, _) => return Err(ConnectFailure::Terminal(reply.error(endpoint))),
        (421, _) => return Err(not_the_writer()),
        _ => return Err(reply.error(endpoint).into()),
    };
    let config = &settings["config"];
    if config["accepting.writes"].as_array().is_some_and(|ways| !ways.contains(&"http".into())) {
        return Err(not_the_writer());
    }
    let version = match (configured, config["line.proto.support.versions"].as_array()) {
        (Some(version), _) => version,
        (None, None) => 1,
        (None, Some(offered)) => {
            (1..=MAX_VERSION).rfind(|&version| offered.contains(&version.into())).ok_or_else(
                || peer(format_args!("it offers no ILP version from 1 to {MAX_VERSION}")),
            )?
        }
    };
    Ok((if reply.keeps_alive { stream } else { dialer.stream()? }, version))
}

fn not_the_writer() -> ConnectFailure {
    let error = peer("it is not the writer: it does not accept writes over HTTP");
    ConnectFailure::WrongRole { is_catching_up: false, error }
}
