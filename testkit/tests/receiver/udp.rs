//! Datagrams.

use std::net::UdpSocket;

use qwp_testkit::{ColumnType, Receiver, Scheme};

use crate::client::*;

fn send(receiver: &Receiver, datagrams: impl IntoIterator<Item = Vec<u8>>) {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    datagrams.into_iter().for_each(|bytes| _ = socket.send_to(&bytes, receiver.addr()).unwrap());
}

#[test]
fn datagrams_arrive_in_order() {
    let receiver = Receiver::udp();
    assert_eq!(receiver.conf(), format!("udp::addr={};", receiver.addr()));
    send(&receiver, (0..200).map(numbered));
    assert_eq!(receiver.wait_for_messages(200), Vec::from_iter((0..200).map(numbered)));
    assert_eq!(numbers(&receiver), Vec::from_iter(0..200));
}

#[test]
fn a_bad_datagram_is_a_violation_and_costs_no_other() {
    let receiver = Receiver::builder(Scheme::Udp).max_message_len(70).start().unwrap();
    let conflict = block("t", &[("v", ColumnType::Uuid, &[1; 16])]);
    let datagrams = [
        vec![],
        message(DELTA, &[b"\0\0", &long("t", 1)]),
        message(DEFER, &[&long("t", 2)]),
        message(0, &[&long(&"t".repeat(50), 3)]),
        message(0, &[&long("t", 4), &conflict]),
        numbered(5),
    ];
    send(&receiver, datagrams);
    receiver.wait_for_messages(6);
    assert_eq!((numbers(&receiver), receiver.violations().len()), (vec![4, 5], 5));
}

#[test]
fn udp_refuses_tls() {
    assert!(Receiver::builder(Scheme::Udp).tls().start().is_err());
}
