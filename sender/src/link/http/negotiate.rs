//! Asks a host which version of ILP it speaks, and whether it takes writes.
//!
//! A proxy may answer in its place, for a moment or for good. Such an answer says nothing about the
//! server, so it leaves a version that is known as it is, and otherwise leads only to a guess.

use qwp_protocol::ilp::MAX_VERSION;
use serde_json::Value as Json;

use super::request::WRITE_PATH;
use crate::link::dial::Dialer;
use crate::link::endpoint::{Endpoint, IlpVersion};
use crate::link::exchange::{Body, Exchange};
use crate::link::peer;
use crate::link::reply::Reply;
use crate::link::stream::Stream;
use crate::session::ConnectFailure;

/// A stream that is ready for a write, whether it has been used, and the version to write in.
pub(super) fn negotiate(
    dialer: &mut Dialer<'_>,
    endpoint: &Endpoint,
) -> Result<(Stream, bool, IlpVersion), ConnectFailure> {
    let mut stream = dialer.stream()?;
    let configured = dialer.settings.http.protocol_version.map(IlpVersion::Known);
    let earlier = endpoint.memory().ilp_version;
    let is_settled = match configured {
        Some(_) if dialer.settings.hosts.len() == 1 => true,
        _ => dialer.is_for_probes || std::mem::take(&mut endpoint.memory().skips_settings),
    };
    if let Some(version) = configured.or(earlier).filter(|_| is_settled) {
        return Ok((stream, false, version));
    }

    let mut is_used = false;
    let mut ask = |what, target: &str, body| -> Result<Reply, ConnectFailure> {
        let reply =
            dialer.ask(&mut stream, is_used, || Exchange::new(endpoint, target, body), what)?;
        is_used = reply.keeps_alive;
        if !reply.keeps_alive && matches!(reply.status(), 200 | 204 | 403..=405 | 429 | 503) {
            stream = dialer.stream()?;
        }
        Ok(reply)
    };
    let reply = ask("GET /settings failed", &endpoint.settings_target(), Body::None)?;
    let offered = match (reply.status(), reply.json()) {
        (200, Some(settings)) if is_questdbs(&settings) => {
            Some(offered_version(&settings, configured)?)
        }
        (200, Some(_)) | (404 | 405, _) => None,
        // A proxy may let only writes through. An empty one shows whether it does.
        (403, _) if earlier.is_none() => {
            let write =
                ask("POST /write failed", &endpoint.write_target(WRITE_PATH), Body::Whole(&[]))?;
            if matches!(write.status(), 401 | 403) {
                return Err(write.connect_failure(endpoint));
            }
            None
        }
        (403, _) => None,
        (421, _) => return Err(not_the_writer()),
        _ => return Err(reply.connect_failure(endpoint)),
    };
    let version = configured.or(offered).or(earlier).unwrap_or_else(|| {
        tracing::warn!(
            "{} answered GET {} with HTTP {}, so its version of ILP is not known, and new tables \
             get microseconds; set protocol_version, or base_path if it is served under a path",
            endpoint.host,
            endpoint.settings_target(),
            reply.status(),
        );
        IlpVersion::Guess
    });
    endpoint.memory().ilp_version = Some(version);
    Ok((stream, is_used, version))
}

/// Older servers give their settings with no `config` around them.
fn is_questdbs(settings: &Json) -> bool {
    settings["config"].is_object() || settings["release.version"].is_string()
}

fn offered_version(
    settings: &Json,
    configured: Option<IlpVersion>,
) -> Result<IlpVersion, ConnectFailure> {
    let config = &settings["config"];
    if config["accepting.writes"].as_array().is_some_and(|ways| !ways.contains(&"http".into())) {
        return Err(not_the_writer());
    }
    let Some(offered) = config["line.proto.support.versions"].as_array() else {
        return Ok(IlpVersion::Known(1));
    };
    let common = (1..=MAX_VERSION).rfind(|&version| offered.contains(&version.into()));
    let version = configured.or(common.map(IlpVersion::Known));
    version.ok_or_else(|| {
        peer(format_args!("it offers no ILP version from 1 to {MAX_VERSION}")).into()
    })
}

fn not_the_writer() -> ConnectFailure {
    let error = peer("it is not the writer: it does not accept writes over HTTP");
    ConnectFailure::WrongRole { is_catching_up: false, error }
}
