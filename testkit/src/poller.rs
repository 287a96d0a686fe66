//! Lets a thread sleep until its socket is ready or the receiver's owner wants something.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, Weak};

use mio::event::Source;
use mio::{Events, Interest, Poll, Token, Waker};

use crate::sync::lock;

/// What the receiver's owner has asked of its threads.
#[derive(Default)]
pub(crate) struct Signals {
    stopping: AtomicBool,
    /// Connections with a lower number are to end.
    first_to_stay: AtomicUsize,
    heals: AtomicUsize,
    wakers: Mutex<Vec<Weak<Waker>>>,
}

impl Signals {
    pub fn set_stopping(&self, stopping: bool) {
        self.stopping.store(stopping, SeqCst);
        self.wake_all();
    }

    pub fn end_connections_before(&self, number: usize) {
        self.first_to_stay.fetch_max(number, SeqCst);
        self.wake_all();
    }

    pub fn heal(&self) {
        self.heals.fetch_add(1, SeqCst);
        self.wake_all();
    }

    pub fn heals(&self) -> usize {
        self.heals.load(SeqCst)
    }

    fn wake_all(&self) {
        for waker in lock(&self.wakers).iter().filter_map(Weak::upgrade) {
            _ = waker.wake();
        }
    }
}

/// Waits on one socket, and on the [`Signals`].
pub(crate) struct Poller {
    poll: Poll,
    events: Events,
    _waker: Arc<Waker>,
    /// The connection's number; the largest for a listener.
    number: usize,
}

impl Poller {
    pub fn new(
        signals: &Signals,
        socket: &mut impl Source,
        interest: Interest,
        number: usize,
    ) -> io::Result<Self> {
        let poll = Poll::new()?;
        poll.registry().register(socket, Token(0), interest)?;
        let waker = Arc::new(Waker::new(poll.registry(), Token(1))?);
        let mut wakers = lock(&signals.wakers);
        wakers.retain(|waker| waker.strong_count() > 0);
        wakers.push(Arc::downgrade(&waker));
        Ok(Self { poll, events: Events::with_capacity(2), _waker: waker, number })
    }

    /// Fails if this thread is to end.
    pub fn check(&self, signals: &Signals) -> io::Result<()> {
        if signals.stopping.load(SeqCst) || self.number < signals.first_to_stay.load(SeqCst) {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        Ok(())
    }

    /// Sleeps until something may have changed. Fails if this thread is to end.
    pub fn wait(&mut self, signals: &Signals) -> io::Result<()> {
        self.check(signals)?;
        match self.poll.poll(&mut self.events, None) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => Err(error),
            _ => self.check(signals),
        }
    }
}
