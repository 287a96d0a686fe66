//! Measures a sender's resident memory, and fails if it is above its bound. Needs Linux.

mod resident;
mod soak;

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use clap::{Parser, Subcommand};
use qwp_benches::sink::{self, Sink};
use qwp_benches::workload::{self, Fluent};
use qwp_benches::{Child, deliver};
use qwp_sender::{ErrorKind, Sender};

use crate::resident::memory_mib;

/// Rows a second, which is more than a server takes, and for how many seconds.
const STEADY_RATE: usize = 5_000_000;
const STEADY_SECONDS: usize = 10;
const STEADY_BOUND_MIB: f64 = 10.0;
const FULL_SPEED_ROWS: usize = 50_000_000;
const FULL_SPEED_BOUND_MIB: f64 = 16.0;
/// The default of `sf_max_total_bytes`.
const QUEUE_CAP_MIB: f64 = 128.0;
/// A full dictionary of short symbols, and the tables that find them.
const DICTIONARY_MIB: f64 = 32.0;

/// Prints the memory of a default sender while the server keeps up, in an outage, and after that.
#[derive(Parser)]
#[command(bin_name = "cargo bench -p qwp-benches --bench memory --")]
struct Options {
    #[command(subcommand)]
    command: Option<Command>,
    /// Cargo passes this.
    #[arg(long, hide = true, global = true)]
    bench: bool,
}

#[derive(Subcommand)]
enum Command {
    /// The same, with a new symbol in each row.
    NewSymbols,
    /// Streams numbered rows through drops, new symbols and table churn, and checks each one.
    Soak {
        /// For how long.
        #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u32).range(1..))]
        seconds: u32,
    },
}

fn main() -> Result<()> {
    match Child::role().as_deref() {
        Some(soak::ROLE) => return soak::serve(),
        Some(role) => return sink::serve(role),
        None => qwp_benches::leave_if_unoptimized(),
    }
    match Options::parse().command {
        Some(Command::Soak { seconds }) => soak::run(Duration::from_secs(seconds.into())),
        Some(Command::NewSymbols) => peaks(true),
        None => peaks(false),
    }
}

fn peaks(has_new_symbols: bool) -> Result<()> {
    let mut trades = workload::trades(1000).iter().cycle().zip(0_u64..);
    let mut write = |sender: &mut Sender| {
        let (trade, number) = trades.next().expect("a cycle");
        match has_new_symbols {
            true => {
                sender.table("orders").symbol("id", format!("order-{number:08}")).at(trade.time)
            }
            false => trade.write(sender),
        }
    };
    let sink = Sink::start("ws")?;
    let before = memory_mib("VmRSS")?;
    // This only shortens the wait at the end of the outage.
    let mut sender =
        Sender::connect(format!("ws::addr={};sf_append_deadline_millis=500;", sink.addr))?;

    let (start, flush_period) = (Instant::now(), Duration::from_secs(1000) / STEADY_RATE as u32);
    for flush in 0..STEADY_RATE * STEADY_SECONDS / 1000 {
        let due = start + flush_period * flush as u32;
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        (0..1000).try_for_each(|_| write(&mut sender))?;
    }
    deliver(&mut sender)?;
    let steady = memory_mib("VmHWM")?;

    let (mut longest_queue, mut samples) = (0, Vec::new());
    for flush in 0..FULL_SPEED_ROWS / 1000 {
        if flush % 500 == 499 {
            samples.push(memory_mib("VmRSS")?);
        }
        (0..1000).try_for_each(|_| write(&mut sender))?;
        longest_queue = longest_queue.max(sender.stats().bytes_queued);
    }
    deliver(&mut sender)?;
    let fastest = memory_mib("VmHWM")?;

    sink.set_frozen(true)?;
    let filled = (0..FULL_SPEED_ROWS).try_for_each(|_| write(&mut sender));
    let (outage, queued) = (memory_mib("VmHWM"), sender.stats().rows_queued);
    sink.set_frozen(false)?;
    match filled {
        Err(error) if error.kind() == ErrorKind::QueueFull => {}
        outcome => bail!("the outage should fill the queue, but ended with {outcome:?}"),
    }
    let outage = outage?;

    deliver(&mut sender)?;
    let drained = memory_mib("VmRSS")?;
    std::thread::sleep(Duration::from_secs(2));
    let idle = memory_mib("VmRSS")?;

    let dictionary = if has_new_symbols { DICTIONARY_MIB } else { 0.0 };
    let [steady_bound, bound, outage_bound] =
        [STEADY_BOUND_MIB, FULL_SPEED_BOUND_MIB, QUEUE_CAP_MIB * 1.1].map(|mib| mib + dictionary);
    println!("| The whole process | Resident MiB | Bound |\n|---|--:|--:|");
    println!("| before it connects | {before:.1} | |");
    println!("| {STEADY_RATE} rows a second, at most | {steady:.1} | {steady_bound:.1} |");
    samples.sort_by(f64::total_cmp);
    println!(
        "| {FULL_SPEED_ROWS} rows at full speed, median | {:.1} | |",
        samples[samples.len() / 2]
    );
    println!("| at most | {fastest:.1} | {bound:.1} |");
    println!("| of that, in the queue | {:.1} | |", longest_queue as f64 / f64::from(1 << 20));
    println!("| an outage, {queued} rows queued | {outage:.1} | {outage_bound:.1} |");
    println!("| once that has drained | {drained:.1} | |");
    println!("| idle, 2 s later | {idle:.1} | {bound:.1} |");
    let holds = steady < steady_bound && fastest.max(idle) < bound && outage < outage_bound;
    ensure!(holds, "a bound was passed");
    Ok(())
}
