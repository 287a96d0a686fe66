//! The session decides what to send next, what an ack or a refusal means, and when to try again.
//!
//! It owns no socket and reads no clock. A link calls `poll_*` for work and `handle_*` with news,
//! and the queue is behind the [`Outbox`] trait, so all of it runs under simulation.
//!
//! [`Session`] decides about connections, and [`Feed`] about rows. A link is given frames, but
//! confirms and refuses *units*: a frame that commits, with the deferred frames before it.

mod failure;
mod feed;
mod hosts;
mod piece;
mod probe;
mod quarantine;
mod tables;
#[cfg(test)]
pub(crate) mod tests;
mod transaction;
mod unit;
mod window;

use std::sync::Arc;
use std::time::{Duration, Instant};

use failure::{Blame, Remedy};
pub(crate) use failure::{Cause, ConnectFailure, Failure, Place, Refusal};
pub(crate) use feed::{Connection, Outbox};
use feed::{Feed, Next};
use hosts::{Backoff, Health, Hosts};
use probe::Finding;
pub(crate) use probe::{Answer, Probe, ProbeEnd};
use qwp_protocol::Status;
pub(crate) use tables::{LookUp, LookUpEnd, SqlFailure};
use transaction::Fate;
use unit::UnitKey;

use crate::config::{ErrorPolicy, Host, RetrySettings, Settings, Transport};
use crate::error::{Error, ErrorKind};
use crate::frame::Frame;
use crate::queue::{Alarm, Progress};
use crate::schema::Catalog;
use crate::status::{EventKind, State, Stats};
use crate::store::Extent;

const LOST: &str = "lost the connection to";
/// Dialling takes about twice as long as a probe.
const SPARE_PROBE_CONNECTIONS: usize = 2;
/// See [`Session::allow`]. By default that comes to 16 minutes over WebSocket.
const MAX_DOUBLINGS: u32 = 4;
/// A closing sender has only seconds, and must not sleep through a server's return.
const MAX_PAUSE_IN_HURRY: Duration = Duration::from_millis(200);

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
    /// With `is_in_doubt`, only some of the culprit's tables may be at fault, or none.
    Halted {
        culprit: Option<UnitKey>,
        is_in_doubt: bool,
        cause: Error,
    },
}

pub(crate) struct Session {
    addresses: Vec<Host>,
    retry: RetrySettings,
    is_http: bool,
    random: fastrand::Rng,
    feed: Feed,

    phase: Phase,
    hosts: Hosts,
    /// The host that the tables were read from.
    host_of_tables: usize,
    /// Pauses since rows were last confirmed.
    pauses: u32,
    is_hurried: bool,
    /// Whether the next connection only replaces one that had run its course.
    is_renewing: bool,
    /// Why each host of this round has failed.
    round_errors: Vec<Error>,
    /// A host that has stopped taking the credentials, and its words.
    denial: Option<(usize, Error)>,
    /// How often frames have got no answer in time, since rows were last confirmed.
    timeouts: u32,
    /// The time that the link's latest request has for its first try.
    request_timeout: Duration,
    /// Whether the last attempt to connect has failed.
    is_unreachable: bool,
    /// Whether the link has lost its socket, and needs none until there are rows.
    is_idle: bool,

    /// The last failure. This and the counts below are as in [`Progress`].
    cause: Option<Error>,
    alarm: Alarm,
    first_sent_bytes: u64,
    connections: u64,
    failed_rounds: u64,
}

