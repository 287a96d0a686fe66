//! A bad row costs only itself, at any share of bad rows.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use qwp_sender::State;

use super::*;

const SCHEMES: [Scheme; 2] = [Scheme::Ws, Scheme::Http];

/// A server that refuses the rows of `t` whose number `is_bad`, and a sender with default settings
/// that flushes every 1,000 rows.
struct Feed {
    server: Receiver,
    sender: Sender,
    letters: mpsc::Receiver<DeadLetter>,
    is_bad: fn(i64) -> bool,
}

impl Feed {
    fn new(scheme: Scheme, is_bad: fn(i64) -> bool) -> Self {
        let server = Receiver::builder(scheme).start().unwrap();
        Self::of(server, "", is_bad)
    }

    fn of(server: Receiver, keys: &str, is_bad: fn(i64) -> bool) -> Self {
        let when = When::row(move |row| row.table == "t" && is_bad(number(row)));
        server.always(when, refuse(Status::SCHEMA_MISMATCH));
        let builder = Builder::from_conf(&(server.conf() + keys)).unwrap();
        let (sender, letters) =
            with_letters(builder.auto_flush_rows(1000).auto_flush_interval(None));
        Self { server, sender, letters, is_bad }
    }

    /// Delivers `rows` rows, and checks that just the good ones arrive, once and in order.
    #[track_caller]
    fn deliver(&mut self, rows: i64) -> Vec<DeadLetter> {
        let bad = Vec::from_iter((0..rows).filter(|&n| (self.is_bad)(n)));
        let error = deliver(&mut self.sender, 0..rows).unwrap_err();
        assert_eq!((error.kind(), error.rows()), (ErrorKind::SetAside, Some(bad.len() as u64)));
        assert_received(&self.server, (0..rows).filter(|&n| !(self.is_bad)(n)));
        let letters = Vec::from_iter(self.letters.try_iter());
        let mut dead = Vec::from_iter(letters.iter().flat_map(|letter| numbers(&letter.rows())));
        dead.sort_unstable();
        assert_eq!(dead, bad);
        assert!(letters.iter().all(|letter| letter.was_tried() && letter.row_count() == 1));
        letters
    }

    fn refusals(&self) -> u64 {
        self.sender.stats().failures.data
    }
}

/// Whether row `n` is among a random `percent` in a hundred.
fn among(percent: f64, n: i64) -> bool {
    fastrand::Rng::with_seed(n as u64).f64() * 100.0 < percent
}

#[test]
fn each_bad_row_takes_one_refusal_at_any_share() {
    type IsBad = fn(i64) -> bool;
    let shares: [(IsBad, i64); 4] = [
        (|n| among(0.1, n), 20_000),
        (|n| among(1.0, n), 20_000),
        (|n| among(10.0, n), 5000),
        (|n| among(50.0, n), 1000),
    ];
    for (scheme, (is_bad, rows)) in SCHEMES.into_iter().flat_map(|it| shares.map(|by| (it, by))) {
        let mut feed = Feed::new(scheme, is_bad);
        let bad = feed.deliver(rows).len() as u64;
        assert!(feed.refusals() <= bad + bad / 10 + 3, "{} for {bad}", feed.refusals());
        assert!(feed.sender.stats().reconnects <= 3, "{:?}", feed.sender.stats());
    }
}

#[test]
fn a_burst_of_bad_rows_costs_none_of_those_around_it() {
    let bursts: [fn(i64) -> bool; 4] = [
        |n| n < 40,
        |n| n % 100 != 57 && n < 600,
        |n| (700..1045).contains(&n),
        |n| n % 1000 < 200,
    ];
    for scheme in SCHEMES {
        for is_bad in bursts {
            Feed::new(scheme, is_bad).deliver(3000);
        }
    }
}

