//! Wall time, processor time and the length of each flush.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

/// Times one run.
pub struct Stopwatch {
    flushes: Vec<Duration>,
    count: usize,
    cpu: Duration,
    wall: Instant,
}

/// What one run took.
pub struct Timing {
    /// From start to stop.
    pub wall: Duration,
    /// Processor time of all threads of this process, in the kernel too.
    pub cpu: Duration,
    /// Each flush.
    pub flushes: Vec<Duration>,
}

impl Stopwatch {
    /// Starts it.
    pub fn start() -> Self {
        Self::with_room(0)
    }

    /// Starts it, with memory for `count` flushes that is already paged in.
    pub fn with_room(count: usize) -> Self {
        let mut flushes = vec![Duration::MAX; count];
        flushes.clear();
        Self { flushes, count: 0, cpu: cpu_time(), wall: Instant::now() }
    }

    /// Runs `flush`, and notes how long it took.
    pub fn flush<T>(&mut self, flush: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let outcome = flush();
        self.flushes.push(start.elapsed());
        outcome
    }

    /// Like [`Self::flush`], but of a long run of flushes it times only some. To read the clock twice
    /// takes as long as two rows, which no program spends.
    pub fn sample_flush<T>(&mut self, flush: impl FnOnce() -> T) -> T {
        const ALL_UNTIL: usize = 2000;
        /// A prime, so that it meets no period of either client.
        const ONE_IN: usize = 17;
        self.count += 1;
        if self.count <= ALL_UNTIL || self.count.is_multiple_of(ONE_IN) {
            self.flush(flush)
        } else {
            flush()
        }
    }

    /// Takes over the flushes that another thread timed.
    pub fn merge(&mut self, other: Timing) {
        self.flushes.extend(other.flushes);
    }

    /// Stops it.
    pub fn stop(self) -> Timing {
        Timing { wall: self.wall.elapsed(), cpu: cpu_time() - self.cpu, flushes: self.flushes }
    }
}

fn cpu_time() -> Duration {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
