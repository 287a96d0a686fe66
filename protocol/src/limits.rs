//! What a server with default settings takes.

/// The only version of the protocol.
pub const VERSION: u8 = 1;
/// The size of a message's header.
pub const HEADER_LEN: usize = 12;
/// The largest message under any server setting.
pub const MAX_MESSAGE_LEN: usize = 16 << 20;
/// The size cap to assume until a server names its own: 1.9 MiB.
pub const ASSUMED_MESSAGE_LEN: usize = (19 << 20) / 10;
/// The longest table or column name, in bytes.
pub const MAX_NAME_LEN: usize = 127;
/// The most rows in a block.
pub const MAX_ROWS: usize = 1_000_000;
/// The most columns in a block, the designated timestamp included.
pub const MAX_COLUMNS: usize = 2048;
/// The most distinct tables on a connection.
pub const MAX_TABLES: usize = 10_000;
/// The most entries in a dictionary.
pub const MAX_SYMBOLS: usize = 2_000_000;
/// The most dimensions of an array.
pub const MAX_RANK: usize = 32;
/// The most bits of a geohash.
pub const MAX_GEOHASH_BITS: u8 = 60;
/// The longest text in an error response.
pub const MAX_ERROR_TEXT_LEN: usize = 1024;
/// The uncommitted rows at which a server that does not say otherwise commits a table by itself.
pub const ASSUMED_UNCOMMITTED_ROWS: u64 = 1_000_000;
/// The least capacity that a symbol column can be given, and the most.
pub const SYMBOL_CAPACITIES: std::ops::RangeInclusive<u32> = 2..=1 << 30;
