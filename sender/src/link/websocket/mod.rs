//! QWP over WebSocket: a [`Protocol`] on a tungstenite socket.

mod durability;
mod joiner;
mod outbound;
mod probe;
mod protocol;
mod upgrade;

use std::time::{Duration, Instant};

use bytes::Bytes;
use joiner::MAX_JOINED_FRAMES;
use outbound::Outbound;
pub(super) use probe::WebSocketProbe;
pub(crate) use protocol::Protocol;
use tungstenite::protocol::frame::coding::CloseCode;
use tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tungstenite::{Error as WsError, Message, WebSocket};
use upgrade::{Limits, Upgraded, upgrade};

use super::dial::Dialer;
use super::reactor::Reactor;
use super::stream::would_block;
use super::{CloseReason, Link, network, peer};
use crate::session::{ConnectFailure, Connection, Failure, Session};

/// Messages are gathered into writes of about this size.
const BATCH_LEN: usize = 256 << 10;
/// Above an ack that lists as many tables as a connection may have.
const MAX_REPLY_LEN: usize = 2 << 20;
/// A server that never stops talking must not keep us from all else.
const REPLIES_PER_DRIVE: usize = 1024;

const ECHO_TIMEOUT: Duration = Duration::from_millis(250);

pub(super) struct WebSocketLink {
    socket: WebSocket<Outbound>,
    protocol: Protocol,
    limits: Limits,
    /// The bytes that the kernel had taken when a write last blocked.
    blocked_at: Option<u64>,
}

impl WebSocketLink {
    pub fn connect(dialer: &mut Dialer<'_>) -> Result<Self, ConnectFailure> {
        let (socket, limits) = open(dialer)?;
        let protocol =
            Protocol::new(limits.cap, limits.commit_rows, &dialer.settings.link, Instant::now());
        Ok(Self { socket, protocol, limits, blocked_at: None })
    }

    /// Handles the replies that have come, and says whether more may be waiting.
    fn read(&mut self, session: &mut Session, now: Instant) -> Result<bool, Failure> {
        for _ in 0..REPLIES_PER_DRIVE {
            match self.socket.read() {
                Ok(Message::Binary(reply)) => self.protocol.handle_reply(&reply, session, now)?,
                Ok(Message::Pong(_)) => self.protocol.handle_sign_of_life(now),
                Ok(Message::Ping(_) | Message::Frame(_)) => {}
                Ok(Message::Text(_)) => {
                    return Err(Failure::Unreadable(peer("it sent a text message")));
                }
                Ok(Message::Close(frame)) => return Err(closed_by_server(frame)),
                Err(WsError::Io(error)) if would_block(&error) => return Ok(false),
                Err(error) => return Err(failure(error)),
            }
        }
        Ok(true)
    }

    /// Sends one batch of messages, and says whether another could follow at once.
    fn write(&mut self, session: &mut Session, now: Instant, ping: bool) -> Result<bool, WsError> {
        if !self.flush(session, now)? {
            return Ok(false);
        }
        let (outbound, mut head) = (self.socket.get_mut(), Vec::new());
        let (most_units, mut is_full) = (self.protocol.units_unacked() + MAX_JOINED_FRAMES, false);
        while !is_full && let Some(body) = self.protocol.poll_message(session, now, &mut head) {
            outbound.push_message(&head, &body)?;
            is_full = outbound.unsent() >= BATCH_LEN || self.protocol.units_unacked() >= most_units;
        }
        if ping {
            self.socket.write(Message::Ping(Bytes::new()))?;
        }
        Ok(self.flush(session, now)? && is_full)
    }

