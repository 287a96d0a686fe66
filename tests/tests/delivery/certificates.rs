//! Which certificates a sender takes and gives, against a server that speaks only TLS.

use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;

use qwp_sender::rustls::pki_types::{PrivateKeyDer, PrivatePkcs8KeyDer};
use qwp_sender::rustls::server::WebPkiClientVerifier;
use qwp_sender::rustls::{self, ClientConfig, RootCertStore, ServerConfig, ServerConnection};
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, IsCa, Issuer, KeyPair, date_time_ymd,
};

use super::*;

struct Identity(Certificate, KeyPair);

impl Identity {
    /// One that is its own CA, as `openssl req -x509` makes them.
    fn new(name: &str, edit: fn(&mut CertificateParams)) -> Self {
        let (mut params, key) =
            (CertificateParams::new([name.into()]).unwrap(), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        edit(&mut params);
        Self(params.self_signed(&key).unwrap(), key)
    }

    fn key(&self) -> PrivateKeyDer<'static> {
        PrivatePkcs8KeyDer::from(self.1.serialize_der()).into()
    }

    fn roots(&self) -> RootCertStore {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        roots
    }
}

fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    #[allow(deprecated, reason = "a test's loopback needs no post-quantum key exchange")]
    rustls::crypto::ring::default_provider().into()
}

/// Connects and closes. The server takes any `client` of that identity, and tells how TLS ended.
fn visit(
    server: &Identity,
    client: Option<&Identity>,
    set_up: impl Fn(Builder) -> Builder,
) -> Result<io::Result<usize>, Error> {
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap();
    let config = config.with_client_cert_verifier(client.map_or_else(
        WebPkiClientVerifier::no_client_auth,
        |it| {
            WebPkiClientVerifier::builder_with_provider(it.roots().into(), provider())
                .build()
                .unwrap()
        },
    ));
    let config = config.with_single_cert(vec![server.0.der().clone()], server.key()).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let builder = set_up(quick(&format!("https::addr={};", listener.local_addr().unwrap())));
    // A second attempt must not be refused, or the error would tell of that.
    let _listening = listener.try_clone().unwrap();
    let served = std::thread::spawn(move || {
        let session = ServerConnection::new(config.into()).unwrap();
        let mut stream = rustls::StreamOwned::new(session, listener.accept()?.0);
        let _request = stream.read(&mut [0; 4096])?;
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\n{\"config\":{}}")?;
        stream.read_to_end(&mut Vec::new())
    });
    builder.connect()?.close()?;
    Ok(served.join().unwrap())
}

fn visit_trusting(server: &Identity, trusted: &Identity) -> Result<io::Result<usize>, Error> {
    let roots = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&roots, trusted.0.pem()).unwrap();
    visit(server, None, |builder| builder.tls_roots(roots.path()))
}

#[test]
fn a_certificate_that_is_named_exactly_is_trusted_and_tls_ends_properly() {
    let own_ca = Identity::new("127.0.0.1", |_| {});
    let (ca, key) = (KeyPair::generate().unwrap(), KeyPair::generate().unwrap());
    let mut issuer = CertificateParams::default();
    issuer.distinguished_name.push(rcgen::DnType::CommonName, "a CA that nobody has named");
    let leaf = CertificateParams::new(["127.0.0.1".into()]).unwrap();
    let issued = Identity(leaf.signed_by(&key, &Issuer::new(issuer, ca)).unwrap(), key);
    for identity in [own_ca, issued] {
        visit_trusting(&identity, &identity).unwrap().expect("the stream ends with close_notify");
    }
}

#[test]
fn its_name_and_dates_are_still_checked_and_no_other_is_taken_for_it() {
    for (identity, words) in [
        (Identity::new("elsewhere.example", |_| {}), "not valid for name"),
        (Identity::new("127.0.0.1", |it| it.not_after = date_time_ymd(2020, 1, 1)), "expired"),
        (
            Identity::new("127.0.0.1", |it| it.not_before = date_time_ymd(3000, 1, 1)),
            "not valid yet",
        ),
    ] {
        let error = visit_trusting(&identity, &identity).unwrap_err();
        assert_says(&error, ErrorKind::Connection, &["TLS handshake", words]);
    }
    let [named, other] = [(); 2].map(|()| Identity::new("127.0.0.1", |_| {}));
    assert_says(
        &visit_trusting(&other, &named).unwrap_err(),
        ErrorKind::Connection,
        &["certificate"],
    );
}

#[test]
fn a_config_of_the_callers_gives_roots_in_memory_and_a_client_certificate() {
    let [server, client] =
        ["127.0.0.1", "feed"].map(|name| Identity::new(name, |it| it.is_ca = IsCa::NoCa));
    let config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap();
    let config = config.with_root_certificates(server.roots());
    let anonymous = config.clone().with_no_client_auth();
    let known = config.with_client_auth_cert(vec![client.0.der().clone()], client.key()).unwrap();
    visit(&server, Some(&client), |it| it.tls_config(known.clone())).unwrap().unwrap();
    visit(&server, Some(&client), |it| it.tls_config(anonymous.clone())).unwrap_err();

    let error = quick("ws::addr=localhost;").tls_config(known).connect().unwrap_err();
    assert_says(&error, ErrorKind::Config, &["`tls_config` does not apply to `ws::`"]);
}