/// What the I/O thread calls.
impl Session {
    pub fn new(
        settings: &Settings,
        catalog: Arc<Catalog>,
        outbox: Box<dyn Outbox>,
        mark: u64,
        seed: u64,
        now: Instant,
    ) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            addresses: settings.hosts.clone(),
            retry: settings.retry,
            is_http: settings.transport == Transport::Http,
            feed: Feed::new(settings, catalog, outbox, mark, random.fork()),
            random,
            phase: Phase::Pausing { until: now },
            hosts: Hosts::new(settings.hosts.len()),
            host_of_tables: 0,
            pauses: 0,
            is_hurried: false,
            is_renewing: false,
            round_errors: Vec::new(),
            denial: None,
            timeouts: 0,
            request_timeout: Duration::ZERO,
            is_unreachable: false,
            is_idle: false,
            cause: None,
            alarm: Alarm::default(),
            first_sent_bytes: 0,
            connections: 0,
            failed_rounds: 0,
        }
    }

    pub fn progress(&self) -> Progress {
        let is_waiting =
            !self.is_connected() || self.feed.window.mark() < self.feed.window.next_position();
        let denial = self.denial.as_ref().filter(|_| is_waiting).map(|(_, cause)| cause);
        let stall = denial.or(self.feed.quarantine.stall.as_ref().map(|stall| &stall.cause));
        let (state, cause) = match (&self.phase, stall) {
            (Phase::Halted { cause, .. }, _) => (State::Halted, Some(cause)),
            (_, Some(cause)) => (State::Stalled, Some(cause)),
            (Phase::Connected { .. }, _) if self.is_idle => {
                (State::Idle, self.feed.read_fault.as_ref())
            }
            (Phase::Connected { .. }, _) => (State::Connected, self.feed.read_fault.as_ref()),
            _ => (State::Connecting, self.cause.as_ref()),
        };
        Progress {
            mark: self.feed.window.mark(),
            stats: Stats { state, ..self.feed.stats.clone() },
            host: (self.is_connected() && !self.is_idle).then_some(self.hosts.current),
            awaits_ack: self.feed.window.awaits_ack(),
            cause: cause.cloned(),
            alarm: self.alarm,
            grace: self.grace(),
            first_sent_bytes: self.first_sent_bytes,
            tables_read: self.feed.quarantine.tables.first_readings,
            last_host: self.host_of_tables,
            declared: self.feed.quarantine.tables.verdict.clone(),
            connections: self.connections,
            failed_rounds: self.failed_rounds,
        }
    }

    /// What a sender that stops now has not delivered of the rows before `tail`, in order.
    pub fn unsettled(&self, tail: u64) -> Vec<Extent> {
        self.feed.window.unsettled(tail)
    }

    /// All that the stats count as queued, in order. A spool keeps it for the next sender.
    pub fn queued(&self) -> Vec<Extent> {
        self.feed.window.queued()
    }

    /// Once this is false the link must be closed: nothing that it reports counts any more.
    pub fn is_connected(&self) -> bool {
        matches!(self.phase, Phase::Connected { .. })
    }

    /// When to poll again if nothing else happens.
    pub fn poll_deadline(&mut self, now: Instant) -> Option<Instant> {
        let connect_at = if let Phase::Pausing { until } = self.phase { Some(until) } else { None };
        self.feed.poll_deadline(now).into_iter().chain(connect_at).min()
    }

    /// The host to connect to now, if it is time. Without a connection, this also does the work
    /// that needs none, so call it whenever the queue has grown.
    pub fn poll_connect(&mut self, now: Instant) -> Option<usize> {
        self.work_offline(now);
        if !matches!(self.phase, Phase::Pausing { until } if until <= now) {
            return None;
        }
        let next = self.hosts.next(now);
        self.phase = next.map_or_else(|until| Phase::Pausing { until }, |_| Phase::Connecting);
        next.ok().inspect(|&host| self.feed.host = self.addresses[host].to_string())
    }

    pub fn handle_connected(&mut self, connection: Connection, now: Instant) {
        self.phase = Phase::Connected { connection, since: now };
        self.hosts.rate_current(Health::Good);
        if std::mem::replace(&mut self.host_of_tables, self.hosts.current) != self.hosts.current {
            self.feed.quarantine.tables.handle_new_host();
            self.is_renewing = false;
        } else if self.is_unreachable {
            self.feed.quarantine.tables.handle_outage();
        }
        // Over HTTP, only a write shows whether the credentials are taken.
        self.denial.take_if(|_| !self.is_http);
        self.is_idle = false;
        self.is_unreachable = false;
        self.round_errors.clear();
        if std::mem::take(&mut self.is_renewing) {
            return;
        }
        self.feed.quarantine.tables.handle_new_connection(now);
        self.feed.stats.reconnects = self.connections;
        self.connections += 1;
        self.report(EventKind::Connected, None);
    }

    pub fn handle_connect_failure(&mut self, failure: ConnectFailure, now: Instant) {
        self.is_renewing = false;
        self.is_unreachable = true;
        self.denial.take_if(|(host, _)| *host == self.hosts.current);
        let is_denial = matches!(failure, ConnectFailure::Denied(_));
        let (health, error) = match failure {
            ConnectFailure::Transient(error) => (Health::Unreachable, error),
            ConnectFailure::TurnedAway(error, retry_after) => {
                self.feed.quarantine.tables.spare_host(now);
                self.hosts.spare_current(now + retry_after);
                (Health::Unreachable, error)
            }
            ConnectFailure::Denied(error) if self.connections > 0 => (Health::Unreachable, error),
            ConnectFailure::WrongRole { is_catching_up: true, error } => {
                (Health::CatchingUp, error)
            }
            ConnectFailure::WrongRole { error, .. } => (Health::WrongRole, error),
            ConnectFailure::Denied(error) | ConnectFailure::Terminal(error) => {
                self.feed.stats.failures.not_allowed += 1;
                return self.halt(self.about_host("cannot connect to", error), None);
            }
        };
        let error = self.about_host("cannot connect to", error);
        match is_denial {
            true => self.note_denial(error.clone()),
            false => self.feed.stats.failures.transient += 1,
        }
        self.report(EventKind::ConnectFailed, Some(error.clone()));
        self.hosts.rate_current(health);

        let earlier: String = self.round_errors.iter().map(|error| format!("{error}; ")).collect();
        self.cause = Some(error.clone().restated(error.kind(), |last| earlier + last));
        self.round_errors.push(error);
        let mut pause = Duration::ZERO;
        if self.hosts.is_round_over(now) {
            self.round_errors.clear();
            self.failed_rounds += 1;
            // A new writer is usually moments away.
            self.pauses *= u32::from(!self.hosts.all_turned_away_by_role());
            pause = self.next_pause();
        }
        self.phase = Phase::Pausing { until: now + pause };
    }

    pub fn handle_failure(&mut self, failure: Failure, now: Instant) {
        if !self.is_connected() {
            return;
        }
        // The waits are to hear of the newest failure.
        self.denial = None;
        match failure {
            Failure::Refused(refusal) => self.handle_refusal(refusal, now),
            Failure::UsedUp => self.reconnect(now),
            Failure::Broken(error) => self.handle_break(error, None, now),
            Failure::Undelivered(error) => {
                self.timeouts = self.timeouts.saturating_add(1);
                self.handle_break(error, Some(Blame::Link), now);
            }
            Failure::TurnedAway(error, retry_after) => {
                self.feed.quarantine.tables.spare_host(now);
                self.hosts.spare_current(now + retry_after);
                self.handle_break(error, Some(Blame::Server), now);
            }
            Failure::Denied(error) => self.handle_denial(error, now),
            Failure::HungUp(error) => self.handle_break(error, Some(self.blame_for_hang_up()), now),
            Failure::Unreadable(error) => {
                self.feed.stats.failures.unreadable += 1;
                // QuestDB always answers a request in HTTP, whatever the rows are.
                let blame = if self.is_http { Blame::Server } else { self.blame_for_hang_up() };
                self.lose_connection(error, Some(blame), now);
            }
        }
        self.work_offline(now);
    }

    /// The next table to look up. Call it until there is none, which also ends the waits that are over.
    pub fn poll_look_up(&mut self, now: Instant) -> Option<LookUp> {
        if !self.is_connected() {
            return None;
        }
        let table = self.feed.quarantine.tables.poll_look_up(now);
        self.feed.follow_tables(now);
        self.report_stall();
        Some(LookUp { host: self.hosts.current, table: table?, statements: self.statements() })
    }

    pub fn handle_look_up(&mut self, look_up: LookUp, end: LookUpEnd, now: Instant) {
        let LookUp { host, table, statements } = look_up;
        let tables = &mut self.feed.quarantine.tables;
        if host == self.host_of_tables && statements == tables.statements() {
            tables.handle_look_up(&table, end, now);
        } else {
            tables.ask_again(table);
        }
    }

    /// How many statements the program has run that may have changed a table.
    pub fn statements(&self) -> u64 {
        self.feed.quarantine.tables.statements()
    }

    /// The next probe, if it is time for one. Its [`Answer`] must come before there is another.
    pub fn poll_probe(&mut self, now: Instant) -> Option<Probe> {
        let Phase::Connected { connection, .. } = self.phase else { return None };
        let probe = self.feed.poll_probe(now);
        // Waits hear of a stall only once the other tables have gone as far as they can.
        if self.feed.is_at_rest() && self.take_alarm() {
            let window = &self.feed.window;
            self.alarm.raise(if window.waiting.is_empty() {
                window.next_position()
            } else {
                u64::MAX
            });
        }
        let (control, frames) = probe?;
        let needs_spares = self.feed.quarantine.is_in_burst() && !connection.survives_refusal;
        let spares = if needs_spares { SPARE_PROBE_CONNECTIONS } else { 0 };
        Some(Probe { host: self.hosts.current, control, frames, spares })
    }

    pub fn handle_answer(&mut self, Answer { passed, end, bytes_sent }: Answer, now: Instant) {
        self.count_sent(bytes_sent);
        self.feed.wake(now);
        let finding = match end {
            ProbeEnd::Pause(pause) => Finding::Pause(pause),
            ProbeEnd::Refused(cause, error) => {
                // The waits are to hear of the newest failure.
                self.denial = None;
                let error = self.count_refusal(cause, error);
                self.report(EventKind::Refused, Some(error.clone()));
                match self.remedy(cause) {
                    Remedy::Retry { blame, .. } => Finding::Refused(blame, error),
                    // The link halts when it meets the same rows.
                    Remedy::Halt => Finding::Nothing,
                }
            }
            ProbeEnd::Unplaced(error) if self.blame_for_hang_up() == Blame::Unclear => {
                self.feed.stats.failures.transient += 1;
                let what = if error.status().is_some() { "refused by" } else { LOST };
                Finding::Unplaced(self.about_host(what, error))
            }
            ProbeEnd::Complete | ProbeEnd::Failed | ProbeEnd::Unplaced(_) => Finding::Nothing,
        };
        self.feed.quarantine.handle_answer(&mut self.feed.window, passed, finding, now);
        self.report_stall();
    }

    /// The sender is closing, so whatever pauses is to be tried now, and then soon again.
    pub fn hurry(&mut self, now: Instant) {
        self.pauses = 0;
        self.is_hurried = true;
        self.feed.quarantine.hurry();
        if let Phase::Pausing { until } = &mut self.phase {
            *until = now;
        }
    }

    /// Ends a halt, and tries the same rows again.
    pub fn resume(&mut self, now: Instant) {
        if matches!(self.phase, Phase::Halted { .. }) {
            self.reconnect(now);
            self.work_offline(now);
        }
    }

    /// Ends a halt, and drops the rows that caused it.
    pub fn discard(&mut self, now: Instant) {
        if let Phase::Halted { culprit: Some(key), is_in_doubt, .. } = self.phase {
            let window = &mut self.feed.window;
            match window.waiting.iter().position(|unit| unit.key == key).filter(|_| is_in_doubt) {
                // Its other tables may be stored already, so they cannot count as discarded.
                Some(index) => {
                    window.waiting[index].suspicion.is_unwanted = true;
                    quarantine::separate_tables(window, index);
                }
                None => window.reject(key, Fate::Discarded),
            }
        }
        self.resume(now);
    }

    /// Tells the watchers of something that changes nothing here.
    pub fn report(&mut self, kind: EventKind, error: Option<Error>) {
        self.feed.report(kind, error);
    }
}

