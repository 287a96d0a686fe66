//! What can go wrong, and when.

use std::fmt;

use qwp_protocol::{Row, Status, names};

use crate::settings::Scheme;

/// Something that a receiver does wrong. A *message* is a QWP message or an HTTP write.
///
/// Those down to [`Close`](Self::Close) take the place of the answer. The acks that are owed go out
/// first, and the message is not committed unless the name says so. The others let the message
/// through and then stay on its connection until [`heal`](crate::Receiver::heal).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// Answers an upgrade or an HTTP request with this status and a chunked text body.
    Status(u16),
    /// Answers an upgrade or an HTTP request with 421 and this role, such as `REPLICA`.
    Role(String),
    /// Refuses the message, and on WebSocket drops all later ones. On connect it follows the 101
    /// and blames no message. Over HTTP it is a JSON error that names the line: 400 for a schema
    /// mismatch or a parse error, 403 for a security error, otherwise 500.
    Refuse(Status, String),
    /// Sends these bytes as a binary WebSocket frame, and drops all later messages.
    Reply(Vec<u8>),
    /// Writes these bytes as they are, with no framing, and ends the connection.
    Raw(Vec<u8>),
    /// Goes on reading but never sends anything again, not even a pong.
    Silence,
    /// Drops the connection.
    Disconnect,
    /// Commits the message and drops the connection without acking it.
    DisconnectAfterCommit,
    /// Closes the WebSocket with this code.
    Close(u16),
    /// Sends one ping; on connect, in the same packet as the 101.
    Ping,
    /// Commits, and answers pings, but holds back every response.
    HoldAcks,
    /// Sends `OK`s but no durable acks. Under `local,replicated` it still sends the local ones.
    HoldDurableAcks,
    /// Sends a byte at a time.
    Trickle,
    /// Reads at most 4 KiB a millisecond.
    ReadSlowly,
    /// Reads nothing, so that the client's socket fills up.
    StopReading,
}

impl Fault {
    /// Whether a receiver of `scheme` can play this at `when`.
    pub(crate) fn suits(&self, scheme: Scheme, when: &When) -> bool {
        match (scheme, self) {
            (Scheme::Udp, _) => false,
            _ if matches!(when.0, Trigger::LookUp(_)) => matches!(
                self,
                Self::Status(_)
                    | Self::Refuse(..)
                    | Self::Raw(_)
                    | Self::Silence
                    | Self::Disconnect
                    | Self::HoldAcks
            ),
            (Scheme::Ws, Self::Status(_) | Self::Role(_)) => matches!(when.0, Trigger::Connect),
            (
                Scheme::Http,
                Self::Reply(_) | Self::Close(_) | Self::Ping | Self::HoldDurableAcks,
            ) => false,
            _ => true,
        }
    }
}

/// The moment for a [`Fault`].
///
/// Messages without rows count, such as those that restore a dictionary. Those that the receiver
/// drops after a refusal do not.
pub struct When(Trigger);

enum Trigger {
    Connect,
    LookUp(Option<String>),
    Nth { n: usize, seen: usize },
    Row(Box<dyn FnMut(&Row) -> bool + Send>),
    Chance { one_in: u32, rng: fastrand::Rng },
}

impl When {
    /// At a connection's first request: the upgrade, or usually `GET /settings`.
    pub fn connect() -> Self {
        Self(Trigger::Connect)
    }

    /// At the look-up of any table. The faults for that are `Status`, `Raw`, `Silence`,
    /// `Disconnect`, `HoldAcks`, and `Refuse` for an error of SQL.
    pub fn look_up() -> Self {
        Self(Trigger::LookUp(None))
    }

    /// Like [`Self::look_up`], for one table.
    pub fn look_up_of(table: &str) -> Self {
        Self(Trigger::LookUp(Some(table.to_owned())))
    }

    /// At the next message, or each one.
    pub fn message() -> Self {
        Self::nth_message(1)
    }

    /// At the `n`th message from now, counting from 1, or at every `n`th.
    pub fn nth_message(n: usize) -> Self {
        Self(Trigger::Nth { n, seen: 0 })
    }

    /// At a message with a row for which `matches` is true.
    pub fn row(matches: impl FnMut(&Row) -> bool + Send + 'static) -> Self {
        Self(Trigger::Row(Box::new(matches)))
    }

    /// At one message in `one_in`, drawn from `seed`.
    pub fn chance(one_in: u32, seed: u64) -> Self {
        Self(Trigger::Chance { one_in: one_in.max(1), rng: fastrand::Rng::with_seed(seed) })
    }

    /// If the moment has come, the index of the row to blame.
    fn check(&mut self, event: Event<'_>) -> Option<usize> {
        match (&mut self.0, event) {
            (Trigger::Connect, Event::Connect) => Some(0),
            (Trigger::LookUp(wanted), Event::LookUp(table)) => {
                wanted.as_ref().is_none_or(|wanted| names::same(wanted, table)).then_some(0)
            }
            (Trigger::Nth { n, seen }, Event::Message(_)) => {
                *seen += 1;
                (seen >= n).then_some(0)
            }
            (Trigger::Row(matches), Event::Message(rows)) => rows.iter().position(matches),
            (Trigger::Chance { one_in, rng }, Event::Message(_)) => {
                (rng.u32(..*one_in) == 0).then_some(0)
            }
            _ => None,
        }
    }
}

impl fmt::Debug for When {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Trigger::Connect => f.write_str("connect"),
            Trigger::LookUp(_) => f.write_str("a look-up"),
            Trigger::Nth { n, .. } => write!(f, "message {n}"),
            Trigger::Row(_) => f.write_str("a matching row"),
            Trigger::Chance { one_in, .. } => write!(f, "one message in {one_in}"),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Event<'a> {
    Connect,
    LookUp(&'a str),
    Message(&'a [Row]),
}

#[derive(Default)]
pub(crate) struct Script {
    pub once: Vec<(When, Fault)>,
    pub standing: Vec<(When, Fault)>,
}

impl Script {
    /// The first one-shot fault that is due, then each standing one, with the rows to blame.
    pub fn due(&mut self, event: Event<'_>) -> Vec<(Fault, usize)> {
        // Every rule sees every event, so that counts and draws do not depend on other rules.
        let checks: Vec<_> = self.once.iter_mut().map(|(when, _)| when.check(event)).collect();
        let first = checks.iter().enumerate().find_map(|(index, row)| Some((index, (*row)?)));
        let once = first.map(|(index, row)| (self.once.remove(index).1, row));
        let standing = self.standing.iter_mut().filter_map(|(when, fault)| {
            let row = when.check(event)?;
            if let Trigger::Nth { seen, .. } = &mut when.0 {
                *seen = 0;
            }
            Some((fault.clone(), row))
        });
        once.into_iter().chain(standing).collect()
    }
}
