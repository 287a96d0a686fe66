//! The queue of a simulation, and the true account of every row in it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use qwp_protocol::{Block, Column, ColumnType, Kind, Symbols, varint};

use super::plan::{Plan, TABLES, Theme};
use crate::config::Transport;
use crate::error::{Error, ErrorKind};
use crate::frame::{Bundle, Epoch, Frame, FrameBuilder, GroupId, Packer, Role, Run};
use crate::queue::Progress;
use crate::session::Outbox;
use crate::status::{DeadLetter, Event, State};
use crate::store::{Extent, Stored};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Account {
    /// Still queued, or discarded: the session does not say which rows those were.
    Open,
    Acked,
    Dead,
    Lost,
}

#[derive(Debug)]
pub struct Row {
    pub table: usize,
    pub symbol: String,
    pub position: usize,
    /// The first row of its transaction or else of its group, or itself.
    pub unit: usize,
    pub group: Option<GroupId>,
    pub is_bad: bool,
    pub is_committed: bool,
    pub is_aborted: bool,
    pub is_untried: bool,
    pub account: Account,
}

pub struct Model {
    pub plan: Plan,
    pub is_calm: bool,
    /// By id.
    pub rows: Vec<Row>,
    /// By position: the frame, unless the disk has lost it, and its rows.
    queue: Vec<(Option<Frame>, Range<usize>)>,
    epoch: Epoch,
    /// The first row of the open transaction.
    transaction: Option<usize>,
    mark: usize,
    open_behind_mark: u64,
    pub acked: u64,
    pub dead: u64,
    lost: u64,
    pub discarded: u64,
    /// The rows that waiters will hear of.
    told: u64,
    /// The refusals that the session has heard, and the units that were refused by themselves.
    pub refusals: usize,
    refused_alone: BTreeSet<usize>,
    /// The bad rows that are left of a burst.
    burst: usize,
    /// By table, the newest row that has been committed.
    newest: [Option<usize>; TABLES.len()],
    pub has_stalled: bool,
    /// How many the session has fetched.
    pub bundles: usize,
}

impl Model {
    pub fn new(plan: Plan) -> Self {
        Self {
            plan,
            is_calm: false,
            rows: Vec::new(),
            queue: Vec::new(),
            epoch: Epoch::default(),
            transaction: None,
            mark: 0,
            open_behind_mark: 0,
            acked: 0,
            dead: 0,
            lost: 0,
            discarded: 0,
            told: 0,
            refusals: 0,
            refused_alone: BTreeSet::new(),
            burst: 0,
            newest: Default::default(),
            has_stalled: false,
            bundles: 0,
        }
    }

    pub fn is_drained(&self) -> bool {
        self.mark == self.queue.len()
    }

    /// Queues one of the plan's frames.
    pub fn write_planned(&mut self, is_last: bool) {
        let plan = &mut self.plan;
        if plan.mishap(20) {
            // The process died here, and the next one knows nothing of the transaction.
            self.transaction = None;
        }
        let may_abort = matches!(plan.theme, Theme::Aborts | Theme::Anything);
        if let Some(first) = self.transaction.take_if(|_| may_abort && plan.one_in(3)) {
            self.rows[first..].iter_mut().for_each(|row| row.is_aborted = true);
            let end = self.rows.len();
            return self.queue.push((Some(Frame::empty(Role::Abort)), end..end));
        }
        let is_bare_commit = self.transaction.is_some() && plan.one_in(5);
        let count = if is_bare_commit { 0 } else { plan.random.usize(1..=plan.max_rows) };
        // A long run of the bad table alone leaves no good row near to compare it with.
        let tables = if plan.frames > 100 { 1 } else { plan.random.usize(1..=TABLES.len()) };
        let mut tables = Vec::from_iter((0..count).map(|_| plan.random.usize(..tables)));
        if !plan.has_groups {
            tables.sort_unstable();
        }
        let defers = !is_last && !is_bare_commit && plan.random.bool();
        self.write(&tables, defers, false);
    }

    /// Queues a row that the server takes, in each table.
    pub fn write_good_rows(&mut self) {
        self.write(&[0, 1, 2, 3], false, true);
    }

