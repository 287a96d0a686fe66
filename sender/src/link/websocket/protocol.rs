//! One QWP connection, without its socket: the dictionary that the server has, the numbering of
//! messages, what its replies confirm, and whether the server is still there.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use qwp_protocol::{Dictionary, Flags, Response, Status, Symbols, TableTxn, Tier, encode, varint};

use super::durability::Durability;
use super::joiner::{Joiner, Outgoing};
use crate::config::{DurableAck, LinkSettings};
use crate::error::Error;
use crate::frame::{Chain, Epoch, Frame};
use crate::link::{network, peer};
use crate::session::{Cause, Failure, Place, Refusal, Session};

/// The server answers no ping while it works on a frame, so with frames it gets this many timeouts.
const WORK_ALLOWANCE: u32 = 4;
pub(super) const UNREADABLE: &str = "cannot read the server's reply";
const TABLE_LIMIT: &str = "too many distinct tables";
/// A new connection may lack megabytes of symbols. In one message they would need two buffers of
/// that size, which an allocator keeps long after.
const MAX_SYMBOLS_LEN: usize = 128 << 10;
const FIRST_PROMPT: Duration = Duration::from_millis(1);

pub(crate) struct Protocol {
    cap: usize,
    joiner: Joiner,
    /// The server's ids below `defined` mean what they do in this epoch.
    epoch: Epoch,
    defined: u32,
    /// Whether the server holds deferred rows, which a message of symbols alone must not commit.
    is_in_transaction: bool,
    sent: i64,
    acked: i64,
    /// For each unit that has no OK yet, the number of the message that commits it. An OK for a
    /// deferred message confirms nothing, since a transaction is replayed only whole.
    unacked: VecDeque<i64>,
    /// The durable acks that confirm rows, if OKs do not.
    tier: Option<Tier>,
    durability: Durability,
    durable_ack_ping: Option<Duration>,
    /// A refusal that waits for earlier units to become durable, so that they need no replay.
    refusal: Option<(Refusal, Instant)>,
    /// Whether any unit has had its OK. If none has, a new connection would fare no better.
    has_served: bool,
    /// Whether the refusal is only for the server's limit on a connection's tables.
    is_used_up: bool,
    silence_timeout: Duration,
    /// How long it may be silent while it has frames to work on.
    work_timeout: Duration,
    last_heard: Instant,
    /// The first ping since the server was last heard.
    unanswered_ping: Option<Instant>,
    last_ping: Instant,
}

impl Protocol {
    /// A message may take `cap` bytes, and have `commit_rows` rows for a table.
    pub fn new(cap: usize, commit_rows: u64, settings: &LinkSettings, now: Instant) -> Self {
        let tier = match settings.durable_ack {
            DurableAck::Off => None,
            DurableAck::Local => Some(Tier::Local),
            DurableAck::Replicated | DurableAck::LocalAndReplicated => Some(Tier::Replicated),
        };
        Self {
            cap,
            joiner: Joiner::new(cap, commit_rows),
            epoch: Epoch::default(),
            defined: 0,
            is_in_transaction: false,
            sent: 0,
            acked: -1,
            unacked: VecDeque::new(),
            tier,
            durability: Durability::default(),
            durable_ack_ping: settings.durable_ack_ping,
            refusal: None,
            has_served: false,
            is_used_up: false,
            silence_timeout: settings.silence_timeout,
            work_timeout: settings.silence_timeout,
            last_heard: now,
            unanswered_ping: None,
            last_ping: now,
        }
    }

