//! Scripted faults on WebSocket.

use std::io::Read;

use qwp_testkit::{Fault, Receiver, Scheme, Status, Value, When};
use tungstenite::Message;

use crate::client::*;

fn refuse() -> Fault {
    Fault::Refuse(Status::WRITE_ERROR, "not now".into())
}

#[test]
fn upgrade_faults_play_in_order() {
    let receiver = Receiver::ws();
    let raw = Fault::Raw(b"SSH-2.0\r\n".into());
    for fault in [Fault::Status(404), Fault::Role("REPLICA".into()), raw, Fault::Disconnect] {
        receiver.once(When::connect(), fault);
    }
    let answer = || exchange(&mut tcp(&receiver), UPGRADE.as_bytes(), "never");
    assert!(answer().ends_with("chunked\r\n\r\n9\r\nNot Found\r\n0\r\n\r\n"));
    let role = answer();
    assert!(role.starts_with("HTTP/1.1 421") && role.contains("X-QuestDB-Role: REPLICA\r\n"));
    assert_eq!([answer(), answer()], ["SSH-2.0\r\n", ""]);
    assert_eq!(Ws::connect(&receiver).send([numbered(1)]).next(), "ok 0 t=1");
}

#[test]
fn a_ping_shares_the_packet_of_the_101() {
    let receiver = Receiver::ws();
    receiver.always(When::connect(), Fault::Ping);
    let (mut tcp, mut packet) = (tcp(&receiver), [0; 1024]);
    exchange(&mut tcp, UPGRADE.as_bytes(), "");
    let len = tcp.read(&mut packet).unwrap();
    assert!(
        packet.starts_with(b"HTTP/1.1 101") && packet[..len].ends_with(b"\r\n\r\n\x89\x04ping")
    );

    assert_eq!(Ws::connect(&receiver).settle(), ["ping"]);
    receiver.wait_for_pongs(1);
}

#[test]
fn a_refusal_on_connect_blames_no_message() {
    let receiver = Receiver::ws();
    receiver.once(When::connect(), refuse());
    assert_eq!(Ws::connect(&receiver).next(), "WRITE_ERROR -1");
}

#[test]
fn a_fault_takes_the_place_of_its_ack() {
    for (fault, answer, committed) in [
        (refuse(), "WRITE_ERROR 1", 1),
        (Fault::Reply(vec![0, 1]), "[0, 1]", 1),
        (Fault::Raw(b"\x82\x01\x07".into()), "[7]", 1),
        (Fault::Raw(b"\x82\x09\x07".into()), "end", 1),
        (Fault::Close(1001), "close 1001", 1),
        (Fault::Disconnect, "end", 1),
        (Fault::DisconnectAfterCommit, "end", 2),
    ] {
        let receiver = Receiver::ws();
        receiver.once(When::nth_message(2), fault.clone());
        let mut ws = Ws::connect(&receiver);
        ws.send((0..3).map(numbered));
        assert_eq!([ws.next(), ws.next()], ["ok 0 t=1", answer], "{fault:?}");
        drop(ws);
        receiver.wait_for_closes(1);
        assert_eq!(receiver.row_count(), committed, "{fault:?}");
    }
}

#[test]
fn the_echo_of_a_close_is_recorded() {
    let receiver = Receiver::ws();
    receiver.once(When::message(), Fault::Close(1000));
    let mut ws = Ws::connect(&receiver);
    assert_eq!([ws.send([numbered(1)]).next(), ws.next()], ["close 1000", "end"]);
    assert_eq!(receiver.wait_for_closes(1), [Some(1000)]);
}

/// Sends each number on a connection of its own, and returns those that were committed.
fn survivors(when: When) -> Vec<i64> {
    let receiver = Receiver::ws();
    receiver.always(when, refuse());
    (0..12).for_each(|value| _ = Ws::connect(&receiver).refusal_of(numbered(value)));
    let survivors = numbers(&receiver);
    receiver.heal();
    assert_eq!(Ws::connect(&receiver).refusal_of(numbered(11)), None);
    survivors
}

