use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use ::metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use qwp_sender::Sender;

use crate::*;

/// Keeps each series under its name and its label values, joined by spaces.
#[derive(Default)]
struct Registry(Mutex<BTreeMap<String, Arc<AtomicU64>>>);

impl Registry {
    fn connect(&self, server: &Receiver) -> Sender {
        let conf = server.conf() + "reconnect_initial_backoff_millis=5;auto_flush=off;";
        ::metrics::with_local_recorder(self, || Sender::connect(conf).unwrap())
    }

    fn series(&self, key: &Key) -> Arc<AtomicU64> {
        let words = [key.name()].into_iter().chain(key.labels().map(|label| label.value()));
        self.0.lock().unwrap().entry(Vec::from_iter(words).join(" ")).or_default().clone()
    }

    fn counter(&self, series: &str) -> u64 {
        self.0.lock().unwrap()[series].load(Ordering::Relaxed)
    }

    fn gauge(&self, series: &str) -> f64 {
        f64::from_bits(self.counter(series))
    }
}

impl Recorder for Registry {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.series(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.series(key))
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

#[test]
fn the_counters_end_equal_to_the_stats() {
    let (registry, server) = (Registry::default(), Receiver::ws());
    server.once(When::row(|_| true), Fault::Disconnect);
    let mut sender = registry.connect(&server);
    sender.write_all((0..5).map(job)).unwrap();
    let receipt = sender.flush().unwrap();
    sender.wait(receipt, PATIENCE).unwrap();
    let stats = sender.stats();
    sender.close().unwrap();

    let total = |name| registry.counter(&format!("qwp_{name}_total {}", server.addr()));
    assert_eq!(
        ["rows_flushed", "rows_acked", "rows_replayed", "reconnects"].map(total),
        [5, 5, 5, 1]
    );
    assert_eq!(
        ["sent_bytes", "acked_bytes", "replayed_bytes"].map(total),
        [stats.bytes_sent, stats.bytes_acked, stats.bytes_replayed]
    );
    assert_eq!(registry.counter(&format!("qwp_failures_total {} transient", server.addr())), 1);
}

#[test]
fn senders_add_up_by_address_and_leave_the_gauges_when_they_close() {
    let (registry, server, other) = (Registry::default(), withholding(), Receiver::ws());
    let [first, second, apart] = [(&server, 2), (&server, 3), (&other, 7)].map(|(server, rows)| {
        let mut sender = registry.connect(server);
        sender.write_all((0..rows).map(job)).unwrap();
        sender.flush().unwrap();
        sender
    });
    let addr = server.addr();
    let levels = || {
        [format!("qwp_rows_queued {addr}"), format!("qwp_senders {addr} connected")]
            .map(|series| registry.gauge(&series))
    };
    eventually(|| levels() == [5.0, 2.0]);
    let bytes = first.stats().bytes_queued + second.stats().bytes_queued;
    eventually(|| registry.gauge(&format!("qwp_queued_bytes {addr}")) == bytes as f64);

    server.wait_for_rows(5);
    server.heal();
    first.close().unwrap();
    eventually(|| levels() == [0.0, 1.0]);
    second.close().unwrap();
    apart.close().unwrap();
    assert_eq!(levels(), [0.0, 0.0]);
    assert_eq!(registry.counter(&format!("qwp_rows_acked_total {addr}")), 5);
    assert_eq!(registry.counter(&format!("qwp_rows_acked_total {}", other.addr())), 7);
}

#[test]
fn an_outage_shows_while_it_lasts_and_abandoned_rows_leave_the_gauge() {
    let (registry, server) = (Registry::default(), Receiver::ws());
    let conf = server.conf() + "close_flush_timeout_millis=0;";
    let mut sender = ::metrics::with_local_recorder(&registry, || Sender::connect(conf).unwrap());
    let addr = server.addr();
    let levels = || {
        [format!("qwp_rows_queued {addr}"), format!("qwp_senders {addr} connecting")]
            .map(|series| registry.gauge(&series))
    };
    server.down();
    sender.write(&job(0)).unwrap();
    sender.flush().unwrap();
    eventually(|| levels() == [1.0, 1.0]);
    sender.close().unwrap_err();
    assert_eq!(levels(), [0.0, 0.0]);
}

#[test]
fn senders_with_names_have_series_of_their_own() {
    let (registry, server) = (Registry::default(), Receiver::ws());
    for (name, rows) in [("quotes", 2), ("trades", 3)] {
        let connect = || Sender::connect(format!("{}name={name};", server.conf())).unwrap();
        let mut sender = ::metrics::with_local_recorder(&registry, connect);
        sender.write_all((0..rows).map(job)).unwrap();
        sender.close().unwrap();
        let series = format!("qwp_rows_acked_total {} {name}", server.addr());
        assert_eq!(registry.counter(&series), rows as u64);
    }
}
