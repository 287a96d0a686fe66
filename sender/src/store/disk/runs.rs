//! The part of a record that says which rows belong to which group.

use std::sync::Arc;

use bytes::{Buf, BufMut};

use crate::frame::{GroupId, Run};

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

/// Takes the runs off the front of `bytes`. They have yet to be checked against their frame.
pub(super) fn read(bytes: &mut &[u8]) -> Option<Arc<[Run]>> {
    let len = RUN_LEN.checked_mul(bytes.try_get_u32_le().ok()? as usize)?;
    let run = |mut it: &[u8]| Run {
        group: GroupId(it.get_u64_le()),
        row: it.get_u32_le(),
        rows: it.get_u32_le(),
    };
    Some(bytes.split_off(..len)?.chunks_exact(RUN_LEN).map(run).collect())
}
