//! Plays a plan: starts each sender, runs its writers, and ends it.

use std::any::Any;
use std::fmt::{Display, Write};
use std::path::Path;
use std::pin::pin;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use std::{mem, panic, thread};

use qwp_sender::spool::Slot;
use qwp_sender::{Buffer, Builder, DeadLetter, ErrorKind, Handle, State};
use qwp_testkit::{Fault, Scheme};
use tokio::runtime::{self, Runtime};
use tokio::task::JoinError;

use crate::front::{AnySender, checked};
use crate::history::{History, Letter, LifeHistory, rows_in};
use crate::plan::{Ending, Front, Handler, Life, Phase, Plan, Step, Triggers};
use crate::row::{Shape, TestRow};
use crate::server::Server;
use crate::writer::{PlannedPanic, World, Writer};

/// Longer than a plan may take, so that a wait that only this would end is a failure.
const NEVER_MILLIS: u64 = 3_600_000;

pub fn run(plan: &Plan) -> History {
    let server = Server::start(plan);
    let world = Arc::new(World { plan: plan.clone(), server, history: Mutex::default() });
    let spool = plan.has_spool.then(|| tempfile::tempdir().unwrap());
    let spool = spool.as_ref().map(|dir| dir.path());
    for life in &plan.lives {
        Run::new(&world, life, spool).play();
    }

    let (mut history, receiver) = (mem::take(&mut *world.history()), &world.server.receiver);
    // Nothing acknowledges a datagram, so the last may still be on their way.
    let on_the_way = if plan.scheme == Scheme::Udp { history.kept_in(0).count() } else { 0 };
    history.arrived = receiver.wait_for_rows(on_the_way);
    history.spooled_letters =
        spool.map(|dir| dead_letters_in(dir, plan.lives.len() - 1)).unwrap_or_default();
    assert_eq!(receiver.violations(), [""; 0]);
    history
}

/// One life, as it is played.
struct Run<'a> {
    world: &'a Arc<World>,
    life: &'a Life,
    spool: Option<&'a Path>,
    /// Only an async sender has one.
    runtime: Option<Runtime>,
    /// The clone that the dead-letter handler writes to.
    handlers_clone: Arc<Mutex<Option<AnySender>>>,
    /// Takes the index of each new receipt.
    watcher: Option<mpsc::Sender<usize>>,
}

impl<'a> Run<'a> {
    fn new(world: &'a Arc<World>, life: &'a Life, spool: Option<&'a Path>) -> Self {
        let runtime = (life.front == Front::Async).then(|| {
            let mut builder = runtime::Builder::new_multi_thread();
            builder.worker_threads(2).thread_name(plan_name()).enable_time().build().unwrap()
        });
        Self { world, life, spool, runtime, handlers_clone: Arc::default(), watcher: None }
    }

