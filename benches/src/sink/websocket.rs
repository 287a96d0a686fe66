//! Acks QWP messages by their frame headers. Payloads are neither unmasked nor decoded.

use std::io::{self, BufRead, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use qwp_protocol::Response;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use tungstenite::handshake::server;

use super::counts::count_message;
use super::input::Input;

// The first byte of a frame with FIN set.
const BINARY: u8 = 0x82;
const CLOSE: u8 = 0x88;
const PING: u8 = 0x89;
const PONG: u8 = 0x8A;

/// Where a QWP message has its flags, and the one that withholds its ack.
const FLAGS_AT: usize = 5;
const DEFER_COMMIT: u8 = 0x01;

/// Serves one connection, until the client leaves. Each `commit` takes that long.
pub fn serve(mut stream: impl Read + Write, commit: Duration) -> Result<()> {
    let head = answer_look_ups(&mut stream)?;
    let accept = |_: &server::Request, mut response: server::Response| {
        response.headers_mut().insert("X-QWP-Version", 1.into());
        response.headers_mut().insert("X-QWP-Max-Batch-Size", 2_097_138.into());
        Ok(response)
    };
    let replayed = Replayed { head: &head, stream: &mut stream };
    tungstenite::accept_hdr(replayed, accept).map_err(|error| anyhow!("{error}"))?;

    let mut input = Input::new(Acking { stream, owed: None });
    let mut sequence = 0;
    loop {
        let [opcode, len] = take(&mut input)?;
        let (header_len, len) = match len & 0x7F {
            126 => (8, u16::from_be_bytes(take(&mut input)?).into()),
            127 => (14, u64::from_be_bytes(take(&mut input)?) as usize),
            len => (6, len.into()),
        };
        let mask: [u8; 4] = take(&mut input)?;
        match opcode {
            BINARY if len > FLAGS_AT => {
                let head: [u8; FLAGS_AT + 1] = take(&mut input)?;
                skip(&mut input, len - head.len())?;
                count_message((header_len + len) as u64);
                if (head[FLAGS_AT] ^ mask[FLAGS_AT % 4]) & DEFER_COMMIT == 0 {
                    input.stream.owed = Some(sequence);
                    // A sleep this short would take half as long again.
                    let ends = (!commit.is_zero()).then(|| Instant::now() + commit);
                    while ends.is_some_and(|ends| Instant::now() < ends) {
                        std::thread::yield_now();
                    }
                }
                sequence += 1;
            }
            PING | CLOSE if len < 126 => {
                let mut payload = vec![0; len];
                input.read_exact(&mut payload)?;
                payload.iter_mut().zip(mask.iter().cycle()).for_each(|(byte, key)| *byte ^= key);
                input.stream.ack()?;
                input.stream.send(if opcode == PING { PONG } else { CLOSE }, &payload)?;
                if opcode == CLOSE {
                    return Ok(());
                }
            }
            _ => bail!("a frame of {len} bytes that starts with {opcode:#x}"),
        }
    }
}

/// Says that no table exists but `loaded`, which has the columns of trades, until a request comes
/// that is no look-up. Returns that one's head.
///
/// The sender then checks rows against the columns that its first rows create, at the same cost.
fn answer_look_ups(stream: &mut (impl Read + Write)) -> io::Result<Vec<u8>> {
    const NO_TABLE: &str = r#"{"query":"","error":"table does not exist"}"#;
    const NO_ROWS: &str = r#"{"dataset":[]}"#;
    const TRADES: &str = r#"{"dataset":[["symbol","SYMBOL",false,false],["side","SYMBOL",false,false],
        ["price","DOUBLE",false,false],["amount","DOUBLE",false,false],["timestamp","TIMESTAMP",true,false]]}"#;
    loop {
        let (mut head, mut chunk) = (Vec::new(), [0; 1024]);
        while !head.ends_with(b"\r\n\r\n") {
            let len @ 1.. = stream.read(&mut chunk)? else {
                return Err(io::ErrorKind::UnexpectedEof.into());
            };
            head.extend(&chunk[..len]);
        }
        if !head.starts_with(b"GET /exec") {
            return Ok(head);
        }
        let (status, body) = match String::from_utf8_lossy(&head) {
            head if head.contains("writerTxn") => ("200 OK", NO_ROWS),
            head if head.contains("loaded") => ("200 OK", TRADES),
            _ => ("400 Bad Request", NO_TABLE),
        };
        let reply = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        stream.write_all(reply.as_bytes())?;
        stream.flush()?;
    }
}

/// A stream of which a request's head has been read, for a handshake that reads it again.
struct Replayed<'a, S> {
    head: &'a [u8],
    stream: S,
}

impl<S> Read for Replayed<'_, S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.head.read(buffer)
    }
}

impl<S: Write> Write for Replayed<'_, S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

fn take<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}

fn skip(input: &mut impl BufRead, mut len: usize) -> io::Result<()> {
    while len > 0 {
        let step = input.fill_buf()?.len().min(len);
        if step == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        input.consume(step);
        len -= step;
    }
    Ok(())
}

/// Acks all that was read before it reads more, as the server does.
struct Acking<S> {
    stream: S,
    owed: Option<i64>,
}

impl<S: Write> Acking<S> {
    fn ack(&mut self) -> io::Result<()> {
        let Some(sequence) = self.owed.take() else { return Ok(()) };
        let mut ack = Vec::new();
        Response::Ok { sequence, tables: Vec::new() }.encode(&mut ack);
        self.send(BINARY, &ack)
    }

    fn send(&mut self, opcode: u8, payload: &[u8]) -> io::Result<()> {
        self.stream.write_all(&[&[opcode, payload.len() as u8], payload].concat())?;
        self.stream.flush()
    }
}

impl<S: Read + Write> Read for Acking<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.ack()?;
        self.stream.read(buffer)
    }
}

/// Makes a certificate for loopback, and writes it to `root` for clients to trust.
pub fn tls_config(root: &Path) -> Result<Arc<ServerConfig>> {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    std::fs::write(root, made.cert.pem())?;
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    #[allow(deprecated, reason = "both clients use ring")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], key.into())?;
    Ok(Arc::new(config))
}

/// Serves one connection over TLS.
pub fn serve_tls(stream: TcpStream, config: Arc<ServerConfig>) -> Result<()> {
    // rustls reads a few KiB at a time.
    serve(StreamOwned::new(ServerConnection::new(config)?, Input::new(stream)), Duration::ZERO)
}
