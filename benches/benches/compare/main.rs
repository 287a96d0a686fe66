//! Prints this client's speed beside that of questdb-rs, the official one.
//!
//! Both get the same rows and a fresh connection for each run. The clock starts once they are
//! connected and stops at the last ack. Every round runs each side of each case once, so that a
//! machine that changes speed does so for all, and the tables give medians.

mod bare;
mod case;
mod catalog;
mod chart;
mod figures;
mod floor;
mod link;
mod ours;
mod outcome;
mod report;
mod theirs;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use qwp_benches::{Child, sink};

use crate::case::Side;
use crate::link::Link;
use crate::outcome::Outcome;

/// Compares qwp-sender with questdb-rs.
#[derive(Parser)]
#[command(bin_name = "cargo bench -p qwp-benches --bench compare --")]
struct Options {
    /// Run the case of this name, or else those whose names contain it.
    filters: Vec<String>,
    /// How often each side of a case runs.
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Also send this file, which needs a header line and a `timestamp` column.
    #[arg(long, value_name = "PATH")]
    csv: Vec<PathBuf>,
    /// Also compare HTTP against this QuestDB, where the table qwp_bench_0 is made and dropped.
    #[arg(long, value_name = "HOST:PORT")]
    questdb: Option<String>,
    /// Add this run's medians to those in this file, and report on all of them.
    #[arg(long, value_name = "PATH")]
    runs: Option<PathBuf>,
    /// Draw the ratios as an SVG file.
    #[arg(long, value_name = "PATH")]
    chart: Option<PathBuf>,
    /// Run just one side, once, for a profiler.
    #[arg(long, value_name = "SIDE", num_args = 0..=1, require_equals = true, default_missing_value = "ours")]
    once: Option<Side>,
    /// Print the names of the cases.
    #[arg(long)]
    list: bool,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

const IDLE: &str = "idle";

fn main() -> Result<()> {
    if let Some(role) = Child::role() {
        return sink::serve(&role);
    }
    qwp_benches::leave_if_unoptimized();
    let options = Options::parse();
    // Cargo runs a benchmark in its package, but paths are meant from where the command was typed.
    if let (Some(_), Some(folder)) = (std::env::var_os("CARGO"), std::env::var_os("PWD")) {
        std::env::set_current_dir(folder)?;
    }

    let entries = catalog::entries(&options.csv, options.questdb.as_deref())?;
    let names: Vec<_> = entries.iter().map(|entry| entry.name.as_str()).chain([IDLE]).collect();
    let chosen = choose(&names, &options.filters)?;
    if options.list {
        println!("{}", chosen.join("\n"));
        return Ok(());
    }
    let cases = entries.iter().filter(|entry| chosen.contains(&entry.name.as_str()));
    let mut outcomes: Vec<_> = cases.map(Outcome::new).collect();

    if let Some(side) = options.once {
        for Outcome { entry, case, .. } in &outcomes {
            let (timing, _) = case.run(side)?;
            println!("{}: {:.1} ns a row", entry.name, case.nanos_a_row(timing.wall));
        }
        return Ok(());
    }
    let mut figures = options.runs.as_deref().map(figures::load).transpose()?.unwrap_or_default();
    for round in 1..=options.rounds {
        eprintln!("round {round} of {}", options.rounds);
        for outcome in &mut outcomes {
            outcome.run_round().with_context(|| format!("in {}", outcome.entry.name))?;
        }
    }
    for outcome in &outcomes {
        outcome.add_to(figures.entry(outcome.entry.name.clone()).or_default(), &outcomes);
    }
    if let Some(path) = &options.runs {
        figures::save(path, &figures)?;
    }
    report::print(&outcomes, &figures);
    if chosen.contains(&IDLE) {
        let (ours, theirs) = (idle_percent(ours::idle)?, idle_percent(theirs::idle)?);
        println!("Idle, of one core: ours {ours:.3}%, theirs {theirs:.3}%.");
    }
    if let Some(path) = options.chart {
        std::fs::write(&path, chart::draw(&entries, &figures)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

fn choose<'a>(names: &[&'a str], filters: &[String]) -> Result<Vec<&'a str>> {
    let matches = |filter: &String, name: &str| {
        if names.contains(&filter.as_str()) { name == filter } else { name.contains(filter) }
    };
    for filter in filters {
        let is_known = names.iter().any(|name| matches(filter, name));
        ensure!(is_known, "no case matches {filter:?}; --list names them");
    }
    let is_wanted = |name: &&str| filters.is_empty() || filters.iter().any(|f| matches(f, name));
    Ok(names.iter().copied().filter(is_wanted).collect())
}

fn idle_percent(idle: fn(&str, Duration) -> Result<qwp_benches::Timing>) -> Result<f64> {
    let (timing, _) = Link::Ws.serve(0, |conf| idle(conf, Duration::from_secs(3)))?;
    Ok(100.0 * timing.cpu.div_duration_f64(timing.wall))
}
