//! One HTTP request and its reply, on a stream that never blocks.

use std::io::{self, Read, Write};

use secrecy::{ExposeSecret, SecretString};
use ureq_proto::BodyMode;
use ureq_proto::client::state::{RecvBody, RecvResponse};
use ureq_proto::client::{Call, RecvBodyResult, RecvResponseResult, SendRequestResult};
use ureq_proto::http::{Request, Response, header};

use crate::config::Host;
use crate::link::stream::{Stream, would_block};

/// More than any answer of QuestDB's. The rest of a longer body is not read.
const MAX_REPLY_LEN: usize = 1 << 20;
/// A body up to this size shares its head's packet.
const SMALL_BODY_LEN: usize = 16 << 10;

/// Who is asked, and in whose name.
pub(super) struct Caller {
    pub host: Host,
    pub authorization: Option<SecretString>,
}

pub(super) struct Reply {
    pub head: Response<()>,
    pub body: Vec<u8>,
    /// Whether the connection can take another request.
    pub keeps_alive: bool,
}

pub(super) struct Exchange {
    /// The head, and the start of the body.
    opening: Vec<u8>,
    /// How much of the opening, and then of the body, the stream has taken.
    opening_sent: usize,
    body_sent: usize,
    pub is_sent: bool,
    /// What has come and is not parsed yet, and the count of all that has come.
    input: Vec<u8>,
    received: usize,
    stage: Option<Stage>,
}

enum Stage {
    Head(Call<RecvResponse>),
    Body(Call<RecvBody>, Box<Reply>),
}

impl Exchange {
    /// A POST of `body` or, without one, a GET.
    pub fn new(caller: &Caller, target: &str, body: Option<&[u8]>) -> io::Result<Self> {
        let (mut opening, call) =
            write_head(&caller.host, target, body.map(<[u8]>::len)).map_err(io::Error::other)?;
        // Added behind ureq-proto's back, since it logs all that it writes.
        if let Some(authorization) = &caller.authorization {
            opening.truncate(opening.len() - "\r\n".len());
            write!(opening, "authorization: {}\r\n\r\n", authorization.expose_secret())?;
        }
        let small_body = body.filter(|body| body.len() <= SMALL_BODY_LEN).unwrap_or_default();
        opening.extend_from_slice(small_body);
        Ok(Self {
            opening,
            opening_sent: 0,
            body_sent: small_body.len(),
            is_sent: false,
            input: Vec::new(),
            received: 0,
            stage: Some(Stage::Head(call)),
        })
    }

    /// Whether any of the reply has come.
    pub fn is_answered(&self) -> bool {
        self.received > 0
    }

    /// Sends and receives what it can. `WouldBlock` until the reply is whole, and `InvalidData` if
    /// it is not HTTP. `body` is the one that the exchange was made with.
    pub fn poll(&mut self, stream: &mut Stream, body: &[u8]) -> io::Result<Reply> {
        let sent = self.send(stream, body);
        // A server may refuse a request, and hang up, before it has read all of it.
        match (self.receive(stream), sent) {
            (Err(unread), Err(unsent)) if would_block(&unread) => Err(unsent),
            (received, _) => received,
        }
    }

    fn send(&mut self, stream: &mut Stream, body: &[u8]) -> io::Result<()> {
        /// TLS copies all that it is given.
        const WRITE_LEN: usize = 256 << 10;
        let parts = [(&self.opening[..], &mut self.opening_sent), (body, &mut self.body_sent)];
        for (bytes, sent) in parts {
            while *sent < bytes.len() {
                *sent += stream.write(&bytes[*sent..bytes.len().min(*sent + WRITE_LEN)])?;
            }
        }
        stream.flush().map(|()| self.is_sent = true)
    }

