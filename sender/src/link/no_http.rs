//! Stands in for ILP over HTTP in a build without the `http` feature.

use super::Link;
use super::dial::Dialer;
use crate::error::{Error, ErrorKind};
use crate::session::ConnectFailure;

#[derive(Default)]
pub(super) struct Client {}

impl Client {
    pub fn connect(&self, _: &mut Dialer<'_>) -> Result<(Box<dyn Link>, u8), ConnectFailure> {
        let cause = "ILP over HTTP needs the `http` feature of qwp-sender";
        Err(ConnectFailure::Terminal(Error::new(ErrorKind::Config, cause)))
    }
}
