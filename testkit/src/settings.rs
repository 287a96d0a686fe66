//! A receiver's settings.

use qwp_protocol::Tier;
use qwp_protocol::limits::MAX_MESSAGE_LEN;

/// What a receiver speaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scheme {
    /// QWP over WebSocket.
    Ws,
    /// QWP over UDP.
    Udp,
    /// ILP over HTTP, as a server before QuestDB 10.
    Http,
}

/// Each connection keeps a copy of these from when it began.
#[derive(Clone)]
pub(crate) struct Settings {
    pub scheme: Scheme,
    pub max_message_len: usize,
    /// `None` is the default cap, which is then not advertised.
    pub max_uncommitted_rows: Option<usize>,
    /// The `Authorization` header to demand.
    pub authorization: Option<String>,
    /// The tiers of durable acks that it offers.
    pub durable_acks: &'static [Tier],
    pub ilp_versions: Vec<u8>,
    pub release: String,
    pub release_type: &'static str,
}

impl Settings {
    pub fn set_max_message_len(&mut self, len: usize) {
        self.max_message_len =
            if self.scheme == Scheme::Ws { len.min(MAX_MESSAGE_LEN) } else { len };
    }

    pub fn set_bearer_token(&mut self, token: &str) {
        self.authorization = Some(format!("Bearer {token}"));
    }
}
