//! Runs the I/O thread's SQL, each connection on a thread of its own, so that they overlap.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::thread::JoinHandle;
use std::time::Duration;

use super::{Backlog, Connector, Reactor, SqlLink, network};
use crate::queue::Queue;
use crate::session::{LookUp, LookUpEnd, SqlFailure};
use crate::sync::{deadline_in, lock};

/// How long an unused connection is kept while there are others, and how long the last one is.
const SPARE_IDLE_TIMEOUT: Duration = Duration::from_secs(5);
const LAST_IDLE_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) enum Inquiry {
    Table(LookUp),
    Backlogs { host: usize },
}

pub(crate) enum Finding {
    Table(LookUp, LookUpEnd),
    Backlogs(Result<Vec<Backlog>, SqlFailure>),
}

pub(crate) struct Inquirer {
    shared: Arc<Shared>,
    threads: Vec<(JoinHandle<()>, Waker)>,
    /// The inquiries whose findings it has yet to hand over.
    out: usize,
}

struct Shared {
    connector: Arc<Connector>,
    queue: Arc<Queue>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    due: VecDeque<Inquiry>,
    ended: Vec<Finding>,
    threads: usize,
}

impl Inquirer {
    pub fn new(connector: Arc<Connector>, queue: Arc<Queue>) -> Self {
        let shared = Arc::new(Shared { connector, queue, state: Mutex::default() });
        Self { shared, threads: Vec::new(), out: 0 }
    }

    /// The I/O thread is woken for its finding, which always comes.
    pub fn submit(&mut self, inquiry: Inquiry) {
        self.out += 1;
        let shared = self.shared.clone();
        let mut state = lock(&shared.state);
        if state.threads < self.out {
            if let Err(cause) = self.spawn() {
                let failure = SqlFailure::Broken(network("cannot start a thread", cause));
                state.ended.push(match inquiry {
                    Inquiry::Table(look_up) => Finding::Table(look_up, LookUpEnd::Failed(failure)),
                    Inquiry::Backlogs { .. } => Finding::Backlogs(Err(failure)),
                });
                drop(state);
                return shared.queue.wake_io();
            }
            state.threads += 1;
        }
        state.due.push_back(inquiry);
        drop(state);
        self.threads.iter().for_each(|(_, waker)| waker.wake_by_ref());
    }

    pub fn take_findings(&mut self) -> Vec<Finding> {
        if self.out == 0 {
            return Vec::new();
        }
        let ended = std::mem::take(&mut lock(&self.shared.state).ended);
        self.out -= ended.len();
        ended
    }

    fn spawn(&mut self) -> io::Result<()> {
        let (reactor, waker) = Reactor::beside(self.shared.queue.clone())?;
        let (shared, thread) = (self.shared.clone(), std::thread::Builder::new());
        let thread = thread.name("qwp-look-up".into()).spawn(move || shared.work(reactor))?;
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
    fn work(&self, reactor: Reactor) {
        let mut link = SqlLink::new(self.connector.clone(), reactor);
        while let Some(inquiry) = self.next(&mut link.reactor) {
            let finding = match inquiry {
                Inquiry::Table(look_up) => {
                    let end = link.to(look_up.host).look_up(&look_up.table);
                    Finding::Table(look_up, end)
                }
                Inquiry::Backlogs { host } => Finding::Backlogs(link.to(host).backlogs()),
            };
            lock(&self.state).ended.push(finding);
            self.queue.wake_io();
        }
    }

    /// Waits for the next inquiry. After `None` the thread no longer counts.
    fn next(&self, reactor: &mut Reactor) -> Option<Inquiry> {
        let take = || lock(&self.state).due.pop_front().ok_or(io::ErrorKind::WouldBlock.into());
        let mut timeout = SPARE_IDLE_TIMEOUT;
        loop {
            if let Ok(inquiry) = reactor.retry(deadline_in(timeout), take) {
                return Some(inquiry);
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
