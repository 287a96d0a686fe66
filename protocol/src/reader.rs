//! Checked reading of untrusted bytes.

use crate::names::NameError;
use crate::varint;

/// Why bytes are not a valid message or response.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    /// The bytes end before what they describe.
    #[error("the bytes end too early")]
    Truncated,
    /// This part breaks a rule or a limit of the format.
    #[error("invalid {0}")]
    Invalid(&'static str),
    /// A table's name is not valid.
    #[error("table {0:?}: {1}")]
    TableName(String, NameError),
    /// A column's name is not valid.
    #[error("column {0:?}: {1}")]
    ColumnName(String, NameError),
    /// A block lists this column twice.
    #[error("column {0:?} is listed twice")]
    RepeatedColumn(String),
    /// The dictionary section starts past the ids that are defined.
    #[error("the dictionary section starts at id {start}, but only {known} ids are defined")]
    DictionaryGap {
        /// The section's first id.
        start: u32,
        /// How many ids were defined before it.
        known: u32,
    },
}

pub(crate) type Result<T> = std::result::Result<T, DecodeError>;

/// Fails with "invalid `what`" unless `valid`.
pub(crate) fn ensure(valid: bool, what: &'static str) -> Result<()> {
    if valid { Ok(()) } else { Err(DecodeError::Invalid(what)) }
}

/// The bytes that are still to be read.
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn bytes(&mut self, len: usize) -> Result<&'a [u8]> {
        self.0.split_off(..len).ok_or(DecodeError::Truncated)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.bytes(N)?.try_into().map_err(|_| DecodeError::Truncated)
    }

    pub fn byte(&mut self) -> Result<u8> {
        self.array().map(u8::from_le_bytes)
    }

    /// A varint of at most `limit`.
    #[inline]
    pub fn count(&mut self, limit: usize, what: &'static str) -> Result<usize> {
        let Some((value, len)) = varint::read(self.0) else {
            return Err(if self.0.len() < 5 {
                DecodeError::Truncated
            } else {
                DecodeError::Invalid(what)
            });
        };
        self.0 = &self.0[len..];
        ensure(value as usize <= limit, what).map(|()| value as usize)
    }

    pub fn utf8(&mut self, len: usize) -> Result<&'a str> {
        str::from_utf8(self.bytes(len)?).map_err(|_| DecodeError::Invalid("UTF-8"))
    }

    /// Bytes behind a varint length.
    pub fn prefixed(&mut self) -> Result<&'a [u8]> {
        let len = self.count(usize::MAX, "text length")?;
        self.bytes(len)
    }

    /// Text behind a varint length.
    pub fn str(&mut self) -> Result<&'a str> {
        str::from_utf8(self.prefixed()?).map_err(|_| DecodeError::Invalid("UTF-8"))
    }

    /// `count` items of at least a byte each, so that a false count reserves nothing.
    pub fn repeat<T>(
        &mut self,
        count: usize,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::with_capacity(count.min(self.0.len()));
        for _ in 0..count {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn end(&self) -> Result<()> {
        ensure(self.0.is_empty(), "bytes after the end")
    }
}
