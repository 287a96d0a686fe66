//! A sender, and a testkit that refuses the rows that are marked as bad.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use qwp_benches::PATIENCE;
use qwp_sender::{Builder, ErrorKind, Sender};
use qwp_testkit::{ColumnType, Fault, Kind, Receiver, Row, Scheme, Status, Value, When};

use qwp_benches::proxy;

const DIRTY: &str = "dirty";
const HEALTHY: &str = "healthy";
const MISFIT: i64 = 1 << 20;
pub const HEADING: &str = "\
| Input | Scheme | Good rows set aside | Refusals | Connections | MB sent | Rows a second | Lag, ms |
|---|---|--:|--:|--:|--:|--:|--:|";

#[derive(Clone, Copy)]
pub struct Link {
    pub round_trip: Duration,
    pub has_durable_acks: bool,
    /// Whether a bad row has a value that does not fit its column, which the sender can see.
    pub has_misfits: bool,
}

pub struct Trial {
    server: Receiver,
    sender: Sender,
    has_misfits: bool,
    started: Instant,
    rows: u64,
    good_rows: u64,
    good_rows_set_aside: Arc<AtomicU64>,
    /// The longest that a row of the healthy table has taken to the server, in microseconds.
    lag: Arc<AtomicU64>,
}

impl Trial {
    pub fn start(scheme: Scheme, link: Link) -> Result<Self> {
        let server = Receiver::builder(scheme);
        let server = if link.has_durable_acks { server.durable_acks() } else { server }.start()?;
        let (started, lag) = (Instant::now(), Arc::<AtomicU64>::default());
        let its_lag = lag.clone();
        let bad_row = When::row(move |row| {
            if let Some(&Value::I64(written)) = row.get("written") {
                its_lag.fetch_max(started.elapsed().as_micros() as u64 - written as u64, Relaxed);
            }
            is_bad(row)
        });
        server.always(bad_row, Fault::Refuse(Status::SCHEMA_MISMATCH, "out of range".into()));
        server.create_column(DIRTY, "small", Kind::of(ColumnType::Short));

        let mut conf = server.conf();
        if !link.round_trip.is_zero() {
            let proxy = proxy::start(server.addr(), link.round_trip)?;
            conf = conf.replace(&server.addr().to_string(), &proxy.to_string());
        }
        if link.has_durable_acks {
            conf += "request_durable_ack=on;";
        }
        let good_rows_set_aside = Arc::<AtomicU64>::default();
        let count = good_rows_set_aside.clone();
        let builder =
            Builder::from_conf(&conf)?.auto_flush_rows(1000).on_dead_letter(move |letter| {
                count.fetch_add(
                    letter.rows().iter().filter(|row| !is_bad(row)).count() as u64,
                    Relaxed,
                );
            });
        let sender = builder.connect()?;
        Ok(Self {
            server,
            sender,
            has_misfits: link.has_misfits,
            started,
            rows: 0,
            good_rows: 0,
            good_rows_set_aside,
            lag,
        })
    }

    pub fn write(&mut self, symbol: &str, is_bad: bool) -> Result<()> {
        (self.rows, self.good_rows) = (self.rows + 1, self.good_rows + u64::from(!is_bad));
        let row = self.sender.table(DIRTY).symbol("s", symbol).column("n", self.rows as i64);
        if !self.has_misfits {
            return Ok(row.column("is_bad", is_bad).at_now()?);
        }
        match row.column("small", if is_bad { MISFIT } else { 1 }).at_now() {
            Err(error) if is_bad && error.kind() == ErrorKind::InvalidRow => Ok(()),
            kept => Ok(kept?),
        }
    }

    /// The milliseconds to the ack of a sender's first row, of its first to another table, and of
    /// the next.
    pub fn time_first_rows(mut self) -> Result<[u128; 3]> {
        let mut time = |table| -> Result<u128> {
            let started = Instant::now();
            self.sender.table(table).column("n", 1_i64).at_now()?;
            qwp_benches::deliver(&mut self.sender)?;
            Ok(started.elapsed().as_millis())
        };
        Ok([time(DIRTY)?, time(HEALTHY)?, time(HEALTHY)?])
    }

    pub fn write_healthy(&mut self) -> Result<()> {
        (self.rows, self.good_rows) = (self.rows + 1, self.good_rows + 1);
        let written = self.started.elapsed().as_micros() as i64;
        Ok(self.sender.table(HEALTHY).column("written", written).at_now()?)
    }

    /// Waits for all rows, and gives the cells of a line of the table, from its third on.
    pub fn finish(mut self) -> Result<String> {
        let receipt = self.sender.flush()?;
        match self.sender.wait(receipt, PATIENCE) {
            Err(error) if error.kind() != ErrorKind::SetAside => return Err(error.into()),
            _ => {}
        }
        let rate = self.rows as f64 / self.started.elapsed().as_secs_f64();
        let (stats, set_aside) = (self.sender.stats(), self.good_rows_set_aside.load(Relaxed));
        let stored = self.server.row_count() as u64;
        ensure!(stored + set_aside == self.good_rows, "{stored} of {} rows came", self.good_rows);
        let (refusals, connections) = (stats.failures.data, self.server.connections());
        let megabytes = stats.bytes_sent as f64 / 1e6;
        let lag = match self.lag.load(Relaxed) {
            0 => String::new(),
            micros => (micros / 1000).to_string(),
        };
        Ok(format!("{set_aside} | {refusals} | {connections} | {megabytes:.1} | {rate:.0} | {lag}"))
    }
}

fn is_bad(row: &Row) -> bool {
    row.get("is_bad") == Some(&Value::Bool(true)) || row.get("small") == Some(&Value::I64(MISFIT))
}
