//! A configuration once it is checked and its defaults are filled in.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use secrecy::{ExposeSecret, SecretString};

use super::{Durability, DurableAck, ErrorPolicy, InitialConnect, SchemaMode};
use crate::schema::{Catalog, Table};
use crate::status::{DeadLetter, Event};

/// Everything that a sender needs to know. No duration is long enough to overflow an `Instant`.
#[derive(Clone)]
pub(crate) struct Settings {
    pub transport: Transport,
    /// Never empty.
    pub hosts: Vec<Host>,
    /// Empty, or with a slash at its start and none at its end.
    pub base_path: String,
    pub proxy: Option<Proxy>,
    pub tls: Option<Trust>,
    pub credentials: Option<Credentials>,
    pub buffers: BufferSettings,
    pub schema: SchemaSettings,
    pub queue: QueueSettings,
    pub spool: Option<SpoolSettings>,
    pub link: LinkSettings,
    pub retry: RetrySettings,
    pub udp: UdpSettings,
    pub http: HttpSettings,
    pub observers: Observers,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transport {
    WebSocket,
    Udp,
    Http,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Host {
    /// A DNS name or an IP address, without brackets, and safe to put in a header.
    pub name: String,
    pub port: u16,
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, port } = self;
        if name.contains(':') { write!(f, "[{name}]:{port}") } else { write!(f, "{name}:{port}") }
    }
}

/// Whose word a server's certificate is taken on.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Trust {
    Roots(Roots),
    PemFile(PathBuf),
    Anyone,
    #[cfg(feature = "tls")]
    Custom(TlsConfig),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Roots {
    System,
    Bundled,
    SystemAndBundled,
}

#[cfg(feature = "tls")]
#[derive(Debug, Clone)]
pub(crate) struct TlsConfig(pub Arc<rustls::ClientConfig>);

#[cfg(feature = "tls")]
impl PartialEq for TlsConfig {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Proxy {
    pub host: Host,
    pub authorization: Option<SecretString>,
    /// The entries of `NO_PROXY`, in lower case.
    pub direct: Vec<String>,
}

/// The value of a header for Basic authentication.
pub(crate) fn basic_authorization(username: &str, password: &str) -> SecretString {
    let pair = SecretString::from(format!("{username}:{password}"));
    format!("Basic {}", BASE64_STANDARD.encode(pair.expose_secret())).into()
}

pub(crate) type TokenSource =
    Arc<dyn Fn() -> Result<String, Box<dyn std::error::Error + Send + Sync>> + Send + Sync>;

#[derive(Clone)]
pub(crate) enum Credentials {
    Basic { username: String, password: SecretString },
    Bearer(SecretString),
    Rotating(TokenSource),
}

/// A trigger that is `None` is off; with `auto_flush=off` all three are.
#[derive(Debug, Clone, Copy)]
pub(crate) struct BufferSettings {
    /// If so, a row that would pass `max_bytes` causes a flush, whatever the triggers are.
    pub auto_flush: bool,
    pub flush_rows: Option<usize>,
    pub flush_bytes: Option<usize>,
    pub flush_interval: Option<Duration>,
    pub initial_bytes: usize,
    /// Below 4 GiB, so that text offsets fit 32 bits.
    pub max_bytes: usize,
    pub max_name_len: usize,
    pub check_types: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct SchemaSettings {
    /// `Off` on UDP, which has no replies.
    pub mode: SchemaMode,
    pub wait: Duration,
    /// Each is checked, and has a name of its own.
    pub declared: Vec<Arc<Table>>,
    pub sql_timeout: Duration,
}

impl Settings {
    /// One that knows only the declared tables so far.
    pub fn catalog(&self) -> Catalog {
        let checks_alone = self.buffers.check_types || !self.schema.declared.is_empty();
        Catalog::new(&self.schema.declared, self.schema.mode == SchemaMode::Off && checks_alone)
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct QueueSettings {
    pub max_bytes: u64,
    /// The largest frame, and the size at which the spool starts a new segment.
    pub segment_bytes: usize,
    pub append_deadline: Duration,
    pub close_limit: CloseLimit,
    pub transaction: bool,
    pub fail_on_halt: bool,
}

/// When a closing sender gives up on its rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CloseLimit {
    /// After this long in all. Zero skips the wait.
    Total(Duration),
    /// Once no row has moved for this long.
    WithoutProgress(Duration),
}

#[derive(Debug, Clone)]
pub(crate) struct SpoolSettings {
    pub dir: PathBuf,
    pub sender_id: String,
    pub durability: Durability,
    pub sync_interval: Duration,
    pub max_dead_letter_bytes: u64,
    /// How many abandoned slots to deliver at a time; zero leaves them alone.
    pub orphan_drainers: usize,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct LinkSettings {
    pub initial_connect: InitialConnect,
    /// For the TCP connect to one address.
    pub connect_timeout: Option<Duration>,
    /// For one whole attempt on one host: DNS, TCP, TLS and the upgrade.
    pub handshake_timeout: Duration,
    /// How long a peer may neither ack nor answer pings.
    pub silence_timeout: Duration,
    pub durable_ack: DurableAck,
    pub max_uncommitted_rows: Option<u64>,
    pub durable_ack_ping: Option<Duration>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct RetrySettings {
    pub initial_backoff: Duration,
    /// Never below `initial_backoff`.
    pub max_backoff: Duration,
    /// Bounds a blocking first connect.
    pub first_connect_timeout: Duration,
    /// Refusals at one position stall the sender once they reach this count and span the window.
    pub max_rejections: u32,
    pub rejection_window: Duration,
    /// How long to look for a host whose size cap takes a symbol that the present one does not.
    pub oversized_symbol_window: Duration,
    pub policies: Policies,
}

/// `on_server_error` is already folded into the other five.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Policies {
    pub schema: ErrorPolicy,
    pub parse: ErrorPolicy,
    pub security: ErrorPolicy,
    pub internal: ErrorPolicy,
    pub write: ErrorPolicy,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct UdpSettings {
    pub max_datagram_size: usize,
    pub multicast_ttl: u8,
    pub bind_interface: Option<IpAddr>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct HttpSettings {
    /// 1 to 3, or `None` to ask the server.
    pub protocol_version: Option<u8>,
    pub request_timeout: Duration,
    /// Bytes a second; zero adds nothing to the timeout.
    #[cfg_attr(not(feature = "http"), allow(dead_code))]
    pub min_throughput: u64,
    /// Takes the place of the reconnect backoff's limit between tries of a refused request.
    pub retry_max_backoff: Duration,
}

pub(crate) type Handler<T> = Arc<dyn Fn(T) + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Observers {
    /// The sender's, for metrics and logs.
    pub name: Option<String>,
    pub on_event: Option<Handler<Event>>,
    pub on_dead_letter: Option<Handler<DeadLetter>>,
    pub error_inbox_capacity: usize,
    pub connection_inbox_capacity: usize,
}
