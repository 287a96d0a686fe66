//! The value of `addr`.

use std::collections::HashSet;
use std::net::Ipv6Addr;

use super::Host;
use super::values::{Rule, number};

const MAX_DNS_NAME: usize = 253;

/// Reads a comma list of `host[:port]`.
pub(super) fn hosts(addr: &str, default_port: u16) -> Result<Vec<Host>, Rule> {
    if addr.contains('@') {
        return Err("must not hold credentials: give them as `username` and `password`".into());
    }
    let mut seen = HashSet::new();
    let read = |(entry, place): (&str, usize)| {
        let host = host(entry, default_port).map_err(|why| format!("entry {place} {why}"))?;
        if !seen.insert((host.name.to_ascii_lowercase(), host.port)) {
            return Err(format!("entry {place} is a duplicate of an earlier one"));
        }
        Ok(host)
    };
    addr.split(',').zip(1..).map(read).collect()
}

pub(super) fn host(entry: &str, default_port: u16) -> Result<Host, &'static str> {
    if entry.contains("://") {
        return Err("must be `host` or `host:port`, not a URL");
    } else if entry.contains('/') {
        return Err("must be `host` or `host:port`, not a URL; a path goes in `base_path`");
    }
    let (name, port) = match entry.rsplit_once(':') {
        Some((name, port)) if !entry.ends_with(']') => (name, Some(port)),
        _ => (entry, None),
    };
    let name = host_name(name)?;
    let port = port.map_or(Some(default_port), |port| number(port).ok().filter(|&port| port != 0));
    Ok(Host { name, port: port.ok_or("needs a port from 1 to 65535")? })
}

fn host_name(name: &str) -> Result<String, &'static str> {
    if let Some(inner) = name.strip_prefix('[').and_then(|name| name.strip_suffix(']')) {
        let address = inner.parse::<Ipv6Addr>().map_err(|_| "is not a valid IPv6 address")?;
        return Ok(address.to_string());
    }
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    match name {
        "" => Err("has an empty host"),
        _ if name.contains(':') => Err("has too many `:`; write IPv6 as `[::1]:9000`"),
        _ if name.len() > MAX_DNS_NAME => Err("has a host longer than 253 bytes"),
        _ if !name.chars().all(allowed) => {
            Err("may have only ASCII letters, digits, `-`, `.` and `_` in its host")
        }
        _ => Ok(name.to_owned()),
    }
}
