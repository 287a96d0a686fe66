//! What the receipt of a flush says, and to whom.

use std::sync::Arc;

use super::*;

const SET_ASIDE: Option<ErrorKind> = Some(ErrorKind::SetAside);

#[test]
fn an_outcome_speaks_for_the_rows_since_the_explicit_flush_before() {
    for front in FRONTS {
        let server = picky(Scheme::Ws);
        let mut sender = front.connect(&with_letters(quick(&server).auto_flush_rows(2)).0);
        // The bad row leaves with an auto-flush, and the second flush has no rows.
        let receipts = [0..3, -1..5, 0..0, 5..7, 0..0].map(|numbers| sender.send(numbers));
        assert_eq!(kind(sender.wait(receipts[4])), SET_ASIDE);
        let (stored, set_aside) = (Outcome::Stored, Outcome::SetAside);
        let outcomes = receipts.map(|receipt| sender.outcome(receipt));
        assert_eq!(outcomes, [stored, set_aside, set_aside, stored, stored]);
        assert!(receipts.is_sorted());
    }
}

#[test]
fn an_outcome_is_pending_then_discarded_or_unconfirmed() {
    for front in FRONTS {
        let server = picky(Scheme::Ws);
        let mut sender = front.connect(&quick(&server));
        let (handle, receipts) = (sender.handle(), [-1..1, 1..2, -2..0].map(|it| sender.send(it)));
        await_halt(&handle);
        assert_eq!(receipts.map(|it| handle.outcome(it)), [Outcome::Pending; 3]);
        handle.discard();
        handle.wait(receipts[1], PATIENCE).unwrap();
        sender.close().unwrap_err();
        let outcomes = receipts.map(|it| handle.outcome(it));
        assert_eq!(outcomes, [Outcome::Discarded, Outcome::Stored, Outcome::Unconfirmed]);
        assert_eq!(kind(handle.wait(receipts[2], PATIENCE)), Some(ErrorKind::Closed));
    }
}

#[test]
fn each_clone_and_each_handle_hears_of_a_loss_for_itself() {
    for front in [Front::Shared, Front::Async] {
        let server = picky(Scheme::Ws);
        let mut a = front.connect(&with_letters(quick(&server)).0);
        let (mut b, handle) = (a.another(), a.handle());
        let handles = [handle.clone(), handle];
        a.write(-1..0);
        assert_eq!(kind(b.deliver(0..1)), SET_ASIDE);
        b.deliver(1..2).unwrap();

        let later = a.flush().unwrap();
        assert_eq!(a.wait(later).unwrap_err().rows(), Some(1));
        a.wait(later).unwrap();
        for handle in handles {
            assert_eq!([(); 2].map(|()| kind(handle.wait(later, PATIENCE))), [SET_ASIDE, None]);
        }
    }
}

#[test]
fn a_loss_fails_every_shared_wait_for_its_own_flush_and_no_later_clone() {
    for front in [Front::Shared, Front::Async] {
        let server = picky(Scheme::Ws);
        let mut sender = front.connect(&with_letters(quick(&server)).0);
        let receipt = sender.send(-1..1);
        for _ in 0..3 {
            assert_eq!(kind(sender.wait(receipt)), SET_ASIDE);
            assert_eq!(kind(sender.another().wait(receipt)), SET_ASIDE);
            assert_eq!(kind(sender.handle().wait(receipt, PATIENCE)), SET_ASIDE);
        }
        // Another user of this clone may have written the bad row, and flush only now.
        assert_eq!(kind(sender.deliver(0..0)), SET_ASIDE);
        sender.another().deliver(0..0).unwrap();
        sender.another().deliver(1..2).unwrap();
    }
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
    assert_eq!(kind(ours.handle().wait(receipt, PATIENCE)), Some(ErrorKind::Config));
}
