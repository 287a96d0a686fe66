//! How long `close` and `Drop` wait, and that they leave nothing behind.

use std::sync::{Barrier, Mutex, mpsc};
use std::thread;

use qwp_sender::{EventKind, State};

use super::*;

/// The server needs 7 s for these rows, and the default gives up after 5 s without progress.
const SLOW_ROWS: i64 = 700;
const SLOW_PAUSE: Duration = Duration::from_millis(10);

#[test]
fn by_default_close_and_drop_wait_for_as_long_as_rows_move() {
    let ends: [fn(AnySender); 2] = [|sender| sender.close().unwrap(), drop];
    thread::scope(|scope| {
        for (front, end) in AnySender::FRONTS.into_iter().flat_map(|it| ends.map(|end| (it, end))) {
            scope.spawn(move || {
                let server = slow_server(Scheme::Ws, SLOW_PAUSE);
                let mut sender = front(builder(&server, "auto_flush_rows=5;"));
                sender.write(0..SLOW_ROWS).unwrap();
                end(sender);
                assert_eq!(server.row_count(), SLOW_ROWS as usize);
            });
        }
    });
}

#[test]
fn a_given_timeout_and_the_default_with_a_spool_bound_the_whole_wait() {
    let dir = tempfile::tempdir().unwrap();
    let spool = format!("sf_dir={};", dir.path().display());
    for keys in ["close_flush_timeout_millis=100;", &spool] {
        let server = slow_server(Scheme::Ws, SLOW_PAUSE);
        let mut sender = builder(&server, keys).auto_flush_rows(5).connect().unwrap();
        sender.write_all(rows(0..3 * SLOW_ROWS)).unwrap();
        assert_eq!(sender.close().unwrap_err().kind(), ErrorKind::Timeout);
    }
}

#[test]
fn by_default_close_gives_up_on_a_server_that_only_makes_it_send_again() {
    let server = Receiver::ws();
    server.always(When::message(), Fault::Disconnect);
    let mut sender = builder(&server, "reconnect_max_backoff_millis=50;").connect().unwrap();
    sender.write_all(rows(0..3)).unwrap();
    let error = sender.close().unwrap_err();
    assert_eq!((error.kind(), error.rows()), (ErrorKind::Timeout, Some(3)));
}

#[test]
fn close_and_drop_dial_at_once_however_long_the_backoff_has_grown() {
    let ends: [fn(AnySender); 2] = [|sender| sender.close().unwrap(), drop];
    for (front, end) in AnySender::FRONTS.into_iter().zip(ends.into_iter().cycle()) {
        let (server, (post, events)) = (Receiver::ws(), mpsc::channel());
        let keys = "reconnect_initial_backoff_millis=600000;reconnect_max_backoff_millis=600000;";
        let mut sender =
            front(builder(&server, keys).on_event(move |event| _ = post.send(event.kind())));
        server.wait_for_connections(1);
        server.disconnect();
        events.iter().find(|&kind| kind == EventKind::Disconnected).unwrap();
        sender.write(0..3).unwrap();
        end(sender);
        assert_eq!(received(&server), [0, 1, 2]);
    }
}

#[test]
fn by_default_close_waits_out_a_slow_request() {
    thread::scope(|scope| {
        for scheme in [Scheme::Ws, Scheme::Http] {
            scope.spawn(move || {
                let server = slow_server(scheme, Duration::from_secs(6));
                let mut sender = builder(&server, "").connect().unwrap();
                sender.write_all(rows(0..1)).unwrap();
                sender.close().unwrap();
            });
        }
    });
}

#[test]
fn by_default_close_gives_a_silent_server_one_timeout() {
    let server = Receiver::http();
    let mut sender = builder(&server, "request_timeout=5500;").connect().unwrap();
    server.always(When::row(|_| true), Fault::Silence);
    sender.write_all(rows(0..1)).unwrap();
    let handle = sender.handle();
    assert_eq!(sender.close().unwrap_err().kind(), ErrorKind::Timeout);
    assert!(handle.stats().failures.transient <= 1, "{:?}", handle.stats());
}

