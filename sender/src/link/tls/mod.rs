//! TLS on rustls.

mod trust;

use std::io::{self, Read, Write};
use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection};

use super::dial::Dialer;
use super::network;
use super::stream::{Pipe, Stream, Tcp, would_block};
use crate::config::Trust;
use crate::error::Error;

pub(super) struct Client(Arc<ClientConfig>);

impl Client {
    pub fn new(trust: &Trust) -> Result<Self, Error> {
        trust::client_config(trust).map(Arc::new).map(Self)
    }

    pub fn handshake(&self, tcp: Tcp, dialer: &mut Dialer<'_>) -> Result<Stream, Error> {
        const DOING: &str = "the TLS handshake failed";
        let name = ServerName::try_from(dialer.host.name.clone())
            .map_err(|cause| network(DOING, cause))?;
        let mut session =
            ClientConnection::new(self.0.clone(), name).map_err(|cause| network(DOING, cause))?;
        // `write` bounds the buffer by flushing first.
        session.set_buffer_limit(None);
        let mut tls = Tls { session, tcp };
        while tls.session.is_handshaking() {
            dialer
                .retry(|| tls.flush().and_then(|()| tls.receive()))
                .map_err(|cause| network(DOING, cause))?;
        }
        Ok(Box::new(tls))
    }
}

/// rustls's own stream stops reading while a write is blocked. Ours must not: a server that cannot
/// send its acks stops reading too.
struct Tls {
    session: ClientConnection,
    tcp: Tcp,
}

impl Tls {
    fn receive(&mut self) -> io::Result<()> {
        if self.session.read_tls(&mut self.tcp)? == 0 {
            return Err(io::Error::new(
                io::ErrorKind::UnexpectedEof,
                "the server closed the connection",
            ));
        }
        let processed = self.session.process_new_packets().map(drop).map_err(io::Error::other);
        // An alert or a key update may be due. If the socket is at fault, the next call will say
        // so.
        let _ = self.flush();
        processed
    }
}

impl Pipe for Tls {
    fn written(&self) -> u64 {
        self.tcp.written()
    }
}

impl Read for Tls {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.session.reader().read(buffer) {
                Err(error) if would_block(&error) => self.receive()?,
                done => return done,
            }
        }
    }
}

impl Write for Tls {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        self.session.writer().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.session.wants_write() {
            self.session.write_tls(&mut self.tcp)?;
        }
        Ok(())
    }
}

impl Drop for Tls {
    fn drop(&mut self) {
        // Without this, the peer cannot tell the end of the stream from an attack on it.
        self.session.send_close_notify();
        let _ = self.flush();
    }
}
