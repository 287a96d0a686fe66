//! A writer's groups and buffers.

use std::mem::ManuallyDrop;
use std::panic::{self, AssertUnwindSafe};
use std::pin::pin;
use std::task::Poll;
use std::{future, mem};

use qwp_sender::{Batch, Buffer, Error, ErrorKind, Group, Row, StagedGroup};

use crate::front::AnySender;
use crate::history::Subject;
use crate::plan::{GroupEnding, Part, Patience, Way};
use crate::row::{Columns, POISON_COLUMN, TestRow, id_of};
use crate::writer::{PlannedPanic, Writer};

/// The rows of a [`Part`].
type Rows = (Way, Vec<TestRow>);

/// One call on a group or a buffer.
struct Call<'a> {
    way: Way,
    rows: &'a [TestRow],
    result: Result<(), Error>,
}

impl Writer {
    pub async fn write_group(&mut self, parts: &[Part], ending: GroupEnding) {
        let parts = self.begin_parts(parts);
        let timeout = self.store_timeout();
        // A `store` gives no receipt.
        let (calls, ended) = match &mut self.sender {
            AnySender::Single(sender) => {
                let mut group = sender.group();
                let calls = fill(&mut group, &parts);
                let ended = end(group, ending, Group::cancel).map(|group| match ending {
                    GroupEnding::Store => group.store(timeout).map(|()| None),
                    _ => group.commit().map(Some),
                });
                (calls, ended)
            }
            AnySender::Shared(sender) => {
                let mut group = sender.group();
                let calls = fill(&mut group, &parts);
                let ended = end(group, ending, StagedGroup::cancel).map(|group| match ending {
                    GroupEnding::Store => group.store(timeout).map(|()| None),
                    _ => group.commit().map(Some),
                });
                (calls, ended)
            }
            AnySender::Async(sender) => {
                let mut group = sender.group();
                let calls = fill(&mut group, &parts);
                tokio::task::yield_now().await;
                let ended = match (end(group, ending, StagedGroup::cancel), ending) {
                    (Some(group), GroupEnding::Commit(patience)) => {
                        with(patience, async { group.commit().await.map(Some) }).await
                    }
                    (Some(group), _) => Some(group.store(timeout).await.map(|()| None)),
                    (None, _) => None,
                };
                (calls, ended)
            }
        };

        let mut rows = Vec::new();
        for Call { way, rows: new, result } in calls {
            self.count_refusal(way != Way::Batch && result.is_err());
            let earlier = rows.len();
            rows.extend(new);
            let Err(error) = result else { continue };
            if way != Way::BadName || error.kind() != ErrorKind::InvalidRow {
                self.judge_refusal(&rows, &error);
            }
            rows.truncate(earlier);
        }
        self.world.history().join(&rows);
        match ended {
            None => {}
            Some(Ok(Some(receipt))) => {
                self.judge_write(&rows, Ok(()));
                self.issue(
                    receipt,
                    Subject::Group(rows.iter().map(|row| row.id as usize).collect()),
                );
            }
            Some(result) if ending == GroupEnding::Store => {
                self.judge_store(&rows, result.map(drop));
            }
            Some(result) => _ = self.judge_write(&rows, result.map(drop)),
        }
    }

    pub async fn append(
        &mut self,
        pieces: &[(Vec<Part>, Option<GroupEnding>)],
        patience: Patience,
    ) {
        let pieces = Vec::from_iter(pieces.iter().map(|(it, end)| (self.begin_parts(it), *end)));
        let (mut buffer, mut rows) = (mem::take(&mut self.buffer), Vec::new());
        for (parts, ending) in &pieces {
            let Some(ending) = *ending else {
                rows.extend(taken(fill(&mut buffer, parts)));
                continue;
            };
            let mut group = buffer.group();
            let members = taken(fill(&mut group, parts));
            if let Some(group) = end(group, ending, Group::cancel) {
                group.commit().unwrap();
                self.world.history().join(&members);
                rows.extend(members);
            }
        }
        assert_eq!(buffer.pending().rows, rows.len());
        if let Some(result) = with(patience, self.sender.append(&buffer)).await {
            self.judge_write(&rows, result);
        }

        let mut held = buffer.rows();
        held.sort_by_key(id_of);
        let is_same = held.len() == rows.len() && rows.iter().zip(&held).all(|(a, b)| a.matches(b));
        assert!(is_same, "the buffer does not hold the rows that it took");
        buffer.clear();
        self.buffer = buffer;
    }

