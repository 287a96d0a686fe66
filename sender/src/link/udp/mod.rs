//! QWP over UDP. There are no acks: a frame is confirmed once the kernel has its datagrams.

mod pack;
mod send;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use mio::net::UdpSocket;
use socket2::{Domain, Socket, Type};

use super::dial::{Dialer, look_up};
use super::stream::would_block;
use super::{Link, network, peer};
use crate::config::{Host, UdpSettings};
use crate::link::{BlockingTask, Reactor};
use crate::session::{Cause, ConnectFailure, Connection, Failure, Refusal, Session};
use crate::status::EventKind;
use pack::Datagrams;

/// Nothing ever breaks on UDP, so only a new lookup can show that the host has moved.
const LOOKUP_INTERVAL: Duration = Duration::from_secs(30);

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
    fn send(&mut self, session: &mut Session) -> Result<bool, Failure> {
        let mut is_refused = false;
        while self.datagrams.unsent().len() > 0 {
            match send::some(&self.socket, self.datagrams.unsent()) {
                Ok(count) => {
                    let bytes = self.datagrams.advance(count);
                    session.count_sent(bytes);
                    session.handle_written(bytes, self.datagrams.unsent_len());
                }
                Err(error) if would_block(&error) => return Ok(false),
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
        Connection { cap: usize::MAX, survives_refusal: false, takes_open_transactions: true }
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
                    row: None,
                })
            })?;
        }
        if !self.send(session)? {
            return Ok(None);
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
    socket.connect(&address.into())?;
    socket.set_nonblocking(true)?;
    Ok(UdpSocket::from_std(socket.into()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Builder;
    use crate::frame::Role;
    use crate::session::tests::Rig;
    use crate::status::State;

    #[test]
    fn send_errors_that_go_on_stall_delivery_and_set_nothing_aside() {
        let server = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        let mut rig = Rig::new(&format!("udp::addr={};", server.local_addr().unwrap()));
        let (settings, reactor) =
            (rig.settings.clone(), &mut Reactor::standalone(&rig.settings).unwrap());
        let mut attempt = |rig: &mut Rig, is_broken: bool| {
            rig.now += Duration::from_secs(10);
            rig.connect();
            let (host, deadline) = (&settings.hosts[0], Instant::now() + Duration::from_secs(60));
            let mut dialer = Dialer {
                settings: &settings,
                tls: None,
                host,
                reactor,
                deadline,
                memory: Default::default(),
                is_for_probes: false,
            };
            let mut link = UdpLink::connect(&mut dialer).unwrap();
            if is_broken {
                socket2::SockRef::from(&link.socket).shutdown(std::net::Shutdown::Write).unwrap();
            }
            if let Err(failure) = link.drive(&mut rig.session, reactor, rig.now) {
                rig.session.handle_failure(failure, rig.now);
            }
            rig.session.progress()
        };
        rig.push(&[(Role::Loose, 10), (Role::Loose, 10)]);
        let states = Vec::from_iter((0..20).map(|_| attempt(&mut rig, true).stats.state));
        assert_eq!((states[0], states[19]), (State::Connecting, State::Stalled));
        assert_eq!(rig.session.progress().first_sent_bytes, 0);

        let healed = attempt(&mut rig, false);
        let stats = healed.stats;
        assert_eq!(
            (stats.state, stats.rows_acked, stats.rows_set_aside),
            (State::Connected, 10, 0)
        );
        assert!(healed.first_sent_bytes > 0);
    }

    #[test]
    fn a_host_that_has_moved_is_followed_at_the_next_lookup() {
        let [old, new] = [(); 2].map(|()| std::net::UdpSocket::bind("127.0.0.1:0").unwrap());
        let conf = format!("udp::addr=localhost:{};", new.local_addr().unwrap().port());
        let settings = Builder::from_conf(&conf).unwrap().settings().unwrap();
        let (reactor, host) = (&mut Reactor::standalone(&settings).unwrap(), &settings.hosts[0]);
        let deadline = Instant::now() + Duration::from_secs(60);
        let mut dialer = Dialer {
            settings: &settings,
            tls: None,
            host,
            reactor,
            deadline,
            memory: Default::default(),
            is_for_probes: false,
        };
        let mut link = UdpLink::connect(&mut dialer).unwrap();
        // As if the first lookup had given another answer.
        (link.socket, link.address) =
            open(vec![old.local_addr().unwrap()], settings.udp, reactor).unwrap();

        link.follow_dns(reactor, link.next_lookup.unwrap() - Duration::from_secs(1));
        assert!(link.lookup.is_none() && link.address == old.local_addr().unwrap());

        let later = Instant::now() + LOOKUP_INTERVAL;
        link.follow_dns(reactor, later);
        while link.lookup.is_some() {
            std::thread::yield_now();
            link.follow_dns(reactor, later);
        }
        assert_eq!(link.socket.peer_addr().unwrap(), new.local_addr().unwrap());
        assert_eq!(link.next_lookup, Some(later + LOOKUP_INTERVAL));
    }
}
