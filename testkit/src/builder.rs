//! The ways to start a receiver.

use std::net::{Ipv4Addr, SocketAddr};
use std::{fmt, io};

use base64::prelude::{BASE64_STANDARD, Engine};
use qwp_protocol::Row;
use qwp_protocol::Tier;

use crate::receiver::Receiver;
use crate::settings::{Scheme, Settings};
use crate::shared::{OnRow, Shared};
use crate::tables::Tables;
use crate::tls::Tls;

/// Starting.
impl Receiver {
    /// Starts a receiver of QWP over WebSocket. Panics if it cannot listen.
    pub fn ws() -> Self {
        Self::with_defaults(Scheme::Ws)
    }

    /// Starts a receiver of QWP over UDP. Panics if it cannot listen.
    pub fn udp() -> Self {
        Self::with_defaults(Scheme::Udp)
    }

    /// Starts a receiver of ILP over HTTP, which answers an upgrade with 404. Panics if it cannot
    /// listen.
    pub fn http() -> Self {
        Self::with_defaults(Scheme::Http)
    }

    /// Sets up a receiver with other than the default settings.
    pub fn builder(scheme: Scheme) -> Builder {
        Builder::new(scheme)
    }

    fn with_defaults(scheme: Scheme) -> Self {
        Self::builder(scheme).start().expect("the receiver cannot listen on loopback")
    }
}

/// Sets up a [`Receiver`]. Made by [`Receiver::builder`].
#[must_use]
pub struct Builder {
    settings: Settings,
    addr: SocketAddr,
    tls: bool,
    converts: bool,
    on_row: Option<OnRow>,
}

impl Builder {
    fn new(scheme: Scheme) -> Self {
        let max_message_len = match scheme {
            Scheme::Ws => 2_097_138,
            Scheme::Udp => 65_536,
            Scheme::Http => 1 << 30,
        };
        let settings = Settings {
            scheme,
            max_message_len,
            max_uncommitted_rows: None,
            authorization: None,
            durable_acks: &[],
            ilp_versions: vec![1, 2, 3],
            release: "10.0.0".into(),
            release_type: "OSS",
        };
        Self {
            settings,
            addr: (Ipv4Addr::LOCALHOST, 0).into(),
            tls: false,
            converts: true,
            on_row: None,
        }
    }

    /// Listens on `addr`. The default is 127.0.0.1, on a port that the system picks.
    pub fn bind(mut self, addr: impl Into<SocketAddr>) -> Self {
        self.addr = addr.into();
        self
    }

    /// Caps the bytes of a message, a datagram or a request's body. The defaults are 2,097,138,
    /// 65,536 and 1 GiB; on WebSocket the cap is never above 16 MiB.
    pub fn max_message_len(mut self, len: usize) -> Self {
        self.settings.set_max_message_len(len);
        self
    }

    /// On WebSocket, commits a table on the spot once it has this many uncommitted rows, and says
    /// so in the upgrade. By default it does that at 1,000,000 and says nothing, as QuestDB 10.0.
    pub fn max_uncommitted_rows(mut self, rows: usize) -> Self {
        self.settings.max_uncommitted_rows = Some(rows);
        self
    }

    /// Speaks TLS, with a self-signed certificate for `localhost`, 127.0.0.1 and ::1. All the
    /// receivers of a process share it, so one `tls_roots` serves several hosts.
    pub fn tls(mut self) -> Self {
        self.tls = true;
        self
    }

    /// Answers 401 unless a request has these Basic credentials.
    pub fn basic_auth(mut self, username: &str, password: &str) -> Self {
        let pair = BASE64_STANDARD.encode(format!("{username}:{password}"));
        self.settings.authorization = Some(format!("Basic {pair}"));
        self
    }

    /// Answers 401 unless a request has this Bearer token.
    pub fn bearer_token(mut self, token: &str) -> Self {
        self.settings.set_bearer_token(token);
        self
    }

    /// Grants durable acks of any tier. What is acked is durable at the client's next input.
    pub fn durable_acks(mut self) -> Self {
        self.settings.durable_acks = &[Tier::Local, Tier::Replicated];
        self
    }

    /// Like [`Self::durable_acks`], but only the tier `local`, as a server without replication.
    pub fn local_durable_acks(mut self) -> Self {
        self.settings.durable_acks = &[Tier::Local];
        self
    }

    /// Offers these ILP versions, instead of 1 to 3. With none, `/settings` answers 404 and only
    /// version 1 is taken.
    pub fn ilp_versions(mut self, versions: &[u8]) -> Self {
        self.settings.ilp_versions = versions.to_vec();
        self
    }

    /// On WebSocket, gives this as the version of QuestDB in its settings, instead of `10.0.0`.
    pub fn release(mut self, version: &str) -> Self {
        self.settings.release = version.into();
        self
    }

    /// Like [`Self::release`], for a version of QuestDB Enterprise.
    pub fn enterprise_release(mut self, version: &str) -> Self {
        self.settings.release_type = "EE";
        self.release(version)
    }

    /// Records values as they were sent, and not as QuestDB would store them in their columns.
    pub fn values_as_sent(mut self) -> Self {
        self.converts = false;
        self
    }

    /// Hands each committed row to `on_row`, before it is acked. The receiver then counts rows and
    /// messages but keeps neither, nor requests, so it can take a stream of any length.
    pub fn on_row(mut self, on_row: impl FnMut(Row) + Send + 'static) -> Self {
        self.on_row = Some(Box::new(on_row));
        self
    }

    /// Starts listening. Fails if the address is taken, or on TLS or credentials with UDP.
    pub fn start(self) -> io::Result<Receiver> {
        let is_secured = self.tls || self.settings.authorization.is_some();
        if is_secured && self.settings.scheme == Scheme::Udp {
            let why = "UDP has no TLS or credentials";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        }
        let tls = self.tls.then(Tls::new).transpose()?;
        Receiver::start(
            Shared::new(self.settings, Tables::new(self.converts), tls, self.on_row),
            self.addr,
        )
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("scheme", &self.settings.scheme)
            .field("addr", &self.addr)
            .finish_non_exhaustive()
    }
}
