//! What the examples share: somewhere to send their rows.

use std::io;

use qwp_testkit::{Receiver, Scheme};

/// The server that `QDB_CLIENT_CONF` names or, without that variable, a receiver in this process.
#[derive(Debug)]
pub struct Target {
    /// The connect string.
    pub conf: String,
    /// The receiver, if there is one. It counts rows and does not keep them.
    pub embedded: Option<Receiver>,
}

impl Target {
    /// Reads the variable, or else starts a receiver that speaks `scheme`.
    pub fn from_env_or(scheme: Scheme) -> io::Result<Self> {
        match std::env::var("QDB_CLIENT_CONF") {
            Ok(conf) => Ok(Self { conf, embedded: None }),
            Err(std::env::VarError::NotUnicode(_)) => {
                Err(io::Error::other("QDB_CLIENT_CONF is not UTF-8"))
            }
            Err(std::env::VarError::NotPresent) => {
                let receiver = Receiver::builder(scheme).on_row(drop).start()?;
                Ok(Self { conf: receiver.conf(), embedded: Some(receiver) })
            }
        }
    }
}
