//! Breaks, silence, unreadable replies, a full queue and the dictionary.

use qwp_protocol::limits::MAX_SYMBOLS;
use qwp_protocol::{Message, Response};

use super::*;

fn ok(sequence: i64) -> Vec<u8> {
    let mut bytes = Vec::new();
    Response::Ok { sequence, tables: Vec::new() }.encode(&mut bytes);
    bytes
}

#[test]
fn a_hundred_thousand_numbered_rows_survive_random_drops() {
    const ROWS: i64 = 100_000;
    // Each message may be dropped, so there must be many however the flushes are joined.
    let server = server(|builder| builder.max_message_len(5000));
    server.always(When::chance(40, 1), Fault::Disconnect);
    server.always(When::chance(40, 2), Fault::DisconnectAfterCommit);
    let mut sender = quick(&server.conf()).auto_flush_rows(250).connect().unwrap();
    deliver(&mut sender, 0..ROWS).unwrap();

    // A replay may go back, but nothing may be skipped.
    let (received, mut next) = (numbers(&server.rows()), 0);
    for &n in &received {
        assert!(n <= next, "row {n} came before row {next}");
        next = next.max(n + 1);
    }
    let stats = sender.stats();
    assert_eq!((next, stats.rows_acked, stats.rows_queued), (ROWS, ROWS as u64, 0));
    assert!(stats.reconnects >= 10, "{stats:?}");
    assert!(received.len() as u64 <= stats.rows_acked + stats.rows_replayed, "{stats:?}");
}

#[test]
fn acks_that_came_just_before_the_break_still_count() {
    let server = Receiver::ws();
    server.down();
    let builder = quick(&server.conf()).initial_connect_retry(InitialConnect::Background);
    let mut sender = builder.auto_flush_rows(1).connect().unwrap();
    write(&mut sender, "t", 0..20);
    server.once(at_row(19), Fault::Disconnect).up();
    sender.close().unwrap();
    assert_received(&server, 0..20);
}

#[test]
fn a_lost_ack_means_a_duplicate() {
    let server = Receiver::ws();
    server.once(When::message(), Fault::DisconnectAfterCommit);
    deliver(&mut quick(&server.conf()).connect().unwrap(), 0..2).unwrap();
    assert_received(&server, [0, 1, 0, 1]);
}

#[test]
fn an_ack_may_arrive_byte_by_byte() {
    for server in [Receiver::ws(), server(|it| it.tls())] {
        server.always(When::connect(), Fault::Trickle);
        deliver(&mut quick(&server.conf()).connect().unwrap(), 0..5).unwrap();
        assert_received(&server, 0..5);
        assert_eq!(server.connections(), 1);
    }
}

#[test]
fn an_unreadable_reply_closes_with_1011_and_resumes_from_the_mark() {
    // The third message is number 2, and the first two are acked.
    for reply in [ok(2)[..5].to_vec(), ok(3), ok(0), Vec::new(), vec![0; 3 << 20]] {
        let server = Receiver::ws();
        let mut sender = quick(&server.conf()).connect().unwrap();
        deliver(&mut sender, 0..1).unwrap();
        deliver(&mut sender, 1..2).unwrap();
        let is_oversized = reply.len() > 100;
        server.once(When::message(), Fault::Reply(reply));
        deliver(&mut sender, 2..3).unwrap();

        assert_received(&server, 0..3);
        assert_eq!(sender.stats().failures.unreadable, 1);
        // A server that is still writing is cut off before it reads the Close frame.
        assert!(is_oversized || server.wait_for_closes(1)[0] == Some(1011));
    }
}

#[test]
fn an_ack_behind_an_unreadable_reply_does_not_count() {
    let framed = |reply: Vec<u8>| [vec![0x82, reply.len() as u8], reply].concat();
    let server = Receiver::ws();
    server.once(When::message(), Fault::Raw([framed(vec![0]), framed(ok(0))].concat()));
    deliver(&mut quick(&server.conf()).connect().unwrap(), 0..5).unwrap();
    assert_received(&server, 0..5);
}

#[test]
fn a_silent_peer_is_a_break() {
    for (when, fault) in [(When::message(), Fault::Silence), (When::connect(), Fault::StopReading)]
    {
        let (silent, other) = (Receiver::ws(), Receiver::ws());
        silent.always(when, fault);
        let (builder, events) = Events::of(quick(&conf_for(&[&silent, &other])));
        let mut sender = builder.silence_timeout(MOMENT * 6).connect().unwrap();
        write(&mut sender, "t", 0..2);
        sender.flush().unwrap();
        let event = events.next(EventKind::Disconnected);
        assert!(event.to_string().contains("neither acked nor answered"), "{event}");
        sender.close().unwrap();
        assert_eq!(numbers(&other.rows()).last(), Some(&1));
    }
}

