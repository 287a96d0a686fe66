//! The acked mark on disk.
//!
//! Two copies are overwritten in turn, so a crash tears one at most and a full disk stops neither.

use bytes::{Buf, BufMut};

use super::dir::Dir;
use super::fs::Access;
use super::record::{self, Mark, STAMP_LEN, VERSION};
use crate::error::Error;

pub(super) const NAMES: [&str; 2] = ["checkpoint.0", "checkpoint.1"];
const LEN: usize = STAMP_LEN + 44;

/// Every field only grows, so the greater of two checkpoints is the newer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Checkpoint {
    /// Everything before it is acked or set aside.
    pub mark: Mark,
    /// Everything before it was written, so what is missing there is lost.
    pub tail: Mark,
    pub next_letter: u64,
}

impl Checkpoint {
    /// The newest complete copy, and the names of the damaged ones.
    pub fn load(dir: &Dir) -> Result<(Option<Self>, Vec<&'static str>), Error> {
        let (mut newest, mut damaged) = (None, Vec::new());
        for name in NAMES {
            let Some(mut file) = dir.open(name, Access::Read)? else { continue };
            let mut bytes = [0; LEN];
            let len = file.read_at(0, &mut bytes)?;
            match Self::decode(&bytes[..len]) {
                None if len > 0 => damaged.push(name),
                copy => newest = newest.max(copy),
            }
        }
        Ok((newest, damaged))
    }

    pub fn save(&self, dir: &Dir, sync: bool) -> Result<(), Error> {
        let bytes = self.encode();
        NAMES.iter().try_for_each(|name| {
            let mut file = dir.open_or_create(name)?;
            file.write_at(0, &bytes)?;
            if sync { file.sync() } else { Ok(()) }
        })
    }

    /// Removes both copies, so that the next owner starts from the oldest segment.
    pub fn remove(dir: &Dir) -> Result<(), Error> {
        NAMES.iter().try_for_each(|name| dir.remove(name))?;
        dir.sync()
    }

    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(LEN);
        record::write_stamp(&mut out, VERSION);
        self.mark.write(&mut out);
        self.tail.write(&mut out);
        out.put_u64_le(self.next_letter);
        out.put_u32_le(crc32fast::hash(&out));
        out
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let mut fields = record::checked(bytes.get(..LEN)?, 0)?.get(STAMP_LEN..)?;
        let (mark, tail) = (Mark::read(&mut fields)?, Mark::read(&mut fields)?);
        let next_letter = Mark::new(fields.get_u64_le(), 0)?.position;
        mark.leads_to(tail).then_some(Self { mark, tail, next_letter })
    }
}
