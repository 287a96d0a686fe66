//! `qwp`: load files, look inside a spool, drain it, handle its dead letters, or watch what a program sends.

mod args;
mod dead;
mod drain;
mod exit;
mod inspect;
mod listen;
mod load;
mod output;
mod server;
mod summary;
mod text;

use std::process::ExitCode;

use args::{Args, Command};
use exit::Failure;
use output::Output;

fn main() -> ExitCode {
    let Args { json, command } = Args::from_env();
    let output = Output { json };
    let outcome = match command {
        Command::Load(options) => load::run(output, &options),
        Command::Show { path, quick } => inspect::show(output, &path, quick),
        Command::Verify { path } => inspect::verify(output, &path),
        Command::Drain { slot, server } => drain::run(output, &slot, &server),
        Command::Dead(command) => dead::run(output, command),
        Command::Listen(options) => listen::run(output, &options),
    };
    ExitCode::from(outcome.unwrap_or_else(|failure: Failure| output.fail(&failure)) as u8)
}
