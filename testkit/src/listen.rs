//! The sockets and the threads behind a receiver.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use mio::Interest;
use mio::net::{TcpListener, TcpStream, UdpSocket};
use socket2::{Domain, Socket, Type};

use crate::link::Link;
use crate::poller::{Poller, Signals};
use crate::settings::Scheme;
use crate::shared::Shared;
use crate::sync::lock;
use crate::{ilp, ingest, upgrade, ws};

const UDP_BUFFER_LEN: usize = 32 << 20;

/// A socket that holds `addr` but does not listen yet.
pub(crate) fn bind(scheme: Scheme, addr: SocketAddr) -> io::Result<Socket> {
    let ty = if scheme == Scheme::Udp { Type::DGRAM } else { Type::STREAM };
    let socket = Socket::new(Domain::for_address(addr), ty, None)?;
    if scheme == Scheme::Udp {
        // Some systems refuse a size past their limit, where others take the limit.
        _ = (0..8).find(|halvings| socket.set_recv_buffer_size(UDP_BUFFER_LEN >> halvings).is_ok());
    } else {
        // On Windows this option would let two listeners share the port.
        socket.set_reuse_address(cfg!(unix))?;
    }
    socket.set_nonblocking(true)?;
    socket.bind(&addr.into())?;
    Ok(socket)
}

/// Serves `socket` until the signal to stop. The thread ends after all that it started.
pub(crate) fn spawn(shared: Arc<Shared>, socket: Socket) -> io::Result<JoinHandle<()>> {
    let thread = thread::Builder::new().name("qwp-testkit".into());
    if lock(&shared.settings).scheme == Scheme::Udp {
        let mut socket = UdpSocket::from_std(socket.into());
        let poller = Poller::new(&shared.signals, &mut socket, Interest::READABLE, usize::MAX)?;
        thread.spawn(move || receive_datagrams(&shared, &socket, poller))
    } else {
        socket.listen(1024)?;
        let mut listener = TcpListener::from_std(socket.into());
        let poller = Poller::new(&shared.signals, &mut listener, Interest::READABLE, usize::MAX)?;
        thread.spawn(move || accept_connections(&shared, listener, poller))
    }
}

/// The next thing that `attempt` yields, or `None` at the signal to stop.
fn next<T>(
    signals: &Signals,
    poller: &mut Poller,
    mut attempt: impl FnMut() -> io::Result<T>,
) -> Option<T> {
    loop {
        poller.check(signals).ok()?;
        match attempt().map_err(|error| error.kind()) {
            Ok(item) => return Some(item),
            Err(ErrorKind::WouldBlock) => poller.wait(signals).ok()?,
            // No event is owed after any other error. The pause is for one that lasts.
            Err(_) => thread::sleep(Duration::from_millis(1)),
        }
    }
}

fn accept_connections(shared: &Shared, listener: TcpListener, mut poller: Poller) {
    thread::scope(|scope| {
        while let Some((tcp, _)) = next(&shared.signals, &mut poller, || listener.accept()) {
            let entry = Entry::new(shared);
            scope.spawn(move || entry.serve(tcp));
        }
        // A child process that is being spawned holds a copy of the socket, which would go on
        // listening if this one were only dropped.
        _ = socket2::SockRef::from(&listener).shutdown(std::net::Shutdown::Both);
    });
}

/// A connection's place in the log, which it leaves however it ends.
struct Entry<'a> {
    shared: &'a Shared,
    number: usize,
    close_code: Option<u16>,
    /// Unless it has served SQL alone, it counts from its first request or else from its end.
    is_counted: bool,
    has_run_sql: bool,
}

impl<'a> Entry<'a> {
    fn new(shared: &'a Shared) -> Self {
        let number = shared.record(|log| {
            log.open.insert(log.accepted);
            log.accepted += 1;
            log.accepted - 1
        });
        Self { shared, number, close_code: None, is_counted: false, has_run_sql: false }
    }

    fn serve(mut self, tcp: TcpStream) {
        let settings = lock(&self.shared.settings).clone();
        let Ok(mut link) = Link::new(self.shared, tcp, self.number) else { return };
        _ = match settings.scheme {
            Scheme::Http => ilp::serve(&mut link, &settings),
            _ => upgrade::accept(&mut link, &settings).and_then(|it| ws::serve(&mut link, it)),
        };
        self.close_code = link.close_code;
        self.is_counted = link.is_counted;
        self.has_run_sql = link.has_run_sql;
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        self.shared.record(|log| {
            log.open.remove(&self.number);
            if self.is_counted || !self.has_run_sql {
                log.connections += usize::from(!self.is_counted);
                log.closes.push(self.close_code);
            }
        });
    }
}

/// One thread only empties the socket, so that slow decoding loses no datagram.
fn receive_datagrams(shared: &Shared, socket: &UdpSocket, mut poller: Poller) {
    let (queue, datagrams) = mpsc::sync_channel::<Vec<u8>>(1 << 16);
    thread::scope(|scope| {
        scope.spawn(|| datagrams.into_iter().for_each(|bytes| ingest::datagram(shared, &bytes)));
        let mut buffer = vec![0; 1 << 16];
        while let Some(len) = next(&shared.signals, &mut poller, || socket.recv(&mut buffer)) {
            _ = queue.send(buffer[..len].to_vec());
        }
        drop(queue);
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_accept_is_tried_again_without_an_event() {
        let (done, outcome) = mpsc::channel();
        thread::spawn(move || {
            let signals = Signals::default();
            let mut idle = TcpListener::bind(([127, 0, 0, 1], 0).into()).unwrap();
            let mut poller = Poller::new(&signals, &mut idle, Interest::READABLE, 0).unwrap();
            let mut results = [Err(ErrorKind::NotConnected.into()), Ok(7)].into_iter();
            done.send(next(&signals, &mut poller, || results.next().unwrap()))
        });
        assert_eq!(outcome.recv_timeout(Duration::from_secs(30)), Ok(Some(7)));
    }
}
