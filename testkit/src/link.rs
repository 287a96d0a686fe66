//! One accepted connection: its bytes, its TLS, and the faults that stay on it.

use std::io::ErrorKind::{ConnectionAborted, UnexpectedEof, WouldBlock};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::time::Duration;
use std::{mem, thread};

use mio::Interest;
use mio::net::TcpStream;
use rustls::ServerConnection;

use crate::fault::{Event, Fault};
use crate::poller::{Poller, Signals};
use crate::shared::Shared;
use crate::sync::lock;

const READ_LEN: usize = 64 << 10;
const SLOW_READ_LEN: usize = 4 << 10;
const SLOW_PAUSE: Duration = Duration::from_millis(1);

/// A socket whose reads never block and whose writes do.
struct Socket<'a> {
    tcp: TcpStream,
    poller: Poller,
    signals: &'a Signals,
    /// Whether a read has found no input since the last sleep. Readiness is reported only once, so
    /// a reader that sleeps before that may never be woken.
    drained: bool,
}

impl Socket<'_> {
    fn sleep(&mut self) -> io::Result<()> {
        self.drained = false;
        self.poller.wait(self.signals)
    }
}

impl Read for Socket<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.poller.check(self.signals)?;
        self.tcp.read(buffer).inspect_err(|error| self.drained = error.kind() == WouldBlock)
    }
}

impl Write for Socket<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            self.poller.check(self.signals)?;
            match self.tcp.write(bytes) {
                Err(error) if error.kind() == WouldBlock => self.sleep()?,
                result => return result,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Any error from a link means that the connection is over.
pub(crate) struct Link<'a> {
    pub shared: &'a Shared,
    /// Bytes read and not yet used.
    pub input: Vec<u8>,
    /// The code in the client's Close frame.
    pub close_code: Option<u16>,
    pub has_run_sql: bool,
    /// Whether it is among the connections that a test sees.
    pub is_counted: bool,
    socket: Socket<'a>,
    tls: Option<ServerConnection>,
    scratch: Vec<u8>,
    /// The faults that stay, each with the count of heals when it began.
    lasting: Vec<(Fault, usize)>,
    mute: bool,
}

impl<'a> Link<'a> {
    pub fn new(shared: &'a Shared, mut tcp: TcpStream, number: usize) -> io::Result<Self> {
        tcp.set_nodelay(true)?;
        let signals = &shared.signals;
        let poller =
            Poller::new(signals, &mut tcp, Interest::READABLE | Interest::WRITABLE, number)?;
        let tls = shared.tls.as_ref().map(|tls| ServerConnection::new(tls.config.clone()));
        Ok(Self {
            shared,
            input: Vec::new(),
            close_code: None,
            has_run_sql: false,
            is_counted: false,
            socket: Socket { tcp, poller, signals, drained: false },
            tls: tls.transpose().map_err(io::Error::other)?,
            scratch: vec![0; READ_LEN],
            lasting: Vec::new(),
            mute: false,
        })
    }

    /// Takes on the lasting faults that are due, and returns the first that replaces the answer,
    /// with the index of the row to blame.
    pub fn fault_at(&mut self, event: Event<'_>) -> Option<(Fault, usize)> {
        use Fault::*;
        let mut script = lock(&self.shared.script);
        let heals = self.shared.signals.heals();
        let mut answer = None;
        for (fault, row) in script.due(event) {
            if matches!(
                fault,
                Ping | HoldAcks | HoldDurableAcks | Trickle | ReadSlowly | StopReading
            ) {
                self.lift(&fault);
                self.lasting.push((fault, heals));
            } else {
                answer.get_or_insert((fault, row));
            }
        }
        answer
    }

    pub fn count_connection(&mut self) {
        if !mem::replace(&mut self.is_counted, true) {
            self.shared.record(|log| log.connections += 1);
        }
    }

    pub fn has(&self, fault: &Fault) -> bool {
        self.lasting.iter().any(|(it, heals)| it == fault && *heals == self.shared.signals.heals())
    }