    /// The next message: what this puts in `out`, and then the body that it returns.
    pub fn poll_message(
        &mut self,
        session: &mut Session,
        now: Instant,
        out: &mut Vec<u8>,
    ) -> Option<Chain> {
        let ready = self.joiner.next_ready();
        let Outgoing { mut body, units } =
            ready.or_else(|| self.refusal.is_none().then(|| self.joiner.take(session, now))?)?;
        self.work_timeout = session.allow(self.silence_timeout * WORK_ALLOWANCE);
        let mut needed = self.defined;
        if let Some((epoch, count)) = body.symbols() {
            // The server lets ids be defined again, so a new epoch simply starts over from 0.
            if !epoch.is(&self.epoch) {
                self.epoch = epoch.clone();
                self.defined = 0;
            }
            needed = count.max(self.defined);
        }
        let dictionary = self.epoch.read();
        let room = MAX_SYMBOLS_LEN.min(self.cap - Frame::OVERHEAD);
        let (end, len) = symbols_within(&dictionary, self.defined..needed, room);
        let fits = end == needed
            && (end == self.defined || len + 2 + body.len() + Frame::OVERHEAD <= self.cap);

        let catch_up =
            Flags { defer_commit: self.is_in_transaction, gorilla: false, delta_dictionary: true };
        out.clear();
        match fits {
            true => encode::begin(out, body.flags(), body.block_count()),
            false => encode::begin(out, catch_up, 0),
        };
        encode::delta(
            out,
            self.defined,
            (self.defined..end).map(|id| dictionary.text(id).unwrap_or_default()),
        );
        drop(dictionary);
        if fits {
            self.is_in_transaction = body.flags().defer_commit;
            if !self.is_in_transaction {
                self.unacked.extend(std::iter::repeat_n(self.sent, units));
            }
        } else {
            self.joiner.put_back(Outgoing { body: std::mem::take(&mut body), units });
        }
        encode::finish_head(out, body.len());
        session.count_sent(out.len() + body.len());
        (self.defined, self.sent) = (end, self.sent + 1);
        Some(body)
    }

    pub fn units_unacked(&self) -> usize {
        self.unacked.len()
    }

    pub fn handle_reply(
        &mut self,
        reply: &[u8],
        session: &mut Session,
        now: Instant,
    ) -> Result<(), Failure> {
        self.handle_sign_of_life(now);
        let unreadable = |cause| Failure::Unreadable(network(UNREADABLE, cause));
        match Response::decode(reply).map_err(unreadable)? {
            Response::Ok { .. } | Response::Error { .. } if self.refusal.is_some() => {}
            Response::Ok { sequence, tables } => self.handle_ok(sequence, &tables, session, now)?,
            Response::Durable { tables } if Tier::of(reply) == self.tier => {
                self.durability.handle_report(&tables, self.sent)
            }
            Response::Durable { .. } => {}
            Response::Error { status, sequence, text } => {
                self.is_used_up = self.has_served && text.contains(TABLE_LIMIT);
                self.refusal = Some((self.blame(status, sequence, &text)?, now))
            }
        }
        if self.tier.is_some() {
            session.handle_confirmed(self.durability.take_durable(), now);
        }
        self.check_refusal(now)
    }

    /// The server has answered a ping, or has made room for more of our bytes.
    pub fn handle_sign_of_life(&mut self, now: Instant) {
        (self.last_heard, self.unanswered_ping) = (now, None);
    }

    /// Whether to send a ping now. Fails once the server has been silent for too long.
    pub fn poll_ping(&mut self, now: Instant) -> Result<bool, Failure> {
        self.check_refusal(now)?;
        if self.give_up_at().is_some_and(|at| at <= now) {
            let silence = self.allowed_silence();
            let error =
                peer(format_args!("it has neither acked nor answered a ping for {silence:?}"));
            return Err(if self.has_work() {
                Failure::Undelivered(error)
            } else {
                Failure::Broken(error)
            });
        }
        let is_due = self.next_ping() <= now;
        if is_due {
            self.last_ping = now;
            self.unanswered_ping.get_or_insert(now);
        }
        Ok(is_due)
    }

    /// When to call [`Self::poll_ping`] again.
    pub fn deadline(&self) -> Instant {
        self.give_up_at().into_iter().fold(self.next_ping(), Instant::min)
    }

    /// The server sends durable acks only in answer to something, so they need pings of their own.
    fn next_ping(&self) -> Instant {
        let keep_alive = self.last_heard.max(self.last_ping) + self.silence_timeout / 3;
        let prompt = self.durable_ack_ping.filter(|_| self.durability.is_waiting());
        // Behind a refusal, all delivery waits for them. The pauses start short, and double.
        let prompt = prompt.map(|interval| match self.refusal {
            Some((_, since)) => {
                interval.min(self.last_ping.saturating_duration_since(since) + FIRST_PROMPT)
            }
            None => interval,
        });
        prompt.map_or(keep_alive, |interval| keep_alive.min(self.last_ping + interval))
    }

    /// When the server's silence becomes a break. It must also have had time to answer a ping, so
    /// that a pause of this process is not held against it.
    fn give_up_at(&self) -> Option<Instant> {
        Some(
            (self.unanswered_ping? + self.silence_timeout * 2 / 3)
                .max(self.last_heard + self.allowed_silence()),
        )
    }

    fn allowed_silence(&self) -> Duration {
        if self.has_work() { self.work_timeout } else { self.silence_timeout }
    }

