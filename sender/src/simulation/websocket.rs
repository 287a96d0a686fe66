//! The WebSocket protocol, and a model server that decodes its messages and answers as QuestDB does.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::mem::take;
use std::time::{Duration, Instant};

use qwp_protocol::{Message, Response, Status, Tier};

use super::model::{Account, Model, cells};
use super::plan::{Reaction, TABLES, pick};
use super::server::{SimulatedLink, fault, reaction_of_chance, reaction_to};
use crate::config::DurableAck;
use crate::link::Protocol;
use crate::session::{Connection, Failure, Session};

pub struct WebSocket {
    protocol: Protocol,
    server: Server,
    start: Instant,
}

impl WebSocket {
    pub fn new(model: &mut Model, start: Instant, now: Duration) -> Self {
        let plan = &mut model.plan;
        let cap =
            if plan.has_small_caps { pick(&mut plan.random, [64, 100, 200, 4096]) } else { 4096 };
        let protocol = Protocol::new(cap, u64::MAX, &plan.settings.link, start + now);
        Self { protocol, server: Server { cap, ..Server::default() }, start }
    }
}

impl SimulatedLink for WebSocket {
    fn connection(&self) -> Connection {
        Connection {
            cap: self.server.cap,
            commit_rows: u64::MAX,
            survives_refusal: false,
            takes_open_transactions: true,
            takes_bundles: true,
        }
    }

    fn drive(
        &mut self,
        session: &mut Session,
        model: &RefCell<Model>,
        now: Duration,
    ) -> Result<(), Failure> {
        let (protocol, server, instant) = (&mut self.protocol, &mut self.server, self.start + now);
        while server.replies.front().is_some_and(|(at, _)| *at <= now) {
            match server.replies.pop_front().unwrap().1 {
                Reply::Response(bytes, ids) => {
                    ids.iter().for_each(|&id| model.borrow_mut().settle(id, Account::Acked));
                    protocol.handle_reply(&bytes, session, instant)?;
                }
                Reply::Refusal(bytes, ids) => {
                    model.borrow_mut().note_refusal(&ids);
                    protocol.handle_reply(&bytes, session, instant)?;
                }
                Reply::Pong => protocol.handle_sign_of_life(instant),
                Reply::Close => return Err(Failure::HungUp(fault())),
                Reply::Reset => return Err(Failure::Broken(fault())),
            }
        }
        let (ping, mut message) = (protocol.poll_ping(instant)?, Vec::new());
        while let Some(body) = protocol.poll_message(session, instant, &mut message) {
            body.write(|part| message.extend_from_slice(part));
            session.handle_written(message.len(), 0);
            server.handle_message(&message, &mut model.borrow_mut(), now);
        }
        let owes_ack = server.owes_confirmation();
        assert!(session.is_connected() || !owes_ack, "the session left before an ack");
        let model = &mut *model.borrow_mut();
        server.send_ok(model, now);
        if ping {
            server.handle_ping(model, now);
        }
        Ok(())
    }

    fn deadline(&self) -> Option<Duration> {
        let reply = self.server.replies.front().map(|(at, _)| *at);
        reply.into_iter().chain([self.protocol.deadline() - self.start]).min()
    }
}

/// What reaches the client.
enum Reply {
    /// A response, and the rows that it confirms.
    Response(Vec<u8>, Vec<usize>),
    /// A refusal of these rows.
    Refusal(Vec<u8>, Vec<usize>),
    Pong,
    Close,
    Reset,
}

#[derive(Default)]
struct Server {
    cap: usize,
    /// With the time of arrival, in order.
    replies: VecDeque<(Duration, Reply)>,
    symbols: Vec<String>,
    received: i64,
    deferred: Vec<usize>,
    /// The last message that is committed and has no OK yet, and the rows up to it.
    owed: Option<i64>,
    unacked: Vec<usize>,
    last_ok: i64,
    undurable: Vec<usize>,
    /// It serves as the transaction number of every table.
    commits: i64,
    /// Whether it drops all messages, and whether it sends nothing.
    is_deaf: bool,
    is_silent: bool,
}

impl Server {
    fn handle_message(&mut self, bytes: &[u8], model: &mut Model, now: Duration) {
        let (ids, is_deferred) = self.decode(bytes, model);
        let sequence = self.received;
        self.received += 1;
        if self.is_deaf {
            return;
        }
        self.report_durable(model, now);
        if let Some(reaction) = reaction_of_chance(model).or_else(|| reaction_to(&ids, model, now))
        {
            return self.react(reaction, sequence, ids, model, now);
        }
        self.deferred.extend(ids);
        if !is_deferred {
            model.commit(&self.deferred);
            self.unacked.append(&mut self.deferred);
            self.owed = Some(sequence);
            if model.plan.random.bool() {
                self.send_ok(model, now);
            }
        }
    }

    fn handle_ping(&mut self, model: &mut Model, now: Duration) {
        self.report_durable(model, now);
        self.send(Reply::Pong, model, now);
    }