#[test]
fn a_peer_that_answers_pings_is_kept_whether_idle_or_slow_to_ack() {
    let (idle, slow) = (Receiver::ws(), Receiver::ws());
    slow.always(When::connect(), Fault::HoldAcks);
    let connect = |server: &Receiver| {
        quick(&server.conf()).silence_timeout(Duration::from_secs(3)).connect().unwrap()
    };
    let (_idle_sender, mut sender) = (connect(&idle), connect(&slow));
    write(&mut sender, "t", 0..5);
    sender.flush().unwrap();
    // There are three pings to a timeout.
    for server in [&idle, &slow] {
        server.wait_for_pings(4);
        assert_eq!(server.connections(), 1);
    }
    slow.heal();
    sender.close().unwrap();
}

/// Writes `rows` rows of ten new symbols each, and returns how often the ids started over.
fn epochs_for(rows: usize, width: usize) -> usize {
    const COLUMNS: [&str; 10] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"];
    let (server, padding) = (Receiver::ws(), "x".repeat(width));
    let symbol = |n: usize, column: &str| format!("{column}{n}{padding}");
    let mut sender = quick(&server.conf()).connect().unwrap();
    for n in 0..rows {
        let row = COLUMNS.iter().fold(sender.table("t"), |row, it| row.symbol(*it, symbol(n, it)));
        row.at_now().unwrap();
    }
    sender.close().unwrap();

    for (n, row) in server.wait_for_rows(rows).iter().enumerate() {
        let is_right =
            |(column, value): &(String, _)| *value == Value::Symbol(symbol(n, column).into());
        assert!(row.cells.len() == COLUMNS.len() && row.cells.iter().all(is_right), "row {n}");
    }
    let starts_over = |bytes: &&Vec<u8>| {
        let delta = Message::decode(bytes, MAX_SYMBOLS as u32).unwrap().delta;
        delta.start == 0 && !delta.symbols.is_empty()
    };
    server.messages().iter().filter(starts_over).count()
}

#[test]
fn the_dictionary_rolls_over_well_before_a_million_ids() {
    assert_eq!(epochs_for(48_000, 0), 2);
}

#[test]
fn the_dictionary_rolls_over_at_its_byte_budget() {
    assert_eq!(epochs_for(200, 10_000), 2);
}

#[test]
fn a_full_queue_refuses_at_its_deadline_and_keeps_every_row() {
    let server = Receiver::ws();
    server.always(When::connect(), Fault::HoldAcks);
    let builder = quick(&server.conf()).sf_max_total_bytes(4096).sf_append_deadline(MOMENT);
    let mut sender = builder.auto_flush_rows(100).connect().unwrap();
    let mut try_row = |n| sender.table("t").symbol("s", symbol_of(n)).column("n", n).at_now().err();
    let (kept, error) = (0..10_000).find_map(|n| Some((n, try_row(n)?))).unwrap();
    assert_says(&error, ErrorKind::QueueFull, &["sf_max_total_bytes", "kept"]);

    let started = std::time::Instant::now();
    assert_eq!(sender.flush().unwrap_err().kind(), ErrorKind::QueueFull);
    assert!(started.elapsed() >= MOMENT);
    let stats = sender.stats();
    assert!(stats.bytes_queued <= 4096 && stats.rows_pending + stats.rows_queued == kept as u64);

    server.heal();
    sender.close().unwrap();
    assert_received(&server, 0..kept);
}

#[test]
fn a_blocked_producer_goes_on_when_acks_make_room() {
    let server = Receiver::ws();
    let builder = quick(&server.conf()).sf_max_total_bytes(1).sf_append_deadline(PATIENCE);
    deliver(&mut builder.auto_flush_rows(10).connect().unwrap(), 0..500).unwrap();
    assert_received(&server, 0..500);
}

#[test]
fn a_new_connection_gets_a_large_dictionary_in_small_messages() {
    let server = Receiver::ws();
    let mut sender = quick(&server.conf()).connect().unwrap();
    let symbol = |n: i64| format!("{n:0100}");
    for numbers in [0..10_000, 0..1] {
        server.disconnect();
        for n in numbers {
            sender.table("t").symbol("s", symbol(n)).at(Timestamp::from_secs(n)).unwrap();
        }
        settle(&mut sender).unwrap();
    }
    let longest = server.messages().iter().map(Vec::len).max();
    assert!(longest < Some(400 << 10), "{longest:?}");
    assert_eq!(server.rows().last().unwrap().get("s"), Some(&Value::Symbol(symbol(0).into())));
}
