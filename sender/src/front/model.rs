//! A model check of the queue, its lifecycle and a shared producer, under shuttle. A plain
//! stand-in takes the I/O thread's place.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Wake;
use std::time::{Duration, Instant};

use qwp_protocol::{Timestamp, Value};
use shuttle::rand::{Rng, thread_rng};
use shuttle::thread::{self, JoinHandle, Thread};

use super::core::{Core, Ending};
use super::flush::{flush, rollback};
use super::locked::Locked;
use super::write::finish_write;
use crate::buffer::{BufferSet, Fields, RowWriter};
use crate::config::Builder;
use crate::engine::Engine;
use crate::error::{Error, ErrorKind};
use crate::frame::{Frame, Role};
use crate::link::Connector;
use crate::queue::{Command, Progress, Queue, Sleep};
use crate::status::{Pending, Receipt, State};
use crate::store::Extent;
use crate::store::{Backlog, Memory, Stored};
use crate::sync::{Caller, lock, model};

const SCHEDULES: usize = 400;

struct World {
    core: Arc<Core>,
    producer: Arc<Locked>,
    /// The rows whose write returned `Ok`.
    kept: Mutex<BTreeSet<i64>>,
    acked: Mutex<Vec<i64>>,
    /// Those set aside or discarded.
    dropped: Mutex<Vec<i64>>,
}

struct Numbered(i64);

impl Fields for Numbered {
    fn write_fields(&self, row: &mut RowWriter<'_>) {
        row.column("n", self.0).at(Timestamp::from_micros(0));
    }
}

#[derive(Default)]
struct IoThread(OnceLock<Thread>);

impl Wake for IoThread {
    fn wake(self: Arc<Self>) {
        self.0.get().unwrap().unpark();
    }
}

fn one_in(odds: u32) -> bool {
    thread_rng().gen_ratio(1, odds)
}

impl World {
    /// The queue holds one frame at a time, so most flushes have to wait.
    fn start(keys: &str, has_faults: bool) -> (Arc<Self>, JoinHandle<()>) {
        let conf = format!("ws::addr=a;sf_max_total_bytes=1;auto_flush_interval=off;{keys}");
        let settings = Builder::from_conf(&conf).unwrap().settings().unwrap();
        let (io, store) = (Arc::new(IoThread::default()), Box::new(Memory::default()));
        let mut queue = Queue::new(&settings, store, &Backlog::default(), io.clone().into());
        Arc::get_mut(&mut queue).unwrap().needs_pusher = one_in(2);
        let connector = Arc::new(Connector::new(&settings).unwrap());
        let engine = Engine::around(queue, settings, connector);
        let core = Core::around(engine).unwrap();
        let producer = Locked::new(&core, false);
        let (kept, acked, dropped) = Default::default();
        let world = Arc::new(Self { core, producer, kept, acked, dropped });
        let thread = world.spawn(move |world| world.deliver(has_faults));
        io.0.set(thread.thread().clone()).unwrap();
        (world, thread)
    }

