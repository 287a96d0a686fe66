//! Checks a builder as a whole and fills in the defaults.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use qwp_protocol::names;

use super::hosts::hosts;
use super::keys::KEYS;
use super::proxy::proxy;
use super::scheme::{ACKED, TLS};
use super::*;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const GIB: u64 = 1 << 30;

/// Ten years: as good as for ever, yet safe to double or to add to an `Instant`.
pub(super) const FOREVER: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

// What is allocated before any row asks for it stays small, since a failed allocation aborts.
const MAX_INITIAL_BYTES: usize = 16 * MIB;
const MAX_INBOX_CAPACITY: usize = 65_536;

fn time(given: Option<Duration>, default_millis: u64) -> Duration {
    given.unwrap_or(Duration::from_millis(default_millis)).min(FOREVER)
}

fn exceeds<T: PartialOrd>(low: Option<T>, high: Option<T>) -> bool {
    low.zip(high).is_some_and(|(low, high)| low > high)
}

fn first_fault(faults: &[(bool, &str)]) -> Result<(), Error> {
    faults.iter().find(|(found, _)| *found).map_or(Ok(()), |(_, message)| Err(fault(message)))
}

impl Builder {
    pub(crate) fn settings(&self) -> Result<Settings, Error> {
        self.check_given()?;
        self.check_complete()?;
        Ok(Settings {
            transport: self.scheme.transport(),
            hosts: self.hosts()?,
            base_path: self.base(),
            proxy: self.read_proxy(|name| std::env::var(name).ok())?,
            tls: TLS.contains(&self.scheme).then(|| self.trust()),
            credentials: self.credentials(),
            buffers: self.buffers(),
            queue: self.queue(),
            spool: self.spool(),
            link: self.link(),
            retry: self.retry(),
            schema: self.schema()?,
            udp: self.udp(),
            http: self.http(),
            observers: self.observers(),
        })
    }

    /// Finds the faults that giving more keys cannot mend.
    pub(super) fn check_given(&self) -> Result<(), Error> {
        let given = &self.given;
        self.scheme.check_built_in()?;
        for key in KEYS.iter().filter(|key| (key.is_given)(given)) {
            self.scheme.check_takes(key.name, key.schemes)?;
            (key.check)(given).map_err(|rule| fault(format_args!("`{}` {rule}", key.name)))?;
        }
        if self.token_source.is_some() {
            self.scheme.check_takes("token_source", ACKED)?;
        }
        if self.custom_trust.is_some() {
            self.scheme.check_takes("tls_config", TLS)?;
        }
        self.read_proxy(|_| None)?;

        let several_hosts = self.hosts()?.len() > 1;
        let basic = given.username.is_some() || given.password.is_some();
        let own_roots = given.tls_roots.is_some();
        let manual = given.auto_flush == Some(false);
        first_fault(&[
            (several_hosts && self.scheme == Scheme::Udp, "`addr` takes only one host on `udp::`"),
            (basic && given.token.is_some(), "`token` excludes `username` and `password`"),
            (
                basic && self.token_source.is_some(),
                "`token_source` excludes `username` and `password`",
            ),
            (
                own_roots && given.tls_ca.flatten().is_some(),
                "`tls_ca` excludes `tls_roots`, unless it is `pem_file`",
            ),
            (
                own_roots && given.danger_skip_tls_verification == Some(true),
                "`tls_verify=unsafe_off` excludes `tls_roots`",
            ),
            (
                manual && given.auto_flush_rows.flatten().is_some(),
                "`auto_flush=off` excludes `auto_flush_rows`",
            ),
            (
                manual && given.auto_flush_bytes.flatten().is_some(),
                "`auto_flush=off` excludes `auto_flush_bytes`",
            ),
            (
                manual && given.auto_flush_interval.flatten().is_some(),
                "`auto_flush=off` excludes `auto_flush_interval`",
            ),
            (
                exceeds(given.init_buf_size, given.max_buf_size),
                "`init_buf_size` must not exceed `max_buf_size`",
            ),
            (
                exceeds(given.reconnect_initial_backoff, given.reconnect_max_backoff),
                "`reconnect_initial_backoff_millis` must not exceed `reconnect_max_backoff_millis`",
            ),
        ])
    }

    /// Finds the keys that lack what they need.
    fn check_complete(&self) -> Result<(), Error> {
        let given = &self.given;
        let (username, password) = (given.username.is_some(), given.password.is_some());
        let no_spool = given.sf_dir.is_none();
        let syncs = given.sf_durability.is_some_and(|it| it != Durability::Memory);
        first_fault(&[
            (given.addr.is_none(), "`addr` is missing: add one such as `addr=localhost:9000;`"),
            (
                given.tls_ca == Some(None)
                    && given.tls_roots.is_none()
                    && self.custom_trust.is_none(),
                "`tls_ca=pem_file` needs `tls_roots`",
            ),
            (username && !password, "`username` needs `password`"),
            (password && !username, "`password` needs `username`"),
            (no_spool && syncs, "`sf_durability` other than `memory` needs `sf_dir`"),
            (no_spool && given.drain_orphans == Some(true), "`drain_orphans` needs `sf_dir`"),
            (
                no_spool && given.sf_max_dead_letter_bytes.is_some(),
                "`sf_max_dead_letter_bytes` needs `sf_dir`",
            ),
            (
                given.sf_sync_interval.is_some()
                    && given.sf_durability != Some(Durability::Periodic),
                "`sf_sync_interval_millis` needs `sf_durability=periodic`",
            ),
        ])
    }

