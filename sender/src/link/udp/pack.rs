//! Turns frames into datagrams: one table each, with dictionaries of their own.

use std::ops::Range;

use qwp_protocol::{Block, ColumnType, Creation, Dictionary, Flags, Renumbering, Splitter, encode};

use crate::frame::Frame;

const BYTES_TO_KEEP: usize = 256 << 10;

/// Datagrams that are ready to go, back to back in one buffer.
#[derive(Debug, Default)]
pub(super) struct Datagrams {
    bytes: Vec<u8>,
    ranges: Vec<Range<usize>>,
    sent: usize,
    ids: Renumbering,
}

impl Datagrams {
    pub fn unsent(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.ranges[self.sent..].iter().map(|range| &self.bytes[range.clone()])
    }

    pub fn unsent_len(&self) -> usize {
        self.ranges.get(self.sent).map_or(0, |first| self.bytes.len() - first.start)
    }

    /// Notes that `count` more have gone, and returns their bytes.
    pub fn advance(&mut self, count: usize) -> usize {
        let bytes = self.unsent().take(count).map(<[u8]>::len).sum();
        self.sent += count;
        bytes
    }

    /// Replaces them with those of `frame`. Fails with the reason if it cannot be packed, which
    /// the buffers rule out for every row that they keep.
    pub fn pack(&mut self, frame: &Frame, limit: usize) -> Result<(), String> {
        self.bytes.clear();
        self.ranges.clear();
        // One large frame does not set the size for ever.
        if self.bytes.capacity() > BYTES_TO_KEEP.max(16 * frame.len()) {
            (self.bytes, self.ranges) = Default::default();
        }
        self.sent = 0;
        let symbols = frame.epoch().read();
        for block in frame.blocks() {
            let block = block.map_err(|cause| cause.to_string())?;
            let mut splitter = Splitter::new(&block);
            while splitter.remaining() > 0 {
                let start = self.bytes.len();
                let packed = splitter.take_fitting(&mut self.bytes, limit, |piece, out| {
                    datagram(piece, &symbols, &mut self.ids, out)
                });
                packed.map_err(|row| {
                    format!("a row takes {} bytes, and max_datagram_size is {limit}", row.size)
                })?;
                self.ranges.push(start..self.bytes.len());
            }
        }
        Ok(())
    }
}

fn datagram<'a>(
    mut piece: Block<'a>,
    symbols: &'a Dictionary,
    ids: &mut Renumbering,
    out: &mut Vec<u8>,
) {
    for column in piece.columns.iter_mut().filter(|column| column.kind.ty == ColumnType::Symbol) {
        ids.restart();
        ids.apply(column);
        column.dictionary = ids.texts(symbols).map(Into::into);
    }
    // Any datagram may be the first of its table to arrive.
    let sent = piece.columns.iter().filter(|column| column.count > 0);
    let creation = Creation::for_columns(sent.map(|it| (it.name.as_bytes(), it.kind.ty)));
    let start = encode::begin(out, Flags::default(), 1 + u16::from(creation.is_some()));
    creation.inspect(|creation| creation.encode(out, piece.table, false));
    piece.encode(out, false);
    encode::finish(out, start);
}
