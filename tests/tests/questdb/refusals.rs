//! What the server turns down.

use qwp_sender::State;

use qwp_tests::with_letters;

use super::*;

/// One that leaves bad rows to the server.
fn unchecked() -> qwp_sender::Builder {
    SHARED.builder().schema_mode(qwp_sender::SchemaMode::Off).check_types(false)
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn a_program_ported_from_questdb_rs_stores_all_but_the_bad_row_and_prints_why() {
    let tables = ["ported_a", "ported_b", "ported_c"];
    tables.into_iter().for_each(|table| SHARED.create(table, "n short", ""));
    let printed = qwp_tests::ported_program(&SHARED.conf(), tables);
    assert!(printed.len() == 1 && printed[0].contains("ported_b"), "{printed:?}");
    for (first, table) in (0..).zip(tables) {
        assert_numbers(&SHARED, table, (first..3000).step_by(3).filter(|&n| n != 301));
    }
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn one_bad_row_in_a_thousand_costs_that_row() {
    SHARED.create("narrow", "n short, note varchar", "");
    let (mut sender, letters) = with_letters(unchecked());
    for n in 0..5000i64 {
        let value = if n % 1000 == 617 { 1 << 20 } else { n };
        sender
            .table("narrow")
            .column("note", "two\nlines")
            .column("n", value)
            .at(micros(n))
            .unwrap();
    }
    let error = deliver(&mut sender).unwrap_err();
    assert_eq!((error.kind(), error.table()), (ErrorKind::SetAside, Some("narrow")), "{error}");
    if server::scheme() == "http" {
        assert_eq!(error.column(), Some("n"));
        assert!(error.to_string().contains("1048576 is out"), "{error}");
    }
    let mut times: Vec<_> = letters.try_iter().flat_map(|it| it.rows()).map(|row| row.at).collect();
    times.sort_by_key(|at| at.map(Timestamp::ticks));
    assert_eq!(times, [617, 1617, 2617, 3617, 4617].map(|n| Some(micros(n))));
    assert_numbers(&SHARED, "narrow", (0..5000).filter(|n| n % 1000 != 617));
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn a_fault_that_the_server_calls_its_own_costs_one_row_too() {
    let (mut sender, letters) = with_letters(unchecked());
    write(&mut sender, "disguised", 0..2);
    deliver(&mut sender).unwrap();
    sender.table("disguised").column("timestamp", "text").at_now().unwrap();
    write(&mut sender, "disguised", 2..4);
    assert_eq!(deliver(&mut sender).unwrap_err().kind(), ErrorKind::SetAside);
    assert_eq!((letters.try_iter().count(), sender.stats().failures.transient), (1, 0));
    assert_numbers(&SHARED, "disguised", 0..4);
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn a_wrong_password_is_not_allowed() {
    let conf = SHARED.conf().replace(server::PASSWORD, "hunter2");
    let outcome = Sender::connect(conf).and_then(|mut sender| {
        write(&mut sender, "forbidden", 0..1);
        deliver(&mut sender).inspect_err(|_| assert_eq!(sender.stats().state, State::Halted))
    });
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotAllowed, "{error}");
    assert!(!error.to_string().contains("hunter2"));
    assert!(SHARED.exec("select * from forbidden")["error"].is_string());
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn without_auto_create_only_the_rows_that_need_it_are_set_aside() {
    let server = Server::start(&[
        ("QDB_LINE_AUTO_CREATE_NEW_TABLES", "false"),
        ("QDB_LINE_AUTO_CREATE_NEW_COLUMNS", "false"),
    ]);
    server.create("known", "n long", "");
    let (mut sender, letters) = with_letters(server.builder());
    write(&mut sender, "unknown", 0..1);
    write(&mut sender, "known", 0..5);
    sender.table("known").column("extra", 1).at(micros(5)).unwrap();
    write(&mut sender, "known", 5..10);
    assert_eq!(deliver(&mut sender).unwrap_err().kind(), ErrorKind::SetAside);

    let reasons: Vec<_> = letters.try_iter().map(|it| it.reason().to_owned()).collect();
    let says = |word| reasons.iter().any(|reason| reason.contains(word));
    assert!(reasons.len() == 2 && says("unknown") && says("extra"), "{reasons:?}");
    assert_numbers(&server, "known", 0..10);
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn a_table_dropped_midway_is_created_again() {
    let mut sender = SHARED.builder().connect().unwrap();
    write(&mut sender, "dropped", 0..100);
    deliver(&mut sender).unwrap();
    SHARED.sql("drop table dropped");
    // After this pause a request goes on a new connection, which has no writer for the old table.
    std::thread::sleep(Duration::from_millis(1100));
    write(&mut sender, "dropped", 100..200);
    deliver(&mut sender).unwrap();
    assert_numbers(&SHARED, "dropped", 100..200);

    // Without a pause, the server may let one more request go down with the table.
    write(&mut sender, "dropped", 200..300);
    deliver(&mut sender).unwrap();
    SHARED.sql("drop table dropped");
    for start in [300, 400] {
        write(&mut sender, "dropped", start..start + 100);
        deliver(&mut sender).unwrap();
    }
    let stored = SHARED.select("min(n), max(n), count()", "dropped");
    assert!([json!([[300, 499, 200]]), json!([[400, 499, 100]])].contains(&stored), "{stored}");
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn a_transaction_of_many_chunks_is_all_or_nothing() {
    SHARED.create("chunked", "n short, note varchar", "");
    let (mut sender, _letters) = with_letters(SHARED.builder().transaction(true));
    let note = "x".repeat(10_000);
    let mut transact = |last: i64| {
        for n in (0..2000).chain([last]) {
            let row = sender.table("chunked").column("note", note.as_str()).column("n", n);
            row.at(micros(n)).unwrap();
        }
        deliver(&mut sender)
    };
    assert_eq!(transact(1 << 20).unwrap_err().rows(), Some(2001));
    transact(2000).unwrap();
    assert_numbers(&SHARED, "chunked", 0..2001);
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn dirty_data_costs_no_good_row_and_stores_none_twice() {
    type IsBad = fn(i64) -> bool;
    let shapes: [(&str, i64, IsBad); 4] = [
        ("dirty_start", 50_040, |n| n < 40),
        ("dirty_tenth", 10_000, |n| fastrand::Rng::with_seed(n as u64).u8(..10) == 0),
        ("dirty_burst", 10_000, |n| (700..1321).contains(&n)),
        ("dirty_all", 1000, |_| true),
    ];
    for (table, rows, is_bad) in shapes {
        SHARED.create(table, "n long, small short", "");
        let (mut sender, letters) = with_letters(unchecked().auto_flush_rows(1000));
        for n in 0..rows {
            let small = if is_bad(n) { 1_i64 << 20 } else { 1 };
            sender.table(table).column("n", n).column("small", small).at(micros(n)).unwrap();
        }
        assert_eq!(deliver(&mut sender).unwrap_err().kind(), ErrorKind::SetAside);
        let dead = letters.try_iter().map(|letter| letter.row_count()).sum::<u64>();
        assert_eq!(dead, (0..rows).filter(|&n| is_bad(n)).count() as u64, "{table}");
        assert_numbers(&SHARED, table, (0..rows).filter(|&n| !is_bad(n)));
    }
}
