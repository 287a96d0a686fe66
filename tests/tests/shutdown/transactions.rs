//! Only `flush` and `close` commit, and nothing takes back what they have committed.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::*;

const KEYS: &str = "transaction=on;auto_flush_rows=2;auto_flush_interval=off;";

#[test]
fn a_dropped_sender_abandons_its_open_transaction_and_counts_its_rows() {
    for front in AnySender::FRONTS {
        for server in [Receiver::ws(), Receiver::http()] {
            let mut sender = front(builder(&server, KEYS));
            sender.write(0..3).unwrap();
            sender.flush();
            sender.write(3..8).unwrap();
            let warnings = warnings(|| drop(sender));
            assert!(warnings.contains("open transaction of 5 rows"), "{warnings}");
            assert!(!warnings.contains("unconfirmed"), "{warnings}");
            assert_eq!(received(&server), [0, 1, 2]);
        }
    }
}

#[test]
fn an_abandoned_transaction_does_not_come_back_from_the_spool() {
    for is_up in [true, false] {
        let (server, dir) = (Receiver::ws(), tempfile::tempdir().unwrap());
        let builder = builder(&server, KEYS).sf_dir(dir.path());
        let timeout = if is_up { PATIENCE } else { Duration::ZERO };
        let mut sender = builder.clone().close_flush_timeout(timeout).connect().unwrap();
        if !is_up {
            server.down();
        }
        sender.write_all(rows(0..3)).and_then(|()| sender.flush()).unwrap();
        sender.write_all(rows(3..8)).unwrap();
        drop(sender);

        server.up();
        let mut next = builder.close_flush_timeout(PATIENCE).connect().unwrap();
        next.write_all(rows(8..9)).unwrap();
        next.close().expect("no row is set aside");
        assert_eq!(received(&server), [0, 1, 2, 8]);
    }
}

#[test]
fn close_commits_the_open_transaction() {
    for front in AnySender::FRONTS {
        let server = Receiver::ws();
        let mut sender = front(builder(&server, KEYS));
        sender.write(0..5).unwrap();
        sender.close().unwrap();
        assert_eq!(received(&server), [0, 1, 2, 3, 4]);
    }
}

#[test]
fn a_panic_takes_back_no_transaction_that_was_committed() {
    for front in AnySender::FRONTS {
        for (scheme, open) in
            [(Scheme::Ws, 0), (Scheme::Ws, 3), (Scheme::Http, 0), (Scheme::Http, 3)]
        {
            let server = slow_server(scheme, Duration::from_micros(100));
            let mut sender = front(builder(&server, KEYS));
            for n in 0..300 {
                sender.write(n..n + 1).unwrap();
                sender.flush();
            }
            sender.write(0..open).unwrap();
            let doomed = move || {
                let _dropped_by_the_panic = sender;
                resume_unwind(Box::new("on purpose"))
            };
            catch_unwind::<_, ()>(AssertUnwindSafe(doomed)).unwrap_err();
            assert_eq!(server.row_count(), 300);
        }
    }
}
