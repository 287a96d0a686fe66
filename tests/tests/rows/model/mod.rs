//! Random rows, refusals, clears and flushes, against a plain model and against a twin sender that
//! sees only the rows that are kept. `QWP_SEEDS=1000` runs more seeds.

mod groups;
mod plain;
pub mod values;

use std::collections::HashMap;

use fastrand::Rng;
use qwp_protocol::{ColumnType, Kind};
use qwp_sender::{ColumnHandle, DecodedRow, Row, Sender, Timestamp, Value};
use qwp_testkit::{Receiver, Scheme};

use crate::rig::*;
use crate::rollback::Doom;
use plain::Model;
use values::{CONVERTIBLE, TYPES};

const STEPS: usize = 400;
const TABLES: [&str; 4] = ["t", "trades", "übung", "a_rather_long_table_name"];
/// Each type has a column, and one more has the designated column's name.
const COLUMNS: usize = TYPES + 1;

#[test]
fn websocket_agrees_with_the_model_and_the_twin() {
    run_seeds(Scheme::Ws);
}

#[test]
fn udp_agrees_with_the_model_and_the_twin() {
    run_seeds(Scheme::Udp);
}

fn run_seeds(scheme: Scheme) {
    let handles = handles();
    for seed in seeds() {
        let mut run = Run::new(scheme, Rng::with_seed(seed), &handles);
        (0..STEPS).for_each(|_| run.step());
        run.finish();
    }
}

fn seeds() -> impl Iterator<Item = u64> {
    let count = std::env::var("QWP_SEEDS").map_or(24, |count| count.parse().unwrap());
    (0..count).inspect(|seed| println!("seed {seed}"))
}

/// They outlive each sender, so they come to the next one stale.
fn handles() -> Handles {
    let names = (0..COLUMNS).map(column_name).chain(["group".into()]);
    (names.flat_map(|name| [name.to_uppercase(), name]))
        .map(|name| (name.clone(), ColumnHandle::new(&name).unwrap()))
        .collect()
}

/// Lets the convertible columns change their type between flushes.
fn allow_any_type(receiver: &Receiver) {
    for (table, column) in TABLES.iter().flat_map(|it| (0..CONVERTIBLE).map(move |n| (it, n))) {
        receiver.create_column(table, &column_name(column), Kind::of(ColumnType::Varchar));
    }
}

fn column_name(column: usize) -> String {
    match column {
        TYPES => "timestamp".into(),
        _ if column.is_multiple_of(3) => format!("a_column_{column:02}_été_long"),
        _ => format!("c{column}"),
    }
}

/// A row as its writer gives it.
#[derive(Debug)]
struct Given {
    table: String,
    cells: Vec<(String, Option<Value<'static>>)>,
    at: Option<Timestamp>,
}

impl Given {
    fn start<'a>(&self, sender: &'a mut Sender, handles: Option<&Handles>) -> Row<'a> {
        self.fill(sender.table(&self.table), handles)
    }

    fn fill<'a>(&self, row: Row<'a>, handles: Option<&Handles>) -> Row<'a> {
        self.cells.iter().fold(row, |row, (name, value)| match handles {
            Some(handles) => row.column(&handles[name], value),
            None => row.column(name, value),
        })
    }

    fn decoded(&self) -> DecodedRow {
        let mut row = DecodedRow::new(&self.table);
        row.cells.extend(self.cells.iter().cloned().filter_map(|(name, it)| Some((name, it?))));
        row.at = self.at;
        row
    }
}

type Handles = HashMap<String, ColumnHandle>;

struct Run<'a> {
    rig: Rig,
    twin: Rig,
    model: Model,
    random: Rng,
    handles: &'a Handles,
    /// Most rows keep to these, in this order, as real ones do.
    usual_columns: Vec<usize>,
    tables: &'static [&'static str],
    steps_per_flush: usize,
    /// How many values in 60 have a wrong type.
    strays: u8,
}

impl<'a> Run<'a> {
    fn new(scheme: Scheme, mut random: Rng, handles: &'a Handles) -> Self {
        let [flush_rows, flush_bytes, max_bytes] =
            [[7, 500, 500], [700, 30_000, 30_000], [1024, 40_000, 40_000]]
                .map(|choices| choices[random.usize(..3)]);
        let keys = format!(
            "auto_flush_interval=off;auto_flush_rows={flush_rows};auto_flush_bytes={flush_bytes};\
             max_buf_size={max_bytes};"
        );
        let cap = random.usize(500..=CAP);
        // Refusals decide which type is refused next, so the twin, which sees none, takes any.
        let check_types = random.u8(..6) > 0;
        let [rig, twin] = [if check_types { "on" } else { "off" }, "off"]
            .map(|check| Rig::with(scheme, cap, &format!("{keys}check_types={check};")));
        [&rig.receiver, &twin.receiver].into_iter().for_each(allow_any_type);
        Self {
            rig,
            twin,
            model: Model { flush_rows, flush_bytes, max_bytes, check_types, ..Model::default() },
            handles,
            usual_columns: some_columns(&mut random),
            tables: &TABLES[random.usize(..TABLES.len())..],
            steps_per_flush: [8, 40, 150][random.usize(..3)],
            strays: [1, 6, 20][random.usize(..3)],
            random,
        }
    }

