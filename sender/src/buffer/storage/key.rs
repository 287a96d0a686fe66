//! Short text as machine words, so that comparing or hashing it calls no function.

use std::ops::Deref;

/// Tells apart any two texts of up to [`Key::EXACT_LEN`] bytes, and most longer ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Key {
    head: u64,
    tail: u64,
    len: usize,
}

impl Key {
    pub const EXACT_LEN: usize = 16;

    /// For a literal, this all happens at compile time.
    #[inline(always)]
    pub fn of(text: &[u8]) -> Self {
        // Below 8 bytes the length stands in for the tail, so that "1" and "11" hash apart.
        let len = text.len();
        let (head, tail) = if let (Some(head), Some(tail)) = (text.first_chunk(), text.last_chunk())
        {
            (u64::from_le_bytes(*head), u64::from_le_bytes(*tail))
        } else if let (Some(head), Some(tail)) = (text.first_chunk(), text.last_chunk()) {
            (
                u64::from(u32::from_le_bytes(*head)) | u64::from(u32::from_le_bytes(*tail)) << 32,
                len as u64,
            )
        } else if let (Some(&first), Some(&last)) = (text.first(), text.last()) {
            (u64::from(first) | u64::from(text[len / 2]) << 8 | u64::from(last) << 16, len as u64)
        } else {
            (0, 0)
        };
        Self { head, tail, len }
    }

    #[inline(always)]
    pub fn words(self) -> u128 {
        u128::from(self.head) | u128::from(self.tail) << 64
    }
}

/// A table's or a column's name, as first spelt. The key comes first, since most rows read no more.
#[derive(Debug, Clone)]
#[repr(C)]
pub(crate) struct Label<Text = Box<str>> {
    key: Key,
    text: Text,
}

impl Label {
    pub fn new(text: &str) -> Self {
        Self { key: Key::of(text.as_bytes()), text: text.into() }
    }

    /// An empty label that no name matches, not even the empty one.
    pub fn unnamed() -> Self {
        Self { key: Key { head: 0, tail: 0, len: usize::MAX }, text: "".into() }
    }
}

impl Default for Label<String> {
    fn default() -> Self {
        Self { key: Key::of(&[]), text: String::new() }
    }
}

impl Label<String> {
    #[cold]
    pub fn set(&mut self, text: &str) {
        self.key = Key::of(text.as_bytes());
        text.clone_into(&mut self.text);
    }
}

impl<Text: Deref<Target = str>> Label<Text> {
    /// Whether it is spelt exactly as `name`.
    #[inline(always)]
    pub fn is(&self, name: &str) -> bool {
        self.has_key(Key::of(name.as_bytes()), name)
    }

    /// Like [`Self::is`], given the key of `name`.
    #[inline(always)]
    pub fn has_key(&self, key: Key, name: &str) -> bool {
        self.key.len == key.len
            && self.key.head == key.head
            && (key.len <= 8 || self.key.tail == key.tail)
            && (key.len <= Key::EXACT_LEN || *self.text == *name)
    }

    #[inline(always)]
    pub fn is_spelt_as(&self, other: &Label<String>) -> bool {
        self.has_key(other.key, &other.text)
    }

    #[inline]
    pub fn as_str(&self) -> &str {
        &self.text
    }
}
