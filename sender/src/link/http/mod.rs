//! ILP over HTTP, for servers without QWP. Frames become lines, with one request in flight.

mod negotiate;
mod pace;
mod probe;
mod request;
mod verdict;

use std::io::{self, Read};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use qwp_protocol::Status;

use super::dial::Dialer;
use super::endpoint::{Endpoint, IlpVersion, Renewal};
use super::exchange::{Body, Exchange};
use super::reactor::Reactor;
use super::reply::Reply;
use super::stream::{Stream, would_block};
use super::{CloseReason, Link, ProbeLink, network, peer};
use crate::config::{Credentials, HttpSettings, Settings};
use crate::error::Error;
use crate::session::{Cause, ConnectFailure, Connection, Failure, Session};
use crate::sync::lock;
use pace::Pace;
use probe::HttpProbe;
use request::{Request, WRITE_PATH};
use verdict::Verdict;

/// A connection keeps the shape that a table had at its first write there. After a drop or a rename,
/// QuestDB confirms rows on it and then discards their values, and no look-up shows a column that
/// was dropped and added again. So no request starts later than this after a connection's first.
const CONNECTION_LIFE: Duration = Duration::from_millis(100);
/// After a pause this long, a new connection asks for all that a first one does.
const MAX_RENEWAL_PAUSE: Duration = Duration::from_secs(1);
/// A refusal may come from such an old shape. It is tried on a new connection at most this often.
const DOUBT_PERIOD: Duration = Duration::from_secs(1);

const GUESS_LIFE: Duration = Duration::from_secs(60);

/// What outlives a connection. Behind some proxies, each request has a new one.
#[derive(Default)]
pub(crate) struct Client {
    pace: Arc<Mutex<Pace>>,
    /// The memory of the last connection's requests. Each new page would cost a fault.
    spare: Arc<Mutex<Request>>,
}

impl Client {
    /// A link, and the version of ILP that it writes.
    pub(super) fn connect(
        &self,
        dialer: &mut Dialer<'_>,
    ) -> Result<(Box<dyn Link>, IlpVersion), ConnectFailure> {
        let renewal = lock(&dialer.memory).renewal.take();
        if let Some(Renewal { authorization, version }) = renewal {
            dialer.is_renewing = true;
            let (stream, endpoint) = (dialer.stream()?, dialer.endpoint_with(authorization));
            // Its token is not new.
            let link = HttpLink {
                is_fresh: false,
                ..self.link(stream, endpoint, version, dialer.settings)
            };
            return Ok((Box::new(link), version));
        }
        let endpoint = dialer.endpoint()?;
        let (stream, has_only_asked, version) = negotiate::negotiate(dialer, &endpoint)?;
        let mut link = self.link(stream, endpoint, version, dialer.settings);
        link.has_only_asked = has_only_asked;
        // Until a guess has been seen to work, the next request may well find the server back.
        let life = if link.endpoint.memory().has_taken_guess { GUESS_LIFE } else { Duration::ZERO };
        link.guess_expires = (version == IlpVersion::Guess).then(|| Instant::now() + life);
        Ok((Box::new(link), version))
    }

    /// A link on a stream that needs no dialling.
    #[cfg(test)]
    pub fn link_on(&self, stream: Stream, settings: &Settings) -> HttpLink {
        let (host, (base_path, authorization, memory)) =
            (settings.hosts[0].clone(), Default::default());
        let endpoint = Endpoint { host, base_path, authorization, memory };
        self.link(stream, endpoint, IlpVersion::Known(qwp_protocol::ilp::MAX_VERSION), settings)
    }