    fn is_http(&self) -> bool {
        self.scheme.transport() == Transport::Http
    }

    fn hosts(&self) -> Result<Vec<Host>, Error> {
        let Some(addr) = &self.given.addr else { return Ok(Vec::new()) };
        hosts(addr, self.scheme.default_port()).map_err(|rule| fault(format_args!("`addr` {rule}")))
    }

    fn base(&self) -> String {
        match self.given.base_path.as_deref().unwrap_or_default().trim_matches('/') {
            "" => String::new(),
            path => format!("/{path}"),
        }
    }

    fn read_proxy(&self, variable: fn(&str) -> Option<String>) -> Result<Option<Proxy>, Error> {
        let value = self.given.proxy.as_deref().unwrap_or("off");
        proxy(value, TLS.contains(&self.scheme), variable)
            .map_err(|rule| fault(format_args!("`proxy` {rule}")))
    }

    fn trust(&self) -> Trust {
        let given = &self.given;
        let all =
            if cfg!(feature = "webpki-roots") { Roots::SystemAndBundled } else { Roots::System };
        match (&self.custom_trust, &given.tls_roots, given.danger_skip_tls_verification) {
            (Some(custom), ..) => custom.clone(),
            (_, Some(path), _) => Trust::PemFile(path.clone()),
            (.., Some(true)) => Trust::Anyone,
            _ => Trust::Roots(given.tls_ca.flatten().unwrap_or(all)),
        }
    }

    fn credentials(&self) -> Option<Credentials> {
        let given = &self.given;
        let rotating = self.token_source.clone().map(Credentials::Rotating);
        let bearer = || Some(Credentials::Bearer(given.token.as_deref()?.into()));
        let basic = || {
            let (username, password) = (given.username.clone()?, given.password.as_deref()?.into());
            Some(Credentials::Basic { username, password })
        };
        rotating.or_else(bearer).or_else(basic)
    }

    fn buffers(&self) -> BufferSettings {
        let given = &self.given;
        let (rows, millis) = if self.is_http() { (75_000, 1000) } else { (1000, 100) };
        let auto = given.auto_flush.unwrap_or(true);
        let interval = given.auto_flush_interval.unwrap_or(Some(Duration::from_millis(millis)));
        let max_bytes = given.max_buf_size.unwrap_or(100 * MIB).min(u32::MAX as usize);
        let initial_bytes = given.init_buf_size.unwrap_or(64 * KIB).min(MAX_INITIAL_BYTES);
        let longest_name = qwp_protocol::limits::MAX_NAME_LEN;
        BufferSettings {
            auto_flush: auto,
            flush_rows: given.auto_flush_rows.unwrap_or(Some(rows)).filter(|_| auto),
            flush_bytes: given.auto_flush_bytes.flatten(),
            flush_interval: interval.filter(|_| auto).map(|it| it.min(FOREVER)),
            initial_bytes: initial_bytes.min(max_bytes),
            max_bytes,
            max_name_len: given.max_name_len.unwrap_or(longest_name).min(longest_name),
            check_types: given.check_types.unwrap_or(true),
        }
    }

    fn schema(&self) -> Result<SchemaSettings, Error> {
        let mut declared = BTreeMap::new();
        for table in &self.tables {
            let (name, table) = (names::fold(&table.name), Arc::new(table.checked()?));
            if declared.insert(name, table.clone()).is_some_and(|earlier| earlier != table) {
                return Err(
                    fault("it is declared twice, in different shapes").in_table(&table.name)
                );
            }
        }
        let mode = if self.scheme == Scheme::Udp { SchemaMode::Off } else { SchemaMode::Auto };
        Ok(SchemaSettings {
            mode: self.given.schema_mode.unwrap_or(mode),
            wait: time(self.given.schema_wait, 2000),
            declared: declared.into_values().collect(),
            sql_timeout: time(self.given.sql_timeout, 60_000),
        })
    }

