//! The HTTP link on a wire in memory, and a model server that reads its requests.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::model::{Account, Model};
use super::plan::{Reaction, TABLES, Theme, pick};
use super::server::{SimulatedLink, http_code, reaction_of_chance, reaction_to};
use crate::link::{HttpClient, HttpLink, Link, Pipe};
use crate::session::{Connection, Failure, Session};

pub struct Http {
    link: HttpLink,
    wire: Wire,
    /// The largest body that a proxy lets through.
    cap: usize,
    start: Instant,
    link_deadline: Option<Duration>,
    reply: Option<(Duration, Reply)>,
}

#[derive(Default)]
struct Reply {
    bytes: String,
    /// The rows that it confirms, and those that it refuses.
    acked: Vec<usize>,
    refused: Vec<usize>,
    closes: bool,
}

#[derive(Clone, Default)]
struct Wire(Rc<RefCell<Buffers>>);

#[derive(Default)]
struct Buffers {
    to_server: Vec<u8>,
    /// How much more the socket takes before it is full.
    room: usize,
    to_client: VecDeque<u8>,
    is_closed: bool,
}

impl Http {
    pub fn new(client: &HttpClient, model: &mut Model, start: Instant) -> Self {
        let (wire, plan) = (Wire::default(), &mut model.plan);
        // Unlike a cap on messages, this one makes a large group or transaction bad.
        let cap = match plan.has_small_caps {
            true if plan.theme == Theme::Anything => pick(&mut plan.random, [64, 200]),
            true if !plan.settings.queue.transaction => 400,
            _ => usize::MAX,
        };
        let link = client.link_on(Box::new(wire.clone()), &plan.settings);
        Self { link, wire, cap, start, link_deadline: None, reply: None }
    }

    /// Takes the body of a request off the wire, once all of it is there.
    fn take_body(&mut self) -> Option<String> {
        let bytes = &mut self.wire.0.borrow_mut().to_server;
        let (head, body) = str::from_utf8(bytes).unwrap().split_once("\r\n\r\n")?;
        let len = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let len: usize = len.expect("a length").parse().unwrap();
        assert!(body.len() <= len, "two requests are under way");
        let body = (body.len() == len).then(|| body.to_owned())?;
        bytes.clear();
        Some(body)
    }

    /// What comes back, unless the server stays silent.
    fn answer(&self, body: &str, model: &mut Model, now: Duration) -> Option<Reply> {
        let ids = Vec::from_iter(body.lines().map(|line| parse(line, model)));
        let closes = model.plan.one_in(8);
        let respond = |status: u16, body: &str| {
            let (len, close) = (body.len(), if closes { "connection: close\r\n" } else { "" });
            let head = format!("HTTP/1.1 {status} X\r\nserver: questDB\r\n{close}");
            let bytes = format!("{head}content-length: {len}\r\n\r\n{body}");
            Reply { bytes, closes, ..Reply::default() }
        };
        if body.len() > self.cap && (!model.is_calm || model.plan.can_set_aside()) {
            return Some(respond(413, ""));
        }
        let by_chance = reaction_of_chance(model).map(|reaction| (0, reaction));
        let first_bad =
            || (0..ids.len()).find_map(|at| Some((at, reaction_to(&ids[at..=at], model, now)?)));
        let Some((at, reaction)) = by_chance.or_else(first_bad) else {
            model.commit(&ids);
            return Some(Reply { acked: ids, ..respond(204, "") });
        };
        Some(match reaction {
            Reaction::Refuse(status) => {
                let code = http_code(status);
                let is_named = match code {
                    400 => !model.plan.mishap(4),
                    403 => false,
                    _ => model.plan.random.u8(..4) > 0,
                };
                let line = if is_named { format!(r#","line":{}"#, at + 1) } else { String::new() };
                let body = format!(r#"{{"code":"invalid","message":"no","errorId":"1"{line}}}"#);
                let body =
                    if code == 403 && model.plan.random.bool() { "denied".into() } else { body };
                let refused = if is_named { vec![ids[at]] } else { ids };
                Reply { refused, ..respond(code, &body) }
            }
            Reaction::HangUp => respond(503, "busy"),
            Reaction::Garbage => Reply { bytes: "garbage\r\n\r\n".into(), ..Reply::default() },
            Reaction::Drop => {
                if reaction_to(&ids, model, now).is_none() && model.plan.random.bool() {
                    model.commit(&ids);
                }
                Reply { closes: true, ..Reply::default() }
            }
            Reaction::Silence => return None,
        })
    }
}

impl SimulatedLink for Http {
    fn connection(&self) -> Connection {
        self.link.connection()
    }

    fn drive(
        &mut self,
        session: &mut Session,
        model: &RefCell<Model>,
        now: Duration,
    ) -> Result<(), Failure> {
        if let Some((_, reply)) = self.reply.take_if(|(at, _)| *at <= now) {
            let (model, wire) = (&mut *model.borrow_mut(), &mut *self.wire.0.borrow_mut());
            reply.acked.iter().for_each(|&id| model.settle(id, Account::Acked));
            if !reply.refused.is_empty() {
                model.note_refusal(&reply.refused);
            }
            wire.to_client.extend(reply.bytes.bytes());
            wire.is_closed = reply.closes;
        }
        self.wire.0.borrow_mut().room =
            pick(&mut model.borrow_mut().plan.random, [100, 1 << 20, 1 << 20]);
        self.link_deadline =
            self.link.advance(session, self.start + now)?.map(|at| at - self.start);
        let owes_ack = self.reply.as_ref().is_some_and(|(_, reply)| !reply.acked.is_empty());
        assert!(session.is_connected() || !owes_ack, "the session left before an ack");

        if self.wire.0.borrow().room == 0 {
            self.link_deadline = Some(now);
        }
        if let Some(body) = self.take_body() {
            let model = &mut *model.borrow_mut();
            self.reply = self.answer(&body, model, now).map(|it| (now + model.plan.delay(), it));
        }
        Ok(())
    }

    fn deadline(&self) -> Option<Duration> {
        self.link_deadline.into_iter().chain(self.reply.as_ref().map(|(at, _)| *at)).min()
    }
}

/// The id of the row that made `line`.
fn parse(line: &str, model: &Model) -> usize {
    let id: usize = line.rsplit_once(" n=").unwrap().1.trim_end_matches('i').parse().unwrap();
    let row = &model.rows[id];
    assert_eq!(row.account, Account::Open, "row {id} is sent again");
    assert_eq!(line, format!("{},s={} n={id}i", TABLES[row.table], row.symbol.replace(' ', "\\ ")));
    id
}

impl Pipe for Wire {
    fn written(&self) -> u64 {
        0
    }
}

impl Read for Wire {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wire = &mut *self.0.borrow_mut();
        match wire.to_client.is_empty() && !wire.is_closed {
            true => Err(io::ErrorKind::WouldBlock.into()),
            false => wire.to_client.read(buffer),
        }
    }
}

impl Write for Wire {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let wire = &mut *self.0.borrow_mut();
        let len = bytes.len().min(wire.room);
        wire.room -= len;
        wire.to_server.extend_from_slice(&bytes[..len]);
        if len == 0 { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(len) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
