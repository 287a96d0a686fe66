//! What applications commonly send: trades, host metrics and logs.

use fastrand::Rng;
use qwp_sender::{Error, Record, Sender, Timestamp};

use super::pool::{Fluent, POOL, generate, mixed, numbered, pick};

/// A narrow row of market data.
#[derive(Clone, Copy, Record, serde::Serialize)]
#[qwp(table = "trades")]
pub struct Trade {
    #[qwp(symbol)]
    pub symbol: &'static str,
    #[qwp(symbol)]
    pub side: &'static str,
    pub price: f64,
    pub amount: f64,
    #[qwp(at)]
    pub time: Timestamp,
}

/// `len` trades in 200 instruments, with names of 3 to 20 bytes.
pub fn trades(len: usize) -> &'static [Trade] {
    let symbols = mixed(200, 3..=20);
    generate(len, |_, rng, time| Trade::new(pick(rng, &symbols), rng, time))
}

impl Trade {
    pub(super) fn new(symbol: &'static str, rng: &mut Rng, time: Timestamp) -> Self {
        let side = pick(rng, &["buy", "sell"]);
        Self { symbol, side, price: 25_000.0 + rng.f64() * 1000.0, amount: rng.f64(), time }
    }
}

impl Fluent for Trade {
    fn write(&self, sender: &mut Sender) -> Result<(), Error> {
        sender
            .table("trades")
            .symbol("symbol", self.symbol)
            .symbol("side", self.side)
            .column("price", self.price)
            .column("amount", self.amount)
            .at(self.time)
    }
}

/// A trade for a table that is chosen at run time.
pub struct Routed {
    pub table: &'static str,
    pub trade: Trade,
}

/// `len` trades that go to `tables` tables in turn, the first of them named `qwp_bench_0…`.
pub fn routed(len: usize, tables: usize) -> &'static [Routed] {
    let (tables, trades) = (numbered("qwp_bench_", tables), trades(len));
    generate(len, |index, _, _| Routed {
        table: tables[index % tables.len()],
        trade: trades[index],
    })
}

impl Fluent for Routed {
    fn write(&self, sender: &mut Sender) -> Result<(), Error> {
        sender
            .table(self.table)
            .symbol("symbol", self.trade.symbol)
            .symbol("side", self.trade.side)
            .column("price", self.trade.price)
            .column("amount", self.trade.amount)
            .at(self.trade.time)
    }
}

/// A wide row of host metrics, with the columns of the Time Series Benchmark Suite.
#[derive(Record)]
#[qwp(table = "cpu")]
pub struct Cpu {
    #[qwp(symbol)]
    pub hostname: &'static str,
    #[qwp(symbol)]
    pub region: &'static str,
    #[qwp(symbol)]
    pub datacenter: &'static str,
    #[qwp(symbol)]
    pub rack: &'static str,
    #[qwp(symbol)]
    pub os: &'static str,
    #[qwp(symbol)]
    pub arch: &'static str,
    #[qwp(symbol)]
    pub team: &'static str,
    #[qwp(symbol)]
    pub service: &'static str,
    #[qwp(symbol)]
    pub service_version: &'static str,
    #[qwp(symbol)]
    pub service_environment: &'static str,
    pub usage_user: i64,
    pub usage_system: i64,
    pub usage_idle: i64,
    pub usage_nice: i64,
    pub usage_iowait: i64,
    pub usage_irq: i64,
    pub usage_softirq: i64,
    pub usage_steal: i64,
    pub usage_guest: i64,
    pub usage_guest_nice: i64,
    #[qwp(at)]
    pub time: Timestamp,
}

/// Readings from 4,000 hosts in turn.
pub fn cpu() -> &'static [Cpu] {
    let (hosts, racks, services) = (mixed(4000, 6..=14), numbered("", 100), numbered("", 20));
    let (regions, datacenters) = (numbered("eu-central-", 9), numbered("eu-central-dc", 27));
    generate(POOL, |index, rng, time| Cpu {
        hostname: hosts[index % hosts.len()],
        region: pick(rng, &regions),
        datacenter: pick(rng, &datacenters),
        rack: pick(rng, &racks),
        os: pick(rng, &["Ubuntu16.10", "Ubuntu16.04LTS", "Ubuntu15.10"]),
        arch: pick(rng, &["x64", "x86"]),
        team: pick(rng, &["SF", "NYC", "LON", "CHI"]),
        service: pick(rng, &services),
        service_version: pick(rng, &["0", "1"]),
        service_environment: pick(rng, &["production", "staging", "test"]),
        usage_user: rng.i64(0..100),
        usage_system: rng.i64(0..100),
        usage_idle: rng.i64(0..100),
        usage_nice: rng.i64(0..100),
        usage_iowait: rng.i64(0..100),
        usage_irq: rng.i64(0..100),
        usage_softirq: rng.i64(0..100),
        usage_steal: rng.i64(0..100),
        usage_guest: rng.i64(0..100),
        usage_guest_nice: rng.i64(0..100),
        time,
    })
}

impl Fluent for Cpu {
    fn write(&self, sender: &mut Sender) -> Result<(), Error> {
        sender
            .table("cpu")
            .symbol("hostname", self.hostname)
            .symbol("region", self.region)
            .symbol("datacenter", self.datacenter)
            .symbol("rack", self.rack)
            .symbol("os", self.os)
            .symbol("arch", self.arch)
            .symbol("team", self.team)
            .symbol("service", self.service)
            .symbol("service_version", self.service_version)
            .symbol("service_environment", self.service_environment)
            .column("usage_user", self.usage_user)
            .column("usage_system", self.usage_system)
            .column("usage_idle", self.usage_idle)
            .column("usage_nice", self.usage_nice)
            .column("usage_iowait", self.usage_iowait)
            .column("usage_irq", self.usage_irq)
            .column("usage_softirq", self.usage_softirq)
            .column("usage_steal", self.usage_steal)
            .column("usage_guest", self.usage_guest)
            .column("usage_guest_nice", self.usage_guest_nice)
            .at(self.time)
    }
}

/// A row that is mostly text.
pub struct Log {
    pub service: &'static str,
    pub level: &'static str,
    pub message: &'static str,
    pub duration: i64,
    pub trace: Option<&'static str>,
    pub time: Timestamp,
}

/// Messages of 40 to 200 bytes, a tenth of them with a trace id.
pub fn logs() -> &'static [Log] {
    let services = mixed(30, 4..=20);
    let mut rng = Rng::with_seed(1);
    let letters: &str = (0..1 << 16).map(|_| rng.alphanumeric()).collect::<String>().leak();
    let text = |rng: &mut Rng, len: usize| &letters[rng.usize(..letters.len() - len)..][..len];
    generate(POOL, |_, rng, time| {
        let len = rng.usize(40..=200);
        Log {
            service: pick(rng, &services),
            level: pick(rng, &["debug", "info", "info", "info", "warn", "error"]),
            message: text(rng, len),
            duration: rng.i64(0..1_000_000),
            trace: (rng.u8(..10) == 0).then(|| text(rng, 32)),
            time,
        }
    })
}

impl Fluent for Log {
    fn write(&self, sender: &mut Sender) -> Result<(), Error> {
        sender
            .table("logs")
            .symbol("service", self.service)
            .symbol("level", self.level)
            .column("message", self.message)
            .column("duration", self.duration)
            .column("trace", self.trace)
            .at(self.time)
    }
}
