//! A consumer of a partitioned log, such as Kafka, that stores each event exactly once however
//! often it or the server is killed.
//!
//! It keeps no offsets of its own. Each row carries its event's place in the log, so the tables say
//! where to resume, and their keys drop what is sent twice.
//!
//! `cargo run --example partition_consumer`. One fill is too large for its column.

use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;
use qwp_examples::Target;
use qwp_sender::{
    Builder, ErrorKind, Handle, InitialConnect, Record, SharedSender, Table, Timestamp,
};
use qwp_testkit::Scheme;

/// How many partitions the log has.
pub const PARTITIONS: u32 = 3;

/// An order and its fills. Its time comes from the log, so a replay gives the same.
pub struct Event {
    place: Place,
    order_id: i64,
    fills: Vec<i64>,
    time: Timestamp,
}

/// Where an event stands in the log.
#[derive(Record, Debug, Clone, Copy, PartialEq)]
pub struct Place {
    /// Its partition.
    #[qwp(key)]
    pub log_partition: u32,
    /// Its offset in that.
    #[qwp(key)]
    pub log_offset: u64,
}

#[derive(Record)]
#[qwp(table = "orders")]
struct Order {
    #[qwp(flatten)]
    place: Place,
    id: i64,
    #[qwp(at)]
    time: Timestamp,
}

#[derive(Record)]
#[qwp(table = "fills")]
struct Fill {
    #[qwp(flatten)]
    place: Place,
    /// Tells apart the fills of one event.
    #[qwp(key)]
    number: usize,
    order_id: i64,
    #[qwp(type = "SHORT")]
    quantity: i64,
    #[qwp(at)]
    time: Timestamp,
}

fn main() -> Result<()> {
    let target = Target::from_env_or(Scheme::Ws)?;
    for (place, reason) in consume(Builder::from_conf(&target.conf)?, |starts| events(starts, 300))?
    {
        println!("skipped {place:?}: {reason}");
    }
    println!("all other events are stored");
    Ok(())
}

/// Stores the events that `read_log` gives from these offsets on, one for each partition. Returns
/// those that were refused, with the reason.
pub fn consume<Log: Iterator<Item = Event>>(
    builder: Builder,
    read_log: impl FnOnce(Vec<u64>) -> Log,
) -> Result<Vec<(Place, String)>> {
    let (post, letters) = mpsc::channel();
    // A shared sender has a timer, so the last events leave even if the log goes quiet.
    let sender = builder
        .table(Table::of::<Order>())
        .table(Table::of::<Fill>())
        .initial_connect_retry(InitialConnect::Retry)
        .on_dead_letter(move |letter| drop(post.send(letter)))
        .connect_shared()?;
    let handle = sender.handle();
    let starts = (0..PARTITIONS).map(|partition| resume_at(&handle, partition));

    let mut refused = Vec::new();
    for event in read_log(starts.collect::<Result<_>>()?) {
        match write(&sender, &event) {
            Err(error) if error.kind() == ErrorKind::InvalidRow => {
                refused.push((event.place, error.to_string()))
            }
            written => written?,
        }
        // What the server refuses although it fits the tables is unforeseen, so stop there.
        if let Ok(letter) = letters.try_recv() {
            anyhow::bail!("{}: {:?}", letter.reason(), letter.rows());
        }
    }
    handle.wait_visible(sender.flush()?, Duration::from_secs(600))?;
    sender.close()?;
    Ok(refused)
}

/// The last event of a partition that both tables have. A table's rows arrive in order, so it has
/// all before that one too, whereas a crash may have come between the two tables' commits.
fn resume_at(handle: &Handle, partition: u32) -> Result<u64> {
    let last_in = |table| {
        let rows = handle.sql(&format!(
            "select max(log_offset) from {table} where log_partition = {partition}"
        ))?;
        anyhow::Ok(rows[0][0].as_deref().map_or(Ok(0), str::parse)?)
    };
    Ok(u64::min(last_in("orders")?, last_in("fills")?))
}

/// After an error the group is dropped, and none of the event's rows is kept.
fn write(sender: &SharedSender, event: &Event) -> Result<(), qwp_sender::Error> {
    let Event { place, order_id, time, .. } = *event;
    let mut group = sender.group();
    group.write(&Order { place, id: order_id, time })?;
    for (number, &quantity) in event.fills.iter().enumerate() {
        group.write(&Fill { place, number, order_id, quantity, time })?;
    }
    group.commit().map(drop)
}

/// Stands in for the log: `count` made-up events, dealt to the partitions in turn. Order 125 has
/// the bad fill.
pub fn events(starts: Vec<u64>, count: i64) -> impl Iterator<Item = Event> {
    let event = |id: i64| Event {
        place: Place {
            log_partition: id as u32 % PARTITIONS,
            log_offset: id as u64 / u64::from(PARTITIONS),
        },
        order_id: id,
        fills: vec![10, if id == 125 { 1_000_000 } else { 20 }],
        time: Timestamp::from_micros(1_700_000_000_000_000 + id / 10),
    };
    (0..count)
        .map(event)
        .filter(move |Event { place, .. }| place.log_offset >= starts[place.log_partition as usize])
}

#[test]
fn a_second_run_resumes_and_each_good_event_is_stored_once() {
    use qwp_testkit::{Receiver, Value};

    let server = Receiver::ws();
    let builder = Builder::from_conf(&server.conf()).unwrap();
    let refused = consume(builder.clone(), |starts| events(starts, 200)).unwrap();
    let [(Place { log_partition: 2, log_offset: 41 }, reason)] = &refused[..] else {
        panic!("{refused:?}")
    };
    assert!(reason.contains("quantity"), "{reason}");

    let refused = consume(builder, |starts| {
        assert_eq!(starts, [66, 66, 65]);
        events(starts, 300)
    });
    assert_eq!(refused.unwrap(), []);
    for (table, column, each) in [("orders", "id", 1), ("fills", "order_id", 2)] {
        let rows = server.rows().into_iter().filter(|row| row.table == table);
        let good = (0..300).filter(|&id| id != 125).flat_map(|id| vec![Value::I64(id); each]);
        assert_eq!(
            Vec::from_iter(rows.flat_map(|row| row.get(column).cloned())),
            Vec::from_iter(good)
        );
    }
}