    fn queue(&self) -> QueueSettings {
        let given = &self.given;
        let max_bytes = if given.sf_dir.is_some() { 10 * GIB } else { 128 * MIB as u64 };
        QueueSettings {
            max_bytes: given.sf_max_total_bytes.unwrap_or(max_bytes),
            segment_bytes: given.sf_max_segment_bytes.unwrap_or(4 * MIB).min(GIB as usize),
            append_deadline: time(given.sf_append_deadline, 30_000),
            // Rows that are left in a spool are not lost, so there the default may cut them short.
            close_limit: match (given.close_flush_timeout, &given.sf_dir) {
                (None, None) => CloseLimit::WithoutProgress(time(None, 5000)),
                (limit, _) => CloseLimit::Total(time(limit, 5000)),
            },
            transaction: given.transaction.unwrap_or(false),
            fail_on_halt: given.fail_on_halt.unwrap_or(given.sf_dir.is_none()),
        }
    }

    fn spool(&self) -> Option<SpoolSettings> {
        let given = &self.given;
        let drainers = given.max_background_drainers.unwrap_or(4);
        Some(SpoolSettings {
            dir: given.sf_dir.clone()?,
            sender_id: given.sender_id.as_deref().unwrap_or("default").to_owned(),
            durability: given.sf_durability.unwrap_or(Durability::Memory),
            sync_interval: time(given.sf_sync_interval, 5000),
            max_dead_letter_bytes: given.sf_max_dead_letter_bytes.unwrap_or(GIB),
            orphan_drainers: if given.drain_orphans == Some(true) { drainers } else { 0 },
        })
    }

    fn link(&self) -> LinkSettings {
        let given = &self.given;
        let tunes_reconnects =
            KEYS.iter().any(|key| key.name.starts_with("reconnect_") && (key.is_given)(given));
        let implied = if tunes_reconnects { InitialConnect::Retry } else { InitialConnect::Once };
        LinkSettings {
            initial_connect: match given.initial_connect_retry.unwrap_or(implied) {
                // No time to retry in still allows one try of each host.
                InitialConnect::Retry if given.reconnect_max_duration == Some(Duration::ZERO) => {
                    InitialConnect::Once
                }
                mode => mode,
            },
            connect_timeout: given.connect_timeout.map(|it| it.min(FOREVER)),
            handshake_timeout: if self.is_http() {
                self.http().request_timeout
            } else {
                time(given.auth_timeout, 15_000)
            },
            silence_timeout: time(given.silence_timeout, 15_000),
            durable_ack: given.request_durable_ack.unwrap_or_default(),
            max_uncommitted_rows: given.max_uncommitted_rows,
            durable_ack_ping: Some(time(given.durable_ack_keepalive_interval, 200))
                .filter(|it| !it.is_zero()),
        }
    }

    fn retry(&self) -> RetrySettings {
        let given = &self.given;
        // Where only one end of the backoff is given, the other's default makes way for it.
        let initial_backoff = time(given.reconnect_initial_backoff, 100)
            .min(given.reconnect_max_backoff.unwrap_or(FOREVER));
        let (max_rejections, rejection_window) = if self.is_http() {
            (1, time(given.retry_timeout, 10_000))
        } else {
            (
                given.max_frame_rejections.unwrap_or(4),
                time(given.poison_min_escalation_window, 5000),
            )
        };
        RetrySettings {
            initial_backoff,
            max_backoff: time(given.reconnect_max_backoff, 5000).max(initial_backoff),
            first_connect_timeout: time(given.reconnect_max_duration, 300_000),
            max_rejections,
            rejection_window,
            oversized_symbol_window: time(given.catch_up_cap_gap_min_escalation_window, 300_000),
            policies: self.policies(),
        }
    }

    fn policies(&self) -> Policies {
        let given = &self.given;
        let policy = |own: Option<ErrorPolicy>| own.or(given.on_server_error).unwrap_or_default();
        Policies {
            schema: policy(given.on_schema_error),
            parse: policy(given.on_parse_error),
            security: policy(given.on_security_error),
            internal: policy(given.on_internal_error),
            write: policy(given.on_write_error),
        }
    }

    fn udp(&self) -> UdpSettings {
        UdpSettings {
            max_datagram_size: self.given.max_datagram_size.unwrap_or(1400),
            multicast_ttl: self.given.multicast_ttl.unwrap_or(1),
            bind_interface: self.given.bind_interface,
        }
    }

    fn http(&self) -> HttpSettings {
        HttpSettings {
            protocol_version: self.given.protocol_version.flatten(),
            request_timeout: time(self.given.request_timeout, 10_000),
            min_throughput: self.given.request_min_throughput.unwrap_or(100 * KIB as u64),
            retry_max_backoff: time(self.given.retry_max_backoff, 1000),
        }
    }

    fn observers(&self) -> Observers {
        let inbox =
            |given: Option<usize>, default| given.unwrap_or(default).min(MAX_INBOX_CAPACITY);
        Observers {
            name: self.given.name.clone(),
            on_event: self.on_event.clone(),
            on_dead_letter: self.on_dead_letter.clone(),
            error_inbox_capacity: inbox(self.given.error_inbox_capacity, 256),
            connection_inbox_capacity: inbox(self.given.connection_listener_inbox_capacity, 64),
        }
    }
}
