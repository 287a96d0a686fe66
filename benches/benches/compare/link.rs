//! What is at the other end of a run.

use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::{Context, Result, ensure};
use qwp_benches::sink::{Received, Sink};
use qwp_benches::{PATIENCE, Timing};

/// The table of `workload::routed` when there is just one.
const TABLE: &str = "qwp_bench_0";

/// The time of a run, and what arrived if the server was the sink.
pub type Run = (Timing, Option<Received>);

pub enum Link {
    Ws,
    Wss,
    /// WebSocket, to a sink that takes 100 µs for each message.
    Committing,
    /// WebSocket, with a round trip of 50 ms.
    Far,
    /// WebSocket, behind a disk spool in the system's temporary folder.
    Spool,
    Udp,
    /// A real QuestDB at this address.
    Http(String),
}

impl Link {
    /// Gives `client` the connect string of a fresh server, to send `rows` rows to.
    pub fn serve(&self, rows: usize, client: impl FnOnce(&str) -> Result<Timing>) -> Result<Run> {
        let scheme = match self {
            Self::Ws | Self::Spool | Self::Committing | Self::Far => "ws",
            Self::Wss => "wss",
            Self::Udp => "udp",
            Self::Http(addr) => return Ok((with_table(addr, rows, client)?, None)),
        };
        let sink = Sink::start(match self {
            Self::Committing => "ws-committing",
            Self::Far => "ws-far",
            _ => scheme,
        })?;
        let keys = match self {
            Self::Wss => format!("tls_roots={};", sink.path("root.pem").display()),
            Self::Spool => format!("sf_dir={};", sink.path("spool").display()),
            _ => String::new(),
        };
        let timing = client(&format!("{scheme}::addr={};{keys}", sink.addr))?;
        Ok((timing, Some(sink.stop()?)))
    }
}

/// Runs `client` against an empty table, and checks that its rows are there.
fn with_table(
    addr: &str,
    rows: usize,
    client: impl FnOnce(&str) -> Result<Timing>,
) -> Result<Timing> {
    let sql = |query: String| sql(addr, &query).with_context(|| format!("{query} at {addr}"));
    let columns = "symbol symbol, side symbol, price double, amount double, time timestamp";
    // This fails if the table exists, so that nobody's own is dropped.
    sql(format!("create table {TABLE} ({columns}) timestamp(time) partition by day wal"))?;
    let outcome = client(&format!("http::addr={addr};")).and_then(|timing| {
        // Waiting also keeps this run's work in the server out of the next run's time.
        sql(format!("select wait_wal_table('{TABLE}')"))?;
        let count = sql(format!("select count() from {TABLE}"))?;
        ensure!(count.contains(&format!("[[{rows}]]")), "{rows} rows were sent, but: {count}");
        Ok(timing)
    });
    sql(format!("drop table {TABLE}"))?;
    outcome
}

/// The server's answer to `query`, still in its HTTP chunks.
fn sql(addr: &str, query: &str) -> Result<String> {
    let mut stream = TcpStream::connect(addr)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    let query = query.replace(' ', "%20");
    stream.write_all(
        format!("GET /exec?query={query} HTTP/1.1\r\nHost: {addr}\r\n\r\n").as_bytes(),
    )?;
    let (mut answer, mut buffer) = (String::new(), [0; 4096]);
    while !answer.ends_with("0\r\n\r\n") {
        let len = stream.read(&mut buffer)?;
        ensure!(len > 0, "the answer was cut short: {answer:?}");
        answer += &String::from_utf8_lossy(&buffer[..len]);
    }
    ensure!(answer.starts_with("HTTP/1.1 200"), "the server said {answer:?}");
    Ok(answer)
}
