//! What the tests in `tests/` share. It also has rustdoc check the code in the manual.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use qwp_sender::{Builder, DeadLetter, Error, Sender};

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

/// Waits for a state that sends no event, such as a change to the file system.
#[track_caller]
pub fn eventually(mut is_reached: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !is_reached() {
        assert!(Instant::now() < deadline, "the state was never reached");
        std::thread::sleep(Duration::from_millis(1));
    }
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
    delivery: "docs/delivery.md",
    guide: "docs/guide.md",
    testing: "docs/testing.md",
}
