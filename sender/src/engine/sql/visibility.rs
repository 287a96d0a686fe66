//! Waits until queries see a receipt's rows. However many callers wait, one thread asks for all.

use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, Thread};

use super::{FIRST_PAUSE, LONGEST_PAUSE, Sql, Targets, not_applied};
use crate::error::{Error, ErrorKind};
use crate::link::{Backlog, SqlLink};
use crate::session::SqlFailure;
use crate::status::Receipt;
use crate::sync::{Promise, lock};

#[derive(Default)]
pub(super) struct Watcher {
    /// The waits that its thread has yet to take on.
    new: Vec<Weak<Sighting>>,
    thread: Option<Thread>,
}

/// One caller's wait. Dropping it cancels that.
pub(crate) struct Sighting {
    receipt: Receipt,
    answer: Promise<Result<(), Error>>,
    /// What has held it up last.
    delay: Mutex<Option<Error>>,
}

/// A wait, with its targets once the server has been asked.
type Watched = (Weak<Sighting>, Option<Targets>);

impl Sighting {
    pub async fn seen(&self) -> Result<(), Error> {
        self.answer.value().await
    }

    pub fn timed_out(&self) -> Error {
        let no_answer =
            || Error::new(ErrorKind::Timeout, "timed out asking whether the rows can be seen");
        lock(&self.delay).clone().unwrap_or_else(no_answer)
    }
}

impl Sql {
    /// Starts to wait for the rows of `receipt`, which the server must have confirmed.
    pub fn sight(self: &Arc<Self>, receipt: Receipt) -> Result<Arc<Sighting>, Error> {
        self.check_usable()?;
        let sighting =
            Arc::new(Sighting { receipt, answer: Promise::new(), delay: Mutex::default() });
        let mut watcher = lock(&self.watcher);
        match &watcher.thread {
            Some(thread) => thread.unpark(),
            None => watcher.thread = Some(self.spawn(Self::watch)?),
        }
        watcher.new.push(Arc::downgrade(&sighting));
        Ok(sighting)
    }

    fn watch(&self, mut link: SqlLink) {
        let (mut waits, mut pause) = (Vec::<Watched>::new(), FIRST_PAUSE);
        loop {
            // A wait is taken on before the question, whose answer then covers its rows.
            let mut watcher = lock(&self.watcher);
            pause = if watcher.new.is_empty() { LONGEST_PAUSE.min(2 * pause) } else { FIRST_PAUSE };
            waits.extend(watcher.new.drain(..).map(|sighting| (sighting, None)));
            waits.retain(|(sighting, _)| sighting.strong_count() > 0);
            if waits.is_empty() {
                watcher.thread = None;
                return;
            }
            drop(watcher);

            let backlogs = link.to(self.queue.last_host()).backlogs();
            if let Err(SqlFailure::Blocked(_, retry_after)) = backlogs {
                pause = retry_after.max(LONGEST_PAUSE);
            }
            let backlogs = backlogs.map_err(SqlFailure::into_error);
            waits.retain_mut(|(sighting, targets)| {
                let Some(sighting) = sighting.upgrade() else { return false };
                match self.judge(sighting.receipt, targets, &backlogs) {
                    Err(delay) if delay.kind() == ErrorKind::Timeout => {
                        *lock(&sighting.delay) = Some(delay)
                    }
                    answer => {
                        sighting.answer.fulfil(answer);
                        return false;
                    }
                }
                true
            });
            if !waits.is_empty() {
                thread::park_timeout(pause);
            }
        }
    }

    /// What a wait would say if its time ran out now. It goes on after an [`ErrorKind::Timeout`].
    fn judge(
        &self,
        receipt: Receipt,
        targets: &mut Option<Targets>,
        backlogs: &Result<Vec<Backlog>, Error>,
    ) -> Result<(), Error> {
        let backlogs = backlogs.as_ref().map_err(|error| {
            let (kind, lead) = match error.kind() {
                ErrorKind::Connection => (ErrorKind::Timeout, "timed out asking"),
                kind => (kind, "cannot ask"),
            };
            error
                .clone()
                .restated(kind, |cause| format!("{lead} whether the rows can be seen: {cause}"))
        })?;
        let mut written = lock(&self.written);
        let is_owed = |backlog: &&Backlog| {
            written.has_rows_in(receipt, &backlog.table)
                && !(backlog.suspension.is_some() && written.was_told(receipt, &backlog.table))
        };
        let targets = targets.get_or_insert_with(|| Targets::of(backlogs.iter().filter(is_owed)));
        match targets.first_behind(backlogs) {
            Some(Backlog { table, suspension: Some(suspension), .. }) => {
                written.note_told(receipt, table);
                Err(suspension.clone())
            }
            Some(behind) => Err(not_applied(&behind.table)),
            None => {
                written.note_seen(receipt, backlogs);
                Ok(())
            }
        }
    }
}
