//! Cuts CSV into records and their fields.

use csv_core::{ReadRecordResult, ReaderBuilder};

use crate::exit::Failure;
use crate::load::input::{Input, LineEnd, OnWait, TOO_LONG};

/// Twice what a table can have.
const MAX_FIELDS: usize = 4096;
const OPEN_QUOTE: &str = "a quote in it is not closed";

pub struct Records {
    parser: csv_core::Reader,
    /// How many fields a record should have, once that is known.
    pub width: Option<usize>,
    /// The fields of the current record, end to end, and where the first `count` of them end.
    text: Vec<u8>,
    ends: Vec<usize>,
    count: usize,
}

/// The text of a record, which starts at the input's current line.
pub struct Extent {
    /// `None` for a line that is too long to hold.
    pub len: Option<usize>,
    pub lines: u64,
    pub fault: Option<&'static str>,
}

impl Records {
    pub fn new(separator: u8) -> Self {
        let parser = ReaderBuilder::new().delimiter(separator).build();
        Self { parser, width: None, text: Vec::new(), ends: vec![0; MAX_FIELDS], count: 0 }
    }

    /// Reads the next record, and leaves it to the caller to move past it.
    ///
    /// A stray quote would swallow the rows behind it. So where a record of several lines turns out
    /// wrong, only its first line is taken for bad.
    #[inline]
    pub fn next(
        &mut self,
        input: &mut Input,
        on_wait: OnWait<'_>,
    ) -> Result<Option<Extent>, Failure> {
        let (mut len, mut lines, mut first_len, mut written) = (0, 0, 0, 0);
        self.count = 0;
        let fault = loop {
            let end = match input.line_end(len, on_wait)? {
                LineEnd::At(end) => end,
                _ if lines > 0 => break OPEN_QUOTE,
                LineEnd::TooFar => {
                    return Ok(Some(Extent { len: None, lines, fault: Some(TOO_LONG) }));
                }
                LineEnd::None => return Ok(None),
            };
            let line = &input.rest()[len..end];
            if lines == 0 && matches!(line[0], b'\n' | b'\r') {
                input.advance(end, 1);
                continue;
            } else if lines == 0 {
                first_len = end;
            }
            if self.text.len() <= end {
                self.text.resize(2 * end, 0);
            }
            let (result, _, bytes, fields) = self.parser.read_record(
                line,
                &mut self.text[written..],
                &mut self.ends[self.count..],
            );
            written += bytes;
            self.count += fields;
            lines += 1;
            len = end;
            match result {
                ReadRecordResult::InputEmpty => {}
                ReadRecordResult::Record
                    if lines == 1 || self.width.is_none_or(|width| width == self.count) =>
                {
                    return Ok(Some(Extent { len: Some(len), lines, fault: None }));
                }
                _ if lines > 1 => break OPEN_QUOTE,
                _ => break "it has more than 4,096 fields",
            }
        };
        self.parser.reset();
        self.count = 0;
        Ok(Some(Extent { len: Some(first_len), lines: 1, fault: Some(fault) }))
    }

    /// The fields of the current record, unless they are not UTF-8.
    #[inline]
    pub fn fields(&self) -> Option<impl ExactSizeIterator<Item = &str> + Clone> {
        let ends = &self.ends[..self.count];
        let text = str::from_utf8(&self.text[..ends.last().copied().unwrap_or(0)]).ok()?;
        let mut start = 0;
        let are_whole = ends.iter().all(|&end| text.is_char_boundary(end));
        are_whole
            .then(|| ends.iter().map(move |&end| &text[std::mem::replace(&mut start, end)..end]))
    }
}