    fn step(&mut self) {
        let flushed = self.model.flushed.len();
        match self.random.usize(..4 * self.steps_per_flush) {
            0 => {
                self.model.clear(None);
                self.on_both(Sender::clear);
            }
            1 | 2 => {
                let table = self.table();
                self.model.clear(Some(&table));
                self.on_both(|sender| sender.clear_table(&table));
            }
            3..7 => {
                self.model.flush();
                self.on_both(|sender| _ = sender.flush().unwrap());
            }
            _ if self.random.u8(..3) == 0 => self.write_doomed_row(),
            _ => self.write_row(),
        }
        let pending = self.rig.sender.pending();
        assert_eq!((pending.rows, pending.bytes), self.model.counts());
        assert_eq!(pending, self.twin.sender.pending());
        // Datagrams are lost if they run too far ahead of their receiver.
        if self.model.flushed.len() / 50 > flushed / 50 {
            self.rig.receiver.wait_for_rows(self.model.flushed.len());
            self.twin.receiver.wait_for_rows(self.model.flushed.len());
        }
    }

    fn write_row(&mut self) {
        let given = self.row(false);
        let handles = self.random.bool().then_some(self.handles);
        let outcome = given.start(&mut self.rig.sender, handles).at(given.at);
        let expected = self.model.commit(given.decoded());
        assert_eq!(outcome.clone().map_err(|it| it.kind()), expected, "{outcome:?} for {given:?}");
        if outcome.is_ok() {
            given.start(&mut self.twin.sender, None).at(given.at).unwrap();
        }
    }

    fn write_doomed_row(&mut self) {
        let mut given = self.row(true);
        if self.random.u8(..8) == 0 {
            given.table = ["NEW", "in?valid"][self.random.usize(..2)].into();
        }
        let handles = self.random.bool().then_some(self.handles);
        let doom = self.random.choice(Doom::ALL).unwrap();
        doom.end(given.start(&mut self.rig.sender, handles), given.at);
    }

    fn finish(mut self) {
        self.model.flush();
        assert_same(&by_table(self.rig.rows()), &by_table(self.model.flushed));
        assert_same(&traces(&self.rig.messages()), &traces(&self.twin.messages()));
    }

    fn on_both(&mut self, action: impl Fn(&mut Sender)) {
        action(&mut self.rig.sender);
        action(&mut self.twin.sender);
    }

    fn row(&mut self, is_doomed: bool) -> Given {
        let is_usual = self.random.u8(..4) > 0;
        let columns =
            if is_usual { self.usual_columns.clone() } else { some_columns(&mut self.random) };
        let cells = columns.into_iter().map(|column| self.cell(column, is_doomed)).collect();
        let at = (self.random.u8(..6) > 0).then(|| values::time(&mut self.random));
        Given { table: self.table(), cells, at }
    }

    fn cell(&mut self, column: usize, is_doomed: bool) -> (String, Option<Value<'static>>) {
        let random = &mut self.random;
        let value = match random.u8(..60) {
            0..10 => None,
            10..18 if is_doomed => Some(values::of_type(random.usize(..TYPES), random)),
            n if n < 10 + self.strays && column < CONVERTIBLE => {
                Some(values::stray(column, random))
            }
            _ if column == TYPES => Some(Value::Timestamp(values::time(random))),
            _ => Some(values::of_type(column, random)),
        };
        (self.in_any_case(column_name(column)), value)
    }

    fn table(&mut self) -> String {
        let table = self.tables[self.random.usize(..self.tables.len())];
        self.in_any_case(table.into())
    }

    fn in_any_case(&mut self, name: String) -> String {
        if self.random.u8(..8) == 0 { name.to_uppercase() } else { name }
    }
}

/// Few enough that their row fits the smallest cap.
fn some_columns(random: &mut Rng) -> Vec<usize> {
    let mut columns: Vec<_> = (0..COLUMNS).collect();
    random.shuffle(&mut columns);
    columns.truncate(random.usize(..=6));
    columns
}

fn by_table(mut rows: Vec<DecodedRow>) -> Vec<String> {
    rows.sort_by_key(|row| row.table.to_lowercase());
    rows.iter().map(line).collect()
}

/// Shows only the first difference.
#[track_caller]
fn assert_same<T: PartialEq + std::fmt::Debug>(actual: &[T], expected: &[T]) {
    for index in 0..actual.len().max(expected.len()) {
        assert_eq!(actual.get(index), expected.get(index), "at {index}");
    }
}
