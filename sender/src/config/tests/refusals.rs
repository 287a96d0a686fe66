//! What is refused, in which words, and what those words never give away.

use super::*;

#[test]
#[rustfmt::skip]
fn a_faulty_string_is_refused_at_once() {
    for (conf, expected) in [
        ("", "starts with a scheme and `::`"),
        ("addr=[::1]:9000", "starts with a scheme and `::`"),
        ("http://localhost:9000", "starts with a scheme and `::`"),
        ("udps::addr=h", "unknown scheme: use one of `ws::`"),
        ("tcp::addr=h;token_x=x", "`tcp::` (ILP over TCP) is not supported: use `ws::`"),
        ("tcps::addr=h", "`tcps::` (ILP over TCP) is not supported"),
        ("ws::;addr=h", "entry 1 of the connect string is blank"),
        ("ws::addr=h;auto_flush", "`auto_flush` lacks its `=`"),
        ("ws::addr=h;nonsense", "entry 2 of the connect string is not `key=value`"),
        ("ws::addr=h;zone=\u{85}", "`zone` must not hold a control character"),
        ("ws::user=a;username=b", "`username` is given twice"),
        ("ws::zone=a;zone=a", "`zone` is given twice"),

        ("ws::ADDR=h", "unknown key `ADDR`; did you mean `addr`?"),
        ("ws::addr=h; token=t", "unknown key ` token`; did you mean `token`?"),
        ("ws::user=u;passwd=p", "unknown key `passwd`; did you mean `password`?"),
        ("ws::addr=h;frobnicate=1", "unknown key `frobnicate`; did you mean"),
        ("ws::token=t;auto_flush_row=1", "`auto_flush_row`; did you mean `auto_flush_rows`?"),
        ("tcp::addr=:0;oops;token_x=;sf_dri=d", "`sf_dri`; did you mean `sf_dir`?"),

        ("udp::token=t", "`token` does not apply to `udp::`, only to `ws::`, `wss::`, `http::`"),
        ("udp::sf_dir=d", "`sf_dir` does not apply"),
        ("ws::tls_verify=on", "`tls_verify` does not apply"),
        ("ws::retry_timeout=x", "`retry_timeout` does not apply"),
        ("http::auth_timeout=1", "`auth_timeout` does not apply"),
        ("ws::qwp_ws_progress=manual", "`qwp_ws_progress` is not supported"),
        ("wss::tls_roots_password=p", "`tls_roots_password` is not supported: Java key stores"),
        ("wss::tls_roots=trust.JKS", "not a Java key store"),
        ("http::token_y=y", "`token_y` is not supported: it belongs to `tcp::`"),
        ("wss::tls_ca=mine", "`tls_ca` must be one of"),
        ("ws::transaction=strict", "`transaction` does not support `strict`: use `on`"),
        ("ws::on_server_error=drop", "`on_server_error` does not support `drop`: use `dead_letter`"),
        ("ws::addr=host/questdb", "a path goes in `base_path`"),
        ("ws::base_path=/a?b", "`base_path` must be a path"),
        ("ws::proxy=socks5://p", "`proxy` must be an `http://` proxy"),
        ("ws::sf_durability=append", "does not support `append`"),

        ("ws::addr=", "`addr` entry 1 has an empty host"),
        ("ws::addr=a,,b", "`addr` entry 2 has an empty host"),
        ("ws::addr=a:0", "needs a port from 1 to 65535"),
        ("ws::addr=a:65536", "needs a port from 1 to 65535"),
        ("ws::addr=a:+1", "needs a port from 1 to 65535"),
        ("ws::addr=a;addr=A:9000", "entry 2 is a duplicate"),
        ("ws::addr=::1", "write IPv6 as"),
        ("ws::addr=[x]:1", "not a valid IPv6 address"),
        ("ws::addr=a b", "only ASCII letters"),
        ("ws::addr=http://a", "not a URL"),
        ("ws::addr=u:p@a", "must not hold credentials"),
        ("udp::addr=a,b", "only one host"),

        ("ws::transaction=yes", "`transaction` must be one of `on`, `off`"),
        ("ws::auto_flush_rows=-1", "`auto_flush_rows` must be a whole number"),
        ("ws::auto_flush_rows=0", "`auto_flush_rows` must be at least 1"),
        ("ws::max_buf_size=1.5m", "`max_buf_size` must be a size"),
        ("ws::sf_max_total_bytes=16777216t", "is too large"),
        ("ws::connect_timeout=18446744073709551616", "is too large"),
        ("ws::connect_timeout=5s", "whole number of milliseconds"),
        ("ws::connect_timeout=0", "must be at least 1 ms"),
        ("ws::sf_max_segment_bytes=1023", "must be at least 1024"),
        ("ws::error_inbox_capacity=15", "must be at least 16"),
        ("ws::sf_dir=", "`sf_dir` must not be empty"),
        ("ws::sender_id=a/b", "`sender_id` must be"),
        ("ws::username=a:b", "must not hold a `:`"),
        ("ws::token=", "`token` must not be empty"),
        ("ws::token=a b", "printable ASCII"),
        ("udp::multicast_ttl=256", "is too large"),
        ("udp::max_datagram_size=65508", "must be 1 to 65507"),
        ("udp::bind_interface=eth0", "must be an IP address"),
        ("http::retry_max_backoff_millis=9", "must be at least 10 ms"),

        ("ws::token=t;password=p", "`token` excludes"),
        ("wss::tls_roots=r;tls_ca=os_roots", "`tls_ca` excludes"),
        ("wss::tls_roots=r;tls_verify=unsafe_off", "`tls_verify=unsafe_off` excludes"),
        ("ws::auto_flush=off;auto_flush_rows=1", "excludes `auto_flush_rows`"),
        ("ws::auto_flush=off;auto_flush_bytes=1", "excludes `auto_flush_bytes`"),
        ("ws::auto_flush=off;auto_flush_interval=1", "excludes `auto_flush_interval`"),
        ("ws::init_buf_size=2k;max_buf_size=1k", "must not exceed `max_buf_size`"),
        ("ws::reconnect_initial_backoff_millis=2;reconnect_max_backoff_millis=1", "must not exceed"),
    ] {
        let message = message(Builder::from_conf(conf));
        assert!(message.contains(expected), "{conf} gave: {message}");
    }
}

