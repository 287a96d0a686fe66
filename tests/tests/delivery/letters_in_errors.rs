//! With neither a handler nor a spool, a bad row costs only itself, and an error hands it over.

use qwp_sender::{Buffer, SharedSender};
use qwp_testkit::{ColumnType, Kind};
use qwp_tests::eventually;

use super::*;

/// A server that refuses each row with a negative number.
fn picky() -> Receiver {
    let server = Receiver::ws();
    server.always(When::row(|row| number(row) < 0), refuse(Status::SCHEMA_MISMATCH));
    server
}

#[track_caller]
fn handed_over<T: std::fmt::Debug>(result: Result<T, Error>) -> Vec<i64> {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::SetAside, "{error}");
    error.dead_letters().iter().flat_map(|letter| letter.rows()).map(|row| number(&row)).collect()
}

#[test]
fn a_program_ported_from_questdb_rs_stores_all_but_the_bad_row_and_prints_why() {
    let keys = ["", "schema_mode=off;"];
    for (server, keys) in
        keys.iter().flat_map(|keys| [(Receiver::ws(), keys), (Receiver::http(), keys)])
    {
        server.create_column("b", "n", Kind::of(ColumnType::Short));
        let printed = qwp_tests::ported_program(&(server.conf() + keys), ["a", "b", "c"]);
        assert_eq!(server.row_count(), 2999);
        assert!(printed.iter().any(|line| line.contains("table \"b\"")), "{printed:?}");
    }
}

#[test]
fn each_letter_comes_with_the_first_error_that_reports_it() {
    let server = picky();
    let mut sender = quick(&server.conf()).connect().unwrap();
    write(&mut sender, "t", -1..1);
    let receipt = sender.flush().unwrap();
    assert_eq!(handed_over(sender.wait(receipt, PATIENCE)), [-1]);
    assert_eq!(handed_over(sender.wait(receipt, PATIENCE)), [0; 0]);

    write(&mut sender, "t", -3..-1);
    let receipt = sender.flush().unwrap();
    eventually(|| sender.outcome(receipt) == qwp_sender::Outcome::SetAside);
    write(&mut sender, "t", 1..3);
    assert_eq!(handed_over(sender.flush()), [-3, -2]);
    assert_eq!(sender.pending().rows, 2);
    sender.flush().unwrap();

    write(&mut sender, "t", -4..-3);
    let error = sender.close().unwrap_err();
    assert_eq!(Buffer::from(&error.dead_letters()[0]).pending().rows, 1);
    assert_eq!(handed_over::<()>(Err(error)), [-4]);
    assert_received(&server, 0..3);
}

#[test]
fn no_flush_fails_for_letters_in_a_transaction_or_with_a_handler_or_a_spool() {
    let (server, dir) = (picky(), tempfile::tempdir().unwrap());
    let builder = || quick(&server.conf());
    for (builder, letters) in [
        (builder().transaction(true), &[-1][..]),
        (builder().on_dead_letter(drop), &[]),
        (builder().sf_dir(dir.path()), &[]),
    ] {
        let mut sender = builder.connect().unwrap();
        write(&mut sender, "t", -1..0);
        sender.flush().unwrap();
        eventually(|| sender.stats().rows_set_aside == 1);
        assert_eq!(
            handed_over(sender.flush().map(|receipt| sender.wait(receipt, PATIENCE)).unwrap()),
            letters
        );
    }
}

#[test]
fn on_a_shared_sender_a_flush_leaves_the_letters_of_groups_and_stores_to_their_owners() {
    let server = picky();
    let sender = SharedSender::connect(server.conf()).unwrap();
    let group_of = |n: i64| {
        let mut group = sender.group();
        group.table("t").column("n", n).at_now().unwrap();
        group
    };
    let receipt = group_of(-1).commit().unwrap();
    eventually(|| sender.stats().rows_set_aside == 1);
    sender.flush().unwrap();
    assert_eq!(handed_over(sender.wait(receipt, PATIENCE)), [-1]);

    // This one gives up before its row is refused, so its letter is left for `close`.
    server.down();
    group_of(-2).store(Duration::ZERO).unwrap_err();
    server.up();
    assert_eq!(handed_over(sender.wait(sender.flush().unwrap(), PATIENCE)), [0; 0]);
    assert_eq!(handed_over(group_of(-3).store(PATIENCE)), [-3]);
    assert_eq!(handed_over(sender.close()), [-2]);
}

#[test]
fn at_their_cap_one_write_hands_them_all_over_and_the_sender_goes_on() {
    let text = "x".repeat(1 << 20);
    type Write = fn(&mut Sender) -> Result<(), Error>;
    let writes: [Write; 3] = [
        |sender| sender.table("t").column("n", 1_i64).at_now(),
        |sender| sender.write_batch(&qwp_sender::Batch::new("t").column("n", &[1_i64])),
        |sender| {
            let mut group = sender.group();
            group.table("t").column("n", 1_i64).at_now()?;
            group.commit().map(drop)
        },
    ];
    for write in writes {
        let server = Receiver::builder(Scheme::Ws).on_row(drop).start().unwrap();
        server.always(When::row(|row| number(row) < 0), refuse(Status::SCHEMA_MISMATCH));
        let mut sender = quick(&server.conf()).auto_flush_rows(1).connect().unwrap();
        for n in -64..0_i64 {
            sender.table("t").column("n", n).column("text", &text).at_now().unwrap();
            eventually(|| sender.stats().rows_queued == 0);
        }
        sender.table("t").cancel();
        assert_eq!(handed_over(write(&mut sender)), Vec::from_iter(-64..0));
        write(&mut sender).unwrap();
        assert_eq!((handed_over(sender.close()), server.row_count()), (vec![], 1));
    }
}

#[test]
fn the_letter_of_a_group_names_the_table_that_the_server_names() {
    for server in [Receiver::ws(), Receiver::http()] {
        server.create_column("fills", "n", Kind::of(ColumnType::Short));
        let mut sender = quick(&server.conf()).connect().unwrap();
        let mut group = sender.group();
        for table in ["orders", "fills"] {
            group.table(table).column("n", 1_i64 << 20).at_now().unwrap();
        }
        let error = group.store(PATIENCE).unwrap_err();
        assert_eq!([error.table(), error.dead_letters()[0].table()], [Some("fills"); 2]);
    }
}
