//! `qwp drain`.

use std::fmt::Display;
use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use qwp_sender::spool::Slot;
use qwp_sender::{Builder, Error, ErrorKind, EventKind, InitialConnect, Sender};
use serde_json::json;

use crate::exit::{Exit, Failure, Outcome};
use crate::inspect::open_slot;
use crate::output::{Output, json_path};
use crate::server::Server;
use crate::text::count;

const REDRAW_INTERVAL: Duration = Duration::from_millis(100);
/// How many causes of set-aside rows are shown. `qwp dead list` shows them all.
const MAX_CAUSES: usize = 20;
const BAR: &str = "{wide_bar} {human_pos}/{human_len} rows, {eta} left";

pub fn run(output: Output, path: &Path, server: &Server) -> Outcome {
    let slot = open_slot(path)?;
    let (causes, first_causes) = mpsc::sync_channel(MAX_CAUSES);
    let builder = server.builder()?.on_event(move |event| {
        if event.kind() == EventKind::SetAside {
            let _ = causes.try_send(event.to_string());
        }
    });
    let mut sender = connect(&slot, builder)?;
    let outcome = deliver(&mut sender, server.timeout());
    let stats = sender.stats();
    // Closing repeats what delivery has reported, unless the slot cannot be written.
    let closed = sender.close().err().filter(|error| is_about_the_slot(error) && outcome.is_ok());
    first_causes.try_iter().for_each(|cause| output.note(&cause));

    let object = json!({
        "slot": json_path(slot.path()),
        "rows_delivered": stats.rows_acked,
        "rows_set_aside": stats.rows_set_aside,
        "rows_left": stats.rows_queued,
    });
    let [delivered, aside, left] =
        [stats.rows_acked, stats.rows_set_aside, stats.rows_queued].map(|rows| count(rows, "row"));
    output.print(object, [format!("{delivered} delivered, {aside} set aside, {left} left")]);
    Ok(closed.map_or(outcome, Err)?)
}

fn is_about_the_slot(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Spool | ErrorKind::DiskFull)
}

fn connect(slot: &Slot, builder: Builder) -> Result<Sender, Failure> {
    let failed =
        |why: &dyn Display| Failure::new(Exit::Failed, format!("{}: {why}", slot.path().display()));
    let path = slot.path().canonicalize().map_err(|error| failed(&error))?;
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)) {
        return Err(failed(&"rename it first: a slot's name takes letters, digits, _ and -"));
    }
    #[cfg(unix)]
    if let Ok(owner) = path.metadata().map(|it| std::os::unix::fs::MetadataExt::uid(&it))
        && owner != rustix::process::geteuid().as_raw()
    {
        // The files that draining creates would be private to us, and lock the application out.
        return Err(failed(&format_args!("drain it as its owner: sudo -u '#{owner}' qwp drain")));
    }
    let builder =
        builder.sf_dir(path.parent().unwrap_or(&path)).sender_id(name).drain_orphans(false);
    let builder =
        builder.initial_connect_retry(InitialConnect::Once).close_flush_timeout(Duration::ZERO);
    builder.connect().map_err(|error| match slot.summary() {
        Ok(summary) if summary.in_use && is_about_the_slot(&error) => {
            let why = "is in use by a running sender, which delivers the backlog itself";
            Failure::new(Exit::InUse, format!("{} {why}", slot.path().display()))
        }
        _ => error.into(),
    })
}

/// Waits for the whole backlog, for as long as it shrinks.
fn deliver(sender: &mut Sender, timeout: Duration) -> Result<Exit, Error> {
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
        let outcome = match outcome {
            Err(error) if error.kind() == ErrorKind::Timeout && Instant::now() < deadline => {
                continue;
            }
            Err(error) if error.kind() == ErrorKind::SetAside => Ok(Exit::BadData),
            outcome => outcome.map(|()| Exit::Success),
        };
        bar.finish_and_clear();
        return outcome;
    }
}
