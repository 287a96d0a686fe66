//! The cases, and the ratio that each should reach.

use std::path::PathBuf;

use anyhow::{Context, Result};
use qwp_benches::workload::{
    Columns, Ending, Event, Fluent, POOL, Trade, cpu, events, half_cancelled, logs, long_symbols,
    many_symbols, new_symbols, read_csv, routed, shuffled, sparse, trades,
};
use qwp_sender::{Mapping, Record, TimeUnit};
use serde::Serialize;
use serde_json::{Value as Json, json};

use crate::bare::{self, Bare};
use crate::case::{Batches, Case, Client, FLUSH, Pace};
use crate::link::Link;
use crate::theirs::Official;
use crate::{ours, theirs};

/// A sender that does not look up its tables, and one whose writes never wait.
const UNCHECKED: &str = "schema_mode=off;";
const NO_WAIT: &str = "sf_append_deadline_millis=0;";

/// A case before its rows are made.
pub struct Entry {
    pub name: String,
    /// Its label in the chart, if it belongs there.
    pub caption: Option<&'static str>,
    /// Another case. This one should take about as long a row as that one.
    pub base: Option<String>,
    pub make: Box<dyn Fn() -> Case>,
}

pub fn entries(files: &[PathBuf], questdb: Option<&str>) -> Result<Vec<Entry>> {
    let mut all = typical();
    for path in files {
        let rows = read_csv(path).with_context(|| format!("cannot use {}", path.display()))?;
        let name = format!("csv/{}", path.file_stem().unwrap_or_default().display());
        let caption = path.file_name().unwrap_or_default().display().to_string().leak();
        all.push(case(name, move || beside_bare(batches(rows, 1000))).caption(caption));
    }
    if let Some(addr) = questdb {
        all.push(http(addr, 100, 1000).caption("HTTP, 100 rows a flush"));
        all.push(http(addr, 50_000, 40));
    }
    all.extend(shapes());
    Ok(all)
}

