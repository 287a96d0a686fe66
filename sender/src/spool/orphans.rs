//! Delivers and removes the slots that other senders have abandoned.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::Slot;
use crate::config::{InitialConnect, Settings, SpoolSettings};
use crate::engine::Engine;
use crate::error::{Error, ErrorKind};
use crate::queue::Queue;
use crate::status::{Event, EventKind, Pending, State};
use crate::store::disk::checkpoint::Checkpoint;
use crate::store::disk::dir::Dir;
use crate::store::disk::lock::{LOCK, has_owner, take_ownership};
use crate::store::disk::recovery::{self, Survey};
use crate::store::disk::{letters, remainders, spare};
use crate::sync::{block_until, lock};

/// The longest time between two looks at `sf_dir`.
const SCAN_INTERVAL: Duration = Duration::from_secs(60);
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
/// A slot that makes no progress for this long gives way to the others.
const PATIENCE: Duration = Duration::from_secs(30);

/// Dropping it stops the drainers, and frees the slots that they hold.
pub(crate) struct Drainers {
    pool: Arc<DrainerPool>,
    thread: Option<JoinHandle<()>>,
}

struct DrainerPool {
    settings: Settings,
    spool: SpoolSettings,
    /// The queue of the sender that they work for.
    sender: Arc<Queue>,
    /// The queues that are being drained, or `None` once it is time to stop.
    working: Mutex<Option<Vec<Arc<Queue>>>>,
    stopped: Condvar,
}

impl Drainers {
    /// Starts them, if the settings ask for any.
    pub fn start(settings: &Settings, sender: &Arc<Queue>) -> io::Result<Option<Self>> {
        let Some(mut spool) = settings.spool.clone().filter(|it| it.orphan_drainers > 0) else {
            return Ok(None);
        };
        spool.dir = std::path::absolute(&spool.dir)?;
        let mut settings = settings.clone();
        // The handler would take news of their connections for news of the sender's own.
        settings.observers.on_event = settings.observers.on_event.map(|handler| {
            use EventKind::{ConnectFailed, Connected, Disconnected};
            Arc::new(move |event: Event| {
                if !matches!(event.kind(), Connected | ConnectFailed | Disconnected) {
                    handler(event);
                }
            }) as _
        });
        let (working, stopped) = (Mutex::new(Some(Vec::new())), Condvar::new());
        let pool =
            Arc::new(DrainerPool { settings, spool, sender: sender.clone(), working, stopped });
        let theirs = pool.clone();
        let thread = named_thread().spawn(move || theirs.supervise())?;
        Ok(Some(Self { pool, thread: Some(thread) }))
    }
}

