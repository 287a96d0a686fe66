//! What the server answers.

use std::borrow::Cow;
use std::fmt;

use crate::limits::MAX_ERROR_TEXT_LEN;
use crate::reader::{Reader, Result, ensure};

const OK: u8 = 0x00;

/// One response.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Response<'a> {
    /// Every message up to `sequence` is committed.
    Ok {
        /// The number of a message on this connection, from 0.
        sequence: i64,
        /// The tables committed since the last `Ok`.
        tables: Vec<TableTxn<'a>>,
    },
    /// These tables are durable up to these transactions. [`Tier::of`] its bytes says where.
    Durable {
        /// The tables that moved.
        tables: Vec<TableTxn<'a>>,
    },
    /// A message was refused, and the server drops all that follow it.
    Error {
        /// The class of the fault.
        status: Status,
        /// The message's number, or -1 if none is to blame.
        sequence: i64,
        /// The server's reason.
        text: Cow<'a, str>,
    },
}

/// Where a durable ack says that rows are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tier {
    /// In the object store.
    Replicated = 0x02,
    /// On the server's own disk.
    Local = 0x0E,
}

impl Tier {
    /// The tier of a response that is a durable ack.
    pub fn of(response: &[u8]) -> Option<Self> {
        [Self::Replicated, Self::Local]
            .into_iter()
            .find(|&it| response.first() == Some(&(it as u8)))
    }

    /// Appends a durable ack of this tier.
    pub fn encode(self, tables: &[TableTxn<'_>], out: &mut Vec<u8>) {
        out.push(self as u8);
        write_tables(out, tables);
    }
}

/// A table and a transaction number of its write-ahead log.
pub type TableTxn<'a> = (&'a str, i64);

/// The status byte of an error. A server may send one that has no constant here.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Status(pub u8);

macro_rules! statuses {
    ($($(#[$doc:meta])* $name:ident = $code:literal;)*) => {
        impl Status {
            $($(#[$doc])* pub const $name: Self = Self($code);)*
        }

        impl fmt::Display for Status {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self.0 {
                    $($code => f.write_str(stringify!($name)),)*
                    code => write!(f, "status {code:#04x}"),
                }
            }
        }
    };
}

statuses! {
    /// A type or a value does not convert into its column.
    SCHEMA_MISMATCH = 0x03;
    /// The message is malformed or past a limit.
    PARSE_ERROR = 0x05;
    /// A fault of the server, or a table that it will not create.
    INTERNAL_ERROR = 0x06;
    /// Permission is denied.
    SECURITY_ERROR = 0x08;
    /// The write is refused for now.
    WRITE_ERROR = 0x09;
    /// This host is not the writer.
    NOT_WRITABLE = 0x0C;
    /// The dictionary section leaves ids undefined.
    DICTIONARY_GAP = 0x0D;
}

impl<'a> Response<'a> {
    /// Decodes one whole response.
    pub fn decode(bytes: &'a [u8]) -> Result<Self> {
        let reader = &mut Reader(bytes);
        let response = match reader.byte()? {
            OK => Self::Ok {
                sequence: i64::from_le_bytes(reader.array()?),
                tables: read_tables(reader)?,
            },
            _ if Tier::of(bytes).is_some() => Self::Durable { tables: read_tables(reader)? },
            status => {
                let sequence = i64::from_le_bytes(reader.array()?);
                let len = read_len(reader)?;
                ensure(len <= MAX_ERROR_TEXT_LEN, "error text length")?;
                // A text cut at its limit may end inside a character, and is still a refusal.
                let text = String::from_utf8_lossy(reader.bytes(len)?);
                Self::Error { status: Status(status), sequence, text }
            }
        };
        reader.end().map(|()| response)
    }

    /// Appends the response. A durable ack is a replicated one, and an error's text is cut to its limit.
    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Ok { sequence, tables } => {
                out.push(OK);
                out.extend_from_slice(&sequence.to_le_bytes());
                write_tables(out, tables);
            }
            Self::Durable { tables } => Tier::Replicated.encode(tables, out),
            Self::Error { status, sequence, text } => {
                out.push(status.0);
                out.extend_from_slice(&sequence.to_le_bytes());
                write_text(out, &text[..text.floor_char_boundary(MAX_ERROR_TEXT_LEN)]);
            }
        }
    }
}

fn read_len(reader: &mut Reader<'_>) -> Result<usize> {
    reader.array().map(|bytes| u16::from_le_bytes(bytes).into())
}

fn read_tables<'a>(reader: &mut Reader<'a>) -> Result<Vec<TableTxn<'a>>> {
    let count = read_len(reader)?;
    reader.repeat(count, |reader| {
        let len = read_len(reader)?;
        Ok((reader.utf8(len)?, i64::from_le_bytes(reader.array()?)))
    })
}

fn write_text(out: &mut Vec<u8>, text: &str) {
    out.extend_from_slice(&(text.len() as u16).to_le_bytes());
    out.extend_from_slice(text.as_bytes());
}

fn write_tables(out: &mut Vec<u8>, tables: &[TableTxn<'_>]) {
    out.extend_from_slice(&(tables.len() as u16).to_le_bytes());
    for (name, txn) in tables {
        write_text(out, name);
        out.extend_from_slice(&txn.to_le_bytes());
    }
}
