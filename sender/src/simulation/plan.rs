//! What a seed decides before the run: the settings, the rows, and which faults are possible.

use std::sync::LazyLock;
use std::time::Duration;

use fastrand::Rng;
use qwp_protocol::Status;

use crate::config::{Builder, DurableAck, ErrorPolicy, Policies, SchemaMode, Settings, Transport};

pub const TABLES: [&str; 4] = ["a", "b", "c", "d"];
/// From this time on there are no more faults of chance.
pub const CALM: Duration = Duration::from_secs(60);

/// A family of plans. All have drops, delays, silence, failovers and changing roles. The narrower
/// the rest, the more exactly the outcome is known.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Theme {
    /// For a while the server fails on all rows.
    Outage,
    FewBadRows,
    BadTable,
    /// Any share of bad rows, alone or in bursts.
    ManyBadRows,
    /// Transactions, of which the producer abandons some.
    Aborts,
    /// All that, with refusals of chance, garbage, policies, halts and a failing disk.
    Anything,
}

/// What a server does in place of committing a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reaction {
    Refuse(Status),
    HangUp,
    Garbage,
    Drop,
    Silence,
}

pub struct Plan {
    pub theme: Theme,
    pub random: Rng,
    pub settings: Settings,
    /// The frames to write, and the most rows in one.
    pub frames: usize,
    pub max_rows: usize,
    pub has_groups: bool,
    pub has_small_caps: bool,
    /// Whether the server allows a second connection. If not, nothing can tell a bad row from a
    /// fault of the server's, so those rows that look like one pass from [`CALM`] on.
    pub takes_probes: bool,
    /// One message in this many meets a fault of chance.
    pub fault_odds: u32,
    pub outage: std::ops::Range<Duration>,
    /// How the server meets all rows during the outage.
    pub outage_reaction: Reaction,
    /// How it meets a bad row.
    pub poison: Reaction,
    pub has_bad_table: bool,
    /// One row in this many is bad, until there are `bad_rows` of them.
    pub bad_row_odds: u32,
    pub bad_rows: usize,
    /// The most that come in one burst.
    pub burst_len: usize,
}

impl Plan {
    pub fn draw(theme: Theme, seed: u64) -> Self {
        let mut random = Rng::with_seed(seed << 3 | theme as u64);
        let mut settings = draw_settings(theme, &mut random);
        // A plan's few frames mostly wait for a look-up, which unties their bundles.
        if settings.transport == Transport::WebSocket && seed % 3 == 2 {
            settings.schema.mode = SchemaMode::Off;
        }
        let may_pass = [
            Reaction::Refuse(Status::INTERNAL_ERROR),
            Reaction::Refuse(Status::WRITE_ERROR),
            Reaction::Refuse(Status(0x7F)),
            Reaction::HangUp,
            Reaction::Garbage,
        ];
        let poison = match random.bool() {
            true => {
                Reaction::Refuse(pick(&mut random, [Status::SCHEMA_MISMATCH, Status::PARSE_ERROR]))
            }
            // Over HTTP the others come from a proxy, whose answers judge no row.
            false if theme == Theme::ManyBadRows || settings.transport == Transport::Http => {
                may_pass[random.usize(..3)]
            }
            false => pick(&mut random, may_pass),
        };
        let has_outage = theme == Theme::Outage || (theme == Theme::Anything && random.bool());
        let start = Duration::from_millis(random.u64(..300));
        let length = Duration::from_millis(if has_outage { random.u64(..50_000) } else { 0 });
        let (frames, max_rows) = match theme {
            Theme::ManyBadRows => (random.usize(1..6), pick(&mut random, [8, 64, 400])),
            Theme::BadTable if random.u8(..10) == 0 => (4, 400),
            Theme::BadTable if random.u8(..50) == 0 => (150, 1),
            Theme::BadTable => (random.usize(4..12), 24),
            _ => (random.usize(1..10), pick(&mut random, [1, 4, 12])),
        };
        let (bad_row_odds, bad_rows) = match theme {
            Theme::Outage | Theme::BadTable | Theme::Aborts => (1, 0),
            Theme::FewBadRows => (3, 2),
            Theme::ManyBadRows => (pick(&mut random, [1, 2, 3, 10, 100, 1000]), usize::MAX),
            Theme::Anything => (5, pick(&mut random, [0, 1, 3, 30])),
        };
        Self {
            theme,
            settings,
            frames,
            max_rows,
            has_groups: random.bool(),
            has_small_caps: !matches!(theme, Theme::ManyBadRows | Theme::BadTable) && random.bool(),
            fault_odds: pick(&mut random, [4, 16, 64]),
            outage: start..start + length,
            outage_reaction: pick(&mut random, may_pass),
            poison,
            has_bad_table: theme == Theme::BadTable
                || (theme == Theme::Anything && random.u8(..4) == 0),
            bad_row_odds,
            bad_rows,
            burst_len: if bad_row_odds >= 100 { pick(&mut random, [1, 10, 300]) } else { 1 },
            takes_probes: random.u8(..10) > 0,
            random,
        }
    }

