//! The part of a record that says which rows belong to which group.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::{Buf, BufMut};
use qwp_protocol::DecodeError;

use crate::frame::{Frame, GroupId, Run};

const RUN_LEN: usize = 16;

pub(super) fn write(runs: &[Run], out: &mut Vec<u8>) {
    out.reserve(4 + RUN_LEN * runs.len());
    out.put_u32_le(runs.len() as u32);
    for run in runs {
        out.put_u64_le(run.group.0);
        out.put_u32_le(run.row);
        out.put_u32_le(run.rows);
    }
}

/// Takes the runs off the front of `bytes`. They mean nothing until they have passed [`check`].
pub(super) fn read(bytes: &mut &[u8]) -> Option<Arc<[Run]>> {
    let len = RUN_LEN.checked_mul(bytes.try_get_u32_le().ok()? as usize)?;
    let run = |mut it: &[u8]| Run {
        group: GroupId(it.get_u64_le()),
        row: it.get_u32_le(),
        rows: it.get_u32_le(),
    };
    Some(bytes.split_off(..len)?.chunks_exact(RUN_LEN).map(run).collect())
}

/// Checks all that cutting a frame relies on: each run lies within a block, and in each table the
/// groups follow one another, each without a gap.
pub(super) fn check(frame: &Frame) -> Result<(), DecodeError> {
    if frame.runs().is_empty() {
        return Ok(());
    }
    // For each table, its index and its rows. For each block, its table's index and its rows there.
    let (mut tables, mut blocks) = (HashMap::new(), Vec::new());
    for (table, rows) in frame.tables() {
        let next = tables.len();
        let (index, end) = tables.entry(table).or_insert((next, 0));
        blocks.push((*index, *end..*end + rows));
        *end += rows;
    }

    let mut runs = Vec::from_iter(frame.placed_runs());
    let is_in_order = runs.is_sorted_by_key(|(run, ..)| run.group);
    runs.sort_by_key(|(run, ..)| (run.group, run.row));
    // For each table, the group and the end of its latest run.
    let mut latest = vec![(None, 0); tables.len()];
    let follows_on = |(run, block, row): (Run, usize, u32)| {
        let Some((table, block)) = blocks.get(block) else { return false };
        let start = block.start + u64::from(row);
        let end = start + u64::from(run.rows);
        let (group, before) = std::mem::replace(&mut latest[*table], (Some(run.group), end));
        let is_placed =
            if group == Some(run.group) { start == before && row == 0 } else { start >= before };
        is_placed && start < end && end <= block.end
    };
    match is_in_order && runs.into_iter().all(follows_on) {
        true => Ok(()),
        false => Err(DecodeError::Invalid("list of groups")),
    }
}