#[test]
fn by_default_close_delivers_all_but_a_row_whose_refusal_may_pass() {
    thread::scope(|scope| {
        for scheme in [Scheme::Ws, Scheme::Http] {
            scope.spawn(move || {
                let server = Receiver::builder(scheme).on_row(drop).start().unwrap();
                let refusal = Fault::Refuse(Status::WRITE_ERROR, "for now".into());
                server.always(When::row(|row| number(row) == 0), refusal);
                let mut sender = builder(&server, "").connect().unwrap();
                for n in 0..20_000_i64 {
                    sender.table(["a", "b"][n as usize % 2]).column("n", n).at_now().unwrap();
                }
                let error = sender.close().unwrap_err();
                assert_eq!(
                    (error.dead_letters().len(), server.row_count()),
                    (1, 19_999),
                    "{error}"
                );
            });
        }
    });
}

#[test]
fn the_last_rows_need_no_room_in_a_queue_in_memory() {
    let server = Receiver::ws();
    server.always(When::message(), Fault::HoldAcks);
    let keys = "auto_flush=off;sf_max_total_bytes=1;close_flush_timeout_millis=60000;";
    let mut sender = builder(&server, keys).connect().unwrap();
    sender.write_all(rows(0..1)).and_then(|()| sender.flush()).unwrap();
    sender.write_all(rows(1..2)).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| sender.close().unwrap());
        server.wait_for_rows(2);
        server.heal();
    });
}

#[test]
fn a_last_flush_that_the_spool_refuses_does_not_end_the_wait_for_earlier_rows() {
    let (server, dir) = (slow_server(Scheme::Ws, SLOW_PAUSE), tempfile::tempdir().unwrap());
    let keys = "auto_flush=off;sf_max_segment_bytes=1024;close_flush_timeout_millis=60000;";
    let mut sender = builder(&server, keys).sf_dir(dir.path().join("spool")).connect().unwrap();
    sender.write_all(rows(0..120)).and_then(|()| sender.flush()).unwrap();
    // With a file in the directory's place, the next segment cannot be made.
    std::fs::rename(dir.path().join("spool"), dir.path().join("moved")).unwrap();
    std::fs::write(dir.path().join("spool"), "").unwrap();
    sender.write_all(rows(120..500)).unwrap();
    let error = sender.close().unwrap_err();
    assert_eq!((error.kind(), error.rows()), (ErrorKind::Spool, Some(380)), "{error}");
    assert_eq!(server.row_count(), 120);
}

#[test]
fn resume_and_discard_never_undo_a_close() {
    let (server, dir) = (Receiver::ws(), tempfile::tempdir().unwrap());
    refuse_row(&server, 0);
    for round in 0..40 {
        let builder = builder(&server, "on_schema_error=terminal;close_flush_timeout_millis=0;");
        let builder = builder.sf_dir(dir.path()).sender_id(format!("round-{round}"));
        let sender = builder.connect_shared().unwrap();
        sender.write_all(rows(0..1)).and_then(|()| sender.flush()).unwrap();
        eventually(|| sender.stats().state == State::Halted);
        let start = Barrier::new(2);
        thread::scope(|scope| {
            scope.spawn(|| {
                start.wait();
                for _ in 0..200 {
                    [SharedSender::resume, SharedSender::discard][round % 2](&sender);
                }
            });
            start.wait();
            let _ = sender.clone().close();
            assert_eq!(sender.stats().state, State::Closed);
        });
        drop(builder.connect().expect("the slot is free"));
    }
}

#[test]
fn the_slot_is_free_when_close_returns_even_if_a_handler_has_not() {
    let (server, dir) = (Receiver::ws(), tempfile::tempdir().unwrap());
    refuse_row(&server, 0);
    let ((enter, entered), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let released = Mutex::new(released);
    let builder = builder(&server, "close_flush_timeout_millis=10;").sf_dir(dir.path());
    let stuck = builder.clone().on_dead_letter(move |_| {
        enter.send(()).unwrap();
        let _ = released.lock().unwrap().recv();
    });
    let mut sender = stuck.connect().unwrap();
    sender.write_all(rows(0..3)).and_then(|()| sender.flush()).unwrap();
    entered.recv().unwrap();
    sender.close().unwrap_err();

    let next = builder.close_flush_timeout(PATIENCE).connect().expect("the slot is free");
    drop(release);
    assert_eq!(next.close().unwrap_err().kind(), ErrorKind::SetAside);
    assert_eq!(received(&server), [1, 2]);
}
