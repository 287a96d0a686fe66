//! Turns QWP messages into committed rows.

use std::collections::HashMap;
use std::mem;

use qwp_protocol::ColumnType::{Date, Long};
use qwp_protocol::limits::{ASSUMED_UNCOMMITTED_ROWS, MAX_TABLES};
use qwp_protocol::{Block, DecodeError, Message, Position, Row, Status, Value, names};

use crate::acks::Txns;
use crate::convert;
use crate::shared::Shared;
use crate::sync::lock;
use crate::tables::{Refusal, Tables, UsedTables};

/// A connection's dictionary and its open group, which is rolled back by never being committed.
pub(crate) struct Ingest<'a> {
    shared: &'a Shared,
    dictionary: Vec<String>,
    tables_seen: UsedTables,
    in_group: bool,
    pending: Vec<Row>,
    /// By folded table name.
    pending_counts: HashMap<String, usize>,
    committed: Txns,
}

impl<'a> Ingest<'a> {
    pub fn new(shared: &'a Shared) -> Self {
        let (dictionary, tables_seen, pending, pending_counts, committed) = Default::default();
        Self {
            shared,
            dictionary,
            tables_seen,
            in_group: false,
            pending,
            pending_counts,
            committed,
        }
    }

    pub fn is_in_group(&self) -> bool {
        self.in_group
    }

    /// Decodes a message and takes its dictionary section.
    pub fn decode<'m>(&mut self, bytes: &'m [u8]) -> Result<(Message<'m>, Vec<Row>), Refusal> {
        let message = Message::decode(bytes, self.dictionary.len() as u32).map_err(|error| {
            let status = match error {
                DecodeError::DictionaryGap { .. } => Status::DICTIONARY_GAP,
                DecodeError::TableName(..) => Status::INTERNAL_ERROR,
                DecodeError::ColumnName(..) => Status::SCHEMA_MISMATCH,
                _ => Status::PARSE_ERROR,
            };
            Refusal::violation(status, error)
        })?;
        if message.blocks.iter().any(|block| block.rows > 0 && block.columns.is_empty()) {
            return Err(Refusal::violation(Status::PARSE_ERROR, "a block has rows but no columns"));
        }
        let (start, symbols) = (message.delta.start as usize, &message.delta.symbols);
        let overwritten = start..self.dictionary.len().min(start + symbols.len());
        self.dictionary.splice(overwritten, symbols.iter().map(|&symbol| symbol.to_owned()));
        let rows =
            message.blocks.iter().flat_map(|block| block.rows(&self.dictionary[..])).collect();
        Ok((message, rows))
    }

    /// Adds a message's rows to the group and, unless it defers, commits the group.
    pub fn append(
        &mut self,
        message: &Message<'_>,
        rows: Vec<Row>,
    ) -> Result<Option<Txns>, Refusal> {
        let mut rows = rows.into_iter();
        for block in &message.blocks {
            let table = names::fold(block.table).into_owned();
            if self.tables_seen.add(&table) > MAX_TABLES {
                let text = format!("too many distinct tables, limit: {MAX_TABLES}");
                return Err(Refusal::violation(Status::WRITE_ERROR, text));
            }
            let mut rows = Vec::from_iter(rows.by_ref().take(block.rows));
            check(&mut lock(&self.shared.tables), block, &self.dictionary, &mut rows)?;
            *self.pending_counts.entry(table.clone()).or_default() += block.rows;
            self.pending.append(&mut rows);
            self.commit_if_full(table);
        }
        self.in_group = message.flags.defer_commit;
        if self.in_group {
            return Ok(None);
        }
        let (tables, mut rows) =
            (mem::take(&mut self.pending_counts), mem::take(&mut self.pending));
        let allowed = lock(&self.shared.tables).check_permission(&self.tables_seen, &mut rows);
        if let Err(refusal) = allowed {
            self.shared.commit(rows);
            return Err(refusal);
        }
        self.commit(tables, rows);
        Ok(Some(mem::take(&mut self.committed)))
    }

    /// The server commits a table on the spot once it reaches the row cap.
    fn commit_if_full(&mut self, table: String) {
        let cap = lock(&self.shared.settings).max_uncommitted_rows;
        let count = self.pending_counts[&table];
        if count >= cap.unwrap_or(ASSUMED_UNCOMMITTED_ROWS as usize) {
            self.pending_counts.remove(&table);
            let rows =
                self.pending.extract_if(.., |row| names::fold(&row.table) == table).collect();
            self.commit(HashMap::from([(table, count)]), rows);
        }
    }

    fn commit(&mut self, counts: HashMap<String, usize>, rows: Vec<Row>) {
        let written = counts.iter().filter(|(_, rows)| **rows > 0);
        self.committed.extend(written.map(|(table, _)| lock(&self.shared.tables).commit(table)));
        self.shared.commit(rows);
    }
}