#[rustfmt::skip]
fn typical() -> Vec<Entry> {
    let multi = || routed(POOL, 50);
    vec![
        case("fluent/trades", || beside_bare(batches(trades(POOL), 2000))).caption("Trades"),
        case("fluent/cpu", || beside_bare(batches(cpu(), 500))).caption("Host metrics"),
        case("fluent/logs", || fluent(logs(), 1000)).caption("Logs"),
        case("fluent/multi", move || beside_bare(batches(multi(), 1000))).caption("Trades over 50 tables"),
        case("flush/100-rows", || small_flushes(100)).caption("Trades, 100 a flush"),
        case("flush/10-rows", || small_flushes(10)).caption("Trades, 10 a flush"),
        case("flush/1-row", || small_flushes(1)).caption("Trades, one a flush"),
        case("commit/10-rows", || by_rows(Batches { pool: trades(POOL), size: 10, count: 10_000 }).over(Link::Committing)),
        case("far/10-rows", || by_rows(Batches { pool: trades(POOL), size: 10, count: 300_000 }).over(Link::Far)),
        case("unchecked/trades", || with_keys(fluent(trades(POOL), 2000), UNCHECKED)).base("fluent/trades"),
        case("unchecked/multi", move || with_keys(fluent(multi(), 1000), UNCHECKED)).base("fluent/multi"),
        case("unchecked/10-rows", || with_keys(small_flushes(10), UNCHECKED)).base("flush/10-rows"),
        case("unchecked/1000-tables", || with_keys(fluent(routed(POOL, 1000), 500), UNCHECKED)).base("shape/1000-tables/10x"),
        case("derived/trades", || derived(trades(POOL), 2000)).caption("Trades, derived"),
        case("derived/cpu", || derived(cpu(), 500)).caption("Host metrics, derived"),
        case("serde/struct", || mapped(trades(POOL), 2000)).base("derived/trades"),
        case("serde/json-text", json_text).caption("Trades, JSON text"),
        case("serde/json-value", || mapped(json_trades(), 1000)),
        case("columns/trades", || columns(trades(POOL), Columns::of_trades, 5000, ours::columns)).caption("Trades, in columns"),
        case("columns/cpu", || columns(cpu(), Columns::of_cpu, 1500, ours::columns)).caption("Host metrics, in columns"),
        case("columns/cpu-new-dictionaries", || columns(cpu(), Columns::of_cpu, 500, ours::new_dictionaries)),
        case("spool/trades", || fluent(trades(POOL), 2000).over(Link::Spool)).caption("Trades, disk spool"),
        case("spool/10-rows", spooled_small_flushes).caption("Trades, disk spool, 10 a flush"),
        case("spool/10-rows-write-only", writes_for_small_flushes),
        case("wss/trades", || fluent(trades(POOL), 2000).over(Link::Wss)).caption("Trades, TLS"),
        case("udp/trades", || fluent(trades(POOL), 300).over(Link::Udp)).caption("Trades, UDP"),
        case("udp/multi", move || fluent(multi(), 100).over(Link::Udp)).caption("Trades over 50 tables, UDP"),
        case("ack/one-row", || one_row(theirs::rows)).caption("One row, flush to ack"),
        case("ack/one-row-vs-spinning", || one_row(theirs::spinning)).caption("One row, against spinning"),
        case("threads/1-derived", || shared(ours::threads_of_records, 1)).base("derived/trades"),
        case("threads/64-derived", || shared(ours::threads_of_records, 64)).base("derived/trades"),
        case("tasks/1-derived", || shared(ours::tasks_of_records, 1)).base("derived/trades"),
        case("threads/1", || shared(ours::threads, 1)).base("fluent/trades"),
        case("threads/2", || shared(ours::threads, 2)).base("fluent/trades"),
        case("threads/8", || shared(ours::threads, 8)).base("fluent/trades").caption("Trades, 8 threads"),
        case("threads/64", || shared(ours::threads, 64)).base("fluent/trades"),
        case("threads/640", || shared(ours::threads, 640)).base("fluent/trades"),
        case("tasks/1", || shared(ours::tasks, 1)).base("fluent/trades"),
        case("tasks/2", || shared(ours::tasks, 2)).base("fluent/trades"),
        case("tasks/8", || shared(ours::tasks, 8)).base("fluent/trades").caption("Trades, 8 tokio tasks"),
        case("tasks/64", || shared(ours::tasks, 64)).base("fluent/trades"),
        case("tasks/640", || shared(ours::tasks, 640)).base("fluent/trades"),
        case("store/200-tasks", stores).caption("One row to its ack, 200 tasks"),
        case("calls/trades", || calls(trades(POOL), 500)),
        case("calls/spool", || calls(trades(POOL), 500).over(Link::Spool)),
        case("calls/spool-no-wait", || with_keys(calls(trades(POOL), 500).over(Link::Spool), NO_WAIT)),
        case("calls/new-symbols", || calls(new_symbols(1000 * FLUSH), 1000)),
        case("calls/beside-1MB-batches", || calls_beside(30_000)),
        case("calls/beside-32MB-batches", || calls_beside(1_000_000)),
        case("group/none", || grouped(&[Ending::Ungrouped], FLUSH)),
        case("group/4-rows", || grouped(&[Ending::Committed], FLUSH)).base("group/none"),
        case("group/shared", shared_groups).base("group/4-rows"),
        case("group/rollback", || grouped(&[Ending::Committed, Ending::RolledBack], FLUSH)),
        case("group/rollback-20x-pending", || grouped(&[Ending::Committed, Ending::RolledBack], 20 * FLUSH)).base("group/rollback"),
        case("append/trades", || appended(trades(POOL), 5000)).base("fluent/trades"),
    ]
}

