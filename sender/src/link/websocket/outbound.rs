//! The way out of a WebSocket. Control frames come from tungstenite. Messages are framed here,
//! since masking one while it is copied saves two passes over every byte.

use std::io::{self, Read, Write};

use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Data, OpCode};

use crate::frame::Chain;
use crate::link::stream::Stream;

/// A buffer above this size is kept only while it is needed.
const LARGE: usize = 512 << 10;

pub(super) struct Outbound {
    pub stream: Stream,
    /// Whole frames up to `len`. It keeps its full length, so that it is never zeroed again.
    buffer: Vec<u8>,
    len: usize,
    sent: usize,
}

impl Outbound {
    pub fn new(stream: Stream) -> Self {
        Self { stream, buffer: Vec::new(), len: 0, sent: 0 }
    }

    pub fn unsent(&self) -> usize {
        self.len - self.sent
    }

    /// Adds one binary frame that holds `head` and then `body`.
    pub fn push_message(&mut self, head: &[u8], body: &Chain) -> tungstenite::Result<()> {
        // RFC 6455 wants a key that nobody on the path can foresee.
        let mut key: [u8; 4] = rand::random();
        let header = FrameHeader {
            opcode: OpCode::Data(Data::Binary),
            mask: Some(key),
            ..FrameHeader::default()
        };
        let len = (head.len() + body.len()) as u64;
        header.format(len, &mut self.extend(header.len(len)))?;
        let mut push = |part: &[u8]| {
            copy_masked(self.extend(part.len()), part, key);
            key.rotate_left(part.len() % 4);
        };
        push(head);
        body.write(push);
        Ok(())
    }

    fn extend(&mut self, len: usize) -> &mut [u8] {
        let start = self.len;
        self.len += len;
        if self.buffer.len() < self.len {
            self.buffer.resize(self.len, 0);
        }
        &mut self.buffer[start..self.len]
    }
}

fn copy_masked(to: &mut [u8], from: &[u8], key: [u8; 4]) {
    let ((to_words, to_rest), (words, rest)) = (to.as_chunks_mut(), from.as_chunks());
    for (to, word) in to_words.iter_mut().zip(words) {
        *to = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(key)).to_ne_bytes();
    }
    for ((to, byte), key) in to_rest.iter_mut().zip(rest).zip(key) {
        *to = byte ^ key;
    }
}

impl Read for Outbound {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.read(buffer)
    }
}

impl Write for Outbound {
    /// Takes all of `frames` or none, so that no message lands inside a control frame.
    fn write(&mut self, frames: &[u8]) -> io::Result<usize> {
        self.flush()?;
        self.extend(frames.len()).copy_from_slice(frames);
        Ok(frames.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.sent < self.len {
            match self.stream.write(&self.buffer[self.sent..self.len])? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                len => self.sent += len,
            }
        }
        if self.len > 0 && self.buffer.len() > LARGE.max(16 * self.len) {
            self.buffer = Vec::new();
        }
        (self.len, self.sent) = (0, 0);
        self.stream.flush()
    }
}
