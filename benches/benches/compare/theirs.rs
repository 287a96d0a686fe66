//! questdb-rs at its best: names that it need not validate, one reused buffer, flushes that do not
//! wait, and a connection for each thread.

use std::time::Duration;

use anyhow::Result;
use questdb::QuestDb;
use questdb::ingress::column_sender::Chunk;
use questdb::ingress::{AckLevel, Buffer, ColumnName, Sender, TableName, TimestampMicros};
use qwp_benches::workload::{
    Cell, Columns, Cpu, CsvRow, Doubtful, Ending, Event, Log, Routed, Scattered, Trade,
};
use qwp_benches::{PATIENCE, Stopwatch, Timing};
use qwp_sender::Timestamp;
use serde_json::Value as Json;

use crate::case::{Batches, Client, Pace, steadily, together};

pub fn rows<R: Official>(batches: Batches<R>) -> Client {
    Box::new(move |conf, pace| send(&mut Sender::from_conf(conf)?, conf, batches, pace))
}

/// questdb-rs gets an ack soonest with no I/O thread, and a caller that spins on the socket.
pub fn spinning<R: Official>(batches: Batches<R>) -> Client {
    Box::new(move |conf, _| {
        let mut sender = Sender::from_conf(format!("{conf}qwp_ws_progress=manual;"))?;
        let mut buffer = sender.new_buffer();
        let mut watch = Stopwatch::start();
        for batch in batches.iter() {
            batch.iter().try_for_each(|row| row.append(&mut buffer))?;
            watch.sample_flush(|| {
                let frame = sender.flush_and_get_fsn(&mut buffer)?;
                while sender.acked_fsn()? < frame {
                    sender.drive_once()?;
                }
                questdb::Result::Ok(())
            })?;
        }
        Ok(watch.stop())
    })
}

/// Times each call. It has no auto-flush, so the last call of each batch flushes.
pub fn calls(batches: Batches<Trade>) -> Client {
    Box::new(move |conf, _| {
        let mut sender = Sender::from_conf(conf)?;
        let mut buffer = sender.new_buffer();
        let timing = steadily(batches, |index, trade| {
            trade.append(&mut buffer)?;
            if (index + 1) % batches.size == 0 { sender.flush(&mut buffer) } else { Ok(()) }
        })?;
        sender.wait(AckLevel::Ok, PATIENCE)?;
        Ok(timing)
    })
}

/// Each of `threads` threads sends `batches`.
pub fn threads<R: Official>(batches: Batches<R>, threads: usize) -> Client {
    Box::new(move |conf, pace| {
        let senders = (0..threads).map(|_| Sender::from_conf(conf));
        let mut senders = senders.collect::<Result<Vec<_>, _>>()?;
        together(senders.iter_mut().map(|sender| || send(sender, conf, batches, pace)).collect())
    })
}

fn send<R: Official>(
    sender: &mut Sender,
    conf: &str,
    batches: Batches<R>,
    pace: Pace,
) -> Result<Timing> {
    let mut buffer = sender.new_buffer();
    let mut watch = Stopwatch::start();
    for batch in batches.iter() {
        for row in batch {
            row.append(&mut buffer)?;
        }
        watch.sample_flush(|| {
            sender.flush(&mut buffer)?;
            if pace == Pace::RoundTrip { sender.wait(AckLevel::Ok, PATIENCE) } else { Ok(()) }
        })?;
    }
    // Over UDP and HTTP, a flush that has returned is done.
    if conf.starts_with("ws") {
        sender.wait(AckLevel::Ok, PATIENCE)?;
    }
    Ok(watch.stop())
}

/// Fills a buffer with each batch of the pool before the clock starts, and then only sends those.
pub fn filled<R: Official>(batches: Batches<R>) -> Client {
    Box::new(move |conf, _| {
        let mut sender = Sender::from_conf(conf)?;
        let fill = |batch: &[R]| {
            let mut buffer = sender.new_buffer();
            batch.iter().try_for_each(|row| row.append(&mut buffer)).map(|()| buffer)
        };
        let buffers = batches.pool.chunks(batches.size).map(fill).collect::<Result<Vec<_>, _>>()?;
        let mut watch = Stopwatch::start();
        for buffer in buffers.iter().cycle().take(batches.count) {
            watch.sample_flush(|| sender.flush_and_keep(buffer))?;
        }
        sender.wait(AckLevel::Ok, PATIENCE)?;
        Ok(watch.stop())
    })
}