#[test]
fn what_a_setter_could_still_supply_is_missed_only_on_connecting() {
    for (conf, expected) in [
        ("ws::", "`addr` is missing"),
        ("ws::addr=h;username=u", "needs `password`"),
        ("ws::addr=h;password=p", "needs `username`"),
        ("ws::addr=h;sf_durability=flush", "needs `sf_dir`"),
        ("ws::addr=h;sf_durability=periodic", "needs `sf_dir`"),
        ("ws::addr=h;drain_orphans=on", "needs `sf_dir`"),
        ("ws::addr=h;sf_max_dead_letter_bytes=1", "needs `sf_dir`"),
        ("ws::addr=h;sf_dir=d;sf_sync_interval_millis=1", "needs `sf_durability=periodic`"),
    ] {
        let message = message(Builder::from_conf(conf).unwrap().settings());
        assert!(message.contains(expected), "{conf} gave: {message}");
    }
}

#[test]
fn a_misplaced_secret_is_not_repeated() {
    for conf in [
        "hunter",
        "hunter::addr=h",
        "top::hunter=2",
        "ws://bob:hunter@h",
        "ws::addr=bob:hunter@h",
        "ws::addr=bob:hunter",
        "ws::addr=bob:top;hunter=2",
        "ws::addr=bob:123;hunter=2@h",
        "ws::addr=h;;password=hunter",
        "ws::addr=h;password=top;hunter",
        "ws::addr=h;password=top;hunter=2",
        "ws::addr=h;password;hunter=2",
        "ws::addr=h;password:hunter",
        "ws::addr=h;password:hunter=",
        "ws::addr=h;passwordhunter=",
        "ws::addr=h;toknehunter==",
        "ws::addr=h;pasword=hunter",
        "ws::addr=h;pasword=top;hunter=2",
        "ws::addr=h;token=hunter\n;",
        "ws::addr=h;proxy=ann:hunter@",
        "ws::addr=h;proxy=ann:top;hunter=2@h",
        "ws::addr=h;azure_Hunter2hunter=1",
        "ws::addr=h;auto_flush=offtoken=hunter",
        "ws::addr=h;sf_dir=d;;token=hunter",
        "wss::addr=h;tls_roots_password=top;hunter=2",
    ] {
        let message = message(Builder::from_conf(conf));
        assert!(!message.contains("hunter"), "{conf} gave: {message}");
    }
}

