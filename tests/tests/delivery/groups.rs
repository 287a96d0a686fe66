//! A group stays whole on its way to the server.

use std::collections::{BTreeMap, BTreeSet};

use qwp_sender::{ErrorPolicy, State};

use super::*;

const SCHEMES: [Scheme; 2] = [Scheme::Ws, Scheme::Http];
/// The numbers of the rows outside groups start here.
const LOOSE: i64 = 1_000_000;

/// Writes event `n`: an order and its fills as a group, and then an order outside any. The group's
/// rows have the event's number, and its last fill is marked.
fn event(sender: &mut Sender, n: i64, fills: usize) {
    let mut group = sender.group();
    for (at, table) in std::iter::once("orders").chain(vec!["fills"; fills]).enumerate() {
        let row = group.table(table).symbol("s", symbol_of(n)).column("n", n);
        row.column("is_last", at == fills).at(Timestamp::from_micros(n)).unwrap();
    }
    group.commit().unwrap();
    write(sender, "orders", LOOSE + n..LOOSE + n + 1);
}

/// Writes events of two fills each, but for those that `fills` gives another number.
fn events(sender: &mut Sender, count: i64, fills: &[(i64, usize)]) -> BTreeMap<String, Vec<i64>> {
    let (mut orders, mut all_fills) = (Vec::new(), Vec::new());
    for n in 0..count {
        let fills = fills.iter().find(|it| it.0 == n).map_or(2, |it| it.1);
        event(sender, n, fills);
        orders.extend([n, LOOSE + n]);
        all_fills.extend(vec![n; fills]);
    }
    [("orders".into(), orders), ("fills".into(), all_fills)].into()
}

/// Checks that each table has the rows that were `written`, in order, but for the `missing` groups.
#[track_caller]
fn assert_stored(server: &Receiver, written: &BTreeMap<String, Vec<i64>>, missing: &[i64]) {
    for (table, written) in written {
        let rows = Vec::from_iter(server.rows().into_iter().filter(|row| row.table == **table));
        let expected = written.iter().copied().filter(|n| !missing.contains(n));
        assert_eq!(numbers(&rows), Vec::from_iter(expected), "{table}");
    }
    assert_eq!(server.violations(), [""; 0]);
}

/// The event and the rows of each letter, which must hold one event and have been tried.
fn dead_events(letters: &mpsc::Receiver<DeadLetter>) -> Vec<(i64, u64)> {
    let describe = |letter: DeadLetter| {
        let events = Vec::from_iter(BTreeSet::from_iter(numbers(&letter.rows())));
        assert!(events.len() == 1 && letter.was_tried(), "{events:?}: {letter:?}");
        (events[0], letter.row_count())
    };
    let mut events = Vec::from_iter(letters.try_iter().map(describe));
    events.sort_unstable();
    events
}

fn refuse_last_fill_of(server: &Receiver, events: &[i64]) {
    let events = events.to_vec();
    let is_bad = move |row: &Row| {
        row.get("is_last") == Some(&Value::Bool(true)) && events.contains(&number(row))
    };
    server.always(When::row(is_bad), refuse(Status::SCHEMA_MISMATCH));
}

/// Checks that no request held only some of an event's three rows.
fn assert_requests_hold_whole_groups(server: &Receiver) {
    for body in server.messages() {
        let mut rows = BTreeMap::<&str, usize>::new();
        for line in str::from_utf8(&body).unwrap().lines().filter(|it| it.contains("is_last")) {
            let n = line.split_once(" n=").unwrap().1.split_once(',').unwrap().0;
            *rows.entry(n).or_default() += 1;
        }
        assert!(rows.values().all(|&rows| rows >= 3), "{rows:?}");
    }
}

#[test]
fn many_groups_share_a_message() {
    for scheme in SCHEMES {
        let server = Receiver::builder(scheme).start().unwrap();
        let mut sender = quick(&server.conf()).auto_flush(false).connect().unwrap();
        let written = events(&mut sender, 200, &[]);
        settle(&mut sender).unwrap();
        assert_stored(&server, &written, &[]);
        assert_eq!(server.messages().len(), 1);
    }
}

#[test]
fn a_refused_row_costs_its_group_and_nothing_else() {
    let many = Vec::from_iter((0..250).filter(|n| n % 7 == 0 || (100..110).contains(n)));
    for (scheme, bad) in SCHEMES.into_iter().flat_map(|it| [(it, &[123][..]), (it, &many)]) {
        let server = Receiver::builder(scheme).start().unwrap();
        refuse_last_fill_of(&server, bad);
        let (mut sender, letters) = with_letters(quick(&server.conf()));
        let written = events(&mut sender, 250, &[]);
        assert_eq!(settle(&mut sender).unwrap_err().kind(), ErrorKind::SetAside);
        assert_stored(&server, &written, bad);
        assert_eq!(dead_events(&letters), Vec::from_iter(bad.iter().map(|&n| (n, 3))));
    }
}

#[test]
fn groups_stay_whole_after_a_failover_to_a_smaller_cap() {
    let (large, small) = (Receiver::ws(), server(|it| it.max_message_len(300)));
    large.once(any_row(), Fault::Disconnect);
    refuse_last_fill_of(&small, &[7, 20]);
    // The first try of a group that needs several messages is cut off before its end.
    let is_end = |row: &Row| number(row) == 10 && row.get("is_last") == Some(&Value::Bool(true));
    small.once(When::row(is_end), Fault::Disconnect);
    let builder = quick(&conf_for(&[&large, &small])).auto_flush(false);
    let (mut sender, letters) = with_letters(builder);
    large.always(When::connect(), Fault::Status(503));
    let written = events(&mut sender, 40, &[(10, 200), (20, 200)]);
    assert_eq!(settle(&mut sender).unwrap_err().rows(), Some(204));
    assert_stored(&small, &written, &[7, 20]);
    assert_eq!(dead_events(&letters), [(7, 3), (20, 201)]);
}

