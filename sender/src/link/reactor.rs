//! Where a thread with a socket sleeps: until its socket, a waker or a deadline wakes it.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, TryRecvError};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use mio::event::Source;
use mio::{Events, Interest, Poll, Token};

use crate::queue::{Queue, Sleep};

/// The thread's timed work apart from its link. It does what is due, and says when to call again.
pub(crate) type Timers = Box<dyn FnMut(Instant) -> Option<Instant> + Send>;

const WAKER: Token = Token(0);
const SOCKET: Token = Token(1);
/// A task that hangs keeps its thread, and each attempt to connect would add another.
const MAX_TASKS: usize = 32;

pub(crate) struct Reactor {
    poll: Poll,
    events: Events,
    queue: Arc<Queue>,
    thread: Thread,
    /// Whether its waits go on once the sender has stopped, as those of a caller's own SQL do.
    pub outlives_sender: bool,
    /// Each task's thread holds a clone, so this counts them.
    tasks: Arc<()>,
}

/// The thread that sleeps in it.
enum Thread {
    /// The queue wakes this one.
    Io(Timers),
    Beside(Waker),
}

impl Reactor {
    /// The poll for a reactor, and the waker for its queue.
    pub fn open() -> io::Result<(Poll, Waker)> {
        struct Wakeup(mio::Waker);

        impl Wake for Wakeup {
            fn wake(self: Arc<Self>) {
                self.wake_by_ref();
            }

            fn wake_by_ref(self: &Arc<Self>) {
                // This fails only if the descriptor is gone, and then so is the thread.
                let _ = self.0.wake();
            }
        }

        let poll = Poll::new()?;
        let waker = mio::Waker::new(poll.registry(), WAKER)?;
        Ok((poll, Arc::new(Wakeup(waker)).into()))
    }

    pub fn new(poll: Poll, queue: Arc<Queue>, timers: Timers) -> Self {
        Self::on(poll, queue, Thread::Io(timers))
    }

    /// One for another thread than the I/O thread, and its waker.
    pub fn beside(queue: Arc<Queue>) -> io::Result<(Self, Waker)> {
        let (poll, waker) = Self::open()?;
        Ok((Self::on(poll, queue, Thread::Beside(waker.clone())), waker))
    }

    fn on(poll: Poll, queue: Arc<Queue>, thread: Thread) -> Self {
        Self {
            poll,
            events: Events::with_capacity(4),
            queue,
            thread,
            outlives_sender: false,
            tasks: Arc::default(),
        }
    }

    /// Readiness is edge-triggered: a socket must have said `WouldBlock` before a sleep.
    pub fn register(&self, socket: &mut impl Source) -> io::Result<()> {
        self.poll.registry().register(socket, SOCKET, Interest::READABLE | Interest::WRITABLE)
    }

    /// Does the timed work that is due, then sleeps until `deadline` at most. It naps at most if
    /// the queue's tail has moved on from `tail`.
    pub fn sleep(&mut self, deadline: Option<Instant>, tail: u64) -> io::Result<()> {
        let mut now = Instant::now();
        let Thread::Io(timers) = &mut self.thread else { return self.poll_until(deadline, now) };
        let deadline = deadline.into_iter().chain(timers(now)).min();
        while deadline.is_none_or(|deadline| deadline > now) && self.queue.should_spin(tail, now) {
            self.poll_for(Some(Duration::ZERO))?;
            if !self.events.is_empty() {
                return Ok(());
            }
            std::thread::yield_now();
            now = Instant::now();
        }
        let sooner = |end: Instant| deadline.map_or(end, |deadline| deadline.min(end));
        if deadline.is_some_and(|deadline| deadline <= now) {
            return Ok(());
        }
        match self.queue.fall_asleep(tail, now) {
            Sleep::Deep => self.poll_until(deadline, now)?,
            Sleep::Nap(end) => self.poll_until(Some(sooner(end)), now)?,
            Sleep::Doze(end) => self.queue.doze(sooner(end).saturating_duration_since(now)),
        }
        Ok(())
    }

