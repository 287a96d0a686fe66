//! A case: rows, a link, and a way for each client to send the one over the other.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use qwp_benches::{Stopwatch, Timing};

use crate::link::{Link, Run};

/// Rows in a flush, for most cases and for default auto-flush.
pub const FLUSH: usize = 1000;

/// Rows a second, where single calls are timed.
pub const RATE: u32 = 500_000;

/// Who sends.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Side {
    /// This client, with explicit flushes.
    Ours,
    /// This client, with its default auto-flush.
    Auto,
    /// questdb-rs.
    Theirs,
}

/// When a client flushes and waits.
#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    /// Flush each batch, and wait once at the end.
    Pipelined,
    /// Flush each batch, and wait for its ack.
    RoundTrip,
    /// Leave flushing to the client, and wait once at the end.
    Auto,
    /// Like `Auto`, at [`RATE`] rows a second, and time each call.
    Steady,
}

/// The batches of a run: a pool of rows, cut up and repeated.
pub struct Batches<R: 'static> {
    pub pool: &'static [R],
    pub size: usize,
    pub count: usize,
}

impl<R> Batches<R> {
    pub fn iter(&self) -> impl Iterator<Item = &'static [R]> + use<R> {
        self.pool.chunks(self.size).cycle().take(self.count)
    }

    pub fn len(&self) -> usize {
        self.iter().map(<[R]>::len).sum()
    }
}

impl<R> Clone for Batches<R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R> Copy for Batches<R> {}

/// One run of a client, given its connect string.
pub type Client = Box<dyn Fn(&str, Pace) -> Result<Timing>>;

pub struct Case {
    pub rows: usize,
    /// Rows in a flush.
    pub flush: usize,
    pub link: Link,
    pub pace: Pace,
    pub ours: Client,
    pub theirs: Client,
    /// The same rows with no client at all.
    pub bare: Option<Box<dyn Fn() -> Timing>>,
}

impl Case {
    /// A pipelined case over WebSocket.
    pub fn new(rows: usize, flush: usize, ours: Client, theirs: Client) -> Self {
        Self { rows, flush, link: Link::Ws, pace: Pace::Pipelined, ours, theirs, bare: None }
    }

    pub fn over(self, link: Link) -> Self {
        Self { link, ..self }
    }

    pub fn run(&self, side: Side) -> Result<Run> {
        self.link.serve(self.rows, |conf| match side {
            Side::Ours if self.pace == Pace::Steady => (self.ours)(conf, self.pace),
            Side::Ours => (self.ours)(&format!("{conf}auto_flush=off;"), self.pace),
            Side::Auto => (self.ours)(conf, Pace::Auto),
            Side::Theirs => (self.theirs)(conf, self.pace),
        })
    }

    pub fn nanos_a_row(&self, time: Duration) -> f64 {
        time.as_nanos() as f64 / self.rows as f64
    }
}

/// Runs each job on a thread of its own, and times them as one.
pub fn together(jobs: Vec<impl FnOnce() -> Result<Timing> + Send>) -> Result<Timing> {
    thread::scope(|scope| {
        let mut watch = Stopwatch::start();
        let threads: Vec<_> = jobs.into_iter().map(|job| scope.spawn(job)).collect();
        for thread in threads {
            watch.merge(thread.join().expect("a writer panicked")?);
        }
        Ok(watch.stop())
    })
}

/// Calls `write` for each row when its time has come, and times each call as a flush.
pub fn steadily<R, E>(
    batches: Batches<R>,
    mut write: impl FnMut(usize, &R) -> Result<(), E>,
) -> Result<Timing, E> {
    let (mut watch, start) = (Stopwatch::with_room(batches.len()), Instant::now());
    for (index, row) in batches.iter().flatten().enumerate() {
        let due = start + Duration::from_secs(1) / RATE * index as u32;
        while Instant::now() < due {}
        watch.flush(|| write(index, row))?;
    }
    Ok(watch.stop())
}
