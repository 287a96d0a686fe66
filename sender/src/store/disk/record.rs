//! The bytes of the format: the stamp that starts every file, and a record's header.

use bytes::{Buf, BufMut};
use qwp_protocol::Timestamp;

use crate::error::{Error, ErrorKind};
use crate::frame::Role;

pub(super) const VERSION: u32 = 2;
pub(super) const STAMP_LEN: usize = 16;
const STAMP_MAGIC: &[u8; 8] = b"QWPSPOOL";

/// Appends a stamp. Its layout is the same in every version.
pub(super) fn write_stamp(out: &mut Vec<u8>, version: u32) {
    let start = out.len();
    out.put_slice(STAMP_MAGIC);
    out.put_u32_le(version);
    out.put_u32_le(crc32fast::hash(&out[start..]));
}

/// The version that the stamp at the start of `bytes` names, if it is intact.
pub(super) fn read_stamp(bytes: &[u8]) -> Option<u32> {
    let mut version = checked(bytes.get(..STAMP_LEN)?, 0)?.strip_prefix(STAMP_MAGIC)?;
    Some(version.get_u32_le())
}

/// `bytes` without their last four, if those are the checksum of the others.
pub(super) fn checked(bytes: &[u8], seed: u32) -> Option<&[u8]> {
    let (body, sum) = bytes.split_last_chunk()?;
    (checksum(body, seed) == u32::from_le_bytes(*sum)).then_some(body)
}

fn checksum(bytes: &[u8], seed: u32) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(seed);
    hasher.update(bytes);
    hasher.finalize()
}

/// A place between two frames: how many frames, and how many rows, have ever come before it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Mark {
    pub position: u64,
    pub rows: u64,
}

impl Mark {
    pub fn new(position: u64, rows: u64) -> Option<Self> {
        Some(Self { position, rows }).filter(|mark| mark.is_valid())
    }

    /// No spool reaches the limit by use, and it keeps sums of counts from overflowing.
    pub fn is_valid(self) -> bool {
        self.position.max(self.rows) < 1 << 62
    }

    /// Whether appending frames, or none, can lead from here to `later`.
    pub fn leads_to(self, later: Self) -> bool {
        self == later || (self.position < later.position && self.rows <= later.rows)
    }

    /// The mark behind a frame of `rows` rows that starts here.
    pub fn after(self, rows: u64) -> Self {
        Self { position: self.position + 1, rows: self.rows + rows }
    }

    pub fn write(self, out: &mut impl BufMut) {
        out.put_u64_le(self.position);
        out.put_u64_le(self.rows);
    }

    pub fn read(bytes: &mut &[u8]) -> Option<Self> {
        Self::new(bytes.try_get_u64_le().ok()?, bytes.try_get_u64_le().ok()?)
    }
}

/// What comes before a record's payload.
#[derive(Debug, Clone, Copy)]
pub(super) struct Header {
    pub role: Role,
    /// Whether the payload has the fields that version 2 added. A record says so itself, since the
    /// stamp of its file may be damaged.
    pub is_extended: bool,
    /// Only a dead letter can be deleted.
    pub deleted: bool,
    pub payload_len: u32,
    pub rows: u32,
    pub start: Mark,
    pub written: Timestamp,
    pub payload_sum: u32,
}

/// Ties a header to one offset of one file. Rows may hold any bytes, copies of records included,
/// but those do not pass for a header where they lie.
#[derive(Debug, Clone, Copy)]
pub(super) struct Location {
    pub salt: u32,
    pub offset: u64,
}

impl Location {
    fn seed(self) -> u32 {
        checksum(&self.offset.to_le_bytes(), self.salt)
    }
}

const ROLES: [Role; 5] = [Role::Loose, Role::Whole, Role::First, Role::Middle, Role::Last];

impl Header {
    pub const LEN: usize = 48;
    const MAGIC: &[u8; 4] = b"QWPR";

    /// The header for `payload`, written now.
    pub fn describing(payload: &[u8], start: Mark, rows: u64, role: Role) -> Result<Self, Error> {
        let (Ok(payload_len), Ok(rows)) = (payload.len().try_into(), rows.try_into()) else {
            return Err(Error::new(ErrorKind::Spool, "a frame of 4 GiB does not fit the spool"));
        };
        if !start.after(u64::from(rows)).is_valid() {
            let why = "the spool's counters have run out; drain the slot and remove it";
            return Err(Error::new(ErrorKind::Spool, why));
        }
        let (written, payload_sum) = (Timestamp::now(), crc32fast::hash(payload));
        let (is_extended, deleted) = (false, false);
        Ok(Self { role, is_extended, deleted, payload_len, rows, start, written, payload_sum })
    }

    pub fn end(&self) -> Mark {
        self.start.after(self.rows.into())
    }

    pub fn encode(&self, location: Location) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        let (body, sum) = bytes.split_at_mut(Self::LEN - 4);
        let mut out = &mut *body;
        out.put_slice(Self::MAGIC);
        // An abort is stored as a whole transaction without rows, which nothing else is.
        let stored = if self.role == Role::Abort { Role::Whole } else { self.role };
        out.put_u8(ROLES.iter().take_while(|role| **role != stored).count() as u8);
        out.put_u8(self.is_extended.into());
        out.put_u16_le(self.deleted.into());
        out.put_u32_le(self.payload_len);
        out.put_u32_le(self.rows);
        self.start.write(&mut out);
        out.put_i64_le(self.written.as_micros());
        out.put_u32_le(self.payload_sum);
        sum.copy_from_slice(&checksum(body, location.seed()).to_le_bytes());
        bytes
    }

    /// The header that starts `bytes`, if an intact one was written at `location`.
    pub fn decode(bytes: &[u8], location: Location) -> Option<Self> {
        let bytes = bytes.get(..Self::LEN).filter(|bytes| bytes.starts_with(Self::MAGIC))?;
        let mut fields = &checked(bytes, location.seed())?[Self::MAGIC.len()..];
        let mut header = Self {
            role: *ROLES.get(usize::from(fields.get_u8()))?,
            is_extended: *[false, true].get(usize::from(fields.get_u8()))?,
            deleted: fields.get_u16_le() != 0,
            payload_len: fields.get_u32_le(),
            rows: fields.get_u32_le(),
            start: Mark::read(&mut fields)?,
            written: Timestamp::from_micros(fields.get_i64_le()),
            payload_sum: fields.get_u32_le(),
        };
        if (header.role, header.rows) == (Role::Whole, 0) {
            header.role = Role::Abort;
        }
        header.end().is_valid().then_some(header)
    }
}
