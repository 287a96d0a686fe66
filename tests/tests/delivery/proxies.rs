//! What lies between a sender and its server, and servers that only look like the right one.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Instant;

use super::*;

fn read_head(stream: &TcpStream) -> String {
    // One byte at a time, so that nothing behind the head is taken.
    let lines = BufReader::with_capacity(1, stream).lines().map_while(Result::ok);
    lines.take_while(|line| !line.is_empty()).map(|line| line + "\n").collect()
}

/// Serves each connection with `serve`, until the process ends.
fn listen(serve: impl Fn(TcpStream) + Clone + Send + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let serve = serve.clone();
            thread::spawn(move || serve(stream));
        }
    });
    address
}

fn copy(mut from: impl Read, mut to: TcpStream) {
    let _ = io::copy(&mut from, &mut to);
    let _ = to.shutdown(Shutdown::Both);
}

/// A proxy that wants `ann` with the password `p@ss`, and takes every tunnel to `server`.
fn connect_proxy(server: SocketAddr) -> (SocketAddr, mpsc::Receiver<String>) {
    let (post, heads) = mpsc::channel();
    let address = listen(move |mut client| {
        let head = read_head(&client);
        let is_allowed = head.contains("Proxy-Authorization: Basic YW5uOnBAc3M=\n");
        let status = if is_allowed { "200 Connected" } else { "407 Who?" };
        _ = post.send(head);
        client.write_all(format!("HTTP/1.1 {status}\r\n\r\n").as_bytes()).unwrap();
        if is_allowed {
            let server = TcpStream::connect(server).unwrap();
            let (from, to) = (server.try_clone().unwrap(), client.try_clone().unwrap());
            thread::spawn(|| copy(from, to));
            copy(client, server);
        }
    });
    (address, heads)
}

#[test]
fn every_connection_goes_through_the_proxy_which_alone_gets_its_credentials() {
    for (scheme, is_tls) in
        [Scheme::Ws, Scheme::Http].into_iter().flat_map(|it| [(it, false), (it, true)])
    {
        let server = Receiver::builder(scheme);
        let server = if is_tls { server.tls() } else { server }.start().unwrap();
        server.always(When::row(|row| number(row) % 10 == 5), refuse(Status::SCHEMA_MISMATCH));
        let (proxy, heads) = connect_proxy(server.addr());
        // Only the proxy knows where this port leads.
        let builder =
            quick(&server.conf()).addr("localhost:1").proxy(format!("http://ann:p%40ss@{proxy}"));
        let (mut sender, _letters) = with_letters(builder);
        assert_eq!(deliver(&mut sender, 0..50).unwrap_err().rows(), Some(5));
        assert_received(&server, (0..50).filter(|n| n % 10 != 5));
        assert!(heads.recv().unwrap().starts_with("CONNECT localhost:1 HTTP/1.1\n"));
        assert!(server.requests().iter().all(|it| it.header("Proxy-Authorization").is_none()));
    }
}

#[test]
fn a_proxy_that_refuses_is_named_and_its_password_is_not() {
    let server = Receiver::ws();
    let (proxy, _heads) = connect_proxy(server.addr());
    let error = quick(&server.conf()).proxy(format!("ann:hunter2@{proxy}")).connect().unwrap_err();
    assert_says(&error, ErrorKind::NotAllowed, &[&format!("proxy {proxy}"), "407"]);
    assert!(!format!("{error:?}").contains("hunter2") && server.connections() == 0);
}

#[test]
fn retry_after_is_heeded_on_the_upgrade() {
    let (server, started) = (Receiver::ws(), Instant::now());
    let busy = b"HTTP/1.1 429 Too Many\r\nRetry-After: 1\r\nContent-Length: 0\r\n\r\n";
    server.once(When::connect(), Fault::Raw(busy.into()));
    quick(&server.conf()).initial_connect_retry(InitialConnect::Retry).connect().unwrap();
    assert!(started.elapsed() >= Duration::from_secs(1));
}

