//! A yardstick with no SDK: a loop for one fixed schema that puts rows into wire form.
//!
//! It has no column names, checks, limits, counts, rollback, queue or socket.

use std::hint::black_box;
use std::io::{Seek, Write};

use foldhash::HashMap;
use qwp_benches::workload::{Cell, Cpu, CsvRow, Routed, Trade};
use qwp_benches::{Stopwatch, Timing};
use qwp_protocol::gorilla;
use qwp_protocol::varint::Short;
use qwp_sender::Timestamp;

use crate::case::Batches;

/// A row that knows the position of each of its values.
pub trait Bare {
    /// Where rows go to several tables, the name of a row's own.
    const TABLE: Option<fn(&Self) -> &'static str> = None;

    fn store(&self, table: &mut Table, ids: &mut Ids);
}

type Ids = HashMap<&'static str, Short>;

#[derive(Default)]
pub struct Table {
    columns: [Vec<u8>; 20],
    times: Vec<u8>,
}

impl Table {
    #[inline(always)]
    fn symbol(&mut self, column: usize, text: &'static str, ids: &mut Ids) {
        let next = Short::new(ids.len() as u32);
        let (bytes, len) =
            ids.get(text).copied().unwrap_or_else(|| *ids.entry(text).or_insert(next)).padded();
        let column = &mut self.columns[column];
        column.extend_from_slice(&bytes);
        column.truncate(column.len() - bytes.len() + len);
    }

    #[inline(always)]
    fn word(&mut self, column: usize, bytes: [u8; 8]) {
        self.columns[column].extend_from_slice(&bytes);
    }

    #[inline(always)]
    fn at(&mut self, time: Timestamp) {
        self.times.extend_from_slice(&time.ticks().to_le_bytes());
    }

    fn move_to(&mut self, message: &mut Vec<u8>) {
        self.columns.iter_mut().take_while(|it| !it.is_empty()).for_each(|it| message.append(it));
        if !gorilla::encode(&self.times, message) {
            message.extend_from_slice(&self.times);
        }
        self.times.clear();
    }
}

pub fn run<R: Bare>(batches: Batches<R>) -> Timing {
    run_with(batches, |message| _ = black_box(message))
}

/// Also writes each message over a cached file, with one system call. That is the least that a spool
/// must do if it maps no file: it has no checksum, no symbols' text, and nobody reads it.
pub fn run_to_file<R: Bare>(batches: Batches<R>) -> Timing {
    const SEGMENT: usize = 4 << 20;
    let (mut file, mut written) = (tempfile::tempfile().expect("a temporary file"), SEGMENT);
    // One large write would be cached in large pages, which are slower to write a little of.
    (0..SEGMENT / 256).try_for_each(|_| file.write_all(&[1; 256])).expect("room on the disk");
    run_with(batches, |message| {
        if written >= SEGMENT {
            file.rewind().expect("a file can seek");
            written = 0;
        }
        file.write_all(message).expect("room on the disk");
        written += message.len();
    })
}

fn run_with<R: Bare>(batches: Batches<R>, mut flush: impl FnMut(&[u8])) -> Timing {
    let (mut ids, mut message) = (Ids::default(), Vec::new());
    let (mut only, mut tables) = (Table::default(), HashMap::<&str, Table>::default());
    let watch = Stopwatch::start();
    for batch in batches.iter() {
        for row in batch {
            let table = R::TABLE.map_or(&mut only, |name| tables.entry(name(row)).or_default());
            row.store(table, &mut ids);
        }
        message.clear();
        tables.values_mut().chain([&mut only]).for_each(|table| table.move_to(&mut message));
        flush(&message);
    }
    watch.stop()
}

impl Bare for Trade {
    #[inline(always)]
    fn store(&self, table: &mut Table, ids: &mut Ids) {
        table.symbol(0, self.symbol, ids);
        table.symbol(1, self.side, ids);
        table.word(2, self.price.to_le_bytes());
        table.word(3, self.amount.to_le_bytes());
        table.at(self.time);
    }
}

impl Bare for Routed {
    const TABLE: Option<fn(&Self) -> &'static str> = Some(|row| row.table);

    fn store(&self, table: &mut Table, ids: &mut Ids) {
        self.trade.store(table, ids);
    }
}

impl Bare for Cpu {
    #[rustfmt::skip]
    fn store(&self, table: &mut Table, ids: &mut Ids) {
        let symbols = [
            self.hostname, self.region, self.datacenter, self.rack, self.os, self.arch, self.team,
            self.service, self.service_version, self.service_environment,
        ];
        let longs = [
            self.usage_user, self.usage_system, self.usage_idle, self.usage_nice, self.usage_iowait,
            self.usage_irq, self.usage_softirq, self.usage_steal, self.usage_guest, self.usage_guest_nice,
        ];
        (0..).zip(symbols).for_each(|(column, text)| table.symbol(column, text, ids));
        (10..).zip(longs).for_each(|(column, long)| table.word(column, long.to_le_bytes()));
        table.at(self.time);
    }
}

impl Bare for CsvRow {
    fn store(&self, table: &mut Table, ids: &mut Ids) {
        for (column, (_, cell)) in self.cells.iter().take(table.columns.len()).enumerate() {
            match *cell {
                Cell::Long(value) => table.word(column, value.to_le_bytes()),
                Cell::Double(value) => table.word(column, value.to_le_bytes()),
                Cell::Symbol(text) => table.symbol(column, text, ids),
            }
        }
        table.at(self.time);
    }
}
