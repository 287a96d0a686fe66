//! Offers dead letters to a server again.

use std::fmt;
use std::time::Duration;

use crate::config::{Builder, ErrorPolicy, InitialConnect, Settings, Transport};
use crate::engine::Engine;
use crate::error::{Error, ErrorKind};
use crate::queue::{Intent, Push};
use crate::status::DeadLetter;

/// Sends dead letters again, once the cause of their refusal is mended.
///
/// It uses no spool and sets nothing aside, so it can run beside the sender whose letters these
/// are, with the same configuration.
///
/// ```no_run
/// use qwp_sender::spool::{Resender, Slot};
///
/// let slot = Slot::open("/var/spool/feed/default")?;
/// let mut resender = Resender::new(&qwp_sender::Builder::from_env()?)?;
/// for letter in slot.dead_letters()? {
///     let letter = letter?;
///     resender.send(&letter.contents, std::time::Duration::from_secs(30))?;
///     slot.delete_dead_letters([letter.id])?;
/// }
/// # Ok::<(), qwp_sender::Error>(())
/// ```
pub struct Resender {
    settings: Settings,
    engine: Option<Engine>,
}

impl Resender {
    /// Checks the configuration, which must not be for UDP. It connects with the first letter,
    /// and tries each host once.
    pub fn new(builder: &Builder) -> Result<Self, Error> {
        let mut settings = builder.settings()?;
        if settings.transport == Transport::Udp {
            let why = "`udp::` cannot confirm that a dead letter has arrived";
            return Err(Error::new(ErrorKind::Config, why));
        }
        (settings.spool, settings.observers.on_dead_letter) = (None, None);
        settings.queue.transaction = true;
        settings.link.initial_connect = InitialConnect::Once;
        let it = &mut settings.retry.policies;
        let policies =
            [&mut it.schema, &mut it.parse, &mut it.security, &mut it.internal, &mut it.write];
        for policy in policies.into_iter().filter(|policy| **policy == ErrorPolicy::DeadLetter) {
            *policy = ErrorPolicy::Terminal;
        }
        Ok(Self { settings, engine: None })
    }

    /// Sends the letter's rows as one transaction, and waits for the server to confirm them.
    ///
    /// [`ErrorKind::Refused`] means that they were refused again. After any error they are not
    /// sent on, and the next letter gets a new connection.
    pub fn send(&mut self, letter: &DeadLetter, timeout: Duration) -> Result<(), Error> {
        let engine = self.engine.take().map_or_else(|| Engine::start(self.settings.clone()), Ok)?;
        engine.await_connection()?;
        let receipt =
            engine.queue.push(&mut Push::of(&mut [letter.frame.clone()], Intent::Commit))?;
        // The advice is for a caller who holds the sender.
        engine.wait(receipt, timeout).map_err(|error| error.advising(None))?;
        self.engine = Some(engine);
        Ok(())
    }
}

impl fmt::Debug for Resender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resender").field("hosts", &self.settings.hosts).finish_non_exhaustive()
    }
}
