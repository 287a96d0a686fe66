//! What a seed decides: the settings, each writer's steps, the faults and the endings.

use std::time::Duration;

use fastrand::Rng;
use qwp_testkit::{Fault, Scheme, Status};

use crate::row::{Shape, TABLES};

/// The largest row that a default sender is sure to take, over WebSocket and HTTP.
const DEFAULT_ROW_LIMIT: usize = 1_800_000;
/// Datagrams of this many rows fit a socket's receive buffer, so none is lost on a busy machine.
const MAX_UDP_ROWS: usize = 80;

#[derive(Debug, Clone)]
pub struct Plan {
    pub scheme: Scheme,
    pub has_spool: bool,
    pub has_transactions: bool,
    pub has_durable_acks: bool,
    pub fails_on_halt: bool,
    /// Whether a bad row halts delivery. If not, it becomes a dead letter.
    pub is_terminal: bool,
    /// Whether the sender finds bad rows itself, or else leaves that to the server.
    pub knows_tables: bool,
    pub handler: Option<Handler>,
    pub triggers: Triggers,
    pub limits: Limits,
    pub speed: Speed,
    /// Whether writers send rows that only the server can tell are bad.
    pub has_poison: bool,
    /// The tables that have bad rows throughout, with how many in a thousand.
    pub dirty_tables: Vec<(&'static str, u16)>,
    /// Each is played once, when the server has read so many rows.
    pub faults: Vec<(usize, Fault)>,
    /// The senders, one after the other. Only a spool has more than one.
    pub lives: Vec<Life>,
}

/// What the dead-letter handler does, beside keeping the letter.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Handler {
    Nothing,
    Sleeps,
    /// Writes a row to its own sender, if that is one that can be shared.
    Writes,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Triggers {
    Default,
    Off,
    /// `None` turns a trigger off.
    Given {
        rows: Option<usize>,
        bytes: Option<usize>,
        millis: Option<usize>,
    },
}

/// Sizes are in bytes. `None` is the default.
#[derive(Debug, Clone, Copy, Default)]
pub struct Limits {
    pub buffer: Option<usize>,
    pub queue: Option<usize>,
    pub segment: Option<usize>,
    /// The server's cap on a WebSocket message, or the sender's on a datagram.
    pub message: Option<usize>,
    /// The rows at which the server commits a table by itself.
    pub commit_rows: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Speed {
    Fast,
    ReadsSlowly,
    PerRow(Duration),
}

/// One sender, from its connect to its end.
#[derive(Debug, Clone)]
pub struct Life {
    pub front: Front,
    /// Whether each writer has a clone. If not, they share one value.
    pub has_clones: bool,
    /// `close_flush_timeout_millis`, if it is too short to count on.
    pub close_millis: Option<u64>,
    /// `sf_append_deadline_millis`, likewise.
    pub append_millis: Option<u64>,
    /// Whether another thread waits for each receipt, through a handle.
    pub has_watcher: bool,
    /// After this phase the test waits until all is settled, and checks the stats.
    pub settled_phase: Option<Phase>,
    /// Whether halts in that phase are ended by `discard`, not only by `resume`.
    pub discards: bool,
    /// This phase runs straight into the ending.
    pub last_phase: Phase,
    /// Whether the server is out of reach from the start of the last phase.
    pub ends_in_outage: bool,
    pub ending: Ending,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Front {
    Single,
    Shared,
    Async,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ending {
    Close,
    /// The first writer closes when it is done, whatever the others are doing.
    CloseUnderLoad,
    Drop,
    /// Each writer leaves by `?`, in the middle of a row or a group.
    EarlyReturn,
    /// Each writer panics, in the middle of a row or a group.
    Panic,
}

/// Writers that run at the same time, and what the server does meanwhile.
#[derive(Debug, Clone, Default)]
pub struct Phase {
    pub writers: Vec<Vec<Step>>,
    pub disruptions: Vec<Disruption>,
}

#[derive(Debug, Clone)]
pub enum Step {
    /// So many fluent rows.
    Rows(usize, Shape),
    Records(usize, Shape),
    Batch(usize, Shape),
    /// Records whose writes are cancelled if they have to wait. Only [`Front::Async`] can.
    Hurried(usize, Shape),
    Spoiled(Flaw, Shape),
    Group(Vec<Part>, GroupEnding),
    /// Fills a buffer and appends it. Parts with an ending are a group.
    Append(Vec<(Vec<Part>, Option<GroupEnding>)>, Patience),
    Store(Shape),
    /// A new thread or task plays these steps, while the writer waits.
    HandOver(Vec<Step>),
    Flush,
    FlushAndWait,
    /// Waits for the latest groups of any writer, without a flush.
    WaitForGroups,
    Rollback,
    /// Only [`Front::Single`] can clear.
    Clear,
    Resume,
}

/// Rows of a group or a buffer.
#[derive(Debug, Clone, Copy)]
pub struct Part(pub Way, pub usize, pub Shape);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Way {
    Rows,
    Records,
    Batch,
    BadName,
    Leaked,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum GroupEnding {
    Commit(Patience),
    /// In a buffer, it is a commit.
    Store,
    Cancel,
    Drop,
    Leak,
    Panic,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Patience {
    Waits,
    /// The call is cancelled if it has to wait. Only on [`Front::Async`] can it be.
    Hurried,
}

/// A way for a row not to be kept.
#[derive(Debug, Clone, Copy)]
pub enum Flaw {
    BadName,
    BadBatch,
    Cancelled,
    Dropped,
    Leaked,
}

/// Something that the server does for a few milliseconds.
#[derive(Debug, Clone)]
pub enum Disruption {
    /// Drops its connections, and answers new ones with this fault.
    Outage(Fault),
    /// Plays a fault that stays on a connection.
    Lag(Fault),
}

impl Front {
    pub const ALL: [Self; 3] = [Self::Single, Self::Shared, Self::Async];
}

impl Step {
    fn rolls_back(&self) -> bool {
        match self {
            Self::HandOver(steps) => steps.iter().any(Self::rolls_back),
            step => matches!(step, Self::Rollback),
        }
    }
}

impl Ending {
    pub fn is_close(self) -> bool {
        matches!(self, Self::Close | Self::CloseUnderLoad)
    }
}

impl Life {
    /// A sender that writes nothing, and closes when it has delivered what its spool holds.
    fn quiet(front: Front) -> Self {
        Self {
            front,
            has_clones: false,
            close_millis: None,
            append_millis: None,
            has_watcher: false,
            settled_phase: Some(Phase::default()),
            discards: false,
            last_phase: Phase::default(),
            ends_in_outage: false,
            ending: Ending::Close,
        }
    }

    fn phases(&self) -> impl Iterator<Item = &Phase> {
        self.settled_phase.iter().chain([&self.last_phase])
    }

    fn has_outage(&self) -> bool {
        let mut disruptions = self.phases().flat_map(|phase| &phase.disruptions);
        self.ends_in_outage || disruptions.any(|it| matches!(it, Disruption::Outage(_)))
    }
}

/// What follows from a plan.
impl Plan {
    pub fn has_letters_in_errors(&self) -> bool {
        self.has_poison && !self.is_terminal && !self.has_spool && self.handler.is_none()
    }

    pub fn may_halt(&self) -> bool {
        let denies = |fault: &Fault| matches!(fault, Fault::Refuse(Status::SECURITY_ERROR, _));
        (self.has_poison && self.is_terminal) || self.faults.iter().any(|it| denies(&it.1))
    }

    pub fn may_reconnect(&self) -> bool {
        self.has_poison
            || !self.faults.is_empty()
            || self.lives.iter().any(Life::has_outage)
            || self.rolls_back()
    }

    fn rolls_back(&self) -> bool {
        let mut steps =
            self.lives.iter().flat_map(Life::phases).flat_map(|it| it.writers.iter().flatten());
        self.has_transactions && steps.any(Step::rolls_back)
    }

    /// Whether a sender may end with rows undelivered.
    pub fn may_give_up(&self, life: &Life) -> bool {
        life.close_millis.is_some() || self.may_halt()
    }

    /// Whether a row that the server has committed may be sent again, or given up. A refusal
    /// alone is no reason, since it hides no ack.
    pub fn may_repeat(&self) -> bool {
        let is_answer = |fault: &Fault| matches!(fault, Fault::Refuse(..) | Fault::Status(_));
        self.faults.iter().any(|(_, fault)| !is_answer(fault))
            || self.lives.iter().any(|life| life.has_outage() || life.close_millis.is_some())
            || (self.has_durable_acks && (self.may_reconnect() || self.has_transactions))
    }

    /// Rows of about this size are the largest that fit a message.
    pub fn row_limit(&self) -> usize {
        let Limits { segment, message, .. } = self.limits;
        let default = if self.scheme == Scheme::Udp { 1400 } else { DEFAULT_ROW_LIMIT };
        segment.into_iter().chain(message).min().unwrap_or(default)
    }
}

/// Making plans.
impl Plan {
    fn plain(scheme: Scheme) -> Self {
        Self {
            scheme,
            has_spool: false,
            has_transactions: false,
            has_durable_acks: false,
            fails_on_halt: true,
            is_terminal: false,
            knows_tables: true,
            handler: None,
            triggers: Triggers::Default,
            limits: Limits::default(),
            speed: Speed::Fast,
            has_poison: false,
            dirty_tables: Vec::new(),
            faults: Vec::new(),
            lives: Vec::new(),
        }
    }

    /// A default sender that ends with six seconds of work queued, which is more than it waits
    /// for a server that makes no progress.
    pub fn with_backlog(front: Front, ending: Ending) -> Self {
        let steps = (0..200).flat_map(|_| [Step::Rows(1, Shape::SMALL), Step::Flush]).collect();
        let last_phase = Phase { writers: vec![steps], disruptions: Vec::new() };
        Self {
            speed: Speed::PerRow(Duration::from_millis(30)),
            lives: vec![Life { last_phase, ending, ..Life::quiet(front) }],
            ..Self::plain(Scheme::Ws)
        }
    }

    /// A default sender, with rows enough to cross the sizes at which it cuts its work into pieces.
    /// Drawn plans cross those that a key or the server sets: the buffer, the queue, a segment, a
    /// message, a datagram and the row cap.
    ///
    /// | Size | Crossed by |
    /// |---|---|
    /// | 16,384 symbols of a copy, and 4,096 rows of a probe | each part |
    /// | 1 MiB that is copied under the lock, and 2 MiB of a message | each part |
    /// | 4 MiB of a segment, and 8 MiB of an HTTP request or a cached transaction | the group |
    /// | 16 MiB in flight, in the spool's cache, and of one dictionary's symbols | all together |
    pub fn large(front: Front, scheme: Scheme, has_spool: bool, has_transactions: bool) -> Self {
        const ROWS: usize = 17_000;
        let shape = Shape { len: 130, tag_len: 1000, ..Shape::SMALL };
        let part = |way| Part(way, ROWS, shape);
        let commit = GroupEnding::Commit(Patience::Waits);
        let few = vec![Part(Way::Rows, 3, shape)];
        // The small group lies across the end of the first piece.
        let across = vec![(vec![Part(Way::Batch, 16_383, shape)], None), (few, Some(commit))];
        let steps = vec![
            Step::Group(vec![part(Way::Records), part(Way::Batch)], commit),
            Step::HandOver(vec![Step::Append(across, Patience::Waits)]),
            Step::Batch(ROWS, shape),
            Step::FlushAndWait,
            Step::Rows(1, Shape { bad_share: Shape::ALL_BAD, ..shape }),
            Step::Batch(ROWS, shape),
        ];
        let other = vec![Step::Records(2000, Shape::SMALL)];
        let writers = if front == Front::Single { vec![steps] } else { vec![steps, other] };
        let last_phase = Phase { writers, disruptions: Vec::new() };
        Self {
            has_spool,
            has_transactions,
            has_poison: true,
            handler: Some(Handler::Nothing),
            lives: vec![Life { last_phase, ..Life::quiet(front) }],
            ..Self::plain(scheme)
        }
    }

    pub fn draw(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let scheme = if one_in(rng, 8) {
            Scheme::Udp
        } else {
            pick(rng, [Scheme::Ws, Scheme::Ws, Scheme::Http])
        };
        Self::plain(scheme).fill(rng)
    }

    /// A plan in which the search for bad rows has work for most of the time.
    pub fn draw_dirty(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let mut tables = TABLES;
        rng.shuffle(&mut tables);
        let dirty = tables.into_iter().take(pick(rng, [1, 1, 2, 3]));
        let shares = [1, 10, 10, 30, 100, 100, 500, 900, 990, Shape::ALL_BAD];
        let dirty_tables = dirty.map(|table| (table, pick(rng, shares))).collect();
        Self { dirty_tables, ..Self::plain(pick(rng, [Scheme::Ws, Scheme::Http])) }.fill(rng)
    }

    fn is_dirty(&self) -> bool {
        !self.dirty_tables.is_empty()
    }

    fn fill(self, rng: &mut Rng) -> Self {
        let (scheme, mut plan) = (self.scheme, self);
        plan.triggers = match rng.u8(..6) {
            0 | 1 => Triggers::Default,
            2 => Triggers::Off,
            _ => Triggers::Given {
                rows: maybe_size(rng, 2, 1, 200),
                bytes: maybe_size(rng, 3, 1, 50_000),
                millis: one_in(rng, 2).then(|| rng.usize(..5)),
            },
        };
        plan.limits.buffer = maybe_size(rng, 3, 1024, 100_000);
        plan.limits.queue = maybe_size(rng, 3, 2000, 200_000);
        if scheme == Scheme::Udp {
            plan.limits.message = maybe_size(rng, 2, 400, 1400);
        } else {
            plan.draw_delivery(rng);
        }

        let mut budget = Budget {
            rows: if scheme == Scheme::Udp { MAX_UDP_ROWS } else { 3000 },
            bad_rows: 400,
            bytes: if one_in(rng, 20) { 3 * DEFAULT_ROW_LIMIT } else { 400_000 },
        };
        for _ in 0..if plan.has_spool { rng.u8(1..=3) } else { 1 } {
            plan.lives.push(plan.draw_life(rng, &mut budget));
        }
        plan.lives.extend(plan.has_spool.then(|| Life::quiet(pick(rng, Front::ALL))));
        plan
    }

    /// Draws what only WebSocket and HTTP have.
    fn draw_delivery(&mut self, rng: &mut Rng) {
        let is_ws = self.scheme == Scheme::Ws;
        self.has_spool = one_in(rng, 3);
        self.has_transactions = one_in(rng, 3);
        self.has_durable_acks = is_ws && one_in(rng, 8);
        self.has_poison = one_in(rng, 3);
        self.fails_on_halt = rng.bool();
        self.handler = pick(
            rng,
            [None, None, Some(Handler::Nothing), Some(Handler::Sleeps), Some(Handler::Writes)],
        );
        if self.is_dirty() {
            // There is nothing to find within a transaction.
            self.has_poison = true;
            self.has_spool |= one_in(rng, 3);
            self.has_transactions &= one_in(rng, 3);
        }
        self.knows_tables = rng.bool();
        self.is_terminal = !self.is_dirty() && !self.has_spool && one_in(rng, 3);
        self.limits.segment = maybe_size(rng, 3, 1024, 100_000);
        self.limits.message = maybe_size(rng, 3, 1024, 100_000).filter(|_| is_ws);
        self.limits.commit_rows = maybe_size(rng, 4, 10, 1000).filter(|_| is_ws);
        self.speed = if one_in(rng, 4) { Speed::ReadsSlowly } else { Speed::Fast };

        let refusal = |status| Fault::Refuse(status, "as planned".into());
        let mut faults = vec![
            refusal(Status::WRITE_ERROR),
            refusal(Status::INTERNAL_ERROR),
            refusal(Status::SECURITY_ERROR),
            Fault::Disconnect,
            Fault::DisconnectAfterCommit,
            Fault::Raw(b"\xff\xffnonsense\r\n\r\n".to_vec()),
        ];
        faults.extend(match is_ws {
            true => [Fault::Close(1011), Fault::Reply(vec![0])],
            false => [Fault::Status(503), Fault::Status(421)],
        });
        let count = pick(rng, [0, 0, 0, 1, 1, 3, 20]);
        self.faults = (0..count).map(|_| (size(rng, 1, 2000), pick(rng, faults.clone()))).collect();
    }

    fn draw_life(&self, rng: &mut Rng, budget: &mut Budget) -> Life {
        use Ending::*;
        let front = pick(rng, Front::ALL);
        let has_acks = self.scheme != Scheme::Udp;
        let ends_in_outage = has_acks && one_in(rng, if self.has_spool { 3 } else { 12 });
        let is_hurried =
            ends_in_outage || (has_acks && one_in(rng, if self.is_dirty() { 2 } else { 10 }));
        let close_millis = is_hurried.then(|| rng.u64(..if self.is_dirty() { 40 } else { 10 }));
        let append_millis = (ends_in_outage || one_in(rng, 6)).then(|| rng.u64(1..4));
        let settled_phase = one_in(rng, 2).then(|| self.draw_phase(rng, front, budget));
        let mut last_phase = self.draw_phase(rng, front, budget);
        last_phase.disruptions.retain(|_| !ends_in_outage);
        Life {
            front,
            has_clones: one_in(rng, 3),
            close_millis,
            append_millis,
            has_watcher: rng.bool(),
            // The stats do not say whose rows were discarded, so they must be this sender's own.
            discards: self.lives.is_empty() && (self.is_terminal || rng.bool()),
            settled_phase,
            last_phase,
            ends_in_outage,
            // A drop has no error to hand the last letters over in.
            ending: if self.has_letters_in_errors() {
                pick(rng, [Close, CloseUnderLoad])
            } else {
                pick(rng, [Close, Close, CloseUnderLoad, Drop, EarlyReturn, Panic])
            },
        }
    }

    fn draw_phase(&self, rng: &mut Rng, front: Front, budget: &mut Budget) -> Phase {
        let mut phase = Phase::default();
        for _ in 0..if front == Front::Single { 1 } else { rng.u8(1..=5) } {
            let mut steps = Vec::new();
            for _ in 0..size(rng, 1, 24) {
                if one_in(rng, 10) {
                    let handed = (0..3).filter_map(|_| self.draw_step(rng, front, budget));
                    steps.push(Step::HandOver(handed.collect()));
                } else {
                    steps.extend(self.draw_step(rng, front, budget));
                }
            }
            phase.writers.push(steps);
        }
        if self.scheme != Scheme::Udp && one_in(rng, 4) {
            let outages = [Fault::Disconnect, Fault::Status(503), Fault::Role("REPLICA".into())];
            let lags = [Fault::HoldAcks, Fault::StopReading, Fault::Trickle];
            for _ in 0..rng.u8(1..4) {
                phase.disruptions.push(match rng.bool() {
                    true => Disruption::Outage(pick(rng, outages.clone())),
                    false => Disruption::Lag(pick(rng, lags.clone())),
                });
            }
        }
        phase
    }

    fn draw_step(&self, rng: &mut Rng, front: Front, budget: &mut Budget) -> Option<Step> {
        use Flaw::*;
        Some(match rng.u8(..34) {
            0..4 => Step::Flush,
            4 | 5 => Step::FlushAndWait,
            6 if front == Front::Single && rng.bool() => Step::Clear,
            6 => Step::Resume,
            7 | 8 => {
                let flaw = pick(rng, [BadName, BadBatch, Cancelled, Dropped, Leaked]);
                Step::Spoiled(flaw, small_shape(rng))
            }
            9 => Step::WaitForGroups,
            10 | 11 if self.has_transactions || one_in(rng, 10) => Step::Rollback,
            12..20 => Step::Group(self.draw_parts(rng, budget), draw_group_ending(rng)),
            20..23 => {
                let has_groups = rng.bool();
                let pieces = (0..rng.u8(..4)).map(|_| {
                    let ending = (has_groups && !one_in(rng, 4)).then(|| draw_group_ending(rng));
                    (self.draw_parts(rng, budget), ending)
                });
                Step::Append(pieces.collect(), draw_patience(rng))
            }
            23 | 24 => Step::Store(self.draw_rows(rng, budget)?.1),
            _ => {
                let (count, shape) = self.draw_rows(rng, budget)?;
                let fluent_or_hurried =
                    if front == Front::Async { Step::Hurried } else { Step::Rows };
                pick(rng, [Step::Rows, fluent_or_hurried, Step::Records, Step::Batch])(count, shape)
            }
        })
    }

    fn draw_parts(&self, rng: &mut Rng, budget: &mut Budget) -> Vec<Part> {
        let parts = (0..pick(rng, [0, 1, 2, 2, 2, 3, 3, 5])).filter_map(|_| {
            if one_in(rng, 8) {
                return Some(Part(pick(rng, [Way::BadName, Way::Leaked]), 1, small_shape(rng)));
            }
            let (count, shape) = self.draw_rows(rng, budget)?;
            Some(Part(pick(rng, [Way::Rows, Way::Records, Way::Batch]), count, shape))
        });
        parts.collect()
    }

    /// Rows near a limit make a group that is larger than a message, a buffer or the queue.
    fn draw_rows(&self, rng: &mut Rng, budget: &mut Budget) -> Option<(usize, Shape)> {
        let mut small = small_shape(rng);
        let dirt = self.dirty_tables.iter().find(|(table, _)| *table == small.table);
        small.bad_share = dirt.map_or(0, |(_, share)| *share);
        let all_bad = Shape { bad_share: Shape::ALL_BAD, ..small };
        let (count, shape) = match rng.u8(..14) {
            0 if dirt.is_some() => (size(rng, 1, 300), all_bad),
            0 if self.has_poison && !self.is_dirty() => (1, all_bad),
            1 | 2 => {
                let limit = pick(rng, [self.limits.buffer, self.limits.queue, None]);
                let limit = limit.unwrap_or(self.row_limit());
                let len = match rng.bool() {
                    true => rng.usize(limit - 200..limit + 20),
                    false => rng.usize(limit / 4..limit * 3 / 2),
                };
                (rng.usize(1..4), Shape { len, ..small })
            }
            3 if one_in(rng, 10) => (rng.usize(500..1500), small),
            4..8 if self.is_dirty() => (size(rng, 20, 600), small),
            _ => (size(rng, 1, 40), small),
        };
        *budget = Budget {
            rows: budget.rows.checked_sub(count)?,
            bad_rows: budget.bad_rows.checked_sub(count * usize::from(shape.bad_share) / 1000)?,
            bytes: budget.bytes.checked_sub(count * shape.len)?,
        };
        Some((count, shape))
    }
}

fn small_shape(rng: &mut Rng) -> Shape {
    Shape { table: pick(rng, TABLES), len: size(rng, 1, 300), ..Shape::SMALL }
}

fn draw_group_ending(rng: &mut Rng) -> GroupEnding {
    use GroupEnding::*;
    match rng.u8(..8) {
        0 | 1 => pick(rng, [Cancel, Drop, Leak, Panic]),
        2 => Store,
        _ => Commit(draw_patience(rng)),
    }
}

fn draw_patience(rng: &mut Rng) -> Patience {
    if one_in(rng, 3) { Patience::Hurried } else { Patience::Waits }
}

/// What a plan may still write. It keeps the test quick.
struct Budget {
    rows: usize,
    bad_rows: usize,
    bytes: usize,
}

fn one_in(rng: &mut Rng, n: u32) -> bool {
    rng.u32(..n) == 0
}

fn pick<T>(rng: &mut Rng, choices: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>) -> T {
    rng.choice(choices).unwrap()
}

/// A number from `min` to `max`, with each order of magnitude as likely as the next.
fn size(rng: &mut Rng, min: usize, max: usize) -> usize {
    (min as f64 * (max as f64 / min as f64).powf(rng.f64())).round() as usize
}

fn maybe_size(rng: &mut Rng, odds: u32, min: usize, max: usize) -> Option<usize> {
    one_in(rng, odds).then(|| size(rng, min, max))
}
