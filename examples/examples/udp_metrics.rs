//! Timings from worker threads, over UDP: cheap, and never confirmed.
//!
//! `cargo run --example udp_metrics`

use std::time::Instant;

use qwp_examples::Target;
use qwp_sender::{Error, SharedSender, Timestamp};
use qwp_testkit::Scheme;

const WORKERS: [&str; 2] = ["north", "south"];

fn main() -> anyhow::Result<()> {
    let target = Target::from_env_or(Scheme::Udp)?;
    let sender = SharedSender::connect(&target.conf)?;
    run_workers(&sender, 200)?;
    sender.clone().close()?;
    // Over UDP, "acked" only means that the kernel took the datagrams.
    println!("{} timings sent", sender.stats().rows_acked);
    Ok(())
}

fn run_workers(sender: &SharedSender, jobs: usize) -> Result<(), Error> {
    std::thread::scope(|scope| {
        let workers = WORKERS.map(|name| scope.spawn(move || work(sender, name, jobs)));
        workers.into_iter().try_for_each(|worker| worker.join().expect("a worker panicked"))
    })
}

fn work(sender: &SharedSender, worker: &str, jobs: usize) -> Result<(), Error> {
    for _ in 0..jobs {
        let mut items: Vec<_> = (0..fastrand::usize(1..1000)).map(|_| fastrand::u32(..)).collect();
        let started = Instant::now();
        items.sort();
        sender
            .table("sort_timings")
            .symbol("worker", worker)
            .column("items", items.len())
            .column("seconds", started.elapsed().as_secs_f64())
            .at(Timestamp::now())?;
    }
    Ok(())
}

#[test]
fn the_timings_arrive_without_a_flush() {
    use qwp_testkit::{Receiver, Value};

    let server = Receiver::udp();
    let sender = SharedSender::connect(server.conf()).unwrap();
    run_workers(&sender, 10).unwrap();

    let rows = server.wait_for_rows(20);
    for worker in WORKERS.map(|name| Value::Symbol(name.into())) {
        assert_eq!(rows.iter().filter(|row| row.get("worker") == Some(&worker)).count(), 10);
    }
    assert!(rows.iter().all(|row| matches!(row.get("items"), Some(Value::I64(1..1000)))));
}