    /// Queues a row for each of `tables`: as one frame or, as if they were an oversized group, as
    /// several.
    fn write(&mut self, tables: &[usize], defers: bool, is_good: bool) {
        if self.plan.one_in(4) {
            self.epoch = Epoch::default();
        }
        let (first, continues) = (self.rows.len(), self.transaction.is_some());
        let is_transaction = self.plan.settings.queue.transaction;
        self.transaction = self.transaction.or(is_transaction.then_some(first));
        let is_oversized = self.plan.has_groups && tables.len() > 1 && self.plan.one_in(5);
        let (mut symbols, mut rest) = (Vec::new(), tables);
        while !rest.is_empty() {
            let (start, plan) = (self.rows.len(), &mut self.plan);
            let is_group = is_oversized || (plan.has_groups && plan.random.bool());
            let len = match is_group {
                true if is_oversized => rest.len(),
                true => plan.random.usize(1..=rest.len().min(6)),
                false => 1,
            };
            for &table in rest.split_off(..len).unwrap() {
                let group = is_group.then_some(GroupId(start as u64 + 1));
                symbols.push(self.add_row(
                    table,
                    self.transaction.unwrap_or(start),
                    group,
                    is_good,
                ));
            }
        }
        self.transaction.take_if(|_| !defers);

        let (mut start, end) = (first, self.rows.len());
        loop {
            let until = if is_oversized { self.plan.random.usize(start + 1..=end) } else { end };
            let mut frame = self.seal(start..until, &symbols[start - first..]);
            if is_transaction || (start, until) != (first, end) {
                let defers = (is_transaction && defers) || until < end;
                frame.role = Role::in_transaction(continues || start > first, defers);
            }
            self.rows[start..until].iter_mut().for_each(|row| row.position = self.queue.len());
            let is_lost = !is_good && self.plan.mishap(25);
            self.queue.push(((!is_lost).then_some(frame), start..until));
            start = until;
            if start == end {
                return;
            } else if self.plan.mishap(10) {
                // The process died here. The next one closes the run with a frame outside it.
                self.rows.truncate(start);
                self.rows[first..].iter_mut().for_each(|row| row.is_aborted = true);
                self.transaction = None;
                return self.queue.push((Some(Frame::default()), start..start));
            }
        }
    }

    /// A frame of the rows with these `ids`, whose symbol ids start `symbols`.
    fn seal(&self, ids: Range<usize>, symbols: &[u32]) -> Frame {
        let mut rows =
            Vec::from_iter(ids.zip(symbols).map(|(id, symbol)| (id, &self.rows[id], symbol)));
        rows.sort_by_key(|(_, row, _)| row.table);
        let (mut builder, mut runs, mut row) = (FrameBuilder::new(true, 0), Vec::new(), 0);
        for block in rows.chunk_by(|a, b| a.1.table == b.1.table) {
            let (mut ids, mut symbols) = (Vec::new(), Vec::new());
            for &(id, _, &symbol) in block {
                ids.extend((id as i64).to_le_bytes());
                varint::write(&mut symbols, symbol as usize);
            }
            let column = |name, ty, values: Vec<u8>| Column {
                name,
                kind: Kind::of(ty),
                nulls: Default::default(),
                count: block.len(),
                values: values.into(),
                ends: Default::default(),
                dictionary: None,
            };
            let columns =
                vec![column("n", ColumnType::Long, ids), column("s", ColumnType::Symbol, symbols)];
            builder.push(&Block { table: TABLES[block[0].1.table], rows: block.len(), columns });
            for same in block.chunk_by(|a, b| a.1.group == b.1.group) {
                runs.extend(same[0].1.group.map(|group| Run {
                    group,
                    row,
                    rows: same.len() as u32,
                }));
                row += same.len() as u32;
            }
        }
        runs.sort_by_key(|run| run.group);
        builder.finish(&self.epoch, self.epoch.read().len()).with_runs(runs.into())
    }

    /// The ids of the rows of the group that row `id` is in, if any.
    fn group_of(&self, id: usize) -> impl Iterator<Item = usize> {
        let group = self.rows[id].group;
        let start = group.map_or(id, |group| group.0 as usize - 1);
        (start..self.rows.len())
            .take_while(move |&it| group.is_some() && self.rows[it].group == group)
    }

