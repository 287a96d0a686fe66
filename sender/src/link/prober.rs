//! Runs the session's probes, each connection on a thread of its own.
//!
//! Dialling is sequential code that blocks, and must not hold up the I/O thread. A thread ends with
//! its connection, so the spare ones dial while another is in use.

use std::io;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::thread::JoinHandle;
use std::time::Duration;

use super::{Connector, ProbeLink, Reactor};
use crate::frame::Frame;
use crate::queue::Queue;
use crate::session::{Answer, ConnectFailure, Probe, ProbeEnd};
use crate::sync::{deadline_in, lock};

/// A connection keeps the server's resources, so one that is not used is given up.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Prober {
    shared: Arc<Shared>,
    threads: Vec<(JoinHandle<()>, Waker)>,
    is_busy: bool,
}

struct Shared {
    connector: Arc<Connector>,
    queue: Arc<Queue>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Until a thread takes it.
    probe: Option<Probe>,
    answer: Option<Answer>,
    /// The threads that may yet take a probe.
    threads: usize,
}

impl Prober {
    pub fn new(connector: Arc<Connector>, queue: Arc<Queue>) -> Self {
        let shared = Arc::new(Shared { connector, queue, state: Mutex::default() });
        Self { shared, threads: Vec::new(), is_busy: false }
    }

    /// Starts a probe. The I/O thread is woken for its answer, which always comes.
    pub fn submit(&mut self, probe: Probe) {
        self.is_busy = true;
        self.threads.retain(|(thread, _)| !thread.is_finished());
        let (host, wanted) = (probe.host, 1 + probe.spares);
        let missing = {
            let mut state = lock(&self.shared.state);
            let missing = wanted.saturating_sub(state.threads);
            (state.probe, state.threads) = (Some(probe), state.threads + missing);
            missing
        };
        self.threads.iter().for_each(|(_, waker)| waker.wake_by_ref());
        for _ in 0..missing {
            // If the thread does not start, this is dropped as if it had ended.
            let worker = Worker {
                shared: self.shared.clone(),
                host,
                answer: None,
                retry_after: Duration::ZERO,
            };
            self.threads.extend(worker.spawn());
        }
    }

    pub fn take_answer(&mut self) -> Option<Answer> {
        let answer = self.is_busy.then(|| lock(&self.shared.state).answer.take())??;
        self.is_busy = false;
        Some(answer)
    }
}

impl Drop for Prober {
    fn drop(&mut self) {
        // That ends every wait of the threads.
        self.shared.queue.begin_stopping();
        self.threads.iter().for_each(|(_, waker)| waker.wake_by_ref());
        self.threads.drain(..).for_each(|(thread, _)| drop(thread.join()));
    }
}

/// One connection's thread.
struct Worker {
    shared: Arc<Shared>,
    host: usize,
    /// What it owes the session when it ends.
    answer: Option<Answer>,
    /// The pause that the host has asked for in place of a connection.
    retry_after: Duration,
}

impl Worker {
    fn spawn(mut self) -> io::Result<(JoinHandle<()>, Waker)> {
        let (mut reactor, waker) = Reactor::beside(self.shared.queue.clone())?;
        let thread = std::thread::Builder::new().name("qwp-probe".into());
        Ok((thread.spawn(move || self.run(&mut reactor))?, waker))
    }

    fn run(&mut self, reactor: &mut Reactor) {
        let Some(mut link) = self.connect(reactor) else { return };
        let shared = self.shared.clone();
        let take = || lock(&shared.state).probe.take().ok_or(io::ErrorKind::WouldBlock.into());
        while let Ok(probe) = reactor.retry(deadline_in(IDLE_TIMEOUT), take) {
            self.answer = Some(Answer::failed());
            if probe.host != self.host {
                return;
            }
            self.answer = Some(self.answer_for(probe, &mut link, reactor));
            if link.is_spent() {
                return;
            }
            lock(&self.shared.state).answer = self.answer.take();
            self.shared.queue.wake_io();
        }
    }

    fn connect(&mut self, reactor: &mut Reactor) -> Option<Box<dyn ProbeLink>> {
        let link = self.shared.connector.connect_probe(self.host, reactor);
        if let Err(ConnectFailure::TurnedAway(_, retry_after)) = link {
            self.retry_after = retry_after;
        }
        link.ok()
    }

    fn answer_for(
        &mut self,
        probe: Probe,
        link: &mut Box<dyn ProbeLink>,
        reactor: &mut Reactor,
    ) -> Answer {
        let Some(control) = probe.control else { return self.check(&probe.frames, link, reactor) };
        // A hang-up names no frame, so the control must be seen to pass alone first.
        let frames = Vec::from_iter([control].into_iter().chain(probe.frames));
        let alone = self.check(&frames[..1], link, reactor);
        if !matches!(alone.end, ProbeEnd::Complete) {
            return alone;
        }
        let mut answer = self.check(&frames, link, reactor);
        answer.bytes_sent += alone.bytes_sent;
        if matches!(answer.end, ProbeEnd::Unplaced(_)) {
            answer.passed = 1;
        }
        answer
    }

    /// The peer may have closed a connection that has waited, so a failure gets a new one at once.
    fn check(
        &mut self,
        frames: &[Frame],
        link: &mut Box<dyn ProbeLink>,
        reactor: &mut Reactor,
    ) -> Answer {
        if !link.is_spent() {
            let answer = link.check(frames, reactor);
            if !matches!(answer.end, ProbeEnd::Failed) {
                return answer;
            }
        }
        let Some(new) = self.connect(reactor) else { return Answer::turned_away(self.retry_after) };
        *link = new;
        link.check(frames, reactor)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let mut state = lock(&self.shared.state);
        state.threads -= 1;
        let is_last = state.threads == 0;
        let untaken =
            state.probe.take_if(|_| is_last).map(|_| Answer::turned_away(self.retry_after));
        if let Some(answer) = self.answer.take().or(untaken) {
            state.answer = Some(answer);
            self.shared.queue.wake_io();
        }
    }
}
