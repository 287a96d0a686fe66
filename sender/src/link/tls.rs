//! TLS on rustls.

use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use rustls_platform_verifier::BuilderVerifierExt;

use super::dial::Dialer;
use super::network;
use super::stream::{Pipe, Stream, Tcp, would_block};
use crate::config::Trust;
use crate::error::{Error, ErrorKind};

pub(super) struct Client(Arc<ClientConfig>);

impl Client {
    pub fn new(trust: &Trust) -> Result<Self, Error> {
        let failed = |cause| Error::caused(ErrorKind::Config, "cannot set up TLS", cause);
        // Named here, since rustls panics if it has to choose between two providers in a program.
        // ring lacks post-quantum key exchange, but unlike the alternative it builds without CMake.
        #[allow(deprecated)]
        let provider = Arc::new(crypto::ring::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(failed)?;
        let builder = match trust {
            Trust::SystemRoots => builder.with_platform_verifier().map_err(failed)?,
            Trust::PemFile(path) => builder.with_root_certificates(read_roots(path)?),
            Trust::Anyone => builder
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(AnyCertificate(algorithms))),
        };
        Ok(Self(Arc::new(builder.with_no_client_auth())))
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

fn read_roots(path: &Path) -> Result<RootCertStore, Error> {
    let doing = format!("cannot read the PEM file {} (tls_roots)", path.display());
    let failed = |cause: &dyn std::fmt::Display| {
        Error::new(ErrorKind::Config, format_args!("{doing}: {cause}"))
    };
    let pem = std::fs::read(path).map_err(|cause| failed(&cause))?;
    let mut roots = RootCertStore::empty();
    // Windows editors put a byte order mark before the first line.
    for certificate in
        CertificateDer::pem_slice_iter(pem.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&pem))
    {
        roots.add(certificate.map_err(|cause| failed(&cause))?).map_err(|cause| failed(&cause))?;
    }
    if roots.is_empty() { Err(failed(&"it holds no certificate")) } else { Ok(roots) }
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

/// Takes any certificate, and checks only that the server holds its key.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
