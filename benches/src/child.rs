//! A server in a second copy of this program, so that its time and memory are not the client's.

use std::io::{self, BufRead, BufReader};
use std::process::{self, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};

const ROLE: &str = "QWP_BENCH_ROLE";

/// The other process. It talks in lines, and ends when its input closes.
pub struct Child {
    pub(crate) process: process::Child,
    output: BufReader<ChildStdout>,
}

impl Child {
    /// Starts this program again, with a role for it to find in [`Child::role`].
    pub fn spawn(role: &str) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        let mut process =
            command.env(ROLE, role).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(process.stdout.take().context("no pipe from the server")?);
        Ok(Self { process, output })
    }

    /// The next line that it prints.
    pub fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        ensure!(self.output.read_line(&mut line)? > 0, "the server process ended early");
        Ok(line.trim_end().to_owned())
    }

    /// Tells it to end, and returns its last line.
    pub fn stop(mut self) -> Result<String> {
        self.process.stdin = None;
        self.line()
    }

    /// The role that this process was given, if it is the child.
    pub fn role() -> Option<String> {
        std::env::var(ROLE).ok()
    }

    /// In the child, sleeps until the parent stops it or dies.
    pub fn wait_for_stop() -> io::Result<()> {
        io::copy(&mut io::stdin(), &mut io::sink()).map(drop)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        _ = self.process.wait();
    }
}