/// Each shape must beat questdb-rs, and take about as long a row at ten times the rows.
fn shapes() -> Vec<Entry> {
    let mut all = Vec::new();
    let mut shape = |name: &str, narrower: Option<&str>, make: fn(usize) -> Case| {
        let (once, tenfold) = (format!("shape/{name}/1x"), format!("shape/{name}/10x"));
        let base = narrower.map(|narrower| format!("shape/{narrower}/1x"));
        all.push(Entry { base, ..case(&once, move || make(50)) });
        all.push(case(tenfold, move || make(500)).base(&once));
    };
    shape("random-order", None, |flushes| fluent(shuffled(), flushes));
    shape("200-columns", None, |flushes| wide(200, flushes));
    shape("2000-columns", Some("200-columns"), |flushes| wide(2000, flushes));
    shape("1000-tables", None, |flushes| beside_bare(batches(routed(POOL, 1000), flushes)));
    shape("10000-tables", Some("1000-tables"), |flushes| fluent(routed(POOL, 10_000), flushes));
    shape("new-symbols", None, |flushes| {
        beside_bare(batches(new_symbols(flushes * FLUSH), flushes))
    });
    shape("50000-symbols", None, |flushes| fluent(many_symbols(), flushes));
    shape("long-symbols", None, |flushes| fluent(long_symbols(), flushes));
    shape("rollbacks", None, |flushes| fluent(half_cancelled(), flushes));
    // Long enough that the look-ups, one for each table, no longer show.
    let long = || beside_bare(batches(routed(POOL, 1000), 5000));
    all.push(case("shape/1000-tables/100x", long).base("shape/1000-tables/10x"));
    all
}

/// The same, with more `keys` in our connect string.
fn with_keys(case: Case, keys: &'static str) -> Case {
    let ours = case.ours;
    Case { ours: Box::new(move |conf, pace| ours(&format!("{conf}{keys}"), pace)), ..case }
}

fn case(name: impl Into<String>, make: impl Fn() -> Case + 'static) -> Entry {
    Entry { name: name.into(), caption: None, base: None, make: Box::new(make) }
}

impl Entry {
    fn base(self, name: &str) -> Self {
        Self { base: Some(name.into()), ..self }
    }

    fn caption(self, caption: &'static str) -> Self {
        Self { caption: Some(caption), ..self }
    }
}

fn batches<R>(pool: &'static [R], flushes: usize) -> Batches<R> {
    Batches { pool, size: FLUSH, count: flushes }
}

fn fluent<R: Fluent + Official>(pool: &'static [R], flushes: usize) -> Case {
    by_rows(batches(pool, flushes))
}

fn derived<R: Record + Official>(pool: &'static [R], flushes: usize) -> Case {
    let batches = batches(pool, flushes);
    let ours = ours::rows(batches, |record, sender| sender.write(record));
    Case::new(batches.len(), FLUSH, ours, theirs::rows(batches))
}

fn mapping() -> Mapping {
    Mapping::new("trades").symbol("symbol").symbol("side").at_in("time", TimeUnit::Micros)
}

fn mapped<R: Serialize + Official>(pool: &'static [R], flushes: usize) -> Case {
    let (mapping, batches) = (mapping(), batches(pool, flushes));
    let ours = ours::rows(batches, move |value, sender| sender.write(&mapping.record(value)));
    Case::new(batches.len(), FLUSH, ours, theirs::rows(batches))
}

fn json_text() -> Case {
    let texts = Vec::from_iter(json_trades().iter().map(Json::to_string));
    let (mapping, batches) = (mapping(), batches(texts.leak(), 500));
    let ours = ours::rows(batches, move |text, sender| sender.write(&mapping.record_json(text)));
    Case::new(batches.len(), FLUSH, ours, theirs::rows(batches))
}

/// Few enough to stay in the cache, as a value that has just been parsed is.
fn json_trades() -> &'static [Json] {
    let parsed = trades(FLUSH).iter().map(|&Trade { symbol, side, price, amount, time }| {
        json!({"symbol": symbol, "side": side, "price": price, "amount": amount, "time": time.ticks()})
    });
    parsed.collect::<Vec<_>>().leak()
}

fn by_rows<R: Fluent + Official>(batches: Batches<R>) -> Case {
    Case::new(batches.len(), batches.size, ours::rows(batches, R::write), theirs::rows(batches))
}

fn beside_bare<R: Fluent + Official + Bare>(batches: Batches<R>) -> Case {
    Case { bare: Some(Box::new(move || bare::run(batches))), ..by_rows(batches) }
}

/// A million rows, `flush` at a time, counting those that are rolled back.
fn grouped(endings: &[Ending], flush: usize) -> Case {
    let batches =
        Batches { pool: events(endings), size: flush / Event::ROWS, count: 1_000_000 / flush };
    Case { rows: batches.len() * Event::ROWS, flush, ..by_rows(batches) }
}