    fn begin_parts(&self, parts: &[Part]) -> Vec<Rows> {
        parts.iter().map(|&Part(way, count, shape)| (way, self.begin(count, shape))).collect()
    }
}

/// Writes all the parts, and goes on after an error.
fn fill<'a>(target: &mut impl Target, parts: &'a [Rows]) -> Vec<Call<'a>> {
    let mut calls = Vec::new();
    for &(way, ref all) in parts {
        for rows in all.chunks(if way == Way::Batch { all.len() } else { 1 }) {
            let row = &rows[0];
            let result = match way {
                Way::Records => target.write(row),
                Way::Batch => target.write_batch(&Columns::of(rows).batch()),
                Way::Rows => target
                    .table(row.table)
                    .symbol("tag", &row.tag)
                    .column("id", row.id)
                    .column("text", &row.text)
                    .column(POISON_COLUMN, row.poison)
                    .at(row.time),
                Way::BadName => {
                    let bad = target.table(row.table).column("id", row.id).column("?", 1);
                    Err(bad.at(row.time).expect_err("a bad row was kept"))
                }
                Way::Leaked => {
                    _ = ManuallyDrop::new(target.table(row.table).symbol("extra", "x"));
                    continue;
                }
            };
            calls.push(Call { way, rows, result });
        }
    }
    calls
}

/// The rows that a buffer took. It has no limit that a plan reaches, so those are all the good ones.
fn taken(calls: Vec<Call<'_>>) -> Vec<&TestRow> {
    for Call { way, result, .. } in &calls {
        let expected = (*way == Way::BadName).then_some(ErrorKind::InvalidRow);
        assert_eq!(result.as_ref().err().map(Error::kind), expected, "{result:?}");
    }
    calls.into_iter().filter(|call| call.result.is_ok()).flat_map(|call| call.rows).collect()
}

/// Hands the group back if it is to be committed.
fn end<G>(group: G, ending: GroupEnding, cancel: fn(G)) -> Option<G> {
    match ending {
        GroupEnding::Commit(_) | GroupEnding::Store => return Some(group),
        GroupEnding::Cancel => cancel(group),
        GroupEnding::Drop => drop(group),
        GroupEnding::Leak => mem::forget(group),
        GroupEnding::Panic => {
            _ = panic::catch_unwind(AssertUnwindSafe(move || {
                let _open = group;
                panic::resume_unwind(Box::new(PlannedPanic))
            }));
        }
    }
    None
}

/// `None` if the call was cancelled.
async fn with<T>(patience: Patience, call: impl Future<Output = T>) -> Option<T> {
    let mut call = pin!(call);
    future::poll_fn(|context| match call.as_mut().poll(context) {
        Poll::Pending if patience == Patience::Hurried => Poll::Ready(None),
        poll => poll.map(Some),
    })
    .await
}

/// The methods that groups and buffers have in common.
trait Target {
    fn table(&mut self, name: &str) -> Row<'_>;
    fn write(&mut self, row: &TestRow) -> Result<(), Error>;
    fn write_batch(&mut self, batch: &Batch<'_>) -> Result<(), Error>;
}

macro_rules! forward {
    () => {
        fn table(&mut self, name: &str) -> Row<'_> {
            self.table(name)
        }

        fn write(&mut self, row: &TestRow) -> Result<(), Error> {
            self.write(row)
        }

        fn write_batch(&mut self, batch: &Batch<'_>) -> Result<(), Error> {
            self.write_batch(batch)
        }
    };
}

impl Target for Buffer {
    forward!();
}

impl<T> Target for Group<'_, T> {
    forward!();
}

impl<S> Target for StagedGroup<'_, S> {
    forward!();
}
