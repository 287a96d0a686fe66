//! A frame as one QWP message that defines all its own symbols, and so decodes alone.

use std::collections::HashMap;

use qwp_protocol::limits::MAX_SYMBOLS;
use qwp_protocol::{
    ColumnType, DecodeError, Dictionary, Message, Renumbering, Symbols, check_block, encode, varint,
};

use super::{Epoch, Frame, FrameBuilder, Role, Run};

/// Writes standalone messages. It keeps its allocations from one frame to the next.
#[derive(Default)]
pub(crate) struct StandaloneEncoder {
    ids: Renumbering,
    /// The epoch and the number of ids that `section` defines.
    defined: Option<(Epoch, u32)>,
    section: Vec<u8>,
    /// Renumbered blocks, which must wait for the section that goes before them.
    blocks: Vec<u8>,
}

impl StandaloneEncoder {
    /// Appends the message, which does not carry the frame's role. Fails, with `out` as it was, if
    /// it finds that the frame's counts, ranges and ids disagree.
    pub fn write(&mut self, frame: &Frame, out: &mut Vec<u8>) -> Result<(), DecodeError> {
        let dictionary = frame.epoch().read();
        if !self.define_all(frame, &dictionary)? {
            return self.write_renumbered(frame, &dictionary, out);
        }
        drop(dictionary);
        for span in frame.spans() {
            let rows = check_block(frame.bytes_of(span), frame.gorilla, frame.symbol_count());
            if rows != Some(span.rows as usize) {
                return Err(DecodeError::Invalid("block"));
            }
        }
        let start = encode::begin(out, frame.flags(), frame.block_count());
        out.extend_from_slice(&self.section);
        out.extend_from_slice(frame.body());
        encode::finish(out, start);
        Ok(())
    }

    /// Readies a section with the frame's whole dictionary, and says so, if that is small beside
    /// the frame. Copying it costs far less than picking out and renumbering the symbols in use.
    fn define_all(&mut self, frame: &Frame, dictionary: &Dictionary) -> Result<bool, DecodeError> {
        let (epoch, count) = (frame.epoch(), frame.symbol_count());
        // Forgotten at the first chance, since an epoch can grow large.
        let earlier = self.defined.take();
        if dictionary.text_len() + count as usize > frame.len() / 2 {
            return Ok(false);
        }
        if count > dictionary.len() {
            return Err(DecodeError::Invalid("symbol id"));
        }
        if !earlier.is_some_and(|(earlier, ids)| earlier.is(epoch) && ids == count) {
            self.section.clear();
            let symbols = (0..count).map(|id| dictionary.text(id).unwrap_or_default());
            encode::delta(&mut self.section, 0, symbols);
        }
        self.defined = Some((epoch.clone(), count));
        Ok(true)
    }

    /// Like [`Self::write`], but the message defines only the symbols that it uses.
    fn write_renumbered(
        &mut self,
        frame: &Frame,
        dictionary: &Dictionary,
        out: &mut Vec<u8>,
    ) -> Result<(), DecodeError> {
        let Self { ids, blocks, .. } = self;
        ids.restart();
        blocks.clear();
        blocks.shrink_to(8 * frame.len());
        let symbols = frame.symbol_count().min(dictionary.len());
        for span in frame.spans() {
            let rows = ids.copy_block(frame.bytes_of(span), frame.gorilla, symbols, blocks);
            if rows != Some(span.rows as usize) {
                return Err(DecodeError::Invalid("block"));
            }
        }
        let start = encode::begin(out, frame.flags(), frame.block_count());
        dictionary.encode_picked(ids.old_ids(), out).ok_or(DecodeError::Invalid("symbol id"))?;
        out.extend_from_slice(blocks);
        encode::finish(out, start);
        Ok(())
    }
}

impl Frame {
    /// Reads what a [`StandaloneEncoder`] wrote, and checks all of it.
    pub fn read_standalone(bytes: &[u8], role: Role) -> Result<Self, DecodeError> {
        let message = Message::decode(bytes, 0)?;
        if !message.flags.delta_dictionary {
            return Err(DecodeError::Invalid("flags"));
        }
        let epoch = Epoch::default();
        for symbol in &message.delta.symbols {
            epoch.define(symbol);
        }
        let mut builder = FrameBuilder::new(message.flags.gorilla, bytes.len());
        for (block, bytes) in message.blocks.iter().zip(&message.block_bytes) {
            builder.push_encoded(bytes, block.rows);
        }
        Ok(Self { role, ..builder.finish(&epoch, message.delta.symbols.len() as u32) })
    }

    /// The same rows with an epoch of their own, which holds just the symbols that they use.
    pub fn detached(&self) -> Result<Self, DecodeError> {
        let mut bytes = Vec::new();
        StandaloneEncoder::default().write_renumbered(self, &self.epoch().read(), &mut bytes)?;
        Ok(Self::read_standalone(&bytes, self.role)?.with_runs(self.runs().into()))
    }

    /// The rows of consecutive `frames` as one transaction, with an epoch of their own. `None` if
    /// they are more than a standalone message can hold.
    pub fn join_detached<'a>(frames: impl IntoIterator<Item = &'a Self>) -> Option<Self> {
        const MAX_LEN: usize = 1 << 30;
        let (epoch, mut ids) = (Epoch::default(), HashMap::<String, u32>::new());
        let mut new_id = |text: &str| match ids.get(text) {
            Some(&id) => id,
            None => *ids.entry(text.to_owned()).or_insert(epoch.define(text).0),
        };
        let (mut builder, mut runs, mut rows) = (FrameBuilder::default(), Vec::new(), 0u32);
        for frame in frames {
            let symbols = frame.epoch().read();
            builder.gorilla |= frame.gorilla && builder.block_count() == 0;
            for block in frame.blocks() {
                let mut block = block.ok()?;
                let columns = block.columns.iter_mut();
                for column in columns.filter(|column| column.kind.ty == ColumnType::Symbol) {
                    let mut values = Vec::with_capacity(column.values.len());
                    for id in varint::iter(&column.values).take(column.count) {
                        varint::write(&mut values, new_id(symbols.text(id)?) as usize);
                    }
                    column.values = values.into();
                }
                builder.push(&block);
            }
            let start = rows;
            rows = rows.checked_add(frame.rows.try_into().ok()?)?;
            runs.extend(frame.runs().iter().map(|run| Run { row: start + run.row, ..*run }));
            if builder.len() > MAX_LEN || builder.block_count() > u16::MAX.into() {
                return None;
            }
        }
        let joined = builder.finish(&epoch, ids.len() as u32).with_runs(runs.into());
        (ids.len() <= MAX_SYMBOLS).then_some(Self { role: Role::Whole, ..joined })
    }
}
