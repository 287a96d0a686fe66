//! What a sender with no rows costs.
#![cfg(target_os = "linux")]

use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use qwp_testkit::Status;
use qwp_tests::PATIENCE;

use super::*;

/// How often `thread` has left a core, if it is asleep now.
fn switches_if_asleep(thread: &Path) -> Option<Vec<String>> {
    let status = std::fs::read_to_string(thread.join("status")).unwrap();
    let counts = status.lines().filter(|line| line.contains("ctxt_switches")).map(String::from);
    status.contains("State:\tS").then(|| counts.collect())
}

/// Waits for a spell without one wake-up, which a thread that spins or polls never has.
#[track_caller]
fn assert_comes_to_rest(thread: &Path) {
    let started = Instant::now();
    loop {
        let before = switches_if_asleep(thread);
        std::thread::sleep(Duration::from_millis(300));
        if before.is_some() && before == switches_if_asleep(thread) {
            return;
        }
        assert!(started.elapsed() < PATIENCE / 2, "the I/O thread keeps waking");
    }
}

#[test]
fn an_idle_sender_neither_wakes_nor_reconnects() {
    let receiver = Receiver::http();
    // The dead-letter handler runs on the I/O thread, and so can name it.
    let (post, inbox) = mpsc::channel();
    let name_thread = move |_| drop(post.send(std::fs::canonicalize("/proc/thread-self")));
    let mut sender = builder(&receiver, "").on_dead_letter(name_thread).connect().unwrap();
    receiver.once(When::message(), Fault::Refuse(Status::SCHEMA_MISMATCH, "no".into()));
    send(&mut sender, 0..1).unwrap_err();
    let thread: PathBuf = inbox.recv().unwrap().unwrap();
    send(&mut sender, 1..2).unwrap();
    let connections = receiver.connections();
    assert_comes_to_rest(&thread);

    receiver.disconnect();
    receiver.wait_for_closes(connections);
    assert_comes_to_rest(&thread);
    assert_eq!(receiver.connections(), connections);

    send(&mut sender, 2..3).unwrap();
    assert_eq!(receiver.connections(), connections + 1);
    assert_numbers(&receiver, 1..3);
}
