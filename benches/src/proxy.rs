//! A proxy on loopback that gives connections the round trip of a long link.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

/// Starts one in front of `server`, until the process ends, and returns its address.
pub fn start(server: SocketAddr, round_trip: Duration) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            // A connection that fails here fails for the client too, which is all that is needed.
            let _ = join(client, server, round_trip);
        }
    });
    Ok(address)
}

fn join(client: TcpStream, server: SocketAddr, round_trip: Duration) -> io::Result<()> {
    let server = TcpStream::connect(server)?;
    // On a real link, nothing can be sent before TCP's handshake has made its round trip.
    let opens_at = Instant::now() + round_trip;
    forward(client.try_clone()?, server.try_clone()?, opens_at, round_trip / 2)?;
    forward(server, client, opens_at, round_trip / 2)
}

fn forward(
    mut from: TcpStream,
    mut to: TcpStream,
    opens_at: Instant,
    delay: Duration,
) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (post, chunks) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(len @ 1..) = from.read(&mut buffer) {
            _ = post.send((Instant::now().max(opens_at) + delay, buffer[..len].to_vec()));
        }
    });
    thread::spawn(move || {
        _ = chunks.iter().try_for_each(|(due, chunk)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&chunk)
        });
        _ = to.shutdown(Shutdown::Both);
    });
    Ok(())
}
