//! Raw clients and hand-made messages.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use qwp_protocol::{Response, varint};
use qwp_testkit::{ColumnType, Receiver, Status, Value};
use tungstenite::client::IntoClientRequest;
use tungstenite::{Message, WebSocket};

pub const DEFER: u8 = 0x01;
pub const DELTA: u8 = 0x08;

pub const UPGRADE: &str = "GET /write/v4 HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\n\
    Connection: Upgrade\r\nSec-WebSocket-Version: 13\r\n\
    Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n";

/// `parts` are any dictionary section, then the blocks.
pub fn message(flags: u8, parts: &[&[u8]]) -> Vec<u8> {
    let blocks = parts.len() as u16 - u16::from(flags & DELTA != 0);
    let body = parts.concat();
    [b"QWP1\x01", &[flags][..], &blocks.to_le_bytes(), &(body.len() as u32).to_le_bytes(), &body]
        .concat()
}

/// A block of one row. Each column's bytes are those after its null flag.
pub fn block(table: &str, columns: &[(&str, ColumnType, &[u8])]) -> Vec<u8> {
    let mut out = Vec::new();
    varint::write_str(&mut out, table);
    out.extend([1, columns.len() as u8]);
    for (name, ty, _) in columns {
        varint::write_str(&mut out, name);
        out.push(*ty as u8);
    }
    out.extend(columns.iter().flat_map(|(_, _, bytes)| [&[0], *bytes].concat()));
    out
}

pub fn long(table: &str, value: i64) -> Vec<u8> {
    block(table, &[("v", ColumnType::Long, &value.to_le_bytes())])
}

/// A message with one row of table `t`.
pub fn numbered(value: i64) -> Vec<u8> {
    message(0, &[&long("t", value)])
}

/// Column `v` of the committed rows.
pub fn numbers(receiver: &Receiver) -> Vec<i64> {
    let number = |row: &qwp_testkit::Row| match row.get("v") {
        Some(Value::I64(value)) => *value,
        other => panic!("{other:?} is no number"),
    };
    receiver.rows().iter().map(number).collect()
}

pub fn tcp(receiver: &Receiver) -> TcpStream {
    let tcp = TcpStream::connect(receiver.addr()).unwrap();
    tcp.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    tcp.set_nodelay(true).unwrap();
    tcp
}

pub fn tls(receiver: &Receiver) -> impl Read + Write + use<> {
    use rustls::pki_types::{CertificateDer, pem::PemObject};
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(receiver.certificate().unwrap()).unwrap()).unwrap();
    #[allow(deprecated)]
    let config = rustls::ClientConfig::builder_with_provider(
        rustls::crypto::ring::default_provider().into(),
    );
    let config =
        config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let name = receiver.addr().ip().into();
    let connection = rustls::ClientConnection::new(config.with_no_client_auth().into(), name);
    rustls::StreamOwned::new(connection.unwrap(), tcp(receiver))
}

/// Sends `request` and reads until `end`, or until the connection ends.
pub fn exchange(stream: &mut (impl Read + Write), request: &[u8], end: &str) -> String {
    stream.write_all(request).unwrap();
    let (mut text, mut byte) = (String::new(), [0]);
    while !text.ends_with(end) && stream.read_exact(&mut byte).is_ok() {
        text.push(byte[0].into());
    }
    text
}

/// The head of the answer to an upgrade with one more header.
pub fn upgrade_with(receiver: &Receiver, header: &str) -> String {
    let request = UPGRADE.replace("Host:", &format!("{header}\r\nHost:"));
    exchange(&mut tcp(receiver), request.as_bytes(), "\r\n\r\n")
}

pub struct Ws<S = TcpStream>(pub WebSocket<S>);

impl Ws {
    pub fn connect(receiver: &Receiver) -> Self {
        Self::over(tcp(receiver))
    }
}

impl<S: Read + Write> Ws<S> {
    pub fn over(stream: S) -> Self {
        let mut request = "ws://localhost/api/v4/write".into_client_request().unwrap();
        request.headers_mut().insert("X-QWP-Request-Durable-Ack", "true".parse().unwrap());
        Self(tungstenite::client(request, stream).unwrap_or_else(|error| panic!("{error}")).0)
    }

    /// Sends `messages` in one write.
    pub fn send(&mut self, messages: impl IntoIterator<Item = Vec<u8>>) -> &mut Self {
        messages.into_iter().for_each(|message| self.0.write(message.into()).unwrap());
        self.0.flush().unwrap();
        self
    }

    /// The next frame in short, such as `ok 3 t=4`.
    pub fn next(&mut self) -> String {
        let list = |tables: &[(&str, i64)]| {
            tables.iter().map(|(name, txn)| format!(" {name}={txn}")).collect::<String>()
        };
        match self.0.read() {
            Ok(Message::Binary(bytes)) => match Response::decode(&bytes) {
                Ok(Response::Ok { sequence, tables }) => format!("ok {sequence}{}", list(&tables)),
                Ok(Response::Durable { tables }) => format!("durable{}", list(&tables)),
                Ok(Response::Error { status, sequence, .. }) => format!("{status} {sequence}"),
                Err(_) => format!("{:?}", &bytes[..]),
            },
            Ok(Message::Close(frame)) => format!("close {}", frame.map_or(0, |it| it.code.into())),
            Ok(Message::Ping(_)) => "ping".into(),
            Ok(Message::Pong(_)) => "pong".into(),
            Ok(other) => panic!("unexpected {other:?}"),
            Err(_) => "end".into(),
        }
    }

    /// Pings, and returns all that comes before the pong.
    pub fn settle(&mut self) -> Vec<String> {
        self.0.send(Message::Ping("?".into())).unwrap();
        let frames = std::iter::repeat_with(|| self.next());
        frames.take_while(|it| it != "pong").inspect(|it| assert_ne!(it, "end")).collect()
    }

    /// Sends one message and returns its status, if it is refused.
    pub fn refusal_of(&mut self, message: Vec<u8>) -> Option<Status> {
        match Response::decode(&self.send([message]).0.read().unwrap().into_data()).unwrap() {
            Response::Error { status, .. } => Some(status),
            _ => None,
        }
    }
}

/// Posts `lines`, and returns the status and any JSON in the answer.
pub fn post(stream: &mut (impl Read + Write), lines: impl AsRef<[u8]>) -> (u16, serde_json::Value) {
    let head = exchange(stream, &write_request(lines.as_ref()), "\r\n\r\n");
    let body =
        if head.contains("chunked") { exchange(stream, b"", "\r\n0\r\n\r\n") } else { "".into() };
    let json = body.lines().nth(1).and_then(|text| serde_json::from_str(text).ok());
    (head.get(9..12).map_or(0, |status| status.parse().unwrap()), json.unwrap_or_default())
}

pub fn write_request(lines: &[u8]) -> Vec<u8> {
    let head =
        format!("POST /write?precision=n HTTP/1.1\r\nContent-Length: {}\r\n\r\n", lines.len());
    [head.as_bytes(), lines].concat()
}
