//! One HTTP request and its reply, on a stream that never blocks.

use std::io::{self, Read, Write};

use secrecy::{ExposeSecret, SecretString};
use ureq_proto::BodyMode;
use ureq_proto::client::state::{RecvBody, RecvResponse};
use ureq_proto::client::{Call, RecvBodyResult, RecvResponseResult, SendRequestResult};
use ureq_proto::http::{Request, header, request};

use crate::link::endpoint::Endpoint;
use crate::link::reply::Reply;
use crate::link::stream::would_block;

/// More than any answer of QuestDB's. The rest of a longer body is not read.
pub(super) const MAX_REPLY_LEN: usize = 1 << 20;
/// A body up to this size shares its head's packet.
const SMALL_BODY_LEN: usize = 16 << 10;

/// What a request carries.
#[derive(Clone, Copy)]
pub(super) enum Body<'a> {
    None,
    Whole(&'a [u8]),
    /// The first chunk of a body whose length is not known yet.
    Chunked(&'a [u8]),
}

pub(super) struct Exchange {
    /// What goes before and behind the body, or the present chunk of it.
    prefix: Vec<u8>,
    suffix: &'static [u8],
    /// How much of the prefix, the body and the suffix the stream has taken.
    sent: [usize; 3],
    /// Whether the prefix holds a copy of the body.
    is_body_in_prefix: bool,
    /// Whether the stream has taken all three.
    pub is_sent: bool,
    /// Whether more chunks will follow.
    pub is_unfinished: bool,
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
    pub fn new(endpoint: &Endpoint, target: &str, body: Body<'_>) -> io::Result<Self> {
        let post =
            || Request::post(target).header(header::CONTENT_TYPE, "text/plain; charset=utf-8");
        let request = match body {
            Body::None => Request::get(target),
            Body::Whole(body) => post().header(header::CONTENT_LENGTH, body.len()),
            Body::Chunked(_) => post().header(header::TRANSFER_ENCODING, "chunked"),
        };
        let request = request
            .header(header::HOST, endpoint.host.to_string())
            .header(header::USER_AGENT, concat!("qwp-sender/", env!("CARGO_PKG_VERSION")));
        let len = endpoint.host.name.len() + target.len();
        let (mut head, call) = write_head(request, len, body).map_err(io::Error::other)?;
        // This header is not given to ureq-proto, which logs all that it writes.
        if let Some(authorization) = &endpoint.authorization {
            head.truncate(head.len() - "\r\n".len());
            write!(head, "authorization: {}\r\n\r\n", authorization.expose_secret())?;
        }
        let mut exchange = Self::of(head, call);
        match body {
            Body::Whole(body) if body.len() <= SMALL_BODY_LEN => {
                exchange.prefix.extend_from_slice(body);
                exchange.is_body_in_prefix = true;
            }
            Body::Chunked(chunk) => exchange.frame_chunk(chunk.len(), false),
            Body::Whole(_) | Body::None => {}
        }
        Ok(exchange)
    }

    /// A GET or a CONNECT whose `head` is written already, and that may switch protocols.
    pub fn of_head(head: &SecretString) -> io::Result<Self> {
        let head = head.expose_secret();
        // Its parser has to know only the method.
        let like = if head.starts_with("CONNECT") {
            Request::connect("host:1")
        } else {
            Request::get("/")
        };
        let (_, call) = write_head(like.header(header::HOST, "host"), 0, Body::None)
            .map_err(io::Error::other)?;
        Ok(Self::of(head.into(), call))
    }

    fn of(head: Vec<u8>, call: Call<RecvResponse>) -> Self {
        Self {
            prefix: head,
            suffix: b"",
            sent: [0; 3],
            is_body_in_prefix: false,
            is_sent: false,
            is_unfinished: false,
            input: Vec::new(),
            received: 0,
            stage: Some(Stage::Head(call)),
        }
    }

    /// Whether the head of a reply has come, and says that the request has failed.
    pub fn is_refusal(&self) -> bool {
        matches!(&self.stage, Some(Stage::Body(_, reply)) if reply.status() >= 300)
    }

    /// The reply as far as it has come, if its head has.
    pub fn into_partial(self) -> Option<Reply> {
        let Some(Stage::Body(_, reply)) = self.stage else { return None };
        Some(*reply)
    }

    /// Goes on to a chunk of `len` bytes, once the one before is sent. Only the last may be empty.
    pub fn next_chunk(&mut self, len: usize, is_last: bool) {
        self.prefix.clear();
        (self.sent, self.is_sent) = ([0; 3], false);
        self.frame_chunk(len, is_last);
    }

    fn frame_chunk(&mut self, len: usize, is_last: bool) {
        self.prefix.extend_from_slice(format!("{len:x}\r\n").as_bytes());
        // An empty chunk ends the body.
        self.suffix = if is_last && len > 0 { b"\r\n0\r\n\r\n" } else { b"\r\n" };
        self.is_unfinished = !is_last;
    }

    /// How much of `body` the stream has yet to take.
    pub fn unsent(&self, body: &[u8]) -> usize {
        match self.is_body_in_prefix {
            true => body.len().min(self.prefix.len() - self.sent[0]),
            false => body.len() - self.sent[1],
        }
    }

    /// Whether any of the reply has come.
    pub fn is_answered(&self) -> bool {
        self.received > 0
    }

    /// Sends and receives what it can. `WouldBlock` until the reply is whole, and `InvalidData` if
    /// it is not HTTP. `body` is the body, or the present chunk of it.
    pub fn poll(&mut self, stream: &mut (impl Read + Write), body: &[u8]) -> io::Result<Reply> {
        let sent = self.send(stream, body);
        // A server may refuse a request, and hang up, before it has read all of it.
        match (self.receive(stream), sent) {
            (Err(unread), Err(unsent)) if would_block(&unread) => Err(unsent),
            (received, _) => received,
        }
    }

    fn send(&mut self, stream: &mut (impl Read + Write), body: &[u8]) -> io::Result<()> {
        /// TLS copies all that it is given.
        const WRITE_LEN: usize = 256 << 10;
        let body = if self.is_body_in_prefix { &[] } else { body };
        for (bytes, sent) in [&self.prefix, body, self.suffix].into_iter().zip(&mut self.sent) {
            while *sent < bytes.len() {
                *sent += stream.write(&bytes[*sent..bytes.len().min(*sent + WRITE_LEN)])?;
            }
        }
        stream.flush().map(|()| self.is_sent = true)
    }

    fn receive(&mut self, stream: &mut (impl Read + Write)) -> io::Result<Reply> {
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
                    let is_clean = self.is_sent && !self.is_unfinished && self.input.is_empty();
                    let keeps_alive = reply.keeps_alive && is_clean;
                    return Ok(Reply {
                        keeps_alive,
                        rest: std::mem::take(&mut self.input),
                        ..reply
                    });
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
                        let mut reply = Reply {
                            head,
                            body: Vec::new(),
                            is_cut: false,
                            keeps_alive: false,
                            rest: Vec::new(),
                        };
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
                        reply.is_cut = !is_whole;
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

/// A request's head, and the call as it will stand once the body has followed. Its host and its
/// target take `len` bytes.
fn write_head(
    request: request::Builder,
    len: usize,
    body: Body<'_>,
) -> Result<(Vec<u8>, Call<RecvResponse>), Box<dyn std::error::Error + Send + Sync>> {
    const UNFINISHED: &str = "cannot write the request's head";
    let mut call = Call::new(request.body(())?)?.proceed();
    let mut head = vec![0; 512 + len];
    let len = call.write(&mut head)?;
    head.truncate(len);
    match call.proceed()? {
        Some(SendRequestResult::RecvResponse(call)) => Ok((head, call)),
        Some(SendRequestResult::SendBody(mut call)) => {
            match body {
                Body::Whole(body) => call.consume_direct_write(body.len())?,
                Body::None | Body::Chunked(_) => _ = call.write(&[], &mut [0; 16])?,
            }
            Ok((head, call.proceed().ok_or(UNFINISHED)?))
        }
        _ => Err(UNFINISHED.into()),
    }
}
