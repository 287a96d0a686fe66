//! Reads a statement word by word.

use std::fmt::Display;

pub(super) struct Refusal {
    pub words: String,
    pub position: usize,
}

pub(super) type Result<T> = std::result::Result<T, Refusal>;

#[derive(Clone)]
pub(super) struct Tokens<'a> {
    rest: &'a str,
    len: usize,
}

impl<'a> Tokens<'a> {
    pub fn of(statement: &'a str) -> Self {
        let statement = statement.trim_end().trim_end_matches(';');
        Self { rest: statement.trim_start(), len: statement.len() }
    }

    /// The next word, sign or quoted text, which comes without its quotes.
    pub fn next(&mut self) -> Result<&'a str> {
        let first = self.rest.chars().next().ok_or_else(|| self.unknown())?;
        let is_in_word = |char: char| char.is_alphanumeric() || matches!(char, '_' | '-' | '.');
        let (token, rest) = match first {
            '"' | '\'' => self.rest[1..].split_once(first).ok_or_else(|| self.unknown())?,
            _ if is_in_word(first) => self
                .rest
                .split_at(self.rest.find(|char| !is_in_word(char)).unwrap_or(self.rest.len())),
            _ => self.rest.split_at(first.len_utf8()),
        };
        self.rest = rest.trim_start();
        Ok(token)
    }

    /// Passes over these `words`, if all of them come next.
    pub fn eat(&mut self, words: &str) -> bool {
        let mut ahead = self.clone();
        let is_there = words.split(' ').all(|word| {
            !ahead.rest.starts_with(['"', '\''])
                && ahead.next().is_ok_and(|token| token.eq_ignore_ascii_case(word))
        });
        if is_there {
            *self = ahead;
        }
        is_there
    }

    pub fn expect(&mut self, words: &str) -> Result<()> {
        if self.eat(words) { Ok(()) } else { Err(self.unknown()) }
    }

    /// Passes over all up to and with these `words`, if they come at all.
    pub fn seek(&mut self, words: &str) -> bool {
        let mut ahead = self.clone();
        while !ahead.eat(words) {
            if ahead.next().is_err() {
                return false;
            }
        }
        *self = ahead;
        true
    }

    pub fn argument_of(&mut self, function: &str) -> Option<&'a str> {
        self.seek(&format!("{function} (")).then(|| self.next().ok())?
    }

    /// Reads items with commas between them.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn end(&self) -> Result<()> {
        if self.rest.is_empty() { Ok(()) } else { Err(self.unknown()) }
    }

    pub fn unknown(&self) -> Refusal {
        self.refuse("the testkit does not know this statement")
    }

    pub fn refuse(&self, words: impl Display) -> Refusal {
        Refusal { words: words.to_string(), position: self.len - self.rest.len() }
    }

    pub fn no_table(&self, table: &str) -> Refusal {
        self.refuse(format_args!("table does not exist [table={table}]"))
    }
}
