//! Checks a frame, and writes it as a message that decodes alone.

use qwp_protocol::{DecodeError, Renumbering, Symbols, encode};

use crate::frame::{Epoch, Frame};

/// It keeps its allocations from one frame to the next.
#[derive(Default)]
pub(super) struct Encoder {
    ids: Renumbering,
    /// The epoch and the number of ids that `section` defines.
    defined: Option<(Epoch, u32)>,
    section: Vec<u8>,
}

impl Encoder {
    /// Appends the message, unless the frame's counts, ranges and ids disagree.
    pub fn write(&mut self, frame: &Frame, out: &mut Vec<u8>) -> Result<(), DecodeError> {
        if !self.define_all(frame)? {
            return frame.write_standalone(out, &mut self.ids);
        }
        frame.blocks().try_for_each(|block| block.map(drop))?;
        let start = encode::begin(out, frame.flags(), frame.block_count());
        out.extend_from_slice(&self.section);
        out.extend_from_slice(frame.body());
        encode::finish(out, start);
        Ok(())
    }

    /// Readies a section with the frame's whole dictionary, and says so, if that is small beside
    /// the frame. Copying it costs far less than picking out and renumbering the symbols in use.
    fn define_all(&mut self, frame: &Frame) -> Result<bool, DecodeError> {
        let (epoch, count) = (frame.epoch(), frame.symbol_count());
        // Forgotten at the first chance, since an epoch can grow large.
        let earlier = self.defined.take();
        let dictionary = epoch.read();
        if dictionary.text_len() + count as usize > frame.body().len() / 2 {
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
}
