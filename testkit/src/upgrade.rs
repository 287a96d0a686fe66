//! The WebSocket handshake.

use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use qwp_protocol::Tier;
use qwp_protocol::limits::VERSION;
use serde_json::json;
use tungstenite::handshake::derive_accept_key;

use crate::fault::{Event, Fault};
use crate::link::Link;
use crate::request::Request;
use crate::settings::Settings;
use crate::{http, sql};

/// An upgrade that is granted but not yet answered.
pub(crate) struct Upgrade {
    pub response: Vec<u8>,
    pub max_message_len: usize,
    /// The tiers that are granted. The last one confirms rows.
    pub durable_acks: &'static [Tier],
    /// A fault to play right after the response.
    pub fault: Option<Fault>,
}

pub(crate) fn accept(link: &mut Link<'_>, settings: &Settings) -> io::Result<Upgrade> {
    let mut request = sql::next_other_request(link)?;
    // A client asks this before each upgrade, so it is no request of a test's interest.
    while request.target().0 == "/settings" {
        let config =
            json!({ "release.version": settings.release, "release.type": settings.release_type });
        let body = json!({ "config": config }).to_string();
        link.write(&http::response(200, http::JSON, &body))?;
        request = sql::next_other_request(link)?;
    }
    link.shared.record_request(&request);
    let fault = link.fault_at(Event::Connect).map(|(fault, _)| fault);
    http::play(link, fault.as_ref())?;
    if !matches!(request.target().0, "/write/v4" | "/api/v4/write") {
        return http::decline(link, 404);
    }
    if !request.is_authorized(settings) {
        return http::decline(link, 401);
    }
    let key = check(&request).or_else(|(status, why)| http::reject(link, status, why))?;

    let Settings { max_message_len, max_uncommitted_rows: row_cap, .. } = *settings;
    let (durable_acks, grant) = grant(&request, settings.durable_acks).unzip();
    let headers = format!(
        "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: {}\r\n\
         X-QWP-Version: {VERSION}\r\nX-QWP-Max-Batch-Size: {max_message_len}\r\n{}{}",
        derive_accept_key(key.as_bytes()),
        row_cap.map(|rows| format!("X-QWP-Max-Uncommitted-Rows: {rows}\r\n")).unwrap_or_default(),
        grant.map(|word| format!("X-QWP-Durable-Ack: {word}\r\n")).unwrap_or_default(),
    );
    Ok(Upgrade {
        response: http::response(101, &headers, ""),
        max_message_len,
        durable_acks: durable_acks.unwrap_or_default(),
        fault,
    })
}

/// The tiers of durable acks that are asked for and the word that grants them, if all are offered.
fn grant(request: &Request, offered: &[Tier]) -> Option<(&'static [Tier], &'static str)> {
    let asks = |word| request.lists("X-QWP-Request-Durable-Ack", word);
    let (tiers, word): (&[_], _) = match (asks("local"), asks("replicated")) {
        (true, true) => (&[Tier::Local, Tier::Replicated], "local,replicated"),
        (true, false) => (&[Tier::Local], "local"),
        (false, true) => (&[Tier::Replicated], "replicated"),
        (false, false) if asks("true") => (&[Tier::Replicated], "enabled"),
        (false, false) => return None,
    };
    tiers.iter().all(|tier| offered.contains(tier)).then_some((tiers, word))
}

/// The request's key, or the status and the reason to reject it with.
fn check(request: &Request) -> Result<&str, (u16, &'static str)> {
    let key = request.header("Sec-WebSocket-Key").unwrap_or_default();
    let max_version = request.header("X-QWP-Max-Version").map_or(Ok(1), str::parse::<u32>);
    if request.method != "GET"
        || !request.lists("Upgrade", "websocket")
        || !request.lists("Connection", "upgrade")
    {
        Err((400, "the request is not a WebSocket upgrade"))
    } else if request.header("Origin").is_some() {
        Err((400, "the upgrade has an Origin header"))
    } else if request.header("Sec-WebSocket-Version") != Some("13") {
        Err((426, "the WebSocket version is not 13"))
    } else if !BASE64_STANDARD.decode(key).is_ok_and(|key| key.len() == 16) {
        Err((400, "the WebSocket key is not 16 bytes in base64"))
    } else if !max_version.is_ok_and(|version| version >= VERSION.into()) {
        Err((400, "X-QWP-Max-Version is not a number from 1 up"))
    } else {
        Ok(key)
    }
}