    fn link(
        &self,
        stream: Stream,
        endpoint: Endpoint,
        version: IlpVersion,
        settings: &Settings,
    ) -> HttpLink {
        HttpLink {
            stream: Some(stream),
            endpoint,
            version,
            settings: settings.http,
            has_rotating_token: matches!(settings.credentials, Some(Credentials::Rotating(_))),
            pace: self.pace.clone(),
            spare: self.spare.clone(),
            request: std::mem::take(&mut lock(&self.spare)),
            attempt: None,
            is_fresh: true,
            has_only_asked: false,
            first_write: None,
            statements: None,
            retires_at: None,
            guess_expires: None,
        }
    }

    pub(super) fn connect_probe(
        &self,
        dialer: &mut Dialer<'_>,
    ) -> Result<Box<dyn ProbeLink>, ConnectFailure> {
        Ok(Box::new(HttpProbe::connect(dialer)?))
    }
}

pub(crate) struct HttpLink {
    /// `None` once the server has closed it, or said that it will.
    stream: Option<Stream>,
    endpoint: Endpoint,
    version: IlpVersion,
    settings: HttpSettings,
    has_rotating_token: bool,
    pace: Arc<Mutex<Pace>>,
    spare: Arc<Mutex<Request>>,
    request: Request,
    attempt: Option<Attempt>,
    /// Whether the connection has neither served a write nor sat idle. Once it has, the server may
    /// close it at any moment, and a token may have expired, so a failure gets a quiet second try.
    is_fresh: bool,
    /// Whether it has served the question about the settings, and nothing since.
    has_only_asked: bool,
    /// When its first write started.
    first_write: Option<Instant>,
    /// How many [statements](Session::statements) the program had run by then.
    statements: Option<u64>,
    /// See [`CONNECTION_LIFE`]. Unset behind a proxy, which chooses its own connections.
    retires_at: Option<Instant>,
    /// When to make a new connection, so as to ask for the version again.
    guess_expires: Option<Instant>,
}

/// The request that is under way.
struct Attempt {
    exchange: Exchange,
    /// Whether it is the connection's first write.
    is_first: bool,
    /// Moved on by the time that lines take to write, which is not the server's.
    started: Instant,
    writing_since: Option<Instant>,
}

impl HttpLink {
    /// [`Link::drive`], for which it needs no reactor.
    pub fn advance(
        &mut self,
        session: &mut Session,
        now: Instant,
    ) -> Result<Option<Instant>, Failure> {
        // After a refusal the session takes its frames back, and this link may go on.
        self.proceed(session, now).inspect_err(|_| {
            // Cutting off a request that is under way makes the server drop its rows.
            if self.attempt.take().is_some() {
                (self.stream, self.is_fresh) = (None, false);
            }
            self.request.clear();
        })
    }

    /// Starts a request, if there is anything to send.
    fn start(&mut self, session: &mut Session, now: Instant) -> Result<Option<Instant>, Failure> {
        let pace = &mut lock(&self.pace);
        let is_outdated =
            |session: &Session| self.statements.is_some_and(|count| count != session.statements());
        let is_old = is_outdated(session)
            || [self.retires_at, self.guess_expires].into_iter().flatten().any(|at| at <= now);
        let has_work = |session: &mut Session| {
            self.request.units() > 0 || session.peek_frame(now, pace.max_rows).is_some()
        };
        if self.stream.take_if(|_| is_old && !self.is_fresh && has_work(session)).is_some() {
            self.prepare_renewal(now);
        }
        // Between requests, anything to read means that the server is closing the connection.
        self.stream.take_if(|stream| !stream.read(&mut [0]).is_err_and(|it| would_block(&it)));
        let has_work = match (&self.stream, self.request.units()) {
            (None, 0) => session.peek_frame(now, pace.max_rows).is_some(),
            _ => self.request.gather(session, self.version, pace, now)?,
        };
        // A statement may have ended since, and before some of these rows were written.
        self.stream.take_if(|_| has_work && is_outdated(session));
        if !has_work || !session.is_connected() {
            self.is_fresh = false;
            if self.stream.is_none() {
                session.handle_idle();
            }
            return Ok(None);
        } else if self.stream.is_none() {
            return self.replace_stream(peer("the server hung up"), session, now).map(|()| None);
        }

        let body = &self.request.body;
        if body.is_empty() {
            session.handle_confirmed(self.request.units(), now);
            self.request.clear();
            return Ok(Some(now));
        }
        session.count_sent(body.len());
        let body = if self.request.is_open { Body::Chunked(body) } else { Body::Whole(body) };
        let target = self.endpoint.write_target(WRITE_PATH);
        let exchange = Exchange::new(&self.endpoint, &target, body).map_err(broken)?;
        let is_first = self.first_write.is_none();
        self.first_write.get_or_insert(now);
        self.statements.get_or_insert(session.statements());
        self.attempt = Some(Attempt { exchange, is_first, started: now, writing_since: Some(now) });
        Ok(Some(now))
    }

