//! QWP over UDP. There are no acks: a frame is confirmed once the kernel has its datagrams.

mod pack;
mod send;
#[cfg(test)]
mod tests;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use mio::net::UdpSocket;
use rustix::io::Errno;
use socket2::{Domain, Socket, Type};

use super::dial::{Dialer, look_up};
use super::stream::would_block;
use super::{Link, network, peer};
use crate::config::{Host, UdpSettings};
use crate::link::{BlockingTask, Reactor};
use crate::session::{Cause, ConnectFailure, Connection, Failure, Place, Refusal, Session};
use crate::status::EventKind;
use pack::Datagrams;

/// Nothing ever breaks on UDP, so only a new lookup can show that the host has moved.
const LOOKUP_INTERVAL: Duration = Duration::from_secs(30);
/// No event says when a full interface has room again.
const CONGESTION_PAUSE: Duration = Duration::from_millis(1);
/// An interface that takes nothing for this long has failed.
const LONGEST_CONGESTION: Duration = Duration::from_secs(1);

pub(super) struct UdpLink {
    socket: UdpSocket,
    settings: UdpSettings,
    host: Host,
    address: SocketAddr,
    /// `None` for a host that is given by its address.
    next_lookup: Option<Instant>,
    lookup: Option<BlockingTask<Vec<SocketAddr>>>,
    /// The datagrams of the frame in flight, if there is one.
    datagrams: Datagrams,
    congested_since: Option<Instant>,
    /// [`send::some`], or a test's stand-in for another system.
    send: fn(&UdpSocket, &Datagrams) -> io::Result<usize>,
}

impl UdpLink {
    pub fn connect(dialer: &mut Dialer<'_>) -> Result<Self, ConnectFailure> {
        let (settings, host) = (dialer.settings.udp, dialer.host.clone());
        let (socket, address) = open(dialer.resolve(&host)?, settings, dialer.reactor)
            .map_err(|cause| network("UDP", cause))?;
        let next_lookup =
            host.name.parse::<IpAddr>().is_err().then(|| Instant::now() + LOOKUP_INTERVAL);
        Ok(Self {
            socket,
            settings,
            host,
            address,
            next_lookup,
            lookup: None,
            datagrams: Datagrams::default(),
            congested_since: None,
            send: |socket, datagrams| send::some(socket, datagrams.unsent()),
        })
    }

    /// Looks the host up now and then while rows flow. If that fails, the old address stays.
    fn follow_dns(&mut self, reactor: &Reactor, now: Instant) {
        if self.lookup.is_none() && self.next_lookup.is_some_and(|at| at <= now) {
            let host = self.host.clone();
            self.lookup = reactor.start(move || look_up(&host)).ok();
            self.next_lookup = Some(now + LOOKUP_INTERVAL);
        }
        let Some(answer) = self.lookup.as_ref().map(BlockingTask::poll) else { return };
        self.lookup.take_if(|_| !answer.as_ref().is_err_and(would_block));
        if let Some(addresses) = answer.ok().filter(|addresses| !addresses.contains(&self.address))
            && let Ok(opened) = open(addresses, self.settings, reactor)
        {
            (self.socket, self.address) = opened;
        }
    }