    fn play(mut self) {
        let (world, life) = (self.world, self.life);
        world.history().lives.push(LifeHistory::default());
        let arrived_before = world.server.receiver.row_count();
        let mut sender = self.block_on(AnySender::connect(life.front, &self.builder())).unwrap();
        if world.plan.handler == Some(Handler::Writes) {
            *self.handlers_clone.lock().unwrap() = sender.share(life.has_clones);
        }

        let handle = sender.handle();
        let watcher = life.has_watcher.then(|| self.start_watcher(handle.clone()));

        if let Some(phase) = &life.settled_phase {
            sender = self.play_phase(sender, phase, false).pop().unwrap();
            sender = self.block_on(self.settle(sender));
            let arrived = (world.server.receiver.row_count() - arrived_before) as u64;
            let acked = sender.stats().rows_acked;
            let is_true = acked == arrived || (acked < arrived && world.plan.may_repeat());
            assert!(
                is_true || world.plan.scheme == Scheme::Udp,
                "{acked} acked, {arrived} arrived"
            );
        }
        if life.ends_in_outage {
            world.server.begin_outage(Fault::Status(503));
        }
        if !life.ending.is_close() {
            // Otherwise no writer would drop the last clone.
            *self.handlers_clone.lock().unwrap() = None;
        }
        let mut clones = self.play_phase(sender, &life.last_phase, true);
        if life.ending == Ending::Close {
            self.block_on(close(world, clones.pop().unwrap(), self.spool));
        }
        clones.into_iter().for_each(|clone| self.block_on(check_closed(clone)));
        let handlers_clone = self.handlers_clone.lock().unwrap().take();
        drop(handlers_clone);

        // A runtime's drop waits for that of an async sender.
        self.runtime = None;
        self.watcher = None;
        watcher.into_iter().for_each(|it| it.join().unwrap());
        let receipts = world.history().life().receipts.len();
        (0..receipts).for_each(|index| world.observe(index, |receipt| handle.outcome(receipt)));

        let left_in_spool = self.spool.map_or(0, rows_in_free_slot);
        world.server.wait_until_idle();
        let mut history = world.history();
        let spooled = self.spool.map(|dir| dead_letters_in(dir, history.lives.len() - 1));
        history.life().set_aside =
            rows_in(spooled.as_ref().unwrap_or(&history.handled)).len() as u64;
        history.life().last_stats = checked(handle.stats());
        history.life().left_in_spool = left_in_spool;
    }

    fn start_watcher(&mut self, handle: Handle) -> thread::JoinHandle<()> {
        let (world, (post, issued)) = (self.world.clone(), mpsc::channel());
        self.watcher = Some(post);
        let thread = thread::Builder::new().name(plan_name());
        thread.spawn(move || world.watch(&handle, issued)).unwrap()
    }

    fn builder(&self) -> Builder {
        let conf = self.world.server.receiver.conf() + &keys(&self.world.plan, self.life);
        let mut builder = Builder::from_conf(&conf).unwrap();
        if let Some(dir) = self.spool {
            builder = builder.sf_dir(dir);
        }
        let Some(handler) = self.world.plan.handler else { return builder };
        let (world, clone) = (self.world.clone(), self.handlers_clone.clone());
        builder.on_dead_letter(move |letter: DeadLetter| {
            if handler == Handler::Sleeps {
                thread::sleep(Duration::from_millis(2));
            }
            if let Some(sender) = &mut *clone.lock().unwrap() {
                // Each call is a caller of its own, since nothing says which thread makes it.
                let caller = world.history().tick() as usize;
                let rows = world.history().begin(caller, 1, Shape::SMALL);
                if sender.write_from_callback(&rows[0]) {
                    world.history().keep(&rows);
                } else {
                    world.history().life().refused += 1;
                }
            }
            assert_eq!(Buffer::from(&letter).pending().rows, letter.rows().len());
            let mut history = world.history();
            let life = history.lives.len() - 1;
            history.handled.push(Letter::new(life, &letter));
        })
    }

    fn writer(&self, sender: AnySender, is_last_phase: bool) -> Writer {
        let (world, life) = (self.world.clone(), self.life.clone());
        let caller = world.new_caller(life.front);
        let (handle, watcher, buffer) = (sender.handle(), self.watcher.clone(), Buffer::new());
        Writer { world, sender, life, caller, is_last_phase, handle, watcher, buffer, successes: 0 }
    }

