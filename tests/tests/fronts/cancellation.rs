//! Cancelling a future of the async sender does what its docs say.

use std::pin::pin;

use qwp_sender::{AsyncSender, ErrorKind};
use qwp_testkit::Receiver;
use tokio::task::{JoinSet, yield_now};

use crate::tasks::connect;
use crate::*;

/// Runs `future` to its end, or drops it after a few polls.
async fn perhaps<T>(rng: &mut fastrand::Rng, future: impl Future<Output = T>) -> Option<T> {
    if rng.u8(..3) == 0 {
        return Some(future.await);
    }
    let polls = rng.u8(..8);
    let cancel = async {
        for _ in 0..polls {
            yield_now().await;
        }
    };
    tokio::select! {
        biased;
        output = future => Some(output),
        () = cancel => None,
    }
}

/// Returns the steps that the docs say were written, and how many calls were cancelled.
async fn write_and_cancel(sender: AsyncSender, writer: i64) -> (i64, Vec<i64>, usize) {
    let rng = &mut fastrand::Rng::with_seed(writer as u64);
    let (mut written, mut cancelled) = (Vec::new(), 0);
    for first in (0..600).step_by(4) {
        let (mut taken, record) = (Vec::new(), Job { writer, step: first });
        let outcome = match rng.u8(..5) {
            0 => {
                taken.push(first);
                perhaps(rng, sender.write(&record)).await
            }
            1 => {
                taken.push(first);
                let row = sender.table("jobs").column("writer", writer).column("step", first);
                perhaps(rng, row.at_now()).await
            }
            2 | 3 => {
                let steps = (first..first + 4).inspect(|&step| taken.push(step));
                perhaps(rng, sender.write_all(steps.map(|step| Job { writer, step }))).await
            }
            _ => perhaps(rng, async { sender.wait(sender.flush().await?, PATIENCE).await }).await,
        };
        if outcome.transpose().unwrap().is_none() {
            cancelled += 1;
            taken.pop();
        }
        written.append(&mut taken);
    }
    (writer, written, cancelled)
}

#[test]
fn cancelling_at_random_loses_and_doubles_nothing() {
    in_memory_and_on_disk(|store| {
        let server = Receiver::ws();
        let outcomes = run(async {
            let keys = format!("auto_flush_rows=3;auto_flush_interval=1;{TINY_QUEUE}{store}");
            let sender = connect(&server, &keys).await;
            let tasks = (0..6).map(|writer| write_and_cancel(sender.clone(), writer));
            let outcomes = JoinSet::from_iter(tasks).join_all().await;
            sender.close().await.unwrap();
            outcomes
        });
        let rows = server.rows();
        assert!(outcomes.iter().any(|(_, _, cancelled)| *cancelled > 0));
        for (writer, written, _) in outcomes {
            assert_eq!(steps_of(writer, &rows), written);
        }
    });
}

#[test]
fn a_cancelled_close_goes_on_and_another_clone_hears_its_result() {
    let server = withholding();
    run(async {
        let sender = connect(&server, "auto_flush=off;close_flush_timeout_millis=20;").await;
        sender.write(&job(0)).await.unwrap();
        let _ = tokio::time::timeout(Duration::ZERO, pin!(sender.clone().close())).await;
        eventually(|| sender.stats().state == qwp_sender::State::Closed);
        let error = sender.close().await.unwrap_err();
        assert_eq!((error.kind(), error.rows()), (ErrorKind::Timeout, Some(1)));
    });
}
