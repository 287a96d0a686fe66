//! Which certificates a sender takes.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

use crate::config::{Roots, Trust};
use crate::error::{Error, ErrorKind};

#[cfg(feature = "webpki-roots")]
const BUNDLED: &[CertificateDer<'static>] = webpki_root_certs::TLS_SERVER_ROOT_CERTS;
#[cfg(not(feature = "webpki-roots"))]
const BUNDLED: &[CertificateDer<'static>] = &[];

pub(super) fn client_config(trust: &Trust) -> Result<ClientConfig, Error> {
    // Named here, since rustls panics if it has to choose between two providers in a program.
    // ring lacks post-quantum key exchange, but unlike the alternative it builds without CMake.
    #[allow(deprecated)]
    let provider = Arc::new(crypto::ring::default_provider());
    let system = |extra: &[CertificateDer<'static>]| {
        rustls_platform_verifier::Verifier::new_with_extra_roots(extra.to_vec(), provider.clone())
            .map_err(|cause| Error::caused(ErrorKind::Config, NO_SYSTEM_ROOTS, cause))
    };
    let verifier: Arc<dyn ServerCertVerifier> = match trust {
        Trust::Roots(Roots::System) => Arc::new(system(&[])?),
        Trust::Roots(Roots::SystemAndBundled) => Arc::new(system(BUNDLED)?),
        Trust::Roots(Roots::Bundled) => Arc::new(Named::new(BUNDLED.to_vec(), &provider)?),
        Trust::PemFile(path) => Arc::new(Named::new(read_pem(path)?, &provider)?),
        Trust::Anyone => Arc::new(Named { roots: None, provider: provider.clone() }),
        Trust::Custom(custom) => {
            let mut config = ClientConfig::clone(&custom.0);
            // One that is shared with an HTTP client may offer HTTP/2, which a proxy would choose.
            config.alpn_protocols.retain(|protocol| protocol != b"h2");
            return Ok(config);
        }
    };
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder =
        builder.map_err(|cause| Error::caused(ErrorKind::Config, "cannot set up TLS", cause))?;
    Ok(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
}

const NO_SYSTEM_ROOTS: &str = "cannot use the system's certificates (on an image that has none, \
                               set tls_roots or enable the feature `webpki-roots`)";

/// Its errors leave out the path, in which a slip of punctuation can put a secret.
fn read_pem(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let pem = std::fs::read(path).map_err(bad_roots)?;
    // Windows editors put a byte order mark before the first line.
    let pem = pem.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&pem);
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().map_err(bad_roots)? {
        certificates if certificates.is_empty() => Err(bad_roots("it holds no certificate")),
        certificates => Ok(certificates),
    }
}

fn bad_roots(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Config, format_args!("cannot read the PEM file in `tls_roots`: {cause}"))
}

/// Takes the certificates that were named to it, and those that they have issued. With none, it
/// takes any, and checks only that the server holds the key.
#[derive(Debug)]
struct Named {
    roots: Option<(Vec<CertificateDer<'static>>, Arc<WebPkiServerVerifier>)>,
    provider: Arc<CryptoProvider>,
}

impl Named {
    fn new(
        certificates: Vec<CertificateDer<'static>>,
        provider: &Arc<CryptoProvider>,
    ) -> Result<Self, Error> {
        let mut store = RootCertStore::empty();
        certificates.iter().try_for_each(|it| store.add(it.clone())).map_err(bad_roots)?;
        let chains = WebPkiServerVerifier::builder_with_provider(store.into(), provider.clone());
        let roots = Some((certificates, chains.build().map_err(bad_roots)?));
        Ok(Self { roots, provider: provider.clone() })
    }
}

impl ServerCertVerifier for Named {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some((named, chains)) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        match chains.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            Err(rustls::Error::InvalidCertificate(fault))
                if is_about_chain(&fault) && named.iter().any(|it| it == certificate) =>
            {
                verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verified => verified,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        crypto::verify_tls12_signature(message, certificate, signature, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        crypto::verify_tls13_signature(message, certificate, signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}

/// Whether `fault` is only that the certificate is a CA's own, as `openssl req -x509` makes them, or
/// that its issuer was not named. Neither is reported unless the certificate's dates are right.
fn is_about_chain(fault: &CertificateError) -> bool {
    match fault {
        CertificateError::UnknownIssuer => true,
        CertificateError::Other(other) => {
            matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
        }
        _ => false,
    }
}