/// What a link calls.
impl Session {
    /// The next frame to send, which is then in flight.
    pub fn poll_frame(&mut self, now: Instant) -> Option<Frame> {
        self.peek_frame(now, u64::MAX).inspect(|frame| self.send_peeked(frame.rows()))
    }

    /// The next frame, without putting it in flight. Unless it is one group or part of a
    /// transaction, it has at most `max_rows` rows.
    pub fn peek_frame(&mut self, now: Instant, max_rows: u64) -> Option<Frame> {
        let Phase::Connected { connection, .. } = self.phase else { return None };
        match self.feed.poll(connection, max_rows, now) {
            Next::Send(frame) => return Some(frame),
            Next::Wait => return None,
            Next::Reconnect => self.reconnect(now),
            Next::FailOver(error) => self.handle_break(error, None, now),
            Next::Misfit { cause, row } => {
                // From here on it is handled as if the server had refused it.
                if !self.feed.window.is_in_transaction() {
                    self.feed.window.send();
                }
                let refusal = Refusal {
                    cause: Cause::Misfit,
                    error: cause,
                    unit: Some(0),
                    place: Place::Row(row),
                };
                self.handle_refusal(refusal, now);
            }
            Next::Halt { cause, culprit } => self.halt(cause, Some(culprit)),
        }
        self.work_offline(now);
        None
    }

