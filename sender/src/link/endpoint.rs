//! Where a connection's requests go, and what earlier connections have learnt of that host.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use secrecy::SecretString;

use crate::config::Host;
use crate::sync::lock;

pub(super) struct Endpoint {
    pub host: Host,
    pub base_path: String,
    pub authorization: Option<SecretString>,
    pub memory: Arc<Mutex<HostMemory>>,
}

#[derive(Debug, Default)]
pub(super) struct HostMemory {
    /// Whether the next connection is to ask for no settings. That would use up what a rate limit
    /// allows, or a connection that the host closes after one request.
    pub skips_settings: bool,
    /// `http.context.web.console` moves a server's settings under a path, but not its writes.
    pub writes_at_root: bool,
    pub ilp_version: Option<IlpVersion>,
    /// Whether it has taken rows in a version that was a guess.
    pub has_taken_guess: bool,
    pub renewal: Option<Renewal>,
    /// Where the last connection to it, or to its proxy, went.
    pub address: Option<SocketAddr>,
    /// When a refusal was last tried again on a new connection.
    pub doubted_at: Option<Instant>,
}

/// What the next connection takes over from one that works, and is only too old. That happens
/// several times a second, so it asks neither for a token, nor for settings, nor for an address.
#[derive(Debug)]
pub(super) struct Renewal {
    pub authorization: Option<SecretString>,
    pub version: IlpVersion,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum IlpVersion {
    /// The host has offered it, or the user has set it.
    Known(u8),
    /// Each row goes in the oldest version that carries it, for the server to judge.
    Guess,
}

impl Endpoint {
    pub fn memory(&self) -> MutexGuard<'_, HostMemory> {
        lock(&self.memory)
    }

    pub fn settings_target(&self) -> String {
        format!("{}/settings", self.base_path)
    }

    pub fn write_target(&self, path: &str) -> String {
        if self.memory().writes_at_root { path.into() } else { format!("{}{path}", self.base_path) }
    }

    /// QuestDB itself has not found the target of a write. Says whether there is another to try.
    pub fn try_root(&self) -> bool {
        !self.base_path.is_empty() && !std::mem::replace(&mut self.memory().writes_at_root, true)
    }
}
