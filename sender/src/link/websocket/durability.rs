//! Which of a connection's OKs the server has since reported durable.
//!
//! An OK names a transaction of each of its tables, and a report says how far each table is durable.
//! A table that is dropped and created again counts its transactions from the start, so a report is
//! no lasting watermark. It holds only for messages that had been sent when it came.

use std::collections::{HashMap, VecDeque};
use std::ops::RangeInclusive;

use qwp_protocol::{TableTxn, names};

#[derive(Default)]
pub(super) struct Durability {
    /// The OKs that are not yet released, oldest first.
    waiting: VecDeque<Waiting>,
    /// By folded name.
    tables: HashMap<String, Table>,
}

struct Waiting {
    sequence: i64,
    units: usize,
    /// How many of its transactions are not durable.
    txns: usize,
}

#[derive(Default)]
struct Table {
    /// The transaction in its last OK.
    last: Option<i64>,
    /// Its transactions that are not durable, each with the sequence number of its OK.
    undurable: VecDeque<(i64, i64)>,
    /// Its last report, and how many messages had been sent by then. It may precede their OKs.
    report: Option<(i64, i64)>,
}

impl Durability {
    /// Queues the OK for `messages`, which commit `units` units. Fails with the name of a table
    /// that has been replaced while rows of it were not durable, since they never will be.
    pub fn handle_ok<'a>(
        &mut self,
        messages: RangeInclusive<i64>,
        units: usize,
        tables: &[TableTxn<'a>],
    ) -> Result<(), &'a str> {
        let (first, sequence) = messages.into_inner();
        let mut txns = 0;
        for &(name, txn) in tables {
            let table = self.tables.entry(names::fold(name).into_owned()).or_default();
            if let Some(last) = table.last.replace(txn).filter(|&last| txn <= last) {
                if txn < last && !table.undurable.is_empty() {
                    return Err(name);
                }
                // A report below the old table's last transaction releases nothing too early.
                table.report.take_if(|(durable, _)| *durable >= last);
            }
            if !table.report.is_some_and(|(durable, sent)| txn <= durable && first < sent) {
                table.undurable.push_back((txn, sequence));
                txns += 1;
            }
        }
        self.waiting.push_back(Waiting { sequence, units, txns });
        Ok(())
    }

    /// Takes a report that came when `sent` messages had been sent.
    pub fn handle_report(&mut self, tables: &[TableTxn<'_>], sent: i64) {
        for &(name, durable) in tables {
            let table = self.tables.entry(names::fold(name).into_owned()).or_default();
            table.report = Some((durable, sent));
            let count = table.undurable.partition_point(|&(txn, _)| txn <= durable);
            for (_, sequence) in table.undurable.drain(..count) {
                if let Ok(index) = self.waiting.binary_search_by_key(&sequence, |it| it.sequence) {
                    self.waiting[index].txns -= 1;
                }
            }
        }
    }

    /// How many more units are now durable, with all those before them.
    pub fn take_durable(&mut self) -> usize {
        let durable = self.waiting.iter().take_while(|it| it.txns == 0).count();
        self.waiting.drain(..durable).map(|it| it.units).sum()
    }

    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// How many units have an OK and are not yet released.
    pub fn units(&self) -> usize {
        self.waiting.iter().map(|it| it.units).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    enum Step {
        /// The OK of the next message, with a transaction.
        Ack(&'static str, i64),
        /// A report, while so many messages have no OK.
        Report(&'static str, i64, i64),
    }
    use Step::*;

    /// How many units each step releases.
    fn released(steps: &[Step]) -> Result<Vec<usize>, &'static str> {
        let (mut durability, mut acked) = (Durability::default(), 0);
        let take = |step: &Step| {
            match *step {
                Ack(table, txn) => {
                    durability.handle_ok(acked..=acked, 1, &[(table, txn)])?;
                    acked += 1;
                }
                Report(table, txn, unacked) => {
                    durability.handle_report(&[(table, txn)], acked + unacked)
                }
            }
            Ok(durability.take_durable())
        };
        steps.iter().map(take).collect()
    }

    #[test]
    fn oks_are_released_in_order() {
        let steps = [Ack("a", 1), Ack("b", 4), Ack("a", 2), Report("B", 4, 0), Report("a", 1, 0)];
        assert_eq!(released(&steps), Ok(vec![0, 0, 0, 0, 2]));
    }

    #[test]
    fn a_report_may_precede_the_ok_of_a_message_in_flight() {
        assert_eq!(released(&[Report("t", 3, 1), Ack("t", 3)]), Ok(vec![0, 1]));
        assert_eq!(released(&[Ack("t", 1), Report("t", 9, 1), Ack("t", 2)]), Ok(vec![0, 1, 1]));
    }

    #[test]
    fn a_report_on_a_dropped_table_releases_no_row_of_the_new_one() {
        for (old, durable, unacked, new) in
            [(5, 5, 0, 1), (5, 5, 1, 1), (1, 1, 1, 1), (1, 99, 0, 2)]
        {
            let steps =
                [Ack("t", old), Report("t", durable, unacked), Ack("t", new), Report("t", new, 0)];
            assert_eq!(released(&steps), Ok(vec![0, 1, 0, 1]), "{old} {durable} {unacked} {new}");
        }
    }

    #[test]
    fn a_report_on_the_new_table_may_precede_its_first_ok() {
        let steps = [Ack("t", 5), Report("t", 5, 0), Report("t", 1, 1), Ack("t", 1)];
        assert_eq!(released(&steps), Ok(vec![0, 1, 0, 1]));
    }

    #[test]
    fn rows_of_a_dropped_table_are_not_waited_for() {
        assert_eq!(released(&[Ack("t", 5), Ack("t", 1)]), Err("t"));
    }
}