#[test]
fn the_search_does_not_send_a_large_dictionary_again_for_each_bad_row() {
    let mut feed = Feed::new(Scheme::Ws, |n| n % 900 == 450);
    for n in 0..50_000 {
        feed.sender.table("other").symbol("s", format!("symbol {n:020}")).at_now().unwrap();
    }
    settle(&mut feed.sender).unwrap();
    let dictionary = feed.sender.stats().bytes_sent;
    assert_eq!(deliver(&mut feed.sender, 0..20_000).unwrap_err().rows(), Some(22));
    let sent = feed.sender.stats().bytes_sent;
    assert!(sent < 4 * dictionary + (6 << 20), "{sent} bytes, with {dictionary} of symbols");
}

#[test]
fn the_search_needs_no_durable_ack() {
    let server = server(|it| it.durable_acks());
    // A ping for each of the bad rows would outlast the test.
    let keys = "request_durable_ack=on;durable_ack_keepalive_interval_millis=500;";
    let mut feed = Feed::of(server, keys, |n| n % 100 == 50);
    feed.deliver(20_000);
    // It takes one more if the first refusal is that of a joined message.
    assert!(matches!(feed.sender.stats().reconnects, 2 | 3));
}

#[test]
fn other_tables_do_not_wait_for_the_search() {
    for scheme in SCHEMES {
        let mut feed = Feed::new(scheme, |n| n < 2);
        deliver(&mut feed.sender, 0..2).unwrap_err();
        feed.server.once(at_row(2), Fault::Silence);
        let messages = feed.server.messages().len();
        write(&mut feed.sender, "t", 2..3);
        feed.sender.flush().unwrap();
        feed.server.wait_for_messages(messages + 1);

        write(&mut feed.sender, "t", 3..10);
        write(&mut feed.sender, "healthy", 10..20);
        let receipt = feed.sender.flush().unwrap();
        assert_eq!(numbers(&feed.server.wait_for_rows(10)), Vec::from_iter(10..20));
        assert_eq!(feed.sender.wait(receipt, MOMENT).unwrap_err().kind(), ErrorKind::Timeout);

        feed.server.disconnect();
        feed.sender.wait(receipt, PATIENCE).unwrap();
        let rows = Vec::from_iter(feed.server.rows().into_iter().filter(|row| row.table == "t"));
        assert_eq!(numbers(&rows), Vec::from_iter(2..10));
    }
}

#[test]
fn many_dirty_tables_keep_their_order_and_share_a_few_connections() {
    for scheme in SCHEMES {
        let server = Receiver::builder(scheme).start().unwrap();
        server.always(When::row(|row| among(5.0, number(row))), refuse(Status::PARSE_ERROR));
        let (mut sender, letters) = with_letters(quick(&server.conf()).auto_flush_rows(500));
        (0..4000).for_each(|n| write(&mut sender, &format!("t{:03}", n % 100), n..n + 1));
        settle(&mut sender).unwrap_err();

        let mut rows = server.rows();
        rows.sort_by(|a, b| a.table.cmp(&b.table));
        let mut good = Vec::from_iter((0..4000).filter(|&n| !among(5.0, n)));
        good.sort_by_key(|n| n % 100);
        assert_eq!(numbers(&rows), good);
        let bad = letters.try_iter().count();
        assert_eq!(bad + good.len(), 4000);
        assert!(server.connections() <= 2 * bad, "{} for {bad}", server.connections());
    }
}

#[test]
fn without_a_second_connection_halving_finds_every_bad_row() {
    let mut feed = Feed::new(Scheme::Http, |n| among(10.0, n));
    feed.server.always(When::connect(), Fault::Status(503));
    feed.deliver(1000);

    // The first connection is made again after the refusal, and then those for probes fail.
    let server = Receiver::ws();
    server.always(When::row(|row| among(10.0, number(row))), refuse(Status::SCHEMA_MISMATCH));
    let (mut sender, letters) = with_letters(Builder::from_conf(&server.conf()).unwrap());
    server.once(When::connect(), Fault::Ping);
    (0..3).for_each(|_| _ = server.once(When::connect(), Fault::Status(503)));
    deliver(&mut sender, 0..300).unwrap_err();
    assert_received(&server, (0..300).filter(|&n| !among(10.0, n)));
    let bad = letters.try_iter().count() as u64;
    assert!(sender.stats().reconnects > bad, "{:?}", sender.stats());
}

