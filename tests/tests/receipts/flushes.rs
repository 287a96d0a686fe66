//! What the receipt of a flush says, and to whom.

use std::sync::Arc;

use super::*;

const SET_ASIDE: Option<ErrorKind> = Some(ErrorKind::SetAside);

#[test]
fn a_flush_answers_for_the_rows_before_it_that_no_answer_has_covered() {
    for front in FRONTS {
        let server = picky(Scheme::Ws);
        let mut sender = front.connect(&with_letters(quick(&server).auto_flush_rows(2)).0);
        // The bad row leaves with an auto-flush, and the third flush has no rows.
        let receipts = [0..3, -1..5, 0..0, 5..7].map(|numbers| sender.send(numbers));
        for _ in 0..2 {
            let waits = receipts.map(|receipt| kind(sender.wait(receipt)));
            assert_eq!(waits, [None, SET_ASIDE, SET_ASIDE, SET_ASIDE]);
            let (stored, set_aside) = (Outcome::Stored, Outcome::SetAside);
            let outcomes = receipts.map(|receipt| sender.handle().outcome(receipt));
            assert_eq!(outcomes, [stored, set_aside, set_aside, set_aside]);
            sender.deliver(7..8).unwrap();
        }
        assert!(receipts.is_sorted());
    }
}

#[test]
fn an_outcome_is_pending_then_discarded_or_unconfirmed() {
    for front in FRONTS {
        let server = picky(Scheme::Ws);
        let mut sender = front.connect(&halting(&server));
        let (handle, receipts) = (sender.handle(), [-1..1, 1..2, -2..0].map(|it| sender.send(it)));
        await_halt(&handle);
        assert_eq!(receipts.map(|it| handle.outcome(it)), [Outcome::Pending; 3]);
        handle.discard();
        assert_eq!(kind(handle.wait(receipts[1], PATIENCE)), Some(ErrorKind::Discarded));
        sender.close().unwrap_err();
        let outcomes = receipts.map(|it| handle.outcome(it));
        assert_eq!(outcomes, [Outcome::Discarded, Outcome::Discarded, Outcome::Unconfirmed]);
        assert_eq!(kind(handle.wait(receipts[2], PATIENCE)), Some(ErrorKind::Closed));
    }
}

#[test]
fn a_thread_hears_of_its_lost_row_although_another_has_flushed_it_and_heard_first() {
    for front in SHARED_FRONTS {
        let server = picky(Scheme::Ws);
        let mut sender = front.connect(&with_letters(quick(&server)).0);
        sender.write(-1..0);
        let error = sender.on_another_thread(|other| other.deliver(0..1)).unwrap_err();
        assert!(error.kind() == ErrorKind::SetAside && error.to_string().contains("`store`"));
        sender.on_another_thread(|other| other.deliver(1..2)).unwrap();

        let receipt = sender.flush().unwrap();
        for _ in 0..2 {
            assert_eq!(sender.wait(receipt).unwrap_err().rows(), Some(1));
            assert_eq!(kind(sender.on_another_thread(|other| other.wait(receipt))), SET_ASIDE);
            assert_eq!(sender.handle().outcome(receipt), Outcome::SetAside);
        }
        sender.deliver(2..3).unwrap();
    }
}

#[test]
fn a_thread_hears_of_the_lost_row_of_one_that_it_started_although_a_neighbour_has_heard_first() {
    for front in SHARED_FRONTS {
        let server = picky(Scheme::Ws);
        let mut sender = front.connect(&with_letters(quick(&server)).0);
        for _ in 0..2 {
            sender.on_another_thread(|worker| worker.write(-1..0));
            assert_eq!(kind(sender.on_another_thread(|other| other.deliver(0..1))), SET_ASIDE);
            sender.on_another_thread(|other| other.deliver(0..1)).unwrap();
            assert_eq!(kind(sender.deliver(0..0)), SET_ASIDE);
            sender.deliver(0..0).unwrap();
        }
        // A writer that has had its own answer needs nobody to hear for it.
        sender.on_another_thread(|worker| worker.deliver(-1..0)).unwrap_err();
        sender.deliver(0..0).unwrap();
    }
}