    /// Carries on with the request that is under way, or else starts one.
    fn proceed(&mut self, session: &mut Session, now: Instant) -> Result<Option<Instant>, Failure> {
        let (Some(Attempt { exchange, started, writing_since, .. }), Some(stream)) =
            (&mut self.attempt, &mut self.stream)
        else {
            return self.start(session, now);
        };
        *started += writing_since.take().map_or(Duration::ZERO, |since| now - since);
        let request = &mut self.request;
        let millis = (1000 * request.len() as u64).checked_div(self.settings.min_throughput);
        let extra = Duration::from_millis(millis.unwrap_or(0));
        let timeout = session.allow(self.settings.request_timeout + extra);
        let polled = if exchange.is_sent {
            exchange.poll(stream, &[])
        } else {
            let before = exchange.unsent(&request.body);
            let polled = exchange.poll(stream, &request.body);
            let left = exchange.unsent(&request.body);
            session.handle_written(before - left, left);
            if exchange.is_sent && exchange.is_unfinished {
                request.clear_chunk();
            }
            polled
        };
        match polled {
            Ok(reply) => self.handle_reply(&reply, session, now)?,
            Err(error) if would_block(&error) && exchange.is_sent && exchange.is_unfinished => {
                let is_ready = request.gather(session, self.version, &mut lock(&self.pace), now)?;
                *writing_since = Some(now);
                if is_ready {
                    session.count_sent(request.body.len());
                    exchange.next_chunk(request.body.len(), !request.is_open);
                }
                return Ok(is_ready.then_some(now));
            }
            Err(error) if would_block(&error) && now < *started + timeout => {
                return Ok(Some(*started + timeout));
            }
            Err(error) if would_block(&error) => {
                let cause = format_args!("it did not answer a request within {timeout:?}");
                return Err(Failure::Undelivered(peer(cause)));
            }
            Err(error) if !exchange.is_answered() => {
                self.replace_stream(network("the link broke", error), session, now)?;
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                return Err(Failure::Unreadable(network("the answer is not HTTP", error)));
            }
            Err(error) => return Err(broken(error)),
        }
        self.request.clear();
        Ok(Some(now))
    }

    /// Lets the next connection go on where this one, which still works, leaves off.
    fn prepare_renewal(&self, now: Instant) {
        let is_busy = self.retires_at.is_some_and(|at| now < at + MAX_RENEWAL_PAUSE);
        if is_busy && self.version != IlpVersion::Guess {
            let authorization = self.endpoint.authorization.clone();
            self.endpoint.memory().renewal = Some(Renewal { authorization, version: self.version });
        }
    }

    /// Whether a refusal may be due to a table's old shape, and is to be tried on a new connection.
    fn doubts(&self, refusal: &Error, now: Instant) -> bool {
        let doubted_at = &mut self.endpoint.memory().doubted_at;
        let doubts =
            refusal.column().is_some() && doubted_at.is_none_or(|at| at + DOUBT_PERIOD <= now);
        if doubts {
            *doubted_at = Some(now);
        }
        doubts
    }

