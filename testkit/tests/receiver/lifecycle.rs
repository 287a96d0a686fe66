//! Starting, stopping and restarting.

use std::net::{Ipv6Addr, TcpListener, TcpStream};
use std::sync::mpsc;

use qwp_testkit::{Receiver, Scheme};

use crate::client::*;

#[test]
fn it_comes_back_on_its_port_with_its_rows() {
    let receiver = Receiver::ws();
    let mut ws = Ws::connect(&receiver);
    assert_eq!(ws.send([numbered(1)]).next(), "ok 0 t=1");
    receiver.down();
    assert_eq!(ws.next(), "end");
    assert!(
        TcpStream::connect_timeout(&receiver.addr(), std::time::Duration::from_secs(5)).is_err()
    );
    receiver.up();
    assert_eq!(Ws::connect(&receiver).send([numbered(2)]).next(), "ok 0 t=2");
    assert_eq!((numbers(&receiver), receiver.connections()), (vec![1, 2], 2));
}

#[test]
fn dropping_it_ends_every_connection() {
    let receiver = Receiver::ws();
    // It accepts them in order, so once the second is upgraded it has both.
    let (mut wordless, mut upgraded) = (tcp(&receiver), Ws::connect(&receiver));
    assert!(Receiver::builder(Scheme::Ws).bind(receiver.addr()).start().is_err());
    drop(receiver);
    assert_eq!([upgraded.next(), exchange(&mut wordless, b"", "never")], ["end", ""]);
}

#[test]
fn it_listens_on_ipv6() {
    if TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_err() {
        return eprintln!("skipped: this machine has no IPv6 loopback");
    }
    let receiver =
        Receiver::builder(Scheme::Ws).bind((Ipv6Addr::LOCALHOST, 0)).tls().start().unwrap();
    assert!(receiver.conf().starts_with("wss::addr=[::1]:"));
    assert_eq!(Ws::over(tls(&receiver)).send([numbered(1)]).next(), "ok 0 t=1");
}

#[test]
fn a_callback_takes_the_rows_and_nothing_is_kept() {
    let (send, rows) = mpsc::channel();
    let receiver =
        Receiver::builder(Scheme::Ws).on_row(move |row| send.send(row).unwrap()).start().unwrap();
    Ws::connect(&receiver).send((0..3).map(numbered)).settle();
    assert_eq!((rows.try_iter().count(), receiver.row_count()), (3, 3));
    assert!(receiver.wait_for_rows(3).is_empty() && receiver.wait_for_messages(3).is_empty());
}

#[test]
#[should_panic = "a callback of the receiver panicked"]
fn a_panic_in_a_callback_fails_the_test() {
    let receiver = Receiver::builder(Scheme::Ws).on_row(|_| panic!("wrong row")).start().unwrap();
    assert_eq!(Ws::connect(&receiver).send([numbered(1)]).next(), "end");
}
