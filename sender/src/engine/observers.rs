//! Carries events to the log and to the user's handler, neither of which may hold up delivery.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::config::{Handler, Observers};
use crate::status::{Event, EventKind};
use crate::sync::lock;

/// Each kind of event is logged at most this often.
const LOG_INTERVAL: Duration = Duration::from_secs(1);
/// How long a closing sender gives its handler for the last events.
const HANDLER_GRACE: Duration = Duration::from_millis(200);

pub(super) struct Reporter {
    name: Option<String>,
    /// For each kind, when it was last logged and how many have been skipped since.
    logged: HashMap<EventKind, (Instant, u64)>,
    inbox: Option<Arc<Inbox>>,
}

/// Events on their way to the handler's thread.
struct Inbox {
    mail: Mutex<Mail>,
    changed: Condvar,
    /// For errors, and for news of connections.
    capacities: [usize; 2],
}

#[derive(Default)]
struct Mail {
    events: VecDeque<Event>,
    counts: [usize; 2],
    dropped: u64,
    is_closed: bool,
    is_done: bool,
}

fn class(event: &Event) -> usize {
    matches!(event.kind, EventKind::Connected | EventKind::ConnectFailed | EventKind::Disconnected)
        .into()
}

impl Reporter {
    /// Starts the handler's thread, if there is a handler.
    pub fn start(observers: &Observers) -> io::Result<Self> {
        let mut reporter =
            Self { name: observers.name.clone(), logged: HashMap::new(), inbox: None };
        if let Some(handler) = observers.on_event.clone() {
            let capacities = [observers.error_inbox_capacity, observers.connection_inbox_capacity];
            let inbox =
                Arc::new(Inbox { mail: Mutex::default(), changed: Condvar::new(), capacities });
            let theirs = inbox.clone();
            std::thread::Builder::new()
                .name("qwp-events".into())
                .spawn(move || theirs.dispatch(handler))?;
            reporter.inbox = Some(inbox);
        }
        Ok(reporter)
    }

    /// Reads how many events the handler has missed.
    pub fn dropped(&self) -> impl Fn() -> u64 + use<> {
        let inbox = self.inbox.clone();
        move || inbox.as_ref().map_or(0, |inbox| lock(&inbox.mail).dropped)
    }

    pub fn report(&mut self, event: Event) {
        self.log(&event);
        if let Some(inbox) = &self.inbox {
            inbox.post(event);
        }
    }

    fn log(&mut self, event: &Event) {
        let now = Instant::now();
        let skipped = match self.logged.get_mut(&event.kind) {
            Some((last, skipped)) if now < *last + LOG_INTERVAL => return *skipped += 1,
            _ => self.logged.insert(event.kind, (now, 0)).map_or(0, |(_, skipped)| skipped),
        };
        let sender = self.name.as_deref();
        match event.kind {
            EventKind::Connected => tracing::info!(sender, skipped, "{event}"),
            EventKind::Halted | EventKind::Stalled | EventKind::SetAside | EventKind::Suspended => {
                tracing::error!(sender, skipped, "{event}")
            }
            _ => tracing::warn!(sender, skipped, "{event}"),
        }
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        if let Some(inbox) = &self.inbox {
            let mut mail = lock(&inbox.mail);
            mail.is_closed = true;
            inbox.changed.notify_all();
            drop(inbox.changed.wait_timeout_while(mail, HANDLER_GRACE, |mail| !mail.is_done));
        }
    }
}

impl Inbox {
    /// Adds an event, in place of the oldest of its class if that is full.
    fn post(&self, event: Event) {
        let (mut mail, its_class) = (lock(&self.mail), class(&event));
        if mail.counts[its_class] < self.capacities[its_class] {
            mail.counts[its_class] += 1;
        } else if let Some(oldest) = mail.events.iter().position(|other| class(other) == its_class)
        {
            mail.events.remove(oldest);
            mail.dropped += 1;
        }
        mail.events.push_back(event);
        self.changed.notify_all();
    }

    fn dispatch(&self, handler: Handler<Event>) {
        while let Some(event) = self.next() {
            // The panic hook has already reported it, and the next event may fare better.
            let _ = catch_unwind(AssertUnwindSafe(|| handler(event)));
        }
        drop(handler);
        lock(&self.mail).is_done = true;
        self.changed.notify_all();
    }

    fn next(&self) -> Option<Event> {
        let waited = self
            .changed
            .wait_while(lock(&self.mail), |mail| mail.events.is_empty() && !mail.is_closed);
        let mut mail = waited.unwrap_or_else(PoisonError::into_inner);
        let event = mail.events.pop_front()?;
        mail.counts[class(&event)] -= 1;
        Some(event)
    }
}
