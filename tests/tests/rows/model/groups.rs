//! Random groups with every kind of ending, on each sender and on a buffer, against a plain model
//! and against a twin that sees only what is kept.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use fastrand::Rng;
use qwp_protocol::Message;
use qwp_sender::{
    AsyncSender, Batch, Buffer, DecodedRow, Error, Fields, Pending, Record, RowWriter, Sender,
    SharedSender, Timestamp, Value,
};
use qwp_testkit::{Receiver, Scheme};
use tokio::runtime::Runtime;

use super::plain::{is_in, row_size};
use super::values::{self, CONVERTIBLE, TYPES};
use super::{
    Given, Handles, TABLES, allow_any_type, assert_same, by_table, column_name, handles, seeds,
};
use crate::rig::{PATIENCE, UNCHECKED, traces};
use crate::rollback::Doom;

/// A `Buffer` has no `check_types`, but takes a type that it is offered twice in a row.
const TWIN_TRIES: usize = 2;

#[test]
fn on_a_sender() {
    run_seeds(|conf| Front::Plain(Sender::connect(conf).unwrap()));
}

#[test]
fn on_a_buffer() {
    run_seeds(|conf| Front::Detached(Box::default(), Sender::connect(conf).unwrap()));
}

#[test]
fn on_a_shared_sender() {
    run_seeds(|conf| Front::Shared(SharedSender::connect(conf).unwrap()));
}

#[test]
fn on_an_async_sender() {
    run_seeds(|conf| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        Front::Tasks(runtime.block_on(AsyncSender::connect(conf)).unwrap(), runtime)
    });
}

fn run_seeds(connect: fn(String) -> Front) {
    let handles = handles();
    for mut random in seeds().map(Rng::with_seed) {
        let (cap, flush_rows) = ([1000, 4000, 1 << 20][random.usize(..3)], random.usize(5..200));
        let keys = format!("auto_flush_interval=off;auto_flush_rows={flush_rows};{UNCHECKED}");
        let servers = [(); 2]
            .map(|()| Receiver::builder(Scheme::Ws).max_message_len(cap).values_as_sent().start());
        let servers = servers.map(Result::unwrap);
        servers.iter().for_each(allow_any_type);
        // Refusals decide which type is refused next, so the twin, which sees none, takes any.
        let front = connect(servers[0].conf() + &keys);
        let twin = connect(servers[1].conf() + &keys + "check_types=off;");
        let flush_rows = if matches!(front, Front::Detached(..)) { usize::MAX } else { flush_rows };
        let (pending, flushed) = Default::default();
        let mut run = Run { front, twin, pending, flushed, flush_rows, random, handles: &handles };
        (0..150).for_each(|step| run.step(step));
        run.flush();

        assert_eq!(servers[0].violations(), [""; 0]);
        assert_same(&by_table(servers[0].rows()), &by_table(run.flushed));
        assert_same(&traces(&servers[0].messages()), &traces(&servers[1].messages()));
        assert_each_group_has_one_commit(&servers[0].messages());
    }
}

fn assert_each_group_has_one_commit(messages: &[Vec<u8>]) {
    let (mut commit_of, mut commits) = (HashMap::new(), 0);
    for bytes in messages {
        let message = Message::decode(bytes, 1 << 20).unwrap();
        let columns = message.blocks.iter().flat_map(|block| &block.columns);
        for column in columns.filter(|column| column.name == "group") {
            for group in column.values.chunks(8) {
                assert_eq!(*commit_of.entry(group.to_vec()).or_insert(commits), commits);
            }
        }
        commits += usize::from(!message.flags.defer_commit);
    }
}

