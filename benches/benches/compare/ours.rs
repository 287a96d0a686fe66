//! This client, through its public API and as its guide advises.

use std::os::unix::fs::FileExt;
use std::time::Duration;

use anyhow::Result;
use qwp_benches::workload::{self, Coded, Columns, Event, Fluent, Trade};
use qwp_benches::{PATIENCE, Stopwatch, Timing, deliver};
use qwp_sender::{
    AsyncSender, Batch, Buffer, Dictionary, Error, Fields, Record, RowSink, Sender, SharedSender,
    Values,
};
use tempfile::tempfile;

use crate::case::{Batches, Client, Pace, steadily, together};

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
                Pace::Pipelined => watch.sample_flush(|| sender.flush().map(drop))?,
                Pace::RoundTrip => watch.flush(|| deliver(&mut sender))?,
                Pace::Auto | Pace::Steady => {}
            }
        }
        deliver(&mut sender)?;
        Ok(watch.stop())
    })
}

/// A sender without its spool, and beside each flush one write of about its bytes, to two files in
/// turn. A spool that adds a write to today's flush cannot be faster.
pub fn rows_beside_writes(batches: Batches<Trade>) -> Client {
    const SEGMENT: u64 = 4 << 20;
    const TRADE: usize = 30;
    Box::new(move |conf, _| {
        let mut sender = Sender::connect(conf.split("sf_dir").next().unwrap_or(conf))?;
        let (files, bytes) = ([tempfile()?, tempfile()?], vec![1; batches.size * TRADE]);
        let mut watch = Stopwatch::start();
        for (batch, at) in batches.iter().zip((0..).step_by(bytes.len())) {
            batch.iter().try_for_each(|trade| trade.write(&mut sender))?;
            watch.sample_flush(|| {
                sender.flush()?;
                anyhow::Ok(files[(at / SEGMENT % 2) as usize].write_all_at(&bytes, at % SEGMENT)?)
            })?;
        }
        deliver(&mut sender)?;
        Ok(watch.stop())
    })
}

/// Times each call, with the default auto-flush.
pub fn calls(batches: Batches<Trade>) -> Client {
    Box::new(move |conf, _| {
        let mut sender = Sender::connect(conf)?;
        let timing = steadily(batches, |_, trade| trade.write(&mut sender))?;
        deliver(&mut sender)?;
        Ok(timing)
    })
}

/// Times each call on a shared sender, while another thread writes `large` five times a second.
pub fn calls_beside(batches: Batches<Trade>, large: Columns) -> Client {
    Box::new(move |conf, _| {
        let sender = SharedSender::connect(conf)?;
        let symbols = large.symbols.iter().map(|(_, coded)| coded);
        let made =
            Vec::from_iter(symbols.clone().map(|coded| Dictionary::from_iter(&coded.dictionary)));
        let coded = || made.iter().zip(symbols.clone().map(|coded| &coded.codes[..]));
        let timing = std::thread::scope(|scope| {
            let timed = scope.spawn(|| steadily(batches, |_, trade| sender.write(trade)));
            while !timed.is_finished() {
                write_columns(&large, coded(), &mut &sender)?;
                std::thread::sleep(Duration::from_millis(200));
            }
            timed.join().expect("the writer panicked")
        })?;
        sender.close()?;
        Ok(timing)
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
    sender: &mut impl RowSink,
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

/// A trade as a fluent row, on either of the senders that are shared.
macro_rules! fluent {
    ($sender:expr, $trade:expr) => {
        $sender
            .table("trades")
            .symbol("symbol", $trade.symbol)
            .symbol("side", $trade.side)
            .column("price", $trade.price)
            .column("amount", $trade.amount)
            .at($trade.time)
    };
}

/// Each of `threads` threads sends `batches` through one [`SharedSender`].
pub fn threads(batches: Batches<Trade>, threads: usize) -> Client {
    on_threads(batches, threads, |sender, trade| fluent!(sender, trade))
}

pub fn threads_of_records(batches: Batches<Trade>, threads: usize) -> Client {
    on_threads(batches, threads, |sender, trade| sender.write(trade))
}

pub fn threads_of_groups(batches: Batches<Event>, threads: usize) -> Client {
    on_threads(batches, threads, |sender, event| {
        let mut group = sender.group();
        group.write(&event.order.in_table("orders"))?;
        event.fills.iter().try_for_each(|fill| group.write(&fill.in_table("fills")))?;
        group.commit().map(drop)
    })
}

fn on_threads<R: Sync>(
    batches: Batches<R>,
    threads: usize,
    write: impl Fn(&SharedSender, &R) -> Result<(), Error> + Sync + 'static,
) -> Client {
    Box::new(move |conf, pace| {
        let sender = SharedSender::connect(conf)?;
        let job = || {
            let mut watch = Stopwatch::start();
            for batch in batches.iter() {
                batch.iter().try_for_each(|row| write(&sender, row))?;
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

/// Each of `tasks` tasks sends `batches` through one [`AsyncSender`], with a worker for each core.
pub fn tasks(batches: Batches<Trade>, tasks: usize) -> Client {
    of_tasks::<false>(batches, tasks)
}

pub fn tasks_of_records(batches: Batches<Trade>, tasks: usize) -> Client {
    of_tasks::<true>(batches, tasks)
}

fn of_tasks<const RECORDS: bool>(batches: Batches<Trade>, tasks: usize) -> Client {
    let task = move |sender: AsyncSender, pace| async move {
        for batch in batches.iter() {
            for trade in batch {
                if RECORDS { sender.write(trade).await? } else { fluent!(sender, trade).await? }
            }
            if pace != Pace::Auto {
                sender.flush().await?;
            }
        }
        sender.wait(sender.flush().await?, PATIENCE).await
    };
    on_tasks(tasks, task)
}

/// Each of `tasks` tasks stores the rows of `batches`, one at a time.
pub fn stores(batches: Batches<Trade>, tasks: usize) -> Client {
    on_tasks(tasks, move |sender, _| async move {
        for batch in batches.iter() {
            sender.store(&batch[0], PATIENCE).await?;
        }
        Ok(())
    })
}

fn on_tasks<F: Future<Output = Result<(), Error>> + Send + 'static>(
    tasks: usize,
    task: impl Fn(AsyncSender, Pace) -> F + 'static,
) -> Client {
    Box::new(move |conf, pace| {
        tokio::runtime::Runtime::new()?.block_on(async {
            let sender = AsyncSender::connect(conf).await?;
            let watch = Stopwatch::start();
            let all =
                tokio::task::JoinSet::from_iter((0..tasks).map(|_| task(sender.clone(), pace)));
            all.join_all().await.into_iter().collect::<Result<(), _>>()?;
            let timing = watch.stop();
            sender.close().await?;
            Ok(timing)
        })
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