    /// Gives each writer the sender, and returns those that the writers have not ended.
    fn play_phase(&self, sender: AnySender, phase: &Phase, is_last: bool) -> Vec<AnySender> {
        if phase.writers.is_empty() {
            return vec![sender];
        }
        let clones = Vec::from_iter(
            phase.writers[1..].iter().flat_map(|_| sender.share(self.life.has_clones)),
        );
        let senders = [sender].into_iter().chain(clones);
        let jobs = senders.zip(&phase.writers).enumerate().map(|(index, (sender, steps))| {
            let spool = self.spool.map(Path::to_owned);
            let (writer, steps) = (self.writer(sender, is_last), steps.clone());
            async move { work(writer, &steps, index == 0, spool.as_deref()).await }
        });
        let server = &self.world.server;
        let results: Vec<thread::Result<_>> = thread::scope(|scope| {
            scope.spawn(|| phase.disruptions.iter().for_each(|it| server.disrupt(it)));
            if let Some(runtime) = &self.runtime {
                let tasks = Vec::from_iter(jobs.map(|job| runtime.spawn(job)));
                let join = |task| runtime.block_on(task);
                tasks.into_iter().map(join).map(|it| it.map_err(JoinError::into_panic)).collect()
            } else {
                let thread = || thread::Builder::new().name(plan_name());
                let threads = Vec::from_iter(jobs.map(|job| thread().spawn(|| poll_once(job))));
                threads.into_iter().map(|thread| thread.unwrap().join()).collect()
            }
        });
        let pass_on = |payload: Box<dyn Any + Send>| match payload.is::<PlannedPanic>() {
            true => None,
            false => panic::resume_unwind(payload),
        };
        results.into_iter().filter_map(|result| result.unwrap_or_else(pass_on)).collect()
    }

    /// Flushes and waits, through any halts, until nothing is pending or queued. Then checks the
    /// counts that are known exactly.
    async fn settle(&self, sender: AnySender) -> AnySender {
        let mut writer = self.writer(sender, false);
        let handled = || self.world.history().handled.len();
        loop {
            // The handler may write more rows meanwhile, even in a call that has already begun.
            let before = handled();
            if writer.flush_and_wait().await && handled() == before {
                let stats = writer.sender.stats();
                assert_eq!((stats.rows_pending, stats.rows_queued), (0, 0), "{stats:?}");
                let mut history = self.world.history();
                let life = history.lives.len() - 1;
                let recovered = history.lives[..life].last().map_or(0, |it| it.left_in_spool);
                let kept = history.kept_in(life).count() as u64;
                assert_eq!(
                    stats.rows_flushed,
                    recovered + kept,
                    "{recovered} recovered: {stats:?}"
                );
                assert_eq!(stats.rows_refused, history.life().refused, "{stats:?}");
                history.life().settled = Some((history.tick(), stats));
                return writer.sender;
            }
            writer.end_any_halt();
            thread::yield_now();
        }
    }

    fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        match &self.runtime {
            Some(runtime) => runtime.block_on(future),
            None => poll_once(future),
        }
    }
}

/// Plays a writer's steps and its part in the ending. Returns its sender if it still has it.
async fn work(
    mut writer: Writer,
    steps: &[Step],
    is_first: bool,
    spool: Option<&Path>,
) -> Option<AnySender> {
    for step in steps {
        match step {
            Step::HandOver(steps) => writer = hand_over(writer, steps.clone()).await,
            _ => writer.play(step).await,
        }
    }
    match writer.is_last_phase.then_some(writer.life.ending) {
        Some(Ending::CloseUnderLoad) if is_first => {
            close(&writer.world, writer.sender, spool).await
        }
        Some(Ending::Drop) => drop(writer),
        Some(Ending::EarlyReturn | Ending::Panic) => _ = writer.leave_abruptly(),
        None | Some(Ending::Close | Ending::CloseUnderLoad) => return Some(writer.sender),
    }
    None
}

/// Has a new thread or task play `steps`, and waits for it.
async fn hand_over(mut writer: Writer, steps: Vec<Step>) -> Writer {
    let (front, own) = (writer.life.front, writer.caller);
    writer.caller = writer.world.new_caller(front);
    let job = async move {
        for step in &steps {
            writer.play(step).await;
        }
        writer
    };
    let writer = if front == Front::Async {
        tokio::spawn(job).await.unwrap()
    } else {
        thread::Builder::new().name(plan_name()).spawn(|| poll_once(job)).unwrap().join().unwrap()
    };
    Writer { caller: own, ..writer }
}