    /// Returns the id of its symbol.
    fn add_row(&mut self, table: usize, unit: usize, group: Option<GroupId>, is_good: bool) -> u32 {
        let (id, plan, known) = (self.rows.len(), &mut self.plan, self.epoch.read().len());
        let symbol_id = match known > 0 && !is_good && plan.random.bool() {
            true => plan.random.u32(..known),
            false if !is_good && plan.mishap(40) => self.epoch.define(&format!("{id:0100}")).0,
            false => self.epoch.define(&format!("symbol {id}")).0,
        };
        if self.burst == 0 && plan.one_in(plan.bad_row_odds) {
            self.burst = plan.random.usize(1..=plan.burst_len);
        }
        let is_unlucky = !is_good && plan.bad_rows > 0 && self.burst > 0;
        // A lone good row ends a run, wherever the search meets it.
        let is_unlucky = is_unlucky && !(plan.bad_row_odds == 1 && plan.one_in(100));
        plan.bad_rows -= usize::from(is_unlucky);
        self.burst -= usize::from(is_unlucky);
        self.rows.push(Row {
            table,
            symbol: self.epoch.read().text(symbol_id).unwrap().to_owned(),
            position: self.queue.len(),
            unit,
            group,
            is_bad: is_unlucky || (plan.has_bad_table && table == 0 && !is_good),
            is_committed: false,
            is_aborted: false,
            is_untried: false,
            account: Account::Open,
        });
        symbol_id
    }

    /// The server has committed these rows in one step.
    pub fn commit(&mut self, ids: &[usize]) {
        // The rows of one table come in order, and those of different tables in any.
        let mut ids = ids.to_vec();
        for table in 0..TABLES.len() {
            assert!(ids.iter().filter(|&&id| self.rows[id].table == table).is_sorted(), "{ids:?}");
        }
        ids.sort_unstable();
        for &id in &ids {
            let Row { table, unit, position, .. } = self.rows[id];
            assert!(self.group_of(id).all(|it| ids.contains(&it)), "row {id} left its group");
            if self.plan.settings.queue.transaction && (id == ids[0] || id == unit) {
                let whole = (unit..self.rows.len()).take_while(|&id| self.rows[id].unit == unit);
                // One HTTP request may hold several.
                let is_http = self.plan.settings.transport == Transport::Http;
                let own = ids.iter().copied().filter(|&id| !is_http || self.rows[id].unit == unit);
                assert!(own.eq(whole), "a transaction is committed whole and alone: {ids:?}");
            }
            assert!(!self.rows[id].is_aborted, "row {id} was aborted");
            assert!(position >= self.mark, "row {id} is sent from behind the mark");
            let newest = &mut self.newest[table];
            let is_in_order = self.rows[id].is_committed || *newest < Some(id);
            assert!(is_in_order, "row {id} was overtaken by row {newest:?}");
            *newest = Some(id).max(*newest);
            self.rows[id].is_committed = true;
        }
    }

    pub fn note_refusal(&mut self, ids: &[usize]) {
        self.refusals += 1;
        let units = BTreeSet::from_iter(ids.iter().map(|&id| self.rows[id].unit));
        self.refused_alone.extend(units.first().filter(|_| units.len() == 1));
    }

    pub fn settle(&mut self, id: usize, account: Account) {
        let row = &mut self.rows[id];
        assert_eq!(row.account, Account::Open, "row {id} is settled again, as {account:?}");
        row.account = account;
        *match account {
            Account::Acked => &mut self.acked,
            Account::Dead => &mut self.dead,
            _ => &mut self.lost,
        } += 1;
    }

    /// Checks what the session says of itself, after each step.
    pub fn audit(&mut self, Progress { mark, stats, first_sent_bytes, .. }: &Progress) {
        let frames = self.queue.iter().flat_map(|(frame, _)| frame);
        let queued: u64 = frames.map(|frame| frame.len() as u64).sum();
        assert!(*first_sent_bytes <= queued, "a replay counts as new");
        let is_all_acked = self.acked == self.rows.len() as u64;
        assert!(!is_all_acked || *first_sent_bytes == queued, "new rows count as a replay");
        assert_eq!(stats.rows_acked, self.acked, "rows acked");
        assert_eq!(stats.rows_set_aside, self.dead + self.lost, "rows set aside");
        assert_eq!(self.told, stats.rows_set_aside, "rows that waiters hear of");
        assert!(*mark as usize >= self.mark, "the mark went back");
        for (_, rows) in &self.queue[self.mark..*mark as usize] {
            let open = self.rows[rows.clone()].iter().filter(|row| row.account == Account::Open);
            self.open_behind_mark += open.count() as u64;
        }
        (self.mark, self.discarded) = (*mark as usize, stats.rows_discarded);
        assert!(self.open_behind_mark <= self.discarded, "the mark passed a hole");
        self.has_stalled |= stats.state == State::Stalled;
    }

