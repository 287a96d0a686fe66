//! Carries a sender's stats to the `metrics` crate. Each series only ever has differences added to
//! it, so that senders which share one add up.

use metrics::{Counter, Gauge, Label, Unit};

use crate::config::Settings;
use crate::queue::Queue;
use crate::status::{Pending, State, Stats};

/// A family of series: its name, unit and description.
type Family = (&'static str, Unit, &'static str);
type Read = fn(&Stats) -> u64;

const COUNTERS: [(Family, Read); 12] = [
    (("qwp_rows_flushed_total", Unit::Count, "Rows that the queue took"), |it| it.rows_flushed),
    (("qwp_rows_acked_total", Unit::Count, "Rows confirmed"), |it| it.rows_acked),
    (("qwp_rows_replayed_total", Unit::Count, "Rows sent again"), |it| it.rows_replayed),
    (("qwp_rows_set_aside_total", Unit::Count, "Rows set aside"), |it| it.rows_set_aside),
    (("qwp_rows_discarded_total", Unit::Count, "Rows discarded"), |it| it.rows_discarded),
    (("qwp_rows_dropped_total", Unit::Count, "Rows that found no room"), |it| it.rows_dropped),
    (("qwp_sent_bytes_total", Unit::Bytes, "Bytes sent"), |it| it.bytes_sent),
    (("qwp_acked_bytes_total", Unit::Bytes, "Bytes confirmed"), |it| it.bytes_acked),
    (("qwp_replayed_bytes_total", Unit::Bytes, "Bytes sent again"), |it| it.bytes_replayed),
    (("qwp_set_aside_bytes_total", Unit::Bytes, "Bytes set aside"), |it| it.bytes_set_aside),
    (("qwp_reconnects_total", Unit::Count, "Connections after the first"), |it| it.reconnects),
    (("qwp_events_dropped_total", Unit::Count, "Events missed"), |it| it.events_dropped),
];

const FAILURES: Family = ("qwp_failures_total", Unit::Count, "Failures, by class");
const CLASSES: [(&str, Read); 4] = [
    ("transient", |it| it.failures.transient),
    ("unreadable", |it| it.failures.unreadable),
    ("data", |it| it.failures.data),
    ("not_allowed", |it| it.failures.not_allowed),
];

const GAUGES: [(Family, Read); 3] = [
    (("qwp_tables_suspended", Unit::Count, "Tables that show no new rows"), |stats| {
        stats.suspended_tables.len() as u64
    }),
    (("qwp_rows_queued", Unit::Count, "Rows flushed and unconfirmed"), |it| it.rows_queued),
    (("qwp_queued_bytes", Unit::Bytes, "Bytes in the queue"), |it| it.bytes_queued),
];

const SENDERS: Family = ("qwp_senders", Unit::Count, "Open senders, by state");
const STATES: [(&str, Read); 5] = [
    ("connecting", |it| (it.state == State::Connecting).into()),
    ("connected", |it| (it.state == State::Connected).into()),
    ("idle", |it| (it.state == State::Idle).into()),
    ("stalled", |it| (it.state == State::Stalled).into()),
    ("halted", |it| (it.state == State::Halted).into()),
];

/// One sender's share of the series.
pub(super) struct Meter {
    counters: Vec<(Counter, Read)>,
    gauges: Vec<(Gauge, Read)>,
    reported: Stats,
}

impl Meter {
    /// Registers the series with this thread's recorder.
    pub fn new(settings: &Settings) -> Self {
        let hosts: Vec<_> = settings.hosts.iter().map(ToString::to_string).collect();
        let labels = |own: Option<(&'static str, &'static str)>| -> Vec<_> {
            let own = own.map(|(key, value)| Label::new(key, value));
            let name = settings.observers.name.clone().map(|name| Label::new("sender", name));
            [Label::new("addr", hosts.join(","))].into_iter().chain(name).chain(own).collect()
        };
        let counter = |(name, unit, description): Family, label, read| {
            metrics::describe_counter!(name, unit, description);
            (metrics::counter!(name, labels(label)), read)
        };
        let gauge = |(name, unit, description): Family, label, read| {
            metrics::describe_gauge!(name, unit, description);
            (metrics::gauge!(name, labels(label)), read)
        };
        let totals = COUNTERS.map(|(family, read)| counter(family, None, read));
        let failures = CLASSES.map(|(class, read)| counter(FAILURES, Some(("class", class)), read));
        let levels = GAUGES.map(|(family, read)| gauge(family, None, read));
        let states = STATES.map(|(state, read)| gauge(SENDERS, Some(("state", state)), read));
        Self {
            counters: totals.into_iter().chain(failures).collect(),
            gauges: levels.into_iter().chain(states).collect(),
            reported: Stats { state: State::Closed, ..Stats::default() },
        }
    }

    /// Reports what has changed since the last call.
    pub fn follow(&mut self, queue: &Queue) {
        self.report(queue.stats(Pending::default()));
    }

    fn report(&mut self, stats: Stats) {
        let changed = |read: &Read| {
            Some((read(&self.reported), read(&stats))).filter(|(before, now)| before != now)
        };
        for (counter, read) in &self.counters {
            if let Some((before, now)) = changed(read) {
                counter.increment(now.saturating_sub(before));
            }
        }
        for (gauge, read) in &self.gauges {
            if let Some((before, now)) = changed(read) {
                gauge.increment(now as f64 - before as f64);
            }
        }
        self.reported = stats;
    }
}

/// A sender that is gone has no share in the gauges.
impl Drop for Meter {
    fn drop(&mut self) {
        let last = Stats { suspended_tables: Vec::new(), ..self.reported.clone() };
        self.report(Stats { state: State::Closed, rows_queued: 0, bytes_queued: 0, ..last });
    }
}
