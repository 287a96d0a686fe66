//! The first connection: its three modes, its deadline, and servers that answer wrongly.

use std::io::Read;
use std::net::TcpListener;

use super::*;

/// Takes connections and never says a word.
fn mute_server(scheme: &str) -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let unchecked = if scheme == "wss" { "tls_verify=unsafe_off;" } else { "" };
    let conf = format!("{scheme}::addr={};{unchecked}", listener.local_addr().unwrap());
    (listener, conf)
}

#[test]
fn one_pass_over_the_hosts_names_each_failure() {
    let (down, busy) = (Receiver::ws(), Receiver::ws());
    down.down();
    busy.always(When::connect(), Fault::Status(503));
    let error = Sender::connect(conf_for(&[&down, &busy])).unwrap_err();
    let hosts = [down.addr().to_string(), busy.addr().to_string()];
    assert_says(&error, ErrorKind::Connection, &[&hosts[0], &hosts[1], "HTTP 503"]);
    assert_eq!(busy.connections(), 1);
}

#[test]
fn a_blocking_first_connect_retries_until_the_server_is_ready() {
    let server = Receiver::ws();
    for _ in 0..3 {
        server.once(When::connect(), Fault::Status(503));
    }
    let sender = quick(&server.conf()).initial_connect_retry(InitialConnect::Retry).connect();
    assert_eq!(sender.unwrap().stats().failures.transient, 3);
}

#[test]
fn a_blocking_first_connect_gives_up_at_its_limit() {
    let server = Receiver::ws();
    server.down();
    let error = Sender::connect(server.conf() + "reconnect_max_duration_millis=50;").unwrap_err();
    assert_says(&error, ErrorKind::Connection, &["reconnect_max_duration_millis"]);
}

#[test]
fn no_time_for_retries_still_allows_one_try_of_each_host() {
    let (down, up) = (Receiver::ws(), Receiver::ws());
    down.down();
    let connect = |servers: &[&Receiver]| {
        Sender::connect(conf_for(servers) + "reconnect_max_duration_millis=0;")
    };
    assert_eq!(connect(&[&down, &up]).unwrap().stats().host, Some(up.addr().to_string()));
    assert_eq!(connect(&[&down]).unwrap_err().kind(), ErrorKind::Connection);
}

#[test]
fn a_background_connect_takes_rows_before_the_server_is_up() {
    let server = Receiver::ws();
    server.down();
    let (builder, events) = Events::of(quick(&server.conf()));
    let mut sender = builder.initial_connect_retry(InitialConnect::Background).connect().unwrap();
    write(&mut sender, "t", 0..10);
    sender.flush().unwrap();
    events.next(EventKind::ConnectFailed);
    server.up();
    sender.close().unwrap();
    assert_received(&server, 0..10);
}

#[test]
fn a_host_name_is_looked_up() {
    let server = Receiver::ws();
    let host = format!("localhost:{}", server.addr().port());
    let mut sender = quick(&format!("ws::addr={host};")).connect().unwrap();
    deliver(&mut sender, 0..1).unwrap();
    let request = &server.requests()[0];
    assert_eq!((request.header("Host"), request.header("Origin")), (Some(&*host), None));
}

#[test]
fn one_deadline_covers_tls_and_the_upgrade() {
    for (scheme, step) in [("ws", "upgrade"), ("wss", "TLS handshake")] {
        let (_listener, conf) = mute_server(scheme);
        let error = quick(&conf).auth_timeout(MOMENT * 10).connect().unwrap_err();
        assert_says(&error, ErrorKind::Connection, &[step, "timed out"]);
    }
}

#[test]
fn close_interrupts_a_handshake() {
    for scheme in ["ws", "wss"] {
        let (listener, conf) = mute_server(scheme);
        let builder = quick(&conf).auth_timeout(PATIENCE * 10).close_flush_timeout(Duration::ZERO);
        let mut sender =
            builder.initial_connect_retry(InitialConnect::Background).connect().unwrap();
        let (mut socket, _) = listener.accept().unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.read_exact(&mut [0]).unwrap();

        write(&mut sender, "t", 0..3);
        assert_eq!(sender.close().unwrap_err().rows(), Some(3));
        socket.read_to_end(&mut Vec::new()).expect("the sender has hung up");
    }
}

#[test]
fn a_server_without_qwp_gets_an_error_that_says_so() {
    let server = Receiver::http();
    let error = Sender::connect(conf_for(&[&server])).unwrap_err();
    assert_says(&error, ErrorKind::Connection, &["does not speak QWP", "404", "http::"]);
}

#[test]
fn a_bad_answer_to_the_upgrade_is_named() {
    let endless = format!("HTTP/1.1 101 OK\r\nX-Filler: {}", "x".repeat(40_000));
    for (answer, words) in [
        (&*endless, "longer than"),
        ("SSH-2.0-OpenSSH\r\n", "not HTTP"),
        ("HTTP/1.1 101 OK\r\nSec-WebSocket-Accept: other\r\n\r\n", "Sec-WebSocket-Accept"),
        ("HTTP/1.1 101 OK\r\n", "closed the connection"),
    ] {
        let server = Receiver::ws();
        server.once(When::connect(), Fault::Raw(answer.into()));
        assert_says(&Sender::connect(server.conf()).unwrap_err(), ErrorKind::Connection, &[words]);
    }
}

#[test]
fn a_ping_in_the_packet_of_the_101_is_answered() {
    let server = Receiver::ws();
    server.once(When::connect(), Fault::Ping);
    // Nothing else may stir the socket, and so bring the ping to light.
    let _sender = quick(&server.conf()).silence_timeout(PATIENCE * 10).connect().unwrap();
    server.wait_for_pongs(1);
    assert_eq!(server.connections(), 1);
}
