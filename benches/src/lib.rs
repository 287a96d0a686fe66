//! What the benchmarks share: rows to send, a sink to send them to, and a stopwatch.
//!
//! | `cargo bench -p qwp-benches --bench` | Measures |
//! |---|---|
//! | `compare` | this client beside questdb-rs, to the last ack |
//! | `dirty` | what rows that the server refuses cost the others |
//! | `memory` | resident memory: in steady flow, in an outage, and with `-- soak` over time |
//! | `pieces` | the hot pieces alone, with Criterion |

mod child;
pub mod proxy;
pub mod sink;
mod stopwatch;
pub mod workload;

pub use child::Child;
pub use stopwatch::{Stopwatch, Timing};

/// How long a benchmark waits for an ack before it gives up.
pub const PATIENCE: std::time::Duration = std::time::Duration::from_secs(120);

/// Flushes, and waits for the ack.
pub fn deliver(sender: &mut qwp_sender::Sender) -> Result<(), qwp_sender::Error> {
    let receipt = sender.flush()?;
    sender.wait(receipt, PATIENCE)
}

/// Ends a debug build at once: it measures nothing, and `cargo test --all-targets` starts one.
pub fn leave_if_unoptimized() {
    if cfg!(debug_assertions) {
        eprintln!("a debug build measures nothing: use `cargo bench`");
        std::process::exit(0);
    }
}
