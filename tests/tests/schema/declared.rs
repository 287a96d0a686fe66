//! A declared table has its shape before any of its rows leaves.

use std::time::Duration;

use qwp_sender::{
    Batch, Buffer, InitialConnect, Record, SchemaMode, SqlType, State, Table, Values,
};
use qwp_tests::{eventually, with_letters};

use super::*;

#[derive(Record)]
#[qwp(table = "fills")]
struct Fill {
    #[qwp(symbol, key)]
    venue: &'static str,
    #[qwp(key)]
    id: i32,
    v: f64,
    #[qwp(at)]
    time: Timestamp,
}

const TIME: Timestamp = Timestamp::from_micros(1);

fn fill(id: i32, v: f64) -> Fill {
    Fill { venue: "x", id, v, time: TIME }
}

fn declaring(server: &Receiver) -> Builder {
    builder(server)
        .table(Table::of::<Fill>())
        .reconnect_initial_backoff(Duration::from_millis(5))
        .reconnect_max_backoff(Duration::from_millis(20))
}

fn in_background(server: &Receiver) -> Builder {
    server.down();
    declaring(server).initial_connect_retry(InitialConnect::Background)
}

fn create(server: &Receiver, columns: &str, keys: &str) {
    let keys = if keys.is_empty() { String::new() } else { format!("dedup upsert keys({keys})") };
    sql(
        server,
        &format!(
            "create table fills ({columns}, ts timestamp) timestamp(ts) partition by year wal {keys}"
        ),
    );
}

/// Each column as `name TYPE`, with a star for a key.
fn shape(server: &Receiver) -> String {
    let column = |row: Vec<Option<String>>| {
        let row = Vec::from_iter(row.into_iter().flatten());
        format!("{} {}{}", row[0], row[1], if row[3] == "true" { "*" } else { "" })
    };
    let mut columns =
        Vec::from_iter(sql(server, "select * from table_columns('fills')").into_iter().map(column));
    columns.sort();
    columns.join(", ")
}

const SHAPE: &str = "id INT*, time TIMESTAMP*, v DOUBLE, venue SYMBOL*";

#[test]
fn connect_creates_the_table_and_a_replay_makes_no_duplicates() {
    for server in both() {
        let mut sender = declaring(&server).connect().unwrap();
        assert_eq!(shape(&server), SHAPE);
        server.once(When::row(|_| true), Fault::DisconnectAfterCommit);
        sender.write_all([fill(1, 1.0), fill(2, 2.0)]).unwrap();
        sender.close().unwrap();
        assert_eq!(
            (server.row_count(), values_of(&server.rows())),
            (4, vec![Value::F64(1.0), Value::F64(2.0)])
        );
    }
}

#[test]
fn an_existing_table_gains_its_missing_columns_and_keeps_its_own() {
    for server in both() {
        create(&server, "venue varchar, id long, extra short", "ts, id, venue");
        let mut sender = declaring(&server).connect().unwrap();
        assert_eq!(
            shape(&server),
            "extra SHORT, id LONG*, ts TIMESTAMP*, v DOUBLE, venue VARCHAR*"
        );
        sender.write(&fill(1, 0.5)).unwrap();
        sender.close().unwrap();

        server.forbid_ddl(true);
        declaring(&server).connect().unwrap().close().unwrap();
        assert_eq!(values_of(&server.rows()), [Value::F64(0.5)]);
    }
}

#[test]
fn all_differences_fail_connect_and_nothing_is_changed() {
    for server in both() {
        create(&server, "venue symbol, fill_id int, v long", "ts, venue, fill_id");
        server.create_column("quotes", "bid", kind("UUID"));
        let before = shape(&server);
        let quotes = Table::new("quotes").column("bid", SqlType::DOUBLE);
        let error = declaring(&server).table(quotes).connect().unwrap_err();
        let keys = [
            "keys are (the time, \"fill_id\", \"venue\")",
            "declared ones (the time, \"id\", \"venue\")",
        ];
        assert_says(
            &error,
            ErrorKind::WrongTable,
            &["\"v\" is LONG", keys[0], keys[1], "\"bid\" is UUID"],
        );
        assert_eq!(shape(&server), before);
    }
}

