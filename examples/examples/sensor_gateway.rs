//! A gateway that spools its readings to disk, so that they outlast an outage and a restart.
//!
//! `cargo run --example sensor_gateway` runs it twice. The embedded receiver is down for the first
//! run; with a server of your own, stop and start that as you please.

use std::path::Path;
use std::time::Duration;

use qwp_examples::Target;
use qwp_sender::{Builder, Durability, Error, InitialConnect, Record, Timestamp};
use qwp_testkit::{Receiver, Scheme};

#[derive(Record)]
#[qwp(table = "readings")]
struct Reading {
    #[qwp(symbol)]
    sensor: &'static str,
    round: u32,
    celsius: f64,
    #[qwp(at)]
    time: Timestamp,
}

fn main() -> anyhow::Result<()> {
    let target = Target::from_env_or(Scheme::Ws)?;
    let builder = Builder::from_conf(&target.conf)?.close_flush_timeout(Duration::from_secs(1));
    let spool = Path::new("target/sensor-gateway");

    target.embedded.iter().for_each(Receiver::down);
    if let Err(error) = run_gateway(builder.clone(), spool, 0..50) {
        println!("first run: {error}");
    }
    target.embedded.iter().for_each(Receiver::up);
    let delivered = run_gateway(builder, spool, 50..100)?;
    println!("second run: {delivered} readings delivered, with any that the first left behind");
    Ok(())
}

/// Takes the readings of these `rounds`, and returns how many were delivered meanwhile.
fn run_gateway(builder: Builder, spool: &Path, rounds: std::ops::Range<u32>) -> Result<u64, Error> {
    let sender = builder
        .sf_dir(spool)
        .sf_durability(Durability::Periodic)
        // Start measuring at once, whether or not the server is there.
        .initial_connect_retry(InitialConnect::Background)
        .connect_shared()?;

    for round in rounds {
        sender.write_all(["boiler", "cellar"].map(|sensor| {
            let celsius = 20.0 + fastrand::f64();
            Reading { sensor, round, celsius, time: Timestamp::now() }
        }))?;
        // From here on the round is in the spool, and outlives this process.
        sender.flush()?;
    }
    // In an outage this fails, and says how many rows stay in the spool for the next run.
    sender.clone().close()?;
    Ok(sender.stats().rows_acked)
}

#[test]
fn readings_taken_in_an_outage_arrive_after_a_restart() {
    let (server, spool) = (Receiver::ws(), tempfile::tempdir().unwrap());
    let builder = Builder::from_conf(&server.conf()).unwrap();

    server.down();
    let impatient = builder.clone().close_flush_timeout(Duration::ZERO);
    assert_eq!(run_gateway(impatient, spool.path(), 0..5).unwrap_err().rows(), Some(10));
    server.up();
    assert_eq!(run_gateway(builder, spool.path(), 5..8).unwrap(), 16);

    let rounds: Vec<_> = server.rows().iter().map(|row| row.get("round").cloned()).collect();
    assert_eq!(rounds, Vec::from_iter((0..16).map(|n| Some(qwp_testkit::Value::I64(n / 2)))));
}
