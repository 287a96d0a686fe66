//! The string and the setters are two ways to the same settings.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use super::*;

const TIME: Duration = Duration::from_millis(777);

/// A string to start from, entries to add to it, and the setters that should do the same.
type Case = (&'static str, &'static str, fn(Builder) -> Builder);

const WS: &str = "ws::addr=h;";
const WSS: &str = "wss::addr=h;";
const BASIC: &str = "ws::addr=h;username=u;password=p;";
const SPOOL: &str = "ws::addr=h;sf_dir=d;";
const UDP: &str = "udp::addr=h;";
const HTTP: &str = "http::addr=h;";

#[rustfmt::skip]
pub(super) const CASES: &[Case] = &[
    (WS, "addr=g:1", |b| b.addr("h,g:1")),
    (WS, "username=u;password=p", |b| b.username("u").password("p")),
    (HTTP, "user=u;pass=p", |b| b.username("u").password("p")),
    (WS, "base_path=/db", |b| b.base_path("/db")),
    (HTTP, "proxy=http://p:1", |b| b.proxy("http://p:1")),
    (UDP, "name=feed", |b| b.name("feed")),
    (WS, "token=t", |b| b.token("t")),
    (WSS, "tls_roots=ca.pem", |b| b.tls_roots("ca.pem")),
    (WSS, "tls_ca=os_roots;tls_verify=unsafe_off", |b| b.danger_skip_tls_verification(true)),
    (WS, "auto_flush=off", |b| b.auto_flush(false)),
    (WS, "auto_flush_rows=7", |b| b.auto_flush_rows(7)),
    (WS, "auto_flush_rows=off", |b| b.auto_flush_rows(None)),
    (WS, "auto_flush_bytes=7k", |b| b.auto_flush_bytes(7 << 10)),
    (WS, "auto_flush_interval=777", |b| b.auto_flush_interval(TIME)),
    (WS, "auto_flush_interval=off", |b| b.auto_flush_interval(None)),
    (WS, "init_buf_size=7KB", |b| b.init_buf_size(7 << 10)),
    (WS, "max_buf_size=7M", |b| b.max_buf_size(7 << 20)),
    (WS, "max_name_len=77", |b| b.max_name_len(77)),
    (UDP, "check_types=off", |b| b.check_types(false)),
    (WS, "schema_mode=strict", |b| b.schema_mode(SchemaMode::Strict)),
    (HTTP, "schema_wait_millis=777", |b| b.schema_wait(TIME)),
    (HTTP, "sql_timeout_millis=777", |b| b.sql_timeout(TIME)),
    (UDP, "sf_max_total_bytes=7t", |b| b.sf_max_total_bytes(7 << 40)),
    (UDP, "sf_append_deadline_millis=777", |b| b.sf_append_deadline(TIME)),
    (UDP, "close_flush_timeout_millis=-1", |b| b.close_flush_timeout(Duration::ZERO)),
    (WS, "sf_max_segment_bytes=7777b", |b| b.sf_max_segment_bytes(7777)),
    (HTTP, "transaction=on", |b| b.transaction(true)),
    (HTTP, "fail_on_halt=off", |b| b.fail_on_halt(false)),
    (HTTP, "sf_dir=d", |b| b.sf_dir("d")),
    (SPOOL, "sender_id=a-1_", |b| b.sender_id("a-1_")),
    (SPOOL, "sf_durability=flush", |b| b.sf_durability(Durability::Flush)),
    ("ws::addr=h;sf_dir=d;sf_durability=periodic;", "sf_sync_interval_millis=777", |b| b.sf_sync_interval(TIME)),
    (SPOOL, "sf_max_dead_letter_bytes=7g", |b| b.sf_max_dead_letter_bytes(7 << 30)),
    (SPOOL, "drain_orphans=true", |b| b.drain_orphans(true)),
    ("ws::addr=h;sf_dir=d;drain_orphans=on;", "max_background_drainers=7", |b| b.max_background_drainers(7)),
    (HTTP, "initial_connect_retry=async", |b| b.initial_connect_retry(InitialConnect::Background)),
    (WS, "reconnect_initial_backoff_millis=777", |b| b.reconnect_initial_backoff(TIME)),
    (WS, "reconnect_max_backoff_millis=777", |b| b.reconnect_max_backoff(TIME)),
    (HTTP, "reconnect_max_duration_millis=777", |b| b.reconnect_max_duration(TIME)),
    (HTTP, "connect_timeout=777", |b| b.connect_timeout(TIME)),
    (WS, "auth_timeout_ms=777", |b| b.auth_timeout(TIME)),
    (WS, "auth_timeout=777", |b| b.auth_timeout(TIME)),
    (WS, "silence_timeout_millis=777", |b| b.silence_timeout(TIME)),
    (WS, "request_durable_ack=on", |b| b.request_durable_ack(true)),
    (WS, "max_uncommitted_rows=500", |b| b.max_uncommitted_rows(500)),
    (WS, "durable_ack_keepalive_interval_millis=777", |b| b.durable_ack_keepalive_interval(TIME)),
    (SPOOL, "on_server_error=dead_letter", |b| b.on_server_error(ErrorPolicy::DeadLetter)),
    (HTTP, "on_schema_error=retriable", |b| b.on_schema_error(ErrorPolicy::Retriable)),
    (WS, "on_parse_error=terminal", |b| b.on_parse_error(ErrorPolicy::Terminal)),
    (WS, "on_security_error=retriable_other", |b| b.on_security_error(ErrorPolicy::RetriableOther)),
    (WS, "on_internal_error=terminal", |b| b.on_internal_error(ErrorPolicy::Terminal)),
    (WS, "on_write_error=terminal", |b| b.on_write_error(ErrorPolicy::Terminal)),
    (WS, "max_frame_rejections=7", |b| b.max_frame_rejections(7)),
    (WS, "poison_min_escalation_window_millis=777", |b| b.poison_min_escalation_window(TIME)),
    (WS, "catch_up_cap_gap_min_escalation_window_millis=777", |b| b.catch_up_cap_gap_min_escalation_window(TIME)),
    (HTTP, "error_inbox_capacity=77", |b| b.error_inbox_capacity(77)),
    (HTTP, "connection_listener_inbox_capacity=7", |b| b.connection_listener_inbox_capacity(7)),
    (UDP, "max_datagram_size=777", |b| b.max_datagram_size(777)),
    (UDP, "multicast_ttl=0", |b| b.multicast_ttl(0)),
    (UDP, "bind_interface=127.0.0.1", |b| b.bind_interface(Ipv4Addr::LOCALHOST)),
    (HTTP, "protocol_version=2", |b| b.protocol_version(2)),
    (HTTP, "request_timeout=777", |b| b.request_timeout(TIME)),
    (HTTP, "request_min_throughput=0", |b| b.request_min_throughput(0)),
    (HTTP, "retry_timeout=777", |b| b.retry_timeout(TIME)),
    (HTTP, "retry_max_backoff_millis=777", |b| b.retry_max_backoff(TIME)),
];

