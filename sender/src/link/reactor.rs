//! Where the I/O thread sleeps: until its socket, a waker or a deadline wakes it.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, TryRecvError};
use std::task::{Wake, Waker};
use std::time::Instant;

use mio::event::Source;
use mio::{Events, Interest, Poll, Token};

use crate::queue::Queue;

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
    timers: Timers,
    /// Each task's thread holds a clone, so this counts them.
    tasks: Arc<()>,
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
        Self { poll, events: Events::with_capacity(4), queue, timers, tasks: Arc::default() }
    }

    /// Readiness is edge-triggered: a socket must have said `WouldBlock` before a sleep.
    pub fn register(&self, socket: &mut impl Source) -> io::Result<()> {
        self.poll.registry().register(socket, SOCKET, Interest::READABLE | Interest::WRITABLE)
    }

    /// Does the timed work that is due, then sleeps until `deadline` at most. It does not sleep if
    /// the queue's tail has moved on from `tail`.
    pub fn sleep(&mut self, deadline: Option<Instant>, tail: u64) -> io::Result<()> {
        let now = Instant::now();
        let deadlines = [deadline, (self.timers)(now), self.queue.fall_asleep(tail, now)];
        let slept = match deadlines.into_iter().flatten().min() {
            Some(next) if next <= now => Ok(()),
            next => self.poll.poll(&mut self.events, next.map(|next| next - now)),
        };
        self.queue.wake_up();
        match slept {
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
            if self.queue.is_stopping() {
                return Err(io::Error::other("the sender was closed"));
            }
            if Instant::now() >= deadline {
                return Err(io::ErrorKind::TimedOut.into());
            }
            match attempt() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.sleep(Some(deadline), self.queue.tail())?;
                }
                done => return done,
            }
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
        std::thread::Builder::new().name("qwp-blocking".into()).spawn(move || {
            queue.upgrade().inspect(|queue| queue.adopt_thread());
            let work = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            drop(ticket);
            // Nobody listens any more if the deadline has passed.
            let _ = sender.send(work.unwrap_or_else(|_| Err(io::Error::other("it panicked"))));
            queue.upgrade().inspect(|queue| queue.wake_io());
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