    /// Sleeps like [`Self::sleep`], but does no timed work.
    pub fn poll_until(&mut self, deadline: Option<Instant>, now: Instant) -> io::Result<()> {
        if deadline.is_some_and(|deadline| deadline <= now) {
            return Ok(());
        }
        self.poll_for(deadline.map(|deadline| deadline - now))
    }

    fn poll_for(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        match self.poll.poll(&mut self.events, timeout) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(()),
            slept => slept,
        }
    }

    /// Repeats `attempt` while it would block, until `deadline` or until the sender closes. It lets
    /// a handshake be plain sequential code, while the timed work goes on.
    pub fn retry<T>(
        &mut self,
        deadline: Instant,
        mut attempt: impl FnMut() -> io::Result<T>,
    ) -> io::Result<T> {
        loop {
            self.check_may_wait(deadline)?;
            match attempt() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.sleep(Some(deadline), self.queue.tail())?;
                }
                done => return done,
            }
        }
    }

    /// Sleeps until a socket has an event, within the limits of [`Self::retry`].
    pub fn await_socket(&mut self, deadline: Instant) -> io::Result<()> {
        self.events.clear();
        while !self.events.iter().any(|event| event.token() == SOCKET) {
            self.check_may_wait(deadline)?;
            self.sleep(Some(deadline), self.queue.tail())?;
        }
        Ok(())
    }

    fn check_may_wait(&self, deadline: Instant) -> io::Result<()> {
        if !self.outlives_sender && self.queue.is_stopping() {
            Err(io::Error::other("the sender was closed"))
        } else if Instant::now() >= deadline {
            Err(io::ErrorKind::TimedOut.into())
        } else {
            Ok(())
        }
    }

    /// Runs `work`, which may block for long and cannot be interrupted, on a thread of its own.
    pub fn start<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<BlockingTask<T>> {
        if Arc::strong_count(&self.tasks) > MAX_TASKS {
            return Err(io::Error::other(format!("{MAX_TASKS} earlier calls have not returned")));
        }
        let (sender, receiver) = mpsc::channel();
        let ticket = self.tasks.clone();
        let queue = Arc::downgrade(&self.queue);
        let waker =
            if let Thread::Beside(waker) = &self.thread { Some(waker.clone()) } else { None };
        std::thread::Builder::new().name("qwp-blocking".into()).spawn(move || {
            queue.upgrade().inspect(|queue| queue.adopt_thread());
            let work = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            drop(ticket);
            // Nobody listens any more if the deadline has passed.
            let _ = sender.send(work.unwrap_or_else(|_| Err(io::Error::other("it panicked"))));
            match waker {
                Some(waker) => waker.wake(),
                None => drop(queue.upgrade().inspect(|queue| queue.wake_io())),
            }
        })?;
        Ok(BlockingTask(receiver))
    }
}

/// Work on another thread, which wakes the reactor when it is done.
pub(crate) struct BlockingTask<T>(mpsc::Receiver<io::Result<T>>);

impl<T> BlockingTask<T> {
    /// The result, or `WouldBlock` until there is one.
    pub fn poll(&self) -> io::Result<T> {
        self.0.try_recv().unwrap_or_else(|error| match error {
            TryRecvError::Empty => Err(io::ErrorKind::WouldBlock.into()),
            TryRecvError::Disconnected => Err(io::Error::other("its thread ended")),
        })
    }
}

#[cfg(test)]
impl Reactor {
    /// One with an empty queue of its own, for driving a link by hand.
    pub fn standalone(settings: &crate::config::Settings) -> io::Result<Self> {
        let (poll, waker) = Self::open()?;
        let store = Box::new(crate::store::Memory::default());
        let queue = Queue::new(settings, store, &Default::default(), waker);
        Ok(Self::new(poll, queue, Box::new(|_| None)))
    }
}