    /// Puts the first `rows` rows of the frame just peeked at in flight, as a frame of their own.
    /// A frame that is divisible and has groups must be taken whole, or else halved.
    pub fn send_peeked(&mut self, rows: u64) {
        self.feed.send(rows);
    }

    /// How many frames the message of the one just peeked at may have.
    pub fn most_joined_with_peeked(&mut self) -> usize {
        self.feed.window.current().map_or(1, |unit| unit.most_joined())
    }

    /// Cuts the frame just peeked at near its middle, between groups. Says whether it could.
    #[cfg_attr(not(feature = "http"), expect(dead_code, reason = "only HTTP cannot foresee sizes"))]
    pub fn halve_peeked(&mut self) -> bool {
        let rows = self.feed.window.current().map_or(0, |unit| unit.rows());
        self.feed.window.cut(rows / 2)
    }

    /// Whether the frames in flight end with the start of a transaction, and not yet its commit.
    #[cfg_attr(not(feature = "http"), expect(dead_code, reason = "only HTTP joins frames"))]
    pub fn is_in_transaction(&self) -> bool {
        self.feed.window.is_in_transaction()
    }

    /// The link has made a message, a datagram or a request body of `bytes`.
    pub fn count_sent(&mut self, bytes: usize) {
        self.feed.stats.bytes_sent += bytes as u64;
    }