    fn receive(&mut self, stream: &mut Stream) -> io::Result<Reply> {
        let mut chunk = [0; 4096];
        loop {
            let len = match stream.read(&mut chunk) {
                // Many servers end TLS without a word. The framing shows whether all has come.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => 0,
                read => read?,
            };
            self.input.extend_from_slice(&chunk[..len]);
            self.received += len;
            let parsed = self.parse(len == 0);
            match parsed.map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause))? {
                Some(reply) => {
                    let keeps_alive = reply.keeps_alive && self.is_sent && self.input.is_empty();
                    return Ok(Reply { keeps_alive, ..reply });
                }
                None if self.received > MAX_REPLY_LEN => {
                    return Err(io::Error::new(io::ErrorKind::InvalidData, "its head has no end"));
                }
                None if len > 0 => {}
                None if self.is_answered() => {
                    return Err(io::Error::other("a reply was cut short"));
                }
                None => return Err(io::Error::other("the server hung up")),
            }
        }
    }

    fn parse(&mut self, is_at_end: bool) -> Result<Option<Reply>, ureq_proto::Error> {
        loop {
            let (used, stage) = match self.stage.take() {
                None => return Ok(None),
                Some(Stage::Head(mut call)) => match call.try_response(&self.input, false)? {
                    (used, None) => (used, Stage::Head(call)),
                    (used, Some(head)) => {
                        let mut reply = Reply { head, body: Vec::new(), keeps_alive: false };
                        match call.proceed() {
                            Some(RecvResponseResult::RecvBody(call)) => {
                                (used, Stage::Body(call, reply.into()))
                            }
                            next => {
                                self.input.drain(..used);
                                if let Some(RecvResponseResult::Cleanup(call)) = next {
                                    reply.keeps_alive = !call.must_close_connection();
                                }
                                return Ok(Some(reply));
                            }
                        }
                    }
                },
                Some(Stage::Body(mut call, mut reply)) => {
                    let start = reply.body.len();
                    reply.body.resize(start + self.input.len(), 0);
                    let (used, made) = call.read(&self.input, &mut reply.body[start..])?;
                    reply.body.truncate(start + made);
                    let is_whole = match call.body_mode() {
                        BodyMode::CloseDelimited => is_at_end,
                        _ => call.can_proceed(),
                    };
                    if is_whole || self.received > MAX_REPLY_LEN {
                        self.input.drain(..used);
                        if let Some(RecvBodyResult::Cleanup(call)) = call.proceed() {
                            reply.keeps_alive = !call.must_close_connection();
                        }
                        return Ok(Some(*reply));
                    }
                    (used, Stage::Body(call, reply))
                }
            };
            self.input.drain(..used);
            self.stage = Some(stage);
            if used == 0 {
                return Ok(None);
            }
        }
    }
}

/// A request's head, and the call as it will stand once the body has followed.
fn write_head(
    host: &Host,
    target: &str,
    body_len: Option<usize>,
) -> Result<(Vec<u8>, Call<RecvResponse>), Box<dyn std::error::Error + Send + Sync>> {
    const UNFINISHED: &str = "cannot write the request's head";
    let request = match body_len {
        None => Request::get(target),
        Some(len) => Request::post(target)
            .header(header::CONTENT_TYPE, "text/plain; charset=utf-8")
            .header(header::CONTENT_LENGTH, len),
    };
    let request = request
        .header(header::HOST, host.to_string())
        .header(header::USER_AGENT, concat!("qwp-sender/", env!("CARGO_PKG_VERSION")));
    let mut call = Call::new(request.body(())?)?.proceed();
    let mut head = vec![0; 512 + host.name.len()];
    let len = call.write(&mut head)?;
    head.truncate(len);
    match call.proceed()? {
        Some(SendRequestResult::RecvResponse(call)) => Ok((head, call)),
        Some(SendRequestResult::SendBody(mut call)) => {
            call.consume_direct_write(body_len.unwrap_or(0))?;
            Ok((head, call.proceed().ok_or(UNFINISHED)?))
        }
        _ => Err(UNFINISHED.into()),
    }
}
