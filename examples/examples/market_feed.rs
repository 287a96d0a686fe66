//! A market feed on tokio: a task for each instrument, all on one connection.
//!
//! `cargo run --example market_feed`

use std::time::Duration;

use qwp_examples::Target;
use qwp_sender::{AsyncSender, Error, Record, Stats, Timestamp};
use qwp_testkit::Scheme;
use tokio::task::JoinSet;

const INSTRUMENTS: [(&str, f64); 3] =
    [("BTC-USD", 25_741.0), ("ETH-USD", 1_630.0), ("SOL-USD", 19.5)];

#[derive(Record)]
#[qwp(table = "ticks")]
struct Tick {
    #[qwp(symbol)]
    symbol: &'static str,
    side: Side,
    price: f64,
    #[qwp(at)]
    time: Timestamp,
}

#[derive(Record)]
enum Side {
    #[qwp(rename = "buy")]
    Buy,
    #[qwp(rename = "sell")]
    Sell,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let target = Target::from_env_or(Scheme::Ws)?;
    let stats = record_market(&target.conf, 1000).await?;
    println!("{} ticks confirmed, in {} bytes", stats.rows_acked, stats.bytes_sent);
    Ok(())
}

async fn record_market(conf: &str, ticks_each: usize) -> Result<Stats, Error> {
    let sender = AsyncSender::connect(conf).await?;
    let feeds =
        INSTRUMENTS.map(|(symbol, price)| follow(sender.clone(), symbol, price, ticks_each));
    for outcome in JoinSet::from_iter(feeds).join_all().await {
        outcome?;
    }
    sender.clone().close().await?;
    Ok(sender.stats())
}

/// Records made-up ticks. It never flushes: the sender's timer does, even if the market goes quiet.
async fn follow(
    sender: AsyncSender,
    symbol: &'static str,
    mut price: f64,
    ticks: usize,
) -> Result<(), Error> {
    let mut pace = tokio::time::interval(Duration::from_millis(1));
    for _ in 0..ticks {
        pace.tick().await;
        let (side, change) =
            if fastrand::bool() { (Side::Buy, 1.0001) } else { (Side::Sell, 0.9999) };
        price *= change;
        sender.write(&Tick { symbol, side, price, time: Timestamp::now() }).await?;
    }
    Ok(())
}

#[tokio::test]
async fn each_instruments_ticks_arrive_in_order() {
    use qwp_testkit::{Receiver, Value};

    let server = Receiver::ws();
    assert_eq!(record_market(&server.conf(), 20).await.unwrap().rows_acked, 60);
    for (symbol, mut last) in INSTRUMENTS {
        let mut rows = server.rows();
        rows.retain(|row| row.get("symbol") == Some(&Value::Symbol(symbol.into())));
        assert_eq!(rows.len(), 20);
        for row in rows {
            let is_buy = row.get("side") == Some(&Value::Symbol("buy".into()));
            last *= if is_buy { 1.0001 } else { 0.9999 };
            assert_eq!(row.get("price"), Some(&Value::F64(last)));
        }
    }
}
