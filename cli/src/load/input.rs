//! The lines of a file or a pipe.
//!
//! A thread does the reading, so that the loader can tell when a pipe has nothing more for now.

use std::io::{self, Read, Write};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::exit::{Exit, Failure};

/// A server takes rows of about half that.
pub const MAX_LINE: usize = 4 << 20;
pub const TOO_LONG: &str = "it is longer than 4 MiB";
/// Types are guessed from this much, which is 10,000 rows of most files.
const HEAD: usize = 2 << 20;
/// A pipe has this long to show its first rows.
const HEAD_WAIT: Duration = Duration::from_secs(1);
/// It stays in a core's cache until it is parsed.
const CHUNK: usize = 128 << 10;

/// What to do before waiting for more input.
pub type OnWait<'a> = &'a mut dyn FnMut() -> Result<(), Failure>;

pub struct Input {
    /// `None` once the input has ended.
    chunks: Option<Receiver<io::Result<Vec<u8>>>>,
    buffer: Vec<u8>,
    /// Where the current line starts in `buffer`, and its number.
    start: usize,
    pub line: u64,
}

pub enum LineEnd {
    /// The next line starts here in [`Input::rest`].
    At(usize),
    TooFar,
    /// There is no further line.
    None,
}

impl Input {
    pub fn new(source: impl Read + Send + 'static, encoding: Option<&'static Encoding>) -> Self {
        // Bytes that are not UTF-8 stay as they are, and cost only their row.
        let mut text = DecodeReaderBytesBuilder::new()
            .encoding(encoding)
            .bom_override(true)
            .strip_bom(true)
            .utf8_passthru(encoding.is_none())
            .build(source);
        let (post, chunks) = mpsc::sync_channel(4);
        thread::spawn(move || {
            loop {
                let mut chunk = vec![0; CHUNK];
                let chunk = match text.read(&mut chunk) {
                    Ok(0) => return,
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    read => read.map(|len| {
                        chunk.truncate(len);
                        chunk
                    }),
                };
                if post.send(chunk).is_err() {
                    return;
                }
            }
        });
        Self { chunks: Some(chunks), buffer: Vec::new(), start: 0, line: 1 }
    }

    /// Adds to the head, and says whether there was more to add.
    pub fn read_ahead(&mut self) -> Result<bool, Failure> {
        let enough = self.buffer.len() + HEAD;
        if self.buffer.len() > 2 * MAX_LINE || !self.fill(&mut || Ok(()))? {
            return Ok(false);
        }
        let deadline = Instant::now() + HEAD_WAIT;
        while let Some(chunks) = self.chunks.as_ref().filter(|_| self.buffer.len() < enough) {
            let Some(left) = deadline.checked_duration_since(Instant::now()) else { break };
            match chunks.recv_timeout(left) {
                Ok(chunk) => self.buffer.extend(chunk.map_err(unreadable)?),
                Err(RecvTimeoutError::Timeout) => break,
                Err(RecvTimeoutError::Disconnected) => self.chunks = None,
            }
        }
        Ok(true)
    }

    /// A copy of the whole lines that have been read ahead.
    pub fn head(&self) -> Self {
        let whole = memchr::memrchr2(b'\n', b'\r', self.rest()).map_or(0, |end| end + 1);
        let len = if self.chunks.is_some() { whole } else { self.rest().len() };
        Self { chunks: None, buffer: self.rest()[..len].to_vec(), start: 0, line: self.line }
    }

    /// What has been read, from the start of the current line.
    #[inline]
    pub fn rest(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    /// Reads to the end of the line that starts at `from` in [`Self::rest`]. Each line ends in LF,
    /// CR or both, even the last.
    #[inline]
    pub fn line_end(&mut self, mut from: usize, on_wait: OnWait<'_>) -> Result<LineEnd, Failure> {
        let start = from;
        loop {
            let rest = self.rest();
            from += memchr::memchr2(b'\n', b'\r', &rest[from..]).unwrap_or(rest.len() - from);
            match rest[from..] {
                _ if from > MAX_LINE => return Ok(LineEnd::TooFar),
                [b'\r', b'\n', ..] => return Ok(LineEnd::At(from + 2)),
                [b'\n', ..] | [b'\r', _, ..] => return Ok(LineEnd::At(from + 1)),
                _ => {}
            }
            if !self.fill(on_wait)? {
                if self.rest().len() == start {
                    return Ok(LineEnd::None);
                }
                self.buffer.push(b'\n');
            }
        }
    }

    /// Moves past `lines` lines that take `len` bytes.
    #[inline]
    pub fn advance(&mut self, len: usize, lines: u64) {
        self.start += len;
        self.line += lines;
    }

    /// Moves past a line that is too long, and copies it to `out`.
    pub fn pass_line(
        &mut self,
        out: &mut dyn FnMut(&[u8]) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        loop {
            let (len, lines) = match self.line_end(0, &mut || Ok(()))? {
                LineEnd::At(len) => (len, 1),
                LineEnd::TooFar => (MAX_LINE, 0),
                LineEnd::None => return Ok(()),
            };
            out(&self.rest()[..len])?;
            self.advance(len, lines);
            if lines > 0 {
                return Ok(());
            }
        }
    }

    /// Copies all that is left, as it is.
    pub fn copy_to(mut self, out: &mut impl Write) -> Result<(), Failure> {
        loop {
            out.write_all(self.rest()).map_err(unreadable)?;
            self.start = self.buffer.len();
            if !self.fill(&mut || Ok(()))? {
                return Ok(());
            }
        }
    }

    /// Reads more, unless the input has ended.
    #[cold]
    fn fill(&mut self, on_wait: OnWait<'_>) -> Result<bool, Failure> {
        let Some(chunks) = &self.chunks else { return Ok(false) };
        let chunk = match chunks.try_recv() {
            Err(TryRecvError::Empty) => on_wait().map(|()| chunks.recv().ok())?,
            chunk => chunk.ok(),
        };
        let Some(chunk) = chunk else {
            self.chunks = None;
            return Ok(false);
        };
        self.buffer.drain(..std::mem::take(&mut self.start));
        self.buffer.extend(chunk.map_err(unreadable)?);
        Ok(true)
    }
}

pub fn unreadable(cause: impl std::fmt::Display) -> Failure {
    Failure::new(Exit::Failed, format!("cannot read it: {cause}"))
}