#[test]
fn a_column_must_take_every_value_and_a_key_must_not_be_rounded() {
    let server = Receiver::ws();
    for (declared, held, is_taken, is_taken_as_key) in [
        ("INT", "LONG", true, true),
        ("LONG", "INT", false, false),
        ("LONG", "DOUBLE", false, false),
        ("DOUBLE", "FLOAT", true, false),
        ("TIMESTAMP_NS", "TIMESTAMP", true, false),
        ("TIMESTAMP", "TIMESTAMP_NS", true, true),
        ("VARCHAR", "SYMBOL", true, true),
        ("VARCHAR", "UUID", false, false),
        ("DECIMAL(10,2)", "DECIMAL(12,4)", true, true),
        ("DECIMAL(10,2)", "DECIMAL(11,4)", false, false),
        ("DECIMAL(10,2)", "DECIMAL(18,1)", false, false),
        ("INT", "DECIMAL(12,2)", true, true),
        ("GEOHASH(5c)", "GEOHASH(4c)", false, false),
    ] {
        let table = Table::new("fills").column("v", SqlType::parse(declared).unwrap());
        for (table, keys, is_taken) in
            [(table.clone(), "", is_taken), (table.key("v"), "ts, v", is_taken_as_key)]
        {
            server.drop_table("fills");
            create(&server, &format!("v {held}"), keys);
            let fault = builder(&server).table(table).connect().err().map(|error| error.kind());
            assert_eq!(
                fault,
                (!is_taken).then_some(ErrorKind::WrongTable),
                "{declared} in {held}, {keys}"
            );
        }
    }
}

#[test]
fn connect_fails_for_an_account_that_may_not_create_or_look() {
    for server in both() {
        let error = declaring(server.forbid_ddl(true)).connect().unwrap_err();
        assert_says(&error, ErrorKind::WrongTable, &["cannot be created", "permission denied"]);

        for fault in
            [Fault::Status(403), Fault::Refuse(Status::SECURITY_ERROR, "Access denied".into())]
        {
            server.heal();
            server.always(When::look_up(), fault);
            for mode in [InitialConnect::Once, InitialConnect::Retry] {
                let error = declaring(&server).initial_connect_retry(mode).connect().unwrap_err();
                assert_says(&error, ErrorKind::NotAllowed, &["fills", "schema_mode=off"]);
            }
        }
        let mut sender = declaring(&server).schema_mode(SchemaMode::Off).connect().unwrap();
        sender.write(&fill(1, 1.0)).unwrap();
        sender.close().unwrap();
    }
}

#[test]
fn rows_wait_for_their_table_however_its_look_up_fails_and_others_do_not() {
    for server in both() {
        let mut sender = in_background(&server).schema_wait(Duration::ZERO).connect().unwrap();
        server.always(When::look_up_of("fills"), Fault::Status(500));
        sender.write(&fill(1, 1.0)).unwrap();
        write(&mut sender, "other", 2.0).unwrap();
        sender.flush().unwrap();
        server.up();
        eventually(|| sender.stats().state == State::Stalled);
        assert_eq!(values_of(&server.wait_for_rows(1)), [Value::F64(2.0)]);

        server.heal();
        server.wait_for_rows(2);
        sender.close().unwrap();
        assert_eq!(shape(&server), SHAPE);
    }
}

#[test]
fn a_table_that_turns_out_wrong_fails_its_writes_until_it_is_mended() {
    for server in both() {
        create(&server, "venue symbol, id int", "");
        let (mut sender, letters) = with_letters(in_background(&server));
        sender.write_all([fill(1, 1.0), fill(2, 2.0)]).unwrap();
        write(&mut sender, "other", 3.0).unwrap();
        server.up();
        assert_says(&settle(&mut sender).unwrap_err(), ErrorKind::SetAside, &["keys are none"]);
        assert_eq!(letters.try_iter().map(|letter| letter.row_count()).sum::<u64>(), 2);
        assert_says(
            &sender.write(&fill(4, 4.0)).unwrap_err(),
            ErrorKind::WrongTable,
            &["fills", "keys are none"],
        );
        let batch = Batch::new("fills").column("v", &[1.0]);
        assert_eq!(sender.write_batch(&batch).unwrap_err().kind(), ErrorKind::WrongTable);

        server.drop_table("fills");
        eventually(|| sender.write(&fill(5, 5.0)).is_ok());
        settle(&mut sender).unwrap();
        assert_eq!(
            (values_of(&server.rows()), shape(&server)),
            (vec![Value::F64(3.0), Value::F64(5.0)], SHAPE.into())
        );
    }
}

#[test]
fn the_next_host_and_a_server_that_comes_back_empty_get_the_table_first() {
    for (first, second) in both().into_iter().zip(both()) {
        let mut sender = declaring(&first)
            .addr(format!("{},{}", first.addr(), second.addr()))
            .connect()
            .unwrap();
        let mut deliver =
            |id| sender.write(&fill(id, 1.0)).and_then(|()| settle(&mut sender)).unwrap();
        deliver(1);
        first.down();
        deliver(2);
        assert_eq!(shape(&second), SHAPE);

        second.drop_table("fills").once(When::row(|_| true), Fault::Disconnect);
        deliver(3);
        assert_eq!(shape(&second), SHAPE);
    }
}

#[test]
fn a_drop_under_a_busy_sender_is_noticed() {
    for server in both() {
        let mut sender = declaring(&server).connect().unwrap();
        server.drop_table("fills");
        eventually(|| match sender.write(&fill(1, 1.0)).and_then(|()| settle(&mut sender)) {
            Ok(()) => shape(&server) == SHAPE,
            Err(error) => error.to_string().contains("keys are none"),
        });
    }
}

