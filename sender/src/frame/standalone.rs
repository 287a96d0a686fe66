//! A frame as one QWP message that defines all its own symbols, and no others.

use qwp_protocol::{DecodeError, Message, Renumbering, encode};

use super::{Epoch, Frame, FrameBuilder, Role};

impl Frame {
    /// Appends the frame as a standalone message, which does not carry its role. Fails, with
    /// `out` as it was, if the frame's counts, ranges and ids disagree.
    pub fn write_standalone(
        &self,
        out: &mut Vec<u8>,
        ids: &mut Renumbering,
    ) -> Result<(), DecodeError> {
        let mut blocks = self.blocks().collect::<Result<Vec<_>, _>>()?;
        ids.restart();
        blocks.iter_mut().flat_map(|block| &mut block.columns).for_each(|column| ids.apply(column));

        let dictionary = self.epoch.read();
        let symbols = ids.texts(&*dictionary).ok_or(DecodeError::Invalid("symbol id"))?;
        let start = encode::begin(out, self.flags(), self.block_count());
        encode::delta(out, 0, symbols.into_iter());
        drop(dictionary);
        blocks.iter().for_each(|block| block.encode(out, self.gorilla));
        encode::finish(out, start);
        Ok(())
    }

    /// Reads what [`Self::write_standalone`] wrote, and checks all of it.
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
        self.write_standalone(&mut bytes, &mut Renumbering::default())?;
        Self::read_standalone(&bytes, self.role)
    }
}