    /// The socket has taken `bytes` more, and the link holds `left` of the frames in flight.
    pub fn handle_written(&mut self, bytes: usize, left: usize) {
        self.first_sent_bytes += self.feed.window.note_written(bytes as u64, left as u64);
    }

    /// The oldest `units` units in flight have arrived.
    pub fn handle_confirmed(&mut self, units: usize, now: Instant) {
        if (0..units).take_while(|_| self.feed.confirm(now)).count() > 0 {
            (self.pauses, self.timeouts, self.denial) = (0, 0, None);
            self.hosts.start_round(false);
        }
    }

    /// The time for an answer, where a first try has `timeout`. It doubles with each try that runs
    /// out, or a frame that is merely slow would be sent again for ever, and be committed each time.
    pub fn allow(&mut self, timeout: Duration) -> Duration {
        self.request_timeout = timeout;
        timeout * (1 << self.timeouts.min(MAX_DOUBLINGS))
    }

    /// The link has lost its socket, and has no rows to make another for.
    #[cfg_attr(not(feature = "http"), expect(dead_code, reason = "only HTTP idles unconnected"))]
    pub fn handle_idle(&mut self) {
        self.is_idle = true;
    }

    /// Takes back the frames in flight, to be sent again, with none to blame.
    #[cfg_attr(not(feature = "http"), expect(dead_code, reason = "only HTTP survives a refusal"))]
    pub fn handle_withdrawn(&mut self) {
        self.feed.window.rewind();
    }

