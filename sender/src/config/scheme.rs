//! The part of a connect string before `::`.

use std::fmt;

use super::{Transport, fault};
use crate::error::Error;

/// How rows travel to the server.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scheme {
    /// QWP over WebSocket, for QuestDB 10 and later.
    Ws,
    /// QWP over WebSocket and TLS. Needs the `tls` feature.
    Wss,
    /// QWP datagrams, which the server never acknowledges.
    Udp,
    /// ILP over HTTP, which older servers take too. Needs the `http` feature.
    Http,
    /// ILP over HTTP and TLS. Needs the `http` and `tls` features.
    Https,
}

pub(super) const ALL: &[Scheme] =
    &[Scheme::Ws, Scheme::Wss, Scheme::Udp, Scheme::Http, Scheme::Https];
pub(super) const ACKED: &[Scheme] = &[Scheme::Ws, Scheme::Wss, Scheme::Http, Scheme::Https];
pub(super) const WS: &[Scheme] = &[Scheme::Ws, Scheme::Wss];
pub(super) const UDP: &[Scheme] = &[Scheme::Udp];
pub(super) const HTTP: &[Scheme] = &[Scheme::Http, Scheme::Https];
pub(super) const TLS: &[Scheme] = &[Scheme::Wss, Scheme::Https];

impl Scheme {
    pub(super) fn named(name: &str) -> Result<Self, Error> {
        let is = |other: &str| name.eq_ignore_ascii_case(other);
        if let Some(tcp) = ["tcp", "tcps"].into_iter().find(|tcp| is(tcp)) {
            return Err(fault(format_args!(
                "`{tcp}::` (ILP over TCP) is not supported: use `ws::` or `wss::` with QuestDB 10 \
                 or later, or else `http::` or `https::`, on the HTTP port (9000 by default)"
            )));
        }
        let older = [("qwpws", Self::Ws), ("qwpwss", Self::Wss)];
        let mut names = ALL.iter().map(|&scheme| (scheme.name(), scheme)).chain(older);
        let known = names.find(|(name, _)| is(name)).map(|(_, scheme)| scheme);
        known.ok_or_else(|| fault(format_args!("unknown scheme: use one of {}", list(ALL))))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Ws => "ws",
            Self::Wss => "wss",
            Self::Udp => "udp",
            Self::Http => "http",
            Self::Https => "https",
        }
    }

    pub(super) fn transport(self) -> Transport {
        match self {
            Self::Ws | Self::Wss => Transport::WebSocket,
            Self::Udp => Transport::Udp,
            Self::Http | Self::Https => Transport::Http,
        }
    }

    pub(super) fn default_port(self) -> u16 {
        if self == Self::Udp { 9007 } else { 9000 }
    }

    pub(super) fn check_built_in(self) -> Result<(), Error> {
        let features =
            [("http", HTTP, cfg!(feature = "http")), ("tls", TLS, cfg!(feature = "tls"))];
        match features.iter().find(|(_, schemes, built)| schemes.contains(&self) && !built) {
            Some((feature, ..)) => {
                Err(fault(format_args!("`{self}::` needs the `{feature}` feature of qwp-sender")))
            }
            None => Ok(()),
        }
    }

    /// Refuses a `key` that belongs to other `schemes`.
    pub(super) fn check_takes(self, key: &str, schemes: &[Scheme]) -> Result<(), Error> {
        if schemes.contains(&self) {
            return Ok(());
        }
        Err(fault(format_args!("`{key}` does not apply to `{self}::`, only to {}", list(schemes))))
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

fn list(schemes: &[Scheme]) -> String {
    schemes.iter().map(|scheme| format!("`{scheme}::`")).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use crate::config::Builder;

    #[test]
    fn a_scheme_works_only_with_its_feature() {
        let schemes =
            [("wss", "tls", cfg!(feature = "tls")), ("http", "http", cfg!(feature = "http"))];
        for (scheme, feature, built) in schemes {
            let fault = Builder::from_conf(&format!("{scheme}::addr=h")).err();
            let expected = format!("`{scheme}::` needs the `{feature}` feature of qwp-sender");
            assert_eq!(fault.map(|it| it.to_string()), (!built).then_some(expected));
        }
    }
}