pub fn columns(batches: Batches<Columns>) -> Client {
    Box::new(move |conf, _| {
        let pool = QuestDb::connect(conf)?;
        let mut sender = pool.borrow_sender()?;
        let mut chunk = Chunk::new(batches.pool[0].table);
        let mut watch = Stopwatch::start();
        for batch in batches.iter().flatten() {
            watch.sample_flush(|| {
                for (name, coded) in &batch.symbols {
                    chunk.symbol_i32(name, &coded.codes, &coded.offsets, &coded.bytes, None)?;
                }
                for (name, values) in &batch.doubles {
                    chunk.column_f64(name, values, None)?;
                }
                for (name, values) in &batch.longs {
                    chunk.column_i64(name, values, None)?;
                }
                sender.flush(chunk.at_micros(&batch.micros)?)
            })?;
        }
        sender.wait(AckLevel::Ok, PATIENCE)?;
        Ok(watch.stop())
    })
}

/// Delivers a row, then does nothing for `time`.
pub fn idle(conf: &str, time: Duration) -> Result<Timing> {
    let mut sender = Sender::from_conf(conf)?;
    let one = Batches { pool: qwp_benches::workload::trades(1), size: 1, count: 1 };
    send(&mut sender, conf, one, Pace::Pipelined)?;
    let watch = Stopwatch::start();
    std::thread::sleep(time);
    Ok(watch.stop())
}

/// A row that can be written with the official client.
pub trait Official: Sync + 'static {
    fn append(&self, buffer: &mut Buffer) -> questdb::Result<()>;
}

fn table(name: &str) -> TableName<'_> {
    TableName::new_unchecked(name)
}

fn name(name: &str) -> ColumnName<'_> {
    ColumnName::new_unchecked(name)
}

fn micros(time: Timestamp) -> TimestampMicros {
    TimestampMicros::new(time.ticks())
}

#[inline]
fn open_trade<'b>(
    buffer: &'b mut Buffer,
    into: &str,
    trade: &Trade,
) -> questdb::Result<&'b mut Buffer> {
    buffer
        .table(table(into))?
        .symbol(name("symbol"), trade.symbol)?
        .symbol(name("side"), trade.side)?
        .column_f64(name("price"), trade.price)?
        .column_f64(name("amount"), trade.amount)
}

impl Official for Trade {
    fn append(&self, buffer: &mut Buffer) -> questdb::Result<()> {
        open_trade(buffer, "trades", self)?.at(micros(self.time))
    }
}

/// The obvious loop. Its names come from the message, so they are validated, and its symbols must
/// come first.
impl Official for Json {
    fn append(&self, buffer: &mut Buffer) -> questdb::Result<()> {
        const SYMBOLS: [&str; 2] = ["symbol", "side"];
        buffer.table(table("trades"))?;
        for key in SYMBOLS {
            self[key].as_str().map(|text| buffer.symbol(name(key), text)).transpose()?;
        }
        for (key, value) in self.as_object().into_iter().flatten() {
            match value {
                _ if key == "time" || SYMBOLS.contains(&&**key) => continue,
                Self::Bool(value) => buffer.column_bool(&**key, *value)?,
                Self::String(text) => buffer.column_str(&**key, text)?,
                _ => match (value.as_i64(), value.as_f64()) {
                    (Some(integer), _) => buffer.column_i64(&**key, integer)?,
                    (_, Some(float)) => buffer.column_f64(&**key, float)?,
                    _ => continue,
                },
            };
        }
        buffer.at(TimestampMicros::new(self["time"].as_i64().unwrap_or_default()))
    }
}

