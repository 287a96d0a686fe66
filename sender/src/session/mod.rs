//! The session decides what to send next, what an ack or a refusal means, and when to try again.
//!
//! It owns no socket and reads no clock. A link calls `poll_*` for work and `handle_*` with news,
//! and the queue is behind the [`Outbox`] trait, so all of it runs under simulation.

mod dead_letters;
mod failure;
mod hosts;
mod intake;
mod quarantine;
mod refusal;
mod stall;
mod window;

use std::time::{Duration, Instant};

pub(crate) use failure::{ConnectFailure, Failure, Refusal};
use hosts::{Backoff, Health, Hosts};
use quarantine::Quarantine;
use stall::Stall;
use window::{Fate, Window};

use crate::config::{Host, RetrySettings, Settings, Transport};
use crate::error::Error;
use crate::queue::Progress;
use crate::status::{DeadLetter, Event, EventKind, State, Stats};
use crate::store::Stored;

/// The session's view of the queue and of those who watch it.
pub(crate) trait Outbox {
    /// What is at `position`, or `None` past the tail.
    fn fetch(&mut self, position: u64) -> Result<Option<Stored>, Error>;
    /// Hands over a dead letter. After an error the rows are still the session's.
    fn keep(&mut self, letter: DeadLetter) -> Result<(), Error>;
    /// Rows at `position` will never arrive. `cause` counts them.
    fn lose(&mut self, position: u64, cause: Error);
    fn report(&mut self, event: Event);
}

/// What a new connection allows.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Connection {
    /// The largest message.
    pub cap: usize,
    /// Whether it can go on after a refusal.
    pub survives_refusal: bool,
}

#[derive(Debug)]
enum Phase {
    Pausing {
        until: Instant,
    },
    Connecting,
    Connected {
        connection: Connection,
        since: Instant,
    },
    /// `culprit` is a waiting part.
    Halted {
        culprit: Option<usize>,
        cause: Error,
    },
}

pub(crate) struct Session {
    outbox: Box<dyn Outbox>,
    addresses: Vec<Host>,
    retry: RetrySettings,
    has_dead_letters: bool,
    reconnect_backoff: Backoff,
    refusal_backoff: Backoff,
    random: fastrand::Rng,

    phase: Phase,
    hosts: Hosts,
    /// Pauses since rows were last confirmed.
    pauses: u32,
    /// Whether the next connection only replaces one that had run its course.
    is_renewing: bool,
    /// Why each host of this round has failed.
    round_errors: Vec<Error>,
    window: Window,
    intake: intake::Intake,
    stall: Option<Stall>,
    holds: Quarantine,
    progress: Progress,
}

impl Session {
    pub fn new(
        settings: &Settings,
        outbox: Box<dyn Outbox>,
        mark: u64,
        seed: u64,
        now: Instant,
    ) -> Self {
        const FIRST_HTTP_RETRY: Duration = Duration::from_millis(10);
        let retry = settings.retry;
        let reconnect_backoff = Backoff { initial: retry.initial_backoff, max: retry.max_backoff };
        let refusal_backoff = match settings.transport {
            Transport::Http => {
                Backoff { initial: FIRST_HTTP_RETRY, max: settings.http.retry_max_backoff }
            }
            Transport::WebSocket | Transport::Udp => reconnect_backoff,
        };
        Self {
            outbox,
            addresses: settings.hosts.clone(),
            retry,
            has_dead_letters: settings.observers.on_dead_letter.is_some()
                || settings.spool.is_some(),
            reconnect_backoff,
            refusal_backoff,
            random: fastrand::Rng::with_seed(seed),
            phase: Phase::Pausing { until: now },
            hosts: Hosts::new(settings.hosts.len()),
            pauses: 0,
            is_renewing: false,
            round_errors: Vec::new(),
            window: Window::new(mark),
            intake: intake::Intake::default(),
            stall: None,
            holds: Quarantine::default(),
            progress: Progress::default(),
        }
    }

