use std::time::Duration;

use qwp_sender::{ColumnHandle, ErrorKind, Fields, Record, Sender, Value};
use qwp_testkit::Receiver;

const NAMES: [&str; 4] = ["a", "b", "c", "d"];
const TABLES: [&str; 2] = ["left", "right"];

/// Each value tells its row and its column, so one in the wrong place shows.
fn value(id: u64, column: usize) -> u64 {
    id * 10 + column as u64
}

#[derive(Record)]
struct Wide {
    a: u64,
    b: u64,
    c: u64,
    d: u64,
}

/// A sender, and the rows that it must deliver: their table, id and columns.
struct Subject {
    sender: Sender,
    server: Receiver,
    pending: Vec<(&'static str, u64, Vec<usize>)>,
    flushed: Vec<(&'static str, u64, Vec<usize>)>,
}

impl Subject {
    fn new() -> Self {
        let server = Receiver::ws();
        let sender = Sender::connect(server.conf() + "auto_flush=off;").unwrap();
        Self { sender, server, pending: Vec::new(), flushed: Vec::new() }
    }

    fn flush(&mut self) {
        let receipt = self.sender.flush().unwrap();
        self.sender.wait(receipt, Duration::from_secs(60)).unwrap();
        self.flushed.append(&mut self.pending);
    }

    fn step(&mut self, id: u64, handles: &[ColumnHandle], rng: &mut fastrand::Rng) {
        let table = TABLES[rng.usize(..2)];
        let wide = Wide { a: value(id, 0), b: value(id, 1), c: value(id, 2), d: value(id, 3) };
        match rng.u8(..16) {
            0 => self.flush(),
            1 | 2 => {
                self.sender.clear();
                self.pending.clear();
            }
            3 => {
                self.sender.clear_table(table);
                self.pending.retain(|row| row.0 != table);
            }
            4..=6 => {
                self.sender.write(&wide.in_table(table)).unwrap();
                self.pending.push((table, id, vec![0, 1, 2, 3]));
            }
            7 | 8 => {
                _ = self.sender.write(&Wide { d: u64::MAX, ..wide }.in_table(table)).unwrap_err()
            }
            ending => {
                let mut columns = vec![0, 1, 2, 3];
                rng.shuffle(&mut columns);
                columns.truncate(rng.usize(1..=4));
                let row = columns.iter().fold(self.sender.table(table), |row, &column| {
                    row.column(&handles[column], value(id, column))
                });
                if ending < 12 {
                    return row.cancel();
                }
                row.at_now().unwrap();
                columns.sort();
                self.pending.push((table, id, columns));
            }
        }
    }

    fn check(mut self) {
        self.flush();
        let mut rows = self.server.rows();
        rows.sort_by(|a, b| a.table.cmp(&b.table));
        self.flushed.sort_by_key(|row| row.0);
        assert!(rows.len() > 50);
        assert_eq!(rows.len(), self.flushed.len());
        for (mut row, (table, id, columns)) in rows.into_iter().zip(self.flushed) {
            let cell = |column: usize| (NAMES[column].into(), Value::I64(value(id, column) as i64));
            row.cells.sort_by(|a, b| a.0.cmp(&b.0));
            assert_eq!((&*row.table, row.cells), (table, columns.into_iter().map(cell).collect()));
        }
    }
}

/// A record's handles are statics, so they too are shared by the tables, senders and threads.
#[test]
fn handles_mean_their_own_column_through_rollbacks_clears_flushes_tables_and_senders() {
    let handles = &NAMES.map(|name| ColumnHandle::new(name).unwrap());
    std::thread::scope(|scope| {
        for seed in 0..2 {
            scope.spawn(move || {
                let mut rng = fastrand::Rng::with_seed(seed);
                let mut subjects = [Subject::new(), Subject::new()];
                (0..3000).for_each(|id| subjects[rng.usize(..2)].step(id, handles, &mut rng));
                subjects.into_iter().for_each(Subject::check);
            });
        }
    });
}

#[test]
fn a_handle_needs_a_valid_name() {
    let error = ColumnHandle::new("a.b").unwrap_err();
    assert_eq!((error.kind(), error.column()), (ErrorKind::InvalidRow, Some("a.b")));
}