/// JSON text, which is parsed first.
impl Official for String {
    fn append(&self, buffer: &mut Buffer) -> questdb::Result<()> {
        serde_json::from_str::<Json>(self).expect("the benchmark's own JSON").append(buffer)
    }
}

impl Official for Routed {
    fn append(&self, buffer: &mut Buffer) -> questdb::Result<()> {
        open_trade(buffer, self.table, &self.trade)?.at(micros(self.trade.time))
    }
}

impl Official for Doubtful {
    fn append(&self, buffer: &mut Buffer) -> questdb::Result<()> {
        if self.keep {
            return self.trade.append(buffer);
        }
        // An application could not know which rows need the marker, and would pay for it on all.
        buffer.set_marker()?;
        open_trade(buffer, "trades", &self.trade)?.rewind_to_marker()
    }
}

impl Official for Event {
    fn append(&self, buffer: &mut Buffer) -> questdb::Result<()> {
        let bookmark = (self.ending != Ending::Ungrouped).then(|| buffer.bookmark()).transpose()?;
        open_trade(buffer, "orders", &self.order)?.at(micros(self.order.time))?;
        for trade in &self.fills {
            open_trade(buffer, "fills", trade)?.at(micros(trade.time))?;
        }
        match bookmark {
            Some(bookmark) if self.ending == Ending::RolledBack => {
                buffer.rewind_to_bookmark(bookmark)?
            }
            Some(bookmark) => buffer.clear_bookmark(bookmark),
            None => {}
        }
        Ok(())
    }
}

impl Official for Cpu {
    fn append(&self, buffer: &mut Buffer) -> questdb::Result<()> {
        buffer
            .table(table("cpu"))?
            .symbol(name("hostname"), self.hostname)?
            .symbol(name("region"), self.region)?
            .symbol(name("datacenter"), self.datacenter)?
            .symbol(name("rack"), self.rack)?
            .symbol(name("os"), self.os)?
            .symbol(name("arch"), self.arch)?
            .symbol(name("team"), self.team)?
            .symbol(name("service"), self.service)?
            .symbol(name("service_version"), self.service_version)?
            .symbol(name("service_environment"), self.service_environment)?
            .column_i64(name("usage_user"), self.usage_user)?
            .column_i64(name("usage_system"), self.usage_system)?
            .column_i64(name("usage_idle"), self.usage_idle)?
            .column_i64(name("usage_nice"), self.usage_nice)?
            .column_i64(name("usage_iowait"), self.usage_iowait)?
            .column_i64(name("usage_irq"), self.usage_irq)?
            .column_i64(name("usage_softirq"), self.usage_softirq)?
            .column_i64(name("usage_steal"), self.usage_steal)?
            .column_i64(name("usage_guest"), self.usage_guest)?
            .column_i64(name("usage_guest_nice"), self.usage_guest_nice)?
            .at(micros(self.time))
    }
}

impl Official for Log {
    fn append(&self, buffer: &mut Buffer) -> questdb::Result<()> {
        buffer
            .table(table("logs"))?
            .symbol(name("service"), self.service)?
            .symbol(name("level"), self.level)?
            .column_str(name("message"), self.message)?
            .column_i64(name("duration"), self.duration)?
            .column_str_opt(name("trace"), self.trace)?
            .at(micros(self.time))
    }
}

impl<const N: usize> Official for Scattered<N> {
    fn append(&self, buffer: &mut Buffer) -> questdb::Result<()> {
        buffer.table(table("sensors"))?;
        for (column, value) in self.cells {
            buffer.column_f64(name(column), value)?;
        }
        buffer.at(micros(self.time))
    }
}

impl Official for CsvRow {
    fn append(&self, buffer: &mut Buffer) -> questdb::Result<()> {
        buffer.table(table("csv"))?;
        for &(column, cell) in &self.cells {
            match cell {
                Cell::Long(value) => buffer.column_i64(name(column), value)?,
                Cell::Double(value) => buffer.column_f64(name(column), value)?,
                Cell::Symbol(value) => buffer.symbol(name(column), value)?,
            };
        }
        buffer.at(micros(self.time))
    }
}