#[test]
fn debug_shows_keys_but_no_values() {
    let builder = Builder::new(Scheme::Ws, "bob:hunter@h").password("hunter").token("hunter");
    let expected = r#"Builder { scheme: Ws, keys: ["addr", "password", "token"], .. }"#;
    assert_eq!(format!("{builder:?}"), expected);
}

#[test]
fn faults_in_the_environment_name_the_variable() {
    let from = |value: Option<&str>| Builder::from_env_value(value.map(Into::into));
    assert_eq!(from(Some("udp::addr=h")).unwrap().scheme, Scheme::Udp);
    assert_eq!(message(from(None)), "QDB_CLIENT_CONF is not set");
    assert!(message(from(Some("ws::adr=h"))).starts_with("QDB_CLIENT_CONF: unknown key"));
    #[cfg(unix)]
    {
        let bytes = std::os::unix::ffi::OsStringExt::from_vec(b"ws::token=hunter\xff".to_vec());
        assert_eq!(message(Builder::from_env_value(Some(bytes))), "QDB_CLIENT_CONF is not UTF-8");
    }
}

#[test]
fn mutated_strings_never_panic_or_show_the_password() {
    let pieces =
        ["", "", ";", ";;", "=", ":", "::", ",", "[", "]", "@", "-", "é", "\0", "k", "9999999999"];
    let mut rng = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..1000 {
        let (base, entries, _) = rng.choice(setters::CASES).unwrap();
        let secret = if base.starts_with("udp") { "" } else { "user=u;password=hunter=;" };
        let mut conf: Vec<char> = format!("{base}{secret}{entries}").chars().collect();
        for _ in 0..rng.usize(1..3) {
            let start = rng.usize(..conf.len());
            conf.splice(start..start + rng.usize(..2), rng.choice(pieces).unwrap().chars());
        }
        let conf = String::from_iter(conf);
        match Builder::from_conf(&conf).and_then(|builder| builder.settings()) {
            Ok(_) => accepted += 1,
            Err(error) => assert!(!error.to_string().contains("hunter"), "{conf} gave: {error}"),
        }
    }
    assert!((50..950).contains(&accepted), "{accepted} accepted");
}

#[test]
fn the_keys_of_single_clients_are_refused_by_name_with_advice() {
    let keys = "gzip ping_timeout pool_timeout own_socket token_provider azure_client_id owned_by \
                auth_failure_max_duration_millis symbol_dict_reset symbol_dict_reset_threshold";
    for key in keys.split(' ') {
        let text = message(Builder::from_conf(&format!("ws::addr=h;{key}=hunter2;")));
        assert!(text.starts_with(&format!("`{key}` is not supported: ")), "{text}");
        assert!(!text.contains("hunter2"), "{text}");
    }
}

#[test]
fn bundled_roots_need_their_feature_and_a_pem_file_its_path() {
    let bundled = Builder::from_conf("wss::addr=h;tls_ca=webpki_roots");
    match cfg!(feature = "webpki-roots") {
        true => {
            assert_eq!(bundled.unwrap().settings().unwrap().tls, Some(Trust::Roots(Roots::Bundled)))
        }
        false => assert!(message(bundled).contains("the `webpki-roots` feature")),
    }
    let no_path = Builder::from_conf("wss::addr=h;tls_ca=pem_file").unwrap();
    assert_eq!(message(no_path.settings()), "`tls_ca=pem_file` needs `tls_roots`");
}
