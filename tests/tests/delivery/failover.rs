//! Several hosts.

use qwp_sender::ErrorPolicy;

use super::*;

#[test]
fn hosts_that_are_not_the_writer_are_passed_over_at_once() {
    let [replica, catching_up, writer] = [(); 3].map(|()| Receiver::ws());
    replica.once(When::connect(), Fault::Role("REPLICA".into()));
    catching_up.once(When::connect(), Fault::Role("PRIMARY_CATCHUP".into()));
    // Any pause would outlast the test.
    let conf = conf_for(&[&replica, &catching_up, &writer])
        + "reconnect_initial_backoff_millis=600000;reconnect_max_duration_millis=60000;";
    let sender = Sender::connect(conf).unwrap();
    assert_eq!(sender.stats().host, Some(writer.addr().to_string()));
}

#[test]
fn a_host_that_was_catching_up_is_tried_before_a_replica() {
    let [replica, catching_up] = [(); 2].map(|()| Receiver::ws());
    replica.once(When::connect(), Fault::Role("REPLICA".into()));
    catching_up.once(When::connect(), Fault::Role("PRIMARY_CATCHUP".into()));
    let builder = quick(&conf_for(&[&replica, &catching_up]));
    let sender = builder.initial_connect_retry(InitialConnect::Retry).connect().unwrap();
    assert_eq!(sender.stats().host, Some(catching_up.addr().to_string()));
}

#[test]
fn the_next_host_gets_the_dictionary_and_only_the_unconfirmed_rows() {
    for fault in [Fault::Disconnect, Fault::Close(1000), refuse(Status::NOT_WRITABLE)] {
        let (first, second) = (Receiver::ws(), Receiver::ws());
        let mut sender = quick(&conf_for(&[&first, &second])).connect().unwrap();
        deliver(&mut sender, 0..10).unwrap();
        first.once(When::message(), fault);
        deliver(&mut sender, 10..20).unwrap();
        assert_received(&first, 0..10);
        assert_received(&second, 10..20);
    }
}

#[test]
fn retriable_other_gives_every_host_a_turn() {
    let servers = [(); 3].map(|()| Receiver::ws());
    let builder = quick(&conf_for(&servers.each_ref())).on_write_error(ErrorPolicy::RetriableOther);
    let mut sender = builder.poison_min_escalation_window(PATIENCE).connect().unwrap();
    servers[2].once(any_row(), refuse(Status::WRITE_ERROR));
    for server in &servers[..2] {
        server.always(any_row(), refuse(Status::WRITE_ERROR));
    }
    deliver(&mut sender, 0..5).unwrap();
    assert_received(&servers[2], 0..5);
}

#[test]
fn frames_and_the_dictionary_are_split_again_for_a_smaller_cap() {
    let (large, small) = (Receiver::ws(), server(|it| it.max_message_len(200)));
    let mut sender = quick(&conf_for(&[&large, &small])).connect().unwrap();
    deliver(&mut sender, 0..3000).unwrap();
    large.once(When::message(), Fault::Disconnect);
    deliver(&mut sender, 3000..4000).unwrap();
    assert_received(&small, 3000..4000);
    assert_eq!(small.connections(), 1);
}

#[test]
fn a_pending_row_that_no_longer_fits_is_data_at_fault() {
    let server = Receiver::ws();
    let (mut sender, letters) = with_letters(quick(&server.conf()).auto_flush(false));
    server.set_max_message_len(1000);
    server.down();
    write(&mut sender, "t", 0..1);
    let first = sender.flush().unwrap();
    let row = sender.table("t").symbol("s", symbol_of(1)).column("n", 1i64);
    row.column("big", "x".repeat(2000)).at_now().unwrap();
    server.up();
    sender.wait(first, PATIENCE).unwrap();
    let error = deliver(&mut sender, 2..5).unwrap_err();

    assert_says(&error, ErrorKind::SetAside, &["1 row", "limit is now 1000"]);
    assert_eq!(dead_numbers(&letters), [1]);
    assert_received(&server, [0, 2, 3, 4]);
}

#[test]
fn a_queued_row_that_no_longer_fits_is_data_at_fault() {
    let text = "x".repeat(2000);
    for as_symbol in [false, true] {
        let server = Receiver::ws();
        let (mut sender, letters) = with_letters(quick(&server.conf()));
        server.set_max_message_len(1000);
        server.once(When::message(), Fault::Disconnect);
        write(&mut sender, "t", 0..5);
        let row = sender.table("t").symbol("s", symbol_of(5)).column("n", 5i64);
        let row = if as_symbol { row.symbol("big", &text) } else { row.column("big", &*text) };
        row.at_now().unwrap();
        let error = deliver(&mut sender, 6..10).unwrap_err();

        assert_says(&error, ErrorKind::SetAside, &["1 row", "limit is now 1000"]);
        assert_eq!(dead_numbers(&letters), [5]);
        assert_received(&server, (0..5).chain(6..10));
    }
}