    /// Replaces a connection that the server ended in the ordinary way: at once, and as no failure.
    /// It counts as a reconnect only if frames were in flight.
    #[cfg_attr(not(feature = "http"), expect(dead_code, reason = "only HTTP ends that way"))]
    pub fn renew_connection(&mut self, now: Instant) {
        self.is_renewing = self.feed.window.in_flight() == 0;
        self.reconnect(now);
    }
}

impl Session {
    fn work_offline(&mut self, now: Instant) {
        if let Phase::Halted { culprit, .. } = self.phase {
            self.feed.poll_offline(false, now);
            // The transaction that caused the halt has been aborted.
            if culprit.is_some_and(|key| !self.feed.window.holds(key)) {
                self.reconnect(now);
            }
        }
        // A halt before the first connection would fail `connect`, and nobody could resume.
        if matches!(self.phase, Phase::Pausing { .. })
            && let Next::Halt { cause, culprit } = self.feed.poll_offline(self.connections > 0, now)
        {
            self.halt(cause, Some(culprit));
        }
    }

    fn handle_refusal(&mut self, Refusal { cause, error, unit, place }: Refusal, now: Instant) {
        let is_not_allowed = cause == Cause::Server(Status::SECURITY_ERROR);
        let window = &self.feed.window;
        // The refused rows have been given up already.
        if window.has_abandoned_transaction() && unit == Some(window.in_flight()) {
            return self.reconnect(now);
        }
        let culprit = unit.filter(|&index| index < window.in_flight());
        if (culprit.is_none() && !is_not_allowed) || cause == Cause::Server(Status::NOT_WRITABLE) {
            return self.handle_break(error.with_status(cause.status()), None, now);
        }

        let is_bundle = culprit.is_some_and(|index| window.is_bundle_in_flight(index));
        let joined = if let Place::Joined(units) = place { Some(units) } else { None };
        let is_certain = (joined.is_none() && !is_bundle) || window.is_one_in_flight();
        let may_pass =
            matches!(self.remedy(cause), Remedy::Retry { blame, .. } if blame != Blame::Data);
        // A try that is not refused for its data uses up retries, or may store some of its tables.
        match culprit.filter(|_| !may_pass && !is_not_allowed) {
            Some(first) => self.feed.window.narrow_message(first, joined.unwrap_or(1)),
            None => self.feed.window.narrow_all(1),
        }
        if culprit.is_some() && !is_certain && !self.is_http && !may_pass {
            // Its frames now get smaller messages, until a refusal names the culprit.
            return self.reconnect(now);
        }

        let error = self.count_refusal(cause, error);
        let Some(index) = culprit else { return self.halt(error, None) };

        let Feed { quarantine, window, .. } = &mut self.feed;
        let row = if let Place::Row(row) = place { Some(row) } else { None };
        let index = window.index_after_rewind(index);
        window.rewind();
        let index = quarantine.isolate(window, index, row, now);
        let unit = &window.waiting[index];
        let (mut error, key) = (unit.name_table_in(error), unit.key);
        let is_in_doubt = is_not_allowed && (!is_certain || unit.has_several_tables());
        if is_in_doubt {
            error = error.restated(ErrorKind::NotAllowed, |cause| {
                format!("{cause} (it commits table by table, so it may have stored the other tables' rows)")
            });
        }
        if is_not_allowed && is_certain && unit.suspicion.is_unwanted {
            window.reject(key, Fate::Discarded);
            return self.reconnect(now);
        }
        self.report(EventKind::Refused, Some(error.clone()));
        self.cause = Some(error.clone());
        let Remedy::Retry { blame, elsewhere } = self.remedy(cause) else {
            return self.halt_in_doubt(error, Some(key), is_in_doubt);
        };
        let survives = matches!(self.phase, Phase::Connected { connection, .. } if connection.survives_refusal);
        let culprit = is_certain.then_some(index);
        if !self.retry_unless_narrowed(culprit, blame, elsewhere, error, now) && !survives {
            self.reconnect(now);
        }
    }