fn appended<R: Record + Official>(pool: &'static [R], flushes: usize) -> Case {
    let batches = batches(pool, flushes);
    Case::new(batches.len(), FLUSH, ours::filled(batches), theirs::filled(batches))
}

fn small_flushes(size: usize) -> Case {
    beside_bare(Batches { pool: trades(POOL), size, count: 500_000 / size })
}

fn spooled_small_flushes() -> Case {
    let batches = Batches { pool: trades(POOL), size: 10, count: 50_000 };
    let bare = Box::new(move || bare::run_to_file(batches));
    Case { bare: Some(bare), ..by_rows(batches) }.over(Link::Spool)
}

fn writes_for_small_flushes() -> Case {
    let batches = Batches { pool: trades(POOL), size: 10, count: 50_000 };
    Case { ours: ours::rows_beside_writes(batches), ..by_rows(batches) }.over(Link::Spool)
}

/// The same rows in all, however many writers share them. More threads than cores would only slow
/// questdb-rs, which needs a connection for each.
fn shared(ours: fn(Batches<Trade>, usize) -> Client, writers: usize) -> Case {
    const FLUSHES: usize = 1920;
    let (pool, threads) = (trades(POOL), writers.min(2));
    let theirs = theirs::threads(batches(pool, FLUSHES / threads), threads);
    Case::new(FLUSHES * FLUSH, FLUSH, ours(batches(pool, FLUSHES / writers), writers), theirs)
}

fn calls(pool: &'static [Trade], flushes: usize) -> Case {
    let batches = batches(pool, flushes);
    let case = Case::new(batches.len(), FLUSH, ours::calls(batches), theirs::calls(batches));
    Case { pace: Pace::Steady, ..case }
}

/// The slowest call shows how long a batch of `rows` rows holds a shared sender's lock.
fn calls_beside(rows: usize) -> Case {
    let (batches, large) = (batches(trades(POOL), 500), Columns::of_trades(trades(rows)));
    Case { ours: ours::calls_beside(batches, large), ..calls(trades(POOL), 500) }
}

/// Each caller waits for its row before it writes the next. questdb-rs has 8 threads, with a
/// connection each.
fn stores() -> Case {
    const ROWS: usize = 40_000;
    let each = |callers| Batches { pool: trades(POOL), size: 1, count: ROWS / callers };
    let case = Case::new(ROWS, 1, ours::stores(each(200), 200), theirs::threads(each(8), 8));
    Case { pace: Pace::RoundTrip, ..case }
}

fn shared_groups() -> Case {
    let size = FLUSH / Event::ROWS;
    let batches = Batches { pool: events(&[Ending::Committed]), size, count: 1000 };
    let ours = ours::threads_of_groups(batches, 1);
    Case::new(batches.len() * Event::ROWS, FLUSH, ours, theirs::rows(batches))
}

fn columns<R>(
    pool: &[R],
    transpose: fn(&[R]) -> Columns,
    flushes: usize,
    ours: fn(Batches<Columns>) -> Client,
) -> Case {
    let pool = pool.chunks_exact(FLUSH).map(transpose).collect::<Vec<_>>().leak();
    let batches = Batches { pool, size: 1, count: flushes };
    Case::new(flushes * FLUSH, FLUSH, ours(batches), theirs::columns(batches))
}

/// 100 rows a flush: questdb-rs refuses 1,000 rows of 2,000 columns as too large a message.
fn wide(columns: usize, flushes: usize) -> Case {
    by_rows(Batches { pool: sparse(columns), size: 100, count: flushes })
}

fn one_row(theirs: fn(Batches<Trade>) -> Client) -> Case {
    let batches = Batches { pool: trades(POOL), size: 1, count: 2000 };
    Case { pace: Pace::RoundTrip, theirs: theirs(batches), ..by_rows(batches) }
}

/// The pool holds every row, since a real server works harder when time goes back.
fn http(addr: &str, size: usize, count: usize) -> Entry {
    let addr = addr.to_owned();
    case(format!("http/{size}-a-flush"), move || {
        by_rows(Batches { pool: routed(size * count, 1), size, count })
            .over(Link::Http(addr.clone()))
    })
}