    pub fn progress(&self) -> Progress {
        let (state, cause) = match (&self.phase, &self.stall) {
            (Phase::Halted { cause, .. }, _) => (State::Halted, Some(cause)),
            (_, Some(stall)) => (State::Stalled, Some(&stall.cause)),
            (Phase::Connected { .. }, _) => (State::Connected, self.intake.fault.as_ref()),
            _ => (State::Connecting, self.progress.cause.as_ref()),
        };
        Progress {
            mark: self.window.mark(),
            stats: Stats { state, ..self.progress.stats.clone() },
            host: self.is_connected().then_some(self.hosts.current),
            cause: cause.cloned(),
            ..self.progress
        }
    }

    /// Once this is false the link must be closed: nothing that it reports counts any more.
    pub fn is_connected(&self) -> bool {
        matches!(self.phase, Phase::Connected { .. })
    }

    /// When to poll again if nothing else happens.
    pub fn poll_deadline(&mut self, now: Instant) -> Option<Instant> {
        match self.phase {
            Phase::Pausing { until } => Some(until),
            // A link that is too busy to take frames must be woken for them only once.
            Phase::Connected { .. } => {
                self.intake.resume_at.take_if(|at| *at <= now).or(self.intake.resume_at)
            }
            Phase::Connecting | Phase::Halted { .. } => None,
        }
    }

    /// The host to connect to now, if it is time.
    pub fn poll_connect(&mut self, now: Instant) -> Option<usize> {
        matches!(self.phase, Phase::Pausing { until } if until <= now).then(|| {
            self.phase = Phase::Connecting;
            self.hosts.next()
        })
    }

    pub fn handle_connected(&mut self, connection: Connection, now: Instant) {
        self.phase = Phase::Connected { connection, since: now };
        self.hosts.rate_current(Health::Good);
        self.round_errors.clear();
        if std::mem::take(&mut self.is_renewing) {
            return;
        }
        self.progress.stats.reconnects = self.progress.connections;
        self.progress.connections += 1;
        self.report(EventKind::Connected, None);
    }

    /// Replaces a connection that the server ended in the ordinary way: at once, and as no failure.
    /// It counts as a reconnect only if frames were in flight.
    #[cfg_attr(not(feature = "http"), expect(dead_code, reason = "only HTTP ends that way"))]
    pub fn renew_connection(&mut self, now: Instant) {
        self.is_renewing = self.window.in_flight() == 0;
        self.start_over(now);
    }

    pub fn handle_connect_failure(&mut self, failure: ConnectFailure, now: Instant) {
        self.is_renewing = false;
        let (health, error) = match failure {
            ConnectFailure::Transient(error) => (Health::Unreachable, error),
            ConnectFailure::WrongRole { is_catching_up: true, error } => {
                (Health::CatchingUp, error)
            }
            ConnectFailure::WrongRole { error, .. } => (Health::WrongRole, error),
            ConnectFailure::Terminal(error) => {
                self.progress.stats.failures.not_allowed += 1;
                return self.halt(self.about_host("cannot connect to", error), None);
            }
        };
        let error = self.about_host("cannot connect to", error);
        self.progress.stats.failures.transient += 1;
        self.report(EventKind::ConnectFailed, Some(error.clone()));
        self.hosts.rate_current(health);

        let earlier: String = self.round_errors.iter().map(|error| format!("{error}; ")).collect();
        self.progress.cause = Some(error.clone().restated(error.kind(), |last| earlier + last));
        self.round_errors.push(error);
        let mut pause = Duration::ZERO;
        if self.hosts.is_round_over() {
            self.round_errors.clear();
            self.progress.failed_rounds += 1;
            // A new writer is usually moments away.
            self.pauses *= u32::from(!self.hosts.all_turned_away_by_role());
            pause = self.next_pause();
        }
        self.phase = Phase::Pausing { until: now + pause };
    }

    /// The link has put `bytes` on the wire.
    pub fn count_sent(&mut self, bytes: usize) {
        self.progress.stats.bytes_sent += bytes as u64;
    }

