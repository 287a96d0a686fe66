//! The settings that are one of a few words.

/// What `connect` does when no host answers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum InitialConnect {
    /// Try each host once, then fail (`off`).
    Once,
    /// Block and retry, up to `reconnect_max_duration_millis` (`on`).
    Retry,
    /// Return at once and connect in the background (`async`).
    Background,
}

/// What to do when the server refuses a frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum ErrorPolicy {
    /// Decide by the class of the failure.
    #[default]
    Auto,
    /// Halt, with the rows kept.
    Terminal,
    /// Reconnect and send the frame again.
    Retriable,
    /// Send the frame again, to the next host.
    RetriableOther,
    /// Find the guilty rows and set them aside.
    DeadLetter,
}

/// Where the server must have a row before it counts as confirmed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum DurableAck {
    /// In its write-ahead log, which may not be synced yet (`off`).
    #[default]
    Off,
    /// On its own disk (`local`).
    Local,
    /// In the object store (`replicated` or `on`).
    Replicated,
    /// In the object store, and the server must offer both tiers (`local,replicated`).
    LocalAndReplicated,
}

/// As `on` and `off` in a connect string.
impl From<bool> for DurableAck {
    fn from(is_on: bool) -> Self {
        if is_on { Self::Replicated } else { Self::Off }
    }
}

/// When the spool is synced to disk. Rows outlive the process under all three.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Durability {
    /// When the operating system chooses.
    Memory,
    /// Every `sf_sync_interval_millis`.
    Periodic,
    /// Before `flush` returns, so that its rows survive a power loss.
    Flush,
}

/// Whether the sender looks up its tables, so that each value is stored as it was given or refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum SchemaMode {
    /// It does. If a look-up fails or is slow, rows go to the server unchecked.
    #[default]
    Auto,
    /// It does, and rows stay queued until their table is known.
    Strict,
    /// It asks nothing, and the server converts values by its own rules.
    Off,
}
