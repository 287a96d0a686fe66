//! Medians of the runs, as Markdown tables.

use std::time::Duration;

use qwp_benches::Timing;
use qwp_benches::sink::Received;

use crate::case::Case;
use crate::catalog::Entry;
use crate::link::{Link, Run};

/// A case with its runs so far.
pub struct Outcome<'a> {
    pub entry: &'a Entry,
    pub case: Case,
    pub ours: Vec<Run>,
    pub theirs: Vec<Run>,
    pub auto: Vec<Run>,
    pub floor: Vec<Run>,
}

impl<'a> Outcome<'a> {
    pub fn new(entry: &'a Entry) -> Self {
        let [ours, theirs, auto, floor] = Default::default();
        Self { entry, case: (entry.make)(), ours, theirs, auto, floor }
    }

    /// How many times as fast as questdb-rs we were.
    pub fn ratio(&self) -> Option<f64> {
        Some(self.wall(&self.theirs)? / self.wall(&self.ours)?)
    }

    fn wall(&self, runs: &[Run]) -> Option<f64> {
        self.nanos(runs, |timing| timing.wall)
    }

    fn nanos(&self, runs: &[Run], time: fn(&Timing) -> Duration) -> Option<f64> {
        quantile(runs.iter().map(|(timing, _)| self.case.nanos_a_row(time(timing))), 0.5)
    }

    fn bytes(&self, runs: &[Run]) -> Option<f64> {
        let rows = |received: Received| match self.case.link {
            Link::Udp => received.rows as f64,
            _ => self.case.rows as f64,
        };
        quantile(runs.iter().filter_map(|run| run.1).map(|got| got.bytes as f64 / rows(got)), 0.5)
    }

    /// The share of all runs' rows that were in datagrams which the sink did not get.
    fn lost_percent(&self, runs: &[Run]) -> f64 {
        let arrived: u64 = runs.iter().filter_map(|run| run.1).map(|got| got.rows).sum();
        100.0 - 100.0 * arrived as f64 / (self.case.rows * runs.len()) as f64
    }

    fn note(&self, all: &[Outcome]) -> Option<String> {
        if let Link::Udp = self.case.link {
            let (ours, theirs) = (self.lost_percent(&self.ours), self.lost_percent(&self.theirs));
            return Some(format!("rows in lost datagrams: ours {ours:.2}%, theirs {theirs:.2}%"));
        }
        let base = all.iter().find(|other| Some(&other.entry.name) == self.entry.base.as_ref())?;
        let growth = self.wall(&self.ours)? / base.wall(&base.ours)?;
        Some(format!("our row takes {growth:.2}× that of {}", base.entry.name))
    }

    fn speed_cells(&self, all: &[Outcome]) -> Vec<String> {
        let rounds = self.ours.iter().zip(&self.theirs);
        let ratios = rounds.map(|(ours, theirs)| theirs.0.wall.div_duration_f64(ours.0.wall));
        let [least, most] = [0.0, 1.0].map(|share| number(quantile(ratios.clone(), share)));
        let target = self.entry.target.map(|target| {
            format!("{target}×{}", if self.ratio() < Some(target) { " missed" } else { "" })
        });
        let auto = self.wall(&self.auto).zip(self.wall(&self.ours)).map(|(auto, ours)| {
            format!("{} ({:+.0}%)", number(Some(auto)), 100.0 * (auto / ours - 1.0))
        });
        vec![
            number(self.wall(&self.ours)),
            number(self.wall(&self.theirs)),
            format!("**{:.2}×**", self.ratio().unwrap_or(f64::NAN)),
            format!("{least}–{most}"),
            target.unwrap_or_default(),
            auto.unwrap_or_default(),
            number(self.wall(&self.floor)),
            self.note(all).unwrap_or_default(),
        ]
    }

    fn cost_cells(&self) -> Vec<String> {
        let sides = [&self.ours, &self.theirs];
        let cpu = sides.map(|runs| number(self.nanos(runs, |timing| timing.cpu)));
        let bytes = sides.map(|runs| number(self.bytes(runs)));
        let flushes = sides.map(|runs| {
            let all = runs.iter().flat_map(|(timing, _)| &timing.flushes);
            let micros = all.map(|flush| flush.as_secs_f64() * 1e6);
            [0.5, 0.99, 0.999].map(|share| number(quantile(micros.clone(), share))).join(" / ")
        });
        [cpu, bytes, flushes].concat()
    }
}

pub fn print(outcomes: &[Outcome]) {
    println!("Wall time in ns a row, to the last ack. Theirs is questdb-rs.\n");
    let heads = ["Ours", "Theirs", "Ratio", "By round", "Target", "Auto-flush", "Floor", "Note"];
    print_table(&heads, outcomes, |outcome| outcome.speed_cells(outcomes));

    println!("CPU time in ns a row, bytes a row, and a flush's p50 / p99 / p99.9 in µs.\n");
    let heads = ["Our CPU", "Their CPU", "Our bytes", "Their bytes", "Our flush", "Their flush"];
    print_table(&heads, outcomes, Outcome::cost_cells);
}

fn print_table<'a>(
    heads: &[&str],
    outcomes: &[Outcome<'a>],
    cells: impl Fn(&Outcome<'a>) -> Vec<String>,
) {
    let heads: Vec<_> = ["Case"].iter().chain(heads).map(|head| head.to_string()).collect();
    let row = |outcome: &Outcome<'a>| [vec![outcome.entry.name.clone()], cells(outcome)].concat();
    let mut rows: Vec<_> = [heads.clone()].into_iter().chain(outcomes.iter().map(row)).collect();
    rows.insert(1, vec![String::new(); heads.len()]);

    for (column, head) in heads.iter().enumerate() {
        let width = rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let is_text = head == "Case" || head == "Note";
        rows[1][column] = "-".repeat(width - 1) + if is_text { "-" } else { ":" };
        for cell in rows.iter_mut().map(|row| &mut row[column]) {
            *cell = if is_text { format!("{cell:<width$}") } else { format!("{cell:>width$}") };
        }
    }
    rows.iter().for_each(|row| println!("| {} |", row.join(" | ")));
    println!();
}

fn quantile(values: impl Iterator<Item = f64>, share: f64) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    let rank = (values.len() as f64 * share).ceil() as usize;
    values.get(rank.saturating_sub(1)).copied()
}

fn number(value: Option<f64>) -> String {
    value.map(|value| format!("{value:.*}", usize::from(value < 100.0))).unwrap_or_default()
}