#[test]
fn a_server_that_commits_a_probe_gets_no_other() {
    let mut feed = Feed::new(Scheme::Http, |n| n % 100 == 0);
    let accepted = b"HTTP/1.1 204 No Content\r\n\r\n".to_vec();
    deliver(&mut feed.sender, 0..1).unwrap_err();
    deliver(&mut feed.sender, 100..101).unwrap_err();
    feed.server.once(at_row(101), Fault::Raw(accepted));
    assert_eq!(deliver(&mut feed.sender, 101..1000).unwrap_err().rows(), Some(8));
    assert_received(&feed.server, (101..1000).filter(|n| n % 100 != 0));
    assert_eq!(feed.server.connections(), 2);
}

#[test]
fn a_fault_of_the_whole_server_in_the_middle_of_the_search_sets_nothing_more_aside() {
    for scheme in SCHEMES {
        let server = Receiver::builder(scheme).start().unwrap();
        let (is_broken, has_broken) = (Arc::new(AtomicBool::new(false)), AtomicBool::new(false));
        let breaks = is_broken.clone();
        let when = When::row(move |row| {
            if number(row) == 1500 && !has_broken.swap(true, Ordering::Relaxed) {
                breaks.store(true, Ordering::Relaxed);
            }
            breaks.load(Ordering::Relaxed)
        });
        server.always(when, refuse(Status::INTERNAL_ERROR));
        server.always(When::row(|row| number(row) % 50 == 7), refuse(Status::SCHEMA_MISMATCH));
        let builder = quick(&server.conf()).auto_flush_rows(1000);
        let (mut sender, letters) = with_letters(match scheme {
            Scheme::Http => builder.retry_timeout(MOMENT),
            _ => builder.poison_min_escalation_window(Duration::ZERO),
        });
        deliver(&mut sender, 0..1000).unwrap_err();
        assert_eq!(deliver(&mut sender, 1000..3000).unwrap_err().kind(), ErrorKind::Stalled);

        is_broken.store(false, Ordering::Relaxed);
        qwp_tests::eventually(|| sender.stats().rows_queued == 0);
        let mut dead = dead_numbers(&letters);
        dead.sort_unstable();
        assert_eq!(dead, Vec::from_iter((0..3000).filter(|n| n % 50 == 7)));
        assert_eq!((server.row_count(), sender.stats().state), (2940, State::Connected));
    }
}

#[test]
fn a_fault_that_looks_transient_is_retried_only_until_it_is_known_to_be_a_rows() {
    let server = Receiver::ws();
    server.always(When::row(|row| number(row) % 100 == 50), refuse(Status::WRITE_ERROR));
    let builder = quick(&server.conf()).poison_min_escalation_window(Duration::ZERO);
    let (builder, events) = Events::of(builder.auto_flush_rows(1000));
    let (mut sender, letters) = with_letters(builder);
    write(&mut sender, "t", 0..10_000);
    qwp_tests::eventually(|| sender.stats().rows_queued == 0);
    assert_eq!(dead_numbers(&letters), Vec::from_iter((50..10_000).step_by(100)));
    assert!(sender.stats().failures.transient < 3 * 100, "{:?}", sender.stats());
    drop(sender);
    assert!(events.0.iter().all(|event| event.kind() != EventKind::Stalled));
}

#[test]
fn close_hands_back_the_rows_that_the_search_holds_and_no_others() {
    let mut feed = Feed::of(Receiver::ws(), "close_flush_timeout_millis=50;", |n| n < 2);
    deliver(&mut feed.sender, 0..2).unwrap_err();
    feed.server.always(at_row(2), Fault::Silence);
    write(&mut feed.sender, "t", 2..10);
    write(&mut feed.sender, "healthy", 10..20);
    feed.sender.flush().unwrap();
    qwp_tests::eventually(|| feed.sender.stats().rows_acked == 10);
    let unsent = feed.sender.close().unwrap_err().unsent().unwrap();
    assert_eq!(numbers(&unsent.rows()), Vec::from_iter(2..10));
}
