//! Durable acks: their tiers, and tables that are dropped.

use qwp_sender::DurableAck;

use super::*;

/// A sender whose only pings are those that ask for durable acks.
fn asking(server: &Receiver, tiers: DurableAck) -> Builder {
    let builder = quick(&server.conf()).request_durable_ack(tiers).silence_timeout(PATIENCE * 10);
    builder.durable_ack_keepalive_interval(MOMENT / 10)
}

/// Writes rows that get their OK and are not confirmed.
#[track_caller]
fn assert_held(server: &Receiver, sender: &mut Sender, numbers: Range<i64>) {
    let pings = server.pings();
    write(sender, "t", numbers);
    let receipt = sender.flush().unwrap();
    // Only an OK that is not yet durable calls for pings.
    server.wait_for_pings(pings + 3);
    assert_says(&sender.wait(receipt, MOMENT).unwrap_err(), ErrorKind::Timeout, &["2 rows"]);
}

#[test]
fn only_the_highest_tier_that_is_asked_for_confirms_rows() {
    for (tiers, header) in [
        (DurableAck::Local, "local"),
        (DurableAck::Replicated, "true"),
        (DurableAck::LocalAndReplicated, "local,replicated"),
    ] {
        let server = server(|it| it.durable_acks());
        server.once(When::connect(), Fault::HoldDurableAcks);
        let mut sender = asking(&server, tiers).connect().unwrap();
        assert_held(&server, &mut sender, 0..2);
        assert_eq!(server.requests()[0].header("X-QWP-Request-Durable-Ack"), Some(header));

        server.disconnect();
        settle(&mut sender).unwrap();
        assert_received(&server, [0, 1, 0, 1]);
    }
}

#[test]
fn a_server_that_lacks_a_tier_is_refused() {
    let (plain, local) = (Receiver::ws(), server(|it| it.local_durable_acks()));
    for (server, tiers, name) in [
        (&plain, DurableAck::Local, "`local`"),
        (&local, DurableAck::Replicated, "`replicated`"),
        (&local, DurableAck::LocalAndReplicated, "`local,replicated`"),
    ] {
        let error = asking(server, tiers).connect().unwrap_err();
        assert_says(&error, ErrorKind::NotAllowed, &["request_durable_ack", name]);
    }
    deliver(&mut asking(&local, DurableAck::Local).connect().unwrap(), 0..2).unwrap();
}

#[test]
fn rows_of_a_table_that_is_created_again_wait_for_their_own_report() {
    let server = server(|it| it.durable_acks());
    let mut sender = asking(&server, DurableAck::Replicated).connect().unwrap();
    (0..3).for_each(|n| deliver(&mut sender, n..n + 1).unwrap());
    server.drop_table("t").once(any_row(), Fault::HoldDurableAcks);
    assert_held(&server, &mut sender, 3..5);

    server.heal();
    settle(&mut sender).unwrap();
    assert_received(&server, 0..5);
}

#[test]
fn rows_that_are_dropped_before_they_are_durable_are_sent_again() {
    let server = server(|it| it.durable_acks());
    let (builder, events) = Events::of(asking(&server, DurableAck::Local));
    let mut sender = builder.connect().unwrap();
    deliver(&mut sender, 0..1).unwrap();
    server.once(any_row(), Fault::HoldDurableAcks);
    assert_held(&server, &mut sender, 1..3);

    server.drop_table("t");
    deliver(&mut sender, 3..4).unwrap();
    assert_received(&server, [0, 1, 2, 3, 1, 2, 3]);
    assert!(events.next(EventKind::Disconnected).to_string().contains("\"t\" was replaced"));
}
