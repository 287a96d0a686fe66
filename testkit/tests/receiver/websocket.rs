//! The handshake and the framing.

use std::io::{Read, Write};

use qwp_testkit::{ColumnType, Receiver, Scheme};
use tungstenite::protocol::CloseFrame;

use crate::client::*;

#[test]
fn the_upgrade_names_version_and_cap_and_is_recorded() {
    let receiver = Receiver::ws();
    let head = upgrade_with(&receiver, "X-QWP-Request-Durable-Ack: true");
    assert!(head.starts_with("HTTP/1.1 101"), "{head}");
    assert!(head.contains("Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n"));
    assert!(head.contains("X-QWP-Version: 1\r\nX-QWP-Max-Batch-Size: 2097138\r\n"));
    assert!(!head.contains("Durable"));
    assert_eq!(receiver.requests()[0].header("x-qwp-request-durable-ack"), Some("true"));

    receiver.set_max_message_len(usize::MAX);
    assert!(upgrade_with(&receiver, "A: b").contains("Size: 16777216\r\n"));
}

#[test]
fn bad_upgrades_are_rejected() {
    let receiver = Receiver::ws();
    for (from, to, status) in [
        ("Host:", "Origin: x\r\nHost:", "400"),
        ("Host:", "X-QWP-Max-Version: 0\r\nHost:", "400"),
        ("Version: 13", "Version: 12", "426"),
        ("Key: dGhl", "Key: ", "400"),
        ("Upgrade: websocket", "Upgrade: h2c", "400"),
        ("GET", "POST", "400"),
        ("HTTP/1.1", "nonsense", "400"),
        ("/write/v4", "/write", "404"),
    ] {
        let head = exchange(&mut tcp(&receiver), UPGRADE.replace(from, to).as_bytes(), "\r\n");
        assert_eq!(&head[9..12], status, "{to}");
    }
    assert_eq!(receiver.violations().len(), 7);
}

#[test]
fn credentials_are_checked_and_can_change() {
    let receiver = Receiver::builder(Scheme::Ws).basic_auth("admin", "quest").start().unwrap();
    let status = |header| upgrade_with(&receiver, header)[9..12].to_owned();
    assert_eq!(status("A: b"), "401");
    assert_eq!(status("Authorization: Basic YWRtaW46cXVlc3Q="), "101");
    receiver.set_bearer_token("sesame");
    assert_eq!(status("Authorization: Basic YWRtaW46cXVlc3Q="), "401");
    assert_eq!(status("Authorization: Bearer sesame"), "101");
    assert!(!format!("{receiver:?} {:?}", receiver.requests()).contains("sesame"));
}

#[test]
fn bad_frames_end_the_connection() {
    let receiver = Receiver::builder(Scheme::Ws).max_message_len(100).start().unwrap();
    let cases: [(&[u8], Option<u16>); 11] = [
        (b"\x82\x00", None),
        (b"\xC2\x80\0\0\0\0", None),
        (b"\x83\x80\0\0\0\0", None),
        (b"\x09\x80\0\0\0\0", None),
        (b"\x89\xFE\0\x7E\0\0\0\0", None),
        (b"\x88\x81\0\0\0\0\x03", None),
        (b"\x02\x80\0\0\0\0", Some(1002)),
        (b"\x80\x80\0\0\0\0", Some(1002)),
        (b"\x81\x80\0\0\0\0", Some(1003)),
        (b"\x82\xE5\0\0\0\0", Some(1009)),
        (b"\x82\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\0\0\0\0", Some(1009)),
    ];
    for (index, (frame, code)) in cases.into_iter().enumerate() {
        let (mut tcp, mut answer) = (Ws::connect(&receiver).0.into_inner(), Vec::new());
        tcp.write_all(frame).unwrap();
        tcp.read_to_end(&mut answer).unwrap();
        let close = code.map(|code| [[0x88, 2], code.to_be_bytes()].concat());
        assert_eq!(answer, close.unwrap_or_default(), "{frame:02x?}");
        assert_eq!(receiver.violations().len(), index + 1);
    }
}

#[test]
fn a_message_of_exactly_the_cap_is_taken() {
    let receiver =
        Receiver::builder(Scheme::Ws).max_message_len(numbered(1).len()).start().unwrap();
    let mut ws = Ws::connect(&receiver);
    ws.send([numbered(1), message(0, &[&long("tt", 2)])]);
    assert_eq!([ws.next(), ws.next()], ["ok 0 t=1", "close 1009"]);
}

#[test]
fn a_close_gets_the_owed_acks_and_an_echo() {
    let receiver = Receiver::ws();
    let mut ws = Ws::connect(&receiver);
    ws.0.write(numbered(1).into()).unwrap();
    ws.0.close(Some(CloseFrame { code: 1011.into(), reason: "why".into() })).unwrap();
    assert_eq!([ws.next(), ws.next()], ["ok 0 t=1", "close 1011"]);
    receiver.wait_for_closes(1);
    drop(Ws::connect(&receiver));
    assert_eq!(receiver.wait_for_closes(2), [Some(1011), None]);
}

#[test]
fn tls_carries_a_large_message() {
    let receiver = Receiver::builder(Scheme::Ws).tls().start().unwrap();
    let pem = receiver.certificate().unwrap().to_owned();
    assert_eq!(
        receiver.conf(),
        format!("wss::addr={};tls_roots={};", receiver.addr(), pem.display())
    );

    let bytes = [&[0; 4], &(1u32 << 20).to_le_bytes(), &vec![7; 1 << 20][..]].concat();
    let large = message(0, &[&block("t", &[("b", ColumnType::Binary, &bytes)])]);
    assert_eq!(Ws::over(tls(&receiver)).send([large.clone()]).next(), "ok 0 t=1");
    assert!(receiver.messages() == [large]);
    drop(receiver);
    assert!(!pem.exists());
}