#[test]
fn standing_faults_play_until_healed() {
    assert_eq!(survivors(When::nth_message(2)), [0, 2, 4, 6, 8, 10]);
    assert_eq!(survivors(When::row(|row| row.get("v") != Some(&Value::I64(5)))), [5]);
    let by_chance = survivors(When::chance(2, 7));
    assert!((1..12).contains(&by_chance.len()));
    assert_eq!(by_chance, survivors(When::chance(2, 7)));
    assert_ne!(by_chance, survivors(When::chance(2, 8)));
}

#[test]
fn held_acks_go_out_on_healing_without_more_input() {
    let receiver = Receiver::ws();
    receiver.once(When::message(), Fault::HoldAcks).once(When::nth_message(3), refuse());
    let mut ws = Ws::connect(&receiver);
    assert_eq!(ws.send((0..3).map(numbered)).settle(), [""; 0]);
    assert_eq!(numbers(&receiver), [0, 1]);
    receiver.heal();
    assert_eq!([ws.next(), ws.next()], ["ok 1 t=2", "WRITE_ERROR 2"]);
}

#[test]
fn durable_acks_can_be_held_alone() {
    let receiver = Receiver::builder(Scheme::Ws).durable_acks().start().unwrap();
    receiver.once(When::connect(), Fault::HoldDurableAcks);
    let mut ws = Ws::connect(&receiver);
    assert_eq!(ws.send([numbered(1)]).next(), "ok 0 t=1");
    assert_eq!(ws.settle(), [""; 0]);
    receiver.heal();
    assert_eq!(ws.settle(), ["durable t=1"]);
}

#[test]
fn silence_answers_not_even_pings() {
    let receiver = Receiver::ws();
    receiver.once(When::message(), Fault::Silence);
    let mut ws = Ws::connect(&receiver);
    ws.send([numbered(1)]).0.send(Message::Ping("".into())).unwrap();
    ws.send([numbered(2)]);
    receiver.wait_for_messages(2);
    receiver.disconnect();
    assert_eq!((ws.next().as_str(), receiver.pings(), receiver.row_count()), ("end", 1, 0));
}

#[test]
fn slow_links_lose_nothing() {
    let receiver = Receiver::builder(Scheme::Ws).tls().start().unwrap();
    receiver.once(When::message(), Fault::Trickle).always(When::connect(), Fault::ReadSlowly);
    let blocks = vec![long("t", 1); 2000];
    let large = message(0, &Vec::from_iter(blocks.iter().map(Vec::as_slice)));
    assert_eq!(Ws::over(tls(&receiver)).send([large]).next(), "ok 0 t=1");
    assert_eq!(receiver.row_count(), 2000);
}

#[test]
fn a_receiver_that_stops_reading_fills_the_socket() {
    let receiver = Receiver::ws();
    receiver.once(When::connect(), Fault::StopReading);
    let mut ws = Ws::connect(&receiver);
    ws.send([numbered(1)]).0.get_ref().set_nonblocking(true).unwrap();
    assert!((0..1000).any(|_| ws.0.send(vec![0; 1 << 16].into()).is_err()));
    assert_eq!(receiver.messages().len(), 0);
    receiver.heal();
    ws.0.get_ref().set_nonblocking(false).unwrap();
    assert_eq!(ws.settle(), ["ok 0 t=1", "PARSE_ERROR 1"]);
}

#[test]
#[should_panic = "never played these faults: [(message 1, Disconnect)]"]
fn an_unused_fault_fails_the_test() {
    Receiver::ws().once(When::message(), Fault::Disconnect);
}

#[test]
#[should_panic = "the first failure"]
fn an_unused_fault_hides_no_other_failure() {
    let receiver = Receiver::ws();
    receiver.once(When::message(), Fault::Disconnect);
    panic!("the first failure");
}

#[test]
#[should_panic = "a Ws receiver cannot play Status(503) at message 1"]
fn a_fault_that_makes_no_sense_is_refused() {
    Receiver::ws().always(When::message(), Fault::Status(503));
}