    /// Credentials that have never been taken are wrong. Others may have expired, or a service that
    /// checks them may be down.
    fn handle_denial(&mut self, error: Error, now: Instant) {
        let cause = Cause::Server(Status::SECURITY_ERROR);
        if self.feed.stats.rows_acked == 0 || self.retry.policies.security == ErrorPolicy::Terminal
        {
            return self
                .handle_refusal(Refusal { cause, error, unit: None, place: Place::Unit }, now);
        }
        let error = self.about_host("refused by", error.with_status(cause.status()));
        self.note_denial(error.clone());
        self.report(EventKind::Refused, Some(error.clone()));
        self.fail_over(error, now);
    }

    fn note_denial(&mut self, error: Error) {
        self.feed.stats.failures.not_allowed += 1;
        self.denial = Some((self.hosts.current, error));
        self.alarm.raise(u64::MAX);
    }

    /// Counts a refusal, and returns its error as the caller is to read it.
    fn count_refusal(&mut self, cause: Cause, error: Error) -> Error {
        let failures = &mut self.feed.stats.failures;
        let (count, kind) = match cause {
            Cause::Server(Status::SECURITY_ERROR) => {
                (&mut failures.not_allowed, ErrorKind::NotAllowed)
            }
            _ if cause.is_data_at_fault() => (&mut failures.data, ErrorKind::Refused),
            _ => (&mut failures.transient, ErrorKind::Refused),
        };
        *count += 1;
        let what = if cause.is_from_host() { "refused by" } else { "cannot be sent to" };
        self.about_host(what, error.with_status(cause.status()).restated(kind, str::to_owned))
    }

    fn handle_break(&mut self, error: Error, blame: Option<Blame>, now: Instant) {
        self.feed.stats.failures.transient += 1;
        self.lose_connection(error, blame, now);
    }

    /// Such a failure names no unit, so any `blame` goes to the oldest in flight. If its rows may be
    /// the cause, it is then sent alone, so that the next failure leaves no doubt.
    fn lose_connection(&mut self, error: Error, blame: Option<Blame>, now: Instant) {
        let error = self.about_host(LOST, error);
        self.report(EventKind::Disconnected, Some(error.clone()));
        self.feed.window.narrow_all(if blame.is_some() { 1 } else { usize::MAX });
        let Some(blame) = blame.filter(|_| self.feed.window.in_flight() > 0) else {
            return self.fail_over(error, now);
        };
        let culprit = self.feed.window.is_one_in_flight().then_some(0);
        self.feed.window.rewind();
        self.feed.window.waiting[0].is_barrier |= blame != Blame::Server;
        if !self.retry_unless_narrowed(culprit, blame, true, error, now) {
            self.reconnect(now);
        }
    }

    /// Holds a failure against a waiting unit. If the same rows are to go again, this gives up the
    /// connection for a pause, and says so.
    fn retry_unless_narrowed(
        &mut self,
        culprit: Option<usize>,
        blame: Blame,
        elsewhere: bool,
        error: Error,
        now: Instant,
    ) -> bool {
        let Feed { quarantine, window, .. } = &mut self.feed;
        let pause = quarantine.handle_failure(window, culprit, blame, error.clone(), now);
        self.report_stall();
        let Some(pause) = pause else { return false };
        if elsewhere {
            self.fail_over(error, now);
        } else {
            self.reconnect(now);
        }
        self.phase = Phase::Pausing { until: now + pause };
        true
    }

