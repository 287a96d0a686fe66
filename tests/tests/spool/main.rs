//! The disk spool, through real files, sockets and processes.

mod damage;
mod dead_letters;
mod fixture;
mod full_disk;
mod groups;
mod kill;
#[cfg(target_os = "linux")]
mod large;
mod limits;
mod lost_slot;
mod orphans;
mod overtaking;
mod replays;
mod restart;
mod retry;

use std::fmt::Debug;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::RwLock;
use std::time::Duration;

use qwp_sender::spool::Slot;
use qwp_sender::{Builder, Error, ErrorKind, InitialConnect, Sender, Timestamp};
use qwp_testkit::{Fault, Receiver, Row, Scheme, Status, Value, When};
use qwp_tests::{PATIENCE, eventually, settle};
use tempfile::TempDir;

/// Until it has started, a child process shares the sockets of every test, and so keeps their
/// servers from going down and up. Tests that start one run alone.
static TURN: RwLock<()> = RwLock::new(());

/// An `sf_dir`, and a server that starts out down.
struct Site {
    dir: TempDir,
    receiver: Receiver,
    _turn: Box<dyn Debug>,
}

impl Site {
    fn new() -> Self {
        Self::start(Box::new(TURN.read()), Receiver::builder(Scheme::Ws))
    }

    fn for_children(server: qwp_testkit::Builder) -> Self {
        Self::start(Box::new(TURN.write()), server)
    }

    fn start(_turn: Box<dyn Debug>, server: qwp_testkit::Builder) -> Self {
        let receiver = server.start().unwrap();
        receiver.down();
        Self { dir: TempDir::new().unwrap(), receiver, _turn }
    }

    fn builder(&self) -> Builder {
        spooling(&self.receiver.conf(), self.dir.path())
    }

    fn slot_path(&self) -> PathBuf {
        self.dir.path().join("default")
    }

    fn slot(&self) -> Slot {
        Slot::open(self.slot_path()).unwrap()
    }

    /// Leaves these rows in a slot, ten to a frame. The server must be down.
    fn leave(&self, sender_id: &str, numbers: Range<i64>) {
        let mut sender = self.builder().sender_id(sender_id).auto_flush_rows(10).connect().unwrap();
        write(&mut sender, numbers).unwrap();
        sender.flush().unwrap();
        abandon(sender);
    }

    /// Brings the server up and delivers the default slot.
    fn drain(&self) -> (qwp_sender::Stats, Result<(), Error>) {
        self.receiver.up();
        let mut sender = self.builder().connect().unwrap();
        let outcome = settle(&mut sender);
        (sender.stats(), outcome)
    }

    fn received(&self) -> Vec<i64> {
        self.receiver.rows().iter().map(number_of).collect()
    }

    /// The numbers in each dead letter of the default slot, sorted.
    fn dead_numbers(&self) -> Vec<Vec<i64>> {
        let slot = self.slot();
        let letters = slot.dead_letters().unwrap().map(|it| it.unwrap().contents.rows());
        letters.map(|rows| sorted(rows.iter().map(number_of).collect())).collect()
    }
}

/// A sender with small segments, which never waits for a server unless it is told to.
fn spooling(conf: &str, dir: &Path) -> Builder {
    let builder = Builder::from_conf(conf).unwrap().sf_dir(dir).sf_max_segment_bytes(1024);
    let builder = builder.auto_flush_interval(None).close_flush_timeout(Duration::ZERO);
    builder
        .initial_connect_retry(InitialConnect::Background)
        .reconnect_max_backoff(Duration::from_millis(20))
}

/// Closes a sender that has no server, whatever it says about its backlog.
fn abandon(sender: Sender) {
    let kind = sender.close().err().map(|error| error.kind());
    assert!(matches!(kind, None | Some(ErrorKind::Timeout)), "{kind:?}");
}

fn symbol_for(number: i64) -> String {
    format!("s{}", number * 7 % 101)
}

fn write(sender: &mut Sender, numbers: Range<i64>) -> Result<(), Error> {
    numbers.into_iter().try_for_each(|number| {
        let row = sender.table("numbers").symbol("s", symbol_for(number)).column("n", number);
        row.at(Timestamp::from_micros(number))
    })
}

/// Like [`write`], but as one group, whose odd numbers go to a second table.
fn write_group(sender: &mut Sender, numbers: Range<i64>) -> Result<(), Error> {
    let mut group = sender.group();
    for number in numbers {
        let row = group.table(if number % 2 == 0 { "numbers" } else { "odd" });
        row.symbol("s", symbol_for(number))
            .column("n", number)
            .at(Timestamp::from_micros(number))?;
    }
    group.commit().map(drop)
}

fn sorted(mut numbers: Vec<i64>) -> Vec<i64> {
    numbers.sort_unstable();
    numbers
}

/// Checks that the row has the symbol that it was written with.
fn number_of(row: &Row) -> i64 {
    let Some(&Value::I64(number)) = row.get("n") else { panic!("no number in {row:?}") };
    assert_eq!(row.get("s"), Some(&Value::Symbol(symbol_for(number).into())));
    number
}

fn refuse(receiver: &Receiver, number: i64) {
    let fault = Fault::Refuse(Status::SCHEMA_MISMATCH, format!("never {number}"));
    receiver.always(When::row(move |row| number_of(row) == number), fault);
}

fn segments(slot: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(slot).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> =
        paths.filter(|it| it.extension().is_some_and(|it| it == "seg")).collect();
    paths.sort();
    paths
}

/// Runs the calling test again in a process of its own, where [`as_child`] gives it a sender.
fn child(site: &Site, mut command: Command) -> Command {
    command.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
    command.env("SPOOL_TEST_CONF", site.receiver.conf()).env("SPOOL_TEST_DIR", site.dir.path());
    command
}

fn as_child() -> Option<Builder> {
    let (conf, dir) = (std::env::var("SPOOL_TEST_CONF").ok()?, std::env::var_os("SPOOL_TEST_DIR")?);
    Some(spooling(&conf, dir.as_ref()))
}