    fn spawn<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let world = self.clone();
        thread::spawn(move || work(&world))
    }

    fn write(&self, n: i64) -> bool {
        let (row, writer) = (Numbered(n), Some(Caller::current()));
        let mut put = |buffers: &mut BufferSet| buffers.put(&row.in_table("t"));
        let written = self.producer.try_write(&mut put, writer).map_or(Ok(()), |next| {
            finish_write(next, self.core.queue(), &mut &*self.producer, put, writer, Duration::MAX)
        });
        written.is_ok() && lock(&self.kept).insert(n)
    }

    fn flush(&self) -> Result<Receipt, Error> {
        flush(self.core.queue(), &mut &*self.producer, Some(Caller::current()))
    }

    fn rollback(&self) -> Result<(), Error> {
        let queue = self.core.queue();
        rollback(queue, Some(Caller::current()))?.attempt(queue, &mut &*self.producer).map(drop)
    }

    /// Checks that `Ok` from the wait means what it says, for a caller who has written `own`.
    fn flush_and_wait(&self, own: &[i64]) -> Result<(), Error> {
        let kept = lock(&self.kept).clone();
        self.core.queue().wait(self.flush()?, Duration::MAX)?;
        assert!(own.iter().all(|n| lock(&self.acked).contains(n)), "a wait hid a loss");
        assert!(self.settled().is_superset(&kept), "a wait ended early");
        Ok(())
    }

    fn end(&self, ending: Ending) -> Result<(), Error> {
        let verdict = self.core.end(ending, &mut &*self.producer);
        assert_eq!(self.core.queue().stats(Pending::default()).state, State::Closed);
        verdict
    }

    fn settled(&self) -> BTreeSet<i64> {
        let acked = lock(&self.acked).clone();
        acked.into_iter().chain(lock(&self.dropped).clone()).collect()
    }

    /// Plays the I/O thread, with its timer, and a server that may refuse any frame.
    fn deliver(&self, has_faults: bool) {
        let (queue, mut progress) = (self.core.queue(), Progress::default());
        let mut next = 0;
        queue.adopt_thread();
        while !queue.is_stopping() {
            let tail = queue.begin_turn(Instant::now()).tail;
            queue.take_command(|command| {
                assert_eq!(progress.stats.state, State::Halted, "a command outside a halt");
                (progress.stats.state, progress.cause) = (State::Connected, None);
                if command == Command::Discard {
                    let frames = Extent::Frames(progress.mark..next);
                    let rows = self.settle(&mut progress.mark, next, false);
                    queue.record_discard(&frames, rows);
                    progress.stats.rows_discarded += rows;
                }
                next = progress.mark;
                progress.clone()
            });
            if next < tail && progress.stats.state != State::Halted {
                next += 1;
                match frame_at(queue, next - 1).role {
                    Role::Abort => {
                        progress.stats.rows_discarded +=
                            self.settle(&mut progress.mark, next, false)
                    }
                    role if role.defers() => {}
                    _ => self.answer(&mut progress, next, has_faults),
                }
                queue.publish(progress.clone());
                continue;
            }
            self.core.engine.timer.hurry();
            let is_busy = has_faults && !self.producer.flush_if_free();
            // The real thread would come back in a moment.
            if queue.push_waiting(Instant::now()).is_some() || is_busy {
                thread::yield_now();
                continue;
            }
            if queue.fall_asleep(tail, Instant::now()) == Sleep::Deep && !queue.is_stopping() {
                thread::park();
            }
        }
        queue.finish_stopping(Ok(()));
    }

    fn answer(&self, progress: &mut Progress, next: u64, has_faults: bool) {
        let refusal = Error::new(ErrorKind::Refused, "no");
        if !has_faults || !one_in(3) {
            progress.stats.rows_acked += self.settle(&mut progress.mark, next, true);
        } else if one_in(2) {
            (progress.stats.state, progress.cause) = (State::Halted, Some(refusal));
            progress.alarm.raise(u64::MAX);
        } else {
            // A dead-letter handler that uses its own sender.
            self.write(1000 + next as i64);
            let _ = self.flush_and_wait(&[]);
            let frames = Extent::Frames(progress.mark..next);
            let rows = self.settle(&mut progress.mark, next, false);
            self.core.queue().record_loss(&frames, refusal.counting(rows));
            progress.stats.rows_set_aside += rows;
        }
    }

    /// Moves `mark` to `end`, and returns the rows that it passes.
    fn settle(&self, mark: &mut u64, end: u64, is_acked: bool) -> u64 {
        let positions = std::mem::replace(mark, end)..end;
        let rows = positions.flat_map(|it| frame_at(self.core.queue(), it).decode_rows());
        let numbers = Vec::from_iter(rows.map(|row| match row.get("n") {
            Some(&Value::I64(n)) => n,
            other => panic!("half a row: {other:?}"),
        }));
        lock(if is_acked { &self.acked } else { &self.dropped }).extend(&numbers);
        numbers.len() as u64
    }
}

fn frame_at(queue: &Queue, position: u64) -> Frame {
    let Ok(Stored::Frame(frame)) = queue.store.load(position) else { panic!("it is not queued") };
    frame
}

