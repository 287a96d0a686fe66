//! Discards pending rows, so that nothing of them reaches a server or a disk.

use qwp_protocol::names;

use crate::buffer::set::BufferSet;
use crate::buffer::storage::tables::Tables;
use crate::frame::{Frame, GroupId};

impl BufferSet {
    /// Discards all pending rows, and returns their groups.
    pub fn clear(&mut self) -> Vec<GroupId> {
        let groups = self.drop_rows();
        self.forget_unused_symbols();
        self.symbols.new_bytes = 0;
        groups
    }

    /// Discards the pending rows of one table, and the groups that they are in. Returns those.
    pub fn clear_table(&mut self, name: &str) -> Vec<GroupId> {
        self.roll_back_if_open();
        let Some(id) = self.find(name) else { return Vec::new() };
        let table = &self.tables[id];
        let has_rows = table.pending().rows > 0;
        let has_sealed_rows = table.pending().rows > table.columns().rows;
        let mut groups = Vec::new();
        if !table.columns().runs.is_empty() || (has_sealed_rows && self.sealer.may_hold_groups()) {
            groups = self.clear_table_and_groups(name);
        } else {
            table.clear(id, &mut self.ledger);
            self.remove(id);
            if has_sealed_rows {
                self.sealer.finish_frame(&self.symbols);
                self.sealer.remove_table(name);
            }
        }
        if has_rows {
            self.forget_unused_symbols();
        }
        groups
    }

    /// Discards all pending rows, but keeps their memory for the next.
    pub fn recycle(&mut self) {
        self.roll_back_if_open();
        for id in self.ledger.waiting_tables() {
            self.tables[id].empty();
        }
        self.sealer.clear();
        self.is_handed_back = false;
        self.release();
    }

    /// Columns cannot lose rows from their middle, so this goes by way of frames.
    fn clear_table_and_groups(&mut self, name: &str) -> Vec<GroupId> {
        self.seal_all();
        let frames = std::mem::take(&mut self.sealer.frames);
        let oldest = self.oldest();
        self.drop_rows();
        let mut cleared = Vec::new();
        for frame in Frame::rejoin(&frames) {
            let in_table = frame.group_tables().filter(|(_, table)| names::same(table, name));
            cleared.extend(in_table.map(|(group, _)| group));
            let is_cleared = |group| cleared.binary_search(&group).is_ok();
            let pieces = frame.split_by_group(is_cleared).unwrap_or_else(|_| vec![frame]);
            let kept = pieces.iter().filter(|piece| !piece.groups().any(is_cleared));
            let kept = kept.map(|piece| piece.partition(|table| !names::same(table, name)).0);
            if let Some(frame) = Frame::join(&Vec::from_iter(kept)) {
                self.adopt(frame);
            }
        }
        self.ledger.backdate(oldest);
        cleared.dedup();
        cleared
    }

    /// Drops all tables with their rows, and returns the groups among those.
    fn drop_rows(&mut self) -> Vec<GroupId> {
        self.roll_back_if_open();
        if self.sealer.has_groups {
            self.seal_all();
        }
        let mut groups = Vec::from_iter(self.sealer.frames.iter().flat_map(Frame::groups));
        groups.dedup();
        while let Some(id) = self.ledger.newest_table() {
            self.tables[id].clear(id, &mut self.ledger);
        }
        self.sealer.clear();
        self.tables = Tables::new();
        groups
    }

    /// A frame takes all the earlier symbols of its dictionary along. So if discarded rows may have
    /// added any, the rows that are left get dictionaries of their own, and later rows a new one.
    /// An append copies only the symbols in use, so a `Buffer` needs none of this.
    fn forget_unused_symbols(&mut self) {
        if self.symbols.new_bytes == 0 || self.is_detached {
            return;
        }
        self.seal_all();
        for frame in &mut self.sealer.frames {
            let detached = frame.detached();
            debug_assert!(detached.is_ok(), "the frame comes from our own encoder");
            if let Ok(detached) = detached {
                *frame = detached;
            }
        }
        self.symbols.roll_over();
    }
}
