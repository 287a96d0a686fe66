//! TLS and credentials.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use qwp_sender::State;

use super::*;

fn wss(server: &Receiver) -> String {
    format!("wss::addr={};", server.addr())
}

#[test]
fn pem_roots_are_trusted() {
    let server = server(|it| it.tls());
    deliver(&mut quick(&server.conf()).connect().unwrap(), 0..3000).unwrap();
    assert_received(&server, 0..3000);
}

#[test]
fn a_certificate_that_no_root_vouches_for_is_refused_before_any_credential_is_sent() {
    let server = server(|it| it.tls());
    let stranger = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let roots = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&roots, stranger.cert.pem()).unwrap();

    let builder = quick(&wss(&server)).token("secret");
    let error = builder.clone().tls_roots(roots.path()).connect().unwrap_err();
    assert_says(&error, ErrorKind::Connection, &["TLS handshake", "certificate"]);
    builder.connect().expect_err("the system's roots do not know it");
    assert!(server.requests().is_empty());
}

#[test]
fn the_checks_can_be_skipped() {
    let server = server(|it| it.tls());
    let builder = quick(&wss(&server)).danger_skip_tls_verification(true);
    deliver(&mut builder.connect().unwrap(), 0..3).unwrap();
    assert_received(&server, 0..3);
}

#[test]
fn a_roots_file_without_certificates_is_named() {
    let roots = tempfile::NamedTempFile::new().unwrap();
    let error = quick(&wss(&Receiver::ws())).tls_roots(roots.path()).connect().unwrap_err();
    assert_says(&error, ErrorKind::Config, &["tls_roots", "no certificate"]);
}

#[test]
fn a_frame_of_a_mebibyte_reaches_a_slow_reader_over_tls() {
    let server = server(|it| it.tls());
    server.always(When::connect(), Fault::ReadSlowly);
    let mut sender = quick(&server.conf()).connect().unwrap();
    let bytes = Vec::from_iter((0..1 << 20).map(|n: u32| (n % 251) as u8));
    sender.table("t").column("bytes", &bytes[..]).at_now().unwrap();
    sender.close().unwrap();
    assert!(server.rows()[0].get("bytes") == Some(&Value::Binary(bytes.into())));
    assert_eq!(server.connections(), 1);
}

#[test]
fn basic_and_bearer_credentials_are_sent() {
    let basic = server(|it| it.basic_auth("ingest", "pä;ss:word"));
    let conf = basic.conf() + "username=ingest;password=pä;;ss:word;";
    deliver(&mut quick(&conf).connect().unwrap(), 0..1).unwrap();
    let bearer = server(|it| it.bearer_token("abc.def"));
    deliver(&mut quick(&bearer.conf()).token("abc.def").connect().unwrap(), 0..1).unwrap();
}

#[test]
fn refused_credentials_name_the_host_and_go_to_no_other() {
    for status in [401, 403] {
        let (first, second) = (Receiver::ws(), Receiver::ws());
        first.once(When::connect(), Fault::Status(status));
        let builder = quick(&conf_for(&[&first, &second])).token("abc");
        let error = builder.initial_connect_retry(InitialConnect::Retry).connect().unwrap_err();
        assert_says(
            &error,
            ErrorKind::NotAllowed,
            &[&first.addr().to_string(), &status.to_string()],
        );
        assert_eq!(second.connections(), 0);
    }
}

#[test]
fn credentials_refused_on_a_reconnect_fail_the_waits_and_are_fetched_and_tried_again() {
    let server = server(|it| it.bearer_token("old"));
    let token = Arc::new(Mutex::new("old"));
    let source = token.clone();
    let builder =
        quick(&server.conf()).token_source(move || Ok(source.lock().unwrap().to_string()));
    let mut sender = builder.connect().unwrap();
    server.set_bearer_token("new");
    server.disconnect();
    write(&mut sender, "t", 0..5);
    for _ in 0..3 {
        let error = settle(&mut sender).unwrap_err();
        assert_says(&error, ErrorKind::NotAllowed, &["5 rows unconfirmed", "401"]);
    }
    let stats = sender.stats();
    assert!(stats.state == State::Stalled && stats.failures.not_allowed >= 3, "{stats:?}");

    *token.lock().unwrap() = "new";
    server.wait_for_rows(5);
    sender.close().unwrap();
    assert_received(&server, 0..5);
}

#[test]
fn the_token_is_asked_for_on_each_connect_and_its_source_may_fail() {
    let server = server(|it| it.bearer_token("first"));
    let calls = AtomicUsize::new(0);
    let builder =
        quick(&server.conf()).token_source(move || match calls.fetch_add(1, Ordering::Relaxed) {
            0 => Ok("first".into()),
            1 => Err("the vault is sealed".into()),
            2 => panic!("a bug in the token source"),
            _ => Ok("second".into()),
        });
    let mut sender = builder.connect().unwrap();
    server.set_bearer_token("second");
    server.disconnect();
    deliver(&mut sender, 0..5).unwrap();
    assert_eq!(server.requests()[1].header("Authorization"), Some("Bearer second"));
}

#[test]
fn a_token_source_that_hangs_does_not_pile_up_threads() {
    let server = Receiver::ws();
    let (_never_sent, blocker) = mpsc::channel::<String>();
    let blocker = Mutex::new(blocker);
    let builder = quick(&server.conf()).token_source(move || Ok(blocker.lock().unwrap().recv()?));
    let (builder, events) = Events::of(builder.auth_timeout(Duration::from_millis(1)));
    let _sender = builder.initial_connect_retry(InitialConnect::Background).connect().unwrap();
    let mut failures = (0..100).map(|_| events.next(EventKind::ConnectFailed).to_string());
    assert!(failures.any(|it| it.contains("token source") && it.contains("have not returned")));
}

#[test]
fn no_configured_text_can_add_a_header() {
    const TEXT: &str = "x\r\nOrigin: y";
    let server = Receiver::ws();
    let builder = || quick(&server.conf());
    for builder in [
        builder().token(TEXT),
        builder().token_source(|| Ok(TEXT.into())),
        builder().username(TEXT).password("x"),
        builder().addr(format!("{}{TEXT}", server.addr())),
    ] {
        assert!(!builder.connect().unwrap_err().to_string().contains("Origin"));
    }
    assert_eq!(server.connections(), 0);
}
