//! A child process shares every descriptor of its parent, so this is the only test in it.
#![cfg(unix)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use qwp_sender::spool::Slot;
use qwp_sender::{Builder, Error, ErrorKind, InitialConnect, Outcome, State};
use qwp_testkit::Receiver;
use qwp_tests::{PATIENCE, settle};

/// Runs `work` on `value` in a child process, and then gives the parent's value back.
#[expect(unsafe_code, reason = "there is no safe way to fork")]
fn in_child<T>(value: T, work: impl FnOnce(T)) -> T {
    // SAFETY: the child has only this thread, and ends with `_exit`. It allocates, which the
    // C library allows after a fork, and takes no other lock unless the test is failing.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(PATIENCE.as_secs() as u32);
            libc::_exit(catch_unwind(AssertUnwindSafe(|| work(value))).is_err().into());
        }
        let mut status = -1;
        libc::waitpid(child, &mut status, 0);
        assert_eq!(status, 0, "the child failed");
    }
    value
}

#[track_caller]
fn assert_refused<T>(result: Result<T, Error>) {
    let error = result.err().unwrap();
    assert!(error.kind() == ErrorKind::Closed && error.to_string().contains("fork"), "{error}");
}

#[test]
fn a_child_gets_errors_from_its_parents_senders_and_touches_nothing() {
    let (server, dir) = (Receiver::ws(), tempfile::tempdir().unwrap());
    server.down();
    let builder = Builder::from_conf(&server.conf()).unwrap().sf_dir(dir.path());
    let builder = builder.initial_connect_retry(InitialConnect::Background).drain_orphans(true);
    let builder = builder.reconnect_max_backoff(Duration::from_millis(20)).auto_flush(false);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let mut sender = builder.connect().unwrap();
    let shared = builder.clone().sender_id("shared").connect_shared().unwrap();
    let tasks = runtime.block_on(builder.clone().sender_id("tasks").connect_async()).unwrap();

    sender.table("t").column("n", 0).at_now().unwrap();
    let receipt = sender.flush().unwrap();
    let shared_receipt = shared.flush().unwrap();
    sender.table("t").column("n", 1).at_now().unwrap();
    shared.table("t").column("n", 2).at_now().unwrap();
    runtime.block_on(tasks.table("t").column("n", 3).at_now()).unwrap();

    let senders = in_child((sender, shared, tasks), drop);
    let (mut sender, shared, tasks) = in_child(senders, |(mut sender, shared, tasks)| {
        assert_refused(sender.table("t").column("n", 9).at_now());
        assert_refused(sender.flush());
        assert_refused(sender.wait(receipt, PATIENCE));
        assert_refused(shared.wait(shared_receipt, PATIENCE));
        assert_eq!(sender.outcome(receipt), Outcome::Unconfirmed);
        assert_eq!(sender.stats().state, State::Closed);
        sender.resume();
        sender.clear();
        assert_refused(sender.close());
        assert_refused(shared.table("t").column("n", 9).at_now());
        assert_refused(shared.flush());
        assert_refused(shared.close());
        assert_refused(runtime.block_on(tasks.table("t").column("n", 9).at_now()));
        assert_refused(runtime.block_on(tasks.flush()));
        assert_refused(runtime.block_on(tasks.close()));
    });

    for (id, rows) in [("default", 1), ("shared", 0), ("tasks", 0)] {
        let report = Slot::open(dir.path().join(id)).unwrap().verify().unwrap();
        assert_eq!(
            (report.summary.rows, report.summary.in_use, report.damage),
            (rows, true, vec![])
        );
    }
    server.up();
    settle(&mut sender).unwrap();
    shared.close().unwrap();
    runtime.block_on(tasks.close()).unwrap();
    assert_eq!(server.row_count(), 4);
}
