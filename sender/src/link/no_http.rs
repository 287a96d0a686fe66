//! Stands in for ILP over HTTP in a build without the `http` feature.

use super::dial::Dialer;
use super::endpoint::IlpVersion;
use super::{Link, ProbeLink};
use crate::error::{Error, ErrorKind};
use crate::session::ConnectFailure;

#[derive(Default)]
pub(super) struct Client {}

impl Client {
    pub fn connect(
        &self,
        _: &mut Dialer<'_>,
    ) -> Result<(Box<dyn Link>, IlpVersion), ConnectFailure> {
        Err(missing())
    }

    pub fn connect_probe(&self, _: &mut Dialer<'_>) -> Result<Box<dyn ProbeLink>, ConnectFailure> {
        Err(missing())
    }
}

fn missing() -> ConnectFailure {
    let cause = "ILP over HTTP needs the `http` feature of qwp-sender";
    ConnectFailure::Terminal(Error::new(ErrorKind::Config, cause))
}
