//! What a connection owes its client.

use std::collections::BTreeMap;
use std::mem;

use qwp_protocol::{Response, TableTxn, Tier};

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
    /// For each tier of durable acks, what is acknowledged and not yet reported.
    undurable: Vec<(Tier, Txns)>,
}

impl Acks {
    pub fn new(tiers: &[Tier]) -> Self {
        let undurable = tiers.iter().map(|&tier| (tier, Txns::new())).collect();
        Self { undurable, ..Self::default() }
    }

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
            self.undurable.iter_mut().for_each(|(_, txns)| txns.extend(committed.clone()));
        }
    }

    /// Readies durable acks for the acknowledged transactions that still `exist`. If `is_held`,
    /// there is none of the last tier.
    pub fn report_durable(&mut self, is_held: bool, exists: impl Fn(&str, i64) -> bool) {
        let due = self.undurable.len().saturating_sub(is_held.into());
        for (tier, txns) in &mut self.undurable[..due] {
            let (mut txns, mut bytes) = (mem::take(txns), Vec::new());
            txns.retain(|table, txn| exists(table, *txn));
            if !txns.is_empty() {
                tier.encode(&list(&txns), &mut bytes);
                self.ready.push(bytes);
            }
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
