//! A case's rounds in this run, and their medians.

use anyhow::{Context, Result};
use qwp_benches::Timing;

use crate::case::{Case, FLUSH, Pace, Side};
use crate::catalog::Entry;
use crate::figures::{Measures, quantile};
use crate::floor;
use crate::link::{Link, Run};

/// The quantiles of a flush's time, or at a steady pace of a call's.
const QUANTILES: [(&str, f64); 4] = [("p50", 0.5), ("p99", 0.99), ("p99.95", 0.9995), ("max", 1.0)];

pub struct Outcome<'a> {
    pub entry: &'a Entry,
    pub case: Case,
    rounds: Measures,
}

impl<'a> Outcome<'a> {
    pub fn new(entry: &'a Entry) -> Self {
        Self { entry, case: (entry.make)(), rounds: Measures::default() }
    }

    pub fn run_round(&mut self) -> Result<()> {
        let ours = self.case.run(Side::Ours).context("ours")?;
        self.note_run("ours", &ours);
        let theirs = self.case.run(Side::Theirs).context("theirs")?;
        self.note_run("theirs", &theirs);
        // The machine's speed changes between rounds, so times compare only within one.
        self.rounds.add("ratio", Some(theirs.0.wall.div_duration_f64(ours.0.wall)));
        if self.case.pace == Pace::Steady {
            return Ok(());
        }
        if let Some(received) = ours.1 {
            self.note_run("floor", &(floor::run(&self.case, received).context("the floor")?, None));
        }
        if let Some(bare) = &self.case.bare {
            self.note_run("bare", &(bare(), None));
        }
        // At any other size, auto-flush would not do the same work.
        if self.case.flush == FLUSH {
            self.note_run("auto", &self.case.run(Side::Auto).context("ours with auto-flush")?);
        }
        Ok(())
    }

    /// Adds its medians, and its time over that of its base, as those of one more run.
    pub fn add_to(&self, runs: &mut Measures, all: &[Self]) {
        self.rounds.names().for_each(|measure| runs.add(measure, self.rounds.median(measure)));
        let ours = self.rounds.median("ours");
        let base = all.iter().find(|it| Some(&it.entry.name) == self.entry.base.as_ref());
        let base = base.and_then(|base| base.rounds.median("ours"));
        runs.add("growth", base.zip(ours).map(|(base, ours)| ours / base));
    }

    fn note_run(&mut self, side: &str, (Timing { wall, cpu, flushes }, received): &Run) {
        let rows = self.case.rows as f64;
        self.rounds.add(side, Some(self.case.nanos_a_row(*wall)));
        self.rounds.add(&format!("{side} cpu"), Some(self.case.nanos_a_row(*cpu)));
        for (name, share) in QUANTILES {
            let micros = flushes.iter().map(|flush| flush.as_secs_f64() * 1e6);
            self.rounds.add(&format!("{side} {name}"), quantile(micros, share));
        }
        if let Some(received) = received {
            // Only the sink for datagrams counts rows.
            let arrived = if let Link::Udp = self.case.link { received.rows as f64 } else { rows };
            self.rounds.add(&format!("{side} bytes"), Some(received.bytes as f64 / arrived));
            self.rounds.add(&format!("{side} lost"), Some(100.0 - 100.0 * arrived / rows));
        }
    }
}
