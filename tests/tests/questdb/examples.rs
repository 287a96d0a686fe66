//! The examples' own code, on a real server.

#[expect(dead_code, reason = "the test takes the place of its `main`")]
#[path = "../../../examples/examples/partition_consumer.rs"]
mod partition_consumer;

use super::*;

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn the_partition_consumer_traces_a_refused_event_to_its_offset() {
    SHARED.create("fills", "order_id long, quantity short", "");
    let broker = partition_consumer::consume(SHARED.builder(), partition_consumer::events());
    let broker = broker.unwrap();

    assert_eq!(broker.offsets, [(0, 100), (1, 100), (2, 100)].into());
    let [((2, 41), reason)] = &broker.refused[..] else { panic!("{:?}", broker.refused) };
    assert!(reason.contains("quantity"), "{reason}");
    let good = || (0..300).filter(|&id| id != 125);
    assert_eq!(SHARED.select("id", "orders"), good().map(|id| json!([id])).collect::<Json>());
    let fills = good().flat_map(|id| [json!([id, 10]), json!([id, 20])]);
    assert_eq!(SHARED.select("order_id, quantity", "fills"), fills.collect::<Json>());
}