    /// Says whether all that is buffered has gone out.
    fn flush(&mut self, session: &mut Session, now: Instant) -> Result<bool, WsError> {
        let before = self.socket.get_ref().unsent();
        let flushed = self.socket.flush();
        let left = self.socket.get_ref().unsent();
        session.handle_written(before.saturating_sub(left), left);
        let is_done = match flushed {
            Err(WsError::Io(error)) if would_block(&error) => false,
            done => done.map(|()| true)?,
        };
        // A ping cannot overtake a large frame, but a full socket drains only if the server reads.
        let written = self.socket.get_ref().stream.written();
        if self.blocked_at.is_some_and(|at| written > at) {
            self.protocol.handle_sign_of_life(now);
        }
        self.blocked_at = (!is_done).then_some(written);
        Ok(is_done)
    }
}

impl Link for WebSocketLink {
    fn connection(&self) -> Connection {
        let Limits { cap, commit_rows } = self.limits;
        Connection {
            cap,
            commit_rows,
            survives_refusal: false,
            takes_open_transactions: true,
            takes_bundles: true,
        }
    }

    fn drive(
        &mut self,
        session: &mut Session,
        _: &Reactor,
        now: Instant,
    ) -> Result<Option<Instant>, Failure> {
        let more_to_read = self.read(session, now)?;
        let ping = self.protocol.poll_ping(now)?;
        match self.write(session, now, ping) {
            Ok(more_to_write) if more_to_write || more_to_read => Ok(Some(now)),
            Ok(_) => Ok(Some(self.protocol.deadline())),
            Err(error) => {
                // Acks, or the server's reason for hanging up, may still be there to read.
                while self.read(session, now)? {}
                Err(failure(error))
            }
        }
    }

    fn close(mut self: Box<Self>, reason: CloseReason, reactor: &mut Reactor) {
        let code =
            if reason == CloseReason::Unreadable { CloseCode::Error } else { CloseCode::Normal };
        // If the server closed first, this sends the echo. If it cannot hear us, nothing is lost.
        let said = self.socket.close(Some(CloseFrame { code, reason: "".into() }));
        // Closing a socket that has unread input resets it, and the peer may then miss our Close.
        let deadline = Instant::now() + ECHO_TIMEOUT;
        while reason == CloseReason::Stopping && said.is_ok() && Instant::now() < deadline {
            match self.socket.read() {
                Err(WsError::Io(error)) if would_block(&error) => {
                    let _ = reactor.poll_until(Some(deadline), Instant::now());
                }
                Ok(Message::Close(_)) | Err(_) => break,
                Ok(_) => {}
            }
        }
    }
}

/// A WebSocket to the dialer's host, and what that allows.
fn open(dialer: &mut Dialer<'_>) -> Result<(WebSocket<Outbound>, Limits), ConnectFailure> {
    let Upgraded { stream, early_bytes, limits } = upgrade(dialer)?;
    // tungstenite zeroes its whole read buffer before each read, and acks are small.
    let config = WebSocketConfig::default()
        .read_buffer_size(4096)
        .max_message_size(Some(MAX_REPLY_LEN))
        .max_frame_size(Some(MAX_REPLY_LEN));
    let stream = Outbound::new(stream);
    Ok((WebSocket::from_partially_read(stream, early_bytes, Role::Client, Some(config)), limits))
}

fn closed_by_server(frame: Option<CloseFrame>) -> Failure {
    let Some(CloseFrame { code, reason }) = frame else {
        return Failure::Broken(peer("the server closed it"));
    };
    let error = peer(format!("the server closed it with code {code} {reason}").trim_end());
    if matches!(code, CloseCode::Normal | CloseCode::Away) {
        Failure::Broken(error)
    } else {
        Failure::HungUp(error)
    }
}

fn failure(error: WsError) -> Failure {
    use tungstenite::error::ProtocolError::ResetWithoutClosingHandshake;
    match error {
        WsError::Io(cause) => Failure::Broken(network("the link broke", cause)),
        WsError::ConnectionClosed
        | WsError::AlreadyClosed
        | WsError::Protocol(ResetWithoutClosingHandshake) => {
            Failure::Broken(peer("the server hung up"))
        }
        cause => Failure::Unreadable(network(protocol::UNREADABLE, cause)),
    }
}