#[derive(Debug)]
enum Write {
    Row(Given),
    Record(Given),
    Doomed(Given, Doom),
    /// Rows that have the same columns.
    Batch(Vec<Given>),
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Ending {
    Commit,
    Cancel,
    Drop,
    Leak,
    Panic,
}

enum Front {
    Plain(Sender),
    Detached(Box<Buffer>, Sender),
    Shared(SharedSender),
    Tasks(AsyncSender, Runtime),
}

/// Makes `$writes` in `$group`, each up to `$tries` times, and ends it. Gives those that are kept.
macro_rules! in_group {
    ($group:expr, $writes:expr, $tries:expr, $handles:expr, $ending:expr, $commit:expr) => {{
        let (mut group, mut kept) = ($group, $writes);
        kept.retain(|write| {
            (0..$tries).any(|_| match write {
                Write::Row(row) => row.fill(group.table(&row.table), $handles).at(row.at).is_ok(),
                Write::Record(row) => group.write(row).is_ok(),
                Write::Doomed(row, doom) => {
                    doom.end(row.fill(group.table(&row.table), $handles), row.at);
                    false
                }
                Write::Batch(rows) => with_batch(rows, |batch| group.write_batch(batch)).is_ok(),
            })
        });
        let mut is_committed = false;
        match $ending {
            Ending::Commit => is_committed = $commit(group.commit()).is_ok(),
            Ending::Cancel => group.cancel(),
            Ending::Drop => drop(group),
            Ending::Leak => std::mem::forget(group),
            Ending::Panic => drop(catch_unwind(AssertUnwindSafe(move || {
                let _held = group;
                resume_unwind(Box::new(()))
            }))),
        }
        if is_committed { kept } else { Vec::new() }
    }};
}

impl Front {
    fn group(
        &mut self,
        writes: Vec<Write>,
        tries: usize,
        handles: Option<&Handles>,
        end: Ending,
    ) -> Vec<Write> {
        use std::convert::identity;
        match self {
            Self::Plain(sender) => in_group!(sender.group(), writes, tries, handles, end, identity),
            Self::Detached(buffer, _) => {
                in_group!(buffer.group(), writes, tries, handles, end, identity)
            }
            Self::Shared(sender) => {
                in_group!(sender.group(), writes, tries, handles, end, identity)
            }
            Self::Tasks(sender, runtime) => {
                in_group!(sender.group(), writes, tries, handles, end, |it| runtime.block_on(it))
            }
        }
    }

    fn write(&mut self, row: &Given) -> Result<(), Error> {
        match self {
            Self::Plain(sender) => sender.write(row),
            Self::Detached(buffer, _) => buffer.write(row),
            Self::Shared(sender) => sender.write(row),
            Self::Tasks(sender, runtime) => runtime.block_on(sender.write(row)),
        }
    }

    fn pending(&self) -> Pending {
        match self {
            Self::Plain(sender) => sender.pending(),
            Self::Detached(buffer, _) => buffer.pending(),
            Self::Shared(sender) => sender.pending(),
            Self::Tasks(sender, _) => sender.pending(),
        }
    }

    /// Says whether this front can do that.
    fn clear_table(&mut self, table: &str) -> bool {
        match self {
            Self::Plain(sender) => sender.clear_table(table),
            Self::Detached(buffer, _) => buffer.clear_table(table),
            Self::Shared(_) | Self::Tasks(..) => return false,
        }
        true
    }

    fn deliver(&mut self) -> Result<(), Error> {
        match self {
            Self::Plain(sender) => qwp_tests::settle(sender),
            Self::Detached(buffer, sender) => {
                sender.append(buffer)?;
                buffer.clear();
                qwp_tests::settle(sender)
            }
            Self::Shared(sender) => sender.wait(sender.flush()?, PATIENCE),
            Self::Tasks(sender, runtime) => {
                runtime.block_on(async { sender.wait(sender.flush().await?, PATIENCE).await })
            }
        }
    }
}

struct Run<'a> {
    front: Front,
    twin: Front,
    pending: Vec<DecodedRow>,
    flushed: Vec<DecodedRow>,
    flush_rows: usize,
    random: Rng,
    handles: &'a Handles,
}

