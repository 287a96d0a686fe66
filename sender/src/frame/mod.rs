//! A frame: encoded rows that can be sent, decoded, split or stored without their producer.

mod builder;
mod chain;
mod epoch;
mod join;
mod pack;
mod pool;
mod recycler;
mod runs;
mod split;
mod standalone;

use std::ops::Range;
use std::sync::Arc;

use qwp_protocol::limits::{HEADER_LEN, MAX_TABLES};
use qwp_protocol::{Block, DecodeError, Flags, Row, varint};

pub(crate) use builder::FrameBuilder;
pub(crate) use chain::Chain;
pub(crate) use epoch::Epoch;
pub(crate) use join::Bundle;
pub(crate) use pack::{Pack, Packer};
use pool::Home;
pub(crate) use runs::{GroupId, Run};
pub(crate) use standalone::StandaloneEncoder;

/// The table blocks of one message. Whoever sends it adds the header and the dictionary section.
///
/// Its bytes come from our encoder or have passed the decoder. Clones share them.
#[derive(Debug, Clone, Default)]
pub(crate) struct Frame {
    content: Arc<Content>,
    part: Part,
    /// In the order of their groups. Even an empty list would have a count that all threads write.
    runs: Option<Arc<[Run]>>,
    rows: u64,
    gorilla: bool,
    /// All its symbol ids are below this.
    symbol_count: u32,
    pub role: Role,
}

#[derive(Debug, Clone, Default)]
struct Content {
    body: Vec<u8>,
    spans: Spans,
    epoch: Epoch,
    home: Home,
}

/// What a frame has of its content: all, unless it comes from a [`Pack`].
#[derive(Debug, Clone, Default)]
struct Part {
    bytes: Range<usize>,
    blocks: Range<u32>,
}

impl Part {
    #[inline(always)]
    fn block_count(&self) -> usize {
        (self.blocks.end - self.blocks.start) as usize
    }
}

impl Content {
    fn new(body: Vec<u8>, spans: &[Span], epoch: Epoch, home: Home) -> Arc<Self> {
        Arc::new(Self { body, spans: Spans::of(spans), epoch, home })
    }

    #[inline]
    fn spans(&self) -> &[Span] {
        match &self.spans {
            Spans::One(span) => span,
            Spans::Other(spans) => spans,
        }
    }
}

/// Most frames have one block, which then takes no allocation.
#[derive(Debug, Clone)]
enum Spans {
    One([Span; 1]),
    Other(Box<[Span]>),
}

impl Spans {
    #[inline]
    fn of(spans: &[Span]) -> Self {
        if let [span] = *spans { Self::One([span]) } else { Self::Other(spans.into()) }
    }

    #[inline(always)]
    fn set(&mut self, spans: &[Span]) {
        match (&mut *self, spans) {
            (Self::One([own]), &[Span { start, end, rows }]) => *own = Span { start, end, rows },
            _ => *self = Self::of(spans),
        }
    }
}

impl Default for Spans {
    fn default() -> Self {
        Self::Other(Box::default())
    }
}

/// Where a block lies in the content, and its rows.
#[derive(Debug, Clone, Copy)]
struct Span {
    start: usize,
    end: usize,
    rows: u32,
}

/// A frame's part in a transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) enum Role {
    /// None: its groups and its other rows may be delivered apart.
    #[default]
    Loose,
    /// All of it.
    Whole,
    First,
    Middle,
    Last,
    /// It has no rows, and abandons the open transaction. It is never sent.
    Abort,
}

impl Role {
    pub fn in_transaction(continues: bool, defers: bool) -> Self {
        match (continues, defers) {
            (false, false) => Self::Whole,
            (false, true) => Self::First,
            (true, true) => Self::Middle,
            (true, false) => Self::Last,
        }
    }

    /// Whether the transaction began in an earlier frame.
    pub fn continues(self) -> bool {
        matches!(self, Self::Middle | Self::Last)
    }

    /// Whether the transaction ends in a later frame.
    pub fn defers(self) -> bool {
        matches!(self, Self::First | Self::Middle)
    }
}

impl Frame {
    /// What a message adds to the body at most: its header and an empty dictionary section.
    pub const OVERHEAD: usize = HEADER_LEN + 4;

    /// A body of this size is no longer [small](Self::is_small).
    const LARGE: usize = 8 << 10;

