//! Keeping a connection, replacing one, and getting in.

use std::sync::atomic::{AtomicU32, Ordering};

use qwp_sender::Failures;

use super::*;

#[test]
fn a_connection_that_the_server_ends_is_no_failure() {
    let receiver = Receiver::http();
    let mut sender = connect(&receiver, "");
    send(&mut sender, 0..1).unwrap();
    send(&mut sender, 1..2).unwrap();
    assert_eq!(receiver.connections(), 1);

    receiver.disconnect();
    receiver.wait_for_closes(1);
    send(&mut sender, 2..3).unwrap();
    // As when it closes just as a request sets out.
    receiver.once(When::message(), Fault::Disconnect);
    send(&mut sender, 3..4).unwrap();
    receiver.once(When::message(), reply("204 No Content", "Connection: close\r\n", ""));
    send(&mut sender, 4..5).unwrap();
    send(&mut sender, 5..6).unwrap();

    assert_numbers(&receiver, [0, 1, 2, 3, 5]);
    let negotiations = receiver.requests().iter().filter(|it| it.path == "/settings").count();
    assert_eq!((receiver.connections(), negotiations), (4, 4));
    assert_eq!(sender.stats().failures, Failures::default());
}

#[test]
fn a_proxy_may_close_the_connection_behind_the_settings() {
    let receiver = Receiver::http();
    receiver.once(When::connect(), reply("200 OK", "Connection: close\r\n", r#"{"config":{}}"#));
    let mut sender = connect(&receiver, "");
    send(&mut sender, 1..2).unwrap();
    assert_eq!(receiver.messages(), [b"t n=1i 1000\n"]);
    assert_eq!(sender.stats().failures, Failures::default());
}

#[test]
fn rows_find_the_host_that_takes_them() {
    let [replica, overloaded, writer] = [(); 3].map(|()| Receiver::http());
    replica.always(When::connect(), reply("200 OK", "", r#"{"config":{"accepting.writes":[]}}"#));
    overloaded.always(When::message(), Fault::Status(503));
    let mut sender = connect(&replica, &format!("addr={},{};", overloaded.addr(), writer.addr()));
    send(&mut sender, 0..3).unwrap();
    assert_numbers(&writer, 0..3);
    assert!(replica.messages().is_empty());
}

#[test]
fn basic_credentials_go_over_tls_and_wrong_ones_halt() {
    let receiver = Receiver::builder(Scheme::Http).tls().basic_auth("me", "right").start().unwrap();
    receiver.once(When::message(), Fault::Trickle);
    send(&mut connect(&receiver, "username=me;password=right;"), 0..3000).unwrap();
    let mut sender = connect(&receiver, "username=me;password=wrong;");
    assert_eq!(send(&mut sender, 0..1).unwrap_err().kind(), ErrorKind::NotAllowed);
    assert_eq!((sender.stats().state, sender.stats().rows_queued), (State::Halted, 1));
    assert_numbers(&receiver, 0..3000);
}

#[test]
fn a_token_that_expires_on_a_connection_is_fetched_anew() {
    let (receiver, issued) = (Receiver::http(), AtomicU32::new(0));
    let source = move || Ok(issued.fetch_add(1, Ordering::Relaxed).to_string());
    let mut sender = builder(&receiver, "schema_mode=off;").token_source(source).connect().unwrap();
    send(&mut sender, 0..1).unwrap();
    receiver.once(When::message(), Fault::Status(401));
    send(&mut sender, 1..2).unwrap();
    assert_eq!(receiver.requests().last().unwrap().header("authorization"), Some("Bearer 1"));
    assert_numbers(&receiver, 0..2);
}
