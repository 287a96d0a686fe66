//! How a command ends.

use std::fmt::Display;

use qwp_sender::{Error, ErrorKind};

pub type Outcome = Result<Exit, Failure>;

/// An exit code. Where several apply, the greatest is given.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Success = 0,
    Failed = 1,
    Usage = 2,
    BadData = 3,
    Undelivered = 4,
    InUse = 5,
}

#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    pub message: String,
}

impl Failure {
    pub fn new(exit: Exit, message: impl Display) -> Self {
        Self { exit, message: message.to_string() }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let exit = match error.kind() {
            ErrorKind::Config | ErrorKind::Misuse | ErrorKind::WrongTable => Exit::Usage,
            ErrorKind::Spool | ErrorKind::DiskFull => Exit::Failed,
            ErrorKind::SetAside => Exit::BadData,
            _ => Exit::Undelivered,
        };
        Self::new(exit, error)
    }
}
