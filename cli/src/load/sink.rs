//! Takes a file's rows to the server, only so far ahead of its answers that memory stays flat.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use qwp_sender::{DeadLetter, Error, ErrorKind, InitialConnect, Receipt, SchemaMode, Sender};

use super::options::Options;
use super::plan::Plan;
use super::report::{Place, Report};
use crate::exit::Failure;
use crate::output::flat_object;

/// The input is acknowledged in stretches of this many bytes.
const STRETCH: usize = 2 << 20;
/// With this many on their way, the server always has the next one.
const AHEAD: usize = 6;
/// How often a wait looks whether any rows have moved.
const LOOK: Duration = Duration::from_millis(100);

pub struct Sink<'a> {
    pub sender: Sender,
    pub report: &'a mut Report,
    letters: Receiver<DeadLetter>,
    /// The field for the time of a row that the server refuses.
    time: String,
    stretches: VecDeque<Receipt>,
    /// The bytes of input since the last of those.
    open: usize,
    timeout: Duration,
}

impl<'a> Sink<'a> {
    pub fn connect(
        options: &Options,
        plan: &Plan,
        report: &'a mut Report,
    ) -> Result<Self, Failure> {
        let (post, letters) = mpsc::channel();
        let builder = builder(options)?.on_dead_letter(move |letter| drop(post.send(letter)));
        let sender =
            plan.table.iter().cloned().fold(builder, qwp_sender::Builder::table).connect()?;
        let time = plan.columns.iter().flatten().find(|column| column.is_time);
        let time = time.map(|column| column.name.clone()).unwrap_or_default();
        let timeout = options.server.timeout();
        Ok(Self { sender, report, letters, time, stretches: VecDeque::new(), open: 0, timeout })
    }

    /// Notes that `bytes` of the input are done with.
    #[inline]
    pub fn advance(&mut self, bytes: usize) -> Result<(), Failure> {
        self.open += bytes;
        if self.open >= STRETCH { self.end_stretch() } else { Ok(()) }
    }

    /// Sends what there is, since no more input may come for long.
    pub fn pause(&mut self) -> Result<(), Failure> {
        self.sender.flush()?;
        self.take_letters()?;
        self.report.show(0);
        self.report.flush()
    }

    /// Waits until the rows are visible, if they have all been `written`, and counts those stored.
    pub fn finish(mut self, written: Result<(), Failure>) -> Result<(), Failure> {
        let delivered = match &written {
            Err(failure) if failure.exit == crate::exit::Exit::Undelivered => Ok(()),
            _ => self.deliver(),
        };
        self.report.stored += self.sender.stats().rows_acked;
        let Self { sender, report, letters, time, .. } = self;
        // Closing repeats what delivery has reported, and lets the handler end.
        let _ = sender.close();
        written.and(delivered).and(report_letters(&letters, &time, report))
    }

    #[cold]
    fn end_stretch(&mut self) -> Result<(), Failure> {
        self.stretches.push_back(self.sender.flush()?);
        if self.stretches.len() > AHEAD
            && let Some(oldest) = self.stretches.pop_front()
        {
            self.wait(oldest)?;
        }
        self.report.show(std::mem::take(&mut self.open));
        self.take_letters()
    }

    fn deliver(&mut self) -> Result<(), Failure> {
        let last = self.sender.flush()?;
        self.wait(last)?;
        match self.sender.handle().wait_visible(last, self.timeout) {
            Err(error) if error.kind() == ErrorKind::SetAside => Ok(()),
            seen => Ok(seen?),
        }
    }

    /// Waits for as long as rows move.
    fn wait(&mut self, receipt: Receipt) -> Result<(), Failure> {
        let (mut settled, mut deadline) = (0, Instant::now() + self.timeout);
        loop {
            let outcome = self.sender.wait(receipt, LOOK);
            let stats = self.sender.stats();
            if stats.rows_acked + stats.rows_set_aside > settled {
                settled = stats.rows_acked + stats.rows_set_aside;
                deadline = Instant::now() + self.timeout;
            }
            self.take_letters()?;
            match outcome {
                Err(error) if error.kind() == ErrorKind::Timeout && Instant::now() < deadline => {}
                Err(error) if error.kind() == ErrorKind::SetAside => return Ok(()),
                outcome => return Ok(outcome?),
            }
        }
    }

    fn take_letters(&mut self) -> Result<(), Failure> {
        report_letters(&self.letters, &self.time, self.report)
    }
}

/// Whatever the connect string says, rows are checked against their table, and each is on its own.
pub fn builder(options: &Options) -> Result<qwp_sender::Builder, Error> {
    let builder = options.server.builder()?.initial_connect_retry(InitialConnect::Once);
    Ok(builder
        .schema_mode(SchemaMode::Strict)
        .transaction(false)
        .close_flush_timeout(Duration::ZERO))
}

/// Whether `error` costs only the rows that were being written.
pub fn is_about_the_rows(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::InvalidRow | ErrorKind::RowTooLarge | ErrorKind::BufferFull)
}

fn report_letters(
    letters: &Receiver<DeadLetter>,
    time: &str,
    report: &mut Report,
) -> Result<(), Failure> {
    for letter in letters.try_iter() {
        for row in letter.rows() {
            let row = flat_object(&row, time);
            report.refuse(Place::Unknown, &format!("the row {row}: {}", letter.reason()));
            report.keep(b"", format!("{row}\n").as_bytes())?;
        }
    }
    Ok(())
}