    /// The connection has ended before any reply. That is a failure only if it was a new one.
    fn replace_stream(
        &self,
        error: Error,
        session: &mut Session,
        now: Instant,
    ) -> Result<(), Failure> {
        if self.is_fresh && !self.has_only_asked {
            return Err(Failure::Broken(error));
        }
        self.endpoint.memory().skips_settings |= self.is_fresh;
        session.renew_connection(now);
        Ok(())
    }

    fn handle_reply(
        &mut self,
        reply: &Reply,
        session: &mut Session,
        now: Instant,
    ) -> Result<(), Failure> {
        let (request, pace) = (&self.request, &mut lock(&self.pace));
        let is_first = self.attempt.take().is_some_and(|attempt| attempt.is_first);
        self.stream.take_if(|_| !reply.keeps_alive);
        self.retires_at =
            self.first_write.filter(|_| reply.is_from_questdb()).map(|at| at + CONNECTION_LIFE);
        let was_fresh = std::mem::take(&mut self.is_fresh);
        let is_stale = reply.status() == 408 || (reply.status() == 401 && self.has_rotating_token);
        if is_stale && !was_fresh {
            session.renew_connection(now);
            return Ok(());
        }

        match reply.verdict(&self.endpoint) {
            Verdict::Accepted if request.is_open => {
                return Err(Failure::Unreadable(peer("it accepted a request before its end")));
            }
            Verdict::Accepted => {
                pace.note_accepted(request.rows, request.len());
                self.endpoint.memory().has_taken_guess |= self.version == IlpVersion::Guess;
                session.handle_confirmed(request.units(), now);
            }
            Verdict::TooLarge(_) if request.can_shrink => {
                pace.note_too_large(request.body.len(), now);
                session.handle_withdrawn();
            }
            Verdict::Moved => session.handle_withdrawn(),
            Verdict::TooLarge(error) if !pace.believes_too_large(request.len()) => {
                return Err(Failure::HungUp(error));
            }
            Verdict::TooLarge(error) => {
                let (kind, len) = (error.kind(), request.len());
                let error = error.restated(kind, |it| {
                    format!("a row, group or transaction of {len} bytes is too large for it: {it}")
                });
                return Err(request.blame(Cause::RequestTooLarge, error, None));
            }
            Verdict::Refused { error, .. } if !is_first && self.doubts(&error, now) => {
                self.prepare_renewal(now);
                session.handle_withdrawn();
                session.renew_connection(now);
            }
            Verdict::Refused { status, error, line } => {
                let line = line.filter(|&line| line < request.rows);
                match (line, status) {
                    (Some(line), _) => pace.note_bad_row(line),
                    (None, Status::SCHEMA_MISMATCH) if request.can_shrink => {
                        pace.note_refused(request.rows);
                        session.handle_withdrawn();
                        return Ok(());
                    }
                    // The first unit takes the blame, so it should soon travel alone.
                    (None, _) if request.units() > 1 => pace.note_refused(request.rows),
                    (None, _) => {}
                }
                return Err(request.blame(Cause::Server(status), error, line));
            }
            Verdict::Failed(failure) => return Err(failure),
        }
        Ok(())
    }
}

impl Link for HttpLink {
    fn connection(&self) -> Connection {
        Connection {
            cap: usize::MAX,
            commit_rows: u64::MAX,
            survives_refusal: true,
            takes_open_transactions: false,
            takes_bundles: false,
        }
    }

    fn drive(
        &mut self,
        session: &mut Session,
        _: &Reactor,
        now: Instant,
    ) -> Result<Option<Instant>, Failure> {
        self.advance(session, now)
    }

    fn close(mut self: Box<Self>, _: CloseReason, _: &mut Reactor) {
        self.request.clear();
        *lock(&self.spare) = self.request;
    }
}

fn broken(cause: io::Error) -> Failure {
    Failure::Broken(network("the link broke", cause))
}
