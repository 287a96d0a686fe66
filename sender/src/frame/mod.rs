//! A frame: encoded rows that can be sent, decoded, split or stored without their producer.

mod body;
mod builder;
mod epoch;
mod standalone;

use std::sync::Arc;

use qwp_protocol::limits::HEADER_LEN;
use qwp_protocol::{Block, DecodeError, Flags, Row, Splitter, varint};

pub(crate) use builder::FrameBuilder;
pub(crate) use epoch::Epoch;
pub(crate) use standalone::StandaloneEncoder;

/// The table blocks of one message. Whoever sends it adds the header and the dictionary section.
///
/// Its bytes come from our encoder or have passed the decoder. Clones share them.
#[derive(Debug, Clone, Default)]
pub(crate) struct Frame {
    body: Arc<body::Body>,
    spans: Arc<[Span]>,
    rows: u64,
    gorilla: bool,
    epoch: Epoch,
    /// All its symbol ids are below this.
    symbol_count: u32,
    pub role: Role,
}

/// Where a block lies in the body, and its rows.
#[derive(Debug, Clone, Copy)]
struct Span {
    start: u32,
    end: u32,
    rows: u32,
}

/// A frame's part in a transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) enum Role {
    /// None: its rows may be delivered apart.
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

    /// The roles of a frame's front and back, once it is cut in two.
    fn cut(self) -> (Self, Self) {
        match self {
            Self::Loose => (self, self),
            _ => (
                Self::in_transaction(self.continues(), true),
                Self::in_transaction(true, self.defers()),
            ),
        }
    }
}

impl Frame {
    /// What a message adds to the body at most: its header and an empty dictionary section.
    pub const OVERHEAD: usize = HEADER_LEN + 4;

    /// A frame without rows, which only ends a transaction.
    pub fn empty(role: Role) -> Self {
        Self { role, ..Self::default() }
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    pub fn body(&self) -> &[u8] {
        &self.body.bytes
    }

    pub fn block_count(&self) -> u16 {
        self.spans.len() as u16
    }

    pub fn epoch(&self) -> &Epoch {
        &self.epoch
    }

    /// How many ids of its epoch a connection must know before it takes this frame.
    pub fn symbol_count(&self) -> u32 {
        self.symbol_count
    }

    pub fn flags(&self) -> Flags {
        Flags { defer_commit: self.role.defers(), gorilla: self.gorilla, delta_dictionary: true }
    }

    /// The memory that it holds, apart from its epoch.
    pub fn footprint(&self) -> u64 {
        const ALLOCATION_OVERHEAD: usize = 32;
        (size_of::<Self>()
            + self.body.bytes.capacity()
            + size_of_val(&*self.spans)
            + 4 * ALLOCATION_OVERHEAD) as u64
    }

    /// The table and the row count of each block.
    pub fn tables(&self) -> impl Iterator<Item = (&str, u64)> {
        self.spans.iter().map(|span| {
            let block = self.bytes_of(span);
            let name = varint::read(block).and_then(|(len, at)| block[at..].get(..len as usize));
            (name.and_then(|name| str::from_utf8(name).ok()).unwrap_or_default(), span.rows.into())
        })
    }

    /// The blocks, with symbol ids that [`Self::epoch`] defines.
    pub fn blocks(&self) -> impl Iterator<Item = Result<Block<'_>, DecodeError>> {
        self.spans.iter().map(|span| self.decode(span))
    }

    pub fn decode_rows(&self) -> Vec<Row> {
        let symbols = self.epoch.read();
        self.blocks()
            .flatten()
            .flat_map(|block| block.rows(&*symbols).collect::<Vec<_>>())
            .collect()
    }

    /// The blocks whose table is `wanted`, and the others.
    pub fn partition(&self, wanted: impl Fn(&str) -> bool) -> (Self, Self) {
        let (mut front, mut back) = (FrameBuilder::like(self), FrameBuilder::like(self));
        for (span, (table, _)) in self.spans.iter().zip(self.tables()) {
            let side = if wanted(table) { &mut front } else { &mut back };
            side.push_encoded(self.bytes_of(span), span.rows as usize);
        }
        self.halves(front, back)
    }

    /// The first `rows` rows, and the others.
    pub fn split_at(&self, rows: u64) -> Result<(Self, Self), DecodeError> {
        let (mut front, mut back) = (FrameBuilder::like(self), FrameBuilder::like(self));
        let mut wanted = rows as usize;
        for span in self.spans.iter() {
            let rows = span.rows as usize;
            if wanted == 0 || wanted >= rows {
                let side = if wanted == 0 { &mut back } else { &mut front };
                side.push_encoded(self.bytes_of(span), rows);
            } else {
                let block = self.decode(span)?;
                let mut splitter = Splitter::new(&block);
                front.push(&splitter.take(wanted));
                back.push(&splitter.take(rows));
            }
            wanted = wanted.saturating_sub(rows);
        }
        Ok(self.halves(front, back))
    }

    fn halves(&self, mut front: FrameBuilder, mut back: FrameBuilder) -> (Self, Self) {
        let roles = self.role.cut();
        let finish = |side: &mut FrameBuilder, role| Self {
            role,
            ..side.finish(&self.epoch, self.symbol_count)
        };
        (finish(&mut front, roles.0), finish(&mut back, roles.1))
    }

    fn bytes_of(&self, span: &Span) -> &[u8] {
        &self.body()[span.start as usize..span.end as usize]
    }

    fn decode(&self, span: &Span) -> Result<Block<'_>, DecodeError> {
        let bytes = self.bytes_of(span);
        match Block::decode(bytes, self.flags(), self.symbol_count)? {
            (block, len) if len == bytes.len() && block.rows == span.rows as usize => Ok(block),
            _ => Err(DecodeError::Invalid("block directory")),
        }
    }
}
