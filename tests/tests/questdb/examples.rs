//! The examples' own code, on a real server.

#[expect(dead_code, reason = "the test takes the place of its `main`")]
#[path = "../../../examples/examples/partition_consumer.rs"]
mod partition_consumer;

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use qwp_sender::Builder;

use super::*;

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn the_partition_consumer_stores_each_event_once_through_kills() {
    const CHILD_CONF: &str = "QUESTDB_TEST_CONSUMER_CONF";
    const EVENTS: i64 = 120_000;
    const KILLS: usize = 20;
    let consume = |conf: &str, report: fn()| {
        partition_consumer::consume(Builder::from_conf(conf).unwrap(), |starts| {
            let events = partition_consumer::events(starts, EVENTS).enumerate();
            events
                .inspect(move |(n, _)| (n % 100 == 0).then(report).unwrap_or(()))
                .map(|(_, event)| event)
        })
    };
    if let Ok(conf) = std::env::var(CHILD_CONF) {
        return drop(consume(&conf, || println!("\nread 100")).unwrap());
    }

    let (mut server, mut random) = (Server::start(&[]), fastrand::Rng::with_seed(23));
    // A small queue keeps the consumer near what the server has, so the kills spread over the log.
    let conf = server.conf()
        + "auto_flush_rows=500;sf_max_total_bytes=100k;reconnect_max_backoff_millis=200;";
    let mut stored = Vec::new();
    for kill in 0..KILLS {
        let mut child = Command::new(std::env::current_exe().unwrap())
            .args(["--ignored", "--nocapture", "the_partition_consumer_stores_each_event_once"])
            .env(CHILD_CONF, &conf)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut reports = lines.filter(|line| line.as_ref().unwrap() == "read 100");
        assert!(reports.nth(random.usize(1..30)).is_some(), "the consumer has ended");
        if kill % 8 == 4 {
            server.kill_and_restart();
            server.wait_until_up();
        }
        reports.nth(random.usize(1..30));
        child.kill().unwrap();
        child.wait().unwrap();
        stored.push(server.select("count()", "orders")[0][0].as_i64().unwrap());
    }
    assert!(stored[KILLS / 2] > stored[0] && stored[KILLS - 1] < EVENTS - 1, "{stored:?}");
    consume(&conf, || {}).unwrap();

    let ids: i64 = (0..EVENTS).filter(|&id| id != 125).sum();
    let orders = server.sql("select count(), count_distinct(id), sum(id) from orders");
    assert_eq!(orders, json!([[EVENTS - 1, EVENTS - 1, ids]]));
    let fills =
        "select quantity, count(), count_distinct(order_id), sum(order_id) from fills order by 1";
    assert_eq!(
        server.sql(fills),
        json!([10, 20].map(|quantity| [quantity, EVENTS - 1, EVENTS - 1, ids]))
    );
}