#[test]
fn a_thread_hears_that_another_has_discarded_its_rows_or_rolled_them_back() {
    for front in SHARED_FRONTS {
        let server = picky(Scheme::Ws);
        let mut sender = front.connect(&halting(&server));
        sender.write(0..3);
        sender.on_another_thread(|other| {
            assert_eq!(kind(other.deliver(-1..0)), Some(ErrorKind::Refused));
            other.handle().discard();
            assert_eq!(kind(other.deliver(0..0)), Some(ErrorKind::Discarded));
        });
        assert_eq!(kind(sender.deliver(0..0)), Some(ErrorKind::Discarded));
        sender.deliver(3..4).unwrap();
        assert_eq!(kind(sender.close()), Some(ErrorKind::Discarded));

        let mut sender = front.connect(&halting(&server).transaction(true));
        sender.write(4..6);
        sender.on_another_thread(|other| {
            other.rollback().unwrap();
            other.deliver(6..7).unwrap();
        });
        assert_eq!(kind(sender.deliver(0..0)), Some(ErrorKind::Discarded));
        sender.deliver(7..8).unwrap();
        assert_eq!(numbers(&server.rows()), [3, 6, 7]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_task_that_shares_an_arc_and_pauses_before_its_flush_gets_ok_for_a_bad_row() {
    let server = picky(Scheme::Ws);
    let builder = with_letters(Builder::from_conf(&server.conf()).unwrap()).0;
    let sender = Arc::new(builder.connect_async().await.unwrap());
    let work = |task: u64| {
        let sender = sender.clone();
        async move {
            for step in task..task + 30 {
                let n = if step % 10 == 0 { -1 } else { 1_i64 };
                sender.table("t").column("n", n).at_now().await.unwrap();
                tokio::time::sleep(Duration::from_millis(step % 3)).await;
                let receipt = sender.flush().await.unwrap();
                let waited = sender.wait(receipt, PATIENCE).await;
                assert!(n > 0 || kind(waited) == SET_ASIDE);
            }
        }
    };
    tokio::task::JoinSet::from_iter((0..20).map(work)).join_all().await;
    sender.wait(sender.flush().await.unwrap(), PATIENCE).await.unwrap();
}

/// More tasks write than the sender keeps an entry for.
#[tokio::test]
async fn a_task_hears_of_its_lost_row_however_many_others_have_written_since() {
    let server = picky(Scheme::Ws);
    let sender = with_letters(quick(&server)).0.connect_async().await.unwrap();
    let write = |n: i64| {
        let sender = sender.clone();
        async move { sender.table("t").column("n", n).at_now().await.unwrap() }
    };
    let settle = || {
        let sender = sender.clone();
        async move { kind(sender.wait(sender.flush().await.unwrap(), PATIENCE).await) }
    };
    let (go, goes) = tokio::sync::oneshot::channel();
    let (bad, verdict) = (write(-1), settle());
    let writer = tokio::spawn(async move {
        bad.await;
        goes.await.unwrap();
        verdict.await
    });
    tokio::task::yield_now().await;
    server.down();
    for _ in 0..70_000 {
        tokio::spawn(write(1)).await.unwrap();
    }
    server.up();
    assert_eq!(tokio::spawn(settle()).await.unwrap(), SET_ASIDE);
    assert_eq!(tokio::spawn(settle()).await.unwrap(), None);
    go.send(()).unwrap();
    assert_eq!(writer.await.unwrap(), SET_ASIDE);
}

#[tokio::test]
async fn tasks_that_wait_on_one_clone_at_the_same_time_all_hear() {
    let server = picky(Scheme::Ws);
    let sender = Arc::new(with_letters(quick(&server)).0.connect_async().await.unwrap());
    server.down();
    let mut waits = Vec::new();
    for n in -1..3_i64 {
        sender.table("t").column("n", n).at_now().await.unwrap();
        let (sender, receipt) = (sender.clone(), sender.flush().await.unwrap());
        waits.push(tokio::spawn(async move { sender.wait(receipt, PATIENCE).await }));
    }
    tokio::task::yield_now().await;
    server.up();
    for wait in waits {
        assert_eq!(kind(wait.await.unwrap()), SET_ASIDE);
    }
}

#[test]
fn no_writer_of_a_bad_row_gets_ok() {
    for front in [Front::Shared, Front::Async] {
        let server = picky(Scheme::Ws);
        let builder = with_letters(Builder::from_conf(&server.conf()).unwrap()).0;
        let sender = front.connect(&builder);
        let writers = [(); 8].map(|()| sender.another()).map(|mut clone| {
            std::thread::spawn(move || {
                for step in 0..40 {
                    let n = if step % 4 == 0 { -1 } else { step };
                    // Every other bad row goes through a clone that is made for one request.
                    let result = match step % 8 {
                        0 => clone.another().deliver(n..n + 1),
                        _ => clone.deliver(n..n + 1),
                    };
                    assert!(n >= 0 || kind(result) == SET_ASIDE);
                }
            })
        });
        writers.into_iter().for_each(|writer| writer.join().unwrap());
        assert_eq!(sender.close().unwrap_err().rows(), Some(80));
    }
}

#[test]
fn the_receipt_of_another_sender_is_never_stored() {
    let server = picky(Scheme::Ws);
    let [mut ours, mut theirs] = [(); 2].map(|()| Front::Single.connect(&quick(&server)));
    ours.deliver(0..2).unwrap();
    let receipt = theirs.send(2..3);
    assert_eq!(ours.outcome(receipt), Outcome::Forgotten);
    assert_eq!(kind(ours.handle().wait(receipt, PATIENCE)), Some(ErrorKind::Misuse));
}