    /// Whether the server may be working on a frame.
    fn has_work(&self) -> bool {
        self.refusal.is_none() && (!self.unacked.is_empty() || self.is_in_transaction)
    }

    fn handle_ok(
        &mut self,
        sequence: i64,
        tables: &[TableTxn<'_>],
        session: &mut Session,
        now: Instant,
    ) -> Result<(), Failure> {
        if sequence >= self.sent || sequence < self.acked {
            return Err(self.out_of_place("an ack", sequence));
        }
        let messages = std::mem::replace(&mut self.acked, sequence) + 1..=sequence;
        if messages.is_empty() {
            return Ok(());
        }
        let units = self.unacked.partition_point(|&sent| sent <= sequence);
        self.unacked.drain(..units);
        self.has_served |= units > 0;
        if self.tier.is_none() {
            session.handle_confirmed(units, now);
            return Ok(());
        }
        self.durability.handle_ok(messages, units, tables).map_err(|table| {
            let cause =
                format_args!("the table {table:?} was replaced before its rows were durable");
            Failure::Broken(peer(cause))
        })
    }

    /// The refusal, with its unit counted among those that have no OK.
    fn blame(&self, status: Status, sequence: i64, text: &str) -> Result<Refusal, Failure> {
        let blames_none = sequence == -1 || self.sent == 0;
        if !blames_none && (sequence >= self.sent || sequence <= self.acked) {
            return Err(self.out_of_place("an error", sequence));
        }
        let unit = (!blames_none).then(|| self.unacked.partition_point(|&sent| sent < sequence));
        let error = refusal_error(status, text);
        let units = self.unacked.iter().filter(|&&sent| sent == sequence).count();
        let place = if units > 1 { Place::Joined(units) } else { Place::Unit };
        Ok(Refusal { cause: Cause::Server(status), error, unit, place })
    }

    fn check_refusal(&mut self, now: Instant) -> Result<(), Failure> {
        if self.refusal.is_none() {
            return Ok(());
        }
        let undurable = self.durability.units();
        match self
            .refusal
            .take_if(|(_, since)| undurable == 0 || now >= *since + self.silence_timeout)
        {
            Some(_) if self.is_used_up => Err(Failure::UsedUp),
            Some((refusal, _)) => Err(Failure::Refused(Refusal {
                unit: refusal.unit.map(|it| it + undurable),
                ..refusal
            })),
            None => Ok(()),
        }
    }

    fn out_of_place(&self, what: &str, sequence: i64) -> Failure {
        let (first, sent) = (self.acked + 1, self.sent);
        Failure::Unreadable(peer(format_args!(
            "it sent {what} for message {sequence}, with {first} of {sent} acked"
        )))
    }
}

pub(super) fn refusal_error(status: Status, text: &str) -> Error {
    peer(format_args!("{status}: {text}"))
}

/// How far into `ids` a message with `room` bytes for symbols gets, and the bytes that they take.
/// The first always goes: the session has seen to it that any one symbol fits.
fn symbols_within(dictionary: &Dictionary, ids: std::ops::Range<u32>, room: usize) -> (u32, usize) {
    let mut len = 0;
    for id in ids.clone() {
        let text = dictionary.text(id).map_or(0, str::len);
        // The section's count may take two bytes more than an empty one's.
        if len > 0 && len + varint::len(text) + text + 2 > room {
            return (id, len);
        }
        len += varint::len(text) + text;
    }
    (ids.end, len)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::Role;
    use crate::session::tests::Rig;

    /// For how many seconds a new connection bears a peer that says nothing.
    fn patience(rig: &mut Rig) -> u64 {
        rig.now += Duration::from_secs(10);
        rig.connect();
        let start = rig.now;
        let mut protocol = Protocol::new(4096, u64::MAX, &rig.settings.link, start);
        while protocol.poll_message(&mut rig.session, start, &mut Vec::new()).is_some() {}
        loop {
            rig.now = protocol.deadline();
            if let Err(failure) = protocol.poll_ping(rig.now) {
                rig.session.handle_failure(failure, rig.now);
                return (rig.now - start).as_secs();
            }
        }
    }

    #[test]
    fn a_peer_that_has_frames_gets_longer_and_longer_and_an_idle_one_does_not() {
        let mut rig = Rig::new("ws::addr=h;");
        assert_eq!([(); 2].map(|()| patience(&mut rig)), [15, 15]);
        rig.push(&[(Role::Loose, 1)]);
        assert_eq!([(); 6].map(|()| patience(&mut rig)), [60, 120, 240, 480, 960, 960]);
    }
}
