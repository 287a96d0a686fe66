//! The grammar, the defaults, and how keys bear on each other.

use std::time::Duration;

use super::*;
use crate::config::resolve::FOREVER;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

#[test]
fn a_value_runs_to_the_first_single_semicolon() {
    for (written, meant) in
        [("a;;b;;;", "a;b;"), ("a;;", "a;"), (";;a", ";a"), ("a=b::é ;", "a=b::é ")]
    {
        let settings = settings(&format!("ws::addr=h;username=u;password={written}"));
        assert_eq!(credentials(&settings), format!("u:{meant}"));
    }
}

#[test]
fn hosts_accumulate_in_order_and_get_the_default_port() {
    let hosts = |conf| settings(conf).hosts.iter().map(Host::to_string).collect::<Vec<_>>();
    assert_eq!(
        hosts("ws::addr=b,[::1]:1;addr=a:2,[::2]"),
        ["b:9000", "[::1]:1", "a:2", "[::2]:9000"]
    );
    assert_eq!(hosts("HTTPS::addr=a;addr=b"), ["a:9000", "b:9000"]);
    assert_eq!(hosts("udp::addr=a"), ["a:9007"]);
}

#[test]
fn defaults_follow_the_scheme() {
    for (scheme, transport, tls, rows, interval) in [
        ("ws", Transport::WebSocket, false, 1000, 100),
        ("wss", Transport::WebSocket, true, 1000, 100),
        ("udp", Transport::Udp, false, 1000, 100),
        ("http", Transport::Http, false, 75_000, 1000),
        ("https", Transport::Http, true, 75_000, 1000),
    ] {
        let it = settings(&format!("{scheme}::addr=h"));
        assert_eq!((it.transport, it.tls), (transport, tls.then_some(Trust::Roots(DEFAULT_ROOTS))));
        assert_eq!(it.buffers.flush_rows, Some(rows));
        assert_eq!(it.buffers.flush_interval, Some(ms(interval)));
        assert_eq!(it.queue.max_bytes, 128 << 20);
    }
    let spooled = settings("ws::addr=h;sf_dir=d;max_background_drainers=9");
    assert_eq!(spooled.queue.max_bytes, 10 << 30);
    assert_eq!(spooled.spool.unwrap().orphan_drainers, 0);
}

#[test]
fn auto_flush_off_leaves_no_trigger() {
    let it = settings("ws::addr=h;auto_flush=off;auto_flush_rows=off").buffers;
    assert_eq!((it.flush_rows, it.flush_bytes, it.flush_interval), (None, None, None));
}

#[test]
fn a_reconnect_key_turns_on_the_first_retry_unless_told_otherwise() {
    let mode = |keys| settings(&format!("ws::addr=h;{keys}")).link.initial_connect;
    assert_eq!(mode(""), InitialConnect::Once);
    assert_eq!(mode("reconnect_max_duration_millis=1"), InitialConnect::Retry);
    assert_eq!(
        mode("reconnect_max_duration_millis=1;initial_connect_retry=off"),
        InitialConnect::Once
    );
}

#[test]
fn a_default_makes_way_for_the_given_end_of_a_range() {
    for (key, millis) in [("initial", 9000), ("max", 5)] {
        let it = settings(&format!("ws::addr=h;reconnect_{key}_backoff_millis={millis}")).retry;
        assert_eq!((it.initial_backoff, it.max_backoff), (ms(millis), ms(millis)));
    }
    assert_eq!(settings("ws::addr=h;max_buf_size=2k").buffers.initial_bytes, 2048);
}

#[test]
fn a_policy_of_its_own_beats_the_general_one() {
    let it = settings("ws::addr=h;on_server_error=terminal;on_write_error=auto").retry.policies;
    assert_eq!((it.schema, it.write), (ErrorPolicy::Terminal, ErrorPolicy::Auto));
}

#[test]
fn http_timeouts_stand_in_for_the_websocket_ones() {
    let it = settings("http::addr=h;retry_timeout=7;request_timeout=8");
    assert_eq!((it.retry.max_rejections, it.retry.rejection_window), (1, ms(7)));
    assert_eq!(it.link.handshake_timeout, ms(8));
}

