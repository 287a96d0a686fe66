//! The floor: as many bytes as we sent, in as many writes, to a raw loopback socket.

use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};

use anyhow::Result;
use qwp_benches::sink::{Received, Sink};
use qwp_benches::{Stopwatch, Timing};

use crate::case::{Case, Pace};
use crate::link::Link;

pub fn run(case: &Case, ours: Received) -> Result<Timing> {
    let message = vec![1; (ours.bytes / ours.messages) as usize];
    match (&case.link, case.pace) {
        // Datagrams that the sink missed were sent too, so they count.
        (Link::Udp, _) => datagrams(&message, ours.messages * case.rows as u64 / ours.rows),
        (_, Pace::RoundTrip) => stream(&message, 1, ours.messages),
        _ => stream(&message, ours.messages, 1),
    }
}

/// Writes `message` `writes` times and waits for an answer, `trips` times over.
fn stream(message: &[u8], writes: u64, trips: u64) -> Result<Timing> {
    let sink = Sink::start("raw")?;
    let mut socket = TcpStream::connect(sink.addr)?;
    socket.set_nodelay(true)?;
    socket.write_all(&(writes * message.len() as u64).to_le_bytes())?;
    let watch = Stopwatch::start();
    for _ in 0..trips {
        (0..writes).try_for_each(|_| socket.write_all(message))?;
        socket.read_exact(&mut [0])?;
    }
    Ok(watch.stop())
}

fn datagrams(message: &[u8], count: u64) -> Result<Timing> {
    let sink = Sink::start("udp")?;
    let socket = UdpSocket::bind("127.0.0.1:0")?;
    socket.connect(sink.addr)?;
    let watch = Stopwatch::start();
    (0..count).try_for_each(|_| socket.send(message).map(drop))?;
    Ok(watch.stop())
}
