//! A consumer of a partitioned log, such as Kafka. Each event is stored whole or not at all, and
//! its offset is committed only once the server has answered for it.
//!
//! `cargo run --example partition_consumer`. One fill is too large for a `quantity` column of the
//! type SHORT, which the embedded receiver has.

use std::collections::{BTreeMap, HashMap};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use qwp_examples::Target;
use qwp_sender::{Builder, DeadLetter, Error, ErrorKind, Handle, Receipt, SharedSender, Timestamp};
use qwp_testkit::{ColumnType, Kind, Receiver, Scheme};

/// An order and its fills, and their place in the log.
pub struct Event {
    place: Place,
    order_id: i64,
    fills: Vec<i64>,
    time: Timestamp,
}

/// A partition, and an offset in it.
type Place = (u32, u64);

/// Stands in for what the log's broker would be told.
#[derive(Default)]
pub struct Broker {
    /// For each partition, the offset at which a restart would begin.
    pub offsets: BTreeMap<u32, u64>,
    /// The events that the server refused, with its reason.
    pub refused: Vec<(Place, String)>,
}

fn main() -> anyhow::Result<()> {
    let target = Target::from_env_or(Scheme::Ws)?;
    target.embedded.iter().for_each(create_fills);
    let broker = consume(Builder::from_conf(&target.conf)?, events())?;
    for ((partition, offset), reason) in broker.refused {
        println!("partition {partition}, offset {offset}: {reason}");
    }
    println!("committed offsets: {:?}", broker.offsets);
    Ok(())
}

/// Writes the events as fast as they come, while another thread waits for the server.
pub fn consume(builder: Builder, events: impl Iterator<Item = Event>) -> Result<Broker, Error> {
    let (post, letters) = mpsc::channel();
    // A shared sender has a timer, so the last events leave even if the log goes quiet.
    let sender = builder.on_dead_letter(move |letter| drop(post.send(letter))).connect_shared()?;
    let (handle, (written, receipts)) = (sender.handle(), mpsc::channel());
    let committer = thread::spawn(move || commit_offsets(&handle, receipts, letters));

    for event in events {
        if written.send((write(&sender, &event), event.place)).is_err() {
            break; // The committer has failed, and says why below.
        }
    }
    drop(written);
    // Whatever `close` could report, the committer hears event by event.
    let _ = sender.close();
    committer.join().expect("the committer panicked")
}

/// After an error the group is dropped, and none of the event's rows is kept.
fn write(sender: &SharedSender, event: &Event) -> Result<Receipt, Error> {
    let Event { order_id, time, .. } = *event;
    let mut group = sender.group();
    group.table("orders").column("id", order_id).at(time)?;
    for quantity in &event.fills {
        group.table("fills").column("order_id", order_id).column("quantity", quantity).at(time)?;
    }
    group.commit()
}

/// Takes the events in the order of their writing, so no offset passes one that is still in doubt.
fn commit_offsets(
    handle: &Handle,
    receipts: mpsc::Receiver<(Result<Receipt, Error>, Place)>,
    letters: mpsc::Receiver<DeadLetter>,
) -> Result<Broker, Error> {
    let (mut broker, mut reasons) = (Broker::default(), HashMap::new());
    for (written, (partition, offset)) in receipts {
        let receipt = written.as_ref().ok().copied();
        match written.and_then(|receipt| handle.wait(receipt, Duration::MAX)) {
            Ok(()) => {}
            // Once the sender knows the table, a bad row fails as it is written.
            Err(error) if error.kind() == ErrorKind::InvalidRow => {
                broker.refused.push(((partition, offset), error.to_string()));
            }
            Err(error) if error.kind() == ErrorKind::SetAside => {
                // The handler has had a group's letter before any wait hears of it.
                for letter in letters.try_iter() {
                    let reason = letter.reason();
                    reasons.extend(letter.receipts().iter().map(|&it| (it, reason.to_owned())));
                }
                let reason = receipt.and_then(|receipt| reasons.remove(&receipt)).ok_or(error)?;
                broker.refused.push(((partition, offset), reason));
            }
            Err(error) => return Err(error),
        }
        broker.offsets.insert(partition, offset + 1);
    }
    Ok(broker)
}

/// 300 made-up events, dealt to three partitions in turn. Order 125 has the bad fill.
pub fn events() -> impl Iterator<Item = Event> {
    (0..300).map(|id| Event {
        place: (id as u32 % 3, id as u64 / 3),
        order_id: id,
        fills: vec![10, if id == 125 { 1_000_000 } else { 20 }],
        time: Timestamp::from_micros(1_700_000_000_000_000 + id),
    })
}

fn create_fills(server: &Receiver) {
    server.create_column("fills", "quantity", Kind::of(ColumnType::Short));
}

#[test]
fn a_refused_event_is_traced_to_its_offset_and_the_rest_are_stored_whole() {
    use qwp_testkit::{Fault, Value, When};

    let server = Receiver::ws();
    create_fills(&server);
    // No ack comes until all events are written, so a writer that waited would never end.
    server.always(When::message(), Fault::HoldAcks);
    let then_ack = std::iter::from_fn(|| {
        server.heal();
        None
    });
    let builder = Builder::from_conf(&server.conf()).unwrap().auto_flush_rows(30);
    let broker = consume(builder, events().chain(then_ack)).unwrap();

    assert_eq!(broker.offsets, [(0, 100), (1, 100), (2, 100)].into());
    let [((2, 41), reason)] = &broker.refused[..] else { panic!("{:?}", broker.refused) };
    assert!(reason.contains("quantity"), "{reason}");
    for (table, column, each) in [("orders", "id", 1), ("fills", "order_id", 2)] {
        let rows = server.rows().into_iter().filter(|row| row.table == table);
        let good = (0..300).filter(|&id| id != 125).flat_map(|id| vec![Value::I64(id); each]);
        assert_eq!(
            Vec::from_iter(rows.flat_map(|it| it.get(column).cloned())),
            Vec::from_iter(good)
        );
    }
}
