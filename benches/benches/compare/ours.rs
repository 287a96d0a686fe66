//! This client, through its public API and as its guide would have it.

use std::time::Duration;

use anyhow::Result;
use qwp_benches::workload::{self, Fluent};
use qwp_benches::{PATIENCE, Stopwatch, Timing};
use qwp_sender::{Error, Record, Sender, SharedSender};

use crate::case::{Batches, Client, Pace, together};

/// Sends each row with `write`.
pub fn rows<R>(
    batches: Batches<R>,
    write: impl Fn(&R, &mut Sender) -> Result<(), Error> + 'static,
) -> Client {
    Box::new(move |conf, pace| {
        let mut sender = Sender::connect(conf)?;
        let mut watch = Stopwatch::start();
        for batch in batches.iter() {
            for row in batch {
                write(row, &mut sender)?;
            }
            match pace {
                Pace::Pipelined => watch.flush(|| sender.flush().map(drop))?,
                Pace::RoundTrip => watch.flush(|| deliver(&mut sender))?,
                Pace::Auto => {}
            }
        }
        deliver(&mut sender)?;
        Ok(watch.stop())
    })
}

/// Each of `threads` threads sends `batches` through one [`SharedSender`].
pub fn threads<R: Record + Sync>(batches: Batches<R>, threads: usize) -> Client {
    Box::new(move |conf, pace| {
        let sender = SharedSender::connect(conf)?;
        let job = || {
            let mut watch = Stopwatch::start();
            for batch in batches.iter() {
                batch.iter().try_for_each(|row| sender.write(row))?;
                if pace != Pace::Auto {
                    watch.flush(|| sender.flush())?;
                }
            }
            sender.wait(sender.flush()?, PATIENCE)?;
            Ok(watch.stop())
        };
        together(vec![job; threads])
    })
}

/// Delivers a row, then does nothing for `time`.
pub fn idle(conf: &str, time: Duration) -> Result<Timing> {
    let mut sender = Sender::connect(conf)?;
    workload::trades(1)[0].write(&mut sender)?;
    deliver(&mut sender)?;
    let watch = Stopwatch::start();
    std::thread::sleep(time);
    Ok(watch.stop())
}

fn deliver(sender: &mut Sender) -> Result<(), Error> {
    let receipt = sender.flush()?;
    sender.wait(receipt, PATIENCE)
}
