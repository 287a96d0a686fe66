//! A loopback server in another process that does as little as it can. It only ever blocks on a
//! socket, and never polls.

mod counts;
mod input;
mod websocket;

use std::io::{self, BufRead, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use qwp_protocol::{limits::HEADER_LEN, varint};
use tempfile::TempDir;

use crate::child::Child;
use counts::{BYTES, MESSAGES, ROWS, count_message};
use input::{Input, READ_SIZE};

const ANY_PORT: &str = "127.0.0.1:0";
const COMMIT: Duration = Duration::from_micros(100);
const ROUND_TRIP: Duration = Duration::from_millis(50);

/// A running sink.
pub struct Sink {
    child: Child,
    folder: TempDir,
    /// Where it listens.
    pub addr: SocketAddr,
}

/// What a sink was sent.
#[derive(Clone, Copy)]
pub struct Received {
    /// Bytes of datagrams, or of WebSocket frames with their headers and before TLS.
    pub bytes: u64,
    /// How many datagrams or frames.
    pub messages: u64,
    /// The rows in them. Counted on UDP alone, where no ack vouches for them.
    pub rows: u64,
}

impl Sink {
    /// Starts a sink for `ws`, `wss`, `udp` or `raw`. The program must answer with [`serve`].
    ///
    /// `ws-committing` works for 100 µs on each message, and `ws-far` is 50 ms away. A `raw` client sends a little-endian `u64`, and gets a byte back for each so many after it.
    pub fn start(scheme: &str) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let mut child = Child::spawn(&format!("{scheme} {}", folder.path().display()))?;
        Ok(Self { addr: child.line()?.parse()?, child, folder })
    }

    /// A path in a temporary folder that goes with the sink. For `wss`, `root.pem` is there.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Has it read nothing, as a server that hangs, or go on.
    #[cfg(unix)]
    pub fn set_frozen(&self, is_frozen: bool) -> Result<()> {
        use rustix::process::{Pid, Signal, kill_process};
        let signal = if is_frozen { Signal::STOP } else { Signal::CONT };
        Ok(kill_process(Pid::from_child(&self.child.process), signal)?)
    }

    /// Ends it, once it has read what was sent.
    pub fn stop(self) -> Result<Received> {
        let line = self.child.stop()?;
        match line.split(' ').map(str::parse).collect::<Result<Vec<_>, _>>()?[..] {
            [bytes, messages, rows] => Ok(Received { bytes, messages, rows }),
            _ => bail!("the sink said {line:?}"),
        }
    }
}

/// Plays the sink that `role` describes, until the parent stops it.
pub fn serve(role: &str) -> Result<()> {
    let (scheme, folder) = role.split_once(' ').context("a role without a folder")?;
    match scheme {
        "udp" => serve_udp()?,
        "raw" => serve_tcp(discard)?,
        "ws" => serve_tcp(|stream| websocket::serve(stream, Duration::ZERO))?,
        "ws-committing" => serve_tcp(|stream| websocket::serve(stream, COMMIT))?,
        "ws-far" => {
            let listener = listen(|stream| websocket::serve(stream, Duration::ZERO))?;
            println!("{}", crate::proxy::start(listener, ROUND_TRIP)?);
            Child::wait_for_stop()?;
        }
        "wss" => {
            let config = websocket::tls_config(&PathBuf::from(folder).join("root.pem"))?;
            serve_tcp(move |stream| websocket::serve_tls(stream, config.clone()))?;
        }
        _ => bail!("there is no sink for {scheme}"),
    }
    let counts = [&BYTES, &MESSAGES, &ROWS].map(|count| count.load(Relaxed).to_string());
    // A parent that has died needs no counts.
    _ = writeln!(io::stdout(), "{}", counts.join(" "));
    Ok(())
}

fn serve_tcp(serve: impl Fn(TcpStream) -> Result<()> + Clone + Send + 'static) -> Result<()> {
    println!("{}", listen(serve)?);
    Ok(Child::wait_for_stop()?)
}

fn listen(serve: impl Fn(TcpStream) -> Result<()> + Clone + Send + 'static) -> Result<SocketAddr> {
    let listener = TcpListener::bind(ANY_PORT)?;
    let addr = listener.local_addr()?;
    thread::spawn(move || {
        for stream in listener.incoming().map_while(Result::ok) {
            let serve = serve.clone();
            // An error is ignored: the client has left, or it will report a missing ack.
            thread::spawn(move || {
                stream.set_nodelay(true)?;
                serve(stream)
            });
        }
    });
    Ok(addr)
}

fn discard(mut stream: TcpStream) -> Result<()> {
    let mut period = [0; 8];
    stream.read_exact(&mut period)?;
    let (mut stream, mut unanswered) = (Input::new(stream), 0);
    while let len @ 1.. = stream.fill_buf()?.len() {
        stream.consume(len);
        unanswered += len as u64;
        if unanswered >= u64::from_le_bytes(period) {
            unanswered = 0;
            stream.write_all(&[0])?;
        }
    }
    Ok(())
}

fn serve_udp() -> Result<()> {
    let socket = UdpSocket::bind(ANY_PORT)?;
    // The kernel grants what it allows, up to this.
    _ = socket2::SockRef::from(&socket).set_recv_buffer_size(64 << 20);
    let addr = socket.local_addr()?;
    println!("{addr}");

    let (reading, done) = mpsc::channel::<()>();
    thread::spawn(move || {
        let mut buffer = vec![0; READ_SIZE];
        while let Ok(len @ 1..) = socket.recv(&mut buffer) {
            count_message(len as u64);
            ROWS.fetch_add(row_count(&buffer[..len]).unwrap_or(0), Relaxed);
        }
        drop(reading);
    });
    Child::wait_for_stop()?;

    // An empty datagram marks the end, and can be lost like any other.
    let marker = UdpSocket::bind(ANY_PORT)?;
    loop {
        marker.send_to(&[], addr)?;
        if done.recv_timeout(Duration::from_millis(20)) != Err(RecvTimeoutError::Timeout) {
            return Ok(());
        }
    }
}

/// The rows of a datagram's one table. Their count follows its name.
fn row_count(datagram: &[u8]) -> Option<u64> {
    let name_len = usize::from(*datagram.get(HEADER_LEN)?);
    let (rows, _) = varint::read(datagram.get(HEADER_LEN + 1 + name_len..)?)?;
    Some(rows.into())
}
