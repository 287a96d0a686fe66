//! Runs the session's look-ups, each connection on a thread of its own, so that they overlap.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::thread::JoinHandle;
use std::time::Duration;

use super::{Connector, Reactor, network, sql};
use crate::queue::Queue;
use crate::session::{LookUp, LookUpEnd};
use crate::sync::{deadline_in, lock};

/// How long an unused connection is kept while there are others, and how long the last one is.
const SPARE_IDLE_TIMEOUT: Duration = Duration::from_secs(5);
const LAST_IDLE_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Inquirer {
    shared: Arc<Shared>,
    threads: Vec<(JoinHandle<()>, Waker)>,
    /// The look-ups whose ends it has yet to hand over.
    out: usize,
}

struct Shared {
    connector: Arc<Connector>,
    queue: Arc<Queue>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    due: VecDeque<LookUp>,
    ended: Vec<(LookUp, LookUpEnd)>,
    threads: usize,
}

impl Inquirer {
    pub fn new(connector: Arc<Connector>, queue: Arc<Queue>) -> Self {
        let shared = Arc::new(Shared { connector, queue, state: Mutex::default() });
        Self { shared, threads: Vec::new(), out: 0 }
    }

    /// Starts a look-up. The I/O thread is woken for its end, which always comes.
    pub fn submit(&mut self, look_up: LookUp) {
        self.out += 1;
        let shared = self.shared.clone();
        let mut state = lock(&shared.state);
        if state.threads < self.out {
            if let Err(cause) = self.spawn() {
                let error = network("cannot start a thread", cause);
                state.ended.push((look_up, LookUpEnd::Broken(error)));
                drop(state);
                return shared.queue.wake_io();
            }
            state.threads += 1;
        }
        state.due.push_back(look_up);
        drop(state);
        self.threads.iter().for_each(|(_, waker)| waker.wake_by_ref());
    }

    pub fn take_ends(&mut self) -> Vec<(LookUp, LookUpEnd)> {
        if self.out == 0 {
            return Vec::new();
        }
        let ended = std::mem::take(&mut lock(&self.shared.state).ended);
        self.out -= ended.len();
        ended
    }

    fn spawn(&mut self) -> io::Result<()> {
        let (mut reactor, waker) = Reactor::beside(self.shared.queue.clone())?;
        let (shared, thread) = (self.shared.clone(), std::thread::Builder::new());
        let thread = thread.name("qwp-look-up".into()).spawn(move || shared.work(&mut reactor))?;
        self.threads.retain(|(thread, _)| !thread.is_finished());
        self.threads.push((thread, waker));
        Ok(())
    }
}

impl Drop for Inquirer {
    fn drop(&mut self) {
        // That ends every wait of the threads.
        self.shared.queue.begin_stopping();
        self.threads.iter().for_each(|(_, waker)| waker.wake_by_ref());
        self.threads.drain(..).for_each(|(thread, _)| drop(thread.join()));
    }
}

impl Shared {
    fn work(&self, reactor: &mut Reactor) {
        let (mut connection, mut host) = (None, 0);
        while let Some(look_up) = self.next(reactor) {
            if std::mem::replace(&mut host, look_up.host) != look_up.host {
                connection = None;
            }
            let mut dialer = self.connector.dialer(host, reactor);
            let end = sql::look_up(&look_up.table, &mut connection, &mut dialer);
            lock(&self.state).ended.push((look_up, end));
            self.queue.wake_io();
        }
    }

    /// Waits for the next look-up. After `None` the thread no longer counts.
    fn next(&self, reactor: &mut Reactor) -> Option<LookUp> {
        let take = || lock(&self.state).due.pop_front().ok_or(io::ErrorKind::WouldBlock.into());
        let mut timeout = SPARE_IDLE_TIMEOUT;
        loop {
            if let Ok(look_up) = reactor.retry(deadline_in(timeout), take) {
                return Some(look_up);
            }
            let is_stopping = self.queue.is_stopping();
            let mut state = lock(&self.state);
            let is_over = state.threads > 1 || timeout == LAST_IDLE_TIMEOUT;
            if is_stopping || (is_over && state.due.is_empty()) {
                state.threads -= 1;
                return None;
            }
            timeout = LAST_IDLE_TIMEOUT;
        }
    }
}
