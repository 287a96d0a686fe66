//! The certificate that a receiver presents.

use std::io::{self, Write};
use std::sync::{Arc, LazyLock};

use rcgen::{CertifiedKey, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tempfile::{NamedTempFile, TempPath};

static IDENTITY: LazyLock<Result<CertifiedKey<KeyPair>, rcgen::Error>> = LazyLock::new(|| {
    rcgen::generate_simple_self_signed(["localhost", "127.0.0.1", "::1"].map(String::from))
});

pub(crate) struct Tls {
    pub config: Arc<ServerConfig>,
    /// The certificate as a PEM file, which lasts as long as this value.
    pub pem: TempPath,
}

impl Tls {
    pub fn new() -> io::Result<Self> {
        let CertifiedKey { cert, signing_key } = IDENTITY.as_ref().map_err(io::Error::other)?;
        let key = PrivatePkcs8KeyDer::from(signing_key.serialize_der());
        #[allow(deprecated, reason = "a test's loopback needs no post-quantum key exchange")]
        let provider = rustls::crypto::ring::default_provider();
        let config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .and_then(|it| {
                it.with_no_client_auth().with_single_cert(vec![cert.der().clone()], key.into())
            })
            .map_err(io::Error::other)?;
        let mut file = NamedTempFile::with_suffix(".pem")?;
        file.write_all(cert.pem().as_bytes())?;
        Ok(Self { config: config.into(), pem: file.into_temp_path() })
    }
}
