//! A long run against the testkit in another process, which drops the connection now and then.
//!
//! A row's number decides its table and symbol, so the receiver can tell that each one is right.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use qwp_benches::{Child, PATIENCE};
use qwp_sender::{Sender, Timestamp};
use qwp_testkit::{Fault, Receiver, Row, Scheme, Value, When};

use crate::resident::memory_mib;

pub const ROLE: &str = "soak";

const ROWS_A_SECOND: f64 = 100_000.0;
const ROWS_A_STEP: i64 = 1000;
const SAMPLES: u32 = 20;

/// Four tables are in use at a time, and give way to new ones every 5,000 rows.
fn table(number: i64) -> String {
    format!("soak_{}_{}", number / 5000, number % 4)
}

/// Every fifth row has a new symbol.
fn symbol(number: i64) -> String {
    format!("order-{}", number / 5)
}

pub fn run(length: Duration) -> Result<()> {
    let mut receiver = Child::spawn(ROLE)?;
    let mut sender = Sender::connect(receiver.line()?)?;
    let (start, mut rows) = (Instant::now(), 0);

    println!("| Seconds | Rows | Reconnects | Rows queued | Resident MiB | Peak MiB |");
    println!("|--:|--:|--:|--:|--:|--:|");
    for sample in 1..=SAMPLES {
        while start.elapsed() < length * sample / SAMPLES {
            for number in rows..rows + ROWS_A_STEP {
                let time = Timestamp::from_micros(number);
                let (table, symbol) = (table(number), symbol(number));
                sender.table(&table).symbol("order", &symbol).column("number", number).at(time)?;
            }
            rows += ROWS_A_STEP;
            let due = Duration::from_secs_f64(rows as f64 / ROWS_A_SECOND);
            std::thread::sleep(due.saturating_sub(start.elapsed()));
        }
        let (stats, seconds) = (sender.stats(), start.elapsed().as_secs_f64());
        let (now, peak) = (memory_mib("VmRSS")?, memory_mib("VmHWM")?);
        let (reconnects, queued) = (stats.reconnects, stats.rows_queued);
        println!("| {seconds:.0} | {rows} | {reconnects} | {queued} | {now:.1} | {peak:.1} |");
    }
    let receipt = sender.flush()?;
    sender.wait(receipt, PATIENCE)?;
    sender.close()?;

    let verdict = receiver.stop()?;
    println!("\nSent {rows} rows. The receiver has {verdict}.");
    ensure!(verdict.starts_with(&Tally::summary(rows, 0, 0)), "rows were lost or changed");
    Ok(())
}

pub fn serve() -> Result<()> {
    let tally = Arc::new(Mutex::new(Tally::default()));
    let counter = Arc::clone(&tally);
    let count = move |row| counter.lock().expect("no panic").count(&row);
    let receiver = Receiver::builder(Scheme::Ws).on_row(count).start()?;
    receiver.always(When::chance(1000, 1), Fault::Disconnect);
    receiver.always(When::chance(1000, 2), Fault::DisconnectAfterCommit);
    println!("{}", receiver.conf());
    Child::wait_for_stop()?;

    let violations = receiver.violations();
    violations.iter().for_each(|violation| eprintln!("{violation}"));
    let Tally { distinct, wrong, repeats, .. } = *tally.lock().expect("no panic");
    println!("{}, and {repeats} repeats", Tally::summary(distinct, wrong, violations.len()));
    Ok(())
}

#[derive(Default)]
struct Tally {
    seen: Vec<bool>,
    distinct: i64,
    repeats: u64,
    wrong: u64,
}

impl Tally {
    fn count(&mut self, row: &Row) {
        let is_right = |number| {
            row.table == table(number)
                && row.get("order") == Some(&Value::Symbol(symbol(number).into()))
                && row.at == Some(Timestamp::from_micros(number))
        };
        match row.get("number") {
            Some(&Value::I64(number @ 0..)) if is_right(number) => self.mark(number as usize),
            _ => self.wrong += 1,
        }
    }

    fn mark(&mut self, number: usize) {
        self.seen.resize(self.seen.len().max(number + 1), false);
        if std::mem::replace(&mut self.seen[number], true) {
            self.repeats += 1;
        } else {
            self.distinct += 1;
        }
    }

    fn summary(distinct: i64, wrong: u64, violations: usize) -> String {
        format!("{distinct} distinct rows, {wrong} wrong ones, {violations} protocol violations")
    }
}
