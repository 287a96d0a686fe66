//! `qwp drain`.

use std::path::Path;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use qwp_sender::spool::Slot;
use qwp_sender::{Error, ErrorKind, Sender};
use serde_json::json;

use crate::Outcome;
use crate::args::Server;
use crate::exit::{Exit, Failure};
use crate::inspect::open_slot;
use crate::output::{Output, json_path};
use crate::text::count;

const REDRAW_INTERVAL: Duration = Duration::from_millis(100);
const BAR: &str = "{wide_bar} {human_pos}/{human_len} rows, {eta} left";

pub fn run(output: Output, path: &Path, server: &Server) -> Outcome {
    let slot = open_slot(path)?;
    let mut sender = connect(&slot, server)?;
    let mut set_aside = Vec::new();
    let outcome = deliver(&mut sender, server.timeout(), &mut set_aside);
    let stats = sender.stats();
    // Closing repeats what delivery has reported, unless the slot cannot be written.
    let closed = sender.close().err().filter(|error| is_about_the_slot(error) && outcome.is_ok());
    set_aside.iter().for_each(|error| output.note(&error.to_string()));

    let object = json!({
        "slot": json_path(slot.path()),
        "rows_delivered": stats.rows_acked,
        "rows_set_aside": stats.rows_set_aside,
        "rows_left": stats.rows_queued,
    });
    let [delivered, aside, left] =
        [stats.rows_acked, stats.rows_set_aside, stats.rows_queued].map(|rows| count(rows, "row"));
    output.print(object, [format!("{delivered} delivered, {aside} set aside, {left} left")]);
    closed.map_or(outcome, Err)?;
    Ok(if set_aside.is_empty() { Exit::Success } else { Exit::BadData })
}

fn is_about_the_slot(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Spool | ErrorKind::DiskFull)
}

fn connect(slot: &Slot, server: &Server) -> Result<Sender, Failure> {
    let path = slot.path().canonicalize().map_err(|error| Failure::new(Exit::Failed, error))?;
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let builder = server.builder()?.sf_dir(path.parent().unwrap_or(&path)).sender_id(name);
    builder.connect().map_err(|error| match slot.summary() {
        Ok(summary) if summary.in_use && is_about_the_slot(&error) => {
            let why = "is in use by a running sender, which delivers the backlog itself";
            Failure::new(Exit::InUse, format!("{} {why}", slot.path().display()))
        }
        _ => error.into(),
    })
}

/// Waits for the whole backlog, and notes what is set aside on the way.
fn deliver(
    sender: &mut Sender,
    timeout: Duration,
    set_aside: &mut Vec<Error>,
) -> Result<(), Error> {
    let backlog = sender.flush()?;
    let stats = sender.stats();
    // It draws only on a terminal.
    let bar = ProgressBar::new(stats.rows_queued + stats.rows_acked + stats.rows_set_aside);
    bar.set_style(ProgressStyle::with_template(BAR).unwrap_or(ProgressStyle::default_bar()));
    let mut deadline = Instant::now() + timeout;
    loop {
        let outcome = sender.wait(backlog, REDRAW_INTERVAL);
        let stats = sender.stats();
        if stats.rows_acked + stats.rows_set_aside > bar.position() {
            deadline = Instant::now() + timeout;
        }
        bar.set_position(stats.rows_acked + stats.rows_set_aside);
        match outcome {
            Err(error) if error.kind() == ErrorKind::SetAside => set_aside.push(error),
            Err(error) if error.kind() == ErrorKind::Timeout && Instant::now() < deadline => {}
            outcome => {
                bar.finish_and_clear();
                return outcome;
            }
        }
    }
}
