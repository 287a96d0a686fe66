//! Measures a sender's resident memory, and fails if it is above its bound. Needs Linux.

mod resident;
mod soak;

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::{Parser, Subcommand};
use qwp_benches::sink::{self, Sink};
use qwp_benches::workload::{self, Fluent, POOL};
use qwp_benches::{Child, PATIENCE};
use qwp_sender::{ErrorKind, Sender};

use crate::resident::memory_mib;

const STEADY_ROWS: usize = 50_000_000;
const STEADY_BOUND_MIB: f64 = 16.0;
/// The default of `sf_max_total_bytes`.
const QUEUE_CAP_MIB: f64 = 128.0;

/// Prints the peak memory of a default sender while the server keeps up, and then in an outage.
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
        None => peaks(),
    }
}

fn peaks() -> Result<()> {
    let mut trades = workload::trades(POOL).iter().cycle();
    let sink = Sink::start("ws")?;
    // These only shorten the waits at the end of the outage.
    let keys = "sf_append_deadline_millis=500;close_flush_timeout_millis=0;";
    let before = memory_mib("VmRSS")?;
    let mut sender = Sender::connect(format!("ws::addr={};{keys}", sink.addr))?;

    trades.by_ref().take(STEADY_ROWS).try_for_each(|trade| trade.write(&mut sender))?;
    let receipt = sender.flush()?;
    sender.wait(receipt, PATIENCE)?;
    let steady = memory_mib("VmHWM")?;

    sink.stop()?;
    match trades.take(STEADY_ROWS).try_for_each(|trade| trade.write(&mut sender)) {
        Err(error) if error.kind() == ErrorKind::QueueFull => {}
        outcome => bail!("the outage should fill the queue, but ended with {outcome:?}"),
    }
    let (outage, outage_bound) = (memory_mib("VmHWM")?, QUEUE_CAP_MIB * 1.1);

    println!("| The whole process | Peak MiB | Bound |\n|---|--:|--:|");
    println!("| before it connects | {before:.1} | |");
    println!("| {STEADY_ROWS} trades at full speed | {steady:.1} | {STEADY_BOUND_MIB:.1} |");
    let queued = sender.stats().rows_queued;
    println!("| an outage, {queued} rows queued | {outage:.1} | {outage_bound:.1} |");
    ensure!(steady < STEADY_BOUND_MIB && outage < outage_bound, "a bound was passed");
    Ok(())
}