    fn report_stall(&mut self) {
        let Some(stall) = &mut self.feed.quarantine.stall else { return };
        let news = std::mem::take(&mut stall.is_new).then(|| stall.cause.clone());
        if stall.blocks_link && self.take_alarm() {
            self.alarm.raise(u64::MAX);
        }
        if news.is_some() {
            self.report(EventKind::Stalled, news);
        }
    }

    fn take_alarm(&mut self) -> bool {
        self.feed
            .quarantine
            .stall
            .as_mut()
            .is_some_and(|stall| std::mem::take(&mut stall.owes_alarm))
    }

    /// How long rows may stand still although the server is there, and at work on them.
    fn grace(&self) -> Duration {
        let Feed { window, quarantine, .. } = &self.feed;
        let mut grace = quarantine.tables.grace();
        if window.awaits_ack() || window.is_in_transaction() || quarantine.is_probe_out() {
            grace = grace.max(self.request_timeout);
        }
        if quarantine.is_busy() && !self.is_unreachable {
            grace = grace.max(self.retry.rejection_window + self.retry.max_backoff);
        }
        grace
    }

    fn remedy(&self, cause: Cause) -> Remedy {
        Remedy::of(cause, &self.retry.policies)
    }

    /// A hang-up or an unreadable reply may set rows aside only if an internal error may.
    fn blame_for_hang_up(&self) -> Blame {
        match self.remedy(Cause::Server(Status::INTERNAL_ERROR)) {
            Remedy::Retry { blame: Blame::Data | Blame::Unclear, .. } => Blame::Unclear,
            _ => Blame::Server,
        }
    }

    /// Gives up the connection, and looks for the next after a pause, other hosts first.
    fn fail_over(&mut self, cause: Error, now: Instant) {
        // A connection that lasted was no failed attempt, even if it carried nothing.
        if let Phase::Connected { since, .. } = self.phase
            && now >= since + self.retry.max_backoff
        {
            self.pauses = 0;
        }
        self.hosts.rate_current(Health::Unreachable);
        self.feed.quarantine.tables.handle_outage();
        self.cause = Some(cause);
        let pause = self.next_pause();
        self.disconnect(Phase::Pausing { until: now + pause });
    }

    /// Gives up the connection, and makes a new one to the same host without a pause.
    fn reconnect(&mut self, now: Instant) {
        self.hosts.start_round(true);
        self.disconnect(Phase::Pausing { until: now });
    }

    fn halt(&mut self, cause: Error, culprit: Option<UnitKey>) {
        self.halt_in_doubt(cause, culprit, false);
    }

    fn halt_in_doubt(&mut self, cause: Error, culprit: Option<UnitKey>, is_in_doubt: bool) {
        let advised = cause.clone().advising(Some(match culprit {
            Some(_) => "delivery is halted until `resume` or `discard`",
            None => "delivery is halted until `resume`",
        }));
        self.report(EventKind::Halted, Some(advised.clone()));
        self.alarm.raise(u64::MAX);
        self.denial = None;
        // A sender that never connected is not handed to the caller, who then cannot resume it.
        let cause = if self.connections == 0 { cause } else { advised };
        self.disconnect(Phase::Halted { culprit, is_in_doubt, cause });
    }

    fn disconnect(&mut self, next: Phase) {
        self.feed.window.rewind();
        self.phase = next;
    }

    fn next_pause(&mut self) -> Duration {
        self.pauses = self.pauses.saturating_add(1);
        let pause = Backoff::of(&self.retry).pause(self.pauses - 1, &mut self.random);
        if self.is_hurried { pause.min(MAX_PAUSE_IN_HURRY) } else { pause }
    }

    fn about_host(&self, what: &str, error: Error) -> Error {
        let kind = error.kind();
        error.restated(kind, |cause| format!("{what} {}: {cause}", self.feed.host))
    }
}