    /// Whether the sender is allowed to get past bad rows by itself. If not, the server takes them
    /// from [`CALM`] on.
    pub fn can_set_aside(&self) -> bool {
        let Policies { schema, write, .. } = self.settings.retry.policies;
        [schema, write] == [ErrorPolicy::Auto; 2]
    }

    pub fn can_convict(&self) -> bool {
        self.takes_probes
            || matches!(
                self.poison,
                Reaction::Refuse(Status::SCHEMA_MISMATCH | Status::PARSE_ERROR)
            )
    }

    /// How long a reply takes.
    pub fn delay(&mut self) -> Duration {
        Duration::from_millis(pick(&mut self.random, [0, 0, 1, 1, 5, 20, 300]))
    }

    pub fn one_in(&mut self, odds: u32) -> bool {
        self.random.u32(..odds) == 0
    }

    /// A fault that only [`Theme::Anything`] has.
    pub fn mishap(&mut self, odds: u32) -> bool {
        self.theme == Theme::Anything && self.one_in(odds)
    }
}

pub fn pick<T: Copy, const N: usize>(random: &mut Rng, choices: [T; N]) -> T {
    choices[random.usize(..N)]
}

fn draw_settings(theme: Theme, random: &mut Rng) -> Settings {
    static DEFAULTS: LazyLock<[Settings; 2]> = LazyLock::new(|| {
        let confs = ["ws::addr=a,b,c;", "http::addr=a,b,c;"];
        confs.map(|conf| Builder::from_conf(conf).unwrap().settings().unwrap())
    });
    let is_http = random.u8(..3) == 0;
    let mut settings = DEFAULTS[usize::from(is_http)].clone();
    settings.hosts.truncate(random.usize(1..=3));
    settings.http.retry_max_backoff = settings.retry.max_backoff;
    settings.link.durable_ack = match if is_http { u8::MAX } else { random.u8(..12) } {
        0 => DurableAck::Local,
        1 => DurableAck::Replicated,
        2 => DurableAck::LocalAndReplicated,
        _ => DurableAck::Off,
    };
    settings.queue.transaction =
        theme == Theme::Aborts || (theme != Theme::ManyBadRows && random.u8(..3) == 0);
    settings.retry.max_rejections = random.u32(1..=4);
    settings.retry.rejection_window = Duration::from_millis(pick(random, [0, 200, 5000]));
    settings.retry.oversized_symbol_window = Duration::from_secs(2);

    if theme == Theme::Anything && random.u8(..3) == 0 {
        use ErrorPolicy::*;
        let mut policy = || pick(random, [Auto, Terminal, Retriable, RetriableOther, DeadLetter]);
        let (data, server) = (policy(), policy());
        settings.retry.policies = Policies {
            schema: data,
            parse: data,
            security: policy(),
            internal: server,
            write: server,
        };
    }
    settings
}
