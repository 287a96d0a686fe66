//! The transports. A link carries the session's frames to one host, and brings back what it says.

mod dial;
#[cfg_attr(not(feature = "http"), expect(dead_code, reason = "a WebSocket needs no ILP version"))]
mod endpoint;
#[cfg_attr(not(feature = "http"), expect(dead_code, reason = "a WebSocket only asks for settings"))]
mod exchange;
#[cfg_attr(not(feature = "http"), path = "no_http.rs")]
mod http;
mod inquirer;
mod prober;
mod reactor;
mod reply;
mod sql;
mod stream;
#[cfg_attr(not(feature = "tls"), path = "no_tls.rs")]
mod tls;
mod udp;
mod websocket;

use std::sync::{Arc, Mutex};
use std::time::Instant;

use qwp_protocol::ilp;
use qwp_protocol::limits::{ASSUMED_MESSAGE_LEN, ASSUMED_UNCOMMITTED_ROWS};

use crate::buffer::RowLimits;
use crate::config::{Settings, Transport};
use crate::error::{Error, ErrorKind};
use crate::frame::Frame;
use crate::schema::Table;
use crate::session::{Answer, ConnectFailure, Connection, Failure, Session};
use crate::sync::deadline_in;
use dial::Dialer;
use endpoint::{HostMemory, IlpVersion};
pub(crate) use inquirer::{Finding, Inquirer, Inquiry};
pub(crate) use prober::Prober;
pub(crate) use reactor::{BlockingTask, Reactor};
pub(crate) use sql::{Backlog, Rows, SqlLink};
#[cfg(all(test, feature = "http"))]
pub(crate) use {http::Client as HttpClient, http::HttpLink, stream::Pipe, websocket::Protocol};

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

    /// Says goodbye. Only at the end of delivery does it wait, briefly, for the peer's answer.
    fn close(self: Box<Self>, _reason: CloseReason, _reactor: &mut Reactor) {}
}

/// A connection for the session's probes. Unlike a [`Link`], it blocks.
trait ProbeLink {
    fn check(&mut self, frames: &[Frame], reactor: &mut Reactor) -> Answer;

    /// Whether it can take no more probes.
    fn is_spent(&self) -> bool;
}

/// Why a link is closed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CloseReason {
    Normal,
    Unreadable,
    /// The sender is closing.
    Stopping,
}

/// Makes links, and passes on to the buffers what each host allows.
pub(crate) struct Connector {
    settings: Settings,
    tls: Option<tls::Client>,
    http: http::Client,
    memories: Vec<Arc<Mutex<HostMemory>>>,
    limits: Arc<RowLimits>,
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
        let limits = Arc::new(RowLimits::new(row_limit, line_version, settings.catalog()));
        if settings.transport == Transport::WebSocket {
            let cap = settings.link.max_uncommitted_rows.unwrap_or(ASSUMED_UNCOMMITTED_ROWS);
            limits.set_commit_rows(cap - 1);
        }
        let memories = settings.hosts.iter().map(|_| Arc::default()).collect();
        // A handle keeps this alive, and must not keep the handlers, which may hold that handle.
        let mut settings = settings.clone();
        settings.observers.on_event = None;
        settings.observers.on_dead_letter = None;
        Ok(Self { settings, tls, http: http::Client::default(), memories, limits })
    }

    pub fn limits(&self) -> Arc<RowLimits> {
        self.limits.clone()
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    fn declared(&self, table: &str) -> Option<Arc<Table>> {
        self.limits.catalog.declared(table).cloned()
    }

    /// Blocks the I/O thread until the link is up, within the one deadline for all its steps.
    pub fn connect(
        &self,
        host: usize,
        reactor: &mut Reactor,
    ) -> Result<Box<dyn Link>, ConnectFailure> {
        let mut dialer = self.dialer(host, reactor);
        match self.settings.transport {
            Transport::WebSocket => {
                let link = websocket::WebSocketLink::connect(&mut dialer)?;
                let Connection { cap, commit_rows, .. } = link.connection();
                self.limits.set(cap.min(self.settings.queue.segment_bytes), None);
                self.limits.set_commit_rows(commit_rows);
                Ok(Box::new(link))
            }
            Transport::Udp => Ok(Box::new(udp::UdpLink::connect(&mut dialer)?)),
            Transport::Http => {
                let (link, version) = self.http.connect(&mut dialer)?;
                let newest =
                    if let IlpVersion::Known(it) = version { it } else { ilp::MAX_VERSION };
                self.limits.set(self.limits.get().0, Some(newest));
                Ok(link)
            }
        }
    }

    fn connect_probe(
        &self,
        host: usize,
        reactor: &mut Reactor,
    ) -> Result<Box<dyn ProbeLink>, ConnectFailure> {
        let mut dialer = Dialer { is_for_probes: true, ..self.dialer(host, reactor) };
        match self.settings.transport {
            Transport::WebSocket => Ok(Box::new(websocket::WebSocketProbe::connect(&mut dialer)?)),
            Transport::Http => self.http.connect_probe(&mut dialer),
            Transport::Udp => Err(peer("UDP has no replies").into()),
        }
    }

    fn dialer<'a>(&'a self, host: usize, reactor: &'a mut Reactor) -> Dialer<'a> {
        Dialer {
            settings: &self.settings,
            tls: self.tls.as_ref(),
            host: &self.settings.hosts[host],
            reactor,
            deadline: deadline_in(self.settings.link.handshake_timeout),
            memory: self.memories[host].clone(),
            is_for_probes: false,
            is_renewing: false,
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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use qwp_testkit::{Fault, Receiver, Scheme, When};

    use super::*;
    use crate::frame::Role;
    use crate::session::tests::Rig;

    #[test]
    fn rows_count_as_first_sent_before_their_ack_and_not_in_a_replay() {
        let schemes = [Some(Scheme::Ws), cfg!(feature = "http").then_some(Scheme::Http)];
        for scheme in schemes.into_iter().flatten() {
            let server = Receiver::builder(scheme).start().unwrap();
            server.always(When::message(), Fault::HoldAcks);
            let mut rig = Rig::new(&server.conf());
            rig.push(&[(Role::Loose, 10_000)]);
            let connector = Connector::new(&rig.settings).unwrap();
            let mut reactor = Reactor::standalone(&rig.settings).unwrap();
            let deadline = deadline_in(Duration::from_secs(60));

            let first_sent = [10_000, 20_000].map(|rows| {
                let Rig { session, settings, now, .. } = &mut rig;
                *now += settings.retry.max_backoff;
                let host = session.poll_connect(*now).unwrap();
                let mut link = connector.connect(host, &mut reactor).unwrap();
                session.handle_connected(link.connection(), *now);
                while server.row_count() < rows {
                    assert!(Instant::now() < deadline);
                    link.drive(session, &reactor, Instant::now()).unwrap();
                    std::thread::yield_now();
                }
                session.handle_failure(Failure::Broken(peer("the test broke it")), *now);
                session.progress().first_sent_bytes
            });
            assert!(first_sent[0] >= 80_000 && first_sent[1] == first_sent[0], "{first_sent:?}");
        }
    }
}
