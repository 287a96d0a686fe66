//! Stands in for TLS in a build without the `tls` feature.

use super::dial::Dialer;
use super::stream::{Stream, Tcp};
use crate::config::Trust;
use crate::error::{Error, ErrorKind};

pub(super) enum Client {}

impl Client {
    pub fn new(_: &Trust) -> Result<Self, Error> {
        Err(Error::new(ErrorKind::Config, "TLS needs the `tls` feature of qwp-sender"))
    }

    pub fn handshake(&self, _: Tcp, _: &mut Dialer<'_>) -> Result<Stream, Error> {
        match *self {}
    }
}