/// All of the settings, as text that can be compared.
pub(super) fn described(it: &Settings) -> String {
    let inboxes = (it.observers.error_inbox_capacity, it.observers.connection_inbox_capacity);
    let target = (it.transport, &it.hosts, &it.tls, credentials(it), &it.base_path, &it.proxy);
    let delivery =
        (it.buffers, &it.schema, it.queue, &it.spool, it.link, it.retry, it.udp, it.http);
    format!("{target:?} {delivery:?} {inboxes:?} {:?}", it.observers.name)
}

#[test]
fn each_key_has_an_effect_and_its_setter_has_the_same() {
    for (base, entries, set) in CASES {
        let by_string = described(&settings(&format!("{base}{entries}")));
        let by_setter = described(&set(Builder::from_conf(base).unwrap()).settings().unwrap());
        assert_eq!(by_string, by_setter, "{entries}");
        assert_ne!(by_string, described(&settings(base)), "{entries}");
    }
    let given = || CASES.iter().flat_map(|case| case.1.split([';', '=']));
    for key in keys::KEYS {
        assert!(given().any(|name| name == key.name), "no case for {}", key.name);
    }
}

#[test]
fn a_setter_overrides_the_string() {
    let builder = Builder::from_conf(BASIC).unwrap().addr("g:1").password("q");
    let expected = settings("ws::addr=g:1;username=u;password=q");
    assert_eq!(described(&builder.settings().unwrap()), described(&expected));
}

#[test]
fn setters_pass_the_same_checks() {
    let ws = || Builder::new(Scheme::Ws, "h");
    let refused = [
        (ws().max_buf_size(1), "`max_buf_size` must be at least 1024"),
        (ws().multicast_ttl(1), "`multicast_ttl` does not apply to `ws::`"),
        (ws().danger_skip_tls_verification(true), "`tls_verify` does not apply"),
        (ws().silence_timeout(Duration::ZERO), "must be at least 1 ms"),
        (ws().sf_dir("d").sender_id("../up"), "`sender_id` must be"),
        (ws().username("u").token_source(|| Ok("t".into())), "`token_source` excludes"),
        (Builder::new(Scheme::Udp, "h").token_source(|| Ok("t".into())), "does not apply"),
        (Builder::new(Scheme::Http, "h").protocol_version(4), "must be 1 to 3"),
    ];
    for (builder, expected) in refused {
        let message = message(builder.settings());
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn no_text_can_add_a_header() {
    let (ws, text) = (|| Builder::new(Scheme::Ws, "h"), "a\r\nX-Extra: 1");
    for (builder, key) in [
        (ws().addr(text), "`addr`"),
        (ws().addr("a\nb"), "`addr`"),
        (ws().token(text), "`token`"),
        (ws().username("a\nb").password("p"), "`username`"),
        (ws().username("u").password(text), "`password`"),
    ] {
        assert!(message(builder.settings()).starts_with(key));
    }
    let rotating = ws().token_source(move || Ok(text.into())).settings().unwrap();
    assert_eq!(credentials(&rotating), "the token must not hold a control character");
}

#[test]
fn the_token_source_replaces_the_token_and_is_asked_each_time() {
    let calls = AtomicU32::new(0);
    let source = move || Ok(calls.fetch_add(1, Ordering::Relaxed).to_string());
    let builder = Builder::from_conf("ws::addr=h;token=old").unwrap().token_source(source);
    let settings = builder.settings().unwrap();
    assert_eq!([credentials(&settings), credentials(&settings)], ["0", "1"]);
}

#[test]
fn a_handler_gives_dead_letters_somewhere_to_go() {
    let builder = Builder::from_conf("ws::addr=h;on_write_error=dead_letter").unwrap();
    let observers = builder.on_dead_letter(drop).on_event(drop).settings().unwrap().observers;
    assert!(observers.on_dead_letter.is_some() && observers.on_event.is_some());
}