#[test]
fn questdb_9_4_is_refused_although_it_takes_the_upgrade() {
    let old = server(|it| it.release("9.4.2"));
    let error = quick(&old.conf()).connect().unwrap_err();
    assert_says(&error, ErrorKind::Connection, &["QuestDB 9.4.2", "http::"]);
    assert!(old.requests().is_empty());

    // The third is an Enterprise release.
    for release in ["10.0.0", "11.9.4", "3.3.1", "[DEVELOPMENT]"] {
        let new = server(|it| it.release(release));
        deliver(&mut quick(&conf_for(&[&old, &new])).connect().unwrap(), 0..1).unwrap();
        assert_eq!((new.row_count(), new.connections()), (1, 1));
    }
}

/// A way to `server` that answers a request for the settings with `settings` and hangs up, and has
/// `edit` change the response to an upgrade.
fn front(server: SocketAddr, settings: &'static str, edit: fn(&str) -> String) -> String {
    let address = listen(move |mut client| {
        let head = read_head(&client);
        if head.starts_with("GET /settings") {
            return client.write_all(settings.as_bytes()).unwrap();
        }
        let mut server = TcpStream::connect(server).unwrap();
        server.write_all((head + "\n").replace('\n', "\r\n").as_bytes()).unwrap();
        let response = edit(&read_head(&server)) + "\n";
        client.write_all(response.replace('\n', "\r\n").as_bytes()).unwrap();
        let (from, to) = (server.try_clone().unwrap(), client.try_clone().unwrap());
        thread::spawn(|| copy(from, to));
        copy(client, server);
    });
    format!("ws::addr={address};")
}

#[test]
fn a_server_whose_version_cannot_be_learnt_is_let_through() {
    for settings in
        ["", "garbage\r\n\r\n", "HTTP/1.1 403 No\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"]
    {
        let server = Receiver::ws();
        let conf = front(server.addr(), settings, str::to_owned);
        deliver(&mut quick(&conf).connect().unwrap(), 0..1).unwrap();
    }
}

#[test]
fn an_upgrade_that_breaks_rfc_6455_is_refused() {
    type Edit = fn(&str) -> String;
    let server = Receiver::ws();
    let edits: [(Edit, &str); 4] = [
        (|it| it.replace("Upgrade: websocket", "Upgrade: h2c"), "Upgrade: websocket"),
        (|it| it.replace("Connection: Upgrade", "Connection: keep-alive"), "Connection: Upgrade"),
        (|it| format!("{it}Sec-WebSocket-Extensions: permessage-deflate\n"), "extension"),
        (|it| format!("{it}Sec-WebSocket-Protocol: chat\n"), "subprotocol"),
    ];
    for (edit, words) in edits {
        let error = quick(&front(server.addr(), "", edit)).connect().unwrap_err();
        assert_says(&error, ErrorKind::Connection, &[words]);
    }
    let lists: Edit = |it| it.replace("Connection: Upgrade", "connection: keep-alive, UPGRADE");
    quick(&front(server.addr(), "", lists)).connect().unwrap();
}

#[test]
fn close_waits_briefly_for_the_echo_of_its_close_frame() {
    let server = Receiver::ws();
    server.always(When::connect(), Fault::StopReading);
    let (sender, started) = (quick(&server.conf()).connect().unwrap(), Instant::now());
    sender.close().unwrap();
    assert!(started.elapsed() >= Duration::from_millis(250));
}

#[test]
fn a_frame_that_takes_the_server_far_longer_than_the_silence_timeout_gets_through() {
    let timeout = Duration::from_millis(50);
    let server = Receiver::builder(Scheme::Ws).on_row(move |_| thread::sleep(10 * timeout));
    let server = server.start().unwrap();
    let mut sender = quick(&server.conf()).silence_timeout(timeout).connect().unwrap();
    deliver(&mut sender, 0..1).unwrap();
}
