//! Batches on the senders that are shared.

use qwp_sender::{AsyncSender, SharedSender};

use super::*;

#[test]
fn threads_write_whole_batches_with_one_dictionary() {
    let receiver = Receiver::ws();
    let sender = SharedSender::connect(format!("{}auto_flush=off;", receiver.conf())).unwrap();
    let words = Dictionary::from_iter(["0", "1", "2", "3"]);
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let (sender, words, codes) = (&sender, &words, [thread; 10]);
            scope.spawn(move || {
                let batch = Batch::new("t").symbol("s", words.coded(&codes)).column("n", &codes);
                (0..5).for_each(|_| sender.write_batch(&batch).unwrap());
            });
        }
    });
    assert_eq!(sender.pending().rows, 200);
    sender.clone().close().unwrap();
    let rows = receiver.rows();
    assert_eq!((rows.len(), shown(&rows, "s")), (200, shown(&rows, "n")));

    let late = sender.write_batch(&Batch::new("t").column("n", &[1]));
    assert_eq!(late.unwrap_err().kind(), ErrorKind::Closed);
}

#[tokio::test]
async fn a_spawned_task_writes_a_batch_and_the_timer_flushes_it() {
    let receiver = Receiver::ws();
    let sender = AsyncSender::connect(receiver.conf()).await.unwrap();
    let theirs = sender.clone();
    let task = tokio::spawn(async move {
        let words = Dictionary::from_iter(["a", "b"]);
        theirs
            .write_batch(&Batch::new("t").symbol("s", words.coded(&[1, 0])).column("n", &[1, 2]))
            .await
    });
    task.await.unwrap().unwrap();
    assert_eq!(shown(&receiver.wait_for_rows(2), "s"), ["b", "a"]);

    sender.clone().close().await.unwrap();
    let late = sender.write_batch(&Batch::new("t").column("n", &[1])).await;
    assert_eq!(late.unwrap_err().kind(), ErrorKind::Closed);
}
