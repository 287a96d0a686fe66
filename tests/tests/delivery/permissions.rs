//! A table that may not be written to. The server finds that when it has committed others.

use super::*;

/// A new table's rows would wait for its look-up, and so get a message of their own.
fn quick(conf: &str) -> Builder {
    super::quick(conf).schema_mode(qwp_sender::SchemaMode::Off)
}

fn with_forbidden_table() -> [Receiver; 2] {
    [Receiver::ws(), Receiver::http()].map(|server| {
        server.forbid_table("secret", true);
        server
    })
}

/// Row 0 shows that the credentials are good. Rows 1 and 2 share a message with rows 3 and 4.
fn write_to_both(sender: &mut Sender) -> Error {
    deliver(sender, 0..1).unwrap();
    write(sender, "t", 1..3);
    write(sender, "secret", 3..5);
    settle(sender).unwrap_err()
}

#[test]
fn it_halts_without_storing_the_other_table_again_and_says_that_it_may_be_stored() {
    for server in with_forbidden_table() {
        let mut sender = quick(&server.conf()).connect().unwrap();
        let error = write_to_both(&mut sender);
        assert_says(&error, ErrorKind::NotAllowed, &["Access denied", "may have stored", "halted"]);
        assert!(!error.to_string().contains("password") && error.table().is_none(), "{error}");
        assert_says(&sender.table("t").at_now().unwrap_err(), ErrorKind::NotAllowed, &["denied"]);
        assert_eq!(sender.flush().unwrap_err().kind(), ErrorKind::NotAllowed);
        assert_received(&server, 0..3);

        server.forbid_table("secret", false);
        sender.resume();
        sender.close().unwrap();
        assert_received(&server, [0, 1, 2, 1, 2, 3, 4]);
    }
}

#[test]
fn only_its_own_rows_count_as_discarded_or_set_aside() {
    for server in with_forbidden_table() {
        let mut sender = quick(&server.conf()).connect().unwrap();
        write_to_both(&mut sender);
        sender.discard();
        assert_eq!(sender.close().unwrap_err().rows(), Some(2));
        assert_received(&server, [0, 1, 2, 1, 2]);
    }
    for server in with_forbidden_table() {
        let builder = quick(&server.conf()).on_security_error(ErrorPolicy::DeadLetter);
        let error = write_to_both(&mut builder.connect().unwrap());
        let dead = error.dead_letters().iter().flat_map(|letter| numbers(&letter.rows()));
        assert_eq!(Vec::from_iter(dead), [3, 4]);
        assert_received(&server, [0, 1, 2, 1, 2]);
    }
}

#[test]
fn with_a_spool_or_fail_on_halt_off_a_halt_fails_no_write() {
    let (server, dir) = (Receiver::ws(), tempfile::tempdir().unwrap());
    server.forbid_table("secret", true);
    for builder in
        [quick(&server.conf()).sf_dir(dir.path()), quick(&server.conf()).fail_on_halt(false)]
    {
        let mut sender = builder.connect().unwrap();
        write_to_both(&mut sender);
        write(&mut sender, "t", 5..6);
        sender.flush().unwrap();
    }
}