    /// Whether it has committed rows that the client has not heard of.
    fn owes_confirmation(&self) -> bool {
        let confirms =
            |(_, reply): &(_, Reply)| matches!(reply, Reply::Response(_, ids) if !ids.is_empty());
        !self.unacked.is_empty() || !self.undurable.is_empty() || self.replies.iter().any(confirms)
    }

    /// Sends the OK that is owed, if one is.
    fn send_ok(&mut self, model: &mut Model, now: Duration) {
        let Some(sequence) = self.owed.take() else { return };
        (self.last_ok, self.commits) = (sequence, self.commits + 1);
        let tables = self.transactions(&self.unacked, model);
        if model.plan.settings.link.durable_ack != DurableAck::Off {
            self.undurable.append(&mut self.unacked);
        }
        let reply =
            Reply::Response(encoded(Response::Ok { sequence, tables }), take(&mut self.unacked));
        self.send(reply, model, now);
    }

    fn report_durable(&mut self, model: &mut Model, now: Duration) {
        let tiers: &[_] = match model.plan.settings.link.durable_ack {
            DurableAck::Local => &[Tier::Local],
            DurableAck::LocalAndReplicated => &[Tier::Local, Tier::Replicated],
            _ => &[Tier::Replicated],
        };
        for tier in tiers {
            if !self.undurable.is_empty() && (model.is_calm || model.plan.random.bool()) {
                let mut bytes = Vec::new();
                tier.encode(&self.transactions(&self.undurable, model), &mut bytes);
                let ids =
                    if tiers.last() == Some(tier) { take(&mut self.undurable) } else { vec![] };
                self.send(Reply::Response(bytes, ids), model, now);
            }
        }
    }

    fn transactions(&self, ids: &[usize], model: &Model) -> Vec<(&'static str, i64)> {
        let tables =
            (0..TABLES.len()).filter(|&it| ids.iter().any(|&id| model.rows[id].table == it));
        tables.map(|table| (TABLES[table], self.commits)).collect()
    }

    /// The ids of a message's rows, and whether it defers its commit.
    fn decode(&mut self, bytes: &[u8], model: &Model) -> (Vec<usize>, bool) {
        assert!(bytes.len() <= self.cap, "{} bytes against a cap of {}", bytes.len(), self.cap);
        let message = Message::decode(bytes, self.symbols.len() as u32).expect("a valid message");
        for (id, &symbol) in (message.delta.start as usize..).zip(&message.delta.symbols) {
            assert!(id <= self.symbols.len(), "a gap in the dictionary");
            self.symbols.resize(self.symbols.len().max(id + 1), String::new());
            self.symbols[id] = symbol.to_owned();
        }
        let mut ids = Vec::new();
        for block in &message.blocks {
            for (id, symbol) in cells(block) {
                let row = &model.rows[id];
                assert_eq!(row.account, Account::Open, "row {id} is sent again");
                assert_eq!(self.symbols[symbol as usize], row.symbol, "the symbol of row {id}");
                assert_eq!(block.table, TABLES[row.table]);
                ids.push(id);
            }
        }
        (ids, message.flags.defer_commit)
    }

    fn react(
        &mut self,
        reaction: Reaction,
        sequence: i64,
        ids: Vec<usize>,
        model: &mut Model,
        now: Duration,
    ) {
        // Only an error is sure to come behind the OKs that are owed.
        if matches!(reaction, Reaction::Refuse(_)) || model.plan.random.bool() {
            self.send_ok(model, now);
        }
        (self.is_deaf, self.owed) = (true, None);
        let ok = |sequence| encoded(Response::Ok { sequence, tables: Vec::new() });
        let error =
            |status, sequence| encoded(Response::Error { status, sequence, text: "no".into() });
        let reply = match reaction {
            Reaction::Refuse(status) if !model.is_calm && model.plan.mishap(10) => {
                Reply::Response(error(status, -1), Vec::new())
            }
            Reaction::Refuse(status) => Reply::Refusal(error(status, sequence), ids),
            Reaction::Garbage => {
                let garbage = match model.plan.random.u8(..4) {
                    0 if self.last_ok > 0 => ok(self.last_ok - 1),
                    1 => ok(1 << 40),
                    2 => error(Status::SCHEMA_MISMATCH, 1 << 40),
                    _ => ok(sequence)[..5].to_vec(),
                };
                Reply::Response(garbage, Vec::new())
            }
            Reaction::HangUp => Reply::Close,
            Reaction::Drop => Reply::Reset,
            Reaction::Silence => return self.is_silent = true,
        };
        self.send(reply, model, now);
        // The client must ignore this OK, as it comes behind a failure.
        self.send(Reply::Response(ok(sequence), Vec::new()), model, now);
    }

    fn send(&mut self, reply: Reply, model: &mut Model, now: Duration) {
        let delay = model.plan.delay();
        let earliest = self.replies.back().map_or(now, |(at, _)| *at);
        if !self.is_silent {
            self.replies.push_back((earliest.max(now + delay), reply));
        }
    }
}

fn encoded(response: Response<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    response.encode(&mut bytes);
    bytes
}
