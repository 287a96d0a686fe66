//! The steps that every connection starts with: credentials, DNS, TCP and TLS.

use std::io::{self, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use mio::net::TcpStream;
use secrecy::{ExposeSecret, SecretString};

use super::stream::{Stream, Tcp};
use super::{network, peer, tls};
use crate::config::{Credentials, Host, Settings};
use crate::error::Error;
use crate::link::Reactor;

/// One attempt on one host.
pub(super) struct Dialer<'a> {
    pub settings: &'a Settings,
    pub tls: Option<&'a tls::Client>,
    pub host: &'a Host,
    pub reactor: &'a mut Reactor,
    pub deadline: Instant,
    /// Whether connections may come and go so fast that those in TIME_WAIT would use up the ports.
    pub is_short_lived: bool,
}

impl Dialer<'_> {
    /// Repeats `attempt` while it would block, within the attempt's deadline.
    pub fn retry<T>(&mut self, attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        self.reactor.retry(self.deadline, attempt)
    }

    /// The value of the `Authorization` header, if any.
    pub fn authorization(&mut self) -> Result<Option<SecretString>, Error> {
        let token = match self.settings.credentials.clone() {
            None => return Ok(None),
            Some(Credentials::Basic { username, password }) => {
                let pair = SecretString::from(format!("{username}:{}", password.expose_secret()));
                return Ok(Some(
                    format!("Basic {}", BASE64_STANDARD.encode(pair.expose_secret())).into(),
                ));
            }
            Some(Credentials::Bearer(token)) => token,
            Some(Credentials::Rotating(source)) => {
                let token =
                    self.run(move || source().map(SecretString::from).map_err(io::Error::other));
                token.map_err(|cause| network("the token source failed", cause))?
            }
        };
        let token = token.expose_secret();
        if token.is_empty() || !token.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()) {
            return Err(peer("the token is empty or holds a character that a header cannot"));
        }
        Ok(Some(format!("Bearer {token}").into()))
    }

    /// The host's addresses, looked up anew.
    pub fn resolve(&mut self) -> Result<Vec<SocketAddr>, Error> {
        if let Ok(address) = self.host.name.parse() {
            return Ok(vec![SocketAddr::new(address, self.host.port)]);
        }
        let host = self.host.clone();
        self.run(move || look_up(&host)).map_err(|cause| network("the DNS lookup failed", cause))
    }

    /// A stream to the first of the host's addresses that answers.
    pub fn stream(&mut self) -> Result<Stream, Error> {
        let addresses = self.resolve()?;
        let mut connected = Err(io::Error::other("the name has no address"));
        for (index, &address) in addresses.iter().enumerate() {
            // A silent address must leave time for the others.
            let share = self.deadline.saturating_duration_since(Instant::now())
                / (addresses.len() - index) as u32;
            connected =
                self.tcp(address, share.min(self.settings.link.connect_timeout.unwrap_or(share)));
            if connected.is_ok() {
                break;
            }
        }
        let tcp = connected.map_err(|cause| network("TCP", cause))?;
        match self.tls {
            Some(tls) => tls.handshake(tcp, self),
            None => Ok(Box::new(tcp)),
        }
    }

    pub fn write_all(&mut self, stream: &mut Stream, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[self.retry(|| stream.write(bytes))?..];
        }
        self.retry(|| stream.flush())
    }

    fn tcp(&mut self, address: SocketAddr, timeout: Duration) -> io::Result<Tcp> {
        let mut socket = TcpStream::connect(address)?;
        self.reactor.register(&mut socket)?;
        self.reactor.retry(Instant::now() + timeout, || {
            match (socket.take_error()?, socket.peer_addr()) {
                (Some(error), _) => Err(error),
                (None, Err(error)) if error.kind() == io::ErrorKind::NotConnected => {
                    Err(io::ErrorKind::WouldBlock.into())
                }
                (None, connected) => connected,
            }
        })?;
        // With nobody listening, a local port in the ephemeral range can connect to itself.
        if socket.local_addr()? == address {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        let options = socket2::SockRef::from(&socket);
        options.set_tcp_nodelay(true)?;
        if self.is_short_lived {
            options.set_linger(Some(Duration::ZERO))?;
        }
        // Keeps the backlog on our side, where a slow reader's progress shows that it is alive.
        #[cfg(target_os = "linux")]
        let _ = options.set_tcp_notsent_lowat(256 << 10);
        Ok(Tcp::new(socket))
    }

    fn run<T: Send + 'static>(
        &mut self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let task = self.reactor.start(work)?;
        self.retry(|| task.poll())
    }
}

pub(super) fn look_up(host: &Host) -> io::Result<Vec<SocketAddr>> {
    Ok((host.name.as_str(), host.port).to_socket_addrs()?.collect())
}