/// Three writers, each of which writes its rows and then flushes and waits.
fn writers(world: &Arc<World>) -> [JoinHandle<Result<(), Error>>; 3] {
    [0, 1, 2].map(|writer| {
        world.spawn(move |world| {
            let own = Vec::from_iter((10 * writer..10 * writer + 3).filter(|&n| world.write(n)));
            world.flush_and_wait(&own)
        })
    })
}

#[test]
fn with_a_healthy_server_every_wait_ends_well_and_rows_keep_their_order() {
    model::check(SCHEDULES, || {
        let (world, io) = World::start("auto_flush_rows=1;", false);
        writers(&world).into_iter().for_each(|writer| writer.join().unwrap().unwrap());
        world.end(Ending::Close).unwrap();
        io.join().unwrap();
        let mut acked = lock(&world.acked).clone();
        acked.sort_by_key(|n| n / 10);
        assert_eq!(acked, [0, 1, 2, 10, 11, 12, 20, 21, 22]);
    });
}

#[test]
fn closing_amid_writes_commands_and_callbacks_ends_and_accounts_for_every_row() {
    model::check(SCHEDULES, || {
        let keys =
            if one_in(2) { "auto_flush_rows=2;" } else { "auto_flush_rows=1;transaction=on;" };
        let (world, io) = World::start(keys, true);
        let writers = writers(&world);
        let operator = world.spawn(|world| {
            for _ in 0..8 {
                let command = if one_in(2) { Command::Resume } else { Command::Discard };
                world.core.queue().command(command);
                thread::yield_now();
            }
        });
        (0..thread_rng().gen_range(0..80)).for_each(|_| thread::yield_now());
        let closers = [(); 2].map(|()| world.spawn(|world| world.end(Ending::Close)));

        let [first, second] = closers.map(|closer| closer.join().unwrap());
        writers.into_iter().for_each(|writer| drop(writer.join().unwrap()));
        [operator, io].into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(format!("{first:?}"), format!("{second:?}"));

        let (kept, settled) = (lock(&world.kept).clone(), world.settled());
        let unconfirmed = first
            .err()
            .filter(|error| !matches!(error.kind(), ErrorKind::SetAside | ErrorKind::Discarded));
        let unconfirmed = unconfirmed.and_then(|error| error.rows()).unwrap_or(0) as usize;
        assert!(settled.is_subset(&kept));
        assert_eq!(settled.len(), lock(&world.acked).len() + lock(&world.dropped).len());
        assert_eq!(kept.len(), settled.len() + unconfirmed);
    });
}

#[test]
fn a_flush_or_a_close_that_races_a_rollback_commits_all_or_nothing() {
    model::check(SCHEDULES, || {
        let (world, io) = World::start("auto_flush_rows=3;transaction=on;", false);
        // Three rows are queued, and one is pending.
        (0..4).for_each(|n| assert!(world.write(n)));
        let rollback = world.spawn(World::rollback);
        if one_in(2) {
            _ = world.flush_and_wait(&[0, 1, 2, 3]);
        }
        world.end(Ending::Close).unwrap();
        let is_rolled_back = rollback.join().unwrap().is_ok();
        io.join().unwrap();
        let stats = world.core.queue().stats(Pending::default());
        let counts = (stats.rows_acked, stats.rows_discarded);
        assert!(counts == (4, 0) || (counts == (0, 4) && is_rolled_back), "{counts:?}");
    });
}

#[test]
fn a_drop_delivers_what_was_committed_and_nothing_else() {
    model::check(SCHEDULES, || {
        let (world, io) = World::start("auto_flush_rows=1;transaction=on;", false);
        writers(&world).into_iter().for_each(|writer| writer.join().unwrap().unwrap());
        assert!(world.write(100));
        world.flush().unwrap();
        let committed = lock(&world.kept).clone();
        (101..104).for_each(|n| _ = world.write(n));
        world.end(Ending::Drop).unwrap();
        io.join().unwrap();
        assert_eq!(world.settled(), committed);
    });
}
