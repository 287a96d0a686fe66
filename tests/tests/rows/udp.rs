//! What only datagrams have.

use std::collections::HashMap;
use std::net::{Ipv4Addr, Ipv6Addr, UdpSocket};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use qwp_protocol::Message;
use qwp_sender::{Builder, EventKind, Sender};
use qwp_testkit::{Receiver, Scheme};

use crate::rig::*;

fn send_row(sender: &mut Sender, n: i32) -> Outcome {
    sender.table("t").symbol("s", "x").column("n", n).at_now()?;
    let receipt = sender.flush()?;
    sender.wait(receipt, PATIENCE)
}

#[test]
fn datagrams_stand_alone_hold_one_table_and_are_well_filled() -> Outcome {
    const SIZE: usize = 1400;
    in_every_setting(|scheme, clock| {
        if scheme != Scheme::Udp {
            return Ok(());
        }
        let (mut rig, mut random) = (Rig::with(scheme, SIZE, MANUAL), fastrand::Rng::with_seed(1));
        for n in 0..1500 {
            let row = rig.sender.table(["a", "b", "c", "d", "e"][n as usize % 5]);
            let row = row.symbol("pair", format!("PAIR-{}", random.u8(..200)));
            row.column("price", random.f64())
                .column("note", (n % 7 == 0).then_some("note"))
                .at(clock(n))?;
        }
        let mut sizes = HashMap::<_, Vec<_>>::new();
        for datagram in rig.messages() {
            let message = Message::decode(&datagram, 0).unwrap();
            assert_eq!(message.blocks.len(), 1);
            sizes.entry(message.blocks[0].table.to_owned()).or_default().push(datagram.len());
        }
        assert_eq!(sizes.len(), 5);
        for sizes in sizes.values() {
            let but_last = &sizes[..sizes.len() - 1];
            assert!(but_last.iter().sum::<usize>() * 100 > but_last.len() * SIZE * 85, "{sizes:?}");
        }
        Ok(())
    })
}

#[test]
fn rows_arrive_over_ipv6() -> Outcome {
    let receiver = Receiver::builder(Scheme::Udp).bind((Ipv6Addr::LOCALHOST, 0)).start();
    let receiver = receiver.expect("this test needs an IPv6 loopback address");
    send_row(&mut Sender::connect(receiver.conf())?, 1)?;
    assert_eq!(line(&receiver.wait_for_rows(1)[0]), r#"t n=I32(1) s=Symbol("x")"#);
    Ok(())
}

#[test]
fn an_icmp_refusal_is_reported_and_the_sender_carries_on() -> Outcome {
    // A socket that talks only to itself refuses all others, and keeps its port from other tests.
    let deaf = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = deaf.local_addr().unwrap();
    deaf.connect(address).unwrap();
    let (report, events) = mpsc::channel();
    let mut sender = Builder::from_conf(&format!("udp::addr={address};"))?
        .on_event(move |event| _ = report.send(event))
        .connect()?;

    let start = Instant::now();
    let refusal = loop {
        send_row(&mut sender, 0)?;
        match events.recv_timeout(Duration::from_millis(5)) {
            Ok(event) if event.kind() == EventKind::Refused => break event,
            _ => assert!(start.elapsed() < PATIENCE),
        }
    };
    assert!(refusal.to_string().contains("nothing listens"), "{refusal}");

    // This leaves a refusal waiting on the socket, which must not cost the next datagram.
    send_row(&mut sender, 0)?;
    drop(deaf);
    let receiver = Receiver::builder(Scheme::Udp).bind(address).start().unwrap();
    send_row(&mut sender, 1)?;
    assert_eq!(line(&receiver.wait_for_rows(1)[0]), r#"t n=I32(1) s=Symbol("x")"#);
    sender.close()
}

#[cfg(target_os = "linux")]
#[test]
fn multicast_leaves_by_the_given_interface_with_the_given_ttl() -> Outcome {
    const GROUP: Ipv4Addr = Ipv4Addr::new(239, 255, 90, 7);
    const INTERFACE: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);
    for (keys, ttl) in [("", 1), ("multicast_ttl=7;", 7)] {
        let member =
            member_hearing_only(GROUP, ttl).expect("this test needs multicast on loopback");
        let address = member.local_addr().unwrap();
        let conf = format!("udp::addr={address};bind_interface={INTERFACE};{keys}");
        send_row(&mut Sender::connect(conf)?, 1)?;

        let mut datagram = [0; 100];
        let (len, source) = member.recv_from(&mut datagram).unwrap();
        assert_eq!(source.ip(), INTERFACE);
        assert_eq!(Message::decode(&datagram[..len], 0).unwrap().rows().count(), 1);
    }
    Ok(())
}

/// A member of `group` on loopback, whose packet filter drops datagrams with any other TTL.
#[cfg(target_os = "linux")]
fn member_hearing_only(group: Ipv4Addr, ttl: u32) -> std::io::Result<UdpSocket> {
    use socket2::{SockFilter, SockRef};

    const LOAD_BYTE: u16 = 0x30;
    const JUMP_IF_EQUAL: u16 = 0x15;
    const KEEP_BYTES: u16 = 0x06;
    const IP_HEADER: u32 = -0x10_0000i32 as u32;
    let socket = UdpSocket::bind((group, 0))?;
    socket.join_multicast_v4(&group, &Ipv4Addr::LOCALHOST)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    SockRef::from(&socket).attach_filter(&[
        SockFilter::new(LOAD_BYTE, 0, 0, IP_HEADER + 8),
        SockFilter::new(JUMP_IF_EQUAL, 0, 1, ttl),
        SockFilter::new(KEEP_BYTES, 0, 0, u32::MAX),
        SockFilter::new(KEEP_BYTES, 0, 0, 0),
    ])?;
    Ok(socket)
}
