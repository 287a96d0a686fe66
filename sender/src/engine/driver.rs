//! The I/O thread: it runs the session against real links, and posts what comes of it.

use std::cell::Cell;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use super::metrics::Meter;
use super::observers::Reporter;
use super::sql::{Sql, Suspensions};
use crate::config::{Handler, Settings};
use crate::error::{Error, ErrorKind};
use crate::frame::{Bundle, FrameBuilder};
use crate::link::{CloseReason, Connector, Finding, Inquirer, Inquiry, Link, Prober, Reactor};
use crate::queue::{Command, Progress, Queue, Turn};
use crate::session::{Failure, Outbox, Session};
use crate::status::{DeadLetter, Event, EventKind};
use crate::store::{Extent, Stored};
use crate::sync::lock;

pub(super) struct Driver {
    pub settings: Settings,
    pub queue: Arc<Queue>,
    pub reactor: Reactor,
    pub connector: Arc<Connector>,
    pub sql: Arc<Sql>,
    pub reporter: Reporter,
    pub meter: Meter,
    pub mark: u64,
}

impl Driver {
    /// Runs until the sender closes. However it ends, the waiters hear of it.
    pub fn run(self) {
        let queue = self.queue.clone();
        queue.adopt_thread();
        let outcome = match catch_unwind(AssertUnwindSafe(|| self.deliver())) {
            Ok(Ok(())) => Ok(()),
            Ok(Err(cause)) => Err(Error::caused(ErrorKind::Closed, "the I/O thread failed", cause)),
            Err(_) => Err(Error::new(ErrorKind::Closed, "the I/O thread panicked")),
        };
        queue.finish_stopping(outcome);
    }

    fn deliver(self) -> io::Result<()> {
        let Self { settings, queue, mut reactor, connector, sql, reporter, mut meter, mark } = self;
        let dropped_events = reporter.dropped();
        let on_dead_letter = settings.observers.on_dead_letter.clone();
        let tail = Rc::<Cell<u64>>::default();
        let outbox = Box::new(QueueOutbox {
            queue: queue.clone(),
            sql: sql.clone(),
            tail: tail.clone(),
            on_dead_letter,
            reporter,
            builder: FrameBuilder::default(),
        });
        let catalog = connector.limits().catalog.clone();
        let mut session =
            Session::new(&settings, catalog, outbox, mark, fastrand::u64(..), Instant::now());
        let mut suspensions = Suspensions::new(&settings);
        let progress = |session: &Session, suspensions: &Suspensions| -> Progress {
            let mut progress = session.progress();
            progress.stats.events_dropped = dropped_events();
            progress.stats.suspended_tables.clone_from(&suspensions.tables);
            progress
        };
        let mut link: Option<Box<dyn Link>> = None;
        let mut prober = Prober::new(connector.clone(), queue.clone());
        let mut inquirer = Inquirer::new(connector.clone(), queue.clone());
        let mut is_hurried = false;

        loop {
            let Turn { tail: seen, is_closing, is_stopping } = queue.begin_turn(Instant::now());
            tail.set(seen);
            if !is_hurried && is_closing {
                is_hurried = true;
                session.hurry(Instant::now());
            }
            queue.take_command(|command| {
                if command == Command::Discard {
                    session.discard(Instant::now())
                } else {
                    session.resume(Instant::now())
                }
                progress(&session, &suspensions)
            });
            if !is_stopping && let Some(host) = session.poll_connect(Instant::now()) {
                // A connect may take long, and the first comes before anything is published.
                meter.follow(&queue);
                match connector.connect(host, &mut reactor) {
                    Ok(connected) => {
                        session.handle_connected(connected.connection(), Instant::now());
                        link = Some(connected);
                    }
                    Err(_) if queue.is_stopping() => continue,
                    Err(failure) => session.handle_connect_failure(failure, Instant::now()),
                }
            }
            for fault in queue.store.take_faults() {
                session.report(EventKind::SpoolFault, Some(fault));
            }
            if let Some(answer) = prober.take_answer() {
                session.handle_answer(answer, Instant::now());
            }
            for finding in inquirer.take_findings() {
                match finding {
                    Finding::Table(look_up, end) => {
                        session.handle_look_up(look_up, end, Instant::now())
                    }
                    Finding::Backlogs(answer) => {
                        let news = suspensions.handle_answer(answer, &lock(&sql.written));
                        for suspension in news {
                            session.report(EventKind::Suspended, Some(suspension));
                        }
                    }
                }
            }
            let link_deadline = drive(&mut link, &mut session, &mut reactor);
            while !is_stopping && let Some(look_up) = session.poll_look_up(Instant::now()) {
                inquirer.submit(Inquiry::Table(look_up));
            }
            if !is_stopping && let Some(probe) = session.poll_probe(Instant::now()) {
                prober.submit(probe);
            }
            let progress = progress(&session, &suspensions);
            if !is_stopping && suspensions.poll(progress.stats.rows_acked, Instant::now()) {
                inquirer.submit(Inquiry::Backlogs { host: progress.last_host });
            }
            queue.publish(progress);
            meter.follow(&queue);
            if is_stopping {
                if queue.is_on_disk {
                    queue.store.note_unsettled(session.queued().into_iter().collect());
                } else {
                    // A flush that was under way may yet move the tail.
                    queue.record_unsettled(session.unsettled(u64::MAX));
                }
                link.into_iter().for_each(|link| link.close(CloseReason::Stopping, &mut reactor));
                return Ok(());
            }
            // A connect may have swallowed the wake-up that came with the stop.
            if !queue.is_stopping() {
                let deadlines =
                    [link_deadline, session.poll_deadline(Instant::now()), suspensions.deadline()];
                reactor.sleep(deadlines.into_iter().flatten().min(), seen)?;
            }
        }
    }
}

