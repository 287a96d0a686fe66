//! Buffered reading that stays clear of a slow path in the processor.

use std::io::{self, BufRead, Read, Write};

pub const READ_SIZE: usize = 256 << 10;

/// A `BufReader` whose buffer starts in the middle of a page, and which passes writes through.
///
/// A large allocation starts 16 bytes into a page. On AMD's Zen 3, the kernel's copy from the start
/// of a page to such an address is several times slower, and the sink would then set the pace.
pub struct Input<S> {
    pub stream: S,
    buffer: Vec<u8>,
    unread: std::ops::Range<usize>,
}

const PAGE: usize = 4096;

impl<S> Input<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, buffer: vec![0; READ_SIZE + 2 * PAGE], unread: 0..0 }
    }
}

impl<S: Read> BufRead for Input<S> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.unread.is_empty() {
            let start = self.buffer.as_ptr().align_offset(PAGE) + PAGE / 2;
            let len = self.stream.read(&mut self.buffer[start..start + READ_SIZE])?;
            self.unread = start..start + len;
        }
        Ok(&self.buffer[self.unread.clone()])
    }

    fn consume(&mut self, len: usize) {
        self.unread.start += len;
    }
}

impl<S: Read> Read for Input<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?.read(buffer).inspect(|&len| self.consume(len))
    }
}

impl<S: Write> Write for Input<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}
