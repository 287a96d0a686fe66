//! `store` writes, sends and answers for exactly its own rows.

use front::Numbered;
use tokio::task::JoinSet;

use super::*;

#[test]
fn it_needs_no_trigger_and_answers_for_its_own_rows_alone() {
    for (front, scheme) in FRONTS.into_iter().flat_map(|it| [(it, Scheme::Ws), (it, Scheme::Http)])
    {
        let (server, dir) = (picky(scheme), tempfile::tempdir().unwrap());
        let builder = quick(&server).auto_flush(false);
        for builder in [with_letters(builder.clone()).0, builder.sf_dir(dir.path())] {
            let (mut sender, before) = (front.connect(&builder), server.row_count());
            sender.write(-1..0);
            sender.store(0, PATIENCE).unwrap();
            assert_eq!(server.row_count(), before + 1);
            let error = sender.store(-2, PATIENCE).unwrap_err();
            assert_eq!((error.kind(), error.rows()), (ErrorKind::SetAside, Some(1)));
            sender.store_group(1..3).unwrap();
            assert_eq!(kind(sender.store_group(-1..9)), Some(ErrorKind::SetAside));
            sender.store_group(0..0).unwrap();
            assert_eq!(numbers(&server.rows()[before..]), [0, 1, 2]);

            // Only the loss that no `store` has reported is left for a flush.
            assert_eq!(kind(sender.deliver(0..0)), Some(ErrorKind::SetAside));
            sender.store(-3, PATIENCE).unwrap_err();
            sender.deliver(0..0).unwrap();
        }
    }
}

#[test]
fn in_a_transaction_it_is_an_error_and_writes_nothing() {
    for front in FRONTS {
        let server = picky(Scheme::Ws);
        let mut sender = front.connect(&quick(&server).transaction(true));
        for error in [sender.store(0, PATIENCE), sender.store_group(0..2)].map(Result::unwrap_err) {
            assert!(error.kind() == ErrorKind::Misuse && error.to_string().contains("transaction"));
        }
        sender.close().unwrap();
        assert_eq!(server.row_count(), 0);
    }
}

#[test]
fn after_its_timeout_the_row_is_still_delivered() {
    for front in FRONTS {
        let server = picky(Scheme::Ws);
        let mut sender = front.connect(&quick(&server));
        server.down();
        let error = sender.store(0, MOMENT).unwrap_err();
        assert_eq!((error.kind(), error.kept()), (ErrorKind::Timeout, Some(1)));
        server.up();
        assert_eq!(numbers(&server.wait_for_rows(1)), [0]);
    }
}

#[tokio::test]
async fn callers_that_come_while_a_message_is_in_flight_share_the_next() {
    let server = picky(Scheme::Ws);
    let sender = quick(&server).connect_async().await.unwrap();
    let store = |n| {
        let sender = sender.clone();
        async move { sender.store(&Numbered { n }, PATIENCE).await.unwrap() }
    };
    server.always(When::message(), Fault::HoldAcks);
    let mut calls = JoinSet::from_iter([store(0)]);
    tokio::task::yield_now().await;
    server.wait_for_rows(1);
    // This gives the I/O thread the time to flush, if it would.
    sender.store(&Numbered { n: 1 }, MOMENT).await.unwrap_err();
    for n in 2..200 {
        calls.spawn(store(n));
        tokio::task::yield_now().await;
    }
    server.heal();
    calls.join_all().await;
    assert_eq!(numbers(&server.rows()), Vec::from_iter(0..200));
    assert_eq!(server.messages().len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn among_many_requests_exactly_the_bad_ones_fail() {
    let server = picky(Scheme::Ws);
    let builder = with_letters(Builder::from_conf(&server.conf()).unwrap()).0;
    let sender = builder.connect_async().await.unwrap();
    let serve = |task: i64| {
        let sender = sender.clone();
        async move {
            for request in 25 * task..25 * (task + 1) {
                let n = if request % 50 == 7 { -request } else { request };
                let stored = sender.store(&Numbered { n }, PATIENCE).await;
                assert_eq!(kind(stored), (n < 0).then_some(ErrorKind::SetAside));
            }
        }
    };
    JoinSet::from_iter((0..100).map(serve)).join_all().await;
    assert_eq!(server.row_count(), 2450);
}