#[test]
fn durable_acks_have_tiers() {
    use crate::config::DurableAck::*;

    let words = ["off", "false", "on", "true", "replicated", "local", "local,replicated"];
    let tiers =
        words.map(|it| settings(&format!("ws::addr=h;request_durable_ack={it}")).link.durable_ack);
    assert_eq!(tiers, [Off, Off, Replicated, Replicated, Replicated, Local, LocalAndReplicated]);
}

#[test]
fn a_keepalive_of_zero_or_less_sends_no_pings() {
    for millis in [0, -5] {
        let conf = format!("ws::addr=h;durable_ack_keepalive_interval_millis={millis}");
        assert_eq!(settings(&conf).link.durable_ack_ping, None);
    }
}

#[test]
fn query_and_pool_keys_change_nothing_on_websocket_and_are_refused_elsewhere() {
    let plain = setters::described(&settings("wss::addr=h"));
    for key in keys::IGNORED {
        assert_eq!(setters::described(&settings(&format!("wss::addr=h;{key}=?"))), plain);
        assert!(message(Builder::from_conf(&format!("http::{key}=?"))).contains("does not apply"));
    }
}

#[test]
fn every_huge_duration_is_held_to_ten_years() {
    let huge = u64::MAX.to_string();
    let held = format!("{FOREVER:?}");
    let mut durations = 0;
    for (base, entries, _) in setters::CASES {
        if !setters::described(&settings(&format!("{base}{entries}"))).contains("777ms") {
            continue;
        }
        let it = setters::described(&settings(&format!("{base}{}", entries.replace("777", &huge))));
        assert!(it.contains(&held) && !it.contains(&huge[..15]), "{entries}");
        durations += 1;
    }
    assert_eq!(durations, 18);
}

#[test]
fn huge_sizes_are_held_to_what_can_work() {
    let builder = Builder::new(Scheme::Ws, "h").max_buf_size(usize::MAX).init_buf_size(usize::MAX);
    let it = builder.max_name_len(255).error_inbox_capacity(usize::MAX).settings().unwrap();
    assert_eq!((it.buffers.max_bytes, it.buffers.initial_bytes), (u32::MAX as usize, 16 << 20));
    assert_eq!((it.buffers.max_name_len, it.observers.error_inbox_capacity), (127, 65_536));
}

const DEFAULT_ROOTS: Roots =
    if cfg!(feature = "webpki-roots") { Roots::SystemAndBundled } else { Roots::System };

#[test]
fn a_string_as_a_file_holds_it_means_the_same() {
    for end in ["", ";"] {
        for (before, after) in [("", "\n"), ("", "\r\n"), ("\u{feff}", "\r\n\r\n"), ("\n ", "")] {
            let conf = format!("{before}ws::addr=h;username=u;password=p {end}{after}");
            assert_eq!(credentials(&settings(&conf)), "u:p ", "{conf:?}");
        }
    }
    assert_eq!(settings("ws::addr=h; \n").hosts[0].name, "h");
}

#[test]
fn the_spellings_of_other_clients_work() {
    let it = settings(
        "qwpwss::addr=h;tls_ca=pem_file;tls_roots=ca.pem;auto_flush_bytes=0;\
         on_schema_mismatch_error=halt;sf_max_bytes=1m;proxy=disable;",
    );
    assert_eq!(
        (it.transport, it.tls),
        (Transport::WebSocket, Some(Trust::PemFile("ca.pem".into())))
    );
    assert_eq!((it.buffers.flush_bytes, it.queue.segment_bytes), (None, 1 << 20));
    assert_eq!(it.retry.policies.schema, ErrorPolicy::Terminal);
    assert!(it.proxy.is_none() && settings("qwpws::addr=h").tls.is_none());
}

#[test]
fn a_base_path_may_have_slashes_at_either_end() {
    for (given, path) in [("questdb", "/questdb"), ("/a/b/", "/a/b"), ("/", ""), ("", "")] {
        assert_eq!(settings(&format!("http::addr=h;base_path={given};")).base_path, path);
    }
}