    /// The oldest `frames` frames in flight have arrived.
    pub fn handle_confirmed(&mut self, frames: usize, now: Instant) {
        for _ in 0..frames {
            let Some(part) = self.window.confirm() else { return };
            self.progress.stats.rows_acked += part.frame.rows();
            self.progress.stats.bytes_acked += part.frame.body().len() as u64;
            self.holds.note_accepted(&part.frame, now);
            self.note_passed(&part);
            self.intake.oversized_since = None;
            self.pauses = 0;
            self.hosts.start_round(false);
        }
    }

    pub fn handle_failure(&mut self, failure: Failure, now: Instant) {
        if !self.is_connected() {
            return;
        }
        let is_blamed = self.window.in_flight() > 0 && !matches!(failure, Failure::Broken(_));
        let (count, error) = match failure {
            Failure::Refused(refusal) => return self.handle_refusal(refusal, now),
            Failure::Broken(error) | Failure::HungUp(error) => {
                (&mut self.progress.stats.failures.transient, error)
            }
            Failure::Unreadable(error) => (&mut self.progress.stats.failures.unreadable, error),
        };
        *count += 1;
        let error = self.about_host("lost the connection to", error);
        self.report(EventKind::Disconnected, Some(error.clone()));
        if is_blamed { self.blame_oldest(error, now) } else { self.move_on(error, now) }
    }

    /// Ends a halt, and tries the same rows again.
    pub fn resume(&mut self, now: Instant) {
        if matches!(self.phase, Phase::Halted { .. }) {
            self.hosts.start_round(true);
            self.phase = Phase::Pausing { until: now };
            self.bury();
        }
    }

    /// Ends a halt, and drops the rows that caused it.
    pub fn discard(&mut self, now: Instant) {
        if let Phase::Halted { culprit: Some(index), .. } = self.phase {
            self.condemn(index, Fate::Discarded);
        }
        self.resume(now);
    }

    /// Tells the watchers of something that changes nothing here.
    pub fn report(&mut self, kind: EventKind, error: Option<Error>) {
        let host = self.addresses[self.hosts.current].to_string();
        self.outbox.report(Event { kind, host, error });
    }

    /// Gives up the connection, and looks for the next after a pause, other hosts first.
    fn move_on(&mut self, cause: Error, now: Instant) {
        // A connection that lasted was no failed attempt, even if it carried nothing.
        if let Phase::Connected { since, .. } = self.phase
            && now >= since + self.retry.max_backoff
        {
            self.pauses = 0;
        }
        self.hosts.rate_current(Health::Unreachable);
        self.progress.cause = Some(cause);
        let pause = self.next_pause();
        self.disconnect(now + pause);
    }

    /// Gives up the connection, and makes a new one to the same host without a pause.
    fn start_over(&mut self, now: Instant) {
        self.hosts.start_round(true);
        self.disconnect(now);
    }

    fn disconnect(&mut self, until: Instant) {
        self.window.rewind();
        self.phase = Phase::Pausing { until };
        if let Some(stall) = &mut self.stall {
            stall.has_witness = false;
        }
    }

    fn halt(&mut self, cause: Error, culprit: Option<usize>) {
        self.window.rewind();
        let advised = cause.clone().advising(Some(match culprit {
            Some(_) => "delivery is halted until `resume` or `discard`",
            None => "delivery is halted until `resume`",
        }));
        self.report(EventKind::Halted, Some(advised.clone()));
        self.progress.alarms += 1;
        // A sender that never connected is not handed to the caller, who then cannot resume it.
        let cause = if self.progress.connections == 0 { cause } else { advised };
        self.phase = Phase::Halted { culprit, cause };
    }

    fn next_pause(&mut self) -> Duration {
        self.pauses = self.pauses.saturating_add(1);
        let earlier = if self.stall.is_some() { u32::MAX } else { self.pauses - 1 };
        self.reconnect_backoff.pause(earlier, &mut self.random)
    }

    fn about_host(&self, what: &str, error: Error) -> Error {
        let (kind, host) = (error.kind(), &self.addresses[self.hosts.current]);
        error.restated(kind, |cause| format!("{what} {host}: {cause}"))
    }
}
