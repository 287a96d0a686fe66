//! Every key, stated once: its names, its schemes, its setter, its parser and its check.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use super::scheme::{ACKED, ALL, HTTP, TLS, UDP, WS};
use super::values::*;
use super::{
    Builder, Durability, DurableAck, ErrorPolicy, InitialConnect, Roots, SchemaMode, Scheme,
};

pub(super) struct Key {
    pub name: &'static str,
    pub alias: Option<&'static str>,
    pub schemes: &'static [Scheme],
    /// Parses a value and calls the setter.
    pub set: fn(Builder, &str) -> Result<Builder, Rule>,
    pub is_given: fn(&Given) -> bool,
    pub check: fn(&Given) -> Result<(), Rule>,
}

/// The first of its arguments, which is how an optional part of a row gets its default.
macro_rules! first {
    ([$($first:tt)*] $($rest:tt)*) => { $($first)* };
}

/// Turns rows of the form below into `Given`, `KEYS` and the setters of `Builder`.
///
/// ```text
/// "key" | "alias" on SCHEMES: pub setter(Argument => Stored) = parser, check;
/// ```
macro_rules! keys {
    ($(
        $(#[$doc:meta])*
        $name:literal $(| $alias:literal)? on $schemes:ident:
        $vis:vis $setter:ident($argument:ty $(=> $stored:ty)?) = $parser:expr $(, $check:expr)?;
    )*) => {
        /// What the string and the setters gave, not yet checked and without defaults.
        #[derive(Clone, Default)]
        pub(super) struct Given {
            $(pub $setter: Option<first!($([$stored])? [$argument])>,)*
        }

        pub(super) const KEYS: &[Key] = &[$(Key {
            name: $name,
            alias: first!($([Some($alias)])? [None]),
            schemes: $schemes,
            set: |builder, text| Ok(builder.$setter($parser(text)?)),
            is_given: |given| given.$setter.is_some(),
            check: first!(
                $([|given| given.$setter.as_ref().map_or(Ok(()), |value| $check(value))])?
                [|_| Ok(())]
            ),
        },)*];

        impl Builder {$(
            $(#[$doc])*
            #[doc = concat!("\nIn a connect string: `", $name, "`.")]
            $vis fn $setter(mut self, value: $argument) -> Self {
                self.given.$setter = Some(value.into());
                self
            }
        )*}
    };
}

keys! {
    /// The server as `host[:port]`, or a comma list of them in the order to try (not on UDP).
    "addr" on ALL: pub addr(impl Into<String> => String) = text;
    /// The path that the server is found under, as behind a proxy, such as `/questdb`.
    "base_path" on ACKED: pub base_path(impl Into<String> => String) = text, url_path;
    /// An HTTP proxy to connect through, as `http://[user:password@]host:port`, or `env` for the
    /// one that the environment names. Default: `off`.
    "proxy" on ACKED: pub proxy(impl Into<String> => String) = text, plain_text;
    /// Tells this sender from others in metrics and logs.
    "name" on ALL: pub name(impl Into<String> => String) = text, slot_name;
    /// The user for Basic authentication.
    "username" | "user" on ACKED: pub username(impl Into<String> => String) = text, user_name;
    /// The password for Basic authentication.
    "password" | "pass" on ACKED: pub password(impl Into<String> => String) = text, plain_text;
    /// A Bearer token, in place of a user and password.
    "token" on ACKED: pub token(impl Into<String> => String) = text, header_text;
    /// Trusts the certificates in this PEM file, in place of the system's roots.
    "tls_roots" on TLS: pub tls_roots(impl Into<PathBuf> => PathBuf) = path, pem_path;
    /// Which roots to trust, or `None` for those in `tls_roots`.
    "tls_ca" on TLS: tls_ca(Option<Roots>) = roots;
    /// Accepts any certificate, so that anyone on the path can read the rows and the credentials.
    "tls_verify" on TLS: pub danger_skip_tls_verification(bool) = unsafe_off;

    /// Whether ending a row may flush. With `false`, nothing leaves before an explicit flush.
    "auto_flush" on ALL: pub auto_flush(bool) = switch;
    /// Flushes at this many pending rows. Default: 1,000, or 75,000 on HTTP.
    "auto_flush_rows" on ALL: pub auto_flush_rows(impl Into<Option<usize>> => Option<usize>)
        = or_off(number::<usize>), if_some(at_least(1));
    /// Flushes at this many pending bytes. Default: `None`.
    "auto_flush_bytes" on ALL: pub auto_flush_bytes(impl Into<Option<usize>> => Option<usize>)
        = size_or_off, if_some(at_least(1));
    /// Flushes once the oldest pending row is this old. Default: 100 ms, or 1 s on HTTP.
    /// A [`Sender`](crate::Sender) looks only when a row ends; the others have a timer.
    "auto_flush_interval" on ALL:
        pub auto_flush_interval(impl Into<Option<Duration>> => Option<Duration>) = or_off(millis);
    /// The bytes to reserve for rows at the start, held to 16 MiB. Default: 64 KiB.
    "init_buf_size" on ALL: pub init_buf_size(usize) = size;
    /// The most pending bytes, held below 4 GiB. A row that would pass it causes an auto-flush or,
    /// with that off, is refused. Default: 100 MiB.
    "max_buf_size" on ALL: pub max_buf_size(usize) = size, at_least(1024);
    /// The longest table or column name in bytes, held to the default of 127.
    "max_name_len" on ALL: pub max_name_len(usize) = number, at_least(16);
    /// Whether a row may be refused for its types while its table is not known. Default: `true`.
    "check_types" on ALL: pub check_types(bool) = switch;
    /// Whether rows are checked against their table. Default: [`SchemaMode::Auto`].
    "schema_mode" on ACKED: pub schema_mode(SchemaMode) = schema_mode;
    /// How long queued rows wait for the look-up of their table. After that they leave unchecked
    /// or, under [`SchemaMode::Strict`], count as stalled. Default: 2 s.
    "schema_wait_millis" on ACKED: pub schema_wait(Duration) = millis;
    /// How long [`Handle::sql`](crate::Handle::sql) waits for its answer. Default: 60 s.
    "sql_timeout_millis" on ACKED: pub sql_timeout(Duration) = millis;

    /// The cap on flushed but unconfirmed bytes. Default: 128 MiB, or 10 GiB with a spool.
    "sf_max_total_bytes" on ALL: pub sf_max_total_bytes(u64) = size, at_least(1);
    /// How long a flush waits for room under that cap. With zero no write waits for the server or
    /// the disk: a full queue refuses rows at once. Default: 30 s.
    "sf_append_deadline_millis" on ALL: pub sf_append_deadline(Duration) = millis;
    /// How long closing waits for the server in all; zero skips the wait. Default: for as long as
    /// rows move, and 5 s more; with a spool, 5 s.
    "close_flush_timeout_millis" on ALL: pub close_flush_timeout(Duration) = signed_millis;
    /// The size of a spool file, and of the largest frame, held to 1 GiB. Default: 4 MiB.
    "sf_max_segment_bytes" | "sf_max_bytes" on ACKED: pub sf_max_segment_bytes(usize) = size, at_least(1024);
    /// Whether auto-flushed rows are committed only by the next explicit flush.
    "transaction" on ACKED: pub transaction(bool) = transaction;
    /// The server's `qwp.max.uncommitted.rows`, which a group or a transaction must stay below in
    /// each table. Default: what the server says, or else 1,000,000.
    "max_uncommitted_rows" on WS: pub max_uncommitted_rows(u64) = number, at_least(2);
    /// Whether writes and flushes fail during a halt, with its cause. Default: they do, unless a
    /// spool keeps their rows.
    "fail_on_halt" on ACKED: pub fail_on_halt(bool) = switch;

    /// Keeps flushed rows on disk, in `<sf_dir>/<sender_id>/`, until the server has them.
    "sf_dir" on ACKED: pub sf_dir(impl Into<PathBuf> => PathBuf) = path, some_path;
    /// The name of this sender's slot in the spool directory. Default: `default`.
    "sender_id" on ACKED: pub sender_id(impl Into<String> => String) = text, slot_name;
    /// When the spool is synced to disk. Default: [`Durability::Memory`].
    "sf_durability" on ACKED: pub sf_durability(Durability) = durability;
    /// The time between syncs under [`Durability::Periodic`]. Default: 5 s.
    "sf_sync_interval_millis" on ACKED: pub sf_sync_interval(Duration) = millis, at_least_millis(1);
    /// The cap on the spool's dead letters, at which delivery halts. Default: 1 GiB.
    "sf_max_dead_letter_bytes" on ACKED: pub sf_max_dead_letter_bytes(u64) = size, at_least(1);
    /// Whether to deliver the slots that other senders abandoned in the spool directory.
    "drain_orphans" on ACKED: pub drain_orphans(bool) = switch;
    /// How many abandoned slots to deliver at a time. Default: 4.
    "max_background_drainers" on ACKED: pub max_background_drainers(usize) = number;

    /// What connecting does when no host answers. Default: [`InitialConnect::Once`], but
    /// [`InitialConnect::Retry`] once any `reconnect_*` setting is given.
    "initial_connect_retry" on ACKED: pub initial_connect_retry(InitialConnect) = initial_connect;
    /// The first pause between attempts to connect. Default: 100 ms.
    "reconnect_initial_backoff_millis" on ACKED:
        pub reconnect_initial_backoff(Duration) = millis, at_least_millis(1);
    /// The longest pause between attempts to connect. Default: 5 s.
    "reconnect_max_backoff_millis" on ACKED:
        pub reconnect_max_backoff(Duration) = millis, at_least_millis(1);
    /// How long a blocking first connect retries; zero tries each host once. Later connects never
    /// give up. Default: 5 minutes.
    "reconnect_max_duration_millis" on ACKED: pub reconnect_max_duration(Duration) = millis;
    /// The time allowed for the TCP connect to one address. Default: that of the whole attempt.
    "connect_timeout" on ACKED: pub connect_timeout(Duration) = millis, at_least_millis(1);
    /// The time allowed for one attempt on one host, up to the WebSocket upgrade. Default: 15 s.
    "auth_timeout_ms" | "auth_timeout" on WS:
        pub auth_timeout(Duration) = millis, at_least_millis(1);
    /// How long a WebSocket peer may neither acknowledge nor answer pings. While it has frames to
    /// work on, it gets four times as long. Default: 15 s.
    "silence_timeout_millis" on WS: pub silence_timeout(Duration) = millis, at_least_millis(1);
    /// Where the server must have rows before they count as confirmed (WebSocket).
    /// `true` is [`DurableAck::Replicated`].
    "request_durable_ack" on WS: pub request_durable_ack(impl Into<DurableAck> => DurableAck) = durable_ack;
    /// The time between pings while durable acks are due; zero sends none. Default: 200 ms.
    "durable_ack_keepalive_interval_millis" on WS:
        pub durable_ack_keepalive_interval(Duration) = signed_millis;

    /// The policy for each kind of refusal that has none of its own.
    "on_server_error" on ACKED: pub on_server_error(ErrorPolicy) = policy;
    /// The policy for rows that do not match their table.
    "on_schema_error" | "on_schema_mismatch_error" on ACKED: pub on_schema_error(ErrorPolicy) = policy;
    /// The policy for rows that the server cannot read.
    "on_parse_error" on ACKED: pub on_parse_error(ErrorPolicy) = policy;
    /// The policy for writes that the server does not allow.
    "on_security_error" on ACKED: pub on_security_error(ErrorPolicy) = policy;
    /// The policy for the server's internal errors.
    "on_internal_error" on ACKED: pub on_internal_error(ErrorPolicy) = policy;
    /// The policy for writes that fail on the server.
    "on_write_error" on ACKED: pub on_write_error(ErrorPolicy) = policy;
    /// How many refusals of one frame stall a WebSocket sender. Default: 4.
    "max_frame_rejections" on WS: pub max_frame_rejections(u32) = number, at_least(1);
    /// The least time that those refusals must span. Default: 5 s.
    "poison_min_escalation_window_millis" on WS:
        pub poison_min_escalation_window(Duration) = millis;
    /// How long to look for a host whose size cap takes a queued symbol. Default: 5 minutes.
    "catch_up_cap_gap_min_escalation_window_millis" on WS:
        pub catch_up_cap_gap_min_escalation_window(Duration) = millis;
    /// How many error events may wait for the handler, held to 65,536. Default: 256.
    "error_inbox_capacity" on ACKED: pub error_inbox_capacity(usize) = number, at_least(16);
    /// How many connection events may wait for the handler, held to 65,536. Default: 64.
    "connection_listener_inbox_capacity" on ACKED:
        pub connection_listener_inbox_capacity(usize) = number, at_least(1);

    /// The largest UDP payload. Default: 1,400.
    "max_datagram_size" on UDP: pub max_datagram_size(usize) = size, between(1, 65_507);
    /// How many hops a multicast datagram may take. Default: 1.
    "multicast_ttl" on UDP: pub multicast_ttl(u8) = number;
    /// The local address that datagrams leave from. Default: any.
    "bind_interface" on UDP: pub bind_interface(impl Into<IpAddr> => IpAddr) = ip_address;

    /// The ILP version, 1 to 3. Default: `None`, which asks the server.
    "protocol_version" on HTTP: pub protocol_version(impl Into<Option<u8>> => Option<u8>)
        = protocol_version, if_some(between(1, 3));
    /// The base time allowed for an HTTP request, and for connecting. Default: 10 s.
    "request_timeout" on HTTP: pub request_timeout(Duration) = millis, at_least_millis(1);
    /// Bytes a second: a request gets its size over this as extra time. Default: 100 KiB.
    "request_min_throughput" on HTTP: pub request_min_throughput(u64) = size;
    /// How long a refused HTTP request is retried before the sender stalls. Default: 10 s.
    "retry_timeout" on HTTP: pub retry_timeout(Duration) = millis;
    /// The longest pause between those retries. Default: 1 s.
    "retry_max_backoff_millis" on HTTP:
        pub retry_max_backoff(Duration) = millis, at_least_millis(10);
}

const TCP_ONLY: &str =
    "it belongs to `tcp::`; authenticate with `token`, or `username` and `password`";

const TOKEN_SOURCE: &str =
    "fetch the token in a callback, and give that to `Builder::token_source`";

/// Other clients' keys that have no counterpart here, each with what to do instead.
const REFUSED: &[(&str, &str)] = &[
    ("qwp_ws_progress", "a background thread always drives delivery, so leave it out"),
    ("tls_roots_password", "Java key stores are not read, so name a PEM file in `tls_roots`"),
    ("token_x", TCP_ONLY),
    ("token_y", TCP_ONLY),
    ("gzip", "requests are never compressed, so leave it out"),
    ("ping_timeout", "`silence_timeout_millis` says when a peer counts as dead"),
    ("pool_timeout", "a sender keeps one connection and renews it by itself, so leave it out"),
    ("own_socket", "a sender always owns its socket, so leave it out"),
    ("token_provider", TOKEN_SOURCE),
    ("azure_*", TOKEN_SOURCE),
    ("auth_failure_max_duration_millis", "a running sender never stops retrying, so leave it out"),
    ("symbol_dict_reset*", "the dictionary starts over by itself when it is full, so leave it out"),
    (
        "owned_by",
        "only the newest servers take a new table's owner over QWP, and this client does not send it; \
         create the table with `CREATE TABLE … OWNED BY`",
    ),
];

/// What to do instead of `name`, if it is refused. A `*` stands for any ending.
pub(super) fn refusal(name: &str) -> Option<(&'static str, &'static str)> {
    let matches = |key: &str| key.strip_suffix('*').map_or(key == name, |it| name.starts_with(it));
    REFUSED.iter().copied().find(|(key, _)| matches(key))
}

/// The keys of query clients and pools, which share one WebSocket connect string with senders.
#[rustfmt::skip]
pub(super) const IGNORED: &[&str] = &[
    "target", "zone", "failover", "failover_max_attempts", "failover_backoff_initial_ms",
    "failover_backoff_max_ms", "failover_max_duration_ms", "compression", "compression_level",
    "initial_credit", "max_batch_rows", "buffer_pool_size", "query_close_timeout_ms", "client_id",
    "auth", "path", "max_version", "query_timeout_ms", "replay_exec", "server_info_timeout_ms",
    "sender_pool_min", "sender_pool_max", "query_pool_min", "query_pool_max", "acquire_timeout_ms",
    "idle_timeout_ms", "max_lifetime_ms", "housekeeper_interval_ms", "lazy_connect", "pool_reap",
];

/// Every name that is not a misspelling.
pub(super) fn names() -> impl Iterator<Item = &'static str> {
    let built = KEYS.iter().flat_map(|key| [key.name].into_iter().chain(key.alias));
    built.chain(IGNORED.iter().copied()).chain(REFUSED.iter().map(|&(name, _)| name))
}
