//! The verdict on a frame that is about to leave.

use std::sync::Arc;
use std::time::{Duration, Instant};

use qwp_protocol::{Block, names};

use super::Tables;
use super::conform::{conform, is_clean, rows_with};
use super::proof::{Proof, as_refusal};
use crate::config::SchemaMode;
use crate::error::Error;
use crate::frame::Frame;
use crate::schema::{ByTable, Catalog, Shape};

/// Rows are set aside, or add a column, only on a reading as recent as this, if one can be had.
/// A program that alters a table and then writes to it must not meet the old shape.
const RECENT: Duration = Duration::from_millis(100);

pub(in crate::session) enum Verdict {
    Fits,
    Converted(Frame),
    /// These rows, in the order of the bytes, have the same fault. Others may have another.
    Misfits {
        cause: Error,
        rows: Vec<u64>,
    },
    /// A table has to be looked up first.
    Awaited,
}

/// A block that may need work, with its index in the frame.
type Doubtful<'a> = (usize, Block<'a>);

impl Tables {
    /// A reading's age counts up to when the frame was `due` to leave. So an answer that it has waited
    /// for stays good, however long its other tables take.
    pub fn judge(&mut self, frame: &Frame, due: Instant, now: Instant) -> Verdict {
        self.find_verdict_on(frame, true, due, now)
    }

    /// Like [`Self::judge`], for the rows of several frames. A new column is [`Verdict::Awaited`],
    /// since it takes its type from the first of them that is found to fit by itself.
    pub fn judge_bundle(&mut self, merged: &Frame, now: Instant) -> Verdict {
        self.find_verdict_on(merged, false, now, now)
    }

