//! A receiver that misbehaves as a plan says.

use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use qwp_testkit::{ColumnType, Fault, Kind, Receiver, When};

use crate::plan::{Disruption, Plan, Speed};
use crate::row::{POISON_COLUMN, TABLES};

/// How long a disruption lasts, and the calm before it. No check depends on it.
const DISRUPTION: Duration = Duration::from_millis(4);

pub struct Server {
    pub receiver: Receiver,
    speed: Speed,
    /// Each fault, with how many rows are still to be read before it.
    faults: Vec<(Fault, Arc<AtomicIsize>)>,
}

impl Server {
    pub fn start(plan: &Plan) -> Self {
        let mut builder = Receiver::builder(plan.scheme);
        if let Some(len) = plan.limits.message {
            builder = builder.max_message_len(len);
        }
        if let Some(rows) = plan.limits.commit_rows {
            builder = builder.max_uncommitted_rows(rows);
        }
        if plan.has_durable_acks {
            builder = builder.durable_acks();
        }
        let receiver = builder.start().unwrap();
        for table in TABLES {
            receiver.create_column(table, POISON_COLUMN, Kind::of(ColumnType::Long));
        }
        let faults = plan
            .faults
            .iter()
            .map(|(rows, fault)| (fault.clone(), Arc::new(AtomicIsize::new(*rows as isize))));
        let server = Self { receiver, speed: plan.speed, faults: faults.collect() };
        server.recover();
        server
    }

    pub fn disrupt(&self, disruption: &Disruption) {
        thread::sleep(DISRUPTION);
        match disruption {
            Disruption::Outage(fault) => self.begin_outage(fault.clone()),
            Disruption::Lag(fault) => _ = self.receiver.always(When::message(), fault.clone()),
        }
        thread::sleep(DISRUPTION);
        self.recover();
    }

    pub fn begin_outage(&self, fault: Fault) {
        self.receiver.always(When::connect(), fault).disconnect();
    }

    /// Ends any disruption, and goes on with the plan's speed and its remaining faults.
    pub fn recover(&self) {
        self.receiver.heal();
        for (fault, rows_to_go) in &self.faults {
            // Not `once`, which insists on being played: the rows may never come.
            let rows_to_go = rows_to_go.clone();
            let is_due = move |_: &_| rows_to_go.fetch_sub(1, Relaxed) == 1;
            self.receiver.always(When::row(is_due), fault.clone());
        }
        match self.speed {
            Speed::Fast => {}
            Speed::ReadsSlowly => _ = self.receiver.always(When::message(), Fault::ReadSlowly),
            Speed::PerRow(time) => {
                let never = move |_: &_| {
                    thread::sleep(time);
                    false
                };
                self.receiver.always(When::row(never), Fault::Disconnect);
            }
        }
    }

    /// Waits until every connection has ended, after which no more rows can arrive.
    pub fn wait_until_idle(&self) {
        self.recover();
        self.receiver.wait_for_closes(self.receiver.connections());
    }
}