    /// Says whether all the datagrams have gone.
    fn send(&mut self, session: &mut Session, now: Instant) -> Result<bool, Failure> {
        let mut is_refused = false;
        while self.datagrams.unsent().len() > 0 {
            match (self.send)(&self.socket, &self.datagrams) {
                Ok(count) => {
                    self.congested_since = None;
                    let bytes = self.datagrams.advance(count);
                    session.count_sent(bytes);
                    session.handle_written(bytes, self.datagrams.unsent_len());
                }
                Err(error) if would_block(&error) => return Ok(false),
                // macOS reports a full interface, where Linux would block or drop.
                Err(error)
                    if Errno::from_io_error(&error) == Some(Errno::NOBUFS)
                        && now - *self.congested_since.get_or_insert(now) < LONGEST_CONGESTION =>
                {
                    return Ok(false);
                }
                // This is the ICMP answer to an earlier datagram. The present one was not tried.
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::ConnectionRefused | io::ErrorKind::ConnectionReset
                    ) =>
                {
                    is_refused = true;
                }
                Err(error) => {
                    return Err(Failure::Undelivered(network("cannot send a datagram", error)));
                }
            }
        }
        if is_refused {
            let error = peer(format_args!(
                "nothing listens on UDP at {}, so datagrams are being lost",
                self.host
            ));
            session.report(EventKind::Refused, Some(error));
        }
        Ok(true)
    }
}

impl Link for UdpLink {
    fn connection(&self) -> Connection {
        Connection {
            cap: usize::MAX,
            commit_rows: u64::MAX,
            survives_refusal: false,
            takes_open_transactions: true,
            takes_bundles: false,
        }
    }

    fn drive(
        &mut self,
        session: &mut Session,
        reactor: &Reactor,
        now: Instant,
    ) -> Result<Option<Instant>, Failure> {
        self.follow_dns(reactor, now);
        if self.datagrams.unsent().len() == 0 {
            let Some(frame) = session.poll_frame(now) else { return Ok(None) };
            self.datagrams.pack(&frame, self.settings.max_datagram_size).map_err(|cause| {
                Failure::Refused(Refusal {
                    cause: Cause::NotPackable,
                    error: peer(cause),
                    unit: Some(0),
                    place: Place::Unit,
                })
            })?;
        }
        if !self.send(session, now)? {
            return Ok(self.congested_since.map(|_| now + CONGESTION_PAUSE));
        }
        session.handle_confirmed(1, now);
        Ok(Some(now))
    }
}

/// A socket for the first address that can have one. No reply will say whether anything listens
/// there, and the server listens on IPv4 by default, so that goes first.
fn open(
    mut addresses: Vec<SocketAddr>,
    settings: UdpSettings,
    reactor: &Reactor,
) -> io::Result<(UdpSocket, SocketAddr)> {
    addresses.sort_by_key(SocketAddr::is_ipv6);
    let mut opened = Err(io::Error::other("the name has no address"));
    for address in addresses {
        opened = opened.or_else(|_| Ok((socket_for(address, settings)?, address)));
    }
    let (mut socket, address) = opened?;
    reactor.register(&mut socket)?;
    Ok((socket, address))
}

fn socket_for(address: SocketAddr, settings: UdpSettings) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    if let Some(local) = settings.bind_interface {
        let bound = socket.bind(&SocketAddr::new(local, 0).into());
        bound.map_err(|cause| {
            io::Error::new(
                cause.kind(),
                format!("cannot bind to {local} (bind_interface): {cause}"),
            )
        })?;
    }
    match (address.ip(), settings.bind_interface) {
        (IpAddr::V4(group), local) if group.is_multicast() => {
            socket.set_multicast_ttl_v4(settings.multicast_ttl.into())?;
            if let Some(IpAddr::V4(local)) = local {
                socket.set_multicast_if_v4(&local)?;
            }
        }
        (IpAddr::V6(group), _) if group.is_multicast() => {
            socket.set_multicast_hops_v6(settings.multicast_ttl.into())?
        }
        _ => {}
    }
    make_room_for(settings.max_datagram_size, &socket)?;
    socket.connect(&address.into())?;
    socket.set_nonblocking(true)?;
    Ok(UdpSocket::from_std(socket.into()))
}

/// macOS refuses a datagram that is larger than the send buffer, which has 9,216 bytes by default.
fn make_room_for(datagram_len: usize, socket: &Socket) -> io::Result<()> {
    match socket.send_buffer_size()? < datagram_len {
        true => socket.set_send_buffer_size(datagram_len),
        false => Ok(()),
    }
}
