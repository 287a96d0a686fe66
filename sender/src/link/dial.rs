//! The steps that every connection starts with: credentials, DNS, TCP, a proxy and TLS.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use secrecy::{ExposeSecret, SecretString};

use super::endpoint::{Endpoint, HostMemory};
use super::exchange::Exchange;
use super::reply::{Reply, quoting};
use super::stream::{Stream, Tcp};
use super::{network, peer, tls};
use crate::config::{Credentials, Host, Proxy, Settings, basic_authorization};
use crate::error::{Error, ErrorKind};
use crate::link::Reactor;
use crate::session::ConnectFailure;
use crate::sync::lock;

/// One attempt on one host.
pub(super) struct Dialer<'a> {
    pub settings: &'a Settings,
    pub tls: Option<&'a tls::Client>,
    pub host: &'a Host,
    pub reactor: &'a mut Reactor,
    pub deadline: Instant,
    pub memory: Arc<Mutex<HostMemory>>,
    pub is_for_probes: bool,
    /// See [`Renewal`](super::endpoint::Renewal).
    pub is_renewing: bool,
}

impl Dialer<'_> {
    /// Repeats `attempt` while it would block, within the attempt's deadline.
    pub fn retry<T>(&mut self, attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        self.reactor.retry(self.deadline, attempt)
    }

    pub fn endpoint(&mut self) -> Result<Endpoint, Error> {
        let authorization = self.authorization()?;
        Ok(self.endpoint_with(authorization))
    }

    pub fn endpoint_with(&self, authorization: Option<SecretString>) -> Endpoint {
        let (host, base_path) = (self.host.clone(), self.settings.base_path.clone());
        Endpoint { host, base_path, authorization, memory: self.memory.clone() }
    }

    /// The value of the `Authorization` header, if any.
    fn authorization(&mut self) -> Result<Option<SecretString>, Error> {
        let token = match self.settings.credentials.clone() {
            None => return Ok(None),
            Some(Credentials::Basic { username, password }) => {
                return Ok(Some(basic_authorization(&username, password.expose_secret())));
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

    /// The addresses of `host`, looked up anew.
    pub fn resolve(&mut self, host: &Host) -> Result<Vec<SocketAddr>, Error> {
        if let Ok(address) = host.name.parse() {
            return Ok(vec![SocketAddr::new(address, host.port)]);
        }
        let host = host.clone();
        self.run(move || look_up(&host)).map_err(|cause| network("the DNS lookup failed", cause))
    }

    pub fn stream(&mut self) -> Result<Stream, ConnectFailure> {
        let tcp = match self.settings.proxy.as_ref().filter(|proxy| proxy.serves(self.host)) {
            Some(proxy) => self.tunnel(proxy)?,
            None => self.reach(self.host)?,
        };
        match self.tls {
            Some(tls) => Ok(tls.handshake(tcp, self)?),
            None => Ok(Box::new(tcp)),
        }
    }

    /// Makes a request without a body. The peer may have closed a `stream` that `is_used` without
    /// saying so, so if that fails before any reply, a new one takes its place.
    pub fn ask(
        &mut self,
        stream: &mut Stream,
        is_used: bool,
        request: impl Fn() -> io::Result<Exchange>,
        doing: &str,
    ) -> Result<Reply, ConnectFailure> {
        let exchange = request().map_err(|cause| network(doing, cause))?;
        match self.exchange(stream, exchange) {
            Ok(reply) => Ok(reply),
            Err((_, false)) if is_used && Instant::now() < self.deadline => {
                *stream = self.stream()?;
                self.ask(stream, false, request, doing)
            }
            Err((cause, _)) if cause.kind() == io::ErrorKind::InvalidData => {
                Err(network("the answer is not HTTP", cause).into())
            }
            Err((cause, _)) => Err(network(doing, cause).into()),
        }
    }

    /// An error comes with whether any of the reply had come.
    fn exchange(
        &mut self,
        stream: &mut (impl Read + Write),
        mut exchange: Exchange,
    ) -> Result<Reply, (io::Error, bool)> {
        /// The body of a refusal only explains it, and some peers never end theirs.
        const PATIENCE: Duration = Duration::from_secs(1);
        let start = self.retry(|| match exchange.poll(stream, &[]) {
            Err(_) if exchange.is_refusal() => Ok(None),
            polled => polled.map(Some),
        });
        if let Some(reply) = start.map_err(|cause| (cause, exchange.is_answered()))? {
            return Ok(reply);
        }
        let deadline = self.deadline.min(Instant::now() + PATIENCE);
        let end = self.reactor.retry(deadline, || exchange.poll(stream, &[]));
        end.or_else(|cause| exchange.into_partial().ok_or((cause, true)))
    }

    /// Has `proxy` connect to the host, whose name the proxy looks up.
    fn tunnel(&mut self, proxy: &Proxy) -> Result<Tcp, ConnectFailure> {
        let through = |error: Error| {
            let kind = error.kind();
            error.restated(kind, |it| format!("through the proxy {}: {it}", proxy.host))
        };
        let mut request = format!("CONNECT {0} HTTP/1.1\r\nHost: {0}\r\n", self.host);
        if let Some(authorization) = &proxy.authorization {
            request.extend(["Proxy-Authorization: ", authorization.expose_secret(), "\r\n"]);
        }
        let mut tcp = self.reach(&proxy.host).map_err(through)?;
        let failed = |cause| through(network("CONNECT failed", cause));
        let exchange = Exchange::of_head(&(request + "\r\n").into()).map_err(failed)?;
        let reply = self.exchange(&mut tcp, exchange).map_err(|(cause, _)| failed(cause))?;
        match reply.status() {
            200..300 => Ok(tcp),
            407 => {
                let cause = "not authorized (HTTP 407); check the user and password in `proxy`";
                Err(ConnectFailure::Denied(through(Error::new(ErrorKind::NotAllowed, cause))))
            }
            status => {
                let error = peer(format_args!("it answered CONNECT with HTTP {status}"));
                let error = quoting(error, &reply.text(), proxy.authorization.as_ref());
                Err(ConnectFailure::TurnedAway(through(error), reply.retry_after()))
            }
        }
    }

    /// Connects to the first address of `host` that answers.
    fn reach(&mut self, host: &Host) -> Result<Tcp, Error> {
        let last = lock(&self.memory).address.filter(|_| self.is_renewing);
        let addresses = last.map_or_else(|| self.resolve(host), |address| Ok(vec![address]))?;
        let mut connected = Err(io::Error::other("the name has no address"));
        for (index, &address) in addresses.iter().enumerate() {
            // A silent address must leave time for the others.
            let share = self.deadline.saturating_duration_since(Instant::now())
                / (addresses.len() - index) as u32;
            connected =
                self.tcp(address, share.min(self.settings.link.connect_timeout.unwrap_or(share)));
            if connected.is_ok() {
                lock(&self.memory).address = Some(address);
                break;
            }
        }
        connected.map_err(|cause| network("TCP", cause))
    }

    fn tcp(&mut self, address: SocketAddr, timeout: Duration) -> io::Result<Tcp> {
        let mut socket = TcpStream::connect(address)?;
        self.reactor.register(&mut socket)?;
        let deadline = Instant::now() + timeout;
        // Until then, Windows may name a peer although it is still connecting.
        self.reactor.await_socket(deadline)?;
        self.reactor.retry(deadline, || match (socket.take_error()?, socket.peer_addr()) {
            (Some(error), _) => Err(error),
            (None, Err(error)) if error.kind() == io::ErrorKind::NotConnected => {
                Err(io::ErrorKind::WouldBlock.into())
            }
            (None, connected) => connected,
        })?;
        // With nobody listening, a local port in the ephemeral range can connect to itself.
        if socket.local_addr()? == address {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        let options = socket2::SockRef::from(&socket);
        options.set_tcp_nodelay(true)?;
        // These may come and go so fast that those in TIME_WAIT would use up the ports.
        if self.is_for_probes {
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
