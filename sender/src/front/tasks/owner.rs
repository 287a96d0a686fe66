//! The start and the end of an async sender, both of which block and so happen off the workers.

use std::sync::Arc;

use tokio::runtime::Handle;

use super::core::{Core, off_thread};
use crate::config::Settings;
use crate::engine::Ending;
use crate::error::{Error, ErrorKind};

/// Holds the core for all clones, and ends it when the last one goes.
pub(super) struct Owner {
    pub core: Arc<Core>,
    is_connected: bool,
}

/// Ends the core when it is dropped. A runtime that shuts down drops the blocking work that it has
/// not begun, so the work must be the dropping.
struct Remains {
    core: Arc<Core>,
    /// `None` for a sender that never reached its caller, which has nothing to deliver.
    ending: Option<Ending>,
}

impl Owner {
    pub async fn connect(settings: Settings) -> Result<Self, Error> {
        let runtime = Handle::try_current()
            .map_err(|cause| Error::caused(ErrorKind::Config, "AsyncSender needs tokio", cause))?;
        let theirs = runtime.clone();
        let start = move || {
            Core::start(settings, theirs)
                .map(|core| Self { core: core.into(), is_connected: false })
        };
        let mut owner = off_thread(&runtime, start).await??;
        owner.core.first_connection().await?;
        owner.is_connected = true;
        Ok(owner)
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let remains =
            Remains { core: self.core.clone(), ending: self.is_connected.then(Ending::dropped) };
        if let Ok(runtime) = Handle::try_current() {
            drop(runtime.spawn_blocking(move || drop(remains)));
        }
    }
}

impl Drop for Remains {
    fn drop(&mut self) {
        match self.ending {
            // It logs what it would have returned.
            Some(ending) => drop(self.core.end(ending)),
            None => self.core.engine.stop(),
        }
    }
}
