//! The server's rules for table and column names.

use std::borrow::Cow;

/// What the server calls the designated column of a table that it creates.
pub const DEFAULT_TIME: &str = "timestamp";

/// Why a name is not valid.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NameError {
    /// It has no characters.
    #[error("the name is empty")]
    Empty,
    /// It has too many bytes.
    #[error("the name is too long: {len} bytes, and the limit is {limit}")]
    TooLong {
        /// Its length.
        len: usize,
        /// The most allowed.
        limit: usize,
    },
    /// It holds this character.
    #[error("the name holds the invalid character {0:?}")]
    Forbidden(char),
    /// A table name has a dot first, last or twice in a row.
    #[error("the name is invalid: a '.' may not come first, last or twice in a row")]
    MisplacedDot,
    /// A table name has a space first or last.
    #[error("the name is invalid: a space may not come first or last")]
    MisplacedSpace,
}

/// Checks a table name of at most `limit` bytes.
pub fn check_table(name: &str, limit: usize) -> Result<(), NameError> {
    check(name, limit, suits_table)?;
    if name.starts_with('.') || name.ends_with('.') || name.contains("..") {
        Err(NameError::MisplacedDot)
    } else if name.starts_with(' ') || name.ends_with(' ') {
        Err(NameError::MisplacedSpace)
    } else {
        Ok(())
    }
}

/// Checks a column name of at most `limit` bytes.
pub fn check_column(name: &str, limit: usize) -> Result<(), NameError> {
    check(name, limit, suits_column)
}

/// Whether a column's name may hold `c`.
#[inline]
pub const fn suits_column(c: char) -> bool {
    suits_table(c) && c != '.' && c != '-'
}

#[inline]
const fn suits_table(c: char) -> bool {
    !matches!(c, '?' | ',' | '\'' | '"' | '\\' | '/' | ':' | '(' | ')' | '+' | '*' | '%' | '~')
        && !matches!(c, '\0'..='\x0f' | '\x7f' | '\u{feff}')
}

fn check(name: &str, limit: usize, suits: fn(char) -> bool) -> Result<(), NameError> {
    match name.len() {
        0 => Err(NameError::Empty),
        len if len > limit => Err(NameError::TooLong { len, limit }),
        _ => name.chars().find(|&c| !suits(c)).map_or(Ok(()), |c| Err(NameError::Forbidden(c))),
    }
}

/// What a character of a field's name becomes in the name of its column.
#[inline]
pub const fn in_column(c: char) -> char {
    if suits_column(c) { c } else { '_' }
}

/// The spelling that is equal for all names that the server takes as one.
#[inline]
pub fn fold(name: &str) -> Cow<'_, str> {
    // Most names are all in lower case, and those letters and `_` lie above the capitals.
    if name.bytes().all(|byte| (byte as i8) > b'Z' as i8 || byte < b'A') {
        Cow::Borrowed(name)
    } else {
        name.chars().map(fold_char).collect()
    }
}

/// Whether the server takes two names as one.
pub fn same(a: &str, b: &str) -> bool {
    a == b || a.chars().map(fold_char).eq(b.chars().map(fold_char))
}

/// The server lowers one UTF-16 unit at a time, so it leaves the higher planes alone.
#[inline]
fn fold_char(c: char) -> char {
    match c {
        '\0'..='\x7f' => c.to_ascii_lowercase(),
        '\u{80}'..='\u{ffff}' => c.to_lowercase().next().unwrap_or(c),
        _ => c,
    }
}
