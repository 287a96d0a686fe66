//! A sender against a peer on loopback that answers with the fuzzer's bytes.
//!
//! 0xFF ends an answer, and the bytes just below it stand for [`PHRASES`], since random ones would
//! seldom make a head.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use qwp_sender::{Builder, ErrorKind};

const PHRASES: [&str; 36] = [
    "HTTP/1.1 101 S\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: KEY\r\n",
    "HTTP/1.1 200 OK\r\n",
    "HTTP/1.1 204 OK\r\n\r\n",
    "HTTP/1.1 400 No\r\n",
    "HTTP/1.1 401 No\r\n",
    "HTTP/1.1 404 No\r\n",
    "HTTP/1.1 421 No\r\n",
    "HTTP/1.1 500 No\r\n",
    "HTTP/1.1 ",
    "\r\n",
    "\r\n\r\n",
    "Content-Length: ",
    "Transfer-Encoding: chunked\r\n",
    "Connection: close\r\n",
    "Content-Type: text/html\r\n",
    "Location: ",
    "Retry-After: ",
    "Server: questDB\r\n",
    "X-QuestDB-Role: ",
    "X-QWP-Version: ",
    "X-QWP-Max-Batch-Size: ",
    "X-QWP-Durable-Ack: ",
    "Sec-WebSocket-Extensions: ",
    r#"{"config":{"#,
    r#""release.version":""#,
    r#""line.proto.support.versions":["#,
    r#""accepting.writes":["#,
    r#"{"line":1,"message":""#,
    r#"{"errorId":"e","message":""#,
    r#""}"#,
    "]}}",
    r"\u001b",
    "failed to parse line protocol:errors encountered on line(s):error in line 1: ",
    "table: t, column: ",
    "<title>",
    "\0\0\0\0\0\0\0\0",
];

static ANSWERS: Mutex<VecDeque<Vec<u8>>> = Mutex::new(VecDeque::new());
static PEER: LazyLock<SocketAddr> = LazyLock::new(|| {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let addr = listener.local_addr().unwrap();
    std::thread::spawn(move || listener.incoming().flatten().for_each(|it| _ = answer(it)));
    addr
});

/// Gives one request the next answer, and hangs up.
fn answer(stream: TcpStream) -> io::Result<()> {
    let (mut reader, mut key) = (BufReader::new(&stream), String::new());
    for line in reader.by_ref().lines() {
        match line? {
            line if line.is_empty() => break,
            line => key.extend(line.strip_prefix("Sec-WebSocket-Key: ")),
        }
    }
    let accept = tungstenite::handshake::derive_accept_key(key.as_bytes());
    let spell = |byte: u8| match PHRASES.get(usize::from(0xFE - byte)) {
        Some(phrase) => phrase.replace("KEY", &accept).into_bytes(),
        None => vec![byte],
    };
    let answer = ANSWERS.lock().unwrap().pop_front().unwrap_or_default();
    (&stream).write_all(&Vec::from_iter(answer.into_iter().flat_map(spell)))?;
    stream.shutdown(Shutdown::Write)?;
    io::copy(&mut reader, &mut io::sink()).map(drop)
}

/// Whatever the peer says, the sender ends, accounts for its rows, and has errors that are safe to log.
pub fn run(scheme: &str, answers: &[u8]) {
    *ANSWERS.lock().unwrap() = answers.split(|&byte| byte == 0xFF).take(4).map(Vec::from).collect();
    let check = |text: &str| {
        assert!(!text.contains(char::is_control) && !text.contains("hunter2"), "{text:?}")
    };
    let conf = format!(
        "{scheme}::addr={};token=hunter2;initial_connect_retry=off;reconnect_initial_backoff_millis=1;",
        *PEER
    );
    let builder = Builder::from_conf(&conf).unwrap().close_flush_timeout(Duration::from_millis(3));
    let mut sender = match builder.on_dead_letter(drop).connect() {
        Ok(sender) => sender,
        Err(error) => return check(&error.to_string()),
    };
    (0..2).for_each(|n| sender.table("t").column("n", n).at_now().unwrap());
    let handle = sender.handle();
    let error = sender.close().err();
    let stats = handle.stats();
    error.iter().chain(&stats.last_error).for_each(|error| check(&error.to_string()));
    assert_eq!(stats.rows_acked + stats.rows_set_aside + stats.rows_queued, stats.rows_flushed);
    match error.as_ref().map(|error| error.kind()) {
        None => assert_eq!(stats.rows_acked, 2),
        Some(ErrorKind::SetAside) => assert!(stats.rows_set_aside > 0),
        Some(_) => {}
    }
}
