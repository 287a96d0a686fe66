//! What the tests in `tests/` share. It also has rustdoc check the code in the manual.

pub mod fits;

use std::fmt::Debug;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use qwp_sender::{Builder, DeadLetter, Error, Sender};
use tracing::field::Field;
use tracing::{Event, Level, Metadata, Subscriber, span};

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Flushes, and waits for the server.
pub fn settle(sender: &mut Sender) -> Result<(), Error> {
    let receipt = sender.flush()?;
    sender.wait(receipt, PATIENCE)
}

/// Connects a sender, and gives the channel that its dead letters go to.
#[track_caller]
pub fn with_letters(builder: Builder) -> (Sender, mpsc::Receiver<DeadLetter>) {
    let (post, letters) = mpsc::channel();
    (builder.on_dead_letter(move |letter| drop(post.send(letter))).connect().unwrap(), letters)
}

/// A program as it is written for questdb-rs: 3,000 rows to three tables, of which one row of the
/// second does not fit a `SHORT`. Returns the errors that it prints.
pub fn ported_program(conf: &str, tables: [&str; 3]) -> Vec<String> {
    let (mut sender, mut printed) = (Sender::connect(conf).unwrap(), Vec::new());
    for n in 0..3000_i64 {
        let value = if n == 301 { 1 << 20 } else { n };
        let row = sender.table(tables[n as usize % 3]).column("n", value);
        let kept = row.at(qwp_sender::Timestamp::from_micros(n));
        printed.extend(kept.err().map(|error| error.to_string()));
        if n % 10 == 9 {
            printed.extend(sender.flush().err().map(|error| error.to_string()));
            // A real program has other work to do, during which a refusal comes back.
            eventually(|| sender.stats().rows_queued == 0);
        }
    }
    printed
}

/// Waits for a state that sends no event, such as a change to the file system.
#[track_caller]
pub fn eventually(mut is_reached: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !is_reached() {
        assert!(Instant::now() < deadline, "the state was never reached");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// The warnings that `work` logs on this thread, joined.
pub fn warnings(work: impl FnOnce()) -> String {
    let (log, warnings) = mpsc::channel();
    tracing::subscriber::with_default(Warnings(log), work);
    warnings.try_iter().collect()
}

struct Warnings(mpsc::Sender<String>);

impl Subscriber for Warnings {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() == Level::WARN
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut |_: &Field, value: &dyn Debug| _ = self.0.send(format!("{value:?}")));
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[cfg(doctest)]
        #[doc = include_str!(concat!("../../", $path))]
        mod $name {}
    )*};
}

pages! {
    readme: "README.md",
    configuration: "docs/configuration.md",
    guide: "docs/guide.md",
    tables: "docs/tables.md",
    testing: "docs/testing.md",
}
