//! A non-blocking byte stream: TCP, with or without TLS.

use std::io::{self, Read, Write};

use mio::net::TcpStream;

/// What TLS and plain TCP both are.
pub(crate) trait Pipe: Read + Write {
    /// The bytes that the kernel has taken so far.
    fn written(&self) -> u64;
}

pub(super) type Stream = Box<dyn Pipe>;

pub(super) struct Tcp {
    socket: TcpStream,
    written: u64,
}

impl Tcp {
    pub fn new(socket: TcpStream) -> Self {
        Self { socket, written: 0 }
    }

    fn count(&mut self, result: io::Result<usize>) -> io::Result<usize> {
        result.inspect(|&len| self.written += len as u64)
    }
}

impl Pipe for Tcp {
    fn written(&self) -> u64 {
        self.written
    }
}

impl Read for Tcp {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.socket.read(buffer)
    }
}

impl Write for Tcp {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let result = self.socket.write(bytes);
        self.count(result)
    }

    fn write_vectored(&mut self, slices: &[io::IoSlice<'_>]) -> io::Result<usize> {
        // A plain `writev` to a closed socket raises SIGPIPE, which kills a host that is not Rust.
        #[cfg(target_os = "linux")]
        let result = {
            let flags = rustix::net::SendFlags::NOSIGNAL.bits() as _;
            socket2::SockRef::from(&self.socket).send_vectored_with_flags(slices, flags)
        };
        #[cfg(not(target_os = "linux"))]
        let result = self.socket.write_vectored(slices);
        self.count(result)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn would_block(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::WouldBlock
}
