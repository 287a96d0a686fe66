//! Rows that were kept before their table was known.

use qwp_sender::{Buffer, Outcome, SharedSender, State};

use super::*;

/// One in ten does not fit a `BYTE`.
fn number(n: i64) -> i64 {
    if n % 10 == 3 { 1000 + n } else { n % 100 }
}

#[test]
fn bad_rows_cost_only_themselves_and_no_connection() {
    for server in servers("BYTE") {
        let (mut sender, mut buffer) = (connect(&server, ""), Buffer::new());
        for n in 0..20_000 {
            let row = buffer.table("t").symbol("s", (n % 3 == 0).then(|| format!("s{n}")));
            row.column("text", (n % 7 > 0).then(|| n.to_string()))
                .column("v", number(n))
                .at_now()
                .unwrap();
        }
        sender.append(&buffer).unwrap();
        let error = settle(&mut sender).unwrap_err();

        let is_bad = |row: &Row| matches!(row.get("v"), Some(Value::I64(1000..)));
        let (bad, good): (Vec<_>, Vec<_>) = buffer.rows().into_iter().partition(is_bad);
        let shown = |row: &Row| ["s", "text", "v"].map(|name| row.get(name).map(Value::to_string));
        assert!(server.rows().iter().map(shown).eq(good.iter().map(shown)));
        assert_eq!(
            Vec::from_iter(error.dead_letters().iter().flat_map(|letter| letter.rows())),
            bad
        );
        assert_eq!((server.connections(), sender.stats().rows_replayed), (1, 0));
    }
}

#[test]
fn a_bad_row_takes_its_group_with_it_and_each_group_has_a_letter() {
    for server in servers("BYTE") {
        let sender = SharedSender::connect(server.conf() + "auto_flush=off;").unwrap();
        let receipts = Vec::from_iter((0..100).map(|n| {
            let mut group = sender.group();
            group.table("other").column("n", n).at_now().unwrap();
            group.table("t").column("v", number(n)).at_now().unwrap();
            group.commit().unwrap()
        }));
        sender.flush().unwrap();
        for (n, receipt) in (0..).zip(receipts) {
            let letters = sender.wait(receipt, PATIENCE).err().map(|error| dead_values(&error));
            assert_eq!(letters, (number(n) >= 1000).then(|| vec![Value::I64(number(n))]));
        }
        assert_eq!(server.row_count(), 180);
    }
}

#[test]
fn a_bad_row_takes_its_transaction_with_it_and_good_ones_are_converted() {
    for server in servers("TIMESTAMP") {
        let mut sender = connect(&server, "transaction=on;auto_flush_rows=2;");
        let mut buffer = Buffer::new();
        buffer.table("t").column("v", "soon").at_now().unwrap();
        for is_spoilt in [true, false] {
            (0..5).for_each(|_| write(&mut sender, "t", "2025-01-01T00:00:00Z").unwrap());
            if is_spoilt {
                sender.append(&buffer).unwrap();
            }
            assert_eq!(
                settle(&mut sender).err().and_then(|error| error.rows()),
                is_spoilt.then_some(6)
            );
        }
        let time = Value::Timestamp(Timestamp::from_secs(1_735_689_600));
        assert_eq!(values_of(&server.rows()), vec![time; 5]);
    }
}

#[test]
fn rows_from_a_spool_are_judged_before_they_leave() {
    for server in servers("FLOAT") {
        let dir = tempfile::tempdir().unwrap();
        let builder = || Builder::from_conf(&server.conf()).unwrap().sf_dir(dir.path());
        let first = builder().close_flush_timeout(std::time::Duration::ZERO);
        let mut sender = first.connect().unwrap();
        server.down();
        [1_i64, 1_735_732_800_123, 3].iter().for_each(|n| write(&mut sender, "t", n).unwrap());
        _ = sender.close();

        server.up();
        let (sender, letters) = qwp_tests::with_letters(builder());
        assert_eq!(values_of(&letters.recv().unwrap().rows()), [Value::I64(1_735_732_800_123)]);
        assert_eq!(values_of(&server.wait_for_rows(2)), [1.0, 3.0].map(Value::F32));
        _ = sender.close();
    }
}

#[test]
fn later_rows_are_judged_against_the_columns_that_the_first_create() {
    for server in [Receiver::ws(), Receiver::http()] {
        let mut sender = connect(&server, "check_types=off;");
        write(&mut sender, "t", Timestamp::from_secs(1)).unwrap();
        write(&mut sender, "t", 1_735_732_700_456_i64).unwrap();
        assert_says(&settle(&mut sender).unwrap_err(), ErrorKind::SetAside, &["no unit"]);
        assert_eq!(server.row_count(), 1);
    }
}

#[test]
fn the_policy_terminal_halts_at_the_bad_row_and_keeps_the_order() {
    for server in servers("BYTE") {
        let mut sender = connect(&server, "on_schema_error=terminal;");
        [1, 1000, 3].iter().for_each(|n| write(&mut sender, "t", n).unwrap());
        let receipt = sender.flush().unwrap();
        assert_says(
            &sender.wait(receipt, PATIENCE).unwrap_err(),
            ErrorKind::Refused,
            &["BYTE", "halted"],
        );
        assert_eq!(
            (sender.stats().state, sender.outcome(receipt)),
            (State::Halted, Outcome::Pending)
        );
        sender.discard();
        assert_eq!(sender.close().unwrap_err().rows(), Some(1));
        assert_eq!(values_of(&server.rows()), [1, 3].map(Value::I8));
    }
}

#[test]
fn words_that_prove_a_type_or_a_table_wrong_spare_the_other_rows_a_refusal() {
    for (words, stored) in [
        ("type coercion from LONG to UUID is not supported [column=v]", 1000),
        ("table: t, column: v; cast error from protocol type: INTEGER to column type: UUID", 1000),
        ("table: t, column: v does not exist, creating new columns is disabled", 1000),
        ("table: t; table does not exist, creating new tables is disabled", 0),
    ] {
        for server in [Receiver::ws(), Receiver::http()] {
            let refused = When::row(move |row| stored == 0 || row.get("v").is_some());
            server.always(refused, Fault::Refuse(Status::SCHEMA_MISMATCH, words.into()));
            let mut sender = connect(&server, "schema_mode=off;auto_flush=off;");
            for n in 0..5000_i64 {
                sender
                    .table("t")
                    .column("n", n)
                    .column("v", (n % 5 > 0).then_some(n))
                    .at_now()
                    .unwrap();
            }
            assert_says(&settle(&mut sender).unwrap_err(), ErrorKind::SetAside, &[words]);
            assert_eq!(server.row_count(), stored);
            assert!(sender.stats().failures.data < 100, "{:?}", sender.stats());
        }
    }
}

#[test]
fn words_about_one_value_prove_nothing() {
    for (bad, words) in [
        ("x", "table: t, column: v; cast error from protocol type: STRING to column type: UUID"),
        ("non-WAL table", "table: t, column: v; value error: non-WAL table cannot be converted"),
    ] {
        for server in [Receiver::ws(), Receiver::http()] {
            let refused = When::row(move |row| row.get("v") == Some(&Value::Text(bad.into())));
            server.always(refused, Fault::Refuse(Status::SCHEMA_MISMATCH, words.into()));
            let mut sender = connect(&server, "");
            [bad, "good", "good"].iter().for_each(|text| write(&mut sender, "t", text).unwrap());
            assert_eq!(settle(&mut sender).unwrap_err().rows(), Some(1));
        }
    }
}
