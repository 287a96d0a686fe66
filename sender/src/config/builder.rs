//! The builder's constructors and callbacks. Its other setters come from the table of keys.

use std::ffi::OsString;
use std::fmt;
use std::sync::Arc;

use super::keys::{Given, KEYS};
use super::{Handler, Scheme, TokenSource, Trust, fault, parse, values};
use crate::error::Error;
use crate::schema::Table;
use crate::status::{DeadLetter, Event};

const ENV_VAR: &str = "QDB_CLIENT_CONF";

/// A sender's configuration, from a connect string, typed setters or both.
///
/// A setter replaces what the string or an earlier call gave for its key. Setters never fail:
/// connecting reports their faults as [`ErrorKind::Config`](crate::ErrorKind::Config), by key.
///
/// ```
/// use std::time::Duration;
///
/// let builder = qwp_sender::Builder::from_conf("ws::addr=db1:9000,db2:9000;username=ingest;")?
///     .password("from the vault")
///     .auto_flush_rows(10_000)
///     .auto_flush_interval(None)
///     .close_flush_timeout(Duration::from_secs(30));
/// # Ok::<(), qwp_sender::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "a builder does nothing until it connects"]
pub struct Builder {
    pub(super) scheme: Scheme,
    pub(super) given: Given,
    pub(super) token_source: Option<TokenSource>,
    pub(super) custom_trust: Option<Trust>,
    pub(super) tables: Vec<Table>,
    pub(super) on_event: Option<Handler<Event>>,
    pub(super) on_dead_letter: Option<Handler<DeadLetter>>,
}

impl Builder {
    /// Starts from the defaults of `scheme`, for the hosts in [`addr`](Self::addr).
    pub fn new(scheme: Scheme, addr: impl Into<String>) -> Self {
        Self::blank(scheme).addr(addr)
    }

    /// Starts from a connect string such as `ws::addr=localhost:9000;`.
    ///
    /// Fails on anything that the string gets wrong. What it merely lacks, such as the password
    /// for its `username`, a setter can still supply.
    pub fn from_conf(conf: &str) -> Result<Self, Error> {
        parse::connect_string(conf)
    }

    /// Starts from the connect string in the environment variable `QDB_CLIENT_CONF`.
    pub fn from_env() -> Result<Self, Error> {
        Self::from_env_value(std::env::var_os(ENV_VAR))
    }

    pub(super) fn from_env_value(value: Option<OsString>) -> Result<Self, Error> {
        let value = value.ok_or_else(|| fault(format_args!("{ENV_VAR} is not set")))?;
        let conf = value.to_str().ok_or_else(|| fault(format_args!("{ENV_VAR} is not UTF-8")))?;
        Self::from_conf(conf).map_err(|error| fault(format_args!("{ENV_VAR}: {error}")))
    }

    pub(super) fn blank(scheme: Scheme) -> Self {
        let given = Given::default();
        Self {
            scheme,
            given,
            token_source: None,
            custom_trust: None,
            tables: Vec::new(),
            on_event: None,
            on_dead_letter: None,
        }
    }

    /// Asks `source` for a Bearer token on each connect, so that tokens can rotate.
    ///
    /// It takes the place of [`token`](Self::token). An error, or a token that is not printable
    /// ASCII, fails that attempt to connect.
    pub fn token_source(
        mut self,
        source: impl Fn() -> Result<String, Box<dyn std::error::Error + Send + Sync>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.token_source = Some(Arc::new(move || {
            let token = source()?;
            values::header_text(&token).map_err(|rule| format!("the token {rule}"))?;
            Ok(token)
        }));
        self
    }

    /// Sets up TLS in full: for client certificates, roots in memory or another crypto provider.
    ///
    /// It takes the place of [`tls_roots`](Self::tls_roots), `tls_ca` and `tls_verify`.
    #[cfg(feature = "tls")]
    pub fn tls_config(mut self, config: impl Into<Arc<rustls::ClientConfig>>) -> Self {
        self.custom_trust = Some(Trust::Custom(super::TlsConfig(config.into())));
        self
    }

    /// Declares a table. None of its rows leaves before the server has it in this shape, and all are
    /// checked against it as they are written.
    ///
    /// The sender creates the table or adds missing columns. It never drops or retypes anything:
    /// other keys, or a column that cannot take its values, fail `connect` with
    /// [`ErrorKind::WrongTable`](crate::ErrorKind::WrongTable). If the sender learns of that later,
    /// writes to the table fail so until it is mended, and its queued rows become dead letters.
    ///
    /// Over UDP, and with [`SchemaMode::Off`](crate::SchemaMode::Off), rows are only checked.
    pub fn table(mut self, table: Table) -> Self {
        self.tables.push(table);
        self
    }

    /// Tells `handler` what happens to delivery. It may block or panic without stopping delivery.
    pub fn on_event(mut self, handler: impl Fn(Event) + Send + Sync + 'static) -> Self {
        self.on_event = Some(Arc::new(handler));
        self
    }

    /// Gives `handler` the rows that the server will never take. Without a handler or a spool,
    /// [errors](Error::dead_letters) hand them over.
    ///
    /// It runs on the I/O thread, and delivery waits for it. It may use this sender, but a call
    /// that would have to wait fails at once.
    pub fn on_dead_letter(mut self, handler: impl Fn(DeadLetter) + Send + Sync + 'static) -> Self {
        self.on_dead_letter = Some(Arc::new(handler));
        self
    }
}

/// Shows which keys are set, but no values: an unchecked one may hold a secret.
impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let given = KEYS.iter().filter(|key| (key.is_given)(&self.given));
        f.debug_struct("Builder")
            .field("scheme", &self.scheme)
            .field("keys", &given.map(|key| key.name).collect::<Vec<_>>())
            .finish_non_exhaustive()
    }
}
