//! An HTTP connection that has the server check rows, and never commits them.
//!
//! The server names the first line that it refuses, and then stores nothing of the request. So each
//! request ends with a line that no server can parse.

use std::time::{Duration, Instant};

use qwp_protocol::Status;
use qwp_protocol::ilp::END_OF_PROBE;

use super::request::{Stop, WRITE_PATH, write_lines};
use super::verdict::Verdict;
use super::{CONNECTION_LIFE, negotiate};
use crate::frame::Frame;
use crate::link::dial::Dialer;
use crate::link::endpoint::{Endpoint, IlpVersion};
use crate::link::exchange::{Body, Exchange};
use crate::link::stream::Stream;
use crate::link::{ProbeLink, Reactor};
use crate::session::{Answer, Cause, ConnectFailure, Failure, ProbeEnd};
use crate::sync::deadline_in;

pub(super) struct HttpProbe {
    /// `None` once it can take no more requests.
    stream: Option<Stream>,
    endpoint: Endpoint,
    version: IlpVersion,
    timeout: Duration,
    /// See [`CONNECTION_LIFE`].
    retires_at: Option<Instant>,
}

impl HttpProbe {
    pub fn connect(dialer: &mut Dialer<'_>) -> Result<Self, ConnectFailure> {
        let endpoint = dialer.endpoint()?;
        let (stream, _, version) = negotiate::negotiate(dialer, &endpoint)?;
        let timeout = dialer.settings.http.request_timeout;
        Ok(Self { stream: Some(stream), endpoint, version, timeout, retires_at: None })
    }

    fn post(&mut self, body: &[u8], reactor: &mut Reactor) -> Option<Verdict> {
        let (mut stream, started) = (self.stream.take()?, Instant::now());
        let target = self.endpoint.write_target(WRITE_PATH);
        let mut exchange = Exchange::new(&self.endpoint, &target, Body::Whole(body)).ok()?;
        let reply = reactor.retry(deadline_in(self.timeout), || exchange.poll(&mut stream, body));
        let reply = reply.ok()?;
        if reply.is_from_questdb() {
            self.retires_at.get_or_insert(started + CONNECTION_LIFE);
        }
        let verdict = reply.verdict(&self.endpoint);
        let is_usable = matches!(verdict, Verdict::Refused { line: Some(_), .. });
        self.stream = (reply.keeps_alive && is_usable).then_some(stream);
        Some(verdict)
    }
}

impl ProbeLink for HttpProbe {
    fn check(&mut self, frames: &[Frame], reactor: &mut Reactor) -> Answer {
        // For each frame, the lines up to its end. `end` is what holds if all of those pass.
        let (mut body, mut ends, mut end) = (Vec::new(), Vec::new(), ProbeEnd::Complete);
        for frame in frames {
            let (start, lines) = (body.len(), ends.last().copied().unwrap_or(0));
            let (rows, stop) = write_lines(frame, self.version, usize::MAX, &mut body);
            if let Some(Stop::Uncarried(error)) = stop {
                body.truncate(start);
                end = ProbeEnd::Refused(Cause::NotCarriedByIlp, error);
                break;
            }
            ends.push(lines + rows);
        }
        let Some(&lines) = ends.last() else { return Answer { passed: 0, end, bytes_sent: 0 } };
        body.extend_from_slice(END_OF_PROBE);

        let (passed, end) = match self.post(&body, reactor) {
            Some(Verdict::Refused { line: Some(line), .. }) if line == lines => (ends.len(), end),
            Some(Verdict::Refused { line: Some(line), status, error }) if line < lines => {
                let passed = ends.partition_point(|&end| end <= line);
                (passed, ProbeEnd::Refused(Cause::Server(status), error))
            }
            Some(Verdict::Refused { line: None, status: Status::INTERNAL_ERROR, error }) => {
                (0, ProbeEnd::Unplaced(error.with_status(Some(Status::INTERNAL_ERROR))))
            }
            Some(Verdict::Accepted) => (0, ProbeEnd::COMMITTED),
            Some(Verdict::Failed(Failure::TurnedAway(_, pause))) => {
                return Answer::turned_away(pause);
            }
            _ => (0, ProbeEnd::Failed),
        };
        Answer { passed, end, bytes_sent: body.len() }
    }

    fn is_spent(&self) -> bool {
        self.stream.is_none() || self.retires_at.is_some_and(|at| at <= Instant::now())
    }
}
