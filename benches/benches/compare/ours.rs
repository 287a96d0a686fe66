//! This client, through its public API and as its guide advises.

use std::time::Duration;

use anyhow::Result;
use qwp_benches::workload::{self, Coded, Columns, Fluent};
use qwp_benches::{PATIENCE, Stopwatch, Timing};
use qwp_sender::{Batch, Buffer, Dictionary, Error, Record, Sender, SharedSender, Values};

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

/// Fills a buffer with each batch of the pool before the clock starts, and then appends those.
pub fn filled<R: Record>(batches: Batches<R>) -> Client {
    let fill = |batch: &[R]| {
        let mut buffer = Buffer::new();
        buffer.write_all(batch).expect("valid rows");
        buffer
    };
    let pool = batches.pool.chunks(batches.size).map(fill).collect::<Vec<_>>().leak();
    rows(Batches { pool, size: 1, count: batches.count }, |buffer, sender| sender.append(buffer))
}

/// Sends columns, with one dictionary for each symbol column of the whole pool.
pub fn columns(batches: Batches<Columns>) -> Client {
    let recode = |column: usize| {
        let texts = batches.pool.iter().flat_map(|batch| batch.symbols[column].1.texts());
        let Coded { dictionary, codes, .. } = texts.collect();
        (Dictionary::from_iter(dictionary), codes)
    };
    let symbols: Vec<_> = (0..batches.pool[0].symbols.len()).map(recode).collect();
    let numbered = batches.pool.iter().enumerate().collect::<Vec<_>>().leak();
    let batches = Batches { pool: numbered, size: batches.size, count: batches.count };
    rows(batches, move |&(number, columns), sender| {
        let rows = number * columns.micros.len()..(number + 1) * columns.micros.len();
        let coded = symbols.iter().map(|(dictionary, codes)| (dictionary, &codes[rows.clone()]));
        write_columns(columns, coded, sender)
    })
}

/// Sends columns, and makes each batch's dictionaries while the clock runs.
pub fn new_dictionaries(batches: Batches<Columns>) -> Client {
    rows(batches, |columns, sender| {
        let symbols = columns.symbols.iter().map(|(_, coded)| coded);
        let made: Vec<_> = symbols.clone().map(|it| it.dictionary.iter().collect()).collect();
        write_columns(columns, made.iter().zip(symbols.map(|it| &it.codes[..])), sender)
    })
}

fn write_columns<'a>(
    columns: &'a Columns,
    coded: impl Iterator<Item = (&'a Dictionary, &'a [i32])>,
    sender: &mut Sender,
) -> Result<(), Error> {
    let mut batch = Batch::new(columns.table);
    for ((name, _), (dictionary, codes)) in columns.symbols.iter().zip(coded) {
        batch = batch.symbol(name, dictionary.coded(codes));
    }
    for (name, values) in &columns.doubles {
        batch = batch.column(name, values);
    }
    for (name, values) in &columns.longs {
        batch = batch.column(name, values);
    }
    sender.write_batch(&batch.at(Values::micros(&columns.micros)))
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