/// Lets the link work, and closes it once the session is done with it. Says when it next needs to.
fn drive(
    slot: &mut Option<Box<dyn Link>>,
    session: &mut Session,
    reactor: &mut Reactor,
) -> Option<Instant> {
    let now = Instant::now();
    let (deadline, reason) = match slot.as_mut()?.drive(session, reactor, now) {
        Ok(deadline) => (deadline, CloseReason::Normal),
        Err(failure) => {
            let is_unreadable = matches!(failure, Failure::Unreadable(_));
            session.handle_failure(failure, Instant::now());
            (Some(now), if is_unreadable { CloseReason::Unreadable } else { CloseReason::Normal })
        }
    };
    if let Some(link) = slot.take_if(|_| !session.is_connected()) {
        link.close(reason, reactor);
    }
    deadline
}

struct QueueOutbox {
    queue: Arc<Queue>,
    sql: Arc<Sql>,
    /// As it was when this turn began. To follow a producer frame by frame would keep taking the lock
    /// that each flush needs.
    tail: Rc<Cell<u64>>,
    on_dead_letter: Option<Handler<DeadLetter>>,
    reporter: Reporter,
    builder: FrameBuilder,
}

impl Outbox for QueueOutbox {
    fn fetch(&mut self, position: u64) -> Result<Option<Stored>, Error> {
        let stored =
            (position < self.tail.get()).then(|| self.queue.store.load(position)).transpose()?;
        if let Some(Stored::Frame(frame)) = &stored {
            self.sql.note(position, frame);
        }
        Ok(stored)
    }

    fn fetch_bundle(&mut self, position: u64) -> Option<Bundle> {
        let positions = position..self.tail.get();
        let members =
            (position + 1 < positions.end).then(|| self.queue.store.load_loose(positions));
        let bundle = self.builder.bundle(members??)?;
        lock(&self.sql.written).note_bundle(position, &bundle);
        Some(bundle)
    }

    fn release(&mut self, mark: u64) {
        self.queue.store.release(mark);
    }

    fn keep(&mut self, position: u64, mut letter: DeadLetter) -> Result<(), Error> {
        // `close` may have returned, and counted these rows as unconfirmed.
        if self.queue.is_stopping() {
            return Err(Error::closed());
        }
        self.queue.store.keep(&letter)?;
        letter.receipts = self.queue.receipts_in(position, &letter.frame);
        let Some(handler) = &self.on_dead_letter else {
            if !self.queue.is_on_disk {
                self.queue.keep_letter(position, letter);
            }
            return Ok(());
        };
        let reason = letter.reason.clone();
        match catch_unwind(AssertUnwindSafe(|| handler(letter))) {
            // Without a disk, the handler was the rows' only way out.
            Err(_) if !self.queue.is_on_disk => Err(Error::new(
                ErrorKind::Refused,
                format_args!("the dead-letter handler panicked on: {reason}"),
            )),
            // A later sender may have the slot by now, so nothing more must be sent.
            _ if self.queue.has_stopped() => Err(Error::closed()),
            _ => Ok(()),
        }
    }

    fn lose(&mut self, rows: Extent, cause: Error) {
        self.queue.record_loss(&rows, cause);
    }

    fn confirm_early(&mut self, rows: Extent) {
        self.queue.record_early(&rows);
    }

    fn discard(&mut self, extent: Extent, rows: u64) {
        self.queue.record_discard(&extent, rows);
    }

    fn report(&mut self, event: Event) {
        // Stopping turns dead letters away, and that halt is no news.
        if event.kind != EventKind::Halted || !self.queue.is_stopping() {
            self.reporter.report(event);
        }
    }
}
