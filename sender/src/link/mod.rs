//! The transports. A link carries the session's frames to one host, and brings back what it says.

mod conversation;
mod dial;
#[cfg_attr(not(feature = "http"), path = "no_http.rs")]
mod http;
mod outbound;
mod stream;
#[cfg_attr(not(feature = "tls"), path = "no_tls.rs")]
mod tls;
mod udp;
mod upgrade;
mod websocket;

use std::sync::Arc;
use std::time::Instant;

use qwp_protocol::ilp;
use qwp_protocol::limits::ASSUMED_MESSAGE_LEN;

use crate::buffer::Terms;
use crate::config::{Host, Settings, Transport};
use crate::engine::Reactor;
use crate::session::{ConnectFailure, Connection, Failure, Session};
use crate::sync::deadline_in;
use crate::{Error, ErrorKind};
#[cfg(test)]
pub(crate) use conversation::Conversation;
use dial::Dialer;

pub(crate) trait Link {
    fn connection(&self) -> Connection;

    /// Does a bounded amount of work without blocking. Returns when to be called again, at the
    /// latest, if neither its socket nor the queue stirs.
    fn drive(
        &mut self,
        session: &mut Session,
        reactor: &Reactor,
        now: Instant,
    ) -> Result<Option<Instant>, Failure>;

    /// Says goodbye, if that can be done without blocking.
    fn close(self: Box<Self>, _farewell: Farewell) {}
}

/// Why a link is closed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Farewell {
    Normal,
    Unreadable,
}

/// Makes links, and passes on to the buffers what each host allows.
pub(crate) struct Connector {
    settings: Settings,
    tls: Option<tls::Client>,
    http: http::Client,
    terms: Arc<Terms>,
}

impl Connector {
    pub fn new(settings: &Settings) -> Result<Self, Error> {
        let tls = settings.tls.as_ref().map(tls::Client::new).transpose()?;
        let row_limit = match settings.transport {
            Transport::Udp => settings.udp.max_datagram_size,
            Transport::WebSocket | Transport::Http => {
                ASSUMED_MESSAGE_LEN.min(settings.queue.segment_bytes)
            }
        };
        let line_version = (settings.transport == Transport::Http)
            .then(|| settings.http.protocol_version.unwrap_or(ilp::MAX_VERSION));
        let terms = Arc::new(Terms::new(row_limit, line_version));
        Ok(Self { settings: settings.clone(), tls, http: http::Client::default(), terms })
    }

    pub fn terms(&self) -> Arc<Terms> {
        self.terms.clone()
    }

    /// Blocks the I/O thread until the link is up, within the one deadline for all its steps.
    pub fn connect(
        &self,
        host: &Host,
        reactor: &mut Reactor,
    ) -> Result<Box<dyn Link>, ConnectFailure> {
        let deadline = deadline_in(self.settings.link.handshake_timeout);
        let mut dialer =
            Dialer { settings: &self.settings, tls: self.tls.as_ref(), host, reactor, deadline };
        match self.settings.transport {
            Transport::WebSocket => {
                let link = websocket::WebSocketLink::connect(&mut dialer)?;
                self.terms.set(link.connection().cap.min(self.settings.queue.segment_bytes), None);
                Ok(Box::new(link))
            }
            Transport::Udp => Ok(Box::new(udp::UdpLink::connect(&mut dialer)?)),
            Transport::Http => {
                let (link, version) = self.http.connect(&mut dialer)?;
                self.terms.set(self.terms.get().0, Some(version));
                Ok(link)
            }
        }
    }
}

/// An error of the network, which reads "`doing`: `cause`".
fn network(doing: &str, cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::caused(ErrorKind::Connection, doing, cause)
}

/// A fault of the peer that has no source.
fn peer(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Connection, message)
}

impl From<Error> for ConnectFailure {
    fn from(error: Error) -> Self {
        Self::Transient(error)
    }
}
