//! The link, driven by hand.

use super::*;
use crate::config::{Builder, Settings};
use crate::frame::Role;
use crate::session::tests::Rig;
use crate::status::State;

fn server() -> std::net::UdpSocket {
    std::net::UdpSocket::bind("127.0.0.1:0").unwrap()
}

fn connect(settings: &Settings, reactor: &mut Reactor) -> UdpLink {
    let mut dialer = Dialer {
        settings,
        tls: None,
        host: &settings.hosts[0],
        reactor,
        deadline: Instant::now() + Duration::from_secs(60),
        memory: Default::default(),
        is_for_probes: false,
        is_renewing: false,
    };
    UdpLink::connect(&mut dialer).unwrap()
}

#[test]
fn send_errors_that_go_on_stall_delivery_and_set_nothing_aside() {
    let server = server();
    let mut rig = Rig::new(&format!("udp::addr={};", server.local_addr().unwrap()));
    let reactor = &mut Reactor::standalone(&rig.settings).unwrap();
    let mut attempt = |rig: &mut Rig, is_broken: bool| {
        rig.now += Duration::from_secs(10);
        rig.connect();
        let mut link = connect(&rig.settings, reactor);
        if is_broken {
            link.send = |_, _| Err(io::ErrorKind::NetworkUnreachable.into());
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
    assert_eq!((stats.state, stats.rows_acked, stats.rows_set_aside), (State::Connected, 10, 0));
    assert!(healed.first_sent_bytes > 0);
}

#[test]
fn a_full_interface_is_waited_for_but_not_for_ever() {
    let server = server();
    let mut rig = Rig::new(&format!("udp::addr={};", server.local_addr().unwrap()));
    let reactor = &mut Reactor::standalone(&rig.settings).unwrap();
    let mut link = connect(&rig.settings, reactor);
    rig.connect();
    rig.push(&[(Role::Loose, 10), (Role::Loose, 10)]);
    let (healthy, start) = (link.send, rig.now);
    let full: fn(&_, &_) -> _ = |_, _| Err(Errno::NOBUFS.into());
    let mut drive = |send, after| {
        link.send = send;
        let next = link.drive(&mut rig.session, reactor, start + after).ok()?;
        Some((next? - start - after, rig.session.progress().stats.rows_acked))
    };
    assert_eq!(drive(full, Duration::ZERO), Some((CONGESTION_PAUSE, 0)));
    assert_eq!(drive(healthy, CONGESTION_PAUSE), Some((Duration::ZERO, 10)));
    assert_eq!(drive(full, LONGEST_CONGESTION), Some((CONGESTION_PAUSE, 10)));
    assert_eq!(drive(full, 2 * LONGEST_CONGESTION), None);
}

#[test]
fn the_send_buffer_grows_to_take_a_datagram_and_never_shrinks() {
    let socket = Socket::from(server());
    socket.set_send_buffer_size(9216).unwrap();
    for len in [65_507, 1400] {
        make_room_for(len, &socket).unwrap();
        assert!(socket.send_buffer_size().unwrap() >= 65_507);
    }
}

#[test]
fn a_host_that_has_moved_is_followed_at_the_next_lookup() {
    let [old, new] = [server(), server()];
    let conf = format!("udp::addr=localhost:{};", new.local_addr().unwrap().port());
    let settings = Builder::from_conf(&conf).unwrap().settings().unwrap();
    let reactor = &mut Reactor::standalone(&settings).unwrap();
    let mut link = connect(&settings, reactor);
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
