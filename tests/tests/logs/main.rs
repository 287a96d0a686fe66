//! What reaches `tracing` and `log`. Both are global, so these tests have a process of their own.

use std::sync::{Mutex, Once};
use std::time::{Duration, Instant};

use qwp_sender::{Builder, Sender, SharedSender};
use qwp_testkit::{Fault, Receiver, Scheme, Status, When};
use tracing::span::{Attributes, Id, Record};

static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());
/// A sender that is given the lines about its own slot, as if the program kept its log in a table.
static LOG_SENDER: Mutex<Option<SharedSender>> = Mutex::new(None);

/// Keeps everything, down to the trace level.
struct Recorder;

impl Recorder {
    fn install() {
        static ONCE: Once = Once::new();
        ONCE.call_once(|| {
            tracing::subscriber::set_global_default(Self).unwrap();
            log::set_logger(&Self).unwrap();
            log::set_max_level(log::LevelFilter::Trace);
        });
    }

    fn lines_with(words: &str) -> Vec<String> {
        LINES.lock().unwrap().iter().filter(|line| line.contains(words)).cloned().collect()
    }

    fn keep(line: String) {
        LINES.lock().unwrap().push(line);
    }
}

impl tracing::Subscriber for Recorder {
    fn enabled(&self, _: &tracing::Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        Self::keep(format!("{span:?}"));
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, values: &Record<'_>) {
        Self::keep(format!("{values:?}"));
    }

    fn event(&self, event: &tracing::Event<'_>) {
        Self::keep(format!("{event:?}"));
        let sender = LOG_SENDER.lock().unwrap().clone();
        if let Some(sender) = sender.filter(|_| format!("{event:?}").contains("logged-slot")) {
            sender.table("log").column("line", format!("{event:?}")).at_now().unwrap();
        }
    }

    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

impl log::Log for Recorder {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        Self::keep(format!("{}: {}", record.target(), record.args()));
    }

    fn flush(&self) {}
}

/// With each kind of credential in turn, has a row meet the faults of `script`, which end in a 401.
fn assert_no_secret_is_logged(scheme: Scheme, script: impl Fn(&Receiver)) {
    Recorder::install();
    let server = Receiver::builder(scheme).tls().start().unwrap();
    let base = Builder::from_conf(&server.conf()).unwrap();
    let base = base.on_event(|event| Recorder::keep(format!("{event} {event:?}")));
    for builder in [
        base.clone().username("ingest").password("hunter2"),
        base.clone().token("hunter2"),
        base.token_source(|| Ok("hunter2".into())),
    ] {
        let mut sender = builder.connect().unwrap();
        script(&server);
        sender.table("t").column("n", 1).at_now().unwrap();
        Recorder::keep(format!("{builder:?} {sender:?}"));
        Recorder::keep(format!("{:?}", sender.close().unwrap_err()));
    }

    let mut refusals = Recorder::lines_with("HTTP 401");
    refusals.retain(|line| line.contains(&server.addr().to_string()));
    assert!(refusals.len() >= 6, "{refusals:#?}");
    let headers =
        server.requests().into_iter().map(|it| it.header("Authorization").unwrap().to_owned());
    for secret in headers.map(|header| header.split_once(' ').unwrap().1.to_owned()) {
        let hex: String = secret.bytes().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!([Recorder::lines_with(&secret), Recorder::lines_with(&hex)].concat(), [""; 0]);
    }
}

#[test]
fn no_secret_reaches_a_log_an_event_or_an_error_over_websocket() {
    assert_no_secret_is_logged(Scheme::Ws, |server| {
        server.once(When::message(), Fault::Disconnect).once(When::connect(), Fault::Status(401));
    });
    assert!(!Recorder::lines_with("tungstenite").is_empty());
}

#[test]
fn no_secret_reaches_a_log_an_event_or_an_error_over_http() {
    assert_no_secret_is_logged(Scheme::Http, |server| {
        server.heal();
        server.once(When::message(), Fault::Disconnect);
        server.always(When::message(), Fault::Status(401));
    });
    // ureq-proto dumps what it handles in rows of 16 bytes, which would cut a secret in two.
    let rows = Recorder::lines_with("ureq_proto::util");
    let dump: String = rows.iter().map(|row| &row[row.len() - 16..]).collect();
    assert!(dump.contains("POST") && dump.contains("qwp-sender/"), "{dump}");
    assert!(!dump.contains("Basic") && !dump.contains("hunter2"), "{dump}");
}

#[test]
fn a_flood_of_refusals_makes_a_trickle_of_lines() {
    Recorder::install();
    let server = Receiver::ws();
    server.always(When::row(|_| true), Fault::Refuse(Status::PARSE_ERROR, "one of a flood".into()));
    let started = Instant::now();
    let builder = Builder::from_conf(&server.conf()).unwrap().on_dead_letter(drop);
    let mut sender =
        builder.auto_flush_rows(1).close_flush_timeout(Duration::from_secs(60)).connect().unwrap();
    for n in 0..300 {
        sender.table("t").column("n", n).at_now().unwrap();
    }
    assert_eq!(sender.close().unwrap_err().rows(), Some(300));

    // One line a second for the refusals, and one for the rows set aside.
    let most = 2 * (started.elapsed().as_secs() as usize + 1);
    let mut lines = Recorder::lines_with("one of a flood");
    lines.retain(|line| !line.starts_with("tungstenite"));
    assert!((2..=most).contains(&lines.len()), "{lines:#?}");
}

#[test]
fn rows_lost_to_a_drop_are_logged_with_the_senders_name() {
    Recorder::install();
    let server = Receiver::ws();
    let mut sender =
        Sender::connect(server.conf() + "close_flush_timeout_millis=0;name=quotes;").unwrap();
    server.down();
    sender.table("t").column("n", 1).at_now().unwrap();
    drop(sender);
    assert_eq!(Recorder::lines_with("without `close`: closed with 1 row unconfirmed").len(), 1);
    let named = Recorder::lines_with("quotes").concat();
    assert!(named.contains("connected to") && named.contains("without `close`"), "{named}");
}

#[test]
fn a_subscriber_may_write_to_the_sender_whose_deleted_slot_is_logged() {
    Recorder::install();
    let (server, dir) = (Receiver::ws(), tempfile::tempdir().unwrap());
    let builder = Builder::from_conf(&server.conf()).unwrap().auto_flush_rows(1);
    let sender = builder.sf_dir(dir.path()).sender_id("logged-slot").connect_shared().unwrap();
    sender.table("t").column("n", 0).at_now().unwrap();
    *LOG_SENDER.lock().unwrap() = Some(sender.clone());
    // The sender may be making a file in it just now.
    qwp_tests::eventually(|| std::fs::remove_dir_all(dir.path().join("logged-slot")).is_ok());
    qwp_tests::eventually(|| {
        _ = sender.table("t").column("n", 1).at_now();
        server.rows().iter().any(|row| row.table == "log")
    });
    *LOG_SENDER.lock().unwrap() = None;
}