#[test]
fn a_spool_and_an_abandoned_slot_replay_into_the_declared_shape() {
    for (server, sender_id) in both().into_iter().zip(["default", "abandoned"]) {
        let dir = tempfile::tempdir().unwrap();
        server.down();
        // An earlier version of the program, which declared nothing and could leave a key out.
        let earlier = builder(&server).initial_connect_retry(InitialConnect::Background);
        let mut earlier = earlier
            .sf_dir(dir.path())
            .sender_id(sender_id)
            .close_flush_timeout(Duration::ZERO)
            .connect()
            .unwrap();
        earlier.write(&fill(1, 1.0)).unwrap();
        earlier.table("fills").symbol("venue", "x").column("v", 2.0).at(TIME).unwrap();
        earlier
            .table("fills")
            .symbol("venue", "x")
            .column("id", 3)
            .column("v", 3.0)
            .at_now()
            .unwrap();
        earlier.write(&fill(4, 4.0)).unwrap();
        drop(earlier);
        server.up();

        // A connect that fails leaves the rows where they are.
        let builder = declaring(&server).sf_dir(dir.path()).drain_orphans(true);
        create(&server, "v double", "");
        // It waits to tell of another table too, so there is time to set them aside.
        (0..2).for_each(|_| _ = server.once(When::look_up_of("slow"), Fault::Status(500)));
        let error = builder.clone().table(Table::new("slow")).connect().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::WrongTable);
        server.drop_table("fills");

        let (_sender, letters) = with_letters(builder);
        assert_eq!(values_of(&server.wait_for_rows(2)), [Value::F64(1.0), Value::F64(4.0)]);
        assert_eq!(shape(&server), SHAPE);
        let reasons = [(); 2].map(|()| letters.recv_timeout(PATIENCE).unwrap().reason().to_owned());
        assert!(
            reasons[0].contains("its own time") && reasons[1].contains("this key"),
            "{reasons:?}"
        );
    }
}

#[test]
fn rows_are_checked_from_the_first_without_a_server() {
    let (udp, ws) = (Receiver::udp(), Receiver::ws());
    for builder in [
        builder(&udp).table(Table::of::<Fill>()),
        in_background(&ws).close_flush_timeout(Duration::ZERO),
    ] {
        let mut sender = builder.connect().unwrap();
        // Once rows have gone the quick way, the checks must still hold.
        for _ in 0..2 {
            let mut row = |id: Option<i64>, time: Option<Timestamp>| {
                sender
                    .table("FILLS")
                    .symbol("venue", "x")
                    .column("id", id)
                    .column("v", 1.0)
                    .at(time)
            };
            assert_says(
                &row(Some(1 << 40), Some(TIME)).unwrap_err(),
                ErrorKind::InvalidRow,
                &["\"id\"", "INT"],
            );
            assert_says(
                &row(None, Some(TIME)).unwrap_err(),
                ErrorKind::InvalidRow,
                &["\"id\"", "key"],
            );
            assert_says(&row(Some(1), None).unwrap_err(), ErrorKind::InvalidRow, &["its own time"]);
            sender.write_all([fill(1, 1.0), fill(2, 1.0), fill(3, 1.0)]).unwrap();
            let keyless = sender.table("fills").symbol("venue", "x").column("v", 1.0).at(TIME);
            assert_says(&keyless.unwrap_err(), ErrorKind::InvalidRow, &["\"id\"", "key"]);
            let timeless = sender
                .table("fills")
                .symbol("venue", "x")
                .column("id", 1)
                .column("v", 1.0)
                .at_now();
            assert_says(&timeless.unwrap_err(), ErrorKind::InvalidRow, &["its own time"]);
        }
        let ids = [Some(1), None];
        let batch = Batch::new("fills")
            .symbol("venue", &["x", "y"])
            .column("id", &ids)
            .at(Values::micros(&[1, 2]));
        assert_says(
            &sender.write_batch(&batch).unwrap_err(),
            ErrorKind::InvalidRow,
            &["\"id\"", "row 1"],
        );
        assert_eq!(sender.pending().rows, 6);
    }
}

#[test]
fn an_appended_row_without_its_key_costs_only_itself() {
    let (server, mut buffer) = (Receiver::ws(), Buffer::new());
    buffer.write(&fill(1, 1.0)).unwrap();
    buffer.table("fills").symbol("venue", "x").column("v", 2.0).at(TIME).unwrap();
    let mut sender = declaring(&server).connect().unwrap();
    sender.write(&fill(0, 0.0)).and_then(|()| settle(&mut sender)).unwrap();
    sender.append(&buffer).unwrap();
    assert_eq!(dead_values(&settle(&mut sender).unwrap_err()), [Value::F64(2.0)]);
    assert_eq!(server.rows().len(), 2);
}