    /// A frame without rows, which only ends a transaction.
    pub fn empty(role: Role) -> Self {
        Self { role, ..Self::default() }
    }

    /// The bytes of its body.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.part.bytes.end - self.part.bytes.start
    }

    /// Whether what it costs to send is mostly that of a message, and not that of its bytes.
    #[inline]
    pub fn is_small(&self) -> bool {
        self.len() < Self::LARGE
    }

    /// Gorilla costs each block a byte, and needs three rows to save any. A frame of a few rows is
    /// either alone, when its size does not matter, or would be unpacked again to be joined.
    #[inline]
    pub fn is_worth_packing(rows: usize, blocks: usize) -> bool {
        const FEW: usize = 32;
        rows >= FEW.max(3 * blocks)
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    #[inline]
    pub fn body(&self) -> &[u8] {
        self.content.body.get(self.part.bytes.clone()).unwrap_or_default()
    }

    pub fn block_count(&self) -> u16 {
        self.part.block_count() as u16
    }

    pub fn epoch(&self) -> &Epoch {
        &self.content.epoch
    }

    /// How many ids of its epoch a connection must know before it takes this frame.
    pub fn symbol_count(&self) -> u32 {
        self.symbol_count
    }

    pub fn flags(&self) -> Flags {
        Flags { defer_commit: self.role.defers(), gorilla: self.gorilla, delta_dictionary: true }
    }

    /// Whether it makes one message of at most `limit` bytes.
    #[inline]
    pub fn fits(&self, limit: usize) -> bool {
        self.len() + Self::OVERHEAD <= limit && self.part.block_count() <= MAX_TABLES
    }

    /// The memory that it holds, apart from its epoch.
    #[inline]
    pub fn footprint(&self) -> u64 {
        /// For the content, its body and its spans.
        const ALLOCATIONS: usize = size_of::<Content>() + 3 * 32;
        let body = &self.content.body;
        let body =
            if self.len() == body.len() { ALLOCATIONS + body.capacity() } else { self.len() };
        let spans = self.part.block_count() * size_of::<Span>();
        (size_of::<Self>() + body + spans + size_of_val(self.runs())) as u64
    }

    /// The table and the row count of each block.
    pub fn tables(&self) -> impl Iterator<Item = (&str, u64)> {
        self.spans().iter().map(|span| (self.table_of(span), span.rows.into()))
    }

    /// The table of each block, and its bytes from its list of columns on. Two blocks have the same
    /// names and types if those of one start with the list of the other.
    pub fn outlines(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.spans().iter().map(|span| {
            let table = self.table_of(span);
            let start = varint::len(table.len()) + table.len() + varint::len(span.rows as usize);
            (table, self.bytes_of(span).get(start..).unwrap_or_default())
        })
    }

    /// The block at `index`, as [`Self::blocks`] gives it.
    pub fn block(&self, index: usize) -> Result<Block<'_>, DecodeError> {
        self.decode(&self.spans()[index])
    }

    /// The blocks, with symbol ids that [`Self::epoch`] defines.
    pub fn blocks(&self) -> impl Iterator<Item = Result<Block<'_>, DecodeError>> {
        self.spans().iter().map(|span| self.decode(span))
    }

    pub fn decode_rows(&self) -> Vec<Row> {
        let symbols = self.epoch().read();
        self.blocks()
            .flatten()
            .flat_map(|block| block.rows(&*symbols).collect::<Vec<_>>())
            .collect()
    }

    #[inline]
    fn spans(&self) -> &[Span] {
        &self.content.spans()[self.part.blocks.start as usize..self.part.blocks.end as usize]
    }

    fn table_of(&self, span: &Span) -> &str {
        let block = self.bytes_of(span);
        let name = varint::read(block).and_then(|(len, at)| block[at..].get(..len as usize));
        name.and_then(|name| str::from_utf8(name).ok()).unwrap_or_default()
    }

    fn bytes_of(&self, span: &Span) -> &[u8] {
        &self.content.body[span.start..span.end]
    }

    fn decode(&self, span: &Span) -> Result<Block<'_>, DecodeError> {
        let bytes = self.bytes_of(span);
        match Block::decode(bytes, self.flags(), self.symbol_count)? {
            (block, len) if len == bytes.len() && block.rows == span.rows as usize => Ok(block),
            _ => Err(DecodeError::Invalid("block directory")),
        }
    }
}