/// Checks a block against its table, creating what is missing, and converts its `rows`.
fn check(
    tables: &mut Tables,
    block: &Block<'_>,
    dictionary: &[String],
    rows: &mut [Row],
) -> Result<(), Refusal> {
    let is_default_time = |name: &str| name.is_empty() || names::same(name, names::DEFAULT_TIME);
    let time = block.columns.iter().find(|column| is_default_time(column.name));
    if time.is_some()
        && !tables.exists(block.table)
        && block.columns.iter().all(|it| !it.name.is_empty())
    {
        let text = format!(
            "table {:?} would be created with two columns named \"timestamp\", which corrupts it",
            block.table
        );
        return Err(Refusal::violation(Status::SCHEMA_MISMATCH, text));
    }
    let table = tables.open(block.table, time.map(|column| column.kind));
    if block.columns.iter().filter(|column| table.is_designated(column.name)).count() > 1 {
        let text =
            format!("table {:?} has its designated column both by name and unnamed", block.table);
        return Err(Refusal::violation(Status::SCHEMA_MISMATCH, text));
    }
    let mut is_converted = false;
    for column in &block.columns {
        // An array column without values has no rank to check.
        if column.kind.ty == qwp_protocol::ColumnType::DoubleArray && column.count == 0 {
            continue;
        }
        let target = table.column_or_create(column.name, column.kind);
        let is_time = table.is_designated(column.name);
        if is_time && !(column.kind.ty.is_timestamp() || matches!(column.kind.ty, Long | Date)) {
            // The server converts nothing here. It fails, or reads 8 bytes for each row.
            let refusal = table.mismatch(column.name, column.kind, target);
            return Err(Refusal { status: Status::INTERNAL_ERROR, ..refusal });
        } else if !is_time && !convert::is_listed(column.kind, target) {
            return Err(table.mismatch(column.name, column.kind, target));
        }
        is_converted |= column.kind != target;
        if column.kind == target && !is_time {
            continue;
        }
        let mut position = Position::default();
        for value in (0..block.rows).filter_map(|_| column.next_value(&mut position, dictionary)) {
            match value {
                Value::Timestamp(time) if is_time => table.check_time(time)?,
                _ if column.nulls.is_empty() && value.reads_as_null() => {}
                _ if convert::fits(&value, target) => {}
                _ => {
                    return Err(table.mismatch(
                        column.name,
                        format!("{:?}", value.to_string()),
                        target,
                    ));
                }
            }
        }
    }
    if is_converted {
        rows.iter_mut().for_each(|row| table.convert(row));
    }
    Ok(())
}

/// Takes one datagram. Its sender hears nothing, so every refusal goes among the violations.
pub(crate) fn datagram(shared: &Shared, bytes: &[u8]) {
    if let Err(why) = try_datagram(shared, bytes) {
        shared.record_violation(why);
    }
    shared.record_message(bytes);
}

fn try_datagram(shared: &Shared, bytes: &[u8]) -> Result<(), String> {
    let cap = lock(&shared.settings).max_message_len;
    if bytes.len() > cap {
        return Err(format!("a datagram has {} bytes, and the cap is {cap}", bytes.len()));
    }
    let (message, mut rows) = Ingest::new(shared).decode(bytes).map_err(|refusal| refusal.text)?;
    if message.flags.delta_dictionary || message.flags.defer_commit {
        return Err("a datagram has a flag that needs a connection".into());
    }
    // The blocks before a bad one stay committed.
    message.blocks.iter().try_for_each(|block| {
        let mut rows = Vec::from_iter(rows.drain(..block.rows));
        check(&mut lock(&shared.tables), block, &[], &mut rows).map_err(|refusal| refusal.text)?;
        shared.commit(rows);
        Ok(())
    })
}