    /// Ends a lasting fault, and says whether it was on.
    pub fn lift(&mut self, fault: &Fault) -> bool {
        self.lasting.extract_if(.., |(it, _)| it == fault).count() > 0
    }

    /// Blocks for as long as `fault` is on.
    pub fn block_during(&mut self, fault: &Fault) -> io::Result<()> {
        while self.has(fault) {
            self.socket.sleep()?;
        }
        Ok(())
    }

    /// Adds what has arrived to `input`, and says whether anything had.
    pub fn try_read(&mut self) -> io::Result<bool> {
        let mut len = READ_LEN;
        if self.has(&Fault::StopReading) {
            self.socket.drained = true;
            return Ok(false);
        } else if self.has(&Fault::ReadSlowly) {
            thread::sleep(SLOW_PAUSE);
            len = SLOW_READ_LEN;
        }
        let buffer = &mut self.scratch[..len];
        let read = match &mut self.tls {
            Some(tls) => rustls::Stream::new(tls, &mut self.socket).read(buffer),
            None => self.socket.read(buffer),
        };
        match read {
            Ok(0) => return Err(UnexpectedEof.into()),
            Ok(len) => self.input.extend_from_slice(&buffer[..len]),
            Err(error) if error.kind() == WouldBlock => return Ok(false),
            Err(error) => return Err(error),
        }
        Ok(true)
    }

    /// After an empty [`try_read`](Self::try_read), sleeps until there may be input or a heal.
    pub fn wait(&mut self) -> io::Result<()> {
        if self.socket.drained { self.socket.sleep() } else { Ok(()) }
    }

    /// Blocks until `input` has grown.
    pub fn read(&mut self) -> io::Result<()> {
        while !self.try_read()? {
            self.wait()?;
        }
        Ok(())
    }

    /// Blocks for the next `len` bytes.
    pub fn take(&mut self, len: usize) -> io::Result<Vec<u8>> {
        while self.input.len() < len {
            self.read()?;
        }
        let rest = self.input.split_off(len);
        Ok(mem::replace(&mut self.input, rest))
    }

    pub fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while self.has(&Fault::Trickle) && bytes.len() > 1 {
            self.write_whole(&bytes[..1])?;
            bytes = &bytes[1..];
            thread::sleep(SLOW_PAUSE);
        }
        self.write_whole(bytes)
    }

    fn write_whole(&mut self, bytes: &[u8]) -> io::Result<()> {
        match &mut self.tls {
            _ if self.mute || bytes.is_empty() => Ok(()),
            Some(tls) => {
                let mut stream = rustls::Stream::new(tls, &mut self.socket);
                stream.write_all(bytes).and_then(|()| stream.flush())
            }
            None => self.socket.write_all(bytes),
        }
    }

    /// Discards all later writes.
    pub fn mute(&mut self) {
        self.mute = true;
    }

    /// Ends the sending side after `last`. Reading goes on, since closing a socket with unread
    /// input resets it, and the client could then miss those bytes.
    pub fn finish(&mut self, last: &[u8]) -> io::Result<()> {
        self.write(last)?;
        if mem::replace(&mut self.mute, true) {
            return Ok(());
        }
        if let Some(tls) = &mut self.tls {
            tls.send_close_notify();
            rustls::Stream::new(tls, &mut self.socket).flush()?;
        }
        self.socket.tcp.shutdown(Shutdown::Write)
    }

    /// Discards input until the client hangs up.
    pub fn drain<T>(&mut self) -> io::Result<T> {
        loop {
            self.input.clear();
            self.read()?;
        }
    }

    /// Sends `last` and waits for the client to hang up.
    pub fn end_with<T>(&mut self, last: &[u8]) -> io::Result<T> {
        self.finish(last)?;
        self.drain()
    }
}

/// Drops the connection, by way of `?`.
pub(crate) fn hang_up<T>() -> io::Result<T> {
    Err(ConnectionAborted.into())
}
