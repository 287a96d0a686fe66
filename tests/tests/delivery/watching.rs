//! Stats and events.

use std::sync::Mutex;

use qwp_sender::State;

use super::*;

#[test]
fn the_figures_add_up_to_what_the_server_saw() {
    let server = Receiver::ws();
    let (mut sender, _letters) = with_letters(quick(&server.conf()));
    server.once(When::message(), Fault::Disconnect);
    deliver(&mut sender, 0..10).unwrap();
    server.once(When::message(), Fault::Reply(vec![0]));
    deliver(&mut sender, 10..15).unwrap();
    server.once(When::message(), refuse(Status::PARSE_ERROR));
    deliver(&mut sender, 15..16).unwrap_err();
    deliver(&mut sender, 16..17).unwrap();
    let sent: usize = server.messages().iter().map(Vec::len).sum();
    assert_eq!((sender.stats().bytes_sent, sender.stats().bytes_queued), (sent as u64, 0));

    server.once(When::message(), Fault::HoldAcks);
    write(&mut sender, "t", 17..20);
    sender.flush().unwrap();
    write(&mut sender, "t", 20..22);
    server.wait_for_rows(19);
    let stats = sender.stats();
    assert_eq!((stats.state, stats.host), (State::Connected, Some(server.addr().to_string())));
    assert_eq!((stats.rows_pending, stats.bytes_pending), (2, sender.pending().bytes as u64));
    let rows = [stats.rows_flushed, stats.rows_queued, stats.rows_acked, stats.rows_set_aside];
    assert_eq!((rows, stats.rows_replayed, stats.reconnects), ([20, 3, 16, 1], 15, 3));
    assert!(
        [stats.bytes_queued, stats.bytes_acked, stats.bytes_set_aside].iter().all(|&it| it > 0)
    );
    let failures = stats.failures;
    assert_eq!(
        [failures.transient, failures.unreadable, failures.data, failures.not_allowed],
        [1, 1, 1, 0]
    );
    server.heal();
}

#[test]
fn events_tell_the_story_in_order() {
    use EventKind::*;
    let server = Receiver::ws();
    let (builder, events) = Events::of(quick(&server.conf()));
    let (mut sender, _letters) = with_letters(builder);
    server.once(When::message(), Fault::Disconnect).once(When::connect(), Fault::Status(503));
    server.once(When::nth_message(2), refuse(Status::PARSE_ERROR));
    deliver(&mut sender, 0..1).unwrap_err();
    for kind in [Connected, Disconnected, ConnectFailed, Connected, Refused, SetAside] {
        let event = events.0.recv_timeout(PATIENCE).unwrap();
        assert_eq!((event.kind(), event.host()), (kind, &*server.addr().to_string()));
    }
}

#[test]
fn a_blocked_handler_misses_events_but_stops_neither_delivery_nor_close() {
    let server = Receiver::ws();
    let (_never_sent, blocker) = mpsc::channel::<()>();
    let blocker = Mutex::new(blocker);
    let builder = quick(&server.conf()).connection_listener_inbox_capacity(2);
    let mut sender =
        builder.on_event(move |_| blocker.lock().unwrap().iter().for_each(drop)).connect().unwrap();
    for n in 0..5 {
        server.once(When::message(), Fault::Disconnect);
        deliver(&mut sender, n..n + 1).unwrap();
    }
    // Of eleven events two wait, and one may be in the handler.
    assert!((8..=9).contains(&sender.stats().events_dropped));
    sender.close().unwrap();
    assert_received(&server, 0..5);
}

#[test]
fn a_handler_that_panics_still_gets_the_next_event() {
    let server = Receiver::ws();
    server.once(When::message(), Fault::Disconnect);
    let (post, events) = mpsc::channel();
    let builder = quick(&server.conf()).on_event(move |event| {
        post.send(event).unwrap();
        panic!("a bug in the handler");
    });
    let events = Events(events);
    deliver(&mut builder.connect().unwrap(), 0..5).unwrap();
    events.next(EventKind::Disconnected);
    assert_received(&server, 0..5);
}

#[test]
fn a_receipt_of_another_sender_is_refused() {
    let server = Receiver::ws();
    let [mut one, other] = [(); 2].map(|()| quick(&server.conf()).connect().unwrap());
    let error = other.wait(one.flush().unwrap(), PATIENCE).unwrap_err();
    assert_says(&error, ErrorKind::Misuse, &["another sender"]);
}