async fn close(world: &World, sender: AnySender, spool: Option<&Path>) {
    let error = sender.close().await.err();
    error.iter().for_each(|error| world.collect_letters(error));
    let unsent = error.as_ref().and_then(|error| error.unsent());
    world.history().life().unsent = unsent.map(|buffer| buffer.rows()).unwrap_or_default();
    world.history().life().close_error = error;
    spool.map(rows_in_free_slot);
}

async fn check_closed(mut clone: AnySender) {
    assert_eq!(clone.stats().state, State::Closed);
    let result = clone.write(&TestRow::new(0, Shape::SMALL)).await;
    assert_eq!(result.map_err(|error| error.kind()), Err(ErrorKind::Closed));
}

/// Threads bear the name of their plan, so that a failed assertion shows it.
fn plan_name() -> String {
    thread::current().name().unwrap_or_default().into()
}

fn poll_once<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => unreachable!("only an async sender awaits anything"),
    }
}

fn rows_in_free_slot(spool: &Path) -> u64 {
    let report = Slot::open(spool.join("default")).unwrap().verify().unwrap();
    assert!(!report.summary.in_use, "the sender has ended, but still holds its slot");
    assert_eq!(report.damage, []);
    report.summary.rows
}

fn dead_letters_in(spool: &Path, life: usize) -> Vec<Letter> {
    let slot = Slot::open(spool.join("default")).unwrap();
    slot.dead_letters()
        .unwrap()
        .map(|letter| Letter::new(life, &letter.unwrap().contents))
        .collect()
}

/// The connect string after its address. A key is left out unless the plan needs it.
fn keys(plan: &Plan, life: &Life) -> String {
    let mut keys = String::new();
    let mut set = |key: &str, value: &dyn Display| write!(keys, "{key}={value};").unwrap();
    match plan.triggers {
        Triggers::Default => {}
        Triggers::Off => set("auto_flush", &"off"),
        Triggers::Given { rows, bytes, millis } => {
            for (name, value) in [("rows", rows), ("bytes", bytes), ("interval", millis)] {
                set(
                    &format!("auto_flush_{name}"),
                    &value.map_or("off".into(), |it| it.to_string()),
                );
            }
        }
    }
    let limits = plan.limits;
    // A spool bounds the whole wait by default, which a busy machine could then pass.
    let close_millis = life.close_millis.or(plan.has_spool.then_some(NEVER_MILLIS));
    let append_millis = life.append_millis.or(limits.queue.map(|_| NEVER_MILLIS));
    let sizes = [
        ("max_buf_size", limits.buffer),
        ("sf_max_total_bytes", limits.queue),
        ("sf_max_segment_bytes", limits.segment),
        ("max_datagram_size", limits.message.filter(|_| plan.scheme == Scheme::Udp)),
        ("close_flush_timeout_millis", close_millis.map(|it| it as usize)),
        ("sf_append_deadline_millis", append_millis.map(|it| it as usize)),
    ];
    sizes
        .iter()
        .filter_map(|(key, size)| Some((key, (*size)?)))
        .for_each(|(key, size)| set(key, &size));
    if plan.has_transactions {
        set("transaction", &"on");
    }
    if plan.fails_on_halt == plan.has_spool && plan.scheme != Scheme::Udp {
        set("fail_on_halt", &if plan.fails_on_halt { "on" } else { "off" });
    }
    if !plan.knows_tables {
        set("schema_mode", &"off");
    }
    if plan.is_terminal {
        set("on_schema_error", &"terminal");
    }
    if plan.has_durable_acks {
        set("request_durable_ack", &"on");
        set("durable_ack_keepalive_interval_millis", &2);
    }
    if plan.may_reconnect() {
        set("reconnect_initial_backoff_millis", &1);
        set("reconnect_max_backoff_millis", &4);
        // Whether faults add up to a stall depends on the machine's speed, so none may.
        if plan.scheme == Scheme::Ws {
            set("poison_min_escalation_window_millis", &NEVER_MILLIS);
        } else {
            set("retry_timeout", &NEVER_MILLIS);
            set("retry_max_backoff_millis", &10);
        }
    }
    keys
}
