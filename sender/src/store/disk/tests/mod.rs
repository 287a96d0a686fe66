//! The spool on a simulated disk.

mod crashes;
mod damage;
mod dead_letters;
mod full_disk;
mod groups;
mod limits;
mod lost_slot;
mod remainders;
mod sim;

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use qwp_protocol::{Block, Column, ColumnType, Kind, Value, varint};

use super::dir::Dir;
use super::{Spool, inspect, letters};
use crate::config::{Durability, QueueSettings, SpoolSettings};
use crate::error::Error;
use crate::frame::{Epoch, Frame, FrameBuilder, Role};
use crate::status::DeadLetter;
use crate::store::{Backlog, Store, Stored};
use sim::Sim;

const SLOT: &str = "/var/spool/a";

#[derive(Clone)]
struct Setup {
    spool: SpoolSettings,
    queue: QueueSettings,
}

impl Setup {
    /// Segments take three or four of the frames that [`frame`] makes.
    fn new(durability: Durability) -> Self {
        let spool = SpoolSettings {
            dir: "/var/spool".into(),
            sender_id: "a".into(),
            durability,
            sync_interval: Duration::from_secs(5),
            max_dead_letter_bytes: 1 << 20,
            orphan_drainers: 0,
        };
        let queue = QueueSettings {
            max_bytes: 1 << 30,
            segment_bytes: 300,
            append_deadline: Duration::ZERO,
            close_limit: crate::config::CloseLimit::Total(Duration::ZERO),
            transaction: false,
            fail_on_halt: false,
        };
        Self { spool, queue }
    }

    fn open(&self, sim: &Sim) -> Result<(Spool, Backlog), Error> {
        Spool::open(dir(sim), &self.spool, &self.queue, Duration::ZERO)
    }
}

fn dir(sim: &Sim) -> Dir {
    Dir::on(Arc::new(sim.clone()), SLOT.into())
}

fn open(sim: &Sim) -> (Spool, Backlog) {
    Setup::new(Durability::Memory).open(sim).unwrap()
}

/// A spool that holds the frames with these numbers, and is still open.
fn filled(numbers: Range<u64>) -> (Sim, Spool) {
    let sim = Sim::default();
    let (spool, _) = open(&sim);
    numbers.for_each(|number| spool.append(&[frame(number)], 0).unwrap());
    (sim, spool)
}

fn rows_in(number: u64) -> u64 {
    number % 3 + 1
}

fn column(name: &str, ty: ColumnType, count: usize, values: Vec<u8>) -> Column<'_> {
    let (nulls, ends) = Default::default();
    Column { name, kind: Kind::of(ty), nulls, count, values: values.into(), ends, dictionary: None }
}

/// Rows that hold `number` twice: as a long, and as a symbol whose id differs between frames.
fn frame(number: u64) -> Frame {
    let (epoch, rows) = (Epoch::default(), rows_in(number) as usize);
    (0..number % 4).for_each(|_| _ = epoch.define("unused"));
    let (id, _) = epoch.define(&number.to_string());
    let mut ids = Vec::new();
    (0..rows).for_each(|_| varint::write(&mut ids, id as usize));
    let columns = vec![
        column("s", ColumnType::Symbol, rows, ids),
        column("n", ColumnType::Long, rows, number.to_le_bytes().repeat(rows)),
    ];
    let mut builder = FrameBuilder::default();
    builder.push(&Block { table: "t", rows, columns });
    builder.finish(&epoch, id + 1)
}

fn part(number: u64, role: Role) -> Frame {
    let mut part = frame(number);
    part.role = role;
    part
}

fn load_frame(spool: &Spool, position: u64) -> Frame {
    match spool.load(position).unwrap() {
        Stored::Frame(frame) => frame,
        lost => panic!("{lost:?}"),
    }
}

/// Checks that a frame is, row for row, one that [`frame`] made.
fn number_of(found: &Frame) -> u64 {
    let rows = found.decode_rows();
    let Some(&Value::I64(number)) = rows[0].get("n") else { panic!("no number in {rows:?}") };
    assert_eq!(rows, frame(number as u64).decode_rows());
    number as u64
}

fn letter(number: u64) -> DeadLetter {
    DeadLetter::new(frame(number), format!("no {number}"), number < 5)
}

/// Loads and releases these positions, which must be intact.
fn acknowledge(spool: &Spool, positions: Range<u64>) {
    for position in positions.clone() {
        assert!(matches!(spool.load(position).unwrap(), Stored::Frame(_)));
    }
    spool.release(positions.end);
}

/// Runs the spool's maintenance until it has nothing left to write.
fn settle(spool: &Spool) {
    let rounds =
        std::iter::successors(Some(Instant::now()), |now| spool.maintain(*now)).take(20).count();
    // While rows are queued, the check of the slot falls due for ever.
    assert!(spool.bytes() > 0 || rounds < 10, "the spool never comes to rest");
}

#[derive(Debug, Default, PartialEq)]
struct Contents {
    numbers: Vec<u64>,
    lost_rows: u64,
    reasons: Vec<String>,
}

/// Loads the backlog without releasing it, and checks that it adds up.
fn load_all(spool: &Spool, backlog: &Backlog) -> Contents {
    let (mut contents, mut position) = (Contents::default(), backlog.mark);
    while position < backlog.tail {
        position += match spool.load(position).unwrap() {
            Stored::Frame(frame) => {
                contents.numbers.push(number_of(&frame));
                1
            }
            Stored::Lost { positions, rows, reason } => {
                assert!(positions > 0);
                contents.lost_rows += rows;
                contents.reasons.push(reason);
                positions
            }
            Stored::Settled { positions } => positions,
        };
    }
    assert_eq!(position, backlog.tail);
    let intact: u64 = contents.numbers.iter().copied().map(rows_in).sum();
    assert_eq!(intact + contents.lost_rows, backlog.rows);
    contents
}

/// What the next sender would deliver, after checking that a look inside says the same, that the
/// spool takes more and survives a second crash, and that draining it leaves nothing.
fn recover(sim: &Sim) -> Contents {
    const EXTRA: u64 = 1_000_000;
    let sim = sim.after_kill();
    let report =
        inspect::check_is_slot(&dir(&sim)).ok().map(|()| inspect::verify(&dir(&sim)).unwrap());
    let (spool, backlog) = open(&sim);
    let contents = load_all(&spool, &backlog);
    if let Some(report) = report {
        assert_eq!(report.summary.rows, backlog.rows);
        assert_eq!(report.tables.values().sum::<u64>(), backlog.rows - contents.lost_rows);
        assert!(report.damage.len() >= contents.reasons.len());
    }

    spool.append(&[frame(EXTRA)], 0).unwrap();
    let sim = sim.after_kill();
    let (spool, backlog) = open(&sim);
    let mut again = load_all(&spool, &backlog);
    assert_eq!(again.numbers.pop(), Some(EXTRA));
    assert_eq!((&again.numbers, again.lost_rows), (&contents.numbers, contents.lost_rows));

    spool.release(backlog.tail);
    assert_eq!(spool.bytes(), 0);
    spool.close().unwrap();
    assert_eq!((inspect::summary(&dir(&sim)).unwrap().segments, sim.paths("spare").len()), (0, 0));
    contents
}