#[test]
fn an_oversized_group_is_stored_whole_or_becomes_one_letter() {
    for scheme in SCHEMES {
        let server = Receiver::builder(scheme).start().unwrap();
        refuse_last_fill_of(&server, &[6]);
        let (mut sender, letters) = with_letters(quick(&server.conf()).sf_max_segment_bytes(1024));
        let written = events(&mut sender, 10, &[(3, 2000), (6, 2000)]);
        assert_eq!(settle(&mut sender).unwrap_err().rows(), Some(2001));
        assert_stored(&server, &written, &[6]);
        assert_eq!(dead_events(&letters), [(6, 2001)]);
    }
}

#[test]
fn after_a_413_requests_hold_whole_groups_and_one_that_never_fits_is_set_aside() {
    let server = Receiver::builder(Scheme::Http).max_message_len(2000).start().unwrap();
    refuse_last_fill_of(&server, &[31]);
    let (mut sender, letters) = with_letters(quick(&server.conf()).auto_flush(false));
    let written = events(&mut sender, 300, &[(150, 100)]);
    assert_eq!(settle(&mut sender).unwrap_err().rows(), Some(104));
    assert_stored(&server, &written, &[31, 150]);
    assert_eq!(dead_events(&letters), [(31, 3), (150, 101)]);
    assert_requests_hold_whole_groups(&server);
}

#[test]
fn a_400_without_a_line_is_traced_to_its_group() {
    let server = Receiver::http();
    let body = r#"{"message":"no","errorId":"1"}"#;
    let reply = format!("HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n{body}");
    server.always(at_row(17), Fault::Raw(reply.into()));
    let (mut sender, letters) = with_letters(quick(&server.conf()));
    let written = events(&mut sender, 50, &[]);
    settle(&mut sender).unwrap_err();
    assert_stored(&server, &written, &[17]);
    assert_eq!(dead_events(&letters), [(17, 3)]);
    assert_requests_hold_whole_groups(&server);
}

#[test]
fn groups_whose_lines_outgrow_a_chunk_go_in_one_request() {
    // A symbol takes a byte in a frame and its whole length in each line.
    let symbol = "x".repeat(50_000);
    for (is_transaction, len) in [(false, 200), (true, 10)] {
        let server = Receiver::http();
        let builder = quick(&server.conf()).auto_flush(false).transaction(is_transaction);
        let mut sender = builder.connect().unwrap();
        let mut written = Vec::new();
        for start in (0..200).step_by(len as usize) {
            let mut group = sender.group();
            for n in start..start + len {
                let table = ["a", "b"][n as usize % 2];
                group.table(table).symbol("s", &symbol).column("n", n).at_now().unwrap();
                written.push((table.to_owned(), n));
            }
            group.commit().unwrap();
        }
        settle(&mut sender).unwrap();
        let mut stored =
            Vec::from_iter(server.rows().iter().map(|it| (it.table.to_string(), number(it))));
        stored.sort_by_key(|(table, _)| table.clone());
        written.sort();
        assert_eq!((stored, server.messages().len()), (written, 1));
    }
}

#[test]
fn a_table_that_refuses_everything_takes_only_the_groups_that_touch_it() {
    let server = Receiver::ws();
    server.always(When::row(|row| row.table == "fills"), refuse(Status::SCHEMA_MISMATCH));
    let (mut sender, letters) = with_letters(quick(&server.conf()));
    for _ in 0..2 {
        write(&mut sender, "fills", 1000..1040);
        settle(&mut sender).unwrap_err();
    }
    letters.try_iter().for_each(drop);
    let written = events(&mut sender, 100, &[]);
    assert_eq!(settle(&mut sender).unwrap_err().rows(), Some(300));
    assert_stored(&server, &written, &Vec::from_iter(0..100));
    assert_eq!(dead_events(&letters), Vec::from_iter((0..100).map(|n| (n, 3))));
}

#[test]
fn discard_drops_all_of_the_group_that_halted_delivery() {
    for scheme in SCHEMES {
        let server = Receiver::builder(scheme).start().unwrap();
        refuse_last_fill_of(&server, &[1]);
        let builder = quick(&server.conf()).on_schema_error(ErrorPolicy::Terminal);
        let mut sender = builder.sf_max_segment_bytes(1024).connect().unwrap();
        let written = events(&mut sender, 3, &[(1, 500)]);
        settle(&mut sender).unwrap_err();
        assert_eq!(sender.stats().state, State::Halted);
        sender.discard();
        let _ = settle(&mut sender);
        assert_stored(&server, &written, &[1]);
        assert_eq!(sender.stats().rows_discarded, 501);
    }
}

#[test]
fn udp_carries_every_row_of_every_group() {
    let server = Receiver::udp();
    let mut sender = Sender::connect(server.conf()).unwrap();
    let written = events(&mut sender, 50, &[(20, 300)]);
    sender.close().unwrap();
    server.wait_for_rows(written.values().map(Vec::len).sum());
    assert_stored(&server, &written, &[]);
}