impl Drop for Drainers {
    fn drop(&mut self) {
        if self.pool.sender.is_forked() {
            // The thread is the parent's.
            return std::mem::forget(self.thread.take());
        }
        let working = lock(&self.pool.working).take();
        working.into_iter().flatten().for_each(|queue| queue.begin_stopping());
        self.pool.stopped.notify_all();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn named_thread() -> thread::Builder {
    thread::Builder::new().name("qwp-orphans".into())
}

impl DrainerPool {
    fn supervise(&self) {
        let mut pause = SHORTEST_PAUSE;
        loop {
            // To hold a slot that cannot be delivered would only keep its owner from returning.
            let longest = match self.sender.stats(Pending::default()).state {
                State::Connecting => Duration::from_secs(1),
                _ if self.make_pass() => {
                    pause = SCAN_INTERVAL;
                    SCAN_INTERVAL
                }
                _ => SCAN_INTERVAL,
            };
            let working = lock(&self.working);
            let waited = self.stopped.wait_timeout_while(working, pause, |it| it.is_some());
            if waited.unwrap_or_else(PoisonError::into_inner).0.is_none() {
                return;
            }
            pause = (2 * pause).min(longest);
        }
    }

    /// Deals with each slot once, and says whether none is left to try again.
    fn make_pass(&self) -> bool {
        let found = Slot::find_all(&self.spool.dir);
        let Ok(mut slots) = found.inspect_err(|error| tracing::warn!(%error, "orphans must wait"))
        else {
            return false;
        };
        slots.retain(|path| !path.ends_with(&self.spool.sender_id));
        let helpers = self.spool.orphan_drainers.min(slots.len()).saturating_sub(1);
        let slots = Mutex::new(slots.into_iter());
        let work = || {
            let next = || lock(&self.working).as_ref().and_then(|_| lock(&slots).next());
            std::iter::from_fn(next).map(|path| usize::from(!self.adopt(path))).sum::<usize>()
        };
        thread::scope(|scope| {
            // Where the system has no more threads, fewer share the work.
            let spawn = |_| named_thread().spawn_scoped(scope, work).ok();
            let helpers: Vec<_> = (0..helpers).map_while(spawn).collect();
            let left = work();
            left + helpers.into_iter().map(|it| it.join().unwrap_or(1)).sum::<usize>() == 0
        })
    }

    /// Says whether the slot needs no more of us for now.
    fn adopt(&self, path: PathBuf) -> bool {
        let outcome = Dir::real(&path).and_then(|dir| {
            let entries = dir.list_if_present()?;
            let is_ours = recovery::is_slot(&entries) && !entries.iter().any(recovery::is_foreign);
            if !is_ours || has_owner(&dir)? {
                return Ok(());
            }
            if !is_drained(&dir)? {
                self.drain(&dir)?;
            }
            remove_if_empty(&dir)
        });
        if let Some(error) = outcome.as_ref().err().filter(|it| it.kind() != ErrorKind::Closed) {
            tracing::warn!(slot = ?path, %error, "an abandoned slot is left for later");
        }
        outcome.is_ok()
    }

    fn drain(&self, dir: &Dir) -> Result<(), Error> {
        let sender_id = dir.path().file_name().unwrap_or_default().to_string_lossy().into();
        let spool = Some(SpoolSettings { sender_id, orphan_drainers: 0, ..self.spool.clone() });
        let engine = Engine::start(Settings { spool, ..self.settings.clone() })?;
        match &mut *lock(&self.working) {
            Some(working) => working.push(engine.queue.clone()),
            None => engine.queue.begin_stopping(),
        }
        let outcome = deliver(&engine);
        if let Some(working) = &mut *lock(&self.working) {
            working.retain(|queue| !Arc::ptr_eq(queue, &engine.queue));
        }
        outcome.map(|rows| tracing::info!(slot = ?dir.path(), rows, "drained an abandoned slot"))
    }
}

/// Waits for the whole backlog, and says how many rows arrived.
fn deliver(engine: &Engine) -> Result<u64, Error> {
    let queue = &engine.queue;
    let connection = queue.first_connection(InitialConnect::Once);
    block_until(engine.first_connect_deadline(), connection).unwrap_or(Ok(()))?;
    let backlog = queue.receipt();
    let mut best = (queue.stats(Pending::default()).rows_queued, Instant::now());
    loop {
        let outcome = queue.wait(backlog, PATIENCE);
        let stats = queue.stats(Pending::default());
        if stats.rows_queued < best.0 {
            best = (stats.rows_queued, Instant::now());
        }
        match outcome.as_ref().map_err(Error::kind) {
            // The session has reported the rows that it set aside.
            Ok(()) | Err(ErrorKind::SetAside) => return Ok(stats.rows_acked),
            // A stall may yet end with the guilty rows set aside.
            Err(ErrorKind::Timeout | ErrorKind::Stalled) if best.1.elapsed() < PATIENCE => {}
            Err(_) => return outcome.map(|()| 0),
        }
    }
}

fn is_drained(dir: &Dir) -> Result<bool, Error> {
    let survey = Survey::of(dir)?;
    Ok(survey.frames() == 0 && survey.segments.is_empty())
}

fn remove_if_empty(dir: &Dir) -> Result<(), Error> {
    let has_letters = || Ok::<_, Error>(!letters::files(dir)?.is_empty());
    if has_letters()? {
        return Ok(());
    }
    // Its owner may have come and gone in the meantime.
    let ownership = take_ownership(dir, Duration::ZERO)?;
    if is_drained(dir)? && !has_letters()? {
        dir.remove(spare::NAME)?;
        dir.remove(remainders::NAME)?;
        Checkpoint::remove(dir)?;
        dir.remove(LOCK)?;
        // These fail if someone has put other files there, which are not ours to delete.
        let _ = dir.child(letters::DIR).remove_itself();
        // On Windows, a removed file may keep its name for as long as it is open.
        drop(ownership);
        let _ = dir.remove_itself();
    }
    Ok(())
}
