//! What a connection owes its client.

use std::collections::BTreeMap;
use std::mem;

use qwp_protocol::{Response, TableTxn};

/// An `OK` is due after this many commits, even while input keeps coming.
const COMMITS_PER_OK: usize = 8;

/// The latest transaction of each table.
pub(crate) type Txns = BTreeMap<String, i64>;

#[derive(Default)]
pub(crate) struct Acks {
    /// Encoded responses that are ready to go, in order.
    pub ready: Vec<Vec<u8>>,
    commits: usize,
    last_sequence: i64,
    committed: Txns,
    acked: Txns,
}

impl Acks {
    pub fn commit(&mut self, sequence: i64, tables: Txns) {
        self.commits += 1;
        self.last_sequence = sequence;
        self.committed.extend(tables);
        if self.commits >= COMMITS_PER_OK {
            self.acknowledge();
        }
    }

    /// Readies one `OK` for all the commits since the last.
    pub fn acknowledge(&mut self) {
        if mem::take(&mut self.commits) > 0 {
            let committed = mem::take(&mut self.committed);
            self.push(&Response::Ok { sequence: self.last_sequence, tables: list(&committed) });
            self.acked.extend(committed);
        }
    }

    /// Readies a durable ack for all that has been acknowledged.
    pub fn report_durable(&mut self) {
        let acked = mem::take(&mut self.acked);
        if !acked.is_empty() {
            self.push(&Response::Durable { tables: list(&acked) });
        }
    }

    pub fn push(&mut self, response: &Response<'_>) {
        let mut bytes = Vec::new();
        response.encode(&mut bytes);
        self.ready.push(bytes);
    }
}

fn list(txns: &Txns) -> Vec<TableTxn<'_>> {
    txns.iter().map(|(table, txn)| (table.as_str(), *txn)).collect()
}
