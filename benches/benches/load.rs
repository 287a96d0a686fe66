//! Measures `qwp load` on files of trades: its time beside a bare parse, and its memory. Needs Linux.

use std::fs::File;
use std::hint::black_box;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use qwp_benches::Child;
use qwp_benches::sink::{self, Sink};
use qwp_benches::workload::{Trade, trades};
use qwp_sender::{Sender, Timestamp};

const ROUNDS: usize = 5;
const TIMED_ROWS: usize = 3_000_000;
const BOUND_MIB: f64 = 100.0;
const CREATE: &str = "create table loaded (symbol symbol, side symbol, price double, amount double, \
                      timestamp timestamp) timestamp(timestamp) partition by day wal";

#[derive(Parser)]
#[command(bin_name = "cargo bench -p qwp-benches --bench load --")]
struct Options {
    /// Compare with the /imp of this QuestDB instead, through curl. It drops the table `loaded`.
    #[arg(long, value_name = "HOST:PORT")]
    questdb: Option<String>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    match Child::role() {
        Some(role) => return sink::serve(&role),
        None => qwp_benches::leave_if_unoptimized(),
    }
    let (options, tool, sink) = (Options::parse(), build_tool()?, Sink::start("ws")?);
    let (conf, file) = (format!("ws::addr={};", sink.addr), sink.path("trades"));
    write_trades(&file, TIMED_ROWS, false)?;
    if let Some(addr) = options.questdb {
        let conf = format!("http::addr={addr};");
        let ours = || afresh(&conf, || load(&tool, &conf, &file).map(drop));
        return compare("/imp", ours, || afresh(&conf, || import(&addr, &file)));
    }
    let ours = || timed(|| load(&tool, &conf, &file).map(drop));
    compare("a bare parse", ours, || timed(|| parse(&file)))?;

    for (format, is_json) in [("CSV", false), ("JSON lines", true)] {
        for rows in [1_000_000, 10_000_000] {
            write_trades(&file, rows, is_json)?;
            let peak = load(&tool, &conf, &file)?;
            println!("{rows} rows of {format}: {peak:.1} MiB at most");
            ensure!(peak < BOUND_MIB, "that is above {BOUND_MIB} MiB");
        }
    }
    sink.stop().map(drop)
}

fn build_tool() -> Result<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    ensure!(cargo.args(["build", "--quiet", "--release", "--package", "qwp"]).status()?.success());
    Ok(std::env::current_exe()?.ancestors().nth(2).context("no target folder")?.join("qwp"))
}

/// With prices in cents and amounts of eight places, as an exchange writes them.
fn write_trades(path: &Path, rows: usize, is_json: bool) -> Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    if !is_json {
        writeln!(file, "symbol,side,price,amount,timestamp")?;
    }
    for (row, Trade { symbol, side, price, amount, .. }) in
        trades(100_000).iter().cycle().take(rows).enumerate()
    {
        let time = Timestamp::from_micros(1_700_000_000_000_000 + 137 * row as i64);
        if is_json {
            writeln!(
                file,
                r#"{{"symbol":"{symbol}","side":"{side}","price":{price:.2},"amount":{amount:.8},"timestamp":"{time}"}}"#
            )?;
        } else {
            writeln!(file, "{symbol},{side},{price:.2},{amount:.8},{time}")?;
        }
    }
    Ok(file.flush()?)
}

fn compare(
    other: &str,
    ours: impl Fn() -> Result<Duration>,
    theirs: impl Fn() -> Result<Duration>,
) -> Result<()> {
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        rounds.push([ours()?, theirs()?].map(|time| time.as_nanos() as f64 / TIMED_ROWS as f64));
    }
    let ratio = |[ours, theirs]: [f64; 2]| ours / theirs;
    rounds.sort_by(|&one, &other| ratio(one).total_cmp(&ratio(other)));
    let [least, median, most] = [0, ROUNDS / 2, ROUNDS - 1].map(|round| ratio(rounds[round]));
    let [ours, theirs] = rounds[ROUNDS / 2];
    println!(
        "{ours:.0} ns a row, and {other} {theirs:.0}: {median:.2} ({least:.2}–{most:.2}) times as long"
    );
    Ok(())
}

fn timed(work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    work().map(|()| start.elapsed())
}

/// Times `work` on an empty table, until a query sees all the rows.
fn afresh(conf: &str, work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let sender = Sender::connect(conf)?;
    let server = sender.handle();
    server.sql("drop table if exists loaded")?;
    server.sql(CREATE)?;
    timed(|| {
        work()?;
        server.sql("select wait_wal_table('loaded')")?;
        let count = server.sql("select count() from loaded")?;
        ensure!(count == [[Some(TIMED_ROWS.to_string())]], "the table has {count:?} rows");
        Ok(())
    })
}

/// Returns the most memory that the tool was seen to hold, in MiB.
fn load(tool: &Path, conf: &str, file: &Path) -> Result<f64> {
    let mut command = Command::new(tool);
    command.arg("load").arg(file).args(["--table", "loaded", "--to", conf]);
    let (mut process, mut peak) = (command.stdout(Stdio::null()).spawn()?, 0.0);
    loop {
        if let Some(status) = process.try_wait()? {
            ensure!(status.success(), "the tool has failed");
            return Ok(peak / 1024.0);
        }
        let status = std::fs::read_to_string(format!("/proc/{}/status", process.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        peak =
            line.and_then(|line| line.trim_end_matches("kB").trim().parse().ok()).unwrap_or(peak);
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn import(addr: &str, file: &Path) -> Result<()> {
    let (data, url) =
        (format!("data=@{}", file.display()), format!("http://{addr}/imp?name=loaded"));
    ensure!(Command::new("curl").args(["-fsS", "-F", &data, &url]).output()?.status.success());
    Ok(())
}

/// Reads the records with the `csv` crate, and parses their numbers and times.
fn parse(file: &Path) -> Result<()> {
    let (mut reader, mut record) = (csv::Reader::from_path(file)?, csv::StringRecord::new());
    while reader.read_record(&mut record)? {
        black_box((record[2].parse::<f64>()?, record[3].parse::<f64>()?));
        black_box(record[4].parse::<Timestamp>()?);
    }
    Ok(())
}
