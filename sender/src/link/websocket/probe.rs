//! A WebSocket that has the server check rows, and never commits them.
//!
//! The server checks a deferred message at once, and names it if it refuses it. It says nothing of
//! those that pass, but answers a ping only after all that came before.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use qwp_protocol::Response;
use tungstenite::protocol::CloseFrame;
use tungstenite::protocol::frame::coding::CloseCode;
use tungstenite::{Error as WsError, Message, WebSocket};

use super::outbound::Outbound;
use super::protocol::{UNREADABLE, refusal_error};
use super::upgrade::Limits;
use crate::frame::{Frame, Role, StandaloneEncoder};
use crate::link::dial::Dialer;
use crate::link::stream::would_block;
use crate::link::{ProbeLink, Reactor, network};
use crate::session::{Answer, Cause, ConnectFailure, Failure, ProbeEnd};
use crate::sync::deadline_in;

/// The server holds a connection's rows until it ends, so it is replaced after this many.
const MAX_ROWS: u64 = 250_000;

pub(in crate::link) struct WebSocketProbe {
    socket: WebSocket<Outbound>,
    limits: Limits,
    timeout: Duration,
    encoder: StandaloneEncoder,
    /// The messages and the rows that it has carried.
    messages: i64,
    rows: u64,
    is_used_up: bool,
}

impl WebSocketProbe {
    pub fn connect(dialer: &mut Dialer<'_>) -> Result<Self, ConnectFailure> {
        let (socket, limits) = super::open(dialer)?;
        let (timeout, encoder) = (dialer.settings.link.silence_timeout, Default::default());
        Ok(Self { socket, limits, timeout, encoder, messages: 0, rows: 0, is_used_up: false })
    }

    /// Those of `frames` that it can take without the server committing any.
    fn safe_part<'a>(&self, frames: &'a [Frame]) -> &'a [Frame] {
        let (most, mut rows) = (self.limits.commit_rows, self.rows);
        let is_safe = |frame: &&Frame| {
            // One that is too large by itself is not sent.
            rows += if frame.rows() <= most { frame.rows() } else { 0 };
            rows <= most
        };
        &frames[..frames.iter().take_while(is_safe).count()]
    }

    /// Readies the frames' messages, and returns the index of each one's frame. A frame that is too
    /// large for one message is left for the first connection to judge.
    fn push(&mut self, frames: &[Frame]) -> tungstenite::Result<Vec<usize>> {
        let (mut indices, mut message) = (Vec::new(), Vec::new());
        let Limits { cap, commit_rows } = self.limits;
        let to_send = frames.iter().enumerate().flat_map(|(index, frame)| {
            let (first, second) = frame.clone().behind_creations(cap);
            [first].into_iter().chain(second).map(move |frame| (index, frame))
        });
        for (index, mut frame) in to_send {
            frame.role = Role::First;
            message.clear();
            let is_written = self.encoder.write(&frame, &mut message).is_ok();
            if is_written && message.len() <= cap && frame.rows() <= commit_rows {
                self.socket.get_mut().push_message(&message, &Default::default())?;
                self.rows += frame.rows();
                indices.push(index);
            }
        }
        Ok(indices)
    }

    /// Sends what is ready and then a ping. Gives the first message that is not a ping.
    fn exchange(&mut self, reactor: &mut Reactor) -> io::Result<Message> {
        let lift =
            |error| if let WsError::Io(cause) = error { cause } else { io::Error::other(error) };
        let mut ping = Some(Message::Ping(Bytes::new()));
        reactor.retry(deadline_in(self.timeout), || {
            let written = ping.take().map_or(Ok(()), |ping| self.socket.write(ping));
            let unsent = written.and_then(|()| self.socket.flush()).map_err(lift).err();
            match self.socket.read().map_err(lift) {
                Ok(Message::Ping(_)) => Err(io::ErrorKind::Interrupted.into()),
                Ok(message) => Ok(message),
                Err(unread) => Err(unsent.filter(|_| would_block(&unread)).unwrap_or(unread)),
            }
        })
    }
}

impl ProbeLink for WebSocketProbe {
    fn check(&mut self, frames: &[Frame], reactor: &mut Reactor) -> Answer {
        self.is_used_up = true;
        let (offered, frames) = (frames.len(), self.safe_part(frames));
        let Ok(indices) = self.push(frames) else { return Answer::failed() };
        let (first, bytes_sent) = (self.messages, self.socket.get_ref().unsent());
        self.messages += indices.len() as i64;

        let (passed, end) = match self.exchange(reactor) {
            // Unless it has sent any, it has shown nothing.
            Ok(Message::Pong(_)) if !indices.is_empty() => (frames.len(), ProbeEnd::Complete),
            Ok(Message::Binary(reply)) => match Response::decode(&reply) {
                Ok(Response::Error { status, sequence, text })
                    if (first..self.messages).contains(&sequence) =>
                {
                    let end =
                        ProbeEnd::Refused(Cause::Server(status), refusal_error(status, &text));
                    (indices[(sequence - first) as usize], end)
                }
                Ok(Response::Ok { .. }) => (0, ProbeEnd::COMMITTED),
                Ok(_) => (0, ProbeEnd::Failed),
                Err(cause) => (0, ProbeEnd::Unplaced(network(UNREADABLE, cause))),
            },
            Ok(Message::Close(frame)) => match super::closed_by_server(frame) {
                Failure::HungUp(error) => (0, ProbeEnd::Unplaced(error)),
                _ => (0, ProbeEnd::Failed),
            },
            _ => (0, ProbeEnd::Failed),
        };
        self.is_used_up = passed < offered;
        Answer { passed, end, bytes_sent }
    }

    fn is_spent(&self) -> bool {
        self.is_used_up || self.rows >= MAX_ROWS.min(self.limits.commit_rows / 2)
    }
}

impl Drop for WebSocketProbe {
    fn drop(&mut self) {
        // However the connection ends, the server rolls its rows back.
        let _ = self.socket.close(Some(CloseFrame { code: CloseCode::Normal, reason: "".into() }));
    }
}
