//! `qwp listen`.

use std::net::Ipv4Addr;
use std::time::Duration;

use qwp_testkit::Receiver;
use serde_json::json;

use crate::args::{Listen, Scheme};
use crate::exit::{Exit, Failure, Outcome};
use crate::output::Output;

/// How often violations of the protocol are printed. Rows are printed as they arrive.
const REPORT_INTERVAL: Duration = Duration::from_millis(200);

pub fn run(output: Output, options: &Listen) -> Outcome {
    let (scheme, port) = match options.scheme {
        Scheme::Ws => (qwp_testkit::Scheme::Ws, 9000),
        Scheme::Udp => (qwp_testkit::Scheme::Udp, 9007),
        Scheme::Http => (qwp_testkit::Scheme::Http, 9000),
    };
    let addr = options.bind.unwrap_or((Ipv4Addr::LOCALHOST, port).into());
    let builder = Receiver::builder(scheme).bind(addr);
    let receiver =
        builder.on_row(move |row| output.row(json!({}), &row)).start().map_err(|error| {
            Failure::new(Exit::Failed, format!("cannot listen on {addr}: {error}; try --bind"))
        })?;
    output.note(&format!("listening on {}", receiver.conf()));

    let mut reported = 0;
    loop {
        std::thread::sleep(REPORT_INTERVAL);
        let is_done = options.rows.is_some_and(|rows| receiver.row_count() >= rows)
            && receiver.wait_for_closes(0).len() >= receiver.connections();
        for violation in &receiver.violations()[reported..] {
            output.note(&format!("refused: {violation}"));
            reported += 1;
        }
        if is_done {
            return Ok(if reported == 0 { Exit::Success } else { Exit::BadData });
        }
    }
}
