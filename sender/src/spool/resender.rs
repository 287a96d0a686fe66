//! Offers dead letters to a server again.

use std::fmt;
use std::time::Duration;

use super::keys::{KeyCheck, superseded};
use super::retry::{Retried, Retry};
use super::slot::Slot;
use crate::config::{Builder, ErrorPolicy, InitialConnect, Policies, Settings, Transport};
use crate::engine::Engine;
use crate::error::{Error, ErrorKind};
use crate::frame::GroupId;
use crate::status::DeadLetter;
use crate::store::disk::letters::Letter;

/// Sends dead letters again, once the cause of their refusal is mended.
///
/// It does not open the slot as a sender does, so it can run beside the sender whose letters these
/// are, with the same configuration.
///
/// ```no_run
/// use qwp_sender::spool::{Resender, Slot};
///
/// let slot = Slot::open("/var/spool/feed/default")?;
/// let resender = Resender::new(&qwp_sender::Builder::from_env()?)?;
/// let letters = slot.dead_letters()?.flatten().filter(|it| it.contents.has_table("trades"));
/// resender.retry(&slot, letters, std::time::Duration::from_secs(30), |it| {
///     println!("letter {}: {} of {} rows are kept", it.id, it.rows_kept, it.rows);
/// })?;
/// # Ok::<(), qwp_sender::Error>(())
/// ```
pub struct Resender {
    settings: Settings,
    engine: Option<Engine>,
    /// `None` if rows may overwrite those with the same keys.
    keys: Option<KeyCheck>,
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
        settings.link.initial_connect = InitialConnect::Once;
        Ok(Self { settings, engine: None, keys: Some(KeyCheck::default()) })
    }

    /// Also sends rows whose `DEDUP` keys their table has by now, and so replaces what may be newer.
    /// Otherwise those are left out, with the rest of their groups, and their letters are kept.
    #[must_use]
    pub fn overwrite(self) -> Self {
        Self { keys: None, ..self }
    }

    /// Sends `letters` of `slot` in bulk, and takes each row out of the slot once the server has
    /// confirmed it. What is refused again stays, under its letter's id, and is no error. A group,
    /// and a letter of a transaction, is delivered whole or stays whole.
    ///
    /// `report` hears of each letter once the slot shows its outcome. This fails if no row is
    /// settled for `timeout`. After an error or a crash no row is lost, but up to 1,000 letters may
    /// be both delivered and still in the slot.
    pub fn retry(
        &self,
        slot: &Slot,
        letters: impl IntoIterator<Item = Letter>,
        timeout: Duration,
        mut report: impl FnMut(Retried),
    ) -> Result<(), Error> {
        let keys = self.keys.as_ref().map(|_| KeyCheck::default());
        Retry::new(&slot.dir, self.settings.clone(), keys, timeout)
            .run(letters.into_iter(), &mut report)
    }

    /// Sends the letter's rows as one transaction, and waits for the server to confirm them.
    ///
    /// [`ErrorKind::Refused`] means that they were refused again, or would
    /// [overwrite](Self::overwrite) a row. After any error they are not
    /// sent on, and the next letter gets a new connection.
    pub fn send(&mut self, letter: &DeadLetter, timeout: Duration) -> Result<(), Error> {
        let engine = self.engine.take().map_or_else(|| self.start_for_transactions(), Ok)?;
        engine.await_connection()?;
        if let Some(keys) = &mut self.keys {
            let frame = letter.frame.all_in_groups(&mut GroupId::default());
            if !keys.groups_to_keep([&frame], &engine, timeout)?.is_empty() {
                return Err(superseded());
            }
        }
        let receipt = engine.queue.push_frames(vec![letter.frame.clone()])?;
        // The advice is for a caller who holds the sender.
        engine.queue.wait(receipt, timeout).map_err(|error| error.advising(None))?;
        self.engine = Some(engine);
        Ok(())
    }

    fn start_for_transactions(&self) -> Result<Engine, Error> {
        let mut settings = self.settings.clone();
        settings.queue.transaction = true;
        // The letter is the caller's already, so a refusal is to halt and not make another.
        let Policies { schema, parse, security, internal, write } = &mut settings.retry.policies;
        let (of_data, others) = ([schema, parse], [security, internal, write]);
        let of_data = of_data
            .into_iter()
            .filter(|policy| matches!(policy, ErrorPolicy::Auto | ErrorPolicy::DeadLetter));
        for policy in
            of_data.chain(others.into_iter().filter(|policy| **policy == ErrorPolicy::DeadLetter))
        {
            *policy = ErrorPolicy::Terminal;
        }
        Engine::start(settings)
    }
}

impl fmt::Debug for Resender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resender").field("hosts", &self.settings.hosts).finish_non_exhaustive()
    }
}
