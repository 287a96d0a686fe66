//! Rows that are confirmed, and that no query sees yet.

use std::sync::mpsc;
use std::time::Duration;

use qwp_sender::{EventKind, Receipt};
use qwp_tests::eventually;

use super::*;

fn flushed(sender: &mut Sender, table: &str) -> Receipt {
    write(sender, table, 1).unwrap();
    sender.flush().unwrap()
}

/// The answer of a server on which `t` shows the transactions up to `visible`.
fn backlog(visible: i64, committed: i64) -> Fault {
    let body =
        format!(r#"{{"dataset":[["T",{visible},{committed},false,""],["theirs",1,9,true,""]]}}"#);
    Fault::Raw(format!("HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{body}").into())
}

#[test]
fn a_wait_ends_once_its_own_transactions_are_applied() {
    for server in both() {
        let mut sender = connect(&server, "schema_mode=off;");
        let (receipt, handle) = (flushed(&mut sender, "t"), sender.handle());
        for fault in
            [backlog(3, 5), Fault::Disconnect, Fault::Status(503), backlog(4, 8), backlog(5, 9)]
        {
            server.once(When::look_up(), fault);
        }
        handle.wait_visible(receipt, PATIENCE).unwrap();
        assert_eq!(server.statements().len(), 5);

        let receipt = flushed(&mut sender, "t");
        sender.wait(receipt, PATIENCE).unwrap();
        server.always(When::look_up(), backlog(9, 10));
        eventually(|| {
            let error = handle.wait_visible(receipt, Duration::from_millis(50)).unwrap_err();
            error.kind() == ErrorKind::Timeout && error.table() == Some("T")
        });
        server.heal();
        server.always(When::look_up(), Fault::Status(403));
        assert_says(
            &handle.wait_visible(receipt, PATIENCE).unwrap_err(),
            ErrorKind::NotAllowed,
            &["403"],
        );
    }
}

#[test]
fn a_suspended_table_fails_the_waits_for_its_rows_and_no_others() {
    for server in both() {
        server.suspend_table("stuck", "no space left");
        let mut sender = connect(&server, "");
        let handle = sender.handle();
        let wait = |receipt| handle.wait_visible(receipt, PATIENCE);
        let (before, stuck) = (flushed(&mut sender, "fine"), flushed(&mut sender, "stuck"));
        // An ack is no answer to whether the rows can be seen.
        sender.wait(stuck, PATIENCE).unwrap();
        let stuck = sender.flush().unwrap();
        wait(before).unwrap();
        assert_says(
            &wait(stuck).unwrap_err(),
            ErrorKind::Suspended,
            &["\"stuck\"", "no space left", "RESUME WAL"],
        );
        wait(flushed(&mut sender, "fine")).unwrap();
        wait(stuck).unwrap_err();
        wait(flushed(&mut sender, "stuck")).unwrap_err();

        let groups = ["fine", "stuck", "fine", "stuck"].map(|table| {
            let mut group = sender.group();
            group.table(table).column("v", 1).at_now().unwrap();
            group.commit().unwrap()
        });
        sender.flush().unwrap();
        assert_eq!(groups.map(|group| wait(group).is_ok()), [true, false, true, false]);

        handle.sql("alter table stuck resume wal").unwrap();
        wait(stuck).unwrap();
        assert_eq!(server.rows().len(), 8);
    }
}

#[test]
fn one_thread_s_answer_is_not_another_s() {
    let server = Receiver::ws();
    let sender = builder(server.suspend_table("stuck", "")).connect_shared().unwrap();
    let wait_after = |table| {
        sender.table(table).column("v", 1).at_now().unwrap();
        sender.handle().wait_visible(sender.flush().unwrap(), PATIENCE)
    };
    sender.table("stuck").column("v", 1).at_now().unwrap();
    std::thread::scope(|scope| scope.spawn(|| wait_after("fine").unwrap_err()).join().unwrap());
    assert_eq!(wait_after("fine").unwrap_err().kind(), ErrorKind::Suspended);
}

#[test]
fn no_group_is_forgotten_among_more_than_are_kept_apart() {
    let server = Receiver::builder(qwp_testkit::Scheme::Ws).on_row(drop).start().unwrap();
    let mut sender = connect(&server, "schema_mode=off;");
    let receipts = Vec::from_iter((0..70_000).map(|n| {
        let mut group = sender.group();
        group.table(["t", "u"][n % 2]).column("v", 1).at_now().unwrap();
        group.commit().unwrap()
    }));
    settle(&mut sender).unwrap();
    let body = r#"{"dataset":[["t",1,2,true,""]]}"#;
    server.always(
        When::look_up(),
        Fault::Raw(format!("HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{body}").into()),
    );
    let is_seen = |n: usize| sender.handle().wait_visible(receipts[n], PATIENCE).is_ok();
    assert_eq!([0, 2, 35_000, 69_998, 69_999].map(is_seen), [false, false, false, false, true]);
}

#[test]
fn a_sender_notices_a_suspension_by_itself() {
    let (server, (post, events)) = (Receiver::ws(), mpsc::channel());
    server.suspend_table("stuck", "no space left").suspend_table("theirs", "");
    let mut sender =
        builder(&server).on_event(move |event| drop(post.send(event))).connect().unwrap();
    flushed(&mut sender, "stuck");
    let mut events = std::iter::repeat_with(|| events.recv_timeout(PATIENCE).unwrap());
    let event = events.find(|event| event.kind() == EventKind::Suspended).unwrap();
    assert_says(event.error().unwrap(), ErrorKind::Suspended, &["\"stuck\"", "no space left"]);
    eventually(|| sender.stats().suspended_tables == ["stuck"]);
    server.resume_table("stuck");
    eventually(|| sender.stats().suspended_tables.is_empty());
}