impl Run<'_> {
    fn step(&mut self, step: i64) {
        match self.random.u8(..40) {
            0 => self.flush(),
            1 => self.clear_table(),
            2..12 => {
                let row = self.rows(1, None, false).remove(0);
                if self.front.write(&row).is_ok() {
                    assert!((0..TWIN_TRIES).any(|_| self.twin.write(&row).is_ok()));
                    self.pending.push(row.decoded());
                }
            }
            _ => self.group(step),
        }
        if self.pending.len() >= self.flush_rows {
            self.flushed.append(&mut self.pending);
        }
        let Pending { rows, bytes, .. } = self.front.pending();
        assert_eq!((rows, bytes), (self.pending.len(), self.pending.iter().map(row_size).sum()));
        if let Front::Detached(buffer, _) = &self.front
            && step % 16 == 0
        {
            assert_same(&by_table(buffer.rows()), &by_table(self.pending.clone()));
            let Front::Detached(twin, _) = &self.twin else { unreachable!() };
            assert_eq!(twin.rows().len(), rows);
        }
    }

    fn group(&mut self, id: i64) {
        let endings = [Ending::Cancel, Ending::Drop, Ending::Leak, Ending::Panic];
        let end = endings.get(self.random.usize(..8)).copied().unwrap_or(Ending::Commit);
        let most = if self.random.u8(..8) == 0 { 30 } else { 5 };
        let count = self.random.usize(..most);
        let writes = (0..count).map(|_| self.write(id, end != Ending::Commit)).collect();
        let handles = self.random.bool().then_some(self.handles);
        let kept = self.front.group(writes, 1, handles, end);
        for write in &kept {
            match write {
                Write::Row(row) | Write::Record(row) => self.pending.push(row.decoded()),
                Write::Batch(rows) => self.pending.extend(rows.iter().map(Given::decoded)),
                Write::Doomed(..) => unreachable!(),
            }
        }
        if let count @ 1.. = kept.len() {
            assert_eq!(self.twin.group(kept, TWIN_TRIES, None, Ending::Commit).len(), count);
        }
    }

    fn clear_table(&mut self) {
        let table = TABLES[self.random.usize(..TABLES.len())];
        if self.front.clear_table(table) && self.twin.clear_table(table) {
            let in_table = self.pending.iter().filter(|row| is_in(row, table));
            let groups = Vec::from_iter(in_table.filter_map(|row| row.get("group").cloned()));
            let groups = Vec::from_iter(groups.into_iter().map(Value::into_owned));
            let is_in_group =
                |row: &DecodedRow| groups.iter().any(|it| row.get("group") == Some(it));
            self.pending.retain(|row| !is_in(row, table) && !is_in_group(row));
        }
    }

    fn flush(&mut self) {
        self.front.deliver().unwrap();
        self.twin.deliver().unwrap();
        self.flushed.append(&mut self.pending);
    }

    fn write(&mut self, group: i64, is_doomed: bool) -> Write {
        let choice = self.random.u8(..8);
        let count = if choice == 0 { self.random.usize(1..12) } else { 1 };
        let mut rows = self.rows(count, Some(group), is_doomed || choice == 1);
        match choice {
            0 => Write::Batch(rows),
            // A buffer has no small limit, so the first doom is left out.
            1 => Write::Doomed(rows.remove(0), Doom::ALL[self.random.usize(1..Doom::ALL.len())]),
            2 | 3 => Write::Record(rows.remove(0)),
            _ => Write::Row(rows.remove(0)),
        }
    }

    /// Rows that are doomed may have any table and any types, since the server never sees them.
    fn rows(&mut self, count: usize, group: Option<i64>, is_doomed: bool) -> Vec<Given> {
        let random = &mut self.random;
        let table = match random.usize(..TABLES.len() + usize::from(is_doomed)) {
            index if index < TABLES.len() => TABLES[index].to_owned(),
            _ => format!("new{}", random.u8(..3)),
        };
        // Symbols, times and decimals change more than their own column, so they come most often.
        let mut columns = vec![8, 10, 16, 17, TYPES, random.usize(..TYPES), random.usize(..TYPES)];
        columns.sort();
        columns.dedup();
        random.shuffle(&mut columns);
        columns.truncate(random.usize(..5));
        let has_time = !columns.contains(&TYPES);
        let is_stray = random.u8(..5) == 0;
        let mut type_of = |it| if is_stray && it < CONVERTIBLE { random.usize(8..11) } else { it };
        let types: HashMap<_, _> = columns.iter().map(|&it| (it, type_of(it))).collect();
        let mut cell = |column: usize| {
            let value = match random.u8(..40) {
                0..6 => None,
                6..12 if is_doomed => Some(values::of_type(random.usize(..CONVERTIBLE), random)),
                _ if column == TYPES => Some(Value::Timestamp(values::time(random))),
                _ => Some(values::of_type(types[&column], random)),
            };
            (column_name(column), value)
        };
        let mark = group.map(|id| ("group".to_owned(), Some(Value::I64(id))));
        let cells = |_| columns.iter().map(|&it| cell(it)).chain(mark.clone()).collect();
        let cells: Vec<_> = (0..count).map(cells).collect();
        let mut time = || (has_time && random.u8(..6) > 0).then(|| values::time(random));
        cells.into_iter().map(|cells| Given { table: table.clone(), cells, at: time() }).collect()
    }
}

fn with_batch<T>(rows: &[Given], write: impl FnOnce(&Batch<'_>) -> T) -> T {
    let column = |index: usize| Vec::from_iter(rows.iter().map(|row| row.cells[index].1.clone()));
    let columns = Vec::from_iter((0..rows[0].cells.len()).map(column));
    let times: Vec<Option<Timestamp>> = rows.iter().map(|row| row.at).collect();
    let named = rows[0].cells.iter().zip(&columns);
    let batch = named.fold(Batch::new(&rows[0].table), |it, (cell, all)| it.column(&cell.0, all));
    write(&batch.at(&times))
}

impl Fields for Given {
    fn write_fields(&self, row: &mut RowWriter<'_>) {
        self.cells.iter().fold(row, |row, (name, value)| row.column(name, value)).at(self.at);
    }
}

impl Record for Given {
    fn table(&self) -> &str {
        &self.table
    }
}