    fn find_verdict_on(
        &mut self,
        frame: &Frame,
        may_add_columns: bool,
        due: Instant,
        now: Instant,
    ) -> Verdict {
        if self.asking.mode == SchemaMode::Off && self.proved_until.is_none_or(|until| until <= now)
        {
            self.known = ByTable::default();
            return Verdict::Fits;
        }
        self.sweep(now);
        self.follow_statements();
        let (mut doubtful, mut is_awaited) = (Vec::new(), false);
        for (index, (name, outline)) in frame.outlines().enumerate() {
            let may_hold_rows = self.asking.may_hold_rows();
            let table = self.visit(name, due, now);
            is_awaited |= table.is_awaited && (table.is_strict || may_hold_rows);
            doubtful.extend((!table.is_clean(outline)).then_some(index));
        }
        if is_awaited {
            return Verdict::Awaited;
        } else if doubtful.is_empty() {
            return Verdict::Fits;
        }
        let blocks = doubtful.into_iter().filter_map(|at| Some((at, frame.block(at).ok()?)));
        let blocks = Vec::from_iter(blocks);
        if let Some(verdict) = self.apply_proofs(frame, &blocks, now) {
            return verdict;
        }
        let is_new = |(_, block): &Doubtful<'_>| {
            let table = self.known.get(block.table);
            table.is_some_and(|table| table.lacks_a_column_of(block))
        };
        if !may_add_columns && blocks.iter().any(is_new) {
            return Verdict::Awaited;
        }
        loop {
            if let Some(verdict) = self.examine(frame, &blocks, due, now) {
                return verdict;
            }
        }
    }

    /// `frame` with what is known to convert. It asks nothing, and leaves what does not fit.
    pub fn converted(&self, frame: Frame) -> Frame {
        let symbols = frame.epoch().read();
        let blocks = frame.blocks().enumerate().filter_map(|(index, block)| {
            let block = block.ok()?;
            Some((index, conform(&block, &*self.shape_of(block.table)?, &symbols).ok()??))
        });
        frame.with_blocks(&Vec::from_iter(blocks))
    }

    /// The server has refused the one row or group in `frame`. If its words prove that it refuses
    /// others too, all frames are to be judged again.
    pub fn note_refusal(&mut self, frame: &Frame, cause: &Error, now: Instant) {
        let Some((name, proof)) = Proof::of(frame, cause, now + Catalog::FRESH_FOR) else { return };
        self.proved_until = proof.until;
        self.visit(name, now, now).proofs.push(proof);
        self.round += 1;
        self.release_at = Some(now);
    }

    fn shape_of(&self, table: &str) -> Option<Arc<Shape>> {
        let read = self.known.get(table).and_then(|table| table.shape());
        read.or(self.presumed.as_ref()).cloned()
    }

    fn apply_proofs(
        &mut self,
        frame: &Frame,
        blocks: &[Doubtful<'_>],
        now: Instant,
    ) -> Option<Verdict> {
        blocks.iter().find_map(|(_, first)| {
            let proofs = &mut self.known.get_mut(first.table)?.proofs;
            proofs.retain(|proof| proof.until.is_none_or(|until| now < until));
            let proof = proofs.iter().find(|proof| !proof.rows_in(first).is_empty())?;
            let rows = rows_of_table(frame, blocks, first.table, |block| proof.rows_in(block));
            Some(Verdict::Misfits { cause: proof.cause.clone(), rows })
        })
    }

    /// `None` if it has changed what is known, and is to be called again.
    fn examine(
        &mut self,
        frame: &Frame,
        blocks: &[Doubtful<'_>],
        due: Instant,
        now: Instant,
    ) -> Option<Verdict> {
        let symbols = frame.epoch().read();
        let (mut converted, mut fault) = (Vec::new(), None);
        let (mut is_awaited, mut has_new_columns) = (false, false);
        for (index, block) in blocks {
            let shape = self.shape_of(block.table);
            let table = self.visit(block.table, due, now);
            let (age, is_new) = (table.age(due), table.lacks_a_column_of(block));
            has_new_columns |= is_new;
            let Some(shape) = shape.filter(|shape| is_new || !is_clean(block, shape)) else {
                table.note_clean(block);
                continue;
            };
            let conformed = conform(block, &shape, &symbols);
            if (is_new || conformed.is_err()) && age.is_some_and(|age| age >= RECENT) {
                if self.confirm(block.table, now) {
                    is_awaited = true;
                } else if conformed.is_err() && age >= Some(Catalog::FRESH_FOR) {
                    // The table may have changed long since, so the server is to judge.
                    self.known.get_mut(block.table)?.forget(&self.catalog);
                    return None;
                }
            }
            match conformed {
                Ok(conformed) => converted.extend(conformed.map(|block| (*index, block))),
                Err(misfit) => _ = fault.get_or_insert((block.table, misfit, shape)),
            }
        }

        if is_awaited {
            Some(Verdict::Awaited)
        } else if let Some((table, (column, misfit), shape)) = fault {
            let rows_in = |block: &Block<'_>| rows_with(block, (column, misfit), &shape, &symbols);
            let cause = as_refusal(misfit.error(column).in_table(table));
            Some(Verdict::Misfits { cause, rows: rows_of_table(frame, blocks, table, rows_in) })
        } else if has_new_columns {
            for (_, block) in blocks {
                if let Some(table) = self.known.get_mut(block.table) {
                    table.create_columns(block, self.is_http, &self.catalog, now);
                }
            }
            None
        } else if converted.is_empty() {
            Some(Verdict::Fits)
        } else {
            Some(Verdict::Converted(frame.with_blocks(&converted)))
        }
    }
}

/// The rows that `rows_in` picks from each block of `table`, counted from the start of the frame.
fn rows_of_table(
    frame: &Frame,
    blocks: &[Doubtful<'_>],
    table: &str,
    rows_in: impl Fn(&Block<'_>) -> Vec<usize>,
) -> Vec<u64> {
    let (starts, mut rows) = (frame.block_starts(), Vec::new());
    for (index, block) in blocks.iter().filter(|(_, block)| names::same(block.table, table)) {
        rows.extend(rows_in(block).into_iter().map(|row| u64::from(starts[*index]) + row as u64));
    }
    rows
}
