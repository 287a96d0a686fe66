//! Measures what rows that the server refuses cost the others.

mod trial;

use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Parser;
use qwp_testkit::Scheme;

use crate::trial::{Link, Trial};

const NEAR: Link = Link { round_trip: Duration::ZERO, has_durable_acks: false, has_misfits: false };
const FAR: Link = Link { round_trip: Duration::from_millis(50), ..NEAR };
const DURABLE: Link = Link { has_durable_acks: true, ..NEAR };
const KNOWN: Link = Link { has_misfits: true, ..NEAR };

type Input = fn(&mut Trial) -> Result<()>;

const CASES: [(&str, Link, Input); 18] = [
    ("misfits: none in 100,000", KNOWN, |it| write(it, 100_000, |_| false)),
    ("misfits: 10% of 100,000", KNOWN, |it| write(it, 100_000, |n| among(10, n))),
    ("misfits: all of 100,000", KNOWN, |it| write(it, 100_000, |_| true)),
    ("50 ms, misfits: none in 100,000", Link { has_misfits: true, ..FAR }, |it| {
        write(it, 100_000, |_| false)
    }),
    ("50 ms, misfits: 10% of 100,000", Link { has_misfits: true, ..FAR }, |it| {
        write(it, 100_000, |n| among(10, n))
    }),
    ("1 bad row in 100,000", NEAR, |it| write(it, 100_000, |n| n == 61_700)),
    ("10 in 100,000", NEAR, |it| write(it, 100_000, |n| n % 10_000 == 5000)),
    ("10 in 100,000, durable acks", DURABLE, |it| write(it, 100_000, |n| n % 10_000 == 5000)),
    ("1% of 100,000", NEAR, |it| write(it, 100_000, |n| among(1, n))),
    ("10% of 100,000", NEAR, |it| write(it, 100_000, |n| among(10, n))),
    ("50% of 10,000", NEAR, |it| write(it, 10_000, |n| among(50, n))),
    ("all of 10,000", NEAR, |it| write(it, 10_000, |_| true)),
    ("2,000 bad, then 998,000 good", NEAR, |it| write(it, 1_000_000, |n| n < 2000)),
    ("200,000 symbols, then 22 in 20,000", NEAR, |it| {
        (0..200_000).try_for_each(|n| it.write(&format!("sensor-{n}"), false))?;
        write(it, 20_000, |n| n % 900 == 450)
    }),
    ("50 ms: 1% of 20,000", FAR, |it| write(it, 20_000, |n| among(1, n))),
    ("50 ms: beside 10 bad rows a second", FAR, |it| stream(it, 100, 10)),
    ("50 ms: beside 100 bad rows a second", FAR, |it| stream(it, 1000, 10)),
    ("50 ms, misfits: beside a table that takes none", Link { has_misfits: true, ..FAR }, |it| {
        stream(it, 1000, 100)
    }),
];

/// Sends dirty data to the testkit, at 1,000 rows a flush, and prints a table.
#[derive(Parser)]
#[command(bin_name = "cargo bench -p qwp-benches --bench dirty --")]
struct Options {
    /// Runs only the cases whose names hold this text.
    filter: Option<String>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    qwp_benches::leave_if_unoptimized();
    let filter = Options::parse().filter.unwrap_or_default();
    println!("{}", trial::HEADING);
    for (name, link, input) in CASES.into_iter().filter(|(name, ..)| name.contains(&filter)) {
        let schemes = [("ws", Scheme::Ws), ("http", Scheme::Http)];
        for (label, scheme) in schemes.into_iter().take(if link.has_durable_acks { 1 } else { 2 }) {
            let mut trial = Trial::start(scheme, link)?;
            input(&mut trial)?;
            println!("| {name} | {label} | {} |", trial.finish()?);
        }
    }
    for scheme in [Scheme::Ws, Scheme::Http].into_iter().filter(|_| "first row".contains(&filter)) {
        let [first, second_table, known] = Trial::start(scheme, FAR)?.time_first_rows()?;
        println!(
            "{scheme:?}, 50 ms: the first row takes {first} ms to its ack, the first to a second \
             table {second_table} ms, and the next {known} ms."
        );
    }
    Ok(())
}

/// Whether row `n` is among a random `percent` in a hundred.
fn among(percent: u32, n: u64) -> bool {
    fastrand::Rng::with_seed(n).u32(..100) < percent
}

fn write(trial: &mut Trial, rows: u64, is_bad: impl Fn(u64) -> bool) -> Result<()> {
    (0..rows).try_for_each(|n| trial.write("sensor-0", is_bad(n)))
}

/// For five seconds, writes 10,000 rows a second to the healthy table, and `rate` to the dirty one.
fn stream(trial: &mut Trial, rate: u64, percent_bad: u32) -> Result<()> {
    let started = Instant::now();
    for n in 0..50_000 {
        let due = started + Duration::from_micros(100 * n);
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        trial.write_healthy()?;
        if n % (10_000 / rate) == 0 {
            trial.write("sensor-0", among(percent_bad, n))?;
        }
    }
    Ok(())
}