    /// Checks the outcome, once the queue is drained.
    pub fn close(&mut self) {
        assert_eq!(self.rows.len() as u64, self.acked + self.dead + self.lost + self.discarded);
        let theme = self.plan.theme;
        for unit in self.rows.chunk_by(|a, b| a.unit == b.unit) {
            let acked = unit.iter().filter(|row| row.account == Account::Acked).count();
            assert!(acked == 0 || acked == unit.len(), "part of a unit arrived: {unit:?}");
            let may_be_missing = unit.iter().any(|row| row.is_bad || row.is_aborted);
            let is_exact = theme != Theme::Anything;
            assert!(!is_exact || !unit[0].is_untried, "set aside untried: {unit:?}");
            assert!(!is_exact || may_be_missing || acked > 0, "good rows were set aside: {unit:?}");
        }
        if theme == Theme::Aborts {
            let aborted = self.rows.iter().filter(|row| row.is_aborted).count() as u64;
            assert!(self.discarded <= aborted && (self.dead == 0 || self.plan.has_small_caps));
        }
    }
}

/// The id and the symbol id of each row of a block.
pub fn cells<'a>(block: &'a Block<'_>) -> impl Iterator<Item = (usize, u32)> + 'a {
    let ids = block.columns[0].values.as_chunks().0.iter();
    ids.map(|&id| i64::from_le_bytes(id) as usize).zip(varint::iter(&block.columns[1].values))
}

impl Outbox for Rc<RefCell<Model>> {
    fn fetch(&mut self, position: u64) -> Result<Option<Stored>, Error> {
        let model = &mut *self.borrow_mut();
        assert!(position as usize >= model.mark, "a frame is fetched after its release");
        let Some((frame, rows)) = model.queue.get(position as usize).cloned() else {
            return Ok(None);
        };
        if !model.is_calm && model.plan.mishap(20) {
            return Err(Error::new(ErrorKind::Spool, "out of descriptors"));
        }
        Ok(Some(frame.map(Stored::Frame).unwrap_or_else(|| Stored::Lost {
            positions: 1,
            rows: rows.len() as u64,
            reason: "damage".into(),
        })))
    }

    fn fetch_bundle(&mut self, position: u64) -> Option<Bundle> {
        let (model, mut packer) = (&mut *self.borrow_mut(), Packer::default());
        for frame in model.queue[position as usize..].iter().map_while(|(frame, _)| frame.as_ref())
        {
            if !(frame.is_small() && packer.takes(frame)) {
                break;
            }
            packer.push(frame, 0);
        }
        let pack = packer.finish()?;
        let count = Some(pack.count_loose(0..pack.len())).filter(|&count| count > 1)?;
        model.bundles += 1;
        FrameBuilder::default().bundle(pack.slice(0..count))
    }

    fn keep(&mut self, _: u64, letter: DeadLetter) -> Result<(), Error> {
        let model = &mut *self.borrow_mut();
        if !model.is_calm && model.plan.mishap(4) {
            return Err(Error::new(ErrorKind::DiskFull, "no room for dead letters"));
        }
        let mut ids = Vec::new();
        for block in letter.frame.blocks() {
            for (id, symbol) in cells(&block.unwrap()) {
                assert_eq!(letter.frame.epoch().read().text(symbol), Some(&*model.rows[id].symbol));
                model.settle(id, Account::Dead);
                model.rows[id].is_untried = !letter.tried;
                ids.push(id);
            }
        }
        let unit = model.rows[ids[0]].unit;
        assert!(!letter.tried || ids.iter().all(|&id| model.rows[id].unit == unit), "{ids:?}");
        for (at, &id) in (0..).zip(&ids) {
            let mut runs = letter.frame.runs().iter();
            let run = runs.find(|run| (run.row..run.row + run.rows).contains(&at));
            assert_eq!(run.map(|run| run.group), model.rows[id].group, "the group of row {id}");
            let is_damaged = |it: usize| model.queue[model.rows[it].position].0.is_none();
            let is_whole = model.group_of(id).all(|it| ids.contains(&it));
            assert!(is_whole || model.group_of(id).any(is_damaged), "row {id} left its group");
        }
        Ok(())
    }

    fn lose(&mut self, rows: Extent, cause: Error) {
        let position = rows.positions().start;
        let model = &mut *self.borrow_mut();
        if let (None, rows) = model.queue[position as usize].clone() {
            rows.for_each(|id| model.settle(id, Account::Lost));
        }
        assert!(position as usize >= model.mark, "a loss is told after its waiters have gone");
        model.told += cause.rows().unwrap();
    }

    fn report(&mut self, _: Event) {}
}
