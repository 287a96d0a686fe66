//! The first connection: its three modes, its deadline, and servers that answer wrongly.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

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
    let endless = format!("HTTP/1.1 101 OK\r\nX-Filler: {}", "x".repeat(1_100_000));
    for (answer, words) in [
        (&*endless, "has no end"),
        ("SSH-2.0-OpenSSH\r\n", "not HTTP"),
        ("HTTP/1.1 101 OK\r\nSec-WebSocket-Accept: other\r\n\r\n", "Sec-WebSocket-Accept"),
        ("HTTP/1.1 101 OK\r\n", "cut short"),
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

#[test]
fn a_refused_upgrade_shows_its_text_and_blames_no_password_for_a_host_name() {
    let answer = |status: u16, rest: &str| {
        let server = Receiver::ws();
        server.once(When::connect(), Fault::Raw(format!("HTTP/1.1 {status} X\r\n{rest}").into()));
        Sender::connect(server.conf() + "token=hunter2;").unwrap_err().to_string()
    };
    let text = answer(403, "\r\nhost name rejected: add it to http.allowed.hosts");
    assert!(text.contains("http.allowed.hosts") && !text.contains("password"), "{text}");
    for status in [400, 401, 404, 426, 503] {
        // The body is cut short, and quotes the credentials.
        let text = answer(status, "Content-Length: 99\r\n\r\nits own words on hunter2");
        assert!(text.contains("its own words on ***"), "{text}");
    }
}

#[test]
fn enterprise_is_refused_before_version_4() {
    let old = server(|builder| builder.enterprise_release("3.3.1"));
    assert_says(
        &Sender::connect(old.conf()).unwrap_err(),
        ErrorKind::Connection,
        &["Enterprise 3.3.1", "http::"],
    );
    let new = server(|builder| builder.enterprise_release("4.0.0"));
    Sender::connect(new.conf()).unwrap();
}

/// Passes connections on to `server`, but first lets `meddle` see the start of each. It ends those
/// for which that returns false.
fn meddling(server: &Receiver, meddle: fn(&[u8], &mut TcpStream) -> bool) -> String {
    let (listener, addr) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.addr());
    let conf =
        server.conf().replace(&addr.to_string(), &listener.local_addr().unwrap().to_string());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut start = [0; 4096];
            let len = client.read(&mut start).unwrap_or(0);
            if meddle(&start[..len], &mut client)
                && let Ok(mut server) = TcpStream::connect(addr)
            {
                server.write_all(&start[..len]).unwrap();
                let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
                std::thread::spawn(move || {
                    (std::io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both))
                });
                std::thread::spawn(move || {
                    (std::io::copy(&mut server, &mut client), client.shutdown(Shutdown::Both))
                });
            }
        }
    });
    conf
}

#[test]
fn a_proxy_that_closes_behind_the_settings_without_saying_so_is_reached_and_1xx_is_skipped() {
    for server in [Receiver::ws(), Receiver::http()] {
        let conf = meddling(&server, |request, client| {
            let is_for_settings = request.starts_with(b"GET /settings");
            let answer = if is_for_settings {
                "HTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\n{\"config\":{}}"
            } else {
                "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"
            };
            client.write_all(answer.as_bytes()).is_ok() && !is_for_settings
        });
        let mut sender = Sender::connect(conf).unwrap();
        deliver(&mut sender, 0..3).unwrap();
        assert_received(&server, 0..3);
        assert_eq!(sender.stats().failures.transient, 0);
    }
}
